"""The signals that a run has been sent for `ctx.wait_for`, and which wait has taken each."""

import heapq
from collections import defaultdict
from typing import Any

from covey.agents.core._events import SignalReceived, SignalRejected, WaitEnded
from covey.agents.core._questions import Wait
from covey.runtime._events import Event

SIGNAL_EVENTS = (SignalReceived, SignalRejected, WaitEnded)


class SignalQueues:
    """A queue for each name, in the order of the inbox. Each signal goes to one wait."""

    def __init__(self) -> None:
        self._queues: dict[str, list[tuple[int, str]]] = defaultdict(list)
        self._signals: dict[str, tuple[int, dict[str, Any]]] = {}
        self._taken: set[str] = set()
        self._by_wait: dict[str, str] = {}

    def add(self, id: str, signal: dict[str, Any]) -> None:
        self._signals[id] = len(self._signals), signal
        self._queue(id)

    def apply(self, event: Event) -> None:
        """Follow the journal. A wait that is cancelled gives back its signal, unless it rejected it."""
        if isinstance(event, SignalReceived):
            self._taken.add(event.id)
            self._by_wait[event.wait] = event.id
        elif isinstance(event, SignalRejected):
            self._by_wait = {wait: id for wait, id in self._by_wait.items() if id != event.id}
        elif isinstance(event, WaitEnded) and event.reason == "cancelled" and event.wait.id in self._by_wait:
            self._taken.discard(id := self._by_wait.pop(event.wait.id))
            self._queue(id)

    def next(self, wait: Wait) -> tuple[str, dict[str, Any]] | None:
        """The id and the data of the oldest free signal, if it was sent in time for `wait`."""
        queue = self._queues[wait.signal]
        while queue and queue[0][1] in self._taken:
            heapq.heappop(queue)
        if not queue:
            return None
        signal = self._signals[id := queue[0][1]][1]
        return (id, signal) if wait.until is None or signal["sent"] <= wait.until else None

    def _queue(self, id: str) -> None:
        if id in self._signals:
            number, signal = self._signals[id]
            heapq.heappush(self._queues[signal["name"]], (number, id))
