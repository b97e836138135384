"""Two regions, and a global store that goes away."""

import os
from concurrent.futures import ThreadPoolExecutor

from common import ask, eventually, geminga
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
