"""A run as an A2A task, made afresh from the store whenever it is asked for."""

import json
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import asdict, dataclass
from typing import Any
from urllib.parse import quote

from a2a import types
from a2a.helpers import new_data_part
from a2a.types import TaskState
from a2a.utils.constants import TERMINAL_TASK_STATES
from pydantic.alias_generators import to_camel

from covey._json import to_json
from covey.agents.a2a._parts import parts_of, text_part
from covey.agents.core._events import QuestionAnswered, QuestionAsked, RunEnded, RunStarted
from covey.agents.core._file_names import RESULTS
from covey.agents.core._messages import media_type_of
from covey.agents.core._questions import Question
from covey.agents.core._stored_files import FileChanged
from covey.agents.runs._open_questions import unanswered
from covey.agents.runs._run import Run
from covey.agents.runs._runs import run_info
from covey.agents.runs._snapshot import RunSnapshot
from covey.server._draft import Draft, writes_text
from covey.server._service import Service, key_of, may_answer
from covey.server._views import run_view, set_aside_view
from covey.server.a2a._call import Call
from covey.server.a2a._messages import first_message_id, reply_ids

Update = types.Task | types.TaskStatusUpdateEvent | types.TaskArtifactUpdateEvent

ANSWER = "answer"
"""The id of a task's first artifact: the reply that is being written, and in the end the run's output."""
_STATES = {
    "queued": TaskState.TASK_STATE_SUBMITTED,
    "completed": TaskState.TASK_STATE_COMPLETED,
    "cancelled": TaskState.TASK_STATE_CANCELED,
    "failed": TaskState.TASK_STATE_FAILED,
    "exhausted": TaskState.TASK_STATE_FAILED,
}


def state_of(status: str, has_questions: bool) -> TaskState:
    """A run that waits only for a signal or a time needs nothing of its client, so it is working."""
    if status == "waiting" and has_questions:
        return TaskState.TASK_STATE_INPUT_REQUIRED
    return _STATES.get(status, TaskState.TASK_STATE_WORKING)


@dataclass(slots=True)
class Reading:
    """A task as of the event with the number `seq`. `question` is the one that a plain reply would answer."""

    task: types.Task
    seq: int
    draft: Draft
    question: Question | None

    @property
    def is_over(self) -> bool:
        return self.task.status.state in TERMINAL_TASK_STATES

    @property
    def has_stopped(self) -> bool:
        return self.is_over or self.task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED


class TaskView:
    """One run, as one caller may see it."""

    def __init__(self, service: Service, call: Call, run: Run[Any]) -> None:
        self.run, self._key, self._service = run, key_of(run), service
        self._caller, self._api = call.caller, call.api
        self._has_drafts = writes_text(service.team)

    async def read(self) -> Reading:
        manager, caller, draft = self._service.manager, self._caller, Draft()
        info = run_info(await manager.record(self._key))
        task = types.Task(id=info.id, context_id=info.conversation or info.id)
        task.status.timestamp.FromDatetime(info.updated)
        if info.set_aside:
            return Reading(_described(task, set_aside_view(info, caller), None), 0, draft, None)
        snapshot = await manager.snapshot(self._key)
        pending = await unanswered(manager.store, snapshot)
        view = run_view(info, snapshot, pending, caller)
        question = min(pending, key=lambda each: not may_answer(caller, each), default=None)
        for event in snapshot.events if self._has_drafts else ():
            draft.follow(event)
        reading = Reading(_described(task, view, question), snapshot.events[-1].seq, draft, question)
        task.history.extend(await self._history(task, snapshot))
        if (output := view["output"]) is not None:
            task.artifacts.append(_answer(text_part(output) if isinstance(output, str) else _data_part(output)))
        elif draft.pieces and not reading.is_over:
            task.artifacts.append(_answer(text_part(draft.text)))
        task.artifacts.extend(self._files(snapshot) if view["status"] == "completed" else ())
        return reading

    async def updates(self, reading: Reading, *, through_questions: bool) -> AsyncGenerator[Update, None]:
        """What happens after `reading`, until the task is over or, unless `through_questions`, asks one."""
        task, draft, told = reading.task, reading.draft, reading.task.status
        if reading.has_stopped and not through_questions:
            return
        async with aclosing(self._service.events(self.run, reading.seq)) as events:
            async for event in events:
                if not isinstance(event, RunEnded):
                    if told.state != TaskState.TASK_STATE_WORKING:
                        told = types.TaskStatus(state=TaskState.TASK_STATE_WORKING)
                        told.timestamp.FromMicroseconds(round(event.time * 1e6))
                        yield types.TaskStatusUpdateEvent(task_id=task.id, context_id=task.context_id, status=told)
                    if self._has_drafts and draft.follow(event):
                        piece = _answer(text_part(draft.pieces[-1] if draft.pieces else ""))
                        yield _change(task, piece, append=len(draft.pieces) > 1, is_last=False)
                elif (reading := await self.read()).seq == event.seq and reading.has_stopped:
                    if reading.is_over or not through_questions:
                        break
                    told = reading.task.status
                    yield _status_update(reading.task)
            else:  # A run that is set aside has no end in its journal.
                reading = await self.read()
        for artifact in reading.task.artifacts if reading.is_over else ():
            is_sent = artifact == _answer(text_part(draft.text)) and bool(draft.pieces)
            yield _change(task, _answer(text_part("")) if is_sent else artifact, append=is_sent, is_last=True)
        yield _status_update(reading.task)

    def _files(self, snapshot: RunSnapshot) -> Iterator[types.Artifact]:
        """A link to each file that the run wrote, other than tools' results."""
        latest = {event.name: event for event in snapshot.events if isinstance(event, FileChanged)}
        for name in sorted(name for name, change in latest.items() if not (change.deleted or name.startswith(RESULTS))):
            url = f"{self._api}/runs/{quote(self.run.id, safe='')}/files/{quote(name)}"
            part = types.Part(url=url, filename=name, media_type=media_type_of(name))
            yield types.Artifact(artifact_id=f"file:{name}", name=name, parts=[part])

    async def _history(self, task: types.Task, snapshot: RunSnapshot) -> list[types.Message]:
        """The first message, and each question with its answer."""
        ids = await reply_ids(self._service.manager.store, self._key) if snapshot.asked else {}
        history = []
        for event in snapshot.events:
            if isinstance(event, RunStarted):
                id = first_message_id(event.task) or task.id
                history.append(_message(task, id, types.Role.ROLE_USER, parts_of(event.task.text, event.task.media)))
            elif isinstance(event, QuestionAsked):
                history.append(_question(task, event.question))
            elif isinstance(event, QuestionAnswered) and (id := ids.get(event.question_id, "")):
                is_text = event.answer["action"] == "reply"
                part = text_part(event.answer["text"]) if is_text else _data_part(event.answer)
                history.append(_message(task, id, types.Role.ROLE_USER, [part]))
        return history


def _described(task: types.Task, view: dict[str, Any], question: Question | None) -> types.Task:
    task.status.state = state_of(view["status"], question is not None)
    shown = view | {"usage": {to_camel(name): amount for name, amount in view["usage"].items()}}
    task.metadata.update({f"covey.{field}": _plain(shown[field]) for field in ("status", "error", "usage", "pending")})
    if error := view["error"]:
        reason = _message(task, f"{task.id}-{error['code']}", types.Role.ROLE_AGENT, parts_of(error["message"]))
        task.status.message.CopyFrom(reason)
    elif question and task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED:
        task.status.message.CopyFrom(_question(task, question))
    return task


def _question(task: types.Task, question: Question) -> types.Message:
    hint = '\nAnswer "approve" or "reject".' if question.kind == "approval" else ""
    message = _message(task, f"{task.id}-{question.id}", types.Role.ROLE_AGENT, parts_of(question.prompt + hint))
    message.metadata.update({"covey.question": _plain(asdict(question))})
    return message


def _message(task: types.Task, id: str, role: types.Role, parts: list[types.Part]) -> types.Message:
    return types.Message(message_id=id, task_id=task.id, context_id=task.context_id, role=role, parts=parts)


def _answer(part: types.Part) -> types.Artifact:
    return types.Artifact(artifact_id=ANSWER, name=ANSWER, parts=[part])


def _change(task: types.Task, artifact: types.Artifact, *, append: bool, is_last: bool) -> Update:
    return types.TaskArtifactUpdateEvent(
        task_id=task.id, context_id=task.context_id, artifact=artifact, append=append, last_chunk=is_last
    )


def _status_update(task: types.Task) -> Update:
    return types.TaskStatusUpdateEvent(
        task_id=task.id, context_id=task.context_id, status=task.status, metadata=task.metadata
    )


def _data_part(value: Any) -> types.Part:
    return new_data_part(_plain(value), "application/json")


def _plain(value: Any) -> Any:
    return json.loads(to_json(value))
