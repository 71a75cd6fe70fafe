"""Short ways to open a store and put runs in it."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import entry_points

from covey.runtime._events import Decided, Event
from covey.runtime._run_record import Lease, RunKey
from covey.runtime._store import Store

RUN = RunKey("acme", "t-1")
_STORES = entry_points(group="covey.stores")


@asynccontextmanager
async def opened(url: str) -> AsyncIterator[Store]:
    store: Store = _STORES[url.partition(":")[0]].load()(url)
    await store.open()
    try:
        yield store
    finally:
        await store.close()


def steps(*seqs: int, run: RunKey = RUN, value: object = "value") -> list[Event]:
    return [Decided(run_id=run.id, seq=seq, path=f"step/{seq}", value=value) for seq in seqs]


async def create(
    store: Store,
    run: RunKey = RUN,
    *,
    team: str = "support",
    events: Sequence[Event] = (),
    owner: str = "a",
    seconds: float = 60,
) -> Lease | None:
    return await store.leases.create(run, team, {}, events, owner, seconds)


async def append(store: Store, lease: Lease, events: Sequence[Event]) -> None:
    ended = asyncio.get_running_loop().create_future()
    store.journal.append(lease, events, ended.set_result)
    if error := await ended:
        raise error
