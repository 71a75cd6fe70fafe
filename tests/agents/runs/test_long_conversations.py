"""A message reads only what is new of its conversation, and large media is stored once."""

import os

import pytest

from covey import Agent, Context, CustomAgent, LastTokens, Media, ModelError, Runs, Runtime, Summarize
from covey.testing import ScriptedModel, ToolCall
from support.scripts import Listener, says
from support.sizes import blob_sizes, bytes_stored

PHOTO = Media(os.urandom(100_000), "image/png")


async def count(messages, ctx: Context) -> str:
    return f"{len(ctx.messages)} so far"


counter = CustomAgent("counter", count)


def texts(messages):
    return [message.text for message in messages]


def said(*tasks):
    return [text for number, task in enumerate(tasks) for text in (task, f"{2 * number + 1} so far")]


def watch_reads(runtime, monkeypatch):
    """A list that gets the number of past runs in each read of a conversation."""
    reads, scan = [], runtime.store.records.scan

    async def counted(space, *arguments, **options):
        found = await scan(space, *arguments, **options)
        reads.extend([len(found)] if space == "conversations" else [])
        return found

    monkeypatch.setattr(runtime.store.records, "scan", counted)
    return reads


async def test_a_message_reads_only_the_run_before_it_and_still_has_all_messages(store_url, monkeypatch):
    async with Runtime(store=store_url) as runtime:
        reads = watch_reads(runtime, monkeypatch)
        results = [await counter.run(task, runtime=runtime, conversation="c") for task in "abcde"]

    assert texts(results[-1].messages) == said(*"abcde")
    assert texts(results[1].messages) == said(*"ab")
    assert reads == [1] * 4


async def test_two_nodes_that_take_turns_each_read_only_what_they_have_missed(shared_store_url, monkeypatch):
    async with Runtime(store=shared_store_url) as one, Runtime(store=shared_store_url) as other:
        reads = watch_reads(one, monkeypatch), watch_reads(other, monkeypatch)
        for task, runtime in zip("abcdef", [one, other] * 3, strict=True):
            result = await counter.run(task, runtime=runtime, conversation="c")

    assert texts(result.messages) == said(*"abcdef")
    assert reads == ([2, 2], [1, 2, 2])


async def test_looking_at_an_old_run_does_not_make_the_next_message_read_everything(sqlite_url, monkeypatch):
    async with Runtime(store=sqlite_url) as runtime:
        results = [await counter.run(task, runtime=runtime, conversation="c") for task in "abcde"]
        old = await (await Runs(runtime).get(results[1].id)).wait()
        reads = watch_reads(runtime, monkeypatch)
        await counter.run("f", runtime=runtime, conversation="c")

    assert (texts(old.messages), reads) == (said(*"ab"), [1])


async def test_a_conversation_that_is_deleted_and_begun_again_is_not_mixed_with_the_old(shared_store_url):
    async with Runtime(store=shared_store_url) as one, Runtime(store=shared_store_url) as other:
        old = [await counter.run(task, runtime=one, conversation="c") for task in "abc"]
        await Runs(other).delete_conversation("c")
        assert await Runs(one).messages("c") == []
        for task in "xy":
            await counter.run(task, runtime=other, conversation="c")

        assert texts((await counter.run("z", runtime=one, conversation="c")).messages) == said(*"xyz")
        assert texts((await (await Runs(one).get(old[-1].id)).wait()).messages) == ["c", "5 so far"]


async def test_what_a_failed_run_says_when_it_goes_on_replaces_what_a_node_has_read(shared_store_url):
    async def look(ctx: Context) -> str:
        return str(len(await Runs(other).messages("c")))

    replies = [ModelError("Down.", retryable=False), ToolCall("look"), "Back."]
    agent = Agent("helper", model=ScriptedModel(lambda _: raised_or(replies.pop(0))), tools=[look])
    async with Runtime(store=shared_store_url) as one, Runtime(store=shared_store_url) as other:
        failed = await agent.run("a", runtime=one, conversation="c")
        await agent.resume(failed.id, runtime=one)

        assert texts(await Runs(other).messages("c")) == ["a", "", "1", "Back."]


def raised_or(reply):
    if isinstance(reply, Exception):
        raise reply
    return reply


async def test_a_run_that_ends_while_its_conversation_is_deleted_leaves_nothing_behind(store_url, monkeypatch):
    async with Runtime(store=store_url) as runtime:
        records, late = runtime.store.records, ["b"]
        keys = records.keys

        async def list_and_be_overtaken(space, *arguments):
            found = await keys(space, *arguments)
            if space == "conversations" and late:
                await counter.run(late.pop(), runtime=runtime, conversation="c")
            return found

        await counter.run("a", runtime=runtime, conversation="c")
        monkeypatch.setattr(records, "keys", list_and_be_overtaken)

        assert await Runs(runtime).delete_conversation("c")
        assert (late, await records.scan("conversations")) == ([], [])


async def test_a_summary_is_used_again_by_a_node_that_reads_the_conversation_from_the_store(sqlite_url):
    summarizer, model = Listener(lambda _: "A summary."), Listener(lambda _: "Fine.")
    agent = Agent("helper", model=model, history=Summarize(200, keep=20, model=summarizer))
    for task in ["long " * 100, ["long " * 100, PHOTO], "short", "short"]:
        async with Runtime(store=sqlite_url) as runtime:
            await agent.run(task, runtime=runtime, conversation="c")

    assert len(summarizer.heard) <= 2
    assert model.heard[-1][0] == model.heard[-2][0] and "A summary." in model.heard[-1][0].text


@pytest.mark.parametrize("last", ["run", "conversation"])
async def test_large_media_is_stored_once_until_its_last_run_or_conversation_is_deleted(shared_store_url, last):
    agent = says("viewer", "A cat.", history=LastTokens(100))
    async with Runtime(store=shared_store_url) as runtime:
        runs = Runs(runtime)
        results = [await agent.run(["Look", PHOTO], runtime=runtime, conversation=name) for name in "aab"]
        assert blob_sizes(shared_store_url) == [100_000] and bytes_stored(shared_store_url) < 110_000

        await runs.delete_conversation("b")
        for result in results[1:]:
            await runs.delete(result.id)
        await (runs.delete_conversation("a") if last == "run" else runs.delete(results[0].id))
    async with Runtime(store=shared_store_url) as runtime:
        runs = Runs(runtime)
        kept = (await (await runs.get(results[0].id)).wait()).messages if last == "run" else await runs.messages("a")
        assert kept[0].media == (PHOTO,)

        await (runs.delete(results[0].id) if last == "run" else runs.delete_conversation("a"))
        assert blob_sizes(shared_store_url) == []
