"""The attempts at one tool call, each a step: for a model's call and for `ctx.step` alike."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable
from contextlib import nullcontext
from typing import Any

from covey.agents.core._errors import ToolError
from covey.agents.core._events import ToolFinished, ToolStarted
from covey.agents.core._questions import Suspended
from covey.agents.engine._bill import Bill
from covey.agents.engine._context import Context
from covey.agents.engine._invocation import Invocation
from covey.agents.engine._threads import thread_permit
from covey.agents.engine._turn import Turn
from covey.agents.models._breaker import backoff
from covey.agents.tools._tool import Tool
from covey.runtime._errors import DefinitionError
from covey.runtime.runs._accounts import Claim
from covey.runtime.runs._steps import Attempt, step

ONE_CALL = {"tool_calls": 1}
_FREE = Claim(ONE_CALL, prepaid=True)


def metered(ctx: Context[Any], function: Awaitable[Any]) -> Awaitable[Any]:
    return ctx._bill.metering(function) if ctx._bill else function


class _TryAgain(Exception):
    """An attempt failed, and the tool has retries left."""


class ToolRun(ABC):
    """A tool that is not idempotent is left to finish if it is cancelled, and its outcome is recorded."""

    def __init__(self, turn: Turn, key: str, tool: Tool, call_id: str, arguments: dict[str, Any]) -> None:
        self.turn, self.key, self.tool, self.call_id, self.arguments = turn, key, tool, call_id, arguments
        self._attempt, self._cancelled = 0, False

    @abstractmethod
    async def invoke(self, ctx: Context[Any]) -> ToolFinished:
        """Call the tool's function, and make the outcome from its result."""

    @abstractmethod
    def failed(self, error: BaseException, invocation: Invocation, attempt: Attempt) -> ToolFinished:
        """The outcome of a call whose last attempt ended with `error`, or else raise. A timeout is a cancellation."""

    async def run(self, *, retrying: bool = False) -> ToolFinished:
        turn, tool, self._retrying = self.turn, self.tool, retrying
        path, agent = f"{turn.path}/{self.key}", turn.member.name
        claim = _FREE if tool._most is None else Claim(ONE_CALL | {"usd": tool._most})
        while True:
            intent = ToolStarted(agent=agent, path=path, tool=tool.name, call_id=self.call_id, arguments=self.arguments)
            try:
                async with nullcontext() if tool._is_async else thread_permit(turn, self.key):
                    finished = await step(turn.run.steps, turn.accounts, intent, claim, self._effect, ToolFinished)
                break
            except _TryAgain:
                if self._cancelled:
                    break
                await asyncio.sleep(backoff(self._attempt))
                self._attempt += 1
            except Exception:
                if not self._cancelled:
                    raise
                break
        if self._cancelled:
            raise asyncio.CancelledError
        return finished

    async def _effect(self, attempt: Attempt) -> ToolFinished:
        turn, tool = self.turn, self.tool
        attempt.interrupted = not tool.idempotent
        ctx: Context[Any] = Context(turn, self.key, tool._code, False, self._retrying or self._attempt > 0)
        ctx._bill = bill = None if tool._most is None else Bill(tool.name, tool._most)
        invocation = Invocation(ctx)
        await invocation.run(self.invoke, timeout=tool.timeout, must_finish=not tool.idempotent)
        self._cancelled, error = invocation.cancelled, invocation.error
        paid = {"usd": bill.total} if bill else {}
        if ctx._can_wait_safely and (isinstance(error, Suspended) or self._cancelled):
            attempt.interrupted, attempt.cost = False, paid
            raise error if isinstance(error, Suspended) and not self._cancelled else asyncio.CancelledError
        attempt.cost = paid if isinstance(error, Suspended) and tool.idempotent else ONE_CALL | paid
        finished: ToolFinished = invocation.value if error is None else self._after_error(error, invocation, attempt)
        if paid:
            finished.spent = attempt.cost
        return finished

    def _after_error(self, error: BaseException, invocation: Invocation, attempt: Attempt) -> ToolFinished:
        turn, tool = self.turn, self.tool
        if self._cancelled and invocation.was_stopped and tool.idempotent:
            raise asyncio.CancelledError  # An error that it raised as it unwound is not its result.
        is_its_own = isinstance(error, asyncio.CancelledError) and (invocation.timed_out or not self._cancelled)
        if not is_its_own and (turn.is_fatal(error) or isinstance(error, DefinitionError)):
            raise asyncio.CancelledError if self._cancelled else error
        is_safe = tool.idempotent if is_its_own else not isinstance(error, ToolError)
        if is_safe and self._attempt < tool.retries:  # If it was cancelled, a resumed run makes the next attempt.
            attempt.interrupted = False
            raise _TryAgain("It timed out." if invocation.timed_out else f"{type(error).__name__}: {error}")
        return self.failed(error, invocation, attempt)
