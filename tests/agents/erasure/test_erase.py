"""After `erase`, a customer's text is nowhere in the store, and a neighbour's is where it was."""

import asyncio
from datetime import timedelta

import pytest

from covey import (
    Agent,
    Context,
    DefinitionError,
    Erased,
    Media,
    Message,
    RunConflict,
    Runs,
    Runtime,
    Summarize,
    erase,
    workflow,
)
from covey.agents.erasure import _sqlite_files
from covey.memory import KnowledgeBase, Lessons, Memory
from covey.server import Server
from covey.testing import ScriptedModel, ToolCall
from support.databases import connected, places_with
from support.memories import WordEmbedder
from support.scripts import Gate, Listener, calls_then_reports, says
from support.serving import served, support
from support.set_aside import set_aside

pytestmark = pytest.mark.pgvector

# Stemming leaves these alone, and no other word starts like them, so an index of keywords holds each of them whole.
ANN, BOB = "qqannmark", "zzbobmark"
notes = Memory("notes", embedder=WordEmbedder())


@workflow
async def follow_up(ctx: Context, text: str) -> str:
    await ctx.step(remember, f"the child heard {text}")
    return await ctx.wait_for("never", str)


async def remember(ctx: Context, text: str) -> None:
    await notes.of(ctx).add(text)


async def file_away(ctx: Context[dict], text: str) -> str:
    """Keep the text wherever a tool can."""
    await ctx.update(lambda state: state.update(text=text))
    await notes.of(ctx).add(f"the customer said {text}")
    await says("archive", text).run(text, runtime=ctx.runtime, run_id=f"{ctx.run_id}-archive")
    return await ctx.start(follow_up, text)


def respond(request):
    last = request.messages[-1]
    return "Filed." if last.role == "tool" else ToolCall("file_away", {"text": last.text.split()[-1]})


summaries = Summarize(20, keep=5, model=ScriptedModel(lambda request: request.messages[-1].text[:60]))
clerk = Agent("clerk", model=ScriptedModel(respond), tools=[file_away], history=summaries, context_type=dict)


async def visit(runtime, mark, scope, conversation, labels):
    """Leave `mark` in runs, children, a fork, media, a signal, a conversation, its summary and memory."""
    runs, where = Runs(runtime), {"runtime": runtime, "scope": scope, "conversation": conversation, "labels": labels}
    picture = Media(f"picture of {mark} ".encode() * 2000, "image/png")
    first = await clerk.run(Message("user", f"I am {mark}", media=(picture,)), context={}, **where)
    second = await clerk.run(f"Again, this is {mark}", **where)
    assert (first.status, second.status) == ("completed", "completed")
    await runs.fork(second.id, at=4, scope=scope)
    for child in await runs.list(scope=scope, team="follow_up", limit=2):
        await (run := await runs.get(child.id, scope=scope)).wait()
        await run.signal("other", mark)


@pytest.fixture
async def runtime(store_url):
    async with Runtime(store=store_url) as runtime:
        yield runtime


@pytest.mark.parametrize(
    ("what", "neighbour"),
    [
        ({}, ("acme2", "c", {"customer": "ann"})),
        ({"conversation": "c"}, ("acme", "c2", {"customer": "ann"})),
        ({"labels": {"customer": "ann"}}, ("acme", "c2", {"customer": "anna", "agent": "ann"})),
    ],
    ids=["scope", "conversation", "label"],
)
async def test_nothing_is_left_of_what_is_erased_and_a_neighbour_keeps_everything(runtime, what, neighbour):
    await visit(runtime, ANN, "acme", "c", {"customer": "ann"})
    await visit(runtime, BOB, *neighbour)
    before = await places_with(runtime, BOB)
    if runtime.store.shared:
        tables = ("runs", "events", "letters", "records", "blobs", "memory_entries")
        assert await places_with(runtime, ANN) >= {f"covey_{table}" for table in tables}

    assert await erase(runtime, scope="acme", **what) == Erased(runs=7, conversations=1, memories=2)

    assert await places_with(runtime, ANN) == set()
    assert await places_with(runtime, BOB) >= before - {"covey.db-wal"}
    scope, conversation, _ = neighbour
    assert len(await Runs(runtime).list(scope=None)) == 7
    assert (await Runs(runtime).messages(conversation, scope=scope))[0].media[0].data.startswith(b"picture of zzbob")
    assert len(await notes.open(runtime, scope=scope).search(BOB)) == 2
    assert await erase(runtime, scope="acme", **what) == Erased(0, 0, 0)


@pytest.mark.parametrize("what", [{"conversation": "c"}, {"labels": {"customer": "ann"}}], ids=["id", "label"])
async def test_what_pruning_leaves_can_still_be_found_and_erased(runtime, what):
    await visit(runtime, ANN, "", "c", {"customer": "ann"})
    runs = Runs(runtime)
    for run in await runs.list(status="waiting"):
        await (await runs.get(run.id)).cancel()
    assert await runs.prune(timedelta(0)) == 7
    assert [each.id for each in await runs.conversations()] == ["c"]
    assert (await runs.messages("c"))[0].text == f"I am {ANN}"
    assert await erase(runtime, **what) == Erased(runs=0, conversations=1, memories=2)
    assert await places_with(runtime, ANN) == set()


async def test_an_id_or_a_label_is_erased_only_in_the_scope_given(runtime):
    for scope in ("a", "b", "c"):
        await says("a", "Hi.").run("Hi.", runtime=runtime, scope=scope, conversation="c", labels={"n": "1"})
    assert await erase(runtime, scope="a", conversation="c") == Erased(1, 1, 0)
    assert await erase(runtime, scope="b", labels={"n": "1"}) == Erased(1, 1, 0)
    assert [each.scope for each in await Runs(runtime).conversations(scope=None)] == ["c"]


async def test_a_labels_conversation_goes_with_the_other_runs_that_read_it(runtime):
    parrot = Agent("parrot", model=ScriptedModel(lambda request: request.messages[0].text))
    await parrot.run(ANN, runtime=runtime, conversation="c", labels={"customer": "ann"})
    assert (await parrot.run("What was that?", runtime=runtime, conversation="c")).output == ANN
    assert await erase(runtime, labels={"customer": "ann"}) == Erased(2, 1, 0)
    assert await places_with(runtime, ANN) == set()


async def test_a_conversation_that_a_tool_began_goes_with_that_of_the_tools_run(runtime):
    async def consult(ctx: Context) -> str:
        """Ask an expert."""
        return (await says("expert", "Yes.").run(ANN, runtime=ctx.runtime, conversation="aside")).output

    asker = Agent("asker", model=calls_then_reports(ToolCall("consult")), tools=[consult])
    await asker.run("Ask.", runtime=runtime, conversation="c")
    assert await erase(runtime, conversation="c") == Erased(2, 2, 0)
    assert await places_with(runtime, ANN) == set()


async def test_running_and_queued_runs_are_cancelled_and_the_queued_never_start(runtime):
    agent = Agent("slow", model=(gate := Gate()))
    started = [await agent.start(f"{ANN} {n}", runtime=runtime, conversation="c") for n in range(4)]
    await gate.entered.wait()
    assert await erase(runtime, conversation="c") == Erased(4, 1, 0)
    assert [(await run.wait()).status for run in started] == ["cancelled"] * 4
    assert (gate.calls, await places_with(runtime, ANN)) == (1, set())


async def test_a_queued_run_that_has_said_nothing_goes_without_its_conversation(runtime):
    waiting = await support.run(f"refund {BOB}", runtime=runtime, conversation="c")
    await support.start(ANN, runtime=runtime, conversation="c", labels={"customer": "ann"})
    assert await erase(runtime, labels={"customer": "ann"}) == Erased(1, 0, 0)
    assert [(run.id, run.status) for run in await Runs(runtime).list()] == [(waiting.id, "waiting")]
    assert await places_with(runtime, ANN) == set()


async def test_runs_on_another_node_are_stopped_and_that_node_forgets_the_conversation(shared_store_url):
    model, gate = Listener(lambda request: "Noted."), Gate()
    agent = Agent("a", model=model)
    async with Runtime(store=shared_store_url) as node, Runtime(store=shared_store_url) as operator:
        for _ in range(2):
            await agent.run(ANN, runtime=node, conversation="c")
        busy = [await Agent("a", model=gate).start(ANN, runtime=node, conversation="c") for _ in range(3)]
        await gate.entered.wait()
        assert await erase(operator, conversation="c") == Erased(5, 1, 0)
        assert ([(await run.wait()).status for run in busy], gate.calls) == (["cancelled"] * 3, 1)
        assert await places_with(operator, ANN) == set()

        for _ in range(3):
            await agent.run("Hello.", runtime=operator, conversation="c")
        await agent.run("Hello.", runtime=node, conversation="c")
    assert {message.text for message in model.heard[-1]} == {"Hello.", "Noted."}


async def test_a_run_that_was_set_aside_is_erased_with_the_conversation_that_it_began(shared_store_url):
    await set_aside(shared_store_url, "r", task=f"refund {ANN}", conversation=ANN, labels={"customer": "ann"})
    async with Runtime(store=shared_store_url) as runtime:
        assert await erase(runtime, labels={"customer": "ann"}) == Erased(1, 1, 0)
        assert await places_with(runtime, ANN) == set()


async def test_feedback_and_lessons_go_with_their_run(runtime):
    lessons = Lessons("lessons", embedder=WordEmbedder())
    async with served(Server(support, runtime)) as client:
        body = {"task": "refund", "run_id": "r", "labels": {"customer": "ann"}, "wait": True}
        [question] = (await client.post("/v1/runs", json=body)).json()["pending"]
        await client.post("/v1/runs/r/answers", json={"question_id": question["id"], "action": "reject", "reason": ANN})
        await client.get("/v1/runs/r/events")
        (await client.post("/v1/runs/r/feedback", json={"comment": ANN})).raise_for_status()
        await lessons.learn_from(runtime, "r")
        assert await erase(runtime, labels={"customer": "ann"}) == Erased(1, 0, 1)
        assert await places_with(runtime, ANN) == set()


async def test_a_scopes_documents_go_and_can_be_synced_again(runtime, tmp_path):
    (folder := tmp_path / "documents").mkdir()
    (folder / f"{ANN}.md").write_text(f"Halcyon belongs to {ANN}.")
    handbook = KnowledgeBase("handbook", embedder=WordEmbedder())
    await handbook.sync(runtime, folder, scope="acme", progress=False)
    await (shelf := notes.open(runtime, scope="acme")).forget((await shelf.add(f"once {ANN}")).id)
    assert await erase(runtime, scope="acme") == Erased(0, 0, 1)
    assert await places_with(runtime, ANN) | await places_with(runtime, "alcyon") == set()
    await handbook.sync(runtime, folder, scope="acme", progress=False)
    assert len(await handbook.search(runtime, "Halcyon", scope="acme")) == 1


async def test_a_picture_that_a_neighbour_also_sent_stays_until_both_are_erased(shared_store_url):
    task = Message("user", "Look.", media=(Media(ANN.encode() * 5000, "image/png"),))
    async with Runtime(store=shared_store_url) as runtime:
        for scope in "ab":
            await says("a", "Nice.").run(task, runtime=runtime, scope=scope, conversation="c")
        await erase(runtime, scope="a")
        assert (await Runs(runtime).messages("c", scope="b"))[0].media == task.media
        await erase(runtime, scope="b")
        assert await places_with(runtime, ANN) == set()


async def test_more_runs_than_are_erased_at_once_all_go(sqlite_url):
    async with Runtime(store=sqlite_url) as runtime:
        await asyncio.gather(*(says("a", "Hi.").run("Hi.", runtime=runtime, scope="a") for _ in range(120)))
        assert await erase(runtime, scope="a") == Erased(120, 0, 0)


async def test_copies_in_the_unused_parts_of_a_sqlite_file_go_too(sqlite_url):
    async with Runtime(store=sqlite_url) as runtime:
        await says("a", "Hi.").run(ANN * 5000, runtime=runtime, scope="a")
        with connected(sqlite_url) as execute:
            execute("PRAGMA secure_delete = OFF")
            execute("CREATE TABLE copies AS SELECT * FROM covey_events")
            execute("DROP TABLE copies")
        await erase(runtime, scope="a")
        assert await places_with(runtime, ANN) == set()


async def test_a_file_that_is_too_large_to_rebuild_is_reported(sqlite_url, monkeypatch, caplog):
    monkeypatch.setattr(_sqlite_files, "LARGEST_REBUILT", 0)
    async with Runtime(store=sqlite_url) as runtime:
        await says("a", "Hi.").run(ANN, runtime=runtime, scope="a")
        assert await erase(runtime, scope="a") == Erased(1, 0, 0)
        assert await places_with(runtime, ANN) == set()
    assert "Run VACUUM" in caplog.text


async def test_a_run_cannot_erase_itself_but_can_erase_another():
    @workflow
    async def forget(ctx: Context, conversation: str) -> int:
        async def erase_it() -> int:
            return (await erase(ctx.runtime, conversation=conversation)).runs

        return await ctx.step(erase_it)

    async with Runtime() as runtime:
        assert isinstance((await forget.run("c", runtime=runtime, conversation="c")).error, RunConflict)
        assert (await forget.run("c", runtime=runtime)).output == 1


@pytest.mark.parametrize(
    "what",
    [
        {"scope": ""},
        {"scope": None},
        {"conversation": None},
        {"conversation": ""},
        {"labels": None},
        {"labels": {}},
        {"labels": {"customer": None}},
        {"labels": {"customer": "ann", "plan": "free"}},
        {"labels": {"customer": "ann"}, "conversation": "c"},
    ],
    ids=str,
)
async def test_a_request_that_is_not_clear_erases_nothing(what):
    async with Runtime() as runtime:
        await says("a", "Hi.").run("Hi.", runtime=runtime, scope="acme", conversation="c", labels={"customer": "ann"})
        with pytest.raises(DefinitionError):
            await erase(runtime, **{"scope": "acme"} | what)
        assert len(await Runs(runtime).list(scope="acme")) == 1
