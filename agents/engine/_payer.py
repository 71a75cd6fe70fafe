"""Charging a run for the calls that its functions make to embedders and speech models."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, TypeVar

from covey.agents.core._charge_events import ChargeFinished, ChargeStarted
from covey.agents.core._errors import RunCancelled
from covey.agents.models._charge import Charge, payer
from covey.runtime._errors import BudgetExceeded
from covey.runtime.actors._envelope import outlast
from covey.runtime.runs._accounts import Claim
from covey.runtime.runs._steps import Attempt, step

if TYPE_CHECKING:
    from covey.agents.engine._turn import Turn

T = TypeVar("T")


class RunPayer:
    """Within `async with`, each priced call is a step below `key` of `turn`.

    The steps hold no result, so each takes a key that the run has not used, and a function that runs again pays again.
    None outlives the block. If the budget refused one, the block ends with that error even if the function caught it,
    or a result that was made without the call would be recorded for good.
    """

    __slots__ = ("_is_open", "_key", "_number", "_refusal", "_steps", "_stopped_on", "_token", "_turn")

    def __init__(self, turn: Turn, key: str) -> None:
        self._turn, self._key, self._number, self._is_open = turn, key, 0, True
        self._steps: set[asyncio.Task[Any]] = set()
        self._stopped_on: asyncio.AbstractEventLoop | None = None
        self._refusal: BudgetExceeded | None = None

    async def __aenter__(self) -> None:
        self._token = payer.set(self)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, GeneratorExit):  # The garbage collector is closing a task that its loop left behind.
            return
        payer.reset(self._token)
        has_ended = error is None or isinstance(error, Exception)  # and was not cancelled, or unwound for a wait
        try:
            while has_ended and self._steps:
                await asyncio.wait(self._steps)
        finally:
            self._is_open, self._stopped_on = False, None if has_ended else asyncio.get_running_loop()
            if self._steps:
                for task in self._steps:
                    task.cancel()
                await outlast(asyncio.gather(*self._steps, return_exceptions=True))
        if has_ended and self._refusal and self._refusal is not error:
            raise self._refusal

    async def pay(self, charge: Charge, call: Callable[[], Awaitable[T]]) -> T:
        if self._refusal:
            raise self._refusal
        here = asyncio.get_running_loop()
        if self._stopped_on not in (None, here):  # A sync tool's thread goes on after its timeout.
            raise RunCancelled("This tool was stopped, so it can spend no more.")
        if not self._is_open or self._turn.run.steps.offline:  # A replay has no budget, and records nothing.
            return await call()
        if here is not (loop := self._turn.run.runtime.system.loop):
            # A sync tool has started a loop in its thread. The step belongs on the run's loop, and the call on that.
            return await _on(loop, lambda: self.pay(charge, lambda: _on(here, call)))
        (variables := copy_context()).run(payer.set, None)
        task = loop.create_task(self._step(charge, call), context=variables)
        self._steps.add(task)
        task.add_done_callback(self._steps.discard)
        return await task

    async def _step(self, charge: Charge, call: Callable[[], Awaitable[T]]) -> T:
        turn, results = self._turn, []

        async def effect(attempt: Attempt) -> ChargeFinished:
            try:
                results.append(await charge.metering(call))
            finally:
                attempt.cost = charge.spent
            return ChargeFinished(spent=charge.spent)

        intent = ChargeStarted(agent=turn.member.name, path=self._unused_path(), model=charge.model)
        try:
            await step(turn.run.steps, turn.accounts, intent, Claim(charge.spent), effect, ChargeFinished)
        except BudgetExceeded as error:
            if turn.is_fatal(error):
                self._refusal = error
            raise
        return results[0]

    def _unused_path(self) -> str:
        steps = self._turn.run.steps
        while True:
            path = f"{self._turn.path}/{self._key}/charge:{self._number}"
            self._number += 1
            if not steps.outcome(path) and not steps.failures(path):
                return path


async def _on(loop: asyncio.AbstractEventLoop, call: Callable[[], Awaitable[T]]) -> T:
    """Make a call on another thread's event loop."""

    async def there() -> T:
        return await call()

    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(there(), loop))
