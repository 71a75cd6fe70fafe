"""`covey eval`."""

import json
import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from covey.agents.core._budget import Budget
from covey.agents.evals._evaluate import EvalOptions
from covey.agents.evals._report import PASSED, read_minimum
from covey.cli._eval_screen import progress, show_report, show_sweep
from covey.cli._load import load, load_deps, load_member, load_target
from covey.cli._options import COMMON, SPENDING, Common, Deps, Flag, Json, Many, Model, Spending, Team, Trust
from covey.cli._output import check_writable, prints_aside, say, say_json
from covey.cli._stored import opened
from covey.evals import Case, Critic, EvalFailed, Judge, Report, add_cases, case_from_run, evaluate, read_cases, sweep
from covey.runtime._errors import DefinitionError
from covey.runtime._runtime import Runtime

app = App(name="eval", help="Score a team on a dataset.")


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Shared:
    column: Many = ()
    """FIELD=NAME: the column that holds a field of the cases, as in agent=category."""
    encoding: str | None = None
    """The dataset's encoding, if it is not Unicode. Without this it is guessed."""
    sample: int | None = None
    """Take this many cases at random, the same ones each time."""
    evaluator: Many = ()
    """MODULE:NAME of a function that scores a Trial."""
    judge: str | None = None
    """The model that scores rubrics, goals and grounding in sources."""
    critic: str | None = None
    """The model that derives criteria from the runs, or takes the baseline's, and scores against them."""
    user: str | None = None
    """The model that plays the user in cases with a goal."""
    spending: Spending = SPENDING
    concurrency: int = 16
    """The most cases, and model calls, at once."""
    trust: Trust = False
    deps: Deps = None
    store: str = "memory://"
    """A store to keep the runs in. COVEY_STORE is not read, so that test runs never land among real ones."""
    json: Json = False

    def cases(self, dataset: Path) -> list[Case]:
        cases = read_cases(dataset, columns=_pairs(self.column, "--column FIELD=NAME"), encoding=self.encoding)
        if self.sample is None:
            return cases
        if self.sample < 1:
            raise DefinitionError(f"--sample is 1 or more, not {self.sample}.")
        # Each case draws its own lot, so the sample barely changes when the dataset grows.
        return sorted(cases, key=lambda case: random.Random(case.id).random())[: self.sample]

    async def options(self, baseline: Report | None = None) -> EvalOptions:
        evaluators = [load(target) for target in self.evaluator]
        evaluators += [Judge(self.judge)] if self.judge else []
        evaluators += [Critic(self.critic, baseline.criteria if baseline else ())] if self.critic else []
        return {
            "evaluators": evaluators,
            "user": self.user,
            "budget": Budget(**self.spending.given, concurrency=self.concurrency),
            "deps": await load_deps(self.deps),
        }


SHARED = Shared()


@app.default
async def run(
    team: Team,
    dataset: Path,
    /,
    *,
    model: Model = None,
    minimum: Annotated[Many, Parameter(name="--min")] = (),
    baseline: Path | None = None,
    tolerance: float = 0.0,
    save: Path | None = None,
    save_turns: Path | None = None,
    replay: Flag = False,
    shared: Shared = SHARED,
) -> None:
    """Run a dataset through a team and score it. Exits with 1 if it falls short.

    Args:
        dataset: A JSON Lines or CSV file of cases.
        minimum: The least share of cases that must pass, or METRIC=SHARE. With no --min or --baseline, all must pass.
        baseline: A saved report that no metric may fall below.
        tolerance: How far a metric may fall below the baseline, such as 0.02.
        save: Write the report to this file, as JSON.
        save_turns: Add each user message of the conversations to this JSON Lines file, as a case of its own.
        replay: Play each case from its journal, calling no model and no tool.
    """
    if replay and (model or shared.judge or shared.critic or shared.user):
        raise DefinitionError("--replay calls no model, so it takes no --model, --judge, --critic or --user.")
    floors, before = _floors(minimum), Report.load(baseline) if baseline else None
    read_minimum(floors, tolerance)
    cases = shared.cases(dataset)
    _check_outputs(dataset, save, save_turns)
    with prints_aside(shared.json):
        member, options = load_member(team, shared.trust), await shared.options(before)
        async with Runtime(store=shared.store) as runtime:
            with progress(len(cases)) as advance:
                options |= {"runtime": runtime, "on_outcome": advance}
                report = await evaluate(member, cases, models={"*": model} if model else None, replay=replay, **options)
    shortfalls = report.shortfalls(minimum=floors, baseline=before, tolerance=tolerance)
    if save and shortfalls and baseline and save.resolve() == baseline.resolve():
        shortfalls.append("The baseline was left as it was.")
    elif save:
        report.save(save)
    if save_turns:
        add_cases(save_turns, report.turns(cases))
    if shared.json:
        say_json(report.model_dump(mode="json") | {"shortfalls": shortfalls})
    else:
        show_report(report, report.compare(before) if before else None, cases)
    if shortfalls:
        raise EvalFailed(" ".join(shortfalls))


@app.command(name="sweep")
async def run_sweep(
    team: str,
    dataset: Path,
    /,
    *,
    model: Many = (),
    setting: Annotated[Many, Parameter(name="--set")] = (),
    metric: str = PASSED,
    shared: Shared = SHARED,
) -> None:
    """Try every combination of models and settings under one budget, and show the best quality for each cost.

    Args:
        team: The agent or team, or MODULE:NAME of a function that builds one from the settings.
        dataset: A JSON Lines or CSV file of cases.
        model: A model to try.
        setting: NAME=VALUE,VALUE: values to try, as in temperature=0,0.7.
        metric: The measure of quality.
    """
    grid: dict[str, list[Any]] = {"model": list(model)} if model else {}
    for entry in setting:
        ((name, values),) = _pairs([entry], "--set NAME=VALUE,VALUE").items()
        grid.setdefault(name, []).extend(_values(values))
    if not grid:
        raise DefinitionError(
            "A sweep needs something to vary. Give --model for each model, or --set NAME=VALUE,VALUE."
        )
    cases = shared.cases(dataset)
    with prints_aside(shared.json):
        target, options = load_target(team, shared.trust), await shared.options()
        async with Runtime(store=shared.store) as runtime:
            with progress(len(cases) * prod(map(len, grid.values()))) as advance:
                options |= {"runtime": runtime, "on_outcome": advance}
                found = await sweep(target, cases, grid, metric=metric, **options)
    if shared.json:
        say_json(found.model_dump(mode="json"))
    else:
        show_sweep(found, len(cases))
    if not found.frontier:
        raise EvalFailed(
            " ".join(found.variants[0].report.shortfalls(minimum={metric: 0})) or "No case was scored by all."
        )


@app.command
async def add(
    run_id: str,
    dataset: Path,
    /,
    *,
    expected: str | None = None,
    agent: str | None = None,
    common: Common = COMMON,
) -> None:
    """Add a stored run, with its journal, to a dataset, as a case that must complete.

    Args:
        run_id: The run.
        dataset: A JSON Lines file, which is made if it is missing.
        expected: What the answer should say.
        agent: Who should answer.
    """
    async with opened(common.store) as runtime:
        case = await case_from_run(runtime, run_id, scope=common.scope, expected=expected, agent=agent or ())
    add_cases(dataset, [case])
    if common.json:
        say_json({"id": case.id, "dataset": dataset})
    else:
        say(f'Added "{case.id}" to {dataset}. It holds all that was said in the run, so read it before you share it.')


def _pairs(entries: Sequence[str], form: str) -> dict[str, str]:
    pairs = [entry.partition("=") for entry in entries]
    for name, sign, value in pairs:
        if not (name.strip() and value.strip()):
            raise DefinitionError(f'"{name}{sign}{value}" is not of the form {form}.')
    return {name.strip(): value.strip() for name, _, value in pairs}


def _values(listed: str) -> list[Any]:
    with suppress(ValueError):
        return list(json.loads(f"[{listed}]"))
    return [value for part in listed.split(",") for value in _values(part)] if "," in listed else [listed.strip()]


def _floors(entries: Sequence[str]) -> dict[str, float] | None:
    floors = {}
    for entry in entries:
        name, _, share = entry.rpartition("=")
        try:
            floors[name or PASSED] = float(share[:-1]) / 100 if share.endswith("%") else float(share)
        except ValueError:
            raise DefinitionError(f'--min takes a share, as in 0.8 or routing=0.8, not "{entry}".') from None
    return floors or None


def _check_outputs(dataset: Path, save: Path | None, save_turns: Path | None) -> None:
    for file in filter(None, (save, save_turns)):
        check_writable(file)
        if file.resolve() == dataset.resolve():
            raise DefinitionError(f"{file} is the dataset. Name another file to write to.")
    if save_turns:
        add_cases(save_turns, [])
