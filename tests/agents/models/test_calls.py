"""Runs against providers that fail, lag and bill all that they may."""

import asyncio
import json
import time
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest
from pydantic import BaseModel

from covey import (
    Agent,
    Approve,
    Budget,
    DefinitionError,
    Media,
    ModelError,
    Parallel,
    Price,
    RateLimit,
    Reply,
    Request,
    ResponseCache,
    Runtime,
    Swarm,
    TextDelta,
    TextReset,
    ToolCall,
    Usage,
    tool,
)
from covey.agents.models import _breaker
from covey.testing import ScriptedModel
from support.providers import PROTOCOLS, Cut, Failure, Provider, Raw, Thinking

each_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


@pytest.fixture
def server(monkeypatch: pytest.MonkeyPatch) -> Iterator[Provider]:
    monkeypatch.setattr(_breaker, "_FIRST_WAIT", 0.001)
    with Provider() as server:
        yield server


def lookup(order: int) -> str:
    """Find an order."""
    return f"Order {order} has shipped."


def draw() -> Media:
    """Draw a chart."""
    return Media(b"pixels", "image/png")


def has_reasoning(body: dict[str, Any]) -> bool:
    return any(mark in json.dumps(body) for mark in ('signature": ', 'encrypted_content": '))


@each_protocol
async def test_refusals_are_retried_after_the_time_asked_for_and_cost_nothing(server: Provider, protocol: str) -> None:
    times: list[float] = []
    answers = iter([Failure(429, retry_after=0.2), Failure(500), Failure(529), "At last"])
    server.play(lambda _: times.append(time.monotonic()) or next(answers))
    result = await Agent("a", model=server.model(protocol)).run("Hello")
    assert result.output == "At last" and times[1] - times[0] >= 0.2
    assert (result.usage.tokens, result.usage.estimated) == (server.billed.tokens, False)


async def test_a_wait_that_would_pass_the_deadline_goes_to_the_fallback(server: Provider) -> None:
    server.play([Failure(429, retry_after=60)])
    agent = Agent("a", model=[server.model(), ScriptedModel(["From the fallback"])])
    assert (await agent.run("Hello", budget=Budget(seconds=20))).output == "From the fallback"


@each_protocol
async def test_half_a_stream_is_voided_charged_and_asked_for_again(server: Provider, protocol: str) -> None:
    server.play([Cut("A reply that breaks off"), "A whole reply"])
    shown, resets = "", 0
    async with Agent("a", model=server.model(protocol), max_tokens=100).stream("Hello") as run:
        async for event in run:
            if isinstance(event, TextReset):
                assert shown
                shown, resets = "", resets + 1
            elif isinstance(event, TextDelta):
                shown += event.text
    assert (shown, run.result.output, resets) == ("A whole reply", "A whole reply", 1)
    assert run.result.usage.estimated and run.result.usage.tokens > server.billed.tokens


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        (Failure(401), "refused access"),
        (Failure(429, code="insufficient_quota"), "no credit"),
        (Failure(400, code="context_length_exceeded"), "context window"),
    ],
)
async def test_what_cannot_get_better_is_not_retried(server: Provider, failure: Failure, cause: str) -> None:
    server.play(lambda _: failure)
    result = await Agent("a", model=server.model()).run("Hello")
    assert (result.status, len(server.requests), result.usage.tokens) == ("failed", 1, 0)
    with pytest.raises(ModelError, match=cause):
        _ = result.output


async def test_calls_run_despite_a_sloppy_reply_whose_usage_is_estimated(server: Provider) -> None:
    calls = [{"function": {"name": "lookup", "arguments": json.dumps({"order": order})}} for order in (1, 2)]
    server.play([Raw({"choices": [{"message": {"content": None, "tool_calls": calls}, "finish_reason": "stop"}]})])
    result = await Agent("a", model=server.model(), tools=[lookup], max_tokens=500).run("Hello")
    assert [message.text for message in result.messages if message.role == "tool"] == [lookup(1), lookup(2)]
    assert result.usage.estimated and result.usage.output_tokens > 500


async def test_when_every_model_fails_the_error_names_each_cause(server: Provider) -> None:
    server.play(lambda request: Failure(401 if request.protocol == "chat" else 503))
    result = await Agent("a", model=[server.model(), server.model("anthropic", retries=1)]).run("Hello")
    assert "refused access" in str(result.error) and "503" in str(result.error) and len(server.requests) == 3


async def test_a_dead_provider_is_left_alone_until_a_probe_succeeds(
    server: Provider, monkeypatch: pytest.MonkeyPatch
) -> None:
    async def answer() -> Any:
        models = [server.model(name="dead", retries=1), ScriptedModel(["From the fallback"])]
        return (await Agent("a", model=models).run("Hello")).output

    now = 0.0
    monkeypatch.setattr(_breaker, "monotonic", lambda: now)
    server.play(lambda _: Failure(503))
    assert {await answer() for _ in range(20)} == {"From the fallback"}
    assert len(server.requests) == 2 * _breaker.FAILURES
    now += _breaker.PAUSE
    assert {await answer() for _ in range(5)} == {"From the fallback"}
    assert len(server.requests) == 2 * _breaker.FAILURES + 1
    now += _breaker.PAUSE
    server.play(lambda _: "Back")
    assert {await answer() for _ in range(5)} == {"Back"}


async def test_a_provider_that_only_throttles_is_not_taken_for_dead(server: Provider) -> None:
    server.play([Failure(429)] * 10)
    agent = Agent("a", model=server.model(retries=0))
    results = [await agent.run("Hello") for _ in range(11)]
    assert all(isinstance(result.error, ModelError) for result in results[:10])
    assert results[10].status == "completed"


async def test_one_tenants_failing_key_does_not_stop_another(server: Provider) -> None:
    server.key = ""
    server.play(lambda request: Failure(503) if "busy" in request.headers["authorization"] else None)
    for _ in range(5):
        await Agent("a", model=server.model(api_key="busy", retries=0)).run("Hello")
    assert (await Agent("a", model=server.model(api_key="quiet")).run("Hello")).status == "completed"


async def test_a_cached_run_is_free_within_its_scope_and_settings(server: Provider, tmp_path: Path) -> None:
    server.play(lambda request: "Shipped" if request.after_tool else ToolCall("lookup", {"order": 1}))

    async def tokens(scope: str, **options: Any) -> int:
        model = server.model(cache=ResponseCache(tmp_path), **options)
        result = await Agent("a", model=model, tools=[lookup]).run("Where is it?", scope=scope)
        assert result.output == "Shipped"
        return result.usage.tokens

    assert await tokens("acme") > 0 == await tokens("acme")
    assert len(server.requests) == 2
    assert await tokens("globex") > 0 and await tokens("acme", settings={"temperature": 0}) > 0
    for file in tmp_path.iterdir():
        file.write_text('{"text": ')
    assert await tokens("acme") > 0 == await tokens("acme")


async def test_the_cache_forgets_the_reply_used_longest_ago() -> None:
    agent = Agent("a", model=ScriptedModel(map(str, range(9)), cache=ResponseCache(max_entries=2)))
    assert "".join([(await agent.run(task)).output for task in "abacab"]) == "010203"


async def test_a_large_fan_out_does_not_starve_a_small_run() -> None:
    order: list[str] = []
    busy = asyncio.Event()

    async def respond(request: Request) -> str:
        order.append(request.messages[-1].text)
        busy.set()
        await asyncio.sleep(0.005)
        return "Done"

    model = ScriptedModel(respond, rate_limit=RateLimit(concurrency=1))
    crowd = Parallel([Agent(f"a{n}", model=model) for n in range(60)], name="crowd")
    async with Runtime() as rt:
        large = await crowd.start("large", runtime=rt, budget=Budget(agents=None, concurrency=None, turns=None))
        await busy.wait()
        await Agent("alone", model=model).run("small", runtime=rt)
        assert (await large.wait()).status == "completed"
    assert len(order) == 61 and order.index("small") < 30


async def test_a_rate_limit_and_a_tight_budget_do_not_deadlock(server: Provider) -> None:
    server.delay = 0.002
    model = server.model(rate_limit=RateLimit(concurrency=2, tokens_per_minute=100_000))
    crowd = Parallel([Agent(f"a{n}", model=model, max_tokens=100) for n in range(12)], name="crowd")
    result = await crowd.run("Hello", budget=Budget(concurrency=1))
    assert (result.status, result.usage.model_calls, server.most_in_flight) == ("completed", 12, 1)


@each_protocol
async def test_reasoning_goes_back_after_a_resume(server: Provider, protocol: str, sqlite_url: str) -> None:
    server.play([Thinking(ToolCall("lookup", {"order": 1})), "Shipped"])
    agent = Agent("a", model=server.model(protocol), tools=[tool(approval=True)(lookup)])
    async with Runtime(store=sqlite_url) as rt:
        waiting = await agent.run("Where is it?", runtime=rt, run_id="r")
    async with Runtime(store=sqlite_url) as rt:
        result = await agent.resume("r", runtime=rt, answers={waiting.pending[0].id: Approve()})
    assert result.output == "Shipped"
    assert [has_reasoning(request.body) for request in server.requests] == [False, True]


@each_protocol
@pytest.mark.parametrize("second", PROTOCOLS)
async def test_a_handoff_passes_a_valid_history_and_no_reasoning_to_another_provider(
    server: Provider, protocol: str, second: str
) -> None:
    calls = [ToolCall("draw", id="functions.draw:0"), ToolCall("transfer_to_billing", id="functions.draw:0")]
    server.play([Thinking(Reply("Passing you on.", calls))])
    with Provider(["Refunded"]) as other:
        triage = Agent("triage", model=server.model(protocol), tools=[draw], handoffs=["billing"])
        billing = Agent("billing", model=other.model(second, **({"thinking": 1024} if second == "anthropic" else {})))
        result = await Swarm([triage, billing], name="support").run("I was charged twice")
    assert result.output == "Refunded"
    assert "cGl4ZWxz" in json.dumps(other.requests[0].body) and not has_reasoning(other.requests[0].body)


async def test_an_image_that_the_budget_cannot_cover_is_not_sent(server: Provider) -> None:
    server.play([ToolCall("draw")])
    agent = Agent("a", model=server.model(), tools=[draw], max_tokens=50)
    result = await agent.run("Draw", budget=Budget(tokens=3000))
    assert (result.status, len(server.requests)) == ("exhausted", 1)


async def test_media_that_one_model_cannot_take_goes_to_the_next(server: Provider) -> None:
    def record() -> Media:
        """Record a sound."""
        return Media(b"ID3", "audio/mpeg")

    server.play([ToolCall("record"), "Heard"])
    result = await Agent("a", model=[server.model("anthropic"), server.model("chat")], tools=[record]).run("Listen")
    assert result.output == "Heard" and [request.protocol for request in server.requests] == ["anthropic", "chat"]


class Verdict(BaseModel):
    shipped: bool


@pytest.mark.parametrize(("protocol", "name"), [*((protocol, "") for protocol in PROTOCOLS), ("chat", "qwen3")])
async def test_tools_and_a_typed_output_work_together(server: Provider, protocol: str, name: str) -> None:
    server.play([ToolCall("lookup", {"order": 1})])
    result = await Agent("a", model=server.model(protocol, name), tools=[lookup], output=Verdict).run("Shipped?")
    assert result.output == Verdict(shipped=True)


async def test_cached_tokens_are_charged_at_their_listed_rates(server: Provider) -> None:
    server.play([Reply("Hi", usage=Usage(100, 10, cached_tokens=50, cache_write_tokens=20))])
    result = await Agent("a", model=server.model("anthropic", "claude-haiku-4-5")).run("Hello", budget=Budget(usd=1))
    assert result.usage.usd == (30 * 1 + 50 * Decimal("0.1") + 20 * Decimal("1.25") + 10 * 5) / 10**6


@pytest.mark.parametrize(("protocol", "limit"), [("chat", "tokens"), ("responses", "usd"), ("anthropic", "usd")])
async def test_200_branches_use_most_of_a_budget_and_never_more(protocol: str, limit: str) -> None:
    unlimited = dict.fromkeys(("tokens", "model_calls", "tool_calls", "turns", "agents", "concurrency"))
    amount = {"tokens": 150_000, "usd": Decimal("0.4")}[limit]
    with Provider(lambda _: ToolCall("lookup", {"order": 1}), bill_most=True, delay=0.05) as server:
        model = server.model(protocol, price=Price(input=1, output=5))
        branches = [Agent(f"a{n}", model=model, tools=[lookup], max_tokens=300) for n in range(200)]
        result = await Parallel(branches, name="crowd").run("Go on", budget=Budget(**unlimited | {limit: amount}))
    bill = server.billed
    billed = {"tokens": bill.tokens, "usd": Decimal(bill.input_tokens + 5 * bill.output_tokens) / 10**6}[limit]
    print(f"{billed / amount:.1%} of the budget used, in {bill.calls} calls, {server.most_in_flight} at once")
    assert result.status == "exhausted" and server.most_in_flight > 1
    assert amount * 4 / 5 <= billed <= amount
    assert getattr(result.usage, limit) == billed


async def test_a_missing_key_or_price_stops_a_run_before_any_call(
    server: Provider, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.delenv("TENANT_KEY", raising=False)
    agent = Agent("a", model=server.model(name="unlisted", api_key=None, api_key_env="TENANT_KEY"))
    with pytest.raises(DefinitionError, match="TENANT_KEY"):
        await agent.run("Hello")
    monkeypatch.setenv("TENANT_KEY", server.key)
    with pytest.raises(DefinitionError, match="price=Price"):
        _ = (await agent.run("Hello", budget=Budget(usd=1))).output
    assert not server.requests
    assert (await agent.run("Hello")).output == "All done."


async def test_a_reported_count_tightens_the_next_reservation() -> None:
    async def status(repeatable: bool) -> str:
        model = ScriptedModel([ToolCall("lookup", {"order": 1}), "Shipped"])
        model.repeatable_counts = repeatable
        return (await Agent("a", model=model, tools=[lookup]).run("word " * 2000, budget=Budget(tokens=12_000))).status

    assert (await status(True), await status(False)) == ("completed", "exhausted")


@each_protocol
async def test_a_reply_spent_wholly_on_reasoning_is_no_answer(server: Provider, protocol: str) -> None:
    server.play(lambda _: Thinking(Reply(truncated=True)))
    result = await Agent("a", model=server.model(protocol)).run("Hello")
    assert result.status == "failed" and "max_tokens" in str(result.error)
