"""The requests of share groups and the `consumer` protocol, which kafka-python lacks, built by hand."""

import io
import struct
import uuid
from types import SimpleNamespace

from frames import records
from kafka.protocol.metadata import MetadataRequest

GAP, ACCEPT, RELEASE, REJECT, RENEW = range(5)


class Maybe(dict):
    """A structure that may be null."""


# A layout is a code of `struct`, str, bytes, UUID, a list of one layout, or a dict of them.
ID, ERROR = uuid.UUID, {"code": "h", "message": str}
TOP, LEADER = {"throttle": "i"} | ERROR, {"id": "i", "epoch": "i"}
BY_ID, NAMED = {"id": ID, "partitions": ["i"]}, {"name": str, "id": ID}
SESSION = {"group": str, "member": str, "epoch": "i"}
ACKS = [{"id": ID, "partitions": [{"index": "i", "acks": [{"first": "q", "last": "q", "types": ["b"]}]}]}]
FETCH_LIMITS = dict.fromkeys(["wait_ms", "min_bytes", "max_bytes", "max_records", "batch_size"], "i")
ACQUIRED = [{"first": "q", "last": "q", "count": "h"}]
FETCHED = {"ack_code": "h", "ack_message": str, "leader": LEADER, "records": bytes, "acquired": ACQUIRED}
MEMBER = {"id": str, "rack": str, "epoch": "i", "client": str, "host": str, "topics": [str]}
MEMBER |= {"assignment": {"topics": [{"id": ID, "name": str, "partitions": ["i"]}]}}
GROUP = {"name": str, "state": str, "epoch": "i", "target_epoch": "i", "assignor": str, "members": [MEMBER]}
BEAT = TOP | {"member": str, "epoch": "i", "interval_ms": "i", "assignment": Maybe(topics=[BY_ID])}
START = {"index": "i", "start": "q", "leader_epoch": "i", "lag": "q"} | ERROR


def by_partition(layout):
    return {
        "lock_ms": "i",
        "topics": [{"id": ID, "partitions": [{"index": "i"} | ERROR | layout]}],
        "nodes": ["i"],
    }


# Each call's key, its newest version, and the layouts of its request and its reply.
CALLS = {
    "heartbeat": (
        76,
        1,
        SESSION | {"rack": str, "topics": [str]},
        BEAT,
    ),
    "consumer_heartbeat": (
        68,
        0,
        SESSION
        | {"instance": str, "rack": str, "wait_ms": "i", "topics": [str], "assignor": str, "owned": [BY_ID]},
        BEAT,
    ),
    "describe": (
        77,
        1,
        {"groups": [str], "with_operations": "b"},
        {"throttle": "i", "groups": [ERROR | GROUP | {"operations": "i"}]},
    ),
    "fetch": (
        78,
        2,
        SESSION | FETCH_LIMITS | {"mode": "b", "renews": "b", "topics": ACKS, "forgotten": [BY_ID]},
        TOP | by_partition(FETCHED),
    ),
    "acknowledge": (79, 2, SESSION | {"renews": "b", "topics": ACKS}, TOP | by_partition({"leader": LEADER})),
    "offsets": (
        90,
        1,
        {"groups": [{"name": str, "topics": [{"name": str, "partitions": ["i"]}]}]},
        {"throttle": "i", "groups": [{"name": str, "topics": [NAMED | {"partitions": [START]}]} | ERROR]},
    ),
    "alter": (
        91,
        0,
        {"group": str, "topics": [{"name": str, "partitions": [{"index": "i", "start": "q"}]}]},
        TOP | {"topics": [NAMED | {"partitions": [{"index": "i"} | ERROR]}]},
    ),
    "delete": (92, 0, {"group": str, "topics": [{"name": str}]}, TOP | {"topics": [NAMED | ERROR]}),
}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode(layout, value):
    """A structure is given as a sequence of its fields."""
    if isinstance(layout, dict):
        return b"".join(encode(*field) for field in zip(layout.values(), value, strict=True)) + b"\0"
    if isinstance(layout, str):
        return struct.pack(f">{layout}", value)
    if layout is ID:
        return value.bytes
    if value is None:
        return b"\0"
    if layout is str:
        return varint(len(value.encode()) + 1) + value.encode()
    return varint(len(value) + 1) + b"".join(encode(layout[0], item) for item in value)


def read_varint(source):
    [byte] = source.read(1)
    return byte if byte < 128 else byte & 127 | read_varint(source) << 7


def decode(layout, source):
    if isinstance(layout, Maybe) and source.read(1) == b"\xff":
        return None
    if isinstance(layout, dict):
        fields = SimpleNamespace(**{name: decode(kind, source) for name, kind in layout.items()})
        assert source.read(1) == b"\0", "it has tagged fields"
        return fields
    if isinstance(layout, str):
        return struct.unpack(f">{layout}", source.read(struct.calcsize(f">{layout}")))[0]
    if layout is ID:
        return ID(bytes=source.read(16))
    if (length := read_varint(source) - 1) < 0:
        return None
    if isinstance(layout, list):
        return [decode(layout[0], source) for _ in range(length)]
    return source.read(length).decode() if layout is str else source.read(length)


def send(wire, name, *fields):
    key, version, layout, _ = CALLS[name]
    frame = struct.pack(">hhih4sb", key, version, 0, 4, b"wire", 0) + encode(layout, fields)
    wire.socket.sendall(struct.pack(">i", len(frame)) + frame)


def receive(wire, name):
    source = io.BytesIO(wire.frame()[5:])
    reply = decode(CALLS[name][3], source)
    assert not source.read(), f"{reply} has bytes to spare"
    return reply


def call(wire, name, *fields):
    send(wire, name, *fields)
    return receive(wire, name)


def topic_id(wire, topic):
    wanted = MetadataRequest.MetadataRequestTopic(name=topic, topic_id=ID(int=0))
    return wire.call(MetadataRequest(topics=[wanted]), 12).topics[0].topic_id


def starts(wire, group):
    """Each partition's start and lag, by its topic and its number."""
    [found] = call(wire, "offsets", [(group, None)]).groups
    assert found.code == 0, found
    return {(topic.name, it.index): (it.start, it.lag) for topic in found.topics for it in topic.partitions}


class ShareSession:
    """One member's session on one topic. Acknowledgements are by partition, as (first, last, types)."""

    def __init__(self, wire, group, topic, member="member"):
        self.wire, self.group, self.member, self.epoch = wire, group, member, 0
        self.topic_id = topic_id(wire, topic)

    def next(self, epoch):
        if epoch is None:
            epoch, self.epoch = self.epoch, self.epoch + 1
        return self.group, self.member, epoch

    def start_fetch(self, acks=None, epoch=None, wait_ms=0, max_records=500, max_bytes=1 << 20, **more):
        """Without `acks`, the first names partition 0 and the others name none."""
        acks = acks or ({0: []} if self.epoch == 0 else {})
        limits = (
            wait_ms,
            1,
            max_bytes,
            max_records,
            max_records,
            more.get("exact", False),
            more.get("renews", False),
        )
        topics = [(self.topic_id, list(acks.items()))], [(self.topic_id, more.get("forget", []))]
        send(self.wire, "fetch", *self.next(epoch), *limits, *topics)

    def fetch(self, *arguments, **fields):
        self.start_fetch(*arguments, **fields)
        return receive(self.wire, "fetch")

    def acquire(self, *arguments, **fields):
        return acquired(self.fetch(*arguments, **fields))

    def acknowledge(self, *batches, partition=0, epoch=None, renews=False):
        """The code of the request, or else of its partition."""
        topics = [(self.topic_id, [(partition, batches)])]
        reply = call(self.wire, "acknowledge", *self.next(epoch), renews, topics)
        return reply.code or reply.topics[0].partitions[0].code


def acquired(reply):
    """A fetch's messages, as their values with their delivery counts."""
    assert reply.code == 0, reply
    found = []
    for partition in (partition for topic in reply.topics for partition in topic.partitions):
        assert (partition.code, partition.ack_code) == (0, 0), partition
        values = {record.offset: record.value for record in records(partition)}
        for run in partition.acquired:
            found += [(int(values[offset]), run.count) for offset in range(run.first, run.last + 1)]
    return found
