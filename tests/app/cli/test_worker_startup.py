"""A worker takes no work until it has hosted all its targets."""

import asyncio
from datetime import UTC, datetime

import pytest

from covey import Budget, OnSchedule, OnTopic, Runtime
from covey.cli._worker import _host_all
from support.mail import recorder, runs_end

DAILY = Budget(name="daily", model_calls=1000)


def triggers():
    return [
        OnTopic("stored", str, budget=DAILY, durable=True),
        OnTopic("plain", str, budget=DAILY),
        OnSchedule("missed", "schedule", at=datetime(2020, 1, 1, tzinfo=UTC)),
    ]


async def test_every_kind_of_message_starts_its_run_on_the_highest_version_though_that_is_hosted_last(store_url):
    async def old(runtime):
        await runtime.host(desk := recorder(version="1"), triggers=triggers())
        await runtime.subscribe("mail", runtime.ref(desk, "ann"), durable=True)
        for topic in ("stored", "plain", "mail"):
            await runtime.publish(topic, topic)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(runs_end(runtime, 1), 0.3)

    async def new(runtime):
        await runtime.host(recorder(version="2"), triggers=triggers())

    async with Runtime(store=store_url) as runtime:
        await _host_all(runtime, [old, new], None)
        runs = await runs_end(runtime, 4)
    assert {run.task: run.version for run in runs} == dict.fromkeys(["stored", "plain", "mail", "schedule"], "2")


async def test_a_function_can_wait_for_the_plain_triggers_of_a_member_with_no_version():
    async def setup(runtime):
        await runtime.host(recorder(), triggers=triggers())
        await runtime.publish("plain", "plain")
        tasks.extend(run.task for run in await runs_end(runtime, 2))

    tasks = []
    async with Runtime() as runtime:
        await _host_all(runtime, [setup], None)
    assert sorted(tasks) == ["plain", "schedule"]
