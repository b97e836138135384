"""Every version of every API that is advertised, against Kafka's own schemas."""

import os
import struct
import uuid

from frames import WireCase, batch, values
from groups_wire import commit, fetch, join_request
from kafka.protocol import admin, consumer
from kafka.protocol.consumer import FetchRequest, ListOffsetsRequest
from kafka.protocol.metadata import (
    ApiVersionsRequest,
    ApiVersionsResponse,
    FindCoordinatorRequest,
    MetadataRequest,
)
from kafka.protocol.producer import InitProducerIdRequest, ProduceRequest
from support import geminga, report

TOPIC, BROKER = 2, 4
NO_ID = uuid.UUID(int=0)


class Versions(WireCase):
    def versions(self, kind, oldest=0):
        """`oldest` leaves out those that Kafka 4's schemas no longer have."""
        served = self.broker.call(ApiVersionsRequest(), 0).api_keys
        [api] = [api for api in served if api.api_key == kind.API_KEY]
        return range(max(api.min_version, oldest), api.max_version + 1)

    def test_api_versions(self):
        request = ApiVersionsRequest(client_software_name="wire", client_software_version="1")
        replies = [self.broker.call(request, version) for version in self.versions(ApiVersionsRequest)]
        tables = [
            [(api.api_key, api.min_version, api.max_version) for api in reply.api_keys] for reply in replies
        ]
        self.assertEqual(tables, tables[:1] * 5)
        # A header of version 99, with correlation id 77 and no client id.
        self.broker.socket.sendall(struct.pack(">ihhih", 10, 18, 99, 77, -1))
        reply = self.broker.receive((ApiVersionsResponse, 0, 77))
        self.assertEqual((reply.error_code, [api.max_version for api in reply.api_keys]), (35, [4]))

    def test_metadata(self):
        wanted = [
            MetadataRequest.MetadataRequestTopic(name=name, topic_id=NO_ID) for name in (self.topic, "~bad")
        ]
        for version in self.versions(MetadataRequest):
            reply = self.broker.call(MetadataRequest(topics=wanted), version)
            [broker], [topic, bad] = reply.brokers, reply.topics
            self.assertEqual(f"{broker.host}:{broker.port}", os.environ["KAFKA_URL"])
            self.assertEqual(reply.controller_id, broker.node_id if version else -1)
            self.assertEqual((topic.error_code, bad.error_code), (0, 17))
            self.assertEqual(
                [(p.partition_index, p.leader_id, p.replica_nodes, p.isr_nodes) for p in topic.partitions],
                [(index, broker.node_id, [broker.node_id], [broker.node_id]) for index in range(3)],
            )
            everything = self.broker.call(MetadataRequest(topics=None), version)
            self.assertIn(self.topic, [topic.name for topic in everything.topics])

    def described(self, name=None, topic_id=NO_ID):
        wanted = [MetadataRequest.MetadataRequestTopic(name=name, topic_id=topic_id)]
        [topic] = self.broker.call(MetadataRequest(topics=wanted, allow_auto_topic_creation=False), 12).topics
        return topic.error_code, topic.name, topic.topic_id

    def test_a_topic_id_names_one_incarnation(self):
        _, _, first = self.described(self.topic)
        self.assertEqual(self.described(topic_id=first), (0, self.topic, first))
        geminga("topic", "delete", self.topic, "--json")
        geminga("topic", "create", self.topic)
        _, _, second = self.described(self.topic)
        self.assertEqual(self.described(topic_id=first), (100, None, first))

        def delete(topic_id):
            wanted = [admin.DeleteTopicsRequest.DeleteTopicState(name=None, topic_id=topic_id)]
            [done] = self.broker.call(admin.DeleteTopicsRequest(topics=wanted), 6).responses
            return done.error_code, done.name

        self.assertEqual([delete(it) for it in (first, second)], [(100, None), (0, self.topic)])
        self.assertEqual(self.described(self.topic)[0], 3)

    def test_produce(self):
        for version in self.versions(ProduceRequest):
            # The first three are listed only because old clients look for them.
            expected = (0, 2 * (version - 3)) if version >= 3 else (35, -1)
            self.assertEqual(self.produce(batch([b"a", b"b"]), version=version), expected)

    def test_fetch(self):
        self.produce(batch([b"a", b"b"]))
        for version in self.versions(FetchRequest):
            found = self.fetch({0: 1, 1: 0, 2: 1, 3: 0}, version)
            self.assertEqual(
                [(it.error_code, it.high_watermark, it.last_stable_offset, values(it)) for it in found],
                [(0, 2, 2, [b"a", b"b"]), (0, 0, 0, []), (1, -1, -1, []), (3, -1, -1, [])],
            )
            self.assertEqual(found[0].log_start_offset, 0 if version >= 5 else -1)
        reply = self.broker.call(self.fetch_request({0: 0}, session_id=5, session_epoch=1), 11)
        self.assertEqual((reply.error_code, reply.responses), (70, []))

    def test_list_offsets(self):
        self.produce(batch([b"a", b"b"], times=[10, 20]))
        for version in self.versions(ListOffsetsRequest):
            found = [self.list_offset(time, version) for time in (-2, -1, 11, 21)]
            self.assertEqual(found, [(0, 0, -1), (0, 2, -1), (0, 1, 20), (0, -1, -1)])

    def test_init_producer_id(self):
        ids = set()
        for version in self.versions(InitProducerIdRequest):
            given = self.broker.call(InitProducerIdRequest(transactional_id=None), version)
            self.assertEqual((given.error_code, given.producer_epoch, given.producer_id >= 0), (0, 0, True))
            ids.add(given.producer_id)
            named = InitProducerIdRequest(transactional_id="t", transaction_timeout_ms=1000)
            given = self.broker.call(named, version)
            self.assertEqual((given.error_code, given.producer_epoch), (0, version))
        self.assertEqual(len(ids), 6)

    def test_create_and_delete_topics(self):
        new = admin.CreateTopicsRequest.CreatableTopic
        pairs = zip(
            self.versions(admin.CreateTopicsRequest, 2),
            self.versions(admin.DeleteTopicsRequest, 1),
            strict=True,
        )
        for creating, deleting in pairs:
            configs = [new.CreatableTopicConfig(name="retention.ms", value="5")]
            fields = {"num_partitions": 2, "replication_factor": 1, "assignments": [], "configs": configs}
            topics = [new(name=name, **fields) for name in ("made", self.topic, "twice", "twice")]
            reply = self.broker.call(admin.CreateTopicsRequest(topics=topics), creating)
            self.assertEqual(
                {it.name: it.error_code for it in reply.topics}, {"made": 0, self.topic: 36, "twice": 42}
            )
            made = report("topic", "describe", "made")
            self.assertEqual((made["partitions"], made["policies"]), (2, {"replicas": 1, "retention_ms": 5}))
            if creating >= 5:
                told = reply.topics[0]
                [config] = [it for it in told.configs if it.name == "retention.ms"]
                self.assertEqual((told.num_partitions, told.replication_factor, config.value), (2, 1, "5"))
            if creating >= 7:
                self.assertEqual(told.topic_id, self.described("made")[2])
            names = ["made", "twice"]
            states = [admin.DeleteTopicsRequest.DeleteTopicState(name=it, topic_id=NO_ID) for it in names]
            reply = self.broker.call(admin.DeleteTopicsRequest(topic_names=names, topics=states), deleting)
            self.assertEqual(
                [(it.name, it.error_code) for it in reply.responses], [("made", 0), ("twice", 3)]
            )

    def test_create_partitions(self):
        for version in self.versions(admin.CreatePartitionsRequest):
            more = admin.CreatePartitionsRequest.CreatePartitionsTopic(
                name=self.topic, count=4 + version, assignments=None
            )
            replies = [
                self.broker.call(admin.CreatePartitionsRequest(topics=[more]), version) for _ in range(2)
            ]
            self.assertEqual([reply.results[0].error_code for reply in replies], [0, 37])

    def test_delete_records(self):
        self.produce(batch([b"a", b"b", b"c", b"d"]))
        topic = admin.DeleteRecordsRequest.DeleteRecordsTopic
        for version in self.versions(admin.DeleteRecordsRequest):
            asked = [
                topic.DeleteRecordsPartition(partition_index=index, offset=version + 1) for index in (0, 1)
            ]
            request = admin.DeleteRecordsRequest(topics=[topic(name=self.topic, partitions=asked)])
            found = self.broker.call(request, version).topics[0].partitions
            self.assertEqual([(it.error_code, it.low_watermark) for it in found], [(0, version + 1), (1, -1)])

    def configs(self, kind, name, version=2):
        wanted = admin.DescribeConfigsRequest.DescribeConfigsResource(
            resource_type=kind, resource_name=name, configuration_keys=None
        )
        request = admin.DescribeConfigsRequest(resources=[wanted], include_synonyms=True)
        [found] = self.broker.call(request, version).results
        self.assertEqual((found.error_code, found.resource_type, found.resource_name), (0, kind, name))
        self.assertTrue(all(it.synonyms[0].value == it.value for it in found.configs))
        return {it.name: (it.value, it.config_source, it.read_only) for it in found.configs}

    def test_describe_configs(self):
        node = self.broker.call(MetadataRequest(topics=[]), 1).controller_id
        for version in self.versions(admin.DescribeConfigsRequest, 1):
            self.assertEqual(
                self.configs(TOPIC, self.topic, version)["retention.ms"], ("604800000", 5, False)
            )
            self.assertEqual(self.configs(BROKER, str(node), version)["num.partitions"], ("1", 5, True))

    def test_alter_configs(self):
        for kind in (admin.AlterConfigsRequest, admin.IncrementalAlterConfigsRequest):
            for version in self.versions(kind):
                resource, value = kind.AlterConfigsResource, f"{kind.API_KEY}{version}"
                configs = [resource.AlterableConfig(name="segment.ms", value=value)]
                resources = [
                    resource(resource_type=it, resource_name=self.topic, configs=configs)
                    for it in (TOPIC, BROKER)
                ]
                reply = self.broker.call(kind(resources=resources), version)
                self.assertEqual([it.error_code for it in reply.responses], [0, 42])
                self.assertEqual(self.configs(TOPIC, self.topic)["segment.ms"], (value, 1, False))

    def test_find_coordinators(self):
        node = self.broker.call(MetadataRequest(topics=[]), 1).controller_id
        for version in self.versions(FindCoordinatorRequest, 4):
            found = self.broker.call(FindCoordinatorRequest(coordinator_keys=["a", ""]), version).coordinators
            self.assertEqual(
                [(it.key, it.error_code, it.node_id) for it in found], [("a", 0, node), ("", 24, -1)]
            )

    def test_a_member_in_flexible_versions(self):
        joined = self.broker.call(join_request(self.topic, instance="a"), 9)
        self.assertEqual(
            (joined.error_code, joined.protocol_type, joined.protocol_name), (0, "custom", "even")
        )
        who = {"group_id": self.topic, "generation_id": 1, "member_id": joined.member_id}
        share = consumer.SyncGroupRequest.SyncGroupRequestAssignment(
            member_id=joined.member_id, assignment=b"x"
        )
        synced = self.broker.call(consumer.SyncGroupRequest(assignments=[share], **who), 5)
        self.assertEqual((synced.error_code, synced.assignment), (0, b"x"))
        self.assertEqual(self.broker.call(consumer.HeartbeatRequest(**who), 4).error_code, 0)
        [group] = self.broker.call(admin.DescribeGroupsRequest(groups=[self.topic]), 5).groups
        self.assertEqual([it.member_assignment for it in group.members], [b"x"])
        leaving = consumer.LeaveGroupRequest.MemberIdentity(
            member_id="", group_instance_id="a", reason="done"
        )
        left = self.broker.call(consumer.LeaveGroupRequest(group_id=self.topic, members=[leaving]), 5)
        self.assertEqual([it.error_code for it in (left, *left.members)], [0, 0])

    def test_commits_in_flexible_versions(self):
        # Long enough that its length takes two bytes.
        note = "n" * 200
        self.assertEqual(commit(self.broker, "g", self.topic, {0: 5}, 8, metadata=note), {0: 0})
        for version in (6, 7):
            committed = {(self.topic, 0): (5, note, 0)}
            self.assertEqual(fetch(self.broker, "g", version=version), committed)
            self.assertEqual(
                fetch(self.broker, "g", self.topic, (0, 1), version),
                committed | {(self.topic, 1): (-1, "", 0)},
            )
        kind = consumer.OffsetFetchRequest
        wanted = [kind.OffsetFetchRequestGroup(group_id=name, topics=None) for name in ("g", "other", "")]
        found = [
            (group.error_code, [it.committed_offset for topic in group.topics for it in topic.partitions])
            for group in self.broker.call(kind(groups=wanted), 8).groups
        ]
        self.assertEqual(found, [(0, [5]), (0, []), (24, [])])

    def test_list_groups(self):
        def listed(version, states=()):
            reply = self.broker.call(admin.ListGroupsRequest(states_filter=list(states)), version)
            return [(it.protocol_type, it.group_state) for it in reply.groups if it.group_id == "listed"]

        commit(self.broker, "listed", self.topic, {0: 0})
        self.assertEqual(listed(3), [("consumer", "")])
        empty = [("consumer", "Empty")]
        self.assertEqual([listed(4, it) for it in ([], ["empty"], ["Stable"])], [empty, empty, []])
