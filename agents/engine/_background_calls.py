"""What an agent's tools and middleware can do with its background tasks."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from covey.agents.core._background_events import Steered
from covey.agents.core._budget import Budget
from covey.agents.core._durations import Duration, seconds_of
from covey.agents.core._messages import Task, task_message
from covey.agents.engine._background import BackgroundTask
from covey.agents.engine._call import Call
from covey.agents.engine._calls import Calls
from covey.agents.engine._participant import Participant
from covey.runtime._errors import DefinitionError
from covey.runtime._events import Decided
from covey.runtime.runs._path import BACKGROUND


class Background:
    """The tasks that work beside an agent during its turn, as `ctx.background`. An unknown number is a `LookupError`.

    They are part of its run, with its budget, context and files. Those that are left when it answers are cancelled.
    """

    def __init__(self, calls: Calls) -> None:
        if calls.turn.background is None:
            raise DefinitionError(
                "ctx.background is for an agent whose middleware has members, such as BackgroundAgents. "
                "In a workflow, use asyncio.create_task(ctx.run(...))."
            )
        self._calls, self._turns = calls, calls.turn.background

    @property
    def tasks(self) -> list[BackgroundTask]:
        """All the tasks that were started in this turn, in order, including those that have ended."""
        return [self._turns.task(number) for number in self._turns.numbers]

    async def start(
        self, member: Participant[Any], task: Task, *, budget: Budget | None = None, limit: int | None = None
    ) -> int | None:
        """Have `member` start on `task`, once however often the run resumes, and return the task's number.

        `member` must be among the `members` of one of the agent's middleware. `budget` limits this task alone. If
        `limit` tasks are open already, none is started and the result is None.
        """
        turn, message = self._calls.turn, member.read_task(task)

        async def perform(call: Call) -> Any:
            decided = turn.recorded(call.key, Decided)
            return (
                decided
                or turn.settle(call.key, self._turns.start(f"{turn.path}/{call.key}", member, message, budget, limit))
            ).value

        number: int | None = await self._calls.make("background", perform, f"start {member.name}", task)
        return number

    async def say(self, number: int, text: str) -> bool:
        """Send `text` to a task, which reads it before its next model call. Returns False if the task has ended."""
        turn, message = self._calls.turn, task_message(text)

        async def perform(call: Call) -> bool:
            if not turn.recorded(call.key, Steered) and self._turns.task(number).status in ("running", "waiting"):
                turn.finish(call.key, Steered(to=f"{self._turns.turn.path}/{BACKGROUND}{number}", text=message.text))
            return turn.recorded(call.key, Steered) is not None

        return await self._calls.make("background", perform, f"say {number}", text)

    async def wait(self, numbers: Collection[int], *, timeout: Duration | None = None) -> list[BackgroundTask]:
        """Wait until the tasks with these `numbers` have ended, or for `timeout`, and return their states.

        With no timeout, the run waits for whatever they wait for, so call this from an `idempotent` tool.
        """
        known = [self._turns.task(number).number for number in numbers]
        await self._turns.wait(known, None if timeout is None else seconds_of(timeout, "timeout"))
        return [self._turns.task(number) for number in known]

    async def cancel(self, number: int) -> BackgroundTask:
        """End a task, and return its last state. A tool of its that is not idempotent is left to finish first."""
        await self._turns.cancel(self._turns.task(number).number)
        return self._turns.task(number)
