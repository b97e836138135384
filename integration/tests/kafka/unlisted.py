"""Versions that ApiVersions does not list, against Kafka's own schemas.

sarama before 1.46 picks them by its `Version` setting alone: see NewMetadataRequest in metadata_request.go,
NewOffsetFetchRequest in offset_fetch_request.go, initProducerId in transaction_manager.go and
ListConsumerGroups in admin.go.
"""

import uuid

from frames import WireCase
from groups_wire import commit, fetch
from kafka.protocol.admin import ListGroupsRequest
from kafka.protocol.metadata import MetadataRequest
from kafka.protocol.producer import InitProducerIdRequest


class Unlisted(WireCase):
    def test_metadata(self):
        def described(topics, version):
            reply = self.broker.call(MetadataRequest(topics=topics), version)
            [topic] = [it for it in reply.topics if it.name == self.topic]
            partitions = [(it.partition_index, it.leader_id, it.isr_nodes) for it in topic.partitions]
            return [(it.node_id, it.host, it.port) for it in reply.brokers], reply.cluster_id, partitions

        named = [MetadataRequest.MetadataRequestTopic(name=self.topic, topic_id=uuid.UUID(int=0))]
        for version in (9, 10):
            for topics in (named, None):
                self.assertEqual(described(topics, version), described(named, 8))

    def test_offset_fetch(self):
        # Long enough that its length takes two bytes.
        note = "n" * 200
        self.assertEqual(commit(self.broker, "g", self.topic, {0: 5}, metadata=note), {0: 0})
        for version in (6, 7):
            committed = {(self.topic, 0): (5, note, 0)}
            self.assertEqual(fetch(self.broker, "g", version=version), committed)
            self.assertEqual(
                fetch(self.broker, "g", self.topic, (0, 1), version),
                committed | {(self.topic, 1): (-1, "", 0)},
            )

    def test_init_producer_id(self):
        for version in (2, 3, 4):
            given = self.broker.call(InitProducerIdRequest(transactional_id=None), version)
            self.assertEqual((given.error_code, given.producer_epoch, given.producer_id >= 0), (0, 0, True))

    def test_list_groups(self):
        def listed(version, states=()):
            reply = self.broker.call(ListGroupsRequest(states_filter=list(states)), version)
            return [(it.protocol_type, it.group_state) for it in reply.groups if it.group_id == "listed"]

        commit(self.broker, "listed", self.topic, {0: 0})
        self.assertEqual(listed(3), [("consumer", "")])
        empty = [("consumer", "Empty")]
        self.assertEqual([listed(4, it) for it in ([], ["empty"], ["Stable"])], [empty, empty, []])
