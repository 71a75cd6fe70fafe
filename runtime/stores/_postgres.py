"""The cluster's store: PostgreSQL, through a pool of psycopg connections."""

import asyncio
import itertools
import logging
import re
import secrets
import threading
import time
import zlib
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeVar

from covey.runtime._errors import DefinitionError, MissingExtra, StoreError
from covey.runtime._store import Done, lease_lost
from covey.runtime._store_link import StoreLink, is_renewal
from covey.runtime.stores._database import BATCH, Append, Database, Row, Session, insert_appends, take_timeout
from covey.runtime.stores._executor import Job
from covey.runtime.stores._migrations import Schema
from covey.runtime.stores._schema import store_schema
from covey.runtime.stores._sql import SQLStore

try:
    import psycopg
    from psycopg.conninfo import conninfo_to_dict
    from psycopg_pool import ConnectionPool, PoolTimeout

    from covey.runtime.stores._postgres_listener import CHANNEL, Listener
except ImportError as error:
    raise MissingExtra("A postgresql:// store", "postgres") from error

# Without a handler, Python would print the pool's warnings about reconnecting in a program that asked for no logs.
logging.getLogger("psycopg.pool").addHandler(logging.NullHandler())

T = TypeVar("T")
Connection = psycopg.Connection[Row]

_LOCK_CLASS = 0x636F7679  # Sets these advisory locks apart from an application's own.
_LOCK_BUCKETS = 1024  # Names share locks, so that a large edit cannot fill the server's lock table.
_RENEWERS = 2  # so that a lease whose row is locked does not hold up the others
_TYPES = {bytes: "bytea", int: "bigint", float: "float8", str: "text"}
_DEFAULTS = {  # A server that vanishes without closing its sockets is noticed in about 15 s.
    "application_name": "covey",
    "connect_timeout": 10,
    "keepalives_idle": 5,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}


class PostgresStore(SQLStore):
    """A libpq URL. `?timeout=SECONDS` is how long it waits for a lock, or for a lost server to come back."""

    def __init__(self, url: str) -> None:
        super().__init__(url, PostgresDatabase(url, store_schema(), workers=4))


def _parse(url: str) -> tuple[dict[str, Any], float]:
    # Neither the URL nor libpq's complaint is shown: in a malformed URL, any part may be a piece of the password.
    malformed = DefinitionError(
        "The store's URL should be postgresql://USER:PASSWORD@HOST:PORT/DATABASE, with libpq's options after a "
        '"?". Percent-encode any of @ / ? % in the user, the password or an option: @ is %40.'
    )
    if not re.fullmatch(r"postgres(ql)?://([^@/?]*@)?[^@\0]*", url):
        raise malformed
    rest, timeout = take_timeout(url)
    try:
        return _DEFAULTS | conninfo_to_dict(rest), timeout
    except (psycopg.Error, UnicodeError):
        raise malformed from None


class _Session:
    dialect: Final = "postgres"

    def __init__(self, connection: Connection, link: StoreLink) -> None:
        self._connection, self._link = connection, link

    def rows(self, statement: str, *parameters: object) -> list[Row]:
        return self._connection.execute(_for_psycopg(statement), parameters, binary=True).fetchall()

    def execute(self, statement: str, *parameters: object) -> int:
        return self._connection.execute(_for_psycopg(statement), parameters).rowcount

    def execute_many(self, statement: str, rows: Sequence[Row]) -> None:
        with self._connection.cursor() as cursor:
            cursor.executemany(_for_psycopg(statement), rows)

    def values(self, rows: Sequence[Row]) -> tuple[str, list[object]]:
        """One array for each column, so that the statement is the same for any number of rows and is prepared once."""
        columns = [list(column) for column in zip(*rows, strict=True)]
        kinds = (type(next((item for item in column if item is not None), 0.0)) for column in columns)
        arrays = ", ".join(f"%b::{_TYPES[kind]}[]" for kind in kinds)
        names = ", ".join(f"column{number}" for number in range(1, len(columns) + 1))
        return f"unnest({arrays}) AS batch ({names})", [*columns]

    def now(self) -> float:
        asked, reading = time.time(), float(self.rows("SELECT date_part('epoch', clock_timestamp())")[0][0])
        self._link.compare_clocks(asked, reading)
        return reading

    def notify(self, topic: str) -> None:
        self.execute("SELECT pg_notify(?, ?)", CHANNEL, topic)

    def lock(self, names: Sequence[bytes]) -> None:
        buckets = sorted({zlib.crc32(name) % _LOCK_BUCKETS for name in names})
        self.execute(f"SELECT pg_advisory_xact_lock({_LOCK_CLASS}, bucket) FROM unnest(?::int[]) AS bucket", buckets)


def _for_psycopg(statement: str) -> str:
    return statement.replace("?", "%s")


class PostgresDatabase(Database):
    """Appends share one connection and its commits. Other work runs in parallel on up to `workers` more connections.

    Renewals of leases have two connections of their own, and notifications one. Each is made when it is first needed.

    `configure` is called with each new connection. Writes need the table `covey_commits`, which the store creates.
    """

    def __init__(
        self,
        url: str,
        schema: Schema,
        *,
        workers: int,
        configure: Callable[[Connection], None] = lambda connection: None,
    ) -> None:
        super().__init__()
        self._options, self._timeout = _parse(url)
        self._schema, self._pool_size, self._configure = schema, workers + 1 + _RENEWERS, configure
        address = ":".join(self._options[part] for part in ("host", "port") if part in self._options)
        self._label = f"The PostgreSQL store {address}/{self._options.get('dbname', '')}"
        self._appends = self._add_executor(self._append, batch=BATCH)
        self._workers = self._add_executor(self._run, threads=workers)
        self._renewers = self._add_executor(self._run, threads=_RENEWERS)
        self._listener: Listener | None = None
        self._token, self._receipts = secrets.token_hex(8), itertools.count(1)

    def read(self, query: Callable[[Session], T]) -> asyncio.Future[T]:
        return self._workers.submit(lambda connection: query(_Session(connection, self.link)), cancellable=True)

    def write(self, transaction: Callable[[Session], T]) -> asyncio.Future[T]:
        results: list[T] = []
        receipt = 0

        def attempt(connection: Connection) -> T:
            nonlocal receipt
            receipt = receipt or next(self._receipts)
            with connection.transaction():
                if self._record_receipt(_Session(connection, self.link), receipt):
                    results.append(transaction(_Session(connection, self.link)))
            return results[-1]

        return (self._renewers if is_renewal.get() else self._workers).submit(attempt)

    def append(self, append: Append, done: Done) -> None:
        self._appends.post(append, done)

    def _record_receipt(self, session: Session, receipt: int) -> bool:
        """Record this write's number in its transaction. Return False if an earlier attempt has committed it.

        A connection lost during a commit leaves its outcome unknown. Each thread has one row, with the number of its
        latest write, and the row's lock makes a second attempt wait until the first is decided.
        """
        if receipt == 1:
            session.execute("DELETE FROM covey_commits WHERE used < now() - interval '30 days'")
        statement = """INSERT INTO covey_commits AS old VALUES (?, ?, now()) ON CONFLICT (writer)
                       DO UPDATE SET number = excluded.number, used = now() WHERE old.number < excluded.number"""
        return session.execute(statement, f"{self._token}/{threading.get_ident()}", receipt) == 1

    def _set_up(self, connection: Connection) -> None:
        connection.execute("SET default_transaction_isolation = 'read committed'")
        connection.execute(f"SET lock_timeout = {max(1, round(self._timeout * 1000))}")
        # The best plan depends on the values, as one status or shelf may have most rows, and on how a table has grown.
        connection.execute("SET plan_cache_mode = force_custom_plan")
        # A node that freezes inside a transaction must not keep others from its runs or from a budget.
        connection.execute("SET idle_in_transaction_session_timeout = '2s'")
        if self.read_only:
            connection.execute("SET default_transaction_read_only = on")
        self._configure(connection)

    def _connect(self) -> None:
        # The first connection is not made by the pool, which would hide a wrong host or password behind a timeout.
        try:
            with psycopg.connect(autocommit=True, **self._options) as connection:
                self._set_up(connection)
                _Session(connection, self.link).now()
                started = connection.execute("SELECT date_part('epoch', pg_postmaster_start_time())")
                self.link.back_at = started.fetchall()[0][0]
                if self.read_only:
                    self._schema.check_exists(_Session(connection, self.link), self._label)
                elif not self._schema.is_current(_Session(connection, self.link), self._label):
                    with connection.transaction():
                        self._schema.migrate(_Session(connection, self.link), self._label)
        except psycopg.Error as error:
            raise StoreError(f"{self._label} cannot be opened: {_reason(error)}") from None
        self._pool = ConnectionPool[Connection](
            kwargs=self._options | {"autocommit": True},
            min_size=1,
            max_size=self._pool_size,
            configure=self._set_up,
            reconnect_timeout=1,  # The pool would back off for minutes. Each retry here asks it to connect anew.
            open=True,
        )

    def _disconnect(self) -> None:
        if self._listener:
            self._listener.close()
        self._pool.close()

    def _listen(self) -> None:
        if self._listener is None:
            self._listener = Listener(self.link, lambda: psycopg.connect(autocommit=True, **self._options))

    def _run(self, jobs: Sequence[Job[Callable[[Connection], Any]]]) -> None:
        try:
            for job in jobs:
                job.result = self._with_retries(job.work, job.submitted)
        except psycopg.Error as error:
            raise self._explain(error) from error

    def _append(self, jobs: Sequence[Job[Append]], *, in_doubt: bool = False) -> None:
        def attempt(connection: Connection) -> None:
            nonlocal in_doubt
            # An append needs no receipt, and so no transaction around it: its own row tells whether it was committed.
            suffix = "ON CONFLICT DO NOTHING" if in_doubt else ""
            try:
                insert_appends(_Session(connection, self.link), [job.work for job in jobs], suffix)
            finally:
                in_doubt = in_doubt or connection.closed

        try:
            self._with_retries(attempt, jobs[-1].submitted)
        except psycopg.IntegrityError as error:
            if len(jobs) > 1:  # Bisect to find the job that failed, so that the others still share commits.
                self._append(jobs[: len(jobs) // 2], in_doubt=in_doubt)
                self._append(jobs[len(jobs) // 2 :], in_doubt=in_doubt)
            elif isinstance(error, psycopg.errors.NotNullViolation):
                jobs[0].error = lease_lost(jobs[0].work.lease)
            else:
                jobs[0].error = self._explain(error)
        except psycopg.Error as error:
            for job in jobs:
                job.error = self._explain(error)

    def _with_retries(self, attempt: Callable[[Connection], T], since: float) -> T:
        """Try until `attempt` ends for a reason other than a lost connection or a deadlock, or the time is up."""
        is_lost = False
        while True:
            connection = None
            try:
                with self._pool.connection(timeout=1) as connection:
                    if is_lost:  # The outage has lasted until now.
                        self.link.note_outage()
                    return attempt(connection)
            except psycopg.Error as error:
                if (is_lost := connection is None or connection.closed) or isinstance(error, psycopg.errors.DiskFull):
                    self.link.note_outage()
                retry = is_lost or isinstance(error, psycopg.errors.DeadlockDetected)
                if not retry or time.monotonic() > since + self._timeout:
                    raise
            time.sleep(0.02)

    def _explain(self, error: psycopg.Error) -> StoreError:
        if isinstance(error, PoolTimeout):
            problem = f"has been out of reach for {self._timeout:g} s. Resume when the server is back."
        elif isinstance(error, psycopg.errors.LockNotAvailable):
            problem = f"was kept locked by another session for {self._timeout:g} s. End that one, and resume."
        else:
            problem = f"failed: {_reason(error)}"
        return StoreError(f"{self._label} {problem} What was recorded is intact.")


def _reason(error: psycopg.Error) -> str:
    # The primary message leaves out the detail, which can quote a whole row.
    return " ".join((error.diag.message_primary or str(error)).split()).rstrip(".") + "."
