"""A tool's cost is reserved before it runs, like that of a model call."""

import asyncio
from decimal import Decimal

import pytest

from covey import (
    Agent,
    Budget,
    Budgets,
    Context,
    DefinitionError,
    Price,
    Runtime,
    ToolCall,
    ToolError,
    tool,
    workflow,
)
from covey.testing import Reply, ScriptedModel, make_context

FREE = Price(input=0, output=0)


def caller(paid, calls=1):
    """An agent whose model costs nothing, and calls the tool so many times in one reply."""
    return Agent(
        "a", model=ScriptedModel([Reply(calls=[ToolCall(paid.name)] * calls), "done"], price=FREE), tools=[paid]
    )


@pytest.fixture(params=["own", "named"])
def dollars(request):
    return lambda usd: Budget(usd=usd, name="tenant" if request.param == "named" else None)


async def test_a_call_that_the_budget_cannot_pay_for_is_never_made(store_url, dollars):
    made = []
    async with Runtime(store=store_url) as runtime:
        agent = caller(tool(lambda: made.append(1), name="search", cost=0.01), 20)
        result = await agent.run("go", runtime=runtime, budget=dollars(0.055))
    assert (result.status, result.error.limit, len(made), result.usage.usd) == ("exhausted", "usd", 5, Decimal("0.05"))


async def test_what_a_call_did_not_spend_goes_to_those_that_wait(store_url, dollars):
    @tool(cost=0.01)
    async def search(ctx: Context) -> str:
        await ctx.spend(usd=0.001)
        await asyncio.sleep(0)
        await ctx.spend(usd="0.001")
        return "found"

    async with Runtime(store=store_url) as runtime:
        result = await caller(search, 10).run("go", runtime=runtime, budget=dollars(0.03))
        balance = await Budgets(runtime).get("tenant")
    assert (result.status, result.usage.by_agent["a"].usd) == ("completed", Decimal("0.02"))
    assert balance is None or (balance.spent.usd, balance.reserved.usd) == (Decimal("0.02"), 0)


@pytest.mark.parametrize(
    ("ending", "charged"),
    [(None, "0.002"), (ToolError("Nothing found."), "0.002"), (ConnectionError(), "0.01"), ("hang", "0.01")],
)
async def test_a_report_counts_only_if_the_tool_came_to_its_own_end(ending, charged):
    @tool(cost=0.01, timeout=0.05)
    async def search(ctx: Context) -> None:
        await ctx.spend(usd=0.002)
        if ending == "hang":
            await asyncio.Event().wait()
        if ending:
            raise ending

    assert (await caller(search).run("go")).usage.usd == Decimal(charged)


async def test_a_sync_tool_that_passes_its_cost_is_charged_in_full_and_logged(caplog):
    @tool(cost=0.01)
    def search(ctx: Context) -> None:
        ctx.spend(usd=0.03)

    assert (await caller(search).run("go")).usage.usd == Decimal("0.03")
    assert "spent more than its cost" in caplog.text


async def test_each_attempt_at_a_step_is_paid_for():
    failures = [ConnectionError()]

    @tool(cost=0.01, retries=1)
    async def search() -> str:
        if failures:
            raise failures.pop()
        return "found"

    @workflow
    async def research(ctx: Context, task: str) -> str:
        return await ctx.step(search)

    result = await research.run("go")
    assert (result.output, result.usage.usd) == ("found", Decimal("0.02"))


async def test_a_tool_that_starts_again_after_a_wait_pays_again_and_a_finished_one_does_not(store_url):
    @tool(cost=0.01, idempotent=True)
    async def search(ctx: Context) -> str:
        return await ctx.ask("Which one?")

    agent = caller(search)
    async with Runtime(store=store_url) as runtime:
        waiting = await agent.run("go", runtime=runtime)
        await agent.resume(waiting.id, runtime=runtime, answers={waiting.pending[0].id: "this"})
        result = await agent.resume(waiting.id, runtime=runtime)
    assert (result.status, result.usage.usd, result.usage.tool_calls) == ("completed", Decimal("0.02"), 1)


async def test_a_step_inside_a_paid_tool_does_not_wait_for_that_tools_own_reservation(dollars):
    @tool(cost=0.01)
    async def outer(ctx: Context) -> None:
        await ctx.step(tool(lambda: None, name="inner", cost=0.01))

    async with Runtime() as runtime, asyncio.timeout(20):
        result = await caller(outer).run("go", runtime=runtime, budget=dollars(0.015))
    assert (result.status, result.usage.usd) == ("exhausted", Decimal("0.01"))


async def test_a_paid_tool_can_be_tried_alone():
    @tool(cost=0.01)
    async def search(ctx: Context) -> str:
        await ctx.spend(usd=0.004)
        return "found"

    async with make_context() as ctx:
        assert await search(ctx) == "found"


async def test_a_tool_with_no_cost_cannot_report_one():
    async def search(ctx: Context) -> None:
        await ctx.spend(usd=1)

    with pytest.raises(DefinitionError, match=r"tool\(cost="):
        _ = (await caller(tool(search)).run("go")).output


@pytest.mark.parametrize("cost", [-1, float("nan"), float("inf"), "$1", "1,50", True, 10**7])
def test_a_cost_is_a_number_of_dollars(cost):
    with pytest.raises(DefinitionError, match='cost of tool "search" is a number of dollars'):
        tool(lambda: None, name="search", cost=cost)
