import asyncio
from dataclasses import dataclass
from datetime import date, timedelta

import pytest
from pydantic import BaseModel

from covey import (
    Agent,
    Approve,
    Budget,
    CustomAgent,
    DefinitionChanged,
    DefinitionError,
    Media,
    ModelError,
    ModelStarted,
    Parallel,
    Pipeline,
    RunConflict,
    RunInterrupted,
    Runs,
    Runtime,
    Swarm,
    tool,
)
from covey.runtime._run_record import RunKey
from covey.testing import ScriptedModel, ToolCall
from support.scripts import Gate, Listener, calls_then_reports, events_of, says, settled, transfers


class Verdict(BaseModel):
    ok: bool


@tool(approval=True)
def refund() -> str:
    return "refunded"


def billing(**options):
    return Agent("billing", **{"model": calls_then_reports(ToolCall("refund")), "tools": [refund], **options})


async def test_a_finished_run_is_read_back_whole_and_not_run_again(store_url):
    agent = Agent("a", model=ScriptedModel([Verdict(ok=True)]), output=Verdict)
    task = ["naïve \0 text \ud800", Media(b"\x89PNG\xff", "image/png")]
    async with Runtime(store=store_url) as runtime:
        first, again = [await agent.run(task, runtime=runtime, run_id="r", context={"n": 10**30}) for _ in range(2)]
        with pytest.raises(RunConflict, match="another run_id"):
            await agent.run("something else", runtime=runtime, run_id="r")
    for field in ("output", "messages", "usage", "context", "last_agent"):
        assert getattr(first, field) == getattr(again, field)


async def test_a_running_run_is_joined_followed_and_cancelled_from_another_node(shared_store_url):
    model = Gate()
    agent = Agent("a", model=model)
    async with Runtime(store=shared_store_url) as one, Runtime(store=shared_store_url) as two:
        run = await agent.start("go", runtime=one, run_id="r")
        await model.entered.wait()
        joined = asyncio.create_task(agent.run("go", runtime=two, run_id="r"))
        followed = asyncio.create_task(events_of(two, "r"))
        await (await Runs(two).get("r")).cancel()
        assert (await joined).status == (await run.wait()).status == "cancelled"
        assert await followed == [event async for event in run]
    assert model.calls == 1


async def test_a_failed_run_goes_on_from_the_failed_step(store_url):
    first = Listener(["one"])
    team = Pipeline([Agent("a", model=first), Agent("b", model=ScriptedModel([ModelError("down"), "two"]))])
    async with Runtime(store=store_url) as runtime:
        assert (await team.run("go", runtime=runtime, run_id="r")).status == "failed"
        assert isinstance((await team.run("go", runtime=runtime, run_id="r")).error, ModelError)
        result = await team.resume("r", runtime=runtime)
    assert (result.output, len(first.heard), result.usage.model_calls) == ("two", 1, 3)


async def test_an_exhausted_run_goes_on_with_new_totals_and_its_other_limits(store_url):
    team = Swarm([transfers("a", "b"), transfers("b", "a")])
    async with Runtime(store=store_url) as runtime:
        await team.run("go", runtime=runtime, run_id="r", budget=Budget(model_calls=3, handoffs=7))
        assert (await team.resume("r", runtime=runtime)).usage.model_calls == 3
        assert (await team.resume("r", runtime=runtime, budget=Budget(model_calls=5))).usage.model_calls == 5
        assert (await team.resume("r", runtime=runtime, budget=Budget(model_calls=50))).error.limit == "handoffs"


async def test_a_races_losers_do_not_start_again(store_url):
    loser = Gate()
    team = Pipeline([Parallel([Agent("loser", model=loser), says("winner", "hi")], until="first"), billing()])
    async with Runtime(store=store_url) as runtime:
        question = (await team.run("go", runtime=runtime, run_id="r")).pending[0]
        calls = loser.calls
        assert (await team.resume("r", runtime=runtime, answers={question.id: Approve()})).output == "refunded"
    assert loser.calls == calls


@pytest.mark.parametrize(
    ("members", "difference"),
    [
        ([says("triage", "")], 'member "billing" is gone'),
        ([transfers("triage", "billing"), billing(tools=[])], 'tool "refund" of "billing" is gone'),
        ([billing(), transfers("triage", "billing")], 'is now a Swarm that starts with "billing"'),
    ],
)
async def test_a_changed_team_is_told_what_differs_and_nothing_is_done(members, difference):
    def extra() -> None: ...

    async with Runtime() as runtime:
        result = await Swarm([transfers("triage", "billing"), billing()]).run("go", runtime=runtime, run_id="r")
        before, answers = await events_of(runtime, "r"), {result.pending[0].id: Approve()}
        with pytest.raises(DefinitionChanged, match=difference):
            await Swarm(members).resume("r", runtime=runtime, answers=answers)
        assert await events_of(runtime, "r") == before
        edited = Swarm(
            [transfers("triage", "billing"), billing(instructions="New.", tools=[extra, refund]), says("new", "")]
        )
        assert (await edited.resume("r", runtime=runtime, answers=answers)).output == "refunded"


async def test_a_host_picks_up_what_a_closed_runtime_left(shared_store_url):
    first, stuck = Listener(["one"]), Gate()
    team = Pipeline([Agent("a", model=first), Agent("b", model=stuck)])
    async with Runtime(store=shared_store_url, grace=0) as runtime:
        run = await team.start("go", runtime=runtime, run_id="r")
        await stuck.entered.wait()
    with pytest.raises(RunInterrupted):
        await run.wait()
    stuck.open.set()
    async with Runtime(store=shared_store_url) as runtime:
        await runtime.host(team)
        result = await settled(runtime, "r", "completed")
    assert (result.output, len(first.heard), result.usage.model_calls) == ("done", 1, 3)


async def test_a_stale_owner_starts_nothing_new(shared_store_url):
    model, second = Gate(), Listener(lambda _: "two")
    team = Pipeline([Agent("a", model=model), Agent("b", model=second)])
    async with Runtime(store=shared_store_url) as runtime:
        run = await team.start("go", runtime=runtime)
        await model.entered.wait()
        record = await runtime.store.index.get(run._key)
        await runtime.store.leases.claim(run._key, "usurper", 60, replacing=record.owner)
        written = await runtime.store.journal.read(run._key)
        model.open.set()
        await run._driver.done.wait()
        assert await runtime.store.journal.read(run._key) == written
    assert not second.heard


async def test_a_node_that_comes_late_does_not_resume_a_run_that_has_failed_meanwhile(store_url):
    agent = billing(model=ScriptedModel([ToolCall("refund"), ModelError("down"), "resumed unasked"]))
    async with Runtime(store=store_url) as runtime:
        run = await agent.start("go", runtime=runtime)
        question = (await run.wait()).pending[0]
        seen_waiting = await runtime.store.index.get(run._key)
        await agent.resume(run.id, runtime=runtime, answers={question.id: Approve()})
        assert await run._manager.take_over(seen_waiting, run._config) is None
        assert (await run.wait()).status == "failed"


async def test_a_fork_shares_the_past_and_has_a_future_of_its_own(store_url):
    first = Listener(["one"])
    team = Pipeline([Agent("a", model=first), Agent("b", model=ScriptedModel(["two", "other"]))])
    async with Runtime(store=store_url) as runtime:
        await team.run("go", runtime=runtime, run_id="r")
        at = (await events_of(runtime, "r", ModelStarted))[1].seq + 1
        fork = await Runs(runtime).fork("r", at=at)
        result = await team.resume(fork.id, runtime=runtime)
        assert (await team.run("go", runtime=runtime, run_id="r")).output == "two"
    assert (result.output, len(first.heard), result.usage.model_calls) == ("other", 1, 2)


async def test_a_fork_from_the_start_of_a_conversations_run_keeps_its_context():
    async def count(messages, ctx) -> str:
        return str((await ctx.update(lambda state: state.update(n=state["n"] + 1)))["n"])

    agent = CustomAgent("counter", count, context_type=dict)
    async with Runtime() as runtime:
        await agent.run("one", runtime=runtime, conversation="c", context={"n": 0})
        await agent.run("two", runtime=runtime, conversation="c", run_id="r")
        fork = await Runs(runtime).fork("r", at=2)
        assert (await agent.resume(fork.id, runtime=runtime)).output == "2"


async def test_an_answer_that_comes_while_the_run_is_being_given_up_is_acted_on(tmp_path, monkeypatch):
    async with Runtime(store=f"sqlite:///{tmp_path}/db") as runtime:
        release, stored = runtime.store.leases.release, asyncio.Event()

        async def with_a_late_reply(*arguments, **keywords):
            released = await release(*arguments, **keywords)
            stored.set()
            await asyncio.sleep(0.1)
            return released

        monkeypatch.setattr(runtime.store.leases, "release", with_a_late_reply)
        run = await (agent := billing()).start("go", runtime=runtime)
        await stored.wait()
        (question,) = (await runtime.store.journal.read(RunKey("", run.id)))[-1].pending
        result = await agent.resume(run.id, runtime=runtime, answers={question.id: Approve()})
    assert result.status == "completed"


async def test_objects_in_a_calls_arguments_are_stored_whole(tmp_path):
    @dataclass
    class Line:
        id: int
        quantity: int = 2

    call = ToolCall("missing", {"line": Line(7), "verdict": Verdict(ok=False), "day": date(2030, 1, 2)})
    async with Runtime(store=f"sqlite:///{tmp_path}/db") as runtime:
        await Agent("a", model=ScriptedModel([call, "done"])).run("go", runtime=runtime, run_id="r")
        stored = (await (await Runs(runtime).get("r")).wait()).messages[1].calls[0].arguments
    assert stored == {"line": {"id": 7, "quantity": 2}, "verdict": {"ok": False}, "day": "2030-01-02"}


async def test_runs_are_listed_in_pages_and_pruned_unless_they_wait(store_url):
    async with Runtime(store=store_url) as runtime:
        runs = Runs(runtime)
        await billing().run("waits", runtime=runtime, run_id="w")
        for n in range(30):
            await says("a", "hi").run(str(n), runtime=runtime)
        page, tasks = await runs.list(status="completed", limit=2), []
        while page:
            tasks += [run.task for run in page]
            page = await runs.list(status="completed", limit=2, before=page[-1].created)
        assert tasks == [str(n) for n in reversed(range(30))]
        with pytest.raises(RunConflict, match="Cancel it"):
            await runs.delete("w")
        assert (await runs.prune(timedelta(days=1)), await runs.prune(timedelta(seconds=-1))) == (0, 30)
        assert [(run.id, run.pending, run.model_calls) for run in await runs.list()] == [("w", 1, 1)]


async def test_deps_never_reach_the_store(tmp_path):
    async with Runtime(store=f"sqlite:///{tmp_path}/runs.db") as runtime:
        await billing().run("a findable task", runtime=runtime, deps={"key": "sk-very-secret"})
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"a findable task" in stored and b"sk-very-secret" not in stored


async def test_a_caller_cancelled_while_the_run_is_created_leaves_none_running(shared_store_url):
    async with Runtime(store=shared_store_url) as runtime:
        for turns in range(1, 12):
            caller = asyncio.create_task(Agent("a", model=Gate()).run("go", runtime=runtime, conversation="c"))
            for _ in range(turns**2):
                await asyncio.sleep(0)
            caller.cancel()
            await asyncio.wait([caller])
        assert await Runs(runtime).list(status="running") == []


async def test_a_run_with_a_tenants_models_does_not_go_on_with_the_teams_unasked():
    async with Runtime() as runtime:
        tenant = {"*": calls_then_reports(ToolCall("refund"))}
        answers = {(await billing().run("go", runtime=runtime, run_id="r", models=tenant)).pending[0].id: Approve()}
        with pytest.raises(DefinitionError, match=r"Pass models=\.\.\. again"):
            await billing().resume("r", runtime=runtime, answers=answers)
        assert (await billing().resume("r", runtime=runtime, answers=answers, models={})).output == "refunded"


async def test_a_failed_branch_is_not_paid_for_again_when_its_sibling_is_answered():
    broken = Listener(lambda _: ModelError("down"))
    team = Parallel([Agent("broken", model=broken), billing()])
    async with Runtime() as runtime:
        result = await team.run("go", runtime=runtime, run_id="r")
        result = await team.resume("r", runtime=runtime, answers={result.pending[0].id: Approve()})
    assert (result.output, list(result.output.errors), len(broken.heard)) == ({"billing": "refunded"}, ["broken"], 1)


async def test_a_run_that_lacked_a_quorum_or_a_valid_output_can_be_resumed():
    quorum = Parallel([says("a", "aye"), Agent("b", model=ScriptedModel([ModelError("down"), "aye"]))], until=2)
    typed = Agent("typed", model=ScriptedModel(["no", "no", "no", Verdict(ok=True)]), output=Verdict)
    async with Runtime() as runtime:
        for team in (quorum, typed):
            assert (await team.run("go", runtime=runtime, run_id=team.name)).status == "failed"
            assert (await team.resume(team.name, runtime=runtime)).status == "completed"


async def test_a_run_found_later_has_its_result_once_its_events_run_out():
    async with Runtime() as runtime:
        run = await Runs(runtime).get((await says("a", "hi").run("go", runtime=runtime)).id)
        assert [event.type async for event in run][-1] == "run_ended"
        assert run.result.output == "hi"


async def test_namesakes_with_different_outputs_are_refused():
    team = Pipeline([Pipeline([says("w", "", output=Verdict)], name="one"), Pipeline([says("w", "")], name="two")])
    with pytest.raises(DefinitionError, match='two members named "w"'):
        await team.run("go")
