"""Clearing SQLite's files of the copies that deleted rows leave in them.

The store overwrites what it deletes. But a row that has moved may also be in the unused part of its former page, and
the write-ahead log has whole pages as they were.
"""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from anyio.to_thread import run_sync

from covey.runtime._log import get_logger
from covey.runtime._store import Store
from covey.runtime.stores._sqlite import SQLiteStore

LARGEST_REBUILT = 50_000_000
"""Bytes. Nothing can be written while a file is rebuilt, so when to rebuild a larger one is the operator's choice."""
_ATTEMPTS = 20


async def clear_files(store: Store) -> None:
    if isinstance(store, SQLiteStore) and (problem := await run_sync(_clear, store.path)):
        get_logger("erase").warning("pieces of erased text may be left in the file", path=store.path, reason=problem)


def _clear(path: str) -> str | None:
    """Returns what kept it from being done, if anything."""
    try:
        with closing(sqlite3.connect(path, timeout=5, isolation_level=None)) as connection:
            if is_small := Path(path).stat().st_size <= LARGEST_REBUILT:
                connection.execute("VACUUM")
            if not _empty_log(connection):
                return "Another connection keeps it in use. Erase again later."
    except (sqlite3.Error, OSError) as error:
        return str(error)
    return None if is_small else "It is too large to rebuild now. Run VACUUM on it at a quiet time."


def _empty_log(connection: sqlite3.Connection) -> bool:
    connection.execute("PRAGMA busy_timeout = 100")  # While it waits for a reader, it keeps writers waiting.
    for _ in range(_ATTEMPTS):
        [(is_busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        if not is_busy:
            return True
        time.sleep(0.1)
    return False
