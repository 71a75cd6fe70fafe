"""The journal, inbox and index of runs, in SQL."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from covey.runtime._errors import StoreError
from covey.runtime._events import Event, decode_events, encode_events
from covey.runtime._names import decode, encode
from covey.runtime._packing import pack, unpack
from covey.runtime._run_record import OPEN, START, Lease, Place, RunKey, RunRecord, Status, tag
from covey.runtime._store import Done, damaged, lease_lost, unknown_run
from covey.runtime._store_link import DUE
from covey.runtime.stores._database import Append, Database, Row, Session, batches, insert_appends, placeholders
from covey.runtime.stores._sql_blobs import blob_reader, hold_blobs, release_blobs
from covey.runtime.stores._sql_lanes import leave_lanes, leave_queue
from covey.runtime.stores._sql_rows import RUN_ID, among, holder_name, key_columns, lock_run, read_summary

RUN_COLUMNS = "scope, name, team, status, id, updated, owner, due, summary, version"
_SELECT_RUNS = f"SELECT {RUN_COLUMNS} FROM"


@dataclass
class SQLJournal:
    _database: Database

    def append(self, lease: Lease, events: Sequence[Event], done: Done) -> None:
        blobs: dict[bytes, bytes] = {}
        append = Append(lease, events[-1].seq, encode_events(events, blobs))
        if not blobs:
            return self._database.append(append, done)

        def transaction(session: Session) -> None:
            if (row := lock_run(session, lease.run)) is None or not row.is_under(lease):
                raise lease_lost(lease)
            hold_blobs(session, holder_name(row.id), blobs)
            insert_appends(session, [append])

        def report(write: asyncio.Future[None]) -> None:
            done(StoreError("The write was cancelled.") if write.cancelled() else write.exception())

        return self._database.write(transaction).add_done_callback(report)

    async def read(self, run: RunKey, after: int = 0) -> list[Event]:
        def query(session: Session) -> list[Event]:
            statement = f"SELECT data FROM covey_events WHERE run = {RUN_ID} AND seq > ? ORDER BY seq"
            rows, blobs = session.rows(statement, *key_columns(run), after), blob_reader(session)
            try:
                return [event for (data,) in rows for event in decode_events(data, run.id, blobs) if event.seq > after]
            except (ValueError, TypeError) as error:
                raise damaged(run, error) from error

        return await self._database.read(query)


@dataclass
class SQLInbox:
    _database: Database

    async def post(self, run: RunKey, key: str, letter: Any) -> Any:
        return (await self.post_all(run, {key: letter})).get(key, unpack(pack(letter)))

    async def post_all(self, run: RunKey, letters: Mapping[str, Any]) -> dict[str, Any]:
        packed = [(encode(key), pack(letter)) for key, letter in letters.items()]

        def transaction(session: Session) -> list[Row]:
            row = lock_run(session, run)
            if row is None:
                raise unknown_run(run)
            query = "SELECT key, data FROM covey_letters WHERE run = ? AND key = ?"
            if earlier := [found for key, _ in packed for found in session.rows(query, row.id, key)]:
                return earlier
            due, now = row.due, session.now()
            if row.status == "waiting" and (due is None or due > now):
                due = now
                session.notify(DUE)
            elif row.status == "running" and row.owner is not None:
                due = due if row.grace is None or due is None else min(due, now + row.grace)
                session.notify(tag(row.owner))
            statement = "INSERT INTO covey_letters (run, number, key, data) VALUES (?, ?, ?, ?)"
            for number, (key, data) in enumerate(packed, row.letters):
                session.execute(statement, row.id, number, key, data)
            statement = "UPDATE covey_runs SET letters = letters + ?, due = ? WHERE id = ?"
            session.execute(statement, len(packed), due, row.id)
            return []

        return {decode(key): unpack(data) for key, data in await self._database.write(transaction)}

    async def letters(self, run: RunKey) -> list[tuple[str, Any]]:
        query = f"SELECT key, data FROM covey_letters WHERE run = {RUN_ID} ORDER BY number"
        rows = await self._database.rows(query, *key_columns(run))
        return [(decode(key), unpack(data)) for key, data in rows]

    async def counts(self, owner: str) -> dict[RunKey, int]:
        query = "SELECT scope, name, letters FROM covey_runs WHERE owner = ? AND letters > 0 AND due IS NOT NULL"
        rows = await self._database.rows(query, encode(owner))
        return {RunKey(decode(scope), decode(name)): count for scope, name, count in rows}


@dataclass
class SQLIndex:
    _database: Database
    _table: str = "covey_runs"
    """The table, or a query that makes that of an older format look like it."""

    async def get(self, run: RunKey) -> RunRecord | None:
        query = f"{_SELECT_RUNS} {self._table} WHERE scope = ? AND name = ?"
        rows = await self._database.rows(query, *key_columns(run))
        return read_record(rows[0]) if rows else None

    async def queued_among(self, runs: Collection[RunKey]) -> set[RunKey]:
        def query(session: Session) -> set[RunKey]:
            return {
                RunKey(decode(scope), decode(name))
                for wanted, parameters in (among(session, some) for some in batches(keys))
                for scope, name, status in session.rows(f"SELECT scope, name, status {wanted}", *parameters)
                if status == "queued"
            }

        keys = [key_columns(run) for run in runs]
        return await self._database.read(query)

    async def find(
        self,
        *,
        scope: str | None = None,
        status: Status | tuple[Status, ...] | None = None,
        team: str | None = None,
        before: float | None = None,
        limit: int = 100,
        version: str | None = None,
        since: float | None = None,
        tags: Collection[str] = (),
    ) -> list[RunRecord]:
        filters = {
            "scope = ?": None if scope is None else encode(scope),
            "team = ?": None if team is None else encode(team),
            "version = ?": None if version is None else encode(version),
            "id < ?": None if before is None else _first_id_from(before),
            "id >= ?": None if since is None else _first_id_from(since),
        }
        given = {condition: value for condition, value in filters.items() if value is not None}
        conditions = [*given, *["id IN (SELECT run FROM covey_tags WHERE tag = ?)"] * len(tags)]
        if statuses := (status,) if isinstance(status, str) else status or ():
            conditions.append(f"status IN ({placeholders(len(statuses))})")
        query = f"{_SELECT_RUNS} {self._table} WHERE {' AND '.join(conditions) or 'TRUE'} ORDER BY id DESC LIMIT ?"
        rows = await self._database.rows(query, *given.values(), *tags, *statuses, _within_bigint(limit))
        return [read_record(row) for row in rows]

    async def due(
        self, teams: Collection[str], limit: int, version: str = "", *, after: Place = START, ahead: float = 0.0
    ) -> list[RunRecord]:
        def query(session: Session) -> list[Row]:
            return session.rows(
                f"""{_SELECT_RUNS} {self._table} WHERE {_is_due(teams)} AND due >= ? AND (due > ? OR id > ?)
                    ORDER BY due, id LIMIT ?""",
                *(*map(encode, teams), encode(version), session.now() + ahead),
                *(after[0], after[0], round(after[1] * 1e6), _within_bigint(limit)),
            )

        return [read_record(row) for row in await self._database.read(query)] if teams else []

    async def count_open(self, scope: str, tag: str) -> int:
        query = f"""SELECT count(*) FROM covey_tags CROSS JOIN covey_runs
                    WHERE tag = ? AND id = run AND scope = ? AND status IN ({placeholders(len(OPEN))})"""
        return int((await self._database.rows(query, tag, encode(scope), *OPEN))[0][0])

    async def count_due(self, teams: Collection[str], version: str = "") -> int:
        def query(session: Session) -> int:
            statement = f"SELECT count(*) FROM {self._table} WHERE {_is_due(teams)}"
            return int(session.rows(statement, *map(encode, teams), encode(version), session.now())[0][0])

        return await self._database.read(query) if teams else 0

    async def delete(self, run: RunKey) -> bool:
        def transaction(session: Session) -> bool:
            row = lock_run(session, run)
            if row is None or row.is_held(session.now()):
                return False
            for table in ("covey_events", "covey_letters", "covey_tags"):
                session.execute(f"DELETE FROM {table} WHERE run = ?", row.id)
            if row.status == "queued":
                leave_queue(session, [row.id])
            leave_lanes(session, {row.id: row.lane} if row.lane else {})
            release_blobs(session, holder_name(row.id))
            session.execute("DELETE FROM covey_runs WHERE id = ?", row.id)
            return True

        return await self._database.write(transaction)


def _is_due(teams: Collection[str]) -> str:
    return f"team IN ({placeholders(len(teams))}) AND version = ? AND due <= ?"


def _first_id_from(time: float) -> int:
    """The lowest id of a run whose `created` is not before `time`. Runs can be a microsecond apart, so it is exact."""
    nearest = round(_within_bigint(time * 1e6))
    return next((id for id in (nearest - 1, nearest) if id / 1e6 >= time), nearest + 1)


def _within_bigint(number: float) -> float:
    return min(max(number, 0), 2**62)


def read_record(row: Row) -> RunRecord:
    scope, name, team, status, id, updated, owner, due, summary, version = row
    holder = None if owner is None or status == "queued" else decode(owner)
    return RunRecord(
        decode(scope),
        decode(name),
        decode(team),
        status,
        id / 1e6,
        updated,
        holder,
        due,
        read_summary(summary),
        decode(version),
    )
