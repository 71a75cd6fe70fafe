"""What the SQL stores need of a database. Statements are written once, with `?` and PostgreSQL's row locks."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, Protocol, TypeVar

from covey.runtime._errors import DefinitionError
from covey.runtime._store import Done, Lease
from covey.runtime.stores._names import encode

T = TypeVar("T")

DEFAULT_TIMEOUT = 30.0
BATCH = 500  # Rows in one statement: well inside both databases' limits on parameters.


class Session(Protocol):
    """A connection, on a store's thread."""

    @property
    def dialect(self) -> Literal["sqlite", "postgres"]: ...

    def rows(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]: ...

    def execute(self, statement: str, *parameters: object) -> int:
        """Return the number of rows changed."""

    def now(self) -> float: ...

    def lock(self, names: Sequence[bytes]) -> None:
        """Keep out other transactions that lock one of `names`, which need not be rows, until this one ends."""


@dataclass(slots=True)
class Entry:
    """One append, which is one row. `seq` is that of its last event."""

    lease: Lease
    seq: int
    data: bytes


class Database(Protocol):
    async def open(self) -> None: ...

    async def close(self) -> None: ...

    def read(self, query: Callable[[Session], T]) -> asyncio.Future[T]: ...

    def write(self, transaction: Callable[[Session], T]) -> asyncio.Future[T]:
        """Commit `transaction` once. It may be tried several times, and may raise only before its first change."""

    def append(self, entry: Entry, done: Done) -> None: ...


def insert_entries(session: Session, entries: Sequence[Entry], suffix: str = "") -> None:
    """Fence and write in one statement: a stale lease finds no run, and NOT NULL then refuses the whole batch."""
    rows = sorted(  # Every statement locks runs in this order, so none deadlocks with another.
        (*_fence(entry.lease), entry.seq, entry.data) for entry in entries
    )
    session.execute(
        f"""INSERT INTO covey_events (run, seq, data)
            SELECT (SELECT id FROM covey_runs
                    WHERE scope = column1 AND name = column2 AND owner = column3 AND lease = column4 FOR SHARE),
                   column5, column6
            FROM (VALUES {marks(len(rows), "(?, ?, ?, ?, ?, ?)")}) AS batch {suffix}""",
        *chain.from_iterable(rows),
    )


def _fence(lease: Lease) -> tuple[bytes, bytes, bytes, int]:
    return encode(lease.run.scope), encode(lease.run.id), encode(lease.owner), lease.number


def marks(count: int, mark: str = "?") -> str:
    return ", ".join([mark] * count)


def batches(items: Sequence[T]) -> Iterator[Sequence[T]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def take_timeout(url: str) -> tuple[str, float]:
    """The URL without its `timeout=SECONDS`, and how long the store waits for a lock or a lost server."""
    base, _, query = url.partition("?")
    timeout, others = DEFAULT_TIMEOUT, []
    for option in filter(None, query.split("&")):
        if not option.startswith("timeout="):
            others.append(option)
        elif re.fullmatch(r"timeout=[0-9]{1,6}(\.[0-9]+)?", option):
            timeout = float(option.removeprefix("timeout="))
        else:
            raise DefinitionError("The timeout in a store's URL is a number of seconds, as in ?timeout=30.")
    return f"{base}?{'&'.join(others)}" if others else base, timeout
