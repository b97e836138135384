"""`geminga export --incremental`."""

import datetime
import json
import os
import random
import signal

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from common import ask, eventually, geminga
from support import Case, place, record, rows, sample, sql, values


class Lake(Case):
    def add(self, *flags, url=None):
        return self.summary("lake", "--incremental", *flags, url=url)

    def refuses(self, words, *flags, url=None):
        before = self.files()
        self.assert_refused(1, words, "lake", "--incremental", *flags, url=url)
        self.assertEqual(self.files(), before)

    def files(self):
        return sorted(self.directory.glob("lake/*/*.parquet"))

    def table(self):
        schema = pq.read_schema(self.directory / "lake/_common_metadata").append(
            pa.field("date", pa.string())
        )
        table = ds.dataset(self.directory / "lake", schema, partitioning="hive").to_table()
        return table.sort_by([("partition", "ascending"), ("offset", "ascending")])

    def query(self, columns):
        return sql(
            f"select {columns} from read_parquet('{self.directory}/lake/*/*.parquet', union_by_name = true)"
        )


class Directory(Lake):
    def test_a_folder_for_each_date(self):
        self.topic = "sample"
        self.assertEqual(self.add()["rows"], 600)
        self.assertEqual([(again["rows"], again["files"]) for again in [self.add()]], [(0, [])])

        def date(row):
            return str(datetime.datetime.fromtimestamp(row["publish_time"] / 1000, datetime.UTC).date())

        self.assertEqual(rows(self.table()), [row | {"date": date(row)} for row in sample()])
        self.assertEqual(len(self.files()), 5)
        self.assertEqual(self.query("count(distinct id), max(date)"), [(600, datetime.date(2026, 3, 5))])

    def test_a_file_for_each_date_in_whatever_order_they_come(self):
        days = [number % 90 for number in range(3000)]
        random.Random(1).shuffle(days)
        self.produce_at(86_400_000 * (20_000 + day) for day in days)
        self.assertEqual(len(self.add()["files"]), 90)
        found = self.query("decode(value)::int, date - date '1970-01-01' - 20000")
        self.assertEqual(found, sorted(enumerate(days), key=lambda row: row[1]))

    def test_keys_that_turn_out_to_be_data(self):
        for users, more in ((range(1), {}), (range(1, 1501), {}), (range(1501, 1502), {"late": True})):
            self.produce(json.dumps({"by": {f"user{user}": user}} | more) for user in users)
            self.assertEqual(self.add("--parse", "json")["misfits"]["count"], 0)
        columns = "count(data), sum(data.by.user0), sum(data.by._map['user1499']), count(data.late)"
        self.assertEqual(self.query(columns), [(1502, 0, 1499, 1)])
        found = [row["by"]["_map"] for row in self.table()["data"].to_pylist()]
        self.assertEqual(found, [None, *([(f"user{user}", user)] for user in range(1, 1502))])

    def test_killed_again_and_again(self):
        self.produce_bulk(40_000)
        for sent in (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM):
            before = len(self.files())
            process, _ = self.start_held("lake", "--incremental", "--checkpoint-size", 1, allowance=9 << 20)
            eventually("it committed", lambda before=before: len(self.files()) > before)
            self.assert_refused(1, "another export is writing", "lake", "--incremental")
            process.send_signal(sent)
            self.finish(process, 1 if sent == signal.SIGTERM else -sent)
            self.assertEqual(self.query("count(*) = count(distinct id)"), [(True,)])
        self.assertTrue(0 < self.add()["rows"] < 40_000)
        self.assertEqual([int(value) for value in values(self.table())], list(range(40_000)))
        kept = {
            path.name for path in (self.directory / "lake").iterdir() if not path.name.startswith("date=")
        }
        self.assertEqual(kept, {"_checkpoint.json", "_common_metadata", "_lock"})

    def test_added_partitions_and_expired_messages(self):
        self.produce(["a"])
        self.add()
        self.produce(["lost", "too"])
        self.expire_all()
        geminga("topic", "update", self.topic, "--partitions", "2", "--json")
        self.produce(["b"], "--partition", "0")
        self.produce(["c"], "--partition", "1")
        self.assertEqual(self.add()["expired"], {"count": 2, "first": "partition 0, offsets 1 to 2"})
        self.assertEqual(
            [(*place(row), row["value"]) for row in rows(self.table())],
            [(0, 0, b"a"), (0, 3, b"b"), (1, 0, b"c")],
        )
        self.assertEqual(self.add()["expired"]["count"], 0)

    def test_a_run_that_writes_nothing_binds_nothing(self):
        flags = ("--start-offset", 2, "--schema")
        self.produce(['{"n":0}'])
        self.assertEqual(self.add(*flags, self.write_schema(record(("n", "string"))))["rows"], 0)
        self.produce(['{"n":1}', '{"n":2}'])
        self.add(*flags, self.write_schema(record(("n", "int"))))
        self.assertEqual(self.query("data.n"), [(2,)])

    def test_an_inferred_schema_grows(self):
        for lines in (
            ['{"n":1,"o":{},"u":null}'],
            ['{"n":2.5,"o":{"a":"x"},"u":7,"new":true}', '{"n":"many"}'],
        ):
            self.produce(lines)
            summary = self.add("--parse", "json")
        self.assertEqual(summary["misfits"]["count"], 1)
        expected = [(1.0, None, None, None), (2.5, "x", 7, True), (None,) * 4]
        self.assertCountEqual(self.query("data.n, data.o.a, data.u, data.new"), expected)
        found = self.table()["data"].to_pylist()
        self.assertEqual([(row["n"], row["o"]["a"], row["u"], row["new"]) for row in found[:2]], expected[:2])

    def test_a_registered_or_given_schema_grows(self):
        self.produce(['{"n":0}'])
        self.add()
        grown = record(("n", "int"), ("m", "string", {"default": "-"}))
        for schema, line in ((record(("n", "int")), '{"n":1}'), (grown, '{"n":2,"m":"x"}')):
            self.produce([line], "--schema", self.write_schema(schema))
            self.add()
            self.summary("given", "--incremental", "--schema", self.write_schema(schema))
        self.assertCountEqual(self.query("data.n, data.m"), [(None, None), (1, None), (2, "x")])
        changed = ("--incremental", "--schema", self.write_schema(record(("n", "string"))))
        self.assert_refused(1, "another type for data.n", "given", *changed)

    def test_what_would_write_twice_or_leave_a_gap_is_refused(self):
        self.produce(["a"])
        self.add()
        self.refuses('with parse unset, and now that is "json"', "--parse", "json")
        self.refuses("with partitions unset", "--partition", 0)
        self.assert_refused(2, "cannot be used with", "lake", "--incremental", "--until", "1h ago")
        self.assert_refused(2, "directory of Parquet", "lake", "--incremental", "--format", "arrow")
        geminga("topic", "delete", self.topic, "--json")
        self.produce(["b", "c"])
        self.refuses("another topic of this name")
        checkpoint = self.directory / "lake/_checkpoint.json"
        for text, words in ((json.dumps({"version": 2}), "has version 2"), ("{", "is damaged")):
            checkpoint.write_text(text)
            self.refuses(words)
        checkpoint.unlink()
        self.refuses("holds files and no _checkpoint.json")


class Chunks(Lake):
    def test_each_is_written_by_the_run_that_sees_its_last(self):
        self.topic = "t"
        self.assertEqual(self.add()["rows"], 0)
        for number in (1, 2):
            ask(f"finish message {number}")
            self.assertEqual(self.add()["rows"], 1)
        self.assertEqual(values(self.table()), [b" 1", b" 2"])


class Regions(Lake):
    def test_two_regions(self):
        eu = os.environ["EU_NATIVE_URL"]
        self.produce(["from us"])
        eventually("eu had it", lambda: self.topic in geminga("topic", "list", url=eu).decode())
        self.produce(["from eu"], url=eu)
        eventually("both had both", lambda: all(self.export(url=url).num_rows == 2 for url in (None, eu)))
        here, there = self.export("--origin", "eu"), self.export("--origin", "eu", url=eu)
        self.assertEqual(
            (values(here), here["origin"].to_pylist(), here["id"]), ([b"from eu"], ["eu"], there["id"])
        )
        self.add()
        self.refuses("connect to the region that it was exported from", url=eu)
