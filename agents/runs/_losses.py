"""What becomes of a run whose owner died or stalled with it, since the run itself may be the cause."""

import random

from covey.agents.core._events import QuestionAsked, RunResumed
from covey.agents.runs._snapshot import RunSnapshot
from covey.runtime._errors import LeaseLost, RunFailed
from covey.runtime._store import RunRecord

MOST_LOSSES = 4
"""A run that has lost this many owners in a row, with no step finished in between, is failed."""


class Postponed(LeaseLost):
    """This node gives the run back, for any node to take up in `seconds`."""

    def __init__(self, seconds: float) -> None:
        super().__init__("The run has lost several owners, and is tried again later.")
        self.seconds = seconds


def has_lost_its_owner(record: RunRecord, snapshot: RunSnapshot) -> bool:
    """Whether it was at work then. One that was queued in its conversation has done nothing."""
    is_queued = snapshot.started.conversation is not None and snapshot.joined is None
    return record.status == "running" and record.owner is not None and not (is_queued or snapshot.ended)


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


def backoff(losses: int, lease: float) -> float:
    """It is random, so that the runs that only shared a process with the cause get away from it."""
    return float(random.random() * lease * 3 ** (losses - 1))


def given_up(snapshot: RunSnapshot, in_flight: list[str]) -> RunFailed:
    where = f" It was in: {', '.join(in_flight[:5])}." if in_flight else ""
    return RunFailed(
        f'Run "{snapshot.started.run_id}" has lost {MOST_LOSSES} processes in a row without finishing a step, so it '
        f"may be what kills or blocks them.{where} Mend the cause, then resume or retry it."
    )
