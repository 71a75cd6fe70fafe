"""What a node knows about its link to a store: the store's clock, its outages, and its notifications."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from time import time

POLL = 0.2
"""The longest wait, in seconds, between checks of the store for what other processes have done."""
SLOW_POLL = 2.0
"""The same while the store sends notifications, so that polling is only the net for those that are lost."""
STALL = 2.5
"""Seconds after which a slow answer from the store counts as an outage."""
DUE = "due"
"""The topic for runs that have fallen due, or soon will. That for new signals is the `tag` of their run's owner."""
MAIL = "mail"
"""The topic for stored messages that can be taken."""

is_renewal: ContextVar[bool] = ContextVar("is_renewal", default=False)
"""True while a lease is being renewed. A store lets no other work queue in front of such a write."""


class StoreLink:
    """A store with nothing to report can use it as it is. Only `notify` has to be called on the event loop."""

    def __init__(self, listen: Callable[[], None] = lambda: None) -> None:
        self.back_at = 0.0
        """When the store last came back from an outage, on its own clock."""
        self.is_listening = False
        self.on_wait: Callable[[float], None] | None = None
        """Is told how many seconds each read or write took, its time in the queue included."""
        self.queued = 0
        """Reads and writes that have been asked for and not yet answered."""
        self.committed: deque[str] = deque()
        """Topics that a database's thread has news on, for the event loop to `notify`."""
        self._listen, self._offset = listen, 0.0
        self._topics: dict[str, asyncio.Event] = {}

    def now(self) -> float:
        """The Unix time on the store's clock, which all nodes share."""
        return time() + self._offset

    def compare_clocks(self, asked: float, reading: float) -> None:
        """Take in a `reading` of the store's clock, which this node `asked` for at that time on its own."""
        if (answered := time()) - asked < 0.5:
            offset = reading - (asked + answered) / 2
            self._offset = offset if abs(offset) > 0.5 else 0.0  # A smaller one may be an error of the reading.

    def note_outage(self) -> None:
        self.back_at = self.now()

    async def wait(self, topic: str, at_most: float = SLOW_POLL) -> None:
        """Wait until there may be news on `topic` since the last such wait. One task at a time may wait for a topic."""
        if (news := self._topics.get(topic)) is None:
            news = self._topics[topic] = asyncio.Event()
            self._listen()
        with suppress(TimeoutError):
            async with asyncio.timeout(min(at_most, SLOW_POLL if self.is_listening else POLL)):
                await news.wait()
        news.clear()

    def notify(self, topic: str | None = None) -> None:
        """Wake whoever waits for `topic`, or with None everybody."""
        for name, news in self._topics.items():
            if topic in (None, name):
                news.set()
