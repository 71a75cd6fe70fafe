"""What the commands and the server both ask of a store."""

import asyncio
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any

from covey.agents.core._file_history import FileHistory
from covey.agents.runs._manager import RunManager
from covey.agents.runs._runs import RunInfo, Runs
from covey.agents.runs._snapshot import RunSnapshot
from covey.runtime.durable._backlogs import Backlogs, GroupBacklog, RunBacklog

_BATCH = 1_000


async def newest(runs: Runs, most: int, *, before: datetime | None = None, **filters: Any) -> AsyncIterator[RunInfo]:
    """Up to `most` runs, read a page at a time. `filters` are those of `Runs.list`."""
    while most > 0 and (batch := await runs.list(before=before, limit=min(most, _BATCH), **filters)):
        for run in batch:
            yield run
        most, before = most - len(batch), batch[-1].created
        await asyncio.sleep(0)  # a store in memory never suspends


async def workspace_of(manager: RunManager, snapshot: RunSnapshot) -> FileHistory:
    """A run's files, with those that its conversation gave it."""
    inherits = snapshot.joined and snapshot.joined.has_files
    return FileHistory(snapshot.events, (await manager.before(snapshot)).files if inherits else ())


async def largest_first(backlogs: Backlogs) -> tuple[list[RunBacklog], list[GroupBacklog]]:
    runs = sorted(await backlogs.runs(), key=lambda each: -each.queued - each.delayed)
    groups = sorted(await backlogs.groups(), key=lambda each: -each.queued - each.at_work - each.retrying - each.dead)
    return runs, groups
