"""The embedded store: one SQLite file, which the processes of one machine can share."""

import asyncio
import re
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Final, TypeVar

from covey.runtime._errors import DefinitionError, StoreError
from covey.runtime._store import Done, lease_lost
from covey.runtime.stores._database import BATCH, Entry, Session, insert_entries, take_timeout
from covey.runtime.stores._lane import Job, Lane
from covey.runtime.stores._schema import is_current, migrate
from covey.runtime.stores._sql import SQLStore

T = TypeVar("T")
Work = Callable[[Session], Any]

_LOG_PAGES = 250  # A short log is soon written over, and syncing a file that has not grown is quicker.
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
        if path in (rest, "", ":memory:"):
            raise DefinitionError(
                f'The store "{url}" names no file. Write sqlite:///relative.db or sqlite:////absolute.db, '
                "or memory:// for a store that is not kept."
            )
        if option := re.search(r"\?(\w+)=", path):
            raise DefinitionError(f'The store "{url}" has the unknown option "{option[1]}". The only one is timeout.')
        super().__init__(url, _SQLite(path, timeout))


class _Session:
    dialect: Final = "sqlite"
    now = staticmethod(time.time)

    def __init__(self, path: Path, timeout: float) -> None:
        self._connection = sqlite3.connect(path, timeout=timeout, isolation_level=None, check_same_thread=False)

    def rows(self, statement: str, *parameters: object) -> list[tuple[Any, ...]]:
        return self._run(statement, parameters).fetchall()

    def execute(self, statement: str, *parameters: object) -> int:
        return self._run(statement, parameters).rowcount

    def lock(self, names: Sequence[bytes]) -> None:
        """A transaction has the whole file to itself already."""

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def close(self) -> None:
        self._connection.close()

    def _run(self, statement: str, parameters: Sequence[object]) -> sqlite3.Cursor:
        # sqlite3 binds a bytearray at once, and bytes only after a slow search for an adapter.
        bound = [bytearray(each) if type(each) is bytes else each for each in parameters]
        return self._connection.execute(statement.replace(" FOR UPDATE", "").replace(" FOR SHARE", ""), bound)


class _SQLite:
    """One thread writes, and all that waits for it shares a commit. Another reads, so reads never wait for the disk."""

    def __init__(self, path: str, timeout: float) -> None:
        self._given, self._path, self._timeout = path, Path(path).expanduser().absolute(), timeout
        self._place = f"The SQLite store {self._path}"
        self._writes = Lane[Work | Entry](self._write, batch=BATCH)
        self._reads = Lane[Work](self._read)

    async def open(self) -> None:
        await asyncio.to_thread(self._connect)
        self._writes.start()
        self._reads.start()

    async def close(self) -> None:
        self._writes.stop()
        self._reads.stop()
        await asyncio.to_thread(self._disconnect)

    def read(self, query: Callable[[Session], T]) -> asyncio.Future[T]:
        return self._reads.submit(query)

    def write(self, transaction: Callable[[Session], T]) -> asyncio.Future[T]:
        return self._writes.submit(transaction)

    def append(self, entry: Entry, done: Done) -> None:
        self._writes.post(entry, done)

    def _connect(self) -> None:
        try:
            self._check_folder()
            with ExitStack() as connections:
                self._writer = connections.enter_context(closing(_Session(self._path, self._timeout)))
                current = is_current(self._writer, self._place)
                self._use_write_ahead_log()
                self._writer.execute("PRAGMA synchronous = FULL")
                self._writer.rows(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
                if not current:
                    with self._writer.transaction():
                        migrate(self._writer, self._place)
                self._reader = connections.enter_context(closing(_Session(self._path, self._timeout)))
                self._connections = connections.pop_all()
        except (sqlite3.Error, OSError) as error:
            raise self._explain("opened", error) from error

    def _check_folder(self) -> None:
        if self._path.parent.is_dir():
            return
        advice = "Create it."
        if not Path(self._given).is_absolute() and Path("/", self._given).parent.is_dir():
            advice = f"Three slashes start a relative path. Did you mean sqlite:////{self._given}?"
        raise StoreError(f"{self._place} cannot be opened: the folder {self._path.parent} does not exist. {advice}")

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
        self._writes.join()
        self._reads.join()
        self._connections.close()

    def _read(self, jobs: Sequence[Job[Work]]) -> None:
        try:
            for job in jobs:
                job.result = job.work(self._reader)
        except sqlite3.Error as error:
            raise self._explain("read", error) from error

    def _write(self, jobs: Sequence[Job[Work | Entry]]) -> None:
        try:
            self._commit(jobs)
        except (sqlite3.IntegrityError, sqlite3.DataError) as error:
            if len(jobs) > 1:  # One of them was refused. Find it by halves, so that the others still share commits.
                self._write(jobs[: len(jobs) // 2])
                self._write(jobs[len(jobs) // 2 :])
            elif isinstance(jobs[0].work, Entry) and error.sqlite_errorcode == sqlite3.SQLITE_CONSTRAINT_NOTNULL:
                jobs[0].error = lease_lost(jobs[0].work.lease)
            else:
                jobs[0].error = self._explain("written", error)
        except sqlite3.Error as error:
            for job in jobs:
                job.error = self._explain("written", error)

    def _commit(self, jobs: Sequence[Job[Work | Entry]]) -> None:
        # Each call into SQLite lets go of the GIL and must win it back from a busy event loop. So all the appends are
        # one statement, and that is its own transaction when it can be.
        entries = [job.work for job in jobs if isinstance(job.work, Entry)]
        if len(entries) == len(jobs):
            insert_entries(self._writer, entries)
            return
        with self._writer.transaction():
            if entries:
                insert_entries(self._writer, entries)
            for job in jobs:
                if isinstance(job.work, Entry):
                    continue
                try:
                    job.result, job.error = job.work(self._writer), None
                except sqlite3.Error:
                    raise
                except Exception as error:  # It has changed nothing, so the others can go on.
                    job.error = error

    def _explain(self, action: str, error: Exception) -> StoreError:
        advice = _ADVICE.get(_code(error), "").format(timeout=self._timeout)
        return StoreError(f"{self._place} cannot be {action}: {error}. {advice}".rstrip())


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
