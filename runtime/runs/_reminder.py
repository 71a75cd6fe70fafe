"""One timer for many journals."""

import asyncio
from typing import Protocol


class Writer(Protocol):
    def write(self) -> None: ...


class Reminder:
    """Has each writer that is added `write` within about `seconds`, unless it is discarded first.

    Nearly all are, and a timer each would then cost more than the write.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._due: set[Writer] = set()
        self._timer: asyncio.Handle | None = None

    def add(self, writer: Writer) -> None:
        self._due.add(writer)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self.seconds, self._ring)

    def discard(self, writer: Writer) -> None:
        self._due.discard(writer)
        if not self._due and self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _ring(self) -> None:
        # The newest have only just been added, so the tasks that are ready get their chance to discard them first.
        self._timer = None
        asyncio.get_running_loop().call_soon(self._remind, tuple(self._due))

    def _remind(self, writers: tuple[Writer, ...]) -> None:
        for writer in writers:
            if writer in self._due:
                writer.write()
