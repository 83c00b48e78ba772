"""The package's own server, as a child process."""

import os
import re
import subprocess
import tempfile
import time
import weakref
from collections.abc import Sequence
from pathlib import Path

from . import _jobs, errors
from ._client import Client
from ._programs import SERVER, plain_environment

LISTENING = re.compile(r"^qstate is listening: native (\S+),.* http (\S+)\n", re.MULTILINE)


class Node(Client):
    """A running server, and a client of it. `close` stops it, as does the end of this process."""

    address: str
    """For `Client`, and the `qstate` command's `--server`."""
    http_url: str
    """Of the dashboard and the HTTP API."""
    pid: int
    """Of the server's process."""
    log: Path
    """The file that has what the server prints, for as long as it runs."""

    def __init__(
        self,
        jobs: Sequence[_jobs.Job],
        data_dir: str | os.PathLike[str] | None,
        flags: Sequence[str],
    ) -> None:
        # A job that cannot be written must fail before there is anything to clean up.
        jobs = [_jobs.path_of(it) or _jobs.text_of(it) for it in jobs]
        scratch = Path(tempfile.mkdtemp(prefix="qstate-"))
        places: list[str | os.PathLike[str]] = ["--data-dir", data_dir or scratch / "data"]
        free_ports = ["--listen=127.0.0.1:0", "--http=127.0.0.1:0"]
        self.log = scratch / "log"
        with (
            self.log.open("wb") as log,
            self.log.open(encoding="utf-8") as printed,
            _jobs.as_files(jobs) as (paths, descriptors),
        ):
            # In a session of its own, Ctrl-C in a notebook or a prompt does not reach it.
            server = subprocess.Popen(
                [SERVER, "run", "--stop-with-stdin", *free_ports, *places, *flags, "--", *paths],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=plain_environment(),
                start_new_session=True,
                pass_fds=descriptors,
            )
            # It waits for the server's end, which may come after this process has been killed.
            cleaner = subprocess.Popen(
                ["/bin/sh", "-c", 'cat >/dev/null; rm -rf -- "$0"', scratch],
                stdin=server.stdout,
                env={"PATH": os.defpath},
                start_new_session=True,
            )
            self.pid, told = server.pid, ""
            self._stop = weakref.finalize(self, _stop, server, cleaner, os.getpid())
            try:
                while not (found := LISTENING.search(told := told + printed.read())):
                    if server.poll() is not None:
                        raise errors.BadRequest(_jobs.without_descriptors(told + printed.read()))
                    time.sleep(0.002)
            except BaseException:
                self._stop()
                raise
        self.address, self.http_url = found.groups()
        super().__init__(self.address)

    def close(self) -> None:
        """Stops the server, and erases its state unless it was given a `data_dir`."""
        super().close()
        self._stop()


def _stop(
    server: "subprocess.Popen[bytes]", cleaner: "subprocess.Popen[bytes]", owner: int
) -> None:
    if os.getpid() == owner:
        server.terminate()
        server.communicate()
        cleaner.wait()


def start(
    *jobs: _jobs.Job, data_dir: str | os.PathLike[str] | None = None, flags: Sequence[str] = ()
) -> Node:
    """Starts the bundled server on free loopback ports, with each job's text, path or settings.

    Its state lasts only if it has a `data_dir`. `flags` are those of `qstate-server run`.
    A job that is wrong raises `BadRequest`, with its lines.
    """
    return Node(jobs, data_dir, flags)
