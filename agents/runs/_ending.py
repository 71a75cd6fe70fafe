"""What is recorded when a run stops: its last event, and its row in the index."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from covey.agents.core._errors import RunCancelled, RunInterrupted
from covey.agents.core._events import RunEnded, RunStarted
from covey.agents.core._messages import mended
from covey.agents.core._questions import Suspended
from covey.agents.core._tagged import untagged
from covey.agents.core._transcript import shared_length
from covey.agents.core._usage import dollars
from covey.agents.engine._request import TurnRequest
from covey.agents.runs._snapshot import RunSnapshot
from covey.runtime._error_data import describe_error
from covey.runtime._errors import BudgetExceeded
from covey.runtime._events import Amounts, Event
from covey.runtime._run_record import Status

PREVIEW = 200
"""Characters of the task and of an error that the index of runs keeps."""

CLEAN_UPS: list[Callable[[Sequence[Event]], Awaitable[None]]] = []
"""Each is given the journal of a run that is about to end for good, to stop work that it left going elsewhere.

A member cannot do that itself, because a run that is cancelled while it waits gives nobody a turn.
"""


class Ending:
    """Builds `RunEnded` from the run's first turn and what `stopped` it, or from the snapshot if no turn was sent.

    `skip` is how many of the turn's messages belong to earlier runs of its conversation.
    """

    def __init__(
        self, snapshot: RunSnapshot, request: TurnRequest | None, skip: int, stopped: Exception | Suspended | None
    ) -> None:
        turn = request and request.result_so_far()
        self.messages = turn.history[skip:] if turn else snapshot.messages
        self.event = event = RunEnded(
            agent=turn.last_agent if turn else (snapshot.ended or snapshot.started).agent, status="completed"
        )
        if stopped is None and request and turn:
            try:
                event.output = stored = request.member.store(turn.output, event.agent)
                if type(stored) is dict and (plain := untagged(stored)) != stored:
                    event.output, event.tagged_output = plain, stored
            except Exception as unstorable:
                stopped = unstorable
        self.error = stopped if isinstance(stopped, Exception) else None
        if isinstance(stopped, Suspended):
            event.status, event.pending, event.waits = "waiting", tuple(stopped.questions), tuple(stopped.waits)
        elif self.error:
            event.status, event.error = _status(self.error), describe_error(self.error)
            self.messages = mended(self.messages, f"The call did not finish: the run ended as {event.status}.")
        event.kept = shared_length(self.messages, snapshot.messages)
        event.transcript = [*self.messages[event.kept :]]


def opening_summary(started: RunStarted) -> dict[str, Any]:
    row: dict[str, Any] = {"task": started.task.text[:PREVIEW], "conversation": started.conversation}
    if started.steps_aside:
        row["steps_aside"] = True
    if started.passed_on:
        row["passed_on"] = started.passed_on
    return row | {"labels": started.labels} if started.labels else row


def summary(snapshot: RunSnapshot, spent: Amounts, seconds: float, ended: RunEnded | None) -> dict[str, Any]:
    row = opening_summary(snapshot.started) | {
        "seconds": seconds,
        "usd": str(dollars(spent["usd"])) if "usd" in spent else "0",
        "tokens": spent.get("tokens", 0),
        "model_calls": spent.get("model_calls", 0),
        "tool_calls": spent.get("tool_calls", 0),
    }
    if ended:
        error = ended.error and ended.error["message"][:PREVIEW]
        row |= {"agent": ended.agent, "pending": len(ended.pending), "error": error}
    return row


def _status(error: Exception) -> Status:
    if isinstance(error, BudgetExceeded):
        return "exhausted"
    return "cancelled" if isinstance(error, RunCancelled | RunInterrupted) else "failed"
