"""Times groups at full size against a running server that has no data: groups_scale.py HOST:PORT."""

import argparse
import time

import confluent_kafka as ck
from confluent_kafka.admin import AdminClient, NewTopic

PATIENCE_S = 300


def start(conf, topic, partitions, protocol):
    """How long a member takes to its first message, which is in the last partition, and to commit in all."""
    began = time.monotonic()
    own = {"group.id": protocol, "group.protocol": protocol, "auto.offset.reset": "earliest"}
    consumer = ck.Consumer(conf | own | {"enable.auto.commit": False})
    consumer.subscribe([topic])
    message = consumer.poll(PATIENCE_S)
    assert message is not None and not message.error(), message and message.error()
    started = time.monotonic()
    consumer.commit(offsets=[ck.TopicPartition(topic, it, 0) for it in range(partitions)], asynchronous=False)
    committed = time.monotonic()
    consumer.close()
    return started - began, committed - started


def first_commits(admin, topic, groups):
    """How long each group's first commit takes."""
    for number in range(groups):
        began = time.monotonic()
        offsets = ck.ConsumerGroupTopicPartitions(f"group{number}", [ck.TopicPartition(topic, 0, 0)])
        [done] = admin.alter_consumer_group_offsets([offsets]).values()
        assert done.result(PATIENCE_S).topic_partitions[0].error is None
        yield time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("--partitions", type=int, default=10_000)
    parser.add_argument("--groups", type=int, default=5_000)
    parser.add_argument("--protocol", choices=["classic", "consumer"], default="classic")
    arguments = parser.parse_args()
    conf, partitions = {"bootstrap.servers": arguments.address}, arguments.partitions
    admin = AdminClient(conf)
    for made in admin.create_topics([NewTopic("shared", 1), NewTopic("wide", partitions)]).values():
        made.result(PATIENCE_S)

    times = list(first_commits(admin, "shared", arguments.groups))
    tenth = len(times) // 10
    first, last = (1000 * sorted(part)[tenth // 2] for part in (times[:tenth], times[-tenth:]))
    print(f"a first commit: {first:.1f} ms in the first {tenth} groups, {last:.1f} ms in the last")

    producer = ck.Producer(conf)
    producer.produce("wide", b"message", partition=partitions - 1)
    assert producer.flush(PATIENCE_S) == 0
    started, committed = start(conf, "wide", partitions, arguments.protocol)
    print(f"on {partitions} partitions: {started:.1f} s to start, {committed:.1f} s to commit in all")


if __name__ == "__main__":
    main()
