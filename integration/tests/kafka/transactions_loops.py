"""Each client's exactly-once loop, while the broker that coordinates its transactions is killed."""

import asyncio
import itertools
import os
import signal
import subprocess
import tempfile
import threading
import time

import aiokafka
import confluent_kafka as ck
from groups import BRISK
from groups_wire import coordinator
from kafka.protocol.metadata import FindCoordinatorRequest
from support import PATIENCE_S, ask, eventually, geminga, numbered, report
from transactions import Transacting, lines


class Loop(Transacting):
    """`input` has the numbers below COUNT, keyed modulo KEYS. A loop writes them to `output`."""

    PARTITIONS, COUNT, KEYS, PER_TURN = 4, 1200, 24, 30

    def setUp(self):
        admin = self.admin()
        eventually("both brokers were known", lambda: len(admin.list_topics(timeout=PATIENCE_S).brokers) == 2)
        self.name = self.coordinated_by(os.environ["OTHER_KAFKA_URL"])
        # The group's coordinator stays. librdkafka's producer can wait minutes for a dead one, and aiokafka's
        # consumer would join again and take its offsets without waiting for the open transaction's.
        self.group = self.coordinated_by(os.environ["KAFKA_URL"])
        for topic in ("input", "output"):
            geminga("topic", "create", topic, "--partitions", str(self.PARTITIONS))
            details = report("topic", "describe", topic)["partition_details"]
            self.assertEqual(len({it["owner"] for it in details}), 2)
        self.topic = "input"
        sent = self.send(numbered(range(self.COUNT)), key=lambda value: b"%d" % (int(value) % self.KEYS))
        self.assertEqual(len({it.partition() for it in sent}), self.PARTITIONS)
        self.topic = "output"

    def coordinated_by(self, url):
        """A name that the broker coordinates both as a group's and as a transactional id."""
        wire = self.wire()

        def is_there(name):
            reply = wire.call(FindCoordinatorRequest(key=name, key_type=1), 2)
            return f"{reply.host}:{reply.port}" == url == coordinator(wire, name)

        return next(filter(is_there, (f"name{number}" for number in itertools.count())))

    def take_turns(self, turn):
        """`turn(count, is_given_up)` makes one transaction, and returns how many messages it committed."""
        # The loop goes on meanwhile, so the broker dies at any point of a transaction.
        killer = threading.Thread(target=ask, args=["kill the other broker"])
        copied = 0
        for number in itertools.count(1):
            if number == 12:
                killer.start()
            if number == 30:
                killer.join()
            copied += turn(min(self.PER_TURN, self.COUNT - copied), is_given_up=number % 10 == 0)
            if copied == self.COUNT:
                return

    def committed(self):
        """How much of the input the group has committed."""
        partitions = [ck.TopicPartition("input", index) for index in range(self.PARTITIONS)]
        offsets = self.consumer(group_id=self.group, log_level=0).committed(partitions, PATIENCE_S)
        return sum(max(it.offset, 0) for it in offsets)

    def assert_each_came_once(self):
        # A new producer is answered only when the last transaction has ended in every partition.
        self.transactional(self.name)
        self.assertEqual(self.committed(), self.COUNT)
        self.assertCountEqual(self.to_the_end(self.PARTITIONS), numbered(range(self.COUNT)))
        self.assertCountEqual(lines("read", self.topic), numbered(range(self.COUNT)))
        with_aborted = self.to_the_end(self.PARTITIONS, isolation_level="read_uncommitted")
        self.assertGreater(len(with_aborted), self.COUNT)


class ConfluentKafka(Loop):
    def copy(self, consumer, producer, messages, is_given_up):
        """One turn of the loop that librdkafka documents. Returns whether it committed."""

        def persist(call, *arguments):
            deadline = time.monotonic() + PATIENCE_S
            while True:
                try:
                    return call(*arguments, PATIENCE_S)
                except ck.KafkaException as failure:
                    if not failure.args[0].retriable() or time.monotonic() > deadline:
                        raise

        producer.begin_transaction()
        try:
            for message in messages:
                producer.produce(
                    self.topic, message.value(), partition=int(message.value()) % self.PARTITIONS
                )
            ends = {it.partition(): it.offset() + 1 for it in messages}
            offsets = [ck.TopicPartition("input", *it) for it in ends.items()]
            persist(producer.send_offsets_to_transaction, offsets, consumer.consumer_group_metadata())
            if not is_given_up:
                persist(producer.commit_transaction)
                return True
            producer.flush(PATIENCE_S)
        except ck.KafkaException as failure:
            if not failure.args[0].txn_requires_abort():
                raise
        persist(producer.abort_transaction)
        for it in consumer.committed(consumer.assignment(), PATIENCE_S):
            consumer.seek(ck.TopicPartition(it.topic, it.partition, max(it.offset, 0)))
        return False

    def test_each_message_is_copied_once(self):
        brisk = {"reconnect_backoff_max_ms": 200, "log_level": 0}
        consumer = self.consumer(group_id=self.group, enable_auto_commit=False, **BRISK, **brisk)
        consumer.subscribe(["input"])
        producer = self.transactional(self.name, reconnect_backoff_max_ms=200)

        def turn(count, is_given_up):
            return count if self.copy(consumer, producer, self.receive(consumer, count), is_given_up) else 0

        self.take_turns(turn)
        self.assert_each_came_once()


class GivenUp(Exception):
    pass


class Aiokafka(Loop):
    async def start(self):
        url = os.environ["KAFKA_URL"]
        consumer = aiokafka.AIOKafkaConsumer(
            "input",
            bootstrap_servers=url,
            group_id=self.group,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_wait_ms=50,
        )
        producer = aiokafka.AIOKafkaProducer(bootstrap_servers=url, transactional_id=self.name)
        await consumer.start()
        await producer.start()
        return consumer, producer

    async def copy(self, consumer, producer, count, is_given_up):
        """One turn of the loop that aiokafka documents. It retries by itself, so any error fails the test."""
        messages = [await consumer.getone() for _ in range(count)]
        try:
            async with producer.transaction():
                for message in messages:
                    await producer.send(
                        self.topic, message.value, partition=int(message.value) % self.PARTITIONS
                    )
                offsets = {aiokafka.TopicPartition(it.topic, it.partition): it.offset + 1 for it in messages}
                await producer.send_offsets_to_transaction(offsets, self.group)
                if is_given_up:
                    await producer.flush()
                    raise GivenUp
        except GivenUp:
            for partition in consumer.assignment():
                consumer.seek(partition, await consumer.committed(partition) or 0)
            return 0
        return count

    def test_each_message_is_copied_once(self):
        runner = self.enterContext(asyncio.Runner())

        def run(work):
            return runner.run(asyncio.wait_for(work, PATIENCE_S))

        consumer, producer = run(self.start())
        self.take_turns(lambda count, is_given_up: run(self.copy(consumer, producer, count, is_given_up)))
        run(consumer.stop())
        run(producer.stop())
        self.assert_each_came_once()


class QuixStreams(Loop):
    def count(self, *flags):
        """Runs the application with no state on its disk, and returns its exit code."""
        command = [os.environ["QUIX_PYTHON"], "-B", "quix_counting.py", *flags]
        command += [f"--group={self.group}", f"--transactional-id={self.name}"]
        command += [f"--keys={self.KEYS}", f"--commit-every={self.PER_TURN}"]
        with tempfile.TemporaryDirectory() as state:
            return subprocess.run([*command, f"--state={state}"], timeout=2 * PATIENCE_S).returncode

    def test_each_message_is_counted_once(self):
        # It dies ten messages into a transaction. The next has only what the surviving broker tells it.
        done = 33 * self.PER_TURN
        self.assertEqual(self.count(f"--messages={done + 10}", "--with-kills"), -signal.SIGKILL)
        self.assertEqual(self.committed(), done)
        self.assertEqual(self.count(f"--messages={self.COUNT - done}"), 0)
        self.assert_each_came_once()
