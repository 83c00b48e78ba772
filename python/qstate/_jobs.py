"""A job as text, whichever way it is given."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import tomli_w

Job = str | os.PathLike[str] | Mapping[str, Any]
"""A job file's text, its path, or its settings."""


def path_of(job: Job) -> Path | None:
    is_path = isinstance(job, str) and "\n" not in job and job.endswith(".toml")
    return Path(job) if isinstance(job, os.PathLike) or (is_path and isinstance(job, str)) else None


def text_of(job: Job) -> str:
    if path := path_of(job):
        return path.read_text(encoding="utf-8-sig")
    return tomli_w.dumps(job) if isinstance(job, Mapping) else str(job)


@contextmanager
def as_files(jobs: Iterable[Job]) -> Iterator[tuple[list[str], list[int]]]:
    """The paths that a child process can read them at, and the descriptors that it must inherit.

    A job that has no file goes by a descriptor, so its relative paths start at the working directory.
    """
    with ExitStack() as files:
        paths, descriptors = [], []
        for job in jobs:
            if (path := path_of(job)) is None:
                file = files.enter_context(TemporaryFile())
                file.write(text_of(job).encode())
                file.flush()
                descriptors.append(file.fileno())
                path = Path(f"/dev/fd/{file.fileno()}")
            paths.append(str(path))
        yield paths, descriptors


def without_descriptors(message: str) -> str:
    return re.sub(r"/dev/fd/\d+: ", "", message).strip()
