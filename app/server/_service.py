"""A team as its callers reach it: within limits, and each in its own scope."""

from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, fields
from typing import Any, Unpack

from covey.agents.core._messages import Task
from covey.agents.members._member import Member
from covey.agents.runs._manager import RunManager
from covey.agents.runs._options import RunOptions
from covey.agents.runs._run import Run
from covey.runtime._errors import DefinitionError
from covey.runtime._run_record import RunKey
from covey.runtime._runtime import Runtime
from covey.runtime._store import unknown_run
from covey.server._access import Caller
from covey.server._http import RETRY_SOON, Refused

_QUEUED_PER_RUN = 10


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """What one server takes on. Past `body_bytes` it answers 413, and past the others 429.

    `runs` are those in progress on its node, which leaves out those that wait for a person. Ten times as many may
    be queued in their conversations. `streams` are the connections that follow a run. The
    limits `per_scope` hold for each scope that `identify` gives.
    """

    body_bytes: int = 8_000_000
    runs: int = 1_000
    runs_per_scope: int = 200
    streams: int = 4_000
    streams_per_scope: int = 1_000

    def __post_init__(self) -> None:
        for field in fields(self):
            if not isinstance(value := getattr(self, field.name), int) or value < 1:
                raise DefinitionError(f"Limits({field.name}={value!r}) must be a whole number above 0.")


class Service:
    """Every route, of any protocol, starts and finds runs here, so that none can forget a limit or a scope."""

    def __init__(self, team: Member[Any], runtime: Runtime, limits: Limits) -> None:
        self.team, self.runtime, self.limits = team, runtime, limits
        self._starting: Counter[str] = Counter()
        self._streams: Counter[str] = Counter()

    @property
    def manager(self) -> RunManager:
        return self.runtime.service(RunManager)

    async def start(self, caller: Caller, task: Task, **options: Unpack[RunOptions]) -> Run[Any]:
        """A run that goes on whatever becomes of the request."""
        with self._admitting(caller):
            return await self.team.start(task, **self._as(caller, options))

    @asynccontextmanager
    async def stream(self, caller: Caller, task: Task, **options: Unpack[RunOptions]) -> AsyncIterator[Run[Any]]:
        """A run that is cancelled if the block is left while it is in progress."""
        async with AsyncExitStack() as stack:
            with self._admitting(caller):
                run = await stack.enter_async_context(self.team.stream(task, **self._as(caller, options)))
            yield run

    async def find(self, caller: Caller, run_id: str) -> Run[Any]:
        """Raises `UnknownRun` alike for a run that does not exist, another scope's and another team's."""
        key = RunKey(caller.scope, run_id)
        if (await self.manager.record(key)).team != self.team.name:
            raise unknown_run(key)
        return Run(self.manager, key)

    @contextmanager
    def following(self, caller: Caller) -> Iterator[None]:
        """Count a connection that stays open."""
        limits, streams = self.limits, self._streams
        _check("streams", streams.total(), limits.streams, caller, streams[caller.scope], limits.streams_per_scope)
        with _counted(streams, caller.scope):
            yield

    @contextmanager
    def _admitting(self, caller: Caller) -> Iterator[None]:
        limits, manager, starting = self.limits, self.manager, self._starting
        in_scope = [key in manager.in_line for key in manager.live if key.scope == caller.scope] if caller.scope else []
        own = starting[caller.scope] + in_scope.count(False)
        _check("runs", starting.total() + manager.at_work, limits.runs, caller, own, limits.runs_per_scope)
        most, most_own = _QUEUED_PER_RUN * limits.runs, _QUEUED_PER_RUN * limits.runs_per_scope
        _check("runs", len(manager.in_line), most, caller, in_scope.count(True), most_own)
        with _counted(starting, caller.scope):
            try:
                yield
            except DefinitionError as error:
                if caller.trusted:
                    raise Refused(400, "invalid_request", str(error)) from None
                raise

    def _as(self, caller: Caller, options: RunOptions) -> RunOptions:
        context = caller.context if options.get("context") is None else options["context"]
        return {**options, "runtime": self.runtime, "scope": caller.scope, "budget": caller.budget, "context": context}


def key_of(run: Run[Any]) -> RunKey:
    return RunKey(run.scope, run.id)


def _check(what: str, everyone: int, most: int, caller: Caller, own: int, most_own: int) -> None:
    if caller.scope and own >= most_own:
        raise Refused(429, f"too_many_{what}", f"A caller may have {most_own:,} {what} at once.", RETRY_SOON)
    if everyone >= most:
        raise Refused(429, f"too_many_{what}", f"This server takes {most:,} {what} at once.", RETRY_SOON)


@contextmanager
def _counted(counts: Counter[str], scope: str) -> Iterator[None]:
    counts[scope] += 1
    try:
        yield
    finally:
        counts[scope] -= 1
        if not counts[scope]:
            del counts[scope]
