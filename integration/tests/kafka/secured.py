"""Signing in and rights, on a node that admits nobody anonymous."""

import os
import struct

import confluent_kafka as ck
import kafka
from frames import WireCase, batch
from kafka.protocol import admin, consumer, sasl
from kafka.protocol.metadata import ApiVersionsRequest, FindCoordinatorRequest, MetadataRequest
from kafka.protocol.producer import InitProducerIdRequest
from share_frames import call as share_call
from support import PATIENCE_S, geminga, kcat
from transactions_frames import ABORT, COMMIT, Transactor

TLS_URL, KEYS = os.environ["KAFKA_TLS_URL"], os.environ["KEYS"]
TLS = {"bootstrap_servers": TLS_URL, "ssl_ca_location": f"{KEYS}/ca.pem"}


def token(role):
    return os.environ[f"TOKEN_{role}"]


def password(role):
    return os.environ[f"PASSWORD_{role}"]


def plain(user, secret, protocol="SASL_SSL"):
    over = TLS if protocol == "SASL_SSL" else {}
    return over | {
        "security_protocol": protocol,
        "sasl_mechanism": "PLAIN",
        "sasl_username": user,
        "sasl_password": secret,
    }


def certificate(role):
    return {"ssl_certificate_location": f"{KEYS}/{role}.pem", "ssl_key_location": f"{KEYS}/{role}.key"}


class Secured(WireCase):
    def sign_in(self, user, secret, version=1):
        """Replaces the connection, and returns the reply."""
        self.broker = self.wire()
        self.assertEqual(self.broker.call(sasl.SaslHandshakeRequest(mechanism="PLAIN"), 1).error_code, 0)
        return self.broker.call(
            sasl.SaslAuthenticateRequest(auth_bytes=f"\0{user}\0{secret}".encode()), version
        )

    def test_every_way_in(self):
        ways = [
            plain("writer", password("writer")),
            plain("token", token("writer"), "SASL_PLAINTEXT"),
            TLS | {"security_protocol": "SSL"} | certificate("writer"),
        ]
        for way in ways:
            self.send([b"librdkafka"], self.producer(enable_idempotence=True, **way))
        flags = [
            f"-X{name.replace('_', '.')}={value}"
            for name, value in plain("writer", password("writer")).items()
        ]
        kcat("-P", "-t", self.topic, *flags[1:], stdin=b"kcat", url=TLS_URL)
        producer = kafka.KafkaProducer(
            bootstrap_servers=TLS_URL,
            security_protocol="SASL_SSL",
            ssl_cafile=f"{KEYS}/ca.pem",
            sasl_mechanism="PLAIN",
            sasl_plain_username="writer",
            sasl_plain_password=password("writer"),
        )
        self.addCleanup(producer.close)
        producer.send(self.topic, b"python").get(PATIENCE_S)

        member = self.consumer(**plain("reader", password("reader")))
        member.subscribe([self.topic])
        self.assertCountEqual(
            [it.value() for it in self.receive(member, 5)], [b"librdkafka"] * 3 + [b"kcat", b"python"]
        )
        [broker] = member.list_topics(timeout=PATIENCE_S).brokers.values()
        self.assertEqual(f"{broker.host}:{broker.port}", TLS_URL)

    def test_the_user_name_chooses_the_namespace(self):
        geminga("namespace", "create", "public/other")
        ways = [
            plain("public/other/owner", password("owner")),
            plain("public/other", token("owner")),
            plain("public/other", "-") | certificate("owner"),
        ]
        for way in ways:
            self.send([b"a"], self.producer(**way))
        self.assertEqual(
            (geminga("read", f"public/other/{self.topic}"), geminga("read", self.topic)), (b"a\n" * 3, b"")
        )
        with self.assertRaisesRegex(AssertionError, "TOPIC_AUTHORIZATION_FAILED"):
            self.send([b"a"], self.producer(**plain("public/other", token("writer")), log_level=0))

    def test_strangers_are_turned_away(self):
        for version in (0, 1):
            self.assertEqual(self.sign_in("writer", "wrong", version).error_code, 58)
            self.assertIsNone(self.broker.frame())
        for request, version in (
            (MetadataRequest(topics=None), 1),
            (sasl.SaslAuthenticateRequest(auth_bytes=b""), 1),
        ):
            wire = self.wire()
            self.assertEqual(wire.call(ApiVersionsRequest(), 0).error_code, 0)
            refused = wire.call(sasl.SaslHandshakeRequest(mechanism="GSSAPI"), 1)
            self.assertEqual((refused.error_code, refused.mechanisms), (33, ["PLAIN"]))
            wire.send(request, version)
            self.assertIsNone(wire.frame())
        wire = self.wire()
        wire.socket.sendall(struct.pack(">ih", 1 << 20, ApiVersionsRequest.API_KEY))
        self.assertIsNone(wire.frame())
        self.assertRaises(
            ck.KafkaException, self.admin(**plain("writer", "wrong"), log_level=0).list_topics, timeout=1
        )

    def test_the_first_handshake_is_followed_by_a_bare_frame(self):
        self.broker.call(sasl.SaslHandshakeRequest(mechanism="PLAIN"), 0)
        message = f"\0token\0{token('writer')}".encode()
        self.broker.socket.sendall(struct.pack(">i", len(message)) + message)
        self.assertEqual(self.broker.frame(), b"")
        self.assertEqual(self.produce(batch([bytes(100_000)])), (0, 0))
        self.assertEqual(self.broker.call(sasl.SaslHandshakeRequest(mechanism="PLAIN"), 1).error_code, 34)

    def test_a_right_that_is_revoked_closes_the_connection(self):
        geminga("namespace", "create", "public/lent")
        geminga("role", "grant", "reader", "public/lent", "--rights", "produce")
        geminga("topic", "create", f"public/lent/{self.topic}")
        self.sign_in("public/lent", token("reader"))
        self.assertEqual(self.produce(batch([b"a"])), (0, 0))
        geminga("role", "revoke", "reader", "public/lent")
        self.assertIsNone(self.broker.frame())

    def codes(self):
        """The code of a request of each API. With the right, each is harmless."""
        call, topic = self.broker.call, self.topic
        group = {"group_id": "g", "generation_id": 1, "member_id": "nobody"}
        new, more = (
            admin.CreateTopicsRequest.CreatableTopic,
            admin.CreatePartitionsRequest.CreatePartitionsTopic,
        )
        cut, commit = (
            admin.DeleteRecordsRequest.DeleteRecordsTopic,
            consumer.OffsetCommitRequest.OffsetCommitRequestTopic,
        )
        resource = {"resource_type": 2, "resource_name": topic}
        described = admin.DescribeConfigsRequest.DescribeConfigsResource(**resource, configuration_keys=None)
        to_cut = cut(name=topic, partitions=[cut.DeleteRecordsPartition(partition_index=0, offset=0)])
        to_commit = commit(name=topic, partitions=[commit.OffsetCommitRequestPartition(partition_index=0)])

        check = consumer.OffsetForLeaderEpochRequest.OffsetForLeaderTopic
        to_check = check(topic=topic, partitions=[check.OffsetForLeaderPartition(partition=0)])
        to_list = admin.DescribeProducersRequest.TopicRequest(name=topic, partition_indexes=[0])

        def alter(kind):
            return call(kind(resources=[kind.AlterConfigsResource(**resource, configs=[])]), 0).responses[0]

        codes = {
            "describe": [
                call(MetadataRequest(topics=[MetadataRequest.MetadataRequestTopic(name=topic)]), 8).topics[0],
                call(admin.DescribeConfigsRequest(resources=[described]), 2).results[0],
                self.list_offset(-1)[0],
                call(consumer.OffsetForLeaderEpochRequest(topics=[to_check]), 4).topics[0].partitions[0],
                call(admin.DescribeLogDirsRequest(topics=[]), 4),
                call(admin.ListPartitionReassignmentsRequest(topics=None), 0),
            ],
            "produce": [
                self.produce(batch([b"a"]))[0],
                call(InitProducerIdRequest(transactional_id=None), 1),
            ],
            "consume": [
                self.fetch({0: 0})[0],
                self.list_offset(0)[0],
                self.list_offset(-3, 7)[0],
                call(admin.DescribeProducersRequest(topics=[to_list]), 0).topics[0].partitions[0],
                call(FindCoordinatorRequest(key="g"), 2),
                call(consumer.JoinGroupRequest(group_id="g", protocols=[]), 5),
                call(consumer.SyncGroupRequest(**group, assignments=[]), 3),
                call(consumer.HeartbeatRequest(**group), 3),
                call(consumer.LeaveGroupRequest(group_id="g", member_id="nobody"), 2),
                call(consumer.OffsetCommitRequest(group_id="g", topics=[to_commit]), 7)
                .topics[0]
                .partitions[0],
                call(consumer.OffsetFetchRequest(group_id="g", topics=None), 5),
                call(admin.DescribeGroupsRequest(groups=["g"]), 3).groups[0],
                call(admin.DeleteGroupsRequest(groups_names=["none"]), 1).results[0],
            ],
            "admin": [
                call(
                    admin.CreateTopicsRequest(topics=[new(name=topic, assignments=[], configs=[])]), 4
                ).topics[0],
                call(
                    admin.CreatePartitionsRequest(topics=[more(name=topic, count=1, assignments=None)]), 1
                ).results[0],
                call(admin.DeleteTopicsRequest(topic_names=["none"]), 3).responses[0],
                call(admin.DeleteRecordsRequest(topics=[to_cut]), 1).topics[0].partitions[0],
                alter(admin.AlterConfigsRequest),
                alter(admin.IncrementalAlterConfigsRequest),
                call(admin.AlterPartitionReassignmentsRequest(topics=[]), 0),
                call(admin.ElectLeadersRequest(election_type=0, topic_partitions=None), 2),
            ],
        }
        return {right: [getattr(it, "error_code", it) for it in found] for right, found in codes.items()}

    def test_share_groups_and_group_configs_need_their_rights(self):
        resource = {"resource_type": 32, "resource_name": "shared"}
        described = admin.DescribeConfigsRequest.DescribeConfigsResource(**resource, configuration_keys=None)
        edited = admin.IncrementalAlterConfigsRequest.AlterConfigsResource(**resource, configs=[])
        for role, allowed in [("keeper", 9), ("reader", 8), ("writer", 1), ("stranger", 0)]:
            self.sign_in("token", token(role))
            wire, session = self.broker, ("shared", "member", 1)
            codes = [
                wire.call(admin.DescribeConfigsRequest(resources=[described]), 4).results[0].error_code,
                share_call(wire, "heartbeat", *session, None, None).code,
                share_call(wire, "describe", ["shared"], 0).groups[0].code,
                share_call(wire, "fetch", *session, *[0] * 7, [], []).code,
                share_call(wire, "acknowledge", *session, 0, []).code,
                share_call(wire, "offsets", [("shared", None)]).groups[0].code,
                share_call(wire, "alter", "shared", []).code,
                share_call(wire, "delete", "shared", []).code,
                wire.call(admin.IncrementalAlterConfigsRequest(resources=[edited]), 1)
                .responses[0]
                .error_code,
            ]
            self.assertEqual(codes, [0, 25, 69, 122, 122, 0, 0, 69, 0][:allowed] + [30] * (9 - allowed), role)

    def test_transactions_need_their_rights(self):
        for role, expected in [
            ("keeper", [0, 0, 0, 0, 0, 0, 0, 0, 0, 0]),
            ("writer", [0, 0, 0, 30, 30, 0, 0, 0, 0, 31]),
            ("reader", [53, 53, 29, 53, 53, 53, 0, 0, 0, 31]),
            ("stranger", [53, 53, 29, 53, 30, 53, 53, 53, 53, 31]),
        ]:
            self.sign_in("token", token(role))
            one = Transactor(self.broker, self.topic, self.topic)
            codes = [one.init(), *one.add(0)]
            # Without a lease, its batch would be refused as malformed.
            one.id, one.epoch = max(one.id, 0), max(one.epoch, 0)
            codes += [
                one.produce(b"a"),
                one.add_offsets("g"),
                one.commit_offset("g", 1),
                one.end(COMMIT),
                self.broker.call(FindCoordinatorRequest(key=self.topic, key_type=1), 2).error_code,
                one.describe().error_code,
                self.broker.call(
                    admin.ListTransactionsRequest(state_filters=[], producer_id_filters=[]), 0
                ).error_code,
                one.force(ABORT),
            ]
            self.assertEqual(codes, expected, role)

    def test_a_transactional_id_is_its_own_in_each_namespace(self):
        geminga("namespace", "create", "public/apart")
        geminga("topic", "create", f"public/apart/{self.topic}")
        producers = []
        for namespace in ("public/default", "public/apart"):
            self.sign_in(namespace, token("root"))
            one = Transactor(self.broker, self.topic, self.topic)
            self.assertEqual((one.init(), one.epoch), (0, 0))
            one.write(namespace.encode())
            producers.append((namespace, one))
        for namespace, one in producers:
            one.finish(COMMIT)
            self.assertEqual(geminga("read", f"{namespace}/{self.topic}"), f"{namespace}\n".encode())

    def test_every_api_needs_its_right(self):
        denied = {
            "describe": [29] * 4 + [31] * 2,
            "produce": [29, 31],
            "consume": [29] * 4 + [30] * 9,
            "admin": [29] * 6 + [31] * 2,
        }
        for role, rights in [
            ("keeper", set(denied)),
            ("reader", {"describe", "consume"}),
            ("writer", {"describe", "produce"}),
            ("watcher", {"describe"}),
            ("stranger", set()),
        ]:
            self.sign_in("token", token(role))
            for right, codes in self.codes().items():
                with self.subTest(role=role, right=right):
                    self.assertTrue(
                        set(codes).isdisjoint({29, 30, 31}) if right in rights else codes == denied[right],
                        codes,
                    )
            topics = self.broker.call(MetadataRequest(topics=None), 8).topics
            groups = self.broker.call(admin.ListGroupsRequest(), 2).groups
            self.assertEqual((bool(topics), bool(groups)), (bool(rights), bool(rights)), role)
            made = self.broker.call(
                MetadataRequest(topics=[MetadataRequest.MetadataRequestTopic(name=role)]), 1
            )
            self.assertEqual(made.topics[0].error_code, {"watcher": 3, "stranger": 29}.get(role, 0))
