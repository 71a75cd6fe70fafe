"""Finding a run's task, and what people have said since, in a member's view of the conversation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from covey.agents.core._messages import Message, mark_of

if TYPE_CHECKING:
    from covey.agents.engine._turn import Turn


def task_messages(turn: Turn) -> list[Message]:
    messages = turn.history[task_at(turn) :]
    return [*messages[:1], *(message for message in messages[1:] if is_from_a_person(turn, message))]


def is_from_a_person(turn: Turn, message: Message) -> bool:
    """A speaker hears other agents as users too, under their names."""
    return message.role == "user" and (not message.name or message.name in turn.run.people)


def task_at(turn: Turn) -> int:
    """The place of the run's task. A member that was not shown it has the last user's message that it was given."""
    history, latest = turn.history, None
    for at in reversed(range(min(len(turn.request.history), len(history)))):
        if (message := history[at]).role == "user":
            if mark_of(message) == turn.run.task_mark:
                return at
            latest = at if latest is None else latest
    return len(history) if latest is None else latest
