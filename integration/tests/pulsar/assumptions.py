"""What the official client assumes of its broker, and its own tests never show. There are two regions."""

import os
import random
import re
import subprocess
import sys
import time
from datetime import timedelta

import pulsar
from support import (
    EARLIEST,
    PATIENCE_S,
    Case,
    backlog,
    data,
    eventually,
    geminga,
    numbered,
    receive,
    report,
    send_batch,
    subscriptions,
)

RECEIVE_AND_DIE = """
import os, sys, pulsar
client = pulsar.Client(os.environ["PULSAR_URL"], logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
consumer = client.subscribe(sys.argv[1], "s", pulsar.ConsumerType.Shared)
for _ in range(20):
    consumer.receive()
os._exit(0)
"""


def dead_letters(limit):
    return {
        "dead_letter_policy": pulsar.ConsumerDeadLetterPolicy(limit),
        "negative_ack_redelivery_delay_ms": 10,
    }


class Delays(Case):
    def test_a_consumer_that_acks_cumulatively_gets_a_delayed_message_in_its_place(self):
        consumers = [self.subscribe(kind, kind) for kind in ("Exclusive", "Failover")]
        producer = self.producer()
        producer.send(b"delayed", deliver_after=timedelta(days=1))
        send_batch(producer, [b"a", b"b"])
        for consumer in consumers:
            for value in (b"delayed", b"a", b"b"):
                [message] = receive(consumer, 1)
                self.assertEqual(message.data(), value)
            consumer.acknowledge_cumulative(message)
            self.assert_all_acked(consumer.subscription_name())

    def test_a_delay_may_be_longer_than_the_ttl(self):
        geminga("topic", "create", self.topic, "--ttl", "1s")
        consumer = self.subscribe("Shared")
        self.producer().send(b"reminder", deliver_after=timedelta(seconds=3))
        self.assertEqual(data(receive(consumer, 1)), [b"reminder"])

    def test_a_delivery_time_in_microseconds_counts_as_none(self):
        consumer, microseconds = self.subscribe("Shared"), time.time_ns() // 1000
        self.producer().send(b"at once", deliver_at=microseconds)
        self.assertEqual(data(receive(consumer, 1)), [b"at once"])


class Redeliveries(Case):
    def test_lost_connections_make_no_dead_letters(self):
        self.subscribe("Shared").close()
        send_batch(self.producer(), numbered(range(20)))
        for _ in range(3):
            subprocess.run(
                [sys.executable, "-c", RECEIVE_AND_DIE, self.topic], check=True, timeout=PATIENCE_S
            )
        consumer = self.subscribe("Shared", **dead_letters(2))
        self.assertEqual([message.redelivery_count() for message in receive(consumer, 20)], [0] * 20)
        consumer.redeliver_unacknowledged_messages()
        self.assertEqual([message.redelivery_count() for message in receive(consumer, 20)], [1] * 20)

    def test_an_exclusive_consumer_gets_a_message_again_past_its_dead_letter_limit(self):
        consumer = self.subscribe(**dead_letters(1))
        self.producer().send(b"poison")
        for _ in range(4):
            [message] = receive(consumer, 1)
            self.assertEqual(message.redelivery_count(), 0)
            consumer.negative_acknowledge(message)

    def test_a_failover_consumer_can_ack_what_it_holds_as_another_takes_over(self):
        first = self.subscribe("Failover", consumer_name="b")
        send_batch(self.producer(), numbered(range(2)))
        held = receive(first, 2)
        second = self.subscribe("Failover", consumer_name="a")
        first.acknowledge(held[0])
        self.assertEqual(data(receive(second, 1)), [b"1"])


class Names(Case):
    def test_a_dead_letter_moves_whatever_its_subscription_is_called(self):
        self.topic = "poisoned"
        names = ["my app@example.com+é", "team/app", "long" * 63]
        consumers = [self.subscribe("Shared", name, **dead_letters(1)) for name in names]
        self.producer().send(b"poison")
        for _ in range(2):
            for consumer in consumers:
                consumer.negative_acknowledge(receive(consumer, 1)[0])
        for name in names:
            self.assert_all_acked(name)
            dead = self.client.subscribe(f"persistent://public/default/poisoned-{name}-DLQ", "s", **EARLIEST)
            self.assertEqual(data(receive(dead, 1)), [b"poison"])
        matching = self.client.subscribe(
            re.compile("persistent://public/default/poisoned-my app.*"), "t", **EARLIEST
        )
        self.assertEqual(data(receive(matching, 1)), [b"poison"])

    def test_ids_rise_when_a_name_is_used_again_and_stay_when_its_topic_is_restored(self):
        def send():
            producer = self.producer()
            sent = producer.send(b"x")
            producer.close()
            return sent

        old = [send() for _ in range(3)][-1]
        geminga("topic", "delete", self.topic)
        new = send()
        self.assertGreater((new.ledger_id(), new.entry_id()), (old.ledger_id(), old.entry_id()))
        reader = self.reader(old)
        self.assertEqual(receive(reader, 1)[0].message_id().entry_id(), new.entry_id())
        reader.close()
        geminga("topic", "delete", self.topic)
        geminga("trash", "restore", self.topic)
        self.assertEqual(send().ledger_id(), new.ledger_id())


class Partitions(Case):
    def test_a_subscription_to_one_partition_holds_no_other_s_backlog(self):
        geminga("topic", "create", self.topic, "--partitions", "3")
        self.client.subscribe(f"{self.topic}-partition-0", "s")
        send_batch(self.producer(), numbered(range(30)))
        self.assertEqual([found["backlog"] for found in subscriptions(self.topic, "s")], [10])
        self.client.subscribe(f"{self.topic}-partition-2", "s", **EARLIEST)
        self.assertEqual([found["backlog"] for found in subscriptions(self.topic, "s")], [10, 10])
        geminga("subscription", "reset", self.topic, "s", "--to", "latest")
        self.assertEqual([found["backlog"] for found in subscriptions(self.topic, "s")], [0, 0])


class Values(Case):
    def test_a_native_value_over_the_announced_size_arrives_whole(self):
        value = random.Random(1).randbytes(5_240_000)
        consumer = self.subscribe("Shared")
        geminga("produce", self.topic, "--format", "raw", stdin=value)
        self.assertEqual(report("topic", "describe", self.topic)["partition_details"][0]["end_offset"], 1)
        [message] = receive(consumer, 1)
        self.assertTrue(message.data() == value)
        consumer.acknowledge(message)
        self.assert_all_acked()


class Regions(Case):
    def test_replication_is_turned_on_for_a_subscription_that_exists(self):
        geminga("topic", "create", self.topic, "--regions", "us,eu", "--partitions", "2")
        consumer = self.subscribe("Shared")
        send_batch(self.producer(), numbered(range(10)))
        for message in receive(consumer, 10):
            if int(message.data()) in (0, 1, 6, 7):
                consumer.acknowledge(message)
        consumer.close()
        consumer = self.subscribe("Shared", replicate_subscription_state_enabled=True)
        for message in receive(consumer, 6):
            if message.data() == b"9":
                consumer.acknowledge(message)

        def has_crossed():
            details = report("topic", "describe", self.topic, url=eu_url)["partition_details"]
            return (
                sum(partition["end_offset"] for partition in details) == 10
                and backlog(self.topic, "s", eu_url) == 5
            )

        eu_url = os.environ["EU_NATIVE_URL"]
        eventually("the messages and the acks had crossed", has_crossed)
        there = self.connect(os.environ["EU_PULSAR_URL"]).subscribe(
            self.topic, "s", pulsar.ConsumerType.Shared
        )
        self.assertCountEqual(data(receive(there, 5)), numbered([2, 3, 4, 5, 8]))

    def test_the_second_region_to_turn_replication_on_tells_the_first_what_it_has_acked(self):
        geminga("topic", "create", self.topic, "--regions", "us,eu")
        eu_url, eu = os.environ["EU_NATIVE_URL"], self.connect(os.environ["EU_PULSAR_URL"])
        here, there = self.subscribe(), eu.subscribe(self.topic, "s", **EARLIEST)
        send_batch(self.producer(), numbered(range(10)))
        there.acknowledge_cumulative(receive(there, 10)[7])
        for consumer in (here, there):
            consumer.close()
        self.assertEqual(backlog(self.topic, "s", eu_url), 2)

        # Claims cross in order, so once a later subscription has appeared there, so has word of the first.
        for name in ("s", "witness"):
            self.subscribe(name=name, replicate_subscription_state_enabled=True).close()
        eventually("the claims had crossed", lambda: backlog(self.topic, "witness", eu_url) is not None)
        eu.subscribe(self.topic, "s", replicate_subscription_state_enabled=True)
        eventually("its acks had crossed", lambda: backlog(self.topic, "s") == 2)
        self.assertEqual(data(receive(self.subscribe(), 2)), numbered([8, 9]))
