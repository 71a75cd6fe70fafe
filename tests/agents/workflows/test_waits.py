"""Sleeps and signals."""

import asyncio
import gc
import weakref
from datetime import timedelta

import pytest
from pydantic import BaseModel

from covey import (
    Agent,
    DefinitionError,
    RunConflict,
    Runs,
    Runtime,
    RunWaiting,
    SignalRejected,
    ToolCall,
    tool,
    workflow,
)
from support.scripts import calls_then_reports, events_of, settled
from support.workflows import signal


class Payment(BaseModel):
    cents: int


@workflow
async def collect(ctx) -> list:
    await ctx.wait_for("open")
    return [(await ctx.wait_for("paid", Payment, timeout=timedelta(days=3))).cents for _ in range(2)]


async def test_a_sleeping_run_waits_holds_no_memory_and_is_not_woken_early(rt):
    held = []

    @workflow
    async def nap(ctx):
        held.append(weakref.ref(local := Payment(cents=1)))
        await ctx.sleep(timedelta(days=1))
        return local

    for result in (await nap.run("", runtime=rt, run_id="r"), await nap.resume("r", runtime=rt)):
        assert (result.status, result.pending) == ("waiting", [])
    with pytest.raises(RunWaiting, match="sleeps until"):
        result.output  # noqa: B018
    async with asyncio.timeout(10):
        while any(each() for each in held):
            await asyncio.sleep(0.05)
            gc.collect()


async def test_a_host_wakes_a_run_from_its_sleep_and_from_a_timeout(store_url):
    @workflow
    async def patient(ctx):
        await ctx.sleep(0.2)
        try:
            await ctx.wait_for("never", timeout=0.2)
        except TimeoutError:
            return "gave up"

    async with Runtime(store=store_url) as runtime:
        await runtime.host(patient)
        await patient.start("", runtime=runtime, run_id="r")
        assert (await settled(runtime, "r", "completed")).output == "gave up"


async def test_signals_from_another_process_are_kept_in_order_and_each_is_taken_once(shared_store_url):
    async with Runtime(store=shared_store_url) as host, Runtime(store=shared_store_url) as other:
        await collect.run("", runtime=host, run_id="r")
        for id, cents in (("first", 1), ("first", 1), ("second", 2), ("third", 3)):
            await signal(other, "r", "paid", Payment(cents=cents), id=id)
        with pytest.raises(RunConflict, match='the id "first"'):
            await signal(other, "r", "paid", Payment(cents=9), id="first")
        await host.host(collect)
        await signal(other, "r", "open")
        assert (await settled(other, "r", "completed")).output == [1, 2]
        await signal(other, "r", "paid", Payment(cents=2), id="second")
        with pytest.raises(RunConflict, match="takes no more signals"):
            await signal(other, "r", "paid", Payment(cents=4))


async def test_a_signal_of_the_wrong_type_is_set_aside_if_early_and_refused_if_awaited(rt):
    run = await collect.start("", runtime=rt, run_id="r")
    await run.signal("paid", {"cents": "a lot"})
    await run.signal("open")
    assert (await collect.resume("r", runtime=rt)).status == "waiting"
    (rejected,) = await events_of(rt, "r", SignalRejected)
    assert "cents" in rejected.error
    with pytest.raises(DefinitionError, match=r"another type: \$\.cents"):
        await run.signal("paid", {"cents": "a lot"})
    for cents in (1, 2):
        await run.signal("paid", {"cents": cents})
    assert (await settled(rt, "r", "completed")).output == [1, 2]


async def first_of(*calls):
    tasks = [asyncio.create_task(call) for call in calls]
    (done,), pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    return done.result()


async def test_a_signal_that_loses_a_race_is_kept_for_the_next_wait(rt):
    @workflow
    async def listening(ctx):
        return [await first_of(ctx.wait_for("a"), ctx.wait_for("b")) for _ in range(4)]

    await listening.run("", runtime=rt, run_id="r")
    for number, name in enumerate("bab"):
        await signal(rt, "r", name, number)
    assert (await listening.resume("r", runtime=rt)).status == "waiting"
    await signal(rt, "r", "a", 3)
    assert (await listening.resume("r", runtime=rt)).output == [0, 1, 2, 3]


@pytest.mark.parametrize("is_in_time", [True, False])
@pytest.mark.parametrize("by_timeout", [True, False])
async def test_whichever_came_first_wins_however_late_the_run_is_resumed(rt, is_in_time, by_timeout):
    @workflow
    async def deadline(ctx):
        if not by_timeout:
            return await first_of(ctx.sleep(0.5), ctx.wait_for("paid"))
        try:
            return await ctx.wait_for("paid", timeout=0.5)
        except TimeoutError:
            return None

    await deadline.run("", runtime=rt, run_id="r")
    await asyncio.sleep(0 if is_in_time else 0.5)
    await signal(rt, "r", "paid", "paid")
    await asyncio.sleep(0.5 if is_in_time else 0)
    assert (await deadline.resume("r", runtime=rt)).output == ("paid" if is_in_time else None)


async def test_a_wait_ends_while_a_sibling_is_still_at_work(rt):
    working, told = asyncio.Event(), asyncio.Event()

    async def long_job() -> None:
        working.set()
        await told.wait()

    @workflow
    async def watching(ctx):
        async def watch():
            await ctx.sleep(0.01)
            await ctx.wait_for("stop")
            told.set()

        await asyncio.gather(ctx.step(long_job), watch())

    run = await watching.start("", runtime=rt)
    await working.wait()
    await run.signal("stop")
    assert (await run.wait()).status == "completed"


async def test_a_sleeping_run_can_be_cancelled_and_runs_no_step_for_that(rt):
    log = []

    @workflow
    async def nap(ctx):
        try:
            await ctx.sleep(60)
        finally:
            await ctx.step(log.append, "woke")

    await nap.run("", runtime=rt, run_id="r")
    await (await Runs(rt).get("r")).cancel()
    assert ((await nap.resume("r", runtime=rt)).status, log) == ("cancelled", [])


async def test_a_run_that_called_a_tool_is_freed_without_the_garbage_collector(rt):
    class Deps:
        pass

    agent = Agent("a", model=calls_then_reports(ToolCall("look")), tools=[tool(look)])
    await agent.run("go", runtime=rt)  # Whatever is made on first use keeps its caller's context variables.
    held = weakref.ref(deps := Deps())
    gc.disable()
    try:
        await agent.run("go", runtime=rt, deps=deps)
        del deps
        await agent.run("go", runtime=rt)
        assert held() is None
    finally:
        gc.enable()


async def look() -> str:
    return "seen"


async def test_running_the_id_of_a_waiting_run_goes_on_with_it_once_it_is_due(rt):
    @workflow
    async def patient(ctx):
        return await ctx.wait_for("word", str)

    for _ in range(2):
        assert (await patient.run("", runtime=rt, run_id="r")).status == "waiting"
    await (await Runs(rt).get("r")).signal("word", "go")
    assert [info.status for info in await Runs(rt).list()] == ["waiting"]
    assert (await patient.run("", runtime=rt, run_id="r")).output == "go"
