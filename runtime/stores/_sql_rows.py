"""What the SQL for runs has in common. Whatever changes a run locks its row first."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from covey.runtime._names import decode, encode
from covey.runtime._packing import unpack
from covey.runtime._run_record import Lease, RunKey, Status
from covey.runtime.stores._database import Row, Session

RUN_ID = "(SELECT id FROM covey_runs WHERE scope = ? AND name = ?)"


class LockedRun(NamedTuple):
    owner: str | None
    id: int
    status: Status
    lease: int
    due: float | None
    letters: int
    updated: float
    grace: float | None
    lane: str

    def is_held(self, now: float) -> bool:
        return self.owner is not None and self.due is not None and self.due > now

    def is_under(self, lease: Lease) -> bool:
        return (self.owner, self.lease) == (lease.owner, lease.number)


def lock_runs(session: Session, runs: Iterable[RunKey]) -> dict[RunKey, LockedRun]:
    """The rows that exist. Every statement locks runs in this order, so none deadlocks with another."""
    wanted, parameters = among(session, [key_columns(run) for run in runs])
    query = f"""SELECT scope, name, owner, id, status, lease, due, letters, updated, grace, lane FROM covey_runs
                WHERE id IN (SELECT id {wanted}) ORDER BY scope, name FOR UPDATE"""
    return {
        RunKey(decode(scope), decode(name)): LockedRun(None if owner is None else decode(owner), *rest)
        for scope, name, owner, *rest in session.rows(query, *parameters)
    }


def lock_run(session: Session, run: RunKey) -> LockedRun | None:
    return lock_runs(session, [run]).get(run)


def among(session: Session, keys: Sequence[Row]) -> tuple[str, list[object]]:
    """The rest of a query for the runs that have these `key_columns`, and its parameters."""
    batch, parameters = session.values(keys)
    return f"FROM {batch} CROSS JOIN covey_runs WHERE scope = column1 AND name = column2", parameters


def key_columns(run: RunKey) -> tuple[bytes, bytes]:
    return encode(run.scope), encode(run.id)


def holder_name(id: int) -> bytes:
    """What a run holds its media under."""
    return b"run %d" % id


def read_summary(data: bytes) -> dict[str, Any]:
    """One damaged row must not keep every listing that includes it from being read."""
    try:
        return dict(unpack(data))
    except (ValueError, TypeError):
        return {"error": "Its row in the index is damaged."}
