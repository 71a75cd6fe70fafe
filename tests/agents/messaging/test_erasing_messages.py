"""Erasing and pruning cover mailboxes, stored messages, dead letters and subscriptions."""

from datetime import timedelta

import pytest

from covey import Backlogs, Context, Runs, Runtime, erase, workflow
from support.jobs import Job, drained, join
from support.mail import heard, recorder, runs_end
from support.troubled import until


@workflow
async def leak(ctx: Context, secret: str) -> None:
    await ctx.publish("jobs.new", secret)
    await ctx.publish("unread", secret)
    await ctx.tell(recorder(), f"expert of {ctx.conversation}", secret)
    await ctx.subscribe("news")


async def fill(runtime, scope, name):
    """A dead letter, an unread message, a notice, and queued runs in its own mailbox and in another."""
    options = {"scope": scope, "labels": {"customer": name}}
    await leak.run(f"secret of {name}", runtime=runtime, conversation=name, **options)
    await runtime.ref(recorder(), name, **options).tell(f"secret of {name}")
    await runtime.publish("unread", f"secret of {name}", **options)


@pytest.mark.parametrize("by", [{}, {"labels": {"customer": "ann"}}, {"conversation": "ann"}], ids=str)
async def test_erasing_leaves_no_message_of_its_own_and_all_of_others(store_url, tmp_path, by):
    async with Runtime(store=store_url) as runtime:
        worker = await join(runtime, [], attempts=1)
        for pattern in ("unread", "covey.runs.>"):
            (await runtime.subscribe(pattern, worker.ref, group="idle", durable=True)).cancel()
        await fill(runtime, "acme", "ann")
        await fill(runtime, "acme" if by else "other", "bob")
        await until(lambda: runtime.dead_letters == 2)

        assert (await erase(runtime, scope="acme", **by)).messages >= 3
        assert [each.message for each in await Backlogs(runtime).dead_letters()] == ["secret of bob"]
        assert {run.task for run in await Runs(runtime).list(scope=None)} == {"secret of bob"}
        assert [each.queued for each in await Backlogs(runtime).runs()] == [2]
        groups = {each.group.rpartition("/")[2]: each.queued for each in await Backlogs(runtime).groups()}
        # What was published from outside a run belongs to no conversation.
        assert groups == {"bob": 0, "idle": 3 + ("conversation" in by), "workers": 0}
    if "conversation" not in by:
        assert not any(b"secret of ann" in path.read_bytes() for path in tmp_path.iterdir())


async def test_pruning_takes_old_dead_letters_and_leaves_what_is_not_finished(store_url):
    async def refuse(job):
        raise ValueError

    async with Runtime(store=store_url) as runtime:
        subscription = await join(runtime, [], refuse, attempts=1)
        await runtime.publish("jobs.new", Job(1))
        await drained(runtime)
        subscription.cancel()
        await runtime.publish("jobs.new", Job(2))
        await recorder().enqueue("hi", runtime=runtime)
        for age, dead in ((timedelta(hours=1), 1), (timedelta(seconds=-1), 0)):
            assert await Runs(runtime).prune(age) == 0
            assert [(each.queued, each.dead) for each in await Backlogs(runtime).groups()] == [(1, dead)]


@pytest.mark.parametrize("by", [{"labels": {"customer": "ann"}}, {"conversation": "ann"}], ids=str)
async def test_an_agent_that_serves_many_loses_only_the_turns_that_the_customer_caused(store_url, by):
    @workflow
    async def front(ctx: Context, text: str) -> None:
        await ctx.publish("complaints", text)
        await ctx.tell(desk, f"expert of {ctx.conversation}", text)

    desk = recorder()
    async with Runtime(store=store_url) as runtime:
        await runtime.host(desk)
        await runtime.subscribe("complaints", runtime.ref(desk, "ops", labels={"customer": "none"}), durable=True)
        for count, name in enumerate(("bob", "ann", "cat"), 1):
            await front.run(name, runtime=runtime, conversation=name, labels={"customer": name})
            await runs_end(runtime, 3 * count)
        assert (await erase(runtime, **by)).runs == 3
        assert [each.id for each in await Runs(runtime).conversations()] == [
            *("bob", "cat", "expert of bob", "expert of cat", "ops")
        ]
        await runtime.publish("complaints", "later")
        await runs_end(runtime, 7)
        assert await heard(runtime, "ops") == ["bob", "cat", "later"]
        assert (await runtime.ref(desk, "ops").ask("?")).output == "bob cat later ?"


async def test_a_subscription_goes_by_its_own_label_and_does_not_keep_that_of_the_run_that_woke_its_agent(store_url):
    @workflow
    async def follower(ctx: Context) -> None:
        await ctx.subscribe("news")

    @workflow
    async def front(ctx: Context) -> None:
        await ctx.tell(follower, "shared", "go")

    async with Runtime(store=store_url) as runtime:
        await runtime.host(follower)
        await runtime.subscribe("news", runtime.ref(recorder(), "ann", labels={"customer": "ann"}), durable=True)
        await front.run("go", runtime=runtime, labels={"customer": "ann"})
        await runs_end(runtime, 2)
        await runtime.publish("news", "for both")
        assert (await runs_end(runtime, 3))[0].labels == {}
        assert (await erase(runtime, labels={"customer": "ann"})).messages == 1
        assert [each.group for each in await Backlogs(runtime).groups()] == ["agent:follower//shared"]
