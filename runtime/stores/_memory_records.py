"""`RecordStore` in memory."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, takewhile
from time import time
from typing import Any, TypeVar

from covey.runtime._packing import unpack
from covey.runtime.stores._documents import edit_documents

T = TypeVar("T")


class MemoryRecords:
    """Documents are kept serialised, so a reader gets a copy, and data that a database would refuse is refused here."""

    def __init__(self) -> None:
        self._spaces: dict[str, dict[str, bytes]] = defaultdict(dict)
        self._sorted: dict[str, list[str]] = defaultdict(list)

    async def get(self, space: str, key: str) -> Any:
        data = self._spaces[space].get(key)
        return None if data is None else unpack(data)

    async def scan(self, space: str, prefix: str = "", *, after: str | None = None) -> list[tuple[str, Any]]:
        return [(key, unpack(self._spaces[space][key])) for key in self._in_range(space, prefix, after)]

    async def keys(
        self, space: str, prefix: str = "", *, after: str | None = None, suffix: str = "", limit: int | None = None
    ) -> list[str]:
        return list(islice((key for key in self._in_range(space, prefix, after) if key.endswith(suffix)), limit))

    async def change(self, space: str, keys: Sequence[str], edit: Callable[[dict[str, Any], float], T]) -> T:
        stored, in_order = self._spaces[space], self._sorted[space]
        result, changes = edit_documents(space, keys, stored, edit, time())
        for key, data in changes.items():
            if data is None:
                del stored[key], in_order[bisect_left(in_order, key)]
                continue
            if key not in stored:
                insort(in_order, key)
            stored[key] = data
        return result

    def _in_range(self, space: str, prefix: str, after: str | None) -> Iterator[str]:
        keys = self._sorted[space]
        first = max(bisect_left(keys, prefix), 0 if after is None else bisect_right(keys, after))
        return takewhile(lambda key: key.startswith(prefix), map(keys.__getitem__, range(first, len(keys))))
