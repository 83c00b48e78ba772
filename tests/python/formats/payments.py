"""One table of payments, as each library wants it."""

import subprocess
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from confluent_kafka.schema_registry.confluent.type import decimal_pb2
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.type import date_pb2

Row = dict[str, Any]

SCHEMAS = Path(__file__).parent / "schemas"
KINDS = ["ONLINE", "STORE", "ATM"]
MERCHANT = {
    "type": "record",
    "name": "pay.Merchant",
    "fields": [{"name": "id", "type": "string"}, {"name": "mcc", "type": "int"}],
}


def record(name: str, fields: dict[str, Any]) -> Row:
    listed = [{"name": field, "type": of} for field, of in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def logical(of: str, name: str, **more: object) -> Row:
    return {"type": of, "logicalType": name, **more}


def avro_schema(merchant: object = MERCHANT) -> Row:
    fields = {
        "id": "long",
        "card": "string",
        "amount": logical("bytes", "decimal", precision=12, scale=2),
        "at": logical("long", "timestamp-micros"),
        "day": logical("int", "date"),
        "ok": "boolean",
        "score": "double",
        "kind": {"type": "enum", "name": "Kind", "symbols": KINDS},
        "note": ["null", "string"],
        "merchant": merchant,
        "tags": {"type": "array", "items": "string"},
        "extra": {"type": "map", "values": "long"},
    }
    return record("pay.Payment", fields)


def row(number: int) -> Row:
    at = datetime(2025, 1, 1, tzinfo=UTC) + timedelta(milliseconds=number * 600_007)
    return {
        "id": number,
        "card": ["c1", "café", 'say "hi"', "c,4", "五"][number % 5],
        "amount": Decimal(number * 7919 % 60_000 - 20_000).scaleb(-2),
        "at": at,
        "day": at.date(),
        "ok": number % 3 > 0,
        "score": number % 11 / 4,
        "kind": KINDS[number % 3],
        "note": None if number % 4 == 0 else f"note {number % 7}",
        "merchant": {"id": f"m{number % 13}", "mcc": number % 9 - 2},
        "tags": [f"t{tag}" for tag in range(number % 3, number % 4)],
        "extra": {name: number - 50 for name in "ab"[: number % 3]},
    }


def plain(value: object) -> object:
    """What JSON and CSV have in place of `value`."""
    if isinstance(value, datetime):
        return value.isoformat(timespec="milliseconds")
    return str(value)


def message_class(file: str, name: str) -> Any:  # noqa: ANN401
    """Has protoc compile a file in `schemas`, with two that it does not come with."""
    given = descriptor_pb2.FileDescriptorSet()
    for module in (decimal_pb2, date_pb2):
        module.DESCRIPTOR.CopyToProto(given.file.add())
    with TemporaryDirectory() as scratch:
        known, compiled = Path(scratch, "known"), Path(scratch, "compiled")
        known.write_bytes(given.SerializeToString())
        flags = [f"-I{SCHEMAS}", "-I/usr/include", f"--descriptor_set_in={known}"]
        subprocess.run(["protoc", *flags, "--include_imports", f"-o{compiled}", file], check=True)
        files = descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file
    pool = descriptor_pool.DescriptorPool()
    for descriptor in files:
        pool.AddSerializedFile(descriptor.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def messages(rows: list[Row]) -> list[Any]:
    payment = message_class("pay/payment.proto", "pay.Ledger.Payment")

    def convert(it: Row) -> Row:
        units = int(it["amount"] * 100).to_bytes(3, "big", signed=True)
        day = {part: getattr(it["day"], part) for part in ("year", "month", "day")}
        return {**it, "amount": {"value": units, "scale": 2}, "day": day}

    return [payment(**convert(it)) for it in rows]
