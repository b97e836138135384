"""The official client against one node."""

import os
import random
import re
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pulsar
from pulsar import ProducerAccessMode
from pulsar.schema import AvroSchema, Integer, JsonSchema, Record, String, StringSchema
from support import (
    BATCHING,
    COMPRESSIONS,
    EARLIEST,
    PATIENCE_S,
    Case,
    data,
    eventually,
    geminga,
    numbered,
    read_all,
    receive,
    report,
    send_batch,
    subscriptions,
)


class Producing(Case):
    def test_batches_in_every_compression(self):
        consumer = self.subscribe()
        for index, compression in enumerate(COMPRESSIONS):
            send_batch(self.producer(compression_type=compression, **BATCHING), numbered(range(50)))
            messages = receive(consumer, 50)
            self.assertEqual(data(messages), numbered(range(50)))
            ids = [
                (message.message_id().entry_id(), message.message_id().batch_index()) for message in messages
            ]
            self.assertEqual(ids, [(50 * index, at) for at in range(50)])

    def test_chunks_go_to_one_consumer_and_one_ack_covers_them(self):
        value, consumer = random.Random(1).randbytes(11 << 20), self.subscribe("Shared")
        self.producer(chunking_enabled=True).send(value)
        [message] = receive(consumer, 1)
        self.assertTrue(message.data() == value)
        consumer.acknowledge(message)
        self.assert_all_acked()

    def test_repeated_sequences_are_kept_unless_deduplication_is_on(self):
        for is_on, expected in [("false", [5, 3, 5, 6]), ("true", [5, 6])]:
            self.topic = f"deduplication-{is_on}"
            geminga("topic", "create", self.topic, "--deduplication", is_on)
            producer = self.producer(producer_name="p")
            for sequence in [5, 3, 5, 6]:
                producer.send(b"%d" % sequence, sequence_id=sequence)
            producer.close()
            self.assertEqual(data(read_all(self.reader())), numbered(expected))
            self.assertEqual(
                self.producer(producer_name="p").last_sequence_id(), 6 if is_on == "true" else -1
            )

    def test_a_producer_goes_on_from_the_end_of_its_last_batch(self):
        geminga("topic", "create", self.topic, "--deduplication", "true")
        producer = self.producer(producer_name="p", **BATCHING)
        send_batch(producer, numbered(range(10)))
        producer.close()
        self.assertEqual(self.producer(producer_name="p").last_sequence_id(), 9)

    def test_access_modes(self):
        def producers():
            return report("topic", "describe", self.topic)["partition_details"][0]["producers"]

        first = self.producer(access_mode=ProducerAccessMode.Exclusive)
        self.assertRaises(pulsar.ProducerFenced, self.producer, access_mode=ProducerAccessMode.Exclusive)
        self.assertRaises(pulsar.ProducerBusy, self.producer)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(self.producer, access_mode=ProducerAccessMode.WaitForExclusive)
            eventually("it waited", lambda: any(producer["waiting"] for producer in producers()))
            first.send(b"first")
            self.assertFalse(waiting.done())
            first.close()
            second = waiting.result(PATIENCE_S)
        second.send(b"second")
        third = self.producer(access_mode=ProducerAccessMode.ExclusiveWithFencing)
        self.assertRaises(pulsar.ProducerFenced, second.send, b"late")
        third.send(b"third")
        self.assertEqual(data(read_all(self.reader())), [b"first", b"second", b"third"])

    def test_a_send_over_the_backlog_quota_waits_for_room_or_its_time_out(self):
        geminga("topic", "create", self.topic, "--backlog-size", "1KiB")
        consumer, producer = self.subscribe(), self.producer()
        producer.send(bytes(2000))
        producer.send_async(b"held", lambda result, _: None)
        self.assertRaises(pulsar.Timeout, self.producer(send_timeout_millis=1000).send, b"over")
        consumer.acknowledge(receive(consumer, 1)[0])
        self.assertEqual(data(receive(consumer, 1)), [b"held"])

    def test_sends_over_the_publish_rate_are_stored_later_once_and_in_order(self):
        geminga("topic", "create", self.topic, "--publish-rate", "20")
        send_batch(self.producer(), numbered(range(30)))
        self.assertEqual(data(read_all(self.reader())), numbered(range(30)))

    def test_what_is_missing_is_not_found(self):
        self.assertRaises(pulsar.TopicNotFound, self.client.create_producer, "no/such/topic")
        geminga("namespace", "create", "public/closed", "--auto-create", "false")
        self.assertRaises(pulsar.TopicNotFound, self.client.subscribe, "public/closed/topic", "s")


class Consuming(Case):
    def test_every_kind_of_ack_is_kept(self):
        producer = self.producer(**BATCHING)
        for first in (0, 10, 20):
            send_batch(producer, numbered(range(first, first + 10)))
        consumer = self.subscribe(batch_index_ack_enabled=True)
        messages = receive(consumer, 30)
        consumer.acknowledge_cumulative(messages[12])
        for index in (15, 21, 29):
            consumer.acknowledge(messages[index])
        consumer.close()
        left = [number for number in range(13, 30) if number not in (15, 21, 29)]
        consumer = self.subscribe(batch_index_ack_enabled=True)
        messages = receive(consumer, len(left))
        self.assertEqual(data(messages), numbered(left))
        for message in messages:
            consumer.acknowledge(message)
        self.assert_all_acked()

    def test_the_rest_of_a_batch_that_the_command_line_began_can_be_acked(self):
        send_batch(self.producer(**BATCHING), numbered(range(10)))
        geminga("consume", self.topic, "--subscription", "s", "--from", "earliest", "--count", "4")
        consumer = self.subscribe()
        messages = receive(consumer, 6)
        self.assertEqual(data(messages), numbered(range(4, 10)))
        for message in messages:
            consumer.acknowledge(message)
        self.assert_all_acked()

    def test_exclusive_refuses_a_second_and_failover_takes_over(self):
        only = self.subscribe(name="only")
        self.assertRaises(pulsar.ConsumerBusy, self.subscribe, name="only")
        only.close()
        active, standby = (self.subscribe("Failover", consumer_name=name) for name in "ab")
        send_batch(self.producer(), numbered(range(10)))
        active.acknowledge_cumulative(receive(active, 10)[3])
        active.close()
        self.assertEqual(data(receive(standby, 6)), numbered(range(4, 10)))

    def test_key_shared_splits_batches_and_keeps_each_key_in_order(self):
        got = {"a": [], "b": []}

        def listen(consumer, message):
            got[consumer.consumer_name()].append(int(message.data()))
            consumer.acknowledge(message)

        consumers = [self.subscribe("KeyShared", consumer_name=name, message_listener=listen) for name in got]
        producer = self.producer(compression_type=pulsar.CompressionType.ZLib, **BATCHING)
        for first in range(0, 400, 100):
            send_batch(producer, numbered(range(first, first + 100)), lambda value: f"key{int(value) % 20}")
        self.assert_all_acked()
        self.assertEqual(sorted(got["a"] + got["b"]), list(range(400)))
        keys = [{number % 20 for number in numbers} for numbers in got.values()]
        self.assertTrue(len(keys) == len(consumers) and all(keys) and not keys[0] & keys[1], keys)
        for numbers in got.values():
            self.assertEqual(
                sorted(numbers, key=lambda n: n % 20), sorted(numbers, key=lambda n: (n % 20, n))
            )

    def test_sticky_ranges_may_not_overlap(self):
        def sticky(*ranges):
            policy = pulsar.ConsumerKeySharedPolicy(pulsar.KeySharedMode.Sticky, sticky_ranges=list(ranges))
            return self.subscribe("KeyShared", key_shared_policy=policy)

        first = sticky((0, 100))
        self.assertRaises(pulsar.ConsumerAssignError, sticky, (100, 200))
        self.assertTrue(first.is_connected() and sticky((101, 200)).is_connected())

    def test_nacks_count_up_to_a_dead_letter(self):
        policy = pulsar.ConsumerDeadLetterPolicy(2, "dead", "audit")
        consumer = self.subscribe("Shared", negative_ack_redelivery_delay_ms=10, dead_letter_policy=policy)
        self.producer().send(b"poison")
        for count in range(3):
            [message] = receive(consumer, 1)
            self.assertEqual(message.redelivery_count(), count)
            consumer.negative_acknowledge(message)
        self.assert_all_acked()
        self.assertEqual(data(receive(self.client.subscribe("dead", "audit"), 1)), [b"poison"])

    def test_an_exclusive_consumer_gets_all_that_is_unacked_again_in_order(self):
        consumer = self.subscribe()
        send_batch(self.producer(), numbered(range(5)))
        consumer.acknowledge(receive(consumer, 5)[1])
        eventually("the ack arrived", lambda: subscriptions(self.topic, "s")[0]["backlog"] == 4)
        consumer.redeliver_unacknowledged_messages()
        self.assertEqual(data(receive(consumer, 4)), numbered([0, 2, 3, 4]))

    def test_a_delayed_message_comes_late_and_holds_up_no_other(self):
        consumer, producer, due = self.subscribe("Shared"), self.producer(), int(time.time() * 1000) + 700
        producer.send(b"never", deliver_after=timedelta(days=1))
        producer.send(b"late", deliver_at=due)
        self.assertEqual(data(receive(consumer, 1)), [b"late"])
        self.assertGreaterEqual(time.time() * 1000, due)

    def test_a_consumer_with_no_queue_takes_a_native_batch_one_by_one(self):
        geminga("produce", self.topic, stdin=b"\n".join(numbered(range(20))))
        consumer = self.subscribe(receiver_queue_size=0)
        self.assertEqual([consumer.receive().data() for _ in range(20)], numbered(range(20)))


class Topics(Case):
    def test_partitions_are_produced_to_consumed_and_unsubscribed(self):
        geminga("topic", "create", self.topic, "--partitions", "4")
        consumer = self.subscribe("Shared")
        send_batch(self.producer(), numbered(range(40)))
        messages = receive(consumer, 40)
        self.assertCountEqual(data(messages), numbered(range(40)))
        self.assertEqual(
            {message.topic_name() for message in messages}, set(self.client.get_topic_partitions(self.topic))
        )
        self.assertEqual({message.message_id().partition() for message in messages}, {0, 1, 2, 3})
        consumer.unsubscribe()
        self.assertEqual(subscriptions(self.topic, "s"), [])

    def test_unsubscribing_from_one_partition_keeps_the_backlog_of_the_others(self):
        geminga("topic", "create", self.topic, "--partitions", "2")
        first, second = (f"{self.topic}-partition-{index}" for index in range(2))
        consumer = self.client.subscribe(first, "s")
        self.client.subscribe(second, "s").close()
        self.client.create_producer(first).send(b"given up")
        self.client.create_producer(second).send(b"kept")
        consumer.unsubscribe()
        self.assertEqual([found["backlog"] for found in subscriptions(self.topic, "s")], [1])

        again, other = self.client.subscribe(first, "s", **EARLIEST), self.client.subscribe(second, "s")
        self.assertEqual(data(receive(again, 1) + receive(other, 1)), [b"given up", b"kept"])
        other.unsubscribe()
        self.assertEqual([found["backlog"] for found in subscriptions(self.topic, "s")], [1])
        again.unsubscribe()
        eventually("the subscription was gone", lambda: not subscriptions(self.topic, "s"))

    def test_a_pattern_takes_plain_and_partitioned_topics(self):
        geminga("topic", "create", "match-parts", "--partitions", "2")
        for topic in ("other", "match-plain", "match-parts"):
            self.client.create_producer(topic).send(topic.encode())
        consumer = self.client.subscribe(re.compile("persistent://public/default/match-.*"), "s", **EARLIEST)
        self.assertCountEqual(data(receive(consumer, 2)), [b"match-plain", b"match-parts"])

    def test_a_non_persistent_topic_goes_on_past_the_limit_on_unacked(self):
        self.topic = "non-persistent://public/default/ticks"
        geminga("topic", "create", self.topic, "--max-unacked", "5")
        producer = self.producer()
        producer.send(b"before")
        consumer = self.subscribe("Shared")
        send_batch(producer, numbered(range(30)))
        self.assertEqual(data(receive(consumer, 30)), numbered(range(30)))

    def test_readers_start_and_seek_within_batches(self):
        self.assertFalse(self.reader().has_message_available())
        producer = self.producer(**BATCHING)
        for first in (0, 5):
            send_batch(producer, numbered(range(first, first + 5)))
        reader = self.reader()
        messages = read_all(reader)
        self.assertEqual(data(messages), numbered(range(10)))
        self.assertEqual(data(read_all(self.reader(messages[6].message_id()))), numbered(range(7, 10)))
        self.assertFalse(self.reader(pulsar.MessageId.latest).has_message_available())
        reader.seek(messages[1].message_id())
        self.assertEqual(data(read_all(reader)), numbered(range(2, 10)))
        reader.seek(0)
        self.assertEqual(data(read_all(reader)), numbered(range(10)))
        reader.seek(messages[9].publish_timestamp() + 1)
        self.assertFalse(reader.has_message_available())

    def test_a_seek_undoes_acks(self):
        consumer = self.subscribe()
        send_batch(self.producer(), numbered(range(5)))
        consumer.acknowledge_cumulative(receive(consumer, 5)[4])
        self.assert_all_acked()
        consumer.seek(pulsar.MessageId.earliest)
        self.assertEqual(data(receive(consumer, 5)), numbered(range(5)))

    def test_compacted_batches_are_read_acked_and_viewed(self):
        producer = self.producer(compression_type=pulsar.CompressionType.LZ4, **BATCHING)
        send_batch(producer, [b"a1", b"b1", b"c1", b"b2", b"d1"], lambda value: value[:1].decode())
        send_batch(producer, [None], lambda _: "d")
        geminga("topic", "compact", self.topic)
        self.assertEqual(data(read_all(self.reader(is_read_compacted=True))), [b"a1", b"c1", b"b2"])
        view = self.client.create_table_view(self.topic)
        self.assertEqual((len(view), view.get("b")), (3, b"b2"))
        consumer = self.subscribe(is_read_compacted=True)
        for message in receive(consumer, 3):
            consumer.acknowledge(message)
        self.assert_all_acked()

    def test_a_compacted_reader_that_resumes_gets_its_tombstones_or_is_refused(self):
        producer = self.producer()
        first = producer.send(b"a1", partition_key="a")
        for key, value in (("b", b"b1"), ("a", b""), ("c", b"c1")):
            producer.send(value, partition_key=key)
        geminga("topic", "compact", self.topic)
        self.assertEqual(data(read_all(self.reader(first, is_read_compacted=True))), [b"b1", b"", b"c1"])
        view = self.client.create_table_view(self.topic)

        def is_refused():
            try:
                self.reader(first, is_read_compacted=True).close()
            except pulsar.NotAllowedError:
                return True
            return False

        geminga("topic", "update", self.topic, "--retention-time", "0", "--tombstone-time", "0")
        eventually("the tombstone had expired", is_refused)
        producer.send(b"", partition_key="b")
        eventually("the view went on", lambda: len(view) == 1)

    def test_a_client_with_an_http_url_looks_topics_up(self):
        geminga("topic", "create", "http-parts", "--partitions", "2")
        client = self.connect(os.environ["HTTP_URL"])
        for topic in ("http-parts", "http-new"):
            client.create_producer(topic).send(topic.encode())
        consumer = client.subscribe(re.compile("persistent://public/default/http-.*"), "s", **EARLIEST)
        self.assertCountEqual(data(receive(consumer, 2)), [b"http-parts", b"http-new"])

    def test_a_primitive_schema_is_registered(self):
        self.producer(schema=StringSchema()).send("é")
        self.assertEqual(receive(self.subscribe(schema=StringSchema()), 1)[0].value(), "é")
        self.assertIn("string", geminga("schema", "list", self.topic).decode())

    def test_schemas_evolve_and_an_incompatible_one_is_refused(self):
        class Old(Record):
            name = String()

        class New(Record):
            name = String()
            age = Integer(default=7, required_default=True)

        class Wrong(Record):
            name = Integer(required=True)

        self.producer(schema=AvroSchema(Old)).send(Old(name="ada"))
        self.producer(schema=AvroSchema(New)).send(New(name="bob", age=40))
        for wrong in (AvroSchema(Wrong), JsonSchema(Old)):
            self.assertRaises(pulsar.IncompatibleSchema, self.producer, schema=wrong)
            self.assertRaises(pulsar.IncompatibleSchema, self.subscribe, schema=wrong)
        messages = receive(self.subscribe(schema=AvroSchema(New)), 2)
        self.assertEqual(
            [(found.value().name, found.value().age) for found in messages], [("ada", 7), ("bob", 40)]
        )
        self.assertEqual([found.schema_version() for found in messages], ["\0" * 8, "\0" * 7 + "\1"])
