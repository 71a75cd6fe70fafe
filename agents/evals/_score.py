"""Evaluators, and what they return."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from covey.agents.core._events import ModelFinished
from covey.agents.engine._concurrency import resolved
from covey.agents.engine._context import Context
from covey.agents.evals._trial import Trial

_LONGEST_REASON = 2000


@dataclass(frozen=True, slots=True)
class Score:
    """An evaluator's verdict on one case: a `value` from 0 to 1, which passes at `threshold`, and a `reason`."""

    value: float
    reason: str = ""
    threshold: float = 1.0
    advisory: bool = False
    """If true, the score is reported, but fails no case and no comparison."""
    judge: str = ""
    """The models that the evaluator called. It is filled in for you."""

    def __post_init__(self) -> None:
        if not isinstance(self.value, int | float) or not 0 <= self.value <= 1:
            raise ValueError(f"A score is true, false or a number from 0 to 1, not {self.value!r:.80}.")
        object.__setattr__(self, "value", float(self.value))

    @property
    def passed(self) -> bool:
        """Whether the value reaches the threshold. An advisory score always passes."""
        return self.advisory or self.value >= self.threshold


Verdict = Score | bool | float | None
Evaluator = Callable[[Trial], Verdict | Mapping[str, Verdict] | Awaitable[Verdict | Mapping[str, Verdict]]]
"""Scores a trial under its own name, or returns several scores by name. None means that it does not apply."""


def name_of(evaluator: Evaluator) -> str:
    return str(getattr(getattr(evaluator, "func", evaluator), "__name__", type(evaluator).__name__.lower()))


async def scores_of(evaluator: Evaluator, trial: Trial, ctx: Context[Any]) -> dict[str, Score]:
    """Call an evaluator. An agent that it runs joins `ctx`'s run, so its cost and its model are recorded there."""
    before = len(await ctx._turn.events(ModelFinished))
    given = await resolved(evaluator(trial))
    judge = ", ".join(dict.fromkeys(event.model for event in (await ctx._turn.events(ModelFinished))[before:]))
    scores = {}
    for name, verdict in given.items() if isinstance(given, Mapping) else [(name_of(evaluator), given)]:
        if verdict is not None:
            score = verdict if isinstance(verdict, Score) else Score(verdict)
            scores[name] = replace(score, reason=score.reason[:_LONGEST_REASON], judge=score.judge or judge)
    return scores
