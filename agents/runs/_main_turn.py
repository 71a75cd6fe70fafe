"""The turn that a run gives its team, and the one that it gives again when a message comes too late for that."""

from collections.abc import Sequence
from contextvars import Context
from dataclasses import replace
from typing import Any

from covey.agents.calls._step_call import StepCall
from covey.agents.calls._tool_call import UNTRUSTED
from covey.agents.core._messages import mark_of
from covey.agents.core._transcript import Transcript
from covey.agents.engine._environment import RunEnvironment, RunLog
from covey.agents.engine._request import TurnRequest, TurnResult
from covey.agents.engine._signals import receive_signals
from covey.agents.engine._turn import Turn
from covey.agents.runs._conversation import Past
from covey.agents.runs._options import RunConfig
from covey.agents.runs._snapshot import RunSnapshot, ran_a_workflow
from covey.runtime._events import Event
from covey.runtime._runtime import Runtime
from covey.runtime.runs._accounts import Account


def first_request(
    runtime: Runtime,
    steps: RunLog,
    snapshot: RunSnapshot,
    config: RunConfig,
    context_type: Any,
    variables: Context,
    accounts: tuple[Account, ...],
    earlier: Past | None,
) -> TurnRequest:
    """`earlier` is what the run's conversation said before it."""
    started, member = snapshot.started, config.member
    run = RunEnvironment(
        runtime=runtime,
        steps=steps,
        prepare_step=StepCall,
        format=started.format,
        failures=snapshot.failures,
        hops=started.hops,
        people=member.blueprint.people,
        has_workspace=member.blueprint.has_workspace,
        task_mark=mark_of(started.task),
        owner=runtime.node,
        run_id=started.run_id,
        uid=started.uid,
        scope=started.scope,
        team=started.agent,
        conversation=started.conversation,
        labels=started.labels,
        context_type=context_type,
        deps=config.deps,
        models=config.models or {},
        variables=variables,
        layers=snapshot.joined.layers if snapshot.joined else (),
        lacks_deps=started.had_deps and config.deps is None,
    )
    own = [*started.history, started.task]
    history = earlier.messages.plus(own) if earlier else Transcript(own)
    is_marked = started.task.text.startswith(UNTRUSTED) or (
        started.history and any(each.untrusted or each.text.startswith(UNTRUSTED) for each in own)
    )
    if is_marked or (earlier and earlier.untrusted):
        steps.untrusted = True
    if earlier:
        steps.inherited_files = earlier.files
    request = TurnRequest(member, run, member.slug, member.slug, accounts, history, started.streaming)
    request.speaker = snapshot.joined.speaker if snapshot.joined else ""
    return request


async def next_request(request: TurnRequest, result: TurnResult, events: Sequence[Event]) -> TurnRequest | None:
    """Another turn, if a message came too late for the last agent and would otherwise go unread."""
    turn = Turn(request, request.accounts)
    turn.path, turn.history = result.path, result.history
    if not (await receive_signals(turn, "end"))[0]:
        return None
    if ran_a_workflow(events):
        result.history = turn.history
        return None
    await turn.again("message")
    return replace(request, path=turn.path, history=turn.history, speaker=result.last_agent, progress=None)
