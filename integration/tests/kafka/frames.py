"""Requests and batches built by hand, for the tests that speak the protocol themselves."""

import struct

from kafka.protocol.admin import DeleteRecordsRequest
from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest
from kafka.protocol.producer import ProduceRequest
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.memory_records import MemoryRecords
from kafka.record.util import calc_crc32c, encode_varint
from support import Case, geminga


def batch(values, producer=-1, epoch=-1, sequence=-1, times=None, keys=None):
    builder = DefaultRecordBatchBuilder(2, 0, False, producer, epoch, sequence, 1 << 30)
    for index, value in enumerate(values):
        builder.append(index, times[index] if times else 1000, keys[index] if keys else None, value, [])
    return bytes(builder.build())


def repacked(plain, attributes, pack=lambda records: records):
    """A batch with other attributes, and its records passed through `pack`."""
    checked = struct.pack(">h", attributes) + plain[23:61] + pack(plain[61:])
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, calc_crc32c(checked)) + checked


def field(content):
    """Bytes with their length in front, as in a record."""
    length = bytearray()
    encode_varint(len(content), length.append)
    return bytes(length) + content


def untimed(timed):
    """A batch as sarama sends it, with no largest timestamp."""
    return repacked(timed[:35] + struct.pack(">q", -1) + timed[43:], timed[22])


def records(partition):
    """The records of a partition in a Fetch's reply."""
    batches = list(MemoryRecords(bytes(partition.records)))
    assert all(batch.validate_crc() for batch in batches)
    return [record for batch in batches if not batch.is_control_batch for record in batch]


def values(partition):
    return [record.value for record in records(partition)]


class WireCase(Case):
    """Each test has a connection, and a topic of three partitions."""

    def setUp(self):
        super().setUp()
        self.broker = self.wire()
        geminga("topic", "create", self.topic, "--partitions", "3")

    def produce_request(self, batches, acks=-1, **fields):
        """`batches` is by partition."""
        topic = ProduceRequest.TopicProduceData
        data = [topic.PartitionProduceData(index=index, records=it) for index, it in batches.items()]
        topics = [topic(name=self.topic, partition_data=data)]
        return ProduceRequest(
            **{"transactional_id": None} | fields, acks=acks, timeout_ms=30_000, topic_data=topics
        )

    def produced(self, sent):
        """The code and the offset of a request for one partition."""
        [partition] = self.broker.receive(sent).responses[0].partition_responses
        return partition.error_code, partition.base_offset

    def produce(self, batch, partition=0, version=7, **fields):
        return self.produced(self.broker.send(self.produce_request({partition: batch}, **fields), version))

    def fetch_request(self, offsets, partition_max_bytes=1 << 20, **fields):
        """`offsets` is by partition."""
        topic = FetchRequest.FetchTopic
        partitions = [
            topic.FetchPartition(
                partition=index, fetch_offset=offset, partition_max_bytes=partition_max_bytes
            )
            for index, offset in offsets.items()
        ]
        fields = {"max_wait_ms": 0, "min_bytes": 1, "forgotten_topics_data": []} | fields
        return FetchRequest(topics=[topic(topic=self.topic, partitions=partitions)], **fields)

    def fetch(self, offsets, version=11, **fields):
        return self.broker.call(self.fetch_request(offsets, **fields), version).responses[0].partitions

    def list_offset(self, time, version=5):
        """The code, the offset and the timestamp in partition 0."""
        topic = ListOffsetsRequest.ListOffsetsTopic
        wanted = topic(
            name=self.topic, partitions=[topic.ListOffsetsPartition(partition_index=0, timestamp=time)]
        )
        [found] = (
            self.broker.call(ListOffsetsRequest(replica_id=-1, topics=[wanted]), version).topics[0].partitions
        )
        return found.error_code, found.offset, found.timestamp

    def delete_records(self, offset):
        topic = DeleteRecordsRequest.DeleteRecordsTopic
        asked = topic(
            name=self.topic, partitions=[topic.DeleteRecordsPartition(partition_index=0, offset=offset)]
        )
        [done] = self.broker.call(DeleteRecordsRequest(topics=[asked]), 1).topics[0].partitions
        self.assertEqual(done.error_code, 0)
