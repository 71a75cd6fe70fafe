"""The arguments of a run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, TypedDict

from typing_extensions import TypeVar

from covey.agents.core._budget import Budget
from covey.agents.core._messages import Message
from covey.agents.core._questions import Question
from covey.agents.engine._context import calling_tool
from covey.agents.models._pool import ModelSpec
from covey.agents.runs._definition import Definition
from covey.runtime._errors import DefinitionError, did_you_mean
from covey.runtime._names import LONGEST_ID
from covey.runtime._runtime import Runtime

if TYPE_CHECKING:
    from _typeshed import DataclassInstance
    from pydantic import BaseModel


_MOST_HOPS = 1_000_000
IfBusy = Literal["queue", "reject", "cancel"]
WhileWaiting = Literal["hold", "continue"]
Given = TypeVar("Given", bound="BaseModel | DataclassInstance", default=Any)
"""The class of the context that a run is given. A dict leaves it `Any`, since it may be converted to a class."""


class RunOptions(TypedDict, Generic[Given], total=False):
    runtime: Runtime | None
    """Without one, the run has a temporary one, and cannot be resumed."""
    budget: Budget | None
    """The limits of the whole run, for all its members together. Without one, the defaults of `Budget` apply."""
    context: Given | Mapping[Any, Any] | None
    """The first value of the shared context. It is copied."""
    deps: Any
    """Anything that tools need. It is never stored or sent."""
    scope: str
    """The tenant: a namespace for run ids, conversations and memory."""
    run_id: str | None
    """Makes the call safe to repeat: the same id finds the same run, or with another task raises `RunConflict`."""
    conversation: str | None
    """The id of a stored conversation, which this run continues or begins. It needs a `runtime`."""
    if_busy: IfBusy
    """What to do if the conversation has an active run. With "queue", the default, this run waits its turn.

    "reject" raises `ConversationBusy`, and "cancel" cancels the runs ahead of it.
    """
    while_waiting: WhileWaiting
    """With "continue", the conversation takes its next message while this run waits, and does not hold it back."""
    max_hops: int
    """How many times in a row one agent may wake another, in the chain that this run begins. The default is 10."""
    labels: Mapping[str, str] | None
    """Names and values to find the run by, and to erase it by. Its children have them too."""
    history: Sequence[Message | Mapping[str, Any]]
    """Earlier messages, which come before the task.

    A dict needs a "role" of "system", "user" or "assistant", and text as its "content". It cannot have tool calls or
    be a tool's result, so give those as `Message`s.
    """
    models: Mapping[str, ModelSpec] | None
    """Replacements by agent name, or for all under "*"."""
    on_question: Callable[[Question], Any] | None
    """Answers questions as they come up. If it returns None, the run waits."""


@dataclass(frozen=True, slots=True)
class RunConfig:
    """What a node needs to drive a run and no journal holds."""

    member: Definition[Any]
    deps: Any
    models: Mapping[str, ModelSpec] | None
    on_question: Callable[[Question], Any] | None = None


def check_options(options: RunOptions) -> None:
    for name, value in options.items():
        if name not in RunOptions.__optional_keys__:
            raise TypeError(f'A run has no argument "{name}".{did_you_mean(name, RunOptions.__optional_keys__)}')
        if name in ("run_id", "conversation", "scope") and (value is not None or name == "scope"):
            if not isinstance(value, str) or len(value) > LONGEST_ID or not (value or name == "scope"):
                raise DefinitionError(f"{name} is text of 1 to {LONGEST_ID} characters, not {value!r:.80}.")
        elif name == "budget" and not (value is None or isinstance(value, Budget)):
            raise DefinitionError(f"budget is a Budget, such as Budget(usd=0.50), not {value!r:.80}.")
        elif name == "if_busy" and value not in ("queue", "reject", "cancel"):
            raise DefinitionError(f'if_busy is "queue", "reject" or "cancel", not {value!r:.80}.')
        elif name == "while_waiting" and value not in ("hold", "continue"):
            raise DefinitionError(f'while_waiting is "hold" or "continue", not {value!r:.80}.')
        elif name == "max_hops" and not (type(value) is int and 0 <= value <= _MOST_HOPS):
            raise DefinitionError(f"max_hops is a whole number from 0 to {_MOST_HOPS:,}, not {value!r:.80}.")
    if options.get("conversation") is not None and options.get("runtime") is None:
        raise DefinitionError("A conversation is kept in a runtime's store. Pass runtime=... with conversation=...")
    budget = options.get("budget")
    if budget and (budget.name or budget.within) and options.get("runtime") is None and calling_tool.get() is None:
        raise DefinitionError("A named budget is kept in a runtime's store. Pass runtime=... with it.")
