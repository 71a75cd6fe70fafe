"""What a call with web search reserves and is charged. Run with -s to see the figures for recorded traffic."""

import json
from dataclasses import replace
from decimal import Decimal

import pytest

from covey import (
    Agent,
    Budget,
    DefinitionError,
    Middleware,
    ModelFinished,
    ModelStarted,
    Parallel,
    Price,
    RateLimit,
    Reply,
    Runtime,
    Usage,
    WebSearch,
    WrapUp,
)
from covey.memory import Source
from covey.testing import ScriptedModel
from support.provider_hosts import Hosts
from support.provider_recordings import recordings
from support.provider_search import Page, Searching
from support.providers import Cut, Provider, Raw

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
searching = pytest.mark.parametrize("protocol", ["anthropic", "responses"])

PRICE, FEE = Price(input=2, output=10), Decimal("0.01")
GREEDY = Searching(finds=[Page(tokens=2000)] * 20)
"""It finds the most that `SEARCH` allows for, and tries to search for ever."""
SEARCH = WebSearch(max_uses=3, result_tokens=2000, cost=FEE)


def dollars(bill):
    return Decimal(2 * bill.input_tokens + 10 * bill.output_tokens) / 10**6 + FEE * bill.searches


async def run_with_events(agent, task="Hi", **options):
    async with agent.stream(task, **options) as run:
        return [event async for event in run], run.result


def reservations(events):
    return [event.reserved for event in events if isinstance(event, ModelStarted)]


@searching
@pytest.mark.parametrize("limit", [{"usd": 0.05}, {"usd": 0.2}, {"usd": 1}, {"tokens": 60_000}, {"tokens": 400_000}])
async def test_agents_that_search_all_they_can_at_once_never_pass_the_budget(protocol, limit):
    with Provider(lambda _: GREEDY, bill_most=True) as server:
        model = server.model(protocol, price=PRICE)
        team = Parallel([Agent(f"a{number}", model=model, tools=[SEARCH], max_tokens=500) for number in range(12)])
        result = await team.run("Hi", budget=Budget(**limit))
    assert result.status == "exhausted"
    assert (result.usage.usd, result.usage.tokens) == (dollars(server.billed), server.billed.tokens)
    [(quantity, most)] = limit.items()
    assert getattr(result.usage, quantity) <= most
    assert (server.billed.searches > 0) == (most != 0.05), "only the least budget has no room for a call"


@searching
async def test_each_call_of_a_long_conversation_with_pauses_stays_within_its_reservation(protocol):
    paused = replace(GREEDY, answer="", ends_open=True) if protocol == "anthropic" else GREEDY
    with Provider([paused, GREEDY] * 5, bill_most=True) as server:
        agent = Agent("a", model=server.model(protocol, price=PRICE), tools=[SEARCH], max_tokens=500)
        async with Runtime() as runtime:
            for _ in range(4):
                events, result = await run_with_events(agent, runtime=runtime, conversation="c")
                spent = [event.spent for event in events if isinstance(event, ModelFinished)]
                assert result.status == "completed"
                for reserved, cost in zip(reservations(events), spent, strict=True):
                    assert all(cost[quantity] <= reserved[quantity] for quantity in ("usd", "tokens", "input_tokens"))


@searching
async def test_the_listed_fee_is_charged_for_each_search_that_is_reported(server, protocol):
    server.play([Searching(finds=[Page(), "unavailable", Page()])])
    model = server.model(protocol)
    usage = (await Agent("a", model=model, tools=[WebSearch()]).run("Hi", budget=Budget(usd=5))).usage
    assert usage.usd - Decimal(model.price.cost(usage)) / 10**12 == 2 * FEE


@searching
async def test_a_reply_that_breaks_off_is_charged_enough_for_all_its_searches(protocol):
    with Provider([Cut(GREEDY)], bill_most=True) as server:
        result = await Agent("a", model=server.model(protocol, price=PRICE, retries=0), tools=[SEARCH]).run("Hi")
    assert result.usage.estimated
    assert result.usage.usd >= dollars(server.billed) > 3 * FEE


async def test_an_unknown_fee_is_refused_only_under_a_limit_on_dollars(server):
    agent = Agent("a", model=server.model("anthropic", price=PRICE), tools=[WebSearch()])
    with pytest.raises(DefinitionError, match=r"fee for a web search .* WebSearch\(cost="):
        _ = (await agent.run("Hi", budget=Budget(usd=100))).output
    assert server.requests == []
    assert (await agent.run("Hi", budget=Budget(tokens=10**6))).status == "completed"


async def test_middleware_that_takes_the_tools_away_takes_the_reservation_away(server):
    class Toolless(Middleware):
        async def before_model(self, ctx, call):
            return replace(call, tools=())

    for middleware, status in (([], "exhausted"), ([Toolless()], "completed")):
        agent = Agent("a", model=server.model("anthropic"), tools=[SEARCH], middleware=middleware)
        assert (await agent.run("Hi", budget=Budget(usd=0.02))).status == status
    assert "tools" not in server.requests[0].body


async def test_a_rate_limit_takes_the_whole_worst_case():
    def agent(per_minute):
        model = ScriptedModel(["Hello."], rate_limit=RateLimit(tokens_per_minute=per_minute))
        return Agent("a", model=model, tools=[SEARCH], max_tokens=500)

    [reserved] = reservations((await run_with_events(agent(10**6)))[0])
    assert (await agent(reserved["tokens"]).run("Hi")).status == "completed"
    assert "can never fit" in str((await agent(reserved["tokens"] - 1).run("Hi")).error)


@pytest.mark.filterwarnings("default::RuntimeWarning")
async def test_a_bill_above_the_reservation_is_charged_and_widens_only_later_searches():
    def vendor(request):
        if not request.search:
            return "Hello."
        usage = Usage(10**6, 10, searches=request.search.max_uses + 1)
        return Reply("Found.", usage=usage, sources=[Source("https://example.com", "")])

    model = ScriptedModel(vendor, price=PRICE)
    plain, searcher = Agent("a", model=model), Agent("a", model=model, tools=[SEARCH])
    before = reservations((await run_with_events(plain))[0])
    with pytest.warns(RuntimeWarning, match="1 searches over max_uses.*result_tokens="):
        result = await searcher.run("Hi")
    assert result.usage.usd == dollars(result.usage)
    assert reservations((await run_with_events(searcher))[0])[0]["usd"] >= result.usage.usd * 10**12
    assert reservations((await run_with_events(plain))[0]) == before


@pytest.mark.parametrize("tools", [[], [SEARCH]])
async def test_the_worst_case_of_a_call_is_what_it_then_reserves(server, tools):
    foreseen = []

    class Foreseeing(Middleware):
        async def before_model(self, ctx, call):
            foreseen.append(call.worst_case(ctx))
            return call

    agent = Agent("a", model=[server.model("anthropic"), server.model("responses")], tools=[*tools, Foreseeing()])
    [reserved], [most] = reservations((await run_with_events(agent))[0]), foreseen
    assert (reserved["tokens"], reserved["usd"]) == (most.tokens, most.usd * 10**12)


async def test_wrapping_up_ends_a_search_that_is_paused_again_and_again_with_an_answer():
    def respond(request):
        return replace(GREEDY, answer="", ends_open=True) if request.tools else "What I found."

    with Provider(respond, bill_most=True) as server:
        model = server.model("anthropic", price=PRICE)
        agent = Agent("a", model=model, tools=[SEARCH], middleware=[WrapUp()], max_tokens=500)
        result = await agent.run("Hi", budget=Budget(usd=1))
    assert (result.output, server.rejected) == ("What I found.", [])
    assert 0 < dollars(server.billed) == result.usage.usd <= 1
    assert server.billed.searches > 3


def uses_of(recording):
    """How often the model used the tool, read from the reply and not by Covey."""
    last = recording.events[-1].get("response", recording.events[-1])
    calls = [item for item in last.get("output", ()) if item["type"] == "web_search_call"]
    return len(calls) or (recording.usage.get("server_tool_use") or {}).get("web_search_requests", 0)


@pytest.fixture(scope="module")
def searches(shared_data):
    direct = [each for each in recordings(shared_data) if each.provider in ("api.openai.com", "api.anthropic.com")]
    return [each for each in direct if each.status == 200 and uses_of(each)]


def answer_of(recording):
    return Raw(recording.reply if recording.streamed else recording.events[0])


def task_of(recording):
    return json.dumps((recording.request.get("messages") or recording.request["input"])[0]["content"])


async def test_real_searches_are_counted_and_fit_the_default_reservation_for_just_that_many(searches):
    first_calls = [each for each in searches if len(each.request.get("messages") or each.request["input"]) == 1]
    shares, sources = [], []
    with Provider(rule=lambda _: None) as server:
        async with Hosts(server) as hosts:
            for each in first_calls:
                server.play([answer_of(each)])
                model = hosts.model(each.base_url, each.request["model"], each.protocol)
                search = WebSearch(uses_of(each))
                agent = Agent("a", model=model, tools=[search], max_tokens=each.tokens["output"])
                events, _ = await run_with_events(agent, task_of(each), budget=Budget(usd=100, tokens=10**7))
                reply, reserved = next(e for e in events if isinstance(e, ModelFinished)), reservations(events)[0]
                assert (reply.usage.searches, reply.usage.input_tokens) == (uses_of(each), each.tokens["input"])
                assert reply.message.untrusted
                assert all(reply.spent[quantity] <= reserved[quantity] for quantity in ("usd", "tokens"))
                shares.append(reply.spent["tokens"] / reserved["tokens"])
                sources += [(each.protocol, bool(source.text)) for source in reply.message.sources]
    print(f"\n{len(shares)} of {len(searches)} calls used {min(shares):.0%} to {max(shares):.0%} of their reservations")
    print({kind: sources.count(kind) for kind in set(sources)})
    assert len(shares) == 20
    assert ("anthropic", True) in sources
    assert ("responses", True) not in sources, "no snippets were asked for, so any text would be the model's own"
