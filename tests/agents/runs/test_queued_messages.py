"""Messages that wait for their turn in a conversation cost nothing, and get it whichever node has them."""

import asyncio

from covey import Approve, Runs, Runtime
from support.scripts import settled
from support.troubled import clerk, process, queue_three, until


async def approve(runtime, result):
    await (await Runs(runtime).get(result.id)).answer(result.pending[0].id, Approve())


async def test_a_thousand_queued_messages_leave_a_host_free_to_resume_the_runs_ahead(sqlite_url):
    agent, conversations = clerk(), [f"c{n}" for n in range(20)]
    async with Runtime(store=sqlite_url) as runtime, Runtime(store=sqlite_url) as desk:
        await runtime.host(agent)
        firsts = [await agent.run("refund me", runtime=runtime, conversation=id) for id in conversations]
        queued = await asyncio.gather(
            *(agent.start("hi", runtime=runtime, conversation=id) for id in conversations * 50)
        )
        for first in firsts:
            await approve(desk, first)
        assert {(await run.wait()).output for run in queued} == {"done"}


async def test_queued_messages_do_not_ask_the_store_while_they_wait(shared_store_url):
    agent, asked = clerk(), []
    async with Runtime(store=shared_store_url, lease=1, grace=0) as runtime:
        await agent.run("refund me", runtime=runtime, conversation="c")
        for _ in range(99):
            await agent.start("hi", runtime=runtime, conversation="c")

        async def are_parked():
            return not await runtime.store.index.due(["clerk"], 1, "", ahead=10)

        await until(are_parked)
        runtime.store.link.on_wait = asked.append
        await asyncio.sleep(1)
        assert 0 < len(asked) < 50, "only the node's own polls and renewals are left"


async def test_queued_messages_do_not_keep_a_deadline_from_passing(store_url):
    agent = clerk(deadline=0.6)
    async with Runtime(store=store_url, lease=0.2) as runtime:
        await runtime.host(agent)
        await agent.run("refund me", runtime=runtime, conversation="c")
        queued = [await agent.start("hi", runtime=runtime, conversation="c") for _ in range(12)]
        assert {(await run.wait()).output for run in queued} == {"done"}


async def test_messages_whose_node_died_while_they_were_parked_get_their_turns_in_order(shared_store_url):
    agent = clerk()
    async with Runtime(store=shared_store_url, lease=1) as runtime:

        async def are_parked():
            return len(await Runs(runtime).list()) == 4 and not await runtime.store.index.due(
                ["clerk"], 1, "", ahead=10
            )

        first = await agent.run("refund me", runtime=runtime, conversation="c")
        with process(queue_three, shared_store_url):
            await until(are_parked)
        await runtime.host(agent)
        await approve(runtime, first)
        last = await settled(runtime, "m2", "completed")
    assert [message.text for message in last.messages if message.role == "user"][1:] == [
        f"message {n}" for n in range(3)
    ]


async def test_once_a_node_is_found_dead_all_its_messages_in_a_conversation_fall_due_together(sqlite_url):
    async with Runtime(store=sqlite_url, lease=1) as runtime:

        async def due_within(seconds):
            return {run.id for run in await runtime.store.index.due(["clerk"], 9, "", ahead=seconds)}

        async def are_parked():
            return len(await Runs(runtime).list()) == 4 and not await due_within(10)

        await clerk().run("refund me", runtime=runtime, conversation="c")
        with process(queue_three, sqlite_url):
            await until(are_parked)
        await (await Runs(runtime).get("m0")).cancel()
        assert await due_within(2) == {"m1", "m2"}
