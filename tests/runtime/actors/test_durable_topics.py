"""A durable subscription keeps its messages in the store until they are handled."""

import asyncio
from dataclasses import dataclass
from functools import partial

import pytest

from covey import Actor, BacklogFull, Backlogs, DefinitionError, Runtime, StoreError, WireError, handler
from covey.runtime import _publisher
from covey.runtime.durable import _deliveries
from support.jobs import Job, Worker, crash_on_one, drained, join, publish
from support.troubled import noted, process, until


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(_deliveries, "FIRST_RETRY", 0.01)


async def test_one_member_gets_its_messages_in_order_beside_other_groups_and_plain_subscribers(store_url):
    first, second, plain = [], [], []
    async with Runtime(store=store_url) as runtime:
        await join(runtime, first)
        await join(runtime, second, group="audit")
        await runtime.subscribe("jobs.>", await runtime.spawn(partial(Worker, plain)))
        await publish(runtime, range(300))
        await drained(runtime)
    assert first == second == plain == list(range(300))


async def test_what_is_published_while_no_member_is_up_waits_for_one(shared_store_url):
    seen = []
    async with Runtime(store=shared_store_url) as publisher:
        async with Runtime(store=shared_store_url) as runtime:
            await join(runtime, seen)
        await publish(publisher, range(5))
        assert [(each.patterns, each.queued) for each in await Backlogs(publisher).groups()] == [(("jobs.*",), 5)]
        async with Runtime(store=shared_store_url) as runtime:
            await join(runtime, seen)
            await drained(runtime)
    assert seen == list(range(5))


async def test_a_publisher_that_has_never_heard_of_the_subscriber_misses_nothing_after_subscribe(shared_store_url):
    seen, sent = [], []
    async with Runtime(store=shared_store_url) as publisher, Runtime(store=shared_store_url) as runtime:
        subscribing = asyncio.create_task(join(runtime, seen))
        while not subscribing.done():
            await publisher.publish("jobs.new", Job(-1))
            await asyncio.sleep(0.001)
        await publish(publisher, sent := range(20))
        await drained(runtime)
    assert [n for n in seen if n >= 0] == list(sent)


async def test_a_plain_topic_does_not_ask_the_store_for_each_message(shared_store_url):
    asked = []
    async with Runtime(store=shared_store_url) as runtime:
        (await join(runtime, [])).cancel()
        runtime.store.link.on_wait = asked.append
        for _ in range(2000):
            await runtime.publish("views.home", object())
    assert len(asked) < 50


async def test_an_application_with_no_durable_group_publishes_while_its_store_is_away(
    postgres, postgres_url, monkeypatch
):
    monkeypatch.setattr(_publisher, "STALL", 0.1)
    seen = []
    async with Runtime(store=f"{postgres_url}?timeout=1") as runtime:
        await runtime.subscribe("jobs.*", await runtime.spawn(partial(Worker, seen)))
        await asyncio.to_thread(postgres.stop)
        await asyncio.sleep(_publisher.FRESH)
        await publish(runtime, range(3))
    assert seen == [0, 1, 2]


async def test_a_publication_that_cannot_be_stored_raises(postgres, postgres_url):
    async with Runtime(store=f"{postgres_url}?timeout=0.2", grace=0) as runtime:
        await join(runtime, [])
        await asyncio.to_thread(postgres.stop)
        with pytest.raises(StoreError):
            await publish(runtime, [1])


async def test_members_on_replicas_share_the_messages_and_a_slow_one_hoards_none(shared_store_url):
    quick, slow, release = [], [], asyncio.Event()
    async with Runtime(store=shared_store_url) as one, Runtime(store=shared_store_url) as two:
        await join(one, slow, lambda job: release.wait())
        await publish(one, [0])
        await until(lambda: _at_work(one))
        await join(two, quick)
        await publish(one, range(1, 50))
        await until(lambda: len(quick) == 49)
        release.set()
        await drained(one)
    assert (slow, quick) == ([0], list(range(1, 50)))


async def _at_work(runtime):
    return sum(each.at_work for each in await Backlogs(runtime).groups())


async def test_concurrent_handlers_get_as_many_as_they_may_run():
    barrier = asyncio.Barrier(4)

    class Crowd(Actor, concurrency=4):
        @handler(concurrent=True)
        async def work(self, job: Job) -> None:
            await barrier.wait()

    async with Runtime() as runtime:
        await runtime.subscribe("jobs.*", await runtime.spawn(Crowd), group="g", durable=True)
        await publish(runtime, range(8))
        await drained(runtime)
        assert await Backlogs(runtime).dead_letters() == []


async def test_a_failing_message_is_retried_then_kept_and_can_be_sent_again_while_the_others_go_on(store_url):
    seen, tries, broken = [], [], {1}

    async def act(job):
        tries.append(job.n)
        if job.n in broken:
            raise ValueError("no such account")

    async with Runtime(store=store_url) as runtime:
        await join(runtime, seen, act, attempts=3)
        await publish(runtime, range(3))
        await drained(runtime)
        (letter,) = await (backlogs := Backlogs(runtime)).dead_letters("workers")
        assert (seen, tries.count(1), runtime.dead_letters) == ([0, 2], 3, 1)
        assert (letter.topic, letter.type, letter.message, letter.attempts) == ("jobs.new", "Job", {"n": 1}, 3)
        assert letter.error == "ValueError: no such account"

        broken.clear()
        assert await backlogs.resend(letter.id) == 1
        await drained(runtime)
        assert (seen, await backlogs.dead_letters()) == ([0, 2, 1], [])


async def test_the_pause_before_a_retry_doubles(monkeypatch):
    pauses = []

    async def act(job):
        raise ValueError

    async with Runtime() as runtime:
        release = runtime.store.messages.release
        monkeypatch.setattr(
            runtime.store.messages, "release", lambda *given: pauses.append(given[2]) or release(*given)
        )
        await join(runtime, [], act, attempts=4)
        await publish(runtime, [1])
        await drained(runtime)
    assert pauses == [0.01, 0.02, 0.04, None]


@pytest.mark.parametrize(("attempts", "handled"), [(2, [1, 2]), (1, [2])])
async def test_the_message_of_a_killed_process_is_delivered_again_unless_it_has_no_attempts_left(
    shared_store_url, effects_file, attempts, handled
):
    seen = []
    async with Runtime(store=shared_store_url) as runtime:

        async def is_stuck():
            return noted()["job 1"] and [each.queued + each.at_work for each in await Backlogs(runtime).groups()] == [2]

        with process(crash_on_one, shared_store_url):
            await until(is_stuck)
        await join(runtime, seen, attempts=attempts)
        await drained(runtime)
        dead = [letter.message["n"] for letter in await Backlogs(runtime).dead_letters()]
    assert sorted(seen + dead) == [1, 2] and (1 in seen) == (1 in handled)


async def test_a_slow_handler_keeps_its_message_beyond_the_lease(shared_store_url):
    seen = []
    async with Runtime(store=shared_store_url, lease=0.6) as one, Runtime(store=shared_store_url, lease=0.6) as two:
        for runtime in (one, two):
            await join(runtime, seen, lambda job: asyncio.sleep(1.5))
        await publish(one, [1])
        await drained(one)
    assert seen == [1]


@pytest.mark.parametrize("how", ["drain", "cancel", "stop", "close"])
async def test_a_member_that_leaves_hands_back_what_it_has_not_begun_with_no_attempt_counted(sqlite_url, how):
    first, second, begun, release = [], [], asyncio.Event(), asyncio.Event()

    async def act(job):
        if job.n == 20:
            begun.set()
            await release.wait()

    async with Runtime(store=sqlite_url) as other:
        async with Runtime(store=sqlite_url) as runtime:
            subscription = await join(runtime, first, act, attempts=1)
            await publish(other, range(40))
            await begun.wait()
            asyncio.get_running_loop().call_later(0.05, release.set)
            if how == "cancel":
                subscription.cancel()
            elif how != "close":
                await (runtime.drain() if how == "drain" else subscription.ref.stop())
            await (release.wait() if how != "close" else asyncio.sleep(0))
        await join(other, second, attempts=1)
        await drained(other)
    assert (first, second) == (list(range(21)), list(range(21, 40)))


async def test_a_message_for_a_kind_that_nobody_hosts_yet_uses_no_attempts():
    seen = []
    async with Runtime(host_wait=0) as runtime:
        await runtime.subscribe("jobs.*", runtime.ref(Worker, "w"), group="g", durable=True, attempts=1)
        await publish(runtime, [1])

        async def is_put_off():
            return (await Backlogs(runtime).groups())[0].retrying

        await until(is_put_off)
        await runtime.host(Worker, factory=partial(Worker, seen))
        await drained(runtime)
    assert seen == [1]


async def test_the_same_id_on_the_same_topic_is_dropped_for_every_kind_of_subscriber(store_url):
    stored, plain = [], []
    async with Runtime(store=store_url) as runtime:
        await runtime.subscribe(">", await runtime.spawn(partial(Worker, plain)))
        await join(runtime, stored)
        for n, topic in enumerate(["jobs.new", "jobs.new", "jobs.old", "other", "other"]):
            await runtime.publish(topic, Job(n), id="order-17")
        await drained(runtime)
    assert (stored, plain) == ([0, 2], [0, 2, 3])


async def test_a_message_that_nobody_heard_does_not_use_up_its_id(store_url):
    stored, plain = [], []
    async with Runtime(store=store_url) as runtime:
        for topic in ("jobs.new", "other"):
            await runtime.publish(topic, Job(0), id="order-17")
        await join(runtime, stored)
        await runtime.subscribe("other", await runtime.spawn(partial(Worker, plain)), group="plain")
        for n, topic in enumerate(["jobs.new", "jobs.new", "other", "other", "other"], 1):
            await runtime.publish(topic, Job(n), id="order-17")
        await drained(runtime)
    assert (stored, plain) == ([1], [3])


async def test_an_id_is_used_up_by_a_subscriber_on_another_node(sqlite_url):
    seen = []
    async with Runtime("inproc://ids", sqlite_url) as one, Runtime("inproc://ids", sqlite_url) as two:
        await until(lambda: len(two.nodes()) == 2)
        await two.subscribe("other", await two.spawn(partial(Worker, seen)))
        for n, id in enumerate("aab"):
            await one.publish("other", Job(n), id=id)
        await until(lambda: 2 in seen)
    assert seen == [0, 2]


async def test_publishers_are_refused_at_the_backlog_until_the_group_is_removed(store_url):
    async with Runtime(store=store_url) as runtime:
        (await join(runtime, [], backlog=3)).cancel()
        with pytest.raises(BacklogFull, match='"workers" has 3 messages'):
            await publish(runtime, range(4))
        with pytest.raises(DefinitionError, match='Did you mean "workers"'):
            await Backlogs(runtime).remove("worker")
        assert await Backlogs(runtime).remove("workers") == 3
        await publish(runtime, range(4))
        assert await Backlogs(runtime).groups() == []


async def test_a_handler_for_any_object_gets_plain_data_and_an_unknown_class_is_a_dead_letter():
    seen = []

    class Log(Actor):
        @handler
        async def log(self, message: object) -> None:
            seen.append(message)

    @dataclass
    class Other:
        word: str

    async with Runtime() as runtime:
        await runtime.subscribe("jobs.*", await runtime.spawn(Log), group="log", durable=True)
        await join(runtime, [], attempts=1)
        await runtime.publish("jobs.new", Other("hello"))
        await drained(runtime)
        (letter,) = await Backlogs(runtime).dead_letters()
        with pytest.raises(WireError, match="cannot be sent or stored"):
            await runtime.publish("jobs.new", object())
    assert (seen, letter.group) == ([{"word": "hello"}], "workers") and "no handler" in letter.error


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"durable": True}, "group="),
        ({"durable": True, "group": ""}, "name of a group"),
        ({"durable": True, "group": "g", "attempts": 0}, "attempts is a whole number"),
        ({"durable": True, "group": "g", "when_full": "drop"}, "never dropped"),
        ({"backlog": 5}, "durable=True"),
    ],
)
async def test_a_wrong_subscription_is_refused_with_its_cause(rt, options, words):
    with pytest.raises(DefinitionError, match=words):
        await rt.subscribe("jobs.*", await rt.spawn(partial(Worker, [])), **options)
    with pytest.raises(DefinitionError, match="never stored"):
        await rt.subscribe("covey.handoffs", await rt.spawn(partial(Worker, [])), group="g", durable=True)
    assert await Backlogs(rt).groups() == []


async def test_a_message_whose_handler_outlasts_the_grace_goes_back_and_is_no_dead_letter(sqlite_url, caplog):
    async with Runtime(store=sqlite_url, grace=0.05) as runtime:
        await join(runtime, [], lambda job: asyncio.Event().wait())
        await publish(runtime, [1])
        await until(lambda: _at_work(runtime))
    async with Runtime(store=sqlite_url) as runtime:
        assert ([(each.queued, each.dead) for each in await Backlogs(runtime).groups()], caplog.text) == ([(1, 0)], "")


async def test_a_member_whose_room_shrinks_while_the_store_is_asked_takes_nothing(store_url, monkeypatch, caplog):
    class Shrinking(_deliveries.Consumer):
        room = 1

        async def handle(self, batch):
            taken.extend(batch)

    taken, looks, member = [], [], Shrinking("group:workers")
    async with Runtime(store=store_url) as runtime:
        (await join(runtime, [])).cancel()
        await publish(runtime, range(3))
        next_due = runtime.store.messages.next_due

        async def shrink_meanwhile(queues):
            looks.append(member.room)
            member.room = -1
            return await next_due(queues)

        monkeypatch.setattr(runtime.store.messages, "next_due", shrink_meanwhile)
        runtime.service(_deliveries.Deliveries).add(member)
        await until(lambda: looks)
    assert (taken, "messages not taken" in caplog.text) == ([], False)
