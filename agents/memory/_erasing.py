"""Erasing the entries of a scope, or those that certain runs wrote. On a SQL store it needs none of memory's extras."""

from covey.agents.memory._collection import MemoryService
from covey.agents.memory._entry import storable
from covey.agents.memory._table import lock_shelves
from covey.runtime._errors import DefinitionError, MissingExtra
from covey.runtime._runtime import Runtime
from covey.runtime.stores._database import Database, Session
from covey.runtime.stores._migrations import table_exists
from covey.runtime.stores._sql import SQLStore


async def erase_entries(runtime: Runtime, scope: str, tag: str | None) -> int:
    """With a `tag`, only the entries that a run with it wrote. Returns how many there were."""

    def transaction(session: Session) -> int:
        is_format_2 = table_exists(session, "covey_memory_origins")
        if not table_exists(session, "covey_memory_entries") or (tag and not is_format_2):
            return 0
        if not tag:
            sql = "SELECT DISTINCT shelf FROM covey_memory_entries WHERE scope = ? AND document <> ''"
            lock_shelves(session, [shelf for (shelf,) in session.rows(sql, storable(scope))])
        written = " AND (shelf, id) IN (SELECT shelf, id FROM covey_memory_origins WHERE tag = ?)" if tag else ""
        given = [storable(scope), tag] if tag else [storable(scope)]
        rows = session.rows(f"SELECT shelf, id FROM covey_memory_entries WHERE scope = ?{written}", *given)
        # The store's own connections to SQLite do not follow foreign keys.
        for table in ("mentions", "origins", "members", "entries") if is_format_2 else ("mentions", "entries"):
            session.execute_many(f"DELETE FROM covey_memory_{table} WHERE shelf = ? AND id = ?", rows)
        if not tag:
            session.execute_many("DELETE FROM covey_memory_documents WHERE shelf = ?", [*{row[:1] for row in rows}])
        return len(rows)

    return await database.write(transaction) if (database := _database(runtime)) else 0


async def drop_deleted_words(runtime: Runtime) -> None:
    """SQLite's index of keywords keeps the words of entries that were deleted or corrected, until it is merged."""

    def transaction(session: Session) -> None:
        if session.dialect == "sqlite" and table_exists(session, "covey_memory_words"):
            session.execute("INSERT INTO covey_memory_words (covey_memory_words) VALUES ('optimize')")

    if database := _database(runtime):
        await database.write(transaction)


def _database(runtime: Runtime) -> Database | None:
    """None if this runtime can have no memory."""
    if isinstance(store := runtime.store, SQLStore):
        return store.database
    try:
        return runtime.service(MemoryService).database
    except (MissingExtra, DefinitionError):
        return None
