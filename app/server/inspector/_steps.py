"""How the page shows a run's calls, questions, waits and messages: as steps, each with its times and its text."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from covey.agents.core._events import (
    HandedOff,
    Interjected,
    ModelFinished,
    QuestionAnswered,
    QuestionAsked,
    ReasoningDelta,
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
from covey.agents.core._stops import stop_of
from covey.agents.core._usage import dollars
from covey.agents.members._human import printable
from covey.agents.tracing._timeline import Span
from covey.runtime._events import Event, StepFailed
from covey.runtime.runs._path import ANY_TURN, StepPath
from covey.server._page_text import argument_views, as_json, laid_out, shown
from covey.server.inspector._reports import report
from covey.server.inspector._step import Moment, Step

_DONE = {
    "approve": "Approved",
    "reject": "Rejected",
    "retry": "Retried",
    "done": "Marked as done",
    "reply": "Answered",
    "take_over": "Taken over",
}

_WAIT_ENDS = {"time": "Its time came", "cancelled": "It was cancelled"}

_STOP_NOTES = {"waiting": "stopped to wait", "cancelled": "cancelled"}
"""pages/chat/steps.js has the same notes."""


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
                *history, task = _messages(step, event)
                yield from (replace(each, kind="history") for each in history)
                yield task
            case Interjected():
                yield from _messages(step, event)
            case TextDelta() if StepPath.parse(event.path).ends_with("spoken"):
                yield replace(step, kind="said", text=shown(event.text))
            case Replied(message=Message() as message):
                text = "" if f"{event.path}/spoken" in spoken else shown(message.text)
                if text or message.media:
                    yield replace(step, kind="said", text=text, media=_media(event))
            case StepFailed():
                last_error = event.error
            case TurnFailed() if event.error != last_error:  # Otherwise a call, or one of its members, has shown it.
                last_error = event.error
                yield replace(step, kind="said", error=shown(f"{event.kind}: {event.error}"))
            case HandedOff():
                yield replace(step, kind="handoff", title=event.to)
            case WaitStarted(wait=wait):
                step.end = end(step, ended := waits_ended.get(wait.id))
                step.notes = signals.get(wait.id, [])
                step.notes += [_WAIT_ENDS[ended.reason]] if ended and ended.reason != "signal" else []
                yield replace(step, kind="wait", title=shown(wait.signal) or "sleep", text=shown(f"It {wait}."))
            case QuestionAsked(question=question):
                answer = answers.get(event.path)
                step.end, step.notes = end(step, answer), [answer_text(answer.answer, answer.by)] if answer else []
                yield replace(step, kind="question", title=question.kind, text=shown(question.prompt))
            case _ if reported := report(step, event):
                yield reported


def _call(step: Step, span: Span, requested: dict[str, Any]) -> Step:
    """A tool call that was refused never started, so it shows the arguments that the model `requested`."""
    step.kind, step.title = span.kind, shown(span.name)
    if isinstance(span.first, ToolStarted):
        step.arguments = _arguments(span.first.arguments)
    elif isinstance(span.first, ToolFinished) and span.first.message.call_id in requested:
        step.arguments = _arguments(requested[span.first.message.call_id])
    match outcome := span.outcome:
        case ModelFinished(message=message):
            step.text, step.reasoning, step.media = shown(message.text), shown(message.reasoning), _media(outcome)
            step.notes = [note for note, holds in (("cached", outcome.cached), ("cut off", outcome.truncated)) if holds]
            step.notes += [f"calls {shown(call.name)}" for call in message.calls]
            step.notes += [shown(f"found {source.id}") for source in message.sources]
        case ToolFinished():
            result = shown(laid_out(outcome.result) or outcome.result)
            step.text, step.error = ("", result) if outcome.is_error else (result, "")
            step.media = _media(outcome)
        case _:
            step.text = shown("".join(delta.text for delta in span.deltas if isinstance(delta, TextDelta)))
            step.reasoning = shown("".join(delta.text for delta in span.deltas if isinstance(delta, ReasoningDelta)))
            if isinstance(outcome, StepFailed):
                stop = stop_of(outcome)
                step.error, step.notes = ("", [_STOP_NOTES[stop]]) if stop else (shown(outcome.error), [])
    if outcome:
        step.tokens, step.usd = outcome.spent.get("tokens", 0), float(dollars(outcome.spent.get("usd", 0)))
        step.usd = None if is_unpriced(outcome) else step.usd
    return step


def is_unpriced(event: Event) -> bool:
    """Whether it ends a call that used a model whose price is not known. A free model's calls cost 0."""
    return isinstance(event, ModelFinished) and "tokens" in event.spent and "usd" not in event.spent


def _arguments(arguments: dict[str, Any] | str) -> list[dict[str, Any]]:
    views = argument_views(arguments if isinstance(arguments, dict) else {"(not JSON)": arguments})
    return [view | {"text": shown(view["text"])} for view in views]


def _signal_text(event: SignalReceived | SignalRejected) -> str:
    if isinstance(event, SignalRejected):
        return shown(f"Set aside: {event.error}")
    return f"Received{f' from {printable(event.by)}' if event.by else ''}: {as_json(event.value)}"


def _messages(step: Step, event: Event) -> Iterator[Step]:
    media = _media(event)
    for at, message in enumerate(messages_in(event)):
        text, own = shown(laid_out(message.text) or message.text), [each for each in media if each["message"] == at]
        yield replace(step, kind="user", agent=message.name or message.role, text=text, media=own)


def messages_in(event: Event) -> Sequence[Message]:
    match event:
        case RunStarted():
            return *event.history, event.task
        case Interjected():
            return event.messages
        case ModelFinished() | ToolFinished() | Replied() if event.message:
            return (event.message,)
    return ()


def _media(event: Event) -> list[dict[str, Any]]:
    """Where the page can ask for each image, sound or file that is in an event's messages."""
    return [
        {"seq": event.seq, "message": at, "index": index}
        | {"name": shown(each.name), "type": each.media_type, "size": len(each.data)}
        for at, message in enumerate(messages_in(event))
        for index, each in enumerate(message.media)
    ]


def answer_text(answer: dict[str, Any], by: str) -> str:
    details = [as_json(value) for name, value in answer.items() if name != "action" and value not in (None, "")]
    done = _DONE[answer["action"]] + (f" by {printable(by)}" if by else "")
    return ": ".join([done, *details])
