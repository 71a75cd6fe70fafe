"""Letting a model start other agents, and go on with its own work while they do theirs."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from covey.agents.calls._middleware import Middleware
from covey.agents.core._budget import Budget
from covey.agents.core._errors import ToolError
from covey.agents.engine._background import BackgroundTask
from covey.agents.engine._context import Context
from covey.agents.members._member import Member
from covey.agents.tools._tool import Tool, tool
from covey.runtime._errors import DefinitionError, did_you_mean

MOST_AT_ONCE = 1000


class BackgroundAgents(Middleware):
    """Tools to start tasks on `members`, and to check, steer, cancel and collect them.

    The tasks are part of the run and spend its budget, each within `budget` if that is given. At most `limit` are
    open at once. Those that are left when the agent answers or hands off are cancelled.
    """

    def __init__(self, members: Sequence[Member[Any]], *, budget: Budget | None = None, limit: int = 8) -> None:
        if not (isinstance(members, Sequence) and members and all(isinstance(each, Member) for each in members)):
            raise DefinitionError(f"BackgroundAgents takes a list of agents or teams, not {members!r:.80}.")
        if type(limit) is not int or not 1 <= limit <= MOST_AT_ONCE:
            raise DefinitionError(f"BackgroundAgents has limit={limit!r}. Give a number from 1 to {MOST_AT_ONCE:,}.")
        if not (budget is None or isinstance(budget, Budget)):
            raise DefinitionError(f"budget is a Budget, such as Budget(usd=0.50), not {budget!r:.80}.")
        self.members, self._by_name = tuple(members), {member.name: member for member in members}
        if len(self._by_name) < len(members):
            raise DefinitionError("BackgroundAgents has two members of one name. Give each its own.")
        self._budget, self._limit = budget, limit
        functions = self._start_task, self._check_tasks, self._message_task, self._cancel_task, self._collect_tasks
        self._tools = [
            tool(each, name=each.__name__.removeprefix("_"), idempotent=True, timeout=None) for each in functions
        ]

    async def tools(self) -> Sequence[Tool]:
        return self._tools

    async def instructions(self, ctx: Context[Any]) -> str:
        listing = "".join(f"\n- {name}: {each.description}".rstrip(": ") for name, each in self._by_name.items())
        return (
            "With start_task you can have these agents work in the background, several at once. "
            f"Collect what you need from them before you answer, since your answer cancels them.{listing}"
        )

    async def _start_task(self, ctx: Context[Any], agent: str, task: str) -> str:
        """Have an agent start a task in the background. You get the task's number at once.

        Args:
            task: What to do, with all that is needed to do it. The agent does not see your conversation.
        """
        if (member := self._by_name.get(agent)) is None:
            names = list(self._by_name)
            raise ToolError(f"There is no such agent. The agents are: {', '.join(names)}.{did_you_mean(agent, names)}")
        try:
            member.read_task(task)
        except DefinitionError as error:
            raise ToolError(str(error)) from None
        number = await ctx.background.start(member, task, budget=self._budget, limit=self._limit)
        if number is None:
            raise ToolError(f"{self._limit} tasks are open, which is the most. Collect or cancel one first.")
        return f"Started task {number}."

    async def _check_tasks(self, ctx: Context[Any]) -> str:
        """See how your background tasks stand, without waiting."""
        return "\n".join(map(_heading, ctx.background.tasks)) or "No task has been started."

    async def _message_task(self, ctx: Context[Any], number: int, text: str) -> str:
        """Send a correction or more information to a background task that is under way."""
        with _told_to_the_model():
            is_open = await ctx.background.say(number, text)
        return "It will read that before its next step." if is_open else "It has ended. Start a new task instead."

    async def _cancel_task(self, ctx: Context[Any], number: int) -> str:
        """Stop a background task that you no longer need."""
        with _told_to_the_model():
            return _heading(await ctx.background.cancel(number))

    async def _collect_tasks(self, ctx: Context[Any], numbers: list[int], seconds: float | None = None) -> str:
        """Wait for background tasks to end, and get their results.

        Args:
            seconds: The longest to wait. By default, until they have all ended.
        """
        if not numbers or not 0 <= (seconds or 0) <= 86_400:
            raise ToolError("Give the number of at least one task, and from 0 to 86400 seconds.")
        with _told_to_the_model():
            tasks = await ctx.background.wait(list(dict.fromkeys(numbers)), timeout=seconds)
        return "\n\n".join(f"{_heading(each)}\n{each.text}".strip() for each in tasks)

    def __repr__(self) -> str:
        return f"BackgroundAgents({list(self._by_name)!r})"


def _heading(task: BackgroundTask) -> str:
    return f"Task {task.number} ({task.agent}): {task.status}."


@contextmanager
def _told_to_the_model() -> Iterator[None]:
    try:
        yield
    except LookupError as error:
        raise ToolError(str(error)) from None
