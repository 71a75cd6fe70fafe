"""Whether a definition can go on with a stored run. Nothing here changes the run, or calls a model or a tool."""

import asyncio
from contextlib import suppress
from contextvars import copy_context
from dataclasses import replace

from covey.agents.core._budget import Budget, run_accounts
from covey.agents.core._events import Checkpoint
from covey.agents.core._questions import Suspended
from covey.agents.engine._actor import send_turn
from covey.agents.engine._dry import CannotFollow
from covey.agents.engine._request import TurnRequest
from covey.agents.models._pool import ModelPool
from covey.agents.runs._conversation import Conversation
from covey.agents.runs._dry_log import DryLog
from covey.agents.runs._initial_state import check_config, check_context, context_type
from covey.agents.runs._main_turn import first_request, next_request
from covey.agents.runs._options import RunConfig
from covey.agents.runs._snapshot import RunSnapshot
from covey.runtime._errors import DefinitionChanged, DefinitionError
from covey.runtime._runtime import Runtime
from covey.runtime._store import Store
from covey.runtime.runs._path import StepPath

LONGEST_REPLAY = 30.0
"""Seconds after which a dry replay gives up on a workflow that waits for something of its own."""


def check_fit(config: RunConfig, snapshot: RunSnapshot) -> None:
    """Raise if the team, its members' versions or its context no longer fit the run. None of its functions runs."""
    config.member.blueprint.check_journal(snapshot.events)
    config.member.blueprint.check_versions(snapshot.events)
    check_config(config, snapshot.started)
    check_context(config.member, snapshot.context, snapshot.started.context_class)


def check_models(config: RunConfig, runtime: Runtime, budget: Budget) -> None:
    config.member.blueprint.check(runtime.service(ModelPool), config.models or {}, run_accounts(budget, None))


async def check_workflows(store: Store, config: RunConfig, snapshot: RunSnapshot) -> None:
    """Raise `DefinitionChanged` if a workflow that is under way would no longer make the calls that it has made."""
    checkpoints = (StepPath.parse(event.path) for event in snapshot.events if isinstance(event, Checkpoint))
    if any(path.ends_with("reply", "checkpoint", "0") for path in checkpoints):
        async with Runtime() as scratch:
            await dry_replay(scratch, store, config, snapshot)


async def dry_replay(scratch: Runtime, store: Store, config: RunConfig, snapshot: RunSnapshot) -> list[str]:
    """Play the run as far as its journal goes, and raise `DefinitionChanged` if the code does something else.

    The code sees only the runtime `scratch`, so it cannot write to `store`. Returns the names of the members that
    could not be followed to the end of their records without calling something.
    """
    started, member, earlier = snapshot.started, config.member, None
    if started.conversation is not None and snapshot.joined:
        earlier = await Conversation(store.records, started.scope, started.conversation).before(snapshot.joined)
    steps, accounts = DryLog(member, snapshot), run_accounts(snapshot.budget, member.budget)
    # Imported here, because it loads pydantic's models, which would slow the start of every program.
    from covey.agents.models._scripted import ScriptedModel

    config, kind = replace(config, models={"*": ScriptedModel([], name="dry replay")}), context_type(member, started)
    request = first_request(scratch, steps, snapshot, config, kind, copy_context(), accounts, earlier)
    request.run.dry, request.run.prepare_step = steps.dry, steps.prepare_step
    try:
        async with asyncio.timeout(LONGEST_REPLAY):
            error = await _play(request, steps)
    except TimeoutError:
        return [member.name]
    if isinstance(error, CannotFollow):
        return sorted({str(error), *steps.unchecked()})
    if isinstance(error, DefinitionChanged):
        if not (request.run.lacks_deps and isinstance(error.__cause__, DefinitionError)):
            raise error
        return [member.name]  # It reads the deps, which it was not given here.
    return steps.unchecked()


async def _play(request: TurnRequest, steps: DryLog) -> Exception | None:
    """The error that the team ends with, if any."""
    with suppress(Suspended):
        try:
            while True:
                (result := await send_turn(request)).raise_if_unfinished()
                if not (steps.has_signals and (again := await next_request(request, result, steps.events))):
                    break
                request = again
        except Exception as error:
            return error
    return None
