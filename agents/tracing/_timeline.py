"""A run's events as nested spans of time. OpenTelemetry exports them, and the inspector shows them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from covey.agents.core._charge_events import ChargeStarted
from covey.agents.core._events import (
    Delta,
    HandedOff,
    ModelFinished,
    ModelStarted,
    Noted,
    QuestionAnswered,
    QuestionAsked,
    RunEnded,
    RunResumed,
    RunStarted,
    ToolFinished,
    ToolStarted,
    TurnStarted,
)
from covey.agents.core._failures import TurnFailed
from covey.agents.core._stops import stop_of
from covey.runtime._events import Amounts, Decided, Event, StepFailed, StepFinished, StepStarted
from covey.runtime.runs._accounts import add
from covey.runtime.runs._path import BACKGROUND, StepPath, slug

Kind = Literal["run", "turn", "stage", "model", "tool"]

STAGES = {
    "task_intake": 0,
    "plan_generation": 1,
    "role_generation": 1,
    "specialist_step": 2,
    "observer_review": 2,
    "final_response": 0,
}
"""A Captain's stages, each with how many path segments follow its name, such as a step's id and an attempt."""


@dataclass(slots=True, eq=False)
class Span:
    """A run, a turn, a Captain's stage, or one attempt at a call.

    `first` is the event that opened it, and `last` the latest one within it. A call also has the `deltas` that it
    streamed and, once it is over, an `outcome`. `marks` are the handoffs, questions, answers and notes directly in it.
    """

    kind: Kind
    name: str
    path: StepPath
    agent: str
    parent: Span | None
    first: Event
    last: Event
    start: float
    status: str = "completed"
    team: bool = False
    role: str = ""
    outcome: StepFinished | StepFailed | None = None
    deltas: list[Delta] = field(default_factory=list)
    spent: Amounts = field(default_factory=dict)
    tools: dict[str, None] = field(default_factory=dict)
    marks: list[Event] = field(default_factory=list)
    open_children: dict[Span, None] = field(default_factory=dict)

    @property
    def is_call(self) -> bool:
        return self.kind in ("model", "tool")

    @property
    def plan_step(self) -> str:
        """For a stage, the id of the step of the plan that it does or reviews, if any."""
        return self.path.parent.name if STAGES[self.name] == 2 else ""

    def lineage(self) -> Iterator[Span]:
        """This span, and then those that enclose it."""
        span: Span | None = self
        while span:
            yield span
            span = span.parent

    def charge(self, amounts: Amounts) -> None:
        for each in self.lineage():
            add(each.spent, amounts)

    def set_status(self, status: str) -> None:
        """The enclosing spans get the status too, and keep it until something else happens in them."""
        for each in self.lineage():
            each.status = status


class Timeline:
    """Takes a run's events in order, and gives each span to `on_span` once it is known to be over.

    A tracing backend sees a span only when it ends, and a run may wait for weeks. So every span closes when the run
    stops, and a resume opens new ones. A turn has no event for its end: it ends with the last event below its path.
    """

    def __init__(self, on_span: Callable[[Span], None]) -> None:
        self.on_span = on_span
        self.open: dict[StepPath, Span] = {}
        self._root: Span | None = None
        self._calls: dict[str, Span] = {}  # those with no outcome yet, by their events' path
        self._charges: set[str] = set()  # the paths of calls to embedders and speech models, which have no span
        self._turns: dict[StepPath, str] = {}
        self._teams: set[StepPath] = set()
        self._roles: dict[tuple[StepPath, str], str] = {}
        self._questions: dict[str, Span] = {}
        self._latest_turns: dict[str, Span] = {}
        self._queued: RunStarted | None = None

    def feed(self, event: Event) -> None:
        if isinstance(event, RunStarted) and event.queued:
            self._queued = event
        elif isinstance(event, RunResumed) and self._queued:  # Its span begins when a host takes it.
            queued, self._queued = self._queued, None
            self._begin(replace(queued, time=event.time))
        elif isinstance(event, RunStarted | RunResumed):
            self._begin(event)
        elif self._root is None or isinstance(event, TurnFailed):
            return
        elif isinstance(event, RunEnded):
            self._end(self._root, event)
        elif isinstance(event, Delta):
            if call := self._calls.get(event.path):
                call.deltas.append(event)
        elif isinstance(event, StepFailed) and StepPath.parse(event.path) not in self.open:
            if call := self._calls.pop(event.path, None):  # A new owner records the end of a call that was cut off.
                call.outcome = event
            elif event.path in self._charges:
                self._innermost(self._root, StepPath.parse(event.path), event).charge(event.spent)
        else:
            self._place(self._root, event)

    def _begin(self, event: Event) -> None:
        if self._root:  # The previous owner died without recording an end.
            for span in self.open.values():
                if span.is_call and isinstance(span.first, StepStarted):
                    span.charge(span.first.reserved)
                    span.set_status("interrupted")
            self._root.status = "interrupted"
            self._close(self._root)
        self._questions.clear()
        self._latest_turns.clear()
        self._root = self._new("run", event.agent, StepPath([slug(event.agent)]), None, event)

    def _end(self, root: Span, ended: RunEnded) -> None:
        for span in self._questions.values():
            span.set_status("waiting" if ended.status == "waiting" else "cancelled")
        if ended.error and (last := self._latest_turns.get(ended.agent)) and last.path in self.open:
            last.set_status(ended.status)
        root.last, root.status, self._root = ended, ended.status, None
        self._close(root)

    def _place(self, root: Span, event: Event) -> None:
        path = StepPath.parse(event.path)
        if isinstance(event, TurnStarted):
            self._turns[path] = event.agent
            if (previous := path.previous_turn()) and previous in self.open:
                self._close(self.open[previous])
        span = self._innermost(root, path, event)
        if not (span.is_call and span.path == path):
            if isinstance(event, ModelStarted | ModelFinished):
                span = self._calls[event.path] = self._new("model", event.model, path, span, event)
            elif isinstance(event, ToolStarted | ToolFinished):
                span = self._calls[event.path] = self._new("tool", event.tool, path, span, event)
                for each in span.lineage():
                    each.tools[event.tool] = None
        for each in span.lineage():
            each.last, each.status = event, "completed"
        if isinstance(event, StepFinished | StepFailed):
            span.charge(event.spent)
        if isinstance(event, ModelFinished | ToolFinished | StepFailed):
            self._end_call(span, event)
        elif isinstance(event, ChargeStarted):
            self._charges.add(event.path)
        elif isinstance(event, TurnStarted):
            self._latest_turns[event.agent] = span
            if (stage := span.parent) and stage.kind == "stage" and stage.parent:
                stage.role = self._roles[stage.parent.path, stage.plan_step] = event.agent
        elif isinstance(event, HandedOff | QuestionAsked | QuestionAnswered | Noted):
            span.marks.append(event)
            if isinstance(event, QuestionAsked):
                self._questions[event.question.id] = span
            elif isinstance(event, QuestionAnswered):
                self._questions.pop(event.question_id, None)
        elif isinstance(event, Decided) and path.ends_with("failed") and span.kind == "stage":
            span.status = "failed"

    def _end_call(self, span: Span, outcome: StepFinished | StepFailed) -> None:
        span.outcome = outcome
        self._calls.pop(outcome.path, None)
        if isinstance(outcome, StepFailed):
            if asking := [id for id, asker in self._questions.items() if span in asker.lineage()]:
                span.status = "waiting"
                self._questions |= dict.fromkeys(asking, span.parent or span)
            else:
                span.set_status(stop_of(outcome) or ("interrupted" if outcome.interrupted else "failed"))
        elif isinstance(outcome, ToolFinished) and outcome.is_error:
            span.status = "failed"
        self._close(span)

    def _innermost(self, root: Span, path: StepPath, event: Event) -> Span:
        """The span that an event falls in. On the way down it opens the turns and stages that are not open yet."""
        span, stage, stage_ends = root, "", 0
        for depth, prefix in enumerate(path.prefixes()[1:], 1):
            if depth > stage_ends and prefix.name in STAGES and prefix.name not in self._turns.values():
                stage, stage_ends = prefix.name, depth + STAGES[prefix.name]
            if found := self.open.get(prefix):
                span = found
            elif prefix in self._turns:
                if not _is_by_middleware(prefix[len(span.path) :]):
                    self._teams.add(span.path)
                span = self._new("turn", self._turns[prefix], prefix, span, event)
            elif depth == stage_ends:
                self._teams.add(span.path)
                captain, span = span, self._new("stage", stage, prefix, span, event)
                span.agent, span.role = captain.agent, self._roles.get((captain.path, span.plan_step), "")
                if isinstance(event, Decided):  # A decision is recorded only after the work of making it.
                    span.start = max(captain.start, captain.last.time)
        return span

    def _new(self, kind: Kind, name: str, path: StepPath, parent: Span | None, event: Event) -> Span:
        agent = name if kind == "turn" else event.agent
        span = self.open[path] = Span(kind, name, path, agent, parent, event, event, event.time)
        if parent:
            parent.open_children[span] = None
        return span

    def _close(self, span: Span) -> None:
        for child in list(span.open_children):
            self._close(child)
        if span.parent:
            span.parent.open_children.pop(span, None)
        self.open.pop(span.path, None)
        span.team = span.path in self._teams
        self.on_span(span)


def _is_by_middleware(key: tuple[str, ...]) -> bool:
    """Whether the turn at this key of another is a summary or a background task, which do not make an agent a team."""
    return len(key) > 2 and (key[0].startswith(BACKGROUND) or (key[0].isdecimal() and key[1] == "middleware"))
