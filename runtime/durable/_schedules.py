"""Named schedules in the store, which wake a hosted actor once or by cron."""

from __future__ import annotations

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from math import inf
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from covey.runtime._errors import DefinitionError
from covey.runtime._runtime import Runtime
from covey.runtime.actors._ref import ActorRef
from covey.runtime.cluster._codec import decode, encode
from covey.runtime.durable._alarm import Alarm
from covey.runtime.durable._scheduler import SPACE, VERSION, Documents, Scheduler, next_firing

MAX_NAME = 512
_DEFINITION = ("kind", "key", "cron", "timezone", "at")


@dataclass(frozen=True, slots=True)
class Schedule:
    """A stored schedule, as `Schedules` returns it. It sends an `Alarm` to the hosted actor at `kind` and `key`."""

    name: str
    kind: str
    key: str
    next: datetime
    """The time of the firing that is due next, or is being tried."""
    cron: str | None
    """None if it fires only once."""
    timezone: str
    data: Any
    """What its alarms carry, as plain data."""
    error: str
    """Why the last attempt at that firing failed. Empty if none has."""


class Schedules:
    """The schedules in a runtime's store. Any node that hosts a schedule's kind may fire it."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def set(
        self,
        name: str,
        ref: ActorRef[Any],
        data: Any = None,
        *,
        at: datetime | None = None,
        after: float | None = None,
        cron: str | None = None,
        timezone: str = "UTC",
    ) -> Schedule:
        """Send `ref` an `Alarm` with `data`: `at` a time, `after` some seconds, or whenever `cron` says.

        This replaces the schedule of that name. If only `data` differs its next firing stays, so a program may set
        its schedules each time it starts and still get the firing that it missed.
        """
        check_schedule(name, at, after, cron, timezone)
        _check_receiver(ref)
        fresh: Documents = {
            "kind": ref.kind,
            "key": ref.key,
            "cron": cron,
            "timezone": timezone,
            "at": None if at is None else at.timestamp(),
            "data": encode(data, Any),
            "id": os.urandom(8).hex(),
            "failures": 0,
            "error": "",
        }
        decode(fresh["data"], Any)
        key = f"schedule/{name}"

        def edit(documents: Documents, now: float) -> Documents:
            old = documents[key]
            if old is not None and after is None and all(old[field] == fresh[field] for field in _DEFINITION):
                record: Documents = old | {"data": fresh["data"]}
            else:
                time = next_firing(fresh, now) if cron else fresh["at"] if after is None else now + after
                record = fresh | {"time": time, "due": time}
            documents[key], documents[VERSION] = record, fresh["id"]
            return record

        record = await self._runtime.store.records.change(SPACE, [key, VERSION], edit)
        self._runtime.service(Scheduler).wake()
        return _schedule(key, record)

    async def get(self, name: str) -> Schedule | None:
        """The schedule with this name. None if there is none, or it was to fire once and has."""
        record = await self._runtime.store.records.get(SPACE, key := f"schedule/{name}")
        return None if record is None else _schedule(key, record)

    async def list(self, prefix: str = "") -> list[Schedule]:
        """The schedules whose names start with `prefix`, by name."""
        return [_schedule(*row) for row in await self._runtime.store.records.scan(SPACE, f"schedule/{prefix}")]

    async def cancel(self, name: str) -> bool:
        """Remove a schedule, and say whether there was one. An alarm that is already on its way still arrives."""
        key = f"schedule/{name}"

        def edit(documents: Documents, now: float) -> bool:
            old, documents[key] = documents[key], None
            return old is not None

        return await self._runtime.store.records.change(SPACE, [key], edit)


def _schedule(key: str, record: Documents) -> Schedule:
    return Schedule(
        name=key.removeprefix("schedule/"),
        next=datetime.fromtimestamp(record["time"], UTC),
        data=decode(record["data"], Any),
        **{field: record[field] for field in ("kind", "key", "cron", "timezone", "error")},
    )


def _check_receiver(ref: ActorRef[Any]) -> None:
    if not ref.kind or ref.node is not None:
        raise DefinitionError(f"{ref} is tied to one process. Schedule a hosted actor: runtime.ref(MyActor, key).")
    if Alarm not in ref._cls.__behaviour__.declared:
        raise ref._cls.__behaviour__.unhandled("Alarm")


def check_schedule(name: str, at: datetime | None, after: float | None, cron: str | None, timezone: str) -> None:
    if not 0 < len(name) <= MAX_NAME or not name.isprintable():
        raise DefinitionError(f"A schedule's name must be 1 to {MAX_NAME} printable characters, not {name!r:.60}.")
    if sum(each is not None for each in (at, after, cron)) != 1:
        raise DefinitionError("A schedule takes exactly one of at=, after= and cron=.")
    if at is not None and at.utcoffset() is None:
        raise DefinitionError("at= needs a time zone, as in datetime(2030, 1, 1, tzinfo=UTC).")
    if after is not None and not -inf < after < 1e10:
        raise DefinitionError(f"after= must be a number of seconds, not {after!r}.")
    if cron is not None:
        from cronsim import CronSim, CronSimError

        try:
            times = CronSim(cron, datetime.now(UTC if timezone == "UTC" else ZoneInfo(timezone)))
        except CronSimError as error:
            raise DefinitionError(f'"{cron}" is not a cron expression: {error}. An example is "0 9 * * 1-5".') from None
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise DefinitionError(f'"{timezone}" is not a time zone. An example is "Europe/Paris".') from None
        if next(times, None) is None:
            raise DefinitionError(f'The cron expression "{cron}" never fires.')
