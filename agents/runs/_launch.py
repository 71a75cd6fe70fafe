"""Starting a run, or finding that it has been started."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from time import time
from typing import Any

import anyio

from covey.agents.core._addresses import DEFAULT_HOPS
from covey.agents.core._budget import Budget, write_budget
from covey.agents.core._errors import RunCancelled, RunInterrupted
from covey.agents.core._events import RunStarted
from covey.agents.core._messages import Task
from covey.agents.core._questions import Question
from covey.agents.engine._calls import for_thread
from covey.agents.engine._context import calling_tool
from covey.agents.engine._handoff import no_swarm
from covey.agents.engine._versions import highest
from covey.agents.models._pool import ModelSpec
from covey.agents.runs._conversation_queue import enter
from covey.agents.runs._definition import Definition
from covey.agents.runs._driver import Driver
from covey.agents.runs._fit import check_models
from covey.agents.runs._hosted import not_hosted, offered_versions
from covey.agents.runs._initial_state import first_context, read_history
from covey.agents.runs._manager import RunManager
from covey.agents.runs._nested import ALONE, enclosing, run_inside
from covey.agents.runs._options import IfBusy, RunConfig, RunOptions, check_options
from covey.agents.runs._result import Result
from covey.agents.runs._run import Run
from covey.agents.runs._snapshot import read_snapshot
from covey.runtime._errors import CoveyError, DefinitionError, RunConflict
from covey.runtime._events import check_readable
from covey.runtime._labels import checked_labels, has_own_labels
from covey.runtime._run_record import FINAL, UNDER_WAY, RunKey
from covey.runtime._runtime import Runtime
from covey.runtime.actors._envelope import outlast

_DEFAULT_BUDGET = Budget()
_closers: set[asyncio.Task[None]] = set()


class TemporaryRuntime(Runtime):
    """That of a run which was given none. It ends with that run, and hosts nothing."""


async def run(member: Definition[Any], task: Task, options: RunOptions) -> Result[Any]:
    check_options(options)
    if caller := enclosing(options):
        return await run_inside(caller, member, task, options)
    if runtime := options.get("runtime"):
        return await finish(await begin(member, task, runtime, options, streaming=False))
    async with TemporaryRuntime() as runtime:
        return await finish(await begin(member, task, runtime, options, streaming=False))


def run_sync(member: Definition[Any], task: Task, options: RunOptions) -> Result[Any]:
    async def main() -> Result[Any]:
        async with options.get("runtime") or nullcontext():
            return await run(member, task, options)

    caller = calling_tool.get()
    if enclosing(options) or (caller and options.get("runtime") is caller.runtime):
        return anyio.from_thread.run(for_thread, run(member, task, options))
    if (given := options.get("runtime")) and given._used:
        raise CoveyError(
            "run_sync opens and closes its runtime, so each call needs a new one. To keep a conversation between "
            'calls, pass Runtime(store="sqlite:///covey.db") each time.'
        )
    return asyncio.run(main())


async def start(member: Definition[Any], task: Task, options: RunOptions) -> Run[Any]:
    check_options(options)
    if enclosing(options):
        raise DefinitionError(f"Inside a tool, use ctx.start, or use run or ctx.run to wait for it. {ALONE}")
    if runtime := options.get("runtime"):
        return await begin(member, task, runtime, options, streaming=True)
    runtime = await TemporaryRuntime().__aenter__()
    try:
        started = await begin(member, task, runtime, options, streaming=True)
    except BaseException:
        await runtime.__aexit__()
        raise

    async def close_after() -> None:
        try:
            assert started._driver is not None
            await started._driver.done.wait()
        finally:
            await runtime.__aexit__()

    _closers.add(closer := asyncio.create_task(close_after()))
    closer.add_done_callback(_closers.discard)
    started._closer = closer
    return started


@asynccontextmanager
async def stream(member: Definition[Any], task: Task, options: RunOptions) -> AsyncIterator[Run[Any]]:
    async with tied_to_the_block(await start(member, task, options)) as started:
        yield started


@asynccontextmanager
async def tied_to_the_block(started: Run[Any]) -> AsyncIterator[Run[Any]]:
    """A run that this caller has started is cancelled if the block is left while it is in progress."""
    own = started._driver
    try:
        yield started
    finally:
        if own:
            await _abort(own)
        if own is None or started._closer:
            with anyio.CancelScope(shield=True):
                if started._closer or (await started._manager.record(started._key)).status not in UNDER_WAY:
                    await started.wait()


async def finish(run: Run[Any], if_cancelled: Exception | None = None) -> Result[Any]:
    """Wait for a run. If the caller started it and is cancelled, the run is too, or ends with `if_cancelled`."""
    own = run._driver
    if run._config is None:
        raise not_hosted(await run._manager.record(run._key))
    try:
        return await run.wait()
    except asyncio.CancelledError:
        if own:
            await _abort(own, if_cancelled)
        raise


def prepare(
    member: Definition[Any],
    runtime: Runtime,
    deps: Any,
    models: Mapping[str, ModelSpec] | None,
    on_question: Callable[[Question], Any] | None = None,
) -> RunConfig:
    """What is not given here comes from how the member is hosted, if it is."""
    if member.hands_off_to:
        raise DefinitionError(no_swarm(member.name, member.hands_off_to[0]))
    if hosted := runtime.service(RunManager).hosted.like(member):
        deps, models = hosted.deps if deps is None else deps, hosted.models if models is None else models
    return RunConfig(member, deps, models, on_question)


async def begin(
    member: Definition[Any],
    task: Task,
    runtime: Runtime,
    options: RunOptions,
    *,
    streaming: bool,
    if_cancelled: Exception | None = None,
    confined_to: Mapping[str, str] | None = None,
    overrides: Sequence[str] = (),
) -> Run[Any]:
    """Store a new run and start to drive it, or join the one that has its id.

    A caller that is `confined_to` some labels joins only a run, or a conversation, that has them. `overrides` names the
    fields of the given context that replace those which the conversation has.
    """
    manager, budget = runtime.service(RunManager), options.get("budget") or _DEFAULT_BUDGET
    await manager.ramp.admit()
    if manager.closing:
        raise RunInterrupted("The runtime is closing, so it starts no more runs.")
    config = prepare(member, runtime, options.get("deps"), options.get("models"), options.get("on_question"))
    check_models(config, runtime, budget)
    version = _version_behind(member, manager) if member.blueprint.follows_host else member._run_version
    started, kind = await first_event(config, task, manager, options, version, streaming=streaming)
    started.overrides = tuple(overrides)
    creating = _create(manager, config, started, budget, kind, options.get("if_busy", "queue"), confined_to)
    if not manager.store.shared:
        return await creating
    # A caller cancelled half way would leave a run in the store with no driver, for some host to carry out.
    created = asyncio.create_task(creating)
    try:
        await outlast(created)
    except asyncio.CancelledError:
        if not created.cancelled() and not created.exception() and (driver := created.result()._driver):
            await _abort(driver, if_cancelled)
        raise
    return created.result()


async def first_event(
    config: RunConfig,
    task: Task,
    manager: RunManager,
    options: RunOptions,
    version: str,
    *,
    streaming: bool = True,
    queued: bool = False,
) -> tuple[RunStarted, Any]:
    """That of a new run, and the type of its context."""
    member, uid = config.member, os.urandom(12).hex()
    key = RunKey(options.get("scope", ""), options.get("run_id") or uid)
    kind, context_class, context = await first_context(member, manager.store, key, options, queued=queued)
    started = RunStarted(
        run_id=key.id,
        seq=1,
        time=time(),
        agent=member.name,
        task=member.read_task(task),
        uid=uid,
        scope=key.scope,
        history=read_history(options.get("history")),
        context=context,
        context_class=context_class,
        budget=write_budget(options.get("budget") or _DEFAULT_BUDGET),
        member_budget=write_budget(member.budget) if member.budget else {},
        conversation=(conversation := options.get("conversation")),
        outline=member.blueprint.outline,
        streaming=streaming,
        format=2,
        labels=checked_labels(options.get("labels")),
        had_deps=config.deps is not None,
        replaced=tuple(config.models or ()),
        traceparent=manager.observer.origin() if manager.observer else "",
        version=version,
        hops=options.get("max_hops", DEFAULT_HOPS),
        steps_aside=conversation is not None and options.get("while_waiting") == "continue",
        queued=queued,
    )
    if manager.store.shared:
        check_readable(started)
    return started, kind


def _version_behind(remote: Definition[Any], manager: RunManager) -> str:
    """A run of a `Remote` has the version of its host, which can then take it up, unless this node will."""
    return "" if manager.hosted.like(remote) else highest(offered_versions(manager.runtime, remote.name))


async def _create(
    manager: RunManager,
    config: RunConfig,
    started: RunStarted,
    budget: Budget,
    kind: Any,
    if_busy: IfBusy,
    confined_to: Mapping[str, str] | None,
) -> Run[Any]:
    key, snapshot = RunKey(started.scope, started.run_id), read_snapshot([started])
    conversation = manager.conversation(started)
    if conversation and confined_to:  # If the run were stored first, a host might put it in line after a crash.
        await conversation.check_open_to(confined_to)
    if (lease := await manager.create(snapshot)) is None:
        if confined_to and not has_own_labels(await manager.record(key), confined_to):
            raise RunConflict(f'The run id "{key.id}" is taken. Use another.')
        return await _join(manager, key, config, started)
    if conversation:
        await enter(manager, conversation, lease, started, if_busy, confined_to)
    manager.drive(driver := Driver(manager, lease, snapshot, config, budget, kind))
    return Run(manager, key, config, driver)


async def _join(manager: RunManager, key: RunKey, config: RunConfig, asked: RunStarted) -> Run[Any]:
    """The handle has no config if the run is of a version that is not here, so it can only be watched."""
    check_same_task((await manager.snapshot(key)).started, asked)
    record = await manager.record(key)
    if (own := manager.hosted.for_run(record, config)) is None:
        return Run(manager, key, config if record.status in FINAL else None)
    is_over = record.status == "waiting" and record.due is not None and record.due <= manager.store.link.now()
    due = is_over or manager.is_abandoned(record)
    return Run(manager, key, own, await manager.take_over(record, own) if due else None)


def check_same_task(started: RunStarted, asked: RunStarted) -> None:
    if (started.agent, started.task, started.conversation) != (asked.agent, asked.task, asked.conversation):
        raise RunConflict(
            f'Run "{asked.run_id}" exists, with the task {started.task.text[:80]!r} for "{started.agent}". '
            "Use another run_id for another task."
        )


async def _abort(driver: Driver, reason: Exception | None = None) -> None:
    driver.stop(reason or RunCancelled(f'Run "{driver.key.id}" was cancelled by its caller.'))
    with anyio.CancelScope(shield=True):
        await driver.done.wait()
