"""Memory's tables of format 1, which record no entry's origin, opened by this Covey."""

import pytest

from covey import Context, Erased, Runtime, erase, workflow
from covey.agents.memory import _postgres, _sqlite
from covey.agents.memory._table import memory_schema
from covey.memory import Memory
from support.databases import places_with
from support.memories import WordEmbedder

pytestmark = pytest.mark.pgvector

notes = Memory("notes", embedder=WordEmbedder())


@workflow
async def remember(ctx: Context, text: str) -> None:
    async def add() -> None:
        await notes.of(ctx).add(text)

    await ctx.step(add)


@pytest.fixture
async def runtime(shared_store_url, monkeypatch):
    with monkeypatch.context() as patch:
        for module in (_postgres, _sqlite):
            patch.setattr(module, "memory_schema", lambda first, *later: memory_schema(first))
        async with Runtime(store=shared_store_url) as earlier:
            for scope in ("acme", "other"):
                await notes.open(earlier, scope=scope).add(f"qq{scope}mark likes a window seat")
    async with Runtime(store=shared_store_url) as runtime:
        yield runtime


async def test_old_entries_are_found_and_new_ones_are_erased_with_their_run(runtime):
    await remember.run("an aisle seat", runtime=runtime, scope="acme", conversation="c")
    assert len(await notes.open(runtime, scope="acme").search("seat")) == 2
    assert await erase(runtime, scope="acme", conversation="c") == Erased(1, 1, 1)
    assert [hit.text for hit in await notes.open(runtime, scope="acme").search("seat")] == [
        "qqacmemark likes a window seat"
    ]


async def test_a_scope_is_erased_from_tables_that_have_not_been_migrated(runtime):
    assert await erase(runtime, scope="acme", conversation="c") == Erased(0, 0, 0)
    assert await erase(runtime, scope="acme") == Erased(0, 0, 1)
    assert await places_with(runtime, "acmemark") == set()
    assert len(await notes.open(runtime, scope="other").search("seat")) == 1
