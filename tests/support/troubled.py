"""Programs for processes that are frozen, killed or blocked, or whose clocks are wrong."""

import asyncio
import multiprocessing
import os
import time
from contextlib import contextmanager
from pathlib import Path

from covey import Agent, Approval, Budget, Context, Human, Pipeline, Runtime, tool, workflow
from covey.testing import Reply, ScriptedModel, ToolCall, Usage
from support.effects import effects, note
from support.scripts import calls_then_reports


@contextmanager
def process(main, *arguments):
    """Run the coroutine function `main` in a new process, which is killed after the block."""
    started = multiprocessing.get_context("spawn").Process(target=_run, args=(main, *arguments))
    started.start()
    try:
        yield started
    finally:
        started.kill()
        started.join()


def _run(main, *arguments):
    asyncio.run(main(*arguments))


def noted():
    return effects(os.environ["COVEY_TEST_EFFECTS"])


async def until(condition):
    """For what happens in other processes, which sets no event here."""
    async with asyncio.timeout(60):
        while not (await found if asyncio.iscoroutine(found := condition()) else found):
            await asyncio.sleep(0.02)


async def reply_when_told(request):
    note("model")
    await until(lambda: noted()["reply"])
    return Reply("done", usage=Usage(10, 5))


patient = Agent("patient", model=ScriptedModel(reply_when_told), max_tokens=1000)


async def make_two_calls(store, lease, budget):
    async with Runtime(store=store, lease=lease) as runtime:
        await asyncio.gather(*(patient.run("go", runtime=runtime, budget=Budget(**budget)) for _ in range(2)))


@tool(idempotent=True)
async def parse() -> str:
    note("parse")
    if not noted()["mended"]:
        os._exit(139)
    return "parsed"


@tool(idempotent=True)
async def crunch() -> str:
    note("crunch")
    time.sleep(1.5)
    return "42"


@workflow
async def recurse(ctx: Context, task: str) -> str:
    note("recurse")
    os._exit(139)


parser = Agent("parser", model=calls_then_reports(ToolCall("parse")), tools=[parse])
cruncher = Agent("cruncher", model=calls_then_reports(ToolCall("crunch")), tools=[crunch])
MEMBERS = {member.name: member for member in (parser, cruncher, recurse)}


async def host(store, lease, name, budget=None):
    """With a `budget`, start the run "r" too."""
    async with Runtime(store=store, lease=lease) as runtime:
        await runtime.host(MEMBERS[name])
        note("hosting")
        if budget is not None:
            await MEMBERS[name].start("go", runtime=runtime, run_id="r", budget=Budget(**budget))
        await asyncio.Event().wait()


def clerk(deadline=None):
    @tool(approval=Approval(deadline=deadline))
    async def refund() -> str:
        return "refunded"

    def respond(request):
        return ToolCall("refund") if request.messages[-1].text == "refund me" else "done"

    return Agent("clerk", model=ScriptedModel(respond), tools=[refund])


async def queue_three(store):
    async with Runtime(store=store, lease=1) as runtime:
        for number in range(3):
            await clerk().start(f"message {number}", runtime=runtime, conversation="c", run_id=f"m{number}")
        await asyncio.Event().wait()


@workflow
async def errand(ctx: Context, task: str) -> str:
    await ctx.sleep(0.2)
    answer = await ctx.ask("Anything else?", deadline=120, default="too late")
    return f"{answer}, {await ctx.run(patient, task)}"


errands = Pipeline([Human("door"), errand], name="errands")


def with_clock_off_by(seconds):
    """A prefix for a command. None if libfaketime is not installed."""
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    return library and ["env", f"LD_PRELOAD={library}", f"FAKETIME={seconds:+}", "FAKETIME_DONT_FAKE_MONOTONIC=1"]
