"""pandas, Polars and Arrow tables, which go to and from a node as Parquet. None is imported unasked."""

import warnings
from collections.abc import Iterable
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from ._values import Entry

Library = Literal["pandas", "polars", "arrow"]


def library_of(value: object) -> Library | None:
    libraries: dict[str, Library] = {"pandas": "pandas", "polars": "polars", "pyarrow": "arrow"}
    modules = (kind.__module__.partition(".")[0] for kind in type(value).__mro__)
    return next((libraries[it] for it in modules if it in libraries), None)


def _has_named_index(frame: Any) -> bool:  # noqa: ANN401
    return any(name is not None for name in frame.index.names)


def write(frame: Any, path: Path) -> None:  # noqa: ANN401
    match library_of(frame):
        case "pandas":
            frame.to_parquet(path, index=_has_named_index(frame))
        case "polars":
            frame.write_parquet(path)
        case _:
            import_module("pyarrow.parquet").write_table(frame, path)


def read(path: Path, library: Library) -> Any:  # noqa: ANN401
    if library == "arrow":
        return import_module("pyarrow.parquet").read_table(path)
    return import_module(library).read_parquet(path)


def with_labels(rows: Any, labels: Any) -> Any:  # noqa: ANN401
    """A replay's rows, with the labels themselves in place of its copy, whose types are guessed."""
    library, copied = library_of(labels), labels.shape[1]
    if library == "pandas" and _has_named_index(labels):
        copied += labels.index.nlevels
    names = rows.column_names if library == "arrow" else list(rows.columns)
    features = names[copied:] if len(rows) else names
    own = labels.column_names if library == "arrow" else labels.columns
    own = [f"label_{it}" if it in features else it for it in own]
    match library:
        case "pandas":
            return labels.set_axis(own, axis=1).assign(**{it: rows[it].array for it in features})
        case "polars":
            renamed = labels.rename(dict(zip(labels.columns, own, strict=True)))
            return renamed.hstack(rows.select(features))
        case _:
            columns = [*labels.columns, *rows.select(features).columns]
            return import_module("pyarrow").table(columns, names=own + features)


def _column(values: list[Any]) -> list[Any]:
    """The node spells only some floats with an exponent, and the others are read as decimals."""
    if any(isinstance(it, float) for it in values):
        return [float(it) if isinstance(it, Decimal) else it for it in values]
    return values


def of_entries(entries: Iterable[Entry], library: Library, wants_all: bool) -> Any:  # noqa: ANN401
    """With a row for each key, or for each of its windows."""
    rows, cut = [], 0
    for entry in entries:
        cut += entry.more
        parts = [
            ({"window_start": it.start, "window_end": it.end}, it.value) for it in entry.windows
        ]
        for window, value in parts or [({}, entry.value)]:
            fields = value if isinstance(value, dict) else {"value": value}
            own = {"key": entry.key, **window}
            rows.append(
                {("_" + name if name in fields else name): it for name, it in own.items()} | fields
            )
    if cut and wants_all:
        warnings.warn(
            f"the older windows of {cut} keys are left out; give windows=, or use frame()",
            stacklevel=3,
        )
    columns = {
        name: _column([row.get(name) for row in rows])
        for name in dict.fromkeys(it for row in rows for it in row)
    }
    if library == "arrow":
        return import_module("pyarrow").table(columns)
    return import_module(library).DataFrame(
        columns, **({"strict": False} if library == "polars" else {})
    )
