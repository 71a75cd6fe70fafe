"""The part of a store that keeps runs until a host has room for them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

from covey.runtime._errors import BacklogFull
from covey.runtime._events import Event
from covey.runtime._message_store import DEFAULT_BACKLOG
from covey.runtime._run_record import Lease, RunKey, RunRecord, tag

ANY_VERSION = "*"
"""The version of a queued run that is to have that of whichever host takes it."""


@dataclass(frozen=True, slots=True)
class QueuedRun:
    """A run to add, with its first events. It can be taken after `delay` seconds.

    The runs of a `lane` go one at a time, in the order in which they fall due. The next goes when one ends or waits.
    `delivery` is the id of the stored message that the run is made from, which is removed in the same write.
    """

    run: RunKey
    team: str
    version: str
    summary: dict[str, Any]
    events: Sequence[Event]
    tags: Collection[str] = ()
    priority: int = 0
    delay: float = 0.0
    lane: str = ""
    delivery: int | None = None
    backlog: int = DEFAULT_BACKLOG
    """How many runs of this team and version its scope may have queued."""


class Taken(NamedTuple):
    """A run that has left the queue. `record` is as it was there, and `events` is empty if they cannot be read."""

    record: RunRecord
    lease: Lease
    events: list[Event]
    letters: int


class QueueCounts(NamedTuple):
    """One scope's queued runs. `oldest` is when the first of those that are not delayed fell due."""

    team: str
    version: str
    scope: str
    ready: int
    delayed: int
    oldest: float | None


class QueueStore(Protocol):
    """A run that is here has the status `queued`. `LeaseStore.claim` also takes it out."""

    async def add(self, runs: Sequence[QueuedRun], owner: str) -> list[bool | BacklogFull]:
        """Add runs in one write, in order. For each, False says that it exists, or that its delivery is gone."""

    async def next_due(self, queues: Collection[tuple[str, str]]) -> dict[tuple[str, str], float]:
        """When each team and version has a run to take, leaving out those that have none."""

    async def take(
        self, team: str, versions: Sequence[str], limit: int, after: tuple[str, str] | None, owner: str, seconds: float
    ) -> list[Taken]:
        """Lease up to `limit` runs that have one of `versions`, and give them all the first of these.

        Scopes take turns in the order of their names, starting `after` the scope and version that had the last turn.
        Within one, a higher priority goes first, and then the run that fell due first.
        """

    async def counts(self) -> list[QueueCounts]: ...


@lru_cache(maxsize=1024)
def queue_name(team: str, version: str) -> str:
    return tag("queue", team, version)


def queue_full(new: QueuedRun) -> BacklogFull:
    whose = f' of scope "{new.run.scope}"' if new.run.scope else ""
    return BacklogFull(
        f'"{new.team}" has {new.backlog:,} queued runs{whose}, which is the limit, so this one was not stored. '
        "Start more workers, or try again later."
    )
