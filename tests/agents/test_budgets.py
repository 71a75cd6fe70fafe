import asyncio
import random
import re
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

from covey import (
    Agent,
    BackgroundAgents,
    Budget,
    BudgetExceeded,
    Budgets,
    Context,
    DefinitionError,
    Embedder,
    GroupChat,
    Guards,
    ModelError,
    Parallel,
    Pipeline,
    Price,
    Runtime,
    Swarm,
    ToolError,
    WebSearch,
    WrapUp,
    tool,
    workflow,
)
from covey.runtime.runs._budget_document import BudgetDocument
from covey.testing import Reply, ScriptedModel, ToolCall, Usage
from support.scripts import Gate, calls_then_reports, says, transfers

PRICE = Price(input=3, output=15)


class Greedy(ScriptedModel):
    """Writes all that it may, bills the most that it may, and keeps its own accounts."""

    def __init__(self):
        self.allowed, self.billed = [], 0
        super().__init__(self.respond, price=PRICE)

    async def respond(self, request):
        self.allowed.append(request.max_tokens)
        usage = Usage(self.input_bound(request), request.max_tokens)
        self.billed += usage.tokens
        await asyncio.sleep(0)
        return Reply("words", usage=usage, truncated=True)


async def test_max_tokens_is_lowered_to_fit_and_a_reply_cut_by_it_exhausts_the_run():
    model = Greedy()
    result = await Agent("writer", model=model).run("go", budget=Budget(tokens=500))
    assert model.billed == result.usage.tokens == 500
    assert (result.status, result.error.limit, result.error.amount, result.error.agent) == (
        "exhausted",
        "tokens",
        500,
        "writer",
    )
    assert result.messages[-1].text == "words"
    with pytest.raises(BudgetExceeded):
        _ = result.output


async def test_a_call_that_cannot_fit_is_never_sent():
    model = Greedy()
    assert (await Agent("a", model=model).run("x" * 1000, budget=Budget(tokens=900))).status == "exhausted"
    assert not model.allowed


async def test_a_call_blocked_only_by_reservations_waits_for_its_full_size():
    allowed = []

    async def respond(request):
        allowed.append(request.max_tokens)
        await asyncio.sleep(0)
        return Reply("ok", usage=Usage(5, 5))

    team = Parallel([Agent("a", model=ScriptedModel(respond), max_tokens=1000)] * 20)
    assert len((await team.run("go", budget=Budget(tokens=1500))).output) == 20
    assert allowed == [1000] * 20


async def test_money_is_counted_exactly_and_broken_down():
    model = ScriptedModel(
        lambda _: Reply("ok", usage=Usage(10, 1, cached_tokens=3)),
        price=Price(input=0.1, output=0.7, cached_input=0.01),
    )
    usage = (await Pipeline([Agent(name, model=model) for name in "abc"]).run("go", budget=Budget(usd=1))).usage
    assert usage.usd == usage.by_model["scripted"].usd == 3 * usage.by_agent["b"].usd == Decimal("0.00000429")


async def test_an_unknown_price_is_an_error_before_the_first_call():
    with pytest.raises(DefinitionError, match=r"price=Price\("):
        await says("a", "hi").run("go", budget=Budget(usd=1))


@pytest.mark.parametrize(("billed", "calls"), [(True, 1), (False, 0)])
async def test_only_a_call_that_was_refused_is_free(billed, calls):
    usage = (await Agent("a", model=ScriptedModel([ModelError("no", billed=billed)])).run("go")).usage
    assert (usage.model_calls, usage.output_tokens) == (calls, calls * 2048)


@pytest.mark.parametrize("way", ["ctx.run", "run", "run_sync"])
async def test_an_agent_that_calls_itself_stops_at_depth(way):
    async def through_context(ctx: Context) -> str:
        return await ctx.run(agent, "deeper")

    async def through_run() -> str:
        return (await agent.run("deeper")).output

    def through_run_sync() -> str:
        return agent.run_sync("deeper").output

    again = {"ctx.run": through_context, "run": through_run, "run_sync": through_run_sync}[way]
    agent = Agent("a", model=calls_then_reports(ToolCall(again.__name__)), tools=[again])
    result = await agent.run("go", budget=Budget(depth=3))
    assert (result.status, result.error.limit, result.usage.model_calls) == ("exhausted", "depth", 4)


async def test_agents_bounds_fan_out_and_finished_branches_are_kept():
    result = await Parallel([says("a", "hi")] * 5).run("go", budget=Budget(agents=3))
    assert (result.status, result.error.limit) == ("exhausted", "agents")
    assert [message.text for message in result.messages[1:]] == ["hi"] * 3


async def test_a_members_own_budget_ends_only_its_branch():
    spender = Agent("spender", model=ScriptedModel(lambda _: ToolCall("nothing")), budget=Budget(model_calls=2))
    result = await Parallel([spender, says("modest", "hi")]).run("go")
    assert result.output == {"modest": "hi"} and result.output.errors["spender"].limit == "model_calls"
    assert result.usage.by_agent["spender"].model_calls == 2


async def test_a_members_budget_covers_all_its_turns():
    result = await Swarm([transfers("a", "b", budget=Budget(model_calls=3)), transfers("b", "a")]).run("go")
    assert (result.error.agent, result.usage.by_agent["a"].model_calls) == ("a", 3)


@pytest.mark.parametrize("whose", ["run", "member"])
async def test_seconds_end_a_run_that_hangs(whose):
    budgets = {whose: Budget(seconds=0.02)}
    result = await Agent("a", model=Gate(), budget=budgets.get("member")).run("go", budget=budgets.get("run"))
    assert (result.status, result.error.limit) == ("exhausted", "seconds")


@pytest.mark.parametrize("own", [{}, {"seconds": None}, {"seconds": 500}])
async def test_the_seconds_of_a_named_budget_limit_a_run_that_is_within_it(own):
    tenant = Budget(name="tenant", model_calls=10, seconds=0.02)
    async with Runtime() as rt:
        result = await Agent("a", model=Gate()).run("go", runtime=rt, budget=Budget(**own, within=tenant))
    assert (result.status, result.error.limit) == ("exhausted", "seconds")


def nested(levels):
    team = says("a", "hi")
    for level in range(levels):
        team = Pipeline([team], name=f"level{level}")
    return team


@pytest.mark.parametrize(("field", "little"), [("seconds", 0), ("depth", 1)])
@pytest.mark.parametrize("more", [600, None])
@pytest.mark.parametrize("is_within", [False, True])
async def test_a_resume_replaces_the_depth_or_seconds_of_a_named_budget(field, little, more, is_within):
    team, tenant = nested(2), Budget(name="t", model_calls=10, **{field: little})
    async with Runtime() as rt:
        first = await team.run("go", runtime=rt, budget=Budget(within=tenant) if is_within else tenant)
        assert first.error.limit == field
        assert (await team.resume(first.id, runtime=rt, budget=Budget(**{field: more}))).status == "completed"
        assert (await Budgets(rt).get("t")).spent.model_calls == 1


async def test_within_does_not_raise_a_default_and_a_runs_own_named_budget_does():
    team, tenant = nested(10), Budget(name="t", model_calls=10, depth=20)
    async with Runtime() as rt:
        within = await team.run("go", runtime=rt, budget=Budget(tokens=20_000, within=tenant))
        assert (within.status, within.error and within.error.amount) == ("exhausted", 8)
        assert (await team.resume(within.id, runtime=rt, budget=tenant)).status == "completed"
        own = await team.run("go", runtime=rt, budget=Budget(name="none", model_calls=0, depth=20))
        assert own.error.limit == "model_calls"
        await Budgets(rt).set(Budget(name="none", model_calls=1))
        assert (await team.resume(own.id, runtime=rt, budget=Budget(tokens=20_000))).status == "completed"


def test_the_defaults_are_those_in_the_manual():
    page = (Path(__file__).parents[2] / "docs" / "budgets.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)` \| (none|[\d,]+) \|", page, re.M)
    documented = {field: None if text == "none" else int(text.replace(",", "")) for field, text in rows}
    assert len(documented) == 10 and documented == {field: getattr(Budget(), field) for field in documented}


async def test_turns_end_a_chat():
    result = await GroupChat([says("a", "hi"), says("b", "ho")], max_turns=9).run("go", budget=Budget(turns=2))
    assert (result.status, result.error.limit) == ("exhausted", "turns")
    assert [message.text for message in result.messages] == ["go", "hi", "ho"]


async def test_a_plain_handoff_is_not_a_tool_call():
    assert (await Swarm([transfers("a", "b"), says("b", "hi")]).run("go", budget=Budget(tool_calls=0))).output == "hi"


@pytest.mark.parametrize("way", ["as_tool", "ctx.run", "Parallel"])
async def test_a_members_budget_applies_afresh_to_each_call_and_branch(way):
    aide = says("aide", "hi", budget=Budget(model_calls=1))

    @workflow
    async def twice(ctx):
        return [await ctx.run(aide, task) for task in "xy"]

    calls = [ToolCall("aide", {"task": task}) for task in "xy"]
    boss = Agent("boss", model=calls_then_reports(*calls), tools=[aide.as_tool()])
    result = await {"as_tool": boss, "ctx.run": twice, "Parallel": Parallel([aide, aide])}[way].run("go")
    assert (result.status, result.usage.by_agent["aide"].model_calls) == ("completed", 2)


async def test_none_lifts_a_default():
    team = Swarm([transfers("a", "b"), transfers("b", "a")])
    assert (await team.run("go", budget=Budget(handoffs=None, model_calls=70))).error.limit == "model_calls"


@pytest.mark.parametrize(
    "fields", [{"usd": -1}, {"usd": float("nan")}, {"tokens": 1.5}, {"concurrency": 0}, {"per": "day"}, {"turns": "x"}]
)
def test_a_senseless_budget_is_refused(fields):
    with pytest.raises(DefinitionError):
        Budget(**fields)


async def test_a_named_budget_holds_across_runs_and_runtimes(shared_store_url):
    model, daily = Greedy(), Budget(name="tenant:acme", tokens=3000, per="day")
    agent = Agent("a", model=model, max_tokens=100)
    async with Runtime(store=shared_store_url) as one, Runtime(store=shared_store_url) as two:
        runs = [agent.run("go", runtime=runtime, budget=Budget(turns=5, within=daily)) for runtime in [one, two] * 15]
        errors = [result.error for result in await asyncio.gather(*runs) if result.error]
        balance = await Budgets(two).get("tenant:acme")
    assert 2900 <= model.billed == balance.spent.tokens <= 3000
    assert (balance.reserved.tokens, balance.remaining) == (0, {"tokens": 3000 - model.billed})
    assert {(error.budget, error.resets) for error in errors} == {("tenant:acme", balance.resets)}


async def test_naming_a_budget_only_creates_it(store_url):
    agent = says("a", "hi")
    async with Runtime(store=store_url) as runtime:
        assert (await agent.run("go", runtime=runtime, budget=Budget(name="n", model_calls=1))).output
        assert (await agent.run("go", runtime=runtime, budget=Budget(name="n", model_calls=9))).status == "exhausted"
        await Budgets(runtime).set(Budget(name="n", model_calls=2))
        assert (await agent.run("go", runtime=runtime, budget=Budget(name="n"))).output
        assert "no budget named" in str((await agent.run("go", runtime=runtime, budget=Budget(name="typo"))).error)


@pytest.mark.parametrize(("per", "resets"), [("hour", "2031-01-01T00"), ("day", "2031-01-01"), ("month", "2031-01-01")])
def test_a_period_starts_anew_on_the_utc_calendar(per, resets):
    def at(text):
        return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()

    document = {"limits": {"tokens": 9}, "per": per, "resets": None, "spent": {}, "holds": {}}
    assert BudgetDocument("n", document, at("2030-12-31T23:30"), "node").balance().resets == at(resets)
    document["spent"] = {"tokens": 9}
    assert BudgetDocument("n", document, at(resets) - 1, "node").balance().spent == {"tokens": 9}
    assert BudgetDocument("n", document, at(resets), "node").balance().spent == {}


class Chaos(ScriptedModel):
    """A provider that is slow, fails, omits usage, and bills what it likes within its rights."""

    def __init__(self, rng):
        super().__init__(self.respond, price=PRICE)
        self.rng, self.tokens, self.picodollars, self.calls, self.flying, self.peak = rng, 0, 0, 0, 0, 0
        self.embedder, self.searches = ChaoticEmbedder(self), 0

    async def complete(self, request, on_text=None):
        rng = self.rng
        if rng.random() < 0.05:
            raise ModelError("refused", billed=False)
        usage = Usage(rng.randint(1, self.input_bound(request)), rng.choice([1, request.max_tokens]))
        if request.search:
            usage = self.after_searching(usage, request.search)
        self.tokens, self.picodollars = self.tokens + usage.tokens, self.picodollars + PRICE.cost(usage)
        self.calls, self.flying = self.calls + 1, self.flying + 1
        self.peak = max(self.peak, self.flying)
        try:
            for _ in range(rng.choice([0, 1, 5, 40])):
                await asyncio.sleep(0)
        finally:
            self.flying -= 1
        if rng.random() < 0.05:
            raise ModelError("cut off")
        return Reply("ok", self.respond(request), usage if rng.random() < 0.9 else None)

    def after_searching(self, usage, search):
        """After each search it reads again the prompt, all the results so far, and what it has written."""
        searches, read = self.rng.randint(0, search.max_uses), usage.input_tokens
        for number in range(1, searches + 1):
            read += usage.input_tokens + number * search.result_tokens + usage.output_tokens
        self.picodollars, self.searches = self.picodollars + searches * 5 * 10**9, self.searches + searches
        return Usage(read, usage.output_tokens, searches=searches)

    def respond(self, request):
        wanted = [each for each in request.tools if each is not request.search and self.rng.random() < 0.5]
        return [ToolCall(each.name, self.arguments_for(each.name, request)) for each in wanted]

    def arguments_for(self, name, request):
        if name == "start_task":
            return {"agent": self.rng.choice(re.findall(r"^- (\S+)", request.messages[0].text, re.M)), "task": "x"}
        number = self.rng.randint(1, 2)
        about_tasks = {
            "check_tasks": {},
            "message_task": {"number": number, "text": "x"},
            "cancel_task": {"number": number + 1},
            "collect_tasks": {"numbers": [number]},
        }
        return about_tasks.get(name, {} if name.startswith("transfer") else {"task": "x"})

    async def search(self, ctx: Context, task: str) -> str:
        """A paid service, which may fail after it has billed. It may go on to use an agent."""
        rng = self.rng
        self.picodollars += (thousandths := rng.randint(0, 4)) * 10**9
        if rng.random() < 0.7:
            await ctx.spend(usd=Decimal(thousandths) / 1000)
        for _ in range(rng.choice([0, 1, 40])):
            await asyncio.sleep(0)
        if rng.random() < 0.4:
            await self.embedder.look_up(ctx)
        if rng.random() < 0.2:
            raise rng.choice([ToolError, ConnectionError])("no results")
        return await ctx.run(Agent("reader", model=self, max_tokens=300), task) if rng.random() < 0.3 else "found"


class ChaoticEmbedder(Embedder):
    """It bills to the provider's books, and is as slow and as unreliable."""

    name, price = "chaotic", Price(input=50, output=0)

    def __init__(self, provider):
        self.provider, self.calls = provider, 0

    async def embed(self, texts):
        rng = self.provider.rng
        if rng.random() < 0.05:
            raise ModelError("refused", billed=False)
        usage = Usage(rng.choice([1, self.input_bound(texts)]))
        self.provider.picodollars, self.calls = self.provider.picodollars + self.price.cost(usage), self.calls + 1
        for _ in range(rng.choice([0, 1, 40])):
            await asyncio.sleep(0)
        if rng.random() < 0.05:
            error = ModelError("cut off")
            error.usage = rng.choice([usage, None])
            raise error
        return [[1.0] for _ in texts]

    async def look_up(self, ctx: Context, task: str = "") -> None:
        """Several calls at once, so that one's failure leaves the others in flight."""
        rng = self.provider.rng
        await asyncio.gather(*(self.embed(["x" * rng.randrange(60)]) for _ in range(rng.randint(1, 3))))

    async def instructions(self, ctx):
        await self.look_up(ctx)
        return ""


def random_team(rng, model, depth, names):
    name = next(names)
    budget = Budget(tokens=rng.randint(200, 5000), concurrency=rng.randint(1, 3)) if rng.random() < 0.15 else None
    agent = {"model": model, "max_tokens": rng.choice([20, 300])}
    if depth == 0:
        paid = [tool(model.search, cost=0.004, idempotent=rng.random() < 0.5)] if rng.random() < 0.4 else []
        embedder = model.embedder
        uses = [{"instructions": embedder.instructions}, {"guards": Guards(input=[embedder.look_up])}, {}, {}]
        tools = [*paid, *rng.choice([[embedder.look_up], []])]
        tools += [WebSearch(rng.randint(1, 2), cost=0.005, result_tokens=300)] if rng.random() < 0.15 else []
        return Agent(name, budget=budget, tools=tools, **agent, **rng.choice(uses))
    members = [random_team(rng, model, rng.randrange(depth), names) for _ in range(rng.randint(2, 4))]
    agent["middleware"] = [WrapUp()] if rng.random() < 0.2 else []
    match rng.randrange(5):
        case 0:
            return Parallel(members, name=name, budget=budget, until=rng.choice(["all", "first", 2]))
        case 1:
            return Pipeline(members, name=name, budget=budget)
        case 2:
            return Agent(name, budget=budget, tools=[member.as_tool() for member in members], **agent)
        case 3:
            return Agent(name, budget=budget, tools=[BackgroundAgents(members)], **agent)
    return Swarm([Agent(f"{name}-door", handoffs=members, **agent), *members], name=name, budget=budget)


@pytest.mark.parametrize("seeds", [range(start, start + 50) for start in range(0, 200, 50)], ids=str)
async def test_random_trees_never_pass_a_limit_leak_a_reservation_or_deadlock(seeds):
    statuses, embedded, searched, happened = set(), 0, 0, set()
    for seed in seeds:
        rng = random.Random(seed)
        model = Chaos(rng)
        team = Parallel([random_team(rng, model, 3, (f"m{side}-{n}" for n in range(10**6))) for side in range(2)])
        limits = {
            "tokens": rng.randint(300, 30_000),
            "usd": Decimal(rng.randint(2, 200)) / 1000,
            "model_calls": rng.randint(2, 80),
            "concurrency": rng.randint(1, 5),
        }
        named = seed % 3 == 0
        async with Runtime() as runtime, asyncio.timeout(30):
            budget = Budget(name="pool" if named else None, **limits)
            runs = [await team.start("go", runtime=runtime, budget=budget) for _ in range(2 if named else 1)]
            if rng.random() < 0.25:
                for _ in range(rng.randrange(150)):
                    await asyncio.sleep(0)
                await runs[0].cancel()
            results = [await run.wait() for run in runs]
            balance = await Budgets(runtime).get("pool")
        tokens, usd = sum(r.usage.tokens for r in results), sum(r.usage.usd for r in results)
        assert model.tokens <= tokens <= limits["tokens"], seed
        assert Decimal(model.picodollars) / 10**12 <= usd <= limits["usd"], seed
        assert model.calls <= limits["model_calls"] and model.peak <= limits["concurrency"], seed
        assert balance is None or (balance.reserved.tokens, balance.spent.tokens) == (0, tokens), seed
        for run in runs:
            for each in run._driver.steps.ledger._balances.values():
                assert each.free == {q: n - each.spent.get(q, 0) for q, n in each.account.limits.items()}, seed
            assert not run._driver.journal.in_flight, seed
            happened |= {event.type for event in run._driver.journal.events}
        statuses, embedded = statuses | {result.status for result in results}, embedded + model.embedder.calls
        searched += model.searches
    assert statuses >= {"completed", "exhausted", "cancelled"} and embedded and searched
    assert happened >= {"background_started", "steered", "background_ended"}


async def test_a_named_budget_needs_a_runtime_and_may_share_an_agents_name():
    agent = Agent("support", model=ScriptedModel(lambda _: ToolCall("nothing")), budget=Budget(model_calls=2))
    with pytest.raises(DefinitionError, match="runtime="):
        await agent.run("go", budget=Budget(name="support", model_calls=50))
    async with Runtime() as runtime:
        assert (
            await agent.run("go", runtime=runtime, budget=Budget(name="support", model_calls=50))
        ).usage.model_calls == 2
