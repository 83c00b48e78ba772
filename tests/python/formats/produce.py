"""Usage: produce.py BROKERS TOPIC REGISTRY_SETTINGS KIND FIRST END.

Has Confluent's serializers send those rows, and its deserializers read the first back.
"""

import json
import sys
from collections.abc import Callable
from typing import Any

from confluent_kafka import Producer
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from payments import MERCHANT, SCHEMAS, avro_schema, messages, plain, record, row

Serializer = Callable[[Any, SerializationContext], bytes]

brokers, topic, settings, kind, first, end = sys.argv[1:]
registry = SchemaRegistryClient(json.loads(settings))
rows = [row(number) for number in range(int(first), int(end))]
options = {"schema.id.serializer": header_schema_id_serializer} if kind.endswith("-header") else {}


def avro() -> tuple[Serializer, list[Any]]:
    registry.register_schema("pay/merchant", Schema(json.dumps(MERCHANT), "AVRO"))
    reference = SchemaReference("pay.Merchant", "pay/merchant", 1)
    schema = Schema(json.dumps(avro_schema("pay.Merchant")), "AVRO", [reference])
    serializer = AvroSerializer(registry, schema, conf=options)
    context = SerializationContext(topic, MessageField.VALUE, [])
    reader = AvroDeserializer(SchemaRegistryClient(json.loads(settings)))
    assert reader(serializer(rows[0], context), context) == rows[0]
    return serializer, rows


def version() -> tuple[Serializer, list[Any]]:
    """A schema with only the fields that follow `version-`, in that order."""
    fields = {it["name"]: it["type"] for it in avro_schema()["fields"]}
    schema = record("pay.Payment", {name: fields[name] for name in kind.split("-")[1:]})
    return AvroSerializer(registry, json.dumps(schema)), rows


def protobuf() -> tuple[Serializer, list[Any]]:
    payments = messages(rows)
    return ProtobufSerializer(type(payments[0]), registry, conf=options), payments


def text() -> tuple[Serializer, list[Any]]:
    """A real registry gives Protobuf as text, though this client sends it descriptors."""
    name, (serializer, payments) = "pay/merchant.proto", protobuf()
    registry.register_schema("text", Schema((SCHEMAS / name).read_text(), "PROTOBUF"))
    own = (SCHEMAS / "pay/payment.proto").read_text()
    schema = Schema(own, "PROTOBUF", [SchemaReference(name, "text", 1)])
    prefix = registry.register_schema(f"{topic}-text", schema).to_bytes(5, "big")
    return lambda payment, context: prefix + serializer(payment, context)[5:], payments


def json_schema() -> tuple[Serializer, list[Any]]:
    serializer = JSONSerializer(json.dumps({"title": "Payment", "type": "object"}), registry)
    return serializer, json.loads(json.dumps(rows, default=plain))


def main() -> None:
    kinds = {"avro": avro, "version": version, "protobuf": protobuf, "text": text}
    serialize, values = kinds.get(kind.split("-")[0], json_schema)()
    key_of = AvroSerializer(registry, json.dumps(record("Key", {"card": "string"})))
    producer = Producer({"bootstrap.servers": brokers})
    for it, value in zip(rows, values, strict=True):
        headers: list[tuple[str, bytes]] = [("kind", it["kind"].encode())]
        producer.produce(
            topic,
            key=key_of(it, SerializationContext(topic, MessageField.KEY)),
            value=serialize(value, SerializationContext(topic, MessageField.VALUE, headers)),
            headers=headers,
            timestamp=int(it["at"].timestamp()) * 1000,
        )
    assert producer.flush(60) == 0


if __name__ == "__main__":
    main()
