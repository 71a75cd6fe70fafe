"""How the page shows a run's calls, questions, waits and messages: as steps, each with its times and its text."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from covey.agents.core._events import (
    HandedOff,
    Interjected,
    ModelFinished,
    QuestionAnswered,
    QuestionAsked,
    Replied,
    RunEnded,
    RunResumed,
    RunStarted,
    SignalReceived,
    SignalRejected,
    TextDelta,
    ToolFinished,
    ToolStarted,
    WaitEnded,
    WaitStarted,
)
from covey.agents.core._failures import TurnFailed
from covey.agents.core._messages import Message
from covey.agents.core._usage import dollars
from covey.agents.members._human import printable
from covey.agents.tracing._timeline import Span
from covey.runtime._events import Event, StepFailed
from covey.runtime.runs._path import ANY_TURN, StepPath

LONGEST_TEXT = 20_000

_DONE = {
    "approve": "Approved",
    "reject": "Rejected",
    "retry": "Retried",
    "done": "Marked as done",
    "reply": "Answered",
    "take_over": "Taken over",
}

Moment = tuple[float, int]
"""Seconds of work so far, and the number of pauses before it. A wait of a week takes no room on such a clock."""


@dataclass(slots=True)
class Step:
    seq: int
    kind: str
    agent: str
    start: Moment
    end: Moment | None = None
    title: str = ""
    text: str = ""
    arguments: str = ""
    error: str = ""
    notes: list[str] = field(default_factory=list)
    tokens: int = 0
    usd: float = 0.0


class Clock:
    """The `moments` of a run's events, by `seq`, and its `pauses`: the times when it waited or had no process."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.now: Moment = (0.0, 0)
        self.moments = {events[0].seq: self.now}
        self.pauses: list[dict[str, Any]] = []
        for previous, event in pairwise(events):
            worked = max(0.0, event.time - previous.time)
            if isinstance(event, RunResumed):
                why = previous.status if isinstance(previous, RunEnded) else "interrupted"
                why = "queued" if isinstance(previous, RunStarted) and previous.queued else why
                self.pauses.append({"at": self.now, "seconds": worked, "why": why})
                worked = 0.0
            self.now = self.moments[event.seq] = (self.now[0] + worked, len(self.pauses))


def steps(events: Sequence[Event], spans: Sequence[Span], clock: Clock) -> Iterator[Step]:
    calls = {span.first.seq: span for span in spans if span.is_call}
    answers = {event.path: event for event in events if isinstance(event, QuestionAnswered)}
    stops = [event for event in events if isinstance(event, RunEnded) and event.status != "waiting"]
    waits_ended = {event.wait.id: event for event in events if isinstance(event, WaitEnded)}
    signals: dict[str, list[str]] = {}
    for event in events:
        if isinstance(event, SignalReceived | SignalRejected):
            taker = StepPath.parse(event.path).without_suffix("rejected").without_suffix("signal", ANY_TURN)
            signals.setdefault(str(taker), []).append(_signal_text(event))
    requested: dict[str, Any] = {}
    spoken = {event.path for event in events if isinstance(event, TextDelta)}
    last_error = None

    def end(step: Step, outcome: Event | None) -> Moment | None:
        """A call or a question that got no outcome lasted until the run stopped."""
        last = outcome or next((stop for stop in stops if stop.seq > step.seq), None)
        return clock.moments[last.seq] if last else None

    for event in events:
        now = clock.moments[event.seq]
        step = Step(event.seq, "", event.agent, now, now)
        if isinstance(event, ModelFinished):
            requested |= {call.id: call.arguments for call in event.message.calls}
        match event:
            case _ if span := calls.get(event.seq):
                yield _call(replace(step, end=end(step, span.outcome)), span, requested)
            case RunStarted():
                yield from (_message(step, "history", message) for message in event.history)
                yield _message(step, "user", event.task)
            case Interjected():
                yield from (_message(step, "user", message) for message in event.messages)
            case TextDelta() if StepPath.parse(event.path).ends_with("spoken"):
                yield replace(step, kind="said", text=shown(event.text))
            case Replied(message=Message() as message) if f"{event.path}/spoken" not in spoken:
                yield replace(step, kind="said", text=shown(message.text))
            case StepFailed():
                last_error = event.error
            case TurnFailed() if event.error != last_error:  # Otherwise a call, or one of its members, has shown it.
                last_error = event.error
                yield replace(step, kind="said", error=shown(f"{event.kind}: {event.error}"))
            case HandedOff():
                yield replace(step, kind="handoff", title=event.to)
            case WaitStarted(wait=wait):
                step.end = end(step, waits_ended.get(wait.id))
                step.notes = signals.get(wait.id, [])
                yield replace(step, kind="wait", title=shown(wait.signal) or "sleep", text=shown(f"It {wait}."))
            case QuestionAsked(question=question):
                answer = answers.get(event.path)
                step.end, step.notes = end(step, answer), [answer_text(answer.answer, answer.by)] if answer else []
                yield replace(step, kind="question", title=question.kind, text=shown(question.prompt))


def _call(step: Step, span: Span, requested: dict[str, Any]) -> Step:
    """A tool call that was refused never started, so it shows the arguments that the model `requested`."""
    step.kind, step.title = span.kind, shown(span.name)
    if isinstance(span.first, ToolStarted):
        step.arguments = as_json(span.first.arguments)
    elif isinstance(span.first, ToolFinished) and span.first.message.call_id in requested:
        step.arguments = as_json(requested[span.first.message.call_id])
    match outcome := span.outcome:
        case ModelFinished(message=message):
            step.text = shown(message.text)
            step.notes = [note for note, holds in (("cached", outcome.cached), ("cut off", outcome.truncated)) if holds]
            step.notes += [f"calls {shown(call.name)}" for call in message.calls]
        case ToolFinished():
            step.text, step.error = ("", shown(outcome.result)) if outcome.is_error else (shown(outcome.result), "")
            step.notes = _attachments(outcome.message)
        case _:
            step.text = shown("".join(delta.text for delta in span.deltas if isinstance(delta, TextDelta)))
            step.error = shown(outcome.error) if isinstance(outcome, StepFailed) else ""
    if outcome:
        step.tokens, step.usd = outcome.spent.get("tokens", 0), float(dollars(outcome.spent.get("usd", 0)))
    return step


def _signal_text(event: SignalReceived | SignalRejected) -> str:
    if isinstance(event, SignalRejected):
        return shown(f"Set aside: {event.error}")
    return f"Received{f' from {printable(event.by)}' if event.by else ''}: {as_json(event.value)}"


def _message(step: Step, kind: str, message: Message) -> Step:
    author = message.name or message.role
    return replace(step, kind=kind, agent=author, text=shown(message.text), notes=_attachments(message))


def shown(text: str) -> str:
    if (over := len(text) - LONGEST_TEXT) > 0:
        return f"{printable(text[:LONGEST_TEXT])}\n[{over:,} more characters are in the downloaded events.]"
    return printable(text)


def as_json(value: Any) -> str:
    """Values reach the page as text: JavaScript would round a large number."""
    return shown(json.dumps(value, ensure_ascii=False, default=str))


def answer_text(answer: dict[str, Any], by: str) -> str:
    details = [as_json(value) for name, value in answer.items() if name != "action" and value not in (None, "")]
    done = _DONE[answer["action"]] + (f" by {printable(by)}" if by else "")
    return ": ".join([done, *details])


def _attachments(message: Message) -> list[str]:
    return [shown(f"{each.name or 'attached'}: {each.media_type}, {len(each.data):,} bytes") for each in message.media]
