"""A cache of what was used lately, within a total size."""

from collections import OrderedDict
from collections.abc import Hashable
from time import monotonic
from typing import Generic, TypeVar

T = TypeVar("T")

_LARGEST, _MOST, _LONGEST = 128_000_000, 10_000, 600.0
"""Bytes, entries and seconds. The latest entry is kept whatever its size."""


class Recent(Generic[T]):
    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, tuple[T, int, float]] = OrderedDict()
        self._size = 0

    def get(self, key: Hashable) -> T | None:
        return entry[0] if (entry := self._entries.get(key)) else None

    def put(self, key: Hashable, value: T, size: int) -> None:
        self.discard(key)
        self._entries[key] = value, size, (now := monotonic())
        self._size += size
        while len(self._entries) > 1:
            oldest, (_, _, used) = next(iter(self._entries.items()))
            if self._size <= _LARGEST and len(self._entries) <= _MOST and now < used + _LONGEST:
                return
            self.discard(oldest)

    def discard(self, key: Hashable) -> None:
        if entry := self._entries.pop(key, None):
            self._size -= entry[1]
