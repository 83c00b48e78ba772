"""DuckDB's part in the benchmark of replay. Each command takes the paths of its files."""

import sys

import duckdb

AS_OF = """
COPY (
    WITH running AS (
        SELECT card, "at", count(*) OVER so_far AS n, sum(amount) OVER so_far AS total
        FROM read_json($events, columns = {card: 'TEXT', amount: 'DECIMAL(12, 2)', "at": 'BIGINT'})
        WINDOW so_far AS (PARTITION BY card ORDER BY "at")
    )
    SELECT labels.*, n AS byCard_count, total AS byCard_total
    FROM read_json($labels) AS labels
    ASOF LEFT JOIN running ON labels.card = running.card AND labels.t > running."at"
    ORDER BY id
) TO $output (FORMAT parquet)
"""

DIFFERENCES = """
SELECT count(*) FROM read_parquet($ours) AS a POSITIONAL JOIN read_parquet($theirs) AS b
WHERE (a.id, a.byCard_count, a.byCard_total) IS DISTINCT FROM (b.id, b.byCard_count, b.byCard_total)
"""

# In no order of time, as events and as labels.
MADE_UP = """
COPY (
    SELECT 'c' || hash(range) % 50000 AS card, (range % 30000 / 100)::DECIMAL(12, 2) AS amount,
        (1735689600000 + hash(range, $rows) % 86400000)::BIGINT AS "at"
    FROM range($rows)
) TO $output (FORMAT parquet)
"""


def main() -> None:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    match sys.argv[1:]:
        case ["join", events, labels, output]:
            connection.execute(AS_OF, {"events": events, "labels": labels, "output": output})
        case ["compare", ours, theirs]:
            found = connection.execute(DIFFERENCES, {"ours": ours, "theirs": theirs}).fetchall()
            sys.exit(f"{found[0][0]} rows differ" if found[0][0] else 0)
        case ["make", rows, output]:
            connection.execute(MADE_UP, {"rows": int(rows), "output": output})
        case _:
            sys.exit("the command must be join, compare or make")


if __name__ == "__main__":
    main()
