"""An answer that raised has no effect, and one that was stored does not raise."""

import asyncio

import pytest

from covey import (
    Agent,
    Approve,
    Budget,
    Context,
    CustomAgent,
    DefinitionChanged,
    DefinitionError,
    Human,
    Parallel,
    Pipeline,
    RunConflict,
    Runs,
    Runtime,
    Swarm,
    ToolCall,
    tool,
    workflow,
)
from support.scripts import calls_then_reports, events_of, says
from support.workflows import answer_all


@pytest.fixture
async def rt(store_url):
    async with Runtime(store=store_url) as runtime:
        yield runtime


def swarm(name):
    refund = tool(lambda: "paid", name="refund", approval=True)
    return Swarm([Agent(name, model=calls_then_reports(ToolCall("refund")), tools=[refund])], name="team")


def asking(prompt):
    @workflow(name="asker")
    async def asker(ctx: Context) -> str:
        return await ctx.ask(prompt)

    return Pipeline([asker], name="team")


@pytest.mark.parametrize("through", ["resume", "host"])
@pytest.mark.parametrize(
    ("old", "new", "answer"),
    [(swarm("refunds"), swarm("returns"), Approve()), (asking("A newsletter?"), asking("Charge $900?"), "yes")],
)
async def test_an_answer_that_changed_code_refuses_is_not_stored(rt, old, new, answer, through):
    waiting = await old.run("go", runtime=rt)
    await rt.host(new)
    run, (question,) = await Runs(rt).get(waiting.id), waiting.pending
    with pytest.raises(DefinitionChanged):
        await (answer_all(new, rt, waiting, answer) if through == "resume" else run.answer(question.id, answer))
    assert (await old.resume(waiting.id, runtime=rt)).pending == waiting.pending


async def test_answers_that_are_given_together_are_stored_together_or_not_at_all(rt):
    team = Parallel([Human("a"), Human("b")])
    waiting = await team.run("go", runtime=rt)
    first, second = (question.id for question in waiting.pending)
    await (await Runs(rt).get(waiting.id)).answer(second, "no")
    with pytest.raises(RunConflict, match="already answered"):
        await team.resume(waiting.id, runtime=rt, answers={first: "yes", second: "yes"}, message="Hurry.")
    with pytest.raises(DefinitionError):
        await team.resume(waiting.id, runtime=rt, answers={first: "yes"}, message=object())
    assert [question.id for question in (await team.resume(waiting.id, runtime=rt)).pending] == [first]
    done = await team.resume(waiting.id, runtime=rt, answers={first: "maybe", second: "no"})
    assert (done.status, [each for each in done.messages if "Hurry" in each.text]) == ("completed", [])


async def test_an_answer_that_comes_with_a_budget_for_a_run_that_has_an_owner_is_not_stored(rt):
    release = asyncio.Event()

    async def work(messages, ctx):
        await release.wait()

    team = Parallel([Human("a"), CustomAgent("b", work)])
    run = await team.start("go", runtime=rt)
    async for event in run:
        if question := getattr(event, "question", None):
            break
    with pytest.raises(RunConflict, match="has an owner"):
        await team.resume(run.id, runtime=rt, answers={question.id: "yes"}, budget=Budget(usd=1))
    release.set()
    assert (await run.wait()).pending == [question]


async def test_once_something_is_stored_failing_to_go_on_here_is_logged(rt, caplog):
    waiting = await asking("Go on?").run("go", runtime=rt)
    await rt.host(Pipeline([says("other", "hi")], name="team"))
    run = await Runs(rt).get(waiting.id)
    await run.signal("early", 1)
    await run.say("Hurry.")
    assert "what was sent to it is stored" in caplog.text
    assert "Hurry." in [message.text for message in (await answer_all(asking("Go on?"), rt, waiting)).messages]


async def test_a_change_that_shows_only_after_the_answer_is_stored_leaves_the_run_waiting(rt):
    def agent(amount):
        async def reply(messages, ctx):
            await ctx.step(abs, amount)
            return await ctx.ask("Go on?")

        return CustomAgent("a", reply)

    waiting = await agent(1).run("go", runtime=rt)
    assert (await answer_all(agent(2), rt, waiting)).status == "waiting"
    assert (await agent(1).resume(waiting.id, runtime=rt)).output == "yes"


@pytest.mark.parametrize(("by", "text"), [(42, "42"), (None, "")])
async def test_whoever_answers_signals_or_cancels_is_stored_as_text(rt, by, text):
    @workflow
    async def order(ctx: Context) -> None:
        await ctx.ask("Go on?")
        await ctx.wait_for("paid")
        await ctx.wait_for("never")

    waiting = await order.run("go", runtime=rt)
    run = await Runs(rt).get(waiting.id)
    await run.signal("paid", by=by)
    await order.resume(run.id, runtime=rt, answers={waiting.pending[0].id: "yes"}, by=by)
    await run.cancel(by=by)
    assert [event.by for event in await events_of(rt, run.id) if hasattr(event, "by")] == [text, text]
    assert str((await run.wait()).error).endswith("by 42." if by else "cancelled.")
