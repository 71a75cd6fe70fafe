"""How the runs of a conversation take turns. One that has to wait is parked, and the run ahead of it wakes it."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from typing import TYPE_CHECKING

from covey.agents.core._context_events import joined_context
from covey.agents.core._context_updates import changes
from covey.agents.core._errors import ConversationBusy
from covey.agents.core._events import ContextUpdated, ConversationJoined, RunStarted
from covey.agents.core._file_history import FileHistory
from covey.agents.core._stored_files import FileChanged
from covey.agents.runs._conversation import LONGEST_QUEUE, Conversation, ForeignConversation, Past
from covey.agents.runs._initial_state import check_context
from covey.agents.runs._options import IfBusy, RunConfig
from covey.agents.runs._snapshot import RunSnapshot
from covey.runtime._errors import DamagedJournal, UnknownRun
from covey.runtime._labels import own_labels, tags_for
from covey.runtime._run_record import OPEN, UNDER_WAY, Lease, RunKey, RunRecord

if TYPE_CHECKING:
    from covey.agents.runs._driver import Driver
    from covey.agents.runs._manager import RunManager

_LOOKS_AGAIN = 30
"""Lease times after which a parked run looks at the queue unwoken. It is parked for four times as long."""


async def enter(
    manager: RunManager,
    conversation: Conversation,
    lease: Lease,
    started: RunStarted,
    if_busy: IfBusy,
    confined_to: Mapping[str, str] | None,
) -> None:
    try:
        if if_busy == "reject":
            await clear_head(manager, conversation)
        ahead = await conversation.enter(
            started.run_id,
            alone=if_busy == "reject",
            seeded=_seeded(started),
            labels=started.labels,
            confined_to=confined_to,
        )
    except (ConversationBusy, ForeignConversation):
        await manager.store.leases.release(lease, [], "cancelled", {})
        await manager.store.index.delete(lease.run)
        raise
    for run_id in reversed(ahead) if if_busy == "cancel" else ():
        manager.runtime.start_task(manager.cancel(RunKey(started.scope, run_id), "a newer message"))


async def enter_again(manager: RunManager, conversation: Conversation, snapshot: RunSnapshot) -> None:
    """Put a stored run in line, if it is not. Raises `RunConflict` if the conversation has moved on without it."""
    started, length = snapshot.started, len(snapshot.events)
    if snapshot.joined and not started.steps_aside:
        await conversation.enter(started.run_id, joined=snapshot.joined)
        return
    if snapshot.joined and snapshot.ended:  # Its last owner may not have left yet.
        await leave(manager, conversation, started.run_id, snapshot)
    labels = own_labels(started.labels, started.passed_on)
    await conversation.enter(started.run_id, seeded=_seeded(started), after=length, labels=labels)


def _seeded(started: RunStarted) -> str | None:
    return None if started.context is None else started.context_class


async def leave(manager: RunManager, conversation: Conversation, run_id: str, snapshot: RunSnapshot | None) -> None:
    if queue := await conversation.leave(run_id, snapshot):
        if following := manager.in_line.get(RunKey(conversation.scope, queue[0])):
            following.set()
        else:
            await clear_head(manager, conversation, wake=True)


async def clear_head(manager: RunManager, conversation: Conversation, *, wake: bool = False) -> RunRecord | None:
    """Take out of the queue the runs at its head that ended without leaving, and return the one that is active."""
    while queue := (await conversation.state())["queue"]:
        key, snapshot = RunKey(conversation.scope, queue[0]), None
        record = await manager.store.index.get(key)
        if record and record.status in (UNDER_WAY if record.summary.get("steps_aside") else OPEN):
            if wake and record.status == "running":
                await _wake(manager, key)
            return record
        with suppress(DamagedJournal):
            snapshot = await manager.snapshot(key) if record and not record.summary.get("set_aside") else None
        # A journal with no end is that of a run that has just been resumed, or else it has lost its last events.
        if snapshot is None or snapshot.ended or await manager.store.index.get(key) == record:
            is_still_in_line = key.id in await conversation.leave(key.id, snapshot)
            if is_still_in_line and await manager.store.index.get(key) == record:
                await conversation.leave(key.id, None)  # It got in line again, and its resumption came to nothing.
            wake = True
    return None


async def wake_orphans(manager: RunManager, conversation: Conversation, lost_owner: str) -> None:
    """Shorten at once the leases of all the runs that a lost node had parked, or each would wait out one in turn."""
    tags, soon = tags_for(conversation.id, {}), manager.store.link.now() + manager.runtime.lease
    for run in await manager.store.index.find(
        scope=conversation.scope, status="running", tags=tags, limit=LONGEST_QUEUE
    ):
        if run.owner == lost_owner and (run.due or 0) > soon:
            await _wake(manager, run.key)


async def _wake(manager: RunManager, key: RunKey) -> None:
    if woken := manager.in_line.get(key):
        woken.set()
    elif key not in manager.live:
        with suppress(UnknownRun):
            await manager.store.inbox.post(key, f"turn:{os.urandom(8).hex()}", {})


async def join(driver: Driver, conversation: Conversation, snapshot: RunSnapshot, config: RunConfig) -> Past:
    """Wait for a run's turn in its conversation, and return what was said before it."""
    if snapshot.joined and not _is_aside(snapshot):
        return await conversation.before(snapshot.joined)
    if (state := await conversation.state())["queue"][:1] != [driver.key.id]:
        del state  # Every waiting run would hold a copy of the queue.
        await _wait_in_line(driver, conversation, config)
        state = await conversation.state()
    joined = await conversation.joining(state)
    if snapshot.started.overrides and not snapshot.joined:
        joined = _overridden(joined, snapshot.started)
    check_context(config.member, context := joined_context(joined, None), snapshot.started.context_class)
    driver.steps.untrusted |= joined.untrusted
    if snapshot.joined:
        earlier = await conversation.before(snapshot.joined, state)
        own = FileHistory(driver.journal.events, earlier.files)
        files = own.changes_to(await conversation.files.before(joined.runs)) if joined.has_files else []
        await _join_again(driver, joined, files)
        return earlier
    snapshot.joined = joined
    driver.steps.finish(joined)
    if context is not None:
        driver.steps.context = context
    return await conversation.before(snapshot.joined, state)


def _overridden(joined: ConversationJoined, started: RunStarted) -> ConversationJoined:
    own = {name: value for name, value in started.context.items() if name in started.overrides}
    return replace(joined, context=joined_context(joined, started.context) | own, layers=())


def _is_aside(snapshot: RunSnapshot) -> bool:
    return bool(snapshot.started.steps_aside and snapshot.joined and (snapshot.ended or not snapshot.turn))


async def _join_again(driver: Driver, joined: ConversationJoined, files: list[FileChanged]) -> None:
    """The run takes the context and files as other runs have left them. Its history stays, so that it replays."""
    steps, path = driver.steps, f"conversation/{len(driver.journal.events)}"
    if (latest := joined_context(joined, None)) is not None and latest != steps.context:
        changed, removed, edits = changes(steps.context or {}, latest)
        update = ContextUpdated(path=f"{path}/context", changed=changed, removed=removed, edits=edits)
        await steps.update(update, steps.version)
    for number, change in enumerate(files):
        steps.finish(replace(change, path=f"{path}/files/{number}"))
    steps.finish(ConversationJoined(path=path, runs=joined.runs, untrusted=joined.untrusted))


async def _wait_in_line(driver: Driver, conversation: Conversation, config: RunConfig) -> None:
    """The run stays on this node, which has its caller's deps. A short wait costs no write."""
    manager, key, lease = driver.manager, driver.key, driver.manager.runtime.lease
    woken = manager.in_line[key] = asyncio.Event()
    pause, has_paused = lease / 4, False
    try:
        while (active := await clear_head(manager, conversation)) and active.id != key.id:
            driver.free_slot()
            is_orphan = active.team == config.member.name and manager.is_abandoned(active)
            if is_orphan and (own := manager.hosted.for_run(active, config)):
                await manager.take_over(active, own, by_host=True)
            if has_paused:
                await _park(driver)
                # With no host, only a run behind it notices that the active one has lost its owner.
                is_watched = await _has_any_ahead(manager, conversation, key)
                pause = lease * (_LOOKS_AGAIN if is_watched else 0.5 if active.status == "running" else 6)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await woken.wait()
            has_paused = has_paused or not woken.is_set()
            woken.clear()
        if key in manager.parked:
            await manager.store.leases.extend(driver.journal.lease, lease)
    finally:
        del manager.in_line[key]
        manager.parked.discard(key)


async def _has_any_ahead(manager: RunManager, conversation: Conversation, key: RunKey) -> bool:
    """Whether this node has one of the runs that are ahead of `key` in its queue."""
    ahead = takewhile(key.id.__ne__, (await conversation.state())["queue"])
    return any(RunKey(key.scope, id) in manager.live for id in ahead)


async def _park(driver: Driver) -> None:
    """Its lease is then long, and needs no renewals. A signal shortens it, in case this node has died by then."""
    manager, lease = driver.manager, driver.manager.runtime.lease
    if not manager.store.shared:
        return
    manager.parked.add(driver.key)
    while not await manager.store.leases.extend(
        driver.journal.lease, 4 * _LOOKS_AGAIN * lease, grace=lease, letters=len(driver.steps.signals)
    ):
        await driver.read_signals()
