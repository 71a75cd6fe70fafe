"""The worker's side of a remote turn: what a hosted member's actor does before and after it performs one."""

import asyncio
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field, replace
from functools import partial

from covey.agents.calls._step_call import StepCall
from covey.agents.core._transcript import Transcript, shared_length
from covey.agents.engine._environment import RunEnvironment
from covey.agents.engine._perform import perform
from covey.agents.engine._request import Delegation, TurnRequest, TurnResult
from covey.agents.remote._history import Histories
from covey.agents.remote._remote_log import RemoteLog, ask_node
from covey.agents.runs._initial_state import check_context
from covey.agents.runs._options import RunConfig
from covey.runtime._error_data import describe_error, rebuild_error
from covey.runtime._errors import DefinitionChanged, LeaseLost
from covey.runtime._events import StepFinished
from covey.runtime._runtime import Runtime

IDLE = 60.0
"""Seconds that a worker keeps what the owner may not have committed, in case the turn is sent again."""


@dataclass(slots=True)
class _Position:
    """What is kept between the turns at one position of one run."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """A turn that is sent again waits here until the last one has unwound."""
    uncommitted: dict[str, StepFinished] = field(default_factory=dict)
    turns: int = 0
    expiry: asyncio.TimerHandle | None = None


class Worker:
    def __init__(self, runtime: Runtime, config: RunConfig) -> None:
        self._runtime, self._config = runtime, config
        self._positions: dict[tuple[str, str], _Position] = {}

    async def perform(self, request: TurnRequest) -> TurnResult:
        assert request.delegation is not None
        key = request.delegation.run["uid"], request.position
        position = self._positions.setdefault(key, _Position())
        if position.expiry is not None:
            position.expiry.cancel()
        position.turns += 1
        try:
            async with position.lock:
                return await self._perform(request, request.delegation, position)
        finally:
            position.turns -= 1
            if not position.turns:
                position.expiry = asyncio.get_running_loop().call_later(
                    IDLE, self._positions.pop, key, context=Context()
                )

    async def _perform(self, request: TurnRequest, delegation: Delegation, position: _Position) -> TurnResult:
        config, histories, fields = self._config, self._runtime.service(Histories), delegation.run
        key = fields["scope"], fields["conversation"] or fields["uid"], request.position
        given = (await histories.omitted(key, delegation, partial(ask_node, self._runtime, delegation.sender))).plus(
            request.history
        )
        context_type = config.member.blueprint.context_type
        try:
            check_context(config.member, delegation.state.context, "")
        except DefinitionChanged as misfit:
            name = config.member.name
            return self._as_data(TurnResult(name, request.path, given, len(given), name, error=misfit), given)
        steps = RemoteLog(self._runtime, delegation, context_type)
        own = {"context_type": context_type, "deps": config.deps, "models": config.models or {}}
        run = RunEnvironment(self._runtime, steps, StepCall, token=delegation.token, **own, **delegation.run)
        # What this node finished after it lost touch with the owner need not be done, or asked about, again.
        carried = [outcome for path, outcome in position.uncommitted.items() if path.startswith(f"{request.path}/")]
        for outcome in carried:
            if not steps.outcome(outcome.path):
                steps.finish(outcome)
        try:
            result = await perform(replace(request, member=config.member, run=run, history=given))
        finally:
            # With no step begun, an owner that crashes may lose what led to this turn, and its successor may then
            # give the turn another input.
            position.uncommitted = steps.uncommitted if steps.has_begun or carried else {}
            with suppress(LeaseLost):
                await steps.delivered()
        await steps.delivered()
        if isinstance(result.error, LeaseLost):
            raise result.error  # not the turn's failure: the owner sends it again
        histories.keep(key, result.history)
        return self._as_data(result, given)

    def _as_data(self, result: TurnResult, given: Transcript) -> TurnResult:
        """The result as another node would get it, even if this node is the owner, without the history it has."""
        try:
            if not (result.error or result.questions or result.waits or result.handoff):
                result.output = self._config.member.store(result.output, result.last_agent)
        except Exception as unstorable:
            result.output, result.error = None, unstorable
        if result.error is not None:
            result.error = rebuild_error(describe_error(result.error))
        result.omitted = len(given) if result.history.extends(given) else shared_length(result.history, given)
        result.history = Transcript(result.history[result.omitted :])
        return result
