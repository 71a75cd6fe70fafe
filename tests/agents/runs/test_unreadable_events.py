"""A journal holds no event that cannot be read back."""

import pytest

from covey import (
    Agent,
    Approve,
    Budget,
    Context,
    CustomAgent,
    DefinitionError,
    Media,
    Message,
    Model,
    Reply,
    Runs,
    Runtime,
    TakeOver,
    ToolCall,
    tool,
)
from covey.agents.core._events import QuestionAnswered
from covey.runtime._events import decode_events, encode_events
from support.scripts import calls_then_reports, says


@pytest.fixture
async def rt(shared_store_url):
    async with Runtime(store=shared_store_url) as runtime:
        yield runtime


class Gives(Model):
    def __init__(self, reply, name="gives"):
        super().__init__("gives")
        self.reply, self.name = reply, name

    async def complete(self, request, on_text=None):
        return self.reply


async def stored_events(rt, run_id):
    return [event async for event in await Runs(rt).get(run_id)]


@pytest.mark.parametrize(("by", "text"), [(42, "42"), (None, "")])
async def test_whoever_answers_is_recorded_as_text(rt, by, text):
    refund = tool(lambda: "paid", name="refund", approval=True)
    agent = Agent("a", model=calls_then_reports(ToolCall("refund")), tools=[refund])
    waiting = await agent.run("go", runtime=rt)
    await agent.resume(waiting.id, runtime=rt, answers={waiting.pending[0].id: Approve()}, by=by)
    assert [event.by for event in await stored_events(rt, waiting.id) if event.type == "question_answered"] == [text]


@pytest.mark.parametrize(("by", "text"), [(42, "42"), (None, "")])
def test_a_journal_that_already_has_such_a_sender_opens(by, text):
    (event,) = decode_events(encode_events([QuestionAnswered(question_id="q", answer={}, by=by)]), "r")
    assert event.by == text


async def test_a_number_or_none_in_a_message_is_read_as_text(rt):
    result = await says("a", "hi").run(Message("user", "go", name=42, call_id=None), runtime=rt)
    assert (await stored_events(rt, result.id))[0].task == Message("user", "go", name="42")


@pytest.mark.parametrize(
    ("task", "field"), [(Message("robot", "go"), "task.role"), (["go", Media(3, "image/png")], "task.media.0.data")]
)
async def test_a_task_that_could_not_be_read_starts_no_run(rt, task, field):
    with pytest.raises(DefinitionError, match=f"its {field} is"):
        await says("a", "hi").run(task, runtime=rt)
    assert await Runs(rt).list() == []


@pytest.mark.parametrize(
    ("model", "field"), [(Gives(Reply("hi", opaque="x")), "message.opaque"), (Gives(Reply("hi"), name=("a",)), "model")]
)
async def test_a_step_that_could_not_be_read_fails_its_run_and_another_model_resumes_it(rt, model, field):
    budget = Budget(name="shared", model_calls=5, concurrency=1)
    failed = await Agent("a", model=model).run("go", runtime=rt, budget=budget)
    assert failed.status == "failed" and f"its {field} is" in str(failed.error)
    assert (await says("a", "mended").resume(failed.id, runtime=rt)).output == "mended"


async def test_a_question_that_could_not_be_read_fails_its_run(rt):
    async def ask(ctx: Context):
        return await ctx.ask({"text": "Sure?"})

    failed = await CustomAgent("asker", ask).run("go", runtime=rt)
    assert failed.status == "failed"
    assert (await stored_events(rt, failed.id))[-1].status == "failed"


async def test_taking_over_with_something_other_than_text_is_refused(rt):
    agent = Agent("a", model=calls_then_reports(ToolCall("wait")), tools=[tool(lambda: "", name="wait", approval=True)])
    waiting = await agent.run("go", runtime=rt)
    await (await Runs(rt).get(waiting.id)).pause()
    paused = await agent.resume(waiting.id, runtime=rt, answers={waiting.pending[0].id: Approve()})
    with pytest.raises(DefinitionError, match="TakeOver takes text"):
        await agent.resume(paused.id, runtime=rt, answers={paused.pending[0].id: TakeOver({"text": "mine"})})
