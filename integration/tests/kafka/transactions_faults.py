"""Transactions while servers go."""

import itertools
import os
import threading
import time

import confluent_kafka as ck
from frames import batch
from groups import BRISK
from groups_wire import coordinator
from kafka.protocol.metadata import FindCoordinatorRequest
from support import PATIENCE_S, ask, eventually, geminga, numbered, report
from transactions import Mixed, Transacting, exported, lines
from transactions_frames import ABORT, COMMIT, position


class Restart(Mixed):
    def restart(self, moment, *transactors):
        ask(f"restart the server {moment}")
        self.broker = self.wire()
        for transactor in transactors:
            transactor.wire = self.wire()

    def assert_all_read(self, expected):
        self.assertEqual([self.stored(), lines("read", self.topic), exported(self.topic)], [expected] * 3)

    def test_open_and_decided_transactions_outlast_crashes(self):
        undecided, resumed = self.mix(), self.transactor("resumed", second=True)
        undecided.stage(f"{self.topic}-aborted", 1)
        resumed.write(b"before", partition=1)
        resumed.stage(self.topic, 3)
        self.restart("with transactions open", undecided, resumed)
        self.assert_all_read(self.EARLY)
        self.assertEqual([self.stored(1), self.position()], [[], (88, -1)])

        resumed.write(b"after", partition=1)
        again = resumed.twin()
        # The partitions may not have been told by the time of the crash.
        self.assertEqual([undecided.end(ABORT), resumed.end(COMMIT)], [0, 0])
        self.restart("with transactions decided", undecided, again)
        eventually("the commit was read", lambda: self.stored(1) == [b"before", b"after"])
        again.finish(COMMIT)
        self.assertEqual((again.who(), self.position()), (resumed.who(), (0, 3)))
        self.assertEqual(undecided.end(COMMIT), 48)
        undecided.wait_for(ABORT)
        self.assertEqual(position(self.broker, f"{self.topic}-aborted", self.topic), (0, -1))
        everything = [*self.EARLY, *self.LATE, b"before", b"after"]
        self.assertEqual(self.stored(), self.EARLY + self.LATE)
        for got in (lines("read", self.topic), exported(self.topic), self.consume(5)):
            self.assertCountEqual(got, everything)
        self.assertEqual(self.backlog(), 0)

    def test_a_transaction_times_out_though_its_producer_never_comes_back(self):
        self.transactor(timeout_ms=3000).write(b"abandoned")
        self.produce(batch([b"plain"]))
        self.restart("with a transaction abandoned")
        self.assertEqual(lines("read", self.topic, "--follow", "-n", "1"), [b"plain"])


class Cluster(Transacting):
    PARTITIONS, COUNT = 4, 1200

    def coordinated_by(self, url):
        """A name that the broker coordinates both as a group's and as a transactional id."""
        wire = self.wire()

        def is_there(name):
            reply = wire.call(FindCoordinatorRequest(key=name, key_type=1), 2)
            return f"{reply.host}:{reply.port}" == url == coordinator(wire, name)

        return next(filter(is_there, (f"name{number}" for number in itertools.count())))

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

    def test_a_loop_copies_each_message_once_though_its_coordinator_is_killed(self):
        admin = self.admin()
        eventually("both brokers were known", lambda: len(admin.list_topics(timeout=PATIENCE_S).brokers) == 2)
        # The group's coordinator stays, since librdkafka's producer can wait minutes for a dead one.
        name, group = (self.coordinated_by(os.environ[it]) for it in ("OTHER_KAFKA_URL", "KAFKA_URL"))
        for self.topic in ("input", "output"):
            geminga("topic", "create", self.topic, "--partitions", str(self.PARTITIONS))
            details = report("topic", "describe", self.topic)["partition_details"]
            self.assertEqual(len({it["owner"] for it in details}), 2)
        self.topic = "input"
        self.send(numbered(range(self.COUNT)), key=lambda value: value)
        self.topic = "output"

        brisk = {"reconnect_backoff_max_ms": 200, "log_level": 0}
        consumer = self.consumer(group_id=group, enable_auto_commit=False, **BRISK, **brisk)
        consumer.subscribe(["input"])
        producer = self.transactional(name, reconnect_backoff_max_ms=200)
        # The loop goes on meanwhile, so the broker dies at any point of a transaction.
        killer = threading.Thread(target=ask, args=["kill the other broker"])
        copied = 0
        for turn in itertools.count(1):
            messages = self.receive(consumer, min(30, self.COUNT - copied))
            if turn == 12:
                killer.start()
            if turn == 30:
                killer.join()
            if self.copy(consumer, producer, messages, is_given_up=turn % 10 == 0):
                copied += len(messages)
            if copied == self.COUNT:
                break

        committed = consumer.committed(consumer.assignment(), PATIENCE_S)
        self.assertEqual(sum(it.offset for it in committed), self.COUNT)
        # A new producer is answered only when the last transaction has ended in every partition.
        self.transactional(name)
        self.assertCountEqual(self.to_the_end(self.PARTITIONS), numbered(range(self.COUNT)))
        self.assertCountEqual(lines("read", self.topic), numbered(range(self.COUNT)))
