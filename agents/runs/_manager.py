"""The runs of one node: those that it drives, and how it takes over, follows and cancels any other."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from time import monotonic
from typing import Any, Protocol

from covey.agents.core._budget import Budget
from covey.agents.core._context_events import joined_context
from covey.agents.core._errors import RunInterrupted
from covey.agents.core._events import Delta, RunStarted, ToolStarted
from covey.agents.core._recent import Recent
from covey.agents.engine._context import calling_tool
from covey.agents.runs._conversation import Conversation, Past
from covey.agents.runs._driver import Driver
from covey.agents.runs._ending import opening_summary
from covey.agents.runs._hosted import Hosted
from covey.agents.runs._initial_state import context_type
from covey.agents.runs._lease_keeper import keep_leases
from covey.agents.runs._open_questions import unanswered
from covey.agents.runs._options import RunConfig
from covey.agents.runs._queue_watch import QueueWatch
from covey.agents.runs._ramp import Ramp
from covey.agents.runs._result import Result
from covey.agents.runs._signals import CANCEL, sender
from covey.agents.runs._snapshot import RunSnapshot, read_snapshot
from covey.agents.runs._takeover import set_aside, take_over
from covey.runtime._error_data import rebuild_error
from covey.runtime._errors import CoveyError, DamagedJournal, RunConflict
from covey.runtime._events import Event, StepFinished
from covey.runtime._labels import tags_for
from covey.runtime._leases import is_abandoned, owner_name
from covey.runtime._log import get_logger
from covey.runtime._run_record import FINAL, OPEN, UNDER_WAY, Lease, RunKey, RunRecord
from covey.runtime._runtime import Runtime
from covey.runtime._store import damaged, unknown_run
from covey.runtime._store_link import POLL
from covey.runtime.runs._journal import GroupCommit, Listener
from covey.runtime.runs._shared import SharedBudgets

log = get_logger("runs")

_FOR_GOOD = 3e9
"""The lease in a store that no other process can see. Nothing renews it."""


class Observer(Protocol):
    """What runs know of tracing."""

    def origin(self) -> str:
        """The W3C `traceparent` of the caller that is starting a run, or nothing."""

    def traceparent_of(self, started: RunStarted, call: ToolStarted) -> str:
        """That of a tool call's span, to send to the service that it calls. Empty if no spans are made."""

    def within(self, traceparent: str) -> AbstractContextManager[None]:
        """What the block starts belongs to that trace."""

    def follow(self, past: Sequence[Event]) -> Listener:
        """This node is about to drive the run whose journal so far is `past`."""

    def watch(self, manager: "RunManager") -> None:
        """Report on this node's queues from now on."""

    def count_takeover(self, team: str) -> None: ...


class RunManager:
    observer: Observer | None = None
    """Set on the class for a whole process, or on one instance for its runtime."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.store, self.owner = runtime, runtime.store, owner_name(runtime.node)
        self.lease_seconds, self.group_commit = (
            runtime.lease if self.store.shared else _FOR_GOOD,
            GroupCommit(self.store),
        )
        self.live: dict[RunKey, Driver] = {}
        self.in_line: dict[RunKey, asyncio.Event] = {}
        """The live runs that wait for their turn in a conversation, each with the event that has it look again."""
        self.parked: set[RunKey] = set()
        """Those of them whose leases need no renewal."""
        self.due_runs = self.queued_runs = 0
        """How many stored runs of what it hosts are due, and how many queued. They are counted only for an observer."""
        self.recent_conversations: Recent[Past] = Recent()
        self.hosted, self.budgets = Hosted(), runtime.service(SharedBudgets)
        self.ramp = Ramp()
        self.misfits: set[RunKey] = set()
        """Runs that do not fit this node's definitions, which it does not take up by itself."""
        self.closing, self._queue_watch = False, QueueWatch(runtime)
        self._lease_task: asyncio.Task[None] | None = None
        self._last_attempt: tuple[RunKey, int, float] | None = None
        self._watched_by: Observer | None = None

    @property
    def at_work(self) -> int:
        return len(self.live) - len(self.in_line)

    async def create(self, snapshot: RunSnapshot) -> Lease | None:
        """Store a new run, and take its lease. None if its id is taken."""
        started, summary = snapshot.started, opening_summary(snapshot.started)
        key, tags = RunKey(started.scope, started.run_id), tags_for(started.conversation, started.labels)
        return await self.store.leases.create(
            key, started.agent, summary, snapshot.events, self.owner, self.lease_seconds, started.version, tags
        )

    def drive(self, driver: Driver) -> None:
        self.live[driver.key] = driver
        if self._queue_watch.waiting:
            self._queue_watch.wake(driver.key)
        if self.closing:  # It was being stored or claimed when the others were stopped.
            driver.stop(driver.interrupted())
        self.runtime.system.dispatcher.start(driver.drive)
        if self.store.shared and (self._lease_task is None or self._lease_task.done()):
            self._lease_task = self.runtime.start_task(keep_leases(self))

    def forget(self, driver: Driver) -> None:
        if self.live.get(driver.key) is driver:
            del self.live[driver.key]

    def be_watched(self) -> None:
        """An observer can be set at any time, and for a whole process, so it is told of this node late."""
        if self.observer is not self._watched_by:
            self._watched_by, self.store.link.on_wait = self.observer, None
            if self.observer:
                self.observer.watch(self)

    def listeners(self, past: Sequence[Event]) -> list[Listener]:
        """Who is to hear of the events that follow `past`, as they are committed."""
        self.be_watched()
        listeners = [self.observer.follow(past)] if self.observer else []
        if log.enabled(logging.DEBUG):
            _log_events(past if len(past) == 1 else ())
            listeners.append(_log_events)
        return listeners

    async def record(self, key: RunKey) -> RunRecord:
        if (record := await self.store.index.get(key)) is None:
            raise unknown_run(key)
        return record

    async def snapshot(self, key: RunKey) -> RunSnapshot:
        if not (events := await self.store.journal.read(key)):
            raise unknown_run(key)
        try:
            return read_snapshot(events)
        except (AssertionError, LookupError, TypeError) as error:  # Some of its events are missing.
            raise damaged(key, error) from error

    async def before(self, snapshot: RunSnapshot) -> Past:
        """What a run's conversation gave it."""
        conversation = self.conversation(snapshot.started)
        return await conversation.before(snapshot.joined) if conversation and snapshot.joined else Past()

    async def standalone(self, snapshot: RunSnapshot) -> RunSnapshot:
        """A copy of a run whose events hold what its conversation gave it, and which belongs to none."""
        started = replace(snapshot.started, conversation=None, steps_aside=False, queued=False)
        events = [started, *snapshot.events[1:]]
        if snapshot.started.conversation is not None and (joined := snapshot.joined):
            earlier = await self.before(snapshot)
            started.history = (*earlier.messages, *started.history)
            started.context = joined_context(joined, started.context)
            events[joined.seq - 1] = replace(joined, files=earlier.files)
        return read_snapshot(events)

    async def take_over(
        self, record: RunRecord, config: RunConfig | None, budget: Budget | None = None, *, by_host: bool = False
    ) -> Driver | None:
        """Drive a stored run, unless it is over or has an owner. Without `config`, all it can do is be cancelled."""
        if record.status in FINAL or record.key in self.live:
            return None
        if record.status == "queued" and config:  # It waits for a host that has room.
            return None
        return await take_over(self, record, config, budget, by_host)

    def note_takeover(self, record: RunRecord) -> None:
        log.info("run taken over", run_id=record.id, owner=record.owner)
        if self.observer:
            self.observer.count_takeover(record.team)

    def begin_last_attempt(self, key: RunKey, seq: int) -> bool:
        """False if another run's has begun on this node within a lease time, and has not finished a step yet."""
        if self._last_attempt:
            other, after, began = self._last_attempt
            driver = self.live.get(other) if monotonic() < began + self.runtime.lease else None
            if driver and not any(isinstance(event, StepFinished) for event in driver.journal.events[after:]):
                return False
        self._last_attempt = key, seq, monotonic()
        return True

    def is_abandoned(self, record: RunRecord) -> bool:
        return is_abandoned(record, self.store.link.now())

    async def wait(self, key: RunKey, config: RunConfig | None, reader: RunConfig | None = None) -> Result[Any]:
        """The run's next end, whoever drives it. With `config`, this node takes over if the owner dies.

        A `reader` only gives the result its types.
        """
        pause = 0.005
        while True:
            if (driver := self.live.get(key)) and (result := await driver.outcome()):
                return result
            record = await self.record(key)
            check_not_set_aside(record)
            if record.status not in UNDER_WAY and (snapshot := await self.snapshot(key)).ended:
                return await self.result(snapshot, config or self.hosted.for_run(record) or reader)
            if self.closing:
                raise RunInterrupted(f'The runtime closed while it waited for run "{key.id}".')
            if record.status == "queued":
                await self.until_taken(record)
            elif not (config and self.is_abandoned(record) and await self.take_over(record, config)):
                await asyncio.sleep(pause := min(2 * pause, POLL))

    async def until_taken(self, record: RunRecord) -> None:
        """A tool that waits for a run of its own team lends it its slot, which may be the last."""
        key, caller = record.key, calling_tool.get()
        if self.closing:
            raise RunInterrupted(f'The runtime closed while run "{key.id}" was queued. It is still stored.')
        if key in self.live:
            return
        lender = self.live.get(RunKey(caller.scope, caller.run_id)) if caller and caller.team == record.team else None
        if lender:
            lender.free_slot()
        try:
            await self._queue_watch.wait(key)
        finally:
            if lender and lender.slots and not lender.done.is_set():
                lender.slots.request(lender.key, at_once=True)

    async def result(self, snapshot: RunSnapshot, config: RunConfig | None) -> Result[Any]:
        ended, member = snapshot.ended, config and config.member
        assert ended is not None
        earlier = await self.before(snapshot)
        stored = ended.tagged_output or ended.output
        output = member.restore(stored, ended.agent) if member and ended.status == "completed" else ended.output
        return Result(
            ended.run_id,
            ended.status,
            output=output,
            error=rebuild_error(ended.error) if ended.error else None,
            messages=[*earlier.messages, *snapshot.messages],
            last_agent=ended.agent,
            pending=await unanswered(self.store, snapshot),
            context=(member and context_type(member, snapshot.started), snapshot.context),
            events=snapshot.events,
            earlier=len(earlier.messages) + len(snapshot.started.history),
            inherited_files=earlier.files,
        )

    async def nudge(self, key: RunKey, config: RunConfig | None = None) -> None:
        """Have a new signal read now, if this node drives the run or could. The signal stands even if that fails."""
        try:
            if driver := self.live.get(key):
                await driver.read_signals()
                if not driver.has_stopped:
                    return
                await driver.done.wait()
            record = await self.record(key)
            if record.status == "waiting" and (config := self.hosted.for_run(record, config)):
                await self.take_over(record, config)
        except CoveyError as error:
            log_left(key, error)

    async def cancel(self, key: RunKey, by: str = "") -> None:
        """Cancel a run that has not ended, and wait until it has stopped."""
        pause, posted = 0.005, False
        while (record := await self.record(key)).status in OPEN or _is_set_aside(record):
            if not posted:
                posted = bool(await self.store.inbox.post(key, CANCEL, {"by": sender(by)}))
            try:
                is_unowned = record.owner is None or self.is_abandoned(record)
                driver = self.live.get(key) or (await self.take_over(record, None) if is_unowned else None)
            except (DamagedJournal, RunConflict) as error:
                driver = None
                await set_aside(self, record, error, "cancelled")
            if driver:
                await driver.read_signals()
                await driver.done.wait()
            else:
                await asyncio.sleep(pause := min(2 * pause, POLL))

    def conversation(self, started: RunStarted) -> Conversation | None:
        return None if started.conversation is None else self.conversation_called(started.scope, started.conversation)

    def conversation_called(self, scope: str, id: str) -> Conversation:
        return Conversation(self.store.records, scope, id, self.recent_conversations)

    async def close(self, grace: float) -> None:
        self.hosted.clear()
        await self._wait_for_drivers(grace)
        self.closing = True
        for key in self._queue_watch.waiting:
            self._queue_watch.wake(key)
        for driver in list(self.live.values()):
            driver.stop(driver.interrupted())
        await self._wait_for_drivers(max(grace, 1.0))

    async def _wait_for_drivers(self, seconds: float) -> None:
        if not self.live:
            return
        try:
            async with asyncio.timeout(seconds):
                while self.live:
                    await next(iter(self.live.values())).done.wait()
        except TimeoutError:
            log.info("runs still in progress", count=len(self.live))


def _is_set_aside(record: RunRecord) -> bool:
    return record.status == "failed" and bool(record.summary.get("set_aside"))


def check_not_set_aside(record: RunRecord) -> None:
    """Such a run has no end in its journal to wait for."""
    if record.status not in OPEN and record.summary.get("set_aside"):
        raise DamagedJournal(f'Run "{record.id}" was set aside as {record.status}. {record.summary["error"]}')


def log_left(key: RunKey, error: Exception) -> None:
    log.warning("run not taken up here, though what was sent to it is stored", run_id=key.id, error=str(error))


def _log_events(events: Sequence[Event]) -> None:
    for event in events:
        if not isinstance(event, Delta):
            log.debug(event.type, run_id=event.run_id, seq=event.seq, agent=event.agent, path=event.path)
