"""What the tests of Kafka's clients share."""

import os
import socket
import struct
import subprocess
import time
import unittest
import urllib.request

import confluent_kafka as ck
from common import PATIENCE_S, ask, eventually, geminga, numbered, report  # noqa: F401
from confluent_kafka.admin import AdminClient, NewTopic
from kafka.protocol import admin, consumer, metadata, producer, sasl

MESSAGES = {
    name: kind for part in (admin, consumer, metadata, producer, sasl) for name, kind in vars(part).items()
}


def kcat(*arguments, stdin=b"", url=None):
    command = ["kcat", "-q", "-b", url or os.environ["KAFKA_URL"], *arguments]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True, timeout=PATIENCE_S).stdout


class Wire:
    """One connection, through the classes that kafka-python makes from the schemas of Kafka itself."""

    def __init__(self, url=None):
        host, port = (url or os.environ["KAFKA_URL"]).rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), PATIENCE_S)
        self.source, self.sent = self.socket.makefile("rb"), 0

    def close(self):
        self.source.close()
        self.socket.close()

    def send(self, request, version):
        """Returns what `receive` takes."""
        self.sent += 1
        request.API_VERSION = version
        request.with_header(self.sent, "wire")
        self.socket.sendall(request.encode(header=True, framed=True))
        return MESSAGES[request.name.replace("Request", "Response")], version, self.sent

    def frame(self):
        """The next frame, or None if the broker has closed the connection."""
        try:
            size = self.source.read(4)
        except ConnectionResetError:
            return None
        return self.source.read(*struct.unpack(">i", size)) if size else None

    def receive(self, sent):
        kind, version, correlation = sent
        frame = self.frame()
        assert frame is not None, "the broker closed the connection"
        assert frame[:4] == struct.pack(">i", correlation), "a reply came out of order"
        # A flexible reply's header ends with its tagged fields, of which there are none.
        is_tagged = kind.flexible_version_q(version) and kind is not metadata.ApiVersionsResponse
        body = frame[5:] if is_tagged else frame[4:]
        reply = kind.decode(body, version=version)
        reply._header = None
        assert len(reply.encode(version=version)) == len(body), f"{reply} has bytes to spare"
        return reply

    def call(self, request, version):
        return self.receive(self.send(request, version))


def settings(conf):
    named = {
        name if name in ("log_level", "stats_cb") else name.replace("_", "."): value
        for name, value in conf.items()
    }
    return {"bootstrap.servers": os.environ["KAFKA_URL"], "log_level": 3} | named


def get(path):
    with urllib.request.urlopen(os.environ["HTTP_URL"] + path, timeout=PATIENCE_S) as reply:
        return reply.read().decode()


class Case(unittest.TestCase):
    """Clients are confluent-kafka's. In the names of their settings, `_` stands for a dot."""

    def setUp(self):
        self.topic = self.id().rsplit(".", 1)[1]

    def wire(self, url=None):
        wire = Wire(url)
        self.addCleanup(wire.close)
        return wire

    def producer(self, **conf):
        return ck.Producer(settings(conf))

    def consumer(self, **conf):
        made = ck.Consumer(settings({"group_id": self.topic, "auto_offset_reset": "earliest"} | conf))
        self.addCleanup(made.close)
        return made

    def admin(self, **conf):
        # Its calls fail once it has been collected.
        made = AdminClient(settings(conf))
        self.addCleanup(lambda: made)
        return made

    def create(self, partitions=1, config=None):
        made = self.admin().create_topics([NewTopic(self.topic, partitions, config=config or {})])
        made[self.topic].result(PATIENCE_S)

    def send(self, values, producer=None, key=lambda value: None, **fields):
        """Returns the messages as they were confirmed."""
        producer, results = self.producer() if producer is None else producer, []
        for value in values:
            producer.produce(
                self.topic, value, key(value), on_delivery=lambda *done: results.append(done), **fields
            )
        self.assertEqual(producer.flush(PATIENCE_S), 0)
        self.assertEqual([error for error, _ in results if error], [])
        return [message for _, message in results]

    def receive(self, consumer, count):
        messages, deadline = [], time.monotonic() + PATIENCE_S
        while len(messages) < count:
            self.assertLess(time.monotonic(), deadline, f"only {len(messages)} of {count} messages came")
            messages += consumer.consume(count - len(messages), 0.1)
            self.assertEqual([message.error() for message in messages if message.error()], [])
        return messages

    def partition(self):
        """The topic's first partition, as `geminga` describes it."""
        return report("topic", "describe", self.topic)["partition_details"][0]

    def reader(self, offset=0, partitions=1, **conf):
        """A consumer of the topic that is in no group."""
        made = self.consumer(enable_auto_commit=False, check_crcs=True, **conf)
        made.assign([ck.TopicPartition(self.topic, index, offset) for index in range(partitions)])
        return made
