"""Runs the SQL statements in a JSON list, and prints a JSON list of each one's rows."""

import json
import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb


def spell(value: object) -> object:
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, datetime):
        return value.replace(tzinfo=value.tzinfo or UTC).isoformat()
    if isinstance(value, date):
        return value.isoformat()
    raise TypeError(f"JSON has no spelling for {value!r}")


def main() -> None:
    statements: list[str] = json.loads(Path(sys.argv[1]).read_text(encoding="utf-8"))
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET TimeZone = 'UTC'")
    answers = [connection.execute(statement).fetchall() for statement in statements]
    print(json.dumps(answers, default=spell, allow_nan=False))


if __name__ == "__main__":
    main()
