import pytest

from covey.runtime._errors import DefinitionError
from covey.runtime._run_record import RunKey
from covey.runtime.stores._memory import MemoryStore
from support.stores import create, opened


async def test_only_the_runs_that_ended_longest_ago_are_forgotten():
    async with opened("memory://?keep=2") as store:

        async def end(name, status):
            await store.leases.release(await create(store, RunKey("", name)), [], status, {})

        await create(store, RunKey("", "running"))
        await end("waiting", "waiting")
        await end("resumed", "failed")
        await store.leases.claim(RunKey("", "resumed"), "a", 60)
        await end("1", "completed")
        await store.inbox.post(RunKey("", "1"), "key", "letter")
        await end("2", "cancelled")
        await end("3", "exhausted")

        assert [record.id for record in await store.index.find()] == ["3", "2", "resumed", "waiting", "running"]
        assert await store.inbox.letters(RunKey("", "1")) == []


async def test_a_thousand_ended_runs_are_kept_by_default():
    async with opened("memory://") as store:
        for n in range(1010):
            await store.leases.release(await create(store, RunKey("", str(n))), [], "completed", {})

        assert len(await store.index.find(limit=2000)) == 1000


@pytest.mark.parametrize("url", ["memory://?keep=-1", "memory://?keep=many", "memory://?size=5", "memory:///file"])
def test_a_wrong_url_is_told_the_right_form(url):
    with pytest.raises(DefinitionError, match=r"memory://\?keep=N"):
        MemoryStore(url)
