"""A remote task, as far as the updates that have arrived tell."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from a2a.types import Part, Role, StreamResponse, Task, TaskState, TaskStatus
from a2a.utils.constants import INTERRUPTED_TASK_STATES, TERMINAL_TASK_STATES

from covey.agents.a2a._parts import as_data, media_in, text_of
from covey.agents.core._messages import Media


@dataclass(slots=True)
class _Content:
    """Text parts are joined as they are, because a streamed text comes as one part for each piece."""

    text: str = ""
    media: tuple[Media, ...] = ()

    def add(self, parts: Sequence[Part]) -> "_Content":
        for part in parts:
            line = f"[The file {part.filename or part.media_type}]" if part.HasField("raw") else text_of(part)
            self.text += f"\n{line}" if self.text and line and not part.HasField("text") else line
        self.media += media_in(parts)
        return self


@dataclass(slots=True)
class RemoteTask:
    """`answered` is the `mark` of a question that has had its answer, which the task may go on showing for a while."""

    id: str = ""
    context_id: str = ""
    answered: str = ""
    status: TaskStatus = field(default_factory=TaskStatus)
    received: set[str] = field(default_factory=set)
    """The ids of the messages in its history."""
    _artifacts: dict[str, _Content] = field(default_factory=dict)
    _last_said: _Content = field(default_factory=_Content)

    def apply(self, update: StreamResponse) -> None:
        if update.HasField("task"):
            self.replace(update.task)
        elif update.HasField("message"):  # An agent may answer at once, and open no task.
            self.context_id = update.message.context_id or self.context_id
            self.status = TaskStatus(state=TaskState.TASK_STATE_COMPLETED, message=update.message)
        elif update.HasField("status_update"):
            self._name(update.status_update.task_id, update.status_update.context_id)
            self.status = update.status_update.status
        elif update.HasField("artifact_update"):
            change, id = update.artifact_update, update.artifact_update.artifact.artifact_id
            self._name(change.task_id, change.context_id)
            before = self._artifacts.get(id) if change.append else None
            self._artifacts[id] = (before or _Content()).add(change.artifact.parts)
        if self.status.message.parts:
            self._last_said = _Content().add(self.status.message.parts)

    def replace(self, task: Task) -> None:
        self._name(task.id, task.context_id)
        self.status, self.received = task.status, {message.message_id for message in task.history}
        self._artifacts = {artifact.artifact_id: _Content().add(artifact.parts) for artifact in task.artifacts}
        if task.history and task.history[-1].role == Role.ROLE_AGENT:
            self._last_said = _Content().add(task.history[-1].parts)

    def _name(self, id: str, context_id: str) -> None:
        self.id, self.context_id = self.id or id, context_id or self.context_id

    @property
    def state(self) -> str:
        """Such as "completed" or "input_required"."""
        return str(TaskState.Name(self.status.state)).removeprefix("TASK_STATE_").lower()

    @property
    def is_over(self) -> bool:
        return self.status.state in TERMINAL_TASK_STATES

    @property
    def is_interrupted(self) -> bool:
        return self.status.state in INTERRUPTED_TASK_STATES

    @property
    def has_stopped(self) -> bool:
        """Whether it is over, or waits for something that it has not been given yet."""
        return self.is_over or (self.is_interrupted and not (self.answered and self.mark == self.answered))

    @property
    def mark(self) -> str:
        """What tells this status from a later one with the same state. Empty if the agent gives nothing that does."""
        status = self.status
        return status.message.message_id or (status.timestamp.ToJsonString() if status.HasField("timestamp") else "")

    @property
    def draft(self) -> str:
        """The text of its artifacts so far."""
        return "\n\n".join(content.text for content in self._artifacts.values() if content.text)

    @property
    def remark(self) -> str:
        """The text that came with its status: progress, a question, or the reason for a failure."""
        return _Content().add(self.status.message.parts).text

    @property
    def answer(self) -> tuple[str, tuple[Media, ...]]:
        """Its artifacts, or else the last thing that it said."""
        if draft := self.draft:
            return draft, tuple(media for content in self._artifacts.values() for media in content.media)
        said = _Content().add(self.status.message.parts) if self.status.message.parts else self._last_said
        return said.text, said.media

    @property
    def question(self) -> Any:
        """What it asks, in full, if the agent is a Covey team. Nothing has validated it."""
        return as_data(self.status.message.metadata).get("covey.question")
