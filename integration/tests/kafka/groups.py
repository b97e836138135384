"""Consumer groups through the clients' own consumers and admin calls."""

import json
import os
import subprocess
import threading
import time
from collections import Counter

import confluent_kafka as ck
import kafka
from confluent_kafka import ConsumerGroupState, ConsumerGroupTopicPartitions, TopicPartition
from groups_wire import commit, describe, fetch
from kafka.protocol.consumer import OffsetDeleteRequest
from support import PATIENCE_S, Case, eventually, geminga, get, kcat, numbered, report, settings

BRISK = {"heartbeat_interval_ms": 100, "fetch_wait_max_ms": 50}


def values(messages):
    return [message.value() for message in messages]


def refused(*arguments):
    """What a command that has to fail says."""
    command = [os.environ["GEMINGA"], *arguments, "--url", os.environ["NATIVE_URL"]]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, check=False)
    assert ended.returncode == 1, ended
    return ended.stderr


class Member(threading.Thread):
    """A consumer that commits what it has handled whenever it gives partitions up."""

    def __init__(self, case, topics=None, **conf):
        super().__init__(daemon=True)
        conf = {"group_id": case.topic, "auto_offset_reset": "earliest", "auto_commit_interval_ms": 50} | conf
        # With the consumer protocol, the broker sets the heartbeats' interval.
        brisk = {"fetch_wait_max_ms": 50} if conf.get("group_protocol") == "consumer" else BRISK
        self.consumer, self.done = ck.Consumer(settings(brisk | conf)), threading.Event()
        self.got, self.held, self.revoked, self.errors = [], set(), [], []
        callbacks = {"on_assign": self.gain, "on_revoke": self.lose, "on_lost": self.lose}
        self.consumer.subscribe(topics or [case.topic], **callbacks)
        case.addCleanup(self.stop)
        self.start()

    def gain(self, _, partitions):
        self.held = self.held | {it.partition for it in partitions}

    def lose(self, _, partitions):
        self.held = self.held - {it.partition for it in partitions}
        self.revoked += [it.partition for it in partitions]

    def run(self):
        while not self.done.is_set():
            messages = self.consumer.consume(100, 0.02)
            self.errors += [message.error() for message in messages if message.error()]
            if messages := [message for message in messages if not message.error()]:
                self.handle(messages)
        self.consumer.close()

    def handle(self, messages):
        self.got += [int(message.value()) for message in messages]

    def stop(self):
        self.done.set()
        self.join(PATIENCE_S)


def settle(members, partitions):
    """Waits until the members have even shares of all the partitions."""

    def is_even():
        shares = [member.held for member in members]
        held = sorted(index for share in shares for index in share)
        return held == list(range(partitions)) and all(len(it) == partitions // len(shares) for it in shares)

    eventually(f"{len(members)} members shared the partitions", is_even)


class Load(threading.Thread):
    """Sends numbers to each partition in turn."""

    def __init__(self, case, partitions):
        super().__init__(daemon=True)
        self.case, self.partitions, self.count, self.done = case, partitions, 0, threading.Event()
        self.producer, self.results = case.producer(enable_idempotence=True), []
        case.addCleanup(self.done.set)
        self.start()

    def run(self):
        while not self.done.wait(0.004):
            self.producer.produce(
                self.case.topic,
                b"%d" % self.count,
                partition=self.count % self.partitions,
                on_delivery=lambda error, _: self.results.append(error),
            )
            self.count += 1

    def finish(self):
        self.done.set()
        self.join()
        self.case.assertEqual((self.producer.flush(PATIENCE_S), set(self.results)), (0, {None}))
        return set(range(self.count))


def progress(members):
    before = [len(member.got) for member in members]
    eventually(
        "each member got more", lambda: all(len(it.got) > n for it, n in zip(members, before, strict=True))
    )


class Members(Case):
    def rebalance(self, strategy):
        """Returns the first member's revocations when the second joined, and how often each message came."""
        geminga("topic", "create", self.topic, "--partitions", "6")
        load, members, revoked = Load(self, 6), [], []
        for _ in range(3):
            members.append(Member(self, partition_assignment_strategy=strategy))
            settle(members, 6)
            revoked.append(len(members[0].revoked))
            progress(members)
        members[0].stop()
        settle(members[1:], 6)
        progress(members[1:])
        sent = load.finish()
        eventually("every message came", lambda: {n for it in members for n in it.got} == sent)
        eventually("all was committed", lambda: report("subscription", "list", self.topic)[0]["backlog"] == 0)
        self.assertEqual([error for member in members for error in member.errors], [])
        return revoked[1], Counter(number for member in members for number in member.got)

    def test_eager_rebalancing(self):
        revoked, counts = self.rebalance("range")
        self.assertEqual((revoked, set(counts.values())), (6, {1}))

    def test_cooperative_rebalancing(self):
        self.assertEqual(self.rebalance("cooperative-sticky")[0], 3)

    def test_a_static_member_restarts_unnoticed_and_a_second_self_fences_it(self):
        geminga("topic", "create", self.topic, "--partitions", "4")
        load, first, other = (
            Load(self, 4),
            Member(self, group_instance_id="a"),
            Member(self, group_instance_id="b"),
        )
        settle([first, other], 4)
        held, revoked = first.held, list(other.revoked)
        first.stop()
        second = Member(self, group_instance_id="a")
        eventually("it had its partitions back", lambda: second.held == held)
        progress([second, other])
        third = Member(self, group_instance_id="a")
        eventually("the former self was fenced", lambda: second.errors and third.held == held)
        self.assertIn("fenced", second.errors[0].str())
        sent = load.finish()
        eventually("every message came", lambda: {*first.got, *second.got, *third.got, *other.got} == sent)
        self.assertEqual(other.revoked, revoked)

    def test_a_static_leader_that_has_restarted_notices_new_partitions(self):
        def start():
            made = kafka.KafkaConsumer(
                self.topic,
                bootstrap_servers=os.environ["KAFKA_URL"],
                group_id=self.topic,
                group_instance_id="a",
                auto_offset_reset="earliest",
                auto_commit_interval_ms=100,
                metadata_max_age_ms=200,
                heartbeat_interval_ms=100,
            )
            self.addCleanup(made.close)
            return made

        def expect_from(consumer, partition):
            # This client forgets a rebalance of its own that outlasts a poll, so each poll is long.
            self.send([b"m"], partition=partition)
            self.assertEqual([it.partition for it in consumer.poll(PATIENCE_S * 1000)], [partition])

        geminga("topic", "create", self.topic, "--partitions", "2")
        first = start()
        expect_from(first, 0)
        first.close()
        second = start()
        expect_from(second, 1)
        geminga("topic", "update", self.topic, "--partitions", "3")
        expect_from(second, 2)

    def test_a_killed_member_is_replaced_when_its_session_ends(self):
        geminga("topic", "create", self.topic, "--partitions", "2")
        timing = ["-X", "session.timeout.ms=6000", "-X", "heartbeat.interval.ms=100"]
        command = ["kcat", "-q", "-b", os.environ["KAFKA_URL"], *timing, "-G", self.topic, self.topic]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as doomed:
            try:
                survivor, wire = Member(self), self.wire()
                eventually(
                    "they shared",
                    lambda: len(survivor.held) == 1 and len(describe(wire, self.topic).members) == 2,
                )
            finally:
                doomed.kill()
        settle([survivor], 2)

    def test_three_clients_take_turns_in_one_group(self):
        def send(numbers):
            self.send(numbered(numbers), key=lambda value: value)

        geminga("topic", "create", self.topic, "--partitions", "3")
        send(range(30))
        got = kcat("-X", "auto.offset.reset=earliest", "-e", "-G", self.topic, self.topic)
        self.assertCountEqual(got.split(), numbered(range(30)))

        send(range(30, 60))
        url, got = os.environ["KAFKA_URL"], []
        python = kafka.KafkaConsumer(self.topic, bootstrap_servers=url, group_id=self.topic)
        deadline = time.monotonic() + PATIENCE_S
        while len(got) < 30 and time.monotonic() < deadline:
            got += [record.value for batch in python.poll(100).values() for record in batch]
        python.close()
        self.assertCountEqual(got, numbered(range(30, 60)))

        send(range(60, 90))
        consumer = self.consumer(**BRISK)
        consumer.subscribe([self.topic])
        self.assertCountEqual(values(self.receive(consumer, 30)), numbered(range(60, 90)))


class Commits(Case):
    def setUp(self):
        super().setUp()
        self.broker, self.group = self.wire(), self.topic
        geminga("topic", "create", self.topic)
        self.send(numbered(range(20)))

    def member(self):
        made = ck.Consumer(
            settings(
                BRISK | {"group_id": self.group, "auto_offset_reset": "earliest", "enable_auto_commit": False}
            )
        )
        made.subscribe([self.topic])
        return made

    def offset(self):
        return fetch(self.broker, self.group, self.topic)[self.topic, 0][0]

    def test_a_member_commits_with_metadata_and_goes_back(self):
        consumer = self.member()
        self.receive(consumer, 20)
        for offset in (20, 7):
            consumer.commit(
                offsets=[TopicPartition(self.topic, 0, offset, f"at {offset}")], asynchronous=False
            )
            [found] = consumer.committed([TopicPartition(self.topic, 0)], PATIENCE_S)
            self.assertEqual((found.offset, found.metadata), (offset, f"at {offset}"))
        consumer.close()
        consumer = self.member()
        self.assertEqual(values(self.receive(consumer, 13)), numbered(range(7, 20)))
        consumer.close()

    def test_a_consumer_outside_any_group_commits(self):
        url, partition = os.environ["KAFKA_URL"], kafka.TopicPartition(self.topic, 0)
        consumer = kafka.KafkaConsumer(bootstrap_servers=url, group_id=self.group, enable_auto_commit=False)
        self.addCleanup(consumer.close)
        consumer.assign([partition])
        for offset in (5, 11, 3):
            consumer.commit({partition: kafka.OffsetAndMetadata(offset, "mine", -1)})
            self.assertEqual(fetch(self.broker, self.group), {(self.topic, 0): (offset, "mine", 0)})

    def test_confluents_admin_client(self):
        admin, consumer = self.admin(), self.member()
        self.receive(consumer, 20)
        consumer.commit(asynchronous=False)

        def result(futures):
            return futures[self.group].result(PATIENCE_S)

        def reset():
            offsets = ConsumerGroupTopicPartitions(self.group, [TopicPartition(self.topic, 0, 4)])
            return result(admin.alter_consumer_group_offsets([offsets])).topic_partitions[0].error

        def listed():
            return [it.group_id for it in admin.list_consumer_groups().result(PATIENCE_S).valid].count(
                self.group
            )

        described = result(admin.describe_consumer_groups([self.group]))
        self.assertEqual(
            (described.state, described.partition_assignor), (ConsumerGroupState.STABLE, "range")
        )
        [member] = described.members
        self.assertEqual(member.assignment.topic_partitions, [TopicPartition(self.topic, 0)])
        with self.assertRaisesRegex(ck.KafkaException, "NON_EMPTY_GROUP"):
            result(admin.delete_consumer_groups([self.group]))
        self.assertEqual(reset().code(), ck.KafkaError.UNKNOWN_MEMBER_ID)

        consumer.close()
        self.assertEqual(result(admin.describe_consumer_groups([self.group])).state, ConsumerGroupState.EMPTY)
        self.assertEqual((reset(), listed()), (None, 1))
        offsets = result(admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(self.group)]))
        self.assertEqual([(it.topic, it.offset) for it in offsets.topic_partitions], [(self.topic, 4)])
        result(admin.delete_consumer_groups([self.group]))
        self.assertEqual((self.offset(), listed()), (-1, 0))
        with self.assertRaisesRegex(ck.KafkaException, "GROUP_ID_NOT_FOUND"):
            result(admin.delete_consumer_groups([self.group]))

    def test_kafka_pythons_admin_client(self):
        admin = kafka.KafkaAdminClient(bootstrap_servers=os.environ["KAFKA_URL"])
        self.addCleanup(admin.close)
        offsets = {kafka.TopicPartition(self.topic, 0): kafka.OffsetAndMetadata(9, "set", -1)}
        admin.alter_group_offsets(self.group, offsets)
        self.assertEqual(admin.list_group_offsets(self.group), {self.group: offsets})
        self.assertIn(self.group, [it["group_id"] for it in admin.list_groups()])
        self.assertEqual(admin.describe_groups([self.group])[self.group]["group_state"], "Empty")
        admin.delete_groups([self.group])
        self.assertEqual(admin.list_group_offsets(self.group), {self.group: {}})

    def test_the_lag_shows_wherever_subscriptions_do(self):
        commit(self.broker, self.group, self.topic, {0: 12})
        [listed] = report("subscription", "list", self.topic)
        self.assertEqual((listed["name"], listed["kind"], listed["backlog"]), (self.group, "group", 8))
        for command in (["subscription", "list"], ["topic", "describe"]):
            self.assertRegex(geminga(*command, self.topic).decode(), rf"\n{self.group} +group +- +8 ")
        stats = json.loads(get(f"/admin/v2/persistent/public/default/{self.topic}/stats"))["subscriptions"]
        self.assertEqual((stats[self.group]["type"], stats[self.group]["msgBacklog"]), ("Group", 8))
        lag = rf'geminga_subscription_backlog_messages{{[^}}]*subscription="{self.group}"[^}}]*}} 8(\.0)?\n'
        self.assertRegex(get("/metrics"), lag)

    def test_the_command_line_moves_and_deletes_only_an_empty_group(self):
        consumer = self.member()
        self.receive(consumer, 20)
        consumer.commit(asynchronous=False)
        reset, skip = (
            ["reset", self.topic, self.group, "--to", "3"],
            ["skip", self.topic, self.group, "-n", "2"],
        )
        delete = ["delete", self.topic, self.group]
        for command in (reset, skip, delete):
            self.assertIn("has members", refused("subscription", *command))
        consumer.close()
        for command, offset in ((reset, 3), (skip, 5), (delete, -1)):
            geminga("subscription", *command)
            self.assertEqual(self.offset(), offset)

    def test_a_group_in_a_compacted_view_has_a_lag_and_is_moved_within_it(self):
        self.topic += "-compacted"
        self.create(1, {"segment.ms": "1000", "retention.ms": "1000"})
        geminga("topic", "update", self.topic, "--compaction-threshold", "1MiB")
        self.send(numbered(range(100)), key=lambda value: value[-1:])
        eventually("only the view was left", lambda: self.partition()["start_offset"] == 100)
        commit(self.broker, self.group, self.topic, {0: 92})
        for command, offset in (
            (["skip", "-n", "2"], 94),
            (["reset", "--to", "earliest"], 0),
            (["reset", "--to", "95"], 95),
        ):
            geminga("subscription", *command, self.topic, self.group)
            [listed] = report("subscription", "list", self.topic)
            self.assertEqual((self.offset(), listed["backlog"]), (offset, 100 - offset))
        consumer = self.member()
        self.assertEqual(values(self.receive(consumer, 5)), numbered(range(95, 100)))
        consumer.close()

    def test_a_name_is_a_groups_or_a_subscriptions(self):
        commit(self.broker, self.group, self.topic, {0: 12})
        for command in (["consume", self.topic, "--subscription"], ["subscription", "create", self.topic]):
            self.assertIn("is a consumer group", refused(*command, self.group))
        geminga("subscription", "create", self.topic, "native", "--from", "earliest")
        self.assertEqual(commit(self.broker, "native", self.topic, {0: 5}), {0: 24})
        self.assertEqual(fetch(self.broker, "native", self.topic), {(self.topic, 0): (-1, "", 24)})
        backlogs = {it["name"]: it["backlog"] for it in report("subscription", "list", self.topic)}
        self.assertEqual(backlogs, {self.group: 8, "native": 20})

    def test_offsets_are_deleted_only_where_no_member_reads(self):
        def delete(group, topic, *indexes):
            kind = OffsetDeleteRequest.OffsetDeleteRequestTopic
            partitions = [kind.OffsetDeleteRequestPartition(partition_index=index) for index in indexes]
            request = OffsetDeleteRequest(group_id=group, topics=[kind(name=topic, partitions=partitions)])
            reply = self.broker.call(request, 0)
            return reply.error_code or [it.error_code for topic in reply.topics for it in topic.partitions]

        other = f"{self.topic}-other"
        geminga("topic", "create", other, "--partitions", "3")
        commit(self.broker, self.group, other, {0: 0, 1: 0})
        consumer = self.member()
        self.receive(consumer, 20)
        consumer.commit(asynchronous=False)
        self.assertEqual([delete("nobody", other, 0), delete(self.group, self.topic, 0)], [69, [86]])
        self.assertEqual(
            [delete(self.group, "missing", 0), delete(self.group, other, 0, 2, 3)], [[3], [0, 0, 3]]
        )
        self.assertEqual(list(fetch(self.broker, self.group)), [(self.topic, 0), (other, 1)])
        self.assertEqual(delete(self.group, other, 1), [0])
        self.assertEqual(report("subscription", "list", other), [])
        consumer.close()

    def test_commits_go_with_their_topic(self):
        commit(self.broker, self.group, self.topic, {0: 12})
        geminga("topic", "delete", self.topic)
        geminga("topic", "create", self.topic)
        self.assertEqual((self.offset(), describe(self.broker, self.group).group_state), (-1, "Dead"))
