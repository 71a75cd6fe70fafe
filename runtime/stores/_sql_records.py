"""`RecordStore` in SQL: small documents, found by space and key."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from covey.runtime._names import decode, encode
from covey.runtime._packing import unpack
from covey.runtime._run_record import tag
from covey.runtime.stores._database import Database, Session, batches, insert_rows, placeholders
from covey.runtime.stores._documents import edit_documents
from covey.runtime.stores._sql_blobs import MissingBlob, blob_reader, hold_blobs, release_blobs

T = TypeVar("T")
_RETRIES = 10
_IN_RANGE = "FROM covey_records WHERE space = ? AND key >= ? AND key < ?"


@dataclass
class SQLRecords:
    _database: Database

    async def get(self, space: str, key: str) -> Any:
        def query(session: Session) -> Any:
            rows = session.rows(
                "SELECT data FROM covey_records WHERE space = ? AND key = ?", encode(space), encode(key)
            )
            return unpack(rows[0][0], blob_reader(session)) if rows else None

        return await self._database.read(partial(_read_with_blobs, query))

    async def scan(self, space: str, prefix: str = "", *, after: str | None = None) -> list[tuple[str, Any]]:
        def query(session: Session) -> list[tuple[str, Any]]:
            rows = session.rows(f"SELECT key, data {_IN_RANGE} ORDER BY key", *_range(space, prefix, after))
            blobs = blob_reader(session)
            return [(decode(key), unpack(data, blobs)) for key, data in rows]

        return await self._database.read(partial(_read_with_blobs, query))

    async def keys(
        self, space: str, prefix: str = "", *, after: str | None = None, suffix: str = "", limit: int | None = None
    ) -> list[str]:
        ending = f"AND substr(key, length(key) - {len(encode(suffix)) - 1}) = ?" if suffix else ""
        given = [
            *_range(space, prefix, after),
            *([encode(suffix)] if suffix else []),
            2**62 if limit is None else limit,
        ]
        rows = await self._database.rows(f"SELECT key {_IN_RANGE} {ending} ORDER BY key LIMIT ?", *given)
        return [decode(key) for (key,) in rows]

    async def change(self, space: str, keys: Sequence[str], edit: Callable[[dict[str, Any], float], T]) -> T:
        where, names = encode(space), [encode(key) for key in keys]

        def transaction(session: Session) -> T:
            session.lock([where + name for name in names])
            stored: dict[str, bytes] = {}
            for some in batches(names):
                query = f"SELECT key, data FROM covey_records WHERE space = ? AND key IN ({placeholders(len(some))})"
                stored |= {decode(key): data for key, data in session.rows(query, where, *some)}
            result, changes, blobs = edit_documents(space, keys, stored, edit, session.now())
            rows = [(where, encode(key), data) for key, data in changes.items() if data is not None]
            insert_rows(session, "covey_records", rows, "ON CONFLICT (space, key) DO UPDATE SET data = excluded.data")
            if blobs:  # All at once, or two transactions could each lock what the other needs next.
                session.lock([digest for added, dropped in blobs.values() for digest in (*added, *dropped)])
            for key, (added, dropped) in blobs.items():
                hold_blobs(session, holder := tag(space, key).encode(), added)
                release_blobs(session, holder, dropped)
            for some in batches([encode(key) for key, data in changes.items() if data is None]):
                statement = f"DELETE FROM covey_records WHERE space = ? AND key IN ({placeholders(len(some))})"
                session.execute(statement, where, *some)
            return result

        return await self._database.write(transaction)


def _read_with_blobs(query: Callable[[Session], T], session: Session) -> T:
    """A document may be changed or deleted between the reading of its row and that of its blobs."""
    for _ in range(_RETRIES):
        with suppress(MissingBlob):
            return query(session)
    return query(session)


def _range(space: str, prefix: str, after: str | None) -> tuple[bytes, bytes, bytes]:
    first = encode(prefix) if after is None else max(encode(prefix), encode(after) + b"\0")
    return encode(space), first, encode(prefix) + b"\xff"  # No byte of UTF-8 is that high.
