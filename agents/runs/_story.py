"""What a run's events add up to."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from covey.agents._budget import Budget, read_budget
from covey.agents._events import (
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
    apply_update,
)
from covey.agents._messages import Message
from covey.runtime._events import Event


@dataclass(slots=True)
class Story:
    """`messages` are the run's own, as of its last end: they leave out those of its conversation's earlier runs."""

    events: Sequence[Event]
    started: RunStarted
    context: Any
    messages: list[Message]
    asked: dict[str, QuestionAsked]
    joined: ConversationJoined | None = None
    seconds: float = 0.0
    notes_taken: int = 0
    untrusted: bool = False

    @property
    def ended(self) -> RunEnded | None:
        """How it ended, unless it has been resumed since."""
        return last if isinstance(last := self.events[-1], RunEnded) else None

    @property
    def budget(self) -> Budget:
        return read_budget(next(e.budget for e in reversed(self.events) if isinstance(e, RunStarted | RunResumed)))


def read_story(events: Sequence[Event]) -> Story:
    started = events[0]
    assert isinstance(started, RunStarted)
    story = Story(events, started, started.context, [*started.history, started.task], {})
    since = started.time
    for event in events[1:]:
        if isinstance(event, ContextUpdated):
            story.context = apply_update(story.context, event)
        elif isinstance(event, ToolFinished):
            story.untrusted |= event.untrusted
        elif isinstance(event, Interjected):
            story.notes_taken += event.count
        elif isinstance(event, QuestionAsked):
            story.asked[event.question.id] = event
        elif isinstance(event, ConversationJoined):
            story.joined, since = event, event.time
            story.context = story.context if event.context is None else event.context
        elif isinstance(event, RunResumed):
            story.seconds, since = event.seconds, event.time
        elif isinstance(event, RunEnded):
            story.seconds, since = event.seconds, event.time
            story.messages[event.kept :] = [_message(events, entry) for entry in event.transcript]
    story.seconds += max(0.0, events[-1].time - since)
    return story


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
