import random
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from covey.runtime._errors import DefinitionError, StoreError
from covey.runtime._events import encode_events
from covey.runtime.stores._sqlite import SQLiteStore
from support.stores import RUN, append, create, opened, steps

# A limit on the size of files makes writes fail as a full disk does, and needs no privileges.
FILL_THE_DISK = """
import asyncio, resource, sys
from covey.runtime._errors import StoreError
from support.stores import append, create, opened, steps

async def main():
    async with opened(sys.argv[1]) as store:
        lease, usual = await create(store), resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, usual[1]))
        try:
            for seq in range(1, 1000):
                await append(store, lease, steps(seq))
        except StoreError as error:
            print(seq, error)
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        await append(store, lease, steps(seq))

asyncio.run(main())
"""


@pytest.mark.parametrize("name", ["runs.db", "50% off #1?.db", "é.db"])
async def test_three_slashes_start_a_relative_path(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with opened(f"sqlite:///{name}") as store:
        await create(store)

    assert [path.name for path in tmp_path.iterdir()] == [name]


async def test_an_absolute_path_with_a_slash_too_few_is_pointed_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(StoreError, match=f"Did you mean sqlite:///{tmp_path}/x.db"):
        await SQLiteStore(f"sqlite://{tmp_path}/x.db").open()


async def test_a_missing_folder_or_a_folder_for_a_file_is_named(tmp_path):
    with pytest.raises(StoreError, match="missing does not exist"):
        await SQLiteStore(f"sqlite:///{tmp_path}/missing/x.db").open()
    with pytest.raises(StoreError, match="Check that it is a file"):
        await SQLiteStore(f"sqlite:///{tmp_path}").open()


@pytest.mark.parametrize(
    "url", ["sqlite://", "sqlite:///", "sqlite://x.db", "sqlite:///:memory:", "sqlite:///x?mode=ro"]
)
def test_a_url_that_names_no_file_or_an_unknown_option_is_refused(url):
    with pytest.raises(DefinitionError, match=r"names no file|unknown option"):
        SQLiteStore(url)


async def test_a_file_that_is_no_database_is_refused_and_left_alone(sqlite_url, tmp_path):
    (tmp_path / "covey.db").write_text("my notes\n" * 100)

    with pytest.raises(StoreError, match="not a SQLite database"):
        await SQLiteStore(sqlite_url).open()

    assert (tmp_path / "covey.db").read_text() == "my notes\n" * 100


async def test_a_damaged_page_is_reported(sqlite_url, tmp_path):
    async with opened(sqlite_url) as store:
        await create(store, events=steps(1))
    data = (tmp_path / "covey.db").read_bytes()
    (tmp_path / "covey.db").write_bytes(data[:8192] + b"\xff" * 4096 * 12 + data[4096 * 14 :])

    with pytest.raises(StoreError, match="damaged"):
        async with opened(sqlite_url) as store:
            await store.journal.read(RUN)


async def test_a_locked_file_can_be_read_and_is_written_again_once_it_is_free(sqlite_url, tmp_path):
    async with opened(sqlite_url) as store:
        lease = await create(store, events=steps(1))

    with closing(sqlite3.connect(tmp_path / "covey.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        async with opened(sqlite_url + "?timeout=0.05") as store:
            with pytest.raises(StoreError, match=r"locked for 0\.05 s"):
                await append(store, lease, steps(2))
            assert await store.journal.read(RUN) == steps(1)

            other.rollback()
            await append(store, lease, steps(2))
            assert await store.journal.read(RUN) == steps(1, 2)


async def test_a_full_disk_loses_nothing_and_writing_goes_on_once_there_is_room(sqlite_url, pytestconfig):
    command = [sys.executable, "-c", FILL_THE_DISK, sqlite_url]
    seq, message = subprocess.check_output(command, cwd=pytestconfig.rootpath / "tests", text=True).split(" ", 1)

    assert "disk is not full" in message
    async with opened(sqlite_url) as store:
        assert await store.journal.read(RUN) == steps(*range(1, int(seq) + 1))


async def test_a_thousand_appends_of_700_bytes_add_under_860_kilobytes(sqlite_url, tmp_path):
    noise = random.Random(1)
    async with opened(sqlite_url):
        pass
    empty = sum(path.stat().st_size for path in tmp_path.iterdir())
    async with opened(sqlite_url) as store:
        lease = await create(store)
        for seq in range(1, 1001):
            await append(store, lease, events := steps(seq, value=noise.randbytes(665)))

    assert len(encode_events(events)) >= 700
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) - empty < 860_000


async def test_the_writer_syncs_a_write_ahead_log_at_every_commit(sqlite_url):
    async with opened(sqlite_url) as store:
        await create(store)
        settings = [store.database._writer.rows(f"PRAGMA {name}")[0][0] for name in ("journal_mode", "synchronous")]
    assert settings == ["wal", 2]  # 2 is FULL
