"""Usage: produce_changes.py BROKERS TOPIC REGISTRY_URL.

Sends a table's changes as Debezium does through Confluent's Avro converter.
"""

import json
import sys
from decimal import Decimal
from typing import Any

from confluent_kafka import Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from payments import record

COLUMNS = {
    "amount": {
        "type": "bytes",
        "logicalType": "decimal",
        "precision": 10,
        "scale": 2,
        "connect.name": "org.apache.kafka.connect.data.Decimal",
    },
    "rate": record("io.debezium.data.VariableScaleDecimal", {"scale": "int", "value": "bytes"}),
    "placed": {"type": "long", "connect.name": "io.debezium.time.MicroTimestamp"},
    "due": {"type": "int", "connect.name": "io.debezium.time.Date"},
    "details": {"type": "string", "connect.name": "io.debezium.data.Json"},
    "note": "string",
}
ROW = record("shop.Value", {"id": "int"} | {name: ["null", it] for name, it in COLUMNS.items()})
ENVELOPE = record(
    "shop.Envelope", {"before": ["null", ROW], "after": ["null", "shop.Value"], "op": "string"}
)


def row(number: int, amount: str, note: str) -> dict[str, Any]:
    return {
        "id": number,
        "amount": Decimal(amount),
        "rate": {"scale": 3, "value": (1250).to_bytes(2, "big")},
        "placed": 1_709_647_620_123_456,
        "due": 19_787,
        "details": '{"colour": "red"}',
        "note": note,
    }


def main() -> None:
    brokers, topic, url = sys.argv[1:]
    registry = SchemaRegistryClient({"url": url})
    key_of = AvroSerializer(registry, json.dumps(record("shop.Key", {"id": "int"})))
    value_of = AvroSerializer(registry, json.dumps(ENVELOPE))
    producer = Producer({"bootstrap.servers": brokers})
    for number, change in [
        (1, {"op": "r", "after": row(1, "1.10", "long")}),
        (2, {"op": "c", "after": row(2, "20.00", "deleted")}),
        (3, {"op": "c", "after": row(3, "300.00", "buried")}),
        (4, {"op": "c", "after": row(4, "0.20", "kept")}),
        (1, {"op": "u", "after": row(1, "12.50", "__debezium_unavailable_value")}),
        (2, {"op": "d", "before": {"id": 2}}),
        (3, None),
    ]:
        key = key_of({"id": number}, SerializationContext(topic, MessageField.KEY))
        value = value_of(change, SerializationContext(topic, MessageField.VALUE))
        producer.produce(topic, key=key, value=value)
    assert producer.flush(60) == 0


if __name__ == "__main__":
    main()
