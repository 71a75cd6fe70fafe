"""Storing a run for whichever host has room for it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, TypedDict, cast

from covey.agents.core._budget import Budget
from covey.agents.core._durations import Duration, seconds_of
from covey.agents.core._events import RunStarted
from covey.agents.core._messages import Message, Task
from covey.agents.engine import _messaging
from covey.agents.engine._context import Context, calling_tool
from covey.agents.engine._handoff import no_swarm
from covey.agents.engine._participant import Startable
from covey.agents.runs._blueprint import ELSEWHERE
from covey.agents.runs._chains import inherit_from
from covey.agents.runs._definition import Definition
from covey.agents.runs._ending import opening_summary
from covey.agents.runs._launch import TemporaryRuntime, check_same_task, first_event
from covey.agents.runs._manager import RunManager
from covey.agents.runs._options import Given, RunConfig, RunOptions, WhileWaiting, check_options
from covey.agents.runs._run import Run
from covey.runtime._errors import BacklogFull, DefinitionError, did_you_mean
from covey.runtime._labels import tags_for
from covey.runtime._queue_store import ANY_VERSION, QueuedRun
from covey.runtime._run_record import RunKey, tag
from covey.runtime._runtime import Runtime
from covey.runtime.actors._origin import Origin

HIGHEST_PRIORITY = 10**9
_NOWHERE = Origin()


class QueueOptions(TypedDict, Generic[Given], total=False):
    """Those of `RunOptions` that can be stored, and two more."""

    budget: Budget | None
    context: Given | Mapping[Any, Any] | None
    scope: str
    run_id: str | None
    conversation: str | None
    while_waiting: WhileWaiting
    max_hops: int
    labels: Mapping[str, str] | None
    history: Sequence[Message | Mapping[str, Any]]
    priority: int
    """Among a scope's runs, a higher one goes first. The default is 0."""
    delay: Duration


async def enqueue(member: Definition[Any], task: Task, runtime: Runtime, options: QueueOptions) -> Run[Any]:
    """Inside a user's function it is a step, and the run inherits from the function's own."""
    check_queue_options(member, runtime, options)
    if caller := caller_on(runtime):
        run_id = await _messaging.enqueue(caller._calls, cast("Startable[Any]", member), task, options, None)
        key = RunKey(options.get("scope", caller.scope), run_id)
    else:
        key = await store_run(member, task, runtime, options)
    return Run(runtime.service(RunManager), key, reader=RunConfig(member, None, None))


async def store_run(
    member: Definition[Any], task: Task, runtime: Runtime, options: QueueOptions, origin: Origin = _NOWHERE
) -> RunKey:
    manager, new = runtime.service(RunManager), await queued_run(member, task, runtime, options, origin)
    [added] = await manager.store.queue.add([new], manager.owner)
    if isinstance(added, BacklogFull):
        raise added
    if not added:
        check_same_task((await manager.snapshot(new.run)).started, cast("RunStarted", new.events[0]))
    return new.run


async def queued_run(
    member: Definition[Any], task: Task, runtime: Runtime, own: QueueOptions, origin: Origin = _NOWHERE
) -> QueuedRun:
    """The runs of a conversation share a lane, which is its agent's mailbox."""
    check_queue_options(member, runtime, own)
    options, passed_on = inherit_from(origin, member.name, own)
    config, manager = RunConfig(member, None, None), runtime.service(RunManager)
    started, _ = await first_event(config, task, manager, cast("RunOptions", options), member._run_version, queued=True)
    started.passed_on = passed_on
    new = QueuedRun(
        RunKey(started.scope, started.run_id),
        member.name,
        ANY_VERSION if member.blueprint.follows_host else started.version,
        opening_summary(started),
        [started],
        {*tags_for(started.conversation, started.labels), *tags_for(None, passed_on)},
        options.get("priority", 0),
        seconds_of(options.get("delay", 0), "delay"),
    )
    return new if started.conversation is None else replace(new, lane=tag(started.scope, started.conversation))


def check_queue_options(member: Definition[Any], runtime: Runtime, options: QueueOptions) -> None:
    if not isinstance(runtime, Runtime):
        raise DefinitionError(f"A queue is kept in a runtime's store. Pass runtime=..., not {runtime!r:.80}.")
    if isinstance(runtime, TemporaryRuntime):
        raise DefinitionError(f'Nothing could take a message for "{member.name}": the sender was run with no runtime=.')
    for name in options.keys() - QueueOptions.__optional_keys__:
        if name in RunOptions.__optional_keys__:
            raise TypeError(f'A queued run takes no "{name}". It has the deps and the models that its host was given.')
        raise TypeError(f'A queued run has no argument "{name}".{did_you_mean(name, QueueOptions.__optional_keys__)}')
    shared = {name: value for name, value in options.items() if name not in ("priority", "delay")}
    check_options(cast("RunOptions", shared | {"runtime": runtime}))
    if type(priority := options.get("priority", 0)) is not int or abs(priority) > HIGHEST_PRIORITY:
        raise DefinitionError(f"priority is a whole number within {HIGHEST_PRIORITY:,} of 0, not {priority!r:.80}.")
    if member.hands_off_to:
        raise DefinitionError(no_swarm(member.name, member.hands_off_to[0]))
    if member.shape() == ELSEWHERE and (member.budget or member.guards):
        raise DefinitionError(
            f'A host runs its own "{member.name}", so the budget and the guards of this Remote would not apply. '
            "Give the run a budget, and the hosted member its guards."
        )


def caller_on(runtime: Runtime) -> Context[Any] | None:
    """The context of the user's function that is running, if its run is in the store of `runtime`."""
    caller = calling_tool.get()
    if caller is None or not (caller._calls.is_open or caller._calls.ending):
        return None
    return caller if runtime._shares_store_with(caller.runtime) else None
