"""Reading and writing memory's tables, in the SQL that SQLite and PostgreSQL have in common."""

import hashlib
import json
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, TypeAlias

from covey.agents.core._words import words
from covey.agents.memory._entry import Entry, Hit, storable
from covey.runtime._store import Store
from covey.runtime.stores._database import Database, Row, Session, insert_rows, placeholders
from covey.runtime.stores._migrations import Schema

Vector: TypeAlias = "array[float]"

ENTRY = "text, id, metadata, updated"
PUT = """INSERT INTO covey_memory_entries
    (text, words, metadata, updated, embedder, vector, shelf, id, name, scope, owner, document)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (shelf, id) DO UPDATE SET text = excluded.text, words = excluded.words, metadata = excluded.metadata,
        updated = excluded.updated, embedder = excluded.embedder, vector = excluded.vector"""
_UPDATE = """UPDATE covey_memory_entries SET text = ?, words = ?, metadata = ?, updated = ?, embedder = ?, vector = ?
    WHERE shelf = ? AND id = ?"""
_PUT_DOCUMENT = """INSERT INTO covey_memory_documents VALUES (?, ?, ?)
    ON CONFLICT (shelf, document) DO UPDATE SET fingerprint = excluded.fingerprint"""
_DROP_SUMMARIES = """DELETE FROM covey_memory_entries WHERE shelf = ? AND id IN (
    SELECT community FROM covey_memory_entries JOIN covey_memory_members USING (shelf, id)
    WHERE shelf = ? AND document = ?)"""


@dataclass(frozen=True, slots=True)
class Embedded:
    """An entry that is ready to store. `embedder` names what made the vector."""

    entry: Entry
    embedder: str
    vector: Vector
    entities: Collection[str] = ()


class Table(ABC):
    """The rows of one shelf. A subclass for each kind of database adds its full-text and vector searches.

    `origins` are the tags of the run that is writing, by which its entries can be erased with it.
    """

    _similarity: ClassVar[str]
    """An SQL expression for the cosine of the `vector` column and one argument."""

    def __init__(self, database: Database, name: str, scope: str, owner: str, origins: Sequence[str] = ()) -> None:
        self._database, self._origins = database, origins
        # A shelf's key is a hash of all three parts, so that no two shelves collide and FTS5 indexes it as one token.
        # It is all digits because FTS5 would stem an ending such as "ed".
        digest = hashlib.sha256(json.dumps([name, scope, owner]).encode()).digest()
        self._shelf = str(int.from_bytes(digest[:16]))
        self._labels = storable(name), storable(scope), storable(owner)
        self._key = name, scope, owner

    @property
    def summaries(self) -> Self:
        """The shelf that holds the summaries of this one's documents."""
        name, scope, owner = self._key
        return type(self)(self._database, name, scope, f"{owner}/summaries")

    @staticmethod
    @abstractmethod
    def database_for(store: Store) -> Database:
        """Memory's own threads and connections to the store's database, so that a slow search never delays a run."""

    @abstractmethod
    async def nearest(self, vector: Vector, limit: int) -> list[str]:
        """The ids of the entries that are closest in meaning."""

    @abstractmethod
    async def matching(self, keywords: Sequence[str], limit: int) -> dict[str, float]:
        """The ids of the entries that best match one or more keywords, each with a positive score."""

    async def put(self, items: Sequence[Embedded]) -> None:
        rows = self._rows_to_put(items, document="")

        def transaction(session: Session) -> None:
            session.execute_many(PUT, rows)
            self._note_origins(session, items)

        await self._database.write(transaction)

    async def update(self, item: Embedded) -> bool:
        row = self._row(item)

        def transaction(session: Session) -> bool:
            is_there = session.execute(_UPDATE, *row) > 0
            self._note_origins(session, [item] if is_there else [])
            return is_there

        return await self._database.write(transaction)

    async def delete(self, id: str) -> bool:
        sql = "DELETE FROM covey_memory_entries WHERE shelf = ? AND id = ?"
        return await self._database.write(lambda session: session.execute(sql, self._shelf, id)) > 0

    async def clear(self) -> int:
        def transaction(session: Session) -> int:
            lock_shelves(session, [self._shelf])
            if session.execute("DELETE FROM covey_memory_documents WHERE shelf = ?", self._shelf):
                session.execute("DELETE FROM covey_memory_entries WHERE shelf = ?", self.summaries._shelf)
            return session.execute("DELETE FROM covey_memory_entries WHERE shelf = ?", self._shelf)

        return await self._database.write(transaction)

    async def get(self, id: str) -> Entry | None:
        sql = f"SELECT {ENTRY} FROM covey_memory_entries WHERE shelf = ? AND id = ?"
        return next(map(entry_from, await self._database.rows(sql, self._shelf, id)), None)

    async def newest(self, limit: int, offset: int) -> list[Entry]:
        sql = f"SELECT {ENTRY} FROM covey_memory_entries WHERE shelf = ? ORDER BY seq DESC LIMIT ? OFFSET ?"
        return [entry_from(row) for row in await self._database.rows(sql, self._shelf, limit, offset)]

    async def count(self) -> int:
        [(count,)] = await self._database.rows("SELECT count(*) FROM covey_memory_entries WHERE shelf = ?", self._shelf)
        return int(count)

    async def embedders(self) -> set[str]:
        """The first and last of the stored embedder signatures, which is enough to tell if there is more than one."""
        sql = """SELECT (SELECT min(embedder) FROM covey_memory_entries WHERE shelf = ? AND embedder <> ''),
            (SELECT max(embedder) FROM covey_memory_entries WHERE shelf = ? AND embedder <> '')"""
        [ends] = await self._database.rows(sql, self._shelf, self._shelf)
        return set(ends) - {None}

    async def compare(self, ids: Collection[str], vector: Vector) -> list[Hit]:
        """These entries, each scored by its similarity to the vector."""
        if not ids:
            return []
        sql = f"""SELECT {ENTRY}, {self._similarity} FROM covey_memory_entries
            WHERE shelf = ? AND id IN ({placeholders(len(ids))})"""
        return [
            Hit(text, id, json.loads(metadata), updated, similarity=similarity, score=similarity)
            for text, id, metadata, updated, similarity in await self._database.rows(sql, vector, self._shelf, *ids)
        ]

    async def documents(self) -> dict[str, str]:
        """The fingerprint of each document."""
        sql = "SELECT document, fingerprint FROM covey_memory_documents WHERE shelf = ?"
        return dict(await self._database.rows(sql, self._shelf))

    async def put_document(self, document: str, fingerprint: str, passages: Sequence[Embedded]) -> None:
        """Replace a document's passages all at once, so that no search sees half of an edit."""
        mentions = [(self._shelf, item.entry.id, entity) for item in passages for entity in item.entities]
        rows = self._rows_to_put(passages, document)

        def transaction(session: Session) -> None:
            self._drop_summaries(session, [document])
            session.execute(_PUT_DOCUMENT, self._shelf, document, fingerprint)
            session.execute("DELETE FROM covey_memory_entries WHERE shelf = ? AND document = ?", self._shelf, document)
            session.execute_many(PUT, rows)
            session.execute_many("INSERT INTO covey_memory_mentions VALUES (?, ?, ?)", mentions)

        await self._database.write(transaction)

    async def delete_documents(self, documents: Collection[str]) -> None:
        rows = [(self._shelf, document) for document in documents]

        def transaction(session: Session) -> None:
            self._drop_summaries(session, documents)
            session.execute_many("DELETE FROM covey_memory_documents WHERE shelf = ? AND document = ?", rows)
            session.execute_many("DELETE FROM covey_memory_entries WHERE shelf = ? AND document = ?", rows)

        await self._database.write(transaction)

    async def mentioning(self, entity: str, limit: int) -> list[Entry]:
        sql = f"""SELECT {ENTRY} FROM covey_memory_mentions JOIN covey_memory_entries USING (shelf, id)
            WHERE shelf = ? AND entity = ? ORDER BY id LIMIT ?"""
        return [entry_from(row) for row in await self._database.rows(sql, self._shelf, entity, limit)]

    async def neighbours(self, ids: Collection[str], most: int) -> list[tuple[str, str, str]]:
        """Each (id, entity, passage that also mentions it), for entities that are in at most `most` passages."""
        if not ids:
            return []
        sql = f"""SELECT here.id, here.entity, there.id
            FROM covey_memory_mentions AS here CROSS JOIN covey_memory_mentions AS there
            WHERE here.shelf = ? AND here.id IN ({placeholders(len(ids))})
            AND there.shelf = here.shelf AND there.entity = here.entity AND there.id <> here.id
            AND (SELECT count(*) FROM covey_memory_mentions WHERE shelf = here.shelf AND entity = here.entity) <= ?"""
        return await self._database.rows(sql, self._shelf, *ids, most)

    def _drop_summaries(self, session: Session, documents: Collection[str]) -> None:
        """Lock the shelf, and delete the summaries that draw on documents which are about to change."""
        lock_shelves(session, [self._shelf])
        shelves = self.summaries._shelf, self._shelf
        session.execute_many(_DROP_SUMMARIES, [(*shelves, document) for document in documents])

    def _note_origins(self, session: Session, items: Sequence[Embedded]) -> None:
        rows = [(tag, self._shelf, item.entry.id) for item in items for tag in self._origins]
        insert_rows(session, "covey_memory_origins", rows, "ON CONFLICT DO NOTHING")

    def _rows_to_put(self, items: Sequence[Embedded], document: str) -> list[Row]:
        return [(*self._row(item), *self._labels, document) for item in items]

    def _row(self, item: Embedded) -> Row:
        entry = item.entry
        content = entry.text, " ".join(words(entry.text)), json.dumps(dict(entry.metadata)), entry.updated
        return *content, item.embedder, item.vector, self._shelf, entry.id


def lock_shelves(session: Session, shelves: Collection[str]) -> None:
    """Make the writers of a shelf's documents and summaries take turns, so that no summary outlives a document."""
    session.lock([shelf.encode() for shelf in shelves])


def upgrade_to_2(session: Session) -> None:
    """Memory's format 2 adds the runs that wrote each entry, and the community that each passage is in."""
    text = 'TEXT COLLATE "C"' if session.dialect == "postgres" else "TEXT"
    session.execute(
        f"""CREATE TABLE covey_memory_origins (
            tag TEXT NOT NULL, shelf {text} NOT NULL, id {text} NOT NULL, PRIMARY KEY (shelf, id, tag),
            FOREIGN KEY (shelf, id) REFERENCES covey_memory_entries (shelf, id) ON DELETE CASCADE)"""
    )
    session.execute("CREATE INDEX covey_memory_by_origin ON covey_memory_origins (tag)")
    session.execute(
        f"""CREATE TABLE covey_memory_members (
            shelf {text} NOT NULL, id {text} NOT NULL, community {text} NOT NULL, PRIMARY KEY (shelf, id),
            FOREIGN KEY (shelf, id) REFERENCES covey_memory_entries (shelf, id) ON DELETE CASCADE)"""
    )
    session.execute("CREATE INDEX covey_memory_by_community ON covey_memory_members (community, shelf)")


def memory_schema(*migrations: Callable[[Session], None]) -> Schema:
    """To change memory's tables, add a migration at the end for both databases. Never edit one that was released."""
    return Schema("memory format", "covey_memory_versions", "INSERT INTO covey_memory_versions VALUES (?)", migrations)


async def stale_entries(database: Database, name: str, embedder: str, limit: int) -> list[tuple[str, str, str]]:
    """The shelf, id and text of entries, in every scope of the named memory, whose vector is from another embedder."""
    sql = "SELECT shelf, id, text FROM covey_memory_entries WHERE name = ? AND embedder <> ? LIMIT ?"
    return await database.rows(sql, storable(name), embedder, limit)


async def set_vectors(
    database: Database, embedder: str, entries: Sequence[tuple[str, str, str]], vectors: Sequence[Vector]
) -> None:
    """Store new vectors for the entries that `stale_entries` returned, except those whose text has changed since."""
    sql = "UPDATE covey_memory_entries SET embedder = ?, vector = ? WHERE shelf = ? AND id = ? AND text = ?"
    rows = [(embedder, vector, *entry) for entry, vector in zip(entries, vectors, strict=True)]
    await database.write(lambda session: session.execute_many(sql, rows))


def entry_from(row: Row) -> Entry:
    text, id, metadata, updated = row
    return Entry(text, id, json.loads(metadata), updated)
