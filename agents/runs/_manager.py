"""The runs of one node: those that it drives, and how it takes over, follows and cancels any other."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol

from covey.agents.core._budget import Budget, renewed, write_budget
from covey.agents.core._errors import ConversationBusy, RunInterrupted
from covey.agents.core._events import Checkpoint, RunResumed, RunStarted, TextDelta
from covey.agents.runs._conversation import Conversation
from covey.agents.runs._driver import Driver
from covey.agents.runs._ending import opening_summary
from covey.agents.runs._fit import check_fit
from covey.agents.runs._hosted import Hosted
from covey.agents.runs._initial_state import context_type
from covey.agents.runs._options import RunConfig
from covey.agents.runs._result import Result
from covey.agents.runs._signals import CANCEL, sender
from covey.agents.runs._snapshot import RunSnapshot, read_snapshot
from covey.runtime._error_data import rebuild_error
from covey.runtime._errors import CoveyError, LeaseLost, RunConflict, StoreError
from covey.runtime._events import Event
from covey.runtime._leases import POLL, is_abandoned, is_gone, owner_name, renewing
from covey.runtime._log import get_logger
from covey.runtime._runtime import Runtime
from covey.runtime._store import Lease, RunKey, RunRecord, Status, unknown_run
from covey.runtime.runs._journal import GroupCommit, Listener

log = get_logger("runs")

FINAL = ("completed", "cancelled")
"""A run with any other status can be resumed."""


class Observer(Protocol):
    """What runs know of tracing."""

    def origin(self) -> str:
        """The W3C `traceparent` of the caller that is starting a run, or nothing."""

    def follow(self, past: Sequence[Event]) -> Listener:
        """This node is about to drive the run whose journal so far is `past`."""


class RunManager:
    observer: Observer | None = None
    """Set on the class for a whole process, or on one instance for its runtime."""

    def __init__(self, runtime: Runtime) -> None:
        self.runtime, self.store, self.owner = runtime, runtime.store, owner_name(runtime.node)
        self._seconds, self.group_commit = runtime.lease, GroupCommit(self.store)
        self.live: dict[RunKey, Driver] = {}
        self.hosted = Hosted()
        self.misfits: set[RunKey] = set()
        """Runs that do not fit this node's definitions, which it does not take up by itself."""
        self.closing = False
        self._lease_task: asyncio.Task[None] | None = None

    async def create(self, snapshot: RunSnapshot) -> Lease | None:
        """Store a new run, and take its lease. None if its id is taken."""
        started, summary = snapshot.started, opening_summary(snapshot)
        key = RunKey(started.scope, started.run_id)
        return await self.store.leases.create(
            key, started.agent, summary, snapshot.events, self.owner, self._seconds, started.version
        )

    def drive(self, driver: Driver) -> None:
        self.live[driver.key] = driver
        self.runtime.system.dispatcher.start(driver.drive)
        if self.store.shared and (self._lease_task is None or self._lease_task.done()):
            self._lease_task = self.runtime.start_task(self._keep_leases())

    async def _keep_leases(self) -> None:
        """Renew the leases of this node's runs and poll their inboxes, for as long as it has any."""
        while self.live:  # A run may be added while the last renewal ends.
            async with renewing(self._renew, self._seconds):
                while self.live:
                    await asyncio.sleep(min(POLL, self._seconds / 6))
                    try:
                        for key, count in (await self.store.inbox.counts(self.owner)).items():
                            if driver := self.live.get(key):
                                await driver.read_signals(count)
                    except StoreError as error:
                        log.warning("signals not read", error=str(error))

    async def _renew(self) -> None:
        held = dict(self.live)
        for key in await self.store.leases.renew(self.owner, list(held), self._seconds):
            held[key].stop(LeaseLost(f'Another node has taken over run "{key.id}".'))

    def forget(self, driver: Driver) -> None:
        if self.live.get(driver.key) is driver:
            del self.live[driver.key]

    def listeners(self, past: Sequence[Event]) -> list[Listener]:
        """Who is to hear of the events that follow `past`, as they are committed."""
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
        return read_snapshot(events)

    async def standalone(self, snapshot: RunSnapshot) -> RunStarted:
        """A copy of a run's first event that holds what its conversation gave it, and belongs to none."""
        started = replace(snapshot.started, conversation=None)
        if (conversation := self.conversation(snapshot.started)) and snapshot.joined:
            started.history = (*await conversation.messages(snapshot.joined.runs), *started.history)
            if snapshot.joined.context is not None:
                started.context = snapshot.joined.context
        return started

    async def take_over(
        self, record: RunRecord, config: RunConfig | None, budget: Budget | None = None
    ) -> Driver | None:
        """Drive a stored run, unless it is over or has an owner. Without `config`, all it can do is be cancelled."""
        key = RunKey(record.scope, record.id)
        if record.status in FINAL or key in self.live:
            return None
        snapshot = await self.snapshot(key)
        if config:
            check_fit(config, snapshot)
        gone = is_gone(record.owner)
        lease = await self.store.leases.claim(key, self.owner, self._seconds, replacing=record.owner if gone else None)
        if lease is None:
            return None
        if newer := await self.store.journal.read(key, len(snapshot.events)):
            snapshot = read_snapshot([*snapshot.events, *newer])
        ended, conversation = snapshot.ended, self.conversation(snapshot.started)
        # Another node may have brought it to an end since `record` was read, and nobody has asked to resume that.
        if ended and ended.status not in ("waiting", record.status):
            await self._hand_back(lease, ended.status)
            return None
        try:
            if conversation:
                await conversation.enter(key.id, joined=snapshot.joined)
        except (RunConflict, ConversationBusy):
            await self._hand_back(lease, ended.status if ended else "running")
            raise
        budget = snapshot.budget if budget is None else renewed(snapshot.budget, budget)
        kind = config and context_type(config.member, snapshot.started)
        driver = Driver(self, lease, snapshot, config, budget, kind, record)
        await driver.read_signals()
        driver.journal.append(RunResumed(agent=record.team, budget=write_budget(budget), seconds=snapshot.seconds))
        maybe = "" if gone else " That process may still be alive, and the call may still be under way."
        driver.steps.abandon("", f"The process that made it lost the run.{maybe}")
        if any(isinstance(event, Checkpoint) for event in snapshot.events):
            driver.journal.make_provisional()  # in case the replay finds that the code has changed
        self.drive(driver)
        return driver

    async def _hand_back(self, lease: Lease, status: Status) -> None:
        summary = (await self.record(lease.run)).summary
        await self.store.leases.release(lease, [], status, summary, due_in=POLL if status == "running" else None)

    async def wait(self, key: RunKey, config: RunConfig | None) -> Result[Any]:
        """The run's next end, whoever drives it. With `config`, this node takes over if the owner dies."""
        pause = 0.005
        while True:
            if (driver := self.live.get(key)) and (result := await driver.outcome()):
                return result
            record = await self.record(key)
            if record.status != "running" and (snapshot := await self.snapshot(key)).ended:
                return await self.result(snapshot, config or self.hosted.for_run(record))
            if self.closing:
                raise RunInterrupted(f'The runtime closed while it waited for run "{key.id}".')
            if not (config and is_abandoned(record) and await self.take_over(record, config)):
                await asyncio.sleep(pause := min(2 * pause, POLL))

    async def result(self, snapshot: RunSnapshot, config: RunConfig | None) -> Result[Any]:
        ended, member, conversation = snapshot.ended, config and config.member, self.conversation(snapshot.started)
        assert ended is not None
        earlier = await conversation.messages(snapshot.joined.runs) if conversation and snapshot.joined else []
        stored = ended.tagged_output or ended.output
        output = member.restore(stored, ended.agent) if member and ended.status == "completed" else ended.output
        return Result(
            ended.run_id,
            ended.status,
            output=output,
            error=rebuild_error(ended.error) if ended.error else None,
            messages=[*earlier, *snapshot.messages],
            last_agent=ended.agent,
            pending=ended.pending,
            context=(member and context_type(member, snapshot.started), snapshot.context),
            events=snapshot.events,
        )

    async def nudge(self, key: RunKey, config: RunConfig | None = None) -> None:
        """Have a new signal read now, if this node drives the run or could. The signal stands even if that fails."""
        try:
            if driver := self.live.get(key):
                return await driver.read_signals()
            record = await self.record(key)
            if record.status == "waiting" and (config := self.hosted.for_run(record, config)):
                await self.take_over(record, config)
        except CoveyError as error:
            log_left(key, error)

    async def cancel(self, key: RunKey, by: str = "") -> None:
        """Cancel a run that is running or waiting, and wait until it has stopped."""
        pause, posted = 0.005, False
        while (record := await self.record(key)).status in ("running", "waiting"):
            if not posted:
                posted = bool(await self.store.inbox.post(key, CANCEL, {"by": sender(by)}))
            unowned = record.status == "waiting" or is_abandoned(record)
            if driver := self.live.get(key) or (await self.take_over(record, None) if unowned else None):
                await driver.read_signals()
                await driver.done.wait()
            else:
                await asyncio.sleep(pause := min(2 * pause, POLL))

    def conversation(self, started: RunStarted) -> Conversation | None:
        if started.conversation is None:
            return None
        return Conversation(self.store.records, started.scope, started.conversation)

    async def close(self, grace: float) -> None:
        self.hosted.clear()
        await self._wait_for_drivers(grace)
        self.closing = True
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


def log_left(key: RunKey, error: Exception) -> None:
    log.warning("run not taken up here, though what was sent to it is stored", run_id=key.id, error=str(error))


def _log_events(events: Sequence[Event]) -> None:
    for event in events:
        if not isinstance(event, TextDelta):
            log.debug(event.type, run_id=event.run_id, seq=event.seq, agent=event.agent, path=event.path)
