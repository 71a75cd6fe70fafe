"""The runs of a memory store. Their events are kept by reference."""

from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from itertools import islice
from operator import attrgetter
from time import time
from typing import Any

from covey.runtime._events import Event
from covey.runtime._message_store import Notice
from covey.runtime._names import check_length
from covey.runtime._packing import pack, unpack
from covey.runtime._run_record import OPEN, START, Lease, Place, RunKey, RunRecord, Status
from covey.runtime._store import Done, lease_lost, unknown_run
from covey.runtime.stores._memory_messages import MemoryMessages
from covey.runtime.stores._memory_queue import QueueOrder


@dataclass(slots=True)
class _Run:
    key: RunKey
    team: str
    status: Status
    created: float
    updated: float
    due: float | None
    summary: dict[str, Any]
    lease: Lease | None
    events: list[Event]
    version: str
    tags: Collection[str]
    grace: float | None = None

    def is_held(self) -> bool:
        return self.lease is not None and self.due is not None and self.due > time()

    def record(self) -> RunRecord:
        owner, summary = self.lease.owner if self.lease else None, unpack(pack(self.summary))
        return RunRecord(
            *self.key, self.team, self.status, self.created, self.updated, owner, self.due, summary, self.version
        )


class MemoryRuns:
    """The journal, leases, inbox and index. No method awaits, so each is atomic."""

    def __init__(self, keep: int, order: QueueOrder, messages: MemoryMessages) -> None:
        self._keep, self._order, self._messages = keep, order, messages
        self._runs: dict[RunKey, _Run] = {}  # Oldest first.
        self._ended: OrderedDict[RunKey, None] = OrderedDict()
        self._letters: dict[RunKey, dict[str, bytes]] = {}  # Only the runs that have any.
        self._last_created = 0.0
        self._last_lease = 0  # Counted across runs, so a deleted run's lease is invalid for a new run with its id.

    def append(self, lease: Lease, events: Sequence[Event], done: Done) -> None:
        self._held(lease).events += events
        done(None)

    async def read(self, run: RunKey, after: int = 0) -> list[Event]:
        events = self._runs[run].events if run in self._runs else []
        return events[bisect_right(events, after, key=attrgetter("seq")) :]

    async def create(
        self,
        run: RunKey,
        team: str,
        summary: dict[str, Any],
        events: Sequence[Event],
        owner: str,
        seconds: float,
        version: str = "",
        tags: Collection[str] = (),
    ) -> Lease | None:
        if run in self._runs:
            return None
        check_length("A run's scope, id and team", run.scope + run.id + team)
        now = time()
        created = self._last_created = now if now > self._last_created else self._last_created + 1e-6
        self._last_lease += 1
        lease = Lease(run, owner, self._last_lease)
        self._runs[run] = _Run(
            run, team, "running", created, created, now + seconds, summary, lease, list(events), version, tags
        )
        return lease

    def mark_queued(self, run: RunKey) -> float:
        """Give up a run that has just been created, and return when it was."""
        found = self._runs[run]
        found.status, found.lease, found.due = "queued", None, None
        return found.created

    def set_version(self, run: RunKey, version: str) -> None:
        self._runs[run].version = version

    async def claim(
        self, run: RunKey, owner: str, seconds: float, *, replacing: str | None = None, updated: float | None = None
    ) -> Lease | None:
        found = self._runs.get(run)
        if found is None or updated not in (None, found.updated):
            return None
        if found.lease and found.is_held() and found.lease.owner != replacing:
            return None
        if found.status == "queued":
            self._order.leave_queue(run)
        self._ended.pop(run, None)
        self._last_lease += 1
        found.lease, found.status, found.updated = Lease(run, owner, self._last_lease), "running", time()
        found.due, found.grace = found.updated + seconds, None
        return found.lease

    async def renew(self, owner: str, runs: Collection[RunKey], seconds: float) -> set[RunKey]:
        due, lost = time() + seconds, set()
        for run in runs:
            found = self._runs.get(run)
            if found and found.lease and found.lease.owner == owner:
                found.due = due if found.grace is None else found.due
            else:
                lost.add(run)
        return lost

    async def extend(self, lease: Lease, seconds: float, *, grace: float | None = None, letters: int = 0) -> bool:
        found = self._held(lease)
        if grace is not None and len(self._letters.get(lease.run, ())) > letters:
            return False
        found.updated, found.due, found.grace = time(), time() + seconds, grace
        return True

    async def release(
        self,
        lease: Lease,
        events: Sequence[Event],
        status: Status,
        summary: dict[str, Any],
        *,
        due_in: float | None = None,
        letters: int | None = None,
        notice: Notice | None = None,
    ) -> bool:
        found = self._held(lease)
        if letters is not None and len(self._letters.get(lease.run, ())) > letters:
            return False
        found.events += events
        found.lease, found.status, found.summary, found.updated = None, status, summary, time()
        found.due, found.grace = None if due_in is None else found.updated + max(0, due_in), None
        if self._order.entries and status != "running":
            self._order.leave_lane(lease.run)
        if notice and self._messages.by_stem:
            self._messages.publish_notice(notice)
        if status != "running" and status != "waiting":
            self._ended[lease.run] = None
            if len(self._ended) > self._keep:
                self._forget(self._ended.popitem(last=False)[0])
        return True

    async def post(self, run: RunKey, key: str, letter: Any) -> Any:
        return (await self.post_all(run, {key: letter})).get(key, unpack(pack(letter)))

    async def post_all(self, run: RunKey, letters: Mapping[str, Any]) -> dict[str, Any]:
        packed = {key: pack(letter) for key, letter in letters.items()}
        found = self._runs.get(run)
        if found is None:
            raise unknown_run(run)
        stored = self._letters.setdefault(run, {})
        if earlier := {key: unpack(stored[key]) for key in packed if key in stored}:
            return earlier
        stored |= packed
        if found.status == "waiting":
            found.due = time() if found.due is None else min(found.due, time())
        elif found.grace is not None and found.due is not None:
            found.due = min(found.due, time() + found.grace)
        return {}

    async def letters(self, run: RunKey) -> list[tuple[str, Any]]:
        return [(key, unpack(data)) for key, data in self._letters.get(run, {}).items()]

    async def counts(self, owner: str) -> dict[RunKey, int]:
        return {
            run: len(letters)
            for run, letters in self._letters.items()
            if (lease := self._runs[run].lease) and lease.owner == owner
        }

    async def get(self, run: RunKey) -> RunRecord | None:
        found = self._runs.get(run)
        return found.record() if found else None

    async def queued_among(self, runs: Collection[RunKey]) -> set[RunKey]:
        return {run for run in runs if run in self._runs and self._runs[run].status == "queued"}

    async def find(
        self,
        *,
        scope: str | None = None,
        status: Status | tuple[Status, ...] | None = None,
        team: str | None = None,
        before: float | None = None,
        limit: int = 100,
        version: str | None = None,
        since: float | None = None,
        tags: Collection[str] = (),
    ) -> list[RunRecord]:
        matches = (
            run.record()
            for run in reversed(self._runs.values())
            if scope in (None, run.key.scope)
            and (run.status in status if isinstance(status, tuple) else status in (None, run.status))
            and team in (None, run.team)
            and version in (None, run.version)
            and (before is None or run.created < before)
            and (since is None or run.created >= since)
            and all(each in run.tags for each in tags)
        )
        return list(islice(matches, min(max(limit, 0), len(self._runs))))

    async def due(
        self, teams: Collection[str], limit: int, version: str = "", *, after: Place = START, ahead: float = 0.0
    ) -> list[RunRecord]:
        place = attrgetter("due", "created")
        later = (run for run in self._due(teams, version, time() + ahead) if place(run) > after)
        return [run.record() for run in nsmallest(limit, later, key=place)]

    async def count_open(self, scope: str, tag: str) -> int:
        return sum(run.status in OPEN and tag in run.tags and run.key.scope == scope for run in self._runs.values())

    async def count_due(self, teams: Collection[str], version: str = "") -> int:
        return len(self._due(teams, version, time()))

    def _due(self, teams: Collection[str], version: str, by: float) -> list[_Run]:
        overdue = (run for run in self._runs.values() if run.due is not None and run.due <= by)
        return [run for run in overdue if run.team in teams and run.version == version]

    async def delete(self, run: RunKey) -> bool:
        found = self._runs.get(run)
        if found is None or found.is_held():
            return False
        if found.status == "queued":
            self._order.leave_queue(run)
        self._order.leave_lane(run)
        self._ended.pop(run, None)
        self._forget(run)
        return True

    def _held(self, lease: Lease) -> _Run:
        found = self._runs.get(lease.run)
        if found is None or (found.lease is not lease and found.lease != lease):
            raise lease_lost(lease)
        return found

    def _forget(self, run: RunKey) -> None:
        del self._runs[run]
        self._letters.pop(run, None)
