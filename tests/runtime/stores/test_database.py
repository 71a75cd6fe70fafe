"""What `Database` promises to the code that keeps tables in it."""

import asyncio
import threading

import pytest

from covey.runtime._store_link import is_renewal
from covey.runtime.stores._database import DEFAULT_TIMEOUT
from covey.runtime.stores._migrations import Schema
from covey.runtime.stores._postgres import PostgresDatabase
from covey.runtime.stores._sqlite import SQLiteDatabase
from support.stores import opened


def create_tables(session):
    session.execute("CREATE TABLE versions (version INTEGER)")
    session.execute("CREATE TABLE numbers (number INTEGER)")


SCHEMA = Schema("test format", "versions", "INSERT INTO versions VALUES (?)", [create_tables])


@pytest.fixture
async def database(shared_store_url):
    """Tables beside a store's, with one thread for reads."""
    async with opened(shared_store_url) as store:
        if shared_store_url.startswith("sqlite"):
            database = SQLiteDatabase(store.path, DEFAULT_TIMEOUT, SCHEMA)
        else:
            database = PostgresDatabase(shared_store_url, SCHEMA, workers=1)
        database.start()
        yield database
        await database.close()


async def test_a_transaction_that_raises_is_undone_and_those_queued_with_it_commit(database):
    def insert(number):
        def transaction(session):
            session.execute("INSERT INTO numbers VALUES (?)", number)
            if number == 2:
                raise ValueError("two")

        return database.write(transaction)

    finish = threading.Event()
    writes = [database.write(lambda session: finish.wait()), *map(insert, [1, 2, 3])]
    finish.set()
    outcomes = await asyncio.gather(*writes, return_exceptions=True)

    assert [repr(outcome) for outcome in outcomes] == ["True", "None", "ValueError('two')", "None"]
    assert await database.rows("SELECT number FROM numbers ORDER BY number") == [(1,), (3,)]


async def test_cancelling_drops_a_queued_read_but_not_a_write(database):
    finish, done = threading.Event(), []
    blockers = [call(lambda session: finish.wait()) for call in (database.read, database.write)]
    database.read(lambda session: done.append("read")).cancel()
    database.write(lambda session: done.append("write")).cancel()
    finish.set()
    await asyncio.gather(*blockers)
    await database.close()

    assert done == ["write"]


async def test_the_renewal_of_a_lease_passes_the_writes_that_are_queued(database):
    has_begun, finish, done = threading.Event(), threading.Event(), []
    writes = [database.write(lambda session: has_begun.set() or finish.wait())]
    await asyncio.to_thread(has_begun.wait)
    writes += [database.write(lambda session: done.append("write")) for _ in range(50)]
    token = is_renewal.set(True)
    renewal = database.write(lambda session: done.append("renewal"))
    is_renewal.reset(token)
    if isinstance(database, PostgresDatabase):  # It does not even wait for the write that is under way.
        await renewal
    finish.set()
    await asyncio.gather(renewal, *writes)

    assert done == ["renewal", *["write"] * 50]
