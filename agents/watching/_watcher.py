"""Following a store's runs, and publishing an alert when one behaves unusually for its team."""

import asyncio
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Self

from covey.agents.core._durations import Duration, seconds_of
from covey.agents.watching._behaviour import Behaviour, Finding, Kind, Usual, jump_in_failures
from covey.agents.watching._figures import JUDGED
from covey.runtime._errors import CoveyError, DamagedJournal, DefinitionError, NewerJournal, StoreError
from covey.runtime._labels import inherited_labels
from covey.runtime._log import get_logger
from covey.runtime._patterns import as_segment
from covey.runtime._run_record import OPEN, RunRecord, tag
from covey.runtime._runtime import Runtime

log = get_logger("watcher")

REMEMBERED, MOST_FOLLOWED = 200, 10_000
_LATE = 5.0
"""Seconds by which a run's commit may follow the time at which it says that it was created."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Alert:
    """A `Watcher`'s report of an unusual run, published to `covey.alerts.TEAM.KIND`. It has no arguments or replies."""

    id: str
    """The same if the alert is delivered twice, or is found by several watchers."""
    kind: Kind
    """"loop" for a call that is repeated with the same arguments, "new_tool" for a tool that the agent does not usually
    call, "cost" or "errors" for a run with far more than is usual, and "failures" for a jump in the share of the team's
    runs that fail.
    """
    message: str
    """What is unusual, in a sentence for a person."""
    run_id: str
    scope: str
    team: str
    time: datetime
    """When the watcher noticed it."""
    agent: str = ""
    """The agent that made the calls, for "loop" and "new_tool". Otherwise empty."""
    tool: str = ""
    """The tool or handoff that it called, for "loop" and "new_tool". Otherwise empty."""
    labels: dict[str, str] = field(default_factory=dict, hash=False)
    """The run's labels."""


@dataclass(slots=True)
class _Followed:
    record: RunRecord
    behaviour: Behaviour = field(default_factory=Behaviour)
    reported: set[str] = field(default_factory=set)


@dataclass(slots=True)
class _History:
    """The latest runs of one version of the team that have ended, oldest first, by when each was created."""

    ended: dict[float, Behaviour]
    is_failing: bool = False


class Watcher:
    """Compares each run of a team with the team's earlier runs, and publishes an `Alert` when one is unusual.

    `team` is the name of an agent or a team. Inside `async with`, its runs in every scope are read once in each
    `interval`. The watcher reads only the store of `runtime`, so it can be in any process, needs none of the team's
    code and never holds a run up. Until 20 runs have completed, it reports only loops.
    """

    def __init__(self, runtime: Runtime, team: str, *, interval: Duration = 2) -> None:
        if not (isinstance(runtime, Runtime) and isinstance(team, str) and team):
            raise DefinitionError(f"Watcher takes a Runtime and a team's name, not {runtime!r:.80} and {team!r:.80}.")
        self._runtime, self._team, self._interval = runtime, team, seconds_of(interval, "interval")
        if self._interval <= 0:
            raise DefinitionError(f"Watcher has interval={interval!r}. Give more than 0 seconds.")
        self._followed: dict[float, _Followed] = {}
        """By when each was created, which no two runs share."""
        self._histories: dict[str, _History] = {}
        self._task: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        """Start watching. The runtime must be open."""
        if self._task:
            raise CoveyError("This Watcher is open already.")
        self._began = self._looked = self._runtime.store.link.now()
        self._task = self._runtime.start_task(self._watch())
        return self

    async def __aexit__(self, *exception: object) -> None:
        if task := self._task:
            self._task = None
            task.cancel()
            await asyncio.wait([task])

    async def _watch(self) -> None:
        while True:
            try:
                await self._look()
            except StoreError as error:  # The next look finds all that this one missed.
                log.warning("runs not watched", team=self._team, error=str(error))
            await asyncio.sleep(self._interval)

    async def _look(self) -> None:
        now = self._runtime.store.link.now()
        records = await self._records()
        self._followed = {
            created: self._followed.get(created) or _Followed(record) for created, record in records.items()
        }
        # What is usual is settled first, so that a flood of bad runs is not compared with itself.
        usual = {version: await self._usual(version) for version in {each.version for each in records.values()}}
        for record in sorted(records.values(), key=lambda each: each.updated):
            try:
                await self._judge(record, usual[record.version])
            except (DamagedJournal, NewerJournal):  # Its host sets it aside, and says so.
                del self._followed[record.created]
            await asyncio.sleep(0)
        self._looked = now

    async def _records(self) -> dict[float, RunRecord]:
        """The runs that are open, and those that have ended since the last look."""
        index, team, since = self._runtime.store.index, self._team, max(self._began, self._looked - _LATE)
        listed = [
            record for status in OPEN for record in await index.find(team=team, status=status, limit=MOST_FOLLOWED)
        ]
        listed += await index.find(team=team, status=JUDGED, since=since, limit=MOST_FOLLOWED)
        records = {record.created: replace(record) for record in listed}
        for created, followed in self._followed.items():
            if created not in records and (followed.record.status in OPEN or not followed.behaviour.seq):
                last = await index.get(followed.record.key)
                if last and last.created == created:
                    records[created] = replace(last)
        return records

    async def _judge(self, record: RunRecord, usual: Usual) -> None:
        followed = self._followed[record.created]
        is_unchanged = followed.behaviour.seq and followed.record == record
        if record.status == "queued" or (is_unchanged and record.status != "running"):
            return
        run, history = followed.behaviour, self._histories[record.version]
        run.follow(await self._runtime.store.journal.read(record.key, run.seq))
        for finding in usual.findings(run):
            await self._report(followed, finding)
        if run.status in JUDGED:
            history.ended.pop(record.created, None)
            history.ended[record.created] = run
            if len(history.ended) > REMEMBERED:
                del history.ended[next(iter(history.ended))]
            if (jump := jump_in_failures(list(history.ended.values()))) and not history.is_failing:
                await self._report(followed, jump)
            history.is_failing = jump is not None
        followed.record = record

    async def _usual(self, version: str) -> Usual:
        if version not in self._histories:
            store, ended = self._runtime.store, {}
            found = await store.index.find(
                team=self._team, version=version, status=JUDGED, before=self._began, limit=REMEMBERED
            )
            for record in reversed(found):
                with suppress(DamagedJournal, NewerJournal):
                    ended[record.created] = Behaviour().follow(await store.journal.read(record.key))
            self._histories[version] = _History(ended)
        return Usual(self._histories[version].ended.values())

    async def _report(self, followed: _Followed, finding: Finding) -> None:
        record = followed.record
        if (id := tag(str(record.created), finding.kind, finding.agent, finding.tool)) in followed.reported:
            return
        labels = record.summary.get("labels", {})
        alert = Alert(
            id=id,
            run_id=record.id,
            scope=record.scope,
            team=record.team,
            time=datetime.fromtimestamp(self._runtime.store.link.now(), UTC),
            labels=labels,
            **asdict(finding),
        )
        topic = f"covey.alerts.{as_segment(record.team)}.{finding.kind}"
        whose = inherited_labels(record.summary.get("conversation"), labels)
        await self._runtime.publish(topic, alert, id=id, scope=record.scope, labels=whose)
        followed.reported.add(id)
