"""Turns are messages: they reach a member through the bus and its actor's mailbox, here or on a worker."""

import asyncio
from functools import partial
from uuid import uuid4

import pytest

from covey import (
    Agent,
    Budget,
    CustomAgent,
    GroupChat,
    Guards,
    HandedOff,
    NotHosted,
    Pipeline,
    Remote,
    Runs,
    Runtime,
    Swarm,
)
from covey.agents.engine import _actor
from covey.runtime.actors._cell import Lifecycle
from covey.testing import ScriptedModel, ToolCall
from support.actors import Inbox, until
from support.scripts import Listener, calls_then_reports, events_of, says, transfers


@pytest.fixture
def receiver():
    return Listener(lambda request: "done")


@pytest.fixture
def swarm(receiver):
    return Swarm([transfers("triage", "billing"), Agent("billing", model=receiver)])


async def subscription_of_billing(swarm, receiver, rt):
    assert (await swarm.run("go", runtime=rt)).output == "done"
    receiver.heard.clear()
    (subscription,) = rt.system.bus.topics.audience("covey.turns.billing").groups[_actor.LOCAL]
    return subscription


async def test_a_local_handoff_does_not_arrive_without_the_receivers_subscription(swarm, receiver):
    async with Runtime(host_wait=0) as rt:
        (await subscription_of_billing(swarm, receiver, rt)).cancel()
        result = await swarm.run("go", runtime=rt)
    assert (type(result.error), receiver.heard) == (NotHosted, [])


async def test_a_local_handoff_waits_in_the_receivers_mailbox(swarm, receiver):
    gate = asyncio.Event()

    async def hold_the_mailbox(cell, envelope):
        await gate.wait()

    async with Runtime() as rt:
        ref = (await subscription_of_billing(swarm, receiver, rt)).ref
        await ref.tell(Lifecycle(hold_the_mailbox))
        run, cell = await swarm.start("again", runtime=rt), rt.system.running(ref)
        await until(lambda: [getattr(mail.message, "path", "") for mail in cell.mailbox] == ["swarm/billing/0"])
        assert receiver.heard == []
        gate.set()
        assert (await run.wait()).output == "done"


@pytest.mark.parametrize("remote", [False, True])
async def test_a_handoff_is_published_once_as_it_is_stored_and_turns_are_not(swarm, remote):
    url, heard = f"inproc://{uuid4().hex}", asyncio.Queue()
    async with Runtime(url) as worker, Runtime(url) as rt:
        await worker.host(swarm)
        await rt.subscribe("covey.*", inbox := await rt.spawn(partial(Inbox, heard)))
        await rt.subscribe("covey.turns.>", inbox)
        await rt.subscribe(">", await rt.spawn(partial(Inbox, heard)))
        result = await (Remote("swarm") if remote else swarm).run("go", runtime=rt)
        stored = await events_of(rt, result.id, HandedOff)
    assert [heard.get_nowait() for _ in range(heard.qsize())] == stored
    assert [(event.run_id, event.to, event.seq > 1) for event in stored] == [(result.id, "billing", True)]


@pytest.mark.parametrize("name", ["a.b", "*.>", ">", "..", "%2E", "." * 200])
async def test_any_name_is_an_address_of_its_own(name):
    async with Runtime() as rt:
        await rt.host(says(name, "named"))
        await rt.host(says("a%2Eb", "other"))
        assert (await Remote(name).run("go", runtime=rt)).output == "named"


async def test_actors_of_old_names_are_stopped_without_cutting_a_turn_short(monkeypatch):
    monkeypatch.setattr(_actor, "_MOST_LOCAL", 3)
    entered, gate = asyncio.Event(), asyncio.Event()

    async def slowly(messages, ctx):
        entered.set()
        await gate.wait()
        return "slow"

    async with Runtime() as rt:
        run = await (slow := CustomAgent("slow", slowly)).start("go", runtime=rt)
        await entered.wait()
        for number in range(10):
            assert (await says(f"user-{number}", "hi").run("go", runtime=rt)).output == "hi"
        gate.set()
        assert [(await run.wait()).output, (await slow.run("go", runtime=rt)).output] == ["slow", "slow"]
        await until(lambda: len(rt.system.spawned) == 3)


async def test_a_turn_goes_to_the_worker_with_room():
    url, entered, gate = f"inproc://{uuid4().hex}", asyncio.Queue(), asyncio.Event()

    async def work(messages, ctx):
        if messages[-1].text == "slow":
            entered.put_nowait(ctx.runtime.node)
            await gate.wait()
        return ctx.runtime.node

    async with Runtime(url) as one, Runtime(url) as two, Runtime(url) as rt:
        for worker in (one, two):
            await worker.host(CustomAgent("clerk", work))
        slow = await Remote("clerk").start("slow", runtime=rt)
        (free,) = {one.node, two.node} - {await entered.get()}
        assert [(await Remote("clerk").run("quick", runtime=rt)).output for _ in range(20)] == [free] * 20
        gate.set()
        await slow.wait()


class Counting(ScriptedModel):
    def __init__(self, before=None):
        super().__init__(self.respond)
        self.calls, self.before = 0, before

    async def respond(self, request):
        self.calls += 1
        if self.before:
            await self.before()
        return "ok"


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("stop_after", [None, 1, 2])
async def test_a_members_budget_lasts_across_the_turns_of_its_team_and_a_resume(remote, stop_after):
    desk = Pipeline([Agent("dear", model=(model := Counting()), budget=Budget(model_calls=3))], name="desk")
    chat = GroupChat([Remote("desk") if remote else desk, says("cheap", "ok")], select="round_robin")
    async with Runtime() as rt:
        await rt.host(desk)
        result = await chat.run("go", runtime=rt, budget=Budget(model_calls=2 * stop_after) if stop_after else None)
        if stop_after:
            result = await chat.resume(result.id, runtime=rt, budget=Budget(model_calls=100))
    assert (result.status, result.error.budget, model.calls) == ("exhausted", "chat/desk/*/dear", 3)


async def test_a_members_budget_lasts_across_late_messages_and_a_resume():
    async def say_more():
        await (await Runs(rt).get("r")).say("And one more thing.")

    swarm = Swarm([Agent("dear", model=(model := Counting(say_more)), budget=Budget(model_calls=3))])
    async with Runtime() as rt:
        await swarm.run("go", runtime=rt, run_id="r", budget=Budget(model_calls=2))
        result = await swarm.resume("r", runtime=rt, budget=Budget(model_calls=100))
    assert (result.status, result.error.budget, model.calls) == ("exhausted", "swarm/dear", 3)


async def test_a_member_that_ignores_the_end_of_its_time_has_still_run_out():
    async def stubborn(messages, ctx):
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            return "late"

    result = await Pipeline([CustomAgent("slow", stubborn, budget=Budget(seconds=0.01))]).run("go")
    assert (result.status, result.error.limit) == ("exhausted", "seconds")


async def test_a_guard_of_calls_that_run_at_once_is_cancelled_once_and_can_clean_up():
    entered, cleaned = asyncio.Semaphore(0), []

    async def guard(ctx, call):
        entered.release()
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.001)
            cleaned.append(call.name)

    def look() -> None:
        """Look."""

    model = calls_then_reports(ToolCall("look"), ToolCall("look"))
    run = await Agent("a", model=model, tools=[look], guards=Guards(tool=[guard])).start("go")
    for _ in range(2):
        await entered.acquire()
    await run.cancel()
    assert ((await run.wait()).status, cleaned) == ("cancelled", ["look", "look"])


async def test_the_source_of_a_map_can_clean_up_after_an_item_raises():
    cleaned = []

    async def source():
        try:
            yield "one"
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.001)
            cleaned.append(True)

    with pytest.raises(ZeroDivisionError):
        await anext(says("a", "ok").map(source(), key=lambda item: 1 / 0))
    assert cleaned == [True]
