"""Where in a team a run's error arose. The event is stored, so a field is never renamed."""

from collections.abc import Sequence
from dataclasses import dataclass

from covey.agents.core._events import RunEnded
from covey.runtime._events import Event

LONGEST_ERROR = 2000


@dataclass(kw_only=True)
class TurnFailed(Event):
    """The turn of `agent` at this path ended with an error of the class `kind`. Whoever gave it may go on."""

    kind: str
    error: str


def at_fault(events: Sequence[Event]) -> str:
    """For a run that has ended with an error, the innermost member whose own error that is, or quotes."""
    ended = events[-1]
    assert isinstance(ended, RunEnded) and ended.error
    agent, error, below = ended.agent, ended.error["message"], ""
    for event in reversed(events):  # A member's failure comes before that of its team.
        if not (isinstance(event, TurnFailed) and event.path.startswith(below)):
            continue
        if event.error in error if event.error else not error:
            agent, error, below = event.agent, event.error, f"{event.path}/"
    return agent
