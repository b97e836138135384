"""What the serializers wrote, as the command line, the console, an export and Flight show it."""

import base64
import datetime
import decimal
import json
import os
import subprocess
import tempfile

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet
from common import PATIENCE_S, geminga
from confluent_kafka.schema_registry import Schema, SchemaReference, record_subject_name_strategy
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from pyarrow import flight
from support import Case, avro, call, closed, compiled, field

NOON = datetime.datetime(2026, 3, 1, 12, tzinfo=datetime.UTC)


class Decoding(Case):
    def write(self, schema, value, **conf):
        return AvroSerializer(self.client(), schema, conf=conf)(value, self.context)

    def lines(self, *command):
        return [json.loads(line) for line in geminga(*command).splitlines()]

    def exported(self, *flags):
        return pa.ipc.open_stream(geminga("export", self.topic, "--output", "-", *flags)).read_all()

    def typed(self):
        """The column `data`, which must be the same in an export and in Flight."""
        data, client = self.exported()["data"], flight.connect(os.environ["FLIGHT_URL"])
        self.assertEqual(client.do_get(flight.Ticket(self.topic)).read_all()["data"], data)
        described = client.get_schema(flight.FlightDescriptor.for_path(self.topic)).schema
        self.assertEqual(described.field("data").type, data.type)
        return data

    def test_avro_of_two_versions_in_one_batch(self):
        cents = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
        self.client().register_schema("money", avro(field("amount", cents), name="Money"))
        references = [SchemaReference("shop.Money", "money", 1)]
        at = field("at", {"type": "long", "logicalType": "timestamp-millis"}, default=0)
        first, second = (
            avro(field("total", "shop.Money"), *more, references=references) for more in ([], [at])
        )
        total = {"amount": decimal.Decimal("0.65")}
        self.send(
            [self.write(first, {"total": total}), self.write(second, {"total": total, "at": NOON}), None]
        )

        shown = [{"total": {"amount": "A"}}, {"total": {"amount": "A"}, "at": NOON.timestamp() * 1000}]
        self.assertEqual(self.lines("read", self.topic, "-n", "2"), shown)
        consume = ("consume", self.topic, "--subscription", "s", "--from", "earliest", "--count", "2")
        self.assertEqual(self.lines(*consume), shown)
        page = call("GET", f"{self.url}/console/api/messages?topic={self.topic}&partition=0")[1]["messages"]
        self.assertEqual(
            [(it["value"]["form"], json.loads(it["value"]["shown"])) for it in page[:2]],
            [("decoded", it) for it in shown],
        )
        epoch = datetime.datetime.fromtimestamp(0, datetime.UTC)
        self.assertEqual(
            self.typed().to_pylist(), [{"total": total, "at": epoch}, {"total": total, "at": NOON}, None]
        )

    def test_json_schema(self):
        tags, note = (
            {"type": "array", "items": {"type": "string"}},
            {"oneOf": [{"type": "null"}, {"type": "string"}]},
        )
        schema = Schema(
            closed(id={"type": "integer"}, price={"type": "number"}, tags=tags, note=note, free={}), "JSON"
        )
        order = {"id": 1, "price": 2, "tags": ["t"], "note": None, "free": [1]}
        self.send([JSONSerializer(schema, self.client())(order, self.context)])
        self.assertEqual(self.lines("read", self.topic), [order])
        data = self.typed()
        self.assertEqual(
            [it.type for it in data.type],
            [pa.int64(), pa.float64(), pa.list_(pa.string()), pa.string(), pa.string()],
        )
        self.assertEqual(data.to_pylist(), [order | {"free": "[1]"}])
        self.assertEqual(self.exported("--parse", "json")["data"].to_pylist(), [order])

    def test_protobuf_of_a_message_that_is_not_the_first(self):
        kind = compiled()("Order")
        order = kind(
            id=-1,
            total={"cents": 2**64 - 1},
            lines=[{"sku": "tea"}],
            tags={"k": 0},
            blob=b"\xff",
            state="PAID",
        )
        order.placed_at.FromDatetime(NOON)
        self.send([ProtobufSerializer(kind, self.client())(order, self.context)])
        alike = {
            "id": -1,
            "total": {"cents": 2**64 - 1},
            "lines": [{"sku": "tea"}],
            "state": "PAID",
            "day": None,
        }
        shown = alike | {"tags": {"k": 0}, "placed_at": "2026-03-01T12:00:00Z", "blob": "ÿ"}
        self.assertEqual(self.lines("read", self.topic), [shown])
        self.assertEqual(
            self.typed().to_pylist(), [alike | {"tags": [("k", 0)], "placed_at": NOON, "blob": b"\xff"}]
        )

    def test_subjects_that_are_named_for_records_type_an_incremental_export(self):
        by_record = {"subject.name.strategy": record_subject_name_strategy}
        click, view = (
            self.write(avro(field(name, default=7), name=name), {name: 1}, **by_record)
            for name in ("click", "view")
        )
        with tempfile.TemporaryDirectory() as folder:
            # The view is far from both ends of the partition.
            for values in ([click] * 99 + [view] + [click] * 99, [click]):
                self.send(values)
                geminga("export", self.topic, "--output", folder, "--incremental")
            schema = pyarrow.parquet.read_schema(f"{folder}/_common_metadata")
            data = pyarrow.dataset.dataset(folder, schema).to_table().sort_by("offset")["data"].to_pylist()
        clicks = [{"click": 1, "view": None}]
        self.assertEqual(data, clicks * 99 + [{"click": None, "view": 1}] + clicks * 100)

    def test_a_value_that_only_begins_with_a_zero_is_kept_as_it_is(self):
        whole = self.write(
            avro(field("a")), {"a": 1}, **{"subject.name.strategy": record_subject_name_strategy}
        )
        others = [
            b"\0",
            whole + b"\xff",
            whole[:5],
            *(number.to_bytes(8) for number in range(0, 2**32, 2**24)),
        ]
        self.send(others)
        self.assertNotIn("data", self.exported().column_names)
        self.send([whole])

        def stored(line):
            return line["value"].encode() if "value" in line else base64.b64decode(line["value_base64"])

        *lines, last = self.lines("read", self.topic, "--format", "json")
        self.assertEqual(
            [(stored(line), "schema_id" in line) for line in lines], [(it, False) for it in others]
        )
        self.assertEqual((last["value"], last["schema_id"]), ('{"a":1}', int.from_bytes(whole[1:5])))
        self.assertEqual(geminga("read", self.topic, "--format", "raw"), b"".join([*others, whole]))
        table = self.exported()
        self.assertEqual(table["value"].to_pylist(), [*others, whole])
        self.assertEqual(table["data"].to_pylist(), [None] * len(others) + [{"a": 1}])
        self.assertEqual(table["error"].null_count, 1)

    def test_a_reader_that_follows_learns_of_new_schemas(self):
        self.send([self.write(avro(field("a")), {"a": 1})])
        command = [
            os.environ["GEMINGA"],
            "read",
            self.topic,
            "--follow",
            "-n",
            "2",
            "--url",
            os.environ["NATIVE_URL"],
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as reader:
            self.addCleanup(reader.kill)
            self.assertEqual(reader.stdout.readline(), b'{"a":1}\n')
            self.send([self.write(avro(field("late", default=0)), {"late": 2})])
            self.assertEqual(reader.communicate(timeout=PATIENCE_S)[0], b'{"late":2}\n')
