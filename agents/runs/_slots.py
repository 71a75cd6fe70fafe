"""How many runs of a hosted member a node works on at once."""

import asyncio
from collections.abc import Callable

from covey.runtime._run_record import RunKey

DEFAULT_ROOM = 100
"""A host with no `concurrency` takes runs from the queue while it has fewer than this many at work."""


class Slots:
    """With a `limit`, a run waits for a slot, first come first served. `on_room` is called when one falls free."""

    def __init__(self, limit: int | None, queue_limit: int, on_room: Callable[[], None]) -> None:
        self._limit, self._queue_limit, self._on_room = limit, queue_limit, on_room
        self._holders: set[RunKey] = set()
        self._waiters: dict[RunKey, asyncio.Event] = {}

    @property
    def room(self) -> int:
        """How many runs may be taken from the queue."""
        return self._queue_limit - len(self._holders) - len(self._waiters)

    @property
    def is_full(self) -> bool:
        return self._limit is not None and self.room <= 0

    def request(self, run: RunKey, *, at_once: bool = False) -> None:
        if run in self._holders or run in self._waiters:
            return
        if self.is_full and not at_once:
            self._waiters[run] = asyncio.Event()
        else:
            self._holders.add(run)

    async def acquire(self, run: RunKey, *, at_once: bool = False) -> None:
        self.request(run, at_once=at_once)
        if granted := self._waiters.get(run):
            await granted.wait()

    def release(self, run: RunKey) -> None:
        had_room = self.room > 0
        self._holders.discard(run)
        self._waiters.pop(run, None)
        while self._waiters and len(self._holders) < self._queue_limit:
            self._holders.add(first := next(iter(self._waiters)))
            self._waiters.pop(first).set()
        if self.room > 0 and not had_room:
            self._on_room()
