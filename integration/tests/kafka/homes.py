"""Clients with default settings that know only one region of a namespace with a home."""

import json
import os
import unittest

import confluent_kafka as ck
import kafka
from common import PATIENCE_S, ask, eventually, geminga, numbered, report

HOME, STANDBY = os.environ["KAFKA_URL"], os.environ["STANDBY_KAFKA_URL"]
STANDBY_NATIVE = os.environ["STANDBY_NATIVE_URL"]


def give_home():
    geminga("namespace", "update", "public/default", "--regions", "us,eu", "--home", "us")

    def is_in_sync():
        home = report("namespace", "describe", "public/default", url=STANDBY_NATIVE).get("home")
        return home and len(home["in_sync"]) == 2

    eventually("eu was in sync", is_in_sync)


class Producers:
    """One of each library."""

    def __init__(self, url, topic):
        self.topic = topic
        self.statistics = ['{"brokers": {}}']
        telling = {"statistics.interval.ms": 100, "stats_cb": self.statistics.append}
        self.librdkafka = ck.Producer({"bootstrap.servers": url, "enable.idempotence": True, **telling})
        self.kafka_python = kafka.KafkaProducer(bootstrap_servers=url)

    def await_knowledge(self, url):
        """It looks without making them ask."""

        def librdkafka_knows():
            self.librdkafka.poll(0)
            return any(it["nodename"] == url for it in json.loads(self.statistics[-1])["brokers"].values())

        eventually(f"librdkafka knew of {url}", librdkafka_knows)
        brokers = self.kafka_python._metadata.brokers
        eventually(f"kafka-python knew of {url}", lambda: url in [f"{it.host}:{it.port}" for it in brokers()])

    def send(self, value):
        """The offsets that the two were given."""
        offsets = []
        self.librdkafka.produce(self.topic, value, on_delivery=lambda _, it: offsets.append(it.offset()))
        self.librdkafka.flush(PATIENCE_S)
        return [*offsets, self.kafka_python.send(self.topic, value).get(PATIENCE_S).offset]


class Homes(unittest.TestCase):
    def test_standby(self):
        give_home()
        producers = Producers(STANDBY, "made-at-a-standby")
        self.addCleanup(producers.kafka_python.close, 0)
        self.assertEqual(producers.send(b"a"), [0, 1])

        member = ck.Consumer({"bootstrap.servers": STANDBY, "group.id": "g", "auto.offset.reset": "earliest"})
        member.subscribe([producers.topic])
        self.assertEqual([it.offset() for it in member.consume(2, PATIENCE_S)], [0, 1])
        member.close()
        self.assertEqual(producers.send(b"b"), [2, 3])

        member = kafka.KafkaConsumer(producers.topic, bootstrap_servers=STANDBY, group_id="g")
        self.addCleanup(member.close)
        self.assertEqual([next(member).offset for _ in range(2)], [2, 3])
        messages = geminga("read", producers.topic, "--format", "json")
        self.assertEqual(messages.count(b'"origin":"us"'), 4)

    def test_idle_producers(self):
        producers = Producers(HOME, "quiet")
        self.addCleanup(producers.kafka_python.close, 0)
        self.assertEqual(producers.send(b"before"), [0, 1])
        give_home()
        producers.await_knowledge(STANDBY)
        ask("kill the home")
        self.assertEqual(producers.send(b"after"), [2, 3])

    def test_runbook(self):
        ask("take step 0")
        both = f"{HOME},{STANDBY}"
        producer = ck.Producer({"bootstrap.servers": both, "enable.idempotence": True})
        member = ck.Consumer({"bootstrap.servers": both, "group.id": "g", "auto.offset.reset": "earliest"})
        self.addCleanup(member.close)
        for step in range(3):
            if step:
                ask(f"take step {step}")
            offsets = range(10 * step, 10 * step + 10)
            for value in numbered(offsets):
                producer.produce("orders", value)
            self.assertEqual(producer.flush(PATIENCE_S), 0)
            if not step:
                member.subscribe(["orders"])
            messages = member.consume(10, PATIENCE_S)
            self.assertEqual(
                [(it.offset(), int(it.value())) for it in messages], [(it, it) for it in offsets]
            )
