"""Transactions through the clients' own producers, and what every kind of reader gets of them."""

import os
import subprocess

import confluent_kafka as ck
import kafka
import pulsar
import pyarrow as pa
from frames import batch
from groups import BRISK, values
from share_frames import ACCEPT, ShareSession, acquired, receive
from shares import Shares, configure
from support import PATIENCE_S, Case, eventually, geminga, report
from transactions_frames import ABORT, COMMIT, TransactionCase


class Transacting(Case):
    def transactional(self, name=None, **conf):
        made = self.producer(transactional_id=name or self.topic, log_level=0, **conf)
        # With no connection yet, it would look for its coordinator only at its next retry.
        made.list_topics(self.topic, PATIENCE_S)
        made.init_transactions(PATIENCE_S)
        return made

    def to_the_end(self, partitions=1, **conf):
        """The values that a new consumer gets before it is told that each partition has ended."""
        reader = self.reader(0, partitions, enable_partition_eof=True, **BRISK, **conf)
        got, ended = [], set()
        while len(ended) < partitions:
            message = reader.poll(PATIENCE_S)
            self.assertIsNotNone(message, f"only {ended} ended")
            if message.error():
                self.assertEqual(message.error().name(), "_PARTITION_EOF")
                ended.add(message.partition())
            else:
                got.append(message.value())
        return got


class Clients(Transacting):
    def setUp(self):
        super().setUp()
        self.create(2)

    def test_only_what_is_committed_is_read(self):
        producer = self.transactional(compression_type="lz4")
        for value in (b"first", b"aborted", b"last"):
            producer.begin_transaction()
            for partition in (0, 1):
                self.send([value], producer, partition=partition)
            (producer.abort_transaction if value == b"aborted" else producer.commit_transaction)(PATIENCE_S)
        committed = [b"first", b"last"] * 2
        self.assertCountEqual(values(self.receive(self.reader(0, 2, **BRISK), 4)), committed)
        self.assertCountEqual(self.to_the_end(2), committed)
        self.assertCountEqual(
            self.to_the_end(2, isolation_level="read_uncommitted"), committed + [b"aborted"] * 2
        )

    def test_an_open_transaction_holds_back_plain_messages(self):
        producer, reader = self.transactional(), self.reader(**BRISK)
        self.send([b"before"], partition=0)
        producer.begin_transaction()
        self.send([b"open"], producer, partition=0)
        self.send([b"after"], partition=0)
        self.assertEqual(self.to_the_end(), [b"before"])
        self.assertEqual(self.to_the_end(isolation_level="read_uncommitted"), [b"before", b"open", b"after"])
        producer.commit_transaction(PATIENCE_S)
        self.assertEqual(values(self.receive(reader, 3)), [b"before", b"open", b"after"])

    def assert_is_fenced(self, producer):
        with self.assertRaises(ck.KafkaException) as caught:
            producer.commit_transaction(PATIENCE_S)
        self.assertEqual(
            (caught.exception.args[0].name(), caught.exception.args[0].fatal()), ("_FENCED", True)
        )

    def test_a_new_producer_fences_the_old(self):
        old = self.transactional()
        old.begin_transaction()
        self.send([b"old"], old, partition=0)
        new = self.transactional()
        new.begin_transaction()
        self.send([b"new"], new, partition=0)
        self.assert_is_fenced(old)
        new.commit_transaction(PATIENCE_S)
        self.assertEqual(values(self.receive(self.reader(**BRISK), 1)), [b"new"])

    def test_a_transaction_that_times_out_is_aborted(self):
        producer = self.transactional(transaction_timeout_ms=3000)
        producer.begin_transaction()
        self.send([b"abandoned"], producer, partition=0)
        self.send([b"plain"], partition=0)
        self.assertEqual(values(self.receive(self.reader(**BRISK), 1)), [b"plain"])
        self.assert_is_fenced(producer)

    def test_kafka_python(self):
        url = os.environ["KAFKA_URL"]
        producer = kafka.KafkaProducer(bootstrap_servers=url, transactional_id=self.topic)
        self.addCleanup(producer.close)
        producer.init_transactions()
        for value in (b"first", b"aborted", b"last"):
            producer.begin_transaction()
            producer.send(self.topic, value, partition=0).get(PATIENCE_S)
            (producer.abort_transaction if value == b"aborted" else producer.commit_transaction)()
        consumer = kafka.KafkaConsumer(
            bootstrap_servers=url,
            isolation_level="read_committed",
            auto_offset_reset="earliest",
            consumer_timeout_ms=1000 * PATIENCE_S,
        )
        self.addCleanup(consumer.close)
        consumer.assign([kafka.TopicPartition(self.topic, 0)])
        self.assertEqual([next(consumer).value for _ in range(2)], [b"first", b"last"])


def quietly(*arguments, url=None):
    """What a command prints. It must not warn, as it would of a gap."""
    command = [os.environ["GEMINGA"], *arguments, "--url", url or os.environ["NATIVE_URL"]]
    ended = subprocess.run(command, capture_output=True, timeout=PATIENCE_S, check=False)
    assert ended.returncode == 0 and b"warning" not in ended.stderr, ended.stderr
    return ended.stdout


def lines(*arguments, url=None):
    return quietly(*arguments, url=url).split()


def exported(topic, *flags):
    table = pa.ipc.open_stream(
        quietly("export", topic, "--output", "-", "--columns", "value", *flags)
    ).read_all()
    return table["value"].to_pylist()


class Mixed(TransactionCase):
    """A partition that starts and ends with aborted messages, and has an open transaction in the middle."""

    EARLY, LATE = [b"committed", b"plain"], [b"held"]

    def mix(self):
        """Returns the open transaction. Readers get `EARLY` now, and `LATE` once it is aborted."""
        aborted, committed, undecided = (self.transactor(it) for it in "abc")
        aborted.write(b"aborted", b"aborted")
        committed.write(b"committed")
        aborted.write(b"aborted")
        self.produce(batch([b"plain"]))
        committed.finish(COMMIT)
        aborted.finish(ABORT)
        undecided.write(b"undecided")
        self.produce(batch([b"held"]))
        undecided.write(b"undecided")
        return undecided

    def backlog(self, name="s", url=None):
        return report("subscription", "describe", self.topic, name, url=url)["backlog"]

    def consume(self, count, *flags, name="s", url=None):
        return lines(
            "consume", self.topic, "-s", name, "--from", "earliest", "-n", str(count), *flags, url=url
        )


class Readers(Mixed, Shares):
    def pulsar(self):
        client = pulsar.Client(
            os.environ["PULSAR_URL"], logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
        )
        self.addCleanup(client.close)
        return client

    def test_read(self):
        undecided = self.mix()
        self.assertEqual(lines("read", self.topic), self.EARLY)
        undecided.finish(ABORT)
        self.assertEqual(lines("read", self.topic), self.EARLY + self.LATE)
        self.assertEqual(lines("read", self.topic, "--partition", "0", "--from", "9"), [])

    def test_export(self):
        undecided = self.mix()
        self.assertEqual(exported(self.topic), self.EARLY)
        undecided.finish(ABORT)
        self.assertEqual(exported(self.topic), self.EARLY + self.LATE)

    def test_an_export_that_starts_at_a_marker_or_an_aborted_message(self):
        self.mix().finish(ABORT)
        for start, expected in ((3, [b"plain", b"held"]), (5, self.LATE), (10, [])):
            flags = ("--partition", "0", "--start-offset", str(start))
            self.assertEqual(exported(self.topic, *flags), expected)

    def test_consume(self):
        undecided = self.mix()
        ways = {it: ("--type", it) for it in ("exclusive", "shared", "key-shared")}
        ways["cumulative"] = ("--ack", "cumulative")
        for name, flags in ways.items():
            self.assertEqual(self.consume(3, "--idle-timeout", "500ms", *flags, name=name), self.EARLY, name)
        undecided.finish(ABORT)
        for name, flags in ways.items():
            with self.subTest(name):
                self.assertEqual(self.consume(1, *flags, name=name), self.LATE)
                self.assertEqual(self.backlog(name), 0)

    def test_a_subscription_that_has_acked_everything_gets_no_backlog_from_an_abort(self):
        self.produce(batch([b"a"]))
        self.assertEqual(self.consume(1), [b"a"])
        one = self.transactor()
        one.write(b"aborted")
        one.finish(ABORT)
        self.assertEqual(self.backlog(), 0)

    def test_a_subscription_from_the_end_gets_what_is_committed_after_it_began(self):
        one = self.transactor()
        one.write(b"a")
        geminga("subscription", "create", self.topic, "s", "--from", "latest")
        one.write(b"b")
        one.finish(COMMIT)
        self.assertEqual(self.consume(2, "--idle-timeout", "5s"), [b"a", b"b"])

    def test_a_pulsar_consumer(self):
        undecided = self.mix()
        consumer = self.pulsar().subscribe(self.topic, "s", initial_position=pulsar.InitialPosition.Earliest)

        def take():
            message = consumer.receive(1000 * PATIENCE_S)
            consumer.acknowledge(message)
            return message.data()

        self.assertEqual([take(), take()], self.EARLY)
        undecided.finish(ABORT)
        self.assertEqual([take()], self.LATE)
        eventually("the backlog was empty", lambda: self.backlog() == 0)

    def test_a_pulsar_reader(self):
        undecided = self.mix()
        reader = self.pulsar().create_reader(f"{self.topic}-partition-0", pulsar.MessageId.earliest)

        def available():
            got = []
            while reader.has_message_available():
                got.append(reader.read_next(1000 * PATIENCE_S).data())
            return got

        self.assertEqual(available(), self.EARLY)
        undecided.finish(ABORT)
        self.assertEqual(available(), self.LATE)

    def test_a_pulsar_reader_of_nothing_but_aborted_messages(self):
        one = self.transactor()
        one.write(b"aborted")
        one.finish(ABORT)
        reader = self.pulsar().create_reader(f"{self.topic}-partition-0", pulsar.MessageId.earliest)
        self.assertFalse(reader.has_message_available())

    def test_a_share_fetch_acquires_only_committed_messages(self):
        configure(self, self.topic, share_auto_offset_reset="earliest")
        one, member = self.transactor(), ShareSession(self.wire(), self.topic, self.topic)
        for number, outcome in enumerate((ABORT, COMMIT, ABORT)):
            one.write(b"%d" % number)
            one.finish(outcome)
        one.write(b"3")
        self.assertEqual([member.acquire(wait_ms=1000 * PATIENCE_S // 2), member.acquire()], [[(1, 1)], []])
        member.start_fetch(wait_ms=1000 * PATIENCE_S // 2)
        one.finish(COMMIT)
        self.assertEqual(acquired(receive(member.wire, "fetch")), [(3, 1)])
        self.assertEqual(member.acknowledge((2, 2, [ACCEPT]), (6, 6, [ACCEPT])), 0)
        self.assertEqual(self.lag(), 0)

    def test_a_share_consumer(self):
        configure(self, self.topic, share_auto_offset_reset="earliest")
        member, undecided = self.sharer(), self.mix()
        self.assertEqual(values(self.work(member, 2)), self.EARLY)
        undecided.finish(ABORT)
        self.assertEqual(values(self.work(member, 1)), self.LATE)
        eventually("the group had no lag", lambda: self.lag() == 0)


class Compaction(TransactionCase):
    def supersede(self, outcome):
        """Compacts under aborted and undecided values, ends the latter, and compacts again."""
        one, keys = self.transactor(), [b"j", b"k", b"l"]
        self.produce(batch([b"old"] * 3, keys=keys))
        one.write(b"j1", b"k1", b"l1", keys=keys)
        one.finish(COMMIT)
        one.write(b"aborted", None, keys=keys[:2])
        one.finish(ABORT)
        one.write(b"l2", keys=keys[2:])
        geminga("topic", "compact", self.topic)
        self.assertEqual(lines("read", self.topic, "--compacted"), [b"j1", b"k1", b"l1"])
        one.finish(outcome)
        geminga("topic", "compact", self.topic)
        latest = [b"j1", b"k1", b"l2" if outcome else b"l1"]
        self.assertEqual(lines("read", self.topic, "--compacted"), latest)
        self.assertEqual(exported(self.topic, "--compacted"), latest)
        return latest

    def test_a_table_after_a_commit(self):
        self.supersede(COMMIT)
        self.assertEqual(self.stored(), [b"old"] * 3 + [b"j1", b"k1", b"l1", b"l2"])

    def test_a_table_after_an_abort(self):
        self.supersede(ABORT)
        self.assertEqual(self.stored(), [b"old"] * 3 + [b"j1", b"k1", b"l1"])

    def test_in_place_after_a_commit(self):
        geminga("topic", "update", self.topic, "--compaction-in-place", "true")
        self.assertEqual(self.supersede(COMMIT), self.stored())

    def test_in_place_after_an_abort(self):
        geminga("topic", "update", self.topic, "--compaction-in-place", "true")
        self.assertEqual(self.supersede(ABORT), self.stored())
