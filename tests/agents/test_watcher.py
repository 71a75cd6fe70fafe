"""Alerts on runs that are unusual for their team, and role drift in an evaluation."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from covey import Actor, Agent, Alert, ModelError, Price, Runs, Runtime, Swarm, Usage, Watcher, handler, tool
from covey.evals import Case, Report, evaluate
from covey.testing import Reply, ScriptedModel, ToolCall


def look_up(order: int) -> str:
    """Look an order up."""
    if order < 0:
        raise ValueError("No such order.")
    return "Sent."


@tool(approval=True)
def wipe() -> str:
    """Wipe everything."""
    return "Wiped."


def respond(request):
    """The task says what to do."""
    task, made = request.messages[0].text, sum(each.role == "tool" for each in request.messages)
    plans = {"loop": [1] * 5, "errors": range(-1, -6, -1), "many": range(8)}
    if made < len(orders := plans.get(task, [1])):
        return Reply("", [ToolCall("look_up", {"order": orders[made]})], usage=Usage(1, 1))
    if task == "fail":
        return ModelError("Down.")
    return Reply("", [ToolCall("wipe")], usage=Usage(1, 1)) if task == "wipe" else Reply("Done.", usage=Usage(1, 1))


def clerk(version=""):
    model = ScriptedModel(respond, price=Price(input=1, output=1))
    return Agent("clerk", model=model, tools=[look_up, wipe], **({"version": version} if version else {}))


@asynccontextmanager
async def watched(runtime, pattern="covey.alerts.clerk.*"):
    """Gives a function that returns the alerts so far. It knows that they have come once that of a later loop has."""
    alerts = asyncio.Queue()

    class Listener(Actor):
        @handler
        async def hear(self, alert: Alert) -> None:
            alerts.put_nowait(alert)

    async def so_far():
        last, found = await clerk("marker").run("loop", runtime=runtime), []
        while (alert := await alerts.get()).run_id != last.id:
            found.append(alert)
        return found

    await runtime.subscribe(pattern, await runtime.spawn(Listener))
    async with Watcher(runtime, "clerk", interval=0.02), Watcher(runtime, "clerk", interval=0.03):
        yield so_far


async def usual_runs(runtime, task="one", times=20):
    for _ in range(times):
        await clerk().run(task, runtime=runtime)


async def test_a_tool_that_the_role_never_uses_is_reported_once_while_it_awaits_approval(store_url):
    async with Runtime(store=store_url) as runtime:
        await usual_runs(runtime)
        async with watched(runtime) as so_far:
            await usual_runs(runtime, times=3)
            odd = await clerk().run("wipe", runtime=runtime, scope="acme", labels={"customer": "ann"})
            [alert] = await so_far()
            assert await so_far() == []
    assert odd.status == "waiting"
    assert (alert.kind, alert.agent, alert.tool, alert.run_id) == ("new_tool", "clerk", "wipe", odd.id)
    assert (alert.scope, alert.labels) == ("acme", {"customer": "ann"})


@pytest.mark.parametrize("task, kinds", [("many", ["cost"]), ("errors", ["errors"]), ("loop", ["loop"]), ("one", [])])
async def test_each_kind_of_unusual_run_has_its_alert(task, kinds):
    async with Runtime() as runtime:
        await usual_runs(runtime)
        async with watched(runtime) as so_far:
            await clerk().run(task, runtime=runtime)
            assert [alert.kind for alert in await so_far()] == kinds


async def test_what_a_team_usually_does_is_no_alert_and_nor_is_anything_new_in_a_new_version():
    async with Runtime() as runtime:
        await usual_runs(runtime, "loop")
        async with watched(runtime) as so_far:
            await clerk().run("loop", runtime=runtime)
            await clerk("2").run("wipe", runtime=runtime)
            assert await so_far() == []


async def test_a_jump_in_failures_is_one_alert():
    async with Runtime() as runtime:
        await usual_runs(runtime, times=40)
        async with watched(runtime) as so_far:
            await usual_runs(runtime, "fail", times=12)
            [alert] = await so_far()
    assert (alert.kind, alert.message) == ("failures", "5 of the team's last 20 runs failed, and 0 of the 25 before.")


async def test_a_loop_is_reported_in_time_to_stop_it():
    class Stopper(Actor):
        @handler
        async def stop_it(self, alert: Alert) -> None:
            await (await Runs(self.runtime).get(alert.run_id)).cancel(by="the watcher")

    async def for_ever(request):
        await asyncio.sleep(0.01)
        return ToolCall("look_up", {"order": 1})

    async with Runtime() as runtime, Watcher(runtime, "a", interval=0.02):
        await runtime.subscribe("covey.alerts.a.loop", await runtime.spawn(Stopper))
        result = await Agent("a", model=ScriptedModel(for_ever), tools=[look_up]).run("go", runtime=runtime)
    assert result.status == "cancelled"


async def test_an_evaluation_reports_role_drift_within_each_group(tmp_path):
    def route(request):
        return ToolCall("transfer_to_b" if "back" in request.messages[-1].text else "transfer_to_a")

    desks = [Agent(name, model=ScriptedModel(lambda _: "ok")) for name in "ab"]
    team = Swarm([Agent("front", model=ScriptedModel(route), handoffs=["a", "b"]), *desks])
    tasks = {"Refund me": "refund", "My money back": "refund", "Hello": "greeting", "Hi": "greeting", "Bye": "alone"}
    report = await evaluate(
        team, [Case(task=task, expected="ok", extra={"group": group}) for task, group in tasks.items()]
    )
    report.save(tmp_path / "report.json")
    drifts = Report.load(tmp_path / "report.json").role_drift
    assert [(each.group, each.drift) for each in drifts] == [("refund", 2 / 3), ("greeting", 0)]
    assert drifts[0].roles == {"front": 2, "a": 1, "b": 1}
