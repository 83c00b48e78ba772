"""Usage: write_files.py SET DIRECTORY. Has other libraries write that set of files there."""

import csv
import json
import sys
from collections.abc import Iterable
from datetime import UTC, date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID

import duckdb
import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
from google.protobuf import proto
from payments import Row, avro_schema, logical, message_class, messages, plain, record, row

ROWS = 3000
CLICKS = 200_000
TABLE = pa.schema(
    {
        "id": pa.int64(),
        "card": pa.string(),
        "amount": pa.decimal128(12, 2),
        "at": pa.timestamp("us", "UTC"),
        "day": pa.date32(),
        "ok": pa.bool_(),
        "score": pa.float64(),
        "kind": pa.string(),
        "note": pa.string(),
        "merchant": pa.struct({"id": pa.string(), "mcc": pa.int32()}),
        "tags": pa.list_(pa.string()),
        "extra": pa.map_(pa.string(), pa.int64()),
    }
)
ENCODINGS = {
    "id": "DELTA_BINARY_PACKED",
    "card": "DELTA_BYTE_ARRAY",
    "kind": "DELTA_LENGTH_BYTE_ARRAY",
    "score": "BYTE_STREAM_SPLIT",
    "ok": "RLE",
}


def write_avro(path: Path, schema: Row, rows: Iterable[Row], **options: object) -> None:
    with path.open("wb") as out:
        fastavro.writer(out, schema, rows, **options)


def write_delimited(path: Path, all_messages: Iterable[Any]) -> None:
    with path.open("wb") as out:
        for message in all_messages:
            proto.serialize_length_prefixed(message, out)


def table(directory: Path) -> None:
    rows = [row(number) for number in range(ROWS)]
    lines = [json.dumps(it, default=plain) + "\n" for it in rows]
    (directory / "table.jsonl").write_text("".join(lines))
    with (directory / "table.csv").open("w", encoding="utf-8", newline="") as out:
        writer = csv.writer(out)
        writer.writerow([*TABLE.names[:9], "merchant.id", "merchant.mcc", "tags[0]", "extra.b"])
        for it in rows:
            inner = [*it["merchant"].values(), next(iter(it["tags"]), None), it["extra"].get("b")]
            cells = [*list(it.values())[:9], *inner]
            writer.writerow("" if cell is None else plain(cell) for cell in cells)

    for codec in ["null", "deflate", "snappy", "bzip2", "xz", "zstandard"]:
        write_avro(directory / f"{codec}.avro", avro_schema(), rows, codec=codec)
    (directory / "payment.avsc").write_text(json.dumps(avro_schema()))
    with (directory / "bare.bin").open("wb") as bare:
        schema = fastavro.parse_schema(avro_schema())
        for it in rows:
            fastavro.schemaless_writer(bare, schema, it)
    write_delimited(directory / "table.protobuf", messages(rows))

    arrow = pa.Table.from_pylist(rows, TABLE)
    small = {"row_group_size": 1100, "data_page_size": 512, "write_batch_size": 100}
    codecs = ["none", "snappy", "gzip", "brotli", "lz4", "zstd"]
    variants: dict[str, Row] = {codec: {"compression": codec} for codec in codecs}
    variants["v2"] = {"data_page_version": "2.0", "write_page_checksum": True}
    variants["delta"] = {"use_dictionary": False, "column_encoding": ENCODINGS}
    variants["spark"] = {"flavor": "spark", "use_compliant_nested_type": False}
    variants["integers"] = {"store_decimal_as_integer": True, "coerce_timestamps": "ms"}
    for name, options in variants.items():
        pq.write_table(arrow, directory / f"{name}.parquet", **small, **options)
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    source = connection.read_parquet(str(directory / "none.parquet"))
    source.create_view("payments")
    for version in ["V1", "V2"]:
        path = directory / f"duckdb-{version}.parquet"
        connection.execute(f"COPY payments TO '{path}' (PARQUET_VERSION {version})")


def types(directory: Path) -> None:
    """One record in each format, with the types that the table lacks."""
    uuid, local = UUID(int=0x1234 << 100), datetime(1969, 12, 31, 23, 59, 59, 999_500)
    link = record("Link", {"value": "int", "next": ["null", "Link"]})
    values: dict[str, tuple[object, object]] = {
        "tenth": ("float", 0.1),
        "nan": ("double", float("nan")),
        "raw": ("bytes", b"\xff\0"),
        "wide": (
            logical("fixed", "decimal", size=16, precision=38, scale=10) | {"name": "Wide"},
            Decimal("-12345678901234.5"),
        ),
        "local": (logical("long", "local-timestamp-micros"), local),
        "clock": (logical("int", "time-millis"), time(1, 2, 3, 4000)),
        "uuid": (logical("string", "uuid"), uuid),
        "either": (["long", "string", record("Inner", {"a": "int"})], {"a": 1}),
        "chain": (link, {"value": 1, "next": {"value": 2, "next": None}}),
    }
    schema = record("Types", {name: of for name, (of, _) in values.items()})
    write_avro(directory / "types.avro", schema, [{name: it for name, (_, it) in values.items()}])

    kind = message_class("types.proto", "Types")
    first = kind(huge=2**64 - 1, negative=-5, tenth=0.1, raw=b"\xff\0", card="lost", old={"a": 1})
    second = kind(packed=[-1, 2], loose=[0.5], iban="DE", old={"b": 2}, names={2: "b", 1: "a"})
    second.took.FromMilliseconds(1500)
    second.wrapped.value = 0
    second.free.update({"a": [None, True, "x"]})
    # Two messages end to end are one, merged.
    merged = first.SerializeToString() + second.SerializeToString()
    (directory / "types.protobuf").write_bytes(bytes([len(merged)]) + merged)

    items = pa.list_(pa.struct({"a": pa.list_(pa.int8()), "b": pa.string()}))
    nested = [{"a": [1, None], "b": None}, None, {"a": [], "b": "x"}, {"a": None, "b": "y"}]
    columns = {
        "huge": pa.array([2**64 - 1], pa.uint64()),
        "large": pa.array([2**32 - 1], pa.uint32()),
        "tenth": pa.array([0.1], pa.float32()),
        "raw": pa.array([b"\xff\0"]),
        "wide": pa.array([Decimal("-12345678901234.5")], pa.decimal256(50, 10)),
        "local": pa.array([local], pa.timestamp("ns")),
        "ancient": pa.array([datetime(1500, 1, 1, tzinfo=UTC)], pa.timestamp("ms", "UTC")),
        "day": pa.array([date(1969, 12, 31)]),
        "clock": pa.array([time(1, 2, 3, 4000)]),
        "uuid": pa.array([uuid.bytes], pa.uuid()),
        "json": pa.array(['{"a": [1]}'], pa.json_()),
        "nested": pa.array([nested], items),
        "names": pa.array([[(1, "a"), (2, None)]], pa.map_(pa.int32(), pa.string())),
        "nothing": pa.array([None], pa.struct({"a": pa.int32()})),
    }
    pq.write_table(pa.table(columns), directory / "types.parquet")


def clicks(directory: Path) -> None:
    """Blocks and row groups that are many frames long."""
    rows = [{"item": f"item {number % 7}", "n": number} for number in range(CLICKS)]
    schema = record("Click", {"item": "string", "n": "long"})
    write_avro(directory / "clicks.avro", schema, rows, codec="deflate", sync_interval=900_000)
    pq.write_table(pa.Table.from_pylist(rows), directory / "clicks.parquet", row_group_size=70_001)
    (directory / "clicks.jsonl").write_text("".join(json.dumps(it) + "\n" for it in rows))


def sizes(directory: Path) -> None:
    """Values whose size a row group's average does not tell."""
    long = [pa.array(["x" * 400_000] * 16)] * 32
    for name, chunks, encoding in [
        ("lengths", [pa.array(["abc"] * 5)], "DELTA_LENGTH_BYTE_ARRAY"),
        ("prefixes", long, "DELTA_BYTE_ARRAY"),
        ("skewed", [*long, pa.nulls(200_000, pa.string())], "PLAIN"),
    ]:
        pq.write_table(
            pa.table({"item": pa.chunked_array(chunks)}),
            directory / f"{name}.parquet",
            use_dictionary=False,
            column_encoding={"item": encoding},
            compression="none" if name == "lengths" else "zstd",
            write_statistics=False,
            write_batch_size=4,
        )


if __name__ == "__main__":
    sets = {"table": table, "types": types, "clicks": clicks, "sizes": sizes}
    sets[sys.argv[1]](Path(sys.argv[2]))
