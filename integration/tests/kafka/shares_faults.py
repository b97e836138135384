"""Share groups while brokers go."""

import itertools
import os
import time

from groups import Load
from groups_wire import coordinator
from kafka.protocol.admin import DescribeLogDirsRequest
from share_frames import ACCEPT, RELEASE, ShareSession, acquired, call, starts, topic_id
from shares import Shares, Worker, configure, progress
from shares_wire import ShareCase, first_time
from support import PATIENCE_S, ask, eventually, geminga, report


class Restart(ShareCase):
    def test_acknowledgements_delivery_counts_and_configs_are_durable(self):
        configure(self, self.group, share_record_lock_duration_ms="60000")
        self.publish(range(5))
        one = self.session()
        self.assertEqual(one.acquire(), first_time(range(5)))
        self.assertEqual(one.acknowledge((1, 3, [ACCEPT, RELEASE, ACCEPT])), 0)
        ask("restart the server")
        self.assertEqual(starts(self.wire(), self.group)[self.topic, 0], (0, 3))
        one.wire = self.wire()
        self.assertEqual(one.acknowledge((0, 0, [ACCEPT])), 122)
        one.epoch = 0
        self.assertEqual(one.acquire(wait_ms=20_000), [(0, 1), (2, 2), (4, 1)])
        self.assertEqual(one.fetch().lock_ms, 60_000)


class Outages(Shares):
    def test_a_partition_will_not_load_and_then_the_store_goes(self):
        geminga("namespace", "update", "public/default", "--replicas", "1")
        configure(self, "group", share_auto_offset_reset="earliest")
        geminga("produce", "stuck", stdin=b"9\n")
        stuck = topic_id(self.wire(), "stuck")
        ask("lose the only copy")
        geminga("produce", "well", stdin=b"0\n")
        wire = self.wire()
        well = topic_id(wire, "well")

        def fetch(epoch, topics):
            limits = (0, 1, 1 << 20, 500, 500, False, False)
            return call(wire, "fetch", "group", "member", epoch, *limits, topics, [])

        began, epochs = time.monotonic(), itertools.count(1)
        replies = [fetch(0, [(it, [(0, [])]) for it in (stuck, well)])]
        replies += [fetch(next(epochs), []) for _ in range(5)]
        # Any reply may have the error of the partition that will not load.
        for topic in (topic for reply in replies for topic in reply.topics):
            topic.partitions = [it for it in topic.partitions if not it.code]
        got = [message for reply in replies for message in acquired(reply)]
        self.assertEqual(got, first_time([0]))
        self.assertLess(time.monotonic() - began, 9, "a load is given up after 10 s")
        [directory] = wire.call(DescribeLogDirsRequest(topics=None), 4).results
        self.assertEqual([it.name for it in directory.topics], ["well"])

        successor = ShareSession(self.wire(), "group", "well", "successor")
        ask("kill etcd")
        wire.close()
        eventually(
            "another member got the message",
            lambda: any(
                it.acquired for topic in successor.fetch(wait_ms=500).topics for it in topic.partitions
            ),
        )


class Cluster(Shares):
    def test_the_coordinator_and_owner_of_some_partitions_is_restarted_and_killed(self):
        other, admin, wire = os.environ["OTHER_KAFKA_URL"], self.admin(), self.wire()
        eventually("both brokers were known", lambda: len(admin.list_topics(timeout=PATIENCE_S).brokers) == 2)
        self.topic = next(
            it for it in (f"name{n}" for n in itertools.count()) if coordinator(wire, it) == other
        )
        geminga("topic", "create", self.topic, "--partitions", "4")
        details = report("topic", "describe", self.topic)["partition_details"]
        self.assertEqual(len({it["owner"] for it in details}), 2)
        configure(self, self.topic, share_auto_offset_reset="earliest")
        workers, load = [Worker(self) for _ in range(2)], Load(self, 4)
        progress(workers)
        self.assertEqual(len(starts(wire, self.topic)), 4)

        def members():
            return {it["id"] for it in report("group", "describe", self.topic)["members"]}

        before = members()
        for step in ("stop", "start", "kill"):
            ask(f"{step} the other broker")
            progress(workers)
        sent = load.finish()
        eventually("all was acknowledged", lambda: self.lag() == 0)
        self.assertEqual(members(), before)
        for worker in workers:
            worker.stop()
        last_seen = dict(sorted(it for worker in workers for it in worker.got))
        self.assertEqual(last_seen.keys(), set(sent))
        again = [number for it in workers for number, seen in it.confirmed if last_seen[number] > seen]
        self.assertEqual(again, [], "these came again after their acknowledgement was confirmed")
        self.assertEqual([error for it in workers for error in it.errors], [])
