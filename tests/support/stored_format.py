"""The sample database that pins each version of the stored format.

To add the current version's, run `uv run python -m support.stored_format` in tests/ and commit the new file.
"""

import asyncio
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import psycopg
from pydantic import BaseModel

from covey import (
    Actor,
    Agent,
    BackgroundAgents,
    Backlogs,
    Budget,
    Compaction,
    Context,
    CustomAgent,
    Debate,
    GroupChat,
    Human,
    Media,
    Parallel,
    Pipeline,
    Review,
    Runtime,
    Swarm,
    Workspace,
    WrapUp,
    handler,
    tool,
    workflow,
)
from covey.runtime.stores import _schema
from covey.testing import Reply, ScriptedModel, ToolCall
from support.long_work import call, confirm, playing
from support.stores import opened

SAMPLES = Path(__file__).parents[1] / "runtime" / "stores" / "formats"
CURRENT = SAMPLES / f"version-{len(_schema.MIGRATIONS)}.db"


class Ticket(BaseModel):
    actions: list[str] = []


async def lookup(ctx: Context[Ticket], invoice: str) -> str:
    """Look up an invoice."""
    await ctx.update(lambda ticket: ticket.actions.append(f"lookup {invoice}"))
    return "charged twice"


@tool(approval=True)
async def refund(ctx: Context[Ticket], invoice: str) -> str:
    """Refund an invoice."""
    await ctx.update(lambda ticket: ticket.actions.append(f"refund {invoice}"))
    return "refunded"


def support_team(calls: list[str]) -> Swarm:
    """A team with scripted models, which add their agent's name to `calls` whenever they are called."""

    def triage(request):
        calls.append("triage")
        return Reply(calls=[ToolCall("transfer_to_billing", {})])

    def billing(request):
        calls.append("billing")
        done = [message.name for message in request.messages if message.role == "tool"]
        if request.messages[0 if request.messages[0].role == "user" else 1].text == "Hello":
            return f"I have read {sum(message.role == 'user' for message in request.messages)} messages."
        if "refund" in done:
            return "Refunded."
        return Reply(calls=[ToolCall("refund" if "lookup" in done else "lookup", {"invoice": "A-1"})])

    members = [
        Agent("triage", model=ScriptedModel(triage), handoffs=["billing"]),
        Agent("billing", model=ScriptedModel(billing), tools=[lookup, refund]),
    ]
    return Swarm(members, name="support", context_type=Ticket)


def every_pattern(calls: list[str]) -> Pipeline:
    """One team of each kind, then a person. The keys of their steps are part of the stored format."""

    def says(name, text):
        return Agent(name, model=ScriptedModel(lambda _: calls.append(name) or text))

    async def count(messages, ctx) -> int:
        calls.append("count")
        return len(messages)

    stages = [
        CustomAgent("count", count),
        Parallel([says("left", "L"), says("right", "R")]),
        Parallel([says("hare", "H"), says("tortoise", "T")], name="race", until="first"),
        GroupChat([says("a", "A"), says("b", "B"), says("c", "C")], select="random", max_turns=3),
        Debate([says("pro", "Answer: yes"), says("con", "Answer: no")], rounds=2, judge=says("judge", "Answer: yes")),
        Review([says("writer", "A draft."), says("critic", "Approved.")]),
        Human(),
    ]
    return Pipeline(stages, name="patterns")


def order_workflow(calls: list[str]):
    """A workflow with a version, which makes each kind of call and then waits for a signal and for an approval."""
    pricer = Agent("pricer", model=ScriptedModel(lambda request: calls.append("pricer") or request.messages[-1].text))

    def reserve(sku: str) -> Ticket:
        calls.append("reserve")
        return Ticket(actions=[sku])

    def insure() -> None:
        calls.append("insure")
        raise KeyError("no cover")

    @tool(approval=True)
    def ship(sku: str, express: bool = False) -> str:
        return f"shipped {sku}"

    @workflow(version="1")
    async def order(ctx: Context[Ticket], sku: str) -> list:
        number = await ctx.record(len, calls, key="number")
        reserved = await ctx.step(reserve, sku)
        quotes = await asyncio.gather(ctx.run(pricer, "a"), ctx.run(pricer, "b"))
        try:
            await ctx.step(insure)
        except KeyError:
            await ctx.update(lambda ticket: ticket.actions.append("uninsured"))
        await ctx.sleep(0)
        ctx.emit("ready")
        paid, shipped = await asyncio.gather(ctx.wait_for("paid", int), ctx.step(ship, sku))
        return [number, reserved.actions, quotes, ctx.state.actions, paid, shipped]

    return order


PHOTO = Media(bytes(range(256)) * 80, "image/png")


@workflow
async def take_notes(ctx: Context[Ticket], task: str) -> int:
    """Its context is large enough to be stored as edits and layers."""
    seen = len(ctx.state.actions)
    await ctx.update(lambda ticket: ticket.actions.append(str(seen) * 5000))
    return seen + (await ctx.wait_for("more", int) if task == "wait" else 0)


class Refusing(Actor):
    @handler
    async def take(self, ticket: Ticket) -> None:
        raise ValueError("not now")


async def write_mail(runtime: Runtime) -> None:
    """A run that has stepped aside, two messages in its mailbox, a stored publication, and a dead letter."""
    team, common = support_team([]), {"runtime": runtime, "scope": "mail"}
    await team.run("I was charged twice", run_id="aside", conversation="ann", while_waiting="continue", **common)
    ann = runtime.ref(team, "ann", scope="mail")
    await ann.tell("First", run_id="first")
    await ann.tell("Second", run_id="second")
    await runtime.subscribe("news.>", runtime.ref(team, "bob", scope="mail"), durable=True)
    await runtime.publish("news.today", "Hello", id="once")
    await runtime.subscribe("tickets", await runtime.spawn(Refusing), group="desk", durable=True, attempts=1)
    await runtime.publish("tickets", Ticket(actions=["open"]))
    while not await Backlogs(runtime).dead_letters():
        await asyncio.sleep(0.01)


def long_worker() -> Agent:
    """It edits a file, outgrows its window, and then waits for a background task that needs a person."""

    def skim() -> str:
        return "x" * 9000

    helper = Agent(
        "helper",
        model=ScriptedModel(lambda each: "Checked." if each.messages.called else call("confirm")),
        tools=[confirm],
    )
    steps = [call("write_file", path="log", text="entry " * 100, append=True), *[call("skim")] * 3]
    steps += [call("start_task", agent="helper", task="Check."), call("message_task", number=1, text="Twice.")]
    model = playing(*steps, call("collect_tasks", numbers=[1]))
    tools = [skim, Workspace(), BackgroundAgents([helper])]
    return Agent("worker", model=model, tools=tools, middleware=[Compaction(10_000), WrapUp()])


async def write_sample(path: Path) -> None:
    """A finished run in a conversation under a named budget, runs that wait for approval and input, and a workflow.

    Another scope has a conversation with large media and a large context.
    """
    team = support_team([])
    async with Runtime(store=f"sqlite:///{path}") as runtime:
        common = {"runtime": runtime, "scope": "acme"}
        daily = Budget(name="acme", model_calls=1000)
        finished = await team.run("Hello", run_id="finished", conversation="chat", budget=daily, **common)
        waiting = await team.run("I was charged twice", run_id="waiting", context=Ticket(), **common)
        patterns = await every_pattern([]).run("Go", run_id="patterns", **common)
        order = await order_workflow([]).run("tea", run_id="workflow", **common)
        large = {"runtime": runtime, "scope": "large", "conversation": "notes"}
        await take_notes.run(["Look", PHOTO], **large)
        await take_notes.run("Again", **large)
        await take_notes.run("wait", run_id="notes", **large)
        await write_mail(runtime)
        long = {"runtime": runtime, "scope": "long", "conversation": "work"}
        writes = playing(call("write_file", path="log", text="first " * 100))
        await Agent("worker", model=writes, tools=[Workspace()]).run("Begin", **long)
        await long_worker().run("Go on", run_id="work", **long)
    assert [each.status for each in (finished, waiting, patterns, order)] == ["completed", *["waiting"] * 3]


async def restore(sample, url, monkeypatch):
    """Make the store at `url` what the sample's version of Covey would have left."""
    if url.startswith("sqlite"):
        shutil.copyfile(sample, url.removeprefix("sqlite:///"))
        return
    with closing(sqlite3.connect(f"{sample.as_uri()}?immutable=1", uri=True)) as source:
        [(version,)] = source.execute("SELECT version FROM covey_format")
        with monkeypatch.context() as patch:
            patch.setattr(_schema, "MIGRATIONS", _schema.MIGRATIONS[:version])
            async with opened(url):
                pass
        with psycopg.connect(url) as target:
            for (table,) in source.execute(
                "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'covey%'"
            ).fetchall():
                target.execute(f"DELETE FROM {table}")
                for row in source.execute(f"SELECT * FROM {table}"):
                    target.execute(f"INSERT INTO {table} VALUES ({', '.join(['%s'] * len(row))})", row)
            if version > 1:
                target.execute("SELECT setval('covey_deliveries_id_seq', max(id)) FROM covey_deliveries")


if __name__ == "__main__":
    if CURRENT.exists():
        sys.exit(f"{CURRENT} exists. A released format never changes: add a migration instead.")
    SAMPLES.mkdir(exist_ok=True)
    asyncio.run(write_sample(CURRENT))
    print(f"Wrote {CURRENT}")
