"""A run's events as those of AG-UI. What a caller may see of each is decided by `event_view`."""

import json
from collections import Counter, deque
from collections.abc import Sequence
from typing import Any

from ag_ui import core as ui

from covey.agents.core._background_events import BackgroundEnded
from covey.agents.core._context_events import apply_update, joined_context
from covey.agents.core._contexts import shown_context
from covey.agents.core._events import (
    ContextUpdated,
    ConversationJoined,
    Progress,
    QuestionAsked,
    ReasoningDelta,
    RunEnded,
    RunStarted,
    TextDelta,
    TextReset,
    ToolFinished,
    ToolStarted,
    TurnStarted,
)
from covey.agents.core._failures import TurnFailed
from covey.agents.core._questions import Question
from covey.runtime._events import Event, StepFailed, StepFinished
from covey.runtime.runs._path import AGAIN, StepPath
from covey.server._access import Caller
from covey.server._draft import Draft
from covey.server._views import event_view
from covey.server.ag_ui._ids import clients_id, id_in_run, run_of
from covey.server.ag_ui._interrupts import InterruptId, interrupt_for
from covey.server.ag_ui._messages import Events, Messages
from covey.server.ag_ui._subagents import Subagents


class Translator:
    """Takes all of a run's events in order. Ids come from steps' paths, so they are the same in every request."""

    def __init__(self, caller: Caller, known: Sequence[ui.Message]) -> None:
        """`known` are the messages that the client has."""
        self._caller, self._known, self._run_id, self._has_skipped = caller, known, "", False
        self._messages, self._subagents = Messages(known), Subagents(self._id_of, lambda path: path in self._calls)
        self._calls: set[StepPath] = set()
        self._resets: Counter[StepPath] = Counter()
        self._asked_at: dict[str, StepPath] = {}
        self._context: Any = None
        self._draft = Draft()

    @property
    def state(self) -> Any:
        return shown_context(self._context)

    def has_sent(self, message_id: str) -> bool:
        return message_id in self._messages

    def skip(self, event: Event) -> None:
        """Take in an event that the client was told in an earlier request."""
        deque(self._translate(event), maxlen=0)
        self._has_skipped = True

    def translate(self, event: Event) -> Events:
        if self._has_skipped:
            deque(self._subagents.suspend([]), maxlen=0)
            to_come = [each.id for each in self._known if each.id not in self._messages]  # if it is a repeated request
            self._messages, self._has_skipped = Messages(self._known), False
            yield from self._messages.take_back(*to_come)
            yield from self._whole_state()
        yield from self._translate(event)

    def _translate(self, event: Event) -> Events:
        path, view = StepPath.parse(event.path), event_view(event, self._caller)
        self._draft.follow(event)
        if isinstance(event, StepFinished | StepFailed):
            yield from self._messages.end(*self._reply_ids(path))
        if isinstance(event, TurnStarted):
            yield from self._subagents.begin(path, event.agent)
        elif isinstance(event, TurnFailed):
            yield from self._subagents.finish_below(path, event.error if view else "It failed.")
        elif isinstance(event, BackgroundEnded):
            yield from self._subagents.finish_below(path.parent)
        elif isinstance(event, RunStarted):
            yield from self._begin(event)
        elif view is not None:
            yield from self._subagents.announce(path)
            yield from self._shown(event, path, view)

    def finish(self, ended: RunEnded) -> Events:
        """What is left to tell of a run that has ended for good."""
        yield from self._messages.end_all()
        yield from self._subagents.finish_below(StepPath(), "The run was stopped." if ended.error else None)
        if isinstance(ended.output, str) and ended.output not in ("", self._draft.text):
            yield from self._messages.add_text(id := self._id_of("output"), ended.output, ended.agent, None)
            yield from self._messages.end(id)

    def interrupts(self, ended: RunEnded, questions: Sequence[Question]) -> list[ui.Interrupt]:
        interrupts = []
        for question in questions:
            path = self._asked_at[question.id]
            call = self._id_of(_call_asked_about(path)) if question.tool else None
            interrupts.append(interrupt_for(question, InterruptId(ended.run_id, ended.seq, question.id), call))
            interrupts[-1].subagent_run_id = self._subagents.around(path)
        return interrupts

    def suspend(self, interrupts: list[ui.Interrupt]) -> Events:
        yield from self._messages.end_all()
        yield from self._subagents.suspend(interrupts)

    def _begin(self, started: RunStarted) -> Events:
        """A client that follows a run may have some of it already, or may lack even its task."""
        self._run_id, self._context = started.run_id, started.context
        yield from self._messages.take_back(*(each.id for each in self._known if run_of(each.id) == started.run_id))
        if not any(each.id == clients_id(started.task) for each in self._known):
            yield from self._messages.add_task(self._id_of("task"), started.task.text)

    def _shown(self, event: Event, path: StepPath, view: dict[str, Any]) -> Events:
        match event:
            case TextDelta() if event.text:
                yield from self._text(event, path)
            case ReasoningDelta():
                yield from self._messages.add_reasoning(
                    self._reply_ids(path)[0], event.text, self._subagents.around(path)
                )
            case TextReset():
                yield from self._messages.take_back(*self._reply_ids(path))
                self._resets[path] += 1
            case QuestionAsked(question=question):
                self._asked_at[question.id] = path
                if question.tool:
                    yield from self._call(_call_asked_about(path), question.tool, question.arguments or {})
            case ToolStarted():
                yield from self._call(path, event.tool, view.get("arguments", {}))
            case ToolFinished():
                yield from self._call(path, event.tool, {})  # One that was refused has never started.
                yield from self._subagents.finish_below(path)
                text = event.result if "message" in view else ""
                yield from self._messages.add_result(
                    self._id_of(path), text, event.is_error, self._subagents.around(path)
                )
            case Progress():
                yield ui.CustomEvent(name=event.name, value=view["data"], subagent_run_id=self._subagents.around(path))
            case ConversationJoined():
                self._context = joined_context(event, self._context)
                yield from self._whole_state()
            case ContextUpdated():
                yield from self._state_change(event)

    def _text(self, delta: TextDelta, path: StepPath) -> Events:
        """What is meant for the user is the team's own answer, whichever member writes it."""
        reasoning, id = self._reply_ids(path)
        yield from self._messages.end(reasoning)
        yield from self._messages.add_text(
            id, delta.text, delta.agent, None if delta.for_user else self._subagents.around(path)
        )

    def _call(self, path: StepPath, tool: str, arguments: dict[str, Any]) -> Events:
        if path not in self._calls:
            self._calls.add(path)
            written = json.dumps(arguments, ensure_ascii=False, default=str)
            yield from self._messages.add_call(self._id_of(path), tool, written, self._subagents.around(path))

    def _whole_state(self) -> Events:
        if self._caller.trusted and self._context is not None:
            yield ui.StateSnapshotEvent(snapshot=self.state)

    def _state_change(self, update: ContextUpdated) -> Events:
        self._context = apply_update(self._context, update)
        patch: list[Any] = [{"op": "remove", "path": _pointer(name)} for name in update.removed]
        for name, value in shown_context(update.changed).items():
            patch.append({"op": "add", "path": _pointer(name), "value": value})
        yield ui.StateDeltaEvent(delta=patch)

    def _reply_ids(self, path: StepPath) -> tuple[str, str]:
        """Those of the reasoning and the text of the current attempt at a reply."""
        id = f"{self._id_of(path)}-{self._resets[path]}"
        return f"{id}-reasoning", id

    def _id_of(self, path: object) -> str:
        return id_in_run(self._run_id, path)


def _call_asked_about(question: StepPath) -> StepPath:
    """The path of a call, from that of a question on whether to make it, or to make it again."""
    at = max(at for at, segment in enumerate(question) if segment in ("approval", "interrupted"))
    call = StepPath(question[:at])
    return call.parent if call.name.startswith(AGAIN) else call


def _pointer(field: str) -> str:
    return "/" + field.replace("~", "~0").replace("/", "~1")
