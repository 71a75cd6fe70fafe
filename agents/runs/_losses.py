"""What becomes of a run whose owner died or stalled with it, since the run itself may be the cause."""

import random

from covey.agents.core._events import QuestionAsked, RunResumed, ToolStarted
from covey.agents.runs._snapshot import RunSnapshot
from covey.runtime._errors import RunFailed
from covey.runtime._events import StepFailed, StepFinished, StepStarted
from covey.runtime._run_record import RunRecord

_MOST_IN_A_TOOL = 4
_MOST_ELSEWHERE = 8
"""Outside its tools a run mostly waits, for a model or for room in a budget, so it is less likely to be the cause."""


def has_lost_its_owner(record: RunRecord, snapshot: RunSnapshot) -> bool:
    """Whether it was at work then. One that was queued, or had not been tried since its backoff, has done nothing."""
    last = snapshot.events[-1]
    is_queued = snapshot.started.conversation is not None and snapshot.turn is None
    is_untried = snapshot.losses > 1 and isinstance(last, RunResumed) and last.after_loss
    return record.status == "running" and record.owner is not None and not (is_queued or is_untried or snapshot.ended)


def seconds_at_work(record: RunRecord, snapshot: RunSnapshot, lease: float, now: float) -> float:
    """The run's time so far, with that of the attempt that was lost.

    That lasted at least until its last renewal. After the first loss, the rest of the lease is charged too, because a
    run that blocks its process renews nothing.
    """
    if isinstance(snapshot.events[-1], QuestionAsked):  # A person's time is not the run's.
        return snapshot.seconds
    before = next((event.seconds for event in reversed(snapshot.events) if isinstance(event, RunResumed)), 0.0)
    end = min(now, (record.due or 0) - (0 if snapshot.losses else lease))
    return max(snapshot.seconds, before + end - record.updated)


def attempts_left(snapshot: RunSnapshot) -> int:
    """How many more owners it may lose in a row, with no step finished in between, before a host fails it."""
    is_in_a_tool = snapshot.losses and _tools_in_flight(snapshot)
    return (_MOST_IN_A_TOOL if is_in_a_tool else _MOST_ELSEWHERE) - snapshot.losses


def backoff(losses: int, lease: float) -> float:
    """It is random, so that the runs that only shared a process with the cause get away from it."""
    return random.random() * lease * (3 if losses <= 2 else 9)


def given_up(snapshot: RunSnapshot) -> RunFailed:
    where = f" It was in: {', '.join(tools[:5])}." if (tools := _tools_in_flight(snapshot)) else ""
    is_held = snapshot.started.conversation is not None and not snapshot.started.steps_aside
    until = " That works until its conversation goes on." if is_held else ""
    return RunFailed(
        f'Run "{snapshot.started.run_id}" has lost {snapshot.losses} processes in a row without finishing a step, so '
        f"it may be what kills or blocks them.{where} Mend the cause, then resume or retry it.{until}"
    )


def _tools_in_flight(snapshot: RunSnapshot) -> list[str]:
    steps = (event for event in snapshot.events if isinstance(event, StepStarted | StepFinished | StepFailed))
    return [event.tool for event in {event.path: event for event in steps}.values() if isinstance(event, ToolStarted)]
