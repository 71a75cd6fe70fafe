"""Carrying out plans: each step starts as soon as the results that it needs are there."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING

from covey.agents.captain._assignment import Assignment
from covey.agents.captain._plan import Plan, Step, tools_of
from covey.agents.captain._staff import Staff
from covey.agents.captain._written import sandboxed
from covey.agents.core._events import ToolStarted
from covey.agents.core._messages import Message
from covey.agents.core._values import to_text
from covey.agents.engine._concurrency import gather, raise_first
from covey.agents.engine._turn import Turn
from covey.agents.tools._tool import Tool

if TYPE_CHECKING:
    from covey.agents.captain._captain import Captain

_SHOWN = 1_000
"""Characters of a result that the planner is shown."""


class Work:
    """Runs the plans for one request, and keeps their results, warnings and failures by step id."""

    def __init__(self, captain: Captain, turn: Turn, staff: Staff, request: Message, tools: Mapping[str, Tool]) -> None:
        self._captain, self._turn, self.staff, self.request, self._tools = captain, turn, staff, request, tools
        self.results: dict[str, str] = {}
        self.labels: dict[str, list[str]] = {}
        self.failures: dict[str, str] = {}
        """Why each failed step of the latest plan failed."""

    async def carry_out(self, plan: Plan, number: int) -> None:
        """Do every step that can be done. One that fails holds up only those that need it."""
        self.failures = {}
        ended = {step.id: asyncio.Event() for step in plan.steps if step.id not in self.results}

        async def when_ready(step: Step) -> None:
            try:
                for need in step.needs:
                    if need in ended:
                        await ended[need].wait()
                if all(need in self.results for need in step.needs):
                    await self._do(plan, step, number)
            finally:
                ended[step.id].set()

        raise_first((await gather([when_ready(step) for step in plan.steps if step.id in ended])).values())

    async def _do(self, plan: Plan, step: Step, number: int) -> None:
        captain = self._captain
        role = next(role for role in plan.roles if role.name == step.role)
        written = {each.name: sandboxed(each, captain.sandbox) for each in plan.new_tools if each.name in role.tools}
        tools = [written.get(name) or self._tools[name] for name in tools_of(step, role)]
        assignment = Assignment(captain, self._turn, self.staff, role, step, tools)
        outcome = await assignment.carry_out(self.request, {need: self.labelled(need) for need in step.needs}, number)
        if outcome.failure:
            self.failures[step.id] = outcome.failure
        else:
            self.results[step.id], self.labels[step.id] = outcome.text, list(outcome.labels)

    def labelled(self, id: str) -> str:
        return with_warnings(self.results[id], self.labels[id])

    def missing(self, plan: Plan) -> str:
        steps = (step for step in plan.steps if step.id not in self.results)
        return "\n".join(f"- {step.id}: {step.task} {self.failures.get(step.id, '')}".rstrip() for step in steps)

    async def report(self, plan: Plan) -> str:
        """A progress report for the planner. It lists the side effects of failed steps, so that none is repeated."""
        finished = [f"- {step.id}: {self.results[step.id]:.{_SHOWN}}" for step in plan.steps if step.id in self.results]
        made = [
            f"- {call.tool}({to_text(call.arguments):.{_SHOWN}})"
            for id in self.failures
            for call in await self._turn.events(ToolStarted, below=f"specialist_step/{id}")
            if not (call.tool in self._tools and self._tools[call.tool].idempotent)
        ]
        parts = {"Finished:": finished, "Not done:": [self.missing(plan)], "Calls that failed steps made:": made}
        return "\n\n".join("\n".join([title, *lines]) for title, lines in parts.items() if lines)


def with_warnings(text: str, labels: list[str]) -> str:
    return "\n".join([text, *(f"[Warning: {label}]" for label in dict.fromkeys(labels))])
