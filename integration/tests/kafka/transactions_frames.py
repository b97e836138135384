"""A transactional producer that makes each request by hand."""

from frames import WireCase, batch, repacked, values
from kafka.protocol import admin, producer
from kafka.protocol.consumer import ListOffsetsRequest, OffsetFetchRequest
from kafka.record.memory_records import MemoryRecords
from support import eventually

COMMIT, ABORT = True, False
TRANSACTIONAL = 0x10


class Transactor:
    """Follows the classic scheme, or with `second` KIP-890's second version. Calls return error codes."""

    def __init__(self, wire, name, topic, second=False):
        self.wire, self.name, self.topic, self.second = wire, name, topic, second
        self.id, self.epoch, self.sequences = -1, -1, {}

    def twin(self, wire=None):
        """Makes the requests that this one would make now, however late."""
        twin = Transactor(wire or self.wire, self.name, self.topic, self.second)
        twin.id, twin.epoch, twin.sequences = self.id, self.epoch, dict(self.sequences)
        return twin

    def who(self):
        return {"transactional_id": self.name, "producer_id": self.id, "producer_epoch": self.epoch}

    def adopt(self, reply):
        if not reply.error_code:
            self.id, self.epoch, self.sequences = reply.producer_id, reply.producer_epoch, {}
        return reply.error_code

    def init(self, timeout_ms=60_000, version=4):
        request = producer.InitProducerIdRequest(**self.who(), transaction_timeout_ms=timeout_ms)
        return self.adopt(self.wire.call(request, version))

    def add(self, *partitions, version=3):
        kind = producer.AddPartitionsToTxnRequest
        who = {f"v3_and_below_{name}": value for name, value in self.who().items()}
        topics = [kind.AddPartitionsToTxnTopic(name=self.topic, partitions=list(partitions))]
        [added] = self.wire.call(
            kind(**who, v3_and_below_topics=topics), version
        ).results_by_topic_v3_and_below
        return [it.partition_error_code for it in added.results_by_partition]

    def produce_request(self, values, partition=0, keys=None):
        sequence = self.sequences.get(partition, 0)
        records = repacked(batch(values, self.id, self.epoch, sequence, keys=keys), TRANSACTIONAL)
        topic = producer.ProduceRequest.TopicProduceData
        data = [
            topic(
                name=self.topic, partition_data=[topic.PartitionProduceData(index=partition, records=records)]
            )
        ]
        return producer.ProduceRequest(
            transactional_id=self.name, acks=-1, timeout_ms=30_000, topic_data=data
        )

    def produce(self, *values, partition=0, version=None, keys=None):
        request = self.produce_request(values, partition, keys)
        [written] = (
            self.wire.call(request, version or (12 if self.second else 9)).responses[0].partition_responses
        )
        if not written.error_code:
            self.sequences[partition] = self.sequences.get(partition, 0) + len(values)
        return written.error_code

    def add_offsets(self, group, version=3):
        return self.wire.call(
            producer.AddOffsetsToTxnRequest(**self.who(), group_id=group), version
        ).error_code

    def commit_offset(self, group, offset, version=None, **member):
        """In partition 0."""
        topic = producer.TxnOffsetCommitRequest.TxnOffsetCommitRequestTopic
        partition = topic.TxnOffsetCommitRequestPartition(
            partition_index=0, committed_offset=offset, committed_metadata=""
        )
        topics = [topic(name=self.topic, partitions=[partition])]
        request = producer.TxnOffsetCommitRequest(**self.who(), **member, group_id=group, topics=topics)
        version = (5 if self.second else 3) if version is None else version
        return self.wire.call(request, version).topics[0].partitions[0].error_code

    def end_request(self, outcome):
        return producer.EndTxnRequest(**self.who(), committed=outcome)

    def end(self, outcome, version=3):
        if self.second:
            return self.adopt(self.wire.call(self.end_request(outcome), 5))
        return self.wire.call(self.end_request(outcome), version).error_code

    def write(self, *values, partition=0, keys=None):
        """Adds the partition if it has to, and produces. Neither may be refused."""
        codes = [] if self.second else self.add(partition)
        codes.append(self.produce(*values, partition=partition, keys=keys))
        assert not any(codes), codes

    def stage(self, group, offset):
        """Likewise for a group's offset."""
        codes = [] if self.second else [self.add_offsets(group)]
        codes.append(self.commit_offset(group, offset))
        assert not any(codes), codes

    def describe(self):
        [found] = self.wire.call(
            admin.DescribeTransactionsRequest(transactional_ids=[self.name]), 0
        ).transaction_states
        return found

    def wait_for(self, outcome):
        state = "CompleteCommit" if outcome else "CompleteAbort"
        eventually(f"{self.name} was in {state}", lambda: self.describe().transaction_state == state)

    def finish(self, outcome):
        """Ends the transaction, and waits until its partitions know."""
        code = self.end(outcome)
        assert code == 0, code
        self.wait_for(outcome)

    def force(self, outcome):
        """WriteTxnMarkers for partition 0, as Kafka's tool sends it."""
        marker = producer.WriteTxnMarkersRequest.WritableTxnMarker
        topics = [marker.WritableTxnMarkerTopic(name=self.topic, partition_indexes=[0])]
        asked = marker(
            producer_id=self.id,
            producer_epoch=self.epoch,
            transaction_result=outcome,
            topics=topics,
            coordinator_epoch=0,
        )
        reply = self.wire.call(producer.WriteTxnMarkersRequest(markers=[asked]), 1)
        return reply.markers[0].topics[0].partitions[0].error_code


def position(wire, group, topic, stable=True):
    """The code and the group's offset in partition 0."""
    topics = [OffsetFetchRequest.OffsetFetchRequestTopic(name=topic, partition_indexes=[0])]
    [found] = (
        wire.call(OffsetFetchRequest(group_id=group, topics=topics, require_stable=stable), 7)
        .topics[0]
        .partitions
    )
    return found.error_code, found.committed_offset


class TransactionCase(WireCase):
    def transactor(self, suffix="", second=False, timeout_ms=60_000):
        made = Transactor(self.wire(), self.topic + suffix, self.topic, second)
        self.assertEqual(made.init(timeout_ms), 0)
        return made

    def stored(self, partition=0, committed=True):
        """The values that fetches get from a partition, up to the end that they are told of."""
        got, offset = [], 0
        while True:
            [found] = self.fetch({partition: offset}, isolation_level=int(committed))
            self.assertEqual((found.error_code, found.aborted_transactions or []), (0, []))
            if offset == (found.last_stable_offset if committed else found.high_watermark):
                return got
            batches = list(MemoryRecords(bytes(found.records)))
            self.assertTrue(batches, f"a consumer would be stuck at {offset}")
            got += values(found)
            offset = batches[-1].base_offset + batches[-1].last_offset_delta + 1

    def ends(self):
        """The stable offset and the high watermark of partition 0, by ListOffsets."""
        topic = ListOffsetsRequest.ListOffsetsTopic
        topics = [
            topic(name=self.topic, partitions=[topic.ListOffsetsPartition(partition_index=0, timestamp=-1)])
        ]
        requests = [
            ListOffsetsRequest(replica_id=-1, isolation_level=level, topics=topics) for level in (1, 0)
        ]
        return tuple(self.broker.call(it, 5).topics[0].partitions[0].offset for it in requests)

    def position(self, stable=True):
        """Of the group that has the topic's name."""
        return position(self.broker, self.topic, self.topic, stable)
