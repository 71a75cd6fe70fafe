"""Registered reply functions, and whom they answer."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from covey.classic._messaging import Agent
from covey.classic._records import Said
from covey.runtime._errors import DefinitionError

Outcome: TypeAlias = tuple[bool, Said | None]
"""Whether a reply function has the last word, and its reply. A final None ends the chat."""

PASS: Outcome = (False, None)
END: Outcome = (True, None)


@dataclass
class ReplyFunction:
    trigger: Any
    function: Callable[..., Any]
    initial_config: Any = None
    reset_config: Callable[[Any], Any] | None = None
    only_in_async_chats: bool = False
    places: int = 1
    """How many positions it counts as. In AutoGen, most built-in functions have an async twin before them."""
    config: Any = field(init=False)

    def __post_init__(self) -> None:
        for trigger in self.trigger if isinstance(self.trigger, list) else [self.trigger]:
            if not (trigger is None or isinstance(trigger, str | Agent) or callable(trigger)):
                raise DefinitionError(f"A trigger is an agent, a name, a class, a function or a list, not {trigger!r}.")
        self.config = copy.copy(self.initial_config)

    def answers(self, sender: Agent | None) -> bool:
        triggers = self.trigger if isinstance(self.trigger, list) else [self.trigger]
        return any(_matches(trigger, sender) for trigger in triggers)

    def reset(self) -> None:
        if self.reset_config:
            self.reset_config(self.config)
        else:
            self.config = copy.copy(self.initial_config)


def _matches(trigger: Any, sender: Agent | None) -> bool:
    if isinstance(trigger, str):
        return sender is not None and sender.name == trigger
    if isinstance(trigger, type):
        return isinstance(sender, trigger)
    if trigger is None or isinstance(trigger, Agent):
        return trigger is sender
    return bool(trigger(sender))
