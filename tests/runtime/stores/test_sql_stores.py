"""What SQLite and PostgreSQL both promise beyond the contract: data that lasts, and is shared between processes."""

import asyncio
import sqlite3
import sys
from contextlib import closing

import psycopg
import pytest

from covey.runtime._errors import DefinitionError, StoreError
from covey.runtime._packing import Blob
from covey.runtime._run_record import RunKey
from covey.runtime.stores import _schema
from support.sizes import blob_sizes
from support.stores import RUN, append, create, opened, steps

COUNTER = """
import asyncio, sys
from support.stores import RunKey, create, opened

async def main(url, name):
    print(flush=True)
    sys.stdin.readline()
    async with opened(url) as store:
        for n in range(30):
            await store.records.change("space", ["n"], lambda found, _: found.update(n=(found["n"] or 0) + 1))
            if await create(store, RunKey("", str(n)), owner=name):
                print(n)

asyncio.run(main(*sys.argv[1:]))
"""


def execute(url, statement):
    path = url.removeprefix("sqlite:///")
    with closing(psycopg.connect(url) if path == url else sqlite3.connect(path)) as connection:
        connection.execute(statement)
        connection.commit()


async def test_closing_finishes_the_writes_that_were_started(shared_store_url):
    async with opened(shared_store_url) as store:
        lease = await create(store)
        store.journal.append(lease, steps(1), lambda error: None)

    with pytest.raises(StoreError, match="not open"):
        await store.index.get(RUN)
    async with opened(shared_store_url) as store:
        assert await store.journal.read(RUN) == steps(1)


async def test_processes_that_open_a_new_store_at_once_share_it(shared_store_url, pytestconfig):
    pipes = {
        "stdin": asyncio.subprocess.PIPE,
        "stdout": asyncio.subprocess.PIPE,
        "cwd": pytestconfig.rootpath / "tests",
    }
    command = [sys.executable, "-c", COUNTER, shared_store_url]
    children = [await asyncio.create_subprocess_exec(*command, name, **pipes) for name in "abc"]
    for child in children:
        await child.stdout.readline()

    outputs = await asyncio.gather(*(child.communicate(b"go\n") for child in children))

    assert [child.returncode for child in children] == [0, 0, 0]
    assert sorted(int(n) for output, _ in outputs for n in output.split()) == list(range(30))
    async with opened(shared_store_url) as store:
        assert await store.records.get("space", "n") == 90


async def test_stores_that_open_at_once_migrate_once(shared_store_url):
    async def use(n):
        async with opened(shared_store_url) as store:
            return await create(store, RunKey("", str(n)))

    assert all(await asyncio.gather(*map(use, range(6))))


async def test_a_newer_format_is_refused(shared_store_url):
    async with opened(shared_store_url):
        execute(shared_store_url, "UPDATE covey_format SET version = 99")

    with pytest.raises(StoreError, match=r"format version 99.*Upgrade Covey"):
        async with opened(shared_store_url):
            pass


async def test_a_migration_happens_whole_or_not_at_all_and_once(shared_store_url, monkeypatch):
    def add_column(session):
        session.execute("ALTER TABLE covey_runs ADD COLUMN note TEXT")

    async with opened(shared_store_url) as store:
        await create(store, events=steps(1))
    released = _schema.MIGRATIONS

    monkeypatch.setattr(_schema, "MIGRATIONS", [*released, add_column, add_column])
    with pytest.raises(StoreError, match="note"):
        async with opened(shared_store_url):
            pass

    monkeypatch.setattr(_schema, "MIGRATIONS", [*released, add_column])
    for _ in range(2):
        async with opened(shared_store_url) as store:
            assert await store.journal.read(RUN) == steps(1)
    execute(shared_store_url, "SELECT note FROM covey_runs")


async def test_a_damaged_journal_is_reported_as_such(shared_store_url):
    async with opened(shared_store_url) as store:
        await create(store, events=steps(1))
        execute(shared_store_url, "UPDATE covey_events SET data = substr(data, 1, 9)")

        with pytest.raises(StoreError, match='"t-1" is damaged'):
            await store.journal.read(RUN)


async def test_a_recorded_event_is_never_overwritten(shared_store_url):
    async with opened(shared_store_url) as store:
        lease = await create(store, events=steps(1))

        with pytest.raises(StoreError):
            await append(store, lease, steps(1, value="other"))
        with pytest.raises(StoreError):
            await store.leases.release(lease, steps(1, value="other"), "completed", {})

        assert await store.journal.read(RUN) == steps(1)


async def test_a_timeout_must_be_a_number(shared_store_url):
    with pytest.raises(DefinitionError, match="number of seconds"):
        async with opened(shared_store_url + "?timeout=soon"):
            pass


async def test_a_blob_goes_when_the_last_document_with_it_is_replaced_or_deleted(shared_store_url):
    async with opened(shared_store_url) as store:

        async def put(**new):
            await store.records.change("space", list(new), lambda documents, now: documents.update(new))
            return blob_sizes(shared_store_url)

        assert await put(a=[Blob(b"1"), Blob(b"22")], b=Blob(b"22")) == [1, 2]
        assert await put(a=Blob(b"333")) == [2, 3]
        assert await put(a="none") == [2]
        assert await put(b=None) == []
