"""What the commands and the server both ask of stored runs."""

import asyncio
from collections.abc import AsyncIterator, Container, Sequence
from datetime import datetime
from typing import Any

from covey.agents.core._events import QuestionAnswered, QuestionAsked, RunEnded
from covey.agents.core._questions import Question
from covey.agents.runs._runs import RunInfo, Runs
from covey.agents.runs._signals import answer_key
from covey.agents.runs._snapshot import RunSnapshot
from covey.runtime._events import Event
from covey.runtime._run_record import RunKey
from covey.runtime._store import Store

_BATCH = 1_000


async def newest(runs: Runs, most: int, *, before: datetime | None = None, **filters: Any) -> AsyncIterator[RunInfo]:
    """Up to `most` runs, read a page at a time. `filters` are those of `Runs.list`."""
    while most > 0 and (batch := await runs.list(before=before, limit=min(most, _BATCH), **filters)):
        for run in batch:
            yield run
        most, before = most - len(batch), batch[-1].created
        await asyncio.sleep(0)  # a store in memory never suspends


def open_questions(snapshot: RunSnapshot) -> list[Question]:
    """As the journal has them. A run that is in progress can have some too: one branch asks while another works."""
    if snapshot.ended:
        return list(snapshot.ended.pending)
    return [asked.question for asked in still_open(snapshot.events)]


def still_open(events: Sequence[Event]) -> list[QuestionAsked]:
    """The questions that have been neither answered nor given up by the end of `events`."""
    asked: dict[str, QuestionAsked] = {}
    opened: dict[str, QuestionAsked] = {}
    for event in events:
        if isinstance(event, QuestionAsked):
            asked[event.question.id] = opened[event.question.id] = event
        elif isinstance(event, QuestionAnswered):
            opened.pop(event.question_id, None)
        elif isinstance(event, RunEnded) and not event.error:  # It has no question that its asker has given up on.
            opened = {question.id: asked[question.id] for question in event.pending}
    return list(opened.values())


async def unanswered(store: Store, snapshot: RunSnapshot) -> list[Question]:
    """An answer counts from when it is in the inbox, whether or not a node has read it."""
    asked, run = open_questions(snapshot), RunKey(snapshot.started.scope, snapshot.started.run_id)
    letters: Container[str] = dict(await store.inbox.letters(run)) if asked else ()
    return [question for question in asked if answer_key(question.id) not in letters]
