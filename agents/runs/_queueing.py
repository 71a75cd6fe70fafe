"""How the runs of a conversation take turns."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from covey.agents.core._errors import ConversationBusy
from covey.agents.core._events import ConversationJoined, RunStarted
from covey.agents.core._messages import Message
from covey.agents.runs._conversation import Conversation
from covey.agents.runs._initial_state import check_context
from covey.agents.runs._options import IfBusy, RunConfig
from covey.agents.runs._snapshot import RunSnapshot
from covey.runtime._leases import POLL, is_abandoned
from covey.runtime._store import Lease, RunKey, RunRecord

if TYPE_CHECKING:
    from covey.agents.runs._driver import Driver
    from covey.agents.runs._manager import RunManager


async def enter(
    manager: RunManager, conversation: Conversation, lease: Lease, started: RunStarted, if_busy: IfBusy
) -> None:
    seeded = None if started.context is None else started.context_class
    try:
        if if_busy == "reject":
            await clear_head(manager, conversation)
        ahead = await conversation.enter(started.run_id, alone=if_busy == "reject", seeded=seeded)
    except ConversationBusy:
        await manager.store.leases.release(lease, [], "cancelled", {})
        await manager.store.index.delete(lease.run)
        raise
    for run_id in reversed(ahead) if if_busy == "cancel" else ():
        manager.runtime.start_task(manager.cancel(RunKey(started.scope, run_id), "a newer message"))


async def clear_head(manager: RunManager, conversation: Conversation) -> RunRecord | None:
    """Take out of the queue the runs at its head that ended without leaving, and return the one that is active."""
    while queue := (await conversation.state())["queue"]:
        key = RunKey(conversation.scope, queue[0])
        record = await manager.store.index.get(key)
        if record and record.status in ("running", "waiting"):
            return record
        snapshot = await manager.snapshot(key) if record else None
        if snapshot is None or snapshot.ended:
            await conversation.leave(key.id, snapshot)
    return None


async def wait_in_line(
    driver: Driver, conversation: Conversation, snapshot: RunSnapshot, config: RunConfig
) -> list[Message]:
    """Wait for a run's turn in its conversation, and return what was said before it."""
    manager = driver.manager
    if snapshot.joined is None:
        while (active := await clear_head(manager, conversation)) and active.id != driver.key.id:
            is_orphan = active.team == config.member.name and is_abandoned(active)
            if is_orphan and (own := manager.hosted.for_run(active, config)):
                await manager.take_over(active, own)
            ahead = manager.live.get(RunKey(active.scope, active.id))
            await (ahead.done.wait() if ahead else asyncio.sleep(POLL / 2))
        state = await conversation.state()
        check_context(config.member, state.get("context"), snapshot.started.context_class)
        snapshot.joined = ConversationJoined(
            path="conversation", runs=state["runs"], context=state.get("context"), speaker=state.get("speaker", "")
        )
        driver.steps.finish(snapshot.joined)
        if snapshot.joined.context is not None:
            driver.steps.context = snapshot.joined.context
    return await conversation.messages(snapshot.joined.runs)
