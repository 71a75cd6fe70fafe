"""What a run's events add up to."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from covey.agents.core._background_events import BackgroundStarted
from covey.agents.core._budget import Budget, read_budget
from covey.agents.core._context_events import apply_update, joined_context
from covey.agents.core._events import (
    ContextUpdated,
    ConversationJoined,
    Interjected,
    ModelFinished,
    QuestionAsked,
    Replied,
    RunEnded,
    RunResumed,
    RunStarted,
    ToolFinished,
)
from covey.agents.core._messages import Message
from covey.agents.core._stored_files import FileChanged
from covey.runtime._events import Event, StepFinished
from covey.runtime.runs._path import BACKGROUND, StepPath


@dataclass(slots=True)
class RunSnapshot:
    """`messages` are the run's own, as of its last end: they leave out those of its conversation's earlier runs."""

    events: Sequence[Event]
    started: RunStarted
    context: Any
    messages: list[Message]
    asked: dict[str, QuestionAsked]
    joined: ConversationJoined | None = None
    turn: ConversationJoined | None = None
    """The start of its latest turn in the conversation. None if it has stepped aside, and been resumed since."""
    told: list[Message] | None = None
    """Its messages at the end of the turn before that one."""
    seconds: float = 0.0
    notes_taken: int = 0
    has_signals: bool = False
    """Whether it has taken a person's message, or has a background task, to which its agent may send some."""
    changed_files: set[str] = field(default_factory=set)
    """The names of those that it has changed in its latest turn in the conversation."""
    untrusted: bool = False
    failures: int = 0
    losses: int = 0
    """How many owners it has lost since it last finished a step or came to an end."""

    @property
    def ended(self) -> RunEnded | None:
        """How it ended, unless it has been resumed since."""
        return last if isinstance(last := self.events[-1], RunEnded) else None

    @property
    def budget(self) -> Budget:
        return read_budget(next(e.budget for e in reversed(self.events) if isinstance(e, RunStarted | RunResumed)))


def read_snapshot(events: Sequence[Event]) -> RunSnapshot:
    started = events[0]
    assert isinstance(started, RunStarted)
    snapshot = RunSnapshot(events, started, started.context, [*started.history, started.task], {})
    since, is_aside = started.time, False
    for event in events[1:]:
        if is_aside:
            snapshot.turn, snapshot.told, is_aside = None, snapshot.messages[:], False
        if isinstance(event, ContextUpdated):
            snapshot.context = apply_update(snapshot.context, event)
        elif isinstance(event, ToolFinished):
            snapshot.untrusted |= event.untrusted
        elif isinstance(event, ModelFinished):
            snapshot.untrusted |= event.message.untrusted
        elif isinstance(event, Interjected):
            snapshot.notes_taken += event.count
            snapshot.has_signals |= event.count > 0
        elif isinstance(event, BackgroundStarted):
            snapshot.has_signals = True
        elif isinstance(event, FileChanged):
            snapshot.changed_files.add(event.name)
        elif isinstance(event, QuestionAsked):
            snapshot.asked[event.question.id] = event
        elif isinstance(event, ConversationJoined):
            snapshot.joined, snapshot.turn, since = snapshot.joined or event, event, event.time
            snapshot.untrusted |= event.untrusted
            snapshot.context, snapshot.changed_files = joined_context(event, snapshot.context), set()
        elif isinstance(event, RunResumed | RunEnded):
            snapshot.seconds, since = event.seconds, event.time
        if isinstance(event, RunResumed):
            snapshot.losses += event.after_loss
        elif isinstance(event, StepFinished | RunEnded):
            snapshot.losses = 0
        if isinstance(event, RunEnded):
            snapshot.failures += event.error is not None
            is_aside = started.steps_aside and snapshot.turn is not None
            snapshot.messages[event.kept :] = [_message(events, entry) for entry in event.transcript]
    snapshot.seconds += max(0.0, events[-1].time - since)
    return snapshot


def ran_a_workflow(events: Sequence[Event]) -> bool:
    """Whether a workflow has had a turn, other than by a tool, so that the team's acting again would repeat it."""
    replies = (event for event in events if isinstance(event, Replied) and event.is_workflow)
    return any(not any(map(_is_by_a_tool, StepPath.parse(reply.path)[1:])) for reply in replies)


def _is_by_a_tool(segment: str) -> bool:
    return segment == "tool" or segment.startswith(BACKGROUND)


def abridge(messages: Sequence[Message], events: Sequence[Event]) -> list[int | Message]:
    """`messages`, with the `seq` of its event in place of each one that the journal already has."""
    held = [(event.message, event.seq) for event in events if isinstance(event, _HOLDERS) and event.message]
    same = {id(message): seq for message, seq in held}
    alike = {(message.text, message.call_id, len(message.calls)): (message, seq) for message, seq in held}

    def entry(message: Message) -> int | Message:
        found = alike.get((message.text, message.call_id, len(message.calls)))
        return found[1] if found and found[0] == message else message

    return [same.get(id(message)) or entry(message) for message in messages]


_HOLDERS = (ModelFinished, ToolFinished, Replied)


def _message(events: Sequence[Event], entry: int | Message) -> Message:
    if isinstance(entry, Message):
        return entry
    event = events[entry - 1]
    assert isinstance(event, _HOLDERS) and event.message
    return event.message
