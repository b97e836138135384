"""The same work by Kafka's and Pulsar's clients: publish random messages in full batches, and read them."""

import os
from collections.abc import Iterator

import confluent_kafka
import pulsar

BATCH_BYTES = 512 << 10
LINGER_MS = 100
WAIT_SECONDS = 60


def values(message_bytes: int, messages: int) -> Iterator[bytes]:
    pool = [os.urandom(message_bytes) for _ in range(4096)]
    return (pool[index % len(pool)] for index in range(messages))


def by_kafka(address: str, message_bytes: int, messages: int) -> None:
    batching = {"batch.size": BATCH_BYTES, "linger.ms": LINGER_MS, "enable.idempotence": True}
    producer = confluent_kafka.Producer({"bootstrap.servers": address, **batching})
    for value in values(message_bytes, messages):
        while len(producer) > 50_000:
            producer.poll(0.01)
        producer.produce("bench", value)
    producer.flush(WAIT_SECONDS)
    reading = {"group.id": "bench", "auto.offset.reset": "earliest", "fetch.queue.backoff.ms": 10}
    consumer = confluent_kafka.Consumer({"bootstrap.servers": address, **reading})
    consumer.subscribe(["bench"])
    while messages:
        batch = consumer.consume(min(messages, 10_000), WAIT_SECONDS)
        if not batch or any(message.error() for message in batch):
            raise RuntimeError(f"{messages} messages did not reach the Kafka consumer")
        messages -= len(batch)
    consumer.close()


def by_pulsar(address: str, message_bytes: int, messages: int) -> None:
    client = pulsar.Client(f"pulsar://{address}", logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))
    producer = client.create_producer(
        "bench",
        batching_enabled=True,
        batching_max_allowed_size_in_bytes=BATCH_BYTES,
        batching_max_messages=BATCH_BYTES,
        batching_max_publish_delay_ms=LINGER_MS,
        max_pending_messages=50_000,
        block_if_queue_full=True,
    )
    for value in values(message_bytes, messages):
        producer.send_async(value, None)
    producer.flush()
    earliest = pulsar.InitialPosition.Earliest
    consumer = client.subscribe("bench", "bench", initial_position=earliest, receiver_queue_size=50_000)
    for _ in range(messages):
        consumer.acknowledge(consumer.receive(WAIT_SECONDS * 1000))
    client.close()
