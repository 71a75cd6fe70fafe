import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel

from covey import Agent, Approve, Budget, DefinitionError, OnSchedule, OnTopic, Runs, Runtime, Schedules, tool
from covey.testing import ToolCall
from support.scripts import calls_then_reports, says, settled


class Alert(BaseModel):
    id: int
    level: str = "high"


async def listed(runtime, count):
    async with asyncio.timeout(30):
        while len(runs := [run for run in await Runs(runtime).list() if run.status != "running"]) < count:
            await asyncio.sleep(0.01)
    return runs


async def test_a_watcher_starts_one_run_a_message_under_its_named_budget_and_asks_a_person(sqlite_url):
    @tool(approval=True)
    def restart() -> str:
        return "restarted"

    watcher = Agent("watcher", model=calls_then_reports(ToolCall("restart")), tools=[restart])
    trigger = OnTopic(
        "alerts.>",
        Alert,
        budget=Budget(name="watch", model_calls=2, per="day"),
        task=lambda alert: alert if alert.level == "high" else None,
        key=lambda alert: alert.id,
    )
    async with Runtime("inproc://watch", sqlite_url) as one, Runtime("inproc://watch", sqlite_url) as two:
        for node in (one, two):
            await node.host(watcher, triggers=[trigger])
        await one.publish("alerts.disk", Alert(id=0, level="low"))
        await one.publish("alerts.disk", Alert(id=1))
        (found,) = await listed(one, 1)
        run = await Runs(two).get(found.id)
        await run.answer((await run.wait()).pending[0].id, Approve())
        assert (await settled(one, "watcher/1", "completed")).output == "restarted"
        await two.publish("alerts.disk", Alert(id=2))
        assert [run.status for run in await listed(one, 2)] == ["exhausted", "completed"]


def test_a_watcher_needs_a_named_budget():
    with pytest.raises(DefinitionError, match="name="):
        OnTopic("alerts.>", Alert, budget=Budget(usd=1))


DAILY = Budget(name="daily", usd=1)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ("alerts.>", "OnTopic or an OnSchedule"),
        (OnSchedule("report", "Again.", cron="0 8 * * *"), "two schedules"),
        (OnSchedule("other", "Go.", cron="at nine"), "not a cron expression"),
        (OnSchedule("other", "Go.", cron="0 9 */31 * MON#2"), "never fires"),
        (OnSchedule("other", "Go.", cron="0 9 * * *", timezone="Paris"), "not a time zone"),
        (OnSchedule("other", "Go."), "exactly one"),
        (OnTopic("alerts..disk", Alert, budget=DAILY), "empty segment"),
        (OnTopic("alerts.>", Alert, budget=DAILY, concurrency=0), "concurrency"),
        (OnTopic("covey.handoffs", Alert, budget=DAILY, durable=True), "never stored"),
    ],
)
async def test_a_bad_trigger_leaves_nothing_hosted_or_stored_so_a_second_try_works(bad, reason):
    writer, good = says("writer", "done"), OnSchedule("report", "Write the report.", cron="0 9 * * *")
    async with Runtime() as runtime:
        with pytest.raises(DefinitionError, match=reason):
            await runtime.host(writer, triggers=[good, bad])
        assert await Schedules(runtime).list() == []
        await runtime.host(writer, triggers=[good])
        assert [each.name for each in await Schedules(runtime).list()] == ["writer/report"]


async def test_a_schedule_starts_its_run_once_across_restarts(sqlite_url):
    trigger = OnSchedule("report", "Write the report.", at=datetime.now(UTC) + timedelta(seconds=0.5))
    for wait in (False, True, True):
        async with Runtime(store=sqlite_url) as runtime:
            await runtime.host(says("writer", "done"), triggers=[trigger])
            if wait:
                assert [(run.task, run.status) for run in await listed(runtime, 1)] == [
                    ("Write the report.", "completed")
                ]
