"""The journal of a run that this node owns, and how its events are written to the store."""

import asyncio
from collections.abc import Callable, Sequence
from time import time
from typing import Any

from covey.runtime._errors import StoreError
from covey.runtime._events import Event, StepFailed, StepFinished, StepStarted, check_readable
from covey.runtime._message_store import Notice
from covey.runtime._run_record import Lease, Status
from covey.runtime._store import Store

Listener = Callable[[Sequence[Event]], None]
"""Gets each batch of a run's events once it is committed. It never raises."""


_PROVISIONAL: list[Event] = []
"""Stands in for a write in progress, so that none starts."""


class WriteTimer:
    """Calls `write` on each journal within about `seconds` of its being added, unless it is discarded first.

    Nearly all are discarded, so they share one timer: a timer for each would cost more than the writes.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._due: set[Journal] = set()
        self._is_set = False
        self.discard = self._due.discard

    def add(self, journal: "Journal") -> None:
        self._due.add(journal)
        if not self._is_set:
            self._is_set = True
            asyncio.get_running_loop().call_later(self._seconds, self._expire)

    def _expire(self) -> None:
        self._is_set = False
        if self._due:  # Some were added a moment ago. One more turn of the loop lets their tasks write them first.
            asyncio.get_running_loop().call_soon(self._write, tuple(self._due))

    def _write(self, journals: Sequence["Journal"]) -> None:
        for journal in journals:
            if journal in self._due:
                journal.write()


class GroupCommit:
    """Delays the writes of a node's journals a little, so that several events of a run share one commit."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.soon = WriteTimer(0.001)
        """For a step's outcome, which is nearly always followed at once by the next step's intent."""
        self.later = WriteTimer(0.05)
        """For streamed text, which comes in many small pieces, and for a journal in memory that nobody follows."""


class StepIndex:
    """What became of each step, by its path: its outcome, its failed attempts, and its intent if it is in flight."""

    def __init__(self) -> None:
        self.outcomes: dict[str, StepFinished] = {}
        self.outcome: Callable[[str], StepFinished | None] = self.outcomes.get
        self.in_flight: dict[str, StepStarted] = {}
        self._failures: dict[str, list[StepFailed]] = {}

    def failures(self, path: str) -> Sequence[StepFailed]:
        return self._failures.get(path, ())

    def _index(self, event: Event) -> None:
        if isinstance(event, StepFinished):
            self.outcomes[event.path] = event
            self.in_flight.pop(event.path, None)
        elif isinstance(event, StepStarted):
            self.in_flight[event.path] = event
        elif isinstance(event, StepFailed):
            self._failures.setdefault(event.path, []).append(event)
            self.in_flight.pop(event.path, None)


class Journal(StepIndex):
    """A run's events. `append` adds one in memory, to be written in the background, and `flush` waits for the store.

    `listeners` get events once they are committed. If a write fails, `on_failure` is called and no more are made.
    """

    def __init__(
        self,
        group_commit: GroupCommit,
        lease: Lease,
        events: Sequence[Event],
        listeners: Sequence[Listener],
        on_failure: Callable[[StoreError], None],
    ) -> None:
        super().__init__()
        self.lease, self.events = lease, list(events)
        self.committed, self._run_id = len(events), lease.run.id
        self._group_commit, self._store = group_commit, group_commit.store
        self._listeners, self.is_followed = listeners, self._store.shared or bool(listeners)
        """False while the store is in memory and nobody awaits the events, so that writing them can be put off."""
        self._on_failure: Callable[[StoreError], None] | None = on_failure
        self._writing: Sequence[Event] | None = None
        self._watchers: list[asyncio.Future[None]] = []
        self._error: StoreError | None = None
        for event in events:
            self._index(event)

    def append(self, event: Event, *, urgent: bool = True) -> None:
        """Raises `DefinitionError`, and adds nothing, if the store could not give `event` back."""
        if is_shared := self._store.shared:
            check_readable(event)
        self.events.append(event)
        event.run_id, event.seq, event.time = self._run_id, len(self.events), time()
        self._index(event)
        if self._writing is None:
            is_awaited = urgent if is_shared else self.is_followed
            if is_awaited:
                self._group_commit.soon.add(self)
            elif event.seq == self.committed + 1:  # After an uncommitted event, a timer is already set.
                self._group_commit.later.add(self)
        elif self._writing is _PROVISIONAL:
            self._written(None)

    def make_provisional(self) -> None:
        """Write the events so far only once another is appended. Until then `discard` can take them back."""
        self._writing = _PROVISIONAL

    def discard(self) -> bool:
        if self._writing is not _PROVISIONAL:
            return False
        del self.events[self.committed :]
        self._writing = None
        return True

    def write(self) -> None:
        """Start writing the uncommitted events. If a write is under way, they are written when it ends."""
        self._group_commit.soon.discard(self)
        self._group_commit.later.discard(self)
        if self._writing is not None or self._error or self.committed == len(self.events):
            return
        self._writing = self.events[self.committed :]
        try:
            self._store.journal.append(self.lease, self._writing, self._written)
        except Exception as error:
            self._written(error)

    async def flush(self) -> None:
        target = self.committed if self._writing is _PROVISIONAL else len(self.events)
        self.write()
        while self.committed < target:
            if self._error:
                raise self._error
            await self.changed()

    def changed(self) -> asyncio.Future[None]:
        """A future that resolves when the next write ends or `wake` is called."""
        if not self.is_followed:
            self.is_followed = True
            self._group_commit.soon.add(self)
        self._watchers.append(watcher := asyncio.get_running_loop().create_future())
        return watcher

    def wake(self) -> None:
        watchers, self._watchers = self._watchers, []
        for watcher in watchers:
            if not watcher.done():
                watcher.set_result(None)

    async def release(
        self,
        last: Sequence[Event],
        status: Status,
        summary: dict[str, Any],
        due_in: float | None,
        letters: int | None,
        notice: Notice | None = None,
    ) -> bool:
        """Append `last` and give up the lease. If the inbox has over `letters` signals, do neither and return False."""
        if self._writing is _PROVISIONAL:
            self._written(None)
        while self.committed < len(self.events):
            await self.flush()
        self._writing = last  # Blocks other writes until the store has accepted or refused the release.
        for event in last:
            self.append(event)
        try:
            released = await self._store.leases.release(
                self.lease, last, status, summary, due_in=due_in, letters=letters, notice=notice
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
        """Break the reference cycle with the run's driver, so that both are freed without the garbage collector."""
        self._on_failure = None
        self.wake()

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
