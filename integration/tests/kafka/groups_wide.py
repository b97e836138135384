"""Groups on many partitions, and on partitions that are slow to answer."""

import os
import re
import time
from contextlib import closing
from pathlib import Path

import confluent_kafka as ck
import share_frames
from groups_wire import commit
from kafka.protocol.consumer import OffsetFetchRequest
from support import Case, ask, eventually, geminga, numbered, settings

LOAD_IN_PROGRESS = 14


class Restart(Case):
    PARTITIONS = 500

    def read_and_commit(self, protocol, offset):
        """A new member must get just one new message from every hundredth partition. It commits in all."""
        producer, written = self.producer(), range(99, self.PARTITIONS, 100)
        for index in written:
            self.send(numbered([offset]), producer, partition=index)
        conf = {"group_id": self.topic, "group_protocol": protocol, "enable_auto_commit": False}
        with closing(ck.Consumer(settings(conf | {"auto_offset_reset": "earliest"}))) as member:
            member.subscribe([self.topic])
            got = [(it.partition(), it.offset()) for it in self.receive(member, len(written))]
            self.assertCountEqual(got, [(index, offset) for index in written])
            ends = [
                ck.TopicPartition(self.topic, index, offset + 1 if index in written else 0)
                for index in range(self.PARTITIONS)
            ]
            committed = member.commit(offsets=ends, asynchronous=False)
            self.assertEqual([it.error for it in committed], [None] * self.PARTITIONS)

    def test_a_group_goes_on_from_its_commits_in_all_partitions(self):
        geminga("topic", "create", self.topic, "--partitions", str(self.PARTITIONS))
        self.read_and_commit("consumer", 0)
        self.read_and_commit("classic", 1)
        ask("restart the server")
        self.read_and_commit("consumer", 2)


class Memory(Case):
    BUDGET_BYTES = 512 << 20
    # For the code of a release build, its buffers and caches, and what the allocator keeps.
    OTHER_BYTES = 128 << 20

    def used_after(self, wire, partitions):
        """The server's memory, once a group has committed in some more partitions."""
        for first in partitions[::50]:
            offsets = dict.fromkeys(range(first, first + 50), 0)
            self.assertEqual(commit(wire, "g", self.topic, offsets), offsets)
        status = Path(f"/proc/{os.environ['SERVER_PID']}/status").read_text()
        return int(re.search(r"RssAnon:\s+(\d+) kB", status)[1]) << 10

    def test_ten_thousand_partitions_would_fit_the_default_budget(self):
        geminga("topic", "create", self.topic, "--partitions", "1200")
        # The first ones fill the buffers and caches.
        wire, measured = self.wire(), range(400, 1200)
        before = self.used_after(wire, range(400))
        each = (self.used_after(wire, measured) - before) // len(measured)
        print(f"a partition takes {each} bytes")
        self.assertLess(self.OTHER_BYTES + 10_000 * each, self.BUDGET_BYTES)


class Slow(Case):
    def heartbeat(self, wire):
        fields = (self.topic, "me", self.epoch, None, None, 60_000, [self.topic], None, [])
        beat = share_frames.call(wire, "consumer_heartbeat", *fields)
        self.assertEqual(beat.code, 0)
        self.epoch = beat.epoch
        return beat

    def fetch(self, wire):
        """The code and the offsets, for a request that names no member, as librdkafka's."""
        kind = OffsetFetchRequest.OffsetFetchRequestGroup
        topics = [kind.OffsetFetchRequestTopics(name=self.topic, partition_indexes=[0])]
        wanted = kind(group_id=self.topic, member_id=None, topics=topics)
        [found] = wire.call(OffsetFetchRequest(groups=[wanted]), 9).groups
        return found.error_code, [it.committed_offset for topic in found.topics for it in topic.partitions]

    def test_a_fetch_of_offsets_holds_no_heartbeat_up_for_its_interval(self):
        geminga("topic", "create", self.topic)
        wire, self.epoch = self.wire(), 0
        eventually("it had committed", lambda: commit(wire, self.topic, self.topic, {0: 7}) == {0: 0})
        eventually("it had its partition", lambda: self.heartbeat(wire).assignment.topics)

        # A position is given only after a write.
        ask("freeze the storage node")
        began = time.monotonic()
        self.assertEqual(self.fetch(wire), (LOAD_IN_PROGRESS, []))
        interval_ms = self.heartbeat(wire).interval_ms
        self.assertLess(time.monotonic() - began, interval_ms / 1000)
        ask("thaw the storage node")
        eventually("it had its position", lambda: self.fetch(wire) == (0, [7]))
