"""Driving one run on the node that owns it, from taking its lease to giving it up."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextvars import copy_context
from typing import TYPE_CHECKING, Any

from covey.agents.core._budget import Budget, run_accounts
from covey.agents.core._errors import RunCancelled, RunInterrupted
from covey.agents.core._events import ContextUpdated, RunEnded
from covey.agents.core._questions import Question, Suspended
from covey.agents.engine._actor import send_turn
from covey.agents.engine._concurrency import gather, raise_first, resolved
from covey.agents.engine._context import calling_tool
from covey.agents.engine._request import TurnRequest
from covey.agents.runs._conversation import Past
from covey.agents.runs._conversation_queue import join, leave
from covey.agents.runs._ending import CLEAN_UPS, Ending, summary
from covey.agents.runs._hand_back import hand_back
from covey.agents.runs._initial_state import default_context
from covey.agents.runs._main_turn import first_request, next_request
from covey.agents.runs._notices import Announcement
from covey.agents.runs._options import RunConfig
from covey.agents.runs._owner_log import OwnerLog
from covey.agents.runs._result import Result
from covey.agents.runs._signals import CANCEL, answer_letters, post_together
from covey.agents.runs._snapshot import RunSnapshot, abridge, read_snapshot
from covey.runtime._errors import BudgetExceeded, DefinitionError, LeaseLost, StoreError
from covey.runtime._events import check_readable
from covey.runtime._log import get_logger
from covey.runtime._run_record import Lease, RunRecord
from covey.runtime.runs._accounts import Shortage
from covey.runtime.runs._journal import Journal
from covey.runtime.runs._ledger import Ledger
from covey.runtime.runs._steps import charges

if TYPE_CHECKING:
    from covey.agents.runs._manager import RunManager


log = get_logger("runs")


class Driver:
    """Runs the team from the top, again whenever an answer arrives, until it ends or has to wait.

    When `done` is set there is a `result`, or else the `failure` that kept this node from recording one.
    """

    def __init__(
        self,
        manager: RunManager,
        lease: Lease,
        snapshot: RunSnapshot,
        config: RunConfig | None,
        budget: Budget,
        context_type: Any,
        taken_from: RunRecord | None = None,
    ) -> None:
        self._taken_from, self._back_at = taken_from, manager.store.link.back_at
        self.key, self.done = lease.run, asyncio.Event()
        self.result: Result[Any] | None = None
        self.failure: Exception | None = None
        self.manager, self._snapshot, self._config, self._context_type = manager, snapshot, config, context_type
        self._accounts = run_accounts(budget, config.member.budget if config else None)
        self.journal = Journal(
            manager.group_commit, lease, snapshot.events, manager.listeners(snapshot.events), self.stop
        )
        ledger = Ledger(manager.budgets, charges(snapshot.events) if len(snapshot.events) > 1 else ())
        self.steps = OwnerLog(manager.runtime, self.journal, ledger, snapshot)
        self._conversation = manager.conversation(snapshot.started)
        self._earlier: Past | None = None
        self._variables = copy_context()
        self._request: TurnRequest | None = None
        self._seconds = snapshot.seconds
        self._reason: Exception | None = None
        self._working: asyncio.Task[Any] | None = None
        self.slots = manager.hosted.slots_of(config.member) if config else None
        if self.slots:  # A tool that waits for this run may hold the last slot itself.
            self.slots.request(self.key, at_once=calling_tool.get() is not None)

    @property
    def has_stopped(self) -> bool:
        """Whether it has given the run up, though it may not have left its conversation yet."""
        return self.journal.committed == len(self.journal.events) and type(self.journal.events[-1]) is RunEnded

    def stop(self, reason: Exception) -> None:
        """End the run with `reason`, once the tools that must not be cut short have finished."""
        if self._reason is None:
            self._reason = reason
            if self._working:
                self._working.cancel()

    def free_slot(self) -> None:
        if self.slots:
            self.slots.release(self.key)

    async def read_signals(self, count: int | None = None) -> None:
        signals = self.steps.signals
        if count is None or count > len(signals):
            self.steps.receive(await self.manager.store.inbox.letters(self.key))
            if CANCEL in signals:
                by = signals[CANCEL].get("by")
                self.stop(RunCancelled(f'Run "{self.key.id}" was cancelled{f" by {by}" if by else ""}.'))
            self.journal.wake()
            if queued := self.manager.in_line.get(self.key):
                queued.set()

    async def outcome(self) -> Result[Any] | None:
        """Wait for the result. None if another node has the run now."""
        await self.done.wait()
        if self.failure and not isinstance(self.failure, LeaseLost):
            raise self.failure
        return self.result

    async def drive(self, task: asyncio.Task[Any]) -> bool:
        try:
            while self.result is None:
                await self._conclude(await self._work(task))
        except Exception as error:
            self.failure = error
        finally:
            if self.result is None and self.failure is None:
                self.failure = self.interrupted()
            self.journal.close()
            self.free_slot()
            self.manager.forget(self)
            self.done.set()
        return True

    async def _work(self, task: asyncio.Task[Any]) -> Exception | Suspended | None:
        """Do all that can be done now, and return what stopped it short."""
        self._working = task
        try:
            if self._reason:
                return self._reason
            config = self._config
            assert config is not None, "a run is driven without its team only to be cancelled"
            if self._earlier is None and self._conversation:
                self._earlier = await join(self, self._conversation, self._snapshot, config)
            if self.slots:
                await self.slots.acquire(self.key, at_once=self._variables.get(calling_tool) is not None)
            if self._snapshot.losses:  # The loss must be on record before this attempt can cause another.
                await self.journal.flush()
            if self.steps.context is None and self._context_type and self._snapshot.started.queued:
                await self.steps.update(ContextUpdated(path="first", changed=default_context(config.member)), 0)
            if self._taken_from or self._conversation:
                await self.steps.settle_defaults(self._context_type)
            while True:
                try:
                    await self._replay(config)
                    return None
                except Suspended as suspended:
                    # As they were first asked: a replay would give them later deadlines.
                    suspended.questions = [self.steps.asked[each.id].question for each in suspended.questions]
                    if not await self._ask_at_once(config, suspended):
                        return suspended
        except asyncio.CancelledError:
            task.uncancel()
            return self._reason or self.interrupted()
        except Exception as error:
            return error
        finally:
            self._working = None

    async def _ask_at_once(self, config: RunConfig, suspended: Suspended) -> bool:
        """Put the questions to a callback or the terminal, and say whether the run can now get further."""

        async def respond(responder: Callable[[Question], Any], question: Question) -> bool:
            if (answer := await resolved(responder(question))) is not None:
                snapshot = read_snapshot(self.journal.events)
                letters = answer_letters(
                    snapshot, {question.id: answer}, "", config.member, self.manager.store.link.now()
                )
                await post_together(self.manager.store, snapshot, letters, {})
                await self.read_signals()
            return answer is not None

        async def answered_otherwise(question: Question) -> bool:
            await self.steps.until_ready([question], suspended.waits)
            return True

        for question in suspended.questions:
            asker = config.member.blueprint.find(question.agent)
            if responder := (asker and asker.responder()) or config.on_question:
                await self.journal.flush()
                endings = await gather([respond(responder, question), answered_otherwise(question)], lambda *_: True)
                raise_first(endings.values())
                if any(endings.values()):
                    return True
        return False

    async def _replay(self, config: RunConfig) -> None:
        request = self._request = first_request(
            self.manager.runtime,
            self.steps,
            self._snapshot,
            config,
            self._context_type,
            self._variables,
            self._accounts,
            self._earlier,
        )
        loop = asyncio.get_running_loop()
        since, timer = loop.time(), None
        if (limit := self._accounts[0].limits.get("seconds")) is not None:
            if (left := limit / 1000 - self._seconds) <= 0:
                raise self._out_of_time()
            request.run.deadlines[self._accounts[0].name] = request.run.now() + left
            timer = loop.call_later(left, lambda: self.stop(self._out_of_time()))
        try:
            while True:
                result = await send_turn(request)
                result.raise_if_unfinished()
                if not (self.steps.has_signals and (again := await next_request(request, result, self.journal.events))):
                    return
                request = self._request = again
        finally:
            self._seconds += loop.time() - since
            if timer:
                timer.cancel()

    async def _conclude(self, stopped: Exception | Suspended | None) -> None:
        """Record the end and give the run up, unless a signal has come that lets it go on."""
        await self.steps.ledger.flush()
        durable = self.manager.store.shared
        if isinstance(stopped, StoreError) and (stopped is self._reason or self._has_seen_an_outage()):
            raise stopped  # The run is not at fault. A host resumes it when its lease ends.
        if isinstance(stopped, LeaseLost) and self.manager.closing:  # as when it could not start a child
            stopped = self.interrupted()
        if self._taken_from and isinstance(stopped, Exception) and getattr(stopped, "in_replay", False):
            await hand_back(self.journal, self._taken_from, self._snapshot)
            self.manager.misfits.add(self.key)
            log.warning("run left for a node with its definition", run_id=self.key.id, error=str(stopped))
            raise stopped
        if isinstance(stopped, RunInterrupted) and durable:
            await self.journal.release([], "running", self._summary(None), due_in=0, letters=None)
            raise stopped
        ending = Ending(self._snapshot, self._request, len(self._earlier.messages) if self._earlier else 0, stopped)
        ended, ending.event.seconds = ending.event, self._seconds
        due = stopped.due if isinstance(stopped, Suspended) else None
        if ended.status == "waiting" and (self._reason or self.steps.has_news(ended.pending, ended.waits)):
            return None
        if durable:
            ended.transcript = abridge(ending.messages[ended.kept :], self.journal.events)
            try:
                check_readable(ended)
            except DefinitionError as unreadable:
                self._request = None
                return await self._conclude(unreadable)
        for clean_up in CLEAN_UPS if ended.status in ("completed", "cancelled") else ():
            await clean_up(self.journal.events)
        due_in = None if due is None else due - self.manager.store.link.now()
        signals = None if ending.error else len(self.steps.signals)
        runtime, started = self.manager.runtime, self._snapshot.started
        news = Announcement.of_end(runtime, started, ended, len(self.journal.events) + 1)
        notice = news.stored if news else None
        if not await self.journal.release([ended], ended.status, self._summary(ended), due_in, signals, notice):
            await self.read_signals()
            return None
        if news:
            news.publish(runtime)
        if self._conversation and (ended.status != "waiting" or started.steps_aside):
            await leave(self.manager, self._conversation, self.key.id, read_snapshot(self.journal.events))
        if self._conversation and self._earlier is None and self._snapshot.joined:
            self._earlier = await self._conversation.before(self._snapshot.joined)
        self.result = Result(
            self.key.id,
            ended.status,
            output=self._request and self._request.result_so_far().output,
            error=ending.error,
            messages=self._earlier.messages[:] + ending.messages if self._earlier else ending.messages,
            last_agent=ended.agent,
            pending=ended.pending,
            context=(self._context_type, self.steps.context),
            events=self.journal.events,
            earlier=(len(self._earlier.messages) if self._earlier else 0) + len(started.history),
            inherited_files=self._earlier.files if self._earlier else (),
        )

    def _has_seen_an_outage(self) -> bool:
        return self.manager.store.link.back_at > self._back_at

    def _summary(self, ended: RunEnded | None) -> dict[str, Any]:
        return summary(self._snapshot, self.steps.ledger.balance(self._accounts[0]).spent, self._seconds, ended)

    def _out_of_time(self) -> BudgetExceeded:
        account = self._accounts[0]
        seconds, busy = account.limits["seconds"] / 1000, self.journal.events[-1].agent
        return Shortage(account, "seconds", seconds, seconds).error(busy or self._snapshot.started.agent)

    def interrupted(self) -> RunInterrupted:
        return RunInterrupted(f'The runtime closed while run "{self.key.id}" was in progress.')
