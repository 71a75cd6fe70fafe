"""Labels, the filters of `Runs.list`, and listing and reading conversations."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from enum import StrEnum

import pytest

from covey import Agent, Context, DefinitionError, Erased, Remote, Runs, Runtime, Summarize, erase, workflow
from covey.testing import ScriptedModel, ToolCall
from support.actors import until
from support.scripts import calls_then_reports, says
from support.serving import support
from support.stored_format import SAMPLES, restore

hello = says("hello", "Hi.")


class Plan(StrEnum):
    FREE = "free"


@workflow
async def own_labels(ctx: Context, task: str) -> dict:
    if task == "wait":
        await ctx.wait_for("go", bool)
    return dict(ctx.labels)


@pytest.fixture
async def runtime(store_url):
    async with Runtime(store=store_url) as runtime:
        yield runtime


async def ids(runtime, **filters):
    return [run.id for run in await Runs(runtime).list(**filters)]


async def test_a_run_keeps_the_labels_of_its_start_through_a_wait(runtime):
    labels = {"customer": "ann", "plan": Plan.FREE}
    await own_labels.run("wait", runtime=runtime, run_id="r", labels=labels)
    labels["customer"] = "changed"
    await (await Runs(runtime).get("r")).signal("go", True)
    result = await own_labels.resume("r", runtime=runtime)
    [info] = await Runs(runtime).list(labels={"plan": "free"})
    assert result.output == info.labels == {"customer": "ann", "plan": "free"}
    assert info in {info}


async def test_runs_are_found_by_all_of_their_labels_and_by_conversation(runtime):
    odd = {"' OR TRUE; --\0\ud800": "a=b%_話" + "😀" * 490}
    for id, conversation, labels in [
        ("a", "c", {"customer": "ann", "plan": "free"}),
        ("b", "c", {"customer": "ann", "plan": ""}),
        ("c", "c2", {"customer": "anna", "conversation": "c"}),
        ("d", None, odd),
    ]:
        await hello.run("Hi.", runtime=runtime, run_id=id, conversation=conversation, labels=labels)
    await hello.run("Hi.", runtime=runtime, run_id="e", scope="other", conversation="c", labels={"customer": "ann"})

    assert await ids(runtime, labels={"customer": "ann"}) == await ids(runtime, conversation="c") == ["b", "a"]
    assert await ids(runtime, labels={"customer": "ann", "plan": "free"}) == ["a"]
    assert await ids(runtime, labels={"plan": ""}, conversation="c", status="completed") == ["b"]
    assert await ids(runtime, labels={"customer": "anna"}, conversation="c") == []
    assert await ids(runtime, labels={"customer": "ann"}, scope=None, limit=2) == ["e", "b"]
    assert [run.labels for run in await Runs(runtime).list(labels=odd)] == [odd]


async def test_a_time_divides_the_runs_exactly_even_if_they_started_together(runtime):
    await asyncio.gather(*(hello.run("Hi.", runtime=runtime) for _ in range(30)))
    everything = await Runs(runtime).list()
    for at, run in enumerate(everything, 1):
        assert await Runs(runtime).list(since=run.created) == everything[:at]
        assert await Runs(runtime).list(before=run.created) == everything[at:]
    ever = {"since": datetime.min.replace(tzinfo=UTC), "before": datetime.max.replace(tzinfo=UTC)}
    assert await Runs(runtime).list(**ever) == everything


async def test_children_and_forks_have_their_parents_labels_and_name_its_conversation(runtime):
    @workflow
    async def parent(ctx: Context, task: str) -> str:
        async def alone(scope: str) -> None:
            await hello.run("Hi.", runtime=ctx.runtime, scope=scope, run_id="alone", labels={"0": "own"})

        await ctx.step(alone, "")
        await ctx.step(alone, "other")
        return await ctx.start(own_labels, "go")

    given, runs = {str(n): "x" for n in range(20)}, Runs(runtime)
    child = (await parent.run("go", runtime=runtime, run_id="parent", conversation="c", labels=given)).output
    await runs.fork("parent", at=2, new_id="fork")
    inherited = given | {"covey.conversation": "c"}
    assert (await (await runs.get(child)).wait()).output == inherited
    assert {(run.scope, run.id): run.labels for run in await runs.list(scope=None)} == {
        ("", "parent"): given,
        ("", child): inherited,
        ("", "fork"): inherited,
        ("", "alone"): inherited | {"0": "own"},
        ("other", "alone"): given | {"0": "own"},
    }


async def test_each_item_of_a_map_has_the_labels():
    results = [result.output async for _, result in own_labels.map(["a", "b"], labels={"batch": "7"})]
    assert results == [{"batch": "7"}] * 2


async def test_a_member_on_another_node_sees_the_labels(sqlite_url):
    place = {"transport": "inproc://labels", "store": sqlite_url}
    async with Runtime(**place) as worker, Runtime(**place) as owner:
        await worker.host(own_labels)
        await until(lambda: len(owner.nodes()) == 2)
        assert (await Remote("own_labels").run("go", runtime=owner, labels={"a": "b"})).output == {"a": "b"}


async def test_a_run_that_is_part_of_a_tools_run_takes_no_labels_of_its_own():
    async def ask(ctx: Context) -> str:
        """Ask another agent."""
        await hello.run("Hi.", labels=ctx.labels)
        return (await hello.run("Hi.", labels={"customer": "bob"})).output

    agent = Agent("a", model=calls_then_reports(ToolCall("ask")), tools=[ask])
    result = await agent.run("go", labels={"customer": "ann"})
    assert "give it a run_id" in f"{result.error or result.output}"


@pytest.mark.parametrize(
    ("labels", "complaint"),
    [
        (["a=b"], "a dict of up to 20"),
        ({str(n): "" for n in range(21)}, "a dict of up to 20"),
        ({"": "b"}, "name is 1 to 100"),
        ({"a=": "b"}, "name is 1 to 100"),
        ({"a" * 101: "b"}, "name is 1 to 100"),
        ({1: "b"}, "name is 1 to 100"),
        ({"a": 1}, "up to 500"),
        ({"a": "b" * 501}, "up to 500"),
    ],
)
async def test_bad_labels_are_refused_before_anything_is_stored(labels, complaint):
    async with Runtime() as runtime:
        for attempt in (hello.run("Hi.", runtime=runtime, labels=labels), Runs(runtime).list(labels=labels)):
            with pytest.raises(DefinitionError, match=complaint):
                await attempt
        assert await ids(runtime) == []


async def test_an_argument_of_the_wrong_type_is_refused():
    async with Runtime() as runtime:
        runs = Runs(runtime)
        for attempt in (
            runs.list(since="yesterday"),
            runs.list(conversation=7),
            runs.messages(None),
            runs.delete_conversation(None),
            runs.conversations(after="c"),
        ):
            with pytest.raises(DefinitionError):
                await attempt


async def test_conversations_are_listed_in_pages_and_read(runtime):
    runs, names = Runs(runtime), [("", "a"), ("", 'a"]'), ("", "a]"), ("acme", "a"), ("acme2", "話")]
    for scope, id in names:
        await support.run(id, runtime=runtime, scope=scope, conversation=id, run_id=f"first {id}", labels={"n": "1"})
    await support.run("a refund", runtime=runtime, conversation="a")

    paged = []
    while page := await runs.conversations(scope=None, after=paged[-1] if paged else None, limit=2):
        paged += page
    assert sorted((each.scope, each.id) for each in paged) == names
    assert [(each.scope, each.id) for each in await runs.conversations(scope="acme")] == [("acme", "a")]
    [first] = [each for each in await runs.conversations() if each.id == "a"]
    assert (first.runs, first.last_run, first.open_runs) == (1, "first a", 1)
    assert first.updated > (await runs.list())[-1].created

    (await runs.messages("a")).clear()
    assert [message.text for message in await runs.messages("a")] == ["a", "You said: a"]
    assert list(await runs.messages("a", scope="nobody")) == []


async def test_a_conversation_of_the_released_format_is_found_read_and_erased(shared_store_url, monkeypatch):
    await restore(SAMPLES / "version-1.db", shared_store_url, monkeypatch)
    async with Runtime(store=shared_store_url) as runtime:
        [found] = await Runs(runtime).conversations(scope=None)
        assert (found.scope, found.id, found.last_run, found.updated) == ("acme", "chat", "finished", None)
        assert (await Runs(runtime).messages("chat", scope="acme"))[0].text == "Hello"
        assert await erase(runtime, scope="acme", conversation="chat") == Erased(1, 1, 0)


@pytest.mark.parametrize("place", [("", "話" * 411), ("話" * 411, "c")], ids=["id", "scope"])
async def test_the_longest_names_that_format_1_could_store_still_find_their_conversation(runtime, place):
    key = json.dumps(place)
    stored = {key: {"queue": [], "runs": 1, "last": "old"}, f"{key}000000000": [{"role": "user", "text": "Hi."}]}
    await runtime.store.records.change("conversations", list(stored), lambda documents, now: documents.update(stored))
    assert [message.text for message in await Runs(runtime).messages(place[1], scope=place[0])] == ["Hi."]


async def test_an_id_and_a_scope_of_full_length_work_in_any_script(runtime):
    counter = ScriptedModel(lambda request: "A reply that is long enough to be summarised.")
    agent, runs = Agent("話" * 200, model=counter, history=Summarize(5)), Runs(runtime)
    places = [("", "話" * length) for length in (409, 413, 414, 500)] + [("話" * 413, "😀" * 500)]
    places += [("", "話" * 499 + "語"), ("", "\0\ud800" * 250), ("話" * 399, "😀" * 500), ("話" * 500, "😀" * 500)]
    for scope, id in places:
        for _ in range(2):
            result = await agent.run("Hi.", runtime=runtime, scope=scope, conversation=id, labels={"n": "1"})
        assert (result.status, len(result.messages)) == ("completed", 4)
        assert len(await runs.list(scope=scope, conversation=id)) == 2
    assert sorted((each.scope, each.id) for each in await runs.conversations(scope=None)) == sorted(places)
    for scope in {scope for scope, _ in places}:
        await erase(runtime, scope=scope, labels={"n": "1"})
    assert list(await runs.conversations(scope=None)) == []


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda runs: runs.prune(timedelta(days=-30)), "takes an age"),
        (lambda runs: runs.prune(30), "takes an age"),
        (lambda runs: runs.list(limit=None), "whole number"),
        (lambda runs: runs.list(team=5), "team's name"),
        (lambda runs: runs.get(5), "run's id"),
        (lambda runs: runs.get("r", scope=None), "scope"),
        (lambda runs: runs.messages("c", scope=None), "scope"),
    ],
)
async def test_an_argument_of_the_wrong_kind_is_named(call, cause):
    async with Runtime() as runtime:
        with pytest.raises(DefinitionError, match=cause):
            await call(Runs(runtime))
