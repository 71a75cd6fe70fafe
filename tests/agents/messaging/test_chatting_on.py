"""A conversation can go on while one of its runs waits, and its history stays valid."""

import asyncio

import pytest
from pydantic import BaseModel

from covey import (
    Agent,
    AnthropicModel,
    Approve,
    Block,
    Context,
    ConversationBusy,
    Guards,
    OpenAIModel,
    OpenAIResponsesModel,
    Parallel,
    Pipeline,
    Reject,
    Runs,
    Runtime,
    ToolCall,
    tool,
    workflow,
)
from covey.agents.runs import _driver
from covey.agents.runs._conversation import Conversation
from covey.agents.runs._late_messages import NOT_YET
from covey.testing import Reply, ScriptedModel
from support.providers import Provider
from support.scripts import assert_valid, says
from support.troubled import until


class Account(BaseModel):
    actions: list[str] = []


async def note(ctx: Context[Account], what: str) -> str:
    await ctx.update(lambda account: account.actions.append(what))
    return f"noted {what}"


@tool(approval=True)
async def refund(ctx: Context[Account], what: str) -> str:
    await note(ctx, what)
    return f"refunded {what}"


def respond(request):
    """A task such as `note:a refund:b` makes those calls at once."""
    assert_valid(request.messages)
    if (last := request.messages[-1]).role == "tool":
        return "done"
    calls = [ToolCall(word.split(":")[0], {"what": word.split(":")[1]}) for word in last.text.split() if ":" in word]
    return Reply(calls=calls) if calls else "hello"


desk = Agent("desk", model=ScriptedModel(respond), tools=[note, refund])


async def history(runtime):
    assert_valid(messages := await Runs(runtime).messages("ann"))
    assert len(ids := [call.id for each in messages for call in each.calls]) == len(set(ids))
    return ["..." if each.text == NOT_YET else each.text or [call.name for call in each.calls] for each in messages]


async def answer(runtime, result, *answers):
    given = {question.id: each for question, each in zip(result.pending, answers, strict=False)}
    return await desk.resume(result.id, runtime=runtime, answers=given)


async def test_the_history_says_that_a_call_waits_and_gets_its_result_when_it_comes(store_url):
    async with Runtime(store=store_url) as runtime:
        await runtime.host(desk)
        ann = runtime.ref(desk, "ann")
        waiting = await ann.ask("note:a refund:b")
        assert (waiting.status, (await ann.ask("note:c")).context.actions) == ("waiting", ["a", "c"])
        assert [(each.runs, each.open_runs) for each in await Runs(runtime).conversations()] == [(2, 1)]
        with pytest.raises(ConversationBusy, match=waiting.id):
            await Runs(runtime).delete_conversation("ann")

        assert (await answer(runtime, waiting, Approve())).context.actions == ["a", "c", "b"]
        assert (await ann.ask("thanks")).context.actions == ["a", "c", "b"]
        assert await history(runtime) == [
            *("note:a refund:b", ["note", "refund"], "noted a", "..."),
            *("note:c", ["note"], "noted c", "done"),
            *(["refund"], "refunded b", "done"),
            *("thanks", "hello"),
        ]
        assert [(each.runs, each.open_runs) for each in await Runs(runtime).conversations()] == [(3, 0)]


async def test_runs_that_wait_together_and_more_than_once_lose_no_update_and_repeat_no_result(shared_store_url):
    options = {"conversation": "ann", "while_waiting": "continue"}
    async with Runtime(store=shared_store_url) as one, Runtime(store=shared_store_url) as two:
        first = await desk.run("refund:a refund:b", runtime=one, **options)
        second = await desk.run("refund:c", runtime=two, **options)
        first = await answer(two, first, Approve())
        await asyncio.gather(answer(one, first, Reject("no")), answer(two, second, Approve()))
        assert (await desk.run("hi", runtime=one, **options)).context.actions == ["a", "c"]
        said = await history(one)
    assert [said.count(each) for each in ("refunded a", "refunded c", "...", "done")] == [1, 1, 3, 2]


async def test_without_the_option_a_waiting_run_holds_its_conversation_as_before(store_url):
    async with Runtime(store=store_url) as runtime:
        await runtime.host(desk)
        ann = runtime.ref(desk, "ann", while_waiting="hold")
        waiting, later = await ann.ask("refund:a"), [await ann.tell(word) for word in ("one", "two")]
        with pytest.raises(ConversationBusy):
            await desk.run("hi", runtime=runtime, conversation="ann", if_busy="reject")
        await answer(runtime, waiting, Approve())
        await later[-1].wait()
        assert await history(runtime) == ["refund:a", ["refund"], "refunded a", "done", "one", "hello", "two", "hello"]


@pytest.mark.parametrize("by", ["a later message", "an operator"])
async def test_a_run_that_is_cancelled_while_it_waits_says_so(store_url, by):
    async def withdraw(ctx: Context[Account], what: str) -> str:
        await (await Runs(ctx.runtime).get(what)).cancel()
        return "withdrawn"

    agent = Agent("desk", model=ScriptedModel(respond), tools=[refund, withdraw])
    async with Runtime(store=store_url) as runtime:
        await runtime.host(agent)
        await (ann := runtime.ref(agent, "ann")).ask("refund:a", run_id="r")
        await ann.ask("withdraw:r" if by == "a later message" else "hi")
        await (await Runs(runtime).get("r")).cancel()
        said = await history(runtime)
        assert said[:3] == ["refund:a", ["refund"], "The call did not finish: the run ended as cancelled."]
        assert (await ann.ask("hi")).messages[2].text == said[2]


@pytest.mark.parametrize("first", ["message", "answer"])
async def test_a_run_whose_node_died_before_it_stepped_aside_is_put_aside_by_the_next(sqlite_url, monkeypatch, first):
    async with Runtime(store=sqlite_url) as runtime:
        with monkeypatch.context() as patch:
            patch.setattr(_driver, "leave", lambda *arguments: asyncio.sleep(0))
            waiting = await desk.run("refund:a", runtime=runtime, conversation="ann", while_waiting="continue")
        steps = [desk.run("hi", runtime=runtime, conversation="ann"), answer(runtime, waiting, Approve())]
        for step in steps if first == "message" else reversed(steps):
            assert (await step).status == "completed"
        said = await history(runtime)
    assert (said[:3], said.count("refunded a"), len(said)) == (["refund:a", ["refund"], "..."], 1, 8)


async def test_a_workflow_sees_on_a_replay_what_it_saw_before_and_then_the_latest_of_a_large_context(store_url):
    @workflow
    async def flow(ctx: Context[Account], word: str) -> list:
        before = len(ctx.state.actions), len(ctx.messages)
        await ctx.update(lambda account: account.actions.append(word * 3000))
        if word == "w":
            await ctx.wait_for("go")
        return [*before, len((await ctx.update(lambda account: account.actions.append(word))).actions)]

    async with Runtime(store=store_url) as runtime:
        await runtime.host(flow)
        ann = runtime.ref(flow, "ann")
        await ann.ask("a")
        run = await ann.tell("w")
        await ann.ask("b")
        await run.signal("go")
        await until(lambda: _has_ended(run))
        assert (await run.wait()).output == [2, 3, 6]
        assert [each[0] for each in (await ann.ask("c")).context.actions] == list("aawbbwcc")


async def _has_ended(run):
    return (await run.wait()).status == "completed"


@pytest.mark.parametrize("kind", [OpenAIModel, OpenAIResponsesModel, AnthropicModel])
async def test_providers_accept_such_a_history(kind, monkeypatch):
    def reply(request):
        return ToolCall("refund", {"what": "a"}) if request.text == "refund me" else "ok"

    with Provider(reply) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        agent = Agent(
            "desk", model=kind("claude-sonnet-4-5" if kind is AnthropicModel else "gpt-4o-mini"), tools=[refund]
        )
        async with Runtime() as runtime:
            await runtime.host(agent)
            waiting = await (ann := runtime.ref(agent, "ann")).ask("refund me")
            assert (await ann.ask("Is it done?")).output == "ok"
            await agent.resume(waiting.id, runtime=runtime, answers={waiting.pending[0].id: Approve()})
            assert (await ann.ask("And now?")).output == "ok"


async def test_a_branch_that_had_finished_when_another_waited_is_in_the_history_once():
    team = Parallel([desk, says("other", "B")])
    async with Runtime() as runtime:
        waiting = await team.run("refund:a", runtime=runtime, conversation="ann", while_waiting="continue")
        await team.resume(waiting.id, runtime=runtime, answers={waiting.pending[0].id: Approve()})
        assert await history(runtime) == ["refund:a", "B", "done"]


async def test_a_run_that_a_guard_refuses_after_its_wait_takes_back_what_it_had_said(store_url):
    team = Pipeline([desk], guards=Guards(output=[lambda ctx, text: Block("no") if text == "done" else text]))
    options = {"conversation": "ann", "while_waiting": "continue"}
    async with Runtime(store=store_url) as runtime:
        waiting = await team.run("refund:a", runtime=runtime, **options)
        await team.run("hi", runtime=runtime, **options)
        await team.resume(waiting.id, runtime=runtime, answers={waiting.pending[0].id: Approve()})
        assert await history(runtime) == ["hi", "hello"]


async def test_a_node_that_puts_a_run_in_line_long_after_it_ended_takes_nothing_from_the_conversation(store_url):
    agent = Agent("desk", model=ScriptedModel(lambda request: "noted"))
    async with Runtime(store=store_url) as runtime:
        first, *_ = [await agent.run(text, runtime=runtime, conversation="ann") for text in ("one", "two", "three")]
        # This is what a node does when it thaws, if it froze just after it had taken the first run from the queue.
        await Conversation(runtime.store.records, "", "ann").enter(first.id, after=1)
        result = await agent.run("four", runtime=runtime, conversation="ann")
    assert [message.text for message in result.messages if message.role == "user"] == ["one", "two", "three", "four"]
