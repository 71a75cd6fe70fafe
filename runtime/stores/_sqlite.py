"""The embedded store: one SQLite file, which the processes of one machine can share."""

import asyncio
import re
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Final, TypeVar

from covey.runtime._errors import DefinitionError, StoreError
from covey.runtime._store import Done, lease_lost
from covey.runtime._store_link import is_renewal
from covey.runtime.stores._database import (
    BATCH,
    Append,
    Database,
    Row,
    Session,
    insert_appends,
    placeholders,
    take_timeout,
)
from covey.runtime.stores._executor import Job
from covey.runtime.stores._migrations import Schema
from covey.runtime.stores._schema import store_schema
from covey.runtime.stores._sql import SQLStore

T = TypeVar("T")
Work = Callable[["SQLiteSession"], Any]

IN_MEMORY = ":memory:"
_LOG_PAGES = 250  # A short write-ahead log is soon reused, and fsync is quicker on a file that has not grown.
_DAMAGED = "It is damaged, or is not a SQLite database. Restore it from a backup, or give another path."
_NOT_ALLOWED = "Check that it is a file, and that this user may write to it and to its folder."
_ADVICE = {
    sqlite3.SQLITE_BUSY: "Another process kept it locked for {timeout:g} s. End that one, or add ?timeout=SECONDS.",
    sqlite3.SQLITE_FULL: "Free some space and resume. What was recorded is intact.",
    sqlite3.SQLITE_IOERR: "Check that the disk is not full or failing, and resume. What was recorded is intact.",
    sqlite3.SQLITE_CORRUPT: _DAMAGED,
    sqlite3.SQLITE_NOTADB: _DAMAGED,
    sqlite3.SQLITE_CANTOPEN: _NOT_ALLOWED,
    sqlite3.SQLITE_READONLY: _NOT_ALLOWED,
}


class SQLiteStore(SQLStore):
    """`sqlite:///relative.db` or `sqlite:////absolute.db`. `?timeout=SECONDS` is how long it waits for a lock."""

    def __init__(self, url: str) -> None:
        rest, timeout = take_timeout(url)
        path = rest.removeprefix("sqlite:///")
        if path in (rest, "", IN_MEMORY):
            raise DefinitionError(
                f'The store "{url}" names no file. Write sqlite:///relative.db or sqlite:////absolute.db, '
                "or memory:// for a store that is not kept."
            )
        if option := re.search(r"\?(\w+)=", path):
            raise DefinitionError(f'The store "{url}" has the unknown option "{option[1]}". The only one is timeout.')
        database = SQLiteDatabase(path, timeout, store_schema())
        self.path = database.path
        super().__init__(url, database)


class SQLiteSession:
    dialect: Final = "sqlite"
    now = staticmethod(time.time)

    def __init__(self, path: str, timeout: float) -> None:
        self.connection = sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)
        self.topics: set[str] = set()

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        return self._run(statement, parameters).fetchall()

    def execute(self, statement: str, *parameters: object) -> int:
        return self._run(statement, parameters).rowcount

    def execute_many(self, statement: str, rows: Sequence[Row]) -> None:
        self.connection.executemany(statement, rows)

    def values(self, rows: Sequence[Row]) -> tuple[str, list[object]]:
        marks = placeholders(len(rows), f"({placeholders(len(rows[0]))})")
        return f"(VALUES {marks}) AS batch", list(chain.from_iterable(rows))

    def lock(self, names: Sequence[bytes]) -> None:
        """Nothing to do: a write transaction already locks the whole file."""

    def notify(self, topic: str) -> None:
        """Only this node can be told. The others poll."""
        self.topics.add(topic)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("BEGIN IMMEDIATE")
        with self.connection:
            yield

    def _run(self, statement: str, parameters: Sequence[object]) -> sqlite3.Cursor:
        # sqlite3 binds a bytearray at once, and bytes only after a slow search for an adapter.
        bound = [bytearray(each) if type(each) is bytes else each for each in parameters]
        return self.connection.execute(_without_locks(statement), bound)


class SQLiteDatabase(Database):
    """One thread writes, committing up to `batch` queued writes together. Another reads, so no read waits for a commit.

    `path` is a file or `IN_MEMORY`. `configure` is called with each new connection.
    """

    def __init__(
        self,
        path: str,
        timeout: float,
        schema: Schema,
        *,
        batch: int = BATCH,
        configure: Callable[[sqlite3.Connection], None] = lambda connection: None,
    ) -> None:
        super().__init__()
        self.path = path if path == IN_MEMORY else str(Path(path).expanduser().absolute())
        self._given, self._timeout, self._schema, self._configure = path, timeout, schema, configure
        self._label = f"The SQLite store {self.path}"
        self._writes = self._add_executor(self._write, batch=batch)
        self._reads = self._add_executor(self._read)

    def read(self, query: Callable[[SQLiteSession], T]) -> asyncio.Future[T]:
        # Each connection to IN_MEMORY has a database of its own, so only the writer sees the data.
        executor = self._writes if self.path == IN_MEMORY else self._reads
        return executor.submit(query, cancellable=True)

    def write(self, transaction: Callable[[Session], T]) -> asyncio.Future[T]:
        return self._writes.submit(transaction, urgent=is_renewal.get())

    def append(self, append: Append, done: Done) -> None:
        self._writes.post(append, done)

    def _connect(self) -> None:
        try:
            self._check_folder()
            with ExitStack() as connections:
                self._writer = self._new_session(connections)
                if self.read_only:
                    self._writer.execute("PRAGMA query_only = ON")
                    self._schema.check_exists(self._writer, self._label)
                else:
                    self._prepare_to_write()
                self._reader = self._new_session(connections)
                self._connections = connections.pop_all()
        except (sqlite3.Error, OSError) as error:
            raise self._explain("opened", error) from error

    def _prepare_to_write(self) -> None:
        current = self._schema.is_current(self._writer, self._label)
        self._use_write_ahead_log()
        self._writer.execute("PRAGMA synchronous = FULL")
        self._writer.rows("PRAGMA secure_delete = ON")  # Otherwise what was erased stays in the file's free pages.
        self._writer.rows(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
        if not current:
            with self._writer.transaction():
                self._schema.migrate(self._writer, self._label)

    def _new_session(self, connections: ExitStack) -> SQLiteSession:
        session = SQLiteSession(self.path, self._timeout)
        connections.callback(session.connection.close)
        self._configure(session.connection)
        return session

    def _check_folder(self) -> None:
        folder = Path(self.path).parent
        if self.path == IN_MEMORY or folder.is_dir():
            return
        advice = "Create it."
        if not Path(self._given).is_absolute() and Path("/", self._given).parent.is_dir():
            advice = f"Three slashes start a relative path. Did you mean sqlite:////{self._given}?"
        raise StoreError(f"{self._label} cannot be opened: the folder {folder} does not exist. {advice}")

    def _use_write_ahead_log(self) -> None:
        # When two processes switch a new file over at once, SQLite refuses one of them without waiting.
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                self._writer.rows("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if _code(error) != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

    def _disconnect(self) -> None:
        self._connections.close()

    def _read(self, jobs: Sequence[Job[Work]]) -> None:
        try:
            for job in jobs:
                job.result = job.work(self._reader)
        except sqlite3.Error as error:
            raise self._explain("read", error) from error

    def _write(self, jobs: Sequence[Job[Work | Append]]) -> None:
        try:
            self._commit(jobs)
        except Exception as error:
            # An OperationalError, such as a lock or a full disk, is no one job's fault.
            if len(jobs) > 1 and not isinstance(error, sqlite3.OperationalError):
                # Bisect to find the job that failed, so that the others still share commits.
                self._write(jobs[: len(jobs) // 2])
                self._write(jobs[len(jobs) // 2 :])
                return
            null_run = getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CONSTRAINT_NOTNULL
            for job in jobs:
                if null_run and isinstance(job.work, Append):
                    job.error = lease_lost(job.work.lease)
                else:
                    job.error = self._explain("written", error) if isinstance(error, sqlite3.Error) else error

    def _commit(self, jobs: Sequence[Job[Work | Append]]) -> None:
        # Each call into SQLite releases the GIL, and getting it back from a busy event loop is slow. So all the appends
        # are one statement, which needs no BEGIN or COMMIT if the batch holds nothing else.
        appends = [job.work for job in jobs if isinstance(job.work, Append)]
        if len(appends) == len(jobs):
            insert_appends(self._writer, appends)
            return
        with self._writer.transaction():
            if appends:
                insert_appends(self._writer, appends)
            for job in jobs:
                if isinstance(job.work, Append):
                    continue
                changes = self._writer.connection.total_changes
                try:
                    job.result, job.error = job.work(self._writer), None
                except Exception as error:
                    if isinstance(error, sqlite3.Error) or self._writer.connection.total_changes != changes:
                        raise
                    job.error = error  # It has changed nothing, so the others can go on without a rollback.
        self.link.committed += self._writer.topics
        self._writer.topics.clear()

    def _explain(self, action: str, error: Exception) -> StoreError:
        self.link.note_outage()
        advice = _ADVICE.get(_code(error), "").format(timeout=self._timeout)
        return StoreError(f"{self._label} cannot be {action}: {error}. {advice}".rstrip())


def _without_locks(statement: str) -> str:
    return statement.replace(" FOR UPDATE", "").replace(" SKIP LOCKED", "").replace(" FOR SHARE", "")


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
