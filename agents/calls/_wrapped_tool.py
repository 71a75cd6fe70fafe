"""A tool call that middleware wraps. All of it is inside the call's one step."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from covey.agents.calls._middleware import Middleware
from covey.agents.calls._tool_run import metered
from covey.agents.core._messages import ToolCall
from covey.agents.engine._context import Context
from covey.agents.engine._handoff import Handoff, transferred
from covey.agents.tools._tool import Tool
from covey.runtime._errors import DefinitionError


class WrappedTool:
    """`arguments` are what guards and people have allowed, and `bound` is the same as keyword arguments."""

    def __init__(
        self,
        ctx: Context[Any],
        tool: Tool,
        arguments: dict[str, Any],
        bound: dict[str, Any],
        layers: Sequence[Middleware],
    ) -> None:
        self._ctx, self._tool, self._arguments, self._bound, self._layers = ctx, tool, arguments, bound, layers
        self._has_run = False
        self._handoff: Handoff | None = None

    async def run(self, call_id: str) -> Any:
        """Middleware sees only the result of a handoff, so that it cannot lose one by turning it into text."""
        value = await self._through(0, ToolCall(self._tool.name, deepcopy(self._arguments), call_id))
        return replace(self._handoff, result=value) if self._handoff and not isinstance(value, Handoff) else value

    async def _through(self, depth: int, call: ToolCall) -> Any:
        ctx, tool = self._ctx, self._tool
        if not isinstance(call, ToolCall) or call.name != tool.name:
            raise DefinitionError(f'In wrap_tool, proceed takes a ToolCall of "{tool.name}", not {call!r:.80}.')
        if depth < len(self._layers):
            return await self._layers[depth].wrap_tool(ctx, call, partial(self._through, depth + 1))
        if self._has_run or not ctx._calls.is_open:
            raise DefinitionError(
                f'Middleware may run "{tool.name}" once, while its call lasts. Use tool(retries=...).'
            )
        bound, self._has_run = self._bind(call), True
        value = await metered(ctx, tool.invoke(ctx, bound))
        if isinstance(value, Handoff):
            self._handoff, value = value, transferred(value.to) if value.result is None else value.result
        return value

    def _bind(self, call: ToolCall) -> dict[str, Any]:
        tool, guards = self._tool, self._ctx._turn.member.guards
        if call.arguments == self._arguments:
            return self._bound
        if tool.approval or (guards and (guards.tool or guards.approve_after_untrusted)):
            raise DefinitionError(
                f'Middleware changed the arguments of "{tool.name}" after its approval or guards had judged them. '
                "Make the change in a tool guard, which comes first."
            )
        return tool.bind(call.arguments)
