"""A durable trigger turns each stored message into exactly one queued run."""

import asyncio
from dataclasses import replace

import pytest
from pydantic import BaseModel, create_model

from covey import Agent, Backlogs, Budget, Context, DefinitionError, OnTopic, Runs, Runtime, StoreError, erase, workflow
from covey.agents.hosting import _triggers
from covey.runtime._message_store import StoredMessage, StoredSubscription
from covey.runtime.durable import _deliveries
from support.jobs import drained
from support.mail import heard, recorder, runs_end
from support.scripts import Gate
from support.troubled import until

DAILY = Budget(name="daily", model_calls=10**6)


class Order(BaseModel):
    id: int
    tenant: str = ""
    customer: str = "ann"


def on_orders(**options):
    return [OnTopic("orders.paid", Order, budget=DAILY, durable=True, **options)]


async def test_forty_accepted_jobs_all_become_runs_across_a_clean_restart(shared_store_url):
    worker, triggers = Agent("worker", model=(gate := Gate())), on_orders(key=lambda order: order.id, concurrency=2)
    async with Runtime(store=shared_store_url) as publisher:
        async with Runtime(store=shared_store_url, grace=0) as runtime:
            await runtime.host(worker, triggers=triggers)
            for n in range(20):
                await publisher.publish("orders.paid", Order(id=n))
            await drained(runtime)
            await until(lambda: gate.calls == 2)
            assert (await Backlogs(runtime).runs())[0].queued == 18
        for n in range(10, 40):
            await publisher.publish("orders.paid", Order(id=n))
        gate.open.set()
        async with Runtime(store=shared_store_url) as runtime:
            await runtime.host(worker, triggers=triggers)
            runs = await runs_end(runtime, 40)
    assert {(run.id, run.status) for run in runs} == {(f"worker/{n}", "completed") for n in range(40)}


async def test_replicas_start_one_run_a_message_with_no_key_in_order_for_each_customer(shared_store_url):
    desk = recorder()
    triggers = on_orders(
        task=lambda order: str(order.id) if order.id % 10 else None,
        scope=lambda order: order.tenant,
        conversation=lambda order: order.customer,
    )
    async with Runtime(store=shared_store_url) as one, Runtime(store=shared_store_url) as two:
        await asyncio.gather(one.host(desk, triggers=triggers), two.host(desk, triggers=triggers))
        for n in range(120):
            await (one, two)[n % 2].publish("orders.paid", Order(id=n, tenant="ab"[n % 2], customer="xyz"[n % 3]))
        assert len(await runs_end(one, 108)) == 108
        for first in range(6):
            expected = [str(n) for n in range(first, 120, 6) if n % 10]
            assert await heard(one, "xyz"[first % 3], "ab"[first % 2]) == expected


async def test_a_message_that_cannot_become_a_run_is_kept_until_the_code_is_mended(store_url, monkeypatch):
    monkeypatch.setattr(_deliveries, "FIRST_RETRY", 0.001)
    tenants = {1: "acme", 3: "acme"}
    async with Runtime(store=store_url) as runtime:
        await runtime.host(recorder(), triggers=on_orders(scope=lambda order: tenants[order.id]))
        for n in (1, 2, 3):
            await runtime.publish("orders.paid", Order(id=n))
        await drained(runtime)
        (letter,) = await Backlogs(runtime).dead_letters()
        assert (letter.error, letter.attempts, len(await runs_end(runtime, 2))) == ("KeyError: 2", 10, 2)

        tenants[2] = "other"
        await Backlogs(runtime).resend(group=letter.group)
        assert (await runs_end(runtime, 3))[0].scope == "other"


async def test_a_tenant_whose_queue_is_full_keeps_its_messages_and_holds_up_no_other(store_url, monkeypatch):
    async def small(*arguments):
        return replace(await original(*arguments), backlog=1, delay=999)

    original = _triggers.queued_run
    monkeypatch.setattr(_triggers, "queued_run", small)
    async with Runtime(store=store_url) as runtime:
        await runtime.host(recorder(), triggers=on_orders(scope=lambda order: order.tenant))
        for n, tenant in enumerate("aab"):
            await runtime.publish("orders.paid", Order(id=n, tenant=tenant))

        async def is_sorted_out():
            return [(each.queued, each.at_work, each.retrying) for each in await Backlogs(runtime).groups()] == [
                (0, 0, 1)
            ]

        await until(is_sorted_out)
        assert [run.scope for run in await Runs(runtime).list(scope=None)] == ["b", "a"]


async def test_of_two_versions_in_one_runtime_the_higher_takes_the_messages():
    async with Runtime() as runtime:
        for version in ("1", "2"):
            await runtime.host(recorder(version=version), triggers=on_orders())
        await runtime.publish("orders.paid", Order(id=1))
        assert [run.version for run in await runs_end(runtime, 1)] == ["2"]


async def test_a_plain_trigger_takes_a_scope_and_a_conversation_from_its_message_too():
    trigger = OnTopic("orders.*", Order, budget=DAILY, scope=lambda o: o.tenant, conversation=lambda o: o.customer)
    async with Runtime() as runtime:
        await runtime.host(recorder(), triggers=[trigger])
        await runtime.publish("orders.paid", Order(id=1, tenant="acme"))
        assert [(run.scope, run.conversation) for run in await runs_end(runtime, 1)] == [("acme", "ann")]


@pytest.mark.parametrize("trouble", ["a name too long to store", "an error of another store"])
async def test_a_message_that_the_store_cannot_take_fails_alone(store_url, monkeypatch, trouble):
    def key(order):
        if order.id == 2 and trouble == "an error of another store":
            raise StoreError("The archive is away.")
        return "語" * 450 if order.id == 2 else order.id

    monkeypatch.setattr(_deliveries, "FIRST_RETRY", 0.001)
    async with Runtime(store=store_url) as runtime:
        await runtime.host(recorder(), triggers=on_orders(key=key, scope="語" * 450))
        await asyncio.gather(*(runtime.publish("orders.paid", Order(id=n)) for n in range(4)))
        await drained(runtime)
        assert [letter.message["id"] for letter in await Backlogs(runtime).dead_letters()] == [2]
        assert len(await runs_end(runtime, 3)) == 3


@pytest.mark.parametrize("durable", [False, True])
@pytest.mark.parametrize(("scope", "expected"), [("", ["", "globex", "acme"]), ("acme", ["acme", "acme"])])
async def test_a_run_stays_in_the_scope_of_its_message_and_a_tenants_trigger_hears_no_other(durable, scope, expected):
    async with Runtime() as runtime:
        await runtime.host(
            recorder(), triggers=[OnTopic("orders.paid", Order, budget=DAILY, durable=durable, scope=scope)]
        )
        for sent_in in ("", "globex", "acme"):
            await runtime.publish("orders.paid", Order(id=1), scope=sent_in)
        assert sorted(run.scope for run in await runs_end(runtime, len(expected))) == sorted(expected)


@pytest.mark.parametrize("durable", [False, True])
async def test_a_triggers_message_keeps_its_place_in_the_mailbox_and_the_agent_does_not_hear_itself(durable):
    @workflow
    async def echo(ctx: Context, word: str) -> None:
        await ctx.publish("words", word)
        await ctx.step(gate.wait)

    gate, trigger = asyncio.Event(), OnTopic("words", str, budget=DAILY, durable=durable, conversation="ann")
    async with Runtime() as runtime:
        await runtime.host(echo, triggers=[trigger])
        for word in "12":
            await runtime.ref(echo, "ann").tell(word)
        await runtime.publish("words", "3")
        await drained(runtime)
        gate.set()
        await runs_end(runtime, 3)
        await runtime.ref(echo, "ann").ask("4")
        assert await heard(runtime, "ann") == list("1234")


async def test_a_message_of_another_class_is_a_dead_letter_that_names_both(monkeypatch):
    monkeypatch.setattr(_deliveries, "FIRST_RETRY", 0.0001)
    async with Runtime() as runtime:
        await runtime.host(recorder(), triggers=on_orders())
        await runtime.publish("orders.paid", {"id": 1})
        await drained(runtime)
        assert (await Backlogs(runtime).dead_letters())[0].error.endswith('on "orders.paid" takes Order, not dict.')


def for_tenants(*tenants):
    return [trigger for tenant in tenants for trigger in on_orders(scope=tenant)]


def abandoned(caplog):
    return [(each.fields["group"], each.fields["waiting"]) for each in caplog.records if "no trigger" in each.message]


async def test_stored_messages_stay_with_their_trigger_when_others_are_added_removed_or_moved(shared_store_url, caplog):
    async with Runtime(store=shared_store_url) as runtime:
        await runtime.host(recorder(), triggers=for_tenants("gone", "beta", "coco"))
        await runtime.drain()
        for tenant in ("gone", "beta", "coco"):
            await runtime.publish("orders.paid", Order(id=1), scope=tenant)
        assert [each.queued for each in await Backlogs(runtime).groups()] == [1, 1, 1]
    async with Runtime(store=shared_store_url) as runtime:
        await runtime.host(recorder(), triggers=for_tenants("coco", "acme", "beta"))
        assert sorted(run.scope for run in await runs_end(runtime, 2)) == ["beta", "coco"]
    assert abandoned(caplog) == [("trigger:desk/gone/orders.paid", 1)]
    assert "covey backlog remove" in caplog.text


async def test_a_host_with_no_trigger_warns_only_of_its_own_members_groups_in_which_messages_wait(store_url, caplog):
    async with Runtime(store=store_url) as runtime:
        for group in ("trigger:desk//busy", "trigger:desk//idle", "trigger:desk2//busy"):
            await runtime.store.messages.subscribe(StoredSubscription(group, group[-4:], group))
        await runtime.store.messages.publish(StoredMessage("busy", "builtins:int", b"1"))
        await runtime.host(recorder())
    assert abandoned(caplog) == [("trigger:desk//busy", 1)]


async def test_durable_triggers_that_are_alike_need_a_name():
    async with Runtime() as runtime:
        with pytest.raises(DefinitionError, match=r"two durable triggers.*name="):
            await runtime.host(recorder(), triggers=on_orders() + on_orders(scope=lambda order: order.tenant))
        await runtime.host(recorder(), triggers=on_orders() + on_orders(name="audit"))
        await runtime.publish("orders.paid", Order(id=1))
        assert len(await runs_end(runtime, 2)) == 2
        groups = [each.group for each in await Backlogs(runtime).groups()]
        assert groups == ["trigger:desk//orders.paid", "trigger:desk//orders.paid/audit"]


async def test_triggers_whose_parts_are_long_or_hold_slashes_have_groups_of_their_own(store_url):
    parts = [("a/b", "c"), ("a", "b/c"), ("a%2Fb", "c"), ("語" * 450, "語" * 450 + "1"), ("語" * 450, "語" * 450 + "2")]
    triggers = [OnTopic(pattern, Order, budget=DAILY, durable=True, scope=scope) for scope, pattern in parts]
    async with Runtime(store=store_url) as runtime:
        await runtime.host(recorder(), triggers=triggers)
        assert len(await Backlogs(runtime).groups()) == len(parts)


async def test_erasing_a_scope_leaves_the_trigger_that_the_code_still_has(store_url):
    scope = "acme"
    async with Runtime(store=store_url) as runtime:
        await runtime.host(recorder(), triggers=on_orders(scope=scope))
        await erase(runtime, scope=scope)
        await runtime.publish("orders.paid", Order(id=1), scope=scope)
        assert [run.scope for run in await runs_end(runtime, 1)] == [scope]


async def test_versions_that_list_their_plain_triggers_in_another_order_lose_no_message(sqlite_url):
    def plain(*tenants):
        return [replace(each, durable=False) for each in for_tenants(*tenants)]

    async with Runtime("inproc://order", sqlite_url) as one, Runtime("inproc://order", sqlite_url) as two:
        await one.host(recorder(version="1"), triggers=plain("acme", "beta"))
        await two.host(recorder(version="2"), triggers=plain("coco", "beta", "acme"))
        await until(lambda: any("agent:desk@1" in node.hosts for node in two.nodes()))
        for n in range(6):
            await two.publish("orders.paid", Order(id=n), scope="acme")
        assert [run.scope for run in await runs_end(one, 6)] == ["acme"] * 6


async def test_a_subclass_with_the_old_name_reads_the_messages_of_a_renamed_class(sqlite_url):
    purchase = create_model("Purchase", id=int)
    old_name = create_model("Order", __base__=purchase)
    async with Runtime(store=sqlite_url) as runtime:
        await runtime.host(recorder(), triggers=on_orders())
        await runtime.drain()
        await runtime.publish("orders.paid", Order(id=7))

    @workflow(name="desk")
    async def desk(ctx: Context, given: purchase) -> int:
        return given.id

    async with Runtime(store=sqlite_url) as runtime:
        trigger = OnTopic("orders.paid", purchase, budget=DAILY, durable=True, key=lambda it: type(it) is old_name)
        await runtime.host(desk, triggers=[trigger])
        await runs_end(runtime, 1)
        assert (await (await Runs(runtime).get("desk/True")).wait()).output == 7
