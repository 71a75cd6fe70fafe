"""The store's tables. To change them, add a migration to the end of the list; never edit one that was released."""

from collections.abc import Callable

from covey.runtime._store import tag
from covey.runtime.stores._database import Session, insert_rows
from covey.runtime.stores._migrations import Schema
from covey.runtime.stores._sql_rows import read_summary


def _create_tables(session: Session) -> None:
    blob, integer = ("BLOB", "INTEGER") if session.dialect == "sqlite" else ("BYTEA", "BIGINT")
    statements = [
        "CREATE TABLE covey_format (version INTEGER NOT NULL)",
        "INSERT INTO covey_format VALUES (0)",
        # A run's id is when it was created, in microseconds, and its name is the id that users know.
        f"""CREATE TABLE covey_runs (
            id {integer} PRIMARY KEY, scope {blob} NOT NULL, name {blob} NOT NULL, team {blob} NOT NULL,
            status TEXT NOT NULL, updated DOUBLE PRECISION NOT NULL, owner {blob}, lease {integer} NOT NULL,
            due DOUBLE PRECISION, letters INTEGER NOT NULL, summary {blob} NOT NULL, UNIQUE (scope, name))""",
        "CREATE INDEX covey_runs_by_scope ON covey_runs (scope, id, team)",
        "CREATE INDEX covey_runs_by_team ON covey_runs (team, id, scope)",
        "CREATE INDEX covey_runs_by_status ON covey_runs (status, id)",
        "CREATE INDEX covey_runs_by_scope_and_status ON covey_runs (scope, status, id, team)",
        "CREATE INDEX covey_runs_by_team_and_status ON covey_runs (team, status, id, scope)",
        "CREATE INDEX covey_runs_due ON covey_runs (team, due) WHERE due IS NOT NULL",
        "CREATE INDEX covey_runs_with_letters ON covey_runs (owner) WHERE owner IS NOT NULL AND letters > 0",
        f"""CREATE TABLE covey_events (
            run {integer} NOT NULL, seq {integer} NOT NULL, data {blob} NOT NULL, PRIMARY KEY (run, seq))""",
        f"""CREATE TABLE covey_letters (
            run {integer} NOT NULL, number INTEGER NOT NULL, key {blob} NOT NULL, data {blob} NOT NULL,
            PRIMARY KEY (run, number))""",
        f"""CREATE TABLE covey_records (
            space {blob} NOT NULL, key {blob} NOT NULL, data {blob} NOT NULL, PRIMARY KEY (space, key))""",
    ]
    if session.dialect == "postgres":
        statements.append(
            "CREATE TABLE covey_receipts (writer TEXT PRIMARY KEY, number BIGINT NOT NULL, used TIMESTAMPTZ NOT NULL)"
        )
    for statement in statements:
        session.execute(statement)


def _to_format_2(session: Session) -> None:
    """Its journals and budgets also have what a reader of format 1 does not know, such as the events of workflows."""
    blob, integer, empty = ("BLOB", "INTEGER", "x''") if session.dialect == "sqlite" else ("BYTEA", "BIGINT", "''")
    if session.dialect == "postgres":
        # A node of format 1 begins each transaction in this table. One that was left running can now take no run.
        session.execute("ALTER TABLE covey_receipts RENAME TO covey_commits")
    statements = [
        f"ALTER TABLE covey_runs ADD COLUMN version {blob} NOT NULL DEFAULT {empty}",
        "ALTER TABLE covey_runs ADD COLUMN grace DOUBLE PRECISION",
        "DROP INDEX covey_runs_due",
        "CREATE INDEX covey_runs_due ON covey_runs (team, version, due, id) WHERE due IS NOT NULL",
        f"CREATE TABLE covey_tags (tag TEXT NOT NULL, run {integer} NOT NULL, PRIMARY KEY (tag, run))",
        "CREATE INDEX covey_tags_by_run ON covey_tags (run)",
        f"CREATE TABLE covey_blobs (digest {blob} PRIMARY KEY, data {blob} NOT NULL)",
        f"""CREATE TABLE covey_blob_holders (
            holder {blob} NOT NULL, digest {blob} NOT NULL, PRIMARY KEY (holder, digest))""",
        "CREATE INDEX covey_blob_holders_by_digest ON covey_blob_holders (digest)",
    ]
    for statement in statements:
        session.execute(statement)
    last = 0
    while rows := session.rows("SELECT id, summary FROM covey_runs WHERE id > ? ORDER BY id LIMIT 5000", last):
        conversations = [(read_summary(summary).get("conversation"), id) for id, summary in rows]
        tags = [(tag("conversation", name), id) for name, id in conversations if name is not None]
        insert_rows(session, "covey_tags", tags)
        last = rows[-1][0]


MIGRATIONS: list[Callable[[Session], None]] = [_create_tables, _to_format_2]


def runs_table(session: Session) -> str:
    """What to select runs from, in a store that may not have been migrated."""
    if session.rows("SELECT version FROM covey_format")[0][0] > 1:
        return "covey_runs"
    empty = "x''" if session.dialect == "sqlite" else "''::bytea"
    return f"(SELECT *, {empty} AS version FROM covey_runs) AS runs"


def store_schema() -> Schema:
    return Schema("format", "covey_format", "UPDATE covey_format SET version = ?", MIGRATIONS)
