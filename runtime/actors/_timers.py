"""Messages that an actor sends itself later."""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING

from covey.runtime._errors import DefinitionError
from covey.runtime.actors._envelope import Envelope

if TYPE_CHECKING:
    from covey.runtime.actors._cell import Cell


class Timer:
    """A message that `Actor.after` or `Actor.every` is yet to send.

    It lives in memory, and keeps a hosted actor from being put away.
    """

    def __init__(self, cell: Cell, seconds: float, message: object, *, repeat: bool) -> None:
        if not 0 <= seconds < inf or (repeat and not seconds):
            raise DefinitionError(f"A timer needs a positive number of seconds, not {seconds!r}.")
        self._cell, self._seconds, self._message, self._repeat = cell, seconds, message, repeat
        self._last: Envelope | None = None
        self._handle = cell.system.loop.call_later(seconds, self._fire)
        cell.own().timers.add(self)

    def cancel(self) -> None:
        """Send no more. A message that is already in the mailbox is still handled."""
        self._handle.cancel()
        self._cell.own().timers.discard(self)

    def _fire(self) -> None:
        cell = self._cell
        if cell.closed or cell.system.closing:
            self.cancel()
            return
        if self._repeat:
            self._handle = cell.system.loop.call_later(self._seconds, self._fire)
        else:
            self.cancel()
        if self._last is None or self._last.finished:
            self._last = Envelope(self._message, cell.ref)
            cell.post(self._last)
