"""The people around a run. They answer, send signals and resume, through the public interface of any node."""

import random
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress

from covey import Approve, Budgets, CoveyError, DefinitionError, Done, Question, Retry, RunConflict, Runs, Runtime
from covey.agents.core._events import QuestionAsked, RunEnded, RunStarted, WaitStarted
from covey.runtime._events import Event
from simulation.cluster import Cluster
from simulation.plan import RUN, TENANT
from simulation.tools import Payment
from simulation.values import mix

_TRY_AGAIN = 0.7
_AMPLE = 10**6


class People:
    def __init__(self, cluster: Cluster, source: random.Random, counts: Counter[str]) -> None:
        self._cluster, self._source, self._counts = cluster, source, counts
        self._program, self._world = cluster.program, cluster.program.world
        self._questions: set[tuple[str, str]] = set()
        self._waits: Counter[str] = Counter()
        self._sent: Counter[str] = Counter()
        self.retries: Counter[int] = Counter()
        """How often they have said that an interrupted step should run again, by its site."""
        cluster.database.on_commit.append(self._see)

    def answer_to(self, question: Question):
        if question.kind == "input":
            return mix("answer", question.prompt)
        if question.kind == "approval":
            return Approve()
        if result := self._world.results.get(site := question.arguments["site"]):
            return Done(result)
        self.retries[site] += 1
        return Retry()

    def cancel(self, run_id: str) -> None:
        async def cancel(runtime: Runtime) -> None:
            await (await Runs(runtime).get(run_id)).cancel()

        self._do(0, cancel)

    def _see(self, event: Event) -> None:
        match event:
            case RunStarted():
                for part in self._world.plan.of_kind("wait_for"):
                    if self._world.plan.sites[part.scope.run].name == event.agent and self._source.random() < 0.4:
                        self._counts["early signal"] += 1
                        self._signal(event.run_id, part.variant)
            case WaitStarted(wait=wait) if wait.signal:
                self._waits[wait.signal] += 1
                if self._sent[wait.signal] < self._waits[wait.signal]:  # None is spare, so a lost one is missed.
                    self._counts["late signal"] += 1
                    self._signal(event.run_id, wait.signal)
            case QuestionAsked():
                self._answer(event.run_id, event.question)
            case RunEnded(status="waiting"):
                for question in event.pending:
                    self._answer(event.run_id, question)
            case RunEnded() if is_resumable(event):
                self._resume(event)

    def _answer(self, run_id: str, question: Question) -> None:
        async def send(runtime: Runtime) -> None:
            with suppress(RunConflict):  # It has been answered, or withdrawn.
                await (await Runs(runtime).get(run_id)).answer(question.id, answer)
            self._questions.discard((run_id, question.id))

        if (run_id, question.id) not in self._questions:
            self._questions.add((run_id, question.id))
            answer = self.answer_to(question)
            self._do(self._delay(), send)

    def _signal(self, run_id: str, name: str) -> None:
        self._sent[name] += 1
        number, is_wrong_first = self._sent[name], self._source.random() < 0.25

        async def send(runtime: Runtime) -> None:
            run = await Runs(runtime).get(run_id)
            with suppress(RunConflict):  # The run is over.
                if is_wrong_first:
                    with suppress(DefinitionError):
                        await run.signal(name, {"number": "none"}, id=f"wrong {name}_{number}")
                await run.signal(name, Payment(number=number), id=f"{name}_{number}")

        self._do(self._delay(), send)

    def _resume(self, ended: RunEnded) -> None:
        program, world, journal = self._program, self._world, self._cluster.database.journals[ended.run_id]
        member = next(member for member in program.runs if member.name == journal[0].agent)

        async def resume(runtime: Runtime) -> None:
            world.is_repaired = True
            if ended.status == "exhausted":
                for account in (RUN, TENANT):
                    if account in world.limits:
                        world.limits[account] = dict.fromkeys(world.limits[account], _AMPLE)
                if TENANT in world.limits:
                    await Budgets(runtime).set(program.budget(TENANT, name=TENANT))
            budget = program.run_budget() if ended.status == "exhausted" and member is program.root else None
            await member.resume(ended.run_id, runtime=runtime, deps=program, budget=budget)

        self._do(0.05, resume, lambda: journal[-1] is ended)

    def _delay(self) -> float:
        return 0 if self._world.is_undisturbed else self._source.choice((0.002, 0.05, 0.5, 1.5)) * self._source.random()

    def _do(self, delay: float, action: Callable[[Runtime], Coroutine], is_needed: Callable | None = None) -> None:
        """Try `action` on one node after another, until it has worked or is no longer needed."""
        has_worked = False

        async def attempt(runtime: Runtime) -> None:
            nonlocal has_worked
            with suppress(CoveyError):
                await action(runtime)
                has_worked = True

        def dispatch() -> None:
            if is_needed() if is_needed else not has_worked:
                if nodes := self._cluster.serving():
                    node = self._source.choice(nodes)
                    runtime = node.runtime
                    node.start(lambda: attempt(runtime))
                self._world.clock.after(_TRY_AGAIN, dispatch)

        self._world.clock.after(delay, dispatch)


def is_resumable(ended: RunEnded) -> bool:
    """Whether the run stopped for a reason that a person can put right: a budget, an outage or the database."""
    return ended.status == "exhausted" or any(name in str(ended.error) for name in ("Outage", "StoreError"))
