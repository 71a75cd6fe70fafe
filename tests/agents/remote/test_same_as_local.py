"""What a member does in its team's process, it does on another node."""

import asyncio
from contextlib import AsyncExitStack
from uuid import uuid4

import pytest
from pydantic import BaseModel

from covey import (
    Agent,
    Approve,
    Blocked,
    Context,
    DefinitionError,
    Guards,
    Pipeline,
    Remote,
    Runtime,
    Swarm,
    ToolFinished,
    WebSearch,
    tool,
)
from covey.memory import Citations, Lessons, Memory, Source, retriever
from covey.testing import Reply, ScriptedModel, ToolCall
from support.memories import WordEmbedder
from support.scripts import Listener, calls_then_reports, events_of, says, transfers


@retriever
def search(query: str) -> list[Source]:
    """Search the web."""
    return [Source("policy#1", "Refunds are paid within 30 days.")]


def finder():
    return Agent("finder", model=calls_then_reports(ToolCall("search", {"query": "refunds"})), tools=[search])


@pytest.fixture
async def cluster(sqlite_url):
    """The run's owner, and a function that hosts a member on a node of its own."""
    url = f"inproc://{uuid4().hex}"
    async with AsyncExitStack() as stack:

        async def elsewhere(member):
            await (await stack.enter_async_context(Runtime(url, sqlite_url))).host(member)
            return Remote(member.name)

        yield await stack.enter_async_context(Runtime(url, sqlite_url)), elsewhere


@pytest.fixture(params=["the first", "the second", "both"])
def spread(request, cluster):
    async def pipeline(first, second):
        elsewhere = cluster[1]
        first = first if request.param == "the second" else await elsewhere(first)
        return Pipeline([first, second if request.param == "the first" else await elsewhere(second)])

    return pipeline


@pytest.mark.parametrize(("quote", "holds"), [("paid within 30 days", True), ("paid within 60 days", False)])
async def test_a_citation_is_checked_against_what_another_node_retrieved(cluster, spread, quote, holds):
    writer = says("writer", f'[policy#1: "{quote}"]', guards=Guards(output=[Citations()]))
    result = await (await spread(finder(), writer)).run("go", runtime=cluster[0])
    assert (result.status, isinstance(result.error, Blocked)) == (("completed", False) if holds else ("failed", True))


async def test_untrusted_text_read_on_one_node_makes_an_effect_on_another_wait(cluster, spread):
    def send(ctx: Context) -> str:
        return f"untrusted={ctx.untrusted}"

    guards = Guards(approve_after_untrusted=True)
    sender = Agent("sender", model=calls_then_reports(ToolCall("send")), tools=[send], guards=guards)
    team = await spread(finder(), sender)
    (question,) = (await team.run("go", runtime=cluster[0], run_id="r")).pending
    assert "outside source" in question.prompt
    assert (await team.resume("r", runtime=cluster[0], answers={question.id: Approve()})).output == "untrusted=True"


async def test_a_worker_remembers_in_the_scope_of_the_run(cluster):
    owner, elsewhere = cluster
    notes = Memory("notes", embedder=WordEmbedder())
    model = calls_then_reports(ToolCall("add_to_notes", {"text": "Ana likes trains."}))
    await (await elsewhere(Agent("clerk", model=model, tools=notes.tools))).run("go", runtime=owner, scope="acme")
    assert [await notes.open(owner, scope=scope).count() for scope in ("acme", "")] == [1, 0]


async def test_a_worker_learns_from_an_approval_that_the_owner_recorded(cluster):
    owner, elsewhere = cluster
    lessons = Lessons("desk", embedder=WordEmbedder())

    @tool(approval=True)
    def pay(amount: int) -> str:
        return "paid"

    model = calls_then_reports(ToolCall("pay", {"amount": 9}))
    clerk = await elsewhere(Agent("clerk", model=model, tools=[pay], guards=Guards(output=[lessons.learn])))
    await clerk.run("Pay Ana", runtime=owner, on_question=lambda _: Approve(arguments={"amount": 5}))
    (lesson,) = await lessons.open(owner).entries()
    assert "Pay Ana" in lesson.text and '{"amount": 5}' in lesson.text


class Counted(BaseModel):
    count: int = 0


class Ticket(Counted):
    customer: str = "nobody"


async def test_a_worker_that_knows_part_of_the_context_leaves_the_rest_alone(cluster):
    async def bump(ctx: Context[Counted]) -> None:
        await ctx.update(lambda counted: setattr(counted, "count", 1))

    owner, elsewhere = cluster
    counter = await elsewhere(Agent("counter", model=calls_then_reports(ToolCall("bump")), tools=[bump]))
    result = await counter.run("go", runtime=owner, context=Ticket(customer="Ana"))
    assert result.context == Ticket(count=1, customer="Ana")


async def test_a_worker_can_remove_a_key_of_the_context(cluster):
    async def drop(ctx: Context[dict]) -> None:
        await ctx.update(lambda state: state.pop("a"))

    owner, elsewhere = cluster
    dropper = await elsewhere(Agent("dropper", model=calls_then_reports(ToolCall("drop")), tools=[drop]))
    assert (await dropper.run("go", runtime=owner, context={"a": 1, "b": 2})).context == {"b": 2}


@pytest.mark.parametrize("remote", [False, True])
async def test_what_an_input_guard_took_out_does_not_reach_the_next_agent(cluster, remote):
    owner, elsewhere = cluster
    door = transfers("door", "back", guards=Guards(input=[lambda ctx, text: text.replace("4111", "****")]))
    back = Agent("back", model=(model := Listener(lambda _: "done")))
    await Swarm([await elsewhere(door) if remote else door, back]).run("Card 4111", runtime=owner)
    assert [message.text for message in model.heard[0] if message.role == "user"] == ["Card ****"]


async def test_cancelling_lets_a_workers_started_effect_finish_and_be_recorded(cluster):
    owner, elsewhere = cluster
    entered, go = asyncio.Event(), asyncio.Event()

    async def pay() -> str:
        entered.set()
        await go.wait()
        return "paid"

    payer = await elsewhere(Agent("payer", model=ScriptedModel(lambda _: ToolCall("pay")), tools=[pay]))
    run = await payer.start("go", runtime=owner)
    await entered.wait()
    cancelling = asyncio.ensure_future(run.cancel())
    await asyncio.wait([cancelling], timeout=0.2)
    go.set()
    await cancelling
    assert [event.message.text for event in await events_of(owner, run.id, ToolFinished)] == ["paid"]


@pytest.mark.parametrize("guards", [Guards(tool=[lambda ctx, call: False]), Guards(approve_after_untrusted=True)])
def test_guards_that_a_remote_could_not_enforce_are_refused(guards):
    with pytest.raises(DefinitionError, match="where it is hosted"):
        Remote("far", guards=guards)


async def test_what_a_web_search_found_is_known_and_untrusted_on_every_node(cluster, spread):
    found = Reply("Found it.", sources=[Source("https://example.com", "Refunds are paid within 30 days.")])
    searcher = Agent("searcher", model=ScriptedModel([found]), tools=[WebSearch()])
    writer = Agent(
        "writer",
        model=ScriptedModel(['Soon [https://example.com: "paid within 30 days"].']),
        guards=Guards(output=[Citations(), lambda ctx, answer: ctx.untrusted]),
    )
    result = await (await spread(searcher, writer)).run("When?", runtime=cluster[0])
    assert (result.status, result.sources) == ("completed", found.sources)
