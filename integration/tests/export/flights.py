"""Arrow Flight, through `pyarrow.flight`."""

import base64
import json
import os
import pathlib
import random
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pyarrow as pa
from common import PATIENCE_S, ask, eventually, geminga, report
from pyarrow import flight
from support import COLUMNS, Case, record, rows, sample, values

# gRPC's usual limit, which pyarrow would lift.
USUAL_LIMIT = [("grpc.max_receive_message_length", 4 << 20)]


def command(topic, **filters):
    return flight.FlightDescriptor.for_command(json.dumps({"topic": topic, **filters}))


class Flights(Case):
    def connect(self, location=None, **options):
        return self.enterContext(flight.connect(location or os.environ["FLIGHT_URL"], **options))

    def read(self, info, **options):
        """Each endpoint at its own location."""
        parts = [
            self.connect(part.locations[0], **options).do_get(part.ticket).read_all()
            for part in info.endpoints
        ]
        self.assertTrue(all(part.schema == info.schema for part in parts))
        return pa.concat_tables(parts)

    def info(self, **filters):
        return self.connect().get_flight_info(command(self.topic, **filters))


class Single(Flights):
    def test_a_path_is_enough(self):
        client = self.connect()
        for path in (["sample"], ["public/default/sample"], ["public", "default", "sample"]):
            descriptor = flight.FlightDescriptor.for_path(*path)
            info = client.get_flight_info(descriptor)
            self.assertEqual(
                (len(info.endpoints), info.descriptor, info.schema.names), (3, descriptor, COLUMNS)
            )
            self.assertEqual(client.get_schema(descriptor).schema, info.schema)
            self.assertEqual(rows(self.read(info)), sample())
        self.assertEqual(
            json.loads(info.endpoints[2].app_metadata), {"partition": 2, "start_offset": 0, "end_offset": 200}
        )
        self.assertEqual(report("subscription", "list", "sample"), [])

    def test_a_compaction_after_the_ends_were_fixed_loses_no_key(self):
        geminga("topic", "create", self.topic, "--compaction-in-place", "true", "--json")
        for key in "aabc":
            self.produce(["old"], "--key", key)
        geminga("topic", "compact", self.topic, "--json")
        log, table = self.info(), self.info(compacted=True)
        bounded_log, bounded_table = self.info(end_offset=4), self.info(compacted=True, end_offset=4)
        self.produce(["new"], "--key", "b")
        geminga("topic", "compact", self.topic, "--json")
        self.produce(["later"], "--key", "d")
        for info in (log, table):
            self.assertEqual(self.read(info)["offset"].to_pylist(), [1, 3, 4])
        self.assertEqual(self.read(bounded_log)["offset"].to_pylist(), [1, 3])
        with self.assertRaisesRegex(pa.ArrowException, "was compacted while it was read"):
            self.read(bounded_table)

    def test_a_listed_flight_can_be_read(self):
        self.produce(['{"n":1}'], "--schema", self.write_schema(record(("n", "int"))))
        client = self.connect()
        listed = {info.descriptor.path[0].decode(): info for info in client.list_flights()}
        self.assertEqual(
            rows(client.do_get(listed["public/default/sample"].endpoints[0].ticket).read_all()), sample()
        )
        self.assertEqual(
            listed[f"public/default/{self.topic}"].schema.field("data").type, pa.struct({"n": pa.int32()})
        )
        self.assertEqual(
            [info.descriptor.path for info in client.list_flights(b"sam")], [[b"public/default/sample"]]
        )

    def test_a_command_adds_the_filters(self):
        self.topic, since, until = "sample", 1_772_452_800_000, 1_772_496_000_000
        filters = {
            "partitions": [0, 2],
            "start_offset": 75,
            "end_offset": 190,
            "origins": ["us"],
            "columns": ["id"],
        }
        expected = [
            {"id": row["id"]}
            for row in sample()
            if row["partition"] != 1 and 75 <= row["offset"] < 190 and since <= row["publish_time"] < until
        ]
        self.assertEqual(
            rows(self.read(self.info(since="2026-03-02T12:00:00Z", until=until, **filters))), expected
        )
        self.assertEqual(self.read(self.info(origins=["eu"])).shape, (0, len(COLUMNS)))

    def test_endpoints_share_a_schema_and_keep_their_ends(self):
        geminga("topic", "create", self.topic, "--partitions", "2", "--json")
        self.produce(['{"a":1}', "junk"], "--partition", "0")
        self.produce(['{"a":1.5,"b":"x"}'], "--partition", "1")
        info = self.info(parse="json")
        self.assertEqual(self.connect().get_schema(command(self.topic, parse="json")).schema, info.schema)
        self.produce(['{"c":true}'], "--partition", "0")
        table = self.read(info)
        self.assertEqual(table["data"].to_pylist(), [{"a": 1.0, "b": None}, None, {"a": 1.5, "b": "x"}])
        self.assertIn("not JSON", table["error"][1].as_py())
        given = self.read(self.info(schema=record(("b", "string")), partitions=[1]))
        self.assertEqual(given["data"].to_pylist(), [{"b": "x"}])

    def test_mistakes_are_explained(self):
        client = self.connect()
        with self.assertRaisesRegex(KeyError, self.topic):
            self.info()
        self.assertNotIn(self.topic, geminga("topic", "list").decode())
        self.produce(["a"])
        for filters, words in (
            ({"snice": 1}, "unknown field `snice`"),
            ({"since": "2026-03-01"}, "with its zone"),
        ):
            with self.assertRaisesRegex(pa.ArrowInvalid, words):
                self.info(**filters)
        issued = self.info().endpoints[0].ticket
        ticket = json.loads(issued.ticket)
        past_the_end = json.loads(issued.ticket)
        past_the_end["plan"]["slices"][0]["offsets"]["end"] = 99
        bad_type = {"columns": ["data"], "typing": {"shape": {"decimal": [99, 0]}, "source": "Inferred"}}
        edits = [
            (ticket | {"ticket_version": 2}, "has version 2"),
            (ticket | {"plan": {}}, "is malformed"),
            (ticket | {"plan": ticket["plan"] | bad_type}, "type of data is malformed"),
            (past_the_end, "has no offset 1"),
        ]
        for edited, words in edits:
            with self.assertRaisesRegex(pa.ArrowInvalid, words):
                client.do_get(flight.Ticket(json.dumps(edited))).read_all()
        with self.assertRaisesRegex(pa.ArrowNotImplementedError, "only reads"):
            list(client.do_action("drop"))
        geminga("topic", "delete", self.topic, "--json")
        self.produce(["b"])
        with self.assertRaisesRegex(KeyError, "another topic"):
            client.do_get(issued).read_all()

    def test_expired_offsets_fail_the_stream_unless_skipped(self):
        self.produce(["a", "b"])
        strict, lenient = self.info(), self.info(skip_expired=True)
        self.expire_all()
        with self.assertRaisesRegex(flight.FlightError, "retention has removed .* offsets 0 to 1"):
            self.read(strict)
        self.assertEqual(self.read(lenient).num_rows, 0)

    def test_messages_fit_the_usual_limit_where_rows_allow(self):
        lines = [b"%-1024d" % number for number in range(12_000)]
        self.produce(lines, "--compression", "zstd", "--batch-size", "4900KiB", "--linger", "1h")
        self.assertTrue(values(self.read(self.info(), generic_options=USUAL_LIMIT)) == lines)
        large = random.Random(3).randbytes(6 << 20)
        self.produce([large], "--format", "raw")
        self.assertTrue(values(self.read(self.info(start_offset=12_000))) == [large])


class SmallBudget(Flights):
    """The exports' share is 12 MiB."""

    def test_a_value_beyond_the_share_is_reported(self):
        self.produce([bytes(13 << 20)], "--format", "raw")
        with self.assertRaisesRegex(pa.ArrowInvalid, "over the limit of 12582912.*keep_unreadable"):
            self.read(self.info())
        (row,) = rows(self.read(self.info(keep_unreadable=True)))
        self.assertEqual(
            (row["value"], row["error"]),
            (None, "unreadable: it has 13631488 bytes, over the limit of 12582912"),
        )

    def test_a_value_that_would_swell_keeps_its_row_and_is_not_parsed(self):
        # Four million nulls, between two lists of one.
        for value in (b"\x02\0", b"\x80\x80\x80\x04\0", b"\x02\0"):
            self.produce([value], "--format", "raw")
        schema = record(("x", {"type": "array", "items": "null"}))
        table = self.read(self.info(parse="avro", schema=schema))
        self.assertEqual(table["data"].to_pylist(), [{"x": [None]}, None, {"x": [None]}])
        self.assertEqual(table["error"][1].as_py(), "the value needs more than 66816 bytes as JSON")

    def test_large_values_are_parsed_in_turns(self):
        sent = [
            {"n": 1},
            {"long": "x" * (2 << 20)},
            {"many": [0] * 100_000},
            {"many": [0] * 1_500_000},
            {"n": 2},
        ]
        self.produce(json.dumps(value, separators=",:") for value in sent)
        info = self.info(parse="json")
        with ThreadPoolExecutor() as pool:
            first, second = pool.map(self.read, [info, info])
        expected = [dict.fromkeys(("n", "long", "many")) | value for value in sent]
        self.assertTrue(first == second and first["data"].to_pylist() == [*expected[:3], None, expected[4]])
        self.assertIn("needs more than 20971520 bytes as columns", first["error"][3].as_py())

    def test_clients_that_stop_reading_keep_nobody_out(self):
        self.produce_bulk(20_000)
        ticket = self.info().endpoints[0].ticket
        small_window = [("grpc.http2.bdp_probe", 0), ("grpc.use_local_subchannel_pool", 1)]
        idle = self.connect(generic_options=small_window)
        stalled = [idle.do_get(ticket) for _ in range(12)]
        self.assertEqual(geminga("read", self.topic, "--count", "1").strip(), b"0")
        self.assertEqual(self.connect().do_get(ticket).read_all().num_rows, 20_000)
        with self.assertRaises(flight.FlightUnavailableError):
            stalled[0].read_all()


class Cluster(Flights):
    def test_endpoints_are_at_the_owners_and_outlive_them(self):
        geminga("topic", "create", self.topic, "--partitions", "4", "--json")
        for partition in range(4):
            self.produce([str(partition)], "--partition", str(partition))
        info, flights = self.info(), json.loads(os.environ["FLIGHT_URLS"])
        owners = [
            partition["owner"] for partition in report("topic", "describe", self.topic)["partition_details"]
        ]
        self.assertEqual(set(owners), set(flights))
        self.assertEqual(
            [part.locations[0].uri.decode() for part in info.endpoints], [flights[owner] for owner in owners]
        )
        self.assertEqual(values(self.read(info)), [b"0", b"1", b"2", b"3"])
        self.assertEqual(rows(self.export()), rows(self.read(info)))
        ask("stop the second broker")
        client = self.connect()
        self.assertEqual(
            [values(client.do_get(part.ticket).read_all()) for part in info.endpoints],
            [[b"0"], [b"1"], [b"2"], [b"3"]],
        )


class Secured(Flights):
    def setUp(self):
        super().setUp()
        self.keys = json.loads(os.environ["KEYS"])
        self.trust = {"tls_root_certs": pathlib.Path(self.keys["ca"]).read_bytes()}
        self.client, self.path = self.connect(**self.trust), flight.FlightDescriptor.for_path("open")

    def options(self, header):
        return flight.FlightCallOptions(headers=[(b"authorization", header)], timeout=PATIENCE_S)

    def bearer(self, role):
        return self.options(b"Bearer " + self.keys["tokens"][role].encode())

    def assert_reads(self, client, options=None):
        (part,) = client.get_flight_info(self.path, options).endpoints
        self.assertEqual(part.locations[0].uri.decode(), os.environ["FLIGHT_URL"])
        self.assertEqual(values(client.do_get(part.ticket, options).read_all()), [b"hello"])

    def assert_all_fail(self, error, options):
        ticket = self.client.get_flight_info(self.path, self.bearer("root")).endpoints[0].ticket
        for descriptor in (self.path, command("missing")):
            self.assertRaises(error, self.client.get_flight_info, descriptor, options)
            # pyarrow gives this call's errors no types of their own.
            kind = error.__name__.removeprefix("Flight").removesuffix("Error")
            self.assertRaisesRegex(OSError, kind, self.client.get_schema, descriptor, options)
        for shown in (ticket, flight.Ticket("open")):
            self.assertRaises(error, lambda shown=shown: self.client.do_get(shown, options).read_all())

    def test_every_way_of_signing_in(self):
        password = self.keys["password"].encode()
        self.assert_reads(self.client, self.bearer("reader"))
        self.assert_reads(self.client, self.options(b"Basic " + base64.b64encode(b"reader:" + password)))
        _, header = self.client.authenticate_basic_token(b"reader", password)
        self.assert_reads(self.connect(**self.trust), self.options(header))
        chain, key = (pathlib.Path(path).read_bytes() for path in self.keys["certificate"])
        certified = self.connect(**self.trust, cert_chain=chain, private_key=key)
        self.assert_reads(certified)
        # What a handshake answers it with.
        self.assert_reads(certified, self.options(b"Bearer none"))

    def test_no_call_passes_without_the_right(self):
        for options in (None, self.options(b"Bearer nonsense")):
            self.assert_all_fail(flight.FlightUnauthenticatedError, options)
            self.assertRaises(
                flight.FlightUnauthenticatedError,
                lambda options=options: list(self.client.list_flights(b"", options)),
            )
        self.assertRaises(
            flight.FlightUnauthenticatedError, self.client.authenticate_basic_token, b"reader", b"wrong"
        )
        for role in ("writer", "stranger", "watcher"):
            self.assert_all_fail(flight.FlightUnauthorizedError, self.bearer(role))
        plain = self.connect(os.environ["FLIGHT_URL"].replace("+tls", ""))
        self.assertRaises(
            flight.FlightUnavailableError, plain.get_flight_info, self.path, self.bearer("root")
        )

    def test_listings_show_only_what_may_be_read(self):
        def listed(role):
            return [info.descriptor.path[0] for info in self.client.list_flights(b"open", self.bearer(role))]

        self.assertEqual(listed("root"), [b"acme/private/open", b"public/default/open"])
        self.assertEqual(
            [listed(role) for role in ("reader", "writer", "watcher")], [[b"public/default/open"], [], []]
        )

    def test_the_command_needs_only_the_right_to_consume(self):
        self.topic, tokens = "open", self.keys["tokens"]
        self.assertEqual(values(self.export("--token", tokens["reader"])), [b"hello"])
        self.assert_refused(1, "consume", "no.arrow", "--token", tokens["writer"])

    def test_revoking_the_right_ends_a_stream(self):
        self.enterContext(mock.patch.dict(os.environ, GEMINGA_TOKEN=self.keys["tokens"]["root"]))
        self.produce_bulk(20_000)
        geminga("role", "grant", "guest", "public/default", "--rights", "consume")
        client = self.connect(**self.trust, generic_options=[("grpc.http2.bdp_probe", 0)])
        stream = client.do_get(flight.Ticket(self.topic), self.bearer("guest"))
        stream.read_chunk()
        geminga("role", "revoke", "guest", "public/default")
        eventually("the broker knew", lambda: not list(client.list_flights(b"", self.bearer("guest"))))
        self.assertRaises(flight.FlightUnauthorizedError, stream.read_all)
