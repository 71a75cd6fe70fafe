"""What any process can send to a run, through its durable inbox: answers, signals, messages and the like."""

import os
from collections.abc import Mapping
from typing import Any

from covey.agents.core._errors import ToolError
from covey.agents.core._events import QuestionAnswered, QuestionAsked, RunEnded, WaitEnded, WaitStarted
from covey.agents.core._inputs import signal_data
from covey.agents.core._questions import BY_DEADLINE, Answer, Approve, Question, check_answer, write_answer
from covey.agents.engine._calls import checked_name
from covey.agents.runs._definition import Definition
from covey.agents.runs._snapshot import RunSnapshot
from covey.runtime._errors import DefinitionError, RunConflict, UnknownQuestion, did_you_mean
from covey.runtime._run_record import RunKey
from covey.runtime._store import Store

CANCEL = "cancel"
NOTE = "note:"
SIGNAL = "signal:"
MOST_SIGNALS = 10_000


def answer_key(question_id: str) -> str:
    return f"answer:{question_id}"


def sender(by: object) -> str:
    """Who sent something, as the text that the journal keeps. Callers often have a number, or None."""
    return "" if by is None else str(by)


def note_key() -> str:
    return NOTE + os.urandom(8).hex()


async def post_signal(store: Store, snapshot: RunSnapshot, name: str, value: Any, id: str | None, by: str) -> None:
    """Refuse a value that does not fit the waits for `name` that are open now. A later wait checks it for itself."""
    run, data = RunKey(snapshot.started.scope, snapshot.started.run_id), signal_data(value)
    signal = {"name": checked_name(name, "signal's name"), "value": data, "by": sender(by)}
    signal["sent"] = store.link.now()
    problems = [_misfit(started.schema, data) for started in _open_waits(snapshot) if started.wait.signal == name]
    if problems and all(problems):
        raise DefinitionError(f'Run "{run.id}" waits for a signal "{name}" of another type: {problems[0]}')
    key = SIGNAL + (os.urandom(8).hex() if id is None else checked_name(id, "signal's id"))
    if len(sent := dict(await store.inbox.letters(run))) >= MOST_SIGNALS and key not in sent:
        raise RunConflict(f'Run "{run.id}" has been sent {MOST_SIGNALS:,} signals, which is the most that one may be.')
    first = await store.inbox.post(run, key, signal)
    if (first["name"], first["value"]) != (name, data):
        raise RunConflict(f'Run "{run.id}" has already been sent another signal with the id "{id}".')


def _open_waits(snapshot: RunSnapshot) -> list[WaitStarted]:
    started: dict[str, WaitStarted] = {}
    for event in snapshot.events:
        if isinstance(event, WaitStarted):
            started[event.wait.id] = event
        elif isinstance(event, WaitEnded):
            started.pop(event.wait.id, None)
        elif isinstance(event, RunEnded) and not event.error:
            started = {wait.id: started[wait.id] for wait in event.waits if wait.id in started}
    return list(started.values())


def _misfit(schema: dict[str, Any] | None, data: Any) -> str:
    from jsonschema import Draft202012Validator  # slow to import
    from jsonschema.exceptions import best_match
    from referencing import Registry

    error = best_match(Draft202012Validator(schema or {}, registry=Registry()).iter_errors(data))
    return f"{error.json_path}: {error.message:.400}" if error else ""


async def post_default(store: Store, run: RunKey, asked: QuestionAsked) -> Any:
    return await store.inbox.post(
        run,
        answer_key(asked.question.id),
        {"answer": asked.default, "by": BY_DEADLINE, "sent": asked.question.deadline},
    )


def answer_letters(
    snapshot: RunSnapshot, answers: Mapping[str, Answer], by: str, member: Definition[Any] | None, now: float
) -> dict[str, Any]:
    """`answers` as the inbox keeps them, by question id. Raises if one is of the wrong form, or has no question."""
    letters = {}
    for question_id, answer in answers.items():
        question = _open_question(snapshot, question_id)
        check_answer(question, answer)
        if member and isinstance(answer, Approve) and answer.arguments:
            _check_edit(member, question, answer.arguments)
        letters[question_id] = {"answer": write_answer(answer), "by": sender(by), "sent": now}
    return letters


async def post_together(
    store: Store, snapshot: RunSnapshot, answers: Mapping[str, Any], others: Mapping[str, Any]
) -> None:
    """Post `answer_letters` and `others` in one write, or none of them if a question already has another answer."""
    run, earlier = RunKey(snapshot.started.scope, snapshot.started.run_id), {}
    for asked in map(snapshot.asked.__getitem__, answers):
        if asked.question.deadline is not None and asked.question.deadline <= store.link.now():
            earlier[answer_key(asked.question.id)] = await post_default(store, run, asked)
    letters = {answer_key(question_id): letter for question_id, letter in answers.items()} | dict(others)
    while True:
        for question_id, letter in answers.items():
            if (first := earlier.get(answer_key(question_id))) and first["answer"] != letter["answer"]:
                who = {BY_DEADLINE: " by its default, at the deadline", "": ""}.get(first["by"], f" by {first['by']}")
                raise RunConflict(f'Question "{question_id}" was already answered{who}: {first["answer"]}.')
        letters = {key: letter for key, letter in letters.items() if key not in earlier}
        if not (letters and (earlier := await store.inbox.post_all(run, letters))):
            return


def _open_question(snapshot: RunSnapshot, question_id: str) -> Question:
    ended, run_id = snapshot.ended, snapshot.started.run_id
    pending = [question.id for question in ended.pending] if ended else list(snapshot.asked)
    if question_id not in snapshot.asked:
        waits = f"It waits on: {', '.join(pending)}." if pending else "It waits on none."
        raise UnknownQuestion(
            f'Run "{run_id}" has no question "{question_id}". {waits}{did_you_mean(str(question_id), pending)}'
        )
    answered = any(
        isinstance(event, QuestionAnswered) and event.question_id == question_id for event in snapshot.events
    )
    if ended and question_id not in pending and not answered:
        raise RunConflict(f'Question "{question_id}" was withdrawn: run "{run_id}" is {ended.status} without it.')
    return snapshot.asked[question_id].question


def _check_edit(member: Definition[Any], question: Question, edit: dict[str, Any]) -> None:
    """Reject edited arguments that the tool would reject, because an answer cannot be changed later."""
    agent = member.blueprint.find(question.agent)
    for tool in agent.tools if agent else ():
        if tool.name == question.tool:
            try:
                tool.bind((question.arguments or {}) | edit)
            except ToolError as error:
                raise DefinitionError(
                    f'The edited arguments for question "{question.id}" are not valid. {error}'
                ) from None
