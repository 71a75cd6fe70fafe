"""Reasoning that a model leaves in its text is never taken for its answer."""

import asyncio

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from covey import Agent, GroupChat, Message, Model, Reply, ResponseCache, Runtime, Summarize, TextDelta, TextReset
from covey.testing import ScriptedModel
from support.streams import streamed

CASES = [
    ("<think>Be brief.</think>\n\nHello", "Be brief.", "Hello"),
    ("\n<think>\n\n</think>\nHello", "", "Hello"),
    ("<think>One.</think> <think>Two.</think>Hello", "One.\n\nTwo.", "Hello"),
    ("The template opened the tag.\n</think>\n\nHello", "The template opened the tag.", "Hello"),
    ("<think>Be brief.</think>End it with </think>.", "Be brief.", "End it with </think>."),
    ("Qwen writes <think>so</think> first.", "", "Qwen writes <think>so</think> first."),
    ("Like this:\n<think>\nhm\n</think>\nSee?", "", "Like this:\n<think>\nhm\n</think>\nSee?"),
    ("Close it with </think> and go on.", "", "Close it with </think> and go on."),
    ("  <thin ice>", "", "  <thin ice>"),
    ("<th", "", "<th"),
]


class InPieces(Model):
    def __init__(self, pieces):
        super().__init__("pieces", retries=0)
        self.pieces = pieces

    async def complete(self, request, on_text=None):
        for piece in self.pieces if on_text else ():
            on_text(piece)
        return Reply("".join(self.pieces))


@pytest.mark.parametrize(("text", "reasoning", "answer"), CASES)
async def test_the_answer_and_the_reasoning_are_kept_apart_streamed_or_not(text, reasoning, answer):
    agent, shown = Agent("a", model=InPieces(text)), ""
    async with agent.stream("Hi") as run:
        async for event in run:
            if isinstance(event, TextDelta | TextReset):
                shown = shown + event.text if isinstance(event, TextDelta) else ""
    assert shown == answer
    for result in (run.result, await agent.run("Hi")):
        assert (result.output, result.messages[-1].reasoning) == (answer, reasoning)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(["<think>", "</think>", "<", "/", "think>", "</th", "ink>", " ", "\n", "a"])))
def test_however_a_reply_is_cut_into_pieces_the_stream_adds_up_to_its_answer_and_its_reasoning(pieces):
    shown, result = asyncio.run(streamed(Agent("a", model=InPieces(pieces))))
    if result.status == "completed":
        assert shown.text == result.output
        assert shown.reasoning.split() == result.messages[-1].reasoning.split()
    else:
        assert "in the middle of its reasoning" in str(result.error)
        assert shown.text == ""


async def test_reasoning_in_tags_is_never_streamed_as_text():
    async with Agent("a", model=InPieces("<think>A secret.</think>Hi")).stream("Hi") as run:
        assert [event.text async for event in run if isinstance(event, TextDelta)] == ["H", "i"]


async def test_a_discarded_draft_is_not_the_output():
    class Decision(BaseModel):
        approved: bool

    model = ScriptedModel(['<think>Say {"approved": true}? No.</think>{"approved": false}'])
    assert (await Agent("a", model=model, output=Decision).run("Refund?")).output.approved is False


async def test_a_chat_does_not_end_on_a_thought():
    writer = Agent("writer", model=ScriptedModel(["<think>DONE comes later.</think>A draft."]))
    critic = Agent("critic", model=ScriptedModel(["DONE"]))
    assert (await GroupChat([writer, critic], until="DONE").run("Write.")).last_agent == "critic"


async def test_a_reply_that_was_cut_while_it_reasoned_is_no_answer():
    result = await Agent("a", model=ScriptedModel([Reply("<think>First,", truncated=True)])).run("Hi")
    assert "before it began to answer" in str(result.error)


async def test_nor_is_one_whose_reasoning_just_stops():
    result = await Agent("a", model=ScriptedModel(["<think>It is 4"])).run("Hi")
    assert "in the middle of its reasoning" in str(result.error)


async def test_a_summary_that_is_only_reasoning_does_not_replace_the_history():
    history, heard = [Message("user", "The code is 7. " * 50), Message("assistant", "Noted.")], []
    policy = Summarize(50, model=ScriptedModel(["<think>Hm.</think>"]))
    agent = Agent("a", model=ScriptedModel(lambda request: heard.extend(request.messages) or "7"), history=policy)
    await agent.run("The code?", history=history)
    assert heard[:2] == history


async def test_reasoning_is_stored_and_cached_with_its_reply(sqlite_url):
    agent = Agent("a", model=ScriptedModel(["<think>Hm.</think>Yes"], cache=ResponseCache()))
    async with Runtime(store=sqlite_url) as rt:
        await agent.run("Well?", runtime=rt, run_id="r")
    async with Runtime(store=sqlite_url) as rt:
        for result in (await agent.resume("r", runtime=rt), await agent.run("Well?")):
            assert (result.output, result.messages[-1].reasoning) == ("Yes", "Hm.")
