"""Agents that know what budget they have left, and finish before it runs out."""

from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

from covey.agents.calls._middleware import Middleware, ModelCall
from covey.agents.core._budget import Budget
from covey.agents.core._durations import Duration, seconds_of
from covey.agents.core._messages import Message, ToolCall
from covey.agents.engine._context import Context
from covey.agents.middleware._shortening import fitted, size_of

Left = Mapping[str, int | Decimal]

_UNITS = {
    "usd": "${:.4f}",
    "tokens": "{:,} tokens",
    "model_calls": "{:,} model calls",
    "tool_calls": "{:,} tool calls",
    "seconds": "{:,} seconds",
}
_USUAL_REPLY = 1024
"""The tokens that are kept for a reply, if the agent has no `max_tokens`."""
_LEAST_HISTORY = 2000
_WRAP_UP = (
    "Your budget is nearly used up, so you can use no more tools. "
    "Answer now with what you have, and say what is left undone."
)


class BudgetNotice(Middleware):
    """Tells the model what is left of its budget, at the end of each tool's result.

    Earlier messages never change, so prompt caches go on hitting.
    """

    _depth = -2  # The notice is for the model, and not for the file that a workspace saves.

    async def instructions(self, ctx: Context[Any]) -> str:
        return "Tool results end with what is left of your budget. Plan your work so that you answer before it is gone."

    async def after_tool(self, ctx: Context[Any], call: ToolCall, text: str) -> str:
        left = await ctx.budget_left()
        amounts = [form.format(left[name]) for name, form in _UNITS.items() if name in left]
        return f"{text}\n[Budget left: {', '.join(amounts) or 'no limit'}]"

    def __repr__(self) -> str:
        return "BudgetNotice()"


class WrapUp(Middleware):
    """Keeps back the cost of one model call, and uses it to ask for an answer before the budget runs out.

    That call has `prompt` as its last message, and no tools. It also comes when less than `seconds` are left.
    """

    def __init__(self, *, prompt: str = _WRAP_UP, seconds: Duration = 30) -> None:
        self._prompt, self._seconds = Message("user", prompt), seconds_of(seconds, "WrapUp's seconds")

    async def before_model(self, ctx: Context[Any], call: ModelCall) -> ModelCall:
        left = await ctx.budget_left()
        now, last = reserve_for(ctx, call), reserve_for(ctx, replace(call, tools=()))
        spare = {name: left[name] - now[name] - last[name] for name in now if name in left}
        has_time = left.get("seconds", self._seconds) >= self._seconds
        if has_time and left.get("tool_calls") != 0 and min(spare.values(), default=0) >= 0:
            spare |= {name: left[name] for name in ("tool_calls", "turns", "agents") if name in left}
            return replace(call, tool_budget=_tightened(call.tool_budget, spare))
        await ctx.emit("wrap_up")
        return self._last_call(ctx, call, left)

    def _last_call(self, ctx: Context[Any], call: ModelCall, left: Left) -> ModelCall:
        """If the history has grown by more than was kept back, it is shortened until the call can be paid for."""
        messages, kept = [*call.messages, self._prompt], ctx.task_messages
        last, room = replace(call, messages=messages, tools=(), tool_budget=Budget(tool_calls=0)), size_of(messages)
        while room > _LEAST_HISTORY and any(
            cost > left.get(name, cost) for name, cost in reserve_for(ctx, last).items()
        ):
            last = replace(last, messages=fitted(messages, room := room * 3 // 4, kept))
        return last

    def __repr__(self) -> str:
        return "WrapUp()"


def reserve_for(ctx: Context[Any], call: ModelCall) -> Left:
    """What to keep back for a call."""
    most = replace(call, max_tokens=call.max_tokens or _USUAL_REPLY).worst_case(ctx)
    return {"usd": most.usd, "tokens": most.tokens, "model_calls": 1}


def _tightened(budget: Budget | None, limits: Mapping[str, Any]) -> Budget:
    """`limits`, and also those of a `budget` that other middleware has set."""
    if budget is None or budget.name:
        return Budget(**limits, within=budget)
    given = {name: limit for name, limit in budget.given.items() if limit is not None}
    lowest = {name: min(limit, given.get(name, limit)) for name, limit in limits.items()}
    return Budget(**given | lowest, within=budget.within)
