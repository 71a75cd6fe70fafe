"""`python -m simulation 17` replays a seed and shows all that happened. `python -m simulation 0 5000` tries a range."""

import argparse
import gc
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from simulation.mail_seeds import simulate_mail
from simulation.seeds import Outcome
from simulation.seeds import simulate as simulate_run

_BATCH = 100
_REPORTS = 3


def try_seeds(
    simulate: Callable[[int], Outcome], seeds: range
) -> tuple[Counter[str], list[tuple[int, str, str]], float]:
    counts, failed, began = Counter(), [], time.process_time()
    for seed in seeds:
        outcome = simulate(seed)
        counts += outcome.counts
        if outcome.failures:
            failed.append((seed, outcome.failures[0], outcome.report()))
    return counts, failed, time.process_time() - began


def warm_up(simulate: Callable[[int], Outcome]) -> None:
    """Load what is loaded on first use, and spare the garbage collector from looking at it again."""
    try_seeds(simulate, range(5))
    gc.freeze()
    gc.set_threshold(50_000)


def main() -> int:
    parser = argparse.ArgumentParser("python -m simulation", description=__doc__)
    parser.add_argument("start", type=int)
    parser.add_argument("stop", type=int, nargs="?", help="the first seed that is left out")
    parser.add_argument("-n", "--processes", type=int, default=1)
    parser.add_argument("--mail", action="store_true", help="agents with mailboxes, subscriptions and a queue")
    options = parser.parse_args()
    simulate = simulate_mail if options.mail else simulate_run
    if options.stop is None:
        outcome = simulate(options.start)
        print(outcome.timeline(), outcome.report(), f"Fingerprint: {outcome.fingerprint()}", sep="\n")
        return bool(outcome.failures)
    seeds, totals, failures, seconds = range(options.start, options.stop), Counter(), 0, 0.0
    with ProcessPoolExecutor(options.processes, initializer=warm_up, initargs=[simulate]) as pool:
        for counts, failed, spent in pool.map(
            partial(try_seeds, simulate), [seeds[at : at + _BATCH] for at in range(0, len(seeds), _BATCH)]
        ):
            totals, seconds = totals + counts, seconds + spent
            for seed, failure, report in failed:
                failures += 1
                print(report if failures <= _REPORTS else f"Seed {seed} failed. {failure:.500}", flush=True)
    print(", ".join(f"{name}: {count:,}" for name, count in sorted(totals.items())))
    print(f"{len(seeds):,} seeds, {failures:,} failed, {1000 * seconds / max(1, len(seeds)):.1f} ms of CPU a seed")
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
