"""Mirrors of real Kafka, which is at SOURCE_URL."""

import base64
import itertools
import json
import os
import ssl
import subprocess
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import confluent_kafka as ck
import pulsar
from confluent_kafka.admin import (
    ConfigResource,
    NewPartitions,
    NewTopic,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from support import PATIENCE_S, Case, ask, eventually, geminga, get, numbered, report

SOURCE = os.environ["SOURCE_URL"]
HERE = os.environ["KAFKA_URL"]
SECRETS = ["secretuser", "secretword", "password-of", "PRIVATE KEY"]


def done(futures):
    return [future.result(PATIENCE_S) for future in futures.values()]


class Mirror(Case):
    namespace = "public/default"
    url = os.environ["NATIVE_URL"]

    def setUp(self):
        self.source = self.admin(bootstrap_servers=SOURCE, log_level=0)
        self.await_source()

    def await_source(self):
        def has_a_broker():
            try:
                return self.source.list_topics(timeout=1).brokers
            except ck.KafkaException:
                return False

        eventually("Kafka was up", has_a_broker)

    def make(self, topic, partitions=1, **config):
        config = {name.replace("_", "."): value for name, value in config.items()}
        done(self.source.create_topics([NewTopic(topic, partitions, config=config)]))
        eventually(f"Kafka listed {topic}", lambda: topic in self.source.list_topics(timeout=5).topics)

    def write(self, topic, values, url=SOURCE, one_by_one=False, **fields):
        self.topic, producer = topic, self.producer(bootstrap_servers=url, enable_idempotence=False)
        batches = [[value] for value in values] if one_by_one else [values]
        return [sent.offset() for batch in batches for sent in self.send(batch, producer, **fields)]

    def run_command(self, *arguments, stdin="", **variables):
        command = [os.environ["GEMINGA"], *arguments, "--url", self.url]
        ended = subprocess.run(
            command, input=stdin, text=True, capture_output=True, env=os.environ | variables, timeout=50
        )
        for secret in SECRETS:
            self.assertNotIn(secret, ended.stdout + ended.stderr)
        return ended

    def mirror(self, verb, *flags, **variables):
        ended = self.run_command("mirror", verb, self.namespace, *flags, **variables)
        self.assertEqual(ended.returncode, 0, ended.stderr)
        return ended.stdout

    def fails(self, why, *arguments, **more):
        ended = self.run_command(*arguments, **more)
        self.assertEqual(ended.returncode, 1, ended.stdout + ended.stderr)
        self.assertIn(why, ended.stderr)

    def refused(self, why, verb, *flags, **variables):
        self.fails(why, "mirror", verb, self.namespace, *flags, **variables)

    def await_status(self, **wanted):
        """`kinds` are those of its problems."""
        last = {}

        def holds():
            last.update(json.loads(self.mirror("status", "--json")))
            last["kinds"] = sorted(problem["kind"] for problem in last["problems"])
            return wanted.items() <= last.items()

        try:
            eventually(f"the status had {wanted}", holds)
        except AssertionError as error:
            raise AssertionError(f"{error}: {last}") from None
        return last

    def values(self, topic):
        return geminga("read", f"{self.namespace}/{topic}").split()

    def everything(self, url, topic, isolation="read_committed"):
        """Each partition's first offset, its end, and all that a reader sees of its messages."""
        conf = {"enable_partition_eof": True, "enable_auto_commit": False, "fetch_wait_max_ms": 10}
        reader = self.consumer(bootstrap_servers=url, isolation_level=isolation, check_crcs=True, **conf)
        indexes = sorted(reader.list_topics(topic, PATIENCE_S).topics[topic].partitions)
        places = [ck.TopicPartition(topic, index, ck.OFFSET_BEGINNING) for index in indexes]
        found = [(*reader.get_watermark_offsets(place, PATIENCE_S), []) for place in places]
        reader.assign(places)
        ended = set()

        def has_read_all():
            for message in reader.consume(100_000, 0.02):
                if message.error():
                    self.assertEqual(message.error().code(), ck.KafkaError._PARTITION_EOF)
                    ended.add(message.partition())
                else:
                    seen = message.key(), message.value(), message.timestamp(), message.headers()
                    found[message.partition()][2].append((message.offset(), *seen))
            return len(ended) == len(indexes)

        eventually(f"all of {topic} was read", has_read_all)
        reader.unassign()
        return found

    def commits(self, url, group):
        asked = [ck.ConsumerGroupTopicPartitions(group)]
        [found] = done(self.admin(bootstrap_servers=url).list_consumer_group_offsets(asked))
        return {(it.topic, it.partition): (it.offset, it.metadata) for it in found.topic_partitions}

    def commit(self, url, group, place):
        consumer = self.consumer(bootstrap_servers=url, group_id=group)
        consumer.commit(offsets=[place], asynchronous=False)


class UnderLoad(Mirror):
    def produce_orders(self, stop):
        producer = self.producer(bootstrap_servers=SOURCE, enable_idempotence=True, compression_type="lz4")
        for first in range(0, 1_000_000, 20):
            for number in range(first, first + 20):
                headers = [("trace", b"%d" % number), ("trace", None)]
                producer.produce("orders", b"%d" % number, headers=headers, timestamp=1_000_000 + number)
            self.assertEqual(producer.flush(PATIENCE_S), 0)
            if stop.wait(0.01):
                return first + 20
        raise AssertionError("the load was never stopped")

    def produce_transactions(self, stop):
        producer = self.producer(bootstrap_servers=SOURCE, transactional_id="teller")
        producer.init_transactions(PATIENCE_S)
        for number in range(10_000):
            producer.begin_transaction()
            for index in range(2):
                producer.produce("ledger", b"kept" if number % 3 else b"aborted", partition=index)
            producer.flush(PATIENCE_S)
            (producer.commit_transaction if number % 3 else producer.abort_transaction)(PATIENCE_S)
            if stop.wait(0.05):
                return producer
        raise AssertionError("the load was never stopped")

    def billing(self, url):
        consumer = self.consumer(bootstrap_servers=url, group_id="billing", enable_auto_commit=False)
        consumer.subscribe(["orders"])
        return consumer

    def bill(self, consumer, billed, stop):
        while not stop.is_set():
            if messages := consumer.consume(100, 0.05):
                billed += [int(message.value()) for message in messages]
                consumer.commit(asynchronous=False)

    def fill_quiet_topics(self):
        self.make("trimmed")
        self.write("trimmed", numbered(range(10)))
        done(self.source.delete_records([ck.TopicPartition("trimmed", 0, 4)]))
        self.make("emptied")
        self.write("emptied", numbered(range(10)))
        done(self.source.delete_records([ck.TopicPartition("emptied", 0, 10)]))
        self.make("stamped", message_timestamp_type="LogAppendTime", compression_type="zstd")
        self.write("stamped", [b"", None, b"x" * 900_000])
        self.make("left-out")

        self.make("table", cleanup_policy="compact", segment_ms="10", min_cleanable_dirty_ratio="0.01")
        self.write("table", numbered(range(12)), key=lambda value: value)
        self.write("table", numbered([0, 1, 5, 11]), key=lambda value: value)
        fresh = (b"new-%d" % number for number in itertools.count())

        def has_gaps():
            self.write("table", [next(fresh)], key=lambda value: value)
            [(_, _, messages)] = self.everything(SOURCE, "table")
            return [offset for offset, *_ in messages[:4]] == [2, 3, 4, 6]

        eventually("Kafka compacted the table", has_gaps)

    def check_writes_are_refused(self):
        errors, producer = [], self.producer()
        producer.produce("orders", b"stray", on_delivery=lambda error, _: errors.append(error.code()))
        producer.flush(PATIENCE_S)
        self.assertEqual(errors, [ck.KafkaError.POLICY_VIOLATION])
        self.fails("takes no writes until `geminga mirror cut-over", "produce", "orders", stdin="stray\n")
        self.fails("gets its topics only from there", "topic", "create", "stray")
        client = pulsar.Client(
            os.environ["PULSAR_URL"], logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
        )
        self.addCleanup(client.close)
        self.assertRaises(pulsar.NotAllowedError, client.create_producer, "trimmed")
        with self.assertRaises(ck.KafkaException):
            done(self.admin().delete_records([ck.TopicPartition("trimmed", 0, 8)]))

    def test_cut_over(self):
        self.make("orders", 3, retention_ms="-1", max_message_bytes="2000000")
        self.make("ledger", 2)
        self.fill_quiet_topics()
        self.commit(SOURCE, "early", ck.TopicPartition("trimmed", 0, 5))
        self.commit(SOURCE, "rewound", ck.TopicPartition("trimmed", 0, 9))
        stop_writing, stop_billing, billed = threading.Event(), threading.Event(), []
        old_billing = self.billing(SOURCE)
        threads = self.enterContext(ThreadPoolExecutor())
        self.addCleanup(stop_writing.set)
        self.addCleanup(stop_billing.set)
        orders = threads.submit(self.produce_orders, stop_writing)
        transactions = threads.submit(self.produce_transactions, stop_writing)
        billing = threads.submit(self.bill, old_billing, billed, stop_billing)

        topics = ["orders", "ledger", "trimmed", "emptied", "stamped", "table", "later"]
        self.mirror("start", "--from-kafka", SOURCE, "--topics", "|".join(topics) + "|left")
        self.await_status(state="following", topics=6, partitions=9, groups=3)
        self.check_writes_are_refused()
        ask("kill and restart both brokers")

        # What changes at the source is followed, and what a group that has moved commits here stays.
        eventually("a commit was copied", lambda: self.commits(HERE, "early") == {("trimmed", 0): (5, None)})
        self.commit(HERE, "early", ck.TopicPartition("trimmed", 0, 7))
        self.commit(SOURCE, "rewound", ck.TopicPartition("trimmed", 0, 6, "again"))
        self.make("later")
        done(self.source.create_partitions([NewPartitions("ledger", 3)]))
        self.write("later", [b"new"])
        self.write("ledger", [b"kept"], partition=2)
        done(self.source.delete_records([ck.TopicPartition("trimmed", 0, 5)]))
        ask("kill a broker")
        self.await_status(state="following", topics=7, partitions=11)

        self.refused("group billing is running", "cut-over")
        stop_billing.set()
        billing.result()
        old_billing.close()
        self.refused("its producer", "cut-over")
        stop_writing.set()
        count, teller = orders.result(), transactions.result()
        teller.begin_transaction()
        teller.produce("ledger", b"aborted", partition=0)
        teller.flush(PATIENCE_S)
        self.refused("partition 0 of ledger has an open transaction", "cut-over")
        teller.abort_transaction(PATIENCE_S)
        self.write("orders", numbered(range(count, count + 100)))
        self.mirror("cut-over", "--quiet-for", "500ms", "--wait", "30s")
        self.await_status(state="cut-over")

        self.assertEqual(set(self.admin().list_topics(timeout=PATIENCE_S).topics), set(topics))
        there = {topic: self.everything(SOURCE, topic) for topic in topics}
        for topic in topics:
            self.assertTrue(self.everything(HERE, topic, "read_uncommitted") == there[topic], topic)
        self.assertEqual({value for *_, seen in there["ledger"] for _, _, value, *_ in seen}, {b"kept"})
        self.assertEqual(self.values("table"), [value for _, _, value, *_ in there["table"][0][2]])
        [configs] = done(self.admin().describe_configs([ConfigResource("topic", "orders")]))
        self.assertEqual(
            [configs[name].value for name in ("retention.ms", "max.message.bytes")], ["-1", "2000000"]
        )
        self.assertTrue(report("topic", "describe", "table")["effective"]["compaction_in_place"])
        self.assertEqual(self.commits(HERE, "billing"), self.commits(SOURCE, "billing"))
        self.assertEqual(self.commits(HERE, "rewound"), {("trimmed", 0): (6, "again")})
        self.assertEqual(self.commits(HERE, "early"), {("trimmed", 0): (7, None)})

        # Writes go on at Kafka's ends, and the group has every order once.
        _, end, messages = there["orders"][0]
        self.assertEqual(self.write("orders", numbered([count + 100]), HERE, partition=0), [end])
        self.assertEqual(self.write("emptied", [b"next"], HERE), [10])
        self.assertTrue(0 < len(billed) <= count)
        rest = self.receive(self.billing(HERE), count + 101 - len(billed))
        self.assertTrue(
            sorted(billed + [int(message.value()) for message in rest]) == list(range(count + 101))
        )

        # So does an application that keeps its own offset.
        self.topic, after_stored = "orders", messages[len(messages) // 2 :]
        rest = self.receive(self.reader(after_stored[0][0]), len(after_stored) + 1)
        expected = [(offset, value) for offset, _, value, *_ in after_stored] + [(end, b"%d" % (count + 100))]
        self.assertTrue([(message.offset(), message.value()) for message in rest] == expected)


class Secured(Mirror):
    namespace = "public/secured"

    def registry(self, method, path, body=None):
        signed = base64.b64encode(f"root:{os.environ['REGISTRY_PASSWORD']}".encode()).decode()
        request = urllib.request.Request(
            os.environ["REGISTRY_URL"] + path,
            json.dumps(body).encode(),
            {"Authorization": f"Basic {signed}", "Content-Type": "application/json"},
            method=method,
        )
        trust = ssl.create_default_context(cafile=self.key("ca.pem"))
        with urllib.request.urlopen(request, timeout=PATIENCE_S, context=trust) as reply:
            return json.load(reply)

    def key(self, name):
        return os.path.join(os.environ["KEYS"], name)

    def test_each_way_to_sign_in_and_no_wrong_one(self):
        for mechanism in (ScramMechanism.SCRAM_SHA_256, ScramMechanism.SCRAM_SHA_512):
            user = UserScramCredentialUpsertion(
                "secretuser", ScramCredentialInfo(mechanism, 4096), b"secretword"
            )
            done(self.source.alter_user_scram_credentials([user]))
        self.make("signed")
        trusting = ["--topics", "signed", "--kafka-ca-file", self.key("ca.pem"), "--from-kafka"]
        sasl = [*trusting, os.environ["SOURCE_SASL_URL"], "--kafka-user", "secretuser", "--kafka-sasl"]
        mutual = [*trusting, os.environ["SOURCE_MUTUAL_URL"]]
        certificate = ["--kafka-cert-file", self.key("root.pem"), "--kafka-key-file", self.key("root.key")]

        for mechanism in ("plain", "scram-sha-512"):
            wrong = {"GEMINGA_KAFKA_PASSWORD": "not-the-secretword"}
            self.refused("refuses the user or the password", "start", *sasl, mechanism, **wrong)
        self.refused("TLS", "start", "--from-kafka", os.environ["SOURCE_SASL_URL"])
        self.refused("SASL", "start", *trusting, os.environ["SOURCE_SASL_URL"])
        self.refused("not trusted", "start", "--kafka-ca-file", self.key("root.pem"), *mutual[-2:])
        self.refused("HOST:PORT", "start", "--from-kafka", f"secretuser:secretword@{SOURCE}")
        self.refused("regular expression", "start", "--from-kafka", SOURCE, "--topics", "a)|(b")

        ways = [[*mutual, *certificate], [*sasl, "plain"], [*sasl, "scram-sha-256"], [*sasl, "scram-sha-512"]]
        for count, flags in enumerate(ways, 1):
            self.mirror("start", *flags, GEMINGA_KAFKA_PASSWORD="secretword")
            self.write("signed", [b"%d" % count])
            self.await_status(state="following", lag=0)
            self.assertEqual(self.values("signed"), numbered(range(1, count + 1)))
        self.assertIn("following", self.mirror("status"))
        self.mirror("stop")
        self.await_status(state="stopped")
        self.refused("is stopped", "cut-over")
        self.fails("takes no writes", "produce", f"{self.namespace}/signed", stdin="stray\n")
        self.mirror("cut-over", "--force")
        geminga("produce", f"{self.namespace}/signed", stdin=b"5\n")
        self.refused("has topics", "start", "--from-kafka", SOURCE)

    def test_schemas_keep_their_ids(self):
        self.namespace = "public/typed"
        money = {"type": "record", "name": "Money", "fields": [{"name": "cents", "type": "long"}]}
        order = {"type": "record", "name": "Order", "fields": [{"name": "total", "type": "Money"}]}
        uses_money = [{"name": "Money", "subject": "z/money", "version": 2}]
        self.registry("PUT", "/mode", {"mode": "IMPORT"})
        for subject, number, id, schema, references in [
            ("z%2Fmoney", 2, 11, money, []),
            ("typed-value", 1, 12, "string", []),
            ("typed-value", 3, 17, order, uses_money),
        ]:
            body = {"id": id, "version": number, "schema": json.dumps(schema), "references": references}
            self.registry("POST", f"/subjects/{subject}/versions", body)
        self.registry("DELETE", "/subjects/typed-value/versions/1")
        self.registry("PUT", "/config/typed-value", {"compatibility": "FULL_TRANSITIVE"})
        self.make("typed")
        self.write("typed", [b"\0\0\0\0\x11\x0e"])

        flags = ["--from-kafka", SOURCE, "--topics", "typed", "--from-registry", os.environ["REGISTRY_URL"]]
        flags += ["--registry-ca-file", self.key("ca.pem"), "--registry-user", "root"]
        self.refused(
            "check the user and the password", "start", *flags, GEMINGA_REGISTRY_PASSWORD="secretword"
        )
        self.mirror("start", *flags, GEMINGA_REGISTRY_PASSWORD=os.environ["REGISTRY_PASSWORD"])
        self.await_status(state="following", lag=0, schemas=3)
        self.assertEqual(self.values("typed"), [b'{"total":{"cents":7}}'])
        last = {"id": 18, "version": 1, "schemaType": "PROTOBUF", "schema": 'syntax = "proto3"; message M {}'}
        self.registry("POST", "/subjects/last/versions", last)
        self.mirror("cut-over", "--quiet-for", "0s")
        for path in ("/schemas?deleted=true", "/config/typed-value"):
            self.assertEqual(json.loads(get(f"/registry/{self.namespace}{path}")), self.registry("GET", path))


class Troubled(Mirror):
    def test_what_the_source_loses_is_named_and_never_merged(self):
        topics = ["remade", "regrown", "shortened", "outrun", "deleted"]
        for topic in topics:
            self.make(topic)
            self.write(topic, numbered(range(10)), one_by_one=True)
        self.make("far")
        self.assertEqual(self.everything(SOURCE, "far"), [(0, 0, [])])
        start = ["--from-kafka", SOURCE, "--topics"]
        self.mirror("start", *start, "|".join(topics))
        self.await_status(state="following", topics=5, lag=0)

        ask("kill Kafka")
        self.assertIn(SOURCE, self.await_status(state="impaired", lag=None)["problems"][0]["message"])
        self.refused("--force", "cut-over")
        self.mirror("stop")
        ask("change its logs and restart Kafka")
        self.await_source()
        done(self.source.delete_topics(["remade", "deleted"]))
        self.make("remade", 2)
        self.write("remade", numbered(range(100, 120)), partition=0)
        self.assertEqual(self.write("regrown", numbered(range(100, 120)), one_by_one=True)[0], 5)
        self.write("outrun", numbered(range(10, 20)))
        done(self.source.delete_records([ck.TopicPartition("outrun", 0, 15)]))

        self.assertEqual(self.write("far", numbered(range(2))), [500_000_000_000, 500_000_000_001])
        self.commit(SOURCE, "far", ck.TopicPartition("far", 0, 500_000_000_001))

        self.mirror("start", *start, "|".join([*topics, "far"]))
        status = self.await_status(kinds=["deleted", "missed", "remade", "truncated", "truncated"])
        self.assertIn("5 offsets of partition 0 of outrun", json.dumps(status))
        self.assertIn("mirror-impaired", self.run_command("cluster", "health").stdout)
        for topic in ("remade", "regrown", "shortened", "deleted"):
            self.assertEqual(self.values(topic), numbered(range(10)), topic)
        self.refused("is not the one that", "cut-over", "--accept-loss")
        geminga("topic", "delete", "remade")
        self.refused("has lost messages in Kafka", "cut-over", "--accept-loss")
        geminga("topic", "delete", "regrown")
        geminga("topic", "delete", "shortened")
        self.await_status(kinds=["deleted", "missed"], lag=0)
        self.refused("--accept-loss", "cut-over", "--quiet-for", "0s")
        self.mirror("cut-over", "--quiet-for", "0s", "--accept-loss")
        for topic in ("remade", "regrown", "shortened", "outrun", "far"):
            self.assertEqual(self.everything(HERE, topic), self.everything(SOURCE, topic), topic)
        self.assertEqual(self.commits(HERE, "far"), {("far", 0): (500_000_000_001, None)})
        self.assertEqual(
            geminga("consume", "far", "--subscription", "s", "--from", "earliest", "--count", "2"), b"0\n1\n"
        )


class WithAHome(Mirror):
    def test_the_new_home_goes_on(self):
        self.make("orders")
        self.write("orders", numbered(range(10)))
        done(self.source.delete_records([ck.TopicPartition("orders", 0, 3)]))
        self.commit(SOURCE, "billing", ck.TopicPartition("orders", 0, 5))
        geminga("namespace", "update", self.namespace, "--regions", "us,eu")
        self.refused("--home", "start", "--from-kafka", SOURCE)
        geminga("namespace", "update", self.namespace, "--home", "us")
        self.mirror("start", "--from-kafka", SOURCE)
        self.await_status(state="following", topics=1, groups=1, lag=0)

        geminga("geo", "switch", self.namespace, "--to", "eu")
        eu = os.environ["EU_KAFKA_URL"]
        self.write("orders", numbered(range(10, 20)))
        self.commit(SOURCE, "billing", ck.TopicPartition("orders", 0, 15))
        self.mirror("cut-over", "--quiet-for", "0s")
        self.assertEqual(self.everything(eu, "orders"), self.everything(SOURCE, "orders"))
        self.assertEqual(self.commits(eu, "billing"), {("orders", 0): (15, None)})
        self.assertEqual(self.write("orders", [b"next"], eu), [20])
