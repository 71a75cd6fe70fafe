"""Erasing the entries of a scope, or those that certain runs wrote. On a SQL store it needs none of memory's extras."""

from collections.abc import Sequence

from covey.agents.memory._collection import MemoryService
from covey.agents.memory._entry import storable
from covey.runtime._errors import DefinitionError, MissingExtra
from covey.runtime._runtime import Runtime
from covey.runtime.stores._database import Session
from covey.runtime.stores._migrations import table_exists
from covey.runtime.stores._sql import SQLStore


async def erase_entries(runtime: Runtime, scope: str, tags: Sequence[str]) -> int:
    """With `tags`, only the entries that runs with all of them wrote. Returns how many there were."""
    store = runtime.store
    try:
        database = store.database if isinstance(store, SQLStore) else runtime.service(MemoryService).database
    except (MissingExtra, DefinitionError):  # This runtime can have no memory.
        return 0

    def transaction(session: Session) -> int:
        has_origins = table_exists(session, "covey_memory_origins")
        if not table_exists(session, "covey_memory_entries") or (tags and not has_origins):
            return 0
        written = " AND (shelf, id) IN (SELECT shelf, id FROM covey_memory_origins WHERE tag = ?)" * len(tags)
        rows = session.rows(
            f"SELECT shelf, id FROM covey_memory_entries WHERE scope = ?{written}", storable(scope), *tags
        )
        for table in ("mentions", "origins", "entries") if has_origins else ("mentions", "entries"):
            session.execute_many(f"DELETE FROM covey_memory_{table} WHERE shelf = ? AND id = ?", rows)
        if not tags:
            session.execute_many("DELETE FROM covey_memory_documents WHERE shelf = ?", [*{row[:1] for row in rows}])
        return len(rows)

    return await database.write(transaction)
