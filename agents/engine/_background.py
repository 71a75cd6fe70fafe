"""Turns that go on in the background of an agent's own. They are steps of its run, below `background:NUMBER`."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any, Literal

from covey.agents.core._background_events import BackgroundEnded, BackgroundStarted
from covey.agents.core._budget import Budget, read_budget, write_budget
from covey.agents.core._messages import Message
from covey.agents.core._questions import Suspended
from covey.agents.core._values import to_text
from covey.agents.engine._concurrency import first_error
from covey.agents.engine._participant import Participant
from covey.agents.engine._signals import HELD
from covey.runtime._errors import DefinitionChanged, DefinitionError
from covey.runtime.actors._envelope import detached, outlast
from covey.runtime.runs._path import BACKGROUND

if TYPE_CHECKING:
    from covey.agents.engine._turn import Turn

_UNREAD = "\n\n[It finished before it had read the last message.]"


@dataclass(frozen=True, slots=True)
class BackgroundTask:
    """The state of one of an agent's background tasks, at the moment when it was asked for."""

    number: int
    """Its number within the agent's turn, counted from 1."""
    agent: str
    """The name of the member that does it."""
    status: Literal["running", "waiting", "completed", "failed", "cancelled"]
    """One that is `waiting` needs a person's answer, a signal, or more budget."""
    text: str = ""
    """Its output once it is `completed`, and its error if it has `failed`."""


class BackgroundTurns:
    """The background tasks of one turn. Its `members` are known by name, so a resumed run can go on with them."""

    def __init__(self, turn: Turn, members: Sequence[Participant[Any]]) -> None:
        self.turn, self._members = turn, {member.name: member for member in members}
        self._prefix = f"{turn.path}/{BACKGROUND}"
        self._started: list[BackgroundStarted] = []
        self._running: dict[int, asyncio.Task[None]] = {}
        self._obstacles: dict[int, BaseException] = {}
        """What keeps a task from going on: a wait, or an error that must end the whole turn."""
        self._changed = asyncio.Event()
        for number in count(1):
            if (started := turn.recorded(f"{BACKGROUND}{number}/start", BackgroundStarted)) is None:
                break
            self._started.append(started)

    @property
    def numbers(self) -> range:
        return range(1, len(self._started) + 1)

    def task(self, number: int) -> BackgroundTask:
        if number not in self.numbers:
            raise LookupError(f"There is no task {number!r:.80}. {len(self._started)} have been started in this turn.")
        agent = self._started[number - 1].member
        if ended := self._ended(number):
            return BackgroundTask(number, agent, ended.status, ended.text)
        return BackgroundTask(number, agent, "waiting" if number in self._obstacles else "running")

    def start(
        self, call: str, member: Participant[Any], task: Message, budget: Budget | None, limit: int | None
    ) -> int | None:
        """`call` is the path of the call that asks for it, which a fork may have left with a task and no outcome."""
        if begun := [number for number, each in zip(self.numbers, self._started, strict=True) if each.call == call]:
            return begun[0]
        if self._members.get(member.name) is not member:
            raise DefinitionError(f'To work in the background, "{member.name}" must be among a middleware\'s members.')
        if limit is not None and sum(not self._ended(number) for number in self.numbers) >= limit:
            return None
        started = BackgroundStarted(
            member=member.name, call=call, task=task, budget=write_budget(budget) if budget else None
        )
        self.turn.finish(f"{BACKGROUND}{len(self._started) + 1}/start", started)
        self._started.append(started)
        self.go_on()
        return len(self._started)

    def go_on(self) -> None:
        """Set to work those that have not ended. A replay does so only once it has caught up with its journal."""
        for number in self.numbers:
            if number not in self._running and not self._ended(number):
                variables = detached(self.turn.run.variables)
                self._running[number] = task = asyncio.Task(self._work(number), context=variables)
                task.add_done_callback(lambda _: self._notify())

    async def wait(self, numbers: Collection[int], seconds: float | None) -> None:
        """Until these have ended. If none of them can go on, this raises what is in the way, so the agent stops too."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while unfinished := [number for number in numbers if not self._ended(number)]:
                    if not self._is_working(unfinished):
                        obstacle = first_error([self._obstacles.get(number) for number in unfinished])
                        if seconds is None or not isinstance(obstacle, Suspended):
                            raise obstacle or asyncio.CancelledError
                    await self._changed.wait()

    async def cancel(self, number: int) -> None:
        self._end(number, BackgroundEnded(status="cancelled"))
        await self._stop([number])

    async def around(self, work: Awaitable[Any]) -> Any:
        """Do the turn's own `work`, which no task outlives. Only its success ends them for good.

        If it has to wait, each task stops before its next model call, so that the run can wait as a whole.
        """
        held = self.turn.run.held
        try:
            output = await work
            for number in self.numbers:
                self._end(number, BackgroundEnded(status="cancelled"))
            return output
        except Suspended as suspended:
            held.add(self._prefix)  # Cancelling them would waste the calls that they have in flight.
            while self._is_working(self.numbers):
                await self._changed.wait()
            raise _together([suspended, *self._obstacles.values()]) from None
        finally:
            held.discard(self._prefix)
            await self._stop(self.numbers)

    async def _work(self, number: int) -> None:
        while True:
            try:
                return self._end(number, BackgroundEnded(status="completed", text=await self._answer(number)))
            except Suspended as suspended:
                self._obstacles[number] = waiting = suspended
            except Exception as error:
                if not (self.turn.is_fatal(error) or isinstance(error, DefinitionError)):
                    return self._end(number, BackgroundEnded(status="failed", text=f"{type(error).__name__}: {error}"))
                self._obstacles[number] = error
                return None
            self._notify()
            try:
                await self.turn.run.steps.until_ready(waiting.questions, waiting.waits)
            except Exception as error:
                self._obstacles[number] = error
                return None
            if self._prefix in self.turn.run.held:  # The answer stays in the inbox, where the run's driver finds it.
                return None
            del self._obstacles[number]

    async def _answer(self, number: int) -> str:
        turn, started, key = self.turn, self._started[number - 1], f"{BACKGROUND}{number}"
        if (member := self._members.get(started.member)) is None:
            raise DefinitionChanged(f'"{turn.member.name}" had "{started.member}" at work, and no longer has it.')
        budget = None if started.budget is None else read_budget(started.budget)
        result = await turn.delegate(member, [started.task], key, budget, is_steered=True)
        unread = turn.run.steps.has_signals and await turn.run.steps.interjection(f"{turn.path}/{key}/end")
        return to_text(result.output) + (_UNREAD if unread else "")

    def _ended(self, number: int) -> BackgroundEnded | None:
        return self.turn.recorded(f"{BACKGROUND}{number}/end", BackgroundEnded)

    def _end(self, number: int, ended: BackgroundEnded) -> None:
        if not self._ended(number):
            self.turn.finish(f"{BACKGROUND}{number}/end", ended)
            self._obstacles.pop(number, None)

    def _is_working(self, numbers: Collection[int]) -> bool:
        tasks = (self._running.get(number) for number in numbers if number not in self._obstacles)
        return any(task and not task.done() for task in tasks)

    def _notify(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def _stop(self, numbers: Collection[int]) -> None:
        if tasks := [task for number in numbers if (task := self._running.get(number)) and not task.done()]:
            for task in tasks:
                task.cancel()
            await outlast(asyncio.ensure_future(asyncio.wait(tasks)))


def _together(obstacles: Sequence[BaseException]) -> BaseException:
    """One wait for all that these wait for, unless a task no longer fits its journal.

    Any other error among them, such as a spent budget, is met again when the run goes on.
    """
    if changed := next((each for each in obstacles if isinstance(each, DefinitionChanged)), None):
        return changed
    suspended = [each for each in obstacles if isinstance(each, Suspended)]
    questions = {question.id: question for each in suspended for question in each.questions}
    waits = {wait.id: wait for each in suspended for wait in each.waits}
    if HELD not in suspended[0].waits:  # If the agent is itself a task that is held, it passes that on.
        waits.pop(HELD.id, None)
    return Suspended([*questions.values()], [*waits.values()])
