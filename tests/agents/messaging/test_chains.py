"""Agents wake each other through topics and mailboxes, within the budgets and the hops of the run that began it."""

import asyncio

import pytest

from covey import (
    Agent,
    Backlogs,
    Budget,
    BudgetExceeded,
    Budgets,
    BusTools,
    Context,
    DefinitionError,
    OnTopic,
    Remote,
    Runs,
    Runtime,
    ToolCall,
    workflow,
)
from covey.agents.calls._tool_call import UNTRUSTED
from covey.agents.engine import _messaging
from covey.testing import ScriptedModel
from support.jobs import Job, drained, join
from support.mail import heard, recorder, runs_end
from support.scripts import calls_then_reports
from support.troubled import until

OWN = Budget(name="own", model_calls=1000)


def player(name, other):
    """It answers every message by publishing one, and ends at once if that was refused."""
    call = ToolCall("publish", {"topic": f"to.{other}", "text": "your turn"})
    return Agent(name, model=calls_then_reports(call), tools=[BusTools(publish=["to.*"])])


async def wire(runtime, agent, way):
    triggers = [OnTopic(f"to.{agent.name}", str, budget=OWN, durable="durable" in way)] if "trigger" in way else []
    await runtime.host(agent, triggers=triggers)
    if not triggers:
        await runtime.subscribe(f"to.{agent.name}", runtime.ref(agent, agent.name), durable="durable" in way)


@pytest.fixture(params=["plain", "durable", "plain trigger", "durable trigger"])
async def table(request, sqlite_url):
    """Two players on two nodes."""
    async with Runtime("inproc://table", sqlite_url) as one, Runtime("inproc://table", sqlite_url) as two:
        await wire(one, ping := player("ping", "pong"), request.param)
        await wire(two, player("pong", "ping"), request.param)
        yield ping, one, two


async def test_a_chain_stops_at_its_hops_and_all_of_it_has_the_first_runs_budget_and_labels(table):
    ping, one, two = table
    await ping.run("serve", runtime=one, budget=Budget(name="rally", model_calls=99), max_hops=3, labels={"game": "1"})
    await until(lambda: one.dead_letters + two.dead_letters)
    runs = await runs_end(one, 4)
    assert [(run.team, run.labels["game"]) for run in runs] == [("pong", "1"), ("ping", "1")] * 2
    assert (await Budgets(one).get("rally")).spent.model_calls == 8
    assert all("limit of hops" in letter.error for letter in await Backlogs(one).dead_letters())


async def test_a_chain_stops_when_the_first_runs_named_budget_is_spent(table):
    ping, one, _ = table
    await ping.run("serve", runtime=one, budget=Budget(name="rally", model_calls=4, concurrency=1))

    async def has_ended():
        runs = await Runs(one).list()
        return sum(run.model_calls for run in runs) >= 4 and {run.status for run in runs} <= {"completed", "exhausted"}

    await until(has_ended)
    await until(lambda: Runs(one).list(status="exhausted"))
    assert (await Budgets(one).get("rally")).spent.model_calls == 4


async def test_by_default_one_agent_may_wake_another_ten_times_in_a_row_and_a_child_is_no_way_round():
    @workflow
    async def relay(ctx: Context, n: int) -> None:
        await ctx.start(forward, str(n))

    @workflow
    async def forward(ctx: Context, n: int) -> None:
        await ctx.tell(relay, "r", str(n + 1))

    async with Runtime() as runtime:
        await runtime.host(relay)
        await runtime.ref(relay, "r").tell("0")
        last, *_ = await runs_end(runtime, 22)
        error = (await (await Runs(runtime).get(last.id)).wait()).error
    assert (last.task, last.status, type(error), error.limit) == ("10", "exhausted", BudgetExceeded, "hops")


async def test_a_workflow_publishes_tells_and_queues_once_however_often_it_resumes(store_url):
    seen, desk = [], recorder()

    @workflow
    async def order(ctx: Context) -> None:
        await ctx.publish("jobs.new", Job(1))
        await ctx.publish("jobs.new", Job(1))
        await ctx.tell(desk, "ann", "told")
        await ctx.runtime.ref(desk, "ann").tell("told by ref")
        await desk.enqueue("queued", runtime=ctx.runtime, priority=1)
        await ctx.wait_for("a")
        await ctx.wait_for("b")

    async with Runtime(store=store_url) as runtime:
        await join(runtime, seen)
        run = await order.start("go", runtime=runtime, scope="acme")
        for name in "ab":
            await run.wait()
            await run.signal(name)
        assert (await run.wait()).status == "completed"
        await drained(runtime)
        queued = await Runs(runtime).list(status="queued", scope="acme")
    assert (seen, [run.task for run in queued]) == ([1, 1], ["queued", "told by ref", "told"])


async def test_a_publication_is_not_repeated_if_its_run_is_lost_before_it_is_recorded(sqlite_url, monkeypatch):
    seen, published = [], asyncio.Event()

    @workflow
    async def order(ctx: Context) -> None:
        await ctx.publish("jobs.new", Job(1))

    async with Runtime(store=sqlite_url, grace=0) as runtime:

        async def publish_and_hang(*arguments):
            await publish(*arguments)
            published.set()
            await asyncio.Event().wait()

        (await join(runtime, seen)).cancel()
        publish = runtime._publisher.publish
        monkeypatch.setattr(runtime._publisher, "publish", publish_and_hang)
        await order.start("go", runtime=runtime, run_id="r")
        await published.wait()
    async with Runtime(store=sqlite_url) as runtime:
        assert (await order.resume("r", runtime=runtime)).status == "completed"
        assert (await Backlogs(runtime).groups())[0].queued == 1


async def test_a_sync_tool_and_a_member_on_another_node_can_publish_too(sqlite_url):
    def announce(ctx: Context) -> str:
        ctx.publish("news", "from a thread")
        return "done"

    crier = Agent("crier", model=calls_then_reports(ToolCall("announce")), tools=[announce])
    async with Runtime("inproc://town", sqlite_url) as one, Runtime("inproc://town", sqlite_url) as two:
        await two.host(crier)
        await one.host(desk := recorder())
        await one.subscribe("news", one.ref(desk, "ann"), durable=True)
        await Remote("crier").run("go", runtime=one, budget=Budget(name="town", model_calls=9))
        await runs_end(one, 2)
        assert (await heard(one, "ann"), (await Budgets(one).get("town")).spent.model_calls) == (["from a thread"], 3)


def obedient(name, toolset, **options):
    """It makes the call that its task spells out, as in `subscribe pattern=a.b`, and otherwise only listens."""

    def respond(request):
        last = request.messages[-1]
        verb, *pairs = last.text.split()
        if last.role == "user" and verb in ("publish", "subscribe", "unsubscribe", "send_message"):
            return ToolCall(verb, dict(pair.split("=") for pair in pairs))
        return last.text

    return Agent(name, model=ScriptedModel(respond), tools=[toolset], **options)


async def test_a_model_forms_links_that_outlast_a_restart_under_its_own_budget_and_does_not_hear_itself(sqlite_url):
    crew = obedient("crew", BusTools(publish=["incidents.>"], subscribe=["incidents.>"], agents=["medics"]))
    medics, budget = recorder("medics"), Budget(name="city", model_calls=99)
    async with Runtime(store=sqlite_url) as runtime:
        await runtime.host(crew)
        await runtime.ref(crew, "boats", budget=budget).ask("subscribe pattern=incidents.flood.*")
    async with Runtime(store=sqlite_url) as runtime:
        await asyncio.gather(runtime.host(crew), runtime.host(medics))
        boats = runtime.ref(crew, "boats")
        await boats.ask("publish topic=incidents.flood.roof text=mine")
        await runtime.publish("incidents.flood.roof", "twelve people")
        await runs_end(runtime, 3)
        assert (await heard(runtime, "boats"))[2:] == ['Published to "incidents.flood.roof": twelve people']
        assert (await Budgets(runtime).get("city")).spent.model_calls == 3

        await boats.ask("send_message agent=medics subject=flood text=help")
        await runs_end(runtime, 5)
        assert await heard(runtime, "medics/flood") == ['From crew, on the subject "flood": help']
        answers = [(await boats.ask("unsubscribe pattern=incidents.flood.*")).output for _ in range(2)]
        assert [each.split()[0] for each in answers] == ["Unsubscribed", "You"]
        assert await Backlogs(runtime).groups() == []


@pytest.mark.parametrize(
    ("task", "words"),
    [
        ("publish topic=orders.paid text=x", "not allowed. It must be within: incidents.*"),
        ("publish topic=incidents.* text=x", "wildcards are only for subscribing"),
        ("subscribe pattern=incidents.>", "not allowed"),
        ("subscribe pattern=>", "not allowed"),
        ("subscribe pattern=covey.runs.x", "not allowed"),
        ("subscribe pattern=incidents.b", "may have 1 subscriptions"),
        ("send_message agent=boss subject=s text=x", "The agents are: medics"),
        ("send_message agent=medics subject= text=x", "1 to 200 characters"),
        ("send_message agent=medics subject=s text=x", "too many agents have woken each other"),
    ],
)
async def test_a_model_is_told_what_it_may_not_do_and_nothing_is_sent(task, words, monkeypatch):
    monkeypatch.setattr(_messaging, "MOST_SUBSCRIPTIONS", 1)
    crew = obedient("crew", BusTools(publish=["incidents.*"], subscribe=["incidents.*", "*.runs.*"], agents=["medics"]))
    async with Runtime() as runtime:
        await crew.run("subscribe pattern=incidents.a", runtime=runtime, conversation="c")
        assert words in (await crew.run(task, runtime=runtime, conversation="c", max_hops=0)).output
        assert [each.patterns for each in await Backlogs(runtime).groups()] == [("incidents.a",)]
        assert await Backlogs(runtime).runs() == []


@pytest.mark.parametrize("task", ["publish topic=news text=x", "send_message agent=reader subject=s text=x"])
async def test_what_a_model_passes_on_after_reading_outside_text_is_untrusted_for_its_reader(task):
    seen = []

    def instructions(ctx: Context) -> str:
        seen.append(ctx.untrusted)
        return ""

    reader = obedient("reader", BusTools(subscribe=["news"]), instructions=instructions)
    crew = obedient("crew", BusTools(publish=["news"], agents=["reader"]))
    async with Runtime() as runtime:
        await runtime.host(reader)
        await runtime.ref(reader, "r").ask("subscribe pattern=news")
        await crew.run(task, runtime=runtime, history=[{"role": "user", "content": f"{UNTRUSTED}A web page."}])
        await runs_end(runtime, 3)
    assert (seen[0], seen[-1]) == (False, True)


async def test_a_model_is_offered_only_the_tools_for_what_is_allowed():
    tools = await BusTools(publish=["a.>"], agents=[recorder(description="Takes notes.")]).tools()
    assert [tool.name for tool in tools] == ["publish", "send_message"]
    assert "a.>" in tools[0].schema.description and "desk: Takes notes." in tools[1].schema.description
    for wrong in ({}, {"publish": "a.>"}, {"subscribe": ["a..b"]}, {"agents": [print]}):
        with pytest.raises(DefinitionError):
            BusTools(**wrong)


async def test_a_run_that_queues_itself_stops_at_its_hops_unless_it_gives_them_anew():
    @workflow
    async def again(ctx: Context, n: int) -> None:
        await again.enqueue(str(n + 1), runtime=ctx.runtime, **({"max_hops": 1} if n == 0 else {}))

    async with Runtime() as runtime:
        await runtime.host(again)
        await again.enqueue("0", runtime=runtime, max_hops=0)
        assert [run.status for run in await runs_end(runtime, 3)] == ["exhausted", "completed", "completed"]


async def test_a_model_that_subscribes_again_leaves_the_operators_subscription_as_it_was():
    crew = obedient("crew", BusTools(subscribe=[">"]))
    async with Runtime() as runtime:
        await runtime.host(crew)
        await runtime.subscribe("news", runtime.ref(crew, "c", budget=OWN), durable=True, backlog=5)
        for pattern in ("news", "other"):
            await runtime.ref(crew, "c").ask(f"subscribe pattern={pattern}")
        await runtime.publish("news", "hello")
        await runs_end(runtime, 3)
        assert (await Budgets(runtime).get("own")).spent.model_calls == 1
        assert [each.backlog for each in await runtime.store.messages.subscriptions()] == [5, 5]


async def test_a_message_from_a_run_with_no_runtime_is_refused_and_not_lost():
    result = await obedient("crew", BusTools(agents=["medics"])).run("send_message agent=medics subject=s text=x")
    assert "no runtime=" in result.output
