"""What every store's queue of runs must do."""

import asyncio
from collections import Counter

import pytest

from covey import BacklogFull
from covey.runtime._message_store import StoredMessage, StoredSubscription
from covey.runtime._queue_store import ANY_VERSION, QueuedRun
from covey.runtime._run_record import RunKey
from support.stores import opened, steps
from support.troubled import until


@pytest.fixture
async def store(store_url):
    async with opened(store_url) as store:
        yield store


def queued(id, scope="", version="", team="desk", **options):
    run = RunKey(scope, id)
    return QueuedRun(run, team, version, {"task": id}, steps(1, run=run), **options)


async def add(store, *runs):
    return await store.queue.add(runs, "client")


async def take(store, limit=100, after=None, versions=("",), owner="host"):
    return await store.queue.take("desk", versions, limit, after, owner, 60)


def ids(taken):
    return [each.record.id for each in taken]


async def test_a_queued_run_has_no_owner_and_is_not_due_until_it_is_taken_with_its_events(store):
    assert await add(store, queued("a"), queued("a")) == [True, False]
    record = await store.index.get(key := RunKey("", "a"))
    assert (record.status, record.owner, await store.index.due(["desk"], 9, ahead=999)) == ("queued", None, [])
    assert await store.index.queued_among([key, RunKey("", "b")]) == {key}
    await store.inbox.post(key, "note", {})

    (taken,) = await take(store)
    record = await store.index.get(key)
    assert (record.status, record.owner, taken.events, taken.letters) == ("running", "host", steps(1, run=key), 1)
    assert await store.leases.release(taken.lease, [], "completed", {})
    assert (await take(store), await store.queue.counts(), await store.queue.next_due([("desk", "")])) == ([], [], {})


async def test_a_higher_priority_goes_first_and_equal_ones_in_order(store):
    await add(store, *(queued(id, priority=p) for id, p in zip("abcde", [0, 5, -1, 5, 0], strict=True)))
    assert ids(await take(store, 2)) + ids(await take(store)) == list("bdaec")


async def test_scopes_take_turns_whatever_their_priorities_and_however_few_are_taken_at_a_time(store):
    await add(store, *(queued(f"{scope}{n}", scope, priority=ord(scope)) for scope in "cab" for n in range(3)))
    assert ids(await take(store, 4)) == ["a0", "b0", "c0", "a1"]
    order, after = [], ("a", "")
    while taken := await take(store, 1, after):
        order, after = order + ids(taken), (taken[0].record.scope, "")
    assert order == ["b1", "c1", "a2", "b2", "c2"]


async def test_a_host_takes_its_own_version_and_gives_that_to_a_run_that_names_none(store):
    await add(store, queued("old", version="1"), queued("any", version=ANY_VERSION), queued("else", team="other"))
    assert ids(await take(store, versions=["2", ANY_VERSION])) == ["any"]
    assert [(await store.index.get(RunKey("", id))).version for id in ("old", "any")] == ["1", "2"]


async def test_a_delayed_run_is_counted_as_such_and_can_be_taken_once_it_is_due(store):
    await add(store, queued("soon", delay=0.3), queued("later", delay=999))
    due = (await store.queue.next_due([("desk", "")]))["desk", ""]
    assert [counts[:5] for counts in await store.queue.counts()] == [("desk", "", "", 0, 2)]
    while not (taken := await take(store)):
        await asyncio.sleep(0.02)
    assert (ids(taken), store.link.now() >= due) == (["soon"], True)


@pytest.mark.parametrize("status", ["completed", "waiting", "failed"])
async def test_a_lane_lets_its_next_run_go_when_one_ends_or_waits_and_not_when_it_is_handed_back(store, status):
    await add(store, queued("a", lane="x"), queued("b", lane="x", priority=9), queued("c", lane="x"))
    (first,) = await take(store)
    await store.leases.release(first.lease, [], "running", {}, due_in=0)
    assert (first.record.id, await take(store)) == ("a", [])

    await store.leases.release(await store.leases.claim(first.lease.run, "other", 60), [], status, {})
    assert ids(await take(store)) == ["b"]
    await store.leases.release(await store.leases.claim(first.lease.run, "other", 60), [], "completed", {})
    assert await take(store) == [], "a run that goes on later does not free the lane again"


@pytest.mark.parametrize("gone", "ab")
@pytest.mark.parametrize("how", ["cancelled", "deleted"])
async def test_a_lane_goes_on_without_a_run_that_is_taken_out_of_it(store, gone, how):
    await add(store, *(queued(id, lane="x") for id in "abc"))
    if how == "deleted":
        assert await store.index.delete(RunKey("", gone))
    else:
        await store.leases.release(await store.leases.claim(RunKey("", gone), "cli", 60), [], "cancelled", {})
    order = []
    while taken := await take(store):
        order += ids(taken)
        await store.leases.release(taken[0].lease, [], "completed", {})
    assert order == [id for id in "abc" if id != gone]


async def test_a_delayed_run_joins_its_lane_only_when_it_is_due(store):
    await add(store, queued("later", lane="x", delay=0.2), queued("now", lane="x"))
    (first,) = await take(store)

    async def is_due():
        return not (await store.queue.counts())[0].delayed

    await until(is_due)
    assert (first.record.id, await take(store)) == ("now", [])
    await store.leases.release(first.lease, [], "completed", {})
    assert ids(await take(store)) == ["later"]


async def test_a_run_does_not_overtake_one_of_its_lane_whose_delay_is_over(store):
    await add(store, queued("first", lane="x", delay=0.01))
    await asyncio.sleep(0.02)
    await add(store, queued("second", lane="x"))
    assert ids(await take(store)) == ["first"]


async def test_a_full_queue_refuses_only_new_runs_of_its_own_scope(store):
    results = await add(store, *(queued(id, scope, backlog=2) for scope, id in ["aa", "ab", "ac", "bc"]))
    assert [type(each) for each in results] == [bool, bool, BacklogFull, bool]
    assert await add(store, queued("a", "a", backlog=2)) == [False]
    await take(store, 1)
    assert await add(store, queued("c", "a", backlog=2)) == [True]


async def test_a_delivery_becomes_one_run_however_often_it_is_added(store):
    await store.messages.subscribe(StoredSubscription("g", "jobs", "q"))
    await store.messages.publish(StoredMessage("jobs", "t", b"x"))
    (delivery,) = await store.messages.take("q", 9, "host", 60, alone=True)
    assert await add(store, queued("a", delivery=delivery.id)) == [True]
    assert await add(store, queued("b", delivery=delivery.id)) == [False]
    assert (ids(await take(store)), await store.messages.counts()) == (["a"], [])


async def test_hosts_that_race_take_each_run_once_and_each_lane_in_order(shared_store_url):
    lanes, at_work, total = {lane: [] for lane in "wxyz"}, Counter(), 200

    async def client(store, lane):
        for n in range(total // len(lanes)):
            await add(store, queued(f"{lane}{n}", lane, lane=lane))

    async def host(store, name):
        while sum(map(len, lanes.values())) < total:
            for each in await take(store, 3, owner=name):
                at_work[lane := each.record.scope] += 1
                assert at_work[lane] == 1
                lanes[lane].append(int(each.record.id[1:]))
                at_work[lane] -= 1
                await store.leases.release(each.lease, [], "completed", {})

    async with opened(shared_store_url) as one, opened(shared_store_url) as two, asyncio.TaskGroup() as tasks:
        for store, pair in ((one, "wx"), (two, "yz")):
            for lane in pair:
                tasks.create_task(client(store, lane))
                tasks.create_task(host(store, lane))
    assert list(lanes.values()) == [list(range(50))] * 4
