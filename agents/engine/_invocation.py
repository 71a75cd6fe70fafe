"""Running a user's function that has a `Context`: a tool, a workflow, or the reply of a `CustomAgent`."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from covey.agents.core._questions import Suspended
from covey.agents.engine._context import Context, calling_tool
from covey.agents.engine._pace import NEVER, OutOfStep
from covey.agents.engine._payer import RunPayer
from covey.runtime._errors import RunFailed
from covey.runtime.actors._envelope import detached, outlast


class Invocation:
    """One call of the function, in its own task. That way it can be unwound for a wait, or finish while its run stops.

    Afterwards it has an `error`, or else a `value`. If `cancelled`, the caller must raise that once it has recorded
    what it needs to.
    """

    __slots__ = ("_ctx", "cancelled", "error", "timed_out", "value", "was_stopped")

    def __init__(self, ctx: Context[Any]) -> None:
        self._ctx = ctx
        self.value: Any = None
        self.error: BaseException | None = None
        self.cancelled = self.timed_out = self.was_stopped = False

    async def run(
        self, function: Callable[[Context[Any]], Awaitable[Any]], *, timeout: float | None, must_finish: bool
    ) -> None:
        ctx, history = self._ctx, self._ctx._turn.history
        ctx._calls.restarts = NEVER if must_finish or ctx._bill else 0  # One reservation pays for one execution.
        await self._run_once(function, timeout, must_finish)
        while isinstance(self.error, OutOfStep):
            self.error = asyncio.CancelledError()
            if self.was_stopped or self.cancelled:
                self.was_stopped = True
                return
            await asyncio.sleep(min(5.0, 0.05 * (2**ctx._calls.restarts - 1)))
            self.error, self._ctx = None, (ctx := ctx._restarted())
            if ctx._calls.key == "reply":
                ctx._turn.history = history  # without what its members have said so far
            await self._run_once(function, timeout, must_finish)

    def raise_if_failed(self, who: str) -> None:
        """Raise the caller's cancellation, or else the function's error. `who` names the function in a message."""
        if self.cancelled:
            raise asyncio.CancelledError
        if isinstance(self.error, asyncio.CancelledError):
            raise RunFailed(f"{who} let a cancellation of its own escape, such as that of a task it awaited.")
        if self.error is not None:
            raise self.error

    async def _run_once(
        self, function: Callable[[Context[Any]], Awaitable[Any]], timeout: float | None, must_finish: bool
    ) -> None:
        ctx, loop, timer = self._ctx, asyncio.get_running_loop(), None
        began, task = loop.time(), loop.create_task(self._call(function), context=detached(ctx._turn.run.variables))
        try:
            await asyncio.sleep(0)  # A function that never waits is done after this, and needs no timer.
            if not task.done():
                timer = None if timeout is None else loop.call_at(began + timeout, self._time_out, task)
                await asyncio.wait([task])
        except asyncio.CancelledError:
            self.cancelled = True
            if not task.done():
                self._stop(task, must_finish)
            with suppress(asyncio.CancelledError):
                await outlast(task)
        finally:
            if timer:
                timer.cancel()
        if task.cancelled():
            self.error = asyncio.CancelledError()
        elif task.exception():
            self.error = task.exception()
        if ctx._reader and not self.error:
            ctx._reader.warn_of_lost_changes()
        try:
            self.error = await ctx._calls.close(self.error) or self.error
        except asyncio.CancelledError:
            self.cancelled, self.error = True, ctx._calls.ending or self.error

    async def _call(self, function: Callable[[Context[Any]], Awaitable[Any]]) -> None:
        calling_tool.set(self._ctx)
        self._ctx._calls.begin()
        try:
            async with RunPayer(self._ctx._turn, self._ctx._calls.key):
                self.value = await function(self._ctx)
        except (Exception, Suspended, OutOfStep) as error:
            self.error = error

    def _time_out(self, task: asyncio.Task[Any]) -> None:
        if not self._ctx._calls.suspend():  # The time that it waits for a person does not count.
            self.timed_out = True
            self._stop(task, False)

    def _stop(self, task: asyncio.Task[Any], must_finish: bool) -> None:
        self.was_stopped = True
        if not must_finish:
            task.cancel()
        self._ctx._calls.stop(must_finish=must_finish)
