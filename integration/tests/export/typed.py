"""The column `data`."""

import datetime
import enum
import io
import json
import math
import uuid
from decimal import Decimal

import fastavro
import pyarrow as pa
from common import geminga
from pulsar import schema as fields
from support import Case, record, sql, values

UTC = datetime.UTC


def logical(kind, name, **more):
    return {"type": kind, "logicalType": name, **more}


def data(table):
    table.validate(full=True)
    return table["data"].to_pylist()


def types(table):
    return {field.name: field.type for field in table.schema.field("data").type}


def avro(schema, value):
    encoded = io.BytesIO()
    fastavro.schemaless_writer(encoded, fastavro.parse_schema(schema), value)
    return encoded.getvalue()


class Json(Case):
    def test_late_mixed_nested_and_wide(self):
        first = {"price": 1, "id": 2**63 - 1, "hash": 2**64 - 1, "exact": 2**53 + 1, "user": {"tags": []}}
        last = {"price": 2.2250738585072011e-308, "id": -(2**63), "hash": 0, "exact": 0.5, "late": True}
        last["user"] = {"tags": [{"n": [1, None]}, {"m": "é\n"}]}
        self.produce(map(json.dumps, [first, *[{"pad": "x" * 500}] * 6000, last]))
        table = self.export("--parse", "json")
        expected = {
            "price": pa.float64(),
            "id": pa.int64(),
            "hash": pa.uint64(),
            "exact": pa.decimal128(38, 1),
        }
        self.assertEqual({name: types(table)[name] for name in expected}, expected)
        last["user"] = {"tags": [{"n": [1, None], "m": None}, {"n": None, "m": "é\n"}]}
        found = data(table)
        self.assertEqual([found[0], found[-1]], [first | {"pad": None, "late": None}, last | {"pad": None}])
        self.assertEqual((table["error"].null_count, self.reported["misfits"]["count"]), (6002, 0))
        query = (
            f"select data.hash, data.exact, data.user.tags[2].m from '{self.path}' where data.id is not null"
        )
        self.assertEqual(sql(query), [(2**64 - 1, 2**53 + 1, None), (0, Decimal("0.5"), "é\n")])

    def test_awkward_objects(self):
        self.produce(
            [
                '{"Id":1,"id":2,"ID_2":3,"":4,"a.b":5,"none":null,"empty":{},"mix":1}',
                '{"mix":{"a": "b"}}',
                "{}",
            ]
        )
        table = self.export("--parse", "json")
        self.assertEqual(list(types(table)), ["Id", "id_2", "ID_2_2", "_", "a.b", "none", "empty", "mix"])
        self.assertEqual(self.reported["json_fields"], ["data.mix"])
        columns = 'data.id, data.id_2, data."a.b", data.empty is null, data.mix, data is null'
        query = f"select {columns} from '{self.path}'"
        nothing = (None, None, None, True)
        self.assertEqual(
            sql(query),
            [(1, 2, 5, False, "1", False), (*nothing, '{"a": "b"}', False), (*nothing, None, False)],
        )

    def test_keys_that_are_data(self):
        self.produce(json.dumps({"by": {f"user{number}": number}}) for number in range(1500))
        table = self.export("--parse", "json")
        self.assertEqual(data(table), [{"by": [(f"user{number}", number)]} for number in range(1500)])
        self.assertEqual(sql(f"select sum(data.by['user1499']) from '{self.path}'"), [(1499,)])

    def test_a_misfit_keeps_its_row(self):
        lines = [b'{"n":1}', b"not json", b'{"n":2,"n":3}', b"[4]", b'{"n":"\xff"}', b'{"n":5} x', b'{"n":6}']
        self.produce(lines)
        self.produce(["gone"], "--tombstones")
        table = self.export("--parse", "json")
        self.assertEqual(
            (values(table), data(table)), ([*lines, None], [{"n": 1}, *[None] * 5, {"n": 6}, None])
        )
        errors = table["error"].to_pylist()
        self.assertEqual([error is not None for error in errors], [False, *[True] * 5, False, False])
        self.assertEqual(errors[2:4], ['in data, the key "n" comes twice', "in data, [4] is not an object"])
        _, notes = self.finish(self.start("out.arrow", "--parse", "json", "--columns", "data"))
        self.assertRegex(
            notes, "warning: 5 values did not fit .* partition 0, offset 1: the value is not JSON"
        )
        self.assertEqual(pa.ipc.open_file(self.directory / "out.arrow").schema.names, ["data", "error"])

    def test_a_given_schema(self):
        at, cost = logical("long", "timestamp-millis"), logical("bytes", "decimal", precision=6, scale=2)
        schema = self.write_schema(record(("n", "int"), ("at", at), ("cost", cost, {"default": "\0"})))
        lines = ['{"n":1,"at":"2026-03-01T10:30:00+01:00","cost":19.99,"other":0}', '{"n":2,"at":1000}']
        self.produce([*lines, '{"n":3000000000,"at":0}', '{"at":0}', '{"n":1,"at":0,"cost":0.125}'])
        table = self.export("--schema", schema)
        first = {"n": 1, "at": datetime.datetime(2026, 3, 1, 9, 30, tzinfo=UTC), "cost": Decimal("19.99")}
        second = {"n": 2, "at": datetime.datetime.fromtimestamp(1, UTC), "cost": 0}
        self.assertEqual(data(table), [first, second, None, None, None])
        self.assertEqual(table["error"][2].as_py(), "in data.n, 3000000000 is not of the type int32")
        self.assert_refused(
            1, "looks like JSON Schema", "no", "--schema", self.write_schema({"type": "object"})
        )

    def test_avro_with_no_registered_schema(self):
        schema = record(("n", "long"), ("text", "string"))
        self.produce([avro(schema, {"n": -(2**63), "text": "é"})], "--format", "raw")
        self.produce([b"\x02\x7f"], "--format", "raw")
        table = self.export("--parse", "avro", "--schema", self.write_schema(schema))
        self.assertEqual(
            (data(table), self.reported["misfits"]["count"]), ([{"n": -(2**63), "text": "é"}, None], 1)
        )


class Registered(Case):
    def send(self, schema, value):
        self.produce([avro(schema, value)], "--format", "raw", "--schema", self.write_schema(schema))

    def test_every_type(self):
        point = record(("x", "float"), name="geo.Point")
        moment = datetime.datetime(2026, 3, 1, 9, 30, 0, 123456)
        cases = [
            ("day", logical("int", "date"), moment.date()),
            ("clock", logical("int", "time-millis"), datetime.time(9, 30, 0, 123000)),
            ("at", logical("long", "timestamp-micros"), moment.replace(tzinfo=UTC)),
            ("local", logical("long", "local-timestamp-micros"), moment),
            (
                "cost",
                logical("bytes", "decimal", precision=30, scale=4),
                Decimal("-12345678901234567890.1234"),
            ),
            (
                "fee",
                logical("fixed", "decimal", precision=4, scale=1, size=8) | {"name": "Fee"},
                Decimal("-0.5"),
            ),
            ("raw", "bytes", bytes(range(256))),
            ("state", {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}, "PAID"),
            ("maybe", ["null", "long"], 2**63 - 1),
            ("edge", "double", float("-inf")),
            ("near", point, {"x": 0.25}),
            ("path", {"type": "array", "items": ["null", "geo.Point"]}, [{"x": 1.5}, None]),
        ]
        changed = [
            ("uuid", logical("string", "uuid"), uuid.UUID(int=1), str(uuid.UUID(int=1))),
            ("counts", {"type": "map", "values": "int"}, {"b": 2, "a": 1}, [("a", 1), ("b", 2)]),
            ("either", ["null", "int", "string"], "7", '"7"'),
            (
                "chain",
                record(("next", ["null", "Link"]), name="Link"),
                {"next": {"next": None}},
                {"next": '{"next":null}'},
            ),
        ]
        self.send(
            record(*(case[:2] for case in cases + changed)), {case[0]: case[2] for case in cases + changed}
        )
        table = self.export()
        self.assertEqual(data(table), [{case[0]: case[-1] for case in cases + changed}])
        self.assertEqual(self.reported["json_fields"], ["data.either", "data.chain.next"])
        found = sql(f"select data.day, data.cost, data.counts['b'], data.path[1].x from '{self.path}'")
        self.assertEqual(found, [(moment.date(), cases[4][2], 2, 1.5)])
        self.assertNotIn("data", self.export("--parse", "none").schema.names)

    def test_versions_share_one_column(self):
        geminga("topic", "create", self.topic, "--schema-compatibility", "always", "--json")
        self.send(
            record(("n", "int"), ("who", "string"), ("old", "boolean")), {"n": 1, "who": "a", "old": True}
        )
        renamed, added = ("user", "string", {"aliases": ["who"]}), ("tier", "string", {"default": "basic"})
        self.send(record(("n", "long"), renamed, added), {"n": 2**40, "user": "b", "tier": "gold"})
        self.produce(['{"n":3,"user":"c"}', "junk"])
        table = self.export()
        expected = [(1, "a", True, "basic"), (2**40, "b", None, "gold"), (3, "c", None, "basic")]
        self.assertEqual(
            data(table),
            [*(dict(zip(("n", "user", "old", "tier"), row, strict=True)) for row in expected), None],
        )
        # After a deletion, the columns are the new schema's, and do not hide that old messages have more.
        geminga("schema", "delete", self.topic, "--json")
        self.send(record(("n", "long")), {"n": 5})
        table = self.export()
        self.assertEqual(
            (data(table)[-1], table["error"][0].as_py()), ({"n": 5}, "in data, the field who has no column")
        )

    def test_what_pythons_json_schema_writes(self):
        color = enum.Enum("Color", {"RED": 1, "BLUE": "b"})

        class Reading(fields.Record):
            shade = color
            level = fields.Double()
            raw = fields.Bytes()

        producer = self.pulsar_producer(schema=fields.JsonSchema(Reading))
        producer.send(Reading(shade=color.RED, level=-math.inf, raw=b"\xc3\xa9"))
        producer.send(Reading(shade=color.BLUE, level=math.nan, raw="€".encode()))
        first, second = data(self.export())
        self.assertEqual(first, {"shade": "1", "level": -math.inf, "raw": b"\xc3\xa9"})
        self.assertEqual((second["shade"], second["raw"]), ("b", "€".encode()))
        self.assertTrue(math.isnan(second["level"]))

    def test_a_json_schema(self):
        schema = self.write_schema(
            record(("n", "int"), ("at", ["null", logical("long", "timestamp-millis")]))
        )
        self.produce(['{"n":1,"at":5000}', '{"n":2}'], "--schema", schema, "--schema-type", "json")
        at = datetime.datetime.fromtimestamp(5, UTC)
        self.assertEqual(data(self.export()), [{"n": 1, "at": at}, {"n": 2, "at": None}])
        self.assertEqual(types(self.export("--parse", "json")), {"n": pa.int64(), "at": pa.int64()})
