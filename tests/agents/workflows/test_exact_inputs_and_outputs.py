"""Storage does not silently change a task, a signal or an output."""

import logging
from decimal import Decimal
from typing import Any

import pytest
from pydantic import BaseModel, SecretStr, field_validator

from covey import CustomAgent, DefinitionError, Guards, Parallel, Remote, Runs, Runtime, workflow
from support.clusters import nats_server, nodes  # noqa: F401
from support.workflows import signal


class Cost(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def from_euros(cls, value):
        return value * 100


class Fee(Cost):
    reason: str


class Login(BaseModel):
    key: SecretStr


def returning(value, kind=None):
    async def flow(ctx):
        return value

    flow.__annotations__ = {"return": kind} if kind else {}
    return workflow(flow)


@pytest.mark.parametrize(
    ("value", "kind", "shown"),
    [
        (Fee(cents=2, reason="late"), Cost, {"cents": 200, "reason": "late"}),
        ({17: (Decimal("1.10"),)}, None, {"17": ["1.10"]}),
        ("5", int, "5"),
        (Decimal(5), Decimal, "5"),
        ({"a": [1]}, None, {"a": [1]}),
    ],
)
async def test_a_workflows_output_is_exact_and_its_event_shows_ordinary_json(sqlite_url, value, kind, shown):
    flow = returning(value, kind)
    async with Runtime(store=sqlite_url) as rt:
        results = [await flow.run("", runtime=rt, run_id="r"), await flow.resume("r", runtime=rt)]
        assert [repr(result.output) for result in results] == [repr(value)] * 2
        assert [event async for event in (await Runs(rt).get("r")).events()][-1].output == shown
        await (team := Parallel([flow])).run("", runtime=rt, run_id="p")
        assert repr((await team.resume("p", runtime=rt)).output["flow"]) == repr(value)


async def test_an_output_that_cannot_be_kept_fails_a_workflow_and_is_logged_for_a_custom_agent(caplog):
    caplog.set_level(logging.WARNING, "covey")
    with pytest.raises(DefinitionError, match='"key" is a secret'):
        _ = (await returning(Login(key="k"), Login).run("")).output
    assert (await CustomAgent("a", lambda *_: Cost(cents=2), output=Cost).run("")).output.cents == 200
    assert not caplog.records
    await CustomAgent("a", lambda *_: Login(key="k"), output=Login).run("")
    assert (await CustomAgent("a", lambda *_: {"seen": {1}}).run("")).output == {"seen": [1]}
    assert [record.fields["field"] for record in caplog.records] == ["key", "['seen']"]


async def test_a_remote_output_is_exact_if_its_class_is_declared_and_otherwise_plain(nodes):  # noqa: F811
    client, worker = await nodes.add(), await nodes.add()
    await worker.host(returning(Cost(cents=2), Cost))
    assert (await Remote("flow", output=Cost).run("", runtime=client)).output.cents == 200
    assert (await Remote("flow").run("", runtime=client)).output == {"cents": 200}


async def test_a_typed_task_arrives_as_it_was_given_unless_a_guard_rewrites_it(sqlite_url):
    async def flow(ctx, cost: Cost) -> Any:
        return cost

    async with Runtime(store=sqlite_url) as rt:
        for task in Cost(cents=2), Fee(cents=2, reason="late"):
            assert (await workflow(flow).run(task, runtime=rt)).output == task
        assert (await workflow(flow).run({"cents": 2}, runtime=rt)).output == Cost(cents=2)
        guarded = workflow(flow, guards=Guards(input=[lambda ctx, text: '{"cents": 1}']))
        assert (await guarded.run(Cost(cents=2), runtime=rt)).output == Cost(cents=1)


async def test_a_secret_is_refused_as_a_task_and_a_model_that_would_change_as_a_signal(rt):
    @workflow
    async def flow(ctx, login: Login | None) -> Cost:
        return await ctx.wait_for("paid", Cost)

    with pytest.raises(DefinitionError, match='"key" is a secret'):
        await flow.run(Login(key="k"), runtime=rt)
    await flow.run(None, runtime=rt, run_id="r")
    for value, name in (Cost(cents=2), "cents"), ({"key": SecretStr("k")}, "key"):
        with pytest.raises(DefinitionError, match=f"{name}.* would come back changed"):
            await signal(rt, "r", "paid", value)
    await signal(rt, "r", "paid", {"cents": 2})
    assert (await flow.resume("r", runtime=rt)).output.cents == 200
