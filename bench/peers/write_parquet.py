"""Usage: write_parquet.py JSON_LINES PARQUET. Has DuckDB write the payments as Parquet."""

import sys

import duckdb

COLUMNS = {
    "id": "TEXT",
    "card": "TEXT",
    "amount": "DECIMAL(12, 2)",
    "currency": "TEXT",
    "merchant": "STRUCT(id TEXT, mcc INT, name TEXT)",
    "device": "STRUCT(os TEXT, ip TEXT)",
    "status": "TEXT",
    "at": "BIGINT",
}


def main() -> None:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    connection.read_json(sys.argv[1], columns=COLUMNS).write_parquet(sys.argv[2])


if __name__ == "__main__":
    main()
