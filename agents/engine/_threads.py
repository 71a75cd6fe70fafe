"""Threads for users' sync functions."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

import anyio.to_thread

from covey.agents.engine._context import calling_tool
from covey.agents.engine._turn import Turn
from covey.runtime._runtime import Runtime
from covey.runtime.runs._path import StepPath

T = TypeVar("T")

THREADS = 256
"""How many sync functions run at once on a node, at each depth of delegation."""


def _permits_by_depth(runtime: Runtime) -> defaultdict[int, asyncio.Semaphore]:
    """A function that delegates keeps its thread while deeper ones run, so each depth has permits of its own."""
    return defaultdict(lambda: asyncio.Semaphore(THREADS))


def thread_permit(turn: Turn, key: str) -> asyncio.Semaphore:
    """Enter this before `in_thread`, and before any timeout starts."""
    return turn.run.runtime.service(_permits_by_depth)[_depth(turn, key)]


def _depth(turn: Turn, key: str) -> int:
    """A run that a tool starts to stand alone counts as below that tool, which may be waiting for it."""
    caller = turn.run.variables.get(calling_tool)
    steps = StepPath.parse(f"{turn.path}/{key}").count("step")
    return turn.request.depth + steps + (_depth(caller._turn, caller._calls.key) + 1 if caller else 0)


async def in_thread(function: Callable[[], T]) -> T:
    """Call a function in a thread at once, outside anyio's shared limit. Cancelling abandons it but cannot stop it."""
    return await anyio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
