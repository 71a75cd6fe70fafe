"""The order of the queued runs of a memory store."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from time import time
from typing import Literal

from covey.runtime._queue_store import QueueCounts, QueuedRun
from covey.runtime._run_record import RunKey
from covey.runtime._store_link import DUE, StoreLink

_Queue = tuple[str, str]
"""A team and a version."""


@dataclass(slots=True, order=True)
class _Entry:
    """Entries sort by `rank`, which is the negated priority of one that is ready, and then by their place."""

    rank: int
    due: float
    created: float
    run: QueuedRun = field(compare=False)
    stage: Literal["delayed", "behind", "ready", "taken"] = field(default="delayed", compare=False)

    @property
    def queue(self) -> _Queue:
        return self.run.team, self.run.version


class QueueOrder:
    """A run is delayed until its time, behind while its lane has one ahead of it, and then ready to be taken."""

    def __init__(self, link: StoreLink) -> None:
        self._link = link
        self.entries: dict[RunKey, _Entry] = {}
        self._delayed: dict[_Queue, list[_Entry]] = defaultdict(list)
        self._ready: dict[_Queue, dict[str, list[_Entry]]] = defaultdict(dict)
        self._behind: dict[str, list[_Entry]] = {}
        """For each lane that has a run ready or taken, those behind that one."""
        self._depths = Counter[tuple[_Queue, str]]()

    def has_room_for(self, new: QueuedRun) -> bool:
        return self._depths[(new.team, new.version), new.run.scope] < new.backlog

    def add(self, new: QueuedRun, created: float) -> None:
        entry = self.entries[new.run] = _Entry(0, time() + new.delay, created, new)
        self._depths[entry.queue, new.run.scope] += 1
        if new.delay:
            insort(self._delayed[entry.queue], entry)
            self._link.notify(DUE)
        else:
            self._end_delays()
            self._join_lane(entry)

    def next_due(self, queues: Collection[_Queue]) -> dict[_Queue, float]:
        delayed = {queue: self._delayed[queue][0].due for queue in queues if self._delayed[queue]}
        return delayed | {queue: 0.0 for queue in queues if self._ready[queue]}

    def choose(self, team: str, versions: Sequence[str], limit: int, after: tuple[str, str] | None) -> list[RunKey]:
        self._end_delays()
        lines = [(scope, version) for version in versions for scope in self._ready[team, version]]
        lines = sorted(lines, key=lambda line: (after is not None and line <= after, line))[:limit]
        heads = [self._ready[team, version][scope][:limit] for scope, version in lines]
        return [entry.run.run for turn in zip_longest(*heads) for entry in turn if entry][:limit]

    def leave_queue(self, run: RunKey) -> None:
        """The run is no longer queued. If it was ready, it keeps its lane busy."""
        entry = self.entries[run]
        self._depths[entry.queue, run.scope] -= 1
        if entry.stage == "ready":
            _remove(line := self._ready[entry.queue][run.scope], entry)
            if not line:
                del self._ready[entry.queue][run.scope]
        else:
            _remove(self._behind[entry.run.lane] if entry.stage == "behind" else self._delayed[entry.queue], entry)
        if entry.stage == "ready" and entry.run.lane:
            entry.stage = "taken"
        else:
            del self.entries[run]

    def leave_lane(self, run: RunKey) -> None:
        if (entry := self.entries.pop(run, None)) is None:
            return
        if behind := self._behind[entry.run.lane]:
            self._make_ready(behind.pop(0))
        else:
            del self._behind[entry.run.lane]

    def counts(self) -> list[QueueCounts]:
        now, lines = time(), defaultdict[tuple[str, str, str], list[float]](list)
        for entry in self.entries.values():
            if entry.stage != "taken":
                lines[*entry.queue, entry.run.run.scope].append(entry.due)
        ready = {line: [due for due in dues if due <= now] for line, dues in lines.items()}
        return [
            QueueCounts(*line, len(dues), len(lines[line]) - len(dues), min(dues, default=None))
            for line, dues in ready.items()
        ]

    def _end_delays(self) -> None:
        due, now = list[_Entry](), time()
        for delayed in self._delayed.values():
            while delayed and delayed[0].due <= now:
                due.append(delayed.pop(0))
        for entry in sorted(due):
            self._join_lane(entry)

    def _join_lane(self, entry: _Entry) -> None:
        if (lane := entry.run.lane) in self._behind:
            entry.stage = "behind"
            return insort(self._behind[lane], entry)
        if lane:
            self._behind[lane] = []
        return self._make_ready(entry)

    def _make_ready(self, entry: _Entry) -> None:
        entry.stage, entry.rank = "ready", -entry.run.priority
        insort(self._ready[entry.queue].setdefault(entry.run.run.scope, []), entry)
        self._link.notify(DUE)


def _remove(entries: list[_Entry], entry: _Entry) -> None:
    del entries[bisect_left(entries, entry)]
