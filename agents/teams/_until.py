"""Conditions that end a group chat."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from covey.agents.engine._context import Context
from covey.agents.engine._turn import Turn
from covey.agents.teams._team import decide_by
from covey.runtime._errors import DefinitionError


class Until:
    """A condition that ends a `GroupChat`. It holds when any of its `conditions` does.

    Each is a phrase in the latest answer, a number of turns taken, or a function of the `Context`. Combine several with
    `&` and `|`.
    """

    def __init__(self, *conditions: Condition) -> None:
        for condition in conditions or (None,):
            valid = (
                isinstance(condition, str | Until) or (type(condition) is int and condition > 0) or callable(condition)
            )
            if not valid or not condition:
                raise DefinitionError(
                    f"until takes a phrase, a number of turns or a function of the context, not {condition!r}."
                )
        self.conditions, self.needs_all = conditions, False

    def __or__(self, other: Condition) -> Until:
        """A condition that holds when either this or `other` does."""
        return Until(self, other)

    def __and__(self, other: Condition) -> Until:
        """A condition that holds when both this and `other` do."""
        both = Until(self, other)
        both.needs_all = True
        return both

    __ror__, __rand__ = __or__, __and__

    async def holds(self, turn: Turn, key: str, turns: int, answer: str) -> bool:
        for index, condition in enumerate(self.conditions):
            if isinstance(condition, str):
                met = condition in answer
            elif isinstance(condition, int):
                met = turns >= condition
            elif isinstance(condition, Until):
                met = await condition.holds(turn, f"{key}/{index}", turns, answer)
            else:
                met = await decide_by(turn, f"{key}/{index}", condition, read=bool)
            if met != self.needs_all:
                return met
        return self.needs_all


Condition = str | int | Callable[[Context[Any]], Any] | Until


def as_until(until: Condition | Sequence[Condition] | None) -> Until | None:
    if until is None or isinstance(until, Until):
        return until
    return Until(*until) if isinstance(until, Sequence) and not isinstance(until, str) else Until(until)
