"""What every store must do with durable subscriptions and their messages."""

import asyncio

import pytest

from covey import BacklogFull
from covey.runtime._message_store import Notice, StoredMessage, StoredSubscription
from covey.runtime.stores import _memory_messages, _sql_publishing
from support.stores import create, opened


@pytest.fixture
async def store(store_url):
    async with opened(store_url) as store:
        await store.messages.subscribe(StoredSubscription("g", "jobs.>", "g"))
        yield store


def message(body, topic="jobs.new", **fields):
    return StoredMessage(topic, "kind", body.encode(), **fields)


async def publish(store, *bodies):
    for body in bodies:
        await store.messages.publish(message(body))


async def take(store, queue="g", limit=100, owner="a", seconds=60, alone=False):
    return await store.messages.take(queue, limit, owner, seconds, alone=alone)


def bodies(deliveries):
    return "".join(each.message.body.decode() for each in deliveries)


async def test_each_group_gets_one_copy_however_many_of_its_patterns_match(store):
    for group, pattern in [("g", "*.new"), ("h", "jobs.new"), ("i", "jobs.old"), ("j", ">"), ("k", "jobs.*.x")]:
        await store.messages.subscribe(StoredSubscription(group, pattern, group))
    await publish(store, "a")
    assert [bodies(await take(store, queue)) for queue in "ghijk"] == ["a", "a", "", "a", ""]


async def test_new_patterns_can_be_read_without_the_old_and_subscribing_again_changes_nothing(store):
    [(first, _)] = await store.messages.patterns(0)
    await store.messages.subscribe(StoredSubscription("g", "jobs.>", "g"))
    await store.messages.subscribe(StoredSubscription("h", "news", "h"))
    assert [pattern for _, pattern in await store.messages.patterns(first)] == ["news"]


async def test_a_leased_delivery_goes_to_nobody_else_until_its_lease_ends_and_then_keeps_its_place(store):
    await publish(store, *"abc")
    assert bodies(await take(store, limit=1, seconds=-1)) == "a"
    again = await take(store, limit=2, owner="b")
    assert (bodies(again), [each.attempts for each in again]) == ("ab", [2, 1])
    await store.messages.release("a", [again[0].id], None, "from a stale owner")
    assert (bodies(await take(store)), await store.messages.dead_letters(None, 0, 9)) == ("c", [])
    assert await store.messages.next_due(["g"]) == {}


async def test_a_renewal_keeps_a_lease(store):
    await publish(store, "a")
    (delivery,) = await take(store, seconds=-1)
    await store.messages.renew("a", [delivery.id], 60)
    assert await take(store, owner="b") == []


async def test_a_queue_that_is_taken_alone_gives_nothing_while_any_of_it_is_leased(store):
    await publish(store, *"abc")
    (first,) = await take(store, limit=1, alone=True)
    assert await take(store, owner="b", alone=True) == []
    await store.messages.release("a", [first.id])
    again = await take(store, owner="b", alone=True)
    assert (bodies(again), again[0].attempts) == ("abc", 1)


async def test_a_delivery_is_retried_later_or_kept_as_a_dead_letter_until_it_is_sent_again(store):
    await publish(store, *"abcd")
    a, b, c, _ = await take(store)
    await store.messages.release("a", [a.id], 999, "later")
    await store.messages.release("a", [b.id], None, "never")
    await store.messages.finish(c.id)
    assert [counts[:5] for counts in await store.messages.counts()] == [("g", 0, 1, 1, 1)]
    (dead,) = await store.messages.dead_letters("g", 0, 9)
    assert (dead.id, dead.error, dead.attempts, await take(store)) == (b.id, "never", 1, [])

    assert await store.messages.resend(None, [a.id, b.id]) == 1
    assert [(each.id, each.attempts) for each in await take(store)] == [(b.id, 1)]


async def test_an_id_is_accepted_once_even_from_publishers_that_race_and_again_when_it_has_expired(store, monkeypatch):
    assert sum(await asyncio.gather(*(store.messages.publish(message("a"), "x") for _ in range(9)))) == 1
    for module in (_memory_messages, _sql_publishing):
        monkeypatch.setattr(module, "ID_RETENTION", -1)
    assert [await store.messages.publish(message("b"), "y") for _ in range(2)] == [True, True]
    assert bodies(await take(store)) == "abb"


async def test_an_id_is_kept_only_for_a_message_that_somebody_gets(store):
    await store.messages.subscribe(StoredSubscription("m", "chat", "q", scope="acme"))
    unheard = message("a", "chat", scope="other")
    results = [await store.messages.publish(unheard, "x", heard_elsewhere=each) for each in (False, True, False)]
    assert results == [True, True, False]


async def test_one_full_group_refuses_a_message_for_all_and_does_not_use_up_its_id(store):
    await store.messages.subscribe(StoredSubscription("small", "jobs.new", "small", backlog=2))
    await publish(store, *"ab")
    with pytest.raises(BacklogFull, match='"small" has 2 messages'):
        await store.messages.publish(message("c"), "x")
    await store.messages.release("a", [(await take(store, "small", 1))[0].id], None, "dead letters do not count")
    assert await store.messages.publish(message("d"), "x")
    assert bodies(await take(store)) == "abd"


async def test_a_notice_is_stored_with_the_release_that_succeeds_even_for_a_full_group(store):
    await store.messages.subscribe(StoredSubscription("g", "jobs.>", "g", backlog=1))
    await publish(store, "a")
    lease, notice = await create(store), Notice("jobs.done", "", lambda: message("n", "jobs.done"))
    await store.inbox.post(lease.run, "answer", {})
    assert not await store.leases.release(lease, [], "waiting", {}, letters=0, notice=notice)
    assert await store.leases.release(lease, [], "completed", {}, notice=notice)
    assert bodies(await take(store)) == "an"


async def test_a_member_hears_neither_itself_nor_another_scope(store):
    await store.messages.subscribe(StoredSubscription("m", "chat", "q", member="me", scope="acme", target=b"t"))
    for body, fields in zip("abcd", [{}, {"scope": "acme"}, {"scope": "other"}, {"sender": "me"}], strict=True):
        await store.messages.publish(message(body, "chat", **fields))
    taken = await take(store, "q")
    assert (bodies(taken), {each.target for each in taken}) == ("ab", {b"t"})


async def test_erasing_takes_deliveries_and_subscriptions_by_scope_and_tag(store):
    await store.messages.subscribe(StoredSubscription("m", "chat", "g", member="me", scope="acme", tags=("y", "ann")))
    await store.messages.publish(message("a", "chat"))
    for body, scope, tags in [("b", "acme", ["x", "ann"]), ("c", "acme", ["x"]), ("d", "other", ["ann"])]:
        await store.messages.publish(message(body, scope=scope, tags=tags))
    assert await store.messages.erase("acme", "ann") == 2
    assert [each.group for each in await store.messages.subscriptions()] == ["g"]
    assert (await store.messages.erase("acme", None), bodies(await take(store))) == (1, "d")


async def test_pruning_takes_only_old_dead_letters_of_its_scope(store):
    for body, scope in zip("abc", ["acme", "other", "acme"], strict=True):
        await store.messages.publish(message(body, scope=scope))
    await store.messages.release("a", [each.id for each in await take(store, limit=2)], None, "no")
    now = store.link.now()
    assert [await store.messages.prune("acme", before) for before in (now - 60, now + 1)] == [0, 1]
    assert (bodies(await store.messages.dead_letters(None, 0, 9)), bodies(await take(store))) == ("b", "c")


async def test_names_and_errors_may_be_any_text(store):
    odd = "a\0'%_\ud800é"
    await store.messages.subscribe(StoredSubscription(odd, odd, odd, scope=odd))
    await store.messages.publish(message("a", odd, scope=odd))
    await store.messages.release("a", [(await take(store, odd))[0].id], None, odd)
    (dead,) = await store.messages.dead_letters(odd, 0, 9)
    assert (dead.group, dead.message.topic, dead.message.scope, dead.error) == (odd,) * 4
