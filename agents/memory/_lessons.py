"""Corrections, kept so that later runs need not be corrected again."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from covey.agents.core._events import QuestionAnswered, QuestionAsked, RunStarted
from covey.agents.core._questions import BY_DEADLINE, Approve, Question, Reject, read_answer
from covey.agents.core._values import to_text
from covey.agents.engine._context import Context
from covey.agents.memory._entry import Entry
from covey.agents.memory._memory import Memory, Owner
from covey.agents.runs._snapshot import read_snapshot
from covey.runtime._errors import UnknownRun
from covey.runtime._events import Event
from covey.runtime._labels import tags_for
from covey.runtime._run_record import RunKey
from covey.runtime._runtime import Runtime


class Lessons(Memory):
    """A memory of what people and mentors have corrected. Give an agent `instructions=lessons.recall(...)`."""

    _kind = "lessons"
    _heading = "Lessons from earlier tasks, in which you were corrected. Apply those that fit this one:"

    async def teach(
        self, runtime: Runtime, task: str, lesson: str, *, scope: str = "", owner: Owner | None = None, by: str = ""
    ) -> Entry:
        """Keep a person's correction, to be recalled for tasks like `task`."""
        if not lesson.strip():
            raise ValueError("A lesson needs some text, and this one is blank.")
        [entry] = await self.open(runtime, scope=scope, owner=owner).add_many([_lesson(task, lesson, by=by)])
        return entry

    async def learn(self, ctx: Context[Any], output: object = None) -> None:
        """An output guard that never blocks. It saves a lesson for each tool call that a person rejected or edited."""
        if not (answers := await ctx._turn.events(QuestionAnswered)):
            return
        for agent, lesson in _corrections(
            [*await ctx._turn.events(RunStarted), *await ctx._turn.events(QuestionAsked), *answers]
        ):
            origins = tags_for(ctx.conversation, ctx.labels)
            shelf = self._shelf(ctx.runtime, ctx.scope, agent, origins) if self._per == "agent" else self.of(ctx)
            await shelf.add_many([lesson])

    async def learn_from(
        self, runtime: Runtime, run_id: str, *, scope: str = "", owner: Owner | None = None
    ) -> list[Entry]:
        """Save the lessons that `learn` would, from a stored run's journal. The run may have ended in any way."""
        if not (journal := await runtime.store.journal.read(RunKey(scope, run_id))):
            raise UnknownRun(f'Scope "{scope}" has no run "{run_id}" to learn from.')
        learned: list[Entry] = []
        started = read_snapshot(journal).started
        origins = tags_for(started.conversation, started.labels)
        for agent, lesson in _corrections(journal):
            shelf = self._shelf(runtime, scope, owner or (agent if self._per == "agent" else owner), origins)
            learned += await shelf.add_many([lesson])
        return learned

    async def on_lesson(self, ctx: Context[Any], task: object, attempt: object, answer: object) -> None:
        """Keep what a mentor answered after a student's attempt failed. Pass it as a mentor team's `on_lesson`."""
        text = f"The mentor answered: {_cut(answer, 1000)}\nThis was not good enough: {_cut(attempt, 300)}"

        async def keep() -> None:
            await self.of(ctx).add_many([_lesson(task, text, by="mentor", run=ctx.run_id)])

        await ctx._note("lesson", keep)


def _corrections(journal: Sequence[Event]) -> Iterator[tuple[str, Entry]]:
    """Each agent whose call a person overruled, and the lesson in that."""
    task = next(event.task.text for event in journal if isinstance(event, RunStarted))
    questions = {event.question.id: event.question for event in journal if isinstance(event, QuestionAsked)}
    for event in journal:
        # An answer given by a deadline is not a person's correction.
        if isinstance(event, QuestionAnswered) and event.by != BY_DEADLINE:
            question = questions[event.question_id]
            if question.kind == "approval" and (text := _overruling(question, read_answer(event.answer))):
                yield question.agent, _lesson(task, text, by=event.by, run=event.run_id)


def _overruling(question: Question, answer: object) -> str | None:
    asked = question.arguments or {}
    call = f"the call {question.tool}({_cut(json.dumps(asked, ensure_ascii=False), 400)})"
    if isinstance(answer, Reject):
        return f"A person rejected {call}" + (f", because: {_cut(answer.reason, 900)}" if answer.reason else ".")
    edits = (answer.arguments or {}) if isinstance(answer, Approve) else {}
    if changed := {name: value for name, value in edits.items() if name not in asked or asked[name] != value}:
        return f"A person changed {call} to use {_cut(json.dumps(changed, ensure_ascii=False), 900)}"
    return None


def _lesson(task: object, lesson: str, **metadata: str) -> Entry:
    return Entry(f"Task: {_cut(task, 500)}\nLesson: {lesson}", metadata=metadata)


def _cut(value: object, most: int) -> str:
    text = to_text(value)
    return text if len(text) <= most else f"{text[:most]}..."
