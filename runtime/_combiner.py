"""Combining many callers' writes into few transactions."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import partial
from typing import Generic, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class Combiner(Generic[Item, Result]):
    """Has one `write` under way at a time, and gives the next all that was submitted meanwhile, up to `most` items.

    So a lone item waits for nothing, and a crowd costs little more than one. `write` gives a result or an error for
    each item. An item is written even if its future is cancelled.
    """

    def __init__(self, write: Callable[[list[Item]], asyncio.Future[Sequence[Result | Exception]]], most: int) -> None:
        self._write, self._most = write, most
        self._queue: deque[tuple[Item, asyncio.Future[Result]]] = deque()
        self._writing: asyncio.Future[Sequence[Result | Exception]] | None = None

    def submit(self, item: Item) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._queue.append((item, future))
        if self._writing is None:
            Context().run(self._start)  # The write is everybody's, so it has no caller's context variables.
        return future

    async def drain(self) -> None:
        while self._writing:
            await asyncio.wait([self._writing])

    def _start(self) -> None:
        batch = [self._queue.popleft() for _ in range(min(len(self._queue), self._most))]
        try:
            self._writing = self._write([item for item, _ in batch])
        except Exception as error:
            self._writing = asyncio.get_running_loop().create_future()
            self._writing.set_exception(error)
        self._writing.add_done_callback(partial(self._report, [future for _, future in batch]))

    def _report(
        self, futures: list[asyncio.Future[Result]], write: asyncio.Future[Sequence[Result | Exception]]
    ) -> None:
        error = None if write.cancelled() else write.exception()
        for at, future in enumerate(futures):
            if future.done():
                continue
            if write.cancelled():
                future.cancel()
            elif isinstance(result := error or write.result()[at], BaseException):
                future.set_exception(result)
            else:
                future.set_result(result)
        self._writing = None
        if self._queue:
            self._start()
