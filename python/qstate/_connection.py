"""What both clients have: settings, and a connection for each process."""

import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from . import _native


class Connected:
    _has_thread = False

    def __init__(
        self,
        addresses: str | Sequence[str] = "127.0.0.1:9069",
        *,
        token: str | None = None,
        tls: bool = False,
        tls_ca: str | os.PathLike[str] | None = None,
        timeout: float = 10.0,
    ) -> None:
        """It connects at its first call.

        `addresses` are those of one or more nodes, as a list or with commas. `tls` trusts the system's
        authorities, and `tls_ca` only those in a PEM file. A call is retried for `timeout` seconds.
        """
        authorities = None if tls_ca is None else Path(tls_ca).read_text(encoding="utf-8")
        self._settings = {
            "addresses": addresses if isinstance(addresses, str) else ",".join(addresses),
            "token": token,
            "tls": tls,
            "tls_ca": authorities,
            "timeout": timeout,
        }
        self._by_process: dict[int, _native.Connection] = {}

    def _connection(self) -> _native.Connection:
        """Threads that race here must get the same one, since a watch ends when it is replaced."""
        return self._by_process.get(process := os.getpid()) or self._by_process.setdefault(
            process, _native.Connection(self._settings, self._has_thread)
        )

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_by_process": {}}

    def close(self) -> None:
        """Drops its connections, and ends its watches. A later call makes new ones."""
        if connection := self._by_process.get(os.getpid()):
            connection.end_watches()
        self._by_process.clear()


def describe_as(method: Callable[..., object], operation: Callable[..., object]) -> None:
    """Gives `help` the name, text and parameters of the operation that a method runs."""
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    signature = inspect.signature(operation)
    answer = signature.return_annotation.__args__[0]
    method.__name__, method.__doc__ = operation.__name__, operation.__doc__
    vars(method)["__signature__"] = signature.replace(
        parameters=[own, *signature.parameters.values()], return_annotation=answer
    )
