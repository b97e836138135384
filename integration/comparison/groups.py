"""The rows about what a Kafka group costs on a large topic, and beside many others."""

import statistics
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from .compaction import DEFAULT_BUDGET_MB
from .geminga import Geminga
from .processes import memory_mb, run
from .results import Figures, Line, alternate

PARTITIONS, GROUPS = 10_000, 5_000
WAIT_SECONDS = 300


def start(geminga: Geminga, protocol: str) -> Figures:
    """One member reads a message from every hundredth partition, and then commits in all."""
    with geminga.node() as node:
        run(node.command(f"topic create wide --partitions {PARTITIONS}"))
        conf = {"bootstrap.servers": node.addresses["kafka"]}
        producer, unread = Producer(conf), set(range(99, PARTITIONS, 100))
        for index in unread:
            producer.produce("wide", b"message", partition=index)
        producer.flush(WAIT_SECONDS)

        began = time.monotonic()
        own = {"group.id": "g", "group.protocol": protocol, "auto.offset.reset": "earliest"}
        with closing(Consumer({**conf, **own, "enable.auto.commit": False})) as consumer:
            consumer.subscribe(["wide"])
            while unread:
                message = consumer.poll(WAIT_SECONDS)
                if message is None or message.error():
                    raise RuntimeError(f"{len(unread)} messages did not come: {message and message.error()}")
                unread.remove(message.partition() or 0)
            started = time.monotonic()
            offsets = [TopicPartition("wide", index, 0) for index in range(PARTITIONS)]
            check(consumer.commit(offsets=offsets, asynchronous=False))
            figures = {"start": started - began, "commit": time.monotonic() - started}
        return figures | {"memory": memory_mb(node.pid, "VmHWM")}


def check(committed: list[TopicPartition]) -> None:
    if failed := [partition for partition in committed if partition.error]:
        raise RuntimeError(f"{len(failed)} commits failed: {failed[0]}")


def first_commits(geminga: Geminga) -> Figures:
    """Each of many groups makes its first commit in one topic. The figures are medians of a tenth of them."""
    with geminga.node() as node:
        run(node.command("topic create shared"))
        admin, times = AdminClient({"bootstrap.servers": node.addresses["kafka"]}), []
        for number in range(GROUPS):
            began = time.monotonic()
            offsets = ConsumerGroupTopicPartitions(f"group{number}", [TopicPartition("shared", 0, 0)])
            [done] = admin.alter_consumer_group_offsets([offsets]).values()
            check(done.result(WAIT_SECONDS).topic_partitions)
            times.append(1000 * (time.monotonic() - began))
    tenth = GROUPS // 10
    return {"first": statistics.median(times[:tenth]), "last": statistics.median(times[-tenth:])}


def groups(geminga: Geminga, rounds: int) -> Iterator[Line]:
    [commits] = alternate(rounds, {"first commits": partial(first_commits, geminga)}).values()
    work = f"A first commit, in the last 500 of {GROUPS:,} groups on a topic"
    yield Line(work, " ms", commits["last"], False, 1.5, ("the first 500", commits["first"]))
    trials = {protocol: partial(start, geminga, protocol) for protocol in ("classic", "consumer")}
    for protocol, series in alternate(rounds, trials).items():
        yield Line(
            f"A `{protocol}` group starts on {PARTITIONS:,} partitions", " s", series["start"], False, 30
        )
        yield Line("The same: a commit in all of them", " s", series["commit"], False, 30)
        yield Line("The same: peak memory", " MB", series["memory"], False, DEFAULT_BUDGET_MB)
