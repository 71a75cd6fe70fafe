"""What a number of updates, messages or runs costs on SQLite. `run.py` compares each size with ten times that size.

A fixed cost would flatter that ratio. So imports and schemas are paid for beforehand, and what the same work costs at
size 1 is taken off. Memory is the peak of Python's heap, in a pass of its own because tracing it is slow.
"""

import asyncio
import gc
import tempfile
import tracemalloc
from functools import partial
from time import process_time

from common import folder_size, main
from pydantic import BaseModel

from covey import Agent, Approval, Approve, Budget, Context, LastTokens, Runs, Runtime, Summarize, tool, workflow
from covey.agents.runs._manager import RunManager
from covey.testing import ScriptedModel, ToolCall

UNLIMITED = Budget(tokens=None, model_calls=None, tool_calls=None, turns=None, agents=None)
WARM_UP = 20
CONVERSATIONS = 20
IDLE = 2.0
"""Seconds for which a host is left with nothing to do."""


class Note(BaseModel):
    number: int
    text: str


class Notes(BaseModel):
    lines: list[str] = []
    nested: dict[str, dict[str, list[str]]] = {"case": {"lines": []}}
    text: str = ""
    keys: dict[str, str] = {}
    dicts: list[dict[str, int | str]] = []
    models: list[Note] = []


def kilobyte(number):
    return f"{number:08}" * 125


CHANGES = {
    "list": lambda number, notes: notes.lines.append(kilobyte(number)),
    "nested": lambda number, notes: notes.nested["case"]["lines"].append(kilobyte(number)),
    "text": lambda number, notes: setattr(notes, "text", notes.text + kilobyte(number)),
    "keys": lambda number, notes: notes.keys.update({str(number): kilobyte(number)}),
    "dicts": lambda number, notes: notes.dicts.append({"number": number, "text": kilobyte(number)}),
    "models": lambda number, notes: notes.models.append(Note(number=number, text=kilobyte(number))),
}


async def updates(shape, url, n, meter):
    """One tool adds 1 kB to the context `n` times."""

    async def note(ctx: Context[Notes]) -> str:
        for number in range(n):
            await ctx.update(partial(CHANGES[shape], number))
        return "ok"

    agent = Agent("writer", model=ScriptedModel([ToolCall("note"), "done"]), tools=[note])
    async with Runtime(store=url) as runtime:
        result = await agent.run("go", runtime=runtime, context=Notes())
    assert result.output == "done"
    assert kilobytes_in(result.context) == n


def kilobytes_in(notes):
    parts = notes.lines, notes.nested["case"]["lines"], notes.keys, notes.dicts, notes.models
    return len(notes.text) // 1000 + sum(map(len, parts))


async def updates_in_calls(url, n, meter):
    """A workflow runs an agent `n` times, whose tool reads the context, takes a step and adds 1 kB."""

    async def note(ctx: Context[Notes]) -> str:
        number = await ctx.step(abs, len(ctx.state.lines))
        await ctx.update(partial(CHANGES["list"], number))
        return "ok"

    agent = Agent("writer", model=ScriptedModel(note_and_answer), tools=[note])

    @workflow
    async def write(ctx: Context[Notes], task: str) -> None:
        for _ in range(n):
            await ctx.run(agent, task)

    async with Runtime(store=url) as runtime:
        result = await write.run("go", runtime=runtime, context=Notes(), budget=UNLIMITED)
    assert kilobytes_in(result.context) == n


def note_and_answer(request):
    return ToolCall("note") if request.messages[-1].role == "user" else "Noted."


async def messages(history, url, n, meter):
    """One conversation, of which the model is sent about 500 tokens."""
    agent = Agent("helper", model=ScriptedModel(lambda _: "An answer of the usual length. " * 10), history=history)
    async with Runtime(store=url) as runtime:
        for number in range(n):
            result = await agent.run(f"message {number}", runtime=runtime, conversation="c")
            assert result.status == "completed"
    assert len(result.messages) == 2 * n


async def messages_with_updates(url, n, meter):
    """One conversation, in which each message also adds 1 kB to the conversation's context."""

    async def note(ctx: Context[Notes]) -> str:
        await ctx.update(partial(CHANGES["list"], len(ctx.messages)))
        return "ok"

    agent = Agent("helper", model=ScriptedModel(note_and_answer), tools=[note], history=LastTokens(500))
    async with Runtime(store=url) as runtime:
        for number in range(n):
            result = await agent.run(f"message {number}", runtime=runtime, conversation="c")
    assert kilobytes_in(result.context) == n


async def refund() -> str:
    return "ok"


async def queued(url, n, meter):
    """Messages queue in conversations whose runs wait for a person, who then approves from another runtime."""
    model = ScriptedModel(lambda request: ToolCall("refund") if request.messages[-1].text == "refund" else "done")
    agent = Agent("helper", model=model, tools=[tool(refund, approval=True)])
    async with Runtime(store=url) as runtime, Runtime(store=url) as desk:
        await runtime.host(agent)
        names = [f"c{number}" for number in range(CONVERSATIONS)]
        firsts = [await agent.run("refund", runtime=runtime, conversation=name) for name in names]
        behind = names * (n // CONVERSATIONS)
        runs = await asyncio.gather(*(agent.start("hello?", runtime=runtime, conversation=name) for name in behind))
        await asyncio.sleep(IDLE)
        for first in firsts:
            await (await Runs(desk).get(first.id)).answer(first.pending[0].id, Approve())
        for run in [*runs, *[await Runs(runtime).get(first.id) for first in firsts]]:
            while (result := await run.wait()).status == "waiting":
                await asyncio.sleep(0.05)
            assert result.output == "done"


async def unfit(url, n, meter):
    """Runs fall due that need a tool which the hosted agent no longer has. The host sweeps past them all, and idles."""
    model = ScriptedModel(lambda _: ToolCall("refund"))
    old = Agent("helper", model=model, tools=[tool(refund, approval=Approval(deadline=0.5))])
    async with Runtime(store=url) as runtime:
        assert [result.status async for _, result in old.map(["go"] * n, runtime=runtime)] == ["waiting"] * n
    await asyncio.sleep(0.5)
    meter.start()  # Making the runs is not the host's cost.
    async with Runtime(store=url) as runtime:
        await runtime.host(Agent("helper", model=model))
        while len(runtime.service(RunManager).misfits) < n:
            await asyncio.sleep(0.05)
        await asyncio.sleep(IDLE)


class Meter:
    def start(self):
        gc.collect()
        tracemalloc.reset_peak()
        self.cpu, self.heap = process_time(), tracemalloc.get_traced_memory()[0]


async def cost(work, n):
    with tempfile.TemporaryDirectory() as folder:
        (meter := Meter()).start()
        await work(f"sqlite:///{folder}/db", n, meter)
        seconds, peak = process_time() - meter.cpu, tracemalloc.get_traced_memory()[1]
        return {"cpu_s": seconds, "disk_mb": folder_size(folder) / 1e6, "memory_mb": (peak - meter.heap) / 1e6}


async def added_cost(work, n):
    least, whole = await cost(work, 1), await cost(work, n)
    return {name: whole[name] - least[name] for name in whole}


async def measure(work, n):
    await cost(work, WARM_UP)
    figures = await added_cost(work, n)
    tracemalloc.start()
    return figures | {"memory_mb": (await added_cost(work, n))["memory_mb"]}


WORK = {
    **{f"updates_{shape}": partial(updates, shape) for shape in CHANGES},
    "messages": partial(messages, LastTokens(500)),
    "messages_summarized": partial(messages, Summarize(500)),
    **{work.__name__: work for work in (updates_in_calls, messages_with_updates, queued, unfit)},
}

if __name__ == "__main__":
    main({name: partial(measure, work) for name, work in WORK.items()})
