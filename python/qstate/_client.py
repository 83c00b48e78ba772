"""The client for ordinary code."""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from . import _frames, _operations
from ._connection import Connected, describe_as
from ._operations import Operation
from ._reads import Key, ReadOptions, View
from ._values import Entry, Removal, WatchStatus

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(make: Callable[P, Operation[T]]) -> Callable[Concatenate["Client", P], T]:
    def method(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(make(*args, **kwargs))

    describe_as(method, make)
    return method


class Client(Connected):
    """A client whose calls wait for their answers. Threads can share it, and it outlasts a fork."""

    def _run(self, operation: Operation[T]) -> T:
        return operation.finish(
            *self._connection().prepare(operation.described, operation.body).wait()
        )

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    get = _blocking(_operations.get)
    get_many = _blocking(_operations.get_many)
    get_all = _blocking(_operations.get_all)
    top = _blocking(_operations.top)
    elements = _blocking(_operations.elements)
    element_count = _blocking(_operations.element_count)
    locate = _blocking(_operations.locate)
    post = _blocking(_operations.post)
    post_and_get = _blocking(_operations.post_and_get)
    delete_key = _blocking(_operations.delete_key)
    export = _blocking(_operations.export)
    frame = _blocking(_operations.frame)
    submit = _blocking(_operations.submit)
    savepoint = _blocking(_operations.savepoint)
    jobs = _blocking(_operations.jobs)
    nodes = _blocking(_operations.nodes)
    node_stats = _blocking(_operations.node_stats)
    status = _blocking(_operations.status)
    rejects = _blocking(_operations.rejects)
    back_pressure = _blocking(_operations.back_pressure)
    job_stats = _blocking(_operations.job_stats)
    cancel = _blocking(_operations.cancel)
    delete = _blocking(_operations.delete)

    def scan(
        self,
        job: str,
        state: str,
        *,
        prefix: Key = "",
        from_key: Key = "",
        to_key: Key | None = None,
        **options: "Unpack[ReadOptions]",
    ) -> Generator[Entry, None, None]:
        """The entries in the order of their keys, a page at a time. Together they are no snapshot."""
        view, cursor = View(job, state, options), None
        while True:
            entries, cursor = self._run(
                _operations.scan_page(view, prefix, from_key, to_key, cursor)
            )
            yield from entries
            if cursor is None:
                return

    def scan_frame(
        self,
        job: str,
        state: str,
        library: _frames.Library = "pandas",
        *,
        prefix: Key = "",
        **options: "Unpack[ReadOptions]",
    ) -> Any:  # noqa: ANN401
        """A scan, as a data frame. It has up to 100 windows of each key, or up to `windows`."""
        entries = self.scan(job, state, prefix=prefix, **options)
        return _frames.of_entries(entries, library, "windows" not in options)

    def watch(
        self,
        job: str,
        state: str,
        key: Key | None = None,
        *,
        prefix: Key = "",
        on_status: Callable[[WatchStatus], object] | None = None,
        **options: "Unpack[ReadOptions]",
    ) -> Generator[Entry | Removal, None, None]:
        """The current entries of a key or a prefix, and then each change, through any failover."""
        view, connection = View(job, state, options), self._connection()
        watch = self._run(_operations.start_watch(view, key, prefix))
        try:
            while connection is self._connection() and (
                change := self._run(_operations.next_change(view, watch))
            ):
                if not isinstance(change, WatchStatus):
                    yield change
                elif on_status:
                    on_status(change)
        finally:
            connection.forget(watch)
