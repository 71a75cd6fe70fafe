"""The files that a conversation's runs hand on to each other. Each is a record of the conversation."""

from collections.abc import Collection, Mapping
from typing import Any

from covey.agents.core._file_names import is_state
from covey.agents.core._stored_files import StoredFile
from covey.runtime._packing import apart_if_large
from covey.runtime._run_record import tag
from covey.runtime._store import RecordStore


class ConversationFiles:
    """A run stores only the files that it changed, so one that has stepped aside undoes no other's work."""

    def __init__(self, records: RecordStore, space: str, conversation_key: str) -> None:
        self._records, self._space, self._prefix = records, space, f"{conversation_key}#file/"

    async def read(self) -> tuple[StoredFile, ...]:
        return tuple(StoredFile(row["name"], row["data"]) for _, row in await self._rows())

    def records_for(self, changed: Mapping[str, bytes | None], part: int) -> dict[str, Any]:
        """The records to set for the run whose messages are that `part`. None stands for a file that is deleted."""
        return {
            self._prefix + tag(name)[:24]: None
            if data is None
            else {"name": name, "data": apart_if_large(data, StoredFile.apart_from), "part": part}
            for name, data in changed.items()
        }

    async def keys_from(self, parts: Collection[int]) -> list[str]:
        """Those of the files that these runs were the last to change, and of middleware's state, such as summaries."""
        return [key for key, row in await self._rows() if row["part"] in parts or is_state(row["name"])]

    async def _rows(self) -> list[tuple[str, Any]]:
        return await self._records.scan(self._space, self._prefix)
