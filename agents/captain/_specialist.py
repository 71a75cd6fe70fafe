"""The agent that a role becomes for one step."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import TYPE_CHECKING, Any

from covey.agents.captain._earlier_calls import EarlierCall, NoRepeats
from covey.agents.captain._observer import call_guard
from covey.agents.captain._plan import Role, Step
from covey.agents.core._errors import OutputError
from covey.agents.core._messages import Message
from covey.agents.engine._guards import Guards
from covey.agents.engine._handoff import Handoff
from covey.agents.engine._turn import Turn
from covey.agents.members._agent import Agent
from covey.agents.models._model import ModelError
from covey.agents.models._pool import ModelSpec
from covey.agents.tools._tool import Tool

if TYPE_CHECKING:
    from covey.agents.captain._captain import Captain

_CONDUCT = 'Do only your step, and answer with its result. If it cannot be done, answer "FAILED: " and the reason.'
_CONDUCT_WITH_CALLS = (
    "Do only your step, by making function calls. Then give its result in plain words, and nothing about what comes "
    'next. If a function breaks, answer "FAILED: " and the reason. A call that is blocked or rejected is no failure: '
    'answer "Not done: " and the reason, and do not try another way.'
)
_GAVE_UP = re.compile(r"[\s*]*(FAILED\b|\Z)")


def gave_up(answer: str) -> bool:
    """Whether an answer is empty, or says that its step failed."""
    return bool(_GAVE_UP.match(answer))


class Specialist(Agent[str]):
    """Carries out one step, with only that step's tools. It retries within its turn, so no tool call is repeated.

    `earlier` has the calls of the attempts at this step that came before its turn.
    """

    def __init__(
        self,
        captain: "Captain",
        role: Role,
        step: Step,
        model: ModelSpec | None,
        tools: list[Tool],
        retries: int,
        earlier: Sequence[EarlierCall],
    ) -> None:
        # A plan that was given, edited or rewritten may have altered a pinned role, so use the original.
        role = next((pinned for pinned in captain.roles if pinned.name == role.name), role)
        # The captain calls no tool itself, so its guards on tools are meant for its specialists.
        guards = replace(captain.guards, input=(), output=()) if captain.guards else Guards()
        if captain.observer and captain.observer.calls:
            guards = replace(guards, tool=[*guards.tool, call_guard(captain.observer, step.id)])
        conduct = _CONDUCT_WITH_CALLS if step.tools else _CONDUCT
        instructions = "\n\n".join(filter(None, [f"Your role is {role.summary}", role.instructions, conduct]))
        with_effects = [each.name for each in tools if not each.idempotent]
        super().__init__(
            role.name,
            model=model,
            instructions=instructions,
            tools=tools,
            guards=guards,
            max_tokens=captain.max_tokens,
            middleware=[NoRepeats(earlier, with_effects)] if earlier else [],
        )
        self._retries = retries

    async def act(self, turn: Turn) -> Any:
        for attempt in count():
            answer = await self._answer(turn)
            if isinstance(answer, Handoff) or not gave_up(answer):
                return answer
            if attempt == self._retries:
                raise OutputError(answer or "The answer was empty.")
            turn.say(Message("user", "Try once more, in another way if there is one."))
            await turn.again("retry")

    async def _answer(self, turn: Turn) -> Any:
        start = turn.history
        for _ in range(self._retries):
            try:
                return await super().act(turn)
            except ModelError:
                turn.history = start  # the same keys again: what finished is replayed, and only the failed call is made
        return await super().act(turn)
