"""Figures over the newest runs: from the index of runs where it is enough, and from their journals for roles."""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from heapq import nlargest
from typing import Any

from covey.agents.core._events import ModelFinished, ModelStarted, RunEnded, ToolFinished, TurnStarted
from covey.agents.core._failures import at_fault
from covey.agents.core._usage import dollars
from covey.agents.runs._runs import RunInfo
from covey.runtime._errors import DamagedJournal, NewerJournal
from covey.runtime._events import Event, StepFailed
from covey.runtime._run_record import RunKey
from covey.runtime._runtime import Runtime
from covey.runtime.runs._steps import charges

JOURNALS = 1_000
"""The most journals that are read for the figures by role."""
FEWEST_FOR_OUTLIERS = 20

_ENDED = ("completed", "failed", "exhausted")
"""A cancelled run says nothing of how well or how fast a team works."""
_COLUMNS, _MOST_OUTLIERS = 60, 5000


async def run_figures(window: AsyncIterator[RunInfo]) -> dict[str, Any]:
    return await asyncio.to_thread(_summary, [run async for run in window])


def _summary(runs: Sequence[RunInfo]) -> dict[str, Any]:
    by_team = defaultdict(list)
    for run in runs:
        by_team[run.team].append(run)
    teams = {team: _figures(own) for team, own in by_team.items()}

    def excess(run: RunInfo) -> float:
        fences = teams[run.team]["fences"]
        return max((float(getattr(run, name)) / fence for name, fence in fences.items() if fence), default=0.0)

    outliers = [run for run in runs if run.status in _ENDED and excess(run) > 1]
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
    ended = [run for run in runs if run.status in _ENDED]
    seconds, usd = sorted(run.seconds for run in ended), sorted(float(run.usd) for run in ended)
    return {
        "runs": len(runs),
        "ended": len(ended),
        "failed": sum(run.status != "completed" for run in ended),
        "seconds": {"p50": percentile(seconds, 50), "p99": percentile(seconds, 99)},
        "usd": {"mean": sum(usd) / len(usd) if usd else None, "p99": percentile(usd, 99)},
        "total_usd": float(sum(run.usd for run in runs)),
        "model_calls": sum(run.model_calls for run in runs),
        "fences": {"seconds": _fence(seconds), "usd": _fence(usd)},
    }


def percentile(ordered: Sequence[float], rank: int) -> float | None:
    """By nearest rank, so it is a value that occurred."""
    return ordered[math.ceil(len(ordered) * rank / 100) - 1] if ordered else None


def _fence(ordered: Sequence[float]) -> float | None:
    """Tukey's outer fence, but at least three times the median: runs that hardly vary have no outliers."""
    if len(ordered) < FEWEST_FOR_OUTLIERS:
        return None
    low, median, high = (percentile(ordered, rank) or 0.0 for rank in (25, 50, 75))
    return max(high + 3 * (high - low), 3 * median) or None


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


async def role_figures(runtime: Runtime, window: AsyncIterator[RunInfo]) -> dict[str, Any]:
    teams: dict[str, dict[str, _Role]] = defaultdict(lambda: defaultdict(_Role))
    covered = 0
    async for run in window:
        covered += 1
        with suppress(DamagedJournal, NewerJournal):
            if run.status in _ENDED and (events := await runtime.store.journal.read(RunKey(run.scope, run.id))):
                _tally(events, teams[run.team])
                await asyncio.sleep(0)
        if covered == JOURNALS:
            break
    rows = [_role_row(team, name, role) for team, roles in teams.items() for name, role in roles.items()]
    return {"runs": covered, "roles": sorted(rows, key=lambda row: (-row["failed"] / row["runs"], -row["runs"]))}


def _tally(events: Sequence[Event], roles: dict[str, _Role]) -> None:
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
        elif isinstance(event, StepFailed) and event.path in asked and event.error != "CancelledError":
            roles[event.agent].counts["model_errors"] += 1
        elif isinstance(event, ToolFinished):
            roles[event.agent].counts.update(tool_calls=1, tool_errors=event.is_error)
    for step, cost in charges(events):
        if "usd" in cost and step.agent in took_part:
            roles[step.agent].counts["usd"] += cost["usd"]
    for name in took_part:
        roles[name].counts["runs"] += 1


def _role_row(team: str, name: str, role: _Role) -> dict[str, Any]:
    counts, latencies = role.counts, sorted(role.latencies)
    counted = ("runs", "failed", "model_calls", "model_errors", "tool_calls", "tool_errors")
    return {
        "team": team,
        "role": name,
        **{each: int(counts[each]) for each in counted},
        "seconds": {"p50": percentile(latencies, 50), "p99": percentile(latencies, 99)},
        "usd": float(dollars(counts["usd"])) / counts["runs"],
    }
