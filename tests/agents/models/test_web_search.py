"""Hosted web search: its requests, its sources, and the histories that it leaves."""

import json
from dataclasses import replace

import pytest
from pydantic import BaseModel

from covey import (
    Agent,
    Blocked,
    Budget,
    Context,
    DefinitionError,
    Guards,
    Middleware,
    Model,
    ModelError,
    Reply,
    ResponseCache,
    Runtime,
    ToolCall,
    WebSearch,
    tool,
)
from covey.agents.core._classes import find_class
from covey.memory import Citations, Source
from covey.testing import ScriptedModel
from support.provider_hosts import Hosts
from support.provider_search import Page, Searching
from support.providers import Failure, Provider, Thinking
from support.streams import streamed

TIDES, MOON = Page(), Page("https://example.org/moon", "The moon is full on Friday.", "Moon")
searching = pytest.mark.parametrize("protocol", ["anthropic", "responses"])


@pytest.fixture(autouse=True)
def no_request_is_refused(server):
    yield
    assert server.rejected == []


def lookup() -> str:
    """Look up the harbour."""
    return "Dover."


def searcher(server, protocol="anthropic", *, tools=(), model=None, **options):
    return Agent("a", model=model or server.model(protocol), tools=[*tools, WebSearch(max_uses=2)], **options)


def kinds_sent(server):
    """The types of the blocks in each of the assistant's messages, in the last request to Anthropic."""
    replies = [message for message in server.requests[-1].messages if message["role"] == "assistant"]
    return [[block["type"] for block in reply["content"]] for reply in replies]


USE, RESULT = "server_tool_use", "web_search_tool_result"


@searching
@pytest.mark.parametrize("streams", [False, True])
async def test_an_answer_comes_with_its_sources_and_its_count_of_searches(server, protocol, streams):
    server.play([Searching("At ten past six.", [TIDES, MOON], intro="Let me search.")])
    if streams:
        shown, result = await streamed(searcher(server, protocol))
        assert (shown.text, shown.calls) == (result.output, [])
    else:
        result = await searcher(server, protocol).run("When is high tide?")
    assert result.output == "Let me search.\n\nAt ten past six."
    assert result.sources == [Source(page.url, page.passage, title=page.title) for page in (TIDES, MOON)]
    assert list(result.messages[-1].sources) == result.sources
    assert result.usage.searches == server.billed.searches == 2


@searching
async def test_the_provider_is_told_the_cap_and_the_domains(server, protocol):
    server.play([Searching(finds=[TIDES] * 9)])
    await Agent("a", model=server.model(protocol), tools=[WebSearch(3, allowed_domains=["example.com"])]).run("Hi")
    [sent] = server.requests[0].body["tools"]
    assert sent.get("filters", sent)["allowed_domains"] == ["example.com"]
    assert server.billed.searches == 3


@searching
async def test_a_search_that_fails_is_not_charged_and_the_model_still_answers(server, protocol):
    server.play([Searching("I could not search.", ["unavailable"]), "Still nothing."])
    async with Runtime() as runtime:
        for _ in range(2):
            result = await searcher(server, protocol).run("Hi", runtime=runtime, conversation="c")
            assert (result.status, result.sources, result.usage.searches) == ("completed", [], 0)


@searching
async def test_a_structured_answer_is_read_from_after_the_searches(server, protocol):
    class Tide(BaseModel):
        hour: int

    server.play([Searching(Tide(hour=6), intro="Let me search.")])
    assert (await searcher(server, protocol, output=Tide).run("When?")).output == Tide(hour=6)


async def test_openai_model_searches_over_the_responses_api_at_openai(server):
    server.play([Searching(), "Hello."])
    async with Hosts(server) as hosts:
        model = hosts.model("https://api.openai.com/v1", "gpt-5-mini")
        assert (await searcher(server, model=model).run("Hi")).sources
        await Agent("a", model=model).run("Hi")
    assert [request.protocol for request in server.requests] == ["responses", "chat"]


class Own(Model):
    async def complete(self, request, on_text=None):
        raise AssertionError("It cannot search, so it must not be called.")


async def test_a_model_that_cannot_search_says_why_and_costs_nothing(server):
    for model, fix in ((server.model("chat"), "openai-responses:"), (Own("own"), "Messages API")):
        result = await searcher(server, model=model).run("Hi")
        assert isinstance(result.error, ModelError)
        assert "cannot use WebSearch" in str(result.error)
        assert fix in str(result.error)
        assert (result.usage.tokens, result.usage.model_calls, server.requests) == (0, 0, [])


async def test_the_next_model_is_tried_after_one_that_cannot_search_or_is_refused_it(server):
    server.play([Failure(400, "Tool 'web_search' is not supported with this model."), Searching("Found.")])
    result = await searcher(server, model=[Own("own"), server.model("responses"), server.model("anthropic")]).run("Hi")
    assert (result.output, result.usage.tokens) == ("Found.", server.billed.tokens)


class Rewording(Middleware):
    async def wrap_model(self, ctx, call, proceed):
        reply = await proceed(call)
        return replace(reply, text=reply.text.replace("secret", "[hidden]"))


@pytest.mark.parametrize("name", ["claude-haiku-4-5", "claude-fable-5-1"])
@pytest.mark.parametrize("streams", [False, True])
async def test_a_paused_turn_is_sent_back_as_it_came_until_there_is_an_answer(server, name, streams):
    paused = Thinking(Searching("", [TIDES], ends_open=True))
    server.play([paused, Searching("", [TIDES], ends_open=True), Searching("At six.", [MOON])])
    agent = searcher(server, model=server.model("anthropic", name, thinking=2000))
    result = (await streamed(agent))[1] if streams else await agent.run("When?")
    assert (result.output, result.usage.searches, result.usage.model_calls) == ("At six.", 3, 3)
    assert kinds_sent(server) == [["thinking", USE, RESULT, USE], [RESULT, USE]]
    assert server.requests[-1].messages[-1]["role"] == "assistant"
    assert "thinking" in server.requests[-1].body
    assert "cache_control" not in str(result.messages)


async def test_a_run_that_stops_at_a_pause_resumes_from_it_in_another_runtime(server, sqlite_url):
    server.play([Searching("", [TIDES], ends_open=True), Searching("At six.", [MOON])])
    async with Runtime(store=sqlite_url) as runtime:
        first = await searcher(server).run("When?", runtime=runtime, budget=Budget(model_calls=1))
    async with Runtime(store=sqlite_url) as runtime:
        result = await searcher(server).resume(first.id, runtime=runtime, budget=Budget(model_calls=2))
    assert (first.status, result.output, server.billed.searches) == ("exhausted", "At six.", 2)
    assert [source.id for source in result.sources] == [TIDES.url, MOON.url]
    assert kinds_sent(server) == [[USE, RESULT, USE]]


async def test_a_paused_turn_that_middleware_has_changed_goes_on_without_the_original_text(server):
    server.play([Searching("", intro="A secret.", ends_open=True), "At six."])
    result = await searcher(server, middleware=[Rewording()]).run("When?")
    assert result.output == "At six."
    assert "secret" not in json.dumps(server.requests[-1].body) + str(result.messages)


@pytest.mark.parametrize("protocol", ["responses", "anthropic"])
async def test_another_provider_takes_over_a_paused_turn_and_the_first_can_read_what_that_leaves(server, protocol):
    with Provider([Searching("At six.")]) as other:
        server.play([Thinking(Searching("", [], ends_open=True)), Failure(400), "Friday."])
        agent = searcher(server, model=[server.model("anthropic"), other.model(protocol)])
        async with Runtime() as runtime:
            results = [await agent.run(task, runtime=runtime, conversation="c") for task in ("Tide?", "Moon?")]
    assert ([result.output for result in results], other.rejected) == (["At six.", "Friday."], [])


async def test_a_search_that_waits_beside_a_tool_call_is_run_after_the_tool(server):
    server.play([Searching(ToolCall("lookup"), [], ends_open=True), Searching("At six."), "Goodbye."])
    agent = searcher(server, tools=[lookup])
    async with Runtime() as runtime:
        first = await agent.run("When?", runtime=runtime, conversation="c")
        await agent.run("Thanks.", runtime=runtime, conversation="c")
    assert (first.output, first.usage.searches) == ("At six.", 1)
    assert kinds_sent(server) == [[USE, "tool_use"], [RESULT, "text"]]


async def test_a_search_and_its_result_are_left_out_when_the_history_has_only_one_of_them(server):
    server.play([Searching("", ends_open=True), Searching("At six.")])
    first = await searcher(server).run("When?")
    await searcher(server).run("Thanks.", history=[first.messages[0], first.messages[2]])
    assert kinds_sent(server) == [["text"]]
    await searcher(server).run("Never mind.", history=first.messages[:2])
    assert kinds_sent(server) == [[USE, RESULT]]


@searching
@pytest.mark.parametrize("then", ["anthropic", "responses", "chat"])
@pytest.mark.parametrize("with_search", [False, True])
async def test_a_history_with_searches_and_thinking_goes_on_at_any_provider(server, protocol, then, with_search):
    def model(protocol):
        return server.model(protocol, **({"thinking": 2000} if protocol == "anthropic" else {}))

    server.play([Thinking(Searching(ToolCall("lookup"), intro="Let me search.")), Thinking(Searching("At six."))])
    first = await searcher(server, model=model(protocol), tools=[lookup]).run("When?")
    tools = [WebSearch()] if with_search and then != "chat" else []
    for history in (first.messages, first.messages[:3]):
        later = await Agent("a", model=model(then), tools=tools).run("And tomorrow?", history=history)
        sent = json.dumps(server.requests[-1].body)
        assert (later.status, "Let me search." in sent) == ("completed", True)
        assert (RESULT in sent) == (protocol == then == "anthropic" and with_search)


@searching
@pytest.mark.parametrize(
    ("page", "quote", "fault"),
    [
        (TIDES, "tide is at ten past six", ""),
        (TIDES, "tide is at noon", "does not contain"),
        (Page(passage=""), "tide is at ten past six", "was not given"),
        (Page("https://example.net"), "tide is at ten past six", "No source"),
    ],
)
async def test_a_citation_passes_only_on_text_that_the_provider_gave(server, protocol, page, quote, fault):
    server.play([Searching(f'The tide is at noon [{TIDES.url}: "{quote}"].', [page])])
    result = await searcher(server, protocol, guards=Guards(output=[Citations()], retries=0)).run("When?")
    assert isinstance(result.error, Blocked) == bool(fault)
    assert fault in str(result.error)


async def test_a_passage_that_was_cut_in_a_number_does_not_vouch_for_that_number(server):
    server.play([Searching(finds=[Page(passage="The ship&#x27;s toll is 1,50...")])])
    assert [source.text for source in (await searcher(server).run("Hi")).sources] == ["The ship's toll is"]


@tool
def send_mail() -> str:
    """Send a mail."""
    return "Sent."


@searching
@pytest.mark.parametrize("searches", [False, True])
async def test_a_call_made_after_reading_results_needs_approval_also_after_a_resume(server, protocol, searches):
    server.play([Searching(ToolCall("send_mail"), [TIDES] * searches)])
    agent = searcher(server, protocol, tools=[send_mail], guards=Guards(approve_after_untrusted=True))
    async with Runtime() as runtime:
        result = await agent.run("Hi", runtime=runtime)
        assert result.status == ("waiting" if searches else "completed")
        assert (await agent.resume(result.id, runtime=runtime)).status == result.status


@pytest.mark.parametrize("guards", [None, Guards(output=[lambda ctx, answer: answer.upper()])])
async def test_later_runs_of_the_conversation_are_untrusted_even_if_a_guard_rewrote_the_answer(
    server, sqlite_url, guards
):
    server.play([Searching("At six.")])
    seen = []

    def instructions(ctx: Context) -> str:
        seen.append(ctx.untrusted)
        return ""

    later = Agent("a", model=ScriptedModel(lambda _: "Hello."), instructions=instructions)
    async with Runtime(store=sqlite_url) as runtime:
        first = await searcher(server, guards=guards).run("When?", runtime=runtime, conversation="c")
    async with Runtime(store=sqlite_url) as runtime:
        for conversation in ("c", "another"):
            await later.run("Hi", runtime=runtime, conversation=conversation)
    assert seen == [True, False]
    assert first.sources


async def test_a_history_that_is_passed_on_stays_untrusted():
    found = ScriptedModel([Reply("At six.", sources=[Source(TIDES.url, TIDES.passage)])])
    first = await Agent("a", model=found, tools=[WebSearch()]).run("When?")
    echo = ScriptedModel(lambda request: request.messages[0].text)
    later = Agent("a", model=echo, instructions=lambda ctx: f"Untrusted: {ctx.untrusted}")
    assert (await later.run("Hi", history=first.messages)).output == "Untrusted: True"


@searching
async def test_the_cache_keeps_sources_and_tells_calls_apart_by_their_search(server, protocol):
    class Toolless(Middleware):
        async def before_model(self, ctx, call):
            return replace(call, tools=())

    server.play(lambda _: Searching("At six."))
    model = server.model(protocol, cache=ResponseCache())
    variants = [[WebSearch()], [WebSearch(), Toolless()], [WebSearch(1)], [WebSearch(allowed_domains=["a.org"])]]
    results = [await Agent("a", model=model, tools=tools).run("When?") for tools in variants * 2]
    assert [result.usage.model_calls for result in results] == [1] * 4 + [0] * 4
    assert [len(result.sources) for result in results] == [1, 0, 1, 1] * 2
    assert [result.messages[-1].untrusted for result in results] == [True, False, True, True] * 2


@pytest.mark.parametrize(
    "wrong",
    [
        {"max_uses": 0},
        {"max_uses": None},
        {"result_tokens": 0},
        {"cost": -1},
        {"allowed_domains": "python.org"},
        {"allowed_domains": ["https://python.org"]},
    ],
)
def test_a_wrong_argument_is_named(wrong):
    with pytest.raises(DefinitionError, match=next(iter(wrong))):
        WebSearch(**wrong)


async def test_another_tool_of_the_same_name_is_refused(server):
    with pytest.raises(DefinitionError, match='another tool named "web_search"'):
        _ = (await searcher(server, tools=[tool(lookup, name="web_search")]).run("Hi")).output


def test_a_source_that_an_earlier_release_stored_is_found():
    assert find_class("covey.agents.memory._source:Source", lambda _: True) is Source
