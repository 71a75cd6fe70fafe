"""Functions that are stopped at awkward moments: by a shutdown, a failure or the end of a budget."""

import asyncio

from covey import Agent, Budget, Context, CustomAgent, Runtime, WaitEnded, tool, workflow
from covey.testing import ScriptedModel, ToolCall
from support.scripts import events_of
from support.workflows import across_a_question, echo, signal


async def test_a_step_that_fails_during_a_shutdown_keeps_its_retries(sqlite_url):
    began, attempts = asyncio.Event(), []

    @tool(retries=1)
    async def send(ctx: Context) -> str:
        attempts.append(ctx.call_key)
        if len(attempts) > 1:
            return "sent"
        began.set()
        await stopping.wait()
        raise ConnectionError("busy")

    @workflow
    async def flow(ctx) -> str:
        try:
            return await ctx.step(send)
        finally:
            asyncio.get_running_loop().call_later(0.01, stopping.set)

    stopping = asyncio.Event()
    async with Runtime(store=sqlite_url, grace=0) as rt:
        run = await flow.start("go", runtime=rt)
        await began.wait()
    async with Runtime(store=sqlite_url) as rt:
        assert (await flow.resume(run.id, runtime=rt)).output == "sent"


async def test_a_failed_workflow_that_left_a_branch_open_tries_its_step_again(rt):
    errors = [ValueError("down")]

    async def fetch() -> str:
        if errors:
            raise errors.pop()
        return "fetched"

    @workflow
    async def flow(ctx) -> list:
        return await asyncio.gather(ctx.wait_for("go"), ctx.step(fetch))

    failed = await flow.run("go", runtime=rt)
    assert failed.status == "failed"
    assert len(await events_of(rt, failed.id, WaitEnded)) == 1
    await signal(rt, failed.id, "go", 1)
    assert (await flow.resume(failed.id, runtime=rt)).output == [1, "fetched"]


async def test_a_child_that_is_being_started_when_its_parent_stops_goes_on(sqlite_url, monkeypatch):
    @workflow
    async def child(ctx) -> str:
        return "done"

    @workflow
    async def parent(ctx) -> None:
        try:
            await ctx.start(child, "go")
        finally:
            asyncio.get_running_loop().call_later(0.01, stopped.set)

    async def create_slowly(key, team, *args, **options):
        if team == "child":
            creating.set_result(key.id)
            await stopped.wait()
        return await create(key, team, *args, **options)

    creating, stopped = asyncio.get_running_loop().create_future(), asyncio.Event()
    async with Runtime(store=sqlite_url) as rt:
        create = rt.store.leases.create
        monkeypatch.setattr(rt.store.leases, "create", create_slowly)
        run = await parent.start("go", runtime=rt)
        child_id = await creating
        await run.cancel()
        assert (await child.resume(child_id, runtime=rt)).output == "done"


async def test_a_custom_agent_that_unwinds_from_an_exhausted_budget_goes_on_with_a_larger_one(rt):
    reports = []

    async def report(outcome: str) -> None:
        reports.append(outcome)

    async def reply(messages, ctx) -> str:
        outcome = "cut short"
        try:
            outcome = await ctx.run(echo("clerk"), "go")
        finally:
            await ctx.step(report, outcome)
        return outcome

    agent = CustomAgent("desk", reply)
    stopped = await agent.run("go", runtime=rt, budget=Budget(model_calls=0))
    assert stopped.status == "exhausted"
    assert (await agent.resume(stopped.id, runtime=rt, budget=Budget(model_calls=1))).output == "clerk(go)"
    assert reports == ["clerk(go)"]


async def test_a_wait_that_ends_just_before_the_function_would_be_stopped_does_not_stop_it(rt, monkeypatch):
    monkeypatch.setattr("covey.agents.engine._replayer.PATIENCE", 0.2)
    attempts = []

    @tool(idempotent=True)
    async def slow() -> None:
        attempts.append(1)
        await asyncio.sleep(0.3)

    @workflow
    async def inner(ctx) -> None:
        await ctx.wait_for("go")
        await ctx.step(slow)

    @workflow
    async def outer(ctx) -> None:
        await asyncio.gather(ctx.run(inner, "go"))

    run = await outer.start("go", runtime=rt)
    async for event in run:
        if event.type == "wait_started":
            await asyncio.sleep(0.05)
            await run.signal("go")
    assert ((await run.wait()).status, attempts) == ("completed", [1])


async def test_an_error_that_a_tool_raises_as_a_shutdown_unwinds_it_is_not_its_result(sqlite_url):
    entered, stays = asyncio.Event(), [60, 0]

    @tool(idempotent=True)
    async def look_up(ctx: Context) -> str:
        try:
            entered.set()
            await asyncio.sleep(stays.pop(0))
            return "found"
        finally:
            await ctx.step(str, "closed")

    def respond(request):
        return request.messages[-1].text if request.messages[-1].role == "tool" else ToolCall("look_up")

    agent = Agent("clerk", model=ScriptedModel(respond), tools=[look_up])
    async with Runtime(store=sqlite_url, grace=0) as rt:
        run = await agent.start("go", runtime=rt)
        await entered.wait()
    async with Runtime(store=sqlite_url) as rt:
        assert (await agent.resume(run.id, runtime=rt)).output == "found"


async def test_a_branch_reads_the_same_context_on_a_replay_in_which_it_starts_first(rt):
    seen = []

    @workflow
    async def flow(ctx) -> None:
        async def write() -> None:
            await ctx.update(lambda state: state.update(count=1))

        async def read() -> None:
            seen.append(ctx.state["count"])

        await asyncio.gather(*(branch() for branch in [write, read][:: -1 if seen else 1]))  # as `as_completed` may
        await ctx.ask("Go on?")

    assert (await across_a_question(flow, rt, context={"count": 0})).status == "completed"
    assert set(seen) == {0}
