"""The default store. It lives in one process, keeps events by reference, and forgets old runs."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from covey.runtime._errors import BacklogFull, DefinitionError
from covey.runtime._names import check_length
from covey.runtime._queue_store import QueueCounts, QueuedRun, Taken, queue_full
from covey.runtime._store_link import StoreLink
from covey.runtime.stores._memory_messages import MemoryMessages
from covey.runtime.stores._memory_queue import QueueOrder
from covey.runtime.stores._memory_records import MemoryRecords
from covey.runtime.stores._memory_runs import MemoryRuns

DEFAULT_KEEP = 1000


class MemoryStore:
    """`memory://`, or `memory://?keep=N` to remember the last N runs that ended. Running and waiting runs all stay."""

    shared = False

    def __init__(self, url: str = "memory://") -> None:
        match = re.fullmatch(r"memory://(?:\?keep=([0-9]+))?", url)
        if not match:
            raise DefinitionError(
                f'The store "{url}" should be "memory://", or "memory://?keep=N" for a whole number N.'
            )
        self.url = url
        self.records, self.link = MemoryRecords(), StoreLink()
        self.messages, order = MemoryMessages(self.link), QueueOrder(self.link)
        runs = MemoryRuns(int(match[1] or DEFAULT_KEEP), order, self.messages)
        self.journal = self.leases = self.inbox = self.index = runs
        self.queue = MemoryQueue(runs, order, self.messages)

    async def open(self, *, read_only: bool = False) -> None:
        pass

    async def close(self) -> None:
        pass


@dataclass
class MemoryQueue:
    """`QueueStore` in memory. What it awaits never waits, so each method is atomic."""

    _runs: MemoryRuns
    _order: QueueOrder
    _messages: MemoryMessages

    async def add(self, runs: Sequence[QueuedRun], owner: str) -> list[bool | BacklogFull]:
        for new in runs:
            check_length("A run's scope, id and team", new.run.scope + new.run.id + new.team)
        return [await self._add(new, owner) for new in runs]

    async def _add(self, new: QueuedRun, owner: str) -> bool | BacklogFull:
        if not (self._order.has_room_for(new) or await self._runs.get(new.run)):
            return queue_full(new)
        if new.delivery is not None and not self._messages.consume(new.delivery):
            return False
        if not await self._runs.create(new.run, new.team, new.summary, new.events, owner, 0, new.version, new.tags):
            return False
        self._order.add(new, self._runs.mark_queued(new.run))
        return True

    async def next_due(self, queues: Collection[tuple[str, str]]) -> dict[tuple[str, str], float]:
        return self._order.next_due(queues)

    async def take(
        self, team: str, versions: Sequence[str], limit: int, after: tuple[str, str] | None, owner: str, seconds: float
    ) -> list[Taken]:
        runs, taken = self._runs, []
        for run in self._order.choose(team, versions, limit, after):
            record, lease = await runs.get(run), await runs.claim(run, owner, seconds)
            assert record and lease
            runs.set_version(run, versions[0])
            taken.append(Taken(record, lease, await runs.read(run), len(await runs.letters(run))))
        return taken

    async def counts(self) -> list[QueueCounts]:
        return self._order.counts()
