"""The clock of one execution of a user's function, and how it relates to the times in the function's log."""

import asyncio

from covey.agents.core._checkpoints import Entry
from covey.agents.engine._call_log import CallLog


class Pace:
    """A replay returns results as fast as it can, so a timer in one task starts earlier than it did beside another's.

    If that makes it run out, the function is replayed `in_real_time`: while it has several tasks, each result comes
    as late as it first did.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, log: CallLog, in_real_time: bool) -> None:
        self._loop, self._log, self._in_real_time = loop, log, in_real_time
        self._began = self._origin = loop.time()
        self.last_at = 0.0
        """The logged time of the last entry that was followed."""
        self.replay_seconds = 0.0

    @property
    def elapsed(self) -> float:
        return round(self._loop.time() - self._began, 3)

    def time_to(self, entry: Entry) -> float:
        """Seconds for which the result in `entry` should still be held."""
        return round(self._origin + entry.at - self._loop.time(), 3) if self._in_real_time else 0

    def move_past(self, entry: Entry, *, is_alone: bool) -> None:
        self._log.position += 1
        self.replay_seconds = self.elapsed
        if entry.at:  # Reads have no time.
            if is_alone or entry.at < self.last_at:  # The times of each execution start from zero.
                self._origin = self._loop.time() - entry.at
            self.last_at = entry.at
