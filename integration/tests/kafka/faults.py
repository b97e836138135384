"""Idempotent producers and readers, while a broker or a region goes."""

import os

from confluent_kafka import TopicCollection
from confluent_kafka.admin import NewTopic
from frames import WireCase, batch, values
from kafka.protocol.metadata import MetadataRequest
from support import PATIENCE_S, ask, eventually, geminga, numbered, report


def place(message):
    return message.partition(), message.offset(), message.value()


class Cluster(WireCase):
    def copies(self):
        """How many replicas, and how many in sync, an admin client is told that the partitions have."""
        described = self.admin().describe_topics(TopicCollection([self.topic]))[self.topic].result(PATIENCE_S)
        self.assertTrue(all(it.leader.id == it.replicas[0].id for it in described.partitions if it.leader))
        return {(len({node.id for node in it.replicas}), len(it.isr)) for it in described.partitions}

    def leaders(self):
        """The Kafka address of each partition's owner."""
        reply = self.wire().call(
            MetadataRequest(topics=[MetadataRequest.MetadataRequestTopic(name=self.topic)]), 8
        )
        addresses = {broker.node_id: f"{broker.host}:{broker.port}" for broker in reply.brokers}
        return [addresses.get(partition.leader_id) for partition in reply.topics[0].partitions]

    def test_a_broker_is_killed(self):
        self.topic = "killed"
        made = self.admin().create_topics([NewTopic(self.topic, 4, 3, config={"min.insync.replicas": "1"})])
        made[self.topic].result(PATIENCE_S)
        leaders, survivor = self.leaders(), "{}:{}".format(*self.broker.socket.getpeername())
        partitions = report("topic", "describe", self.topic)["partition_details"]
        # Kafka's default for the floor must not make one disk enough for `acks=all`.
        self.assertEqual({it["ledgers"][0]["copies"]["ack_quorum"] for it in partitions}, {2})
        owners = [it["owner"] for it in partitions]
        self.assertEqual((len(set(leaders)), len(set(zip(leaders, owners, strict=True)))), (2, 2))

        # A batch that the doomed broker stores, and that its producer will send again.
        moving = next(index for index, leader in enumerate(leaders) if leader != survivor)
        repeated = batch([b"-1"], 7, 0, 0)
        self.assertEqual(self.produce(repeated, moving), (6, -1))
        self.broker = self.wire(leaders[moving])
        self.assertEqual(self.produce(repeated, moving), (0, 0))

        quick = {"retry_backoff_max_ms": 200, "reconnect_backoff_max_ms": 200, "log_level": 0}
        producer, results = (
            self.producer(enable_idempotence=True, batch_num_messages=7, linger_ms=0, **quick),
            [],
        )
        reader = self.reader(partitions=4, **quick)

        def send(numbers):
            for value in numbered(numbers):
                producer.produce(
                    self.topic, value, partition=int(value) % 4, on_delivery=lambda *it: results.append(it)
                )

        send(range(100))
        read = self.receive(reader, 101)
        send(range(100, 8000))
        eventually("it was under way", lambda: producer.poll(0) >= 0 and len(results) > 500)
        ask("kill a broker")
        send(range(8000, 9000))
        self.assertEqual(producer.flush(2 * PATIENCE_S), 0)
        self.assertEqual([error for error, _ in results if error], [])

        read += self.receive(reader, 8900)
        self.assertEqual(
            sorted(map(place, read)), sorted([(moving, 0, b"-1"), *(place(it) for _, it in results)])
        )
        for partition in range(4):
            found = [it.value() for it in read if it.partition() == partition and it.value() != b"-1"]
            self.assertEqual(found, numbered(range(partition, 9000, 4)))
        self.assertEqual(len(geminga("read", self.topic).split()), 9001)
        self.assertEqual(self.leaders(), [survivor] * 4)
        self.broker = self.wire()
        self.assertEqual(self.produce(repeated, moving), (0, 0))

        eventually("all replicas were in sync", lambda: self.copies() == {(3, 3)})
        ask("kill a storage node")
        eventually("one was not", lambda: self.copies() == {(3, 2)})


class Regions(WireCase):
    def test_a_producer_moves_between_regions_and_records_are_deleted_in_both(self):
        eu_kafka, eu_native = os.environ["EU_KAFKA_URL"], os.environ["EU_NATIVE_URL"]
        batches = [batch([value], 7, 0, sequence) for sequence, value in enumerate(numbered(range(5)))]
        geminga("topic", "update", self.topic, "--regions", "us,eu")
        self.produce(batches[0])
        eventually(
            "eu knew the topic", lambda: self.topic.encode() in geminga("topic", "list", url=eu_native)
        )
        eventually("it had crossed", lambda: geminga("read", self.topic, url=eu_native) == b"0\n")

        ask("kill eu")
        self.produce(batches[1])
        self.produce(batches[2])
        self.delete_records(2)
        self.assertEqual((self.list_offset(-2)[1], geminga("read", self.topic)), (2, b"2\n"))
        self.assertEqual(
            geminga("consume", self.topic, "-s", "new", "--from", "earliest", "--count", "1"), b"2\n"
        )
        ask("restart eu")
        eventually("eu had only the rest", lambda: geminga("read", self.topic, url=eu_native) == b"2\n")

        us, self.broker = self.broker, self.wire(eu_kafka)
        self.assertEqual(self.produce(batches[3]), (0, 2))
        self.broker = us
        self.assertEqual(values(self.fetch({0: 3}, max_wait_ms=25_000)[0]), [b"3"])
        self.assertEqual(self.produce(batches[4]), (0, 4))
