"""The official client while brokers and regions go."""

import os

import pulsar
from pulsar.schema import AvroSchema, Integer, Record
from support import (
    BATCHING,
    EARLIEST,
    Case,
    ask,
    backlog,
    data,
    eventually,
    geminga,
    numbered,
    receive,
    report,
    send_batch,
)


class Cluster(Case):
    def test_a_broker_is_killed(self):
        geminga("topic", "create", self.topic, "--partitions", "4", "--deduplication", "true")
        owners = {
            partition["owner"] for partition in report("topic", "describe", self.topic)["partition_details"]
        }
        self.assertEqual(len(owners), 2)
        consumer, results = self.subscribe("Failover"), []
        producer = self.producer(**BATCHING | {"batching_max_messages": 7}, send_timeout_millis=0)

        def send(numbers):
            for value in numbered(numbers):
                producer.send_async(
                    value, lambda result, _: results.append(result), partition_key=f"{int(value) % 16}"
                )

        send(range(300))
        producer.flush()
        acked = receive(consumer, 300)
        for message in acked:
            consumer.acknowledge(message)
        self.assert_all_acked()
        # A description waits for the state written before it, so after another the acks are durable.
        report("topic", "describe", self.topic)

        reader = self.reader()
        read = receive(reader, 100)

        send(range(300, 600))
        ask("kill a broker")
        send(range(600, 900))
        producer.flush()
        eventually("every send was answered", lambda: len(results) == 900)
        self.assertEqual(set(results), {pulsar.Result.Ok})

        got = set()
        while len(got) < 600:
            got.add(int(receive(consumer, 1)[0].data()))
        self.assertEqual(got, set(range(300, 900)))
        read += receive(reader, 800)
        self.assertCountEqual(data(read), numbered(range(900)))
        stored = [int(line) for line in geminga("read", self.topic).split()]
        self.assertEqual(sorted(stored, key=lambda n: n % 16), sorted(range(900), key=lambda n: n % 16))


class FullDisk(Case):
    def send(self, producer):
        results = []
        producer.send_async(bytes(256 << 10), lambda result, _: results.append(result))
        eventually("the send was answered", lambda: results)
        return results[0]

    def test_a_send_waits_for_its_time_out_or_for_room(self):
        producer = self.client.create_producer("bulk", send_timeout_millis=3000)
        results = (self.send(producer) for _ in range(200))
        self.assertEqual(next(it for it in results if it != pulsar.Result.Ok), pulsar.Result.Timeout)
        producer.close()

        waiting = self.producer(send_timeout_millis=2000)
        self.assertEqual(self.send(waiting), pulsar.Result.Timeout)
        geminga("topic", "delete", "bulk")
        eventually("there was room", lambda: self.send(waiting) == pulsar.Result.Ok)


class Tokens(Case):
    def holder(self, name, tokens):
        """A consumer that has a message and does not ack it. Its client shows the first of `tokens`."""
        authentication = pulsar.AuthenticationToken(lambda: tokens[0])
        self.client = self.connect(os.environ["PULSAR_URL"], authentication=authentication)
        self.topic = name
        consumer, producer = self.subscribe(), self.producer()
        producer.send(b"held")
        self.assertEqual(data(receive(consumer, 1)), [b"held"])
        return consumer, producer

    def test_a_token_expires(self):
        ask("issue tokens")
        expiring, renewed, of_another_role = input().split()
        same, other = [expiring, renewed], [expiring, of_another_role]
        (kept, producer), (closed, _) = self.holder("same", same), self.holder("other", other)
        slow = [expiring, renewed]
        slowed, slowed_producer = self.holder("slowed", slow)
        # Its answer is not read until this is paid for, which is over 5 s after the token's end.
        send_batch(self.producer(**BATCHING), numbered(range(12)))
        del same[0], other[0], slow[0]
        self.assertEqual(data(receive(closed, 1)), [b"held"])
        producer.send(b"next")
        self.assertEqual(data(receive(kept, 1)), [b"next"])
        slowed_producer.send(b"next")
        self.assertEqual(data(receive(slowed, 13)), [*numbered(range(12)), b"next"])


class Order(Record):
    number = Integer(required=True)


class Regions(Case):
    def test_a_consumer_fails_over(self):
        eu_url, schema = os.environ["EU_NATIVE_URL"], AvroSchema(Order)
        geminga("topic", "create", self.topic, "--regions", "us,eu")
        eu = self.connect(os.environ["EU_PULSAR_URL"])
        # Offsets differ between the regions, since each has a message that stays in it.
        eu.create_producer(self.topic, schema=schema).send(Order(number=-1), replication_clusters=["eu"])
        producer = self.producer(schema=schema, **BATCHING)
        for first in range(0, 100, 10):
            send_batch(producer, [Order(number=number) for number in range(first, first + 10)])
        self.producer(schema=schema).send(Order(number=-2), disable_replication=True)
        send_batch(producer, [Order(number=100)])

        options = {
            "schema": schema,
            "replicate_subscription_state_enabled": True,
            "batch_index_ack_enabled": True,
        }
        consumer = self.subscribe("Shared", **options)
        for message in receive(consumer, 102):
            if message.value().number < 35 or message.value().number in (50, 77, 100):
                consumer.acknowledge(message)
        left = [-1, *(number for number in range(35, 100) if number not in (50, 77))]
        eventually("us had every ack", lambda: backlog(self.topic, "s") == len(left) - 1)
        eventually(
            "eu had every message",
            lambda: len(geminga("read", self.topic, "--format", "json", url=eu_url).splitlines()) == 102,
        )
        eventually("the acks had crossed", lambda: backlog(self.topic, "s", eu_url) == len(left))
        self.doCleanups()
        ask("kill us")

        eu = self.connect(os.environ["EU_PULSAR_URL"])
        consumer = eu.subscribe(self.topic, "s", pulsar.ConsumerType.Shared, **options | EARLIEST)
        eu.create_producer(self.topic, schema=schema).send(Order(number=101))
        self.assertEqual(
            [message.value().number for message in receive(consumer, len(left) + 1)], [*left, 101]
        )
