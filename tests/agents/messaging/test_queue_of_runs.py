"""Queued runs wait in the store for a host that has room."""

import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest

from covey import (
    Agent,
    BacklogFull,
    Backlogs,
    Budget,
    Budgets,
    Context,
    DefinitionError,
    Guards,
    Remote,
    RunInterrupted,
    Runs,
    Runtime,
    workflow,
)
from covey.agents.runs import _enqueue
from covey.testing import ScriptedModel
from support.mail import recorder, runs_end
from support.troubled import until


class Turnstile:
    """An agent whose runs each stay at work until they are let through."""

    def __init__(self):
        self.begun, self.at_work, self.most, self._gate = [], 0, 0, asyncio.Semaphore(0)
        self.agent = workflow(self._work, name="work")

    async def _work(self, ctx: Context, task: str) -> str:
        if task == "wait":
            await ctx.wait_for("go")
        return await ctx.step(self._step, task, key="step")

    async def _step(self, task: str) -> str:
        self.begun.append(task)
        self.at_work += 1
        self.most = max(self.most, self.at_work)
        try:
            await self._gate.acquire()
        finally:
            self.at_work -= 1
        return task

    def let_through(self, count):
        for _ in range(count):
            self._gate.release()

    async def has_begun(self, count):
        await until(lambda: len(self.begun) >= count)


async def test_a_queued_run_is_listed_and_followed_and_gets_its_hosts_deps(store_url):
    @workflow
    async def greet(ctx: Context, name: str) -> str:
        return f"{ctx.deps} {name}"

    async with Runtime(store=store_url) as runtime:
        run = await greet.enqueue("Ann", runtime=runtime, run_id="r", scope="acme")
        assert [each.id for each in await Runs(runtime).list(status="queued", scope="acme")] == ["r"]
        assert [(each.team, each.scope, each.queued) for each in await Backlogs(runtime).runs()] == [
            ("greet", "acme", 1)
        ]
        events = run.events()
        assert (await anext(events)).type == "run_started"
        await runtime.host(greet, deps="Hello")
        assert [event.type async for event in events][-1] == "run_ended"
        assert (run.result.output, await Backlogs(runtime).runs()) == ("Hello Ann", [])


async def test_a_host_takes_only_what_it_has_room_for_by_priority_and_leaves_the_rest_to_others(shared_store_url):
    first, second = Turnstile(), Turnstile()
    async with Runtime(store=shared_store_url) as one, Runtime(store=shared_store_url) as two:
        for n in range(8):
            await first.agent.enqueue(str(n), runtime=one, priority=n)
        await one.host(first.agent, concurrency=3)
        await first.has_begun(3)
        await two.host(second.agent, concurrency=2)
        await second.has_begun(2)
        assert (sorted(first.begun), sorted(second.begun)) == (list("567"), list("34"))
        assert (await Backlogs(one).runs())[0].queued == 3
        first.let_through(8), second.let_through(8)
        await runs_end(one, 8)
    assert (first.most, second.most) == (3, 2)


async def test_concurrency_covers_runs_that_are_started_or_resumed_here_and_those_go_before_the_queue(store_url):
    turnstile = Turnstile()
    async with Runtime(store=store_url) as runtime:
        await runtime.host(agent := turnstile.agent, concurrency=1)
        await agent.run("wait", runtime=runtime, run_id="waiting")
        for task in ("first", "last"):
            await agent.enqueue(task, runtime=runtime)
        await turnstile.has_begun(1)
        await agent.start("direct", runtime=runtime)
        await (await Runs(runtime).get("waiting")).signal("go")
        turnstile.let_through(4)
        await turnstile.has_begun(4)
    assert (turnstile.begun, turnstile.most) == (["first", "direct", "wait", "last"], 1)


async def test_a_run_that_was_answered_elsewhere_is_not_starved_by_a_long_queue(sqlite_url):
    turnstile = Turnstile()
    async with Runtime(store=sqlite_url) as runtime, Runtime(store=sqlite_url) as desk:
        await turnstile.agent.run("wait", runtime=desk, run_id="waiting")
        for n in range(30):
            await turnstile.agent.enqueue(str(n), runtime=desk)
        await runtime.host(turnstile.agent, concurrency=1)
        await turnstile.has_begun(1)
        await (await Runs(desk).get("waiting")).signal("go")
        turnstile.let_through(31)
        await turnstile.has_begun(31)
    assert turnstile.begun.index("wait") < 20


async def test_a_run_that_a_tool_waits_for_does_not_wait_for_that_tools_slot():
    @workflow
    async def recurse(ctx: Context, depth: int) -> int:
        async def deeper() -> int:
            return (await recurse.run(str(depth - 1), runtime=ctx.runtime, run_id=f"level {depth}")).output

        return depth and 1 + await ctx.step(deeper)

    async with Runtime() as runtime:
        await runtime.host(recurse, concurrency=1)
        assert (await (await recurse.enqueue("2", runtime=runtime)).wait()).output == 2


async def test_a_delayed_run_starts_late_and_the_delay_is_not_charged_to_its_seconds(store_url):
    async with Runtime(store=store_url) as runtime:
        await runtime.host(desk := recorder())
        run = await desk.enqueue("late", runtime=runtime, delay=timedelta(seconds=0.6), budget=Budget(seconds=0.5))
        started, taken, *_ = [event async for event in run]
    assert (run.result.output, taken.time - started.time >= 0.55, taken.seconds) == ("late", True, 0)


async def test_a_tenant_with_ten_thousand_queued_runs_delays_anothers_by_at_most_one_round(shared_store_url):
    turnstile, workers, room = Turnstile(), 3, 4
    async with Runtime(store=shared_store_url) as client:
        await asyncio.gather(
            *(turnstile.agent.enqueue("big", runtime=client, scope="big", priority=9) for _ in range(10_000))
        )
        hosts = [await Runtime(store=shared_store_url, grace=0).__aenter__() for _ in range(workers)]
        try:
            for host in hosts:
                await host.host(turnstile.agent, concurrency=room)
            await turnstile.has_begun(workers * room)
            await turnstile.agent.enqueue("small", runtime=client, scope="small")
            turnstile.let_through(workers * room)
            await turnstile.has_begun(2 * workers * room)
            assert "small" in turnstile.begun[: 2 * workers * room]
        finally:
            turnstile.let_through(10**3)
            await asyncio.gather(*(host.__aexit__() for host in hosts))


async def test_a_draining_worker_takes_no_more_and_one_that_closes_hands_its_runs_back(shared_store_url):
    old, desk = Turnstile(), Turnstile()
    async with Runtime(store=shared_store_url) as runtime:
        runs = [await old.agent.enqueue(str(n), runtime=runtime) for n in range(6)]
        async with Runtime(store=shared_store_url, grace=5) as worker:
            await worker.host(old.agent, concurrency=2)
            await old.has_begun(2)
            await worker.drain()
            old.let_through(6)
            await runs_end(runtime, 2)
        assert (old.begun, (await Backlogs(runtime).runs())[0].queued) in ((["0", "1"], 4), (["1", "0"], 4))
        desk.let_through(4)
        await runtime.host(desk.agent)
        assert [(await run.wait()).output for run in runs] == list("012345")


async def test_many_callers_that_wait_for_queued_runs_share_their_questions_to_the_store(sqlite_url):
    desk, asked = recorder(), []
    async with Runtime(store=sqlite_url, grace=0) as runtime:
        runs = await asyncio.gather(*(desk.enqueue("hi", runtime=runtime) for _ in range(500)))
        waits = [asyncio.create_task(run.wait()) for run in runs]
        await asyncio.sleep(0)
        await until(lambda: not runtime.store.link.queued)
        runtime.store.link.on_wait = asked.append
        await asyncio.sleep(0.6)
        assert len(asked) < 30
    assert {type(error) for error in await asyncio.gather(*waits, return_exceptions=True)} == {RunInterrupted}


async def test_what_is_said_to_a_queued_run_is_read_when_it_starts(store_url):
    desk = recorder()
    async with Runtime(store=store_url) as runtime:
        await (run := await desk.enqueue("one", runtime=runtime)).say("two")
        await runtime.host(desk)
        assert ((result := await run.wait()).output, result.usage.model_calls) == ("one two", 1)


async def test_a_queued_run_waits_for_a_host_of_its_own_version(sqlite_url):
    old, new = recorder(version="1"), recorder(version="2")
    async with Runtime(store=sqlite_url) as runtime:
        run = await old.enqueue("old", runtime=runtime)
        await runtime.host(new)
        await (await new.enqueue("new", runtime=runtime)).wait()
        assert [run.status for run in await Runs(runtime).list()] == ["completed", "queued"]
        await runtime.host(old)
        assert (await run.wait()).output == "old"


async def test_a_named_budget_holds_for_queued_runs_and_those_that_it_stopped_can_all_be_retried(store_url):
    desk, budget = recorder(), Budget(name="daily", model_calls=2)
    async with Runtime(store=store_url) as runtime:
        await runtime.host(desk)
        runs = [await runtime.ref(desk, "ann", budget=budget).tell(word) for word in "abcd"]
        assert [(await run.wait()).status for run in runs] == ["completed"] * 2 + ["exhausted"] * 2
        await Budgets(runtime).set(Budget(name="daily", model_calls=4))
        for run in runs[2:]:
            await run.retry()
            await run.wait()
        said = [each.text for each in await Runs(runtime).messages("ann")]
    assert said[:7] == ["a", "a", "b", "a b", "c", "d", "a b c"]
    assert runs[3].result.output == "a b c d"


async def test_a_budget_that_the_hosts_model_cannot_keep_fails_the_run_before_any_call():
    agent = Agent("desk", model=ScriptedModel(lambda request: 1 / 0, price=None))
    async with Runtime() as runtime:
        try:
            await agent.run("hi", runtime=runtime, budget=Budget(usd=1))
        except DefinitionError as error:
            refusal = str(error)
        await runtime.host(agent)
        assert str((await (await agent.enqueue("hi", runtime=runtime, budget=Budget(usd=1))).wait()).error) == refusal


async def test_a_full_queue_refuses_the_caller(store_url, monkeypatch):
    async def small(*arguments):
        return replace(await original(*arguments), backlog=1)

    original, desk = _enqueue.queued_run, recorder()
    monkeypatch.setattr(_enqueue, "queued_run", small)
    async with Runtime(store=store_url) as runtime:
        await desk.enqueue("one", runtime=runtime, scope="acme")
        with pytest.raises(BacklogFull, match='"desk" has 1 queued runs of scope "acme"'):
            await desk.enqueue("two", runtime=runtime, scope="acme")


@pytest.mark.parametrize(
    ("member", "options", "error", "words"),
    [
        (recorder(), {"deps": 1}, TypeError, "its host"),
        (recorder(), {"prioriti": 1}, TypeError, 'Did you mean "priority"'),
        (recorder(), {"priority": "high"}, DefinitionError, "whole number"),
        (recorder(), {"delay": float("nan")}, DefinitionError, "seconds or a timedelta"),
        (recorder(), {"runtime": None}, DefinitionError, "runtime="),
        (Remote("desk", guards=Guards(input=[print])), {}, DefinitionError, "would not apply"),
    ],
)
async def test_a_run_that_cannot_be_queued_is_refused_with_its_cause(member, options, error, words):
    async with Runtime() as runtime:
        with pytest.raises(error, match=words):
            await member.enqueue("hi", **{"runtime": runtime, **options})
        with pytest.raises(DefinitionError, match="concurrency is a whole number"):
            await runtime.host(recorder(), concurrency=0)
        assert await Runs(runtime).list() == []
