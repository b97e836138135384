"""Consumer groups while servers, coordinators and regions go."""

import itertools
import os

import confluent_kafka as ck
from groups import BRISK, Member, refused, values
from groups_wire import commit, coordinator, fetch, join_request
from support import PATIENCE_S, Case, ask, eventually, geminga, numbered, report, settings


class Restart(Case):
    def test_commits_and_deletions_are_durable(self):
        geminga("topic", "create", self.topic, "--partitions", "2")
        self.send(numbered(range(10)), partition=0)
        wire = self.wire()
        for group, offsets in (("kept", {0: 9, 1: 0}), ("deleted", {0: 5}), ("kept", {0: 4})):
            self.assertEqual(set(commit(wire, group, self.topic, offsets).values()), {0})
        geminga("subscription", "delete", self.topic, "deleted")
        ask("restart the server")
        wire = self.wire()
        self.assertEqual(
            fetch(wire, "kept"), {(self.topic, 0): (4, "note", 0), (self.topic, 1): (0, "note", 0)}
        )
        self.assertEqual(fetch(wire, "deleted", self.topic), {(self.topic, 0): (-1, "", 0)})
        consumer = self.consumer(group_id="kept", **BRISK)
        consumer.subscribe([self.topic])
        self.assertEqual(values(self.receive(consumer, 6)), numbered(range(4, 10)))


class Cluster(Case):
    def test_the_coordinator_is_killed(self):
        other, native, admin = os.environ["OTHER_KAFKA_URL"], os.environ["NATIVE_URL"], self.admin()
        here, there = self.wire(), self.wire(other)
        eventually("both brokers were known", lambda: len(admin.list_topics(timeout=PATIENCE_S).brokers) == 2)

        def committed(offset):
            wanted = {(self.topic, 0): (offset, "", 0)}
            eventually(f"{offset} was committed", lambda: fetch(here, self.topic) == wanted)

        def is_owned_here(topic):
            geminga("topic", "create", topic)
            return report("topic", "describe", topic)["partition_details"][0]["owner"] == native

        # The group's name is the topic's. This broker owns the partition, and the other coordinates.
        names = (f"name{number}" for number in itertools.count())
        self.topic = next(it for it in names if coordinator(here, it) == other and is_owned_here(it))
        self.assertEqual(here.call(join_request(self.topic), 5).error_code, 16)
        self.assertEqual(commit(here, self.topic, self.topic, {0: 0}), {0: 16})
        self.assertEqual(commit(there, self.topic, self.topic, {0: 0}), {0: 0})

        member = Member(self, session_timeout_ms=6000)
        self.send(numbered(range(100)))
        committed(100)
        listed = admin.list_consumer_groups().result(PATIENCE_S).valid
        self.assertEqual([group.group_id for group in listed], [self.topic])
        self.assertIn("has members", refused("subscription", "reset", self.topic, self.topic, "--to", "0"))

        ask("kill the other broker")
        eventually("the member had rejoined", lambda: member.revoked and member.held)
        self.send(numbered(range(100, 200)))
        committed(200)
        self.assertEqual(member.got, list(range(200)))


class Regions(Case):
    def test_a_group_fails_over_and_back(self):
        us, eu, eu_native = os.environ["KAFKA_URL"], os.environ["EU_KAFKA_URL"], os.environ["EU_NATIVE_URL"]

        def send(url, numbers):
            self.send(numbered(numbers), self.producer(bootstrap_servers=url), key=lambda value: value)

        def consume(url, count, start="latest"):
            """Reads and commits `count` messages. Without a position it would get none of them."""
            conf = {"group_id": self.topic, "bootstrap_servers": url, "enable_auto_commit": False}
            consumer = ck.Consumer(settings(BRISK | conf | {"auto_offset_reset": start}))
            consumer.subscribe([self.topic])
            messages, offsets = (
                self.receive(consumer, count),
                {0: 0, 1: 0, 2: 0} if start == "earliest" else {},
            )
            offsets |= {message.partition(): message.offset() + 1 for message in messages}
            consumer.commit(
                offsets=[ck.TopicPartition(self.topic, *it) for it in offsets.items()], asynchronous=False
            )
            consumer.close()
            return values(messages)

        geminga("topic", "create", self.topic, "--partitions", "3", "--regions", "us,eu")
        # Offsets differ between the regions, since these stay in us.
        geminga("produce", self.topic, "--regions", "us", stdin=b"local\nlocal\n")
        self.assertEqual(consume(us, 2, "earliest"), [b"local"] * 2)
        send(us, range(150))
        got = consume(us, 80)
        geminga("geo", "status", "--wait-for", "eu")
        ask("kill us")

        send(eu, range(150, 200))
        got += consume(eu, 90)
        ask("start us")
        geminga("geo", "status", "--wait-for", "us", url=eu_native)
        send(us, range(200, 230))
        got += consume(us, 60)
        self.assertCountEqual(got, numbered(range(230)))
