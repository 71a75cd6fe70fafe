"""Score a team on a dataset, compare it with a baseline, replay a failure, and sweep models and settings."""

from covey.agents.evals._case import Case, ExpectedCall
from covey.agents.evals._dataset import add_cases, read_cases
from covey.agents.evals._evaluate import evaluate
from covey.agents.evals._judges import Criterion, Critic, Judge
from covey.agents.evals._replay import case_from_run
from covey.agents.evals._report import Comparison, Cost, EvalFailed, Metric, Outcome, Report
from covey.agents.evals._score import Evaluator, Score
from covey.agents.evals._sweep import Sweep, Variant, sweep
from covey.agents.evals._trial import Call, Trial
from covey.agents.watching._drift import RoleDrift

__all__ = [
    "Call",
    "Case",
    "Comparison",
    "Cost",
    "Criterion",
    "Critic",
    "EvalFailed",
    "Evaluator",
    "ExpectedCall",
    "Judge",
    "Metric",
    "Outcome",
    "Report",
    "RoleDrift",
    "Score",
    "Sweep",
    "Trial",
    "Variant",
    "add_cases",
    "case_from_run",
    "evaluate",
    "read_cases",
    "sweep",
]
