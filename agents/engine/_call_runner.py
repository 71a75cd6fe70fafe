"""Performing a function's calls, each in a task of its own, and keeping those that have to wait."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any

from covey.agents.core._questions import Suspended
from covey.agents.engine._call import Call
from covey.agents.engine._concurrency import first_error
from covey.agents.engine._dry import DryCalls
from covey.runtime._error_data import rebuild_error
from covey.runtime.actors._envelope import detached, outlast

if TYPE_CHECKING:
    from covey.agents.engine._turn import Turn


performing: ContextVar[str] = ContextVar("performing")
"""The path of the function whose `ctx.record` or `ctx.update` is running."""


class CallRunner:
    """`on_change` is told when a call finishes, meets an obstacle or gets past one.

    A call that waits is performed again as soon as it can get further, so it does not depend on its siblings. If
    `hides_fatal`, an error that must end the turn is an obstacle too, and the function never sees it.
    """

    def __init__(self, turn: Turn, key: str, hides_fatal: bool, on_change: Callable[[Call], None]) -> None:
        self._turn, self._key, self._hides_fatal, self._on_change = turn, key, hides_fatal, on_change
        self._dry = DryCalls(turn, key) if turn.run.dry else None
        self._tasks: set[asyncio.Task[None]] = set()
        self.working: set[Call] = set()
        self.checking: set[Call] = set()
        """The waits that are finding out whether they are over. Which ended first is known once they all have."""

    def start(self, call: Call, failures: Mapping[str, Any]) -> None:
        """`failures` has the errors of calls that format 1 recorded, by key."""
        if self._has_failed(call, failures):
            return self._on_change(call)
        self._set_to_work(call)
        if call.is_free:  # It runs a function of the caller's.
            call.variables.run(performing.set, f"{self._turn.path}/{self._key}")
        variables = detached(call.variables if call.is_free else self._turn.run.variables)
        # Not `create_task`, because an eager task factory would perform it in the middle of the replayer's own work.
        call.task = asyncio.Task(self._perform(call), context=variables)
        self._tasks.add(call.task)
        call.task.add_done_callback(partial(self._ended, call))

    async def perform_inline(self, call: Call, failures: Mapping[str, Any]) -> None:
        """Perform a call that is recorded, in the caller's own task and without yielding."""
        if not self._has_failed(call, failures):
            call.value, call.is_finished = await call.perform(call), True

    def _has_failed(self, call: Call, failures: Mapping[str, Any]) -> bool:
        call.key = f"{self._key}/{call.key}"
        if failure := failures.get(call.key):
            call.error, call.is_finished = rebuild_error(failure), True
        return call.is_finished

    def obstacle(self, calls: Collection[Call]) -> BaseException | None:
        """What keeps all of `calls` from going on: the first error, or else all their waits."""
        return first_error([call.obstacle for call in calls])

    async def wait(self) -> None:
        for task in list(self._tasks):
            await outlast(task)

    async def _perform(self, call: Call) -> None:
        try:
            while True:
                try:
                    call.value = await (self._dry.perform(call) if self._dry else call.perform(call))
                    call.is_finished = True
                    return
                except Suspended as suspended:
                    if call.answer.done():
                        return
                    call.obstacle = waiting = suspended
                self._rest(call)
                await self._turn.run.steps.until_ready(waiting.questions, waiting.waits)
                self._set_to_work(call)
                self._on_change(call)
        except Exception as error:
            if self._hides_fatal and self._turn.is_fatal(error) and not getattr(error, "in_replay", False):
                call.obstacle = error
            else:
                call.error, call.is_finished, call.obstacle = error, True, None

    def _ended(self, call: Call, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if task.cancelled():
            call.answer.cancel()
        self._rest(call)

    def _set_to_work(self, call: Call) -> None:
        call.obstacle = None
        self.working.add(call)
        if call.is_wait:
            self.checking.add(call)

    def _rest(self, call: Call) -> None:
        self.working.discard(call)
        self.checking.discard(call)
        self._on_change(call)
