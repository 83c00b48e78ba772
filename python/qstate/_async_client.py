"""The client for asyncio."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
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


def _awaitable(
    make: Callable[P, Operation[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    async def method(self: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(make(*args, **kwargs))

    describe_as(method, make)
    return method


class AsyncClient(Connected):
    """A client for asyncio, with the methods of `Client`. Cancelling a call gives it up."""

    _has_thread = True

    async def _run(self, operation: Operation[T]) -> T:
        loop = asyncio.get_running_loop()
        answer: asyncio.Future[tuple[str | None, str]] = loop.create_future()

        def settle(code: str | None, text: str) -> None:
            if not answer.done():
                answer.set_result((code, text))

        call = self._connection().prepare(operation.described, operation.body)
        running = call.start(lambda code, text: loop.call_soon_threadsafe(settle, code, text))
        try:
            return operation.finish(*await answer)
        finally:
            running.abort()

    async def __aenter__(self) -> "Self":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    get = _awaitable(_operations.get)
    get_many = _awaitable(_operations.get_many)
    get_all = _awaitable(_operations.get_all)
    top = _awaitable(_operations.top)
    elements = _awaitable(_operations.elements)
    element_count = _awaitable(_operations.element_count)
    locate = _awaitable(_operations.locate)
    post = _awaitable(_operations.post)
    post_and_get = _awaitable(_operations.post_and_get)
    delete_key = _awaitable(_operations.delete_key)
    export = _awaitable(_operations.export)
    frame = _awaitable(_operations.frame)
    submit = _awaitable(_operations.submit)
    savepoint = _awaitable(_operations.savepoint)
    jobs = _awaitable(_operations.jobs)
    nodes = _awaitable(_operations.nodes)
    node_stats = _awaitable(_operations.node_stats)
    status = _awaitable(_operations.status)
    rejects = _awaitable(_operations.rejects)
    back_pressure = _awaitable(_operations.back_pressure)
    job_stats = _awaitable(_operations.job_stats)
    cancel = _awaitable(_operations.cancel)
    delete = _awaitable(_operations.delete)

    async def scan(
        self,
        job: str,
        state: str,
        *,
        prefix: Key = "",
        from_key: Key = "",
        to_key: Key | None = None,
        **options: "Unpack[ReadOptions]",
    ) -> AsyncGenerator[Entry, None]:
        """The entries in the order of their keys, a page at a time. Together they are no snapshot."""
        view, cursor = View(job, state, options), None
        while True:
            entries, cursor = await self._run(
                _operations.scan_page(view, prefix, from_key, to_key, cursor)
            )
            for entry in entries:
                yield entry
            if cursor is None:
                return

    async def scan_frame(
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
        return _frames.of_entries([it async for it in entries], library, "windows" not in options)

    async def watch(
        self,
        job: str,
        state: str,
        key: Key | None = None,
        *,
        prefix: Key = "",
        on_status: Callable[[WatchStatus], object] | None = None,
        **options: "Unpack[ReadOptions]",
    ) -> AsyncGenerator[Entry | Removal, None]:
        """The current entries of a key or a prefix, and then each change, through any failover."""
        view, connection = View(job, state, options), self._connection()
        watch = await self._run(_operations.start_watch(view, key, prefix))
        try:
            while connection is self._connection() and (
                change := await self._run(_operations.next_change(view, watch))
            ):
                if not isinstance(change, WatchStatus):
                    yield change
                elif on_status:
                    on_status(change)
        finally:
            connection.forget(watch)
