"""A run kept as a case, and played again from its journal with no model and no tool."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from covey.agents.core._budget import Budget, write_budget
from covey.agents.core._contexts import shown_context
from covey.agents.core._events import Delta, ModelStarted, RunEnded, RunResumed, RunStarted, TextReset
from covey.agents.evals._case import Case
from covey.agents.members._member import Member
from covey.agents.models._model import ModelError
from covey.agents.models._scripted import ScriptedModel
from covey.agents.runs._driver import Driver
from covey.agents.runs._initial_state import context_type
from covey.agents.runs._launch import finish
from covey.agents.runs._manager import RunManager
from covey.agents.runs._options import RunConfig
from covey.agents.runs._owner_log import OwnerLog
from covey.agents.runs._result import Result
from covey.agents.runs._run import Run
from covey.agents.runs._snapshot import RunSnapshot, read_snapshot
from covey.runtime._error_data import rebuild_error
from covey.runtime._errors import DefinitionChanged, DefinitionError, RunConflict, RunFailed, StoreError
from covey.runtime._events import Decided, Event, StepFailed, StepFinished, StepStarted, event_from_dict
from covey.runtime._run_record import RunKey
from covey.runtime._runtime import Runtime
from covey.runtime.runs._accounts import Account, Claim, Grant
from covey.runtime.runs._path import StepPath


async def case_from_run(runtime: Runtime, run_id: str, *, scope: str = "", **fields: Any) -> Case:
    """A stored run as a case that expects it to complete. `fields` add to that, as in `expected="refunded"`."""
    manager = runtime.service(RunManager)
    snapshot = await manager.snapshot(RunKey(scope, run_id))
    if snapshot.ended is None:
        raise RunConflict(f'Run "{run_id}" is still running. Make a case of it when it has stopped.')
    alone = await manager.standalone(snapshot)
    started = replace(alone.started, streaming=False)
    middle = [event for event in alone.events[1:-1] if not isinstance(event, Delta | TextReset | RunEnded)]
    events = [started, *middle, replace(snapshot.ended, kept=0, transcript=[])]
    given = {"task": started.task.text, "media": started.task.media, "history": started.history}
    journal = tuple(event.to_dict() for event in events)
    return Case(**{"id": run_id, **given, "context": shown_context(started.context), **fields}, journal=journal)


def recording(case: Case) -> RunSnapshot:
    if not case.journal:
        raise DefinitionError(f'Case "{case.id}" has no journal to replay. `covey eval add` makes cases that do.')
    try:
        events = [event_from_dict(row) for row in case.journal]
        if not (isinstance(events[0], RunStarted) and isinstance(events[-1], RunEnded)):
            raise ValueError("it must run from run_started to run_ended")
        return read_snapshot(events)
    except (KeyError, IndexError, TypeError, ValueError, StoreError) as error:
        raise DefinitionError(f'The journal of case "{case.id}" is damaged: {error!s:.300}') from None


async def replay(team: Member[Any], case: Case, runtime: Runtime, key: RunKey, deps: Any) -> Result[Any]:
    """Resume a copy of the run, in which whatever succeeded is a recorded step and nothing new may start."""
    recorded, manager = recording(case), runtime.service(RunManager)
    budget = Budget(**({} if recorded.budget.name else recorded.budget.given) | {"seconds": None})
    events = [
        replace(recorded.started, scope=key.scope, budget=write_budget(budget), version=team._run_version),
        *_successes(recorded.events[1:]),
    ]
    snapshot = read_snapshot([replace(event, run_id=key.id, seq=seq) for seq, event in enumerate(events, 1)])
    try:
        team.blueprint.check_journal(snapshot.events)
    except DefinitionChanged as error:
        return Result(key.id, "failed", error=error, events=snapshot.events[:1])
    lease = await manager.create(snapshot)
    assert lease is not None
    config = RunConfig(team, deps, {"*": ScriptedModel([], name="replay")})
    driver = Driver(manager, lease, snapshot, config, budget, context_type(team, snapshot.started))
    driver.steps = _ReplayLog(runtime, driver, snapshot, recorded)
    manager.drive(driver)
    return await finish(Run(manager, key, config, driver))


def _successes(events: Sequence[Event]) -> list[Event]:
    """`events` without failed attempts and ends. Guards' refusals are left out too, so that the guards run again."""
    finished = {event.path for event in events if isinstance(event, StepFinished)}
    return [
        event
        for event in events
        if not isinstance(event, StepFailed | RunEnded | RunResumed)
        and not (isinstance(event, StepStarted) and event.path not in finished)
        and not (isinstance(event, Decided) and _is_refusal(event))
    ]


def _is_refusal(decision: Decided) -> bool:
    path = StepPath.parse(decision.path)
    return (path.ends_with("guard", "input") or path.ends_with("guard", "output")) and "block" in decision.value


class _ReplayLog(OwnerLog):
    """A step log that refuses to `begin` any model call or tool call, so that a replay has no effects."""

    offline = True

    def __init__(self, runtime: Runtime, driver: Driver, snapshot: RunSnapshot, recorded: RunSnapshot) -> None:
        super().__init__(runtime, driver.journal, driver.steps.ledger, snapshot)
        self._failed = {event.path: event.error for event in recorded.events if isinstance(event, StepFailed)}
        self._ended = recorded.ended

    async def begin(self, intent: StepStarted, accounts: Sequence[Account], claim: Claim, wait: bool) -> Grant | None:
        failure, ended = self._failed.get(intent.path), self._ended
        if ended and ended.error and (ended.status != "failed" or ended.error["message"] == failure):
            raise rebuild_error(ended.error)
        if failure is not None:
            raise ModelError(failure) if isinstance(intent, ModelStarted) else RunFailed(failure)
        needs = "its model" if isinstance(intent, ModelStarted) else f'"{getattr(intent, "tool", "a tool")}"'
        raise DefinitionChanged(
            f'The journal ends here: "{intent.agent}" goes on to call {needs}, which the recorded run never did. '
            "Evaluate this case live to see the rest."
        )
