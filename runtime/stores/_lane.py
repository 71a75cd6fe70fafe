"""Threads that take blocking work off the event loop, in batches."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Thread
from time import monotonic
from typing import Any, Generic, TypeVar

from covey.runtime._errors import StoreError
from covey.runtime._store import Done

W = TypeVar("W")


@dataclass(slots=True)
class Job(Generic[W]):
    work: W
    waiter: asyncio.Future[Any] | Done
    submitted: float
    result: Any = None
    error: BaseException | None = None


class Lane(Generic[W]):
    """A free thread takes all the jobs that wait, up to `batch`, and `do` sets the result or the error of each.

    Nothing waits to fill a batch: a lone job starts at once, and batches grow only when jobs come faster than they end.
    A job is done even if its future is cancelled.
    """

    def __init__(self, do: Callable[[Sequence[Job[W]]], None], *, threads: int = 1, batch: int = 1) -> None:
        self._do, self._thread_count, self._batch = do, threads, batch
        self._queue: SimpleQueue[Job[W] | None] = SimpleQueue()
        self._threads: list[Thread] = []
        self._loop: asyncio.AbstractEventLoop | None = None

    def start(self) -> None:
        self._loop, self._queue = asyncio.get_running_loop(), SimpleQueue()
        self._threads = [
            Thread(target=self._serve, args=[self._loop], name="covey-store", daemon=True)
            for _ in range(self._thread_count)
        ]
        for thread in self._threads:
            thread.start()

    def submit(self, work: W) -> asyncio.Future[Any]:
        self.post(work, future := asyncio.get_running_loop().create_future())
        return future

    def post(self, work: W, waiter: asyncio.Future[Any] | Done) -> None:
        if self._loop is None:
            raise StoreError("The store is not open. Use it inside `async with Runtime(...)`.")
        self._queue.put(Job(work, waiter, monotonic()))

    def stop(self) -> None:
        """Refuse new jobs. The threads end when they have done the rest."""
        self._loop = None
        self._queue.put(None)

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        while jobs := self._take():
            try:
                self._do(jobs)
            except BaseException as error:
                for job in jobs:
                    job.error = error
            with suppress(RuntimeError):  # The loop is closed, so nobody is waiting.
                loop.call_soon_threadsafe(_answer, jobs)
            del jobs  # An idle thread would keep the last results alive.

    def _take(self) -> list[Job[W]]:
        jobs = []
        while (job := self._queue.get()) is not None:
            jobs.append(job)
            if len(jobs) == self._batch or self._queue.empty():
                return jobs
        self._queue.put(None)  # For the other threads, and for this one's next turn.
        return jobs


def _answer(jobs: Sequence[Job[Any]]) -> None:
    for job in jobs:
        if callable(waiter := job.waiter):
            waiter(job.error)
        elif waiter.cancelled():
            continue
        elif job.error is None:
            waiter.set_result(job.result)
        elif isinstance(job.error, StopIteration):  # A future refuses to hold one.
            waiter.set_exception(RuntimeError("An edit raised StopIteration."))
        else:
            waiter.set_exception(job.error)
