"""The report of an evaluation. Saved reports are used as baselines, so a field is never renamed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from statistics import fmean
from typing import Literal

from pydantic import BaseModel, ValidationError, computed_field

from covey.agents.core._decoding import Unreadable, decode
from covey.agents.core._messages import Message
from covey.agents.evals._case import Case
from covey.agents.evals._dataset import File, write_whole
from covey.agents.evals._judges import Criterion
from covey.agents.evals._score import Score
from covey.agents.watching._drift import RoleDrift, role_drift, same_task
from covey.runtime._errors import CoveyError, DefinitionError, did_you_mean

PASSED = "passed"
"""The metric that is the share of cases that passed every check."""
_ROUNDING = 1e-9


class EvalFailed(CoveyError, AssertionError):
    """A report fell short of its minimum or its baseline."""


class Cost(BaseModel):
    """`usd` leaves out any model whose price is unknown, and then it is not `priced`."""

    usd: Decimal = Decimal(0)
    tokens: int = 0
    model_calls: int = 0
    priced: bool = True

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            usd=self.usd + other.usd,
            tokens=self.tokens + other.tokens,
            model_calls=self.model_calls + other.model_calls,
            priced=self.priced and other.priced,
        )


class Outcome(BaseModel):
    """One case's scores. `error` is a failure of the evaluation, such as its budget or a judge, not of the team."""

    id: str
    task: str
    scores: dict[str, Score] = {}
    error: str = ""
    status: str = ""
    messages: list[Message] = []
    """The conversation as its user saw it."""
    run_ids: list[str] = []
    seconds: float = 0.0
    cost: Cost = Cost()
    roles: list[str] = []
    """The members that were given a turn."""
    group: str = ""
    """From the case's column of that name, which says which tasks are equivalent."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        return not self.error and all(score.passed for score in self.scores.values())

    @property
    def faults(self) -> list[str]:
        failed = [f"{name}: {score.reason or score.value}" for name, score in self.scores.items() if not score.passed]
        return [self.error, *failed] if self.error else failed


class Metric(BaseModel):
    """The `mean` of a score over the `cases` that it applied to. It has a `judge` if a model scored any."""

    mean: float
    cases: int
    judge: str = ""
    advisory: bool = False


@dataclass(frozen=True, slots=True)
class Comparison:
    """Both sides' metrics over the `cases` that they share, and the ids of those that changed."""

    cases: int
    before: dict[str, Metric]
    after: dict[str, Metric]
    broke: list[str]
    fixed: list[str]


class Report(BaseModel):
    """`cost` is the team's, and `overhead` is that of judges, critics and simulated users."""

    format: Literal[1] = 1
    team: str
    outcomes: list[Outcome]
    overhead: Cost = Cost()
    criteria: list[Criterion] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def metrics(self) -> dict[str, Metric]:
        return metrics_of(self.outcomes)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cost(self) -> Cost:
        return sum((outcome.cost for outcome in self.outcomes), Cost())

    @property
    def role_drift(self) -> list[RoleDrift]:
        """How the roles differed among completed cases with the same `group` or, if they have none, the same task."""
        completed = (each for each in self.outcomes if each.status == "completed")
        return role_drift((each.group or same_task(each.task), each.roles) for each in completed)

    def save(self, path: File) -> None:
        write_whole(Path(path), self.model_dump_json(indent=1) + "\n")

    @staticmethod
    def load(path: File) -> "Report":
        try:
            text, doubt = decode(Path(path).read_bytes())
            if doubt:  # A wrong guess would change tasks, and their cases would drop out of a comparison unnoticed.
                raise Unreadable("It is not Unicode. Save it as UTF-8.")
            return Report.model_validate_json(text)
        except Unreadable as error:
            raise DefinitionError(f"The report {path} cannot be read. {error}") from None
        except OSError as error:
            raise DefinitionError(f"The report {path} cannot be read: {error.strerror}.") from None
        except ValidationError as error:
            fault = error.errors()[0]
            where = ".".join(map(str, fault["loc"]))
            raise DefinitionError(f"{path} is not a report that this version saved. {where} {fault['msg']}.") from None

    def compare(self, baseline: "Report | File") -> Comparison:
        """Compare with a baseline, over the cases that both have with the same task and the baseline scored in full."""
        old = baseline if isinstance(baseline, Report) else Report.load(baseline)
        known = {(outcome.id, outcome.task): outcome for outcome in old.outcomes if not outcome.error}
        pairs = [(was, now) for now in self.outcomes if (was := known.get((now.id, now.task)))]
        return Comparison(
            len(pairs),
            metrics_of(was for was, _ in pairs),
            metrics_of(now for _, now in pairs),
            [now.id for was, now in pairs if was.passed and not now.passed],
            [now.id for was, now in pairs if now.passed and not was.passed],
        )

    def shortfalls(
        self,
        *,
        minimum: float | Mapping[str, float] | None = None,
        baseline: "Report | File | None" = None,
        tolerance: float = 0.0,
    ) -> list[str]:
        """A sentence for each way in which `check` would fail."""
        floors = read_minimum(minimum if minimum is not None or baseline is not None else 1.0, tolerance)
        found, metrics = [], self.metrics
        if unscored := [outcome for outcome in self.outcomes if outcome.error]:
            found.append(f"{len(unscored)} of {len(self.outcomes)} cases were not scored in full. {unscored[0].error}")
        for name, floor in floors.items():
            if name not in metrics:
                found.append(f'Nothing measured "{name}".{did_you_mean(name, metrics)}')
            elif metrics[name].mean < floor - _ROUNDING:
                found.append(f"{name} is {metrics[name].mean:.1%}, under the minimum of {floor:.1%}.")
        return found if baseline is None else found + _regressions(self.compare(baseline), tolerance)

    def check(
        self,
        *,
        minimum: float | Mapping[str, float] | None = None,
        baseline: "Report | File | None" = None,
        tolerance: float = 0.0,
    ) -> None:
        """Raise `EvalFailed` if a metric is under its `minimum`, or is over `tolerance` below the `baseline`.

        A bare number is the least share of cases that must pass. With neither argument, all must.
        """
        __tracebackhide__ = True
        if found := self.shortfalls(minimum=minimum, baseline=baseline, tolerance=tolerance):
            failed = [
                f"- {each.id} {each.task[:80]!r}: {' '.join(each.faults)}" for each in self.outcomes if each.faults
            ]
            raise EvalFailed("\n".join([*found, *failed[:10]]))

    def turns(self, cases: Sequence[Case] = ()) -> list[Case]:
        """Every user message as a case of its own, with the history before it and the team's answer in `extra`.

        Given the `cases` that were evaluated, each also starts from their history and context.
        """
        made, by_id = [], {case.id: case for case in cases}
        for outcome in self.outcomes:
            said, source = outcome.messages, by_id.get(outcome.id)
            for at in range(0, len(said), 2):
                extra = {"reply": said[at + 1].text} if at + 1 < len(said) else {}
                history = (*(source.history if source else ()), *said[:at])
                id, context = f"{outcome.run_ids[0]}#{at // 2 + 1}", source.context if source else None
                made.append(Case(id=id, task=said[at].text, history=history, context=context, extra=extra))
        return made


def metrics_of(outcomes: Iterable[Outcome]) -> dict[str, Metric]:
    scores: dict[str, list[Score]] = defaultdict(list)
    passed = []
    for outcome in outcomes:
        judge = next((score.judge for score in outcome.scores.values() if score.judge and not score.advisory), "")
        passed.append(Score(outcome.passed, judge=judge))
        for name, score in outcome.scores.items():
            scores[name].append(score)
    return {
        name: Metric(
            mean=fmean(score.value for score in each),
            cases=len(each),
            judge=", ".join(dict.fromkeys(score.judge for score in each if score.judge)),
            advisory=all(score.advisory for score in each),
        )
        for name, each in (*scores.items(), (PASSED, passed))
        if each
    }


def read_minimum(minimum: float | Mapping[str, float] | None, tolerance: float) -> Mapping[str, float]:
    floors = {} if minimum is None else minimum if isinstance(minimum, Mapping) else {PASSED: minimum}
    for share in (*floors.values(), tolerance):
        if not 0 <= share <= 1:
            raise DefinitionError(f"A minimum or a tolerance is a share from 0 to 1, such as 0.8, not {share}.")
    return floors


def _regressions(comparison: Comparison, tolerance: float) -> list[str]:
    if not comparison.cases:
        return ["The baseline has none of these cases, so nothing could be compared."]
    found = []
    for name, before in comparison.before.items():
        if before.advisory:
            continue
        if (after := comparison.after.get(name)) is None:
            found.append(f"{name} is in the baseline, but was not measured now.")
        elif after.mean < before.mean - tolerance - _ROUNDING:
            found.append(f"{name} fell from {before.mean:.1%} to {after.mean:.1%}.")
    return found
