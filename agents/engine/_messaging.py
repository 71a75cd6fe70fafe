"""The calls by which a function reaches other runs: starting, queueing, publishing and subscribing.

Each may be performed again after a crash. The id of what it makes follows from the call's path, so it is made once.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import replace
from hashlib import blake2b
from typing import Any

from covey.agents.core._addresses import Address, Target, chain_too_long
from covey.agents.core._budget import Budget, charged_to, read_budget, write_budget
from covey.agents.core._checkpoints import CallKind
from covey.agents.core._errors import RunInterrupted
from covey.agents.core._events import ChildStarted, RunStarted
from covey.agents.core._messages import Task
from covey.agents.engine._call import Call
from covey.agents.engine._calls import Calls
from covey.agents.engine._operations import checked_member
from covey.agents.engine._participant import Participant, Startable
from covey.runtime._errors import DefinitionError, LeaseLost
from covey.runtime._events import Decided
from covey.runtime._labels import inherited_labels, own_labels
from covey.runtime._message_store import DEFAULT_BACKLOG
from covey.runtime._patterns import check_topic
from covey.runtime.actors._envelope import outlast
from covey.runtime.actors._origin import Origin

MOST_SUBSCRIPTIONS = 100


async def start(calls: Calls, member: Startable[Any], task: Task, budget: Budget | None, key: str | None) -> str:
    turn, run, message = calls.turn, calls.turn.run, checked_member(member).read_task(task)

    def begin(child: str) -> Awaitable[Any]:
        names = {"*", *_names_in(member)}
        return member.start(
            message,
            runtime=run.runtime,
            scope=run.scope,
            run_id=child,
            labels=inherited_labels(run.conversation, run.labels),
            budget=charged_to(budget, turn.accounts),
            max_hops=run.hops,
            deps=run.deps,
            models={name: model for name, model in run.models.items() if name in names} or None,
        )

    return await _make_child(calls, "start", member, task, key, None, begin)


async def enqueue(calls: Calls, member: Startable[Any], task: Task, options: Mapping[str, Any], key: str | None) -> str:
    """It is one hop more, unless it is no message to an agent and has its own `max_hops`, as a recurring job does."""
    run, message, conversation = calls.turn.run, checked_member(member).read_task(task), options.get("conversation")
    origin = _origin(calls)
    if conversation is None and "max_hops" in options:
        origin = replace(origin, hops=options["max_hops"])
    elif not run.hops:
        raise chain_too_long(member.name)

    def begin(child: str) -> Awaitable[Any]:
        return member._enqueue(message, run.runtime, {"scope": run.scope, **options, "run_id": child}, origin)

    given = task if conversation is None else [conversation, task]
    return await _make_child(calls, "enqueue", member, given, key, options.get("run_id"), begin)


async def _make_child(
    calls: Calls,
    kind: CallKind,
    member: Startable[Any],
    given: Any,
    key: str | None,
    run_id: str | None,
    begin: Callable[[str], Awaitable[Any]],
) -> str:
    turn = calls.turn

    async def perform(call: Call) -> str:
        if started := turn.recorded(call.key, ChildStarted):
            return started.child
        child = run_id or f"{member.name.replace('/', '-')}-{_unique(calls, call)}"
        await turn.record(f"{call.key}/charged", Decided(agent=turn.member.name, spent={"agents": 1}))
        await turn.run.steps.flush()
        if not turn.run.steps.offline:
            await _to_the_end(begin(child))
        turn.finish(call.key, ChildStarted(child=child, team=member.name))
        return child

    return await calls.make(kind, perform, member.name, given, key)


async def publish(calls: Calls, topic: str, message: object, id: str | None, key: str | None) -> None:
    check_topic(topic, wildcards=False)

    async def effect(call: Call) -> None:
        unique = _unique(calls, call) if id is None else id
        await calls.turn.run.runtime._publisher.publish(topic, message, unique, _origin(calls))

    await _once(calls, "publish", topic, [message], key, effect)


async def subscribe(calls: Calls, pattern: str, *, with_topic: bool = False) -> None:
    """The runs that it starts have this one's budget and own labels. One that exists stays as it is."""
    turn, runtime, address = calls.turn, calls.turn.run.runtime, _own_address(calls, pattern)

    async def effect(call: Call) -> None:
        held = {each.pattern: each for each in await runtime.store.messages.subscriptions(address.group)}
        if len(held.keys() | {pattern}) > MOST_SUBSCRIPTIONS:
            raise DefinitionError(f"An agent may have {MOST_SUBSCRIPTIONS} subscriptions. End one of them first.")
        [started] = await turn.events(RunStarted)
        budget = charged_to(read_budget(started.budget), turn.accounts) or Budget()
        target = Target(write_budget(budget), own_labels(started.labels, started.passed_on), with_topic=with_topic)
        backlog = next((each.backlog for each in held.values()), DEFAULT_BACKLOG)
        await runtime._publisher.subscribe(held.get(pattern) or address.subscription(pattern, target, None, backlog))

    await _once(calls, "subscribe", pattern, None, None, effect)


async def unsubscribe(calls: Calls, pattern: str) -> bool:
    address, messages = _own_address(calls, pattern), calls.turn.run.runtime.store.messages
    return bool(
        await _once(calls, "unsubscribe", pattern, None, None, lambda _: messages.unsubscribe(address.group, pattern))
    )


async def _once(
    calls: Calls, kind: CallKind, name: str, given: Any, key: str | None, effect: Callable[[Call], Awaitable[Any]]
) -> Any:
    """Have an effect that may safely be repeated, and record what it gave. What led to it is committed first."""
    turn = calls.turn

    async def perform(call: Call) -> Any:
        if (decided := turn.recorded(call.key, Decided)) is None:
            await turn.run.steps.flush()
            decided = turn.settle(call.key, None if turn.run.steps.offline else await effect(call))
        return decided.value

    return await calls.make(kind, perform, name, given, key)


def _origin(calls: Calls) -> Origin:
    run, budget = calls.turn.run, charged_to(None, calls.turn.accounts)
    sender = "" if run.conversation is None else Address(run.team, run.scope, run.conversation).member
    labels = inherited_labels(run.conversation, run.labels)
    return Origin(run.scope, labels, sender, write_budget(budget) if budget else None, run.hops - 1)


def _own_address(calls: Calls, pattern: str) -> Address:
    check_topic(pattern, wildcards=True)
    if (run := calls.turn.run).conversation is None:
        raise DefinitionError("Only a run in a conversation has an address that can subscribe. Use runtime.ref(...).")
    return Address(run.team, run.scope, run.conversation)


def _unique(calls: Calls, call: Call) -> str:
    turn = calls.turn
    return blake2b(f"{turn.run.uid}/{turn.path}/{call.key}".encode(errors="replace"), digest_size=8).hexdigest()


async def _to_the_end(starting: Awaitable[Any]) -> None:
    """Let a start finish even if its parent is stopped, because a start that is cancelled cancels its run for good."""
    await outlast(task := asyncio.ensure_future(starting))
    try:
        task.result()
    except RunInterrupted as error:  # That is no error of the function's: another node will take the turn.
        raise LeaseLost(str(error)) from error


def _names_in(member: Participant[Any]) -> Iterator[str]:
    yield member.name
    for inner in member._inner:
        yield from _names_in(inner)
