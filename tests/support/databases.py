"""Looking into a store, and damaging it, behind Covey's back."""

import sqlite3
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import psycopg

from covey.agents.memory._collection import MemoryService

_SQLITE_TABLES = "SELECT name FROM sqlite_master WHERE type = 'table'"
_RUN = "run = (SELECT id FROM covey_runs WHERE name = ?)"


@contextmanager
def connected(url):
    """A function that commits one statement, written with `?`, and returns its rows."""
    if url.startswith("sqlite"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None, timeout=30)) as connection:
            yield lambda statement, *given: connection.execute(statement, given).fetchall()
        return
    with psycopg.connect(url, autocommit=True) as connection:

        def execute(statement, *given):
            cursor = connection.execute(statement.replace("?", "%s"), given)
            return cursor.fetchall() if cursor.description else []

        yield execute


async def places_with(runtime, text):
    """The names of the tables, and of SQLite's files, that have `text` anywhere in them."""
    store = runtime.store
    if store.url.startswith("memory"):
        contents = await runtime.service(MemoryService).database.read(lambda db: _tables(db.rows, _SQLITE_TABLES))
        contents |= {"runs": repr(vars(store.index)), "records": repr(vars(store.records))}
    elif store.url.startswith("sqlite"):
        with connected(store.url) as execute:
            contents = _tables(execute, _SQLITE_TABLES)
        # Another process reads them, because closing a file would drop all this one's locks on it.
        for file in Path(store.path).parent.glob(f"{Path(store.path).name}*"):
            contents[file.name] = subprocess.run(["cat", file], capture_output=True).stdout.decode("latin-1")
    else:
        with connected(store.url) as execute:
            contents = _tables(execute, "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()")
    return {name for name, content in contents.items() if text in content}


def _tables(execute, listing):
    return {name: repr(execute(f"SELECT * FROM {name}")) for (name,) in execute(listing)}


def damage(url, run_id):
    """Overwrite the start of a run's journal. Returns a function that restores it."""
    with connected(url) as execute:
        [(seq, data)] = execute(
            f"SELECT seq, data FROM covey_events WHERE {_RUN} ORDER BY seq LIMIT 1", run_id.encode()
        )

    def write(data):
        with connected(url) as execute:
            execute(f"UPDATE covey_events SET data = ? WHERE {_RUN} AND seq = ?", data, run_id.encode(), seq)

    write(b"\xc1")
    return lambda: write(data)


def make_due(url, run_id):
    """Have the next host look at a waiting run."""
    with connected(url) as execute:
        execute("UPDATE covey_runs SET due = 1 WHERE name = ?", run_id.encode())
