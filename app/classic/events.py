"""The events of a chat, as in `autogen.events`."""

from covey.classic._events import (
    BaseEvent,
    ExecutedFunctionEvent,
    ExecuteFunctionEvent,
    FunctionCallEvent,
    FunctionResponseEvent,
    GroupChatRunChatEvent,
    InputRequestEvent,
    RunCompletionEvent,
    TerminationEvent,
    TextEvent,
    ToolCallEvent,
    ToolResponseEvent,
    resolve_print_callable,
    wrap_event,
)
from covey.classic._paths import as_package

__all__ = [
    "BaseEvent",
    "ExecuteFunctionEvent",
    "ExecutedFunctionEvent",
    "FunctionCallEvent",
    "FunctionResponseEvent",
    "GroupChatRunChatEvent",
    "InputRequestEvent",
    "RunCompletionEvent",
    "TerminationEvent",
    "TextEvent",
    "ToolCallEvent",
    "ToolResponseEvent",
    "resolve_print_callable",
    "wrap_event",
]
__path__, __getattr__ = as_package(__name__)
