"""What the commands and the server both ask of a store."""

import asyncio
from collections.abc import AsyncIterator, Container, Sequence
from datetime import datetime
from typing import Any

from covey.agents.core._events import QuestionAnswered, QuestionAsked, RunEnded
from covey.agents.core._file_history import FileHistory
from covey.agents.core._questions import Question
from covey.agents.runs._manager import RunManager
from covey.agents.runs._runs import RunInfo, Runs
from covey.agents.runs._signals import answer_key
from covey.agents.runs._snapshot import RunSnapshot
from covey.runtime._events import Event
from covey.runtime._run_record import RunKey
from covey.runtime._store import Store
from covey.runtime.durable._backlogs import Backlogs, GroupBacklog, RunBacklog

_BATCH = 1_000


async def newest(runs: Runs, most: int, *, before: datetime | None = None, **filters: Any) -> AsyncIterator[RunInfo]:
    """Up to `most` runs, read a page at a time. `filters` are those of `Runs.list`."""
    while most > 0 and (batch := await runs.list(before=before, limit=min(most, _BATCH), **filters)):
        for run in batch:
            yield run
        most, before = most - len(batch), batch[-1].created
        await asyncio.sleep(0)  # a store in memory never suspends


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
    """A run's open questions. One in progress can have some too: a branch asks while another works.

    An answer counts from when it is in the inbox, whether or not a node has read it.
    """
    ended, run = snapshot.ended, RunKey(snapshot.started.scope, snapshot.started.run_id)
    asked = ended.pending if ended else [each.question for each in still_open(snapshot.events)]
    letters: Container[str] = dict(await store.inbox.letters(run)) if asked else ()
    return [question for question in asked if answer_key(question.id) not in letters]


async def workspace_of(manager: RunManager, snapshot: RunSnapshot) -> FileHistory:
    """A run's files, with those that its conversation gave it."""
    inherits = snapshot.joined and snapshot.joined.has_files
    return FileHistory(snapshot.events, (await manager.before(snapshot)).files if inherits else ())


async def largest_first(backlogs: Backlogs) -> tuple[list[RunBacklog], list[GroupBacklog]]:
    runs = sorted(await backlogs.runs(), key=lambda each: -each.queued - each.delayed)
    groups = sorted(await backlogs.groups(), key=lambda each: -each.queued - each.at_work - each.retrying - each.dead)
    return runs, groups
