"""The engine keeps its promises under seeded faults, and the simulation notices when it does not."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from covey.agents.engine._call_log import CallLog
from covey.agents.engine._replayer import Replayer
from covey.agents.runs._signal_queues import SignalQueues
from covey.runtime.runs._accounts import Balance
from covey.runtime.runs._journal import StepIndex
from covey.runtime.runs._ledger import Ledger
from covey.runtime.runs._shared import SharedBudgets
from covey.runtime.stores._memory_runs import MemoryRuns
from simulation.faults import FAULTS, NETWORK_FAULTS
from simulation.plan import BLOCKS, CALLS, FUNCTIONS, LONG_WORK_STEPS, STEPS, TEAMS
from simulation.seeds import simulate

SEEDS = range(300)
CONSTRUCTS = (*TEAMS, *FUNCTIONS, *CALLS, *BLOCKS, "agent", "remote", "as_tool", *(f"{kind} step" for kind in STEPS))
CONSTRUCTS += (
    "background task",
    "web search",
    *(f"{kind} step" for kinds in LONG_WORK_STEPS.values() for kind in kinds),
)
CONSEQUENCES = (
    *("takeover", "lost frame", "early signal", "late signal", "signal set aside"),
    *(f"run {status}" for status in ("waiting", "exhausted", "failed", "cancelled", "completed")),
    *(f"{kind} question" for kind in ("input", "approval", "interrupted")),
)


def test_every_seed_passes_and_together_they_try_everything():
    counts = Counter()
    for seed in SEEDS:
        outcome = simulate(seed)
        assert not outcome.failures, outcome.report()
        counts += outcome.counts
    assert [name for name in (*CONSTRUCTS, *FAULTS, *NETWORK_FAULTS, *CONSEQUENCES) if counts[name] < 3] == []


@pytest.mark.parametrize(
    "seed", [6018, 47540, 6600], ids=["nested timeouts", "a confirmed outcome is lost", "a failed turn is given again"]
)
def test_a_seed_with_long_work_and_a_rare_interleaving_passes(seed):
    outcome = simulate(seed)
    assert not outcome.failures, outcome.report()


@pytest.mark.parametrize(
    "seed", [7909, 12869, 15775, 23220, 28066, 28472, 34667, 36353, 38147, 40031, 41220, 44234, 46957, 60039, 88335]
)
def test_a_seed_with_a_rare_interleaving_passes(seed):
    outcome = simulate(seed, long_work=False)  # which would change the interleaving
    assert not outcome.failures, outcome.report()


def test_a_seed_replays_exactly_in_another_process_whatever_ran_before_it():
    seeds = list(range(25))
    script = f"from simulation.seeds import simulate; print(*(simulate(n).fingerprint() for n in {seeds[::-1]}))"
    options = {"cwd": Path(__file__).parents[1], "env": os.environ | {"PYTHONHASHSEED": "17"}, "text": True}
    elsewhere = subprocess.check_output([sys.executable, "-c", script], **options).split()[::-1]
    assert elsewhere == [simulate(seed).fingerprint() for seed in seeds]
    assert len(set(elsewhere)) == len(seeds)


def swapped_results(patch):
    """A call gets the next record of its kind, and results are returned as they come and not as they were logged."""

    def claim(log, signature, *others):
        number = next((n for n, record in log.unclaimed.items() if record.signature.kind == signature.kind), None)
        return log.unclaimed.pop(number, None)

    patch.setattr(CallLog, "claim", claim)
    patch.setattr(CallLog, "is_replaying", False)


def stale_owner_not_fenced(patch):
    patch.setattr(MemoryRuns, "_held", lambda runs, lease: runs._runs[lease.run])


def reservation_not_released(patch):
    patch.setattr(SharedBudgets, "settle", lambda budgets, accounts, reserved, spent: None)


def spending_forgotten_on_resume(patch):
    patch.setattr(Ledger, "balance", lambda ledger, of: ledger._balances.setdefault(of.name, Balance(of)))


def signal_never_used_up(patch):
    """Only those of the right type, since a wait would take and reject any other without end."""
    apply = SignalQueues.apply
    patch.setattr(
        SignalQueues, "apply", lambda queues, e: apply(queues, e) if "wrong" in getattr(e, "id", "") else None
    )


def finished_tools_forgotten_on_resume(patch):
    def index(steps, event):
        if event.type != "tool_finished" or event.seq > steps.__dict__.get("committed", 0):
            original(steps, event)
        else:
            steps.in_flight.pop(event.path, None)

    original = StepIndex._index
    patch.setattr(StepIndex, "_index", index)


def steps_run_while_a_wait_unwinds(patch):
    def halt(replayer, ending):
        if (function := replayer.tasks.main) and not function.cancelling():
            function.cancel()
            replayer._loop.call_later(0.02, original, replayer, ending)

    original = Replayer._halt
    patch.setattr(Replayer, "_halt", halt)


@pytest.mark.parametrize(
    ("plant", "check"),
    [
        (swapped_results, ("step ran with two inputs", "result differs", "effect differs")),
        (stale_owner_not_fenced, "journal out of order"),
        (reservation_not_released, "reservation leaked"),
        (spending_forgotten_on_resume, "budget passed"),
        (signal_never_used_up, "signal taken twice"),
        (finished_tools_forgotten_on_resume, "finished step ran twice"),
        (steps_run_while_a_wait_unwinds, "step ran because of a wait"),
    ],
    ids=lambda value: getattr(value, "__name__", "found"),
)
def test_a_planted_fault_is_found_and_reported_with_its_seed(plant, check, monkeypatch):
    plant(monkeypatch)
    found = (outcome for outcome in map(simulate, SEEDS) if any(each.startswith(check) for each in outcome.failures))
    outcome = next(found, None)
    assert outcome, "No seed found it."
    print(outcome.report())
    assert f"python -m simulation {outcome.seed}" in outcome.report() and str(outcome.plan) in outcome.report()
    assert simulate(outcome.seed).failures == outcome.failures
