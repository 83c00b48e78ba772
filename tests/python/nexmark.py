"""Usage: nexmark.py DIRECTORY. Prints DuckDB's answer to each query, on the events there.

An answer has each key's value, or for a state with windows the list of their values in order.
"""

import json
import sys
from pathlib import Path

import duckdb

RANGES = {
    "": "true",
    "low_": "price < 10000",
    "middle_": "price BETWEEN 10000 AND 999999",
    "high_": "price > 999999",
}


def by_range(**aggregates: str) -> str:
    return ", ".join(
        f"{prefix}{name}: {aggregate} FILTER ({condition})"
        for name, aggregate in aggregates.items()
        for prefix, condition in RANGES.items()
    )


def key(*parts: str) -> str:
    return f"to_json([{', '.join(f'{part}::text' for part in parts)}])"


def windowed(by: str, value: str, window: str, rows: str = "bid") -> str:
    each = f"SELECT {by} AS k, {window} AS w, {value} AS v FROM {rows} GROUP BY k, w"
    return f"SELECT k, list(v ORDER BY w) FROM ({each}) GROUP BY k"


DAY = "date_time // 86400000"
COUNTS = by_range(
    bids="count(*)", bidders="count(DISTINCT bidder)", auctions="count(DISTINCT auction)"
)
PRICES = "least: min(price), most: max(price), mean: avg(price), total: sum(price)"
MINUTE = "minute: max(strftime(epoch_ms(date_time), '%H:%M'))"
BID = key("auction", "bidder", "b.date_time", "price")
WINNING = """SELECT a.id, category, price, bidder FROM auction a JOIN bid b ON auction = a.id
    WHERE b.date_time BETWEEN a.date_time AND expires
    QUALIFY row_number() OVER (PARTITION BY a.id ORDER BY price DESC, b.date_time) = 1"""
SESSIONS = """(SELECT *, sum(starts) OVER (PARTITION BY bidder ORDER BY date_time) AS session FROM (
    SELECT *, coalesce(date_time - lag(date_time) OVER (PARTITION BY bidder ORDER BY date_time)
        >= 10000, false)::int AS starts FROM bid))"""
QUERIES = {
    "q3": """SELECT a.id, {name: name, city: city, state: state} FROM auction a
        JOIN person p ON seller = p.id WHERE category = 10 AND state IN ('or', 'id', 'ca')""",
    "q4": f"SELECT category, avg(price) FROM ({WINNING}) GROUP BY 1",
    "q5": """SELECT w, {auction: auction, bids: bids} FROM (
            SELECT (date_time // 2000 - back) * 2000 AS w, auction, count(*) AS bids
            FROM bid, range(5) AS r(back) GROUP BY ALL)
        QUALIFY row_number() OVER (PARTITION BY w ORDER BY bids DESC, auction DESC) = 1""",
    "q7": windowed(
        "'all'",
        """first({price: price, auction: auction, bidder: bidder} ORDER BY price DESC, rowid)""",
        "date_time // 10000",
    ),
    "q8": """SELECT DISTINCT p.id, {name: name, start: p.date_time // 10000 * 10000} FROM person p
        JOIN auction a ON seller = p.id AND a.date_time // 10000 = p.date_time // 10000""",
    "q9": f"SELECT id, {{price: price, bidder: bidder}} FROM ({WINNING})",
    "q11": windowed("bidder", "count(*)", "session", SESSIONS),
    # Its windows go by the clock, so only their sum is known.
    "q12": "SELECT bidder, count(*) FROM bid GROUP BY 1",
    "q15": windowed("'all'", f"{{{COUNTS}}}", DAY),
    "q16": windowed("channel", f"{{{MINUTE}, {COUNTS}}}", DAY),
    "q17": windowed("auction", f"{{{by_range(bids='count(*)')}, {PRICES}}}", DAY),
    "q18": f"""SELECT {key("bidder", "auction")},
        last({{price: price, channel: channel, url: url}} ORDER BY rowid) FROM bid GROUP BY 1""",
    "q19": f"SELECT {BID}, price FROM bid b",
    "q20": f"""SELECT {BID}, {{price: price, item: item_name, seller: seller}}
        FROM bid b JOIN auction a ON auction = a.id WHERE category = 10""",
}


def main() -> None:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in ["person", "auction", "bid"]:
        path = str(Path(sys.argv[1]) / name)
        connection.execute(f"CREATE TABLE {name} AS FROM read_ndjson(?)", [path])
    answers = {name: dict(connection.sql(query).fetchall()) for name, query in QUERIES.items()}
    print(json.dumps(answers))


if __name__ == "__main__":
    main()
