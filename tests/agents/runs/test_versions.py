"""A run stays on the version that it started with, so old and new code can be hosted side by side."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel

from covey import (
    Agent,
    Budget,
    Context,
    CustomAgent,
    DefinitionChanged,
    DefinitionError,
    Human,
    OnSchedule,
    OnTopic,
    Pipeline,
    Remote,
    Runs,
    Runtime,
    load_team,
    save_team,
    workflow,
)
from support.actors import until
from support.scripts import says, settled
from support.workflows import answer_all, signal


def desk(version):
    @workflow(name="desk", version=version)
    async def member(ctx: Context, task: str) -> str:
        if task == "ask":
            await ctx.ask("Go on?")
        if task == "wait":
            await ctx.wait_for("go")
        return f"{version}{ctx.deps or ''}"

    return member


@pytest.mark.parametrize("old", ["1", None])
async def test_answers_and_signals_wake_the_version_that_a_run_started_with(store_url, old):
    v1, v2 = desk(old), desk("2")
    async with Runtime(store=store_url) as rt:
        await rt.host(v1, deps=" old")
        await rt.host(v2, deps=" new")
        asked = await v1.run("ask", runtime=rt, run_id="asked")
        await v1.run("wait", runtime=rt, run_id="old")
        await v2.run("wait", runtime=rt, run_id="new")
        assert [run.id for run in await Runs(rt).list(version=old or "", status="waiting")] == ["old", "asked"]
        assert [run.version for run in await Runs(rt).list()] == ["2", old or "", old or ""]

        await (await Runs(rt).get("asked")).answer(asked.pending[0].id, "yes")
        await signal(rt, "old", "go")
        await signal(rt, "new", "go")
        outputs = [(await settled(rt, each, "completed")).output for each in ("asked", "old", "new")]
        assert outputs == [f"{old} old", f"{old} old", "2 new"]


@pytest.mark.parametrize(("old", "new"), [("1", "2"), (None, "1"), ("1", None)])
async def test_another_version_goes_on_with_a_run_only_through_a_host_of_its_own(old, new):
    v1, v2 = desk(old), desk(new)
    async with Runtime() as rt:
        waiting = await v1.run("ask", runtime=rt, run_id="r")
        with pytest.raises(DefinitionChanged, match="stays on it"):
            await answer_all(v2, rt, waiting, "no")
        with pytest.raises(DefinitionChanged, match="stays on it"):
            await v2.run("ask", runtime=rt, run_id="r")
        assert (await (await v2.start("ask", runtime=rt, run_id="r")).wait()).pending == waiting.pending

        await rt.host(v1, deps=" old")
        await rt.host(v2, deps=" new")
        assert (await v2.run("ask", runtime=rt, run_id="r")).pending == waiting.pending
        assert (await answer_all(v2, rt, waiting)).output == f"{old} old"


async def test_a_run_that_has_completed_gives_its_result_to_any_version():
    async with Runtime() as rt:
        await desk("1").run("hi", runtime=rt, run_id="r")
        assert (await desk("2").run("hi", runtime=rt, run_id="r")).output == "1"
        assert (await desk("2").resume("r", runtime=rt)).output == "1"


async def test_a_host_leaves_the_runs_of_other_versions_alone_however_many_are_due(shared_store_url, caplog):
    async with Runtime(store=shared_store_url) as rt:
        for number, member in enumerate([*[desk("1")] * 20, desk("2")]):
            await member.run("wait", runtime=rt, run_id=str(number))
            await signal(rt, str(number), "go")
        await rt.host(desk("2"))
        await settled(rt, "20", "completed")
        assert (len(await Runs(rt).list(version="1", status="waiting")), caplog.records) == (20, [])
        async with Runtime(store=shared_store_url) as old:
            await old.host(desk("1"))
            assert (await settled(rt, "19", "completed")).output == "1"


async def test_a_conversation_takes_the_new_version_even_behind_a_run_that_waits():
    v1, v2 = desk("1"), desk("2")
    async with Runtime() as rt:
        await rt.host(v1)
        await v1.run("wait", runtime=rt, run_id="first", conversation="c")
        queued = await v2.start("hi", runtime=rt, conversation="c")
        await signal(rt, "first", "go")
        assert [message.text for message in (await queued.wait()).messages] == ["wait", "1", "hi", "2"]


async def test_a_queued_run_does_not_take_over_an_abandoned_one_of_another_version(sqlite_url):
    begun = asyncio.Event()

    async def hang(messages, ctx):
        begun.set()
        await asyncio.Event().wait()

    async with Runtime(store=sqlite_url, grace=0) as rt:
        await CustomAgent("a", hang, version="1").start("first", runtime=rt, conversation="c")
        await begun.wait()
    async with Runtime(store=sqlite_url) as new, Runtime(store=sqlite_url) as old:
        queued = await CustomAgent("a", lambda *_: "2", version="2").start("next", runtime=new, conversation="c")
        await old.host(CustomAgent("a", lambda *_: "1", version="1"))
        assert [message.text for message in (await queued.wait()).messages] == ["first", "1", "next", "2"]


async def test_a_team_with_no_version_has_those_of_its_members():
    v1, v2 = (Pipeline([desk(version)], name="team") for version in "12")
    async with Runtime() as rt:
        await rt.host(v1)
        await rt.host(v2)
        waiting = await v1.run("ask", runtime=rt)
        assert [run.version for run in await Runs(rt).list()] == ["desk=1"]
        assert (await answer_all(v2, rt, waiting)).output == "1"


async def test_a_member_that_has_had_a_turn_keeps_its_version_inside_a_teams_own():
    def team(first, last):
        return Pipeline([desk(first), says("last", last, version=last)], name="team", version="1")

    async with Runtime() as rt:
        waiting = await team("1", "1").run("ask", runtime=rt)
        with pytest.raises(DefinitionChanged, match='"desk" had version "1" and now has version "2"'):
            await answer_all(team("2", "1"), rt, waiting)
        assert (await answer_all(team("1", "2"), rt, waiting)).output == "2"


@pytest.mark.parametrize("how", ["run", "turn"])
@pytest.mark.parametrize("old", ["1", None])
async def test_a_member_that_a_function_runs_keeps_its_version(how, old):
    def outer(inner):
        @workflow(name="outer")
        async def member(ctx: Context) -> str:
            return await (ctx.run(inner, "ask") if how == "run" else ctx.turn(inner))

        return member

    async with Runtime() as rt:
        waiting = await outer(desk(old)).run("ask", runtime=rt)
        with pytest.raises(DefinitionChanged, match='now has version "2"'):
            await outer(desk("2")).resume(waiting.id, runtime=rt)
        assert (await answer_all(outer(desk(old)), rt, waiting)).output == str(old)


@pytest.mark.parametrize("old", ["9", None])
async def test_a_run_stays_with_the_version_of_a_remote_member_that_it_has_had_a_turn_with(sqlite_url, old):
    team = Pipeline([Remote("desk"), Human(), Pipeline([Remote("desk")], name="later")], name="team")
    url = "inproc://versions"
    async with Runtime(url, sqlite_url) as rt, Runtime(url, sqlite_url) as one, Runtime(url, sqlite_url) as two:
        await one.host(desk(old))
        waiting = await team.run("hi", runtime=rt)
        await two.host(desk("10"))
        await until(lambda: any("agent:desk@10" in node.hosts for node in rt.nodes()))
        assert (await answer_all(team, rt, waiting)).output == str(old)
        assert (await answer_all(team, rt, await team.run("hi", runtime=rt))).output == "10"
        if old:
            assert (await Remote("desk", version=old).run("hi", runtime=rt)).output == old


async def test_a_host_takes_up_a_run_that_was_started_on_its_remote():
    async with Runtime() as rt:
        await rt.host(desk("1"))
        for run_id in ("signalled", "resumed"):
            waiting = await Remote("desk").run("wait" if run_id == "signalled" else "ask", runtime=rt, run_id=run_id)
        await rt.host(desk("2"))
        await signal(rt, "signalled", "go")
        assert (await settled(rt, "signalled", "completed")).output == "1"
        assert (await answer_all(Remote("desk"), rt, waiting)).output == "1"


class Alert(BaseModel):
    id: int


def triggers():
    return [
        OnTopic("alerts", Alert, budget=Budget(name="alerts")),
        OnSchedule("once", "tick", at=datetime.now(UTC) + timedelta(seconds=0.3)),
    ]


async def completed(rt, count):
    async with asyncio.timeout(30):
        while len(await Runs(rt).list(status="completed")) < count:
            await asyncio.sleep(0.01)
    return await Runs(rt).list()


@pytest.mark.parametrize("versions", [("1", "2"), ("2", "1"), (None, "2")])
async def test_the_highest_version_in_a_runtime_gets_each_message_and_firing(versions):
    async with Runtime() as rt:
        both = triggers()
        for version in versions:
            await rt.host(desk(version), triggers=both)
        await rt.publish("alerts", Alert(id=1))
        assert [run.version for run in await completed(rt, 2)] == ["2", "2"]


async def test_two_versions_on_two_nodes_start_one_run_for_each_message_and_firing(sqlite_url):
    async with Runtime("inproc://both", sqlite_url) as one, Runtime("inproc://both", sqlite_url) as two:
        both = triggers()
        await one.host(desk("1"), triggers=both)
        await two.host(desk("2"), triggers=both)
        await until(lambda: any("agent:desk@1" in node.hosts for node in two.nodes()))
        await two.publish("alerts", Alert(id=1))
        assert sorted(run.task for run in await completed(one, 2)) == ["tick", '{"id":1}']


async def test_one_version_is_hosted_once():
    async with Runtime() as rt:
        await rt.host(desk("1"))
        with pytest.raises(DefinitionError, match="another version"):
            await rt.host(desk("1"))


@pytest.mark.parametrize("version", [2, "a\nb", "v" * 201])
def test_a_version_is_short_text(version):
    with pytest.raises(DefinitionError, match='version="2"'):
        Agent("a", version=version)


async def test_a_subclass_may_have_its_own_use_for_the_name_version():
    class Own(CustomAgent):
        version = 3

        async def reply(self, messages, ctx):
            return self.version

    async with Runtime() as rt:
        assert (await Own("own").run("hi", runtime=rt)).output == 3
        assert [run.version for run in await Runs(rt).list()] == [""]


@pytest.mark.parametrize(("written", "version"), [('"2"', "2"), ('"1"', "1"), ("v2", "v2"), ("1", "")])
def test_a_team_file_has_versions_apart_from_that_of_its_format(tmp_path, written, version):
    (file := tmp_path / "team.yaml").write_text(f"version: {written}\nkind: swarm\nmembers: [{{name: a, version: 3}}]")
    save_team(load_team(file), file)
    assert (load_team(file).version, load_team(file).members[0].version) == (version, "3")
