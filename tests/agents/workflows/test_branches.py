"""A replay tells a function's tasks apart, whatever starts them and whatever they wait for."""

import asyncio
from functools import partial
from itertools import count

import pytest

from covey import Agent, Budget, Context, DefinitionChanged, ToolCall, tool, workflow
from support.scripts import calls_then_reports
from support.workflows import across_a_question, answer_all, signal

NAMES = ["ann", "bob", "cy", "di"]


def in_changing_order(executions):
    """As `as_completed` starts bare coroutines: in another order each time."""
    return NAMES[::-1] if executions else NAMES


@pytest.mark.parametrize("style", ["wrapper", "keyword", "starred", "closure", "partial", "lambda"])
async def test_equal_calls_stay_with_their_branches_when_those_start_in_another_order(rt, style):
    numbers, seen = count(), []

    def number(name=None):
        return next(numbers)

    @workflow
    async def flow(ctx):
        async def wrapper(inner):
            return await inner

        async def by_keyword(*, name):
            return await ctx.step(number)

        async def starred(*names):
            return await ctx.step(number)

        def closure(name):
            async def inner():
                return name and await ctx.step(number)

            return inner()

        start = {
            "wrapper": lambda name: wrapper(starred(name)),
            "keyword": lambda name: by_keyword(name=name),
            "starred": starred,
            "closure": closure,
            "partial": lambda name: ctx.step(partial(number, name)),
            "lambda": lambda name: ctx.step(lambda: number(name)),
        }[style]
        tasks = {name: asyncio.create_task(start(name)) for name in in_changing_order(seen)}
        seen.append({name: await task for name, task in tasks.items()})
        await ctx.ask("Send them?")

    await across_a_question(flow, rt)
    assert seen[0] == seen[-1] and next(numbers) == 4


async def test_a_variable_that_branches_close_over_may_differ_on_a_replay(rt, monkeypatch):
    numbers, times, seen = count(), count(), []

    @workflow
    async def flow(ctx):
        began = next(times)

        async def bill(name):
            return began >= 0 and await ctx.record(numbers.__next__)

        names = in_changing_order(seen)
        seen.append(dict(zip(names, await asyncio.gather(*map(bill, names)), strict=True)))
        await ctx.ask("Send them?")

    waiting = await flow.run("", runtime=rt)
    monkeypatch.setattr("covey.agents.engine._replayer.PATIENCE", 3600)
    await answer_all(flow, rt, waiting)
    assert seen[0] == seen[-1] == {"ann": 0, "bob": 1, "cy": 2, "di": 3}


def paying_in_turn(names, paid):
    async def pay(name: str) -> str:
        paid.append(name)
        return name.upper()

    @workflow(name="flow")
    async def flow(ctx):
        permit = asyncio.Semaphore(1)

        async def limited(call):
            async with permit:
                return await call

        tasks = [asyncio.create_task(limited(ctx.step(pay, name))) for name in names]
        receipts = [await ctx.step(str.lower, await each) for each in asyncio.as_completed(tasks)]
        await ctx.ask("Right?")
        return sorted(receipts)

    return flow


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
@pytest.mark.parametrize("calls", [8, 3], ids=["finished", "half way"])
async def test_tasks_that_share_a_semaphore_may_start_in_another_order(rt, calls):
    paid = []
    result = await paying_in_turn(NAMES, paid).run("", runtime=rt, budget=Budget(tool_calls=calls))
    if result.status == "exhausted":
        flow = paying_in_turn(["di", "bob", "cy", "ann"], paid)
        result = await flow.resume(result.id, runtime=rt, budget=Budget(tool_calls=8))
    assert (await answer_all(paying_in_turn(NAMES[::-1], paid), rt, result)).output == NAMES
    assert sorted(paid) == NAMES


async def test_a_failed_step_is_tried_again_though_it_let_another_task_past_the_semaphore(rt):
    paid, down = [], {"bob"}

    async def pay(name: str) -> str:
        await asyncio.sleep(0.01)
        if name in down:
            raise ConnectionError
        paid.append(name)
        return name

    @workflow
    async def flow(ctx):
        permit = asyncio.Semaphore(1)

        async def limited(name):
            async with permit:
                return await ctx.step(pay, name)

        receipts = await asyncio.gather(*map(limited, NAMES))
        await ctx.ask("Right?")
        return receipts

    failed = await flow.run("", runtime=rt)
    down.clear()
    assert (await answer_all(flow, rt, await flow.resume(failed.id, runtime=rt))).output == NAMES
    assert sorted(paid) == NAMES


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_another_input_behind_a_semaphore_is_not_taken_for_another_order(rt):
    paid = []
    waiting = await paying_in_turn(NAMES, paid).run("", runtime=rt)
    with pytest.raises(DefinitionChanged):
        await paying_in_turn(["eve", *NAMES[1:]], paid).resume(waiting.id, runtime=rt)
    assert paid == NAMES


async def test_a_timeout_that_did_not_fire_does_not_while_a_replay_waits_for_one_that_did(rt):
    seen, quote_timed_out = [], asyncio.Event()

    @tool(idempotent=True)
    async def work(name: str) -> str:
        await {"reserve": partial(asyncio.sleep, 0.9), "charge": quote_timed_out.wait, "quote": asyncio.Future}[name]()
        return "done"

    @workflow
    async def flow(ctx):
        async def within(seconds, name):
            try:
                async with asyncio.timeout(seconds):
                    return await ctx.step(work, name)
            except TimeoutError:
                quote_timed_out.set()
                return "late"

        async def order():
            await ctx.step(work, "reserve")
            return await within(0.9, "charge")

        seen.append(await asyncio.gather(order(), within(1, "quote")))
        await ctx.wait_for("go")

    waiting = await flow.run("", runtime=rt)
    await signal(rt, waiting.id, "go")
    assert (await flow.resume(waiting.id, runtime=rt)).status == "completed"
    assert seen == [["done", "late"]] * 2


async def test_a_task_that_has_made_no_call_yet_is_given_time_and_a_lone_wait_is_not(rt, monkeypatch):
    monkeypatch.setattr("covey.agents.engine._replayer.PATIENCE", 3600)
    sent = []

    @workflow
    async def flow(ctx):
        async def invoice():
            await asyncio.sleep(0.02)
            await ctx.step(sent.append, "invoice")

        async with asyncio.TaskGroup() as group:
            group.create_task(invoice())
            await ctx.wait_for("paid")

    assert (await flow.run("", runtime=rt)).status == "waiting" and sent == ["invoice"]


async def test_a_tools_timeout_does_not_run_out_while_all_its_branches_wait(rt, monkeypatch):
    monkeypatch.setattr("covey.agents.engine._replayer.PATIENCE", 3600)

    @tool(idempotent=True, timeout=0.5)
    async def confirm(ctx: Context) -> str:
        return str(await asyncio.gather(ctx.ask("Name?"), ctx.ask("Address?")))

    agent = Agent("agent", model=calls_then_reports(ToolCall("confirm")), tools=[confirm])
    assert len((await agent.run("go", runtime=rt)).pending) == 2


async def test_a_signal_is_seen_while_a_callback_has_a_question(rt):
    asked = asyncio.Event()

    async def undecided(question):
        asked.set()
        await asyncio.Future()

    @workflow
    async def flow(ctx):
        tasks = [asyncio.create_task(call) for call in (ctx.ask("Sure?"), ctx.wait_for("withdrawn"))]
        (first,), _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        return first.result()

    run = await flow.start("", runtime=rt, on_question=undecided)
    await asked.wait()
    await run.signal("withdrawn", "by phone")
    assert (await run.wait()).output == "by phone"
