"""What an actor does with a turn: apply the member's budget and guards, have it act, and report how that went."""

import asyncio
from collections.abc import Awaitable
from typing import Any

from covey.agents.core._budget import accounts_of
from covey.agents.core._questions import Suspended
from covey.agents.engine._background import BackgroundTurns
from covey.agents.engine._handoff import Handoff, no_swarm
from covey.agents.engine._request import TurnRequest, TurnResult
from covey.agents.engine._turn import Turn
from covey.runtime._errors import DefinitionError
from covey.runtime.runs._accounts import Account, Shortage


async def perform(request: TurnRequest) -> TurnResult:
    """Run the turn. Errors and questions are returned in the result, and not raised."""
    member, history = request.member, request.history
    result = request.progress = TurnResult(member.name, request.path, history, len(history), member.name)
    own = () if member.budget is None and request.budget is None else _own_accounts(request)
    turn = Turn(request, request.accounts + own if own else request.accounts)
    try:
        if member.starts_unrecorded:
            await request.run.steps.flush()
        output = await (_act_in_time(turn, own) if own else _act(turn))
        if not isinstance(output, Handoff):
            result.output = output
        elif request.targets:
            result.handoff = output.to
        else:
            raise DefinitionError(no_swarm(member.name, output.to))
    except Suspended as suspended:
        result.questions, result.waits = suspended.questions, suspended.waits
    except Exception as error:
        result.error = error
    finally:
        result.path, result.history, result.last_agent = turn.path, turn.history, turn.last_agent
    return result


def _own_accounts(request: TurnRequest) -> tuple[Account, ...]:
    """The accounts that begin with this turn: the member's own, and those of a budget for the turn alone."""
    accounts = {(account.name, account.shared): account for account in request.accounts}
    inherited = len(accounts)
    # A hosted member's budget covers the same steps as that of its Remote, under another name.
    position = f"{request.position}/" if (request.position, False) in accounts else request.position
    for name, budget in ((position, request.member.budget), (request.path, request.budget)):
        for account in accounts_of(budget, name, depth=request.depth) if budget else ():
            accounts.setdefault((account.name, account.shared), account)
    return tuple(accounts.values())[inherited:]


def _act(turn: Turn) -> Awaitable[Any]:
    member = turn.member
    work = member.guards.around(turn) if member.guards else member.act(turn)
    if not member._helpers:
        return work
    # Tasks last through a guard's retry, which moves the turn to another path. So they have a turn of their own.
    turn.background = BackgroundTurns(Turn(turn.request, turn.accounts), member._helpers)
    return turn.background.around(work)


async def _act_in_time(turn: Turn, accounts: tuple[Account, ...]) -> Any:
    timed = [account for account in accounts if "seconds" in account.limits]
    if (account := min(timed, key=lambda account: account.limits["seconds"], default=None)) is None:
        return await _act(turn)
    turn.run.deadlines[account.name] = turn.run.now() + (seconds := account.limits["seconds"] / 1000)
    try:
        async with asyncio.timeout(seconds) as clock:
            output = await _act(turn)
    except TimeoutError:
        if not clock.expired():
            raise
    if clock.expired():  # also if the member caught its cancellation and went on
        raise Shortage(account, "seconds", seconds, seconds).error(turn.last_agent)
    return output
