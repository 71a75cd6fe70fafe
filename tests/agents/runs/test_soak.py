"""A loaded cluster under named budgets, with kills, freezes, database restarts and poison runs.

COVEY_SOAK_MINUTES=30 is the long mode, with 1,000 runs in flight and the default lease.
"""

import asyncio
import itertools
import math
from collections import Counter, defaultdict
from contextlib import AsyncExitStack
from functools import partial
from time import monotonic

import psutil
import pytest

from covey import Budget, Budgets, Done, Reject, RunResumed, Runs, Runtime
from covey.runtime._run_record import RunKey
from support.crashing import Books
from support.effects import assert_nothing_was_repeated
from support.fleet import Worker
from support.soak import LEASE, MINUTES, POISONED, poison, team

IN_FLIGHT = 1000 if MINUTES else 100
SECONDS = 60 * MINUTES or 14 * LEASE
TENANTS = [Budget(name=f"tenant{n}", model_calls=10**9, concurrency=IN_FLIGHT // 10) for n in range(9)]
# A run takes three calls, and about three leases. This is a third of what a tenth of the runs want.
TIGHT = Budget(name="tight", model_calls=int(IN_FLIGHT * SECONDS / LEASE / 30))

pytestmark = pytest.mark.timeout(SECONDS + 90 * LEASE)


class Client:
    """Keeps the cluster busy, and checks each run that ends against what really happened."""

    def __init__(self, runtime, effects):
        self._runtime, self._runs, self._effects = runtime, Runs(runtime), effects
        self._numbers, self._happened, self._processes = itertools.count(), defaultdict(Counter), defaultdict(list)
        self._answered, self._half_a_line = defaultdict(set), ""
        self.in_flight, self.calls, self.counts, self.longest = {}, Counter(), Counter(), 0.0
        self.poisoned = []

    async def fill(self):
        await asyncio.gather(*(self._start() for _ in range(min(100, IN_FLIGHT - len(self.in_flight)))))

    async def _start(self):
        budget = [*TENANTS, TIGHT][(number := next(self._numbers)) % 10]
        task = f"task{number}"
        await self._hand_over(team, task, context=Books(task=task), budget=Budget(within=budget))
        self.in_flight[task] = budget.name, monotonic()

    async def poison(self):
        self.poisoned.append(await self._hand_over(poison, f"poison{len(self.poisoned)}"))

    async def _hand_over(self, member, task, **options):
        result = await member.run(task, runtime=self._runtime, run_id=task, **options)
        self._answered[task].add(door := result.pending[0].id)
        await (run := await self._runs.get(task)).answer(door, task)
        return run

    async def collect(self, steady):
        listed = [
            await self._runs.list(team="support", status=status, limit=IN_FLIGHT)
            for status in ("waiting", "completed", "exhausted", "failed", "cancelled")
        ]
        *lines, self._half_a_line = (self._half_a_line + self._effects.read()).split("\n")
        for line in lines:
            task, kind, *rest = line.split()
            self._happened[task][line] += 1
            if kind == "saw":
                self._processes[task].append((int(rest[0]), int(rest[1])))
        await asyncio.gather(*(self._look_up_payments(info.id) for info in listed[0]))
        await asyncio.gather(*(self._check(info.id, steady) for ended in listed[1:] for info in ended))

    async def _look_up_payments(self, task):
        run = await self._runs.get(task)
        events = await self._runtime.store.journal.read(RunKey("", task))
        for question in getattr(events[-1], "pending", ()):
            if question.id not in self._answered[task]:
                self._answered[task].add(question.id)
                paid = self._happened[task][f"{task} pay {question.arguments['n']}"]
                await run.answer(question.id, Done() if paid else Reject())

    async def _check(self, task, steady):
        run = await self._runs.get(task)
        result, events, happened = await run.wait(), [event async for event in run], self._happened.pop(task, {})
        budget, started = self.in_flight.pop(task)
        assert_nothing_was_repeated(task, events, happened)
        if (budget, result.status) != ("tight", "exhausted"):
            assert result.output == f"{task} billed"
            assert sorted(result.context["counted"]) == [0, 1, 2]
        # A frozen worker finishes its call late, so the order of the steps tells more than that of the notes.
        steps = self._processes.pop(task, [])
        first = min((step for process, step in steps if process == steady), default=math.inf)
        assert all(process == steady for process, step in steps if step > first), f"the healthy worker lost {task}"
        self.calls[budget] += sum(count for line, count in happened.items() if " model " in line)
        self.counts[result.status] += 1
        self.counts["takeovers"] += sum(isinstance(event, RunResumed) and event.after_loss for event in events)
        self.longest = max(self.longest, monotonic() - started)
        del self._answered[task]
        await self._runs.delete(task)


class ExposedWorker(Worker):
    """A worker that hosts the poison team, and so can end at any moment: as it starts, or just before a freeze."""

    async def start(self):
        try:
            await super().start()
        except AssertionError:
            assert await self.process.wait() == POISONED

    async def freeze(self, seconds):
        try:
            await super().freeze(seconds)
        except ProcessLookupError:
            assert self.process.returncode == POISONED
            await self.restart()
            await self.freeze(seconds)


async def revive(workers):
    """Be the supervisor of workers that a poison run has ended."""
    for worker in workers:
        if worker.process.returncode == POISONED:
            await worker.restart()


async def break_things(client, workers, postgres):
    """One fault after another, in a round that the short mode gets through once."""

    async def restart_database():
        await asyncio.to_thread(postgres.stop)
        await asyncio.sleep(1.2 * LEASE)
        await asyncio.to_thread(postgres.start)

    for one, other in itertools.cycle([workers, workers[::-1]]):
        faults = {"poison runs": client.poison, "kills": one.restart, "database restarts": restart_database}
        for name, fault in (faults | {"freezes": partial(other.freeze, 2 * LEASE)}).items():
            calm_until = monotonic() + (6 if MINUTES else 1.5) * LEASE
            while monotonic() < calm_until:
                await revive(workers)
                await asyncio.sleep(0.1)
            yield
            await fault()
            client.counts[name] += 1


async def test_no_healthy_run_is_lost_or_stuck_and_no_budget_is_passed(postgres, postgres_url, effects_file):
    options = ["--transport", "inproc://", "--store", postgres_url]
    steady = Worker(*options, target="support.soak:team", lease=LEASE)  # Nothing is done to this one.
    workers = [ExposedWorker(*options, target="support.soak:both", lease=LEASE) for _ in range(2)]
    async with AsyncExitStack() as stack:
        for worker in (steady, *workers):
            stack.push_async_callback(worker.stop)
        await asyncio.gather(*(worker.start() for worker in (steady, *workers)))
        effects_file.touch()
        runtime = await stack.enter_async_context(Runtime(store=postgres_url, lease=LEASE))
        client, memory, end = Client(runtime, stack.enter_context(effects_file.open())), [], monotonic() + SECONDS

        async def keep_busy():
            while monotonic() < end or client.in_flight:
                if monotonic() < end:
                    await client.fill()
                    memory.append(psutil.Process(steady.process.pid).memory_info().rss)
                await asyncio.sleep(LEASE / 20)
                await client.collect(steady.process.pid)

        busy = asyncio.create_task(keep_busy())
        async for _ in break_things(client, workers, postgres):
            if busy.done() or (monotonic() > end and client.counts["freezes"]):
                break
        ending = asyncio.gather(busy, *(settled(run) for run in client.poisoned))
        while not ending.done():
            await revive(workers)
            await asyncio.sleep(0.1)
        _, *failures = await ending
        balances = {budget: await Budgets(runtime).get(budget.name) for budget in [*TENANTS, TIGHT]}

    thirds = [max(memory[len(memory) * n // 3 : len(memory) * (n + 1) // 3]) / 2**20 for n in range(3)]
    print(f"{dict(client.counts)}, longest run {client.longest:.0f} s, most MiB in each third {thirds}")
    print(f"{client.calls['tight']} calls made of {TIGHT.model_calls}, {balances[TIGHT].spent.model_calls} charged")
    for budget, balance in balances.items():
        assert client.calls[budget.name] <= balance.spent.model_calls + balance.reserved.model_calls
        assert balance.spent.model_calls + balance.reserved.model_calls <= budget.model_calls
    assert all("has lost 4 processes in a row" in str(result.error) for result in failures)
    assert client.counts["takeovers"] and client.counts["completed"] >= IN_FLIGHT
    if MINUTES:
        assert client.calls["tight"] >= 0.95 * TIGHT.model_calls
        assert thirds[2] <= 1.1 * thirds[1]


async def settled(run):
    while (result := await run.wait()).status == "waiting":
        await asyncio.sleep(0.1)
    return result
