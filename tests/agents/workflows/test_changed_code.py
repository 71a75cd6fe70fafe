"""A record is never given to a different step."""

import asyncio
import logging
from dataclasses import replace
from itertools import count

import pytest
from pydantic import BaseModel, create_model

from covey import Agent, Context, CustomAgent, DefinitionChanged, Runs, ToolCall, tool, workflow
from covey.runtime._events import Decided
from covey.runtime._run_record import RunKey
from support.scripts import calls_then_reports, events_of
from support.workflows import across_a_question, answer_all, echo, signal

effects = []
writer = echo("writer", effects)


def charge(amount: int) -> int:
    effects.append(amount)
    return amount


def refund(amount: int) -> int:
    effects.append(-amount)
    return amount


@pytest.fixture(autouse=True)
def no_effects_yet():
    effects.clear()


async def original(ctx):
    await ctx.step(charge, 5)
    await ctx.run(writer, "receipt")
    return await ctx.wait_for("shipped")


async def another_input(ctx):
    await ctx.step(charge, 900)
    await ctx.run(writer, "receipt")


async def another_function(ctx):
    await ctx.step(refund, 5)


async def another_task(ctx):
    await ctx.step(charge, 5)
    await ctx.run(writer, "complaint")


async def a_step_inserted(ctx):
    await ctx.step(charge, 1)
    await original(ctx)


async def a_step_removed(ctx):
    await ctx.run(writer, "receipt")
    await ctx.wait_for("shipped")


async def an_early_return(ctx):
    return await ctx.step(charge, 5)


async def an_early_error(ctx):
    raise KeyError("a bug in the new code")


async def a_new_branch_in_place_of_one(ctx):
    await asyncio.gather(ctx.step(charge, 5), ctx.step(refund, 1))


async def swallowing_it(ctx):
    try:
        await ctx.step(charge, 900)
    except BaseException:
        await ctx.step(refund, 900)


EDITS = [
    *(another_input, another_function, another_task, a_step_inserted, a_step_removed),
    *(an_early_return, an_early_error, a_new_branch_in_place_of_one, swallowing_it),
]


@pytest.mark.parametrize("edit", EDITS)
async def test_an_edited_workflow_is_refused_and_changes_nothing(rt, edit):
    old, new = workflow(original, name="order"), workflow(edit, name="order")
    await old.run("", runtime=rt, run_id="r")
    await signal(rt, "r", "shipped", "today")
    before = await events_of(rt, "r")
    with pytest.raises(DefinitionChanged, match=r'"order" has changed.*Before, it made ctx\.'):
        await new.resume("r", runtime=rt)
    assert await events_of(rt, "r") == before
    assert [run.status for run in await Runs(rt).list()] == ["waiting"]
    assert ((await old.resume("r", runtime=rt)).output, effects) == ("today", [5, "receipt"])


async def test_an_edited_workflow_behind_a_tool_leaves_its_run_waiting(rt):
    def agent(function):
        flow = workflow(function, name="order")
        return Agent("agent", model=calls_then_reports(ToolCall("order", {"task": ""})), tools=[flow.as_tool()])

    await agent(original).run("go", runtime=rt, run_id="r")
    with pytest.raises(DefinitionChanged):
        await agent(another_input).resume("r", runtime=rt)
    await signal(rt, "r", "shipped", "today")
    assert ((await agent(original).resume("r", runtime=rt)).output, effects) == ("today", [5, "receipt"])


async def test_steps_may_be_added_after_the_last_recorded_one(rt):
    async def longer(ctx):
        await original(ctx)
        return await ctx.step(refund, 5)

    await workflow(original, name="order").run("", runtime=rt, run_id="r")
    await signal(rt, "r", "shipped")
    assert (await workflow(longer, name="order").resume("r", runtime=rt)).output == 5


async def test_a_key_identifies_a_call_whose_input_changes_even_if_it_is_added_later(rt):
    numbers, keys = count(1), {}

    @workflow
    async def varying(ctx) -> list:
        first = await ctx.step(charge, 7, **keys)
        number = next(numbers)
        return [first, await ctx.run(writer, f"no. {number}", key="w"), await ctx.ask(f"{number}?", key="q")]

    waiting = await varying.run("", runtime=rt)
    keys["key"] = "charge"
    assert (await answer_all(varying, rt, waiting)).output == [7, "writer(no. 1)", "yes"]
    assert effects == [7, "no. 1"]


async def test_an_input_may_gain_a_field_with_a_default_and_its_sets_may_change_order(rt):
    class Old(BaseModel):
        tags: set[int]

    inputs = [Old(tags={0, 8}), create_model("New", __base__=Old, gift=(bool, False))(tags={8, 0})]

    @workflow
    async def tagging(ctx):
        await ctx.step(effects.append, inputs[len(effects)])
        return await ctx.ask("Done?")

    assert ((await across_a_question(tagging, rt)).output, len(effects)) == ("yes", 1)


async def test_a_custom_agents_task_may_vary_and_keeps_its_result_with_a_warning(rt, caplog):
    texts = iter(["the weather is fine", "storms expected, stay in"])

    async def reply(messages, ctx):
        return [await ctx.run(writer, next(texts)), await ctx.ask("Send it?")]

    with caplog.at_level(logging.WARNING):
        result = await across_a_question(CustomAgent("reporter", reply), rt)
    assert (result.output, effects) == (["writer(the weather is fine)", "yes"], ["the weather is fine"])
    assert "a task varies" in caplog.text


async def test_branches_whose_tasks_have_the_time_in_them_keep_their_own_results(rt):
    times, seen = count(), []

    async def reply(messages, ctx):
        async def chain(name):
            return await ctx.run(writer, f"{await ctx.run(writer, f'{name} at {next(times)}')} at {next(times)}")

        seen.append(await asyncio.gather(*map(chain, ("alice", "bob", "carol"))))
        return await ctx.ask("Confirm?")

    await across_a_question(CustomAgent("refunds", reply), rt)
    assert seen[0] == seen[1] and len(effects) == 6


async def test_a_question_with_the_time_in_it_is_asked_once_more_and_then_ends(rt):
    times = count()

    @tool(idempotent=True)
    async def confirm(ctx: Context) -> str:
        return await ctx.ask(f"It is {next(times)} o'clock. Go on?") + await ctx.ask("Sure?")

    agent = Agent("agent", model=calls_then_reports(ToolCall("confirm")), tools=[confirm])
    result, asked = await agent.run("go", runtime=rt), []
    while result.pending:
        asked += [question.prompt for question in result.pending]
        result = await answer_all(agent, rt, result, str(len(asked)))
    assert (asked, result.output) == (["It is 0 o'clock. Go on?", "It is 1 o'clock. Go on?", "Sure?"], "23")


async def test_an_edited_custom_agent_gets_neither_another_tasks_result_nor_another_questions_answer(rt):
    async def old(messages, ctx):
        return [await ctx.run(writer, "quote"), await ctx.ask("Want our newsletter?")]

    async def new(messages, ctx):
        return [await ctx.run(writer, "fraud check"), await ctx.ask("Charge $900?"), await ctx.run(writer, "quote")]

    edited = CustomAgent("shop", new)
    result = await answer_all(edited, rt, await CustomAgent("shop", old).run("go", runtime=rt))
    assert [question.prompt for question in result.pending] == ["Charge $900?"]
    assert (await answer_all(edited, rt, result, "no")).output == ["writer(fraud check)", "no", "writer(quote)"]
    assert effects == ["quote", "fraud check"]


async def test_a_step_of_a_custom_agent_whose_input_differs_is_refused(rt):
    amounts = count(5)

    async def reply(messages, ctx):
        await ctx.step(charge, next(amounts))
        await ctx.wait_for("shipped")

    agent = CustomAgent("shop", reply)
    await agent.run("go", runtime=rt, run_id="r")
    with pytest.raises(DefinitionChanged, match=r'"amount":5.*"amount":6'):
        await agent.resume("r", runtime=rt)
    assert effects == [5]


async def store_in_format_1(rt, started, *events):
    events = [
        replace(event, run_id="old", seq=seq) for seq, event in enumerate([replace(started, format=1), *events], 1)
    ]
    lease = await rt.store.leases.create(RunKey("", "old"), "old", {}, events, "a node", 1)
    await rt.store.leases.release(lease, [], "waiting", {})


async def test_a_journal_of_format_1_resumes_by_position_with_what_it_had_seen(rt):
    times = count()

    async def failing(messages, ctx):
        effects.append("tried")
        raise ValueError("down")

    async def reply(messages, ctx):
        seen = [ctx.state["n"], await ctx.run(writer, f"at {next(times)}")]
        await ctx.update(lambda state: state.update(n=1))
        with pytest.raises(ValueError, match="down"):
            await ctx.run(CustomAgent("failing", failing), "go")
        return [*seen, await ctx.ask(f"At {next(times)}?"), await ctx.ask("Sure?")]

    agent = CustomAgent("old", reply)
    await agent.run("go", runtime=rt, run_id="r", context={"n": 0})
    error = {"type": "ValueError", "message": "down", "fields": {}}
    seen = Decided(agent="old", path="old/reply/seen/0", value={"state/0": {"n": 0}, "reply/run/1": error})
    started, *steps, ended = [event for event in await events_of(rt, "r") if event.type != "checkpoint"]
    await store_in_format_1(rt, started, *steps, seen, ended)

    second = await agent.resume("old", runtime=rt, answers={ended.pending[0].id: "yes"})
    assert (await answer_all(agent, rt, second, "sure")).output == [0, "writer(at 0)", "yes", "sure"]
    assert effects == ["at 0", "tried"]


async def test_answers_of_format_1_go_to_branches_in_the_order_in_which_that_release_took_them(rt):
    """It returned a recorded answer without yielding, so one branch took all its answers before the next began."""

    def asking(together):
        async def reply(messages, ctx):
            async def twice(name):
                return [await ctx.ask(f"{name} {number}") for number in (1, 2)]

            branches = map(twice, ["ann", "bob"])
            answers = await asyncio.gather(*branches) if together else [await each for each in branches]
            return [*answers, await ctx.ask("last")]

        return CustomAgent("old", reply)

    def echo_until_last(question):
        return None if question.prompt == "last" else question.prompt

    await asking(False).run("go", runtime=rt, run_id="r", on_question=echo_until_last)
    started, *steps, ended = [event for event in await events_of(rt, "r") if event.type != "checkpoint"]
    await store_in_format_1(rt, started, *steps, ended)
    result = await asking(True).resume("old", runtime=rt, answers={ended.pending[0].id: "yes"})
    assert result.output == [["ann 1", "ann 2"], ["bob 1", "bob 2"], "yes"]
