"""A host keeps going past runs that cannot be read, that no longer fit, or that kill or block it."""

import asyncio
from contextlib import ExitStack

import pytest

from covey import Agent, Approval, Approve, RunConflict, RunFailed, RunResumed, Runs, Runtime, StoreError, tool
from covey.agents.runs._losses import backoff
from covey.runtime._run_record import RunKey
from covey.testing import ToolCall
from support.databases import connected, damage
from support.effects import note
from support.scripts import Gate, calls_then_reports, events_of, settled
from support.troubled import host, noted, parser, process, until

pytestmark = pytest.mark.usefixtures("effects_file")


@tool(approval=Approval(deadline=0.05))
async def refund() -> str:
    return "refunded"


clerk = Agent("clerk", model=calls_then_reports(ToolCall("refund")), tools=[refund])


async def info_of(runtime, run_id):
    return next(info for info in await Runs(runtime).list() if info.id == run_id)


async def test_an_unreadable_run_is_set_aside_and_can_be_retried_once_it_is_mended(shared_store_url):
    async with Runtime(store=shared_store_url) as runtime:
        for run_id in ("bad", *map(str, range(20))):
            await clerk.run("go", runtime=runtime, run_id=run_id)
        mend = damage(shared_store_url, "bad")
        await runtime.host(clerk)
        for run_id in map(str, range(20)):
            await settled(runtime, run_id, "completed")
        info, bad = await info_of(runtime, "bad"), await Runs(runtime).get("bad")
        assert (info.status, info.set_aside) == ("failed", True)
        assert '"bad"' in info.error
        for attempt in (bad.wait, bad.retry):
            with pytest.raises(StoreError, match="bad"):
                await attempt()
        mend()
        await bad.retry()
        await settled(runtime, "bad", "completed")
        assert not (await info_of(runtime, "bad")).set_aside
        with pytest.raises(RunConflict, match="completed"):
            await bad.retry()


async def test_an_unreadable_run_does_not_block_its_conversation_and_can_be_cancelled_and_deleted(shared_store_url):
    async with Runtime(store=shared_store_url) as runtime:
        await clerk.run("go", runtime=runtime, run_id="bad", conversation="c")
        await clerk.start("again", runtime=runtime, run_id="next", conversation="c")
        damage(shared_store_url, "bad")
        await runtime.host(clerk)
        await settled(runtime, "next", "completed")
        await (await Runs(runtime).get("bad")).cancel()
        assert (await info_of(runtime, "bad")).status == "cancelled"
        await Runs(runtime).delete("bad")
        assert [info.id for info in await Runs(runtime).list()] == ["next"]


async def test_a_run_that_ended_but_has_lost_its_last_events_does_not_block_its_conversation(shared_store_url):
    async with Runtime(store=shared_store_url) as runtime:
        await clerk.run("go", runtime=runtime, run_id="bad", conversation="c")
        with connected(shared_store_url) as execute:
            execute("DELETE FROM covey_events WHERE seq = (SELECT max(seq) FROM covey_events)")
            execute("UPDATE covey_runs SET status = 'completed', due = NULL")
        assert (await clerk.run("again", runtime=runtime, conversation="c")).status == "waiting"


async def test_runs_that_no_longer_fit_are_read_once_and_hold_up_no_other(store_url, monkeypatch):
    changed, journals, rows = Agent("clerk", model=calls_then_reports(ToolCall("refund")), tools=[]), [], []
    async with Runtime(store=store_url, lease=0.2) as runtime:
        for run_id in map(str, range(100)):
            await clerk.run("go", runtime=runtime, run_id=run_id)
        read, due = runtime.store.journal.read, runtime.store.index.due

        async def counted(*arguments, **options):
            rows.append(len(page := await due(*arguments, **options)))
            return page

        monkeypatch.setattr(runtime.store.journal, "read", lambda key, *rest: journals.append(key) or read(key, *rest))
        monkeypatch.setattr(runtime.store.index, "due", counted)
        await runtime.host(changed)
        await until(lambda: len(journals) >= 100 and not any(rows[-3:]))
    assert sorted(key.id for key in journals) == sorted(map(str, range(100)))


async def deaths_until_it_ends(runtime, store, name, budget):
    """Be the supervisor of one worker."""

    async def has_ended():
        return any(info.status != "running" for info in await Runs(runtime).list())

    async def has_died_or_ended():
        return not worker.is_alive() or await has_ended()

    deaths = 0
    while not await has_ended():
        with process(host, store, 0.1, name, None if deaths else budget) as worker:
            await until(has_died_or_ended)
            deaths += worker.exitcode == 139
    return deaths


async def test_a_run_whose_tool_kills_its_worker_fails_after_four_and_can_be_resumed(shared_store_url):
    async with Runtime(store=shared_store_url) as runtime:
        assert await deaths_until_it_ends(runtime, shared_store_url, "parser", {}) == noted()["parse"] == 4
        result = await (await Runs(runtime).get("r")).wait()
        assert isinstance(result.error, RunFailed)
        assert "lost 4 processes in a row" in str(result.error) and "It was in: parse." in str(result.error)
        note("mended")
        assert (await parser.resume("r", runtime=runtime)).output == "parsed"


async def test_a_run_that_kills_its_worker_outside_any_tool_fails_after_eight(sqlite_url):
    async with Runtime(store=sqlite_url) as runtime:
        assert await deaths_until_it_ends(runtime, sqlite_url, "recurse", {}) == 8
        assert "lost 8 processes in a row" in str((await (await Runs(runtime).get("r")).wait()).error)


async def test_a_run_that_blocks_its_workers_is_charged_the_time(sqlite_url):
    async with Runtime(store=sqlite_url) as runtime:
        with ExitStack() as workers:
            for number, budget in enumerate([None, None, {"seconds": 0.4}], 1):
                workers.enter_context(process(host, sqlite_url, 0.5, "cruncher", budget))
                await until(lambda number=number: noted()["hosting"] == number)
            await until(lambda: Runs(runtime).list(status="exhausted"))
        assert (await (await Runs(runtime).get("r")).wait()).error.limit == "seconds"
    assert noted()["crunch"] == 2


async def test_an_owner_that_died_before_it_had_tried_the_run_is_not_held_against_it(sqlite_url):
    model = Gate()
    agent = Agent("a", model=model)
    async with Runtime(store=sqlite_url, grace=0) as runtime:
        await agent.start("go", runtime=runtime, run_id="r")
        await model.entered.wait()
    async with Runtime(store=sqlite_url) as runtime:
        events = await runtime.store.journal.read(key := RunKey("", "r"))
        lease, seq, budget = await runtime.store.leases.claim(key, "earlier", 10), len(events), events[0].budget
        losses = [RunResumed(run_id="r", seq=seq + n, agent="a", budget=budget, after_loss=True) for n in range(1, 8)]
        await runtime.store.leases.release(lease, losses, "running", {}, due_in=0)
        assert await runtime.store.leases.claim(key, "dead", 0)
        model.open.set()
        await runtime.host(agent)
        assert (await settled(runtime, "r", "completed")).output == "done"
        assert sum(event.after_loss for event in await events_of(runtime, "r", RunResumed)) == 7


async def test_postgres_wakes_a_host_and_an_owner_without_their_polling(postgres_url, monkeypatch):
    for module in ("covey.runtime._store_link", "covey.agents.hosting._sweeper"):
        monkeypatch.setattr(f"{module}.SLOW_POLL", 1e6)

    async def pay_back() -> str:
        return "refunded"

    approved = Agent("approved", model=calls_then_reports(ToolCall("pay_back")), tools=[tool(pay_back, approval=True)])
    busy = Agent("busy", model=(model := Gate()))
    async with Runtime(store=postgres_url, lease=6000) as node, Runtime(store=postgres_url) as desk:
        question = (await approved.run("go", runtime=desk, run_id="r")).pending[0]
        await node.host(approved)
        run = await busy.start("go", runtime=node, run_id="busy")
        await model.entered.wait()
        await until(lambda: node.store.link.is_listening)
        await asyncio.sleep(0.5)  # until the polls from before it listened are over
        await (await Runs(desk).get("r")).answer(question.id, Approve())
        assert (await settled(desk, "r", "completed")).output == "refunded"
        await (await Runs(desk).get("busy")).cancel()
        assert (await run.wait()).status == "cancelled"


def test_a_run_waits_up_to_three_leases_after_its_second_loss_and_nine_after_later_ones(monkeypatch):
    for draw, waits in ((1.0, [30, 90, 90]), (0.5, [15, 45, 45])):
        monkeypatch.setattr("random.random", lambda draw=draw: draw)
        assert [backoff(losses, lease=10) for losses in (2, 3, 7)] == waits
