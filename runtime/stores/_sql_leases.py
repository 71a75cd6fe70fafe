"""`LeaseStore` in SQL. The runs that a node starts together share a transaction, and so do those that it ends."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from time import monotonic
from typing import Any

from covey.runtime._combiner import Combiner
from covey.runtime._events import Event, encode_events
from covey.runtime._message_store import Notice
from covey.runtime._names import check_length, decode, encode
from covey.runtime._packing import pack
from covey.runtime._run_record import Lease, RunKey, Status
from covey.runtime._store import lease_lost
from covey.runtime._store_link import DUE, SLOW_POLL, STALL
from covey.runtime.stores._database import BATCH, Database, Row, Session, batches, insert_rows
from covey.runtime.stores._sql_blobs import hold_blobs
from covey.runtime.stores._sql_lanes import leave_lanes, leave_queue
from covey.runtime.stores._sql_publishing import publish_notices
from covey.runtime.stores._sql_rows import among, holder_name, key_columns, lock_run, lock_runs


@dataclass(slots=True)
class Change:
    """A run's new summary and events, encoded. `seq` is that of the last event, or 0 if there is none."""

    summary: bytes
    seq: int
    data: bytes = b""
    blobs: dict[bytes, bytes] = field(default_factory=dict)

    @classmethod
    def of(cls, summary: dict[str, Any], events: Sequence[Event]) -> "Change":
        change = cls(pack(summary), events[-1].seq if events else 0)
        change.data = encode_events(events, change.blobs)
        return change


@dataclass(slots=True)
class Creation:
    """With no `seconds` the run is queued. Its row then has an owner only so that this node can tell it for its own."""

    run: RunKey
    team: str
    version: str
    tags: Collection[str]
    owner: str
    seconds: float | None
    change: Change
    lane: str = ""

    def row(self, id: int, now: float) -> Row:
        names = *key_columns(self.run), encode(self.team), encode(self.version)
        status, due = ("queued", None) if self.seconds is None else ("running", now + self.seconds)
        return id, *names, status, id / 1e6, encode(self.owner), id, due, 0, self.change.summary, self.lane


@dataclass(slots=True)
class _Release:
    lease: Lease
    status: Status
    due_in: float | None
    letters: int | None
    change: Change
    notice: Notice | None


class SQLLeases:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._creations = Combiner[Creation, Lease | None](lambda all: database.write(partial(create_runs, all)), BATCH)
        self._releases = Combiner[_Release, bool](lambda all: database.write(partial(_release, all)), BATCH)

    async def drain(self) -> None:
        await self._creations.drain()
        await self._releases.drain()

    async def create(
        self,
        run: RunKey,
        team: str,
        summary: dict[str, Any],
        events: Sequence[Event],
        owner: str,
        seconds: float,
        version: str = "",
        tags: Collection[str] = (),
    ) -> Lease | None:
        check_length("A run's scope, id and team", run.scope + run.id + team)
        creation = Creation(run, team, version, tags, owner, seconds, Change.of(summary, events))
        return await self._creations.submit(creation)

    async def claim(
        self, run: RunKey, owner: str, seconds: float, *, replacing: str | None = None, updated: float | None = None
    ) -> Lease | None:
        asked, link = monotonic(), self._database.link

        def transaction(session: Session) -> Lease | None:
            row, now = lock_run(session, run), session.now()
            if row is None or updated not in (None, row.updated):
                return None
            if monotonic() > asked + STALL:
                link.note_outage()
            # Its owner could not renew while the store was away, and gets one more lease to do so.
            is_excused = (
                row.status == "running"
                and row.owner is not None
                and row.updated < link.back_at
                and now < link.back_at + seconds
            )
            if (row.is_held(now) or is_excused) and row.owner != replacing:
                return None
            session.execute(
                """UPDATE covey_runs SET status = 'running', updated = ?, owner = ?, lease = ?, due = ?, grace = NULL
                   WHERE id = ?""",
                *(now, encode(owner), row.lease + 1, now + seconds, row.id),
            )
            if row.status == "queued":
                leave_queue(session, [row.id])
            return Lease(run, owner, row.lease + 1)

        return await self._database.write(transaction)

    async def renew(self, owner: str, runs: Collection[RunKey], seconds: float) -> set[RunKey]:
        keys = sorted({key_columns(run) for run in runs})

        def transaction(session: Session) -> set[RunKey]:
            due, lost = session.now() + seconds, set[tuple[bytes, bytes]]()
            for some in batches(keys):
                wanted, given = among(session, some)
                held, parameters = f"{wanted} AND owner = ?", [*given, encode(owner)]
                locked = f"SELECT id {held} AND grace IS NULL ORDER BY scope, name FOR UPDATE"
                renewed = session.execute(f"UPDATE covey_runs SET due = ? WHERE id IN ({locked})", due, *parameters)
                if renewed < len(some):
                    lost |= set(some).difference(session.rows(f"SELECT scope, name {held}", *parameters))
            return {RunKey(decode(scope), decode(name)) for scope, name in lost}

        return await self._database.write(transaction) if keys else set()

    async def extend(self, lease: Lease, seconds: float, *, grace: float | None = None, letters: int = 0) -> bool:
        def transaction(session: Session) -> bool:
            row, now = lock_run(session, lease.run), session.now()
            if row is None or not row.is_under(lease):
                raise lease_lost(lease)
            if grace is not None and row.letters > letters:
                return False
            statement = "UPDATE covey_runs SET updated = ?, due = ?, grace = ? WHERE id = ?"
            session.execute(statement, now, now + seconds, grace, row.id)
            return True

        return await self._database.write(transaction)

    async def release(
        self,
        lease: Lease,
        events: Sequence[Event],
        status: Status,
        summary: dict[str, Any],
        *,
        due_in: float | None = None,
        letters: int | None = None,
        notice: Notice | None = None,
    ) -> bool:
        return await self._releases.submit(_Release(lease, status, due_in, letters, Change.of(summary, events), notice))


def create_runs(creations: list[Creation], session: Session) -> list[Lease | None]:
    first = {creation.run: creation for creation in reversed(creations)}
    left, ids = [creation for creation in creations if first[creation.run] is creation], dict[RunKey, int]()
    while left:
        now = session.now()
        # Lease numbers start at the id, so a deleted run's lease is invalid for a new run of the same name.
        start = max(int(now * 1e6), session.rows("SELECT coalesce(max(id), 0) + 1 FROM covey_runs")[0][0])
        rows = [new.row(id, now) for id, new in zip(count(start), left, strict=False)]
        table = (
            "covey_runs (id, scope, name, team, version, status, updated, owner, lease, due, letters, summary, lane)"
        )
        tried = {new.run: row[0] for new, row in zip(left, rows, strict=True)}
        if insert_rows(session, table, rows, "ON CONFLICT DO NOTHING") == len(rows):
            ids |= tried
            break
        # Some names are taken, or another node's runs took the same microseconds.
        found = lock_runs(session, tried)
        ids |= {
            new.run: row.id
            for new in left
            if (row := found.get(new.run)) and row.is_under(Lease(new.run, new.owner, tried[new.run]))
        }
        left = [new for new in left if new.run not in found]
    _add_events(session, [(id, first[run].change) for run, id in ids.items()])
    insert_rows(session, "covey_tags", [(tag, id) for run, id in ids.items() for tag in set(first[run].tags)])
    return [
        Lease(new.run, new.owner, ids[new.run]) if new.run in ids and first[new.run] is new else None
        for new in creations
    ]


def _release(releases: list[_Release], session: Session) -> list[bool | Exception]:
    rows, now = lock_runs(session, [release.lease.run for release in releases]), session.now()
    results: list[bool | Exception] = []
    accepted: dict[int, _Release] = {}
    for release in releases:
        row = rows.get(release.lease.run)
        if row is None or not row.is_under(release.lease) or row.id in accepted:
            results.append(lease_lost(release.lease))
        elif release.letters is not None and row.letters > release.letters:
            results.append(False)
        else:
            results.append(True)
            accepted[row.id] = release
    _add_events(session, [(id, release.change) for id, release in accepted.items()])
    ends = [
        (each.status, now, None if each.due_in is None else now + max(0, each.due_in), each.change.summary, id)
        for id, each in accepted.items()
    ]
    update = "UPDATE covey_runs SET status = {}, updated = {}, owner = NULL, due = {}, grace = NULL, summary = {}"
    if session.dialect == "sqlite":  # which has UPDATE FROM only since 3.33, and no round trips to save
        session.execute_many(f"{update.format(*'????')} WHERE id = ?", ends)
    elif ends:
        batch, parameters = session.values(ends)
        update = update.format("column1", "column2", "column3", "column4")
        session.rows(f"{update} FROM {batch} WHERE id = column5 RETURNING 1", *parameters)
    if any(each.due_in is not None and each.due_in < 2 * SLOW_POLL for each in accepted.values()):
        session.notify(DUE)
    stopped = (rows[each.lease.run] for each in accepted.values() if each.status != "running")
    leave_lanes(session, {row.id: row.lane for row in stopped if row.lane})
    publish_notices(session, [each.notice for each in accepted.values() if each.notice], now)
    return results


def _add_events(session: Session, changes: Sequence[tuple[int, Change]]) -> None:
    rows = [(id, change.seq, change.data) for id, change in changes if change.seq]
    insert_rows(session, "covey_events (run, seq, data)", rows)
    for id, change in changes:
        hold_blobs(session, holder_name(id), change.blobs)
