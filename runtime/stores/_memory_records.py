"""`RecordStore` in memory."""

from bisect import bisect_left, bisect_right, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, takewhile
from time import time
from typing import Any, TypeVar

from covey.runtime._packing import unpack
from covey.runtime.stores._documents import BlobChange, edit_documents

T = TypeVar("T")


class MemoryRecords:
    """Documents are kept serialised, so a reader gets a copy, and data that a database would refuse is refused here."""

    def __init__(self) -> None:
        self._spaces: dict[str, dict[str, bytes]] = defaultdict(dict)
        self._sorted: dict[str, list[str]] = defaultdict(list)
        self._blobs: dict[bytes, bytes] = {}
        self._holders = Counter[bytes]()

    async def get(self, space: str, key: str) -> Any:
        data = self._spaces[space].get(key)
        return None if data is None else unpack(data, self._blobs.__getitem__)

    async def scan(self, space: str, prefix: str = "", *, after: str | None = None) -> list[tuple[str, Any]]:
        return [(key, await self.get(space, key)) for key in self._in_range(space, prefix, after)]

    async def keys(
        self, space: str, prefix: str = "", *, after: str | None = None, suffix: str = "", limit: int | None = None
    ) -> list[str]:
        return list(islice((key for key in self._in_range(space, prefix, after) if key.endswith(suffix)), limit))

    async def change(self, space: str, keys: Sequence[str], edit: Callable[[dict[str, Any], float], T]) -> T:
        stored, in_order = self._spaces[space], self._sorted[space]
        result, changes, blobs = edit_documents(space, keys, stored, edit, time())
        for change in blobs.values():
            self._count(change)
        for key, data in changes.items():
            if data is None:
                del stored[key], in_order[bisect_left(in_order, key)]
                continue
            if key not in stored:
                insort(in_order, key)
            stored[key] = data
        return result

    def _count(self, change: BlobChange) -> None:
        for digest, blob in change.added.items():
            self._blobs.setdefault(digest, blob)
            self._holders[digest] += 1
        for digest in change.dropped:
            self._holders[digest] -= 1
            if not self._holders[digest]:
                del self._holders[digest], self._blobs[digest]

    def _in_range(self, space: str, prefix: str, after: str | None) -> Iterator[str]:
        keys = self._sorted[space]
        first = max(bisect_left(keys, prefix), 0 if after is None else bisect_right(keys, after))
        return takewhile(lambda key: key.startswith(prefix), map(keys.__getitem__, range(first, len(keys))))
