"""The messages that agents have sent to their background tasks, and which of them are unread."""

from collections.abc import Sequence

from covey.agents.core._background_events import BackgroundStarted, Steered
from covey.agents.core._events import Interjected
from covey.agents.core._messages import Message
from covey.runtime._events import Event
from covey.runtime.runs._path import StepPath


class Steering:
    def __init__(self, events: Sequence[Event]) -> None:
        """`events` may grow."""
        self._events, self._read = events, 0
        self._unread: dict[str, list[Message]] = {}

    def unread(self, path: str) -> list[Message] | None:
        """Those for the task that the step at `path` is in. None if it is in none, and so on the run's main line."""
        for event in self._events[self._read :]:
            if isinstance(event, BackgroundStarted):
                self._unread[str(StepPath.parse(event.path).parent)] = []
            elif isinstance(event, Steered):
                self._unread[event.to].append(Message("user", event.text))
            elif isinstance(event, Interjected) and (unread := self._of_innermost_task(event.path)):
                del unread[: len(event.messages)]
        self._read = len(self._events)
        return self._of_innermost_task(path)

    def _of_innermost_task(self, path: str) -> list[Message] | None:
        enclosing = map(str, reversed(StepPath.parse(path).prefixes()))
        return next((self._unread[task] for task in enclosing if task in self._unread), None)
