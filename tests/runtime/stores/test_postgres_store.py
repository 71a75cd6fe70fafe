import asyncio
import traceback
from contextlib import asynccontextmanager, suppress

import psycopg
import pytest

from covey.runtime import _store_link
from covey.runtime._errors import CoveyError, StoreError
from covey.runtime._run_record import tag
from support.actors import until
from support.stores import RUN, append, create, opened, steps


class Wire:
    """A proxy that can cut a connection just as the server says that it has finished a transaction."""

    IDLE = b"Z\0\0\0\x05I"  # ReadyForQuery, outside any transaction.

    def __init__(self, port):
        self.port, self.cut_after, self.cuts = port, None, 0

    async def serve(self, client_reader, client_writer):
        async def carry(reader, writer):
            with suppress(ConnectionError):
                while data := await reader.read(65536):
                    if self.cut_after and self.cut_after in data and data.endswith(self.IDLE):
                        self.cut_after, self.cuts = None, self.cuts + 1
                        break
                    writer.write(data)
            writer.close()

        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self.port)
        await asyncio.gather(carry(client_reader, server_writer), carry(server_reader, client_writer))


@asynccontextmanager
async def through_a_wire(postgres, url):
    wire = Wire(postgres.port)
    async with await asyncio.start_server(wire.serve, "127.0.0.1") as proxy:
        port = proxy.sockets[0].getsockname()[1]
        async with opened(url.replace(f":{postgres.port}/", f":{port}/")) as store:
            yield store, wire


async def test_a_write_whose_commit_went_unanswered_happens_once(postgres, postgres_url):
    def count(documents, _):
        documents["n"] = (documents["n"] or 0) + 1
        return documents["n"]

    async with through_a_wire(postgres, postgres_url) as (store, wire):
        wire.cut_after = b"COMMIT"
        lease = await create(store, events=steps(1))
        wire.cut_after = b"INSERT"
        await append(store, lease, steps(2))
        wire.cut_after = b"COMMIT"
        assert await store.records.change("space", ["n"], count) == 1
        wire.cut_after = b"COMMIT"
        assert await store.leases.release(lease, steps(3), "waiting", {})
        wire.cut_after = b"COMMIT"
        assert (await store.leases.claim(RUN, "b", 60)).number == lease.number + 1

        assert wire.cuts == 5
        assert await store.journal.read(RUN) == steps(1, 2, 3)
        assert await store.records.get("space", "n") == 1


async def test_work_waits_out_a_restart_of_the_server(postgres, postgres_url):
    async with opened(postgres_url) as store:
        lease = await create(store, events=steps(1))
        await asyncio.to_thread(postgres.stop)

        work = asyncio.gather(append(store, lease, steps(2)), store.inbox.post(RUN, "q", 1), store.index.get(RUN))
        await asyncio.to_thread(postgres.start)

        assert (await work)[2].owner == "a"
        assert await store.journal.read(RUN) == steps(1, 2)
        assert await store.inbox.letters(RUN) == [("q", 1)]


async def test_a_server_that_stays_away_gives_an_error_and_is_used_again_when_it_is_back(postgres, postgres_url):
    async with opened(postgres_url + "?timeout=1.5") as store:
        lease = await create(store, events=steps(1))
        await asyncio.to_thread(postgres.stop)

        with pytest.raises(StoreError, match=r"out of reach for 1\.5 s"):
            await append(store, lease, steps(2))

        await asyncio.to_thread(postgres.start)
        await append(store, lease, steps(2))
        assert await store.journal.read(RUN) == steps(1, 2)


async def test_a_lock_that_another_session_keeps_gives_an_error(postgres_url):
    async with opened(postgres_url + "?application_name=test&timeout=0.3") as store:
        lease = await create(store)
        with psycopg.connect(postgres_url) as other:
            other.execute("SELECT * FROM covey_runs FOR UPDATE")
            with pytest.raises(StoreError, match="locked by another session"):
                await append(store, lease, steps(1))


async def test_every_table_has_the_prefix(postgres_url):
    async with opened(postgres_url):
        with psycopg.connect(postgres_url) as connection:
            query = "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace"
            assert {name.partition("_")[0] for (name,) in connection.execute(query)} == {"covey"}


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://covey:{password}@{address}/missing", '"missing" does not exist'),
        ("postgresql://stranger@{address}/postgres?password={password}", '"stranger" does not exist'),
        ("postgresql://covey:x@{password}@{address}/postgres", "Percent-encode"),
        ("postgresql://covey:{password}/x@{address}/postgres", "Percent-encode"),
        ("postgresql://covey:{password}%zz@{address}/postgres", "Percent-encode"),
        ("postgresql://covey@{address}/postgres?pasword={password}", "libpq's options"),
    ],
)
async def test_an_error_names_its_cause_and_never_the_password(postgres, url, cause):
    password = "hunter2"
    with pytest.raises(CoveyError, match=cause) as caught:
        async with opened(url.format(password=password, address=f"127.0.0.1:{postgres.port}")):
            pass

    assert password not in "".join(traceback.format_exception(caught.value))


async def test_another_node_is_notified_of_letters_and_due_runs_also_after_a_restart(
    postgres, postgres_url, monkeypatch
):
    monkeypatch.setattr(_store_link, "SLOW_POLL", 3600)  # Only a notification can end a wait.
    async with opened(postgres_url) as writer, opened(postgres_url) as reader:
        link, topics = reader.link, (tag("a"), _store_link.DUE)

        async def is_heard(topic, write):
            await until(lambda: link.is_listening)
            await link.wait(topic, 0.05)  # which takes the wake-up that each new connection gives
            waiting = asyncio.ensure_future(link.wait(topic, 3600))
            await write
            return bool((await asyncio.wait([waiting], timeout=10))[0])

        for topic in topics:
            await link.wait(topic, 0)
        lease = await create(writer)
        assert await is_heard(tag("a"), writer.inbox.post(RUN, "first", {}))
        assert await is_heard(_store_link.DUE, writer.leases.release(lease, [], "waiting", {}, due_in=0.5))

        await writer.leases.release(await writer.leases.claim(RUN, "a", 60), [], "waiting", {})
        await asyncio.to_thread(postgres.stop)
        await until(lambda: not link.is_listening)
        await asyncio.to_thread(postgres.start)
        assert await is_heard(_store_link.DUE, writer.inbox.post(RUN, "second", {}))
