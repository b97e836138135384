"""What a consumer group gets when it moves between regions, or runs in two."""

import os
import struct

import confluent_kafka as ck
from groups import BRISK, values
from groups_wire import commit, fetch, join_request
from support import PATIENCE_S, Case, eventually, geminga, numbered, report, settings

KAFKA = {"us": os.environ["KAFKA_URL"], "eu": os.environ["EU_KAFKA_URL"]}
NATIVE = {"us": os.environ["NATIVE_URL"], "eu": os.environ["EU_NATIVE_URL"]}


def level():
    for here, there in (("us", "eu"), ("eu", "us")):
        geminga("geo", "status", "--wait-for", there, url=NATIVE[here])


class Regions(Case):
    def member(self, region, start="latest", group=None):
        conf = {
            "group_id": group or self.topic,
            "bootstrap_servers": KAFKA[region],
            "auto_offset_reset": start,
        }
        conf |= {"enable_auto_commit": False}
        consumer = ck.Consumer(settings(BRISK | conf))
        self.addCleanup(consumer.close)
        consumer.subscribe([self.topic])
        return consumer

    def expect(self, consumer, numbers):
        self.assertCountEqual(values(self.receive(consumer, len(numbers))), numbered(numbers))
        consumer.commit(asynchronous=False)

    def publish(self, region, numbers, partition=0):
        self.send(numbered(numbers), self.producer(bootstrap_servers=KAFKA[region]), partition=partition)
        level()

    def leave_a_crashed_member(self, region):
        """It stays in its group until its session ends."""
        subscription = struct.pack(f">hih{len(self.topic)}si", 0, 1, len(self.topic), self.topic.encode(), -1)
        join = join_request(self.topic, metadata=subscription, session_ms=600_000)
        join.protocol_type = "consumer"
        self.assertEqual(self.wire(KAFKA[region]).call(join, 3).error_code, 0)

    def lag(self, region):
        return report("subscription", "describe", self.topic, self.topic, url=NATIVE[region])["backlog"]


class NoCommit(Regions):
    def test_a_partition_with_no_commit(self):
        geminga("topic", "create", self.topic, "--partitions", "2")
        self.publish("us", range(10))
        us = self.member("us", "earliest")
        self.expect(us, range(10))
        us.close()
        self.assertEqual(fetch(self.wire(), self.topic).keys(), {(self.topic, 0)})
        self.publish("eu", range(100, 200), partition=0)
        self.publish("eu", range(200, 300), partition=1)
        self.assertEqual(self.lag("eu"), 200)
        self.expect(self.member("eu"), range(100, 300))

    def test_a_topic_with_no_commit(self):
        geminga("topic", "create", self.topic)
        us = self.member("us")

        def has_started():
            self.assertIsNone(us.poll(0.02))
            return fetch(self.wire(KAFKA["eu"]), self.topic) == {(self.topic, 0): (0, "", 0)}

        eventually("the start had crossed", has_started)
        us.close()
        self.publish("eu", range(100))
        self.expect(self.member("eu"), range(100))

    def test_a_consumer_that_is_no_member_and_has_committed_in_one_partition(self):
        geminga("topic", "create", self.topic, "--partitions", "2")
        self.assertEqual(commit(self.wire(), self.topic, self.topic, {0: 0}), {0: 0})
        self.publish("us", range(100), partition=1)
        self.expect(self.member("eu"), range(100))


class AtOnce(Regions):
    def test_a_group_in_both_regions_at_once(self):
        geminga("topic", "create", self.topic)
        self.publish("us", range(100))
        eu = self.member("eu", "earliest")
        self.expect(eu, range(100))
        level()
        us = self.member("us", "earliest")
        self.expect(us, range(100))
        self.publish("us", range(100, 150))
        for consumer in (us, eu):
            self.expect(consumer, range(100, 150))

        eu.close()
        self.publish("us", range(150, 200))
        self.expect(us, range(150, 200))
        us.close()
        level()
        self.assertEqual([self.lag("us"), self.lag("eu")], [0, 50])
        self.assertIn(b"group (split)", geminga("subscription", "list", self.topic))
        self.expect(self.member("eu"), range(150, 200))


class NotRunning(Regions):
    def test_a_member_that_has_crashed_is_not_running(self):
        geminga("topic", "create", self.topic)
        self.publish("us", range(10))
        self.assertEqual(commit(self.wire(), self.topic, self.topic, {0: 4}), {0: 0})
        level()
        self.leave_a_crashed_member("us")
        self.expect(self.member("eu"), range(4, 10))

    def test_looking_at_a_group_in_the_standby_changes_nothing(self):
        geminga("topic", "create", self.topic)
        self.leave_a_crashed_member("eu")
        us = self.member("us", "earliest")
        for first in (0, 10):
            self.publish("us", range(first, first + 10))
            self.expect(us, range(first, first + 10))
            level()
            asked = ck.ConsumerGroupTopicPartitions(self.topic, [ck.TopicPartition(self.topic, 0)])
            seen = self.admin(bootstrap_servers=KAFKA["eu"]).list_consumer_group_offsets([asked])
            self.assertEqual(seen[self.topic].result(PATIENCE_S).topic_partitions[0].offset, first + 10)
        self.assertNotIn(b"split", geminga("subscription", "list", self.topic))


class Local(Regions):
    def test_local_groups(self):
        geminga("topic", "create", self.topic, "--local-groups", "audit,cache-*")
        self.publish("us", range(10))
        groups = {"audit": 0, "cache-1": 0, "audit-2": 10}
        for group in groups:
            us = self.member("us", "earliest", group)
            self.expect(us, range(10))
            us.close()
        self.publish("us", range(10, 20))
        for group, first in groups.items():
            self.expect(self.member("eu", "earliest", group), range(first, 20))
