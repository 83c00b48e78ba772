"""pandas, Polars and Arrow tables, which go to and from a node as Parquet. None is imported unasked."""

from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from ._values import Entry

Library = Literal["pandas", "polars", "arrow"]


def library_of(value: object) -> Library | None:
    libraries: dict[str, Library] = {"pandas": "pandas", "polars": "polars", "pyarrow": "arrow"}
    modules = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((libraries[it] for it in modules if it in libraries), None)


def write(frame: Any, path: Path) -> None:  # noqa: ANN401
    match library_of(frame):
        case "pandas":
            frame.to_parquet(path, index=any(name is not None for name in frame.index.names))
        case "polars":
            frame.write_parquet(path)
        case _:
            import_module("pyarrow.parquet").write_table(frame, path)


def read(path: Path, library: Library) -> Any:  # noqa: ANN401
    if library == "arrow":
        return import_module("pyarrow.parquet").read_table(path)
    return import_module(library).read_parquet(path)


def of_entries(entries: Iterable[Entry], library: Library) -> Any:  # noqa: ANN401
    """With a row for each key, or for each of its windows."""
    rows = []
    for entry in entries:
        parts = [
            ({"window_start": it.start, "window_end": it.end}, it.value) for it in entry.windows
        ]
        for window, value in parts or [({}, entry.value)]:
            fields = value if isinstance(value, dict) else {"value": value}
            own = {"key": entry.key, **window}
            rows.append(
                {("_" + name if name in fields else name): it for name, it in own.items()} | fields
            )
    columns = {
        name: [row.get(name) for row in rows]
        for name in dict.fromkeys(it for row in rows for it in row)
    }
    if library == "arrow":
        return import_module("pyarrow").table(columns)
    return import_module(library).DataFrame(
        columns, **({"strict": False} if library == "polars" else {})
    )
