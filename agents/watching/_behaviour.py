"""What a run has done so far, and where that is unusual for its team."""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from covey.agents.core._events import ModelFinished, RunEnded, ToolFinished
from covey.agents.core._stops import stop_of
from covey.agents.core._usage import dollars
from covey.agents.watching._figures import FEWEST, fence
from covey.runtime._events import Amounts, Event, StepFailed, StepFinished
from covey.runtime._run_record import Status, tag
from covey.runtime.runs._accounts import add

Kind = Literal["loop", "new_tool", "cost", "errors", "failures"]

_LEAST_REPEATS = _LEAST_ERRORS = _LEAST_FAILURES = 5
_USUAL_FROM = 3
"""A tool is usual for a role once this many runs have called it, so that one bad run does not excuse the next."""


@dataclass(frozen=True, slots=True)
class Finding:
    """A run has one alert for each `kind`, `agent` and `tool`."""

    kind: Kind
    message: str
    agent: str = ""
    tool: str = ""


@dataclass(slots=True)
class Behaviour:
    """That of a journal's first `seq` events. Calls count as a model asks for them, before any guard or approval."""

    seq: int = 0
    status: Status = "running"
    spent: Amounts = field(default_factory=dict)
    errors: int = 0
    tools: dict[str, set[str]] = field(default_factory=dict)
    """The tools and handoffs that each agent has called."""
    repeats: Counter[tuple[str, str]] = field(default_factory=Counter)
    """The most times that each agent has called each tool with the same arguments."""
    _calls: Counter[tuple[str, str, str]] = field(default_factory=Counter)

    def follow(self, events: Sequence[Event]) -> "Behaviour":
        for event in events:
            self.seq, self.status = event.seq, event.status if isinstance(event, RunEnded) else "running"
            # A failed call may be charged its whole reservation, and an outage would then look like a jump in cost.
            if isinstance(event, StepFinished):
                add(self.spent, event.spent)
            if isinstance(event, ModelFinished):
                self._count_calls(event)
            elif isinstance(event, ToolFinished):
                self.errors += event.is_error
            elif isinstance(event, StepFailed):
                self.errors += not stop_of(event)
        if self.status not in ("running", "waiting"):
            self._calls.clear()
        return self

    def _count_calls(self, reply: ModelFinished) -> None:
        used = self.tools.setdefault(reply.agent, set())
        for call in reply.message.calls:
            used.add(tool := call.name[:200])
            same = reply.agent, tool, tag(json.dumps(call.arguments, sort_keys=True, default=str))
            self._calls[same] += 1
            self.repeats[reply.agent, tool] = max(self.repeats[reply.agent, tool], self._calls[same])


class Usual:
    """What a team's completed runs did. With too few of them, only a loop is unusual."""

    def __init__(self, ended: Collection[Behaviour]) -> None:
        completed = [run for run in ended if run.status == "completed"]
        self._roles = Counter(agent for run in completed for agent in run.tools)
        repeats: dict[tuple[str, str], list[int]] = defaultdict(list)
        for run in completed:
            for call, times in run.repeats.items():
                repeats[call].append(times)
        self._repeats = {call: sorted(times) for call, times in repeats.items() if len(times) >= _USUAL_FROM}
        self._most = {name: fence(sorted(run.spent.get(name, 0) for run in completed)) for name in ("usd", "tokens")}
        self._errors = None if len(completed) < FEWEST else fence(sorted(run.errors for run in completed)) or 0

    def findings(self, run: Behaviour) -> Iterator[Finding]:
        for (agent, tool), times in run.repeats.items():
            usual = self._repeats.get((agent, tool))
            if times >= _LEAST_REPEATS and not (usual and times <= 2 * usual[-_USUAL_FROM]):  # Some tools are polled.
                yield Finding(
                    "loop", f'"{agent}" has called "{tool}" {times} times with the same arguments.', agent, tool
                )
            if not usual and (runs := self._roles[agent]) >= FEWEST:
                message = f'"{agent}" has called "{tool}", which is not usual in its last {runs} completed runs.'
                yield Finding("new_tool", message, agent, tool)
        usd, tokens = run.spent.get("usd", 0), run.spent.get("tokens", 0)
        if (most := self._most["usd"]) and usd > most:
            yield Finding("cost", f"It has spent ${dollars(usd):f}. Up to ${dollars(int(most)):f} is usual.")
        elif not most and (most := self._most["tokens"]) and tokens > most:
            yield Finding("cost", f"It has used {tokens:,} tokens. Up to {int(most):,} is usual.")
        if self._errors is not None and run.errors >= _LEAST_ERRORS and run.errors > self._errors:
            yield Finding("errors", f"{run.errors} of its calls have failed.")


def jump_in_failures(ended: Sequence[Behaviour]) -> Finding | None:
    """Whether the latest of these runs fail at least three times as often as the earlier ones did."""
    earlier, latest = ended[:-FEWEST], ended[-FEWEST:]
    before, now = (sum(run.status != "completed" for run in runs) for runs in (earlier, latest))
    if len(earlier) < FEWEST or now < _LEAST_FAILURES or now / FEWEST < 3 * before / len(earlier):
        return None
    return Finding(
        "failures", f"{now} of the team's last {FEWEST} runs failed, and {before} of the {len(earlier)} before."
    )
