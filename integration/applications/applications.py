"""Applications that run through failovers and tell what they see, for the tests and the benchmark to judge.

    applications.py librdkafka|kafka-python|pulsar|geminga TOPIC default|short HOST,... SEND_EVERY_MS

Each library runs a producer and its kinds of consumer, on the usual ports of those hosts. `Applications.java`
does the same for Kafka's Java client. With `short` they have the time-outs that find a silent region sooner.

A value is `KEY:N:MILLIS`: the key's Nth message, counted from 0, and when it was sent. Each line of output is
`APPLICATION EVENT PARTITION OFFSET VALUE`, with -1 for what the client does not tell.

| Event | Meaning |
|---|---|
| `confirmed`, `received` | a producer's or a consumer's message |
| `committed` | a group's commit is confirmed, up to and including this message |
| `finished` | a producer has stopped, and this was the last message of one of its keys |
| `failed` | the client has given up on something. The value says why |

The first line of input stops the producers, and the end of the input stops everything.
"""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import confluent_kafka
import kafka
import pulsar

PARTITIONS = 2
KEYS = 4
POLL_S = 0.1
MESSAGES_PER_RESUMPTION = 200

LIBRDKAFKA_SHORT = {
    "socket.timeout.ms": 4000,
    "socket.connection.setup.timeout.ms": 2000,
    "topic.metadata.refresh.interval.ms": 2000,
}
KAFKA_PYTHON_SHORT = {"request_timeout_ms": 4000, "metadata_max_age_ms": 2000}

stopping = threading.Event()
printing = threading.Lock()


def tell(application: str, event: str, value: str | bytes, partition: int = -1, offset: int = -1) -> None:
    text = value.decode() if isinstance(value, bytes) else " ".join(value.split())
    with printing:
        print(application, event, partition, offset, text, flush=True)


def messages(library: str, every_s: float, keys: int = KEYS) -> Iterator[tuple[str, bytes]]:
    """Keys and values at a steady pace, until the producers are to stop."""
    last = {}
    for index in itertools.count():
        if stopping.wait(every_s):
            break
        key = f"{library}-{index % keys}"
        last[key] = f"{key}:{index // keys}:{time.time_ns() // 1_000_000}".encode()
        yield key, last[key]
    for value in last.values():
        tell(f"{library}/producer", "finished", value)


@dataclass
class Library:
    topic: str
    is_short: bool
    hosts: list[str]
    send_every_s: float

    def addresses(self, port: int) -> str:
        return ",".join(f"{host}:{port}" for host in self.hosts)

    def applications(self) -> dict[str, Callable[[str], None]]:
        raise NotImplementedError


class Librdkafka(Library):
    def applications(self) -> dict[str, Callable[[str], None]]:
        return {"producer": self.produce, "group": self.join, "manual": self.assign, "file": self.resume}

    def settings(self, more: dict[str, Any]) -> dict[str, Any]:
        return (
            {"bootstrap.servers": self.addresses(9092)} | (LIBRDKAFKA_SHORT if self.is_short else {}) | more
        )

    def produce(self, name: str) -> None:
        def report(error: Any, message: Any) -> None:
            if error:
                tell(name, "failed", str(error))
            else:
                tell(name, "confirmed", message.value(), message.partition(), message.offset())

        producer = confluent_kafka.Producer(self.settings({"enable.idempotence": True}))
        for key, value in messages("librdkafka", self.send_every_s):
            producer.produce(self.topic, value, key, on_delivery=report)
            producer.poll(0)
        producer.flush()

    def consumer(self, name: str, reset: str) -> Any:
        group = f"{self.topic}-{name.replace('/', '-')}"
        settings = {"group.id": group, "enable.auto.commit": False, "auto.offset.reset": reset}
        return confluent_kafka.Consumer(self.settings(settings))

    def poll(self, name: str, consumer: Any) -> list[Any]:
        polled = consumer.consume(500, POLL_S)
        for message in polled:
            if message.error():
                tell(name, "failed", str(message.error()))
            else:
                tell(name, "received", message.value(), message.partition(), message.offset())
        return [message for message in polled if not message.error()]

    def join(self, name: str) -> None:
        consumer = self.consumer(name, "earliest")
        consumer.subscribe([self.topic])
        while True:
            last = {message.partition(): message for message in self.poll(name, consumer)}
            ends = [
                confluent_kafka.TopicPartition(self.topic, at, it.offset() + 1) for at, it in last.items()
            ]
            try:
                answers = consumer.commit(offsets=ends, asynchronous=False) if ends else []
            except confluent_kafka.KafkaException as error:
                print(f"{name} leaves a commit to the next: {error}", file=sys.stderr)
                continue
            for message in (last[answer.partition] for answer in answers if not answer.error):
                tell(name, "committed", message.value(), message.partition(), message.offset())

    def assigned(self, name: str, offsets: list[int]) -> Any:
        consumer = self.consumer(name, "error")
        consumer.assign([confluent_kafka.TopicPartition(self.topic, *place) for place in enumerate(offsets)])
        return consumer

    def assign(self, name: str) -> None:
        consumer = self.assigned(name, [0] * PARTITIONS)
        while True:
            self.poll(name, consumer)

    def resume(self, name: str) -> None:
        """Keeps its offsets in a file. Every so often it takes a new client, which knows only those."""
        with tempfile.TemporaryFile("w+") as file:
            json.dump([0] * PARTITIONS, file)
            while True:
                file.seek(0)
                offsets = json.load(file)
                consumer, count = self.assigned(name, offsets), 0
                while count < MESSAGES_PER_RESUMPTION:
                    for message in self.poll(name, consumer):
                        offsets[message.partition()] = message.offset() + 1
                        count += 1
                    file.seek(0)
                    json.dump(offsets, file)
                consumer.close()


class KafkaPython(Library):
    def applications(self) -> dict[str, Callable[[str], None]]:
        return {"producer": self.produce, "group": self.join, "manual": self.assign}

    def settings(self) -> dict[str, Any]:
        short = KAFKA_PYTHON_SHORT if self.is_short else {}
        return {"bootstrap_servers": self.addresses(9092).split(","), **short}

    def produce(self, name: str) -> None:
        def confirm(value: bytes, place: Any) -> None:
            tell(name, "confirmed", value, place.partition, place.offset)

        producer = kafka.KafkaProducer(**self.settings())
        for key, value in messages("kafka-python", self.send_every_s):
            sent = producer.send(self.topic, value, key.encode())
            sent.add_callback(confirm, value).add_errback(lambda error: tell(name, "failed", repr(error)))
        producer.flush()

    def poll(self, name: str, consumer: Any) -> dict[Any, Any]:
        """The last message of each partition that had any."""
        polled = consumer.poll(POLL_S * 1000)
        for message in itertools.chain(*polled.values()):
            tell(name, "received", message.value, message.partition, message.offset)
        return {partition: messages[-1] for partition, messages in polled.items()}

    def join(self, name: str) -> None:
        group = {"group_id": f"{self.topic}-kafka-python", "enable_auto_commit": False}
        consumer = kafka.KafkaConsumer(self.topic, auto_offset_reset="earliest", **group, **self.settings())
        while True:
            if not (last := self.poll(name, consumer)):
                continue
            try:
                consumer.commit(
                    {at: kafka.OffsetAndMetadata(it.offset + 1, "", -1) for at, it in last.items()}
                )
            except kafka.errors.KafkaError as error:
                print(f"{name} leaves a commit to the next: {error!r}", file=sys.stderr)
                continue
            for message in last.values():
                tell(name, "committed", message.value, message.partition, message.offset)

    def assign(self, name: str) -> None:
        consumer = kafka.KafkaConsumer(auto_offset_reset="none", **self.settings())
        partitions = [kafka.TopicPartition(self.topic, index) for index in range(PARTITIONS)]
        consumer.assign(partitions)
        for partition in partitions:
            consumer.seek(partition, 0)
        while True:
            self.poll(name, consumer)


class Pulsar(Library):
    def applications(self) -> dict[str, Callable[[str], None]]:
        return {"producer": self.produce, "key-shared": self.share}

    def client(self) -> Any:
        log = pulsar.FileLogger(pulsar.LoggerLevel.Warn, "/dev/stderr")
        # Nothing makes this client ping more often than every 30 s, so it notices no silence any sooner.
        short = {"connection_timeout_ms": 1000} if self.is_short else {}
        return pulsar.Client(f"pulsar://{self.addresses(6650)}", logger=log, **short)

    def produce(self, name: str) -> None:
        """Its repeats are dropped only under the policy `--deduplication`."""

        def report(value: bytes, result: Any, _: Any) -> None:
            if result == pulsar.Result.Ok:
                tell(name, "confirmed", value)
            else:
                tell(name, "failed", str(result))

        client = self.client()
        patient = {"send_timeout_millis": 0, "block_if_queue_full": True} if self.is_short else {}
        producer = client.create_producer(self.topic, **patient)
        for key, value in messages("pulsar", self.send_every_s):
            producer.send_async(value, partial(report, value), partition_key=key)
        producer.flush()
        threading.Event().wait()

    def share(self, name: str) -> None:
        def take(consumer: Any, message: Any) -> None:
            tell(name, "received", message.data())
            consumer.acknowledge(message)

        clients = [self.client(), self.client()]
        how = {"initial_position": pulsar.InitialPosition.Earliest, "message_listener": take}
        _consumers = [
            it.subscribe(self.topic, "pulsar", pulsar.ConsumerType.KeyShared, **how) for it in clients
        ]
        threading.Event().wait()


class Geminga(Library):
    """The typed client, through the command line that `GEMINGA` names. Only its consumer tells anything."""

    def applications(self) -> dict[str, Callable[[str], None]]:
        return {"producer": self.produce, "exclusive": self.consume}

    def start(self, line: str, **streams: Any) -> subprocess.Popen[bytes]:
        command = [os.environ["GEMINGA"], *line.split(), "--url", self.addresses(7650)]
        return subprocess.Popen(["setpriv", "--pdeathsig", "KILL", *command], bufsize=0, **streams)

    def produce(self, name: str) -> None:
        process = self.start(
            f"produce {self.topic} --key geminga-0", stdin=subprocess.PIPE, stdout=sys.stderr
        )
        assert process.stdin
        for _, value in messages("geminga", self.send_every_s, keys=1):
            process.stdin.write(value + b"\n")
        process.stdin.close()
        if process.wait():
            raise RuntimeError(f"it ended with {process.returncode}")

    def consume(self, name: str) -> None:
        line = f"consume {self.topic} --subscription geminga --from earliest --format json"
        process = self.start(line, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        assert process.stdout
        for message in map(json.loads, open(process.stdout.fileno())):
            tell(name, "received", message["value"], message["partition"], message["offset"])
        raise RuntimeError(f"it ended with {process.wait()}")


def run(name: str, application: Callable[[str], None]) -> None:
    try:
        application(name)
    except Exception as error:
        tell(name, "failed", repr(error))
        raise


def main() -> None:
    name, topic, settings, hosts, every_ms = sys.argv[1:]
    kinds = {"librdkafka": Librdkafka, "kafka-python": KafkaPython, "pulsar": Pulsar, "geminga": Geminga}
    library = kinds[name](
        topic, {"default": False, "short": True}[settings], hosts.split(","), int(every_ms) / 1000
    )
    for role, application in library.applications().items():
        threading.Thread(target=run, args=(f"{name}/{role}", application)).start()
    sys.stdin.readline()
    stopping.set()
    sys.stdin.read()
    # Closing would wait for regions that may be gone.
    os._exit(0)


main()
