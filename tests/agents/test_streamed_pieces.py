"""Reasoning and the arguments of calls, as events of a run that streams."""

import json

import pytest

from covey import (
    Agent,
    Guards,
    Middleware,
    Model,
    ModelFinished,
    Price,
    ReasoningDelta,
    Reply,
    ResponseCache,
    Runs,
    Runtime,
    TextDelta,
    ToolCall,
    ToolCallDelta,
)
from covey.server import Caller, Server
from covey.testing import ScriptedModel
from support.provider_hosts import Hosts
from support.provider_recordings import recordings
from support.providers import PROTOCOLS, Cut, Provider, Raw, Thinking
from support.serving import events_in, served
from support.streams import Shown, streamed

CALLS = [ToolCall("lookup", {"order": 17, "note": "the late one"}), ToolCall("lookup", {"order": 18})]


def lookup(order: int = 0, note: str = "") -> str:
    """Look up an order."""
    return "Shipped."


def secretive(request):
    if request.messages[-1].role == "tool":
        return Reply("It has shipped.", reasoning="A secret thought.")
    return Reply(calls=[ToolCall("lookup", {"note": "A secret note."})], reasoning="A secret plan.")


def read(calls):
    return [(tool, json.loads(arguments)) for tool, arguments in calls]


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_reasoning_and_arguments_arrive_in_pieces_that_add_up_to_the_reply(protocol):
    with Provider([Thinking(Reply("Let me look.", CALLS), "Both orders matter."), ""]) as server:
        shown, _ = await streamed(Agent("a", model=server.model(protocol), tools=[lookup]))
    assert (shown.reasoning, shown.text) == ("Both orders matter.", "Let me look.")
    assert read(shown.calls) == [(call.name, call.arguments) for call in CALLS]
    assert len(shown.of(ReasoningDelta)) > 1
    assert len(shown.of(ToolCallDelta)) > len(CALLS)
    assert isinstance(shown.pieces[0], ReasoningDelta)


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_retry_voids_the_reasoning_and_the_calls_of_a_broken_stream(protocol):
    broken = Cut(Thinking(Reply(calls=[ToolCall("lookup", {"order": 1})] * 3), "A false start."), cleanly=True)
    with Provider([broken, Thinking("Done.", "A fresh start.")]) as server:
        async with Agent("a", model=server.model(protocol), tools=[lookup]).stream("Hi") as run:
            events = [event async for event in run]
    assert any(isinstance(event, ToolCallDelta) for event in events)
    assert (Shown(events).reasoning, Shown(events).calls) == ("A fresh start.", [])


async def test_a_model_that_streams_only_text_has_its_reasoning_and_calls_sent_whole():
    class TextOnly(Model):
        async def complete(self, request, on_text=None):
            if request.messages[-1].role == "tool":
                return Reply()
            on_text("Let me look.")
            return Reply("Let me look.", [*CALLS, ToolCall("lookup")], reasoning="Both orders matter.")

    shown, _ = await streamed(Agent("a", model=TextOnly("own"), tools=[lookup]))
    assert [piece.text for piece in shown.of(ReasoningDelta)] == ["Both orders matter."]
    assert [piece.index for piece in shown.of(ToolCallDelta)] == [0, 1, 2]
    assert read(shown.calls) == [*((call.name, call.arguments) for call in CALLS), ("lookup", {})]


async def test_a_cached_reply_streams_as_the_first_did():
    agent = Agent("a", model=ScriptedModel(secretive, cache=ResponseCache()), tools=[lookup])
    (first, _), (second, result) = await streamed(agent), await streamed(agent)
    assert result.usage.model_calls == 0
    assert (second.reasoning, second.calls, second.text) == (first.reasoning, first.calls, first.text)
    assert first.reasoning == "A secret plan.A secret thought."


class Wrapping(Middleware):
    async def wrap_model(self, ctx, call, proceed):
        return await proceed(call)


@pytest.mark.parametrize("held", [{"guards": Guards(output=[lambda ctx, answer: None])}, {"middleware": [Wrapping()]}])
async def test_neither_gets_past_an_output_guard_or_wrap_model(held):
    shown, _ = await streamed(Agent("a", model=ScriptedModel(secretive), tools=[lookup], **held))
    assert [(type(piece), piece.text) for piece in shown.pieces] == [(TextDelta, "It has shipped.")]


async def test_those_of_an_agent_used_as_a_tool_are_not_for_the_user():
    inner = Agent("inner", model=ScriptedModel(secretive), tools=[lookup], description="Knows orders.")
    model = ScriptedModel([ToolCall("inner", {"task": "Order 17?"}), "Done."])
    shown, _ = await streamed(Agent("outer", model=model, tools=[inner.as_tool()]))
    seen = {(piece.agent, piece.for_user) for piece in shown.pieces if not isinstance(piece, TextDelta)}
    assert seen == {("outer", True), ("inner", False)}


async def test_a_run_that_does_not_stream_records_neither():
    async with Runtime() as runtime:
        agent = Agent("a", model=ScriptedModel(secretive), tools=[lookup])
        result = await agent.run("Hi", runtime=runtime)
        events = [event async for event in (await Runs(runtime).get(result.id)).events()]
    assert any(isinstance(event, ModelFinished) for event in events)
    assert Shown(events).pieces == []


@pytest.mark.parametrize("trusted", [False, True])
async def test_over_http_only_a_trusted_caller_gets_them_and_never_in_a_chat_completion(trusted):
    agent = Agent("a", model=ScriptedModel(secretive), tools=[lookup])
    async with served(Server(agent, Runtime(), identify=lambda _: Caller("", trusted=trusted))) as client:
        await client.post("/v1/runs", json={"task": "Hi", "run_id": "r"})
        events = (await client.get("/v1/runs/r/events")).text
        chat = {"model": "a", "messages": [{"role": "user", "content": "Hi"}], "stream": True}
        completion = (await client.post("/v1/chat/completions", json=chat)).text
    kinds = {event["type"] for event in events_in(events)}
    assert "text_delta" in kinds
    assert ("reasoning_delta" in kinds, "tool_call_delta" in kinds, "secret" in events) == (trusted,) * 3
    assert "It has" in completion
    assert "secret" not in completion


async def test_the_pieces_of_real_providers_streams_add_up_to_their_replies(shared_data):
    streams = [each for each in recordings(shared_data) if each.streamed and not each.failure]
    roomy = {"retries": 0, "hidden_tokens": 100_000, "price": Price(input=0, output=0)}  # They answer other requests.
    thinking = calling = 0
    with Provider(rule=lambda _: None) as server:
        async with Hosts(server) as hosts:
            for each in streams:
                server.play([Raw(each.reply)])
                model = hosts.model(each.base_url, each.request["model"], each.protocol, **roomy)
                async with Agent("a", model=model).stream("Hi") as run:
                    events = [event async for event in run]
                reply = next(event for event in events if isinstance(event, ModelFinished))
                shown = Shown(event for event in events if event.path == reply.path)
                assert shown.text == reply.message.text
                assert shown.reasoning.split() == reply.message.reasoning.split()
                assert read(shown.calls) == [(call.name, call.arguments) for call in reply.message.calls]
                thinking += len(shown.of(ReasoningDelta)) > 1
                calling += len(shown.of(ToolCallDelta)) > len(shown.calls)
    print(f"\n{len(streams)} streams: {thinking} with reasoning in pieces, {calling} with arguments in pieces")
    assert min(thinking, calling) > 10
