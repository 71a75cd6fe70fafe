"""Lanes in SQL: queued runs that go one at a time, in order, as the messages in an agent's mailbox do.

A row of `covey_queue` has a stage. It is `delayed` until its time, `behind` while its lane has a run ahead of it, and
`ready` for any host. A run in a lane keeps its row, as `taken`, until it first ends or waits.
"""

from collections.abc import Collection

from covey.runtime._store_link import DUE
from covey.runtime.stores._database import Session, columns


def lock_lanes(session: Session, lanes: Collection[str]) -> None:
    """Otherwise one node could add a run behind another just as that leaves, and neither would make it ready."""
    if lanes:
        session.lock([lane.encode() for lane in lanes])


def advance(session: Session, lanes: Collection[str], now: float) -> int:
    """Make the first run ready in each of these locked lanes that has none ready or taken. Returns how many."""
    in_lane = "FROM covey_queue WHERE lane = column1 AND lane <> ''"  # The index has only such rows.
    first = f"SELECT run {in_lane} AND stage = 'behind' ORDER BY due, run LIMIT 1"
    busy = f"SELECT 1 {in_lane} AND stage IN ('ready', 'taken') LIMIT 1"
    made_ready = 0
    for batch, parameters in columns(session, lanes):
        is_due = f"lane IN (SELECT column1 FROM {batch}) AND lane <> '' AND stage = 'delayed' AND due <= ?"
        session.execute(f"UPDATE covey_queue SET stage = 'behind' WHERE {is_due}", *parameters, now)
        made_ready += session.execute(
            f"""UPDATE covey_queue SET stage = 'ready'
                WHERE stage = 'behind' AND run IN (SELECT ({first}) FROM {batch} WHERE ({busy}) IS NULL)""",
            *parameters,
        )
    return made_ready


def leave_queue(session: Session, ids: Collection[int]) -> None:
    """These runs are no longer queued. One that was ready keeps its lane busy."""
    for batch, parameters in columns(session, ids):
        among = f"run IN (SELECT column1 FROM {batch})"
        deleted = session.execute(
            f"DELETE FROM covey_queue WHERE {among} AND (lane = '' OR stage <> 'ready')", *parameters
        )
        if deleted < len(ids):
            session.execute(f"UPDATE covey_queue SET stage = 'taken' WHERE {among}", *parameters)


def leave_lanes(session: Session, lanes: dict[int, str]) -> None:
    """Let the next run go in the lanes of these runs, which are given by id."""
    if not lanes:
        return
    lock_lanes(session, lanes.values())
    for batch, parameters in columns(session, lanes):
        session.execute(f"DELETE FROM covey_queue WHERE run IN (SELECT column1 FROM {batch})", *parameters)
    if advance(session, set(lanes.values()), session.now()):
        session.notify(DUE)
