"""The tool calls that earlier attempts at a step have made, which a later attempt must not make again."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from covey.agents.calls._middleware import Middleware
from covey.agents.core._events import ToolFinished, ToolStarted
from covey.agents.core._messages import ToolCall
from covey.agents.core._values import to_text
from covey.agents.engine._context import Context
from covey.agents.engine._turn import Turn


@dataclass(frozen=True, slots=True)
class EarlierCall:
    started: ToolStarted
    finished: ToolFinished | None

    def __str__(self) -> str:
        outcome = self.finished.result if self.finished else "It did not finish, and may have had its effect."
        return f"- {self.started.tool}({to_text(self.started.arguments)}): {outcome}"


async def calls_made(turn: Turn, branch: str, agent: str) -> list[EarlierCall]:
    """The calls that `agent` began in a `branch` of the captain's turn."""
    started = {event.path: event for event in await turn.events(ToolStarted, below=branch) if event.agent == agent}
    finished = {event.path: event for event in await turn.events(ToolFinished, below=branch)}
    return [EarlierCall(event, finished.get(path)) for path, event in started.items()]


class NoRepeats(Middleware):
    """Answers a call of one of `tools` with its earlier result, if it has already succeeded with the same arguments."""

    def __init__(self, earlier: Sequence[EarlierCall], tools: Collection[str]) -> None:
        self._earlier = [each for each in earlier if each.started.tool in tools]

    async def wrap_tool(self, ctx: Context[Any], call: ToolCall, proceed: Callable[[ToolCall], Awaitable[Any]]) -> Any:
        for each in self._earlier:
            is_same = (each.started.tool, each.started.arguments) == (call.name, call.arguments)
            if is_same and each.finished and not each.finished.is_error:
                return f"[This call had been made already, and was not made again.]\n{each.finished.result}"
        return await proceed(call)
