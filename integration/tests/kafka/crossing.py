"""The Kafka and Pulsar sides of messages that cross protocols. `crossing.rs` has the native one."""

import concurrent.futures
import os
import pathlib
import random
import subprocess
import tempfile

import kafka
import pulsar
from support import PATIENCE_S, Case, ask, eventually, geminga, kcat

HEADERS = [("h", b"1"), ("raw", b"\xff"), ("h", b"2"), ("none", None)]
BATCHING = {"batching_enabled": True, "batching_max_publish_delay_ms": 600_000}


class Crossing(Case):
    def setUp(self):
        super().setUp()
        self.pulsar = pulsar.Client(
            os.environ["PULSAR_URL"], logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
        )
        self.addCleanup(self.pulsar.close)

    def test_nine_pairs(self):
        """Each protocol writes a message with every field, an empty one and a null one."""
        self.topic = "nine"
        producer = self.producer(compression_type="lz4", linger_ms=100)
        event_time = [("geminga.event_time", b"77")]
        producer.produce(self.topic, b"kafka" * 50, b"k", headers=HEADERS + event_time, timestamp=1234)
        producer.produce(self.topic, b"", b"", timestamp=5)
        producer.produce(self.topic, None, None, timestamp=6)
        self.assertEqual(producer.flush(PATIENCE_S), 0)
        producer = self.pulsar.create_producer(
            self.topic, compression_type=pulsar.CompressionType.ZSTD, **BATCHING
        )
        producer.send_async(b"pulsar", lambda *_: None, {"h": "é"}, "k", event_timestamp=77)
        producer.send_async(b"", lambda *_: None)
        producer.send_async(None, lambda *_: None)
        producer.flush()
        ask("publish")
        times = [int(time) for time in input().split()]

        expected = [
            (b"k", b"kafka" * 50, HEADERS + event_time),
            (b"", b"", []),
            (None, None, []),
            (b"k", b"pulsar", [("h", "é".encode()), *event_time]),
            (None, b"", []),
            (None, None, []),
            (b"k", b"native", HEADERS + event_time),
            (b"", b"", []),
            (None, None, []),
        ]
        messages = self.receive(self.reader(), 9)
        self.assertEqual([(it.key(), it.value(), it.headers() or []) for it in messages], expected)
        self.assertEqual([(it.offset(), it.timestamp()[1]) for it in messages], list(enumerate(times)))

        reader = self.pulsar.create_reader(self.topic, pulsar.MessageId.earliest)
        messages = [reader.read_next(PATIENCE_S * 1000) for _ in expected]
        self.assertEqual(
            [(it.partition_key().encode(), None if it.has_null_value() else it.data()) for it in messages],
            [(key or b"", value) for key, value, _ in expected],
        )
        self.assertEqual([it.publish_timestamp() for it in messages], times)
        self.assertEqual([it.event_timestamp() for it in messages], [77, 0, 0] * 3)
        for message in (messages[0], messages[6]):
            properties = message.properties()
            self.assertIn(properties.pop("h"), ("1", "2"))
            self.assertEqual(properties, {"raw.base64": "/w==", "none.null": ""})

    def test_chunks(self):
        """Two Pulsar producers, one of which compresses before it cuts, and a native one, all at once."""
        large = [random.Random(seed).randbytes(6 << 20).hex().encode() for seed in range(3)]

        def send(value, compression):
            producer = self.pulsar.create_producer(
                self.topic, chunking_enabled=True, compression_type=compression
            )
            producer.send(value, {"h": "1"}, "k")

        geminga("topic", "create", self.topic)
        with concurrent.futures.ThreadPoolExecutor() as pool:
            sends = [
                pool.submit(send, large[0], pulsar.CompressionType.NONE),
                pool.submit(send, large[1], pulsar.CompressionType.ZSTD),
                pool.submit(
                    geminga,
                    "produce",
                    self.topic,
                    "--format",
                    "raw",
                    "--key",
                    "k",
                    "--header",
                    "h=1",
                    stdin=large[2],
                ),
            ]
        [sent.result() for sent in sends]
        self.send([b"after"])

        *messages, after = self.receive(self.reader(), 4)
        self.assertTrue(sorted(it.value() for it in messages) == sorted(large))
        self.assertEqual([(it.key(), it.headers()) for it in messages], [(b"k", [("h", b"1")])] * 3)
        self.assertEqual((after.value(), after.offset()), (b"after", messages[2].offset() + 1))
        sizes = kcat("-C", "-t", self.topic, "-e", "-o", str(messages[2].offset()), "-f", "%S\n")
        self.assertEqual(sizes.split(), [b"%d" % (12 << 20), b"5"])

    def test_a_huge_chunked_message(self):
        large = random.Random(0).randbytes(1 << 20) * 100
        geminga("produce", self.topic, "--format", "raw", stdin=large)
        [told] = self.receive(self.reader(), 1)
        self.assertIn(b"raise the consumer's fetch.max.bytes", dict(told.headers())["geminga.error"])
        reader = self.reader(fetch_max_bytes=120 << 20, receive_message_max_bytes=121 << 20)
        self.assertTrue(self.receive(reader, 1)[0].value() == large)

    def test_large_when_decompressed(self):
        """A Kafka batch of 12 MB, and then a Kafka message and a Pulsar message of 8 MB each."""
        lines = [b"%05d" % number * 2000 for number in range(1200)]
        large = [b"kafka..." * 10**6, b"pulsar.." * 10**6]
        sizes = {"message_max_bytes": 20 << 20, "batch_size": 20 << 20}
        producer = self.producer(compression_type="zstd", linger_ms=600_000, message_timeout_ms=0, **sizes)
        producer.list_topics(self.topic, PATIENCE_S)
        self.send(lines, producer, partition=0)
        self.send(large[:1], producer, partition=0)
        self.pulsar.create_producer(self.topic, compression_type=pulsar.CompressionType.LZ4).send(large[1])

        expected = lines + large
        self.assertTrue([it.value() for it in self.receive(self.reader(), len(expected))] == expected)
        self.assertTrue(geminga("read", self.topic).splitlines() == expected)
        reader = self.pulsar.create_reader(self.topic, pulsar.MessageId.earliest)
        self.assertTrue([reader.read_next(PATIENCE_S * 1000).data() for _ in expected] == expected)

    def test_interleaved_chunks(self):
        """Twenty messages begin, " 2" ends at offset 20 and " 1" at 21, and one more begins."""
        self.topic = "t"
        self.assertEqual(kcat("-C", "-t", self.topic, "-e", "-f", "%o%s\n"), b"20 2\n21 1\n")
        self.assertEqual(kcat("-C", "-t", self.topic, "-e", "-o", "21", "-f", "%o%s\n"), b"21 1\n")
        self.assertEqual(kcat("-Q", "-t", "t:0:0"), b"t [0] offset 20\n")
        # One chunk for each fetch.
        reader = self.reader(max_partition_fetch_bytes=1)
        self.assertEqual([it.value() for it in self.receive(reader, 2)], [b" 2", b" 1"])
        consumer = kafka.KafkaConsumer(
            bootstrap_servers=os.environ["KAFKA_URL"],
            max_partition_fetch_bytes=1,
            consumer_timeout_ms=PATIENCE_S * 1000,
        )
        self.addCleanup(consumer.close)
        consumer.assign([kafka.TopicPartition(self.topic, 0)])
        consumer.seek_to_beginning()
        self.assertEqual([next(consumer).value for _ in range(2)], [b" 2", b" 1"])

        geminga("topic", "update", self.topic, "--compaction-threshold", "1", "--retention-time", "0")
        eventually("only the table was left", lambda: self.partition()["start_offset"] == 23)
        self.assertEqual(kcat("-C", "-t", self.topic, "-e", "-o", "21", "-f", "%o%s\n"), b"21 1\n")

    def test_encrypted_and_delayed(self):
        with tempfile.TemporaryDirectory() as directory:
            private, public = (str(pathlib.Path(directory, name)) for name in ("private", "public"))
            for command in (
                ["genrsa", "-out", private, "2048"],
                ["rsa", "-in", private, "-pubout", "-out", public],
            ):
                subprocess.run(["openssl", *command], check=True, capture_output=True)
            keys = pulsar.CryptoKeyReader(public, private)
            producer = self.pulsar.create_producer(
                self.topic, encryption_key="key", crypto_key_reader=keys, **BATCHING
            )
            for value in (b"secret", b"too"):
                producer.send_async(value, lambda *_: None)
            producer.flush()
        geminga("produce", self.topic, "--deliver-after", "1h", stdin=b"delayed\n")
        *unreadable, delayed = self.receive(self.reader(), 3)
        for message in unreadable:
            self.assertIsNone(message.value())
            self.assertIn(b"it is encrypted", dict(message.headers())["geminga.error"])
        self.assertEqual((delayed.offset(), delayed.value()), (2, b"delayed"))
