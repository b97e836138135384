"""Share groups request by request, with what `confluent-kafka` cannot send."""

import uuid

from frames import WireCase, batch
from groups_wire import commit, describe, fetch, join_request
from kafka.protocol.admin import DeleteGroupsRequest, ListGroupsRequest
from kafka.protocol.consumer import OffsetDeleteRequest
from share_frames import ACCEPT, GAP, REJECT, RELEASE, RENEW, ShareSession, acquired, call, receive, starts
from shares import configure
from support import eventually, geminga, numbered

LONG_MS = 20_000


def first_time(numbers):
    return [(number, 1) for number in numbers]


class ShareCase(WireCase):
    """Each test has a group of its topic's name, which starts at the oldest message."""

    def setUp(self):
        super().setUp()
        self.group = self.topic
        configure(self, self.group, share_auto_offset_reset="earliest")

    def publish(self, numbers, partition=0):
        self.assertEqual(self.produce(batch(numbered(numbers)), partition)[0], 0)

    def session(self, member="member", wire=None):
        return ShareSession(wire or self.wire(), self.group, self.topic, member)


class Sessions(ShareCase):
    def test_epochs(self):
        one = self.session()
        self.assertEqual((one.fetch(epoch=1).code, one.acknowledge(epoch=-1)), (122, 122))
        self.assertEqual(one.acknowledge(epoch=0), 123)
        self.assertEqual(one.fetch({0: [(0, 0, [ACCEPT])]}, epoch=0).code, 42)
        self.assertEqual(self.session(member="").fetch().code, 42)
        self.publish([0, 1])
        reply = one.fetch()
        self.assertEqual((reply.lock_ms, acquired(reply)), (30_000, first_time([0, 1])))
        self.assertEqual([one.fetch(epoch=epoch).code for epoch in (2, -2)], [123, 123])

        # It goes on over another connection, and one that is opened again keeps its locks.
        one.wire = self.wire()
        self.assertEqual(one.acknowledge((0, 0, [ACCEPT])), 0)
        one.epoch = 0
        self.assertEqual(one.acquire(), [])
        self.assertEqual(one.acknowledge((1, 1, [ACCEPT]), epoch=-1), 0)
        self.assertEqual(one.fetch().code, 122)
        self.assertEqual(starts(self.broker, self.group)[self.topic, 0], (2, 0))

    def test_neither_a_close_nor_a_lost_connection_counts_as_a_delivery(self):
        self.publish([0])
        first, second, third = (self.session(name) for name in "abc")
        self.assertEqual((first.acquire(), second.acquire()), ([(0, 1)], []))
        self.assertEqual(first.acquire(epoch=-1), [])
        self.assertEqual(second.acquire(), [(0, 1)])
        second.wire.close()
        self.assertEqual(third.acquire(wait_ms=LONG_MS), [(0, 1)])

    def test_a_last_delivery_is_alone_in_its_reply(self):
        configure(self, self.group, share_delivery_count_limit="2")
        self.publish([0, 1], partition=1)
        one = self.session()
        self.assertEqual(one.acquire({0: [], 1: []}), first_time([0, 1]))
        self.assertEqual(one.acknowledge((0, 1, [RELEASE]), partition=1), 0)
        self.publish([2])
        self.publish([3], partition=1)
        self.assertEqual([one.acquire() for _ in range(4)], [[(2, 1)], [(0, 2)], [(1, 2)], [(3, 1)]])

    def test_partitions_take_turns_and_a_forgotten_one_takes_acknowledgements(self):
        for number in range(6):
            self.publish([number], number // 2)
        one = self.session()
        got = one.acquire({0: [], 1: [], 2: []}, max_records=1)
        got += one.acquire(max_records=1) + one.acquire(max_records=1)
        self.assertEqual(got, first_time([0, 2, 4]))
        self.assertEqual(one.acquire(forget=[1]), first_time([1, 5]))
        self.assertEqual(one.acknowledge((0, 0, [ACCEPT]), partition=1), 0)

    def test_what_does_not_exist_fails_alone(self):
        self.publish([0])
        one = self.session()
        known, missing = one.fetch({0: [], 3: []}).topics[0].partitions
        self.assertEqual((len(known.acquired), missing.code), (1, 3))
        stray = self.session("stray")
        stray.topic_id = uuid.uuid4()
        self.assertEqual(stray.fetch(wait_ms=LONG_MS).topics[0].partitions[0].code, 100)
        self.assertEqual(stray.fetch({index: [] for index in range(20_000)}).code, 133)
        self.assertEqual(stray.fetch().code, 122)

    def test_acknowledgements_apply_all_or_none(self):
        self.publish(range(6))
        one, other = self.session("one"), self.session("other")
        self.assertEqual(one.acquire(max_records=5, exact=True), first_time(range(5)))
        self.assertEqual(other.acquire(), first_time([5]))
        good = (0, 0, [ACCEPT])
        for wrong in [(0, 1, [1]), (2, 1, [1]), (1, 3, [1, 1]), (1, 1, []), (1, 1, [5]), (1, 1, [RENEW])]:
            self.assertEqual(one.acknowledge(good, wrong), 42, wrong)
        for foreign in [(5, 5, [ACCEPT]), (4, 2**63 - 1, [ACCEPT])]:
            self.assertEqual(one.acknowledge(good, foreign), 121, foreign)
        self.assertEqual(one.acknowledge(good, partition=1), 121)
        self.assertEqual(starts(self.broker, self.group)[self.topic, 0], (0, 6))
        verdicts = [(0, 4, [ACCEPT, RELEASE, RELEASE, REJECT, GAP])]
        self.assertEqual(one.acquire({0: verdicts}), [(1, 2), (2, 2)])
        self.assertEqual(starts(self.broker, self.group)[self.topic, 0], (1, 3))

    def test_limits_of_records_bytes_and_locks(self):
        configure(self, self.group, share_partition_max_record_locks="7")
        for first in range(0, 12, 3):
            self.publish(range(first, first + 3))
        one, other = self.session("one"), self.session("other")
        self.assertEqual(one.acquire(max_records=1), first_time(range(3)))
        # The second batch is acquired, does not fit, and is not counted as delivered.
        self.assertEqual(one.acquire(max_bytes=len(batch(numbered(range(3)))) + 10), first_time(range(3, 6)))
        self.assertEqual(other.acquire(exact=True), first_time([6]))
        other.start_fetch(wait_ms=LONG_MS, exact=True)
        self.assertEqual(one.acknowledge((0, 1, [ACCEPT])), 0)
        self.assertEqual(acquired(receive(other.wire, "fetch")), first_time([7, 8]))

    def test_each_member_that_waits_is_woken(self):
        members = [self.session(name) for name in "abc"]
        for member in members:
            self.assertEqual(member.acquire(), [])
            member.start_fetch(wait_ms=LONG_MS, max_records=1, exact=True)
        self.publish(range(3))
        got = [message for member in members for message in acquired(receive(member.wire, "fetch"))]
        self.assertCountEqual(got, first_time(range(3)))

    def test_a_lock_runs_out_unless_it_is_renewed(self):
        configure(self, self.group, share_record_lock_duration_ms="3000")
        self.publish([0, 1])
        one, other = self.session("one"), self.session("other")
        self.assertEqual(one.acquire(), first_time([0, 1]))
        while not (lapsed := other.acquire(wait_ms=300)):
            self.assertEqual(one.acquire({0: [(0, 0, [RENEW])]}, renews=True, wait_ms=LONG_MS), [])
        self.assertEqual(lapsed, [(1, 2)])
        self.assertEqual(one.acknowledge((1, 1, [ACCEPT])), 121)
        configure(self, self.group, share_renew_acknowledge_enable="false")
        self.assertEqual(one.acknowledge((0, 0, [RENEW]), renews=True), 121)
        self.assertEqual(one.acknowledge((0, 0, [ACCEPT])), 0)

    def test_deleted_records_are_not_delivered(self):
        self.publish(range(4))
        one = self.session()
        self.assertEqual(one.acquire(max_records=2, exact=True), first_time([0, 1]))
        self.delete_records(3)
        self.assertEqual(one.acquire({0: [(0, 1, [RELEASE])]}), first_time([3]))


class Administration(ShareCase):
    def join(self, member="member"):
        return call(self.broker, "heartbeat", self.group, member, 0, "rack", [self.topic])

    def alter(self, offsets, topic=None):
        reply = call(self.broker, "alter", self.group, [(topic or self.topic, list(offsets.items()))])
        return reply.code or {it.index: it.code for it in reply.topics[0].partitions}

    def delete(self, *topics):
        reply = call(self.broker, "delete", self.group, [[topic] for topic in topics])
        return reply.code or {it.name: it.code for it in reply.topics}

    def described(self):
        return call(self.broker, "describe", [self.group], 0).groups[0]

    def listed(self, kind):
        groups = self.broker.call(ListGroupsRequest(states_filter=[], types_filter=[kind]), 5).groups
        return [(it.protocol_type, it.group_state) for it in groups if it.group_id == self.group]

    def test_members(self):
        configure(self, self.group, share_heartbeat_interval_ms="100", share_session_timeout_ms="2000")
        self.assertEqual((self.described().code, self.join(member="").code), (69, 42))
        self.assertEqual(call(self.broker, "heartbeat", self.group, "member", 0, None, []).code, 42)
        self.assertEqual(call(self.broker, "heartbeat", self.group, "member", 1, None, None).code, 25)
        beat = self.join()
        while not (beat.assignment and beat.assignment.topics):
            beat = call(self.broker, "heartbeat", self.group, "member", beat.epoch, None, None)
            self.assertEqual((beat.code, beat.interval_ms), (0, 100))
        self.assertEqual(beat.assignment.topics[0].partitions, [0, 1, 2])
        group = self.described()
        [member] = group.members
        self.assertEqual((group.state, group.assignor), ("Stable", "simple"))
        self.assertEqual((member.id, member.rack, member.client), ("member", "rack", "wire"))
        self.assertEqual(
            [(it.name, it.partitions) for it in member.assignment.topics], [(self.topic, [0, 1, 2])]
        )
        self.assertEqual((self.listed("share"), self.listed("classic")), ([("share", "Stable")], []))
        self.assertEqual((self.alter({0: 0}), self.delete(self.topic)), (68, 68))
        eventually("its session ended", lambda: self.described().state == "Empty")

    def test_offsets(self):
        self.publish(range(5))
        self.assertEqual((starts(self.broker, self.group), self.delete(self.topic)), ({}, 69))
        self.assertEqual(self.alter({0: 3, 1: -1, 3: 0}), {0: 0, 1: 42, 3: 3})
        self.assertEqual(self.alter({0: 0}, topic="missing"), {0: 3})
        self.assertEqual(self.listed("share"), [("share", "Empty")])
        self.assertEqual((self.described().code, self.described().state), (0, "Empty"))
        wanted = [(self.topic, [0, 9]), ("missing", [0])]
        [found] = call(self.broker, "offsets", [(self.group, wanted)]).groups
        places = {
            topic.name: [(it.start, it.lag, it.code) for it in topic.partitions] for topic in found.topics
        }
        self.assertEqual(places, {self.topic: [(3, 2, 0), (-1, -1, 0)], "missing": [(-1, -1, 0)]})

        one = self.session()
        self.assertEqual(one.acquire(), first_time([3, 4]))
        self.assertEqual(one.acknowledge((3, 4, [ACCEPT, RELEASE]), epoch=-1), 0)
        self.assertEqual(self.alter({0: 2}), {0: 0})
        self.assertEqual(self.session().acquire(), first_time([2, 3, 4]))
        self.assertEqual(self.delete(self.topic, "missing"), {self.topic: 0, "missing": 3})
        self.assertEqual(starts(self.broker, self.group), {})
        self.assertEqual(self.session("new").acquire(), first_time(range(5)))
        [deleted] = self.broker.call(DeleteGroupsRequest(groups_names=[self.group]), 2).results
        self.assertEqual((deleted.error_code, self.listed("share"), self.described().code), (0, [], 69))

    def test_a_share_group_takes_no_call_of_a_consumer_group(self):
        self.assertEqual(self.alter({0: 0}), {0: 0})
        self.assertEqual(self.broker.call(join_request(self.group), 5).error_code, 23)
        self.assertEqual(commit(self.broker, self.group, self.topic, {0: 0}), {0: 24})
        self.assertEqual(
            (fetch(self.broker, self.group), describe(self.broker, self.group).group_state), ({}, "Dead")
        )
        self.assertEqual(
            self.broker.call(OffsetDeleteRequest(group_id=self.group, topics=[]), 0).error_code, 69
        )

    def test_nor_the_other_way_round(self):
        self.assertEqual(commit(self.broker, self.group, self.topic, {0: 0}), {0: 0})
        self.assertEqual((self.join().code, self.described().code), (69, 69))
        self.assertEqual((self.alter({0: 0}), self.delete(self.topic)), (69, 69))
        self.assertEqual(self.session().fetch().topics[0].partitions[0].code, 24)
        self.group = "native"
        geminga("subscription", "create", self.topic, self.group)
        [refused] = self.session().fetch().topics[0].partitions
        self.assertEqual(refused.code, 24)
        self.assertIn("is a subscription of topic", refused.message)
