"""Each call that has one answer, written once for both clients."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from . import _frames, _jobs, _native, errors
from ._reads import Key, ReadOptions, View, check_several, key_text, prefix_text
from ._values import Entry, Location, Posted, Removal, WatchStatus, loads, to_entry, to_posted

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")
Report = dict[str, Any]
"""In the shape that the HTTP API gives it."""


@dataclass(slots=True)
class Operation(Generic[T]):
    """What to ask, and what to make of the answer."""

    described: object
    convert: Callable[[Any], T]
    body: bytes = b""
    scratch: "TemporaryDirectory[str] | None" = field(default=None)

    def finish(self, code: str | None, text: str) -> T:
        try:
            if code is not None:
                raise errors.BY_CODE.get(code, errors.Error)(text)
            return self.convert(loads(text))
        finally:
            if self.scratch:
                self.scratch.cleanup()


def _same(it: T) -> T:
    return it


def get(
    job: str, state: str, key: Key, **options: "Unpack[ReadOptions]"
) -> Operation[Entry | None]:
    """The key's entry, or `None` if the state has no such key."""
    view = View(job, state, options)
    return Operation({"get": (view.described, key_text(key))}, view.entry)


def get_many(
    job: str, state: str, keys: Iterable[Key], **options: "Unpack[ReadOptions]"
) -> Operation[list[Entry | None]]:
    """The entry of each key, in their order."""
    check_several("keys", keys)
    view = View(job, state, options)
    return Operation(
        {"get_many": (view.described, [key_text(it) for it in keys])},
        lambda found: [view.entry(it) for it in found],
    )


def _views(
    job: str, states: Iterable[str], options: Mapping[str, ReadOptions] | None
) -> dict[str, View]:
    check_several("states", states)
    options = options or {}
    views = {state: View(job, state, options.get(state, {})) for state in states}
    if unread := options.keys() - views.keys():
        raise ValueError(f"options are by state, and these are not read: {sorted(unread)}")
    return views


def _by_state(views: dict[str, View], found: list[Any]) -> dict[str, Entry | None]:
    return {state: view.entry(it) for (state, view), it in zip(views.items(), found, strict=True)}


def get_all(
    job: str, keys: Mapping[str, Key], options: Mapping[str, ReadOptions] | None = None
) -> Operation[dict[str, Entry | None]]:
    """One key of each of several states, in one round trip. `keys` and `options` are by state."""
    views = _views(job, keys, options)
    reads = [(view.described, key_text(keys[state])) for state, view in views.items()]
    return Operation({"get_all": reads}, lambda found: _by_state(views, found))


def top(
    job: str,
    state: str,
    n: int = 10,
    *,
    by: str | None = None,
    least: bool = False,
    prefix: Key = "",
    **options: "Unpack[ReadOptions]",
) -> Operation[list[Entry]]:
    """The `n` entries with the greatest values, or the least. `by` is the field to rank by."""
    view = View(job, state, options)
    asked = {
        "view": view.described,
        "n": n,
        "by": by,
        "is_least": least,
        "prefix": prefix_text(prefix),
    }
    return Operation({"top": asked}, lambda page: [to_entry(it, view.spans) for it in page[0]])


def elements(
    job: str,
    state: str,
    key: Key,
    *,
    of: str | None = None,
    prefix: str = "",
    cursor: str | None = None,
    **options: "Unpack[ReadOptions]",
) -> Operation[tuple[Any, str | None] | None]:
    """A page of one large value, such as a `count_by`, and the cursor of the next if there is one."""
    asked = {
        "view": View(job, state, options).described,
        "key": key_text(key),
        "of": of,
        "prefix": prefix,
        "cursor": cursor,
    }
    return Operation({"elements": asked}, lambda page: page and (page[0], page[1]))


def element_count(
    job: str, state: str, key: Key, *, of: str | None = None, **options: "Unpack[ReadOptions]"
) -> Operation[int | None]:
    """How many elements a value has, or its field `of`."""
    view = View(job, state, options)
    return Operation({"element_count": (view.described, key_text(key), of)}, _same)


def locate(job: str, state: str, key: Key) -> Operation[Location]:
    """The key's partition and its nodes, whether or not the key exists."""
    view = View(job, state, {})
    return Operation({"locate": (view.described, key_text(key))}, lambda it: Location(*it))


def scan_page(
    view: View, prefix: Key, from_key: Key, to_key: Key | None, cursor: str | None
) -> Operation[tuple[list[Entry], str | None]]:
    bounds = {
        "prefix": prefix_text(prefix),
        "from_key": key_text(from_key),
        "to_key": None if to_key is None else key_text(to_key),
    }
    return Operation(
        {"scan": {"view": view.described, "cursor": cursor, **bounds}},
        lambda page: ([to_entry(it, view.spans) for it in page[0]], page[1]),
    )


def start_watch(view: View, key: Key | None, prefix: Key) -> Operation[int]:
    asked = {
        "view": view.described,
        "key": None if key is None else key_text(key),
        "prefix": prefix_text(prefix),
    }
    return Operation({"watch": asked}, int)


def next_change(view: View, watch: int) -> Operation[Entry | Removal | WatchStatus | None]:
    def convert(it: dict[str, Any] | None) -> Entry | Removal | WatchStatus | None:
        if it and "status" in it:
            return WatchStatus(**it)
        return Removal(it["key"], it["removed"]) if it and "removed" in it else view.entry(it)

    return Operation({"next_change": watch}, convert)


def post(job: str, records: object, *, source: str | None = None) -> Operation[Posted]:
    """Sends records, which count once however often that has to be tried.

    They are a dict, any iterable of dicts, a pandas, Polars or Arrow table, or a file's `Path`.
    """
    job = job if source is None else f"{job}/{source}"
    if isinstance(records, os.PathLike):
        return Operation(
            {"post_file": {"job": job, "path": os.fspath(records), "is_parquet": False}}, to_posted
        )
    if _frames.library_of(records):
        scratch = TemporaryDirectory(prefix="qstate-")
        _frames.write(records, path := Path(scratch.name, "frame.parquet"))
        return Operation(
            {"post_file": {"job": job, "path": str(path), "is_parquet": True}},
            to_posted,
            scratch=scratch,
        )
    if isinstance(records, str | bytes) or not isinstance(records, Iterable):
        raise TypeError("records must be dicts, a data frame, or a file as a pathlib.Path")
    return Operation(
        {"post": job},
        to_posted,
        _native.json_lines([records] if isinstance(records, dict) else records),
    )


def post_and_get(
    job: str,
    event: dict[str, Any],
    states: Sequence[str],
    options: Mapping[str, ReadOptions] | None = None,
    *,
    source: str | None = None,
) -> Operation[tuple[Posted, dict[str, Entry | None]]]:
    """Sends one event, and gives the entry of its key in each of `states`, with it counted."""
    views = _views(job, states, options)
    asked = {"source": source, "views": [it.described for it in views.values()]}
    return Operation(
        {"post_and_get": asked},
        lambda it: (to_posted(it[0]), _by_state(views, it[1])),
        _native.json_lines([event]),
    )


def delete_key(job: str, state: str, key: Key, *, purge: bool = False) -> Operation[None]:
    """Removes a key. With `purge`, it returns only once no file of the job's has its data."""
    return Operation(
        {
            "delete_key": {
                "view": View(job, state, {}).described,
                "key": key_text(key),
                "purges": purge,
            }
        },
        _same,
    )


def export(
    job: str,
    state: str,
    path: str | os.PathLike[str],
    format: Literal["csv", "jsonl", "parquet"] | None = None,
) -> Operation[str]:
    """Writes every key and window to a file, and gives the one position that they are from."""
    return Operation(
        {"export": {"job": job, "state": state, "path": os.fspath(path), "format": format}}, str
    )


def frame(job: str, state: str, library: _frames.Library = "pandas") -> Operation[Any]:
    """An export, as a data frame."""
    scratch = TemporaryDirectory(prefix="qstate-")
    path = Path(scratch.name, "state.parquet")
    return Operation(
        export(job, state, path).described, lambda _: _frames.read(path, library), scratch=scratch
    )


def submit(
    job: _jobs.Job,
    *,
    reset: Sequence[str] = (),
    keep: Sequence[str] = (),
    drop_output: Sequence[str] = (),
    from_savepoint: str | None = None,
) -> Operation[Report]:
    """Creates, updates or resumes a job, from its text, path or settings. The node opens its paths."""
    asked = {
        "job_file": _jobs.text_of(job),
        "overrides": (reset, keep, drop_output),
        "savepoint": from_savepoint and _url(from_savepoint),
    }
    return Operation({"submit": asked}, _same)


def _url(place: str | os.PathLike[str]) -> str:
    return str(place) if "://" in str(place) else Path(place).absolute().as_uri()


def savepoint(job: str, url: str | os.PathLike[str]) -> Operation[None]:
    """Copies a job's state to `s3://BUCKET/PREFIX`, or to a new directory on the node's machine."""
    return Operation({"savepoint": (job, _url(url))}, _same)


def jobs() -> Operation[list[Report]]:
    """The status of every job."""
    return Operation("jobs", _same)


def nodes() -> Operation[list[Report]]:
    """The nodes, and how many partitions each has."""
    return Operation("nodes", _same)


def node_stats() -> Operation[Report]:
    """One node's memory, disk and reads."""
    return Operation("node_stats", _same)


def status(job: str) -> Operation[Report]:
    """A job's status and counters."""
    return Operation({"status": job}, _same)


def rejects(job: str) -> Operation[list[Report]]:
    """A job's newest rejects, with their reasons."""
    return Operation({"rejects": job}, _same)


def back_pressure(job: str) -> Operation[Report]:
    """What is holding a job up."""
    return Operation({"back_pressure": job}, _same)


def job_stats(job: str) -> Operation[Report]:
    """A job's partitions, checkpoints and hot keys."""
    return Operation({"job_stats": job}, _same)


def cancel(job: str) -> Operation[Report]:
    """Stops a job's ingest, and keeps its state readable."""
    return Operation({"cancel": job}, _same)


def delete(job: str) -> Operation[None]:
    """Erases a job and its state."""
    return Operation({"delete": job}, _same)
