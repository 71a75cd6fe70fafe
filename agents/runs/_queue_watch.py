"""Waiting for runs to leave the queue. However many a node waits for, it asks the store about them together."""

import asyncio
from contextlib import suppress

from covey.runtime._errors import StoreError
from covey.runtime._run_record import RunKey
from covey.runtime._runtime import Runtime
from covey.runtime._store_link import POLL

_FIRST_PAUSE = 0.005
_PER_RUN = 0.0001
"""Seconds of pause for each run that is asked about, so that a long list does not keep the store busy."""


class QueueWatch:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._index = runtime, runtime.store.index
        self.waiting: dict[RunKey, list[asyncio.Event]] = {}
        self._added = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def wait(self, run: RunKey) -> None:
        """Return when the run may no longer be queued."""
        self.waiting.setdefault(run, []).append(left := asyncio.Event())
        self._added.set()
        if self._task is None or self._task.done():
            self._task = self._runtime.start_task(self._poll())
        try:
            await left.wait()
        finally:
            self.waiting[run].remove(left)
            if not self.waiting[run]:
                del self.waiting[run]

    def wake(self, run: RunKey) -> None:
        for left in self.waiting.get(run, ()):
            left.set()

    async def _poll(self) -> None:
        pause = _FIRST_PAUSE
        while self.waiting:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._added.wait()
            pause = _FIRST_PAUSE if self._added.is_set() else min(2 * pause, POLL)
            self._added.clear()
            await asyncio.sleep(_FIRST_PAUSE + _PER_RUN * len(self.waiting))
            with suppress(StoreError):  # They are still queued when it is back.
                queued = await self._index.queued_among(asked := list(self.waiting))
                for run in asked:
                    if run not in queued:
                        self.wake(run)
