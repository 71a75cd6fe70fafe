"""Progress events that a user's function adds to its run's stream."""

from collections import Counter
from collections.abc import Awaitable, Generator
from typing import Any

from covey.agents.core._events import Progress
from covey.agents.core._values import checked_payload
from covey.agents.engine._calls import Calls, checked_name, is_on_the_loop
from covey.runtime.runs._path import slug


class Emitter:
    """Counts the events of each name and task, and leaves out those that an earlier execution has recorded."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._counts: Counter[str] = Counter()

    def emit(self, name: str, data: Any) -> Awaitable[None]:
        event = Progress(name=checked_name(name, "progress event's name"), data=checked_payload(data, "Progress data"))
        if is_on_the_loop():
            self._record(event, self._calls.replayer.tasks.label().rpartition(".")[0])
        else:
            self._calls.turn.run.runtime.system.loop.call_soon_threadsafe(self._record, event, "")
        return NoWait()

    def _record(self, event: Progress, branch: str) -> None:
        calls, name = self._calls, f"{slug(event.name)}/{branch}".removesuffix("/")
        key = f"{calls.key}/emit/{name}/{self._counts[name]}"
        self._counts[name] += 1
        if calls.is_open and not (
            calls.ending or calls.replayer.log.is_replaying or calls.turn.recorded(key, Progress)
        ):
            calls.replayer.log.write()  # A replay must come here by the same way.
            calls.turn.finish(key, event)


class NoWait:
    """The result of a call that has already had its effect, and so may be awaited or not."""

    def __await__(self) -> Generator[Any, None, None]:
        yield from ()
