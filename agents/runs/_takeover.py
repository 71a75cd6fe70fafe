"""Taking a stored run over, to drive it, and what is done with one that cannot be driven."""

from __future__ import annotations

from dataclasses import replace
from time import time
from typing import TYPE_CHECKING

from covey.agents.core._budget import Budget, renewed, write_budget
from covey.agents.core._events import Checkpoint, RunResumed
from covey.agents.runs._conversation_queue import clear_head, enter_again, wake_orphans
from covey.agents.runs._driver import Driver
from covey.agents.runs._fit import check_fit, check_models
from covey.agents.runs._initial_state import context_type
from covey.agents.runs._losses import attempts_left, backoff, given_up, has_lost_its_owner, seconds_at_work
from covey.agents.runs._notices import Announcement
from covey.agents.runs._options import RunConfig
from covey.agents.runs._snapshot import RunSnapshot, read_snapshot
from covey.runtime._errors import CoveyError, RunConflict
from covey.runtime._leases import is_gone
from covey.runtime._log import get_logger
from covey.runtime._queue_store import Taken
from covey.runtime._run_record import Lease, RunRecord, Status
from covey.runtime._store_link import POLL

if TYPE_CHECKING:
    from covey.agents.runs._manager import RunManager

log = get_logger("runs")


async def take_over(
    manager: RunManager, record: RunRecord, config: RunConfig | None, budget: Budget | None, by_host: bool
) -> Driver | None:
    """Only a host backs off from a run that keeps losing its owners, and gives up on it. A caller has asked for it."""
    key = record.key
    snapshot = await manager.snapshot(key)
    if config and not _is_new_from_queue(snapshot):
        check_fit(config, snapshot)
    # Another node may have dealt with the run since `record` was read. Claiming it would undo an end or a backoff.
    updated = record.updated if by_host or record.status == "running" else None
    if (lease := await _claim(manager, record, updated)) is None:
        return None
    if newer := await manager.store.journal.read(key, len(snapshot.events)):
        snapshot = read_snapshot([*snapshot.events, *newer])
    return await _go_on(manager, lease, record, snapshot, config, budget, by_host)


async def start_taken(manager: RunManager, taken: Taken, config: RunConfig) -> None:
    """Drive a run that has come from the queue."""
    record = replace(taken.record, status="running", version=config.member._run_version)
    if taken.events:
        await _go_on(manager, taken.lease, record, read_snapshot(taken.events), config, None, True, taken.letters)
    else:  # The sweeper finds out why its journal cannot be read, as for any stored run.
        await manager.store.leases.release(taken.lease, [], "running", record.summary, due_in=0)


def _is_new_from_queue(snapshot: RunSnapshot) -> bool:
    return snapshot.started.queued and len(snapshot.events) == 1


def _refusal(manager: RunManager, config: RunConfig, snapshot: RunSnapshot) -> CoveyError | None:
    """Why a queued run cannot begin. It then fails, or it would keep every later message of its mailbox waiting."""
    try:
        check_fit(config, snapshot)
        check_models(config, manager.runtime, snapshot.budget)
    except CoveyError as error:
        return error
    return None


async def _go_on(
    manager: RunManager,
    lease: Lease,
    record: RunRecord,
    snapshot: RunSnapshot,
    config: RunConfig | None,
    budget: Budget | None,
    by_host: bool,
    signals: int | None = None,
) -> Driver | None:
    """Drive a run that this node has claimed. `signals` is how many its inbox holds, if that is known."""
    ended, conversation = snapshot.ended, manager.conversation(snapshot.started)
    # Another node may have brought it to an end since `record` was read, and nobody has asked to resume that.
    if ended and ended.status not in ("waiting", record.status):
        await _undo_claim(manager, lease, ended.status)
        return None
    try:
        if conversation and (config or snapshot.joined):
            await enter_again(manager, conversation, snapshot)
    except RunConflict:
        await _undo_claim(manager, lease, ended.status if ended and record.status != "failed" else record.status)
        raise
    if conversation and record.owner:
        await wake_orphans(manager, conversation, record.owner)
    if is_lost := has_lost_its_owner(record, snapshot):
        manager.note_takeover(record)
    # If the store has been away or full since that attempt began, the run is not to blame.
    if is_lost := is_lost and record.updated > manager.store.link.back_at:
        snapshot.seconds = seconds_at_work(record, snapshot, manager.runtime.lease, manager.store.link.now())
        snapshot.losses += 1
    if by_host and await _postpone(manager, lease, record, snapshot, is_lost):
        return None
    budget = snapshot.budget if budget is None else renewed(snapshot.budget, budget)
    kind = config and context_type(config.member, snapshot.started)
    driver = Driver(manager, lease, snapshot, config, budget, kind, record)
    try:
        await driver.read_signals(signals)
    except BaseException:
        driver.free_slot()
        raise
    resumed = RunResumed(agent=record.team, budget=write_budget(budget), seconds=snapshot.seconds, after_loss=is_lost)
    if config and _is_new_from_queue(snapshot):
        if (outline := config.member.blueprint.outline) != snapshot.started.outline:
            resumed.outline = outline
        if refusal := _refusal(manager, config, snapshot):
            driver.stop(refusal)
    driver.journal.append(resumed)
    maybe = "" if is_gone(record.owner) else " That process may still be alive, and the call may still be under way."
    driver.steps.abandon("", f"The process that made it lost the run.{maybe}")
    if by_host and attempts_left(snapshot) <= 0:
        driver.stop(given_up(snapshot))
    elif not is_lost and any(isinstance(event, Checkpoint) for event in snapshot.events):
        driver.journal.make_provisional()  # in case the replay finds that the code has changed
    manager.drive(driver)
    return driver


async def _postpone(manager: RunManager, lease: Lease, record: RunRecord, snapshot: RunSnapshot, is_lost: bool) -> bool:
    """Give the run back for a while, if it has just lost an owner again, or if this is no time for its last attempt.

    Last attempts are made one at a time, so that one run does not fail another.
    """
    left = attempts_left(snapshot)
    if is_lost and snapshot.losses > 1 and left > 0:
        events, losses = [_resumption(record, snapshot, after_loss=True)], snapshot.losses
    elif left == 1 and not manager.begin_last_attempt(lease.run, len(snapshot.events)):
        events, losses = [], 2
    else:
        return False
    seconds = backoff(losses, manager.runtime.lease)
    await manager.store.leases.release(lease, events, "running", record.summary, due_in=seconds)
    return True


async def set_aside(manager: RunManager, record: RunRecord, error: Exception, status: Status = "failed") -> bool:
    """End a run in the index alone, since its journal cannot be read or added to. False if it has an owner."""
    if (lease := await _claim(manager, record)) is None:
        return False
    summary = record.summary | {"error": str(error), "set_aside": True}
    news = Announcement.of_set_aside(record, status, error, manager.store.link.now())
    await manager.store.leases.release(lease, [], status, summary, notice=news.stored)
    news.publish(manager.runtime)
    log.warning("run set aside", run_id=record.id, error=str(error))
    if (id := record.summary.get("conversation")) is not None:
        await clear_head(manager, manager.conversation_called(record.scope, id))
    return True


async def retry(manager: RunManager, record: RunRecord) -> None:
    """Make a run that has failed, or has run out of budget, due for a host."""
    key = record.key
    if record.status not in ("failed", "exhausted"):
        raise RunConflict(f'Run "{key.id}" is {record.status}. Only one that is failed or exhausted can be retried.')
    if (lease := await _claim(manager, record)) is None:
        raise RunConflict(f'Run "{key.id}" has just been resumed.')
    status: Status = record.status
    try:
        snapshot = await manager.snapshot(key)
        if snapshot.ended and snapshot.ended.status not in ("waiting", status):
            status = snapshot.ended.status
            raise RunConflict(f'Run "{key.id}" has ended as {status} meanwhile.')
        if conversation := manager.conversation(snapshot.started):
            await enter_again(manager, conversation, snapshot)
    except CoveyError:
        await _undo_claim(manager, lease, status)
        raise
    summary = {name: value for name, value in record.summary.items() if name not in ("error", "set_aside")}
    await manager.store.leases.release(lease, [_resumption(record, snapshot)], "running", summary, due_in=0)


def _resumption(record: RunRecord, snapshot: RunSnapshot, after_loss: bool = False) -> RunResumed:
    """The next event of a run that is left for a host to drive."""
    resumed = RunResumed(run_id=record.id, seq=len(snapshot.events) + 1, agent=record.team, time=time())
    resumed.budget, resumed.seconds, resumed.after_loss = write_budget(snapshot.budget), snapshot.seconds, after_loss
    return resumed


async def _claim(manager: RunManager, record: RunRecord, updated: float | None = None) -> Lease | None:
    replacing = record.owner if is_gone(record.owner) else None
    return await manager.store.leases.claim(
        record.key, manager.owner, manager.lease_seconds, replacing=replacing, updated=updated
    )


async def _undo_claim(manager: RunManager, lease: Lease, status: Status) -> None:
    summary = (await manager.record(lease.run)).summary
    await manager.store.leases.release(lease, [], status, summary, due_in=POLL if status == "running" else None)
