"""Calls to embedders and speech models that have a price are reserved and charged in the run's budget."""

import asyncio
import multiprocessing
import threading
from concurrent.futures import Future
from contextlib import suppress
from decimal import Decimal

import pytest

from covey import (
    Agent,
    Budget,
    BudgetExceeded,
    Budgets,
    Captain,
    Context,
    CustomAgent,
    DefinitionError,
    Embedder,
    Guards,
    Middleware,
    ModelError,
    OpenAIEmbedder,
    Price,
    Remote,
    Router,
    RunCancelled,
    Runs,
    Runtime,
    Swarm,
    ToolSearch,
    Toolset,
    tool,
    workflow,
)
from covey.captain import AgentBank, Plan, Role, Step
from covey.memory import KnowledgeBase, Lessons, Memory
from covey.speech import Audio
from covey.testing import ScriptedModel, ToolCall
from support import crashing
from support.clusters import nats_server, nodes  # noqa: F401
from support.effects import effects
from support.memories import PaidEmbedder, WordEmbedder
from support.providers import KEY, Failure, Provider, Raw
from support.scripts import calls_then_reports
from support.speech import RATE, Ears, Mouth, tone

FREE, CENT = Price(input=0, output=0), Decimal("0.01")


def agent(*calls, name="a", **options):
    """Its model costs nothing, makes each call once, and then answers with the last result."""

    def respond(request):
        made = sum(message.role == "tool" for message in request.messages)
        return calls[made] if made < len(calls) else request.messages[-1].text

    return Agent(name, model=ScriptedModel(respond, price=FREE), **options)


def using(function, **options):
    return agent(ToolCall("use"), tools=[tool(function, name="use", **{"idempotent": True} | options)])


async def every_use(embedder, runtime, folder):
    """A team for each place where a run can embed."""
    notes, lessons = Memory("notes", embedder=embedder), Lessons("lessons", embedder=embedder)
    manual, bank = KnowledgeBase("manual", embedder=embedder), AgentBank(embedder=embedder)
    (folder / "tea.txt").write_text("Tea is served at four.")
    await manual.sync(runtime, folder, progress=False)
    await notes.open(runtime).add("Ann likes tea.")
    await lessons.teach(runtime, "tea", "Warm the pot.")
    await bank.add(runtime, [Role(name="Cook")])

    async def search(ctx: Context, *_) -> None:
        await notes.of(ctx).search("tea")

    async def embed() -> None:
        await embedder.embed(texts=["tea"])

    async def instructions(ctx):
        return await search(ctx) or ""

    async def reply(messages, ctx):
        return await search(ctx) or "found"

    async def wrap(self, ctx, call, proceed):
        return await search(ctx) or await proceed(call)

    async def before_model(self, ctx, call):
        return await search(ctx) or call

    async def tools(self, *ctx):
        return await embed() or []

    def extended(base, **methods):
        return type("Searching", (base,), methods)()

    def flow(body):
        async def work(ctx: Context, task: str) -> None:
            await body(ctx)

        return workflow(work)

    plan = Plan(roles=[Role(name="Waiter", reason="Tea.")], steps=[Step(id="s", role="Waiter", task="serve")])
    planner = ScriptedModel(lambda request: plan if request.output else "served", price=FREE)
    return {
        "recall": agent(instructions=notes.recall()),
        "memory search": agent(ToolCall("search_notes", {"query": "tea"}), tools=notes.tools),
        "saving": agent(ToolCall("add_to_notes", {"text": "Bo likes coffee."}), tools=notes.tools),
        "knowledge": agent(ToolCall("search_manual", {"query": "tea"}), tools=[manual.tool]),
        "lessons": agent(instructions=lessons.recall()),
        "a new lesson": flow(lambda ctx: lessons.on_lesson(ctx, "tea", "cold", "hot")),
        "router": Swarm([Router("door", {"a": ["tea"]}, embedder=embedder), agent()]),
        "bank": Captain(model=planner, bank=bank),
        "tool search": agent(ToolCall("search_tools", {"query": "tea"}), tools=[ToolSearch([embed], embedder)]),
        "instructions": agent(instructions=instructions),
        "input guard": agent(guards=Guards(input=[search])),
        "output guard": agent(guards=Guards(output=[search])),
        "before_model": agent(middleware=[extended(Middleware, before_model=before_model)]),
        "wrap_model": agent(middleware=[extended(Middleware, wrap_model=wrap)]),
        "wrap_tool": agent(ToolCall("embed"), tools=[embed], middleware=[extended(Middleware, wrap_tool=wrap)]),
        "tools": agent(tools=[extended(Toolset, tools=tools)]),
        "tools_for": agent(tools=[extended(Toolset, tools_for=tools)]),
        "custom agent": CustomAgent("a", reply),
        "step": flow(lambda ctx: ctx.step(embed)),
        "record": flow(lambda ctx: ctx.record(embed)),
        "sync tool": using(lambda: asyncio.run(embed())),
    }


async def test_wherever_a_run_embeds_it_is_charged_in_dollars_only(tmp_path):
    async with Runtime() as runtime:
        for place, team in (await every_use(embedder := PaidEmbedder(), runtime, tmp_path)).items():
            embedder.seen.clear()
            result = await team.run("tea", runtime=runtime)
            assert (result.status, result.usage.usd) == ("completed", CENT * len(embedder.seen)), place
            own = result.usage.by_model["words"]
            assert own.usd == sum(each.usd for each in result.usage.by_agent.values()) == result.usage.usd > 0, place
            assert (own.tokens, own.model_calls) == (0, 0), place


async def test_wherever_a_run_embeds_a_call_that_does_not_fit_is_never_made(tmp_path):
    async with Runtime() as runtime:
        for place, team in (await every_use(embedder := PaidEmbedder(), runtime, tmp_path)).items():
            embedder.seen.clear()
            result = await team.run("tea", runtime=runtime, budget=Budget(usd=0.005))
            assert (result.status, embedder.seen, result.error.limit) == ("exhausted", [], "usd"), place
            result = await team.resume(result.id, runtime=runtime, budget=Budget(usd=1))
            # A tool that is not idempotent was stopped half way, so a person is asked about it.
            assert result.status == ("waiting" if place in ("saving", "wrap_tool", "step") else "completed"), place


@pytest.mark.parametrize("price", [None, FREE, 0.02], ids=["none", "free", "an attribute of its own"])
async def test_an_embedder_with_no_price_stays_outside_a_limit_in_dollars(price):
    embedder = WordEmbedder()
    embedder.price = price
    result = await using(lambda: embedder.embed(["tea"])).run("go", budget=Budget(usd=0))
    assert (result.status, embedder.seen, "words" in result.usage.by_model) == ("completed", ["tea"], False)


async def test_catching_the_refusal_does_not_save_the_run():
    embedder = PaidEmbedder()

    async def search() -> str:
        for texts in (["a", "b"], ["c"]):
            with suppress(BudgetExceeded):
                await embedder.embed(texts)
        return "Nothing found."

    result = await using(search).run("go", budget=Budget(usd=CENT))
    assert (result.status, embedder.seen) == ("exhausted", [])


async def test_a_named_budget_and_a_members_budget_hold_across_runs_and_resumes(store_url):
    embedder, pool = PaidEmbedder(), Budget(name="pool", usd=0.025)
    team = using(lambda: embedder.embed(["tea"]))

    async def instructions(ctx):
        return str(await embedder.embed(["tea"]))

    limited = agent(ToolCall("missing"), instructions=instructions, budget=Budget(usd=0.015))
    async with Runtime(store=store_url) as runtime:
        statuses = [(await team.run("go", runtime=runtime, budget=pool)).status for _ in range(3)]
        balance = await Budgets(runtime).get("pool")
        stopped = await limited.run("go", runtime=runtime)
        resumed = await limited.resume(stopped.id, runtime=runtime)
    assert (statuses, balance.spent.usd) == (["completed", "completed", "exhausted"], 2 * CENT)
    assert (resumed.status, resumed.usage.usd, len(embedder.seen)) == ("exhausted", CENT, 3)


async def test_a_finished_step_is_not_paid_again_and_a_function_that_starts_again_is(store_url):
    embedder = PaidEmbedder()

    @workflow
    async def work(ctx: Context, task: str) -> str:
        await ctx.step(lambda: embedder.embed(["once"]))
        await ctx.step(tool(asks, idempotent=True))
        return "done"

    async def asks(ctx: Context) -> str:
        await embedder.embed(["twice"])
        return await ctx.ask("Go on?")

    async with Runtime(store=store_url) as runtime:
        waiting = await work.run("go", runtime=runtime)
        result = await work.resume(waiting.id, runtime=runtime, answers={waiting.pending[0].id: "yes"})
    assert (result.output, embedder.seen, result.usage.usd) == ("done", ["once", "twice", "twice"], 3 * CENT)


async def test_a_workflow_that_embeds_outside_a_step_can_still_be_answered():
    embedder = PaidEmbedder()

    @workflow
    async def work(ctx: Context, task: str) -> str:
        await embedder.embed([task])
        return await ctx.ask("Go on?")

    async with Runtime() as runtime:
        waiting = await work.run("go", runtime=runtime)
        result = await work.resume(waiting.id, runtime=runtime, answers={waiting.pending[0].id: "yes"})
    assert (result.output, result.usage.usd) == ("yes", 2 * CENT)


async def test_a_call_in_flight_when_its_function_fails_is_waited_for_and_one_made_later_is_outside_the_run():
    entered, failed, later = asyncio.Event(), asyncio.Event(), asyncio.Event()
    tasks = []

    class Slow(PaidEmbedder):
        async def embed(self, texts):
            entered.set()
            await failed.wait()
            return await super().embed(texts)

    async def in_the_background():
        await embedder.embed(["during"])
        await later.wait()
        await embedder.embed(["after"])

    async def fail() -> None:
        tasks.append(asyncio.create_task(in_the_background()))
        await entered.wait()
        failed.set()
        raise ValueError

    embedder = Slow()
    result = await using(fail).run("go")
    later.set()
    await tasks[0]
    assert (embedder.seen, result.usage.usd) == (["during", "after"], CENT)


async def test_a_cancelled_call_is_charged_its_reservation():
    entered = asyncio.Event()

    class Stuck(PaidEmbedder):
        async def embed(self, texts):
            entered.set()
            await asyncio.Event().wait()

    async with Runtime() as runtime:
        run = await using(lambda: Stuck().embed(["tea"])).start("go", runtime=runtime)
        await entered.wait()
        await run.cancel()
        result = await run.wait()
    assert (result.status, result.usage.usd, result.usage.estimated) == ("cancelled", CENT, True)


async def test_a_crash_loop_cannot_embed_past_the_budget(shared_store_url, effects_file):
    exits = []
    for _ in range(3):
        process = multiprocessing.get_context("spawn").Process(
            target=crashing.crash_in_every_embedding, args=[shared_store_url]
        )
        process.start()
        await asyncio.to_thread(process.join)
        exits.append(process.exitcode)
    async with Runtime(store=shared_store_url) as runtime:
        result = await (await Runs(runtime).get("loop")).wait()
    assert (exits, result.status, result.usage.usd) == ([-9, -9, 0], "exhausted", 2 * CENT)
    assert effects(effects_file) == {"embedded": 2}


async def test_a_turn_on_another_node_is_charged_to_the_owners_budget(nodes):  # noqa: F811
    client, worker, embedder = await nodes.add(), await nodes.add(), PaidEmbedder()

    async def search() -> str:
        await asyncio.gather(embedder.embed(["a"]), embedder.embed(["b"]))
        return str(len(await embedder.embed(["c"])))

    await worker.host(using(search))
    stopped = await Remote("a").run("go", runtime=client, budget=Budget(usd=0.025))
    assert (stopped.status, stopped.usage.usd, len(embedder.seen)) == ("exhausted", 2 * CENT, 2)
    result = await Remote("a").resume(stopped.id, runtime=client, budget=Budget(usd=1))
    assert (result.output, result.usage.usd, len(embedder.seen)) == ("1", 5 * CENT, 5)


async def test_a_paid_tool_does_not_wait_for_its_own_reservation():
    embedder = PaidEmbedder()
    result = await using(lambda: embedder.embed(["tea"]), cost=0.02).run("go", budget=Budget(usd=0.025))
    assert (result.status, embedder.seen) == ("exhausted", [])


async def test_an_embedder_that_calls_another_is_charged_once():
    class Wrapper(Embedder):
        name = "wrapper"

        async def embed(self, texts):
            return await PaidEmbedder().embed(texts)

    class Priced(Wrapper):
        price = Price(input=1, output=0)

    assert (await using(lambda: Wrapper().embed(["tea"])).run("go")).usage.usd == CENT
    usd = (await using(lambda: Priced().embed(["thé"])).run("go")).usage.usd
    assert usd == Decimal(len("thé".encode()) + 8) / 10**6


def answer(count=1, **usage):
    return Raw({"data": [{"index": at, "embedding": [1.0]} for at in range(count)], "usage": usage})


@pytest.mark.parametrize(
    ("script", "tokens", "estimated"),
    [
        ([answer(prompt_tokens=2, total_tokens=2)], 2, False),
        ([answer(total_tokens=2)], 2, False),
        ([answer(prompt_tokens=500)], 500, False),
        ([Failure(429, retry_after=0), answer(prompt_tokens=2)], 2, False),
        ([answer(0, prompt_tokens=2)], 2, False),
        ([Failure(400)], 0, False),
        ([answer()], 11, True),
        ([answer(prompt_tokens=0)], 11, True),
        ([answer(prompt_tokens="2")], 11, True),
        ([Raw([])], 11, True),
    ],
)
async def test_openais_embedder_is_settled_on_its_report_at_the_published_price(script, tokens, estimated):
    with Provider(script) as server:
        embedder = OpenAIEmbedder("text-embedding-3-small", base_url=server.env["OPENAI_BASE_URL"], api_key=KEY)
        usage = (await using(lambda: embedder.embed(["tea"])).run("go")).usage
    assert (usage.usd, usage.estimated) == (tokens * Decimal("0.02") / 10**6, estimated)


async def test_openais_embedder_reserves_for_each_batch_at_the_price_it_is_given():
    with Provider() as server:
        address = {"base_url": server.env["OPENAI_BASE_URL"], "api_key": KEY}
        embedder = OpenAIEmbedder("own", price=Price(input=10, output=0), **address)
        result = await using(lambda: embedder.embed(["ab"] * 300)).run("go", budget=Budget(usd=0.025))
        assert (result.status, result.usage.usd, len(server.requests)) == ("exhausted", 2 * CENT, 2)
        assert OpenAIEmbedder("own", **address).price is None
    with pytest.raises(DefinitionError, match=r"Price\(input="):
        OpenAIEmbedder("own", price=0.02)


async def test_speech_that_a_tool_asks_for_is_charged_unless_it_is_refused():
    ears, mouth = Ears(ModelError("Busy.", billed=False), "hello", usd_per_minute=0.6), Mouth()
    paid_mouth = Mouth(usd_per_million_characters=1000)

    async def echo() -> None:
        text = await ears.transcribe(Audio(tone(2), RATE))
        await mouth.speak(text)
        await paid_mouth.speak(text)

    usage = (await using(echo, retries=1).run("go", budget=Budget(usd=1))).usage
    assert (usage.by_model["ears"].usd, usage.usd, usage.estimated) == (2 * CENT, Decimal("0.025"), False)
    assert (await using(echo).run("go", budget=Budget(usd=CENT))).status == "exhausted" and len(ears.heard) == 2


async def test_a_sync_tool_that_has_timed_out_can_spend_no_more():
    may_go_on, outcome = threading.Event(), Future()

    def slow() -> None:
        may_go_on.wait()
        try:
            outcome.set_result(asyncio.run(PaidEmbedder().embed(["tea"])))
        except RunCancelled as error:
            outcome.set_result(error)

    result = await Agent("a", model=calls_then_reports(ToolCall("slow")), tools=[tool(slow, timeout=0.05)]).run("go")
    may_go_on.set()
    assert "took over" in result.output and isinstance(await asyncio.wrap_future(outcome), RunCancelled)
