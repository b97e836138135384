"""The rules that Kafka's clients rely on, and what none of them would send."""

import contextlib
import select
import struct

import pyarrow
from frames import WireCase, batch, field, records, repacked, untimed, values
from kafka.protocol.metadata import ApiVersionsRequest, MetadataRequest
from kafka.record.memory_records import MemoryRecords
from support import ask, eventually, geminga, numbered

LAST_SEQUENCE = 2**31 - 1


class Producing(WireCase):
    def test_idempotence(self):
        def send(sequence, epoch=1):
            return self.produce(batch([b"a", b"b"], 7, epoch, sequence))

        sequences = [(LAST_SEQUENCE - 4 + 2 * index) & LAST_SEQUENCE for index in range(6)]
        self.assertEqual([send(sequence) for sequence in sequences], [(0, 2 * index) for index in range(6)])
        self.assertEqual(
            [send(sequence) for sequence in sequences[1:]], [(0, 2 * index) for index in range(1, 6)]
        )
        self.assertEqual(
            [send(9), send(sequences[0]), send(7, 0), send(7, 2)], [(45, -1), (45, -1), (47, -1), (45, -1)]
        )
        self.assertEqual(send(0, 2), (0, 12))

    def test_a_repeat_that_is_sent_before_the_first_is_answered(self):
        request = self.produce_request({0: batch([b"a"], 7, 0, 0)})
        self.assertEqual(
            [self.produced(sent) for sent in [self.broker.send(request, 7) for _ in range(3)]], [(0, 0)] * 3
        )
        self.assertEqual(self.list_offset(-1)[1], 1)

    def test_no_batch_overtakes_a_first_one_that_was_refused(self):
        self.topic += "-later"
        batches = [batch([value], 7, 0, sequence) for sequence, value in enumerate(numbered(range(3)))]
        self.assertEqual(self.produce(batches[0]), (3, -1))
        geminga("topic", "create", self.topic)
        self.assertEqual([self.produce(it) for it in batches[1:]], [(19, -1)] * 2)
        self.assertEqual([self.produce(it) for it in batches], [(0, 0), (0, 1), (0, 2)])

    def test_replies_keep_their_order_and_acks_0_has_none(self):
        sent = []
        for number in range(300):
            request = self.produce_request(
                {number % 3: batch(numbered([number]))}, acks=(0, 1, -1)[number % 3]
            )
            sent += [self.broker.send(request, 7)][: number % 3]
        last = self.broker.send(self.fetch_request({0: 0}), 11)
        self.assertEqual([self.produced(it) for it in sent], [(0, number // 2) for number in range(200)])
        self.assertEqual(
            values(self.broker.receive(last).responses[0].partitions[0]), numbered(range(0, 300, 3))
        )
        self.broker.send(self.produce_request({9: batch([b"a"])}, acks=0), 7)
        self.assertIsNone(self.broker.frame())

    def test_bad_batches_are_refused_and_spare_their_neighbours(self):
        good = batch([b"a", b"b"])
        for code, bad in [
            (2, good[:-1] + b"\xff"),
            (87, None),
            (87, good + good),
            (87, good[:16] + b"\x01" + good[17:]),
            (87, repacked(good, 0, lambda records: records[:-1])),
            (87, repacked(untimed(good), 1)),
            (87, repacked(good, 0x20)),
            (87, repacked(good, 0x10)),
            (10, good + bytes(20 << 20)),
        ]:
            reply = self.broker.call(self.produce_request({0: bad, 1: good}), 7)
            self.assertEqual([it.error_code for it in reply.responses[0].partition_responses], [code, 0])
        self.assertEqual(self.produce(good, acks=2)[0], 21)
        unknown = repacked(batch([b"a"], 1, 0, 0), 0x10)
        self.assertEqual(self.produce(unknown, transactional_id="t")[0], 49)
        self.assertEqual([it.high_watermark for it in self.fetch({0: 0, 1: 0})], [0, 18])

    def test_bad_frames_cost_only_their_connection(self):
        def frame(key, version, body):
            return struct.pack(">ihhih", 10 + len(body), key, version, 1, -1) + body

        for bad in [
            b"GET / HTTP/1.1\r\n\r\n",
            struct.pack(">ih", 2**31 - 1, 0),
            struct.pack(">ih", 0, 18),
            frame(24, 0, b""),
            frame(3, 99, b""),
            frame(3, 9, b"\xff\xff\xff\xff\xff"),
            frame(3, 1, struct.pack(">i", 2**31 - 1)),
            frame(3, 1, struct.pack(">ih", 1, 9) + b"short"),
        ]:
            wire = self.wire()
            before = wire.send(ApiVersionsRequest(), 0)
            wire.socket.sendall(bad)
            wire.receive(before)
            self.assertIsNone(wire.frame())
        self.assertEqual(self.produce(batch([b"a"])), (0, 0))

    def test_a_pause_is_announced_and_ends_when_the_rate_is_raised(self):
        geminga("topic", "update", self.topic, "--publish-rate", "1")
        reply = self.broker.call(self.produce_request({0: batch([b"a"] * 1000)}), 7)
        self.assertEqual(reply.responses[0].partition_responses[0].error_code, 0)
        self.assertAlmostEqual(reply.throttle_time_ms, 999_000, delta=30_000)
        sent = self.broker.send(self.produce_request({0: batch([b"b"])}), 7)
        self.assertEqual(select.select([self.broker.socket], [], [], 0.2)[0], [])
        geminga("topic", "update", self.topic, "--publish-rate", "unlimited")
        self.assertEqual(self.produced(sent), (0, 1000))

    def test_a_request_may_be_as_large_as_kafka_takes(self):
        # As sarama's wouldOverflow in produce_set.go and franz-go's tryAddBatch in sink.go allow.
        geminga("topic", "update", self.topic, "--partitions", "9")
        large = batch([bytes(4 << 20)])
        reply = self.broker.call(self.produce_request(dict.fromkeys(range(9), large)), 7)
        self.assertEqual([it.error_code for it in reply.responses[0].partition_responses], [0] * 9)

    def test_one_oversized_request_is_read_at_a_time_and_holds_up_no_producer(self):
        begun = struct.pack(">ihh", 100 << 20, 0, 7) + bytes(64 << 20)
        first, second = self.wire(), self.wire()
        first.socket.sendall(begun)
        second.socket.settimeout(1)
        self.assertRaises(TimeoutError, second.socket.sendall, begun)
        self.broker.socket.settimeout(15)
        self.assertEqual(self.produce(batch([b"a"])), (0, 0))

    def test_a_request_is_decompressed_only_so_far(self):
        geminga("topic", "update", self.topic, "--partitions", "6")
        # By hand, since Python takes many seconds over the checksum of a batch that is not compressed.
        record = field(b"\0\0\0\x01" + field(bytes(30 << 20)) + b"\0")
        packed = repacked(batch([b""]), 4, lambda _: pyarrow.compress(record, "zstd", True))
        for sent, codes in [(packed, [0] * 6), (untimed(packed), [0] * 4 + [10] * 2)]:
            reply = self.broker.call(self.produce_request(dict.fromkeys(range(6), sent)), 7)
            self.assertEqual([it.error_code for it in reply.responses[0].partition_responses], codes)

    def test_a_refused_batch_does_not_use_up_the_rate(self):
        limits = ["--publish-rate", "1", "--backlog-size", "1KiB", "--backlog-action", "refuse"]
        geminga("topic", "update", self.topic, *limits)
        geminga("subscription", "create", self.topic, "s", "--from", "earliest")
        self.assertEqual(self.produce(batch([b"x" * 2000])), (0, 0))
        reply = self.broker.call(self.produce_request({0: batch([b"a"] * 1000)}), 7)
        self.assertEqual(reply.responses[0].partition_responses[0].error_code, 19)
        self.assertLess(reply.throttle_time_ms, 2000)
        self.assertEqual(self.list_offset(-1)[1], 1)

    def test_a_record_with_no_timestamp_is_exported_with_none(self):
        self.assertEqual(self.produce(batch([b"a", b"b"], times=[-1, 1000])), (0, 0))
        rows = pyarrow.ipc.open_stream(geminga("export", self.topic, "--output", "-")).read_all()
        self.assertEqual(rows["publish_time"].cast("int64").to_pylist(), [None, 1000])
        self.assertIn("publish_time was not given", rows["error"][0].as_py())

    def test_the_framings_of_other_libraries_open(self):
        def xerial(plain):
            blocks = [
                pyarrow.compress(plain[at : at + 32768], "snappy", True) for at in range(0, len(plain), 32768)
            ]
            return (
                b"\x82SNAPPY\0"
                + struct.pack(">ii", 1, 1)
                + b"".join(struct.pack(">i", len(it)) + it for it in blocks)
            )

        lines = [b"line %d " % number * 100 for number in range(200)]
        plain = batch(lines)
        zstd = repacked(plain, 4, lambda records: pyarrow.compress(records, "zstd", True))
        self.assertEqual(self.produce(zstd, version=6)[0], 76)
        for packed in (
            repacked(plain, 2, xerial),
            repacked(plain, 3, lambda it: pyarrow.compress(it, "lz4", True)),
            zstd,
        ):
            self.assertEqual(self.produce(packed)[0], 0)
        self.assertTrue(geminga("read", self.topic).splitlines() == 3 * lines)
        self.assertEqual([self.fetch({0: 400}, version)[0].error_code for version in (9, 10)], [76, 0])
        stored = bytes(self.fetch({0: 400})[0].records)
        self.assertEqual((stored[:12], stored[16:]), (struct.pack(">q", 400) + zstd[8:12], zstd[16:]))

    def test_a_topic_is_made_only_if_the_client_allows_it(self):
        wanted = [MetadataRequest.MetadataRequestTopic(name=self.topic + "-new")]
        replies = [
            self.broker.call(MetadataRequest(topics=wanted, allow_auto_topic_creation=it), 8)
            for it in (False, True)
        ]
        self.assertEqual(
            [(it.topics[0].error_code, len(it.topics[0].partitions)) for it in replies], [(3, 0), (0, 1)]
        )


class Fetching(WireCase):
    def test_a_fetch_waits_for_its_bytes_from_any_partition(self):
        reader = self.wire()
        waiting = reader.send(
            self.fetch_request({0: 0, 1: 0, 2: 0}, max_wait_ms=2**31 - 1, min_bytes=1500), 11
        )
        behind = reader.send(ApiVersionsRequest(), 0)
        self.produce(batch([bytes(1000)]), 2)
        self.assertEqual(select.select([reader.socket], [], [], 0.2)[0], [])
        self.produce(batch([bytes(1000)]), 1)
        # The longest wait is 30 s.
        reader.socket.settimeout(25)
        self.assertEqual(
            [len(values(it)) for it in reader.receive(waiting).responses[0].partitions], [0, 1, 1]
        )
        reader.receive(behind)
        self.assertEqual(values(self.fetch({0: 0}, max_wait_ms=20)[0]), [])

    def test_only_the_first_batch_may_pass_the_limits(self):
        for partition in (1, 1, 1, 2, 2, 2):
            self.produce(batch([bytes(10_000)]), partition)
        for limits, counts in [
            ({}, [0, 3, 3]),
            ({"max_bytes": 0}, [0, 1, 0]),
            ({"partition_max_bytes": 1}, [0, 1, 0]),
            ({"partition_max_bytes": 25_000}, [0, 2, 2]),
            ({"max_bytes": 45_000}, [0, 3, 1]),
        ]:
            self.assertEqual(
                [len(values(it)) for it in self.fetch({0: 0, 1: 0, 2: 0}, **limits)], counts, limits
            )

    def test_readers_that_stall_lose_their_memory_to_one_that_reads(self):
        self.send([bytes(900_000)] * 4, partition=0)
        request = self.fetch_request({0: 0}, partition_max_bytes=1 << 30)
        # Together they ask for several times the node's share for reads.
        stalled = [self.wire() for _ in range(40)]
        with contextlib.suppress(ConnectionError):
            for wire in stalled * 8:
                wire.send(request, 11)
        closing = select.poll()
        for wire in stalled:
            closing.register(wire.socket, select.POLLRDHUP)

        def one_was_closed():
            # A close waits behind the unread replies. A write to a closed connection brings a reset at once.
            with contextlib.suppress(ConnectionError):
                for wire in stalled:
                    wire.send(ApiVersionsRequest(), 0)
            return closing.poll(200)

        eventually("one was closed", one_was_closed)
        self.assertGreater(len(self.fetch({0: 0})[0].records), 900_000)

    def test_any_timestamps_are_kept_and_found(self):
        times = [[-1, 50], [2**63 - 1], [30, 10], [70, 60]]
        for some in times:
            self.produce(batch([b"a"] * len(some), times=some))
        self.assertEqual([it.timestamp for it in records(self.fetch({0: 0})[0])], sum(times, []))
        self.assertEqual([self.list_offset(time)[1:] for time in (1, 51)], [(1, 50), (2, 2**63 - 1)])
        self.delete_records(3)
        self.assertEqual([self.list_offset(time)[1:] for time in (1, 51, 71)], [(3, 30), (5, 70), (-1, -1)])
        self.assertEqual(len(geminga("read", self.topic, "--format", "json").splitlines()), 4)
        geminga("topic", "update", self.topic, "--retention-time", "1ms")
        eventually("retention went by the time of arrival", lambda: self.list_offset(-2)[1] == 7)
        self.assertEqual([it.error_code for it in self.fetch({0: 6}) + self.fetch({0: 7})], [1, 0])

    def test_a_reader_that_is_behind_compaction_still_gets_tombstones(self):
        geminga("topic", "update", self.topic, "--compaction-threshold", "1GiB")
        self.produce(batch([b"1", b"2", b"3"], keys=[b"a", b"b", b"c"]))
        self.produce(batch([b"4", None], keys=[b"b", b"a"]))
        self.produce(batch([None], keys=[b"d"]))
        geminga("topic", "compact", self.topic)

        def offsets(start, **limits):
            return [record.offset for record in records(self.fetch({0: start}, **limits)[0])]

        self.assertEqual([offsets(0, max_bytes=1), offsets(3), offsets(5)], [[2], [3], []])
        self.assertEqual(offsets(3), [3, 4, 5])
        self.delete_records(3)
        self.assertEqual((self.list_offset(-2)[1], offsets(3)), (3, [3]))
        self.assertEqual(geminga("read", self.topic, "--compacted"), b"4\n")

    def test_a_reader_that_takes_markers_for_messages_passes_a_gap_and_gets_none(self):
        def as_kafka_go(start, version):
            """The offsets that it delivers, and where it goes on: ReadMessage and readMessage in batch.go."""
            batches = list(MemoryRecords(bytes(self.fetch({0: start}, version)[0].records)))
            delivered = [record.offset for it in batches for record in it if record.offset >= start]
            return delivered, batches[-1].last_offset + 1

        geminga("topic", "update", self.topic, "--compaction-threshold", "1GiB")
        self.produce(batch([b"1", None, None], keys=[b"a", b"a", b"b"]))
        geminga("topic", "compact", self.topic)
        self.assertEqual([as_kafka_go(0, version) for version in (5, 10)], [([], 3)] * 2)
        self.produce(batch([b"2"], keys=[b"c"]))
        self.produce(batch([None, None], keys=[b"d", b"e"]))
        geminga("topic", "compact", self.topic)
        self.assertEqual([as_kafka_go(start, 10) for start in (0, 4)], [([3], 4), ([], 6)])


class Restarting(WireCase):
    def test_deletions_and_sequences_outlast_the_broker(self):
        geminga("subscription", "create", self.topic, "s", "--from", "earliest")
        batches = [batch(numbered(range(first, first + 4)), 7, 0, first) for first in (0, 4, 8)]
        self.produce(batches[0])
        self.produce(batches[1])
        self.delete_records(5)
        self.produce(batches[2])
        ask("kill and restart it")
        self.broker = self.wire()
        self.assertEqual([self.produce(it) for it in batches], [(0, 0), (0, 4), (0, 8)])
        self.assertEqual([self.list_offset(time)[1] for time in (-2, -1)], [5, 12])
        self.assertEqual(geminga("read", self.topic).split(), numbered(range(5, 12)))
        self.assertEqual(
            geminga("consume", self.topic, "-s", "s", "--count", "7").split(), numbered(range(5, 12))
        )
        self.delete_records(-1)
        eventually("the space came back", lambda: self.partition()["bytes"] == 0)
