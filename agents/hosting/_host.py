"""Hosting a member: offering it to the cluster, taking up its stored runs and arming its triggers."""

import inspect
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from covey.agents.engine._actor import AgentActor, turns_topic
from covey.agents.engine._versions import described
from covey.agents.hosting._sweeper import Sweeper
from covey.agents.hosting._triggers import OnSchedule, OnTopic, Triggers, check_triggers
from covey.agents.messaging._starter import HostedMail
from covey.agents.messaging._startup import Startup
from covey.agents.models._pool import ModelPool, ModelSpec
from covey.agents.remote._worker import Worker
from covey.agents.runs._blueprint import ELSEWHERE
from covey.agents.runs._definition import Definition
from covey.agents.runs._hosted import worker_kind
from covey.agents.runs._manager import RunManager
from covey.agents.runs._options import RunConfig
from covey.agents.runs._slots import DEFAULT_ROOM, Slots
from covey.runtime._errors import DefinitionError
from covey.runtime._runtime import Runtime
from covey.runtime._store_link import DUE, MAIL
from covey.runtime.durable._subscriptions import checked_count


async def host(
    member: Definition[Any],
    runtime: Runtime,
    *,
    deps: Any = None,
    models: Mapping[str, ModelSpec] | None = None,
    triggers: Sequence[OnTopic | OnSchedule] = (),
    concurrency: int | None = None,
) -> None:
    manager = runtime.service(RunManager)
    if hosted := manager.hosted.like(member):
        if hosted.member is member and deps is None and not models and not triggers and concurrency is None:
            return
        raise DefinitionError(
            f'This runtime already hosts an agent or team named "{member.name}", with '
            f"{described(member._run_version)}. To host both, give the new one another version."
        )
    check_triggers(member, triggers)
    concurrency = manager.hosted.concurrency if concurrency is None else concurrency
    durable = sum(each.concurrency for each in triggers if isinstance(each, OnTopic) and each.durable)
    room = checked_count(concurrency, "concurrency", durable or DEFAULT_ROOM)
    slots = Slots(concurrency, room, partial(runtime.store.link.notify, DUE))
    member.blueprint.check(runtime.service(ModelPool), models or {}, ())
    config = RunConfig(member, await deps() if inspect.iscoroutinefunction(deps) else deps, models)
    manager.hosted.add(config, slots)
    runtime.service(Sweeper)
    runtime.store.link.notify(DUE)
    if member.shape() != ELSEWHERE:
        kind, worker = worker_kind(member.name, member._run_version), Worker(runtime, config)
        await runtime.host(AgentActor, kind=kind, factory=lambda: AgentActor(worker.perform), idle=None)
        ref = runtime.ref(AgentActor, "", kind=kind, node=runtime.node)
        await runtime.subscribe(turns_topic(member.name), ref, group=kind)
    if manager.hosted.latest(member.name) is config:
        runtime.service(HostedMail).deliver_to(member)
    if triggers:
        await runtime.service(Triggers).arm(member, triggers)
    if runtime.service(Startup).done.is_set():
        await runtime.service(Triggers).warn_of_mistakes(member.name)


@asynccontextmanager
async def hosting_together(runtime: Runtime) -> AsyncIterator[None]:
    """What is hosted inside takes no stored work until all is there, so the order of hosting does not matter."""
    runtime.service(Sweeper)
    (started := runtime.service(Startup).done).clear()
    yield
    started.set()
    for topic in (DUE, MAIL):
        runtime.store.link.notify(topic)
    for name in sorted({config.member.name for config in runtime.service(RunManager).hosted.configs()}):
        await runtime.service(Triggers).warn_of_mistakes(name)
