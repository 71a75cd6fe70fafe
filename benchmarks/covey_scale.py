"""How Covey alone behaves at size. Each check returns its figures under the words that the report prints."""

import asyncio
import gc
import tempfile
from time import perf_counter, process_time

import covey_actors
import covey_agents
from common import TEXT, Ping, folder_size, main, memory
from covey_agents import LONG, handoff_run, script, scripted, specialist_turn, talkers

from covey import Agent, Approve, Budget, Runtime, tool
from covey.testing import ScriptedModel, ToolCall


async def level(work, n, things):
    """Resident memory a tenth of the way through `work(i)`, when all bounded caches are full, and at the end."""
    for i in range(n // 10):
        await work(i)
    early = memory()
    for i in range(n // 10, n):
        await work(i)
    return {f"MB after {n // 10:,} {things}": early / 1e6, f"MB after {n:,} {things}": memory() / 1e6}


async def actors(n=1_000_000):
    figures = await covey_actors.idle(n)
    return {f"MB for {n:,} idle actors": figures["bytes_each"] * n / 1e6, "µs to spawn one": figures["spawn_us"]}


async def messages(n=1_000_000):
    async with Runtime() as runtime:
        echo = await runtime.spawn(covey_actors.Echo)
        figures = await level(lambda i: (echo.tell if i % 4 else echo.ask)(Ping(i, TEXT)), n, "messages")
        await covey_actors.seen.reach(n)
    return figures


async def runs(n=100_000):
    async with Runtime() as runtime:
        run = handoff_run(runtime)
        figures = await level(lambda _: run(), n, "runs")
    script.check(n)
    return figures


async def concurrent(n):
    figures = await covey_agents.concurrent(n)
    return {
        f"s for {n:,} runs at once": figures["wall_s"],
        "s of CPU": figures["cpu_s"],
        "MB added": figures["added_mb"],
    }


async def in_step(n, collector_threshold=None):
    """No model call returns until all `n` runs are in one. In `concurrent`, some runs end before others have begun."""
    if collector_threshold:
        gc.set_threshold(collector_threshold)
    gates = [asyncio.Event() for _ in range(script.calls_per_run)]

    async def respond(request):
        gate = gates[script.model_calls // n]
        await script.model_call()
        if script.model_calls % n == 0:
            gate.set()
        await gate.wait()
        return specialist_turn(request) if request.messages[0].text == "Help." else ToolCall("transfer_to_specialist")

    async with Runtime() as runtime:
        await handoff_run(runtime)()
        script.model_calls = script.tool_calls = 0
        run, before, start = handoff_run(runtime, ScriptedModel(respond)), memory(), process_time()
        answers = await asyncio.gather(*(run() for _ in range(n)))
        cpu = process_time() - start
    assert answers == ["done"] * n
    script.check(n)
    return {f"s of CPU for {n:,} runs in step": cpu, "MB added": (memory("VmHWM") - before) / 1e6}


async def chat(turns=10_000):
    figures = await covey_agents.chat(turns)
    return {"ms a turn at turn 100": figures["ms_at_100"], f"ms a turn at turn {turns:,}": figures["ms_at_end"]}


async def journal(steps):
    """A chat runs out of budget one turn short of its end, and another runtime replays it and takes that turn."""
    team = talkers(steps + 1)
    with tempfile.TemporaryDirectory() as folder:
        async with Runtime(store=f"sqlite:///{folder}/db") as runtime:
            budget = Budget(turns=None, tokens=None, model_calls=steps)
            assert (await team.run(TEXT, runtime=runtime, budget=budget, run_id="1")).status == "exhausted"
        size = folder_size(folder)
        async with Runtime(store=f"sqlite:///{folder}/db") as runtime:
            start = perf_counter()
            result = await team.resume("1", runtime=runtime, budget=LONG)
            elapsed = perf_counter() - start
    assert (result.status, script.model_calls) == ("completed", steps + 1)
    return {f"MB on disk for {steps:,} steps": size / 1e6, "ms to resume": elapsed * 1e3}


async def waiting(n=10_000):
    model = scripted(specialist_turn)
    agent = Agent("specialist", model=model, tools=[tool(approval=True)(covey_agents.lookup)])

    async def park(i):
        assert (await agent.run(TEXT, runtime=runtime, run_id=str(i))).status == "waiting"

    with tempfile.TemporaryDirectory() as folder:
        async with Runtime(store=f"sqlite:///{folder}/db") as runtime:
            figures = await level(park, n, "waiting runs on SQLite")
            [question] = (await agent.resume("0", runtime=runtime)).pending
            assert (await agent.resume("0", runtime=runtime, answers={question.id: Approve()})).output == "done"
    return figures


async def mapped(n=100_000):
    agent, finished = Agent("worker", model=scripted(lambda _: "done")), 0
    async with Runtime() as runtime:
        before, start = memory(), perf_counter()
        async for _, result in agent.map((f"item {i}" for i in range(n)), runtime=runtime):
            finished += result.output == "done"
        elapsed = perf_counter() - start
    assert finished == script.model_calls == n
    return {f"s to map {n:,} items": elapsed, "MB added": (memory("VmHWM") - before) / 1e6}


if __name__ == "__main__":
    main(globals())
