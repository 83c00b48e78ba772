from collections.abc import Iterator

import pytest

import qstate


@pytest.fixture
def job() -> str:
    return """name = "pay"
time.field = "at"
state = [
  { name = "card", key = "card", value = { n = "count(*)", total = "sum(amount)", shops = "count_by(shop)" } },
  { name = "hourly", key = "card", value = "count(*)", window = { type = "tumbling", size = "1h" } },
  { name = "pairs", key = ["card", "shop"], value = "count(*)" },
]
"""


@pytest.fixture
def payments() -> list[dict[str, object]]:
    rows = [("c1", 0.1, "a", 1), ("c1", 0.2, "b", 3), ("c2", 5.5, "a", 3)]
    return [
        {"card": card, "amount": amount, "shop": shop, "at": f"2025-01-01T0{hour}:30:00Z"}
        for card, amount, shop, hour in rows
    ]


@pytest.fixture
def node(job: str, payments: list[dict[str, object]]) -> Iterator[qstate.Node]:
    with qstate.start(job) as node:
        node.post("pay", payments)
        yield node
