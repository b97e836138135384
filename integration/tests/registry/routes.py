"""The routes and their rules. Each test has a namespace, and so a registry, of its own."""

import json
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from common import PATIENCE_S, geminga
from confluent_kafka.schema_registry import Schema, SchemaReference
from support import Case, avro, call, closed, field, record

A, B, B_OR_0 = field("a"), field("b"), field("b", default=0)


class Routes(Case):
    def setUp(self):
        super().setUp()
        self.namespace = f"public/{self.topic[:60]}"
        geminga("namespace", "create", self.namespace)
        self.url += f"/registry/{self.namespace}"

    def register(self, subject, schema, **named):
        return self.client().register_schema(subject, schema, **named)

    def call(self, method, path, body=None):
        return call(method, self.url + path, body)

    def code(self, method, path, body=None):
        status, answer = self.call(method, path, body)
        return status if status == 200 else answer["error_code"]

    def test_equal_schemas_share_an_id_and_each_subject_counts_its_versions(self):
        odd = "a/b %ü"
        first, second = self.register(odd, avro(A)), self.register(odd, avro(A, B_OR_0))
        spaced = Schema(json.dumps(json.loads(record(A)), indent=2, sort_keys=True))
        self.assertEqual([self.register(odd, spaced), self.register("t", avro(A, B_OR_0))], [first, second])
        client = self.client()
        self.assertEqual((client.get_subjects(), client.get_versions(odd)), ([odd, "t"], [1, 2]))
        self.assertEqual(
            [client.get_subjects("t"), client.get_subjects(":*:", offset=1, limit=5)], [["t"]] * 2
        )
        self.assertEqual(client.get_subjects_by_schema_id(second), [odd, "t"])
        self.assertEqual([it.version for it in client.get_schema_versions(second)], [2, 1])
        latest = client.get_latest_version(odd)
        self.assertEqual((latest.version, latest.schema_id), (2, second))
        self.assertEqual(client.get_schema_by_guid(latest.guid), client.get_schema(second))
        self.assertEqual(client.lookup_schema(odd, avro(A)).version, 1)
        self.assertEqual(self.call("GET", f"/schemas/ids/{first}/schema"), (200, json.loads(record(A))))
        self.assertEqual([it["id"] for it in self.call("GET", "/schemas?latestOnly=true")[1]], [second] * 2)
        self.assertEqual(
            self.call("POST", "/subjects/t/versions", {"schema": record(A)}), (200, {"id": first})
        )
        self.refused(40401, client.get_versions, "none")
        self.refused(40402, client.get_version, "t", 9)
        self.refused(40403, client.get_schema, 1)
        self.refused(40403, client.lookup_schema, "t", avro(B))
        self.refused(42202, client.get_version, "t", 0)

    def test_each_level_checks_its_direction_against_its_versions(self):
        def json_schema(kinds):
            return Schema(json.dumps({"type": kinds}), "JSON")

        def proto(messages):
            return Schema("".join(f"message {name} {{}}" for name in messages), "PROTOBUF")

        formats = [
            (lambda kinds: Schema(json.dumps(kinds)), ["null", "string", "boolean"]),
            (json_schema, ["null", "string", "boolean"]),
            (proto, ["A", "B", "C"]),
        ]
        # Which levels take a schema with more cases than the latest, and one with fewer.
        for level, takes_more, takes_fewer in [
            ("NONE", True, True),
            ("BACKWARD", True, False),
            ("FORWARD", False, True),
            ("FULL", False, False),
        ]:
            for index, (make, (a, b, c)) in enumerate(formats):
                subject, client = f"{level}{index}", self.client()
                client.set_compatibility(subject, "NONE")
                for cases in ([c], [a, b]):
                    self.register(subject, make(cases))
                client.set_compatibility(subject, level)
                verdicts = [
                    client.test_compatibility_all_versions(subject, make(it)) for it in ([b, a, c], [a])
                ]
                self.assertEqual(verdicts, [takes_more, takes_fewer], subject)
                if level != "NONE":
                    client.set_compatibility(subject, f"{level}_TRANSITIVE")
                    self.assertTrue(client.test_compatibility(subject, make([b, a]), 2))
                    self.refused(409, self.register, subject, make([b, a]), saying="version 1")
                    client.delete_version(subject, 1)
                    self.register(subject, make([b, a]))

    def test_configs_are_inherited_and_backward_by_default(self):
        client = self.client()
        self.register("s", avro(A))
        self.refused(409, self.register, "s", avro(A, B), saying="field b of Order")
        self.refused(409, self.register, "s", Schema("{}", "JSON"), saying="AVRO is not JSON")
        verdict = self.call("POST", "/compatibility/subjects/s/versions/1?verbose=true", {"schema": '"int"'})[
            1
        ]
        self.assertEqual((verdict["is_compatible"], len(verdict["messages"])), (False, 1))
        self.assertEqual(client.get_compatibility(), "BACKWARD")
        self.refused(40408, client.get_compatibility, "s")
        self.refused(42203, client.set_compatibility, None, "sideways")
        self.assertEqual(client.set_compatibility(None, "forward"), {"compatibility": "FORWARD"})
        self.assertEqual(
            self.call("GET", "/config/s?defaultToGlobal=true")[1], {"compatibilityLevel": "FORWARD"}
        )
        self.register("s", avro(A, B))
        self.assertEqual(self.call("DELETE", "/config")[1], {"compatibilityLevel": "FORWARD"})
        self.assertEqual(client.get_compatibility(), "BACKWARD")
        self.assertEqual(self.code("PUT", "/config", {"compatibilityGroup": "v"}), 42203)

    def test_normalising_makes_one_schema_of_two_orders(self):
        one, other = (Schema(closed(**{name: True for name in names}), "JSON") for names in ("ab", "ba"))
        self.assertNotEqual(self.register("s", one), self.register("s", other))
        normal = self.register("n", one, normalize_schemas=True)
        self.assertEqual(self.register("n", other, normalize_schemas=True), normal)
        self.assertEqual(self.call("PUT", "/config/n", {"normalize": True}), (200, {"normalize": True}))
        self.assertEqual(self.client().lookup_schema("n", other).schema_id, normal)

    def test_a_deletion_is_soft_first_and_waits_for_referrers(self):
        client, money = self.client(), avro(A, name="Money")
        money_id = self.register("money", money)
        order = avro(field("total", "Money"), references=[SchemaReference("shop.Money", "money", 1)])
        order_id = self.register("order", order)
        self.assertEqual(client.get_referenced_by("money", 1), [order_id])
        self.refused(42206, client.delete_version, "money", 1)
        self.refused(40405, client.delete_subject, "order", permanent=True)
        self.refused(40407, client.delete_version, "order", 1, permanent=True)
        self.assertEqual([client.delete_subject("order"), client.delete_version("money", 1)], [[1], 1])
        self.refused(40404, client.delete_subject, "order")
        self.refused(40406, client.delete_version, "money", 1)
        self.refused(42201, self.register, "other", order, saying="deleted")
        self.refused(42206, client.delete_subject, "money", permanent=True)
        self.assertEqual((client.get_subjects(), client.get_subjects(deleted=True)), ([], ["money", "order"]))
        self.assertEqual(client.get_schema(order_id).references, order.references)
        self.assertEqual(client.get_version("money", 1, deleted=True).schema_id, money_id)

        self.assertEqual(client.delete_subject("order", permanent=True), [1])
        self.refused(40403, self.client().get_schema, order_id)
        self.assertEqual(self.register("money", money), money_id)
        self.assertEqual(client.get_versions("money", deleted=True), [2])
        self.register("order", avro(B))
        self.assertEqual(client.get_versions("order"), [1])

    def test_an_import_keeps_its_numbers_and_an_id_keeps_its_meaning(self):
        def importing(subject, fields, **numbers):
            return self.code("POST", f"/subjects/{subject}/versions", {"schema": record(*fields), **numbers})

        client = self.client()
        known = self.register("s", avro(A))
        self.assertEqual(importing("new", [B], id=7), 42205)
        self.refused(42205, client.update_global_mode, "IMPORT")
        self.refused(42204, client.update_global_mode, "WRITEONLY")
        self.refused(40409, client.get_mode, "new")
        client.update_global_mode("IMPORT", force=True)
        for fields, numbers, code in [
            ([A, B], {"id": 8, "version": 5}, 200),
            ([B], {"id": 7, "version": 3}, 200),
            ([B], {"id": 7, "version": 3}, 200),
            ([A], {"id": 7, "version": 6}, 42205),
            ([A], {"id": 9, "version": 3}, 42205),
            ([B_OR_0], {}, 42205),
        ]:
            self.assertEqual(importing("new", fields, **numbers), code, numbers)
        client.update_global_mode("READONLY")
        self.assertEqual((client.get_versions("new"), self.register("s", avro(A))), ([3, 5], known))
        self.refused(42205, self.register, "s", avro(A, B_OR_0))
        self.refused(42205, client.delete_subject, "s")
        client.update_mode("t", "READWRITE")
        self.assertEqual((self.register("t", avro(B)), client.delete_mode("t")), (7, "READWRITE"))

    def test_registrations_at_once_each_get_a_version(self):
        schemas = [avro(field(f"f{index % 12}", default=0)) for index in range(24)]
        with ThreadPoolExecutor(12) as pool:
            bodies = [{"schema": schema.schema_str} for schema in schemas]
            ids = list(
                pool.map(lambda body: self.call("POST", "/subjects/s/versions", body)[1]["id"], bodies)
            )
        self.assertEqual((ids[:12], len(set(ids))), (ids[12:], 12))
        self.assertEqual(self.client().get_versions("s"), list(range(1, 13)))

    def test_bad_input_is_refused_by_name(self):
        gone = {"name": "n", "subject": "gone", "version": 1}
        for body, code in [
            (b"{", 400),
            ({"schema": 1}, 400),
            ({}, 42201),
            ({"schema": "{"}, 42201),
            ({"schema": "[" * 9000}, 42201),
            ({"schema": '"int"', "schemaType": "XML"}, 42201),
            ({"schema": '"int"', "ruleSet": {"domainRules": [{"name": "encrypt"}]}}, 42201),
            ({"schema": '"int"', "references": [gone]}, 42201),
            ({"schema": '"int"', "references": [gone] * 101}, 42209),
            ({"schema": json.dumps({"type": "int", "doc": "d" * (512 << 10)})}, 42209),
            (
                {"schema": json.dumps({"type": "int", "doc": '"' * (250 << 10)}), "metadata": {"tags": {}}},
                200,
            ),
        ]:
            self.assertEqual(self.code("POST", "/subjects/s/versions", body), code, str(body)[:80])
        for subject in ("__GLOBAL", "a%09b", "s" * 513):
            self.assertEqual(self.code("POST", f"/subjects/{subject}/versions", {"schema": '"int"'}), 42208)
        self.assertEqual(self.code("GET", "/associations/resources/-/t"), 404)

    def test_bodies_that_stall_hold_up_no_deserializer(self):
        known, url = self.register("s", avro(A)), urlsplit(self.url)
        head = f"POST {url.path}/subjects/s HTTP/1.1\r\nHost: {url.netloc}\r\nContent-Length: 9\r\n"
        stalled = []
        for _ in range(16):
            stalled.append(self.enterContext(socket.create_connection((url.hostname, url.port), PATIENCE_S)))
            stalled[-1].sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
            # That is sent once the request has its turn.
            self.assertIn(b"100 Continue", stalled[-1].recv(999))
        self.assertEqual(self.code("GET", f"/schemas/ids/{known}"), 200)
        self.assertEqual(select.select(stalled, [], [], 0)[0], [])

    def test_the_checks_of_one_schema_are_bounded_together(self):
        def aliased(version):
            """Comparing two takes nearly as many steps as one comparison may."""
            inner = {"type": "fixed", "name": "F", "size": 1, "aliases": ["x"] * 300}
            kinds = [inner] + [["F"]] * 149
            return avro(
                *(field(f"f{index}", kind) for index, kind in enumerate(kinds)),
                field(f"v{version}", default=0),
            )

        self.client().set_compatibility("s", "NONE")
        for version in range(15):
            self.register("s", aliased(version))
        self.client().set_compatibility("s", "FULL_TRANSITIVE")
        self.refused(409, self.register, "s", aliased(99), saying="too much to check")
        self.client().set_compatibility("s", "FULL")
        self.register("s", aliased(99))

    def test_a_chain_of_references_is_bounded(self):
        references = []
        for index in range(102):
            text = json.dumps({"items": {"$ref": f"{index - 1}.json"}} if index else {})
            body = {"schema": text, "schemaType": "JSON", "references": references}
            self.assertEqual(
                self.code("POST", f"/subjects/{index}/versions", body), 200 if index < 101 else 42209
            )
            references = [{"name": f"{index}.json", "subject": str(index), "version": -1}]

    def test_a_registry_goes_with_its_namespace(self):
        known = self.register("s", avro(A))
        self.assertEqual(call("GET", self.url.split("/registry")[0] + "/subjects"), (200, []))
        geminga("namespace", "delete", self.namespace)
        self.assertEqual(self.code("GET", "/subjects"), 404)
        geminga("namespace", "create", self.namespace)
        self.assertEqual(self.client().get_subjects(), [])
        self.refused(40403, self.client().get_schema, known)
