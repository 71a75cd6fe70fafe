"""A database that restarts or runs out of disk, and nodes whose clocks differ by minutes."""

import asyncio
import errno
import random
import shutil
import subprocess
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

import psycopg
import pytest

from covey import Agent, Budget, Budgets, RunResumed, Runs, Runtime, StoreError, tool
from covey.runtime._run_record import RunKey
from covey.testing import ToolCall
from support.effects import note
from support.fleet import Worker
from support.scripts import Gate, calls_then_reports, events_of, settled
from support.troubled import errands, noted, until, with_clock_off_by

pytestmark = pytest.mark.usefixtures("effects_file")


async def test_owners_keep_their_runs_through_a_restart_that_outlasts_their_leases(postgres, postgres_url):
    started, finish = [], asyncio.Event()

    async def charge() -> str:
        started.append(True)
        await finish.wait()
        return "charged"

    agent = Agent("a", model=calls_then_reports(ToolCall("charge")), tools=[charge])
    async with AsyncExitStack() as stack:
        owner, *others = [await stack.enter_async_context(Runtime(store=postgres_url, lease=3)) for _ in range(3)]
        for runtime in others:
            await runtime.host(agent)
        runs = [await agent.start("go", runtime=owner) for _ in range(20)]
        await until(lambda: len(started) == 20)
        await asyncio.to_thread(postgres.stop)
        await asyncio.sleep(3.5)
        await asyncio.to_thread(postgres.start)
        newcomer = await stack.enter_async_context(Runtime(store=postgres_url, lease=3))  # It never saw the outage.
        await newcomer.host(agent)
        await asyncio.sleep(4)
        finish.set()
        assert [(await run.wait()).output for run in runs] == ["charged"] * 20
    assert len(started) == 20


async def test_runs_that_wait_for_a_budget_when_the_database_stays_away_are_resumed(postgres, postgres_url, caplog):
    model, budget = Gate(), Budget(within=Budget(name="gpu", concurrency=1))
    agent = Agent("a", model=model)
    async with Runtime(store=f"{postgres_url}?timeout=1", lease=2) as runtime:
        await runtime.host(agent)
        runs = [await agent.start("go", runtime=runtime, budget=budget) for _ in range(8)]
        await model.entered.wait()
        await asyncio.to_thread(postgres.stop)
        await until(lambda: "budgets not updated" in caplog.text)
        await asyncio.to_thread(postgres.start)
        model.open.set()
        assert [(await settled(runtime, run.id, "completed")).output for run in runs] == ["done"] * 8


@pytest.fixture
def small_disk():
    with tempfile.TemporaryDirectory() as folder:
        mount = ["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", folder]
        if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("optional: this machine does not let the tests mount a small file system")
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.fixture(params=["sqlite", "postgres"])
def store_on_small_disk(request, small_disk):
    if request.param == "sqlite":
        yield f"sqlite:///{small_disk}/covey.db"
        return
    server = request.getfixturevalue("postgres")
    (space := small_disk / "space").mkdir()
    shutil.chown(space, "nobody")
    with psycopg.connect(server.url("postgres"), autocommit=True) as connection:
        connection.execute(f"CREATE TABLESPACE small LOCATION '{space}'")
        connection.execute("CREATE DATABASE small TABLESPACE small")
        yield server.url("small")
        connection.execute("DROP DATABASE small WITH (FORCE)")
        connection.execute("DROP TABLESPACE small")


def fill(folder):
    with pytest.raises(OSError) as raised:
        (folder / "filler").write_bytes(bytes(24 * 2**20))
    assert raised.value.errno == errno.ENOSPC
    return folder / "filler"


async def test_runs_stop_at_a_full_disk_and_go_on_once_there_is_room(store_on_small_disk, small_disk):
    started, is_full = [], asyncio.Event()

    @tool(idempotent=True)
    async def fetch() -> str:
        started.append(True)
        await is_full.wait()
        return random.Random(len(started)).randbytes(100_000).hex()

    agent = Agent("a", model=calls_then_reports(ToolCall("fetch")), tools=[fetch])
    budget = Budget(within=Budget(name="all", model_calls=100))
    async with Runtime(store=store_on_small_disk, lease=0.1) as runtime:
        runs = [await agent.start("go", runtime=runtime, budget=budget) for _ in range(10)]
        await until(lambda: len(started) == 10)
        filler = fill(small_disk)
        is_full.set()
        for run in runs:
            with pytest.raises(StoreError, match=r"full|No space"):
                await run.wait()
        await runtime.host(agent)
        await asyncio.sleep(4)  # The host tries meanwhile, which must not be held against the runs.
        filler.unlink()
        results = [await settled(runtime, run.id, "completed") for run in runs]
        balance = await Budgets(runtime).get("all")
    assert [result.usage.model_calls for result in results] == [2] * 10
    assert (balance.spent.model_calls, balance.reserved.model_calls) == (20, 0)


async def test_nodes_whose_clocks_differ_by_minutes_keep_leases_deadlines_and_budgets(postgres_url):
    if not with_clock_off_by(0):
        pytest.skip("libfaketime is not installed")
    options = ["--transport", "inproc://", "--store", postgres_url]
    slow, fast = (
        Worker(*options, prefix=with_clock_off_by(off), target="support.troubled:errands") for off in (-600, 600)
    )
    budget = Budget(seconds=60, within=Budget(name="gpu", concurrency=1, model_calls=10, per="hour"))

    async def answer(run_id, text):
        await until(lambda: is_asked(run_id))
        run = await Runs(runtime).get(run_id)
        await run.answer((await run.wait()).pending[0].id, text)

    async def is_asked(run_id):
        return any(
            question.prompt == "Anything else?" for question in (await (await Runs(runtime).get(run_id)).wait()).pending
        )

    async def hand_over(run_id):
        result = await errands.run("go", runtime=runtime, run_id=run_id, budget=budget)
        await (await Runs(runtime).get(run_id)).answer(result.pending[0].id, "go")

    async with AsyncExitStack() as stack:
        runtime = await stack.enter_async_context(Runtime(store=postgres_url))
        for worker in (slow, fast):
            stack.push_async_callback(worker.stop)
        await slow.start()
        for run_id in ("held", "asked"):  # The slow node sets their deadlines, and has the only slot.
            await hand_over(run_id)
            await until(lambda run_id=run_id: is_asked(run_id))
        await answer("held", "no")
        await until(lambda: noted()["model"] == 1)
        await fast.start()
        await hand_over("late")
        await answer("late", "no")
        await asyncio.sleep(5)  # two leases and more
        assert noted()["model"] == 1 and await is_asked("asked")
        assert not any(
            event.after_loss
            for event in await runtime.store.journal.read(RunKey("", "held"))
            if isinstance(event, RunResumed)
        )
        await slow.stop()
        await answer("asked", "no")
        note("reply")
        for run_id in ("held", "asked", "late"):
            assert (await settled(runtime, run_id, "completed")).output == "no, done"
        for run in await Runs(runtime).list():
            assert (await events_of(runtime, run.id))[-1].seconds < 60
