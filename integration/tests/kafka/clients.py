"""confluent-kafka, kafka-python and kcat, on one node."""

import json
import os
import time

import confluent_kafka as ck
import kafka
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, NewTopic
from kafka import admin as python_admin
from support import PATIENCE_S, Case, eventually, geminga, kcat, numbered, report

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]
LINES = [b"%d " % number * 200 for number in range(300)]


class Messaging(Case):
    def test_every_codec_from_librdkafka_old_and_new(self):
        for codec in CODECS:
            producer = self.producer(compression_type=codec, enable_idempotence=True, linger_ms=100)
            self.send(LINES, producer)
            kcat(
                "-P", "-t", self.topic, "-z", codec, "-X", "enable.idempotence=true", stdin=b"\n".join(LINES)
            )
        expected = 2 * len(CODECS) * LINES
        messages = self.receive(self.reader(), len(expected))
        self.assertTrue([(it.offset(), it.value()) for it in messages] == list(enumerate(expected)))
        self.assertTrue(kcat("-C", "-t", self.topic, "-e").splitlines() == expected)
        self.assertTrue(geminga("read", self.topic).splitlines() == expected)
        stored = self.partition()["bytes"]
        self.assertLess(stored, 0.4 * sum(map(len, expected)), "the batches stay compressed")

    def test_every_ack_level(self):
        self.create()
        for acks in (1, "all", 0):
            self.send(numbered(range(500)), self.producer(acks=acks, batch_num_messages=10))
        self.assertEqual([it.value() for it in self.receive(self.reader(), 1500)], 3 * numbered(range(500)))

    def test_kafka_python_routes_keys_as_the_native_client_does(self):
        self.create(12)
        producer = kafka.KafkaProducer(bootstrap_servers=os.environ["KAFKA_URL"], compression_type="gzip")
        self.addCleanup(producer.close)
        sent = [
            producer.send(self.topic, value, b"hello", timestamp_ms=100 + int(value))
            for value in numbered(range(50))
        ]
        self.assertEqual(
            [(it.partition, it.offset) for it in (it.get(PATIENCE_S) for it in sent)],
            [(9, n) for n in range(50)],
        )
        geminga("produce", self.topic, "--key", "hello", stdin=b"50\n")

        consumer = kafka.KafkaConsumer(
            bootstrap_servers=os.environ["KAFKA_URL"], consumer_timeout_ms=PATIENCE_S * 1000
        )
        self.addCleanup(consumer.close)
        partition = kafka.TopicPartition(self.topic, 9)
        consumer.assign([partition])
        self.assertEqual(consumer.end_offsets([partition]), {partition: 51})
        consumer.seek(partition, consumer.offsets_for_times({partition: 120})[partition].offset)
        self.assertEqual([next(consumer).value for _ in range(31)], numbered(range(20, 51)))

    def test_many_partitions(self):
        self.create(40)
        self.send(numbered(range(2000)), self.producer(enable_idempotence=True), key=lambda value: value)
        messages = self.receive(self.reader(partitions=40), 2000)
        self.assertCountEqual([it.value() for it in messages], numbered(range(2000)))

    def test_a_producer_over_the_rate_is_slowed_and_loses_nothing(self):
        for name, conf in [
            ("idempotent", {"enable_idempotence": True}),
            ("0", {"acks": 0}),
            ("1", {"retries": 0}),
        ]:
            with self.subTest(conf):
                self.topic, started = f"slowed-{name}", time.monotonic()
                geminga("topic", "create", self.topic, "--publish-rate", "200")
                self.send(numbered(range(400)), self.producer(batch_num_messages=20, log_level=0, **conf))
                self.assertEqual(
                    [it.value() for it in self.receive(self.reader(), 400)], numbered(range(400))
                )
                # A second's worth and one batch may go at once.
                self.assertGreater(time.monotonic() - started, 0.85)

    def test_a_producer_over_a_backlog_quota_waits_for_the_consumer(self):
        geminga("topic", "create", self.topic, "--backlog-size", "1KiB", "--backlog-action", "refuse")
        geminga("subscription", "create", self.topic, "s", "--from", "earliest")
        self.send([b"x" * 2000])
        results, statistics = [], []
        producer = self.producer(statistics_interval_ms=20, stats_cb=statistics.append, log_level=0)
        producer.produce(self.topic, b"later", on_delivery=lambda error, _: results.append(error))

        def was_refused():
            producer.poll(0)
            brokers = [it for text in statistics[-1:] for it in json.loads(text)["brokers"].values()]
            return results or sum(it["req"]["Produce"] for it in brokers) > 1

        eventually("it was refused", was_refused)
        geminga("consume", self.topic, "-s", "s", "--count", "1")
        self.assertEqual((producer.flush(PATIENCE_S), results), (0, [None]))

    def test_a_compacted_topic(self):
        self.create(config={"cleanup.policy": "compact", "segment.bytes": "1000", "segment.ms": "500"})
        geminga("topic", "update", self.topic, "--compaction-dirty-percent", "0")
        for codec in CODECS:
            values = [b"%s %d " % (codec.encode(), number) * 20 for number in range(10)] + [
                b"%s kept " % codec.encode() * 20
            ]
            keys = dict(zip(values, [*numbered(range(10)), codec.encode()], strict=True))
            self.send(values, self.producer(compression_type=codec, linger_ms=100), key=keys.get)
        self.send([None], key=lambda _: b"3")
        self.send([os.urandom(2000)], key=lambda _: b"last")
        expected = [10, 21, 32, 43, 44, 45, 46, *range(48, 57)]
        eventually(
            "it was compacted",
            lambda: kcat("-C", "-t", self.topic, "-e", "-f", "%o\n").split() == numbered(expected),
        )
        self.assertEqual([it.offset() for it in self.receive(self.reader(), len(expected))], expected)

        geminga("topic", "update", self.topic, "--retention-time", "0")
        geminga("topic", "compact", self.topic)
        self.assertEqual(
            kcat("-C", "-t", self.topic, "-e", "-o", "45", "-f", "%o\n").split(), numbered(expected[5:])
        )
        geminga("topic", "update", self.topic, "--compacted-expires", "true")
        eventually("the table had expired too", lambda: geminga("read", self.topic, "--compacted") == b"")
        self.assertEqual(self.reader(57).get_watermark_offsets(ck.TopicPartition(self.topic, 0)), (57, 57))


class Admin(Case):
    def setUp(self):
        super().setUp()
        self.client = self.admin()

    def done(self, futures):
        [future] = futures.values()
        return future.result(PATIENCE_S)

    def refused(self, code, words, futures):
        with self.assertRaisesRegex(ck.KafkaException, words) as caught:
            self.done(futures)
        self.assertEqual(caught.exception.args[0].name(), code)

    def set_configs(self):
        described = self.done(self.client.describe_configs([ConfigResource("topic", self.topic)]))
        return {name: entry.value for name, entry in described.items() if not entry.is_default}

    def edit(self, operation, name, value, **options):
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType[operation])
        resource = ConfigResource("topic", self.topic, incremental_configs=[entry])
        return self.client.incremental_alter_configs([resource], **options)

    def test_configs_are_policies(self):
        config = {
            "retention.ms": "-1",
            "retention.bytes": "1000000",
            "segment.bytes": "2000",
            "segment.ms": "3000",
            "cleanup.policy": "compact",
            "delete.retention.ms": "4000",
            "min.compaction.lag.ms": "5000",
            "max.compaction.lag.ms": "6000",
            "min.cleanable.dirty.ratio": "0.01",
            "min.insync.replicas": "1",
        }
        self.create(3, config)
        self.assertEqual(self.set_configs(), config)
        self.assertEqual(
            report("topic", "describe", self.topic)["policies"],
            {
                "min_ack_quorum": 1,
                "retention_ms": "unlimited",
                "retention_bytes": 1000000,
                "ledger_bytes": 2000,
                "ledger_age_ms": 3000,
                "compaction_bytes": "unlimited",
                "compaction_in_place": True,
                "tombstone_retention_ms": 4000,
                "compaction_lag_min_ms": 5000,
                "compaction_lag_max_ms": 6000,
                "compaction_dirty_percent": 1,
                "compacted_expires": False,
            },
        )
        self.done(self.edit("APPEND", "cleanup.policy", "delete"))
        self.done(self.edit("DELETE", "segment.ms", None))
        self.done(self.edit("SET", "retention.ms", "5", validate_only=True))
        del config["segment.ms"]
        self.assertEqual(self.set_configs(), config | {"cleanup.policy": "compact,delete"})
        self.done(self.edit("SUBTRACT", "cleanup.policy", "compact"))
        self.assertEqual(self.set_configs()["cleanup.policy"], "delete")

    def test_what_is_not_supported_is_refused_by_name(self):
        def create(*counts, only_check=False, **fields):
            return self.client.create_topics(
                [NewTopic(self.topic, *counts, **fields)], validate_only=only_check
            )

        self.refused("INVALID_CONFIG", "flush.sm is unknown", create(1, config={"flush.sm": "1"}))
        self.refused("INVALID_CONFIG", "retention.ms must be", create(1, config={"retention.ms": "soon"}))
        self.refused(
            "INVALID_CONFIG", "from 0 to 20971520", create(1, config={"max.message.bytes": "50000000"})
        )
        self.refused(
            "INVALID_CONFIG",
            "above replicas",
            create(1, only_check=True, config={"min.insync.replicas": "2"}),
        )
        self.refused("INVALID_PARTITIONS", "1 to 10000", create(10_001))
        self.refused("INVALID_REPLICATION_FACTOR", "the region has 1", create(1, 3))
        self.refused("INVALID_REPLICA_ASSIGNMENT", "by itself", create(1, replica_assignment=[[1]]))
        self.done(create(1, only_check=True))
        self.assertNotIn(self.topic, self.client.list_topics(timeout=PATIENCE_S).topics)
        self.refused("UNKNOWN_TOPIC_OR_PART", self.topic, self.edit("SET", "retention.ms", "1"))

    def test_a_topic_grows_is_cut_and_goes(self):
        self.create()
        producer = self.producer(enable_idempotence=True)
        self.send(numbered(range(10)), producer, partition=0)
        self.done(self.client.create_partitions([NewPartitions(self.topic, 3)]))
        self.assertIn(b"with 3 partitions", kcat("-L", "-t", self.topic))
        self.assertEqual(
            self.done(self.client.delete_records([ck.TopicPartition(self.topic, 0, 4)])).low_watermark, 4
        )
        self.assertEqual(kcat("-C", "-t", self.topic, "-e").split(), numbered(range(4, 10)))
        self.done(self.client.delete_topics([self.topic]))
        self.assertNotIn(self.topic, self.client.list_topics(timeout=PATIENCE_S).topics)
        self.create()
        self.assertEqual(self.send([b"again"])[0].offset(), 0)

    def test_kafka_python(self):
        client = kafka.KafkaAdminClient(bootstrap_servers=os.environ["KAFKA_URL"])
        self.addCleanup(client.close)
        client.create_topics(
            {self.topic: {"num_partitions": 2, "replication_factor": 1, "configs": {"segment.ms": "7"}}}
        )
        for incremental, name in ((True, "retention.ms"), (False, "retention.bytes")):
            client.alter_configs(
                [python_admin.ConfigResource("topic", self.topic, {name: "9"})], incremental=incremental
            )
        self.assertEqual(self.set_configs(), {"segment.ms": "7", "retention.ms": "9", "retention.bytes": "9"})
        self.assertEqual(len(client.describe_topics([self.topic])[0]["partitions"]), 2)
        self.assertEqual(client.describe_cluster()["cluster_id"], "geminga-us")
        client.delete_topics([self.topic])
        self.assertNotIn(self.topic, client.list_topics())
