"""Middleware extends an agent, and can neither get round a budget nor make a replay differ."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from itertools import count

import pytest

from covey import (
    Agent,
    Approve,
    Budget,
    Context,
    DefinitionError,
    Guards,
    Handoff,
    Message,
    Middleware,
    ModelError,
    Runs,
    Runtime,
    Swarm,
    TextDelta,
    ToolCall,
    ToolError,
    Toolset,
    tool,
)
from covey.testing import ScriptedModel
from support.scripts import Listener, assert_valid, calls_then_reports, events_of, says

CARD = "4242-4242"


def middleware(**methods):
    """An instance of a subclass with these methods, which take no `self`."""
    return type("Made", (Middleware,), {name: staticmethod(method) for name, method in methods.items()})()


def lookup(customer: str) -> str:
    return f"{customer} pays with {CARD}"


LOOKUP = ToolCall("lookup", {"customer": "ann"})


class Redact(Middleware):
    async def wrap_model(self, ctx, call, proceed):
        reply = await proceed(call)
        return replace(reply, text=reply.text.replace(CARD, "[card]"))

    async def wrap_tool(self, ctx, call, proceed):
        return (await proceed(call)).replace(CARD, "[card]")


async def test_it_brings_tools_and_instructions_and_changes_only_what_the_model_is_sent():
    class Billing(Middleware):
        async def tools(self):
            return [lookup]

        async def instructions(self, ctx):
            return f"You work for {ctx.scope}."

        async def before_model(self, ctx, call):
            return replace(call, messages=[each for each in call.messages if each.role != "tool"])

    agent = Agent("a", model=Listener([LOOKUP, "ok"]), instructions="Be brief.", middleware=[Billing()])
    result = await agent.run("go", scope="acme")
    assert_valid(sent := agent.model.heard[-1])
    assert (sent[0].text, sent[-1].text) == ("Be brief.\n\nYou work for acme.", "The result was left out.")
    assert result.messages[-2].text == f"ann pays with {CARD}"


async def test_the_first_in_the_list_is_the_outermost_and_those_among_the_tools_come_last():
    def tagging(tag):
        async def wrap_tool(ctx, call, proceed):
            return f"{tag}({await proceed(call)})"

        async def wrap_model(ctx, call, proceed):
            return replace(reply := await proceed(call), text=reply.text + tag)

        return middleware(wrap_tool=wrap_tool, wrap_model=wrap_model)

    tools = [tool(lambda: "x", name="get"), tagging("c")]
    agent = Agent("a", model=calls_then_reports(ToolCall("get")), tools=tools, middleware=[tagging("a"), tagging("b")])
    assert (await agent.run("go")).output == "a(b(c(x)))cba"


async def test_what_is_redacted_is_not_streamed_and_a_tools_raw_result_is_not_stored(store_url):
    agent = Agent("a", model=ScriptedModel([LOOKUP, f"It is {CARD}."]), tools=[lookup], middleware=[Redact()])
    async with Runtime(store=store_url) as runtime:
        async with agent.stream("go", runtime=runtime) as run:
            streamed = [event.text async for event in run if isinstance(event, TextDelta)]
        stored = await (await Runs(runtime).get(run.id)).wait()
        events = await events_of(runtime, run.id)
    assert streamed == [stored.output] == ["It is [card]."]
    assert [each.text for each in stored.messages[2:]] == ["ann pays with [card]", "It is [card]."]
    assert [event.type for event in events if CARD in repr(event)] == ["model_finished"]


async def test_every_use_of_proceed_is_inside_the_budget():
    async def wrap_model(ctx, call, proceed):
        return max(await asyncio.gather(*(proceed(call) for _ in range(10))), key=lambda reply: len(reply.text))

    agent = Agent("a", model=Listener(lambda _: "words"), middleware=[middleware(wrap_model=wrap_model)])
    result = await agent.run("go", budget=Budget(model_calls=3))
    assert (result.status, len(agent.model.heard), result.usage.model_calls) == ("exhausted", 3, 3)


async def test_it_can_fall_back_on_another_model_or_answer_with_none():
    async def wrap_model(ctx, call, proceed):
        if call.messages[-1].role == "user":
            return Message("assistant", calls=(LOOKUP,))
        try:
            return await proceed(call)
        except ModelError:
            return await proceed(replace(call, model=ScriptedModel(["from the spare"])))

    model = ScriptedModel([ModelError("down", billed=False)])
    result = await Agent("a", model=model, tools=[lookup], middleware=[middleware(wrap_model=wrap_model)]).run("go")
    assert_valid(result.messages)
    assert (result.output, result.usage.model_calls, result.usage.tool_calls) == ("from the spare", 1, 1)


@pytest.mark.parametrize("is_removed", [False, True])
async def test_a_resumed_run_keeps_what_middleware_made_of_finished_calls(shared_store_url, is_removed):
    numbers = count()

    async def wrap_model(ctx, call, proceed):
        return replace(await proceed(call), text=f"reply {next(numbers)}")

    async def wrap_tool(ctx, call, proceed):
        return f"result {next(numbers)}"

    layers, tools = [middleware(wrap_model=wrap_model, wrap_tool=wrap_tool)], [lookup]
    async with Runtime(store=shared_store_url) as runtime:
        agent = Agent("a", model=ScriptedModel([LOOKUP, ModelError("down")]), tools=tools, middleware=layers)
        failed = await agent.run("go", runtime=runtime)
    async with Runtime(store=shared_store_url) as runtime:
        agent = Agent("a", model=ScriptedModel(["plain"]), tools=tools, middleware=[] if is_removed else layers)
        result = await agent.resume(failed.id, runtime=runtime)
    assert [each.text for each in result.messages] == [
        "go",
        "reply 0",
        "result 1",
        "plain" if is_removed else "reply 2",
    ]


async def test_it_can_wait_for_a_person_without_paying_again_or_losing_a_message(shared_store_url):
    async def wrap_model(ctx, call, proceed):
        reply = await proceed(call)
        return replace(reply, text=await ctx.ask(f"Edit: {reply.text}")) if reply.text == "draft" else reply

    agent = Agent("a", model=Listener(["draft", "noted"]), middleware=[middleware(wrap_model=wrap_model)])
    async with Runtime(store=shared_store_url) as runtime:
        waiting = await agent.run("go", runtime=runtime)
        await (await Runs(runtime).get(waiting.id)).say("One more thing")
        result = await agent.resume(waiting.id, runtime=runtime, answers={waiting.pending[0].id: "edited"})
    assert [each.text for each in result.messages] == ["go", "edited", "One more thing", "noted"]
    assert result.usage.model_calls == 2


async def test_it_sees_a_tools_whole_value_or_its_error_and_may_change_the_arguments():
    def read(size: int) -> str:
        if not size:
            raise KeyError(CARD)
        return "x" * size

    async def wrap_tool(ctx, call, proceed):
        try:
            return len(await proceed(replace(call, arguments={"size": call.arguments["size"] * 1000})))
        except KeyError:
            raise ToolError("Not found.") from None

    model = calls_then_reports(ToolCall("read", {"size": 200}), ToolCall("read", {"size": 0}))
    result = await Agent("a", model=model, tools=[read], middleware=[middleware(wrap_tool=wrap_tool)]).run("go")
    assert result.output == "200000 | Not found."


@pytest.mark.parametrize(("times", "status", "usd"), [(0, "completed", "0"), (1, "completed", "1"), (2, "failed", "1")])
async def test_a_paid_tool_runs_at_most_once_for_its_reservation(times, status, usd):
    async def wrap_tool(ctx, call, proceed):
        return [await proceed(call) for _ in range(times)]

    made = []
    paid, layer = tool(lambda: made.append(1), name="buy", cost=1), middleware(wrap_tool=wrap_tool)
    result = await Agent("a", model=calls_then_reports(ToolCall("buy")), tools=[paid], middleware=[layer]).run("go")
    assert (result.status, result.usage.usd, len(made)) == (status, Decimal(usd), int(usd))


@pytest.mark.parametrize(("has_run", "usd"), [(True, "0.1"), (False, "0")])
@pytest.mark.parametrize("outcome", [ToolError("It is down."), ValueError(), "a fallback"])
async def test_a_paid_tool_is_charged_by_how_it_ended_whatever_middleware_makes_of_that(has_run, outcome, usd):
    @tool(cost=0.1)
    async def buy(ctx: Context) -> None:
        await ctx.spend(usd=0.01)
        raise ConnectionError

    async def wrap_tool(ctx, call, proceed):
        with suppress(ConnectionError):
            await proceed(call) if has_run else None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    layers = [middleware(wrap_tool=wrap_tool)]
    result = await Agent("a", model=calls_then_reports(ToolCall("buy")), tools=[buy], middleware=layers).run("go")
    assert result.usage.usd == Decimal(usd)


@pytest.mark.parametrize(
    ("approval", "guards"),
    [(True, None), (lambda customer: customer == "bob", None), (False, Guards(tool=[lambda ctx, call: True]))],
)
async def test_it_cannot_change_arguments_that_have_been_judged(approval, guards):
    async def wrap_tool(ctx, call, proceed):
        call.arguments["customer"] = "bob"
        return await proceed(call)

    tools, layers = [tool(lookup, approval=approval)], [middleware(wrap_tool=wrap_tool)]
    agent = Agent("a", model=calls_then_reports(LOOKUP), tools=tools, middleware=layers, guards=guards)
    result = await agent.run("go", on_question=lambda question: Approve())
    assert "had judged them" in str(result.error)


async def test_a_handoff_outlasts_middleware_that_rewrites_results():
    tools = [tool(lambda: Handoff("b", f"About {CARD}"), name="pass_on")]
    first = Agent("a", model=ScriptedModel([ToolCall("pass_on")]), tools=tools, middleware=[Redact()])
    result = await Swarm([first, says("b", "Hello.")]).run("go")
    assert [each.text for each in result.messages[-2:]] == ["About [card]", "Hello."]


async def test_a_toolset_that_takes_the_context_is_asked_before_each_call_and_an_older_one_once():
    asked = []

    class Older(Toolset):
        async def tools(self):
            asked.append("older")
            return [tool(lambda: "in", name="log_in")]

    class AfterLogin(Toolset):
        async def tools_for(self, ctx: Context):
            asked.append("newer")
            return [lookup] if any(each.name == "log_in" for each in ctx.messages) else []

    model = ScriptedModel([LOOKUP, ToolCall("log_in"), LOOKUP, "ok"])
    result = await Agent("a", model=model, tools=[Older(), AfterLogin()]).run("go")
    assert [each.is_error for each in result.messages if each.role == "tool"] == [True, False, False]
    assert asked == ["older", *["newer"] * 4]


@pytest.mark.parametrize("method", ["before_model", "wrap_model"])
async def test_a_method_that_forgets_to_return_is_named(method):
    async def forgetful(*arguments):
        pass

    result = await Agent("a", model=ScriptedModel(["ok"]), middleware=[middleware(**{method: forgetful})]).run("go")
    assert f"Made.{method} must return" in str(result.error)


def test_a_class_in_place_of_an_instance_is_refused():
    with pytest.raises(DefinitionError, match="instances of Middleware"):
        Agent("a", middleware=[Redact])
