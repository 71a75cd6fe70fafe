"""Giving up a run that was resumed with code that turns out not to fit it."""

from dataclasses import replace

from covey.agents.core._events import QuestionAnswered
from covey.agents.runs._snapshot import RunSnapshot
from covey.runtime._events import Event
from covey.runtime._run_record import RunRecord
from covey.runtime.runs._journal import Journal


async def hand_back(journal: Journal, record: RunRecord, snapshot: RunSnapshot) -> None:
    """Leave the run as `record` and `snapshot` found it, but for any steps that other branches have finished since."""
    last: list[Event] = []
    if not journal.discard() and snapshot.ended:
        answered = {event.question_id for event in journal.events if isinstance(event, QuestionAnswered)}
        pending = tuple(question for question in snapshot.ended.pending if question.id not in answered)
        last = [replace(snapshot.ended, pending=pending, kept=len(snapshot.messages), transcript=[])]
    # A signal may have come meanwhile, so a node with the right code should look at it now.
    due_in = 0 if record.status in ("running", "waiting") else None
    await journal.release(last, record.status, record.summary, due_in, None)
