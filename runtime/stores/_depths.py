"""Keeping backlogs to their limits without counting one at every write."""

from collections.abc import Callable, Hashable
from time import monotonic

_TRUSTED = 1.0
"""Seconds for which a count is used. Other nodes can take a backlog past its limit by what they add in that time."""


class Depths:
    """The sizes of backlogs as they were last counted, plus what this node has added since."""

    def __init__(self) -> None:
        self._known: dict[Hashable, int] = {}
        self._since = 0.0

    def room(self, backlog: Hashable, limit: int, wanted: int, count: Callable[[], int]) -> int:
        """How many more fit, up to `wanted`, which are then taken as added. Call it once for each transaction."""
        if monotonic() > self._since + _TRUSTED:
            self._known, self._since = {}, monotonic()
        if (depth := self._known.get(backlog)) is None or depth + wanted > limit:
            depth = count()
        room = min(wanted, max(0, limit - depth))
        self._known[backlog] = depth + room
        return room
