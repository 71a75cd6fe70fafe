"""`RecordStore` in SQL: small documents, found by space and key."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

from covey.runtime._packing import unpack
from covey.runtime.stores._database import Database, Session, batches, placeholders
from covey.runtime.stores._documents import edit_documents
from covey.runtime.stores._names import decode, encode

T = TypeVar("T")


@dataclass
class SQLRecords:
    _database: Database

    async def get(self, space: str, key: str) -> Any:
        query = "SELECT data FROM covey_records WHERE space = ? AND key = ?"
        rows = await self._database.rows(query, encode(space), encode(key))
        return unpack(rows[0][0]) if rows else None

    async def scan(self, space: str, prefix: str = "") -> list[tuple[str, Any]]:
        query = "SELECT key, data FROM covey_records WHERE space = ? AND key >= ? AND key < ? ORDER BY key"
        bounds = encode(prefix), encode(prefix) + b"\xff"  # No byte of UTF-8 is that high.
        rows = await self._database.rows(query, encode(space), *bounds)
        return [(decode(key), unpack(data)) for key, data in rows]

    async def keys(self, space: str) -> list[str]:
        rows = await self._database.rows("SELECT key FROM covey_records WHERE space = ? ORDER BY key", encode(space))
        return [decode(key) for (key,) in rows]

    async def change(self, space: str, keys: Sequence[str], edit: Callable[[dict[str, Any], float], T]) -> T:
        where, names = encode(space), [encode(key) for key in keys]

        def transaction(session: Session) -> T:
            session.lock([where + name for name in names])
            stored: dict[str, bytes] = {}
            for some in batches(names):
                query = f"SELECT key, data FROM covey_records WHERE space = ? AND key IN ({placeholders(len(some))})"
                stored |= {decode(key): data for key, data in session.rows(query, where, *some)}
            result, changes = edit_documents(space, keys, stored, edit, session.now())
            for rows in batches([(where, encode(key), data) for key, data in changes.items() if data is not None]):
                session.execute(
                    f"""INSERT INTO covey_records (space, key, data) VALUES {placeholders(len(rows), "(?, ?, ?)")}
                        ON CONFLICT (space, key) DO UPDATE SET data = excluded.data""",
                    *chain.from_iterable(rows),
                )
            for some in batches([encode(key) for key, data in changes.items() if data is None]):
                statement = f"DELETE FROM covey_records WHERE space = ? AND key IN ({placeholders(len(some))})"
                session.execute(statement, where, *some)
            return result

        return await self._database.write(transaction)
