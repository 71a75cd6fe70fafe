"""Trying new code on everything in a store that is unfinished: its runs and its conversations."""

from collections.abc import AsyncIterator, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import anyio

from covey.agents.core._conversation_keys import conversation_key
from covey.agents.engine._versions import described, highest
from covey.agents.runs._conversation import Conversation, states
from covey.agents.runs._definition import Definition
from covey.agents.runs._fit import check_fit, dry_replay
from covey.agents.runs._initial_state import check_context
from covey.agents.runs._options import RunConfig
from covey.agents.runs._snapshot import read_snapshot
from covey.runtime._errors import CoveyError
from covey.runtime._queue_store import ANY_VERSION
from covey.runtime._run_record import RunKey, RunRecord, Status
from covey.runtime._runtime import Runtime
from covey.runtime._store import Store

Verdict = Literal["fits", "does_not_fit", "partly_checked", "other_version", "other_team"]
_PAGE, _AT_ONCE = 500, 100


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Literal["run", "conversation"]
    id: str
    scope: str
    team: str
    version: str
    verdict: Verdict
    reason: str = ""


async def survey(
    store: Store, members: Sequence[Definition[Any]], deps: Any, scope: str | None, statuses: Sequence[Status]
) -> list[Finding]:
    """A finding for each run with one of `statuses`, and for each conversation of `members`."""
    findings: list[Finding] = []
    room = anyio.Semaphore(_AT_ONCE)

    async def add(check: Coroutine[Any, Any, Finding | None]) -> None:
        try:
            findings.extend(filter(None, [await check]))
        finally:
            room.release()

    try:
        async with Runtime() as scratch, anyio.create_task_group() as group:
            checks = _Checks(scratch, store, members, deps)
            async for record in _runs(store, scope, statuses):
                await room.acquire()
                group.start_soon(add, checks.run(record))
            after = None
            while page := await states(store.records, scope, after=after, limit=_PAGE):
                after = conversation_key(page[-1]["scope"], page[-1]["id"])
                for state in page:
                    await room.acquire()
                    group.start_soon(add, checks.conversation(state))
    except* CoveyError as errors:
        raise errors.exceptions[0] from None
    return sorted(set(findings), key=lambda finding: (finding.kind != "run", finding.scope, finding.id))


async def _runs(store: Store, scope: str | None, statuses: Sequence[Status]) -> AsyncIterator[RunRecord]:
    for status in statuses:
        before = None
        while page := await store.index.find(scope=scope, status=status, before=before, limit=_PAGE):
            before = page[-1].created
            for record in page:
                yield record


@dataclass(frozen=True, slots=True)
class _Checks:
    scratch: Runtime
    store: Store
    members: Sequence[Definition[Any]]
    deps: Any

    async def run(self, record: RunRecord) -> Finding | None:
        def found(verdict: Verdict, reason: str = "") -> Finding:
            return Finding("run", record.id, record.scope, record.team, record.version, verdict, reason)

        if not (named := [each for each in self.members if each.name == record.team]):
            return found("other_team", "It was not checked, since you named no team of that name.")
        version = highest(each._run_version for each in named) if record.version == ANY_VERSION else record.version
        if (member := next((each for each in named if each.blueprint.takes(version)), None)) is None:
            return found("other_version", f"It stays on the code with {described(record.version)}.")
        try:
            if not (events := await self.store.journal.read(record.key)):
                return None  # It has been deleted meanwhile.
            check_fit(config := RunConfig(member, self.deps, {}), snapshot := read_snapshot(events))
            unchecked = await dry_replay(self.scratch, self.store, config, snapshot)
        except CoveyError as error:
            return found("does_not_fit", str(error))
        if unchecked:
            names = ", ".join(f'"{name}"' for name in unchecked)
            return found("partly_checked", f"It fits as far as it was replayed, which leaves out some of {names}.")
        return found("fits")

    async def conversation(self, state: dict[str, Any]) -> Finding | None:
        """Its next run takes the highest version, whichever its last one had."""
        scope, id = state["scope"], state["id"]
        if state.get("last") is None:
            return None
        last = await self.store.index.get(RunKey(scope, state["last"]))
        # If that run has been deleted, only who spoke last tells whose conversation it is.
        teams = {
            each._run_version: each
            for each in self.members
            if (each.name == last.team if last else each.blueprint.find(state["speaker"]))
        }
        if (member := teams.get(highest(teams))) is None:
            return None
        try:
            context = await Conversation(self.store.records, scope, id).context(state)
            check_context(member, context, state.get("context_class", ""))
        except CoveyError as error:
            return Finding("conversation", id, scope, member.name, member._run_version, "does_not_fit", str(error))
        return Finding("conversation", id, scope, member.name, member._run_version, "fits")
