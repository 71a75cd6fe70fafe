"""The journal of a run that this node owns: what is recorded, and the writing of it."""

import asyncio
from collections.abc import Callable, Sequence
from time import time
from typing import Any

from covey.runtime._errors import StoreError
from covey.runtime._events import Event, StepFailed, StepFinished, StepStarted
from covey.runtime._store import Lease, Status, Store
from covey.runtime.runs._reminder import Reminder

Listener = Callable[[Sequence[Event]], None]
"""Gets each batch of a run's events once it is committed. It never raises."""


class Scribe:
    """What the journals of one node share: the store, and how long an event may wait to share a commit."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.soon = Reminder(0.001)
        """For an outcome, which the next intent nearly always follows."""
        self.later = Reminder(0.05) if store.shared else self.soon
        """For streamed text, which comes in many small pieces."""


class Journal:
    """Events are indexed as they are appended and written in the background. `flush` waits for the store.

    `listeners` get events once they are safe, and `on_failure` is told if they cannot be made so.
    """

    def __init__(
        self,
        scribe: Scribe,
        lease: Lease,
        events: Sequence[Event],
        listeners: Sequence[Listener],
        on_failure: Callable[[StoreError], None],
    ) -> None:
        self.lease, self.events = lease, list(events)
        self.committed, self._run_id = len(events), lease.run.id
        self.outcomes: dict[str, StepFinished] = {}
        self.in_flight: dict[str, StepStarted] = {}
        self.failures: dict[str, list[StepFailed]] = {}
        self._scribe, self._store = scribe, scribe.store
        self._listeners = listeners
        self._on_failure: Callable[[StoreError], None] | None = on_failure
        self._writing: Sequence[Event] | None = None
        self._watchers: list[asyncio.Future[None]] = []
        self._error: StoreError | None = None
        for event in events:
            self._index(event)

    def append(self, event: Event, *, urgent: bool = True) -> None:
        self.events.append(event)
        event.run_id, event.seq, event.time = self._run_id, len(self.events), time()
        self._index(event)
        if self._writing is None:
            (self._scribe.soon if urgent else self._scribe.later).add(self)

    def ends_below(self, prefix: str) -> list[Event]:
        """The outcomes and failures of the steps under a path."""
        return [
            event
            for event in self.events
            if isinstance(event, StepFinished | StepFailed) and event.path.startswith(prefix)
        ]

    def write(self) -> None:
        """Start on what the store does not have yet, or do so when the write under way has ended."""
        self._scribe.soon.discard(self)
        self._scribe.later.discard(self)
        if self._writing is not None or self._error or self.committed == len(self.events):
            return
        self._writing = self.events[self.committed :]
        try:
            self._store.journal.append(self.lease, self._writing, self._written)
        except Exception as error:
            self._written(error)

    async def flush(self) -> None:
        target = len(self.events)
        self.write()
        while self.committed < target:
            if self._error:
                raise self._error
            await self.changed()

    def changed(self) -> asyncio.Future[None]:
        """Resolves when a write ends, or at `wake`."""
        self._watchers.append(watcher := asyncio.get_running_loop().create_future())
        return watcher

    def wake(self) -> None:
        watchers, self._watchers = self._watchers, []
        for watcher in watchers:
            if not watcher.done():
                watcher.set_result(None)

    async def release(
        self, last: Sequence[Event], status: Status, summary: dict[str, Any], due_in: float | None, letters: int | None
    ) -> bool:
        """Append `last` and give up the run, unless the inbox has more than `letters`."""
        while self.committed < len(self.events):
            await self.flush()
        self._writing = last  # which holds back any other write until this one is decided
        for event in last:
            self.append(event)
        try:
            released = await self._store.leases.release(
                self.lease, last, status, summary, due_in=due_in, letters=letters
            )
        except BaseException:
            self._error = StoreError(f'Run "{self._run_id}" may have been given up, so nothing more is written to it.')
            raise
        if not released:
            del self.events[self.committed : self.committed + len(last)]
            for seq, event in enumerate(self.events[self.committed :], self.committed + 1):
                event.seq = seq
            self._writing = ()
        self._written(None)
        return released

    def close(self) -> None:
        """Let go of the owner, which refers to this journal too, so that neither waits for the garbage collector."""
        self._on_failure = None
        self.wake()

    def _index(self, event: Event) -> None:
        if isinstance(event, StepFinished):
            self.outcomes[event.path] = event
            self.in_flight.pop(event.path, None)
        elif isinstance(event, StepStarted):
            self.in_flight[event.path] = event
        elif isinstance(event, StepFailed):
            self.failures.setdefault(event.path, []).append(event)
            self.in_flight.pop(event.path, None)

    def _written(self, error: BaseException | None) -> None:
        batch, self._writing = self._writing, None
        if error is not None:
            self._error = error if isinstance(error, StoreError) else StoreError(f"An event cannot be stored: {error}")
            if self._on_failure:
                self._on_failure(self._error)
        elif batch:
            self.committed += len(batch)
            for listener in self._listeners:
                listener(batch)
        if self.committed < len(self.events):
            self.write()
        if self._watchers:
            self.wake()
