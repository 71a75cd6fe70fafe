import asyncio

import pytest

from covey.runtime._events import Decided
from covey.runtime.runs._journal import Journal, Scribe
from support.stores import RUN, create, opened


@pytest.fixture
async def store(tmp_path):
    async with opened(f"sqlite:///{tmp_path}/db") as store:
        yield store


async def journal_of(store, batches):
    return Journal(Scribe(store), await create(store), [], [batches.append], pytest.fail)


@pytest.mark.parametrize("urgent", [True, False])
async def test_an_event_that_nothing_follows_is_written_by_itself(store, urgent):
    journal = await journal_of(store, batches := [])
    journal.append(event := Decided(value=1), urgent=urgent)
    await journal.changed()
    assert batches == [[event]] == [await store.journal.read(RUN)]


async def test_the_end_shares_a_commit_with_what_is_unwritten(store):
    journal = await journal_of(store, batches := [])
    journal.append(outcome := Decided(value=1))
    assert await journal.release([end := Decided(value=2)], "completed", {}, None, None)
    assert batches == [[outcome, end]] == [await store.journal.read(RUN)]


async def test_an_end_that_is_refused_loses_nothing_before_or_during_it(store):
    journal = await journal_of(store, [])
    await store.inbox.post(RUN, "note", {})
    journal.append(Decided(value="before"))
    releasing = asyncio.create_task(journal.release([Decided(value="end")], "waiting", {}, None, letters=0))
    await asyncio.sleep(0)
    journal.append(Decided(value="during"))
    assert not await releasing
    await journal.flush()
    assert [(event.seq, event.value) for event in await store.journal.read(RUN)] == [(1, "before"), (2, "during")]


async def test_an_end_that_cannot_be_stored_loses_nothing_before_it(store):
    journal = await journal_of(store, [])
    journal.append(outcome := Decided(value=1))
    with pytest.raises(TypeError):
        await journal.release([Decided(value=object())], "completed", {}, None, None)
    await journal.changed()
    assert await store.journal.read(RUN) == [outcome]
