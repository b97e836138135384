"""Confluent's serializers and deserializers, each with its own client, and Kafka between them."""

import json

from confluent_kafka.schema_registry import Schema, SchemaReference, header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from support import MONEY_PROTO, ORDER_PROTO, Case, avro, closed, compiled, field


class Serializers(Case):
    def test_avro(self):
        self.client().register_schema("money", avro(field("cents", "long"), name="Money"))
        references = [SchemaReference("shop.Money", "money", 1)]
        first, second, breaking = (
            avro(field("total", "shop.Money"), *more, references=references)
            for more in ([], [field("note", "string", default="none")], [field("price")])
        )
        old, new = {"total": {"cents": 1}}, {"total": {"cents": 2}, "note": "n"}
        pairs = [(first, old), (second, new)]
        values = self.through_kafka(
            [AvroSerializer(self.client(), it)(value, self.context) for it, value in pairs]
        )
        by_writers, by_second = AvroDeserializer(self.client()), AvroDeserializer(self.client(), second)
        self.assertEqual([by_writers(value, self.context) for value in values], [old, new])
        self.assertEqual(by_second(values[0], self.context), old | {"note": "none"})
        self.refused(409, AvroSerializer(self.client(), breaking), old | {"price": 1}, self.context)

    def test_json_schema(self):
        money = Schema(json.dumps({"type": "integer", "minimum": 0}), "JSON")
        self.client().register_schema("money.json", money)
        first, second, breaking = (
            Schema(
                closed(total={"$ref": "money.json"}, **more),
                "JSON",
                [SchemaReference("money.json", "money.json", 1)],
            )
            for more in ({}, {"note": {"type": "string"}}, {"note": {"type": "integer"}})
        )
        old, new = {"total": 1}, {"total": 2, "note": "n"}
        pairs = [(first, old), (second, new)]
        values = self.through_kafka(
            [JSONSerializer(it, self.client())(value, self.context) for it, value in pairs]
        )
        by_writers = JSONDeserializer(None, schema_registry_client=self.client())
        self.assertEqual([by_writers(value, self.context) for value in values], [old, new])
        self.refused(409, JSONSerializer(breaking, self.client()), old, self.context, saying="property note")

    def test_protobuf(self):
        first, second, breaking = (
            compiled(more)("Order") for more in ("", "string note = 9;", "int32 note = 9;")
        )
        orders = [first(id=1, total={"cents": 5}, tags={"k": 1}), second(id=2, note="n", day={"year": 2026})]
        values = self.through_kafka(
            [ProtobufSerializer(type(it), self.client())(it, self.context) for it in orders]
        )
        read = ProtobufDeserializer(second, {}, self.client())
        self.assertEqual(
            [read(value, self.context) for value in values],
            [second.FromString(it.SerializeToString()) for it in orders],
        )
        self.refused(
            409, ProtobufSerializer(breaking, self.client()), breaking(), self.context, saying="field 9"
        )
        self.assertIn(
            "  string note = 9;\n", self.client().get_latest_version(self.subject).schema.schema_str
        )

    def test_protobuf_text_is_found_by_a_serializer_that_sends_a_descriptor(self):
        self.client().register_schema("money.proto", Schema(MONEY_PROTO, "PROTOBUF"))
        text = Schema(ORDER_PROTO % "", "PROTOBUF", [SchemaReference("money.proto", "money.proto", 1)])
        registered, kind = self.client().register_schema(self.subject, text), compiled()("Note")
        for conf in ({}, {"use.latest.version": True}):
            write = ProtobufSerializer(kind, self.client(), {"auto.register.schemas": False} | conf)
            value = write(kind(text="tea"), self.context)
            self.assertEqual(int.from_bytes(value[1:5]), registered)
            self.assertEqual(ProtobufDeserializer(kind, {}, self.client())(value, self.context).text, "tea")

    def test_a_schema_can_be_named_by_its_guid_in_a_header(self):
        context = SerializationContext(self.topic, MessageField.VALUE, [])
        conf = {"schema.id.serializer": header_schema_id_serializer}
        # The deserializer refuses a value that is no longer than a prefix.
        sent = {"a": "longer"}
        value = AvroSerializer(self.client(), avro(field("a", "string")), conf=conf)(sent, context)
        self.assertEqual((value, AvroDeserializer(self.client())(value, context)), (b"\x0clonger", sent))
