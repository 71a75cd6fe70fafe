"""The interface by which an agent is extended."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from covey.agents.core._messages import Message, ToolCall
from covey.agents.engine._context import Context
from covey.agents.models._model import Schema
from covey.agents.models._pool import ModelSpec
from covey.agents.tools._tool import Toolset


@dataclass(slots=True)
class ModelCall:
    """What an agent is about to ask of a model. Make a changed one with `dataclasses.replace`."""

    model: ModelSpec | None
    instructions: str
    messages: Sequence[Message]
    tools: Sequence[Schema]
    max_tokens: int | None
    settings: Mapping[str, Any]


class Middleware(Toolset):
    """Extends an agent. A subclass overrides the methods that it needs, those of `Toolset` included.

    What comes of each is recorded, so a resumed run does not use it again for a call that has finished. One instance
    serves all the agent's runs, on any node, so it should keep a run's state in the context and not in itself.
    """

    async def instructions(self, ctx: Context[Any]) -> str:
        """A paragraph to add to the agent's own instructions."""
        return ""

    async def before_model(self, ctx: Context[Any], call: ModelCall) -> ModelCall:
        """The call to make in place of `call`. The run's own transcript stays as it is."""
        return call

    async def wrap_model(
        self, ctx: Context[Any], call: ModelCall, proceed: Callable[[ModelCall], Awaitable[Message]]
    ) -> Message:
        """The reply that the agent acts on. Each use of `proceed` is a model call of its own, under the run's budget.

        No text is streamed until this has returned.
        """
        return await proceed(call)

    async def wrap_tool(self, ctx: Context[Any], call: ToolCall, proceed: Callable[[ToolCall], Awaitable[Any]]) -> Any:
        """The result of a call that the model has made, and that guards and people have allowed.

        `proceed` runs the tool, at most once, and returns its whole value or raises its error.
        """
        return await proceed(call)
