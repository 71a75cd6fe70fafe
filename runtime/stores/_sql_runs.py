"""The journal, leases, inbox and index of runs, in SQL. Whatever changes a run locks its row first."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from covey.runtime._errors import StoreError
from covey.runtime._events import Event, decode_events, encode_events
from covey.runtime._packing import pack, unpack
from covey.runtime._store import Done, Lease, RunKey, RunRecord, Status, lease_lost, unknown_run
from covey.runtime.stores._database import Append, Database, Row, Session, batches, placeholders
from covey.runtime.stores._names import check_length, decode, encode

_SELECT_RUNS = "SELECT scope, name, team, status, id, updated, owner, due, summary, version FROM"
_RUN_ID = "(SELECT id FROM covey_runs WHERE scope = ? AND name = ?)"
_ADD_EVENTS = "INSERT INTO covey_events (run, seq, data) VALUES (?, ?, ?)"


@dataclass
class SQLJournal:
    _database: Database

    def append(self, lease: Lease, events: Sequence[Event], done: Done) -> None:
        self._database.append(Append(lease, events[-1].seq, encode_events(events)), done)

    async def read(self, run: RunKey, after: int = 0) -> list[Event]:
        def query(session: Session) -> list[Event]:
            statement = f"SELECT data FROM covey_events WHERE run = {_RUN_ID} AND seq > ? ORDER BY seq"
            rows = session.rows(statement, *_key(run), after)
            try:
                return [event for (data,) in rows for event in decode_events(data, run.id) if event.seq > after]
            except (ValueError, TypeError) as error:
                raise StoreError(f'The journal of the run "{run.id}" is damaged. Restore it from a backup.') from error

        return await self._database.read(query)


@dataclass
class SQLLeases:
    _database: Database

    async def create(
        self,
        run: RunKey,
        team: str,
        summary: dict[str, Any],
        events: Sequence[Event],
        owner: str,
        seconds: float,
        version: str = "",
    ) -> Lease | None:
        check_length("A run's scope, id and team", run.scope + run.id + team)
        packed, data = pack(summary), encode_events(events)

        def transaction(session: Session) -> Lease | None:
            while True:
                now = session.now()
                # Lease numbers start at the id, so a deleted run's lease is invalid for a new run of the same name.
                id = max(int(now * 1e6), session.rows("SELECT coalesce(max(id), 0) + 1 FROM covey_runs")[0][0])
                if session.execute(
                    """INSERT INTO covey_runs
                       (id, scope, name, team, status, updated, owner, lease, due, letters, summary, version)
                       VALUES (?, ?, ?, ?, 'running', ?, ?, ?, ?, 0, ?, ?) ON CONFLICT DO NOTHING""",
                    *(id, *_key(run), encode(team), id / 1e6, encode(owner), id, now + seconds, packed),
                    encode(version),
                ):
                    if events:
                        session.execute(_ADD_EVENTS, id, events[-1].seq, data)
                    return Lease(run, owner, id)
                if _lock(session, run):
                    return None
                # Another run took the same microsecond.

        return await self._database.write(transaction)

    async def claim(self, run: RunKey, owner: str, seconds: float, *, replacing: str | None = None) -> Lease | None:
        def transaction(session: Session) -> Lease | None:
            row, now = _lock(session, run), session.now()
            if row is None or (row.is_held(now) and row.owner != replacing):
                return None
            session.execute(
                "UPDATE covey_runs SET status = 'running', updated = ?, owner = ?, lease = ?, due = ? WHERE id = ?",
                *(now, encode(owner), row.lease + 1, now + seconds, row.id),
            )
            return Lease(run, owner, row.lease + 1)

        return await self._database.write(transaction)

    async def renew(self, owner: str, runs: Collection[RunKey], seconds: float) -> set[RunKey]:
        keys = sorted({_key(run) for run in runs})

        def transaction(session: Session) -> set[RunKey]:
            due, lost = session.now() + seconds, set[tuple[bytes, bytes]]()
            for some in batches(keys):
                held = f"""FROM (VALUES {placeholders(len(some), "(?, ?)")}) AS wanted CROSS JOIN covey_runs
                           WHERE scope = column1 AND name = column2 AND owner = ?"""
                parameters = [*chain.from_iterable(some), encode(owner)]
                update = f"UPDATE covey_runs SET due = ? WHERE id IN (SELECT id {held} ORDER BY scope, name FOR UPDATE)"
                if session.execute(update, due, *parameters) < len(some):
                    lost |= set(some).difference(session.rows(f"SELECT scope, name {held}", *parameters))
            return {RunKey(decode(scope), decode(name)) for scope, name in lost}

        return await self._database.write(transaction) if keys else set()

    async def release(
        self,
        lease: Lease,
        events: Sequence[Event],
        status: Status,
        summary: dict[str, Any],
        *,
        due_in: float | None = None,
        letters: int | None = None,
    ) -> bool:
        packed, data = pack(summary), encode_events(events)

        def transaction(session: Session) -> bool:
            row, now = _lock(session, lease.run), session.now()
            if row is None or (row.owner, row.lease) != (lease.owner, lease.number):
                raise lease_lost(lease)
            if letters is not None and row.letters > letters:
                return False
            if events:
                session.execute(_ADD_EVENTS, row.id, events[-1].seq, data)
            session.execute(
                "UPDATE covey_runs SET status = ?, updated = ?, owner = NULL, due = ?, summary = ? WHERE id = ?",
                *(status, now, None if due_in is None else now + due_in, packed, row.id),
            )
            return True

        return await self._database.write(transaction)


@dataclass
class SQLInbox:
    _database: Database

    async def post(self, run: RunKey, key: str, letter: Any) -> Any:
        return (await self.post_all(run, {key: letter})).get(key, unpack(pack(letter)))

    async def post_all(self, run: RunKey, letters: Mapping[str, Any]) -> dict[str, Any]:
        packed = [(encode(key), pack(letter)) for key, letter in letters.items()]

        def transaction(session: Session) -> list[Row]:
            row = _lock(session, run)
            if row is None:
                raise unknown_run(run)
            query = "SELECT key, data FROM covey_letters WHERE run = ? AND key = ?"
            if earlier := [found for key, _ in packed for found in session.rows(query, row.id, key)]:
                return earlier
            due, now = row.due, session.now()
            if row.status == "waiting" and (due is None or due > now):
                due = now
            statement = "INSERT INTO covey_letters (run, number, key, data) VALUES (?, ?, ?, ?)"
            for number, (key, data) in enumerate(packed, row.letters):
                session.execute(statement, row.id, number, key, data)
            statement = "UPDATE covey_runs SET letters = letters + ?, due = ? WHERE id = ?"
            session.execute(statement, len(packed), due, row.id)
            return []

        return {decode(key): unpack(data) for key, data in await self._database.write(transaction)}

    async def letters(self, run: RunKey) -> list[tuple[str, Any]]:
        query = f"SELECT key, data FROM covey_letters WHERE run = {_RUN_ID} ORDER BY number"
        rows = await self._database.rows(query, *_key(run))
        return [(decode(key), unpack(data)) for key, data in rows]

    async def counts(self, owner: str) -> dict[RunKey, int]:
        query = "SELECT scope, name, letters FROM covey_runs WHERE owner = ? AND letters > 0"
        rows = await self._database.rows(query, encode(owner))
        return {RunKey(decode(scope), decode(name)): count for scope, name, count in rows}


@dataclass
class SQLIndex:
    _database: Database
    _table: str = "covey_runs"
    """The table, or a query that makes that of an older format look like it."""

    async def get(self, run: RunKey) -> RunRecord | None:
        query = f"{_SELECT_RUNS} {self._table} WHERE scope = ? AND name = ?"
        rows = await self._database.rows(query, *_key(run))
        return _record(rows[0]) if rows else None

    async def find(
        self,
        *,
        scope: str | None = None,
        status: Status | None = None,
        team: str | None = None,
        before: float | None = None,
        limit: int = 100,
        version: str | None = None,
    ) -> list[RunRecord]:
        filters = {
            "scope = ?": None if scope is None else encode(scope),
            "status = ?": status,
            "team = ?": None if team is None else encode(team),
            "version = ?": None if version is None else encode(version),
            "id < ?": None if before is None else round(_within_bigint(before * 1e6)),
        }
        given = {condition: value for condition, value in filters.items() if value is not None}
        query = f"{_SELECT_RUNS} {self._table} WHERE {' AND '.join(given) or 'TRUE'} ORDER BY id DESC LIMIT ?"
        rows = await self._database.rows(query, *given.values(), _within_bigint(limit))
        return [_record(row) for row in rows]

    async def due(self, teams: Collection[str], limit: int, version: str = "") -> list[RunRecord]:
        names = [encode(team) for team in teams]

        def query(session: Session) -> list[Row]:
            statement = f"""{_SELECT_RUNS} {self._table} WHERE team IN ({placeholders(len(names))})
                            AND version = ? AND due <= ? ORDER BY due LIMIT ?"""
            return session.rows(statement, *names, encode(version), session.now(), _within_bigint(limit))

        return [_record(row) for row in await self._database.read(query)] if names else []

    async def delete(self, run: RunKey) -> bool:
        def transaction(session: Session) -> bool:
            row = _lock(session, run)
            if row is None or row.is_held(session.now()):
                return False
            session.execute("DELETE FROM covey_events WHERE run = ?", row.id)
            session.execute("DELETE FROM covey_letters WHERE run = ?", row.id)
            session.execute("DELETE FROM covey_runs WHERE id = ?", row.id)
            return True

        return await self._database.write(transaction)


class _LockedRun(NamedTuple):
    owner: str | None
    id: int
    status: Status
    lease: int
    due: float | None
    letters: int

    def is_held(self, now: float) -> bool:
        return self.owner is not None and self.due is not None and self.due > now


def _lock(session: Session, run: RunKey) -> _LockedRun | None:
    query = "SELECT owner, id, status, lease, due, letters FROM covey_runs WHERE scope = ? AND name = ? FOR UPDATE"
    for owner, *rest in session.rows(query, *_key(run)):
        return _LockedRun(None if owner is None else decode(owner), *rest)
    return None


def _key(run: RunKey) -> tuple[bytes, bytes]:
    return encode(run.scope), encode(run.id)


def _within_bigint(number: float) -> float:
    return min(max(number, 0), 2**62)


def _record(row: Row) -> RunRecord:
    scope, name, team, status, id, updated, owner, due, summary, version = row
    holder = None if owner is None else decode(owner)
    return RunRecord(
        decode(scope),
        decode(name),
        decode(team),
        status,
        id / 1e6,
        updated,
        holder,
        due,
        unpack(summary),
        decode(version),
    )
