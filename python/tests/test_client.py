"""Reads, posts and jobs."""

import asyncio
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from enum import Enum
from pathlib import Path

import numpy
import pytest

import qstate
from qstate import Node, errors

Rows = list[dict[str, object]]


def hour(number: int) -> datetime:
    return datetime(2025, 1, 1, number, tzinfo=timezone.utc)


def test_values_are_pythons_own(node: Node) -> None:
    node.post("pay", {"card": "c1", "amount": Decimal("1234567890123456789.01"), "at": hour(3)})
    entry = node.get("pay", "card", "c1", fields=["n", "total"])
    assert entry.value == {"n": 3, "total": Decimal("1234567890123456789.31")}
    assert entry.updated_at.utcoffset().total_seconds() == 0
    assert node.get("pay", "card", "nobody") is None
    assert node.get("pay", "pairs", ("c1", "b")).value == 1


def test_windows(node: Node) -> None:
    def get(**options: object) -> qstate.Entry:
        return node.get("pay", "hourly", "c1", **options)

    assert [(it.start, it.value, it.complete) for it in get().windows] == [
        (hour(1), 1, True),
        (hour(3), 1, False),
    ]
    assert get(spans=["1h", "1d"], at="latest").value == {"1h": 1, "1d": 2}
    assert get(merge=True, start=hour(2)).value == get(at=hour(1)).value == 1
    assert get(last="1d", at=hour(5)).value == 2
    assert get(last=timedelta(days=1), at=hour(5)).value == 2
    assert get(windows=1).more
    assert [it.value for it in get(start=hour(0), end=hour(4), step="2h").windows] == [1, 1]
    for wrong in [{"at": datetime(2025, 1, 1)}, {"last": "soon"}, {"last": "1h", "merge": True}]:
        with pytest.raises(ValueError):
            get(**wrong)


def test_many_keys(node: Node) -> None:
    assert [it and it.key for it in node.get_many("pay", "card", ["c2", "x"])] == ["c2", None]
    assert node.top("pay", "card", 1, by="total")[0].key == "c2"
    assert node.elements("pay", "card", "c1", of="shops") == ({"a": 1, "b": 1}, None)
    assert node.element_count("pay", "card", "c1", of="shops") == 2
    assert node.locate("pay", "card", "c1").owner == node.address
    assert len(list(node.scan("pay", "pairs", prefix=("c1",)))) == 2
    found = node.get_all("pay", {"card": "c1", "hourly": "c1"}, {"hourly": {"merge": True}})
    assert (found["card"].value["n"], found["hourly"].value) == (2, 2)
    node.post("pay", ({"card": f"k{it}", "at": hour(3)} for it in range(2500)))
    assert len(list(node.scan("pay", "card", prefix="k"))) == 2500


def test_a_key_is_read_as_it_was_posted(node: Node) -> None:
    for key in [numpy.int64(7), Enum("Card", {"GOLD": "g"}, type=str).GOLD, True]:
        node.post("pay", {"card": key, "shop": key, "at": hour(3)})
        assert node.get("pay", "card", key).value["n"] == 1
        assert node.get("pay", "pairs", (key, key)).value == 1
    assert len(list(node.scan("pay", "pairs", prefix=()))) == 6


def test_arguments_that_would_be_misread_are_refused(node: Node, payments: Rows) -> None:
    with pytest.raises(TypeError, match="keys must be a list"):
        node.get_many("pay", "card", "c1")
    with pytest.raises(TypeError, match="spans must be a list"):
        node.get("pay", "hourly", "c1", spans="1h")
    with pytest.raises(TypeError, match="states must be a list"):
        node.post_and_get("pay", payments[0], "card")
    with pytest.raises(ValueError, match="by state"):
        node.get_all("pay", {"hourly": "c1"}, {"last": "1h"})


def test_an_event_is_scored_and_a_bad_one_is_told_of(node: Node, payments: Rows) -> None:
    posted, found = node.post_and_get("pay", payments[2], ["card"])
    assert (posted.accepted, found["card"].value["n"]) == (1, 2)
    posted = node.post("pay", [payments[0], {"card": "c1"}])
    assert (posted.accepted, posted.rejected, posted.errors[0]["line"]) == (1, 1, 2)
    with pytest.raises(TypeError, match="set"):
        node.post("pay", {"card": {1}})


def test_a_watch_gives_the_entry_and_then_each_change(node: Node, payments: Rows) -> None:
    statuses = []
    changes = node.watch("pay", "card", "c2", on_status=statuses.append)
    assert next(changes).value["n"] == 1
    node.post("pay", payments)
    assert next(changes).value["n"] == 2
    node.delete_key("pay", "card", "c2")
    assert next(changes) == qstate.Removal("c2", "deleted")
    assert statuses == [qstate.WatchStatus("live", None)]


def test_jobs_savepoints_and_tokens(job: str, payments: Rows, tmp_path: Path) -> None:
    token = "a-token-for-the-admin"
    with qstate.start(flags=[f"--allow-path={tmp_path}", f"--admin-token={token}"]) as node:
        with pytest.raises(errors.Unauthorized):
            node.jobs()
        client = qstate.Client(node.address, token=token)
        client.submit(job)
        client.post("pay", payments)
        with pytest.raises(errors.Conflict, match="hourly"):
            client.submit(job.replace("1h", "2h"))
        client.savepoint("pay", tmp_path / "saved")
        client.delete("pay")
        with pytest.raises(errors.UnknownJob):
            client.status("pay")
        client.submit(job, from_savepoint=str(tmp_path / "saved"))
        assert client.get("pay", "card", "c1").value["n"] == 2
        assert client.cancel("pay")["status"] == "cancelled"


def test_asyncio(node: Node, payments: Rows) -> None:
    async def use() -> None:
        async with qstate.AsyncClient(node.address) as client:
            await asyncio.gather(*(client.post("pay", payments) for _ in range(20)))
            assert [it.value["n"] async for it in client.scan("pay", "card")] == [42, 21]
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(anext(client.watch("pay", "card", "nobody")), 0.1)
            with pytest.raises(errors.UnknownState):
                await client.get("pay", "cards", "c1")

    asyncio.run(use())
