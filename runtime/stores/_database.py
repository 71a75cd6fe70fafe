"""How Covey reaches SQLite and PostgreSQL. A statement is written once for both, with `?` and `FOR UPDATE`."""

import asyncio
import re
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias, TypeVar

from covey.runtime._errors import DefinitionError
from covey.runtime._names import encode
from covey.runtime._run_record import Lease
from covey.runtime._store import Done
from covey.runtime._store_link import StoreLink
from covey.runtime.stores._executor import BatchExecutor, Job

T = TypeVar("T")
Row: TypeAlias = tuple[Any, ...]

DEFAULT_TIMEOUT = 30.0
BATCH = 500  # Rows in one statement: well inside both databases' limits on parameters.


class Session(Protocol):
    """A connection, as a query or a transaction sees it on a database thread. Its methods block."""

    @property
    def dialect(self) -> Literal["sqlite", "postgres"]: ...

    def rows(self, statement: str, *parameters: object) -> list[Row]: ...

    def execute(self, statement: str, *parameters: object) -> int:
        """Return the number of rows changed."""

    def execute_many(self, statement: str, rows: Sequence[Row]) -> None: ...

    def values(self, rows: Sequence[Row]) -> tuple[str, list[object]]:
        """SQL for a table of up to `BATCH` rows, whose columns are `column1` and so on, and its parameters."""

    def now(self) -> float: ...

    def lock(self, names: Sequence[bytes]) -> None:
        """Block other transactions that lock any of these names until this one ends. A name need not be a row's."""

    def notify(self, topic: str) -> None:
        """When this transaction commits, wake the nodes that wait for `topic`, if the database can."""


@dataclass(slots=True)
class Append:
    """Encoded events to add to a run's journal as one row. `seq` is that of the last event."""

    lease: Lease
    seq: int
    data: bytes


class Database(ABC):
    """Threads and connections that run queries on one schema's tables, and raise a driver's errors as `StoreError`.

    Two instances share no thread or connection, so work that must not delay the journal uses one of its own.
    """

    def __init__(self) -> None:
        self.link = StoreLink(self._listen)
        self._executors: list[BatchExecutor[Any]] = []
        self._connecting = threading.Lock()
        self._is_connected = False
        self.read_only = False
        """Set before it connects, this has the database refuse writes, and leaves the tables unmigrated."""

    def start(self) -> None:
        """Accept work, without any I/O. The first job connects and migrates, and if that fails the next tries again."""
        for executor in self._executors:
            executor.start()

    async def open(self) -> None:
        """Connect and migrate now, and then accept work."""
        if not self._is_connected:
            await asyncio.to_thread(self._ensure_connected)
            self.start()

    async def close(self) -> None:
        """Finish the work that was submitted, and disconnect."""
        for executor in self._executors:
            executor.stop()
        await asyncio.to_thread(self._shut_down)

    def rows(self, statement: str, *parameters: object) -> asyncio.Future[list[Row]]:
        return self.read(lambda session: session.rows(statement, *parameters))

    @abstractmethod
    def read(self, query: Callable[[Session], T]) -> asyncio.Future[T]: ...

    @abstractmethod
    def write(self, transaction: Callable[[Session], T]) -> asyncio.Future[T]:
        """Commit `transaction` once, even if the future is cancelled, or not at all if it raises. It may be retried.

        The renewal of a lease waits in no queue.
        """

    @abstractmethod
    def append(self, append: Append, done: Done) -> None:
        """The journal's fast path: appends that are queued together share one statement and one commit."""

    @abstractmethod
    def _connect(self) -> None: ...

    @abstractmethod
    def _disconnect(self) -> None: ...

    def _listen(self) -> None:  # noqa: B027
        """Start passing notifications to `link`, if the database has them."""

    def _add_executor(
        self, handler: Callable[[Sequence[Job[T]]], None], *, threads: int = 1, batch: int = 1
    ) -> BatchExecutor[T]:
        def connect_and_handle(jobs: Sequence[Job[T]]) -> None:
            self._ensure_connected()
            handler(jobs)

        self._executors.append(executor := BatchExecutor(connect_and_handle, threads, batch, self.link))
        return executor

    def _ensure_connected(self) -> None:
        with self._connecting:
            if not self._is_connected:
                self._connect()
                self._is_connected = True

    def _shut_down(self) -> None:
        for executor in self._executors:
            executor.join()
        if self._is_connected:
            self._is_connected = False
            self._disconnect()


def insert_appends(session: Session, appends: Sequence[Append], suffix: str = "") -> None:
    """Check the leases and insert in one statement. A stale lease gives a NULL run, which fails the whole batch."""
    rows = sorted(  # Every statement locks runs in this order, so none deadlocks with another.
        (*_lease_columns(append.lease), append.seq, append.data) for append in appends
    )
    batch, parameters = session.values(rows)
    session.execute(
        f"""INSERT INTO covey_events (run, seq, data)
            SELECT (SELECT id FROM covey_runs
                    WHERE scope = column1 AND name = column2 AND owner = column3 AND lease = column4 FOR SHARE),
                   column5, column6
            FROM {batch} {suffix}""",
        *parameters,
    )


def _lease_columns(lease: Lease) -> tuple[bytes, bytes, bytes, int]:
    return encode(lease.run.scope), encode(lease.run.id), encode(lease.owner), lease.number


def insert_rows(session: Session, table: str, rows: Sequence[Row], suffix: str = "") -> int:
    """Insert with as few statements as can be, and return how many rows were. `table` may list its columns."""
    return sum(
        session.execute(f"INSERT INTO {table} SELECT * FROM {batch} WHERE TRUE {suffix}", *parameters)
        for batch, parameters in map(session.values, batches(rows))
    )


def placeholders(count: int, mark: str = "?") -> str:
    return ", ".join([mark] * count)


def columns(session: Session, items: Iterable[object]) -> Iterator[tuple[str, list[object]]]:
    """`items` as tables of one column, as many as it takes, each with its parameters."""
    return map(session.values, batches([(item,) for item in items]))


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
