"""The tools and handoffs of one agent, and running the calls in a reply."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from covey.agents.calls._middleware import Middleware
from covey.agents.calls._tool_call import call_tool, within_tool_budget
from covey.agents.core._budget import Budget
from covey.agents.core._events import ToolFinished
from covey.agents.core._messages import Message, ToolCall
from covey.agents.engine._concurrency import gather, raise_first
from covey.agents.engine._context import Context
from covey.agents.engine._handoff import Handoff, transfer_names, transfer_tool, transferred
from covey.agents.engine._turn import Turn
from covey.agents.models._model import Schema
from covey.agents.tools._tool import Tool, Toolset, as_tool
from covey.runtime._errors import DefinitionError


class Toolbox:
    """Finds a tool by its original name or by the one in its schema."""

    def __init__(
        self, agent: str, tools: Sequence[Tool], handoffs: Sequence[str], layers: Sequence[Middleware] = ()
    ) -> None:
        self._layers = layers
        self._agent, self._tools, self._handoffs = agent, tools, tuple(dict.fromkeys(handoffs))
        self._schemas = tuple(tool.schema for tool in tools)
        self._transfers = {name: to for to in handoffs for name in transfer_names(to)}
        self._transfer_names = [transfer_tool(to, "").name for to in self._handoffs]
        self._by_name: dict[str, Tool] = {}
        for tool in tools:
            if tool.name in self._by_name or tool.name in self._transfers:
                raise DefinitionError(
                    f'Agent "{agent}" has two tools named "{tool.name}". Rename one with tool(function, name="...").'
                )
            self._by_name[tool.name] = self._by_name[tool.schema.name] = tool

    async def joined_by(self, toolsets: Sequence[Toolset], ctx: Context[Any] | None = None) -> "Toolbox":
        """With their tools for a turn or, given a context, for one model call."""
        found: list[Tool] = []
        sources = dict.fromkeys([*self._by_name, *self._transfers], "its own tools")
        for toolset in toolsets:
            for tool in map(as_tool, await (toolset.tools() if ctx is None else toolset.tools_for(ctx))):
                if tool.name in sources:
                    raise DefinitionError(
                        f'Agent "{self._agent}" has two tools named "{tool.name}", from {sources[tool.name]} and from '
                        f'{toolset!r}. Rename one. An MCPServer takes prefix="..." for that, or include=[...] to '
                        "leave a tool out."
                    )
                sources[tool.name] = repr(toolset)
                found.append(tool)
        return Toolbox(self._agent, [*self._tools, *found], self._handoffs, self._layers)

    def schemas(self, targets: Mapping[str, str]) -> tuple[Schema, ...]:
        if not self._handoffs:
            return self._schemas
        return (*self._schemas, *[transfer_tool(to, targets.get(to, "")) for to in self._handoffs])

    async def answer(
        self, turn: Turn, step: int, reply: Message, budget: Budget | None
    ) -> Handoff | ToolFinished | None:
        """Run the calls of `reply` concurrently, within `budget`, and add it and their results to the turn.

        Returns its first handoff, or else the first result of a `final` tool, if it has either.
        """
        transfers = self._transfers
        if len(reply.calls) > 1 and (surplus := [call for call in reply.calls if call.name in transfers][1:]):
            # Only the first can happen. An error for each of the rest would teach the model that handoffs fail.
            reply = replace(reply, calls=tuple(call for call in reply.calls if call not in surplus))
        turn.say(reply)
        work = {f"{step}/tool/{at}": call for at, call in enumerate(reply.calls) if call.name not in transfers}
        finished = await self._run(turn, step, work, budget) if work else {}
        to = None
        for call in reply.calls:
            to = to or (finished[call.id].handoff if call.id in finished else transfers[call.name])
        for call in reply.calls:
            done = finished.get(call.id)
            turn.say(done.message if done else Message("tool", transferred(str(to)), call.name, call_id=call.id))
        return Handoff(to) if to else next((done for done in finished.values() if done.is_final), None)

    async def _run(
        self, turn: Turn, step: int, work: dict[str, ToolCall], budget: Budget | None
    ) -> dict[str, ToolFinished]:
        """Return the results by call id. On an error, add the finished ones to the turn."""
        paying = turn.limited(f"{step}/tool", budget) if budget else turn
        jobs = [
            call_tool(paying, key, call, self._by_name, self._transfer_names, self._layers)
            for key, call in work.items()
        ]
        if budget:
            jobs = [within_tool_budget(turn, *item, job) for item, job in zip(work.items(), jobs, strict=True)]
        try:
            if len(jobs) == 1:
                done = await jobs[0]
                return {done.message.call_id: done}
            raise_first((await gather(jobs)).values())
        except BaseException:
            turn.say(*(done.message for done in _finished(turn, work).values()))
            raise
        return _finished(turn, work)


def _finished(turn: Turn, work: dict[str, ToolCall]) -> dict[str, ToolFinished]:
    outcomes = {call.id: turn.recorded(key, ToolFinished) for key, call in work.items()}
    return {call_id: outcome for call_id, outcome in outcomes.items() if outcome}
