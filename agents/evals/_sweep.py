"""Running the same cases with many models and settings, to find what each level of quality costs."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any, Literal, Unpack

from pydantic import BaseModel

from covey.agents.evals._case import Case
from covey.agents.evals._dataset import File
from covey.agents.evals._evaluate import Candidate, EvalOptions, run_all
from covey.agents.evals._report import PASSED, Cost, Report, metrics_of
from covey.agents.members._member import Member
from covey.agents.models._model import Model, Reply, Request
from covey.agents.models._price import Billing
from covey.agents.models._resolve import resolve_model
from covey.runtime._errors import DefinitionError

MAX_VARIANTS = 200


class Variant(BaseModel):
    """One combination of a sweep's settings, with its results."""

    settings: dict[str, Any]
    quality: float | None
    """The mean of the sweep's `metric`, or None if no case had that score."""
    cost: float
    """The mean for one case, in the sweep's `unit`."""
    best: bool = False
    """True if no other variant is as good for less, or better for as much."""
    report: Report


class Sweep(BaseModel):
    """The result of `sweep`: its `variants`, from the cheapest up."""

    metric: str
    """The name of the score that measures quality."""
    unit: Literal["usd", "tokens"]
    """Costs are in tokens if a model's price is unknown, or if nothing cost money."""
    cases: int
    """How many cases every variant was scored on. Quality and cost cover only those."""
    variants: list[Variant]

    @property
    def frontier(self) -> list[Variant]:
        """The variants that give the best quality for their cost, from the cheapest up."""
        return [variant for variant in self.variants if variant.best]


async def sweep(
    team: Member[Any] | Callable[..., Member[Any]],
    cases: File | Iterable[Case],
    grid: Mapping[str, Sequence[Any]],
    *,
    metric: str = PASSED,
    **options: Unpack[EvalOptions],
) -> Sweep:
    """Evaluate every combination of the `grid`'s values under one budget, and rank them by cost and by `metric`.

    With a team, the grid's "model" replaces all its models, and the other keys are settings for those. A function in
    place of the team gets each combination as keyword arguments, and returns the team. The other options are those of
    `evaluate`.
    """
    for name, values in grid.items():
        if isinstance(values, str) or not isinstance(values, Sequence) or not values:
            raise DefinitionError(f'The grid needs a list of values for "{name}", not {values!r:.80}.')
    if not grid or prod(map(len, grid.values())) > MAX_VARIANTS:
        raise DefinitionError(f'A grid, such as {{"model": [...]}}, has from 1 to {MAX_VARIANTS} combinations.')
    points = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    candidates = [_candidate(team, point) for point in points]
    await run_all(candidates, cases, options)
    return _ranked(points, [candidate.report for candidate in candidates], metric)


def _candidate(team: Member[Any] | Callable[..., Member[Any]], point: dict[str, Any]) -> Candidate:
    if callable(team):
        try:
            inspect.signature(team).bind(**point)
        except TypeError as error:
            raise DefinitionError(f"The function that builds the team does not fit the grid: {error}.") from None
        return Candidate(team(**point))
    settings = dict(point)
    if (model := settings.pop("model", None)) is None or "max_tokens" in settings:
        raise DefinitionError(
            "A sweep of a team needs one or more models, and can vary only what their providers take as settings. "
            "To vary anything else, such as max_tokens, sweep a function that builds the team."
        )
    model = model if isinstance(model, Model) else resolve_model(model)
    return Candidate(team, {"*": _ModelWithSettings(model, settings)})


def _ranked(points: Sequence[dict[str, Any]], reports: Sequence[Report], metric: str) -> Sweep:
    unscored = {outcome.id for report in reports for outcome in report.outcomes if outcome.error}
    shared = [[outcome for outcome in report.outcomes if outcome.id not in unscored] for report in reports]
    costs = [sum((outcome.cost for outcome in outcomes), Cost()) for outcomes in shared]
    in_dollars = all(cost.priced for cost in costs) and any(cost.usd for cost in costs)
    variants = [
        Variant(
            settings={name: _shown(value) for name, value in point.items()},
            quality=found.mean if (found := metrics_of(outcomes).get(metric)) else None,
            cost=float(cost.usd if in_dollars else cost.tokens) / max(1, len(outcomes)),
            report=report,
        )
        for point, report, outcomes, cost in zip(points, reports, shared, costs, strict=True)
    ]
    variants.sort(key=lambda variant: (variant.cost, -(variant.quality or 0)))
    leader: tuple[float, float] = (-1, 0)
    for variant in variants:
        if variant.quality is not None and (variant.quality > leader[0] or (variant.quality, variant.cost) == leader):
            variant.best, leader = True, (variant.quality, variant.cost)
    return Sweep(metric=metric, unit="usd" if in_dollars else "tokens", cases=len(shared[0]), variants=variants)


def _shown(value: Any) -> Any:
    return value if isinstance(value, str | int | float | None) else getattr(value, "name", None) or repr(value)


class _ModelWithSettings(Model):
    """A model that adds `settings` to every request. It has no response cache, which would hide what it costs."""

    def __init__(self, model: Model, settings: Mapping[str, Any]) -> None:
        super().__init__(model.name, price=model.price, retries=model.retries, rate_limit=model.rate_limit)
        self._model, self._settings = model, settings
        self.provider, self.min_tokens = model.provider, model.min_tokens
        self.repeatable_counts, self.default_max_tokens = model.repeatable_counts, model.default_max_tokens

    def check(self) -> None:
        self._model.check()

    def _billing(self, settings: Mapping[str, Any]) -> Billing:
        return self._model._billing({**settings, **self._settings})

    def _why_no_search(self) -> str:
        return self._model._why_no_search()

    def input_bound(self, request: Request) -> int:
        return self._model.input_bound(self._with_settings(request))

    async def complete(self, request: Request, on_text: Callable[[str], None] | None = None) -> Reply:
        return await self._model.complete(self._with_settings(request), on_text)

    def _with_settings(self, request: Request) -> Request:
        return replace(request, settings={**request.settings, **self._settings})
