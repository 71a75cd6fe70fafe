"""The clock of one execution of a user's function, and how it relates to the times in the function's log."""

import asyncio
from itertools import islice

from covey.agents.core._checkpoints import Entry
from covey.agents.engine._call_log import CallLog

NEVER = 1000
"""A number of restarts after which there are no more."""
_BEFORE_A_CANCEL = 10.0
"""The seconds before a cancellation in which results are replayed in real time."""


class OutOfStep(BaseException):
    """A timer of the function's own seems to have run out at another place than before, so the replay starts again."""


class Pace:
    """A replay returns results as fast as it can, so a timer in one task starts earlier than it did beside another's.

    A process that stalls, or a worker that is slow, can upset a timer too. After any of these `restarts`, the replay is
    in real time: while the function has several tasks, each result comes as late as it first did. From the second, so
    do those shortly before a cancellation, since the time between two nested timeouts decides which of them fires.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, log: CallLog, restarts: int) -> None:
        self._loop, self._log, self._restarts = loop, log, restarts
        self._began = self._origin = loop.time()
        self.last_at = 0.0
        """The logged time of the last entry that was followed."""
        self.replay_seconds = 0.0
        self.follows_a_cancel = False

    @property
    def elapsed(self) -> float:
        return round(self._loop.time() - self._began, 3)

    def may_restart(self, *, is_slow: bool) -> bool:
        """A member that `is_slow` to give its recorded result may be on a node that is out of reach for a while."""
        return self._restarts < (20 if is_slow else 2)

    def precedes_a_cancel(self, entry: Entry) -> bool:
        """Whether `entry` is to come in real time even if the function has only one task."""
        later = islice(self._log.past, self._log.position, None) if 1 < self._restarts < NEVER else ()
        cancel = next((each for each in later if each.what == "cancel"), None)
        return cancel is not None and 0 <= cancel.at - entry.at <= _BEFORE_A_CANCEL

    def time_to(self, entry: Entry) -> float:
        """Seconds for which the result in `entry` should still be held."""
        return round(self._origin + entry.at - self._loop.time(), 3) if 0 < self._restarts < NEVER else 0

    def move_past(self, entry: Entry, *, is_alone: bool) -> None:
        self._log.position += 1
        self.replay_seconds = self.elapsed
        if entry.what != "read":
            self.follows_a_cancel = entry.what == "cancel"
        if entry.at:  # Reads have no time.
            if is_alone or entry.at < self.last_at:  # The times of each execution start from zero.
                self._origin = self._loop.time() - entry.at
            self.last_at = entry.at
