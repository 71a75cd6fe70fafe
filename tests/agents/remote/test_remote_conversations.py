"""A worker is sent only what it lacks of a conversation, however large that has grown."""

import os
from zlib import crc32

import pytest

from covey import CustomAgent, Media, Remote, Runs, Runtime
from covey.agents.remote._history import Offers
from support.clusters import Nodes


def checksum(messages):
    parts = (part for message in messages for part in (message.text.encode(), *(each.data for each in message.media)))
    return str([crc32(part) for part in parts]).encode()


async def describe(messages, ctx) -> str:
    return str(crc32(checksum(messages)))


viewer = CustomAgent("viewer", describe)


def photo(size):
    return ["What is this?", Media(os.urandom(size), "image/jpeg")]


async def send(runtime, task):
    """Send a message, and check that the worker had the whole conversation."""
    result = await Remote("viewer").run(task, runtime=runtime, conversation="c")
    assert result.output == str(crc32(checksum(result.messages[:-1])))
    return result


@pytest.fixture
def fetched(monkeypatch):
    """The size of each page of messages or media that a worker has asked for."""
    sizes = []
    for name, serve in (("page", Offers.page), ("media", Offers.media)):

        def counted(offers, request, serve=serve):
            sizes.append(len((page := serve(offers, request)).data))
            return page

        monkeypatch.setattr(Offers, name, counted)
    return sizes


@pytest.fixture
async def cluster():
    nodes = Nodes("tcp://127.0.0.1:0", os.urandom(16).hex())
    yield nodes
    await nodes.close()


async def add_worker(nodes):
    await (worker := await nodes.add()).host(viewer)
    return worker


async def test_a_conversation_goes_on_past_the_largest_message_also_with_a_new_worker(nodes, fetched):
    client, worker = await nodes.add(), await add_worker(nodes)
    for task in [photo(8_000_000), *(photo(9_000_000) for _ in range(3)), "Thanks!"]:
        await send(client, task)
    assert 35_000_000 < sum(fetched) < 35_010_000, "each photo is sent once"

    await nodes.close(worker)
    await add_worker(nodes)

    assert len((await send(client, "Still there?")).messages) == 12
    assert sum(fetched) < 70_020_000


async def test_a_new_worker_reads_a_conversation_of_much_text_in_pages(cluster, fetched):
    client = await cluster.add()
    for number in range(12):
        await viewer.run(f"{number:03}" * 1_000_000, runtime=client, conversation="c")
    await add_worker(cluster)

    await send(client, "Have you read it?")
    assert len(fetched) > 1 and sum(fetched) > 36_000_000
    fetched.clear()
    await send(client, "And now?")
    assert fetched == []


async def test_two_workers_that_take_turns_are_each_sent_a_photo_once(cluster, fetched):
    client, workers = await cluster.add(), [await cluster.add(), await cluster.add()]
    for worker, version in zip(workers, "ab", strict=True):
        await worker.host(CustomAgent("viewer", describe, version=version))

    for version in "ababa":
        result = await Remote("viewer", version=version).run(photo(7_000_000), runtime=client, conversation="c")
        assert result.output == str(crc32(checksum(result.messages[:-1])))

    assert 63_000_000 < sum(fetched) < 63_010_000


async def test_media_that_a_worker_has_seen_in_another_conversation_is_not_sent_again(cluster, fetched):
    client, _, task = await cluster.add(), await add_worker(cluster), photo(1_000_000)
    results = [await Remote("viewer").run(task, runtime=client, conversation=name) for name in "abc"]

    assert len({result.output for result in results}) == 1
    assert 1_000_000 < sum(fetched) < 1_001_000


async def test_a_worker_does_not_take_a_conversation_that_was_begun_again_for_the_old(cluster):
    client, _ = await cluster.add(), await add_worker(cluster)
    for _ in range(2):
        await send(client, photo(100_000))
    await Runs(client).delete_conversation("c")
    for _ in range(2):
        await viewer.run(photo(100_000), runtime=client, conversation="c")

    assert len((await send(client, "Which is it?")).messages) == 6


async def test_a_node_that_is_its_own_worker_fetches_nothing(fetched):
    async with Runtime() as runtime:
        await runtime.host(viewer)
        for _ in range(2):
            await send(runtime, photo(100_000))
    assert fetched == []
