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
    """What a case, or a part of an evaluation, has used."""

    usd: Decimal = Decimal(0)
    tokens: int = 0
    model_calls: int = 0
    priced: bool = True
    """False if a model's price is unknown. `usd` then leaves that model out."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(
            usd=self.usd + other.usd,
            tokens=self.tokens + other.tokens,
            model_calls=self.model_calls + other.model_calls,
            priced=self.priced and other.priced,
        )


class Outcome(BaseModel):
    """How one case of an evaluation went."""

    id: str
    """The case's id."""
    task: str
    scores: dict[str, Score] = {}
    """The scores that applied to the case, by name."""
    error: str = ""
    """Why the case could not be scored in full: a failure of the evaluation, such as its budget, not of the team."""
    status: str = ""
    """The status of the case's last run. Empty if it had none."""
    messages: list[Message] = []
    """The conversation as its user saw it."""
    run_ids: list[str] = []
    seconds: float = 0.0
    cost: Cost = Cost()
    """What the team used, without judges and simulated users."""
    roles: list[str] = []
    """The members that were given a turn."""
    group: str = ""
    """From the case's column of that name, which says which tasks are equivalent."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool:
        """Whether every score passed and there is no `error`."""
        return not self.error and all(score.passed for score in self.scores.values())

    @property
    def faults(self) -> list[str]:
        """A line for the `error`, and for each score that failed."""
        failed = [f"{name}: {score.reason or score.value}" for name, score in self.scores.items() if not score.passed]
        return [self.error, *failed] if self.error else failed


class Metric(BaseModel):
    """The `mean` of one score over the `cases` that it applied to."""

    mean: float
    cases: int
    judge: str = ""
    """The models that gave the score. Empty if code alone did."""
    advisory: bool = False
    """Whether the score is only reported, and fails nothing."""


@dataclass(frozen=True, slots=True)
class Comparison:
    """A report beside its baseline, as `Report.compare` returns it."""

    cases: int
    """How many cases the two share. The other fields cover only those."""
    before: dict[str, Metric]
    """The baseline's metrics."""
    after: dict[str, Metric]
    """The report's metrics."""
    broke: list[str]
    """The ids of the cases that passed in the baseline, and now fail."""
    fixed: list[str]
    """The ids of the cases that failed in the baseline, and now pass."""


class Report(BaseModel):
    """The result of `evaluate`, with an `Outcome` for each case. A saved one can be the baseline of a later one."""

    format: Literal[1] = 1
    """The version of the saved form."""
    team: str
    """The name of the agent or team."""
    outcomes: list[Outcome]
    overhead: Cost = Cost()
    """What judges, critics and simulated users have used."""
    criteria: list[Criterion] = []
    """The criteria that a `Critic` scored against."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def metrics(self) -> dict[str, Metric]:
        """The mean of each score by its name, and under "passed" the share of cases that passed."""
        return metrics_of(self.outcomes)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def cost(self) -> Cost:
        """What the team used over all cases, without the `overhead`."""
        return sum((outcome.cost for outcome in self.outcomes), Cost())

    @property
    def role_drift(self) -> list[RoleDrift]:
        """How the roles differed among completed cases with the same `group` or, if they have none, the same task."""
        completed = (each for each in self.outcomes if each.status == "completed")
        return role_drift((each.group or same_task(each.task), each.roles) for each in completed)

    def save(self, path: File) -> None:
        """Write the report as JSON. If that fails, a file that was there stays as it was."""
        write_whole(Path(path), self.model_dump_json(indent=1) + "\n")

    @staticmethod
    def load(path: File) -> "Report":
        """Read a report that `save` wrote."""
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
