"""Consumer groups while servers, coordinators and regions go."""

import itertools
import os
from collections import Counter

import confluent_kafka as ck
from groups import BRISK, Load, Member, progress, refused, settle, values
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

        member = Member(self)
        self.send(numbered(range(100)))
        committed(100)
        listed = admin.list_consumer_groups().result(PATIENCE_S).valid
        self.assertEqual([group.group_id for group in listed], [self.topic])
        self.assertEqual([(it["name"], it["members"]) for it in report("group", "list")], [(self.topic, 1)])
        self.assertEqual(len(report("group", "describe", self.topic)["members"]), 1)
        self.assertIn("has members", refused("group", "delete", self.topic))
        self.assertIn("has members", refused("subscription", "reset", self.topic, self.topic, "--to", "0"))

        ask("kill the other broker")
        self.send(numbered(range(100, 200)))
        committed(200)
        self.assertEqual((member.got, member.revoked), (list(range(200)), []))


class Committer(Member):
    """A member that commits what it has handled as it goes, and waits for each commit."""

    def handle(self, messages):
        super().handle(messages)
        try:
            self.consumer.commit(asynchronous=False)
        except ck.KafkaException as refusal:
            self.errors.append(refusal.args[0])


class Rolling(Case):
    def test_brokers_come_and_go(self):
        geminga("topic", "create", self.topic, "--partitions", "4")
        conf, groups = {"enable_auto_commit": False, "reconnect_backoff_max_ms": 200}, {}
        for name, protocol in itertools.product("ab", ("classic", "consumer")):
            group = f"{protocol}-{name}"
            groups[group] = [
                Committer(self, group_id=group, group_protocol=protocol, **conf) for _ in range(2)
            ]
        for members in groups.values():
            settle(members, 4)
        everyone = [member for members in groups.values() for member in members]
        before, load = [(it.held, list(it.revoked)) for it in everyone], Load(self, 4)

        steps = [
            "add a broker",
            "stop broker 0",
            "start broker 0",
            "stop broker 1",
            "start broker 1",
            "kill broker 1",
        ]
        for step in steps:
            progress(everyone)
            ask(step)
        progress(everyone)
        sent = load.finish()
        for group, members in groups.items():
            eventually(
                "all was committed", lambda group=group: report("group", "describe", group)["lag"] == 0
            )
            self.assertEqual(Counter(number for it in members for number in it.got), Counter(sent))
        self.assertEqual([(it.held, it.revoked) for it in everyone], before)
        self.assertEqual([error for it in everyone for error in it.errors], [])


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
