"""What the inspector shows of calls that are unfinished, cut off or refused, and of the released version's runs."""

import asyncio
import shutil

from covey import Agent, Runs, Runtime, ask_user, tool, workflow
from covey.agents.core._events import ModelStarted, RunResumed, RunStarted, TextDelta, TurnStarted
from covey.agents.core._messages import Message
from covey.agents.runs._snapshot import read_snapshot
from covey.runtime._events import StepFailed
from covey.server import Inspector
from covey.server.inspector._detail import describe
from covey.testing import ScriptedModel, ToolCall
from support.serving import served
from support.stored_format import SAMPLES


async def shown(runtime, run_id, scope=""):
    async with served(Inspector(runtime)) as client:
        return (await client.get("/api/run", params={"id": run_id, "scope": scope})).raise_for_status().json()


async def test_a_call_whose_process_died_keeps_its_text_and_gets_its_error_from_the_next_owner():
    call = {"agent": "a", "path": "team/a/0/0/model"}
    events = [
        RunStarted(agent="team", task=Message("user", "go"), uid="u"),
        TurnStarted(agent="a", path="team/a/0"),
        ModelStarted(**call, model="m"),
        TextDelta(**call, text="Half"),
        RunResumed(agent="team"),
        StepFailed(**call, error="Lost.", interrupted=True, spent={"tokens": 7}),
        ModelStarted(**call, model="m"),
        TextDelta(**call, text="Again"),
    ]
    for seq, event in enumerate(events, 1):
        event.seq, event.time = seq, float(seq)
    async with Runtime() as runtime:
        run = await describe(read_snapshot(events), runtime)
    assert [(step["text"], step["error"], step["tokens"], step["end"]) for step in run["steps"][1:]] == [
        ("Half", "Lost.", 7, (4.0, 1)),
        ("Again", "", 0, None),
    ]
    assert run["pauses"] == [{"at": (3.0, 0), "seconds": 1.0, "why": "interrupted"}]
    assert run["graph"] == [{"from": "team", "to": "a", "kind": "turn", "count": 1}]


async def test_a_refused_call_has_the_models_arguments_and_a_question_ends_when_its_run_is_cancelled():
    @tool(approval=True)
    def pay() -> str:
        """Pay."""
        return "paid"

    agent = Agent("a", model=ScriptedModel([ToolCall("nothing", {"n": 1}), ToolCall("pay")]), tools=[pay])
    async with Runtime() as runtime:
        await agent.run("go", runtime=runtime, run_id="r")
        _, _, refused, _, question = (await shown(runtime, "r"))["steps"]
        assert refused["arguments"] == [{"name": "n", "text": "1", "is_json": True}]
        assert refused["error"] and question["end"] is None
        await (await Runs(runtime).get("r")).cancel()
        run = await shown(runtime, "r")
    assert run["steps"][-1]["end"] == run["now"]


async def test_a_call_that_stopped_to_wait_or_was_cancelled_is_no_error():
    called = asyncio.Event()

    async def respond(request):
        if request.messages[-1].text == "ask":
            return ToolCall("ask_user", {"question": "Which?"})
        called.set()
        await asyncio.Event().wait()

    agent = Agent("a", model=ScriptedModel(respond), tools=[ask_user])
    async with Runtime() as runtime:
        await agent.run("ask", runtime=runtime, run_id="asks")
        run = await agent.start("think", runtime=runtime, run_id="stopped")
        await called.wait()
        await run.cancel()
        calls = (await shown(runtime, "asks"))["steps"][2], (await shown(runtime, "stopped"))["steps"][1]
    assert [(call["error"], call["notes"]) for call in calls] == [("", ["stopped to wait"]), ("", ["cancelled"])]


async def test_runs_of_the_released_version_show_every_model_call(tmp_path):
    async with Runtime(store=f"sqlite:///{shutil.copy(SAMPLES / 'version-1.db', tmp_path)}") as runtime:
        runs = await Runs(runtime).list(scope=None)
        assert runs
        for info in runs:
            run = await shown(runtime, info.id, info.scope)
            calls = [step for step in run["steps"] if step["kind"] == "model"]
            spent = {gauge["quantity"]: gauge["spent"] for gauge in run["spend"]}
            assert (len(calls), sum(step["tokens"] for step in calls)) == (spent["model_calls"], spent["tokens"])


async def test_a_wait_shows_its_signals_and_is_not_in_the_inbox():
    @workflow
    async def collect(ctx):
        await ctx.wait_for("open")
        await ctx.wait_for("paid", int)
        await ctx.sleep(60)

    async with Runtime() as runtime:
        await collect.run("go", runtime=runtime, run_id="r")
        for name, value in (("paid", "five"), ("paid", 5), ("open", None)):
            await (await Runs(runtime).get("r")).signal(name, value, by="bank")
        await collect.resume("r", runtime=runtime)
        _, _, paid, sleep = (await shown(runtime, "r"))["steps"]
        async with served(Inspector(runtime)) as client:
            assert (await client.get("/api/inbox")).json()["entries"] == []
    assert [note[:23] for note in paid["notes"]] == [
        'Received from bank: "fi',
        "Set aside: 1 validation",
        "Received from bank: 5",
    ]
    assert paid["end"] and (sleep["title"], sleep["end"]) == ("sleep", None)
