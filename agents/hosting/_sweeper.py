"""Taking up the stored runs of what a node hosts, when a lease expires, an answer arrives or a deadline passes.

Such runs have begun, so they get a node's room before those in the queue do.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

from covey.agents.hosting._queue_taker import QueueTaker
from covey.agents.messaging._startup import Startup
from covey.agents.runs._manager import RunManager
from covey.agents.runs._takeover import set_aside
from covey.runtime._errors import CoveyError, DamagedJournal, NewerJournal, StoreError, UnknownRun
from covey.runtime._log import get_logger
from covey.runtime._queue_store import ANY_VERSION
from covey.runtime._run_record import START, Place, RunRecord
from covey.runtime._runtime import Runtime
from covey.runtime._store_link import DUE, POLL, SLOW_POLL

log = get_logger("runs")

_BATCH = 8
"""Runs resumed per sweep. It is small so that nodes share a dead node's runs."""
_MOST_AT_WORK = 1000
"""A node that drives this many runs leaves due ones for later, or for others."""


@dataclass(slots=True)
class _Cursor:
    """Where to read one version's due runs from. All before `place` are runs that do not fit this node's code.

    A run can be committed a little after its `due`, and so behind `place`. Each stretch is therefore read twice.
    """

    names: list[str]
    place: Place = START
    _read_twice: Place = START
    _rewound: float = 0.0

    def rewind_every(self, seconds: float, now: float) -> None:
        if monotonic() > self._rewound + seconds:
            self.place, self._read_twice = self._read_twice, min(self.place, (now - seconds, 0.0))
            self._rewound = monotonic()


class Sweeper:
    """A node's one task that takes up due runs, and then fills what room is left from the queue."""

    def __init__(self, runtime: Runtime) -> None:
        self._manager, self._link = runtime.service(RunManager), runtime.store.link
        self._started = runtime.service(Startup).done
        self._cursors: dict[str, _Cursor] = {}
        self._counted, self._swept, self._is_closing = 0.0, -POLL, False
        self._has_more = False
        """Whether the last sweep stopped short of runs that it could have taken up."""
        self._swept_unversioned = monotonic()
        self._counting: asyncio.Task[None] | None = None
        self._taker = QueueTaker(self._manager)
        self._task = runtime.start_task(self._sweep_until_closed())

    async def close(self, grace: float) -> None:
        self._is_closing = True
        self._link.notify(DUE)
        await asyncio.wait([self._task], timeout=SLOW_POLL)  # What it is just taking would wait out a lease.
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _sweep_until_closed(self) -> None:
        while not self._is_closing:
            pause = POLL
            try:
                if self._started.is_set():
                    pause = await self._sweep_all()
                    pause = pause if self._has_more else min(pause, await self._taker.take())
                self._count_now_and_then()
            except CoveyError as error:
                log.warning("runs not taken up", error=str(error))
            await self._link.wait(DUE, pause)

    async def _sweep_all(self) -> float:
        manager, hosted = self._manager, self._manager.hosted
        if manager.at_work >= _MOST_AT_WORK:
            return POLL
        if monotonic() < self._swept + POLL / 10:  # A busy queue wakes this task far more often.
            return POLL / 10
        pause, self._has_more, versions = SLOW_POLL, False, hosted.names_by_version()
        if monotonic() > self._swept_unversioned + manager.runtime.lease:  # for one whose canceller has died
            self._swept_unversioned = monotonic()
            versions[ANY_VERSION] = sorted({config.member.name for config in hosted.configs()})
        for version, names in versions.items():
            if with_room := [name for name in names if not hosted.is_full(name, version)]:
                pause, self._swept = min(pause, await self._sweep(version, with_room)), monotonic()
        return pause

    async def _sweep(self, version: str, names: list[str]) -> float:
        """Take up a batch of due runs, and return how many seconds the next sweep can wait."""
        manager, cursor = self._manager, self._cursors.get(version)
        if cursor is None or cursor.names != names:
            cursor = self._cursors[version] = _Cursor(names)
        cursor.rewind_every(manager.runtime.lease, self._link.now())
        place, tried, pause = cursor.place, 0, SLOW_POLL
        while tried < _BATCH:
            page = await manager.store.index.due(names, 8 * _BATCH, version, after=place, ahead=SLOW_POLL)
            for record in page:
                key, due = record.key, record.due or 0.0
                if (seconds := due - self._link.now()) > 0:
                    return min(pause, max(seconds, POLL / 10))
                if key in manager.live or manager.hosted.is_full(record.team, version):
                    pause = POLL
                elif key not in manager.misfits:
                    await self._take_up(record)
                    tried, pause = tried + (key not in manager.misfits), POLL
                if key in manager.misfits and cursor.place == place:
                    cursor.place = due, record.created
                place = due, record.created
                if tried == _BATCH:
                    self._has_more |= key in manager.live
                    return POLL / 10 if key in manager.live else POLL
            if len(page) < 8 * _BATCH:
                break
        return pause

    async def _take_up(self, record: RunRecord) -> None:
        """No run's own trouble keeps the host from the others."""
        manager = self._manager
        try:
            if config := manager.hosted.for_run(record):
                await manager.take_over(record, config, by_host=True)
        except (DamagedJournal, UnknownRun) as error:  # If it has been deleted meanwhile, this does nothing.
            await set_aside(manager, record, error)
        except Exception as error:
            if isinstance(error, StoreError) and not isinstance(error, NewerJournal):
                raise
            manager.misfits.add(record.key)
            log.warning("run left for a node with its definition", run_id=record.id, error=str(error))

    def _count_now_and_then(self) -> None:
        """Counting a long queue takes a while, so it has a task of its own."""
        manager = self._manager
        manager.be_watched()
        if (
            manager.observer
            and monotonic() > self._counted + SLOW_POLL
            and (not self._counting or self._counting.done())
        ):
            self._counted, self._counting = monotonic(), manager.runtime.start_task(self._count())

    async def _count(self) -> None:
        manager, versions = self._manager, self._manager.hosted.names_by_version().items()
        with suppress(StoreError):
            manager.due_runs = sum([await manager.store.index.count_due(names, each) for each, names in versions])
            hosted, queued = {name for _, names in versions for name in names}, await manager.store.queue.counts()
            manager.queued_runs = sum(each.ready for each in queued if each.team in hosted)
