"""What the tests of the official Pulsar client share. The Rust test that runs them starts the servers."""

import os
import unittest

import pulsar
from common import PATIENCE_S, ask, eventually, geminga, numbered, report  # noqa: F401

EARLIEST = {"initial_position": pulsar.InitialPosition.Earliest}
# Only a flush ends a batch, so a test knows what each holds.
BATCHING = {"batching_enabled": True, "batching_max_publish_delay_ms": 600_000, "block_if_queue_full": True}
COMPRESSIONS = [getattr(pulsar.CompressionType, name) for name in ("NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY")]


def subscriptions(topic, name, url=None):
    """A subscription as each partition that has it describes it."""
    partitions = report("topic", "describe", topic, url=url)["partition_details"]
    return [
        found for partition in partitions for found in partition["subscriptions"] if found["name"] == name
    ]


def backlog(topic, name, url=None):
    found = subscriptions(topic, name, url)
    return sum(partition["backlog"] for partition in found) if found else None


def send_batch(producer, values, key=lambda value: None):
    results = []
    for value in values:
        producer.send_async(value, lambda result, _: results.append(result), partition_key=key(value))
    producer.flush()
    eventually("every send was answered", lambda: len(results) == len(values))
    assert set(results) == {pulsar.Result.Ok}, results


def receive(source, count):
    take = source.read_next if isinstance(source, pulsar.Reader) else source.receive
    return [take(PATIENCE_S * 1000) for _ in range(count)]


def data(messages):
    return [message.data() for message in messages]


def read_all(reader):
    messages = []
    while reader.has_message_available():
        messages += receive(reader, 1)
    return messages


class Case(unittest.TestCase):
    def setUp(self):
        self.topic = self.id().rsplit(".", 1)[1]
        self.client = self.connect(os.environ["PULSAR_URL"])

    def connect(self, url, **options):
        client = pulsar.Client(url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error), **options)
        self.addCleanup(client.close)
        return client

    def producer(self, **options):
        return self.client.create_producer(self.topic, **options)

    def subscribe(self, kind="Exclusive", name="s", **options):
        return self.client.subscribe(
            self.topic, name, getattr(pulsar.ConsumerType, kind), **EARLIEST | options
        )

    def reader(self, start=pulsar.MessageId.earliest, **options):
        return self.client.create_reader(self.topic, start, **options)

    def assert_all_acked(self, name="s"):
        eventually("the backlog was empty", lambda: backlog(self.topic, name) == 0)
