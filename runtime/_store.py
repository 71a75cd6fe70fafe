"""What a store must do. A store is found by its URL's scheme in the entry point group `covey.stores`.

Every method may raise `StoreError`. Times are Unix times on the store's own clock, so nodes need not agree on one.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from covey.runtime._errors import DamagedJournal, LeaseLost, UnknownRun
from covey.runtime._events import Event
from covey.runtime._message_store import MessageStore, Notice
from covey.runtime._queue_store import QueueStore
from covey.runtime._run_record import START, Lease, Place, RunKey, RunRecord, Status
from covey.runtime._store_link import StoreLink

T = TypeVar("T")
Done = Callable[[BaseException | None], None]
"""Called on the event loop when a write ends, with its error or None. It may be called before `append` returns.
It is a callback because every step waits for a write, and a future would add an iteration of the event loop."""


class JournalStore(Protocol):
    def append(self, lease: Lease, events: Sequence[Event], done: Done) -> None:
        """Start one atomic write of at least one event. A run has at most one write in progress.

        Its error, raised or passed to `done`, is `LeaseLost` if the lease is not the run's current one.
        """

    async def read(self, run: RunKey, after: int = 0) -> list[Event]:
        """The events with a `seq` above `after`, in order. Raises `DamagedJournal` if they cannot be decoded."""


class LeaseStore(Protocol):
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
        """Add a running run with its first events, leased to `owner`. None if the run exists.

        `find` can look it up by its `tags`.
        """

    async def claim(
        self, run: RunKey, owner: str, seconds: float, *, replacing: str | None = None, updated: float | None = None
    ) -> Lease | None:
        """Take a run that has no owner, whose lease is over, or whose owner is `replacing`. Otherwise None.

        Its status becomes `running`. After an outage, an owner from before it keeps its runs for `seconds` more.
        With `updated`, the run is taken only if that is still the time in its record.
        """

    async def renew(self, owner: str, runs: Collection[RunKey], seconds: float) -> set[RunKey]:
        """Extend the leases on `runs`, and return those that `owner` no longer holds."""

    async def extend(self, lease: Lease, seconds: float, *, grace: float | None = None, letters: int = 0) -> bool:
        """Have a lease end in `seconds`. Raises `LeaseLost` on a stale lease.

        With `grace` the run is parked: `renew` leaves it alone, and a signal ends its lease within `grace` seconds. If
        its inbox already holds more than `letters` signals, do nothing and return False.
        """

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
        """Append `events`, update the index, publish `notice` and end the lease, atomically.

        If `letters` is given and the inbox holds more signals than that, do nothing and return False. Raises
        `LeaseLost` on a stale lease.
        """


class InboxStore(Protocol):
    """The signals sent to each run, such as answers and cancellations. The store calls a signal a letter."""

    async def post(self, run: RunKey, key: str, letter: Any) -> Any:
        """Store a signal, which is plain data, unless `key` already has one. Return the signal that `key` now has.

        A new signal makes a waiting run due. Raises `UnknownRun`.
        """

    async def post_all(self, run: RunKey, letters: Mapping[str, Any]) -> dict[str, Any]:
        """Store several signals by key, atomically. If any of the keys have one, store none and return those."""

    async def letters(self, run: RunKey) -> list[tuple[str, Any]]:
        """Every key and its signal, oldest first. Signals stay until the run is deleted."""

    async def counts(self, owner: str) -> dict[RunKey, int]:
        """The number of signals in each of `owner`'s runs, leaving out runs that have none."""


class RunIndex(Protocol):
    async def get(self, run: RunKey) -> RunRecord | None: ...

    async def queued_among(self, runs: Collection[RunKey]) -> set[RunKey]: ...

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
        """The newest runs that have all `tags`, created before `before` and not before `since`.

        No two runs share a `created`, so it serves as a cursor.
        """

    async def due(
        self, teams: Collection[str], limit: int, version: str = "", *, after: Place = START, ahead: float = 0.0
    ) -> list[RunRecord]:
        """Runs of this version of these teams whose `due` is at most `ahead` seconds away, in order of `Place`."""

    async def count_open(self, scope: str, tag: str) -> int:
        """How many runs with this tag have not ended."""

    async def count_due(self, teams: Collection[str], version: str = "") -> int: ...

    async def delete(self, run: RunKey) -> bool:
        """Remove a run with its journal, inbox and media. False if it is missing or a live lease holds it."""


class RecordStore(Protocol):
    """Small documents of plain data, by space and key: budgets, conversations, actor state, timers, nodes."""

    async def get(self, space: str, key: str) -> Any:
        """The document, or None."""

    async def scan(self, space: str, prefix: str = "", *, after: str | None = None) -> list[tuple[str, Any]]:
        """The keys that start with `prefix` and come `after` that one, with their documents, in code point order."""

    async def keys(
        self, space: str, prefix: str = "", *, after: str | None = None, suffix: str = "", limit: int | None = None
    ) -> list[str]:
        """Like `scan`, but only keys, and only those that end with `suffix`."""

    async def change(self, space: str, keys: Sequence[str], edit: Callable[[dict[str, Any], float], T]) -> T:
        """Edit several documents in one transaction, and return what `edit` returns.

        `edit` gets the documents by key (None where missing) and the time. It changes that dict, or the documents,
        in place; None deletes. It may run on another thread and more than once. If it raises, nothing changes.
        A document may hold a `Blob`, which `get` and `scan` give as bytes. An edit may only keep or drop such a one.
        """


class Store(Protocol):
    """Built as `Store(url)`, which does no I/O. `shared` says whether other processes can see it."""

    @property
    def url(self) -> str: ...
    @property
    def shared(self) -> bool: ...
    @property
    def journal(self) -> JournalStore: ...
    @property
    def leases(self) -> LeaseStore: ...
    @property
    def inbox(self) -> InboxStore: ...
    @property
    def index(self) -> RunIndex: ...
    @property
    def records(self) -> RecordStore: ...
    @property
    def queue(self) -> QueueStore: ...
    @property
    def messages(self) -> MessageStore: ...
    @property
    def link(self) -> StoreLink: ...

    async def open(self, *, read_only: bool = False) -> None:
        """With `read_only`, an older format is read as it is, so the nodes that use it are not disturbed."""

    async def close(self) -> None: ...


def lease_lost(lease: Lease) -> LeaseLost:
    return LeaseLost(f'"{lease.owner}" no longer owns the run "{lease.run.id}".')


def damaged(run: RunKey, cause: Exception) -> DamagedJournal:
    reason = f"{type(cause).__name__}: {str(cause).partition(chr(10))[0]:.80}"
    return DamagedJournal(f'The journal of the run "{run.id}" is damaged. Restore it from a backup. ({reason})')


def unknown_run(run: RunKey) -> UnknownRun:
    return UnknownRun(f'There is no run "{run.id}"' + (f' in scope "{run.scope}".' if run.scope else "."))
