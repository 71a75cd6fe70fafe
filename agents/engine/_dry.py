"""Where a dry replay stops. It follows a journal with new code, to see whether they fit, and calls nothing.

Whatever is not recorded is treated as a wait that never ends, so that all the other branches get as far as they can.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from covey.agents.core._checkpoints import OUTWARD
from covey.agents.core._questions import Suspended, Wait
from covey.agents.engine._call import Call
from covey.agents.engine._call_log import CallLog
from covey.agents.engine._participant import Participant
from covey.runtime._errors import DefinitionChanged

if TYPE_CHECKING:
    from covey.agents.engine._turn import Turn

_NOT_RECORDED = Wait("not recorded")
_OVERDUE = Wait("overdue", until=1.0)
"""A function with an overdue wait is unwound at once, with no time allowed for its other tasks to make calls."""
_CALLS_OUT = ("record", "update", "note", "files", "background", *OUTWARD)
"""The kinds of call that reach a user's function, or another run, without beginning a step."""


@dataclass(slots=True)
class DryRun:
    members: list[Participant[Any]] = field(default_factory=list)
    """Those that functions have given work to so far. A team's blueprint does not list them."""


class CannotFollow(DefinitionChanged):
    """A function had the result of a call which a dry replay may not repeat, so the rest of it cannot be checked."""

    in_replay = True


def not_recorded() -> Suspended:
    """What to raise in a dry replay in place of doing anything new."""
    return Suspended((), [_NOT_RECORDED])


class DryCalls:
    """Performs the calls of one function as far as they are recorded."""

    def __init__(self, turn: Turn, key: str) -> None:
        self._turn, self._log = turn, CallLog(turn, key, retrying=False)

    async def perform(self, call: Call) -> Any:
        turn, is_logged = self._turn, call.number in self._log.unclaimed
        would_call = call.signature.kind in _CALLS_OUT and not turn.run.steps.outcome(f"{turn.path}/{call.key}")
        try:
            if would_call or not is_logged:
                raise not_recorded()
            return await call.perform(call)
        except Suspended as suspended:
            if _NOT_RECORDED in suspended.waits and (end := self._log.ends.get(call.number)) and end.what == "return":
                raise CannotFollow(turn.member.name) from None
            raise Suspended(suspended.questions, [*suspended.waits, _OVERDUE]) from None
