"""A run that ends or waits is published."""

import asyncio
from functools import partial

import pytest

from covey import Actor, Agent, Approve, Backlogs, Budget, OnTopic, RunNotice, Runs, Runtime, handler
from covey.runtime._run_record import RunKey
from covey.testing import ScriptedModel
from support.mail import recorder, runs_end
from support.stores import create, steps
from support.troubled import clerk, until


class Mailer(Actor):
    def __init__(self, sent):
        self.sent = sent

    @handler
    async def send(self, notice: RunNotice) -> None:
        await self.sent.put(notice)


async def listen(runtime, pattern="covey.runs.>", **options):
    await runtime.subscribe(pattern, await runtime.spawn(partial(Mailer, sent := asyncio.Queue())), **options)
    return sent


@pytest.mark.parametrize("options", [{}, {"durable": True, "group": "mail"}], ids=["plain", "durable"])
async def test_each_wait_and_end_is_published_with_what_an_email_needs(store_url, options):
    async with Runtime(store=store_url) as runtime:
        sent = await listen(runtime, **options)
        await runtime.host(agent := clerk())
        await runtime.ref(agent, "ann", scope="acme", labels={"to": "ann@example.com"}).tell("refund me", run_id="r")
        waiting = await sent.get()
        assert (waiting.run_id, waiting.scope, waiting.team, waiting.status) == ("r", "acme", "clerk", "waiting")
        assert (waiting.conversation, waiting.labels) == ("ann", {"to": "ann@example.com"})

        await (await Runs(runtime).get("r", scope="acme")).answer(waiting.pending[0].id, Approve())
        completed = await sent.get()
        assert (completed.status, completed.pending, completed.id != waiting.id) == ("completed", (), True)


async def test_a_pattern_picks_teams_and_statuses_and_one_that_starts_with_a_wildcard_hears_none():
    broken = Agent("a.b", model=ScriptedModel(lambda request: 1 / 0))
    async with Runtime() as runtime:
        failures, own = await listen(runtime, "covey.runs.*.failed"), await listen(runtime, "covey.runs.a%2Eb.*")
        others = [await listen(runtime, ">"), await listen(runtime, "*.runs.>", durable=True, group="g")]
        await recorder().run("hi", runtime=runtime)
        await broken.run("hi", runtime=runtime)
        assert "division by zero" in (notice := await failures.get()).error and notice == await own.get()
        assert [each.qsize() for each in (failures, own, *others)] == [0] * 4
        assert (await Backlogs(runtime).groups())[0].oldest is None


async def test_a_notice_is_stored_by_the_commit_that_ends_its_run_on_a_node_that_has_never_published(shared_store_url):
    async with Runtime(store=shared_store_url) as worker:
        async with Runtime(store=shared_store_url) as runtime:
            await listen(runtime, durable=True, group="mail")
        writes = []
        publish, worker.store.messages.publish = worker.store.messages.publish, writes.append
        await recorder().run("hi", runtime=worker, run_id="ran")
        await (await recorder().enqueue("hi", runtime=worker, run_id="queued")).cancel()
        worker.store.messages.publish = publish
    async with Runtime(store=shared_store_url) as runtime:
        sent = await listen(runtime, durable=True, group="mail")
        notices = [await sent.get() for _ in range(2)]
    assert ([(each.run_id, each.status) for each in notices], writes) == (
        [("ran", "completed"), ("queued", "cancelled")],
        [],
    )


async def test_a_run_that_is_set_aside_is_published_as_failed(sqlite_url):
    async with Runtime(store=sqlite_url) as runtime:
        sent, key = await listen(runtime, durable=True, group="mail"), RunKey("", "damaged")
        await create(runtime.store, key, team="desk", events=steps(1, run=key), seconds=0)
        await runtime.host(recorder())
        notice = await sent.get()
    assert (notice.run_id, notice.status) == ("damaged", "failed") and "damaged" in notice.error


async def test_a_watcher_reports_an_exhausted_run_on_its_own_budget_and_cannot_wake_itself_for_ever():
    watch = OnTopic("covey.runs.>", RunNotice, budget=Budget(name="ops", model_calls=99), durable=True)
    async with Runtime() as runtime:
        await runtime.host(recorder("watcher"), triggers=[watch])
        await recorder().run("hi", runtime=runtime, budget=Budget(name="spent", model_calls=0), max_hops=3)
        await until(Backlogs(runtime).dead_letters)
        assert [run.status for run in await runs_end(runtime, 4)] == ["completed"] * 3 + ["exhausted"]
