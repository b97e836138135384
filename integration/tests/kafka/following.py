"""librdkafka's clients for `epochs/mod.rs`, which says what they do. They run until the input ends."""

import os
import sys
import threading
import time
import unittest

import confluent_kafka as ck
from support import settings


def produce():
    producer = ck.Producer(settings({}))
    while True:
        producer.produce("beats-librdkafka", b"beat")
        producer.flush()
        time.sleep(0.1)


def consume(client):
    is_member = client == "member"
    conf = {
        "group_id": "librdkafka" if is_member else "unused",
        "enable_auto_commit": is_member,
        "auto_commit_interval_ms": 100,
        "heartbeat_interval_ms": 300,
        "session_timeout_ms": 4000,
        "enable_partition_eof": is_member,
        "auto_offset_reset": "earliest" if is_member else "latest",
        "reconnect_backoff_max_ms": 500,
    }
    consumer = ck.Consumer(settings(conf))
    if is_member:
        consumer.subscribe(["events"])
    else:
        consumer.assign([ck.TopicPartition("events", 0, 0)])
    while True:
        message = consumer.poll(0.1)
        if message is not None and message.error() and message.error().code() == ck.KafkaError._PARTITION_EOF:
            os.write(1, f"at the end, {message.offset()}\n".encode())
        elif message is not None and message.error():
            print(client, message.error(), file=sys.stderr)
        elif message is not None:
            os.write(1, f"{client} {message.offset()} {message.value().decode()}\n".encode())


class Following(unittest.TestCase):
    def test_follow(self):
        for client in os.environ["CLIENTS"].split():
            work, arguments = (produce, ()) if client == "producer" else (consume, (client,))
            threading.Thread(target=work, args=arguments, daemon=True).start()
        sys.stdin.read()
