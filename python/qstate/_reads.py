"""Keys, and the options of a read."""

import json
import operator
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, TypedDict

from ._values import Entry, to_entry

if TYPE_CHECKING:
    from typing import TypeAlias

Key: "TypeAlias" = str | SupportsIndex | tuple[str | SupportsIndex, ...]
"""A tuple is a key of several parts."""
Span: "TypeAlias" = str | timedelta

MILLISECONDS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}


class ReadOptions(TypedDict, total=False):
    """What any read can take. Times must have a zone."""

    after: str
    """A position, which the answer must not be older than."""
    stale: bool
    """In a cluster, a standby may answer."""
    fields: Sequence[str]
    """Only these fields of each value."""
    at: datetime | Literal["now", "latest"]
    """The window that holds this time, or where `last` and `spans` end."""
    last: Span
    """One value for the windows of so long a time, such as `"15m"`."""
    spans: Sequence[Span]
    """Such a value for each of these."""
    start: datetime
    end: datetime
    windows: int
    """How many of the newest windows to list."""
    merge: bool
    """One value for all the windows from `start` to `end`."""
    step: Span
    """One value for each such step from `start` to `end`."""


def _milliseconds(span: Span) -> int:
    if isinstance(span, timedelta):
        return span // timedelta(milliseconds=1)
    if not isinstance(span, str) or not re.fullmatch(r"(\d+(ms|[smhdw]))+", span):
        raise ValueError(f"{span!r} is no duration, such as '250ms', '15m' or '7d'")
    return sum(int(count) * MILLISECONDS[unit] for count, unit in re.findall(r"(\d+)(\D+)", span))


def key_text(key: Key) -> str:
    if isinstance(key, tuple):
        return json.dumps([key_text(it) for it in key], ensure_ascii=False, separators=(",", ":"))
    if isinstance(key, str):
        return key
    if not hasattr(key, "__index__"):
        raise TypeError(f"a key is text, a whole number or a tuple of those, and not {key!r}")
    return str(key).lower() if isinstance(key, bool) else str(operator.index(key))


def prefix_text(prefix: Key) -> str:
    """For a tuple, what the keys with those first parts start with."""
    if isinstance(prefix, tuple):
        return key_text(prefix)[:-1] + ("," if prefix else "")
    return key_text(prefix)


def check_several(name: str, values: object) -> None:
    """Text would be taken a letter at a time."""
    if isinstance(values, str):
        raise TypeError(f"{name} must be a list, such as [{values!r}]")


class View:
    """A state, with the options of one read."""

    __slots__ = ("described", "spans")

    def __init__(self, job: str, state: str, options: ReadOptions) -> None:
        self.described: dict[str, object] = {"job": job, "state": state, **options}
        self.spans: list[Span] = list(options.get("spans", ()))
        if not options:
            return
        _check(options)
        spans = [options["last"]] if "last" in options else self.spans
        self.described.pop("last", None)
        self.described["spans"] = [_milliseconds(it) for it in spans]
        if "step" in options:
            self.described["step"] = _milliseconds(options["step"])

    def entry(self, found: dict[str, Any] | None) -> Entry | None:
        return None if found is None else to_entry(found, self.spans)


def _check(options: ReadOptions) -> None:
    for name, value in options.items():
        if name not in ReadOptions.__annotations__:
            raise TypeError(f"a read has no option {name!r}")
        if name in ("fields", "spans"):
            check_several(name, value)
        is_word = name == "at" and value in ("now", "latest")
        if name in ("at", "start", "end") and not (is_word or isinstance(value, datetime)):
            raise TypeError(f"{name} takes a datetime, and not {value!r}")
        if isinstance(value, datetime) and value.utcoffset() is None:
            raise ValueError(f"{name} needs a time zone")
    given = options.keys() - {"after", "stale", "fields"}
    families = [
        {"at", "last"},
        {"at", "spans"},
        {"start", "end", "windows"},
        {"start", "end", "merge"},
    ]
    if given != {"start", "end", "step"} and not any(given <= it for it in families):
        raise ValueError(f"these options do not make one choice of windows: {sorted(given)}")
