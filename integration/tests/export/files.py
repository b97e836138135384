"""`geminga export` to one file."""

import datetime
import json
import os
import pty
import random
import select
import signal
import subprocess
from unittest import mock

import confluent_kafka
import pulsar
import pyarrow as pa
import pyarrow.parquet as pq
from common import PATIENCE_S, eventually, geminga, report
from support import COLUMNS, Case, rows, sample, sql, values

NOON = 1_772_452_800_000  # 2026-03-02T12:00:00Z
HOUR = 3_600_000


class Selecting(Case):
    def setUp(self):
        super().setUp()
        self.topic, self.sample = "sample", sample()

    def assert_selects(self, keep, *flags):
        expected = [row for row in self.sample if keep(row)]
        self.assertTrue(0 < len(expected) < len(self.sample))
        self.assertEqual(rows(self.export(*flags)), expected)

    def test_every_format_has_every_message(self):
        readers = {
            "out.parquet": pq.read_table,
            "out.arrow": lambda path: pa.ipc.open_file(path).read_all(),
            "out": lambda path: pa.ipc.open_file(path).read_all(),
            "out.arrows": lambda path: pa.ipc.open_stream(path).read_all(),
        }
        for name, read in readers.items():
            summary, table = self.summary(name), read(self.directory / name)
            self.assertEqual((table.schema.names, rows(table)), (COLUMNS, self.sample))
            self.assertEqual(summary["bytes"], (self.directory / name).stat().st_size)
            self.assertEqual(table.schema.field("publish_time").type, pa.timestamp("ms", "UTC"))
        out, notes = self.finish(self.start("-"))
        self.assertEqual(rows(pa.ipc.open_stream(out).read_all()), self.sample)
        self.assertIn("exported 600 messages of public/default/sample to stdout", notes)
        out, notes = self.finish(self.start("-", "--format", "parquet", "--json"))
        self.assertEqual(
            (rows(pq.read_table(pa.BufferReader(out))), json.loads(notes)["rows"]), (self.sample, 600)
        )
        self.assertEqual(report("subscription", "list", "sample"), [])

    def test_duckdb_reads_the_same(self):
        self.export()
        found = sql(f"select id, epoch_ms(publish_time), key, headers, value from '{self.path}'")
        names = ("id", "publish_time", "key", "headers", "value")
        self.assertEqual(found, [tuple(row[name] for name in names) for row in self.sample])

    def test_partitions_and_offsets(self):
        self.assert_selects(lambda row: row["partition"] != 1, "--partition", "2,0,2")
        self.assert_selects(lambda row: 10 <= row["offset"] < 101, "--start-offset", 10, "--end-offset", 101)
        self.assert_refused(1, "has no partition 3", "no.arrow", "--partition", 3)

    def test_times_are_exact_though_out_of_order(self):
        since, until = ("--since", "2026-03-02T12:00:00Z"), ("--until", "2026-03-02T14:00:00+01:00")
        self.assert_selects(lambda row: row["publish_time"] >= NOON, *since)
        # The index found the start, so what lies before it was not read.
        self.assertEqual([part["start_offset"] for part in self.reported["partitions"]], [72, 72, 72])
        self.assert_selects(lambda row: NOON <= row["publish_time"] < NOON + HOUR, *since, *until)
        self.assert_selects(lambda row: row["publish_time"] < NOON + HOUR, *until)
        bounded = (*until, "--lateness", "1h")
        self.assert_selects(lambda row: row["publish_time"] < NOON + HOUR and row["offset"] < 77, *bounded)

    def test_columns(self):
        table = self.export("--columns", "value,offset")
        self.assertEqual(table.schema.names, ["value", "offset"])
        self.assertEqual(
            rows(table), [{"value": row["value"], "offset": row["offset"]} for row in self.sample]
        )
        self.assert_refused(2, "use any of partition, offset", "no.arrow", "--columns", "vale")
        self.assert_refused(2, "listed twice", "no.arrow", "--columns", "key,key")
        self.assert_refused(1, "nothing types the column data", "no.arrow", "--columns", "data")

    def test_nothing_selected_is_a_file_with_the_schema(self):
        for flags in (("--start-offset", 1000), ("--origin", "eu"), ("--since", "2100-01-01T00:00:00Z")):
            self.assertEqual(self.export(*flags).shape, (0, len(COLUMNS)))
        self.assertEqual(
            self.export("--end-offset", 0, "--parse", "json").schema.names[-2:], ["data", "error"]
        )
        self.assertEqual(sql(f"select count(*) from '{self.path}'"), [(0,)])
        self.summary("out.arrow", "--end-offset", 0)
        self.assertEqual(pa.ipc.open_file(self.directory / "out.arrow").schema.names, COLUMNS)


class Writing(Case):
    def test_mistakes_leave_nothing(self):
        self.assert_refused(1, self.topic, "out.arrow")
        self.assertNotIn(self.topic, geminga("topic", "list").decode())
        self.produce(["a"])
        self.assert_refused(2, "does not write .csv", "out.csv")
        self.assert_refused(2, "later than until", "out", "--since", "1h ago", "--until", "2h ago")
        self.assert_refused(1, "cannot write missing/out", "missing/out")
        self.assert_refused(1, "is a directory", ".")
        self.assert_refused(2, "is a URL", "s3://bucket/lake", "--incremental")
        self.assert_refused(1, "No space left", "/dev/full")
        self.assertEqual(self.left_behind(), [])

    def test_a_terminal_gets_progress_and_no_data(self):
        self.produce_bulk(2000)
        screen, terminal = pty.openpty()
        self.assertIn("stdout is a terminal", self.finish(self.start("-", stdout=terminal), 2)[1])
        gate = self.start_held("first.arrow")[1]
        self.enterContext(mock.patch.dict(os.environ, TERM="xterm"))
        process, shown = self.start("out.arrow", url=gate.url, stderr=terminal), b""
        while b"exporting:" not in shown:
            self.assertTrue(select.select([screen], [], [], PATIENCE_S)[0], shown)
            shown += os.read(screen, 1000)
        gate.opened.set()
        self.finish(process)

    def test_a_signal_leaves_the_old_file(self):
        self.produce_bulk(2000)
        (self.directory / "out.parquet").write_text("old")
        for sent in (signal.SIGINT, signal.SIGTERM):
            process, _ = self.start_held("out.parquet")
            self.assertEqual(len(self.left_behind()), 2)
            process.send_signal(sent)
            self.assertIn("was not written", self.finish(process, 1)[1])
            self.assertEqual(self.left_behind(), ["out.parquet"])
        self.assertEqual((self.directory / "out.parquet").read_text(), "old")

    def test_a_closed_pipe_ends_it_quietly(self):
        self.produce_bulk(2000)
        for flags in ((), ("--format", "parquet")):
            reader, writer = os.pipe()
            os.close(reader)
            self.assertEqual(self.finish(self.start("-", *flags, stdout=writer)), (None, ""))
            os.close(writer)

    def test_a_stream_that_failed_does_not_read_as_complete(self):
        self.produce_bulk(8000)
        process, gate = self.start_held("-")
        geminga("topic", "delete", self.topic, "--json")
        gate.opened.set()
        out, _ = self.finish(process, 1)
        with self.assertRaises((pa.ArrowInvalid, OSError)):
            pa.ipc.open_stream(out).read_all()

    def test_the_end_is_fixed_and_batches_are_bounded(self):
        self.produce_bulk(20_000)
        process, gate = self.start_held("out.arrow")
        self.produce(["late"])
        gate.opened.set()
        self.finish(process)
        table = pa.ipc.open_file(self.directory / "out.arrow").read_all()
        self.assertEqual([int(value) for value in values(table)], list(range(20_000)))
        self.assertLess(max(batch.nbytes for batch in table.to_batches()), 2 << 20)

    def test_what_retention_takes_meanwhile_is_reported(self):
        self.produce_bulk(12_000)
        process, gate = self.start_held("out.parquet", "--json")
        self.expire_all()
        gate.opened.set()
        summary = json.loads(self.finish(process)[0])
        self.assertEqual(summary["rows"] + summary["expired"]["count"], 12_000)
        self.assertRegex(summary["expired"]["first"], r"partition 0, offsets \d+ to \d+")
        self.assertEqual(pq.read_table(self.directory / "out.parquet").num_rows, summary["rows"])
        self.assertEqual((self.export().num_rows, self.reported["expired"]["count"]), (0, 0))

    def test_until_does_not_read_what_was_published_after_it(self):
        self.produce(["early"])
        (early,) = rows(self.export())
        until = datetime.datetime.fromtimestamp(early["publish_time"] // 1000 + 1, datetime.UTC)
        eventually("that time had come", lambda: datetime.datetime.now(datetime.UTC) > until)
        for _ in range(3):
            self.produce(["late"])
        self.assertEqual(values(self.export("--until", until.isoformat())), [b"early"])
        self.assertEqual(self.reported["partitions"][0]["end_offset"], 1)

    def test_chunks_are_joined(self):
        large = random.Random(1).randbytes(12 << 20)
        self.produce(["before"])
        self.produce([large], "--format", "raw", "--key", "k", "--header", "h=1")
        self.produce(["after"])
        table = self.export()
        self.assertTrue(values(table) == [b"before", large, b"after"])
        row = rows(table.drop_columns("value"))[1]
        self.assertEqual((row["key"], row["headers"]), (b"k", [{"key": "h", "value": b"1"}]))
        self.assertTrue(values(self.export("--start-offset", row["offset"])) == [large, b"after"])
        self.assertEqual(values(self.export("--end-offset", row["offset"])), [b"before"])

    def test_the_compacted_view(self):
        self.produce(
            [json.dumps({"k": key, "n": n}) for n, key in enumerate("abcab")],
            "--format",
            "jsonl",
            "--key-field",
            "k",
        )
        self.produce(["c"], "--tombstones")
        geminga("topic", "compact", self.topic, "--json")
        self.assertEqual(self.export().num_rows, 6)
        self.expire_all()
        self.produce(["new"], "--key", "a")
        self.assertEqual(self.export("--compacted")["offset"].to_pylist(), [3, 4, 6])
        self.assertEqual(self.reported["expired"]["count"], 0)
        self.assertEqual(self.export("--compacted", "--since", "1h ago")["offset"].to_pylist(), [3, 4, 6])
        self.assertEqual((values(self.export()), self.reported["expired"]["count"]), ([b"new"], 0))


class Protocols(Case):
    def test_a_time_in_the_wrong_unit_spoils_no_file(self):
        self.produce_at([NOON, NOON * 10**6, NOON * 1000])
        self.pulsar_producer().send(b"3", event_timestamp=NOON * 10**6)
        table = self.export()
        self.assertEqual([time is None for time in table["publish_time"].to_pylist()], [0, 1, 1, 0])
        self.assertEqual(self.reported["times_out_of_range"]["count"], 3)
        self.assertEqual(len(self.summary("lake", "--incremental")["files"]), 3)
        for files in (self.path, self.directory / "lake/*/*.parquet"):
            columns = "publish_time::text is null, event_time::text, left(error, 35)"
            self.assertEqual(
                sql(f"select {columns} from '{files}' order by \"offset\""),
                [
                    (False, None, None),
                    (True, None, f"publish_time is {NOON * 10**6}"),
                    (True, None, f"publish_time is {NOON * 1000} ms"),
                    (False, None, f"event_time is {NOON * 10**6} m"),
                ],
            )

    def test_pulsar_batches_and_chunks(self):
        expected = []
        for name in ("NONE", "LZ4", "ZLib", "ZSTD", "SNAPPY"):
            compression = getattr(pulsar.CompressionType, name)
            producer = self.pulsar_producer(
                compression_type=compression, batching_enabled=True, batching_max_publish_delay_ms=600_000
            )
            for number in range(1, 21):
                value = f"{name} {number}".encode() * 20
                fields = {"properties": {"h": name}, "partition_key": f"k{number}", "event_timestamp": number}
                producer.send_async(value, lambda *_: None, **fields)
                headers = [{"key": "h", "value": name.encode()}]
                expected.append(
                    {"key": b"k%d" % number, "event_time": number, "headers": headers, "value": value}
                )
            producer.flush()
        self.assertEqual(rows(self.export("--columns", "key,event_time,headers,value")), expected)
        large = random.Random(2).randbytes(6 << 20) + bytes(6 << 20)
        self.pulsar_producer(compression_type=pulsar.CompressionType.ZSTD, chunking_enabled=True).send(large)
        self.assertTrue(values(self.export("--start-offset", 100)) == [large])

    def test_kafka_batches(self):
        expected = []
        for codec in ("none", "gzip", "snappy", "lz4", "zstd"):
            settings = {
                "bootstrap.servers": os.environ["KAFKA_URL"],
                "compression.type": codec,
                "linger.ms": 10_000,
            }
            producer = confluent_kafka.Producer(settings)
            for number in range(20):
                # Within a batch, times fall.
                time, key = NOON - number, (None, b"", b"k")[number % 3]
                value = f"{codec} {number}".encode() * 20 if number else None
                headers = [("h", b"1"), ("none", None), ("h", b"\xff")]
                producer.produce(self.topic, value, key, timestamp=time, headers=headers)
                headers = [{"key": name, "value": value} for name, value in headers]
                expected.append({"publish_time": time, "key": key, "headers": headers, "value": value})
            self.assertEqual(producer.flush(PATIENCE_S), 0)
        columns = ("--columns", "publish_time,key,headers,value")
        self.assertEqual(rows(self.export(*columns)), expected)
        self.assertEqual(rows(self.export(*columns, "--since", "2026-03-02T12:00:00Z")), expected[::20])

    def test_until_is_found_by_the_index_and_misses_no_late_message(self):
        def send(times, codec="none"):
            producer = confluent_kafka.Producer(
                {"bootstrap.servers": os.environ["KAFKA_URL"], "compression.type": codec}
            )
            for batch in times:
                for time in batch:
                    producer.produce(self.topic, bytes(50_000), timestamp=NOON + 1000 * time)
                self.assertEqual(producer.flush(PATIENCE_S), 0)

        def until(seconds):
            """The times that it selects, and where it stopped reading."""
            table = self.export("--until", f"2026-03-02T12:00:{seconds:02}Z", "--columns", "publish_time")
            times = [(row["publish_time"] - NOON) // 1000 for row in rows(table)]
            return times, self.reported["partitions"][0]["end_offset"]

        geminga("topic", "create", self.topic, "--ledger-size", "1MiB", "--json")
        send([time] for time in range(50))
        for seconds in (0, 5, 30):
            self.assertEqual(until(seconds), (list(range(seconds)), seconds))
        send([[50, 46], [51], [52], [53], [54]])
        self.assertEqual(until(5), (list(range(5)), 5))
        self.assertEqual(until(47), ([*range(47), 46], 52))
        # What a compressed batch holds is not known to the index.
        send([[55, 2]], "lz4")
        self.assertEqual(until(3), ([0, 1, 2, 2], 58))

    def test_an_encrypted_message_fails_it_or_keeps_its_row(self):
        private, public = (str(self.directory / name) for name in ("private", "public"))
        for command in (["genrsa", "-out", private], ["rsa", "-in", private, "-pubout", "-out", public]):
            subprocess.run(["openssl", *command], check=True, capture_output=True)
        self.pulsar_producer(
            encryption_key="k", crypto_key_reader=pulsar.CryptoKeyReader(public, private)
        ).send(b"x")
        self.produce(["plain"])
        self.assert_refused(1, "--keep-unreadable", "out.parquet")
        self.assertEqual(self.left_behind(), ["private", "public"])
        secret, plain = rows(self.export("--keep-unreadable"))
        self.assertEqual(
            [secret["offset"], secret["value"], plain["value"], plain["error"]], [0, None, b"plain", None]
        )
        self.assertIn("encrypted", secret["error"])
        self.assertEqual(self.reported["unreadable"]["count"], 1)
        self.summary("lake", "--incremental", "--keep-unreadable")
        self.assertEqual(
            sql(f"select \"offset\" from '{self.directory}/lake/*/*.parquet' where date is null"), [(0,)]
        )
