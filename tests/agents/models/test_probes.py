"""Calls that arrive while the circuit breaker tests a provider that was down."""

import asyncio
from datetime import UTC, datetime

import pytest

from covey import Agent, Model, ModelError, Reply, RunConflict, RunInfo, Runs, Runtime
from covey.agents.models import _breaker
from covey.agents.models._failures import Throttled
from covey.testing import ScriptedModel
from support.manual import DOCS, blocks

DOWN = ModelError("HTTP 503", retryable=True, billed=False)


class Flaky(Model):
    """Raises each of `errors` in turn, and then replies. A call lasts until `may_end` is set."""

    def __init__(self, *errors):
        super().__init__("flaky", retries=0)
        self.errors, self.calls, self.called, self.may_end = list(errors), 0, asyncio.Event(), asyncio.Event()
        self.may_end.set()

    async def complete(self, request, stream=None):
        self.calls += 1
        self.called.set()
        await self.may_end.wait()
        if self.errors:
            raise self.errors.pop(0)
        return Reply("Back")


class Clock:
    """The breaker reads it once for each call that arrives while it is open."""

    def __init__(self):
        self.now, self.readings = 0.0, asyncio.Semaphore(0)

    def __call__(self):
        self.readings.release()
        return self.now


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(_breaker, "monotonic", clock := Clock())
    return clock


async def broken(*errors):
    model = Flaky(*[DOWN] * _breaker.FAILURES, *errors)
    for _ in range(_breaker.FAILURES):
        await Agent("a", model=model).run("Hello")
    model.calls = 0
    return model


async def probe_and_waiters(runtime, clock, model, *fallbacks):
    clock.now += _breaker.PAUSE
    model.called.clear()
    model.may_end.clear()
    probe = await Agent("a", model=model).start("Hello", runtime=runtime)
    await model.called.wait()
    clock.readings = asyncio.Semaphore(0)
    waiters = [await Agent("a", model=[model, *fallbacks]).start("Hello", runtime=runtime) for _ in range(10)]
    for _ in waiters:
        await clock.readings.acquire()
    assert model.calls == 1
    return probe, waiters


async def outputs(runs):
    return {(await run.wait()).output for run in runs}


async def test_between_probes_the_error_says_when_to_try_again(clock):
    model = await broken()
    clock.now += 3
    error = (await Agent("a", model=model).run("Hello")).error
    assert "Try again in 7 s. Last: HTTP 503" in str(error) and (error.retry_after, model.calls) == (7, 0)


@pytest.mark.parametrize("errors", [[], [ModelError("too long")], [Throttled("HTTP 429", retryable=True)]])
async def test_waiting_calls_go_ahead_unless_the_probe_finds_the_provider_down(clock, errors):
    model = await broken(*errors)
    async with Runtime() as runtime:
        _, waiters = await probe_and_waiters(runtime, clock, model)
        model.may_end.set()
        assert await outputs(waiters) == {"Back"}


async def test_waiting_calls_fail_with_the_probe_and_are_never_sent(clock):
    model = await broken(DOWN)
    async with Runtime() as runtime:
        _, waiters = await probe_and_waiters(runtime, clock, model)
        model.may_end.set()
        assert all(["Try again in 10 s" in str((await run.wait()).error) for run in waiters]) and model.calls == 1


async def test_cancelling_the_probe_or_a_waiting_call_fails_no_other(clock):
    model = await broken()
    async with Runtime() as runtime:
        probe, waiters = await probe_and_waiters(runtime, clock, model)
        await waiters.pop().cancel()
        model.called.clear()
        await probe.cancel()
        await model.called.wait()
        assert model.calls == 2
        model.may_end.set()
        assert await outputs(waiters) == {"Back"}


async def test_a_call_with_a_fallback_does_not_wait_for_the_probe(clock):
    model = await broken()
    async with Runtime() as runtime:
        _, waiters = await probe_and_waiters(runtime, clock, model, ScriptedModel(lambda _: "From the fallback"))
        assert await outputs(waiters) == {"From the fallback"}
        model.may_end.set()


async def test_a_call_whose_fallback_fails_comes_back_for_the_probes_outcome(clock):
    model = await broken()
    async with Runtime() as runtime:
        _, waiters = await probe_and_waiters(runtime, clock, model, Flaky(*[ModelError("no credit")] * 10))
        model.may_end.set()
        assert await outputs(waiters) == {"Back"}


async def test_the_manuals_recipe_completes_the_runs_that_an_outage_failed(clock, sqlite_url):
    [recipe] = [code for _, code in blocks(DOCS / "operating.md") if "def retry_failed" in code]
    names = {"asyncio": asyncio, "datetime": datetime, "Runs": Runs, "RunInfo": RunInfo, "RunConflict": RunConflict}
    exec(recipe, names)
    agent, began = Agent("a", model=await broken()), datetime.now(UTC)
    async with Runtime(store=sqlite_url) as host, Runtime(store=sqlite_url) as operator:
        await host.host(agent)
        for number in range(12):
            assert (await agent.run("Hello", runtime=host, scope=f"tenant-{number % 3}")).status == "failed"
        clock.now += _breaker.PAUSE
        await names["retry_failed"](Runs(operator), began)
        assert [info.status for info in await Runs(operator).list(scope=None)] == ["completed"] * 12
