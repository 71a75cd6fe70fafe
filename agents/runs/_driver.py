"""Driving one run on the node that owns it, from taking its lease to giving it up."""

from __future__ import annotations

import asyncio
from contextvars import copy_context
from time import time
from typing import TYPE_CHECKING, Any

from covey.agents._book import Setting
from covey.agents._budget import Budget, run_accounts
from covey.agents._dispatch import UNTRUSTED
from covey.agents._errors import RunCancelled, RunInterrupted
from covey.agents._events import RunEnded
from covey.agents._messages import Message
from covey.agents._questions import Parked
from covey.agents._transcript import Transcript
from covey.agents._turn import Turn
from covey.agents.runs._ending import Ending, summary
from covey.agents.runs._letters import CANCEL, answer_key
from covey.agents.runs._options import Launch
from covey.agents.runs._owner import OwnerBook
from covey.agents.runs._queueing import leave, wait_in_line
from covey.agents.runs._responders import ask_at_once
from covey.agents.runs._result import Result
from covey.agents.runs._story import Story, read_story
from covey.runtime._errors import BudgetExceeded, StoreError
from covey.runtime._store import Lease
from covey.runtime.actors._actor import Actor, handler
from covey.runtime.runs._accounts import Shortage
from covey.runtime.runs._journal import Journal
from covey.runtime.runs._ledger import Ledger
from covey.runtime.runs._shared import SharedBudgets
from covey.runtime.runs._steps import charges

if TYPE_CHECKING:
    from covey.agents.runs._supervisor import Supervisor


class Driver:
    """Runs the team from the top, again whenever an answer arrives, until it ends or has to wait.

    When `done` is set there is a `result`, or else the `failure` that kept this node from recording one.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        lease: Lease,
        story: Story,
        launch: Launch | None,
        budget: Budget,
        context_type: Any,
    ) -> None:
        self.key, self.done = lease.run, asyncio.Event()
        self.result: Result[Any] | None = None
        self.failure: Exception | None = None
        self.supervisor, self._story, self._launch, self._context_type = supervisor, story, launch, context_type
        self._accounts = run_accounts(budget, launch.member.budget if launch else None)
        store, shared = supervisor.store, supervisor.runtime.service(SharedBudgets)
        self.journal = Journal(supervisor.scribe, lease, story.events, supervisor.listeners(story.events), self.stop)
        ledger = Ledger(shared, story.started.uid, lease.number, charges(story.events) if len(story.events) > 1 else ())
        self.book = OwnerBook(store, self.journal, ledger, story)
        self._earlier: list[Message] | None = None
        self._variables = copy_context()
        self._turn: Turn | None = None
        self._seconds = story.seconds
        self._reason: Exception | None = None
        self._working: asyncio.Task[Any] | None = None

    def stop(self, reason: Exception) -> None:
        """End the run with `reason`, once the tools that must not be cut short have finished."""
        if self._reason is None:
            self._reason = reason
            if self._working:
                self._working.cancel()

    async def read_letters(self, count: int | None = None) -> None:
        letters = self.book.letters
        if count is None or count > len(letters):
            letters.update(await self.supervisor.store.inbox.letters(self.key))
            if CANCEL in letters:
                by = letters[CANCEL].get("by")
                self.stop(RunCancelled(f'Run "{self.key.id}" was cancelled{f" by {by}" if by else ""}.'))
            self.journal.wake()

    def changed(self) -> asyncio.Future[None]:
        """Resolves at new events, new letters or the end."""
        return self.journal.changed()

    async def drive(self) -> None:
        try:
            while self.result is None:
                await self._conclude(await self._work())
        except Exception as error:
            self.failure = error
        finally:
            if self.result is None and self.failure is None:
                self.failure = self._interrupted()
            self.journal.close()
            self.supervisor.forget(self)
            self.done.set()

    async def _work(self) -> Exception | Parked | None:
        """Do all that can be done now, and return what stopped it short."""
        task = self._working = asyncio.current_task()
        try:
            if self._reason:
                return self._reason
            launch = self._launch
            assert launch is not None, "a run is driven without its team only to be cancelled"
            if self._earlier is None and self._story.started.conversation is not None:
                self._earlier = await wait_in_line(self.supervisor, self, self._story, launch)
            while True:
                try:
                    await self._replay(launch)
                    return None
                except Parked as parked:
                    # As they were first asked: a replay would give them later deadlines.
                    parked.questions = [self.book.asked[each.id].question for each in parked.questions]
                    if not await ask_at_once(self, self.supervisor.store, launch, parked.questions):
                        return parked
        except asyncio.CancelledError:
            assert task is not None
            task.uncancel()
            return self._reason or self._interrupted()
        except Exception as error:
            return error
        finally:
            self._working = None

    async def _replay(self, launch: Launch) -> None:
        turn = self._turn = self._first_turn(launch)
        loop = asyncio.get_running_loop()
        since, timer = loop.time(), None
        if (limit := self._accounts[0].limits.get("seconds")) is not None:
            if (left := limit / 1000 - self._seconds) <= 0:
                raise self._out_of_time()
            timer = loop.call_later(left, lambda: self.stop(self._out_of_time()))
        try:
            await turn.take()
            # A message that came too late for the last agent would otherwise go unread.
            while self.book.letters and (await turn.heed("end"))[0]:
                await turn.again("message")
                turn.accounts, turn.speaker = self._accounts, turn.last_agent
                await turn.take()
        finally:
            self._seconds += loop.time() - since
            if timer:
                timer.cancel()

    def _first_turn(self, launch: Launch) -> Turn:
        started, runtime, member = self._story.started, self.supervisor.runtime, launch.member
        setting = Setting(
            runtime=runtime,
            book=self.book,
            owner=runtime.node,
            run_id=self.key.id,
            uid=started.uid,
            scope=self.key.scope,
            team=started.agent,
            conversation=started.conversation,
            streaming=started.streaming,
            context_type=self._context_type,
            deps=launch.deps,
            models=launch.models or {},
            variables=self._variables,
            lacks_deps=started.had_deps and launch.deps is None,
        )
        history = Transcript([*(self._earlier or ()), *started.history, started.task])
        if len(history) > 1 and any(message.text.startswith(UNTRUSTED) for message in history):
            self.book.untrusted = True
        turn = Turn(setting, member, member.slug, member.slug, self._accounts, history)
        turn.speaker = self._story.joined.speaker if self._story.joined else ""
        return turn

    async def _conclude(self, stopped: Exception | Parked | None) -> None:
        """Record the end and give the run up, unless a letter has come that lets it go on."""
        await self.book.ledger.flush()
        durable = self.supervisor.store.shared
        if isinstance(stopped, StoreError) and stopped is self._reason:
            raise stopped
        if isinstance(stopped, RunInterrupted) and durable:
            await self.journal.release([], "running", self._summary(None), due_in=0, letters=None)
            raise stopped
        ending = Ending(self._story, self._turn, len(self._earlier or ()), stopped)
        ended, ending.event.seconds = ending.event, self._seconds
        if ended.pending and (self._reason or any(answer_key(each.id) in self.book.letters for each in ended.pending)):
            return
        if durable:
            ending.abridge(self.journal.events)
        due_in = min([each.deadline - time() for each in ended.pending if each.deadline is not None], default=None)
        letters = None if ending.error else len(self.book.letters)
        if not await self.journal.release([ended], ended.status, self._summary(ended), due_in, letters):
            await self.read_letters()
            return
        if self._story.started.conversation is not None:
            self._earlier = await leave(self.supervisor, read_story(self.journal.events), self._earlier)
        self.result = Result(
            self.key.id,
            ended.status,
            output=self._turn and self._turn.output,
            error=ending.error,
            messages=[*self._earlier, *ending.messages] if self._earlier else ending.messages,
            last_agent=ended.agent,
            pending=ended.pending,
            context=(self._context_type, self.book.context),
            events=self.journal.events,
        )

    def _summary(self, ended: RunEnded | None) -> dict[str, Any]:
        return summary(self._story, self.book.ledger.balance(self._accounts[0]).spent, self._seconds, ended)

    def _out_of_time(self) -> BudgetExceeded:
        account = self._accounts[0]
        seconds, busy = account.limits["seconds"] / 1000, self.journal.events[-1].agent
        return Shortage(account, "seconds", seconds, seconds).error(busy or self._story.started.agent)

    def _interrupted(self) -> RunInterrupted:
        return RunInterrupted(f'The runtime closed while run "{self.key.id}" was in progress.')


class RunActor(Actor):
    """The agent or team that a run was started on, at work. Like a `Seat`, it serves again afterwards."""

    @handler
    async def drive(self, driver: Driver) -> None:
        await driver.drive()
        driver.supervisor.vacant.append(self.ref)
