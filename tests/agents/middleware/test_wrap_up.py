"""An agent can know what budget it has left, and answer before that runs out."""

from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import create_model

from covey import (
    Agent,
    Budget,
    BudgetNotice,
    Compaction,
    Context,
    Middleware,
    ModelError,
    Price,
    Remote,
    Runtime,
    WebSearch,
    WrapUp,
    tool,
    workflow,
)
from covey.testing import Reply
from support.clusters import nats_server, nodes  # noqa: F401
from support.long_work import approved, call, confirm, playing, results
from support.scripts import Listener, assert_valid

PRICE = Price(input=3, output=15)


def tireless(size=200, at_once=1, cost=None, name="a", tools=None, **options):
    """It searches for as long as it has tools."""

    def search(task: str) -> str:
        return "x" * size

    def respond(request):
        return Reply(calls=[call(request.tools[0].name, task="go")] * at_once) if request.tools else "What I found."

    options = {"middleware": [WrapUp()], "max_tokens": 200} | options
    return Agent(name, model=Listener(respond, price=PRICE), tools=tools or [tool(search, cost=cost)], **options)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    limit=st.one_of(
        st.builds(Budget, usd=st.decimals("0.02", "0.5", places=2)),
        st.builds(Budget, tokens=st.integers(4000, 60_000)),
        st.builds(Budget, model_calls=st.integers(1, 9)),
        st.builds(Budget, tool_calls=st.integers(0, 9)),
    ),
    size=st.sampled_from([200, 3000, 50_000]),
    at_once=st.integers(1, 4),
    cost=st.sampled_from([None, "0.003", "0.2"]),
)
async def test_whatever_runs_out_the_agent_answers_within_it(limit, size, at_once, cost):
    result = await (agent := tireless(size, at_once, cost)).run("Find out.", budget=limit)
    assert result.output == "What I found."
    assert all(getattr(result.usage, name) <= most for name, most in limit.given.items())
    assert "Find out." in [each.text for each in agent.model.heard[-1]]
    assert_valid(agent.model.heard[-1])


async def test_it_works_until_the_budget_is_nearly_gone_and_without_it_ends_with_nothing():
    assert (await tireless().run("go", budget=Budget(model_calls=9))).usage.tool_calls == 8
    assert (await tireless().run("go", budget=Budget(usd=1))).usage.usd > Decimal("0.7")
    assert (await tireless(middleware=[]).run("go", budget=Budget(usd=1))).status == "exhausted"


async def test_a_sub_agent_cannot_spend_what_was_kept_for_the_answer():
    greedy = tireless(name="greedy", middleware=[])
    result = await tireless(tools=[greedy.as_tool()]).run("go", budget=Budget(model_calls=10))
    assert result.output == "What I found." and "Too little budget is left" in results(result)[0]


async def test_it_answers_when_time_is_short_and_under_a_named_budget():
    assert (await tireless().run("go", budget=Budget(seconds=20))).usage.model_calls == 1
    assert (await tireless(budget=Budget(seconds=20)).run("go")).usage.model_calls == 1
    async with Runtime() as runtime:
        result = await tireless().run("go", runtime=runtime, budget=Budget(name="acme", model_calls=4))
    assert (result.output, result.usage.model_calls) == ("What I found.", 4)


async def test_what_was_kept_back_still_is_after_a_wait():
    dear = tool(confirm, cost="0.099")
    agent = Agent("a", model=playing(call("confirm"), price=PRICE), tools=[dear], middleware=[WrapUp()], max_tokens=200)
    async with Runtime() as runtime:
        result = await approved(agent, runtime, await agent.run("go", runtime=runtime, budget=Budget(usd="0.1")))
    assert result.status == "completed" and results(result) == ["Too little budget is left for this call (usd)."]


@pytest.mark.parametrize("is_remote", [False, True])
async def test_each_result_tells_what_is_left_of_the_tightest_budget_less_what_is_kept_back(is_remote, nodes):  # noqa: F811
    owner, worker = await nodes.add(), await nodes.add()
    agent = tireless(size=1, middleware=[BudgetNotice(), WrapUp()], budget=Budget(model_calls=3))
    await worker.host(agent)
    budget = Budget(model_calls=9, tool_calls=5, tokens=None, seconds=None)
    result = await (Remote("a") if is_remote else agent).run("go", runtime=owner, budget=budget)
    assert results(result) == [f"x\n[Budget left: {1 - n} model calls, {4 - n} tool calls]" for n in range(2)]


async def test_a_replayed_workflow_sees_the_budget_that_it_saw_before():
    @workflow
    async def job(ctx: Context, task: str) -> int:
        left = await ctx.budget_left()
        await ctx.run(tireless(), task, budget=Budget(model_calls=2))
        await ctx.step(confirm)
        return left["model_calls"]

    async with Runtime() as runtime:
        waiting = await job.run("go", runtime=runtime, budget=Budget(model_calls=7))
        assert (await approved(job, runtime, waiting)).output == 7


async def test_an_agent_searches_the_web_while_it_can_and_keeps_back_only_a_call_without_search():
    model = Listener(lambda each: Reply("More.", paused=True) if each.search else "What I found.", price=PRICE)
    agent = Agent("a", model=model, tools=[WebSearch(1, cost=1)], middleware=[WrapUp()], max_tokens=200)
    assert (await agent.run("go", budget=Budget(usd="1.5", model_calls=4))).usage.model_calls == 4
    assert (await agent.run("go", budget=Budget(usd="0.5"))).output == "What I found." and len(model.heard) == 5


async def test_it_only_tightens_a_tool_budget_that_other_middleware_has_set():
    class Cap(Middleware):
        async def before_model(self, ctx, call):
            return replace(call, tool_budget=Budget(usd="0.025"))

    agent = tireless(at_once=9, cost="0.01", middleware=[Cap(), WrapUp()])
    assert (await agent.run("go", budget=Budget(usd=5, model_calls=2))).usage.tool_calls == 2


async def test_a_tool_budget_holds_though_its_middleware_is_gone_when_the_run_resumes():
    options = {
        "model": playing(call("confirm"), price=PRICE),
        "tools": [tool(confirm, cost="0.099")],
        "max_tokens": 200,
    }
    async with Runtime() as runtime:
        waiting = await Agent("a", middleware=[WrapUp()], **options).run(
            "go", runtime=runtime, budget=Budget(usd="0.1")
        )
        assert "Too little budget" in results(await approved(Agent("a", **options), runtime, waiting))[0]


@pytest.mark.parametrize("usd", ["0.05", "0.12", "0.3"])
async def test_it_allows_for_a_dearer_fallback_a_dearer_summary_and_a_large_output_schema(usd):
    down = Listener(lambda request: ModelError("Down.", billed=False), price=Price(input="0.1", output="0.1"))
    dear = tireless().model
    summary = Compaction(2000, model=Listener(lambda request: "So far.", price=Price(input=30, output=150)))
    fields = {f"field_{number}_{'x' * 40}": (int, 0) for number in range(60)}
    typed = Listener(lambda each: call("search", task="go") if each.tools else "{}", price=PRICE)
    for agent in (
        Agent("a", model=[down, dear], tools=tireless().tools, middleware=[WrapUp()], max_tokens=200),
        tireless(middleware=[summary, WrapUp()]),
        Agent(
            "a",
            model=typed,
            output=create_model("Big", **fields),
            tools=tireless().tools,
            middleware=[WrapUp()],
            max_tokens=200,
        ),
    ):
        assert (await agent.run("go", budget=Budget(usd=usd))).status == "completed"


@pytest.mark.parametrize("limit", ["turns", "agents"])
async def test_a_sub_agent_too_many_is_an_error_for_the_model(limit):
    agent = tireless(tools=[Agent("helper", model=playing()).as_tool()])
    result = await agent.run("go", budget=Budget(model_calls=12, **{limit: 3}))
    assert result.output == "What I found." and f"({limit})" in results(result)[-1]
