"""The files that a conversation's runs hand on to each other.

Each has a record of its latest content, and one of the content that each run left it with. A journal holds only what
its own run wrote, and reads the rest from here, as it does the earlier messages.
"""

from collections.abc import Collection, Mapping
from typing import Any

from covey.agents.core._file_names import is_state
from covey.agents.core._stored_files import StoredFile
from covey.runtime._packing import apart_if_large
from covey.runtime._run_record import tag
from covey.runtime._store import RecordStore


class ConversationFiles:
    """A run is known by the number of its `part` of the conversation. A deleted file's content is None."""

    def __init__(self, records: RecordStore, space: str, conversation_key: str) -> None:
        self._records, self._space = records, space
        self._latest, self._earlier = f"{conversation_key}#file/", f"{conversation_key}#file-after/"

    async def before(self, part: int) -> tuple[StoredFile, ...]:
        """The files as the runs before that one left them."""
        rows = [row for _, row in await self._records.scan(self._space, self._latest)]
        if changed_since := [row["name"] for row in rows if row["part"] >= part]:
            versions = map(_file_and_part, await self._records.keys(self._space, self._earlier))
            last = {file: number for file, number in versions if number < part}
            keys = [self._key(name, last[_id(name)]) for name in changed_since if _id(name) in last]
            rows = [row for row in rows if row["part"] < part]
            rows += filter(None, [await self._records.get(self._space, key) for key in keys])
        return tuple(StoredFile(row["name"], row["data"]) for row in rows if row["data"] is not None)

    def records_for(self, changed: Mapping[str, bytes | None], part: int) -> dict[str, Any]:
        records = {}
        for name, data in changed.items():
            row = {"name": name, "data": apart_if_large(data, StoredFile.apart_from), "part": part}
            records[self._latest + _id(name)] = records[self._key(name, part)] = row
        return records

    async def keys_to_erase(self, parts: Collection[int]) -> list[str]:
        """Those of what these runs wrote, of files that they changed last, and of middleware's state."""
        rows = await self._records.scan(self._space, self._latest)
        whole = {_id(row["name"]) for _, row in rows if row["part"] in parts or is_state(row["name"])}
        earlier = {key: _file_and_part(key) for key in await self._records.keys(self._space, self._earlier)}
        return [
            *(self._latest + file for file in whole),
            *(key for key, (file, part) in earlier.items() if file in whole or part in parts),
        ]

    def _key(self, name: str, part: int) -> str:
        return f"{self._earlier}{_id(name)}/{part:09}"


def _id(name: str) -> str:
    return tag(name)[:24]


def _file_and_part(key: str) -> tuple[str, int]:
    _, file, part = key.rsplit("/", 2)
    return file, int(part)
