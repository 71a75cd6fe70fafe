"""A thread pool that runs blocking database work off the event loop, in batches."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Thread
from time import monotonic
from typing import Any, Generic, TypeVar

from covey.runtime._errors import StoreError
from covey.runtime._store import Done
from covey.runtime._store_link import STALL, StoreLink

W = TypeVar("W")


@dataclass(slots=True)
class Job(Generic[W]):
    work: W
    waiter: asyncio.Future[Any] | Done
    submitted: float
    cancellable: bool
    result: Any = None
    error: BaseException | None = None
    is_taken: bool = False


class BatchExecutor(Generic[W]):
    """A free thread passes up to `batch` queued jobs to `handler`, which sets the result or the error of each.

    Nothing waits to fill a batch: a lone job starts at once, and batches grow only when jobs come faster than they end.
    The threads are created when the first job arrives.
    """

    def __init__(self, handler: Callable[[Sequence[Job[W]]], None], threads: int, batch: int, link: StoreLink) -> None:
        self._link = link
        self._urgent: deque[Job[W]] = deque()
        self._handler, self._thread_count, self._batch = handler, threads, batch
        self._queue: SimpleQueue[Job[W] | None] = SimpleQueue()
        self._threads: list[Thread] = []
        self._accepting = False

    def start(self) -> None:
        self._accepting, self._queue, self._threads = True, SimpleQueue(), []

    def submit(self, work: W, *, cancellable: bool = False, urgent: bool = False) -> asyncio.Future[Any]:
        """Queue a job. Cancelling its future drops the job only if it is `cancellable` and has not started.

        An `urgent` one goes next, in a batch of its own. That is for an executor with one thread.
        """
        self.post(work, future := asyncio.get_running_loop().create_future(), cancellable=cancellable, urgent=urgent)
        return future

    def post(
        self, work: W, waiter: asyncio.Future[Any] | Done, *, cancellable: bool = False, urgent: bool = False
    ) -> None:
        if not self._accepting:
            raise StoreError("The store is not open. Use it inside `async with Runtime(...)`.")
        while len(self._threads) < self._thread_count:
            thread = Thread(target=self._serve, args=[asyncio.get_running_loop()], name="covey-store", daemon=True)
            thread.start()
            self._threads.append(thread)
        self._link.queued += 1
        job = Job(work, waiter, monotonic(), cancellable)
        if urgent:
            self._urgent.append(job)
        self._queue.put(job)

    def stop(self) -> None:
        """Refuse new jobs. The threads end when they have done the queued ones."""
        self._accepting = False
        self._queue.put(None)

    def join(self) -> None:
        for thread in self._threads:
            thread.join()

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        while jobs := self._take():
            began = monotonic()
            try:
                if wanted := [job for job in jobs if not _is_dropped(job)]:
                    self._handler(wanted)
            except BaseException as error:
                for job in jobs:
                    job.error = error
            if monotonic() > began + STALL:
                self._link.note_outage()
            with suppress(RuntimeError):  # The loop is closed, so nobody is waiting.
                loop.call_soon_threadsafe(_report, jobs, self._link)
            jobs = wanted = []  # An idle thread would keep the last results alive.

    def _take(self) -> list[Job[W]]:
        jobs: list[Job[W]] = []
        if self._urgent:
            (first := self._urgent.popleft()).is_taken = True
            return [first]
        while (job := self._queue.get()) is not None:
            if not job.is_taken:
                jobs.append(job)
                if self._urgent and self._urgent[0] is job:
                    self._urgent.popleft()
            if len(jobs) == self._batch or (jobs and self._queue.empty()):
                return jobs
        self._queue.put(None)  # Put the stop marker back, so that every thread sees it.
        return jobs


def _is_dropped(job: Job[Any]) -> bool:
    return job.cancellable and isinstance(job.waiter, asyncio.Future) and job.waiter.cancelled()


def _report(jobs: Sequence[Job[Any]], link: StoreLink) -> None:
    link.queued -= len(jobs)
    while link.committed:
        link.notify(link.committed.popleft())
    for job in jobs:
        if link.on_wait:
            link.on_wait(monotonic() - job.submitted)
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
