"""Two regions, and a global store that goes away."""

import os
from concurrent.futures import ThreadPoolExecutor

from common import ask, eventually, geminga
from confluent_kafka.schema_registry import SchemaReference
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from support import Case, avro, field


class Regions(Case):
    def test_ids(self):
        urls, in_eu = [self.url, os.environ["EU_HTTP_URL"]], os.environ["EU_NATIVE_URL"]
        geminga("topic", "create", self.topic, "--regions", "us,eu")
        schemas = [avro(field(f"f{index}", default=0)) for index in range(6)]

        def register(index):
            return self.client(urls[index % 2]).register_schema(self.subject, schemas[index])

        def versions(url):
            return [self.client(url).get_version(self.subject, number).schema_id for number in range(1, 7)]

        with ThreadPoolExecutor(6) as pool:
            ids = list(pool.map(register, range(6)))
        numbered = versions(urls[0])
        self.assertEqual((versions(urls[1]), sorted(numbered)), (numbered, sorted(set(ids))))
        value = AvroSerializer(self.client(), schemas[0])({"f0": 7}, self.context)
        self.send([value])
        eventually("eu has the message", lambda: geminga("read", self.topic, url=in_eu) == b'{"f0":7}\n')

        ask("kill the global store, and restart eu")
        self.assertEqual(AvroDeserializer(self.client(urls[1]))(value, self.context), {"f0": 7})
        self.assertEqual(AvroSerializer(self.client(urls[1]), schemas[0])({"f0": 7}, self.context), value)
        self.assertEqual(geminga("read", self.topic, url=in_eu), b'{"f0":7}\n')
        self.assertEqual(versions(urls[1]), numbered)
        self.refused(50301, self.client(urls[1]).register_schema, self.subject, avro())
        self.refused(50301, self.client(urls[1]).get_schema, 1)


class Joining(Case):
    def test_references(self):
        urls, values = [self.url, os.environ["EU_HTTP_URL"]], []
        order = avro(field("total", "shop.Money"), references=[SchemaReference("shop.Money", "money", 1)])
        # Their bytes are alike, so a reader with the other side's Money would not notice.
        orders = [{"total": {"cents": 5}}, {"total": {"euros": 5}}]
        for url, value in zip(urls, orders, strict=True):
            self.client(url).register_schema("money", avro(*map(field, value["total"]), name="Money"))
            values.append(AvroSerializer(self.client(url), order)(value, self.context))

        ask("join eu")
        for url in reversed(urls):
            self.assertEqual(self.client(url).get_versions("money"), [1, 2])
            self.assertEqual([AvroDeserializer(self.client(url))(it, self.context) for it in values], orders)
