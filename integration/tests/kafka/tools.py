"""What the Java client cannot show of leader epochs, of the calls of tools, and of topics' configs."""

import os
import random
import time

import pulsar
from frames import WireCase, batch, records, values
from kafka.protocol import admin
from kafka.protocol.consumer import OffsetCommitRequest, OffsetFetchRequest, OffsetForLeaderEpochRequest
from kafka.protocol.metadata import MetadataRequest
from support import PATIENCE_S, Case, eventually, geminga, report


class Tools(WireCase):
    def described(self, name, version=9):
        wanted = [MetadataRequest.MetadataRequestTopic(name=name)]
        return self.broker.call(MetadataRequest(topics=wanted), version)

    def leader(self):
        partition = self.described(self.topic).topics[0].partitions[0]
        return partition.error_code, partition.leader_epoch

    def fetch_as(self, epoch, offset=0):
        request = self.fetch_request({0: offset})
        request.topics[0].partitions[0].current_leader_epoch = epoch
        return self.broker.call(request, 12).responses[0].partitions[0]

    def end_of(self, epoch):
        topic = OffsetForLeaderEpochRequest.OffsetForLeaderTopic
        asked = topic.OffsetForLeaderPartition(partition=0, current_leader_epoch=-1, leader_epoch=epoch)
        request = OffsetForLeaderEpochRequest(topics=[topic(topic=self.topic, partitions=[asked])])
        return self.broker.call(request, 4).topics[0].partitions[0].end_offset

    def test_only_the_present_epoch_is_served_and_a_higher_one_is_made_to_be_forgotten(self):
        _, epoch = self.leader()
        codes = [self.fetch_as(it).error_code for it in (-1, epoch, epoch - 1, epoch + 1)]
        self.assertEqual(codes, [0, 0, 74, 74])
        self.assertEqual([self.leader(), self.leader()], [(5, -1), (0, epoch)])

    def test_a_foreign_offset_below_the_start_is_not_out_of_range(self):
        for value in (b"a", b"b", b"c"):
            self.produce(batch([value]))
        self.delete_records(2)
        own = int.from_bytes(bytes(self.fetch_as(-1, 2).records)[12:16])
        self.assertEqual((self.end_of(own), self.fetch_as(-1, 1).error_code), (3, 1))
        self.assertEqual((self.end_of(own + 1), values(self.fetch_as(-1, 1))), (2, [b"c"]))
        self.assertEqual([self.fetch_as(-1, offset).error_code for offset in (3, 1)], [0, 1])

    def commit(self, offset, epoch):
        topic = OffsetCommitRequest.OffsetCommitRequestTopic
        partition = topic.OffsetCommitRequestPartition(
            partition_index=0, committed_offset=offset, committed_leader_epoch=epoch, committed_metadata=""
        )
        request = OffsetCommitRequest(group_id="g", topics=[topic(name=self.topic, partitions=[partition])])
        self.assertEqual(self.broker.call(request, 8).topics[0].partitions[0].error_code, 0)

    def position(self, version=9):
        group = OffsetFetchRequest.OffsetFetchRequestGroup
        topic = group.OffsetFetchRequestTopics(name=self.topic, partition_indexes=[0])
        request = OffsetFetchRequest(groups=[group(group_id="g", member_id=None, topics=[topic])])
        [found] = self.broker.call(request, version).groups[0].topics[0].partitions
        return found.committed_offset, found.committed_leader_epoch

    def fill(self):
        """Returns the epoch of its five records."""
        self.broker = self.wire()
        self.assertEqual(self.produce(batch([b"a"] * 5)), (0, 0))
        return int.from_bytes(bytes(self.fetch_as(-1).records)[12:16])

    def test_a_position_names_its_log_and_a_commit_of_another_log_is_dropped(self):
        first = self.fill()
        self.commit(3, first)
        self.assertEqual([self.position(), self.position(8)], [(3, first), (3, -1)])
        geminga("topic", "delete", self.topic)
        geminga("topic", "create", self.topic)
        second = self.fill()
        self.commit(4, first)
        self.assertEqual(self.position(), (-1, -1))
        # The last two epochs are none, and one that a tool has copied from Kafka.
        for offset, epoch in enumerate([second, -1, 7]):
            self.commit(offset, epoch)
            self.assertEqual(self.position(), (offset, second))
        self.commit(1000, -1)
        self.assertEqual(self.position(), (1000, -1))

    def test_a_topic_that_is_restored_after_a_namesake_is_served_under_the_epoch_in_metadata(self):
        self.produce(batch([b"a"]))
        self.leader()
        geminga("topic", "delete", self.topic)
        geminga("topic", "create", "replaced")
        geminga("topic", "delete", "replaced")
        geminga("trash", "restore", self.topic, "--as", "replaced")
        self.topic = "replaced"
        found = self.fetch_as(self.leader()[1])
        self.assertEqual((found.error_code, values(found)), (0, [b"a"]))

    def test_a_consumer_that_is_far_behind_on_many_partitions_does_not_wait_for_its_minimum(self):
        geminga("topic", "update", self.topic, "--partitions", "12")
        producer = self.producer()
        for index in range(12):
            self.send([bytes(100_000)] * 80, producer, partition=index)
        # It may wait only for the last 8 MB.
        reader = self.reader(partitions=12, fetch_min_bytes=8_000_000, fetch_wait_max_ms=30_000)
        began = time.monotonic()
        self.receive(reader, 880)
        self.assertLess(time.monotonic() - began, 30)

    def test_a_reader_that_is_behind_does_not_wait_for_its_minimum(self):
        for _ in range(3):
            self.produce(batch([bytes(600_000)]))
        # The longest wait is 30 s.
        self.broker.socket.settimeout(25)
        found = self.fetch({0: 0, 1: 0}, max_wait_ms=30_000, min_bytes=8_000_000)
        self.assertEqual([len(values(it)) for it in found], [1, 0])

    def test_the_largest_timestamp_is_of_what_is_left(self):
        self.assertEqual(self.list_offset(-3, 7), (0, -1, -1))
        self.produce(batch([b"a"] * 3, times=[90, 50, 20]))
        self.produce(batch([b"a"] * 3, times=[30, 40, 40]))
        for start, found in enumerate([(0, 90), (1, 50), (4, 40), (4, 40), (4, 40), (5, 40), (-1, -1)]):
            self.delete_records(start)
            self.assertEqual(self.list_offset(-3, 7), (0, *found))
        asked = [(-3, 6), (-4, 7), (-4, 8), (-5, 8), (-5, 9), (-6, 10)]
        found = [self.list_offset(*it)[:2] for it in asked]
        self.assertEqual(found, [(35, -1), (35, -1), (0, 6), (35, -1), (0, -1), (35, -1)])

    def test_sizes_are_known_of_idle_partitions(self):
        def sizes():
            topic = admin.DescribeLogDirsRequest.DescribableLogDirTopic(topic=self.topic, partitions=[0, 1])
            [directory] = self.broker.call(admin.DescribeLogDirsRequest(topics=[topic]), 4).results
            return [it.partition_size // 1000 for it in directory.topics[0].partitions]

        def loaded():
            return sum(broker["partitions"] for broker in report("cluster", "status")["brokers"])

        geminga(
            "produce", self.topic, "--partition", "1", stdin=random.Random(0).randbytes(50_000).hex().encode()
        )
        expected = sizes()
        self.assertEqual((expected[0], 50 <= expected[1] <= 100), (0, True))
        self.doCleanups()
        eventually("nothing was loaded", lambda: loaded() == 0)
        self.broker = self.wire()
        self.assertEqual((sizes(), loaded()), (expected, 0))

    def test_a_brokers_rack_is_its_zone(self):
        self.assertEqual([it.rack for it in self.described(self.topic).brokers], ["z1"])
        self.assertEqual(
            [it.rack for it in self.broker.call(admin.DescribeClusterRequest(), 2).brokers], ["z1"]
        )

    def test_kafkas_own_topics_are_never_made(self):
        for name in ("__consumer_offsets", "__transaction_state"):
            self.assertEqual(self.described(name, 1).topics[0].error_code, 3)
            topic = admin.CreateTopicsRequest.CreatableTopic(
                name=name, num_partitions=1, replication_factor=1, assignments=[], configs=[]
            )
            self.assertEqual(
                self.broker.call(admin.CreateTopicsRequest(topics=[topic]), 7).topics[0].error_code, 17
            )
            self.assertNotIn(name.encode(), geminga("topic", "list"))

    def test_append_times_reach_every_protocol_and_outlast_compaction(self):
        self.topic, before = "stamped", int(1000 * time.time())
        configs = "message.timestamp.type=LogAppendTime compression.type=gzip"
        geminga("topic", "create", self.topic, "--kafka-configs", configs, "--compaction-in-place", "true")
        sent = batch([b"old", b"new"], 7, 0, 0, times=[1, 2], keys=[b"k", b"k"])
        self.assertEqual([self.produce(sent), self.produce(sent)], [(0, 0)] * 2)
        geminga("topic", "compact", self.topic)
        [record] = records(self.fetch({0: 0})[0])
        self.assertEqual((record.value, record.timestamp_type, record.timestamp >= before), (b"new", 1, True))
        self.assertEqual(geminga("read", self.topic, "--from", "1h ago"), b"new\n")

    def test_each_config_is_inherited_by_itself(self):
        geminga("namespace", "create", "public/tuned", "--kafka-configs", "flush.ms=1 preallocate=true")
        geminga("topic", "create", "public/tuned/t", "--kafka-configs", "flush.ms=2")
        geminga("topic", "update", "public/tuned/t", "--kafka-configs", "flush.messages=3")
        configs = report("topic", "describe", "public/tuned/t")["effective"]["kafka_configs"]
        self.assertEqual(configs, {"flush.messages": "3", "flush.ms": "2", "preallocate": "true"})


class Largest(Case):
    def test_the_largest_batch_is_stored_on_other_nodes_and_reaches_another_region(self):
        self.create(config={"max.message.bytes": str(20 << 20)})
        geminga("topic", "update", self.topic, "--regions", "us,eu")
        # It does not compress, and is one line.
        largest = random.Random(0).randbytes((20 << 20) - 100).replace(b"\n", b" ")
        sent = [b"a" * 3_000_000, largest, b"z"]
        self.send(sent, self.producer(message_max_bytes=30 << 20, enable_idempotence=True))
        geminga("geo", "status", "--wait-for", "eu")
        for url in (os.environ["KAFKA_URL"], os.environ["EU_KAFKA_URL"]):
            self.assertTrue(
                [it.value() for it in self.receive(self.reader(bootstrap_servers=url), 3)] == sent
            )

        for command in (["read"], ["consume", "-s", "s", "--from", "earliest", "--count", "3"]):
            self.assertTrue(geminga(*command, self.topic).split(b"\n")[:-1] == sent, command)

        client = pulsar.Client(
            os.environ["PULSAR_URL"], logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error)
        )
        self.addCleanup(client.close)
        reader = client.create_reader(self.topic, pulsar.MessageId.earliest)
        read = [reader.read_next(1000 * PATIENCE_S) for _ in sent]
        self.assertTrue([it.data() for it in read] == sent)
