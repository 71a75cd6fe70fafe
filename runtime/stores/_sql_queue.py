"""`QueueStore` in SQL. A queued run is a row of `covey_runs` like any other, with one more in `covey_queue`."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from itertools import zip_longest

from covey.runtime._combiner import Combiner
from covey.runtime._errors import BacklogFull
from covey.runtime._events import decode_events
from covey.runtime._names import check_length, decode, encode
from covey.runtime._queue_store import QueueCounts, QueuedRun, Taken, queue_full, queue_name
from covey.runtime._run_record import Lease, RunKey
from covey.runtime._store_link import DUE
from covey.runtime.stores._database import BATCH, Database, Row, Session, columns, insert_rows
from covey.runtime.stores._depths import Depths
from covey.runtime.stores._sql_blobs import blob_reader
from covey.runtime.stores._sql_lanes import advance, leave_queue, lock_lanes
from covey.runtime.stores._sql_leases import Change, Creation, create_runs
from covey.runtime.stores._sql_messages import consume
from covey.runtime.stores._sql_rows import among, key_columns
from covey.runtime.stores._sql_runs import RUN_COLUMNS, read_record

_Addition = tuple[QueuedRun, Creation]


class SQLQueue:
    def __init__(self, database: Database) -> None:
        self._database, self._depths = database, Depths()
        self._additions = Combiner[_Addition, bool | BacklogFull](
            lambda all: database.write(partial(self._add, all)), BATCH
        )

    async def drain(self) -> None:
        await self._additions.drain()

    async def add(self, runs: Sequence[QueuedRun], owner: str) -> list[bool | BacklogFull]:
        additions = []
        for new in runs:
            check_length("A run's scope, id and team", new.run.scope + new.run.id + new.team)
            change = Change.of(new.summary, new.events)
            additions.append((new, Creation(new.run, new.team, new.version, new.tags, owner, None, change, new.lane)))
        if len(additions) != 1:
            return await self._database.write(partial(self._add, additions))
        try:
            return [await self._additions.submit(additions[0])]
        except BacklogFull as full:
            return [full]

    def _add(self, additions: list[_Addition], session: Session) -> list[bool | BacklogFull]:
        refusals = self._refusals([new for new, _ in additions], session)
        admitted = {at: addition for at, addition in enumerate(additions) if at not in refusals}
        unhandled = consume(session, [new.delivery for new, _ in admitted.values() if new.delivery is not None])
        wanted = {
            at: each for at, each in admitted.items() if each[0].delivery is None or each[0].delivery in unhandled
        }
        leases, now = create_runs([creation for _, creation in wanted.values()], session), session.now()
        ids = {at: lease.number for at, lease in zip(wanted, leases, strict=True) if lease}  # A first lease is the id.
        created = {id: additions[at][0] for at, id in ids.items()}
        lock_lanes(session, lanes := {new.lane for new in created.values() if new.lane})
        rows = [_queue_row(id, new, now) for id, new in created.items()]
        insert_rows(session, "covey_queue (run, queue, scope, priority, due, lane, stage)", rows)
        advance(session, lanes, now)
        session.notify(DUE)
        return [refusals.get(at, at in ids) for at in range(len(additions))]

    def _refusals(self, runs: list[QueuedRun], session: Session) -> dict[int, BacklogFull]:
        """The error for each run that there is no room for, by its position."""

        def count(queue: str, scope: bytes) -> int:
            return int(
                session.rows("SELECT count(*) FROM covey_queue WHERE queue = ? AND scope = ?", queue, scope)[0][0]
            )

        def exists(run: RunKey) -> bool:
            wanted, parameters = among(session, [key_columns(run)])
            return bool(session.rows(f"SELECT 1 {wanted}", *parameters))

        lines = [(queue_name(new.team, new.version), encode(new.run.scope)) for new in runs]
        limits = {line: new.backlog for line, new in zip(lines, runs, strict=True)}
        room = {
            line: self._depths.room(line, limits[line], n, partial(count, *line)) for line, n in Counter(lines).items()
        }
        refusals = {}
        for at, (line, new) in enumerate(zip(lines, runs, strict=True)):
            room[line] -= 1
            if room[line] < 0 and not exists(new.run):
                refusals[at] = queue_full(new)
        return refusals

    async def next_due(self, queues: Collection[tuple[str, str]]) -> dict[tuple[str, str], float]:
        names = {queue_name(*each): each for each in queues}

        def query(session: Session) -> list[Row]:
            ready = "SELECT 0 FROM covey_queue WHERE queue = column1 AND stage = 'ready' LIMIT 1"
            delayed = "SELECT min(due) FROM covey_queue WHERE queue = column1 AND stage = 'delayed'"
            return [
                row
                for batch, parameters in columns(session, names)
                for row in session.rows(f"SELECT column1, coalesce(({ready}), ({delayed})) FROM {batch}", *parameters)
            ]

        return {names[name]: due for name, due in await self._database.read(query) if due is not None}

    async def take(
        self, team: str, versions: Sequence[str], limit: int, after: tuple[str, str] | None, owner: str, seconds: float
    ) -> list[Taken]:
        def transaction(session: Session) -> list[Taken]:
            now, queues = session.now(), {version: queue_name(team, version) for version in versions}
            _end_delays(session, list(queues.values()), now)
            lines = _next_lines(session, queues, after, limit)
            shares = (limit // len(lines) + (at < limit % len(lines)) for at in range(len(lines)))
            heads = [_head(session, queues[line[1]], line[0], n) for line, n in zip(lines, shares, strict=True)]
            rows = [row for turn in zip_longest(*heads) for row in turn if row]
            if not rows:
                return []
            ids = [row[0] for row in rows]
            batch, parameters = session.values([(id,) for id in ids])
            session.execute(
                f"""UPDATE covey_runs SET status = 'running', updated = ?, owner = ?, lease = lease + 1, due = ?,
                    version = ? WHERE id IN (SELECT column1 FROM {batch})""",
                *(now, encode(owner), now + seconds, encode(versions[0]), *parameters),
            )
            leave_queue(session, ids)
            query = f"SELECT run, data FROM covey_events WHERE run IN (SELECT column1 FROM {batch})"
            journals = dict[int, bytes](session.rows(query, *parameters))
            return [_taken(session, row, journals.get(row[0], b""), owner) for row in rows]

        limit = min(limit, BATCH)
        return await self._database.write(transaction)

    async def counts(self) -> list[QueueCounts]:
        def query(session: Session) -> list[Row]:
            lines = """SELECT min(run) AS sample, count(*) AS total, count(CASE WHEN due <= ? THEN 1 END) AS ready,
                              min(due) AS oldest FROM covey_queue WHERE stage <> 'taken' GROUP BY queue, scope"""
            named = f"SELECT team, version, scope, total, ready, oldest FROM ({lines}) AS lines CROSS JOIN covey_runs"
            return session.rows(f"{named} WHERE id = sample", session.now())

        return [
            QueueCounts(decode(team), decode(version), decode(scope), ready, total - ready, oldest if ready else None)
            for team, version, scope, total, ready, oldest in await self._database.read(query)
        ]


def _queue_row(id: int, new: QueuedRun, now: float) -> Row:
    stage = "delayed" if new.delay else "behind" if new.lane else "ready"
    return id, queue_name(new.team, new.version), encode(new.run.scope), new.priority, now + new.delay, new.lane, stage


def _end_delays(session: Session, queues: list[str], now: float) -> None:
    batch, parameters = session.values([(queue,) for queue in queues])
    due = f"FROM covey_queue WHERE queue IN (SELECT column1 FROM {batch}) AND stage = 'delayed' AND due <= ?"
    if rows := session.rows(f"SELECT run, lane {due} LIMIT 10000", *parameters, now):
        lock_lanes(session, lanes := {lane for _, lane in rows if lane})
        for batch, parameters in columns(session, (id for id, _ in rows)):
            free = f"SELECT run FROM covey_queue WHERE run IN (SELECT column1 FROM {batch}) AND stage = 'delayed'"
            session.execute(
                f"""UPDATE covey_queue SET stage = CASE WHEN lane = '' THEN 'ready' ELSE 'behind' END
                    WHERE run IN ({free} FOR UPDATE SKIP LOCKED)""",
                *parameters,
            )
        advance(session, lanes, now)
        session.notify(DUE)


def _next_lines(
    session: Session, queues: dict[str, str], after: tuple[str, str] | None, limit: int
) -> list[tuple[str, str]]:
    """The scopes and versions with ready runs that come next in rotation. Each scope costs one step in an index."""
    ready = "FROM covey_queue WHERE queue = ? AND stage = 'ready'"
    query = f"""WITH RECURSIVE found (name) AS (
                    SELECT (SELECT scope {ready} AND scope >= ? ORDER BY scope LIMIT 1)
                    UNION ALL SELECT (SELECT scope {ready} AND scope > name ORDER BY scope LIMIT 1)
                    FROM found WHERE name IS NOT NULL)
                SELECT name FROM found WHERE name IS NOT NULL LIMIT ?"""

    def lines_from(scope: str) -> set[tuple[str, str]]:
        return {
            (decode(name), version)
            for version, queue in queues.items()
            for (name,) in session.rows(query, queue, encode(scope), queue, limit + 1)
        }

    later = sorted(line for line in lines_from(after[0]) if line > after) if after else []
    earlier = sorted(lines_from("").difference(later)) if len(later) < limit else []
    return [*later, *earlier][:limit]


def _head(session: Session, queue: str, scope: str, limit: int) -> list[Row]:
    """The first runs of one scope. Those that another node is taking, or cancelling, are passed over."""
    first = """SELECT run, priority, due AS place FROM covey_queue WHERE queue = ? AND scope = ? AND stage = 'ready'
               ORDER BY priority DESC, due, run LIMIT ? FOR UPDATE SKIP LOCKED"""
    query = f"""SELECT id, lease, letters, {RUN_COLUMNS} FROM ({first}) AS head CROSS JOIN covey_runs WHERE id = run
                ORDER BY priority DESC, place, id FOR UPDATE SKIP LOCKED"""
    return session.rows(query, queue, encode(scope), limit)


def _taken(session: Session, row: Row, journal: bytes, owner: str) -> Taken:
    (_, lease, letters), record = row[:3], read_record(row[3:])

    try:
        events = decode_events(journal, record.id, blob_reader(session))
    except Exception:  # The host reads it again, and learns why. It must not keep the others from being taken.
        events = []
    return Taken(record, Lease(record.key, owner, lease + 1), events, letters)
