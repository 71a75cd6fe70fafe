"""Memory in SQLite: FTS5 for keywords, sqlite-vec for meaning.

Vectors are ordinary blobs and not a `vec0` table. Many builds of Python cannot load extensions, and this way they
can open the same file, with NumPy doing the arithmetic.
"""

import sqlite3
from array import array
from collections.abc import Sequence
from importlib.util import find_spec

from covey.agents.memory._table import Table, Vector, memory_schema, upgrade_to_2
from covey.runtime._errors import MissingExtra
from covey.runtime._store import Store
from covey.runtime.stores._database import Session, take_timeout
from covey.runtime.stores._sqlite import IN_MEMORY, SQLiteDatabase, SQLiteSession, SQLiteStore

_INDEX = "INSERT INTO covey_memory_words (rowid, shelf, words) VALUES (new.seq, new.shelf, new.words);"
_UNINDEX = """INSERT INTO covey_memory_words (covey_memory_words, rowid, shelf, words)
    VALUES ('delete', old.seq, old.shelf, old.words);"""


def _create_tables(session: Session) -> None:
    statements = [
        "CREATE TABLE covey_memory_versions (version INTEGER PRIMARY KEY)",
        """CREATE TABLE covey_memory_entries (
            seq INTEGER PRIMARY KEY, shelf TEXT NOT NULL, id TEXT NOT NULL, name TEXT NOT NULL, scope TEXT NOT NULL,
            owner TEXT NOT NULL, document TEXT NOT NULL, embedder TEXT NOT NULL, vector BLOB NOT NULL,
            updated REAL NOT NULL, text TEXT NOT NULL, metadata TEXT NOT NULL, words TEXT NOT NULL,
            UNIQUE (shelf, id))""",
        "CREATE INDEX covey_memory_by_embedder ON covey_memory_entries (shelf, embedder)",
        "CREATE INDEX covey_memory_by_document ON covey_memory_entries (shelf, document)",
        """CREATE VIRTUAL TABLE covey_memory_words USING fts5 (
            shelf, words, content = covey_memory_entries, content_rowid = seq, tokenize = 'porter ascii')""",
        f"CREATE TRIGGER covey_memory_added AFTER INSERT ON covey_memory_entries BEGIN {_INDEX} END",
        f"CREATE TRIGGER covey_memory_removed AFTER DELETE ON covey_memory_entries BEGIN {_UNINDEX} END",
        f"""CREATE TRIGGER covey_memory_changed AFTER UPDATE OF words ON covey_memory_entries
            BEGIN {_UNINDEX} {_INDEX} END""",
        """CREATE TABLE covey_memory_documents (
            shelf TEXT NOT NULL, document TEXT NOT NULL, fingerprint TEXT NOT NULL, PRIMARY KEY (shelf, document))""",
        """CREATE TABLE covey_memory_mentions (
            shelf TEXT NOT NULL, id TEXT NOT NULL, entity TEXT NOT NULL, PRIMARY KEY (shelf, id, entity),
            FOREIGN KEY (shelf, id) REFERENCES covey_memory_entries (shelf, id) ON DELETE CASCADE) WITHOUT ROWID""",
        "CREATE INDEX covey_memory_by_entity ON covey_memory_mentions (shelf, entity)",
    ]
    for statement in statements:
        session.execute(statement)


class SQLiteTable(Table):
    _database: SQLiteDatabase
    _similarity = "1 - vec_distance_cosine(vector, ?)"

    @staticmethod
    def database_for(store: Store) -> SQLiteDatabase:
        if not (find_spec("sqlite_vec") and find_spec("numpy")):
            raise MissingExtra("Memory on SQLite", "memory")
        url, timeout = take_timeout(store.url)
        path = IN_MEMORY if url.startswith("memory:") else url.removeprefix("sqlite:///")
        if isinstance(store, SQLiteStore):  # The working directory may have changed since it resolved its path.
            path = store.path
        # Memory's writes are large, and one to a commit keeps the journal's wait for the file's lock short.
        return SQLiteDatabase(path, timeout, memory_schema(_create_tables, upgrade_to_2), batch=1, configure=_configure)

    async def nearest(self, vector: Vector, limit: int) -> list[str]:
        if not loads_extensions():
            return await self._database.read(lambda session: _nearest_by_numpy(session, self._shelf, vector, limit))
        sql = "SELECT id FROM covey_memory_entries WHERE shelf = ? ORDER BY vec_distance_cosine(vector, ?) LIMIT ?"
        return [id for (id,) in await self._database.rows(sql, self._shelf, vector, limit)]

    async def matching(self, keywords: Sequence[str], limit: int) -> dict[str, float]:
        # Keywords hold only letters and digits, so quoting them leaves nothing that FTS5 could take for syntax.
        alternatives = " OR ".join(f'"{word}"' for word in keywords)
        sql = """SELECT id, score FROM (
                SELECT rowid, -bm25(covey_memory_words, 0, 1) AS score FROM covey_memory_words
                WHERE covey_memory_words MATCH ? ORDER BY score DESC LIMIT ?
            ) AS best JOIN covey_memory_entries ON seq = best.rowid"""
        return dict(await self._database.rows(sql, f'shelf : "{self._shelf}" AND words : ({alternatives})', limit))


def loads_extensions() -> bool:
    return hasattr(sqlite3.Connection, "enable_load_extension")


def _configure(db: sqlite3.Connection) -> None:
    if loads_extensions():
        import sqlite_vec

        db.enable_load_extension(True)
        sqlite_vec.load(db)
        db.enable_load_extension(False)
    else:
        db.create_function("vec_distance_cosine", 2, _cosine_distance, deterministic=True)
    db.execute("PRAGMA foreign_keys = ON")
    db.execute("PRAGMA mmap_size = 1073741824")  # a search scans every vector of its shelf


def _cosine_distance(first: bytes, second: bytes) -> float:
    import numpy as np

    return 1 - float(np.frombuffer(first, np.float32) @ np.frombuffer(second, np.float32))


def _nearest_by_numpy(session: SQLiteSession, shelf: str, vector: Vector, limit: int) -> list[str]:
    import numpy as np

    query = np.frombuffer(vector, np.float32)
    cursor = session.connection.execute("SELECT id, vector FROM covey_memory_entries WHERE shelf = ?", (shelf,))
    ids: list[str] = []
    similarities = array("f")
    while rows := cursor.fetchmany(512):
        ids += [id for id, _ in rows]
        matrix = np.frombuffer(b"".join([blob for _, blob in rows]), np.float32).reshape(len(rows), -1)
        similarities.frombytes((matrix @ query).tobytes())
    return [ids[i] for i in np.argsort(similarities)[: -limit - 1 : -1]]
