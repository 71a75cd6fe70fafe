"""Ordinary asyncio and anyio code comes the same way on a replay."""

import asyncio
from itertools import count

import anyio
import pytest

from covey import Agent, Context, CustomAgent, Runtime, tool, workflow
from covey.testing import ToolCall
from support.scripts import calls_then_reports
from support.workflows import across_a_question, answer_all, echo, signal


async def with_gather(jobs):
    return await asyncio.gather(*jobs)


async def with_task_group(jobs):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(job) for job in jobs]
    return [task.result() for task in tasks]


async def with_anyio(jobs):
    results = {}

    async def keep(index, job):
        results[index] = await job

    async with anyio.create_task_group() as group:
        for index, job in enumerate(jobs):
            group.start_soon(keep, index, job)
    return [results[index] for index in sorted(results)]


async def with_as_completed(jobs):
    return [await each for each in asyncio.as_completed(jobs)]


async def with_a_semaphore(jobs):
    room = asyncio.Semaphore(2)

    async def limited(job):
        async with room:
            return await job

    return await asyncio.gather(*map(limited, jobs))


def as_workflow(body):
    @workflow
    async def flow(ctx):
        return await body(ctx)

    return flow


def as_custom_agent(body):
    async def reply(messages, ctx):
        return await body(ctx)

    return CustomAgent("flow", reply)


def as_tool(body):
    @tool(idempotent=True)
    async def flow(ctx: Context) -> str:
        return await body(ctx)

    return Agent("agent", model=calls_then_reports(ToolCall("flow")), tools=[flow])


KINDS = [as_workflow, as_custom_agent, as_tool]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("together", [with_gather, with_task_group, with_anyio, with_as_completed, with_a_semaphore])
async def test_each_branch_gets_its_own_results_in_the_same_order(rt, kind, together):
    tickets, seen, heard = count(), [], []
    pricer = echo("price", heard)

    async def pick(sku: str) -> str:
        await asyncio.sleep({"a": 0.03, "b": 0.01, "c": 0.02}[sku])
        return sku.upper()

    async def body(ctx):
        async def line(sku):
            ticket = await ctx.record(tickets.__next__)
            return sku, ticket, await ctx.run(pricer, await ctx.step(pick, sku))

        seen.append(await together([line(sku) for sku in "abc"]))
        return await ctx.ask("Confirm?")

    assert (await across_a_question(kind(body), rt)).output == "yes"
    assert seen[0] == seen[1] and sorted(heard) == ["A", "B", "C"]
    assert sorted((sku, price) for sku, _, price in seen[1]) == [(sku, f"price({sku.upper()})") for sku in "abc"]


@pytest.mark.parametrize("kind", KINDS)
async def test_branches_that_reach_the_same_call_in_another_order_keep_their_own_values(rt, kind):
    tickets, seen = count(), []

    async def body(ctx):
        async def line(place):
            await asyncio.sleep(0.01 * (place if seen else 3 - place))
            return await ctx.record(tickets.__next__)

        seen.append(await asyncio.gather(*map(line, range(3))))
        return await ctx.ask("Confirm?")

    await across_a_question(kind(body), rt)
    assert seen[0] == seen[1] == seen[-1] == [2, 1, 0]


@pytest.mark.parametrize("cancel", [True, False])
async def test_a_race_has_the_same_winner_and_no_runner_starts_again(rt, cancel):
    started, winners = [], []

    @tool(idempotent=True)
    async def runner(name: str, seconds: float) -> str:
        started.append(name)
        await asyncio.sleep(seconds)
        return name

    @workflow
    async def race(ctx):
        tasks = [asyncio.create_task(ctx.step(runner, *each)) for each in (("slow", 0.1), ("quick", 0.01))]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        winners.append([task.result() for task in done])
        for task in pending:
            task.cancel() if cancel else await task
        await ctx.ask("Agreed?")

    assert (await across_a_question(race, rt)).status == "completed"
    assert (winners, started) == ([["quick"]] * 3, ["slow", "quick"])  # checking the answer replays it too


async def with_timeout(job):
    async with asyncio.timeout(0.1):
        return await job


async def with_fail_after(job):
    with anyio.fail_after(0.1):
        return await job


@pytest.mark.parametrize("limited", [with_timeout, with_fail_after, lambda job: asyncio.wait_for(job, 0.1)])
async def test_a_timeout_that_fired_fires_again_and_one_that_did_not_does_not(rt, limited):
    started, seen = [], []

    @tool(idempotent=True)
    async def fetch(seconds: float) -> str:
        started.append(seconds)
        await asyncio.sleep(seconds)
        return "fetched"

    @workflow
    async def impatient(ctx):
        for seconds in (60, 0):
            try:
                seen.append(await limited(ctx.step(fetch, seconds)))
            except TimeoutError:
                seen.append("late")
        await ctx.ask("Go on?")

    assert (await across_a_question(impatient, rt)).status == "completed"
    assert (seen, started) == (["late", "fetched"] * 3, [60, 0])


async def test_a_cancelled_step_that_is_not_idempotent_finishes_before_the_run_does(rt):
    log, go_on = [], asyncio.Event()

    async def charge() -> None:
        await go_on.wait()
        log.append("charged")

    @workflow
    async def impatient(ctx):
        with anyio.move_on_after(0.01):
            await ctx.step(charge)
        log.append("went on")
        go_on.set()

    assert (await impatient.run("", runtime=rt)).status == "completed"
    assert log == ["went on", "charged"]


async def gathering_errors(jobs):
    return await asyncio.gather(*jobs, return_exceptions=True)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("together", [with_gather, gathering_errors, with_task_group, with_anyio])
async def test_a_wait_is_invisible_and_stops_the_run_only_when_every_branch_waits(rt, kind, together):
    log = []

    async def work(what: str) -> None:
        await asyncio.sleep(0.08)
        log.append(what)

    async def body(ctx):
        async def busy():
            await ctx.step(work, "first")
            await ctx.step(work, "second")

        try:
            return str(await together([ctx.ask("Ready?"), busy()]))
        except Exception:
            log.append("caught")
        finally:
            await ctx.step(work, "tidied")

    waiting = await (member := kind(body)).run("go", runtime=rt)
    assert (len(waiting.pending), log) == (1, ["first", "second"])
    assert (await answer_all(member, rt, waiting)).output == "['yes', None]"
    assert log == ["first", "second", "tidied"]


async def test_a_branch_that_is_between_calls_is_given_time_to_make_its_next():
    log = []

    @workflow
    async def notify(ctx):
        async def later():
            await asyncio.sleep(0.2)
            await ctx.step(log.append, "notified", key="notify")

        await asyncio.gather(ctx.ask("Approve?"), later())

    async with Runtime() as runtime:
        assert (await notify.run("", runtime=runtime)).status == "waiting"
    assert log == ["notified"]


async def test_code_that_swallows_everything_still_waits_and_does_nothing(rt):
    log = []

    @workflow
    async def stubborn(ctx):
        for call in (ctx.ask("Sure?"), ctx.step(log.append, "charged")):
            try:
                await call
            except BaseException:
                continue
        return "done"

    waiting = await stubborn.run("", runtime=rt)
    assert (waiting.status, log) == ("waiting", [])
    assert ((await answer_all(stubborn, rt, waiting)).output, log) == ("done", ["charged"])


async def test_a_sync_tool_is_unwound_by_a_wait_and_replays_its_steps(rt):
    log = []

    @tool(idempotent=True)
    def collect(ctx: Context) -> str:
        ctx.step(log.append, "billed")
        ctx.emit("billed")
        try:
            return ctx.wait_for("paid", str)
        except Exception:
            log.append("caught")

    agent = Agent("agent", model=calls_then_reports(ToolCall("collect")), tools=[collect])
    waiting = await agent.run("go", runtime=rt)
    await signal(rt, waiting.id, "paid", "in full")
    assert ((await agent.resume(waiting.id, runtime=rt)).output, log) == ("in full", ["billed"])


async def test_a_shutdown_runs_no_step_of_a_finally_block(sqlite_url):
    log, entered, stays = [], asyncio.Event(), [60, 0]

    @tool(idempotent=True)
    async def work() -> None:
        entered.set()
        await asyncio.sleep(stays.pop(0))

    @workflow
    async def careful(ctx):
        try:
            await ctx.step(work)
        finally:
            await ctx.step(log.append, "released")

    async with Runtime(store=sqlite_url, grace=0) as runtime:
        await careful.start("", runtime=runtime, run_id="r")
        await entered.wait()
    assert log == []
    async with Runtime(store=sqlite_url) as runtime:
        assert ((await careful.resume("r", runtime=runtime)).status, log) == ("completed", ["released"])


async def test_the_context_reads_on_a_replay_as_it_did(rt):
    seen = []

    @workflow
    async def counting(ctx):
        async def add(name):
            return await ctx.update(lambda state: state.update({name: len(state)}))

        seen.append([ctx.state, await add("a"), await asyncio.gather(add("b"), add("c")), ctx.state, await add("d")])
        await ctx.ask("Done?")

    result = await across_a_question(counting, rt, context={"start": 0})
    assert seen[0] == seen[1] and seen[1][1] == {"start": 0, "a": 1}
    assert result.context == {"start": 0, "a": 1, "b": 2, "c": 3, "d": 4}


async def test_a_thousand_branches_replay(rt):
    calls = []

    @workflow
    async def wide(ctx) -> int:
        squares = await asyncio.gather(*(ctx.step(square, n) for n in range(1000)))
        await ctx.ask("Done?")
        return sum(n * each for n, each in enumerate(squares))

    async def square(n: int) -> int:
        calls.append(n)
        return n * n

    assert (await across_a_question(wide, rt)).output == sum(n**3 for n in range(1000))
    assert len(calls) == 1000
