"""Waiting for users' functions, and for several things at once."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from typing import Any, TypeVar

import anyio

from covey.agents.core._questions import Suspended
from covey.runtime.actors._envelope import outlast

T = TypeVar("T")


async def resolved(value: T | Awaitable[T]) -> T:
    """The result of a user's function, which may be sync or async."""
    return await value if inspect.isawaitable(value) else value


async def gather(
    jobs: Sequence[Coroutine[Any, Any, T]], until: Callable[[int, T | BaseException], bool] | None = None
) -> dict[int, T | BaseException]:
    """Run `jobs` at once, and return each one's result or error by its index, in the order they ended.

    One's error does not stop the others. `until` sees each ending, and cancels the rest by returning true.
    """
    endings: dict[int, T | BaseException] = {}

    async def run(index: int, job: Coroutine[Any, Any, T]) -> None:
        # A group cancels its tasks at every await. A user's clean-up expects it once, so the job has its own task.
        task = asyncio.create_task(job)
        try:
            await asyncio.wait([task])
        finally:
            task.cancel()
            await outlast(task)
            ending = asyncio.CancelledError() if task.cancelled() else task.exception() or task.result()
        if not group.cancel_scope.cancel_called:
            endings[index] = ending
            if until and until(index, ending):
                group.cancel_scope.cancel()

    async with anyio.create_task_group() as group:
        for index, job in enumerate(jobs):
            group.start_soon(run, index, job)
    return endings


def first_error(endings: Collection[object]) -> BaseException | None:
    """The first error among `endings`. If they are all waits, it is one wait for all that they wait for."""
    errors = [ending for ending in endings if isinstance(ending, BaseException)]
    together = Suspended(())
    for error in errors:
        if not isinstance(error, Suspended):
            return error
        together.questions += error.questions
        together.waits += error.waits
    return together if errors else None


def raise_first(endings: Collection[object]) -> None:
    if error := first_error(endings):
        raise error
