"""Figures over the newest runs: from the index of runs where it is enough, and from their journals for roles."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from heapq import nlargest
from statistics import fmean
from typing import Any

from covey.agents.core._events import ModelFinished, ModelStarted, RunEnded, RunStarted, ToolFinished, TurnStarted
from covey.agents.core._failures import at_fault
from covey.agents.core._stops import stop_of
from covey.agents.core._usage import dollars
from covey.agents.runs._runs import RunInfo
from covey.agents.watching._drift import role_drift, roles_in, same_task
from covey.agents.watching._figures import JUDGED, fence, percentile
from covey.runtime._errors import DamagedJournal, NewerJournal
from covey.runtime._events import Event, StepFailed
from covey.runtime._run_record import RunKey
from covey.runtime._runtime import Runtime
from covey.runtime.runs._steps import charges
from covey.server._answers import read_feedback

JOURNALS = 1_000
"""The most journals that are read for the figures by role."""

GROUP_LABEL = "group"
"""Runs with the same value of this label were given equivalent tasks."""

_COLUMNS, _MOST_OUTLIERS, _MOST_DRIFTS = 60, 5000, 50


async def run_figures(window: AsyncIterator[RunInfo]) -> dict[str, Any]:
    return await asyncio.to_thread(_summary, [run async for run in window])


def _summary(runs: Sequence[RunInfo]) -> dict[str, Any]:
    by_team = defaultdict(list)
    for run in runs:
        by_team[run.team].append(run)
    teams = {team: _figures(own) for team, own in by_team.items()}

    def excess(run: RunInfo) -> float:
        fences = teams[run.team]["fences"]
        return max((float(getattr(run, name)) / most for name, most in fences.items() if most), default=0.0)

    outliers = [run for run in runs if run.status in JUDGED and excess(run) > 1]
    return _figures(runs) | {
        "since": runs[-1].created if runs else None,
        "until": runs[0].created if runs else None,
        "statuses": Counter(run.status for run in runs),
        "columns": _columns(runs),
        "teams": [{"team": team} | figures for team, figures in teams.items()],
        "outlier_count": len(outliers),
        "outliers": [asdict(run) for run in nlargest(_MOST_OUTLIERS, outliers, key=excess)],
    }


def _figures(runs: Sequence[RunInfo]) -> dict[str, Any]:
    ended = [run for run in runs if run.status in JUDGED]
    seconds, usd = sorted(run.seconds for run in ended), sorted(float(run.usd) for run in ended)
    return {
        "runs": len(runs),
        "ended": len(ended),
        "failed": sum(run.status != "completed" for run in ended),
        "seconds": {"p50": percentile(seconds, 50), "p99": percentile(seconds, 99)},
        "usd": {"mean": sum(usd) / len(usd) if usd else None, "p99": percentile(usd, 99)},
        "total_usd": float(sum(run.usd for run in runs)),
        "model_calls": sum(run.model_calls for run in runs),
        "fences": {"seconds": fence(seconds), "usd": fence(usd)},
    }


def _columns(runs: Sequence[RunInfo]) -> list[Counter[str]]:
    """Runs by status, in equal spans of time."""
    columns = [Counter[str]() for _ in range(_COLUMNS)]
    span = runs[0].created - runs[-1].created if runs else None
    for run in runs:
        share = (run.created - runs[-1].created) / span if span else 1
        columns[min(int(share * _COLUMNS), _COLUMNS - 1)][run.status] += 1
    return columns


@dataclass(slots=True)
class _Role:
    counts: Counter[str] = field(default_factory=Counter)
    latencies: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    """The mean score that users gave each run in which it took part."""


async def role_figures(runtime: Runtime, window: AsyncIterator[RunInfo]) -> dict[str, Any]:
    teams: dict[str, dict[str, _Role]] = defaultdict(lambda: defaultdict(_Role))
    covered, casts = 0, defaultdict[str, list[tuple[str, list[str]]]](list)
    async for run in window:
        covered += 1
        with suppress(DamagedJournal, NewerJournal):
            if run.status in JUDGED and (events := await runtime.store.journal.read(RunKey(run.scope, run.id))):
                _tally(events, await read_feedback(runtime.store, RunKey(run.scope, run.id)), teams[run.team])
                if run.status == "completed" and isinstance(started := events[0], RunStarted):
                    group = started.labels.get(GROUP_LABEL) or same_task(started.task.text)
                    casts[run.team].append((group, roles_in(events)))
                await asyncio.sleep(0)
        if covered == JOURNALS:
            break
    rows = [_role_row(team, name, role) for team, roles in teams.items() for name, role in roles.items()]
    rows.sort(key=lambda row: (-row["failed"] / row["runs"], -row["runs"]))
    drifts = [
        asdict(each) | {"team": team, "group": each.group[:300]} for team in casts for each in role_drift(casts[team])
    ]
    drifting = nlargest(_MOST_DRIFTS, (row for row in drifts if row["drift"]), key=lambda row: row["drift"])
    return {"runs": covered, "roles": rows, "groups": len(drifts), "drift": drifting}


def _tally(events: Sequence[Event], feedback: Sequence[dict[str, Any]], roles: dict[str, _Role]) -> None:
    """A failure counts against the member in which it arose. A cancelled call, such as a race's loser, is no error."""
    if not isinstance(ended := events[-1], RunEnded):
        return
    took_part, asked = {ended.agent}, {}
    if ended.status in ("failed", "exhausted"):
        roles[at_fault(events) if ended.error else ended.agent].counts["failed"] += 1
    for event in events:
        if isinstance(event, TurnStarted | ModelStarted | ToolFinished):
            took_part.add(event.agent)
        if isinstance(event, ModelStarted):
            asked[event.path] = event.time
            roles[event.agent].counts["model_calls"] += 1
        elif isinstance(event, ModelFinished) and event.path in asked:
            roles[event.agent].latencies.append(event.time - asked.pop(event.path))
        elif isinstance(event, StepFailed) and event.path in asked and not stop_of(event):
            roles[event.agent].counts["model_errors"] += 1
        elif isinstance(event, ToolFinished):
            roles[event.agent].counts.update(tool_calls=1, tool_errors=event.is_error)
    for step, cost in charges(events):
        if "usd" in cost and step.agent in took_part:
            roles[step.agent].counts["usd"] += cost["usd"]
    scores = [each["score"] for each in feedback if each["score"] is not None]
    for name in took_part:
        roles[name].counts["runs"] += 1
        roles[name].scores += [fmean(scores)] if scores else []


def _role_row(team: str, name: str, role: _Role) -> dict[str, Any]:
    counts, latencies = role.counts, sorted(role.latencies)
    counted = ("runs", "failed", "model_calls", "model_errors", "tool_calls", "tool_errors")
    return {
        "team": team,
        "role": name,
        **{each: int(counts[each]) for each in counted},
        "seconds": {"p50": percentile(latencies, 50), "p99": percentile(latencies, 99)},
        "usd": float(dollars(counts["usd"])) / counts["runs"],
        "feedback": {"runs": len(role.scores), "score": fmean(role.scores) if role.scores else None},
    }
