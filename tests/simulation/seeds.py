"""Simulating one seed: its program under faults, then undisturbed, and the comparison of the two."""

import logging
import random
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

from covey import CoveyError
from covey.agents.core._events import Checkpoint, QuestionAsked, RunEnded, RunResumed, SignalRejected
from covey.runtime._events import Event
from simulation import checks
from simulation.clock import Clock
from simulation.cluster import Cluster
from simulation.determinism import seeded
from simulation.faults import Faults
from simulation.people import People, is_resumable
from simulation.plan import Plan, generate
from simulation.program import Program
from simulation.store import Database
from simulation.tools import State
from simulation.values import digest
from simulation.world import World

HANG = 400.0
"""Virtual seconds in which every run must end."""
_HARMLESS = ("lease not renewed", "signals not read", "runs not taken up", "worker lost", "budgets not updated")
_HARMLESS += (
    "The connection was lost",
    "cannot be reached",
    "has taken this turn back",
    "was cancelled while it handled",
)
_HARMLESS += ("no longer owns the run", "This Runtime has closed", "was silent for", "during its last attempt")
"""What the warnings that faults rightly cause say. Any other fails the seed."""


@dataclass
class Outcome:
    seed: int
    plan: Plan | str
    failures: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    """The constructs that were generated, the faults that struck while a run was under way, and what came of them."""
    trace: list[tuple[float, object]] = field(default_factory=list)
    option: str = ""

    def timeline(self) -> str:
        return "\n".join(f"{at:10.6f}  {_line(what)}" for at, what in self.trace)

    def fingerprint(self) -> str:
        """A digest of all that happened, with every time and id."""
        return digest(self.trace)

    def report(self) -> str:
        faults = [f"{at:.3f}s {what}" for at, what in self.trace if isinstance(what, str) and what.startswith("FAULT")]
        replay = f"Replay it with: uv run --directory tests python -m simulation {self.option}{self.seed}"
        verdict = "failed" if self.failures else "passed"
        return "\n".join([f"Seed {self.seed} {verdict}.", *self.failures[:5], str(self.plan), *faults, replay])


def simulate(seed: int, *, long_work: bool = True) -> Outcome:
    outcome = Outcome(seed, plan := generate(seed, long_work=long_work))
    outcome.counts.update({part.kind for part in plan.sites.values()})
    outcome.counts.update({f"{part.variant} step" for part in plan.of_kind("step")})
    outcome.counts.update({"background task" for part in plan.of_kind("as_tool") if part.variant})
    outcome.counts.update({"web search" for part in plan.of_kind("agent") if part.variant == "searches"})
    disturbed = _Simulation(outcome, None)
    if outcome.failures or disturbed.was_cancelled:
        return outcome
    undisturbed = _Simulation(Outcome(seed, plan, outcome.failures, trace=outcome.trace), disturbed.world.choices)
    for part in (plan.root, *(start.parts[0] for start in plan.of_kind("start"))):
        got, expected = disturbed.results.get(part.name), undisturbed.results.get(part.name)
        if got != expected and not (part.scope.is_optional and None in (got, expected)):
            outcome.failures.append(f"result differs: {part.name} gave {got}, and undisturbed {expected}")
    for site, part in plan.sites.items():
        got, expected = disturbed.world.inputs.get(site), undisturbed.world.inputs.get(site)
        if got != expected and not part.scope.is_optional:
            outcome.failures.append(f"effect differs: site {site} ran with {got}, and undisturbed with {expected}")
    return outcome


class _Simulation:
    """Runs a plan and its children to their ends, and checks them. With `pinned` choices, nothing disturbs it."""

    def __init__(self, outcome: Outcome, pinned: dict[int, str] | None) -> None:
        self._seed, self._counts = f"{outcome.seed}/{pinned is None}", outcome.counts
        source = random.Random(self._seed)
        self._clock = clock = Clock(source.choice((1e-6, 2e-5, 1e-4)))
        self.world = world = World(outcome.plan, clock, source, pinned)
        self._database = Database(clock, source, 0 if world.is_undisturbed else source.choice((0.0003, 0.003, 0.01)))
        self._database.on_commit += [world.note, self._count]
        self._unfinished = {"first"}
        self.results: dict[str, tuple] = {}
        self.was_cancelled = False
        world.note("The undisturbed run" if world.is_undisturbed else "The run with faults")
        with seeded(self._seed, clock), warnings_to(world):
            self._cluster = Cluster(Program(world), self._database, self._seed)
            try:
                self._run()
                outcome.failures += world.failures
                outcome.trace += world.trace
            finally:
                self._cluster.dispose()

    def _run(self) -> None:
        cluster, clock, world, database = self._cluster, self._clock, self.world, self._database
        people = People(cluster, world.source, self._counts)
        size, cancel = len(world.plan.sites), partial(people.cancel, "first")
        faults = (
            None if world.is_undisturbed else Faults(cluster, world.source, self._counts, size, self._is_busy, cancel)
        )
        clock.run_until(lambda: all(node.runtime for node in cluster.nodes), HANG)
        cluster.nodes[0].start(lambda: self._start(people))
        if not clock.run_until(lambda: world.failures or not self._unfinished, HANG):
            return world.fail("hang", f"{sorted(self._unfinished)} did not end")
        if faults:
            faults.stop()
            self._counts["lost frame"] += cluster.network.lost if cluster.network else 0
        while not world.failures and (self._unfinished or any(node.busy_tasks() for node in cluster.nodes)):
            if clock.now > 2 * HANG:
                tasks = sorted(task.get_coro().__qualname__ for node in cluster.nodes for task in node.busy_tasks())
                return world.fail("task left", ", ".join(tasks))
            clock.after(0.2, lambda: None)
            clock.run_until(lambda: False, 0.2)
        if world.failures:
            return None
        for events in database.journals.values():
            checks.check_journal(world, events)
        for events in () if world.failures else database.journals.values():
            self._check_end(events, bool(faults and faults.has_cancelled))
            checks.check_signals(world, database, events)
            checks.check_once_each(world, events) if faults else None
        checks.check_effects(world, database, people.retries)
        checks.check_named_budget(world, database)

    async def _start(self, people: People) -> None:
        program = self._cluster.program
        try:
            await program.root.start(
                "the task",
                runtime=self._cluster.nodes[0].runtime,
                run_id="first",
                context=State(),
                budget=program.run_budget(),
                on_question=people.answer_to if self.world.is_undisturbed else None,
            )
        except CoveyError:
            if "first" not in self._database.journals:  # If it is stored, a host takes it up.
                raise

    def _is_busy(self) -> bool:
        return any(not isinstance(events[-1], RunEnded) for events in self._database.journals.values())

    def _check_end(self, events: list[Event], may_be_cancelled: bool) -> None:
        team, ended = events[0].agent, events[-1]
        if team in self.results:
            self.world.fail("child started twice", team)
        self.results[team] = ended.output
        if ended.status == "cancelled" and may_be_cancelled and ended.run_id == "first":
            self.was_cancelled = True
        elif ended.status != "completed":
            self.world.fail("run did not complete", f"{team} is {ended.status}: {ended.error}")

    def _count(self, event: Event) -> None:
        self._unfinished.add(event.run_id)
        if isinstance(event, RunEnded):
            self._counts[f"run {event.status}"] += 1
            if event.status != "waiting" and not is_resumable(event):
                self._unfinished.remove(event.run_id)
        elif isinstance(event, RunResumed):
            self._counts["takeover"] += not isinstance(self._database.journals[event.run_id][-2], RunEnded)
        elif isinstance(event, QuestionAsked):
            self._counts[f"{event.question.kind} question"] += 1
        elif isinstance(event, SignalRejected):
            self._counts["signal set aside"] += 1


@contextmanager
def warnings_to(world: World) -> Iterator[None]:
    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            text = f"{record.getMessage()} {record.exc_info[1] if record.exc_info else ''}"
            if record.levelno > logging.WARNING or not any(words in text for words in _HARMLESS):
                world.fail("warning", text)

    logger, handler = logging.getLogger("covey"), Handler(logging.WARNING)
    propagates, logger.propagate = logger.propagate, False
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.propagate = propagates


def _line(what: object) -> str:
    if not isinstance(what, Event):
        return str(what)
    if isinstance(what, Checkpoint):
        details = "; ".join(f"{e.what} {e.number} {e.signature or ''} {e.key} @{e.at}" for e in what.entries)
    else:
        shown = ("arguments", "status", "error", "reason", "id", "changed", "data", "answer")
        details = " ".join(f"{name}={value}" for name in shown if (value := getattr(what, name, None)))
    return f"{what.run_id} #{what.seq} {what.type} {what.path} {details:.400}"
