"""Every version of every API that is advertised, against Kafka's own schemas."""

import os

from kafka.protocol.metadata import ApiVersionsRequest, MetadataRequest
from support import Case, geminga


class Versions(Case):
    def setUp(self):
        super().setUp()
        self.broker = self.wire()

    def versions(self, kind):
        served = self.broker.call(ApiVersionsRequest(), 0).api_keys
        [api] = [api for api in served if api.api_key == kind.API_KEY]
        return range(api.min_version, api.max_version + 1)

    def test_api_versions(self):
        request = ApiVersionsRequest(client_software_name="wire", client_software_version="1")
        replies = [self.broker.call(request, version) for version in self.versions(ApiVersionsRequest)]
        tables = [
            [(api.api_key, api.min_version, api.max_version) for api in reply.api_keys] for reply in replies
        ]
        self.assertEqual(tables, tables[:1] * 4)
        kind, _, correlation = self.broker.send(request, 4)
        reply = self.broker.receive((kind, 0, correlation))
        self.assertEqual((reply.error_code, [api.max_version for api in reply.api_keys]), (35, [3]))

    def test_metadata(self):
        geminga("topic", "create", self.topic, "--partitions", "3")
        wanted = [MetadataRequest.MetadataRequestTopic(name=name) for name in (self.topic, "~bad")]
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
