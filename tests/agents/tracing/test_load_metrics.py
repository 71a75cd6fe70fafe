"""The metrics that show a node's load: its queues, its takeovers and its waits for the store."""

import asyncio
import time

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider

from covey import Agent, Approve, Budget, Runs, Runtime
from covey.agents.messaging._startup import Startup
from covey.otel import instrument
from support.actors import until
from support.databases import connected
from support.scripts import Gate, says, settled
from support.serving import support


class Collector:
    def __init__(self):
        self._reader = InMemoryMetricReader()
        self._meters = MeterProvider([self._reader], shutdown_on_exit=False)

    def watch(self, runtime=None):
        return instrument(runtime, tracer_provider=TracerProvider(shutdown_on_exit=False), meter_provider=self._meters)

    def points(self, name):
        data = self._reader.get_metrics_data()
        metrics = data.resource_metrics[0].scope_metrics[0].metrics if data else []
        return [point for metric in metrics if metric.name == name for point in metric.data.data_points]

    def depth(self, queue):
        return {point.attributes["covey.queue"]: point.value for point in self.points("covey.queue.depth")}.get(queue)


@pytest.fixture
def collector():
    return Collector()


async def test_runs_that_wait_for_their_conversation_or_a_budget_are_counted_until_they_go_on(collector, store_url):
    agent, one_at_a_time = Agent("a", model=(gate := Gate())), Budget(name="tenant", concurrency=1)
    async with Runtime(store=store_url) as runtime:
        collector.watch(runtime)
        runs = [await agent.start("Hi.", runtime=runtime, conversation="c") for _ in range(4)]
        runs += [await agent.start("Hi.", runtime=runtime, budget=one_at_a_time) for _ in range(3)]
        await until(lambda: (collector.depth("conversations"), collector.depth("budgets")) == (3, 2))
        gate.open.set()
        await asyncio.gather(*(run.wait() for run in runs))
        assert (collector.depth("conversations"), collector.depth("budgets")) == (0, 0)
    assert collector.depth("conversations") is None


async def test_the_queues_of_every_runtime_that_shares_a_provider_are_added_up(collector):
    agent = Agent("a", model=Gate())
    async with Runtime(grace=0) as first, Runtime(grace=0) as second:
        watching = [collector.watch(runtime) for runtime in (first, second)]
        for runtime in (first, first, second, second, second):
            await agent.start("Hi.", runtime=runtime, conversation="c")
        await until(lambda: collector.depth("conversations") == 3)
        watching[0].close()
        assert collector.depth("conversations") == 2


async def test_due_runs_that_a_host_has_not_taken_up_are_counted(collector, shared_store_url):
    async with Runtime(store=shared_store_url) as runtime:
        for _ in range(3):
            waiting = await support.run("refund", runtime=runtime)
            await (await Runs(runtime).get(waiting.id)).answer(waiting.pending[0].id, Approve())
        await support.run("refund", runtime=runtime)
        collector.watch(runtime)
        runtime.service(Startup).done.clear()  # as a host is that has no room
        await runtime.host(support)
        await until(lambda: collector.depth("due_runs"))
        assert collector.depth("due_runs") == 3


async def test_only_a_run_that_lost_its_owner_counts_as_a_takeover(collector, shared_store_url):
    gate = Gate()
    async with Runtime(store=shared_store_url, lease=600, grace=0) as stalled, Runtime(store=shared_store_url) as host:
        collector.watch(host)
        waiting = await support.run("refund", runtime=host)
        await support.resume(waiting.id, runtime=host, answers={waiting.pending[0].id: Approve()})
        await Agent("a", model=gate).start("Hi.", runtime=stalled, run_id="lost")
        await gate.entered.wait()
        with connected(shared_store_url) as execute:
            execute("UPDATE covey_runs SET due = ? WHERE status = 'running'", time.time() - 1)
        await host.host(says("a", "Done."))
        await settled(host, "lost", "completed")
    assert [(dict(each.attributes), each.value) for each in collector.points("covey.run.takeovers")] == [
        ({"covey.team": "a"}, 1)
    ]


async def test_a_write_that_waits_for_the_store_is_queued_and_then_timed(collector, sqlite_url):
    async with Runtime(store=sqlite_url) as runtime:
        collector.watch(runtime)
        await says("a", "Hi.").run("Hi.", runtime=runtime)
        [before] = collector.points("covey.store.wait")
        with connected(sqlite_url) as execute:
            execute("BEGIN IMMEDIATE")
            blocked = asyncio.create_task(says("a", "Hi.").run("Hi.", runtime=runtime))
            await until(lambda: collector.depth("store"))
        await blocked
        [after] = collector.points("covey.store.wait")
        assert after.count > before.count > 0 and after.sum > before.sum
        await until(lambda: collector.depth("store") == 0)
