"""Running cases through a team, and scoring each one."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from itertools import zip_longest
from time import monotonic
from typing import Any, TypedDict, Unpack

from covey.agents.core._budget import Budget
from covey.agents.core._messages import Message
from covey.agents.core._questions import Answer, Approve, Question, Reject
from covey.agents.core._values import to_text
from covey.agents.engine._context import Context
from covey.agents.evals._case import Case, identified
from covey.agents.evals._checks import CHECKS
from covey.agents.evals._dataset import File, read_cases
from covey.agents.evals._judges import Critic, Judge
from covey.agents.evals._replay import recording, replay
from covey.agents.evals._report import PASSED, Cost, Outcome, Report
from covey.agents.evals._runner import JobRunner, cost_of, open_runner
from covey.agents.evals._score import Evaluator, name_of, scores_of
from covey.agents.evals._trial import Trial
from covey.agents.evals._user import SimulatedUser
from covey.agents.members._member import Member
from covey.agents.models._pool import ModelSpec
from covey.agents.runs._result import Result
from covey.agents.runs._runs import Runs
from covey.agents.watching._drift import roles_in
from covey.runtime._errors import CoveyError, DefinitionError, did_you_mean
from covey.runtime._run_record import RunKey
from covey.runtime._runtime import Runtime

_MOST_ROUNDS = 50
"""The most times that one run is resumed with answers. A team that keeps asking is left waiting."""


class EvalOptions(TypedDict, total=False):
    evaluators: Sequence[Evaluator]
    """Used besides the built-in checks. One with the name of a check replaces it."""
    user: ModelSpec | None
    """The model that plays the user in cases with a `goal`."""
    budget: Budget | None
    """For the whole evaluation, judges and simulated users included. `seconds` and `depth` apply to each run."""
    runtime: Runtime | None
    scope: str
    deps: Any
    on_outcome: Callable[[Outcome], object] | None
    """Called with each case's outcome as it ends."""


@dataclass(slots=True)
class Candidate:
    team: Member[Any]
    models: Mapping[str, ModelSpec] | None = None
    offline: bool = False
    report: Report = field(init=False)

    def __post_init__(self) -> None:
        if not isinstance(self.team, Member):
            raise DefinitionError(f"Only an agent or a team can be evaluated, not {self.team!r:.80}.")
        self.report = Report(team=self.team.name, outcomes=[])


@dataclass(slots=True)
class _Job:
    candidate: Candidate
    case: Case
    number: int
    outcome: Outcome
    trial: Trial | None = None
    """Kept only for a critic that has yet to derive its criteria."""


async def evaluate(
    team: Member[Any],
    cases: File | Iterable[Case],
    *,
    models: Mapping[str, ModelSpec] | None = None,
    replay: bool = False,
    **options: Unpack[EvalOptions],
) -> Report:
    """Run each case through `team`, score it, and return the `Report`. `cases` may be the path of a dataset.

    `models` replaces the team's models, as in `Member.run`. With `replay`, each case is played from its journal, and
    calls no model and no tool.

    `evaluators` are used besides the built-in checks, and `user` is the model that plays the user in cases with a
    `goal`. `budget` is for the whole evaluation, judges included. The runs get `runtime`, `scope` and `deps`.
    `on_outcome` is called with each `Outcome` as its case ends.
    """
    await run_all([candidate := Candidate(team, models, replay)], cases, options)
    return candidate.report


async def run_all(candidates: Sequence[Candidate], cases: File | Iterable[Case], options: EvalOptions) -> None:
    """Fill in each candidate's report. Jobs go case by case, so a budget that runs out affects all equally."""
    for name in options.keys() - EvalOptions.__optional_keys__:
        raise TypeError(f'An evaluation has no argument "{name}".{did_you_mean(name, EvalOptions.__optional_keys__)}')
    listed = read_cases(cases) if isinstance(cases, str | os.PathLike) else identified(cases)
    own, model = options.get("evaluators", ()), options.get("user")
    user = None if model is None else SimulatedUser(model)
    _check(listed, own, user, any(candidate.offline for candidate in candidates))
    jobs: list[_Job] = []
    for case in listed:
        for candidate in candidates:
            candidate.report.outcomes.append(outcome := Outcome(id=case.id, task=case.task or case.goal))
            jobs.append(_Job(candidate, case, len(jobs), outcome))
    helpers = [each.agent for each in (*own, user) if isinstance(each, Judge | SimulatedUser)]
    async with open_runner(options.get("runtime"), options.get("budget"), options.get("scope", ""), helpers) as runner:
        await _Evaluation(runner, options, user).run(jobs)


def _check(cases: Sequence[Case], evaluators: Sequence[Evaluator], user: SimulatedUser | None, offline: bool) -> None:
    if not cases:
        raise DefinitionError("There are no cases to evaluate.")
    if not isinstance(evaluators, Sequence) or not all(map(callable, evaluators)):
        raise DefinitionError(f"evaluators is a list of functions of a Trial, not {evaluators!r:.80}.")
    if sum(isinstance(each, Critic) for each in evaluators) > 1:
        raise DefinitionError("An evaluation takes one Critic. Give it all the criteria.")
    judged = any(isinstance(each, Judge) and not isinstance(each, Critic) for each in evaluators)
    for case in cases:
        if offline:
            recording(case)
        elif case.goal and user is None:
            raise DefinitionError(f'Case "{case.id}" has a goal, so it needs a model to play the user: give --user.')
        elif case.rubric and not judged and "rubric" not in map(name_of, evaluators):
            raise DefinitionError(f'Case "{case.id}" has a rubric, which only a model can score: give --judge.')


class _Evaluation:
    def __init__(self, runner: JobRunner, options: EvalOptions, user: SimulatedUser | None) -> None:
        self._runner, self._user, self._deps = runner, user, options.get("deps")
        self._on_outcome = options.get("on_outcome") or (lambda outcome: None)
        own = options.get("evaluators", ())
        self._evaluators = [*(check for check in CHECKS if name_of(check) not in map(name_of, own)), *own]
        self._critic = next((each for each in own if isinstance(each, Critic)), None)
        self._to_derive = self._critic is not None and not self._critic.criteria

    async def run(self, jobs: Sequence[_Job]) -> None:
        await self._each(jobs, self._attempt, last=not self._to_derive)
        if self._to_derive:
            await self._each(jobs[:1], lambda job, ctx: self._derive(jobs), last=False)
            await self._each(jobs, self._criticise, last=True)
        for job in jobs:
            job.candidate.report.criteria = list(self._critic.criteria) if self._critic else []

    async def _each(self, jobs: Sequence[_Job], work: Callable[[_Job, Context[Any]], Any], *, last: bool) -> None:
        async with aclosing(self._runner.each(jobs, work)) as ended:
            async for job, overhead in ended:
                job.candidate.report.overhead += overhead
                if last:
                    self._on_outcome(job.outcome)

    async def _attempt(self, job: _Job, ctx: Context[Any]) -> None:
        outcome, results, began = job.outcome, list[Result[Any]](), monotonic()
        try:
            await self._play(job, results)
        except DefinitionError as error:
            raise DefinitionError(f'Case "{job.case.id}" cannot be run. {error}') from error
        except CoveyError as error:
            outcome.error = f"The case could not be played to its end. {error}"
        outcome.seconds, outcome.run_ids = round(monotonic() - began, 3), [result.id for result in results]
        if not results:
            return
        trial = Trial(job.case, results)
        outcome.status, outcome.messages = trial.result.status, trial.exchanges
        outcome.roles, outcome.group = roles_in(trial.events), to_text(trial.case.extra.get("group", ""))
        if not job.candidate.offline:
            outcome.cost = sum(map(cost_of, results), Cost())
            if self._runner.ran_out(trial.result.error):
                outcome.error = f"The evaluation ran out of budget. {trial.result.error}"
        if not outcome.error:
            await self._score(outcome, trial, self._evaluators, ctx)
            job.trial = trial if self._to_derive else None

    async def _play(self, job: _Job, results: list[Result[Any]]) -> None:
        runner, case, team = self._runner, job.case, job.candidate.team
        name = f"{runner.id}/{job.number}"
        if job.candidate.offline:
            results.append(await replay(team, case, runner.runtime, RunKey(runner.scope, name), self._deps))
            return
        for turn in range(case.turns if case.goal else 1):
            said = Trial(case, results).exchanges
            text: str | None = case.task
            if self._user and case.goal and (turn or not text):
                text = await self._user.next_message(case, said, may_leave=turn > 0)
            if text is None:
                return
            task, run_id = Message("user", text, media=() if turn else case.media), f"{name}/{turn}"
            result = await team.run(
                task,
                run_id=run_id,
                conversation=name if case.goal else None,
                history=() if turn else case.history,
                context=case.context,
                runtime=runner.runtime,
                budget=runner.budget,
                scope=runner.scope,
                deps=self._deps,
                models=job.candidate.models,
            )
            results.append(result)
            await self._answer_questions(job, results, [*said, task])
            if results[-1].status != "completed":
                return

    async def _answer_questions(self, job: _Job, results: list[Result[Any]], said: list[Message]) -> None:
        """Resume the last run for as long as the case can answer it. If it still waits then, cancel it."""
        runner, case, run_id = self._runner, job.case, results[-1].id
        try:
            for _ in range(_MOST_ROUNDS):
                replies = {question.id: await self._reply(case, question, said) for question in results[-1].pending}
                if not (answers := {id: reply for id, reply in replies.items() if reply is not None}):
                    return
                results[-1] = await job.candidate.team.resume(
                    run_id,
                    runtime=runner.runtime,
                    scope=runner.scope,
                    answers=answers,
                    by="evaluation",
                    deps=self._deps,
                    models=job.candidate.models,
                )
        finally:
            if results[-1].status == "waiting":
                await (await Runs(runner.runtime).get(run_id, scope=runner.scope)).cancel(by="evaluation")

    async def _reply(self, case: Case, question: Question, said: list[Message]) -> Answer | None:
        if question.kind == "approval" and case.approve is not None:
            return Approve() if case.approve else Reject()
        if question.kind != "input" or not (case.goal and self._user):
            return None
        said.append(Message("assistant", question.prompt))
        said.append(Message("user", await self._user.next_message(case, said, may_leave=False) or ""))
        return said[-1].text

    async def _score(self, outcome: Outcome, trial: Trial, evaluators: Sequence[Evaluator], ctx: Context[Any]) -> None:
        for evaluator in evaluators:
            try:
                scores = await scores_of(evaluator, trial, ctx)
                if taken := scores.keys() & {*outcome.scores, PASSED}:
                    raise DefinitionError(f'There is already a score named "{min(taken)}".')
                outcome.scores |= scores
            except Exception as error:  # one evaluator's fault must not lose the runs that were paid for
                outcome.error = f'Evaluator "{name_of(evaluator)}" failed. {type(error).__name__}: {error}'

    async def _derive(self, jobs: Sequence[_Job]) -> None:
        """Have the critic derive its criteria. It sees failures and passes alternately, to contrast them."""
        assert self._critic is not None
        sides = [[job.trial for job in jobs if job.outcome.passed == side] for side in (False, True)]
        trials = [trial for pair in zip_longest(*(filter(None, side) for side in sides)) for trial in pair if trial]
        try:
            self._critic = await self._critic.derive(trials) if trials else self._critic
        except CoveyError as error:
            for job in jobs:
                job.outcome.error = job.outcome.error or f"The critic derived no criteria. {error}"

    async def _criticise(self, job: _Job, ctx: Context[Any]) -> None:
        if job.trial and self._critic:
            await self._score(job.outcome, job.trial, [self._critic], ctx)
