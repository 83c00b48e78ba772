"""What reads and posts give."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from typing import Any

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def _number(text: str) -> Decimal | float:
    return float(text) if "e" in text or "E" in text else Decimal(text)


loads = json.JSONDecoder(parse_float=_number).decode


def _time(text: str | None) -> datetime | None:
    """Before Python 3.11, `fromisoformat` takes no `Z`, and only three or six decimals."""
    if text is None:
        return None
    seconds, _, fraction = text.removesuffix("Z").partition(".")
    return datetime.fromisoformat(f"{seconds}.{fraction:0<6}+00:00")


@dataclass(frozen=True, slots=True)
class Window:
    """One window, or several that are merged. A merge of none has no `start` or `end`."""

    start: datetime | None
    end: datetime | None
    value: Any
    complete: bool = False
    """The watermark has passed its end."""
    final: bool = False
    """No event can change it."""
    partial: bool = False
    """It is a merge that may be missing events."""


@dataclass(slots=True)
class Entry:
    """What a state has for one key.

    A whole number is an `int`, and any other a `Decimal` with the node's own digits.
    """

    key: str
    value: Any
    """For a windowed state: that of the last of `windows`, or with `spans` one for each span."""
    windows: list[Window]
    """Oldest first, or one for each span. It is empty if the state has no windows."""
    updated_at: datetime
    position: str
    watermark: datetime | None
    stale: bool
    more: bool = False
    """There are older windows than those listed."""


@dataclass(frozen=True, slots=True)
class Removal:
    """A watched key is gone. The reason is `deleted`, `expired` or `missed`."""

    key: str
    reason: str


@dataclass(frozen=True, slots=True)
class WatchStatus:
    """How a watch stands.

    It is `live` once all the current entries have been given, and `interrupted`, with a reason,
    until it is live again. `failed`, `cancelled` and `running` tell of its job.
    """

    status: str
    reason: str | None


@dataclass(frozen=True, slots=True)
class Location:
    """Where a read of a key goes."""

    key: str
    """As the state stores it."""
    partition: int
    partitions: int
    owner: str
    standbys: list[str]


@dataclass(frozen=True, slots=True)
class Posted:
    """What became of a post's records. Those that are accepted are durable."""

    accepted: int
    filtered: int
    rejected: int
    position: str
    """Give it to a read as `after`, to see this post."""
    errors: list[dict[str, Any]]
    """The first rejects, each with its line and reason."""
    states: dict[str, dict[str, int]]
    """What each state made of the events."""


def to_posted(it: dict[str, Any]) -> Posted:
    counts = it["accepted"], it["filtered"], it["rejected"]
    return Posted(*counts, it["position"], it.get("errors", []), it.get("states", {}))


def to_entry(it: dict[str, Any], spans: Sequence[object]) -> Entry:
    listed = it.get("listed", {})
    windows = [
        Window(_time(w.pop("start")), _time(w.pop("end")), **w)
        for w in listed.get("windows") or it.get("merges") or ()
    ]
    value: Any
    if spans:
        value = {span: window.value for span, window in zip(spans, windows, strict=True)}
    else:
        value = windows[-1].value if windows else it.get("value")
    watermark = None if it["watermark"] is None else EPOCH + timedelta(0, 0, 0, it["watermark"])
    updated_at = EPOCH + timedelta(0, 0, 0, it["updated_at"])
    return Entry(
        it["key"],
        value,
        windows,
        updated_at,
        it["position"],
        watermark,
        it["stale"],
        "more" in listed,
    )
