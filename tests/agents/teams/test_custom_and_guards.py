import pytest
from pydantic import BaseModel

from covey import (
    Agent,
    Block,
    Blocked,
    CustomAgent,
    DefinitionError,
    GroupChat,
    Guards,
    Handoff,
    Human,
    Pipeline,
    RunEnded,
    Runtime,
    Swarm,
    TextDelta,
)
from covey.testing import ScriptedModel, ToolCall
from support.scripts import Listener, calls_then_reports, events_of, says


class Total(BaseModel):
    words: int


class WordCounter(CustomAgent):
    replies = 0

    async def reply(self, messages, ctx) -> Total:
        self.replies += 1
        return Total(words=len(messages[-1].text.split()))


async def test_a_custom_agent_needs_no_model_and_is_not_asked_again_on_resume():
    counter = WordCounter("counter")
    team = GroupChat([counter, Human(when="end")], max_turns=1)
    async with Runtime() as rt:
        waiting = await team.run("one two three", runtime=rt)
        result = await team.resume(waiting.id, runtime=rt, answers={waiting.pending[0].id: ""})
    assert (result.output, result.usage.model_calls, counter.replies) == (Total(words=3), 0, 1)


@pytest.mark.parametrize("answer", ["a reply " * 20, "", None, 0, False, {"a reply": [1]}])
async def test_a_custom_agents_reply_is_stored_once_and_read_back_as_it_was(answer, tmp_path):
    agent, url = CustomAgent("a", lambda messages, ctx: answer), f"sqlite:///{tmp_path}/db"
    async with Runtime(store=url) as runtime:
        first = await Pipeline([agent]).run("go", runtime=runtime, run_id="r")
        (ended,) = await events_of(runtime, "r", RunEnded)
    async with Runtime(store=url) as runtime:
        again = await Pipeline([agent]).resume("r", runtime=runtime)
    assert repr(first.output) == repr(again.output) == repr(answer)
    assert again.messages == first.messages
    assert all(isinstance(entry, int) for entry in ended.transcript)


async def test_a_plain_function_is_an_agent_and_can_hand_off():
    desk = CustomAgent("desk", lambda messages, ctx: Handoff("billing") if "bill" in messages[-1].text else "hello")
    team = Swarm([desk, says("billing", "refunded")])
    assert [(await team.run(task)).output for task in ("hi", "my bill")] == ["hello", "refunded"]


async def test_an_error_in_a_custom_agent_fails_the_run_with_that_error():
    result = await Pipeline([CustomAgent("broken", lambda messages, ctx: 1 / 0)]).run("go")
    assert isinstance(result.error, ZeroDivisionError)
    with pytest.raises(DefinitionError, match="needs `async def reply"):
        CustomAgent("empty")


def redact(ctx, text):
    return text.replace("4111", "****")


async def test_an_input_guard_rewrites_what_the_model_sees_or_blocks_it():
    model = Listener(["ok"])
    agent = Agent("a", model=model, guards=Guards(input=[redact, lambda ctx, text: "bomb" not in text]))
    await agent.run("card 4111")
    assert isinstance((await agent.run("a bomb")).error, Blocked)
    assert [[message.text for message in heard] for heard in model.heard] == [["card ****"]]


async def test_what_an_output_guard_rewrites_reaches_neither_the_stream_nor_the_other_members():
    other = Listener(["noted"])
    team = GroupChat([says("a", "card 4111", guards=Guards(output=[redact])), Agent("b", model=other)], max_turns=2)
    async with team.stream("go") as run:
        shown = "".join([event.text async for event in run if isinstance(event, TextDelta) and event.for_user])
    assert (shown, other.heard[0][-1].text) == ("card ****noted", "card ****")


async def test_an_output_that_is_sent_back_is_not_heard_by_the_other_members():
    guards = Guards(output=[lambda ctx, text: Block("Be polite.", retry=True) if text == "go away" else None])
    a, other = Agent("a", model=ScriptedModel(["go away", "welcome"]), guards=guards), Listener(["thanks"])
    await GroupChat([a, Agent("b", model=other)], max_turns=2).run("hi")
    assert [message.text for message in other.heard[0]] == ["hi", "welcome"]


async def test_a_guard_on_a_team_blocks_its_answer_and_leaves_no_trace_of_it():
    guards = Guards(output=[lambda ctx, text: Block("It is secret.")])
    result = await GroupChat([says("a", "4111")], max_turns=1, guards=guards).run("go")
    assert isinstance(result.error, Blocked)
    assert [message.text for message in result.messages] == ["go"]


async def test_a_tool_guard_passes_rewrites_or_blocks_each_call():
    paid = []

    async def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    def limit(ctx, call):
        amount = call.arguments["amount"]
        return Block("Too much.") if amount > 1000 else {"amount": 100} if amount > 100 else None

    model = calls_then_reports(*(ToolCall("pay", {"amount": amount}) for amount in (5, 500, 5000)))
    result = await Agent("a", model=model, tools=[pay], guards=Guards(tool=[limit])).run("go")
    assert sorted(paid) == [5, 100]
    assert result.output.endswith("The call was blocked: Too much.")
