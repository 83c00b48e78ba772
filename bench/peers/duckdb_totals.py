"""Usage: duckdb_totals.py FILE. Counts and sums a file of payments by card, in one batch.

It prints the query's seconds, the CPU seconds, the peak MiB, and then a line for each card.
"""

import resource
import sys
import time

import duckdb

QUERY = """
    CREATE TEMP TABLE totals AS
    SELECT card, count(*), (sum(amount) * 100)::BIGINT
    FROM read_ndjson(?, columns = {card: 'TEXT', amount: 'DECIMAL(12, 2)'})
    GROUP BY card
"""


def main() -> None:
    database = duckdb.connect()
    database.execute("SET enable_progress_bar = false")
    began, cpu_before = time.perf_counter(), time.process_time()
    database.execute(QUERY, [sys.argv[1]])
    seconds, cpu_seconds = time.perf_counter() - began, time.process_time() - cpu_before
    print(seconds, cpu_seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    for row in database.execute("FROM totals").fetchall():
        print(*row)


if __name__ == "__main__":
    main()
