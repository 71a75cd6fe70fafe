"""Hosting a member: offering it to the cluster, taking up its stored runs and arming its triggers."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from covey.agents.engine._actor import AgentActor, turns_topic
from covey.agents.engine._versions import described
from covey.agents.hosting._sweeper import Sweeper
from covey.agents.hosting._triggers import OnSchedule, OnTopic, Triggers
from covey.agents.models._pool import ModelPool, ModelSpec
from covey.agents.remote._worker import Worker
from covey.agents.runs._blueprint import ELSEWHERE
from covey.agents.runs._definition import Definition
from covey.agents.runs._hosted import worker_kind
from covey.agents.runs._manager import RunManager
from covey.agents.runs._options import RunConfig
from covey.runtime._errors import DefinitionError
from covey.runtime._runtime import Runtime
from covey.runtime._store_link import DUE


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
    runtime.store.link.notify(DUE)
    if member.shape() != ELSEWHERE:
        kind, worker = worker_kind(member.name, member._run_version), Worker(runtime, config)
        await runtime.host(AgentActor, kind=kind, factory=lambda: AgentActor(worker.perform), idle=None)
        ref = runtime.ref(AgentActor, "", kind=kind, node=runtime.node)
        await runtime.subscribe(turns_topic(member.name), ref, group=kind)
    if triggers:
        await runtime.service(Triggers).arm(member, triggers)
