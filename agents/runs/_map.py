"""Many items through one agent or team, under one budget."""

import asyncio
import os
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable, Coroutine, Iterable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from hashlib import blake2b
from itertools import count
from time import monotonic
from typing import Any, TypeVar

import anyio

from covey.agents.core._budget import DEFAULTS, Budget, Budgets
from covey.agents.runs import _launch
from covey.agents.runs._definition import Definition
from covey.agents.runs._nested import enclosing, run_inside
from covey.agents.runs._options import RunOptions, check_options
from covey.agents.runs._result import Result
from covey.agents.runs._resuming import resume
from covey.agents.runs._run import Run
from covey.runtime._errors import DefinitionChanged, DefinitionError, RunConflict, RunFailed
from covey.runtime._names import LONGEST_ID
from covey.runtime._runtime import Runtime
from covey.runtime.actors._envelope import outlast
from covey.runtime.runs._shared import SharedBudgets

T = TypeVar("T")
_MOST_IN_FLIGHT = 1000
"""Items at work at once when `concurrency` is lifted."""


async def map_items(
    member: Definition[Any],
    items: Iterable[Any] | AsyncIterable[Any],
    key: Callable[[Any], Any] | None,
    options: RunOptions,
) -> AsyncGenerator[tuple[Any, Result[Any]], None]:
    check_options(options)
    if isinstance(items, str | bytes):
        raise DefinitionError("map takes many tasks. For one, use run.")
    if options.get("conversation") is not None:
        raise DefinitionError("Each item of a map is a run of its own, so a map takes no conversation.")
    caller = enclosing(options)  # first, because it may add the caller's named budgets to the options
    budget, unique = options.get("budget") or Budget(), os.urandom(8).hex()
    prefix, began = options.get("run_id") or (member.name if key else unique), monotonic()
    window = budget.given.get("concurrency", DEFAULTS["concurrency"]) or _MOST_IN_FLIGHT
    async with AsyncExitStack() as stack:
        runtime = caller.runtime if caller else options.get("runtime") or await stack.enter_async_context(Runtime())
        pool = await pooled(runtime, budget, f"map:{options.get('scope', '')}:{options.get('run_id') or unique}")

        async def work(position: int, item: Any) -> tuple[Any, Result[Any]]:
            name = key(item) if key else position
            each: RunOptions = {**options, "runtime": runtime, "budget": _share(budget, pool, monotonic() - began)}
            if caller:
                return name, await run_inside(caller, member, item, each)
            return name, await _run_item(member, item, runtime, {**each, "run_id": _item_id(prefix, name)})

        all_completed = True
        async for name, result in await stack.enter_async_context(aclosing(_as_they_end(items, work, window))):
            all_completed &= result.status == "completed"
            yield name, result
        if all_completed and pool.name and pool.name.endswith(unique):
            await runtime.service(SharedBudgets).delete(pool.name)


async def _as_they_end(
    items: Iterable[Any] | AsyncIterable[Any], work: Callable[[int, Any], Coroutine[Any, Any, T]], window: int
) -> AsyncGenerator[T, None]:
    """Results as they come. An item is taken only when fewer than `window` are at work or waiting to be read."""
    room, positions = asyncio.Semaphore(window - 1), count()
    ended: asyncio.Queue[T | Exception | None] = asyncio.Queue()

    async def do(position: int, item: Any) -> None:
        try:
            ended.put_nowait(await work(position, item))
        except Exception as error:
            ended.put_nowait(error)

    async def feed() -> None:
        async with anyio.create_task_group() as group:
            async for item in items if isinstance(items, AsyncIterable) else _each(items):
                group.start_soon(do, next(positions), item)
                await room.acquire()

    feeder = asyncio.create_task(feed())  # A generator cannot keep a task group open while it yields.
    feeder.add_done_callback(lambda _: ended.put_nowait(None))
    try:
        while (result := await ended.get()) is not None:
            if isinstance(result, Exception):
                raise result
            yield result
            room.release()
    finally:
        feeder.cancel()
        await outlast(feeder)
        error = None if feeder.cancelled() else feeder.exception()
    if error is not None:
        raise error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error


def _item_id(prefix: str, key: Any) -> str:
    if len(whole := f"{prefix}/{key}") <= LONGEST_ID:
        return whole
    return f"{whole[:100]}#{blake2b(whole.encode(errors='surrogatepass'), digest_size=16).hexdigest()}"


def _share(budget: Budget, pool: Budget, elapsed: float) -> Budget:
    """One item's budget: what the map lifts, the time that it has left, and its totals."""
    own = {field: value for field, value in budget.given.items() if value is None or field == "depth"}
    if (seconds := budget.given.get("seconds")) is not None:
        own["seconds"] = max(0.0, seconds - elapsed)
    return Budget(**own, within=pool if pool.name else pool.within)


async def pooled(runtime: Runtime, budget: Budget, name: str) -> Budget:
    """The map's totals as a named budget, so that they also bind an item that is resumed later or elsewhere."""
    if budget.name or all(value is None or field in ("depth", "seconds") for field, value in budget.given.items()):
        return budget
    await Budgets(runtime).set(pool := Budget(name=name, within=budget.within, **budget.given))
    return pool


@asynccontextmanager
async def temporary_pool(runtime: Runtime, budget: Budget, name: str) -> AsyncIterator[Budget]:
    """`pooled` for runs that are never resumed. A named budget that it had to make is deleted when the block ends."""
    pool = await pooled(runtime, budget, name)
    try:
        yield pool
    finally:
        if pool is not budget:
            with anyio.CancelScope(shield=True):
                await runtime.service(SharedBudgets).delete(name)


async def _run_item(member: Definition[Any], item: Any, runtime: Runtime, options: RunOptions) -> Result[Any]:
    run_id = options["run_id"] or ""
    stopped = RunFailed("Its map was stopped before it had finished.")  # not cancelled, which a rerun would skip
    try:
        task = member.read_task(item)
    except DefinitionError as error:
        return Result(run_id, "failed", error=error)
    try:
        run: Run[Any] = await _launch.begin(member, task, runtime, options, streaming=False, if_cancelled=stopped)
        earlier = run._driver is None
        result = await _launch.finish(run, stopped)
        if earlier and result.status in ("failed", "exhausted"):
            assert run._config is not None
            return await resume(run._manager, run._key, run._config, options["budget"], {}, if_cancelled=stopped)
        return result
    except (RunConflict, DefinitionChanged) as error:
        return Result(run_id, "failed", error=error)


async def _each(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item
