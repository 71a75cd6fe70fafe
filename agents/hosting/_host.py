"""Hosting a member, and resuming its stored runs when a lease expires, an answer arrives or a deadline passes."""

import asyncio
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from covey.agents.engine._actor import AgentActor, turns_topic
from covey.agents.engine._versions import described
from covey.agents.hosting._triggers import OnSchedule, OnTopic, Triggers
from covey.agents.models._pool import ModelPool, ModelSpec
from covey.agents.remote._worker import Worker
from covey.agents.runs._blueprint import ELSEWHERE
from covey.agents.runs._definition import Definition
from covey.agents.runs._hosted import worker_kind
from covey.agents.runs._manager import RunManager
from covey.agents.runs._options import RunConfig
from covey.runtime._errors import CoveyError, DefinitionChanged, DefinitionError, RunConflict
from covey.runtime._leases import POLL
from covey.runtime._log import get_logger
from covey.runtime._runtime import Runtime
from covey.runtime._store import RunKey

log = get_logger("runs")

_BATCH = 8
"""Runs resumed per sweep. It is small so that nodes share a dead node's runs."""
_MOST_LIVE = 1000
"""A node that drives this many runs leaves due ones for later, or for others."""


async def host(
    member: Definition[Any],
    runtime: Runtime,
    *,
    deps: Any = None,
    models: Mapping[str, ModelSpec] | None = None,
    triggers: Sequence[OnTopic | OnSchedule] = (),
) -> None:
    manager = runtime.service(RunManager)
    if hosted := manager.hosted.like(member):
        if hosted.member is member and deps is None and not models and not triggers:
            return
        raise DefinitionError(
            f'This runtime already hosts an agent or team named "{member.name}", with '
            f"{described(member._run_version)}. To host both, give the new one another version."
        )
    member.blueprint.check(runtime.service(ModelPool), models or {}, ())
    config = RunConfig(member, await deps() if inspect.iscoroutinefunction(deps) else deps, models)
    manager.hosted.add(config)
    runtime.service(Sweeper)
    if member.shape() != ELSEWHERE:
        kind, worker = worker_kind(member.name, member._run_version), Worker(runtime, config)
        await runtime.host(AgentActor, kind=kind, factory=lambda: AgentActor(worker.perform), idle=None)
        ref = runtime.ref(AgentActor, "", kind=kind, node=runtime.node)
        await runtime.subscribe(turns_topic(member.name), ref, group=kind)
    if triggers:
        await runtime.service(Triggers).arm(member, triggers)


class Sweeper:
    def __init__(self, runtime: Runtime) -> None:
        self._manager = runtime.service(RunManager)
        self.paused = False
        """True while the node has more members to host before it resumes runs."""
        self._task = runtime.start_task(self._sweep_until_closed())

    async def _sweep_until_closed(self) -> None:
        while True:
            busy = False
            try:
                busy = not self.paused and len(self._manager.live) < _MOST_LIVE and await self._sweep()
            except CoveyError as error:
                log.warning("runs not taken up", error=str(error))
            await asyncio.sleep(POLL / 10 if busy else POLL)

    async def _sweep(self) -> bool:
        """Resume a batch of due runs. Return True if there may be more."""
        return any([await self._take_up(*each) for each in self._manager.hosted.names_by_version().items()])

    async def _take_up(self, version: str, names: list[str]) -> bool:
        manager, limit = self._manager, _BATCH + len(self._manager.misfits)
        due = await manager.store.index.due(names, limit, version)
        for record in due:
            key, config = RunKey(record.scope, record.id), manager.hosted.for_run(record)
            if key in manager.misfits or config is None:
                continue
            try:
                await manager.take_over(record, config)
            except (DefinitionChanged, DefinitionError, RunConflict) as error:
                manager.misfits.add(key)
                log.warning("run left for a node with its definition", run_id=record.id, error=str(error))
        return len(due) == limit

    async def close(self, grace: float) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
