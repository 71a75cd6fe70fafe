"""What a classic chat reports as it goes."""

import re
from collections.abc import Callable
from typing import Any, ClassVar
from uuid import UUID, uuid4

from pydantic import BaseModel, Field

from covey.agents.members._human import printable
from covey.classic._records import Record, as_object

Printer = Callable[..., Any]


class BaseEvent(BaseModel):
    """The fields of an event. Subclass it under `@wrap_event` to send events of your own."""

    uuid: UUID = Field(default_factory=uuid4)

    def print(self, f: Printer | None = None) -> None:
        if text := self._text():
            resolve_print_callable(f)(printable(text), flush=True)

    def _text(self) -> str:
        return ""


class WrappedEvent:
    """An event as a program receives it: `type` names its kind, and `content` has its fields."""

    type: ClassVar[str]
    _fields: ClassVar[Callable[..., BaseEvent]]

    def __init__(self, **fields: Any) -> None:
        self.content: Any = self.__class__._fields(**fields)

    def print(self, f: Printer | None = None) -> None:
        self.content.print(f)

    def __repr__(self) -> str:
        return repr(self.content)


def wrap_event(event_cls: type[BaseEvent]) -> type[WrappedEvent]:
    """Make an event of a class of fields. The `type` of an `OrderPlacedEvent` is "order_placed"."""
    kind = re.sub(r"(?<!^)(?=[A-Z])", "_", event_cls.__name__.removesuffix("Event")).lower()
    namespace = {"type": kind, "_fields": event_cls, "__module__": event_cls.__module__, "__doc__": event_cls.__doc__}
    return type(event_cls.__name__, (WrappedEvent,), namespace)


def resolve_print_callable(f: Printer | None = None) -> Printer:
    return f or print


class _MessageEvent(BaseEvent):
    sender: str
    recipient: str
    content: Any = None

    def _text(self) -> str:
        return "\n".join([f"{self.sender} (to {self.recipient}):", "", *self._lines(), "", "-" * 80])

    def _lines(self) -> list[str]:
        return [] if self.content is None else [str(self.content)]


@wrap_event
class TextEvent(_MessageEvent):
    """A message with nothing but its `content`."""


@wrap_event
class ToolCallEvent(_MessageEvent):
    tool_calls: list[Any]

    def _lines(self) -> list[str]:
        calls = [f"Suggests {call.id}: {call.function.name}({call.function.arguments})" for call in self.tool_calls]
        return [*_MessageEvent._lines(self), *calls]


@wrap_event
class ToolResponseEvent(_MessageEvent):
    tool_responses: list[Any]

    def _lines(self) -> list[str]:
        return [f"Result of {answer.tool_call_id}: {answer.content}" for answer in self.tool_responses]


@wrap_event
class FunctionCallEvent(_MessageEvent):
    function_call: Any

    def _lines(self) -> list[str]:
        return [*_MessageEvent._lines(self), f"Suggests: {self.function_call.name}({self.function_call.arguments})"]


@wrap_event
class FunctionResponseEvent(_MessageEvent):
    name: str | None

    def _lines(self) -> list[str]:
        return [f"Result of {self.name}: {self.content}"]


@wrap_event
class ExecuteFunctionEvent(BaseEvent):
    """A function is about to run."""

    func_name: str
    call_id: str | None
    arguments: Any
    recipient: str


@wrap_event
class ExecutedFunctionEvent(BaseEvent):
    func_name: str
    call_id: str | None
    arguments: Any
    recipient: str
    content: str
    is_exec_success: bool


@wrap_event
class GroupChatRunChatEvent(BaseEvent):
    """The next speaker has been chosen."""

    speaker: str


@wrap_event
class TerminationEvent(BaseEvent):
    termination_reason: str


@wrap_event
class InputRequestEvent(BaseEvent):
    """The chat waits until `respond` is called with a person's answer."""

    prompt: str
    password: bool = False
    respond: Callable[[str], Any]


@wrap_event
class PrintEvent(BaseEvent):
    text: str

    def _text(self) -> str:
        return self.text


@wrap_event
class RunCompletionEvent(BaseEvent):
    summary: Any
    history: list[Any]
    cost: dict[str, Any]
    last_speaker: str | None
    context_variables: Any = None


def message_event(record: Record, sender: str, recipient: str) -> Any:
    common: dict[str, Any] = {"sender": sender, "recipient": recipient, "content": record.get("content")}

    def function(call: Record) -> Record:
        return {"arguments": "", **call}

    if record.get("role") == "function":
        return FunctionResponseEvent(**common, name=record.get("name"))
    if answers := record.get("tool_responses"):
        answers = [{"tool_call_id": None, "content": None, **answer} for answer in answers]
        return ToolResponseEvent(**common, tool_responses=as_object(answers))
    if calls := record.get("tool_calls"):
        calls = [{"id": None, **call, "function": function(call["function"])} for call in calls]
        return ToolCallEvent(**common, tool_calls=as_object(calls))
    if call := record.get("function_call"):
        return FunctionCallEvent(**common, function_call=as_object(function(call)))
    return TextEvent(**common)
