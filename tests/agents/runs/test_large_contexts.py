"""A store holds only what changed of a large context, and every reader gets whole values."""

import pytest
from pydantic import BaseModel

from covey import (
    Agent,
    Approve,
    Context,
    ContextUpdated,
    DefinitionChanged,
    Remote,
    Runs,
    Runtime,
    tool,
    workflow,
)
from covey.agents.core._events import ConversationJoined
from covey.agents.remote._remote_log import RemoteLog
from covey.evals import case_from_run, evaluate
from covey.server import Server
from covey.testing import ScriptedModel, ToolCall
from support.scripts import events_of
from support.serving import events_in, served
from support.sizes import blob_sizes, bytes_stored


class Notes(BaseModel):
    lines: list[str] = []


def lines(count):
    return [f"{number:04}" * 250 for number in range(count)]


def add_line(notes):
    notes.lines.append(lines(len(notes.lines) + 1)[-1])


async def note(ctx: Context[Notes]) -> str:
    for _ in range(3):
        await ctx.update(add_line)
    return "noted"


def writer(*tools):
    """It calls its tools in turn for each message."""
    names = [getattr(each, "name", "note") for each in tools]

    def respond(request):
        done = [message.role for message in reversed(request.messages)].index("user") // 2
        return ToolCall(names[done]) if done < len(names) else "done"

    return Agent("writer", model=ScriptedModel(respond), tools=tools)


def updates(events):
    return [event.changed["lines"] for event in events if isinstance(event, ContextUpdated)]


def versions(first, last):
    return [lines(count) for count in range(first, last + 1)]


async def test_updates_are_whole_live_from_the_store_and_from_any_event_on(store_url):
    async with Runtime(store=store_url) as runtime:
        async with writer(note).stream("go", runtime=runtime, context=Notes(lines=lines(5))) as run:
            live = [event async for event in run]
        stored = await Runs(runtime).get(run.id)
        second = [event for event in live if isinstance(event, ContextUpdated)][1]

        assert updates(live) == updates([event async for event in stored]) == versions(6, 8)
        assert updates([event async for event in stored.events(after=second.seq - 1)]) == versions(7, 8)


async def test_updates_are_whole_after_a_resume_and_in_a_fork(shared_store_url):
    agent = writer(note, tool(note, name="more", approval=True))
    async with Runtime(store=shared_store_url) as runtime:
        await agent.run("go", runtime=runtime, run_id="r", context=Notes(lines=lines(5)))
    async with Runtime(store=shared_store_url) as runtime:
        fork = await Runs(runtime).fork("r", at=(await events_of(runtime, "r", ContextUpdated))[-1].seq + 2)
        for run_id in ("r", fork.id):
            (question,) = (await agent.resume(run_id, runtime=runtime)).pending
            result = await agent.resume(run_id, runtime=runtime, answers={question.id: Approve()})

            assert result.context.lines == lines(11)
            assert updates(await events_of(runtime, run_id)) == versions(6, 11)


async def test_updates_and_a_conversations_context_are_whole_over_http(sqlite_url):
    async with served(Server(writer(note), Runtime(store=sqlite_url))) as client:
        for _ in range(3):
            run = (await client.post("/v1/runs", json={"task": "go", "wait": True, "conversation": "c"})).json()
        events = events_in((await client.get(f"/v1/runs/{run['id']}/events")).text)
        *_, last = changes = [event for event in events if event["type"] == "context_updated"]
        again = await client.get(f"/v1/runs/{run['id']}/events", headers={"Last-Event-ID": str(last["seq"] - 1)})

    assert [event["context"] for event in events if event["type"] == "conversation_joined"] == [{"lines": lines(6)}]
    assert [event["changed"]["lines"] for event in changes] == versions(7, 9)
    assert events_in(again.text)[0] == last
    assert run["context"] == {"lines": lines(9)}


async def test_updates_behind_a_remote_are_whole_and_the_worker_is_sent_the_context_once(monkeypatch):
    sent, learn = [], RemoteLog._learn
    monkeypatch.setattr(RemoteLog, "_learn", lambda log, state: sent.append(state.context) or learn(log, state))
    async with Runtime("inproc://notes") as runtime, Runtime("inproc://notes") as worker:
        await worker.host(writer(note))
        result = await Remote("writer").run("go", runtime=runtime, context=Notes(lines=lines(5)))

        assert updates(await events_of(runtime, result.id)) == versions(6, 8)
    assert list(filter(None, sent)) == [{"lines": lines(5)}]


async def test_the_runs_of_a_conversation_share_its_context_and_keep_it_when_that_is_deleted(shared_store_url):
    agent = writer(note)
    async with Runtime(store=shared_store_url) as one, Runtime(store=shared_store_url) as other:
        results = [await agent.run("go", runtime=runtime, conversation="c") for runtime in [one, other] * 15]
        assert results[-1].context.lines == lines(90)
        assert bytes_stored(shared_store_url) < 600_000, "a copy for each run would take 1.3 MB"

        await Runs(one).delete_conversation("c")
        for result in results[:-1]:
            await Runs(one).delete(result.id)
        (joined,) = await events_of(other, results[-1].id, ConversationJoined)
        assert joined.context == {"lines": lines(87)}
        assert updates(await events_of(other, results[-1].id)) == versions(88, 90)

        await Runs(one).delete(results[-1].id)
        assert (blob_sizes(shared_store_url), bytes_stored(shared_store_url)) == ([], 0)


async def test_a_run_with_a_conversations_large_context_can_be_forked_and_replayed(store_url):
    agent = writer(note)
    async with Runtime(store=store_url) as runtime:
        *_, last = [await agent.run("go", runtime=runtime, conversation="c") for _ in range(3)]
        fork = await Runs(runtime).fork(last.id, at=3)
        case = await case_from_run(runtime, last.id)

        assert (await agent.resume(fork.id, runtime=runtime)).context.lines == lines(9)
    assert case.context == {"lines": lines(6)}
    assert [outcome.passed for outcome in (await evaluate(agent, [case], replay=True)).outcomes] == [True]


async def test_a_conversations_large_context_that_no_longer_fits_is_refused_before_a_run_is_stored():
    class Numbers(BaseModel):
        lines: list[bool] = []

    async with Runtime() as runtime:
        for _ in range(2):
            await writer(note).run("go", runtime=runtime, conversation="c")
        changed = Agent("writer", model=ScriptedModel(["done"]), context_type=Numbers)
        with pytest.raises(DefinitionChanged, match="no longer fits"):
            await changed.run("go", runtime=runtime, conversation="c")
        assert len(await Runs(runtime).list()) == 2


async def test_workflows_that_read_a_large_context_share_it_and_see_the_same_on_a_replay(shared_store_url):
    @workflow
    async def count(ctx: Context[Notes], task: str) -> int:
        seen = len(ctx.state.lines)
        await ctx.update(add_line)
        return seen

    @workflow
    async def counts(ctx: Context[Notes], task: str) -> list[int]:
        first = ctx.state.lines
        seen = [await ctx.run(count, task) for _ in range(20)]
        await ctx.wait_for("go")
        return [len(first), *seen]

    async with Runtime(store=shared_store_url) as runtime:
        await counts.run("go", runtime=runtime, run_id="r", context=Notes(lines=lines(100)))
    async with Runtime(store=shared_store_url) as runtime:
        await (await Runs(runtime).get("r")).signal("go")
        result = await counts.resume("r", runtime=runtime)

    assert result.output == [100, *range(100, 120)]
    assert bytes_stored(shared_store_url) < 400_000, "a copy for each workflow would take 2.3 MB"


@pytest.mark.parametrize("is_remote", [False, True])
async def test_a_tool_that_runs_again_is_given_what_each_of_its_updates_gave_it_before(is_remote):
    seen = []

    @tool(idempotent=True, retries=1)
    async def note(ctx: Context[Notes]) -> str:
        seen.append([len((await ctx.update(add_line)).lines) for _ in range(3)])
        if len(seen) == 1:
            raise ConnectionError("Try again.")
        return "noted"

    async with Runtime() as runtime:
        await runtime.host(agent := writer(note))
        await (Remote("writer") if is_remote else agent).run("go", runtime=runtime, context=Notes(lines=lines(5)))

    assert seen == [[6, 7, 8]] * 2
