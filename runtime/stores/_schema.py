"""The store's tables. To change them, add a migration to the end of the list; never edit one that was released."""

from collections.abc import Callable

from covey.runtime._run_record import tag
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
        "ALTER TABLE covey_runs ADD COLUMN lane TEXT NOT NULL DEFAULT ''",
        *_queue_tables(blob, integer),
        *_message_tables(blob, integer, session.dialect),
    ]
    for statement in statements:
        session.execute(statement)
    last = 0
    while rows := session.rows("SELECT id, summary FROM covey_runs WHERE id > ? ORDER BY id LIMIT 5000", last):
        conversations = [(read_summary(summary).get("conversation"), id) for id, summary in rows]
        tags = [(tag("conversation", name), id) for name, id in conversations if name is not None]
        insert_rows(session, "covey_tags", tags)
        last = rows[-1][0]


def _queue_tables(blob: str, integer: str) -> list[str]:
    return [
        f"""CREATE TABLE covey_queue (
            run {integer} PRIMARY KEY, queue TEXT NOT NULL, scope {blob} NOT NULL, priority {integer} NOT NULL,
            due DOUBLE PRECISION NOT NULL, lane TEXT NOT NULL, stage TEXT NOT NULL)""",
        "CREATE INDEX covey_queue_ready ON covey_queue (queue, scope, priority DESC, due, run) WHERE stage = 'ready'",
        "CREATE INDEX covey_queue_by_scope ON covey_queue (scope, queue)",
        "CREATE INDEX covey_queue_delayed ON covey_queue (queue, due) WHERE stage = 'delayed'",
        "CREATE INDEX covey_queue_by_lane ON covey_queue (lane, stage, due, run) WHERE lane <> ''",
    ]


def _message_tables(blob: str, integer: str, dialect: str) -> list[str]:
    serial = "INTEGER PRIMARY KEY AUTOINCREMENT" if dialect == "sqlite" else "BIGSERIAL PRIMARY KEY"
    return [
        # A subscription's number is when it was made, in microseconds, and its name is that of its group.
        f"""CREATE TABLE covey_subscriptions (
            key TEXT PRIMARY KEY, number {integer} NOT NULL UNIQUE, stem TEXT NOT NULL, name {blob} NOT NULL,
            pattern {blob} NOT NULL, member TEXT NOT NULL, queue {blob} NOT NULL, backlog {integer} NOT NULL,
            target {blob} NOT NULL, scope {blob} NOT NULL, tags TEXT NOT NULL)""",
        "CREATE INDEX covey_subscriptions_by_stem ON covey_subscriptions (stem, scope)",
        "CREATE INDEX covey_subscriptions_by_name ON covey_subscriptions (name)",
        "CREATE INDEX covey_subscriptions_by_scope ON covey_subscriptions (scope)",
        f"""CREATE TABLE covey_deliveries (
            id {serial}, name {blob} NOT NULL, queue {blob} NOT NULL, published DOUBLE PRECISION NOT NULL,
            due DOUBLE PRECISION, owner {blob}, expires DOUBLE PRECISION, attempts INTEGER NOT NULL DEFAULT 0,
            scope {blob} NOT NULL, tags TEXT NOT NULL, error {blob}, target {blob} NOT NULL, topic {blob} NOT NULL,
            type {blob} NOT NULL, headers {blob} NOT NULL, body {blob} NOT NULL)""",
        "CREATE INDEX covey_deliveries_due ON covey_deliveries (queue, due, id) WHERE due IS NOT NULL",
        "CREATE INDEX covey_deliveries_leased ON covey_deliveries (queue) WHERE owner IS NOT NULL",
        "CREATE INDEX covey_deliveries_by_name ON covey_deliveries (name, due)",
        "CREATE TABLE covey_message_ids (id TEXT PRIMARY KEY, expires DOUBLE PRECISION NOT NULL)",
        "CREATE INDEX covey_message_ids_by_expiry ON covey_message_ids (expires)",
    ]


MIGRATIONS: list[Callable[[Session], None]] = [_create_tables, _to_format_2]


def runs_table(session: Session) -> str:
    """What to select runs from, in a store that may not have been migrated."""
    if session.rows("SELECT version FROM covey_format")[0][0] > 1:
        return "covey_runs"
    empty = "x''" if session.dialect == "sqlite" else "''::bytea"
    return f"(SELECT *, {empty} AS version FROM covey_runs) AS runs"


def store_schema() -> Schema:
    return Schema("format", "covey_format", "UPDATE covey_format SET version = ?", MIGRATIONS)
