"""Erasing and pruning cover mailboxes, stored messages, dead letters and subscriptions."""

from datetime import timedelta

import pytest

from covey import Backlogs, Context, Runs, Runtime, erase, workflow
from support.jobs import Job, drained, join
from support.mail import recorder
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
