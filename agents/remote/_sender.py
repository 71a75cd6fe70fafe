"""The sender's side of a remote turn: delegate its path, send it to a worker, and find another if that is lost."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from covey.agents.core._events import RunResumed
from covey.agents.core._transcript import Transcript
from covey.agents.engine._actor import AgentActor, turns_topic
from covey.agents.engine._request import Delegation, TurnResult
from covey.agents.engine._signals import guarding
from covey.agents.engine._turn import Turn
from covey.agents.engine._versions import highest
from covey.agents.remote import _history
from covey.agents.remote._protocol import RUN_FIELDS, Delegate, Response, Revoke
from covey.agents.remote._remote_log import RemoteLog, ask_owner
from covey.agents.remote._service import KIND, RunService
from covey.agents.runs._hosted import offered_versions, worker_kind
from covey.runtime._errors import ActorStopped, LeaseLost, NodeLost, NotHosted
from covey.runtime._log import get_logger

log = get_logger("remote")

PATIENCE = 6
"""For how many lease times a turn looks for a worker, if it lost one or its run was resumed."""
MOST_LOSSES = 20
"""A turn that has lost this many workers may be what kills them."""


@dataclass(slots=True)
class _Target:
    """The workers that a turn is for. Unless its `Remote` names a version, the run's owner says which they have."""

    name: str
    version: str
    is_named: bool

    @property
    def kind(self) -> str:
        return worker_kind(self.name, self.version)


async def send_to_worker(turn: Turn, version: str) -> TurnResult:
    """Have a worker take the turn. With a shared store, another carries on from where a lost one stopped."""
    runtime, name, losses, give_up = turn.run.runtime, turn.member.name, 0, 0.0
    clock, target = asyncio.get_running_loop().time, _Target(name, version, bool(version))
    if KIND not in runtime.system.hosts:
        await runtime.host(RunService, kind=KIND, idle=None)
    while True:
        try:
            return await _attempt(turn, target)
        except (NodeLost, NotHosted, ActorStopped, LeaseLost) as error:
            if isinstance(error, NotHosted) and not any(target.kind in node.hosts for node in runtime.nodes()):
                # After a restart of everything, the node that takes a run up may be the first that is back.
                if not give_up and runtime.store.shared and await turn.events(RunResumed):
                    give_up = clock() + PATIENCE * runtime.lease
                if clock() > give_up:
                    raise
                await asyncio.sleep(0.05)
                continue
            losses += 1
            if losses > MOST_LOSSES or not (runtime.store.shared or isinstance(error, ActorStopped)):
                raise
            log.warning("worker lost", agent=name, run_id=turn.run.run_id, error=str(error))
            give_up = clock() + PATIENCE * runtime.lease
        await asyncio.sleep(min(1.0, 0.05 * losses))


async def _attempt(turn: Turn, target: _Target) -> TurnResult:
    run, position, why = turn.run, turn.request.position, "The turn ended before it did."
    delegate = Delegate(run.token, -1, run.scope, run.run_id, turn.path)
    if not target.is_named:
        find = partial(offered_versions, run.runtime, target.name)
        offered = find() or await run.runtime.system.wait_for_host(target.kind, find)
        delegate.member, delegate.offered = target.name, offered[0] if len(offered) == 1 else highest(offered)
    opening = await ask_owner(run.runtime, run.owner, delegate)
    if not target.is_named:
        target.version = opening.member_version
    try:
        result = await _send(turn, opening, target.kind)
    except NodeLost as error:
        why = f"{error} That process may still be alive, and the call may still be under way."
        raise
    finally:
        with suppress(LeaseLost):
            await ask_owner(run.runtime, run.owner, Revoke(opening.token, opening.version, why))
    if isinstance(run.steps, RemoteLog):
        await run.steps.flush()  # whose answer brings the context as the other worker left it
    given, length = turn.history, len(turn.history)
    if result.omitted < length:  # An input guard rewrote part of what the worker was given.
        given = Transcript([*given[: result.omitted], *result.history[: length - result.omitted]])
    result.history, result.omitted = given.plus(result.history[length - result.omitted :]), 0
    run.sent[position] = given, result.history
    return result


async def _send(turn: Turn, opening: Response, group: str) -> TurnResult:
    """Send the turn with only that part of its history which the last worker has not had."""
    request, run = turn.request, turn.run
    known = (len(earlier) for earlier in run.sent.get(request.position, ()) if turn.history.extends(earlier))
    omitted = _history.first_to_send(turn.history, max(known, default=0))
    fields = {name: getattr(run, name) for name in RUN_FIELDS}
    onward = replace(
        request,
        path=turn.path,
        accounts=turn.accounts,
        history=Transcript(turn.history[omitted:]),
        budget=None,
        guarded_by=None,
        defers_signals=request.defers_signals or bool(guarding(request)),
        delegation=Delegation(opening.token, fields, opening, omitted, turn.history.digest(omitted), run.runtime.node),
    )
    topic, key = turns_topic(turn.member.name), f"{run.conversation or run.uid}/{request.position}"
    offers = run.runtime.service(_history.Offers)
    offers.add(opening.token, turn.history, omitted)
    try:
        result: TurnResult = await run.runtime.system.bus.request(topic, group, onward, AgentActor, key)
    finally:
        del offers.by_token[opening.token]
    return result
