"""`covey check` replays what is unfinished against new code, and calls and changes nothing."""

import asyncio
import sqlite3
import sys
from contextlib import closing
from types import SimpleNamespace

import psycopg
import pytest
from pydantic import BaseModel

from covey import (
    Agent,
    Context,
    CustomAgent,
    Guards,
    Human,
    Parallel,
    Pipeline,
    Remote,
    Runs,
    Runtime,
    ToolCall,
    tool,
    workflow,
)
from covey.testing import ScriptedModel
from support.commands import invoke
from support.every_team import TASK, TEAMS, Cast
from support.scripts import calls_then_reports, events_of, says
from support.stored_format import SAMPLES, every_pattern, restore, support_team


@pytest.fixture
def check(sqlite_url, monkeypatch, capsys):
    async def check(team, *words, store=sqlite_url):
        monkeypatch.setitem(sys.modules, "deployed", SimpleNamespace(team=team))
        return await asyncio.to_thread(invoke, capsys, "check", "deployed:team", "--store", store, *words)

    return check


@pytest.fixture
async def rt(sqlite_url):
    async with Runtime(store=sqlite_url, grace=0) as runtime:
        yield runtime


def verdicts(printed):
    return {each["id"]: each["verdict"] for each in printed.json}


def charge(amount: int) -> int:
    return amount


def order(amount, **options):
    @workflow(name="order", **options)
    async def member(ctx: Context, task: str) -> str:
        await ctx.step(charge, amount if task == "big" else 0)
        return await ctx.ask("Go on?")

    return member


async def test_it_lists_the_runs_of_every_scope_that_would_not_fit_and_says_why(check, rt):
    await order(1).run("big", runtime=rt, run_id="big", scope="acme")
    await order(1).run("small", runtime=rt, run_id="small")
    await order(1, version="0").run("big", runtime=rt, run_id="pinned")
    await Human("other").run("hi", runtime=rt, run_id="orphan")

    same, changed = await check(order(1)), await check(order(2))
    assert (same.code, same.out.splitlines()[-1]) == (0, "Checked 2 runs and 0 conversations: none would be refused.")
    assert "1 run of order@0" in same.out and "1 run of other: It was not checked" in same.out
    assert (changed.code, changed.out.splitlines()[0]) == (1, 'The run "big" in scope "acme" does not fit:')
    assert 'ctx.step(charge, {"amount":2})' in changed.out
    expected = {"big": "does_not_fit", "small": "fits", "pinned": "other_version", "orphan": "other_team"}
    assert verdicts(await check(order(2), "--json")) == expected
    assert verdicts(await check([order(2), order(1, version="0")], "--json")) == expected | {"pinned": "fits"}
    assert (await check(order(2), "--scope", "")).code == 0


async def test_a_queued_run_that_leaves_the_version_to_its_host_is_checked_against_the_highest(check, rt):
    class Cart(BaseModel):
        total: int

    await Remote("order").enqueue("big", runtime=rt, run_id="queued", context={"total": "much"})
    untyped, typed = order(1, version="9"), order(1, version="10", context_type=Cart)

    assert verdicts(await check(untyped, "--json")) == {"queued": "fits"}
    assert verdicts(await check([untyped, typed], "--json")) == {"queued": "does_not_fit"}


def in_a_workflow(call):
    @workflow
    async def outer(ctx: Context) -> list:
        return await asyncio.gather(ctx.ask("And this?"), call(ctx))

    return outer


def as_a_tool(inner):
    return Agent("agent", model=calls_then_reports(ToolCall("order", {"task": "big"})), tools=[inner.as_tool()])


NESTINGS = {
    "team": lambda inner: Pipeline([says("first", "big"), Parallel([Human(), inner])], carry_task=False),
    "run": lambda inner: in_a_workflow(lambda ctx: ctx.run(inner, "big")),
    "turn": lambda inner: in_a_workflow(lambda ctx: ctx.turn(inner)),
    "step": lambda inner: in_a_workflow(lambda ctx: ctx.step(inner.as_tool(), "big")),
    "tool": as_a_tool,
    "tool in a workflow": lambda inner: in_a_workflow(lambda ctx: ctx.run(as_a_tool(inner), "go")),
}


@pytest.mark.parametrize("nest", NESTINGS.values(), ids=NESTINGS)
async def test_it_reaches_a_workflow_inside_another_member(check, rt, nest, monkeypatch):
    monkeypatch.setattr("covey.agents.engine._replayer.PATIENCE", 0.05)
    await nest(order(1)).run("big", runtime=rt, run_id="r")
    assert verdicts(await check(nest(order(1)), "--json")) == {"r": "fits"}
    assert verdicts(await check(nest(order(2)), "--json")) == {"r": "does_not_fit"}


async def test_it_calls_nothing_that_was_in_flight_or_comes_next(check, sqlite_url):
    called, all_begun, is_checking = [], asyncio.Event(), False

    async def effect(*args):
        called.append(args)
        if len(called) == 7:
            all_begun.set()
        if not is_checking:
            await asyncio.Event().wait()

    async def fetch() -> None:
        await effect()

    members = [
        Agent("model", model=ScriptedModel(effect)),
        Agent("instructed", model=ScriptedModel(effect), instructions=effect),
        Agent("guarded", model=ScriptedModel(effect), guards=Guards(input=[effect])),
        Agent("user", model=calls_then_reports(ToolCall("fetch")), tools=[tool(fetch, idempotent=True)]),
        CustomAgent("custom", effect),
    ]

    @workflow
    async def busy(ctx: Context) -> None:
        calls = [ctx.run(member, "go") for member in members]
        calls += [ctx.step(tool(fetch, idempotent=True)), ctx.record(effect)]
        await asyncio.gather(*calls, *([ctx.start(members[0], "go"), ctx.update(effect)] if is_checking else []))

    async with Runtime(store=sqlite_url, grace=0) as rt:
        await busy.start("go", runtime=rt, run_id="r", context={})
        await all_begun.wait()
    is_checking, before = True, dump(sqlite_url)
    assert verdicts(await check(busy, "--json")) == {"r": "fits"}
    assert (len(called), dump(sqlite_url)) == (7, before)


@pytest.mark.parametrize("kind", TEAMS)
async def test_every_kind_of_team_fits_its_own_journal_wherever_that_ends(check, rt, kind):
    await TEAMS[kind](Cast()).run(TASK, runtime=rt, run_id="whole")
    for event in (await events_of(rt, "whole"))[1:]:
        await Runs(rt).fork("whole", at=event.seq)
    cast = Cast()
    expected = {"fits", "partly_checked"} if kind == "captain" else {"fits"}  # A specialist's open call is not entered.
    assert (set(verdicts(await check(TEAMS[kind](cast), "--json")).values()), cast.calls) == (expected, [])


async def test_what_it_cannot_reach_is_said_and_is_no_failure(check, rt):
    @workflow
    async def distant(ctx: Context) -> str:
        return await ctx.ask(await ctx.run(Remote("far"), "go"))

    @workflow
    async def needy(ctx: Context) -> str:
        return await ctx.ask(ctx.deps)

    async def reply(messages, ctx):
        return await ctx.run(order(1), "big")

    await rt.host(says("far", "away"))
    for member in (members := [distant, needy, CustomAgent("custom", reply)]):
        await member.run("go", runtime=rt, run_id=member.name, deps="Go on?")
    printed = await check(members, "--json")
    assert (printed.code, verdicts(printed)) == (0, dict.fromkeys(["distant", "needy", "custom"], "partly_checked"))


class Old(BaseModel):
    customer: str = "ann"


class New(Old):
    tier: str


async def test_a_conversation_whose_context_no_longer_validates_does_not_fit(check, rt):
    await says("desk", "hi", context_type=Old).run("hi", runtime=rt, conversation="kept")
    await says("desk", "hi", context_type=Old).run("hi", runtime=rt, conversation="pruned", run_id="gone")
    await says("other", "hi", context_type=Old).run("hi", runtime=rt, conversation="theirs")
    await Runs(rt).delete("gone")
    assert verdicts(await check(says("desk", "hi", context_type=Old), "--json")) == {"kept": "fits", "pruned": "fits"}
    changed = await check(says("desk", "hi", context_type=New, version="2"))
    assert (changed.code, changed.out.count("does not fit"), "tier" in changed.out) == (1, 2, True)


async def test_a_run_whose_context_no_longer_validates_does_not_fit(check, rt):
    await Human("desk", context_type=Old).run("hi", runtime=rt, run_id="r")
    assert verdicts(await check(Human("desk", context_type=New), "--json")) == {"r": "does_not_fit"}


async def test_failed_runs_are_checked_on_request(check, rt):
    await Pipeline([CustomAgent("a", lambda *_: 1 / 0)]).run("go", runtime=rt)
    renamed = Pipeline([says("b", "hi")])
    assert [(await check(renamed, *words)).code for words in ([], ["--failed"])] == [0, 1]


async def test_it_reads_every_page_of_runs(check, rt):
    async for _ in order(1).map(["big"] * 1100, runtime=rt):
        pass
    assert "1,100 would be refused" in (await check(order(2))).out


def dump(url):
    tables = ["covey_format", "covey_runs", "covey_events", "covey_letters", "covey_records"]
    connect = psycopg.connect if url.startswith("postgres") else lambda _: sqlite3.connect(url.partition("///")[2])
    with closing(connect(url)) as connection:
        return [connection.execute(f"SELECT * FROM {table}").fetchall() for table in tables]


async def test_a_store_of_an_older_format_is_read_and_not_migrated(check, shared_store_url, monkeypatch):
    await restore(SAMPLES / "version-1.db", shared_store_url, monkeypatch)
    calls, before = [], dump(shared_store_url)
    printed = await check([support_team(calls), every_pattern(calls)], "--json", store=shared_store_url)
    assert verdicts(printed) == {"waiting": "fits", "patterns": "fits", "chat": "fits"}
    assert (calls, dump(shared_store_url)) == ([], before)


async def test_a_database_that_covey_has_never_used_is_an_error(check, postgres_url):
    printed = await check(order(1), store=postgres_url)
    assert (printed.code, "no tables" in printed.err) == (1, True)
