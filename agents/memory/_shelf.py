"""One owner's part of a memory."""

import hashlib
import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from covey.agents.memory._entry import MAX_ID, MAX_TEXT, Entry, Hit, UnknownEntry, storable
from covey.agents.memory._index import BATCH, Index


class Shelf:
    """The entries of one owner in one scope. Nothing done here can read or change another shelf."""

    def __init__(self, index: Index) -> None:
        self._index, self._table = index, index.table

    async def add(self, text: str, *, id: str = "", metadata: Mapping[str, Any] | None = None) -> Entry:
        """Store a text, in place of any entry with this id. Without an id, the same text is stored only once."""
        [entry] = await self.add_many([Entry(text, id, metadata or {})])
        return entry

    async def add_many(self, entries: Iterable[Entry | str]) -> list[Entry]:
        """Store many at once. All are checked first, and after a failure it is safe to add them all again."""
        if isinstance(entries, str):
            raise TypeError("add_many() takes a list of texts or entries. For one text, call add().")
        checked = [_checked(Entry(entry) if isinstance(entry, str) else entry) for entry in entries]
        checked = [entry if entry.id else replace(entry, id=await self._id_for(entry.text)) for entry in checked]
        for start in range(0, len(checked), BATCH):
            await self._table.put(await self._index.embed(checked[start : start + BATCH]))
        return checked

    async def search(self, query: str, *, limit: int = 5, min_similarity: float | None = None) -> list[Hit]:
        """The entries that best match by keywords and meaning together, best first. The query is plain text."""
        hits, _ = await self._index.search(query, limit)
        return [hit for hit in hits if min_similarity is None or hit.similarity >= min_similarity][:limit]

    async def correct(self, id: str, text: str, *, metadata: Mapping[str, Any] | None = None) -> Entry:
        """Replace an entry's text, and its metadata if given. Raises `UnknownEntry` if there is none."""
        if old := await self.get(id):
            entry = _checked(Entry(text, old.id, old.metadata if metadata is None else metadata))
            [embedded] = await self._index.embed([entry])
            if await self._table.update(embedded):
                return entry
        raise UnknownEntry(f'"{self._index.name}" has no entry {id!r} here. Search for the entry to get its id.')

    async def forget(self, id: str) -> bool:
        """Delete an entry, and say whether there was one."""
        return await self._table.delete(storable(id))

    async def clear(self) -> int:
        """Delete every entry, and say how many there were."""
        return await self._table.clear()

    async def get(self, id: str) -> Entry | None:
        """The entry with this id, or None."""
        return await self._table.get(storable(id))

    async def entries(self, *, limit: int = 100, offset: int = 0) -> list[Entry]:
        """A page of entries, the last added first."""
        if limit < 0 or offset < 0:
            raise ValueError(f"limit and offset cannot be negative, but are {limit} and {offset}.")
        return await self._table.newest(limit, offset)

    async def count(self) -> int:
        """The number of entries."""
        return await self._table.count()

    async def _id_for(self, text: str) -> str:
        """A hash of the text, hashed again for as long as it is the id of an entry that now has another text."""
        id = text
        while True:
            id = hashlib.sha256(id.encode()).hexdigest()[:16]
            taken = await self._table.get(id)
            if taken is None or taken.text == text:
                return id


def _checked(entry: Entry) -> Entry:
    if not isinstance(entry.text, str) or not isinstance(entry.id, str):
        raise TypeError(f"An entry's text and id are strings, not {entry.text!r:.40} and {entry.id!r:.40}.")
    if not entry.text.strip():
        raise ValueError("An entry needs some text, and this one is blank.")
    try:
        metadata = json.dumps(dict(entry.metadata), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"An entry's metadata must be JSON data: {error}.") from error
    for part, size, most in (
        ("text", len(entry.text), MAX_TEXT),
        ("metadata", len(metadata), MAX_TEXT),
        ("id", len(entry.id), MAX_ID),
    ):
        if size > most:
            raise ValueError(f"An entry's {part} can have {most:,} characters, and this one has {size:,}. Shorten it.")
    return Entry(storable(entry.text), storable(entry.id), json.loads(metadata), time.time())
