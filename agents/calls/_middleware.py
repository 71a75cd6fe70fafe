"""The interface by which an agent is extended."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from covey.agents.calls._model_call import worst_case
from covey.agents.core._budget import Budget
from covey.agents.core._messages import Message, ToolCall
from covey.agents.core._transcript import as_transcript
from covey.agents.core._usage import Usage, usage_of
from covey.agents.engine._context import Context
from covey.agents.engine._participant import Participant
from covey.agents.models._model import Schema
from covey.agents.models._pool import ModelSpec
from covey.agents.tools._tool import Toolset


@dataclass(slots=True)
class ModelCall:
    """What an agent is about to ask of a model, as middleware sees it. Change one with `dataclasses.replace`."""

    model: ModelSpec | None
    """A model, its name, or several to try in order. A run's `models=` still replaces it."""
    instructions: str
    """The agent's own, followed by the paragraphs of its middleware."""
    messages: Sequence[Message]
    """What the agent's `history` has left of the conversation. Changing it does not change the run's transcript."""
    tools: Sequence[Schema]
    """The tools and handoffs on offer. Taking one out hides it, but does not forbid a call of it."""
    max_tokens: int | None
    """The cap on the reply, or None for the model's default."""
    settings: Mapping[str, Any]
    """Fields that go to the provider as they are."""
    tool_budget: Budget | None = None
    """Limits the reply's tool calls together. One that does not fit gets an error, and the run goes on."""
    _output: Schema | None = field(default=None, repr=False)

    def worst_case(self, ctx: Context[Any]) -> Usage:
        """What one attempt at this call would reserve in the budget, on the dearest of its models."""
        prompt = as_transcript(self.messages).instructed(self.instructions)
        most = worst_case(
            ctx._turn, self.model, prompt, self.tools, self.max_tokens, self.settings, output=self._output
        )
        return usage_of(most)


class Middleware(Toolset):
    """Extends an agent: it can change the agent's model calls and tool calls, and add tools and instructions.

    A subclass overrides the methods that it needs, those of `Toolset` included. Their results are recorded, so a
    resumed run does not use them again for a call that has finished. One instance serves all the agent's runs, on any
    node, so it should keep a run's state in `ctx.files` and not in itself.
    """

    members: Sequence[Participant[Any]] = ()
    """The agents and teams that it gives work to. They are checked before a run, and may work in `ctx.background`."""
    _model_specs: Sequence[ModelSpec] = ()
    """The models that it calls itself, which are checked before a run."""
    _is_workspace = False
    _depth = 0
    """Lower for those of Covey's own that must be outside the user's, in whatever order they are listed."""

    async def instructions(self, ctx: Context[Any]) -> str:
        """A paragraph to add to the agent's own instructions."""
        return ""

    async def before_model(self, ctx: Context[Any], call: ModelCall) -> ModelCall:
        """Return the model call to make in place of `call`. The run's own transcript stays as it is."""
        return call

    async def wrap_model(
        self, ctx: Context[Any], call: ModelCall, proceed: Callable[[ModelCall], Awaitable[Message]]
    ) -> Message:
        """Return the reply that the agent acts on. `await proceed(call)` makes a model call and returns its message.

        It may be used several times or not at all, each time under the run's budget. No text is streamed until this
        method has returned.
        """
        return await proceed(call)

    async def wrap_tool(self, ctx: Context[Any], call: ToolCall, proceed: Callable[[ToolCall], Awaitable[Any]]) -> Any:
        """The result of a call that the model has made, and that guards and people have allowed.

        `proceed` runs the tool, at most once, and returns its whole value or raises its error.
        """
        return await proceed(call)

    async def after_tool(self, ctx: Context[Any], call: ToolCall, text: str) -> str:
        """Return what the model reads of a call's result. `text` is the whole result. Errors do not come here."""
        return text
