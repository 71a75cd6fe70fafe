"""What a team did with a case, read from the events of its runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from covey.agents.core._events import ModelFinished, Noted, QuestionAsked, ToolFinished, ToolStarted, TurnStarted
from covey.agents.core._messages import Message
from covey.agents.core._retrieved import sources_in
from covey.agents.core._tool_names import safe_name
from covey.agents.core._values import to_text
from covey.agents.evals._case import Case
from covey.agents.memory._source import Source
from covey.agents.runs._result import Result
from covey.runtime._events import Event
from covey.runtime.runs._path import ANY_TURN, StepPath


@dataclass(frozen=True, slots=True)
class Call:
    """A tool call that an agent asked for during a `Trial`."""

    agent: str
    tool: str
    arguments: dict[str, Any] | str
    """Text if the model's arguments were not valid JSON."""
    ran: bool = False
    """False if the call was invalid, blocked or rejected, or still awaits approval."""
    result: str | None = None
    """What the model was told of it, or None if it has not ended."""
    is_error: bool = False

    def is_to(self, tool: str) -> bool:
        return self.tool in (tool, safe_name(tool))


@dataclass(frozen=True)
class Trial:
    """A case and what the team did with it. Every evaluator is called with one."""

    case: Case
    results: Sequence[Result[Any]]
    """One run, or one for each message of a simulated user."""

    @property
    def result(self) -> Result[Any]:
        """The result of the last run."""
        return self.results[-1]

    @property
    def output(self) -> Any:
        """The last run's output, or None if it did not complete."""
        return self.result.output if self.result.status == "completed" else None

    @property
    def text(self) -> str:
        """The `output` as text."""
        return to_text(self.output)

    @cached_property
    def events(self) -> list[Event]:
        """The events of all its runs, in order."""
        return [event for result in self.results for event in result._events]

    @cached_property
    def exchanges(self) -> list[Message]:
        """The conversation as its user saw it: each task, and each answer."""
        messages = []
        for result in self.results:
            messages.append(Message("user", getattr(result._events[0], "task").text))  # noqa: B009
            if result.status == "completed":
                messages.append(Message("assistant", to_text(result.output), result.last_agent))
        return messages

    @cached_property
    def calls(self) -> list[Call]:
        """Every member's tool calls in order, without handoffs."""
        return [step for step in self._steps if isinstance(step, Call)]

    @cached_property
    def trajectory(self) -> list[str]:
        """The names of the members that took turns and of the tools that they called, in order."""
        return [step.tool if isinstance(step, Call) else step for step in self._steps]

    @cached_property
    def sources(self) -> list[Source]:
        """The sources that the case gives, and those that retrievers and web searches found."""
        given = [Source(f"source#{number}", text) for number, text in enumerate(self.case.sources, 1)]
        return list(dict.fromkeys([*given, *sources_in(self.events)]))

    def notes(self, topic: str) -> list[Any]:
        """The values of the runs' `Noted` events on this topic, such as "plan" or "observer" for a captain."""
        return [event.value for event in self.events if isinstance(event, Noted) and event.topic == topic]

    @cached_property
    def _steps(self) -> list[Call | str]:
        steps: dict[tuple[str, StepPath, str], Call | str] = {}
        asked = {event.question.tool or "" for event in self.events if isinstance(event, QuestionAsked)}
        own_names = {safe_name(name): name for name in asked if name}
        for event in self.events:
            if isinstance(event, TurnStarted) or event.seq == 1:
                steps[event.run_id, StepPath.parse(event.path), ""] = event.agent
            elif isinstance(event, ModelFinished):
                for call in event.message.calls:
                    steps[_key(event, call.id)] = Call(event.agent, own_names.get(call.name, call.name), call.arguments)
            elif isinstance(event, ToolStarted):
                steps[_key(event, event.call_id)] = Call(event.agent, event.tool, event.arguments, ran=True)
            elif isinstance(event, ToolFinished):
                known = steps.get(key := _key(event, event.message.call_id))
                call_so_far = known if isinstance(known, Call) else Call(event.agent, event.tool, {})
                steps[key] = replace(call_so_far, tool=event.tool, result=event.result, is_error=event.is_error)
        return [step for step in steps.values() if not _is_handoff(step, asked)]


def _key(event: Event, call_id: str) -> tuple[str, StepPath, str]:
    """Identifies a tool call. Providers may reuse an id in a later reply, so the path of the reply is part of it."""
    path = StepPath.parse(event.path)
    if isinstance(event, ModelFinished):  # One that middleware made is a step further down.
        return event.run_id, path.without_suffix("model", ANY_TURN).without_suffix("model"), call_id
    return event.run_id, path.without_suffix("tool", ANY_TURN), call_id


def _is_handoff(step: Call | str, asked: set[str]) -> bool:
    """Whether a call is a handoff. A tool may be named transfer_to_…, but a handoff never runs or needs approval."""
    if isinstance(step, str) or step.ran or step.result is not None:
        return False
    return step.tool.startswith("transfer_to_") and step.tool not in asked
