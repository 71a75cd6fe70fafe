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
        self._seconds = seconds
        self._due: set[Writer] = set()
        self._is_set = False
        self.discard = self._due.discard

    def add(self, writer: Writer) -> None:
        self._due.add(writer)
        if not self._is_set:
            self._is_set = True
            asyncio.get_running_loop().call_later(self._seconds, self._ring)

    def _ring(self) -> None:
        self._is_set = False
        if self._due:  # The newest have only just come, so the tasks that are ready get their chance to discard them.
            asyncio.get_running_loop().call_soon(self._remind, tuple(self._due))

    def _remind(self, writers: tuple[Writer, ...]) -> None:
        for writer in writers:
            if writer in self._due:
                self._due.remove(writer)
                writer.write()
