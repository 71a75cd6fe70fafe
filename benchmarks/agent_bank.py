"""How often an agent bank of 50 roles finds the right one, with a real embedder.

    python benchmarks/agent_bank.py [--embedder SPEC] [--sets tuning ...] [--misses]

A model wrote the roles and the requests. Each row of agent_bank_requests.csv names its set, and a new set needs only
new rows. Choose settings with `--sets tuning`, and quote the others. Each set is searched twice: with roles that have
only a name and a description, and with their tuning requests as `examples`. A request is never its own example, so
a role has two examples for the tuning set and three for any other.
"""

import argparse
import asyncio
import csv
import statistics
import time
from collections import defaultdict
from operator import mul
from pathlib import Path

from covey import Runtime
from covey.captain import AgentBank, Role

OFFERED = 8


def rows_of(name):
    with Path(__file__).with_name(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


ROLES, REQUESTS = rows_of("agent_bank_roles.csv"), rows_of("agent_bank_requests.csv")
TUNING = defaultdict(list)
for row in REQUESTS:
    if row["set"] == "tuning":
        TUNING[row["role"]].append(row["request"])


def roles(*, examples, asked=()):
    return [
        Role(
            name=row["role"],
            description=row["description"],
            examples=[each for each in TUNING[row["role"]] if examples and each not in asked],
        )
        for row in ROLES
    ]


def rounds(name):
    """A set's pairs of role and request, in groups that can be asked of one bank."""
    if name == "tuning":
        return [list(zip(TUNING, requests, strict=True)) for requests in zip(*TUNING.values(), strict=True)]
    return [[(row["role"], row["request"]) for row in REQUESTS if row["set"] == name]]


async def measure(bank, name, *, examples, misses):
    results, seconds = [], []
    for pairs in rounds(name):
        async with Runtime() as runtime:
            await bank.add(runtime, roles(examples=examples, asked={request for _, request in pairs}))
            for right, request in pairs:
                start = time.perf_counter()
                found = await bank.search(runtime, request, limit=OFFERED)
                seconds.append(time.perf_counter() - start)
                results.append((request, right, [role.name for role in found]))
    first = sum(found[0] == right for _, right, found in results)
    offered = sum(right in found for _, right, found in results)
    shares = [f"{count}/{len(results)} ({count / len(results):.0%})" for count in (first, offered)]
    cells = [name, "yes" if examples else "no", *shares, f"{statistics.median(seconds) * 1000:.0f}"]
    print(f"| {' | '.join(cells)} |", flush=True)
    for request, right, found in results:
        if misses and found[0] != right:
            print(f"    {request!r}: {found[0]}, not {right}")


async def drift(bank):
    """A role under another name should be recognised, and no role should be taken for a different one."""
    known = await bank.embedder.embed([role.summary for role in roles(examples=False)])
    renamed = await bank.embedder.embed([f"{row['other name']}: {row['other description']}" for row in ROLES])
    recognised = mistaken = 0
    for at, vector in enumerate(renamed):
        scores = [sum(map(mul, vector, each)) for each in known]
        recognised += scores[at] == max(scores) >= bank.fit
        mistaken += max(scores[:at] + scores[at + 1 :]) >= bank.fit
    print(f"renamed roles at fit={bank.fit}: recognised {recognised}/{len(ROLES)}")
    print(f"taken for another role when their own is absent: {mistaken}/{len(ROLES)}")


async def main():
    if unknown := {row["role"] for row in REQUESTS} - {row["role"] for row in ROLES}:
        raise SystemExit(f"Some requests are for roles that do not exist: {', '.join(sorted(unknown))}.")
    sets = list(dict.fromkeys(row["set"] for row in REQUESTS))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--embedder", help='such as "local:FOLDER" (default: that of AgentBank)')
    parser.add_argument("--sets", nargs="+", choices=sets, default=sets)
    parser.add_argument("--misses", action="store_true", help="list the requests whose first hit was wrong")
    options = parser.parse_args()
    bank = AgentBank(embedder=options.embedder) if options.embedder else AgentBank()
    print(bank.embedder.name)
    print(f"| set | examples | first | among {OFFERED} | median ms |\n{'|---' * 5}|")
    for name in options.sets:
        for examples in (False, True):
            await measure(bank, name, examples=examples, misses=options.misses)
    await drift(bank)


if __name__ == "__main__":
    asyncio.run(main())
