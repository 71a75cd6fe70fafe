"""Memory in PostgreSQL: its full-text search for keywords, pgvector for meaning."""

import struct
from array import array
from collections.abc import Sequence

import psycopg
from psycopg.adapt import Dumper
from psycopg.pq import Format

from covey.agents.memory._table import Table, Vector, memory_schema, upgrade_to_2
from covey.runtime._errors import StoreError
from covey.runtime._store import Store
from covey.runtime.stores._database import Session
from covey.runtime.stores._postgres import Connection, PostgresDatabase


def _create_tables(session: Session) -> None:
    try:
        session.execute("CREATE EXTENSION IF NOT EXISTS vector")
    except psycopg.Error as error:
        raise StoreError(
            "Memory on PostgreSQL needs pgvector. Install it on the server, and run "
            f'"CREATE EXTENSION vector" in this database as a superuser. The server said: {error}'
        ) from error
    statements = [
        "CREATE TABLE covey_memory_versions (version INTEGER PRIMARY KEY)",
        """CREATE TABLE covey_memory_entries (
            seq BIGINT GENERATED ALWAYS AS IDENTITY, shelf TEXT COLLATE "C" NOT NULL, id TEXT COLLATE "C" NOT NULL,
            name TEXT NOT NULL, scope TEXT NOT NULL, owner TEXT NOT NULL, document TEXT NOT NULL,
            embedder TEXT NOT NULL, vector vector NOT NULL, updated DOUBLE PRECISION NOT NULL, text TEXT NOT NULL,
            metadata TEXT NOT NULL, words TEXT NOT NULL,
            lexemes tsvector GENERATED ALWAYS AS (to_tsvector('english', words)) STORED, PRIMARY KEY (shelf, id))""",
        # A search reads every vector of its shelf, so keep them in the row.
        "ALTER TABLE covey_memory_entries ALTER vector SET STORAGE MAIN",
        # Until a table is analysed, the planner takes any index that starts with the shelf for a look-up by id, and
        # keeps that plan. So only the primary keys both start with the shelf and cover every row.
        "CREATE INDEX covey_memory_by_embedder ON covey_memory_entries (shelf, embedder) WHERE embedder <> ''",
        "CREATE INDEX covey_memory_by_document ON covey_memory_entries (document, shelf)",
        "CREATE INDEX covey_memory_words ON covey_memory_entries USING gin (lexemes) WITH (fastupdate = off)",
        """CREATE TABLE covey_memory_documents (
            shelf TEXT NOT NULL, document TEXT NOT NULL, fingerprint TEXT NOT NULL, PRIMARY KEY (shelf, document))""",
        """CREATE TABLE covey_memory_mentions (
            shelf TEXT COLLATE "C" NOT NULL, id TEXT COLLATE "C" NOT NULL, entity TEXT NOT NULL,
            PRIMARY KEY (shelf, id, entity),
            FOREIGN KEY (shelf, id) REFERENCES covey_memory_entries ON DELETE CASCADE)""",
        "CREATE INDEX covey_memory_by_entity ON covey_memory_mentions (entity, shelf)",
    ]
    for statement in statements:
        session.execute(statement)


# `ts_rank` takes no account of how rare a word is, so this is BM25 with each word counted once.
_MATCHING = """
    WITH hits AS (
        SELECT id, length(lexemes) AS size, count(*) OVER (PARTITION BY term) AS having_term
        FROM (SELECT DISTINCT plainto_tsquery('english', word) AS term FROM unnest(?::text[]) AS word) AS terms,
        LATERAL (SELECT id, lexemes FROM covey_memory_entries WHERE shelf = ? AND lexemes @@ term OFFSET 0) AS found
    )
    SELECT id, sum(
        ln(1 + ((SELECT count(*) FROM covey_memory_entries WHERE shelf = ?) - having_term + 0.5::float8)
            / (having_term + 0.5::float8))
        / (1.3::float8 + 0.9::float8 * size / (SELECT avg(size)::float8 FROM hits))
    ) AS score FROM hits GROUP BY id ORDER BY score DESC, id LIMIT ?"""


class _VectorDumper(Dumper):
    """pgvector's binary form. The type's oid differs between databases, so the server is left to infer it."""

    format = Format.BINARY

    def dump(self, obj: Vector) -> bytes:
        return struct.pack(f">HH{len(obj)}f", len(obj), 0, *obj)


class PostgresTable(Table):
    _similarity = "-(vector <#> ?)"

    @staticmethod
    def database_for(store: Store) -> PostgresDatabase:
        return PostgresDatabase(store.url, memory_schema(_create_tables, upgrade_to_2), workers=4, configure=_configure)

    async def nearest(self, vector: Vector, limit: int) -> list[str]:
        sql = "SELECT id FROM covey_memory_entries WHERE shelf = ? ORDER BY vector <#> ? LIMIT ?"
        return [id for (id,) in await self._database.rows(sql, self._shelf, vector, limit)]

    async def matching(self, keywords: Sequence[str], limit: int) -> dict[str, float]:
        return dict(await self._database.rows(_MATCHING, list(keywords), self._shelf, self._shelf, limit))


def _configure(connection: Connection) -> None:
    connection.adapters.register_dumper(array, _VectorDumper)
