import asyncio

import pytest
from pydantic import BaseModel

from covey import (
    Agent,
    Approve,
    Budget,
    Context,
    ModelError,
    NotHosted,
    Parallel,
    Remote,
    Runtime,
    Swarm,
    TextDelta,
    tool,
)
from covey.agents.remote._worker import Worker
from covey.testing import ScriptedModel, ToolCall
from support.scripts import Gate, Listener, calls_then_reports, says, transfers


class Tally(BaseModel):
    count: int = 0


async def bump(ctx: Context[Tally]) -> str:
    await ctx.update(lambda tally: setattr(tally, "count", tally.count + 1))
    return ctx.deps


@pytest.fixture
async def pair(nodes):
    return await nodes.add(), await nodes.add()


async def test_a_handoff_crosses_nodes_with_the_context_the_stream_and_the_spend(pair):
    client, worker = pair
    billing = Agent("billing", model=calls_then_reports(*[ToolCall("bump")] * 20), tools=[bump])
    await worker.host(billing, deps="the worker's")
    team = Swarm([transfers("triage", "billing"), Remote("billing")])
    async with team.stream("go", runtime=client, context=Tally(count=1), deps="the client's") as run:
        text = "".join([event.text async for event in run if isinstance(event, TextDelta)])
    result = run.result
    assert text == result.output == " | ".join(["the worker's"] * 20)
    assert (result.context.count, result.usage.model_calls, result.usage.tool_calls) == (21, 3, 20)
    assert len(result.messages) == 25


async def test_an_approval_on_another_node_waits_and_resumes(pair):
    client, worker = pair
    approved = tool(bump, approval=True)
    await worker.host(Agent("billing", model=calls_then_reports(ToolCall("bump")), tools=[approved]), deps="ok")
    question = (await Remote("billing").run("go", runtime=client, run_id="r")).pending[0]
    result = await Remote("billing").resume("r", runtime=client, answers={question.id: Approve()})
    assert (result.output, result.context, result.usage.model_calls) == ("ok", {"count": 1}, 2)


async def test_one_budget_holds_across_nodes(pair):
    client, worker = pair
    model = Listener(lambda _: ToolCall("nothing"))
    await worker.host(Agent("far", model=model))
    team = Parallel([*[Remote("far")] * 2, Agent("near", model=model)])
    result = await team.run("go", runtime=client, budget=Budget(model_calls=20, concurrency=1))
    assert (result.status, result.error.limit, len(model.heard)) == ("exhausted", "model_calls", 20)


async def test_cancellation_reaches_the_worker(pair):
    client, worker = pair
    model = Gate()
    await worker.host(Agent("far", model=model))
    run = await Remote("far").start("go", runtime=client)
    await model.entered.wait()
    await run.cancel()
    result = await run.wait()
    assert (result.status, result.usage.model_calls, model.open._waiters or []) == ("cancelled", 1, [])


async def test_a_long_transcript_hands_off_and_then_only_what_is_new_is_sent(pair, monkeypatch):
    client, worker = pair
    sent, perform = [], Worker.perform
    monkeypatch.setattr(Worker, "perform", lambda self, turn: sent.append(len(turn.history)) or perform(self, turn))
    await worker.host(transfers("pong", "ping"))
    team = Swarm([transfers("ping", "pong"), Remote("pong")])
    result = await team.run("x" * 3_000_000, runtime=client, budget=Budget(handoffs=7, tokens=None))
    assert (result.error.limit, sent) == ("handoffs", [1, 2, 2, 2]), "the worker asks for the long message, once"


async def test_a_remote_team_can_have_remote_members_and_a_typed_output(pair):
    client, worker = pair
    await worker.host(Swarm([transfers("door", "back"), Remote("back")], name="team"))
    await client.host(says("back", '{"count": 3}', output=Tally))
    result = await Remote("team", output=Tally).run("go", runtime=client)
    assert (result.output, result.last_agent) == (Tally(count=3), "back")


async def test_a_workers_error_arrives_as_its_own_type(pair):
    client, worker = pair
    await worker.host(Agent("far", model=ScriptedModel([ModelError("The key is wrong.", billed=False)])))
    error = (await Remote("far").run("go", runtime=client)).error
    assert (type(error), str(error), error.billed) == (ModelError, "The key is wrong.", False)


async def test_workers_that_host_one_agent_share_its_conversations(nodes):
    client = await nodes.add()
    for name in ("one", "two"):
        await (await nodes.add()).host(says("far", name))
    results = await asyncio.gather(*(Remote("far").run("go", runtime=client, conversation=str(n)) for n in range(30)))
    assert {result.output for result in results} == {"one", "two"}


async def test_an_agent_can_reach_itself_by_name_and_stops_at_depth():
    agent = Agent("self", model=calls_then_reports(ToolCall("self", {"task": "x"})), tools=[Remote("self").as_tool()])
    async with Runtime() as runtime:
        await runtime.host(agent)
        result = await agent.run("go", runtime=runtime, budget=Budget(depth=3))
    assert (result.error.limit, result.usage.model_calls) == ("depth", 4)


async def test_a_name_that_nobody_hosts_says_so():
    async with Runtime(host_wait=0.01) as runtime:
        error = (await Remote("ghost").run("go", runtime=runtime)).error
    assert isinstance(error, NotHosted) and "ghost" in str(error)
