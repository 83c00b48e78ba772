"""Training sets."""

import os
import subprocess
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from . import _frames, _jobs, _native, errors
from ._programs import SERVER, plain_environment


def _as_file(rows: Any, stem: Path) -> str:  # noqa: ANN401
    if isinstance(rows, str | os.PathLike):
        return os.path.abspath(rows)
    if _frames.library_of(rows):
        _frames.write(rows, path := stem.with_suffix(".parquet"))
    else:
        (path := stem.with_suffix(".jsonl")).write_bytes(_native.json_lines(rows))
    return str(path)


@contextmanager
def _unless_finished(pid: int, scratch: Path) -> Iterator[None]:
    """Ends that process and removes `scratch` if the block does not end, even if Python is killed."""
    script = 'read -r _ || { kill -9 "$0"; rm -rf -- "$1"; }'
    with subprocess.Popen(
        ["/bin/sh", "-c", script, str(pid), scratch],
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={"PATH": os.defpath},
        start_new_session=True,
    ) as guard:
        yield
        guard.communicate(b"\n")


def replay(
    job: _jobs.Job,
    labels: object,
    label_time: str,
    read: str | Sequence[str],
    *,
    events: object = None,
    library: _frames.Library | None = None,
) -> Any:  # noqa: ANN401
    """Each label, with the values that its key had from exactly the events before its time.

    `labels` and `events` are each a data frame, a list of dicts or a file's path. For several
    sources, `events` is a dict of those by name. Without it the job's own sources are read.
    Each of `read` is a state, such as `"byCard?spans=10m,1h"`. The frame is of `library`, or else
    of the labels' own, or else pandas's. Labels that get NULLs are told of in a warning.
    """
    with (
        TemporaryDirectory(prefix="qstate-") as directory,
        _jobs.as_files([job]) as (paths, descriptors),
    ):
        scratch = Path(directory)
        samples = (
            {f"{name}=": it for name, it in events.items()}
            if isinstance(events, Mapping)
            else {"": events}
        )
        arguments = [
            f"--labels={_as_file(labels, scratch / 'labels')}",
            f"--label-time={label_time}",
            f"--output={scratch / 'rows.parquet'}",
            *(f"--read={it}" for it in ([read] if isinstance(read, str) else read)),
            *(
                f"--sample={name}{_as_file(it, scratch / f'events-{at}')}"
                for at, (name, it) in enumerate(samples.items())
                if it is not None
            ),
        ]
        server = subprocess.Popen(
            [SERVER, "replay", *arguments, "--", *paths],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            env=plain_environment() | {"TMPDIR": directory},
            pass_fds=descriptors,
        )
        with server, _unless_finished(server.pid, scratch):
            printed = server.communicate()[1]
        if server.returncode != 0:
            told_of = _jobs.without_descriptors(printed)
            raise errors.BadRequest(told_of.replace("--sample FILE", "events="))
        if told := [it for it in printed.splitlines() if it.startswith(("warning: ", "reject: "))]:
            warnings.warn("\n".join(told), stacklevel=2)
        own = _frames.library_of(labels)
        rows = _frames.read(scratch / "rows.parquet", library or own or "pandas")
        return _frames.with_labels(rows, labels) if _frames.library_of(rows) == own else rows
