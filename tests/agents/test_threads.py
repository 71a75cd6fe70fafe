"""Sync tools and agents run in threads, of which there are only so many."""

import asyncio
import threading
from uuid import uuid4

import pytest

from covey import Agent, Context, CustomAgent, Runtime, ToolStarted, tool
from covey.agents.engine import _threads
from covey.runtime._run_record import RunKey
from covey.testing import ToolCall
from support.scripts import calls_then_reports


def calling(function, **options):
    made = tool(function, **options)
    return Agent(made.name, model=calls_then_reports(ToolCall(made.name)), tools=[made])


@pytest.mark.parametrize("how", ["tool", "custom agent", "run of its own"])
async def test_functions_that_hold_every_thread_can_still_delegate(how, monkeypatch):
    monkeypatch.setattr(_threads, "THREADS", 50)  # more than the 40 that anyio shares
    all_in = threading.Barrier(50)

    def look_up() -> str:
        return "found"

    helper = calling(look_up)

    def research(ctx: Context) -> str:
        all_in.wait(30)
        if how == "run of its own":
            return on_the_loop(helper.run("look", runtime=ctx.runtime, run_id=uuid4().hex)).output
        return ctx.run(helper, "look")

    def on_the_loop(coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

    loop = asyncio.get_running_loop()
    boss = CustomAgent("boss", lambda messages, ctx: research(ctx)) if how == "custom agent" else calling(research)
    async with Runtime() as rt:
        results = await asyncio.gather(*(boss.run("go", runtime=rt) for _ in range(50)))
    assert {result.output for result in results} == {"found"}


async def test_a_call_that_waits_for_a_thread_has_not_started_and_does_not_time_out(monkeypatch):
    monkeypatch.setattr(_threads, "THREADS", 1)
    holding, release, loop = asyncio.Event(), threading.Event(), asyncio.get_running_loop()

    def hold() -> None:
        loop.call_soon_threadsafe(holding.set)
        release.wait(30)

    def charge() -> str:
        return "charged"

    async with Runtime() as rt:
        await calling(hold).start("go", runtime=rt)
        await holding.wait()
        run = await calling(charge, timeout=0.5).start("go", runtime=rt)
        await asyncio.wait([waiting := asyncio.ensure_future(run.wait())], timeout=0.6)
        assert ToolStarted not in map(type, await rt.store.journal.read(RunKey("", run.id)))
        release.set()
        assert (await waiting).output == "charged"
