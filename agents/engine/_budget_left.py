"""What a turn may still spend."""

from __future__ import annotations

from decimal import Decimal
from typing import TYPE_CHECKING

from covey.agents.core._usage import dollars
from covey.agents.engine._calls import Calls
from covey.agents.engine._operations import record

if TYPE_CHECKING:
    from covey.agents.engine._turn import Turn

_SPENT = ("usd", "tokens", "model_calls", "tool_calls", "turns", "handoffs", "agents")


async def budget_left(calls: Calls) -> dict[str, int | Decimal]:
    """A workflow must see the same again on a replay. Any other function should see a budget that has been raised."""

    async def budget_left() -> dict[str, int | Decimal]:  # A recorded call is known by its function's name.
        return await _unspent(calls.turn)

    left: dict[str, int | Decimal] = await (record(calls, budget_left, (), None) if calls.strict else budget_left())
    return left


async def _unspent(turn: Turn) -> dict[str, int | Decimal]:
    """Reservations are not taken off, because a step waits for those and is refused only by what has been spent."""
    amounts = await turn.run.steps.unspent(turn.accounts)
    left: dict[str, int | Decimal] = {name: max(0, amounts[name]) for name in _SPENT if name in amounts}
    if "usd" in amounts:
        left["usd"] = dollars(max(0, amounts["usd"]))
    deadlines = [turn.run.deadlines.get(account.name) for account in turn.accounts if not account.shared]
    if deadline := min(filter(None, deadlines), default=None):
        left["seconds"] = max(0, int(deadline - turn.run.now()))
    return left
