"""Fires the schedules of the kinds that this node hosts.

A schedule's record has the `time` of its next firing and when it is next `due` an attempt. A node leases a firing by
moving `due` ahead. It advances `time` only after the handler has returned, so an interrupted firing is repeated.
"""

import asyncio
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any
from zoneinfo import ZoneInfo

import anyio

from covey.runtime._errors import ActorStopped, NodeLost, NotHosted, StoreError
from covey.runtime._leases import renewing
from covey.runtime._log import get_logger
from covey.runtime._runtime import Runtime
from covey.runtime.actors._actor import Actor
from covey.runtime.cluster._codec import decode
from covey.runtime.durable._alarm import Alarm

log = get_logger("schedules")

SPACE = "schedules"
VERSION = "version"
"""The key of a record that changes whenever a schedule is set, so that a poll need not read every schedule."""
POLL = 1.0
MAX_FIRING = 256
MAX_FAILURES = 10
FIRST_RETRY = 0.5

Documents = dict[str, Any]
Edit = Callable[[Documents, float], Documents | None]


def next_firing(record: Documents, after: float) -> float | None:
    if record["cron"] is None:
        return None
    from cronsim import CronSim

    zone = UTC if record["timezone"] == "UTC" else ZoneInfo(record["timezone"])
    times = (each.timestamp() for each in CronSim(record["cron"], datetime.fromtimestamp(after, zone)))
    # When clocks go back an hour, the next local time that matches can be earlier than `after`.
    return next((each for each in times if each > after), None)


class Scheduler:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._records = runtime, runtime.store.records
        self._kinds: dict[str, type[Actor]] = {}
        self._due: dict[str, float] = {}
        self._version: object = None
        self._firing: set[str] = set()
        self._woken = asyncio.Event()
        self._polling = anyio.CancelScope()
        self._watcher: asyncio.Task[None] | None = None

    def serve(self, kind: str, cls: type[Actor]) -> None:
        self._kinds[kind], self._version = cls, None
        self._watcher = self._watcher or self._runtime.start_task(self._watch())
        self.wake()

    def wake(self) -> None:
        self._woken.set()

    async def _watch(self) -> None:
        async with anyio.create_task_group() as firings:
            with self._polling:
                while True:
                    self._woken.clear()
                    await self._refresh()
                    now, pause = self._runtime.store.link.now(), POLL
                    for key, due in self._due.items():
                        if due > now:
                            pause = min(pause, due - now)
                        elif key not in self._firing and len(self._firing) < MAX_FIRING:
                            self._firing.add(key)
                            firings.start_soon(self._attempt, key)
                    with anyio.move_on_after(pause):
                        await self._woken.wait()

    async def _refresh(self) -> None:
        try:
            version = await self._records.get(SPACE, VERSION), len(self._kinds)
            if version != self._version:
                rows = await self._records.scan(SPACE, "schedule/")
                self._due = {key: record["due"] for key, record in rows if record["kind"] in self._kinds}
                self._version = version
        except StoreError as error:
            log.warning("schedules not read", reason=str(error))

    async def _attempt(self, key: str) -> None:
        def extend(record: Documents, now: float) -> Documents:
            return record | {"due": now + self._runtime.lease}

        def claim(record: Documents, now: float) -> Documents:
            return extend(record, now) if record["due"] <= now and record["kind"] in self._kinds else record

        async def update(claimed: Documents, edit: Edit) -> None:
            """Edit the record, unless the schedule has been set anew or another node has finished this firing."""
            same = claimed["id"], claimed["time"]
            await self._change(key, lambda it, now: edit(it, now) if (it["id"], it["time"]) == same else it)

        try:
            if (claimed := await self._change(key, claim)) is not None:
                async with renewing(partial(update, claimed, extend), self._runtime.lease):
                    outcome = await self._fire(key, claimed)
                await update(claimed, outcome)
        except Exception as error:
            log.warning("schedule not fired", schedule=key, exc_info=error)
            self._due[key] = self._runtime.store.link.now() + POLL
        finally:
            self._firing.remove(key)
            self.wake()

    async def _fire(self, key: str, claimed: Documents) -> Edit:
        """Deliver the alarm, and return the edit that advances the schedule or sets the time of a retry."""
        ref = self._runtime.ref(self._kinds[claimed["kind"]], claimed["key"], kind=claimed["kind"])
        when = datetime.fromtimestamp(claimed["time"], UTC)
        alarm = Alarm(key.removeprefix("schedule/"), when, decode(claimed["data"], Any))
        try:
            await ref.ask(alarm)
        except Exception as error:
            # Only the handler's own failures count. An alarm that never reached it is retried for ever.
            failures = claimed["failures"] + (not isinstance(error, ActorStopped | NodeLost | NotHosted | StoreError))
            if failures < MAX_FAILURES:
                log.warning("alarm failed", schedule=alarm.name, exc_info=error)
                pause, reason = FIRST_RETRY * 2 ** claimed["failures"], repr(error)[:1000]
                return lambda record, now: record | {"failures": failures, "error": reason, "due": now + pause}
            ref._system.bus.dead_letter(alarm, ref, error)
        return _advance

    async def _change(self, key: str, edit: Edit) -> Documents | None:
        """Edit a schedule if it exists, and return it if it changed. Either way, note when to look at it again."""

        def apply(documents: Documents, now: float) -> tuple[Documents | None, bool, float]:
            old = documents[key]
            documents[key] = new = None if old is None else edit(old, now)
            return new, new is not old, now

        version = self._version
        record, changed, now = await self._records.change(SPACE, [key], apply)
        if version != self._version:
            self._version = None  # A scan overlapped this change, and either may be the newer.
        if record is None or record["kind"] not in self._kinds:
            self._due.pop(key, None)
        else:
            # While a firing is leased, look again each poll: its owner may finish long before the lease would end.
            self._due[key] = min(record["due"], max(record["time"], now + POLL))
        return record if changed else None

    async def close(self, grace: float) -> None:
        self._polling.cancel()
        if self._watcher is not None:
            await asyncio.wait([self._watcher], timeout=grace)


def _advance(record: Documents, now: float) -> Documents | None:
    """Move to the first firing in the future, so that all those missed in an outage cause only one alarm."""
    time = next_firing(record, max(now, record["time"]))
    return None if time is None else record | {"time": time, "due": time, "failures": 0, "error": ""}
