"""The group APIs request by request, against Kafka's own schemas."""

import time

from kafka.protocol.admin import DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest
from kafka.protocol.consumer import (
    HeartbeatRequest,
    JoinGroupRequest,
    LeaveGroupRequest,
    OffsetCommitRequest,
    OffsetFetchRequest,
    SyncGroupRequest,
)
from kafka.protocol.metadata import FindCoordinatorRequest, MetadataRequest
from support import Case, eventually, geminga, report


def join_request(group, member="", instance=None, metadata=b"wants", session_ms=30_000):
    return JoinGroupRequest(
        group_id=group,
        session_timeout_ms=session_ms,
        rebalance_timeout_ms=60_000,
        member_id=member,
        group_instance_id=instance,
        protocol_type="custom",
        protocols=[JoinGroupRequest.JoinGroupRequestProtocol(name="even", metadata=metadata)],
    )


def commit(wire, group, topic, offsets, version=7, generation=-1, member="", metadata="note"):
    """Takes an offset for each partition, and returns each partition's error code."""
    kind = OffsetCommitRequest.OffsetCommitRequestTopic
    partitions = [
        kind.OffsetCommitRequestPartition(
            partition_index=index, committed_offset=offset, committed_metadata=metadata
        )
        for index, offset in offsets.items()
    ]
    request = OffsetCommitRequest(
        group_id=group,
        generation_id_or_member_epoch=generation,
        member_id=member,
        topics=[kind(name=topic, partitions=partitions)],
    )
    [reply] = wire.call(request, version).topics
    return {partition.partition_index: partition.error_code for partition in reply.partitions}


def fetch(wire, group, topic=None, partitions=(0,), version=5):
    wanted = topic and [
        OffsetFetchRequest.OffsetFetchRequestTopic(name=topic, partition_indexes=list(partitions))
    ]
    reply = wire.call(OffsetFetchRequest(group_id=group, topics=wanted), version)
    return {
        (topic.name, it.partition_index): (it.committed_offset, it.metadata, it.error_code)
        for topic in reply.topics
        for it in topic.partitions
    }


def describe(wire, group, version=3):
    [described] = wire.call(DescribeGroupsRequest(groups=[group]), version).groups
    return described


def coordinator(wire, group):
    reply = wire.call(FindCoordinatorRequest(key=group), 2)
    return f"{reply.host}:{reply.port}"


class Requests(Case):
    def setUp(self):
        super().setUp()
        self.broker, self.group = self.wire(), self.topic
        geminga("topic", "create", self.topic, "--partitions", "2")

    def test_find_coordinator(self):
        [broker] = self.broker.call(MetadataRequest(topics=[]), 1).brokers
        for version in range(3):
            reply = self.broker.call(FindCoordinatorRequest(key="a/b c"), version)
            found = (reply.error_code, reply.node_id, reply.host, reply.port)
            self.assertEqual(found, (0, broker.node_id, broker.host, broker.port))
            self.assertEqual(self.broker.call(FindCoordinatorRequest(key=""), version).error_code, 24)
        reply = self.broker.call(FindCoordinatorRequest(key="t", key_type=1), 1)
        self.assertEqual((reply.error_code, reply.node_id), (0, broker.node_id))

    def test_a_members_life(self):
        def start(version):
            wire, group, member = self.wire(), f"{self.group}{version}", ""
            if version == 4:
                refused = wire.call(join_request(group), version)
                self.assertEqual((refused.error_code, refused.generation_id), (79, -1))
                member = refused.member_id
            instance = "static" if version == 5 else None
            return wire, group, instance, wire.send(join_request(group, member, instance), version)

        for version, (wire, group, instance, sent) in enumerate([start(version) for version in range(6)]):
            joined, later = wire.receive(sent), min(version, 3)
            me = joined.member_id
            self.assertEqual(
                (joined.error_code, joined.generation_id, joined.protocol_name, joined.leader),
                (0, 1, "even", me),
            )
            members = [(it.member_id, it.group_instance_id, it.metadata) for it in joined.members]
            self.assertEqual(members, [(me, instance, b"wants")])
            self.assertEqual(describe(wire, group, later).group_state, "CompletingRebalance")

            who = {"group_id": group, "member_id": me, "group_instance_id": instance}
            share = SyncGroupRequest.SyncGroupRequestAssignment(member_id=me, assignment=b"x" * 5000)
            synced = wire.call(SyncGroupRequest(generation_id=1, assignments=[share], **who), later)
            self.assertEqual((synced.error_code, synced.assignment), (0, share.assignment))
            beats = [wire.call(HeartbeatRequest(generation_id=number, **who), later) for number in (1, 2)]
            self.assertEqual([beat.error_code for beat in beats], [0, 22])

            described = describe(wire, group, min(version, 4))
            self.assertEqual(
                (described.group_state, described.protocol_type, described.protocol_data),
                ("Stable", "custom", "even"),
            )
            [it] = described.members
            self.assertEqual(
                (it.member_id, it.client_id, it.member_metadata, it.member_assignment),
                (me, "wire", b"wants", share.assignment),
            )
            listed = wire.call(ListGroupsRequest(), min(version, 2)).groups
            self.assertIn((group, "custom"), [(it.group_id, it.protocol_type) for it in listed])
            [deleted] = wire.call(DeleteGroupsRequest(groups_names=[group]), version % 2).results
            self.assertEqual((deleted.group_id, deleted.error_code), (group, 68))
            self.assertEqual(commit(wire, group, self.topic, {0: 1}), {0: 25})
            self.assertEqual(commit(wire, group, self.topic, {0: 1}, generation=0, member=me), {0: 22})

            leave = LeaveGroupRequest(group_id=group, member_id=me)
            self.assertEqual([wire.call(leave, min(version, 2)).error_code for _ in range(2)], [0, 25])
            self.assertEqual(describe(wire, group, later).group_state, "Empty")
            [deleted] = wire.call(DeleteGroupsRequest(groups_names=[group]), 1).results
            self.assertEqual((deleted.error_code, describe(wire, group, later).group_state), (0, "Dead"))

    def test_static_members_are_described_and_removed_by_instance_id(self):
        me = self.broker.call(join_request(self.group, instance="a"), 5).member_id
        [member] = describe(self.broker, self.group, 4).members
        self.assertEqual((member.member_id, member.group_instance_id), (me, "a"))
        names = [("former", "a"), ("", "b"), ("", "a"), (me, None)]
        members = [
            LeaveGroupRequest.MemberIdentity(member_id=member, group_instance_id=instance)
            for member, instance in names
        ]
        reply = self.broker.call(LeaveGroupRequest(group_id=self.group, members=members), 3)
        self.assertEqual([(it.member_id, it.group_instance_id) for it in reply.members], names)
        self.assertEqual([it.error_code for it in (reply, *reply.members)], [0, 82, 25, 0, 25])
        self.assertEqual(describe(self.broker, self.group).group_state, "Empty")

    def test_a_static_leader_that_restarts_is_told_that_it_leads_after_time_to_learn_its_topics(self):
        me = self.broker.call(join_request(self.group, instance="a"), 5).member_id
        self.broker.call(SyncGroupRequest(group_id=self.group, generation_id=1, member_id=me), 3)
        asked = time.monotonic()
        joined = self.broker.call(join_request(self.group, instance="a"), 5)
        self.assertGreaterEqual(time.monotonic() - asked, 0.5)
        self.assertEqual((joined.generation_id, joined.leader, len(joined.members)), (1, joined.member_id, 1))

    def test_commits(self):
        for version, offset in zip(range(2, 8), [5, 2, 2**63 - 1, -2, 0, 7], strict=True):
            note = f"note {version} \N{SNOWMAN}"
            codes = commit(
                self.broker, self.group, self.topic, {0: offset, 2: 1, -1: 1}, version, metadata=note
            )
            self.assertEqual(codes, {0: 0, 2: 3, -1: 3})
            for asked in range(1, 6):
                found = fetch(self.broker, self.group, self.topic, [0, 1, 2], asked)
                self.assertEqual(list(found.values()), [(offset, note, 0), (-1, "", 0), (-1, "", 0)])
            everything = fetch(self.broker, self.group, version=min(version, 5))
            self.assertEqual(everything, {(self.topic, 0): (offset, note, 0)})

    def test_many_groups_with_odd_names_are_deleted_in_one_request(self):
        odd = [" a", "a/", "a/b", "..", '"\\', "\N{SNOWMAN}", "x" * 255]
        names = odd + [f"once{number}" for number in range(60)]
        for name in [*names, "a"]:
            self.assertEqual(commit(self.broker, name, self.topic, {0: 0, 1: 0}), {0: 0, 1: 0})
        results = self.broker.call(DeleteGroupsRequest(groups_names=["nobody", *names]), 1).results
        self.assertEqual(
            [(it.group_id, it.error_code) for it in results], [("nobody", 69), *((it, 0) for it in names)]
        )
        self.assertEqual([it["name"] for it in report("subscription", "list", self.topic)], ["a"])

    def test_refusals(self):
        codes = [
            commit(self.broker, self.group, self.topic, {0: 1}, metadata=note)[0]
            for note in (None, "x" * 4096, "x" * 4097)
        ]
        self.assertEqual(codes, [0, 0, 12])
        self.assertEqual(commit(self.broker, self.group, "missing", {0: 1}), {0: 3})
        self.assertEqual(commit(self.broker, "", self.topic, {0: 1}), {0: 24})
        self.assertEqual(fetch(self.broker, self.group, "missing"), {("missing", 0): (-1, "", 0)})
        codes = [
            self.broker.call(join_request(self.group, session_ms=ms), 5).error_code for ms in (999, 1000)
        ]
        self.assertEqual(codes, [26, 79])
        self.assertEqual(self.broker.call(join_request(self.group, "stranger"), 5).error_code, 25)

    def test_waiting_members_starve_nobody(self):
        # The first never rejoins, so the others wait. Their frames would fill the share for requests.
        self.broker.call(join_request(self.group), 3)
        for count in range(2, 12):
            self.wire().send(join_request(self.group, metadata=bytes(400_000)), 3)
            eventually(
                "it waited", lambda count=count: len(describe(self.broker, self.group).members) == count
            )
        self.assertEqual(commit(self.broker, "another", self.topic, {0: 1}), {0: 0})
