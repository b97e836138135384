"""What the tests of the schema registry share."""

import json
import os
import subprocess
import tempfile
import unittest
import urllib.error
import urllib.request
from pathlib import Path

import confluent_kafka as ck
from common import PATIENCE_S
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, timestamp_pb2
from google.type import date_pb2

MONEY_PROTO = 'syntax = "proto3"; package shop; message Money { uint64 cents = 1; }'
ORDER_PROTO = """syntax = "proto3";
package shop;
import "money.proto";
import "google/protobuf/timestamp.proto";
import "google/type/date.proto";
option java_multiple_files = true;
message Note { string text = 1; }
// Not the first, so its values have a longer path.
message Order {
  message Line { string sku = 1; }
  enum State { NEW = 0; PAID = 1; }
  int64 id = 1;
  Money total = 2;
  repeated Line lines = 3;
  map<string, int32> tags = 4;
  google.protobuf.Timestamp placed_at = 5;
  State state = 6;
  optional bytes blob = 7;
  google.type.Date day = 8;
  %s
}
"""


def record(*fields, name="Order"):
    return json.dumps({"type": "record", "name": name, "namespace": "shop", "fields": list(fields)})


def field(name, kind="int", **more):
    return {"name": name, "type": kind, **more}


def avro(*fields, name="Order", references=()):
    return Schema(record(*fields, name=name), "AVRO", list(references))


def closed(**properties):
    return json.dumps(
        {"title": "Order", "type": "object", "properties": properties, "additionalProperties": False}
    )


def compiled(more=""):
    """Gives the classes that protoc makes of the order's file, by name."""
    files = descriptor_pb2.FileDescriptorSet()
    for known in (timestamp_pb2, date_pb2):
        known.DESCRIPTOR.CopyToProto(files.file.add())
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "known").write_bytes(files.SerializeToString())
        Path(folder, "money.proto").write_text(MONEY_PROTO)
        Path(folder, "order.proto").write_text(ORDER_PROTO % more)
        command = ["protoc", "-I.", "--descriptor_set_in=known", "--include_imports", "-oall", "order.proto"]
        subprocess.run(command, cwd=folder, check=True, timeout=PATIENCE_S)
        files.ParseFromString(Path(folder, "all").read_bytes())
    pool = descriptor_pool.DescriptorPool()
    for file in files.file:
        pool.Add(file)
    return lambda name: message_factory.GetMessageClass(pool.FindMessageTypeByName(f"shop.{name}"))


def call(method, url, body=None, headers=None):
    """The status, and the body as JSON if it is that."""
    data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    try:
        response = urllib.request.urlopen(
            urllib.request.Request(url, data, headers or {}, method=method), timeout=PATIENCE_S
        )
    except urllib.error.HTTPError as error:
        response = error
    with response:
        text = response.read().decode()
    try:
        return response.status, json.loads(text)
    except ValueError:
        return response.status, text


class Case(unittest.TestCase):
    def setUp(self):
        self.topic = self.id().rsplit(".", 1)[1]
        self.subject = f"{self.topic}-value"
        self.context = SerializationContext(self.topic, MessageField.VALUE)
        self.url = os.environ["HTTP_URL"]

    def client(self, url=None, **conf):
        """A new one, which has nothing in its cache."""
        named = {name.replace("_", "."): value for name, value in conf.items()}
        return SchemaRegistryClient({"url": url or self.url, "max.retries": 0} | named)

    def refused(self, code, function, *arguments, saying="", **named):
        with self.assertRaises(SchemaRegistryError) as caught:
            function(*arguments, **named)
        error = caught.exception
        self.assertEqual((error.error_code, error.http_status_code), (code, int(str(code)[:3])), error)
        self.assertIn(saying, error.error_message)

    def send(self, values):
        producer, errors = ck.Producer({"bootstrap.servers": os.environ["KAFKA_URL"], "log_level": 3}), []
        for value in values:
            producer.produce(self.topic, value, on_delivery=lambda error, _: errors.append(error))
        self.assertEqual((producer.flush(PATIENCE_S), errors), (0, [None] * len(values)))

    def through_kafka(self, values):
        self.send(values)
        consumer = ck.Consumer({"bootstrap.servers": os.environ["KAFKA_URL"], "group.id": self.topic})
        self.addCleanup(consumer.close)
        consumer.assign([ck.TopicPartition(self.topic, 0, 0)])
        return [message.value() for message in consumer.consume(len(values), PATIENCE_S)]
