"""Run Covey and its peers in turn on the same work, and write the results as tables and a chart."""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
from contextlib import nullcontext, suppress
from dataclasses import asdict
from datetime import date
from pathlib import Path
from time import monotonic

import report
from database import postgres_server
from environments import HERE, covey_core, environment
from plan import ACTORS, BARE_STEPS, COVEY_STATEMENT, FLOOR, GROWTH, GROWTH_SIZES, PEERS, SCALE, WORKLOADS
from report import Comparison, Results, Samples

Command = list[str | Path]
FAILED = "failed"
PATIENCE = 600  # Seconds before even Covey is taken to have hung.
CONTENDER = 1 / 1.5  # A peer further behind the best than this, on every figure, is not run again.


def commands(workload: str, peers: list[str]) -> dict[str, Command]:
    """What to run for each contestant. This installs whatever is missing."""
    if workload == "imports":
        found: dict[str, Command] = {"covey": [covey_core(), "imports.py", workload, COVEY_STATEMENT]}
    else:
        script = "actors" if workload in ACTORS else "postgres" if workload.startswith("postgres") else "agents"
        found = {"covey": [sys.executable, f"covey_{script}.py", workload]}
    for name in peers:
        peer = PEERS[name]
        if workload == "imports" and workload in peer.workloads:
            python = environment(f"{name}-core" if peer.extras else name, peer.core)
            found[name] = [python, "imports.py", workload, peer.statement]
        elif workload in peer.workloads:
            python = environment(name, peer.core + peer.extras)
            found[name] = [python, f"peer_{name}.py", BARE_STEPS.get(workload, workload)]
    if workload in FLOOR:
        found["floor"] = [sys.executable, "floor.py", workload]
    return found


def sample(title: str, command: Command, limit: float, samples: Samples) -> None:
    """Run a command in a new process, and add what it prints to `samples`."""
    start = monotonic()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=HERE, start_new_session=True, **pipes) as process:
        try:
            output, errors = process.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            samples.problem = f"stopped after {limit:g} s"
        else:
            if process.returncode == 0:
                samples.repeats.append(json.loads(output.splitlines()[-1]))
            else:
                samples.problem = FAILED
                print(errors[-3000:], file=sys.stderr)
        finally:
            with suppress(ProcessLookupError):  # Its servers must not outlive it and slow the next one.
                os.killpg(process.pid, signal.SIGKILL)
    shown = samples.problem or ", ".join(f"{key} {report.number(value)}" for key, value in samples.repeats[-1].items())
    print(f"{title:36} {monotonic() - start:5.1f} s   {shown}", file=sys.stderr)


def is_contender(name: str, workload: str, samples: dict[str, Samples]) -> bool:
    first, *others = WORKLOADS[workload].rows
    rows = [first, *(row for row in others if row.target)]
    return name in PEERS and any((Comparison(workload, row, samples).ratio(name) or 0) >= CONTENDER for row in rows)


def compare(workloads: list[str], peers: list[str], repeat: int, thorough: bool) -> Results:
    planned = {workload: commands(workload, peers) for workload in workloads}
    results = {workload: {name: Samples() for name in planned[workload]} for workload in workloads}
    for workload, samples in results.items():
        for turn in range(repeat):  # In turns, so that a slow spell of the machine falls on all alike.
            for name, command in planned[workload].items():
                wanted = turn == 0 or thorough or name in ("covey", "floor") or is_contender(name, workload, samples)
                if wanted and not samples[name].problem:
                    limit = PATIENCE if thorough or name == "covey" else WORKLOADS[workload].limit
                    sample(f"{workload}: {name}", command, limit, samples[name])
    return results


def check_scale(names: list[str], repeat: int) -> dict[str, Samples]:
    checks = {command: Samples() for name in names for command in SCALE[name]}
    for _ in range(repeat):
        for command, samples in checks.items():
            sample(f"scale: {command}", [sys.executable, "covey_scale.py", *command.split()], PATIENCE, samples)
    return checks


def check_growth(names: list[str], repeat: int) -> Results:
    results = {work: {str(size): Samples() for size in GROWTH_SIZES} for name in names for work in GROWTH[name]}
    for work, sizes in results.items():
        for _ in range(repeat):
            for size, samples in sizes.items():
                sample(f"growth: {work} {size}", [sys.executable, "covey_growth.py", work, size], PATIENCE, samples)
    return results


def conditions() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine())
    machine = f"{len(os.sched_getaffinity(0))} cores of {processor}, Linux, Python {platform.python_version()}, asyncio"
    return f"Measured on {date.today()}: {machine}. The models are scripted, so this is overhead alone."


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    names = ["speed", *WORKLOADS, "scale", *SCALE, "growth", *GROWTH]
    groups = ["speed", "scale", "growth"]
    add = parser.add_argument
    add("--workloads", nargs="+", choices=names, default=groups, metavar="NAME", help=", ".join(names))
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS), metavar="NAME", help=", ".join(PEERS))
    add("--repeat", type=int, default=3, metavar="N", help="samples of each workload (default: 3)")
    add("--thorough", action="store_true", help="repeat the slow peers too, and let them finish")
    add("--out", type=Path, default=HERE / "results", metavar="FOLDER", help="default: benchmarks/results")
    arguments = parser.parse_args()
    if arguments.repeat < 1:
        parser.error("--repeat must be at least 1")
    if sys.platform != "linux" or not __debug__:
        parser.error("the benchmarks read memory from Linux's /proc, and check their work with assert: do not use -O")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    chosen, out = set(arguments.workloads), arguments.out
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every sample would compile its framework anew.
    out.mkdir(parents=True, exist_ok=True)
    measured: list[tuple[str, Samples]] = []

    if workloads := [name for name in WORKLOADS if chosen & {name, "speed"}]:
        with postgres_server() if any(name.startswith("postgres") for name in workloads) else nullcontext():
            results = compare(workloads, arguments.peers, arguments.repeat, arguments.thorough)
        measured += [pair for samples in results.values() for pair in samples.items()]
        (out / "speed.json").write_text(json.dumps(results, default=asdict, indent=1) + "\n")
        versions = ", ".join(requirement for name in arguments.peers for requirement in PEERS[name].core)
        text = f"{conditions()}\n\n{report.speed_tables(results)}\nPeers: {versions or 'none'}.\n"
        (out / "speed.md").write_text(text, encoding="utf-8")
        (out / "speed.svg").write_text(report.chart(results), encoding="utf-8")
        print(text)

    if names := [name for name in SCALE if chosen & {name, "scale"}]:
        checks = check_scale(names, arguments.repeat)
        measured += [("covey", samples) for samples in checks.values()]
        text = f"{conditions()}\n\n{report.scale_table(checks)}"
        (out / "scale.md").write_text(text, encoding="utf-8")
        print(text)

    if names := [name for name in GROWTH if chosen & {name, "growth"}]:
        growth = check_growth(names, arguments.repeat)
        measured += [("covey", samples) for sizes in growth.values() for samples in sizes.values()]
        text = f"{conditions()}\n\n{report.growth_table(growth)}"
        (out / "growth.md").write_text(text, encoding="utf-8")
        print(text)

    return int(any(samples.problem == FAILED or (name == "covey" and samples.problem) for name, samples in measured))


if __name__ == "__main__":
    sys.exit(main())
