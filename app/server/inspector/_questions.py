"""The questions of a store's runs: those that are open, longest wait first, and what came of one that is not."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import Any

from covey._reading import newest
from covey.agents.core._events import QuestionAnswered, QuestionAsked, RunEnded
from covey.agents.members._human import printable
from covey.agents.runs._open_questions import still_open
from covey.agents.runs._runs import RunInfo, Runs
from covey.agents.runs._signals import answer_key
from covey.runtime._errors import DamagedJournal, NewerJournal, UnknownRun
from covey.runtime._events import Event
from covey.runtime._run_record import RunKey
from covey.runtime._runtime import Runtime
from covey.server._page_text import argument_views, question_view
from covey.server.inspector._steps import answer_text

REMARK = "remark:"
"""How the key of an operator's note on an answer starts. The run never reads it."""
MOST_WAITING, MOST_RUNNING = 100_000, 1_000


@dataclass(slots=True)
class _Followed:
    """Of a journal's first `seq` events, those that bear on questions. A waiting run has no more until `updated`."""

    seq: int = 0
    updated: datetime | None = None
    events: list[Event] = field(default_factory=list)


class Inbox:
    """Only a journal says what a run that is still working has asked, so each is read once and then followed."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._followed: dict[tuple[str, str, datetime], _Followed] = {}

    async def oldest(self, most: int, after: float = 0.0) -> list[tuple[RunInfo, QuestionAsked]]:
        """The unanswered questions that were asked first after that Unix time."""
        runs = Runs(self._runtime)
        # One that goes from running to waiting meanwhile is in both lists, and not in neither.
        listed = [run async for run in newest(runs, MOST_RUNNING, status="running", scope=None)]
        listed += [run async for run in newest(runs, MOST_WAITING, status="waiting", scope=None) if run.pending]
        by_key = {(run.scope, run.id, run.created): run for run in listed}
        self._followed = {key: followed for key, followed in self._followed.items() if key in by_key}
        found: list[tuple[RunInfo, QuestionAsked]] = []
        for run in sorted(by_key.values(), key=lambda run: run.created):
            if len(found) == most and found[-1][1].time < run.created.timestamp():
                break  # No run that began later can have asked sooner.
            with suppress(UnknownRun, DamagedJournal, NewerJournal):  # It is gone, or its own page says what is wrong.
                found += [(run, asked) for asked in await self._unanswered(run, after)]
            found = sorted(found, key=lambda each: each[1].time)[:most]
        return found

    async def _unanswered(self, run: RunInfo, after: float) -> list[QuestionAsked]:
        store, key = self._runtime.store, RunKey(run.scope, run.id)
        followed = self._followed.setdefault((run.scope, run.id, run.created), _Followed())
        if run.status == "running" or followed.updated != run.updated:
            for event in await store.journal.read(key, followed.seq):
                if event.seq > followed.seq:  # Another request may have read it meanwhile.
                    followed.seq = event.seq
                    followed.events += [event] if isinstance(event, QuestionAsked | QuestionAnswered | RunEnded) else []
            followed.updated = run.updated
        asked = [each for each in still_open(followed.events) if each.time > after]
        letters = dict(await store.inbox.letters(key)) if asked else {}
        return [each for each in asked if answer_key(each.question.id) not in letters]


def open_view(asked: QuestionAsked) -> dict[str, Any]:
    default = asked.default and answer_text(asked.default, "")
    return question_view(asked.question) | {"asked": asked.time, "default": default}


def question_views(
    events: Sequence[Event], letters: Mapping[str, Any], ids: Sequence[str] | None = None
) -> list[dict[str, Any]]:
    """The questions with these `ids`, or else those that the journal has open. A settled one has an `outcome`."""
    asked = {event.question.id: event for event in events if isinstance(event, QuestionAsked)}
    answers = {event.question_id: asdict(event) for event in events if isinstance(event, QuestionAnswered)}
    last = events[-1]
    is_over = isinstance(last, RunEnded) and last.status != "waiting"
    opened = [] if is_over else [each.question.id for each in still_open(events)]

    def outcome(question: QuestionAsked) -> dict[str, Any] | None:
        id, given = question.question.id, question.question.arguments or {}
        if (letter := answers.get(id) or letters.get(answer_key(id))) is None:
            withdrawn = {"text": "Withdrawn: the run has stopped or gone on without an answer", "by": None}
            return None if id in opened else withdrawn | {"arguments": argument_views(given), "is_unread": False}
        answer = dict(letter["answer"])
        final = given | (answer.pop("arguments", None) or {})
        text = answer_text(answer, letter["by"]) + (", with changes" if final != given else "")
        if remark := letters.get(REMARK + id):
            text += f". Note: {printable(remark['comment'])}"
        return {"text": text, "by": letter["by"], "arguments": argument_views(final), "is_unread": id in opened}

    return [open_view(asked[id]) | {"outcome": outcome(asked[id])} for id in ids or opened if id in asked]
