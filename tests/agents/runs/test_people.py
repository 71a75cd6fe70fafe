import asyncio
import io

import pytest

from covey import (
    Agent,
    Approval,
    Approve,
    Budget,
    DefinitionError,
    Human,
    Pipeline,
    QuestionAnswered,
    Reject,
    RunConflict,
    Runs,
    Runtime,
    RunWaiting,
    Swarm,
    TakeOver,
    UnknownQuestion,
    UnknownRun,
    ask_in_terminal,
    ask_user,
    tool,
)
from covey.testing import ScriptedModel, ToolCall
from support.scripts import Gate, Listener, assert_valid, calls_then_reports, events_of, says, settled


def clerk(done, *amounts, approval=True):
    @tool(approval=approval)
    async def refund(amount: int) -> str:
        done.append(amount)
        return f"refunded {amount}"

    calls = [ToolCall("refund", {"amount": amount}) for amount in amounts]
    return Agent("clerk", model=calls_then_reports(*calls), tools=[refund])


async def test_each_answer_reaches_its_own_call_and_a_finished_sibling_is_not_repeated(store_url):
    done = []
    agent = clerk(done, 5, 200, 300, approval=lambda amount: amount > 100)
    async with Runtime(store=store_url) as runtime:
        result = await agent.run("go", runtime=runtime, run_id="r")
        first, second = sorted(result.pending, key=lambda question: question.arguments["amount"])
        assert (result.status, first.kind, first.tool, done) == ("waiting", "approval", "refund", [5])
        with pytest.raises(RunWaiting, match=first.id):
            _ = result.output
        result = await agent.resume("r", runtime=runtime, answers={second.id: Approve({"amount": 250})}, by="ana")
        assert (result.pending, done) == ([first], [5, 250])
        result = await agent.resume("r", runtime=runtime, answers={first.id: Reject("too much")}, by="ben")
        assert [event.by for event in await events_of(runtime, "r", QuestionAnswered)] == ["ana", "ben"]
        assert (await agent.run("go", runtime=runtime, run_id="r")).messages == result.messages
    assert done == [5, 250] and "too much" in result.output and result.usage.model_calls == 2
    assert_valid(result.messages)


@pytest.mark.parametrize("rule", [lambda arguments: arguments["amount"] > 100, lambda **given: given["amount"] > 100])
async def test_a_predicate_can_take_all_the_arguments(rule):
    assert len((await clerk([], 5, 500, approval=rule).run("go")).pending) == 1


async def test_the_same_approval_from_two_nodes_at_once_runs_the_tool_once(shared_store_url):
    done = []
    agent = clerk(done, 200)
    async with Runtime(store=shared_store_url) as one, Runtime(store=shared_store_url) as two:
        answers = {(await agent.run("go", runtime=one, run_id="r")).pending[0].id: Approve()}
        results = await asyncio.gather(*(agent.resume("r", runtime=node, answers=answers) for node in (one, two, one)))
        with pytest.raises(RunConflict, match="already answered"):
            await agent.resume("r", runtime=two, answers=dict.fromkeys(answers, Reject()))
    assert ([result.output for result in results], done) == (["refunded 200"] * 3, [200])


async def test_a_wrong_answer_is_refused_and_the_question_stays_open():
    agent = clerk([], 200)
    async with Runtime() as runtime:
        question = (await agent.run("go", runtime=runtime, run_id="r")).pending[0].id
        for answers, error in [
            ({"nope": Approve()}, UnknownQuestion),
            ({question: "yes"}, DefinitionError),
            ({question: Approve({"amount": "lots"})}, DefinitionError),
        ]:
            with pytest.raises(error):
                await agent.resume("r", runtime=runtime, answers=answers)
        with pytest.raises(UnknownRun):
            await agent.resume("r", runtime=runtime, scope="another tenant")
        assert (await agent.resume("r", runtime=runtime, answers={question: Approve()})).output == "refunded 200"


async def test_a_host_applies_the_default_at_the_deadline(store_url):
    done = []
    agent = clerk(done, 200, approval=Approval(deadline=0.3))
    async with Runtime(store=store_url) as runtime:
        await runtime.host(agent)
        question = (await agent.run("go", runtime=runtime, run_id="r")).pending[0]
        told = (await settled(runtime, "r", "completed")).output
        assert "The deadline for approving the call passed, so it was not made. Nobody approved it in time." in told
        with pytest.raises(RunConflict, match="deadline"):
            await agent.resume("r", runtime=runtime, answers={question.id: Approve()})
    assert not done


async def test_an_answer_from_a_node_without_the_team_is_taken_up_by_its_host(shared_store_url):
    agent = clerk([], 200)
    async with Runtime(store=shared_store_url) as host, Runtime(store=shared_store_url) as desk:
        await host.host(agent)
        question = (await agent.run("go", runtime=host, run_id="r")).pending[0]
        await (await Runs(desk).get("r")).answer(question.id, Approve())
        assert (await settled(desk, "r", "completed")).output == "refunded 200"


async def test_cancelling_a_waiting_run_withdraws_its_questions_and_closes_its_calls(store_url):
    agent = clerk([], 200)
    async with Runtime(store=store_url) as runtime:
        question = (await agent.run("go", runtime=runtime, run_id="r")).pending[0]
        run = await Runs(runtime).get("r")
        await run.cancel(by="ana")
        result = await run.wait()
        with pytest.raises(RunConflict, match="withdrawn"):
            await run.answer(question.id, Approve())
    assert (result.status, result.pending, len(result.messages)) == ("cancelled", [], 3)
    assert_valid(result.messages)


async def test_a_callback_answers_at_once_and_its_time_is_not_counted():
    async def slowly(question):
        await asyncio.sleep(0.6)
        return Approve()

    assert (await clerk([], 1).run("go", on_question=slowly, budget=Budget(seconds=0.5))).output == "refunded 1"


@pytest.mark.parametrize(("typed", "status"), [("what?\ny\n", "completed"), ("", "waiting")])
async def test_the_terminal_answers_until_its_input_ends(typed, status, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.StringIO(typed))
    assert (await clerk([], 1).run("go", on_question=ask_in_terminal)).status == status
    assert "refund(amount=1)" in capsys.readouterr().err


async def test_an_agent_used_as_a_tool_can_ask_a_clarifying_question(store_url):
    asker = Agent(
        "asker", model=calls_then_reports(ToolCall("ask_user", {"question": "Which card?"})), tools=[ask_user]
    )
    boss = Agent("boss", model=calls_then_reports(ToolCall("asker", {"task": "x"})), tools=[asker.as_tool()])
    async with Runtime(store=store_url) as runtime:
        (question,) = (await boss.run("go", runtime=runtime, run_id="r")).pending
        result = await boss.resume("r", runtime=runtime, answers={question.id: "The blue one"})
    assert (question.kind, question.prompt, result.output) == ("input", "Which card?", "The blue one")
    assert (result.usage.model_calls, result.usage.tool_calls) == (4, 2)


async def test_a_human_is_asked_always_at_the_end_or_never():
    always = Pipeline([says("draft", "a draft"), Human(ask=lambda question: question.prompt.upper())])
    assert (await always.run("go")).output == "A DRAFT"
    assert (await Human(when="never", default="fine").run("go")).output == "fine"
    replies, writer = iter(["shorter", ""]), Listener(["long", "short"])
    at_the_end = Swarm([Agent("writer", model=writer), Human(when="end", ask=lambda question: next(replies))])
    result = await at_the_end.run("go")
    assert (result.output, result.last_agent, writer.heard[1][-1].text) == ("short", "writer", "shorter")


@pytest.mark.parametrize(("answer", "output"), [(None, "note"), ("more", "more"), (TakeOver("mine"), "mine")])
async def test_a_person_pauses_a_team_adds_a_message_or_takes_the_turn(answer, output, store_url):
    first = Gate()
    team = Pipeline([Agent("first", model=first), Agent("second", model=ScriptedModel(lambda r: r.messages[-1].text))])
    async with Runtime(store=store_url) as runtime:
        run = await team.start("go", runtime=runtime)
        await first.entered.wait()
        await run.say("note")
        await run.pause()
        first.open.set()
        (question,) = (await run.wait()).pending
        result = await team.resume(run.id, runtime=runtime, answers={question.id: answer} if answer else {})
    assert (question.kind, result.output, first.calls) == ("paused", output, 1)


async def test_a_message_that_comes_during_the_last_reply_is_still_answered():
    model = Gate(lambda request: f"re: {request.messages[-1].text}")
    run = await Agent("a", model=model).start("one")
    await model.entered.wait()
    await run.say("two")
    model.open.set()
    assert [message.text for message in (await run.wait()).messages] == ["one", "re: one", "two", "re: two"]


@pytest.mark.parametrize("approval", [True, Approval(deadline=3600, default=Reject("late"))])
async def test_an_answered_question_is_not_pending_though_no_host_has_read_the_answer(store_url, approval):
    async with Runtime(store=store_url) as runtime:
        left = (await clerk([], 200, 300, approval=approval).run("go", runtime=runtime, run_id="r")).pending
        run = await Runs(runtime).get("r")
        while left:
            assert (await Runs(runtime).list())[0].pending == len(left)
            await run.answer(left.pop().id, Approve())
            assert (await run.wait()).pending == left
        assert [event async for event in run] and run.result.pending == []
        assert [(info.status, info.pending) for info in await Runs(runtime).list()] == [("waiting", 0)]
        with pytest.raises(RunWaiting, match="has its answers"):
            _ = run.result.output


async def test_a_run_that_works_on_its_answer_is_listed_with_no_question(store_url):
    began, may_end = asyncio.Event(), asyncio.Event()

    @tool(approval=True)
    async def refund() -> None:
        began.set()
        await may_end.wait()

    agent = Agent("clerk", model=calls_then_reports(ToolCall("refund", {})), tools=[refund])
    async with Runtime(store=store_url) as runtime:
        run = await agent.start("go", runtime=runtime)
        await run.answer((await run.wait()).pending[0].id, Approve())
        await began.wait()
        listed = await Runs(runtime).list()
        may_end.set()
    assert [(info.status, info.pending) for info in listed] == [("running", 0)]
