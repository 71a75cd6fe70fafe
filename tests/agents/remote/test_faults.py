"""Runs over real workers while things break. COVEY_RUNS=500 is the long mode."""

import asyncio
import itertools
import os
import signal
from contextlib import AsyncExitStack

import pytest

from covey import Budget, Budgets, Done, NodeLost, Reject, Remote, RunResumed, Runs, Runtime, StepFailed
from support.actors import until
from support.crashing import Books
from support.effects import assert_nothing_was_repeated, effects
from support.fleet import LEASE, Worker, team
from support.hosts import HUB, separate_hosts
from support.nats import NatsServer, free_port
from support.scripts import events_of

RUNS = int(os.environ.get("COVEY_RUNS", "40"))
pytestmark = pytest.mark.timeout(150 + RUNS)


@pytest.fixture
def noted(effects_file, monkeypatch):
    monkeypatch.setenv("COVEY_STORE", "memory://")
    monkeypatch.setenv("COVEY_SECRET", "a secret for this test only")
    return effects_file


@pytest.fixture
async def hire():
    async with AsyncExitStack() as stack:

        async def start(*workers):
            for worker in workers:
                stack.push_async_callback(worker.stop)
            return await asyncio.gather(*(worker.start() for worker in workers))

        yield start


async def survive(store, noted, faults, rounds):
    """Feed runs to the workers through the store while `faults` happen in turn, and check every one."""
    tasks = [f"task{n}" for n in range(RUNS)]
    tight = Budget(name="tight", model_calls=RUNS // 5)  # for every fifth run, each of which needs three
    async with Runtime(store=store) as client:
        runs, doors = Runs(client), []
        for n, task in enumerate(tasks):
            budget = None if n % 5 else tight
            result = await team.run(task, runtime=client, run_id=task, context=Books(task=task), budget=budget)
            doors.append((await runs.get(task), result.pending[0].id))
        share = -(-RUNS // rounds)
        for start, fault in zip(range(0, share * rounds, share), itertools.cycle(faults)):
            await asyncio.gather(*(run.answer(door, run.id) for run, door in doors[start : start + share]))
            await half_at_work(noted, [task for n, task in enumerate(tasks) if n % 5 and start <= n < start + share])
            await fault()
        results = [await finish(run, noted) for run, _ in doors]
        journals = [await events_of(client, task) for task in tasks]
        balance = await Budgets(client).get("tight")
    happened = effects(noted)
    for n, (task, result, events) in enumerate(zip(tasks, results, journals, strict=True)):
        assert_nothing_was_repeated(task, events, happened)
        if n % 5 or result.status != "exhausted":
            assert (result.output, sorted(result.context["counted"])) == (f"{task} billed", [0, 1, 2])
    calls = sum(happened[f"{task} model {agent}"] for task in tasks[::5] for agent in ("triage", "billing"))
    assert 0 < calls <= balance.spent.model_calls + balance.reserved.model_calls <= tight.model_calls
    interrupted = sum(isinstance(event, StepFailed) and event.interrupted for events in journals for event in events)
    resumed = sum(isinstance(event, RunResumed) for events in journals for event in events) - RUNS
    print(f"{RUNS} runs, {rounds} faults, {interrupted} steps interrupted, {resumed} further resumptions")
    assert interrupted, "no fault hit a step in flight"


async def half_at_work(noted, tasks):
    """Wait until half of these runs have called a model, so that a fault finds steps in flight on a slow machine."""

    def is_so():
        happened = effects(noted)
        return 2 * sum(bool(happened[f"{task} model triage"]) for task in tasks) >= len(tasks)

    await until(is_so)


async def finish(run, noted):
    answered = set()
    while (result := await run.wait()).status == "waiting":
        for question in result.pending:
            if question.kind == "interrupted" and question.id not in answered:
                answered.add(question.id)  # The old process may be alive, so a missing payment is not retried.
                paid = effects(noted)[f"{run.id} pay {question.arguments['n']}"]
                await run.answer(question.id, Done() if paid else Reject())
        await asyncio.sleep(0.05)
    return result


@pytest.mark.parametrize("transport", ["zeromq", "nats"])
async def test_every_run_finishes_once_while_workers_and_servers_fail(transport, postgres, postgres_url, noted, hire):
    async with AsyncExitStack() as stack:
        broker = stack.enter_context(NatsServer()) if transport == "nats" else None
        address = broker.url if broker else "tcp://127.0.0.1:0"
        one, two, three = await hire(*(Worker("--transport", address, "--store", postgres_url) for _ in range(3)))

        async def restart_broker():
            broker.stop()
            await asyncio.to_thread(broker.start)

        faults = [one.restart, two.freeze, lambda: asyncio.to_thread(postgres.restart)]
        await survive(postgres_url, noted, [*faults, restart_broker if broker else three.restart], max(4, RUNS // 40))


async def test_every_run_finishes_once_under_partitions_between_hosts(postgres, postgres_url, noted, hire):
    async with separate_hosts(3, postgres.port) as network:
        store = postgres_url.replace("127.0.0.1", HUB)
        workers = [
            Worker("--transport", f"tcp://{network.address(host)}:7000", "--store", store, prefix=network.prefix(host))
            for host in range(3)
        ]
        await hire(*workers)

        def cut_off(host):
            async def fault():
                network.link(host, "down")
                await asyncio.sleep(2 * LEASE)
                network.link(host, "up")

            return fault

        await survive(postgres_url, noted, [cut_off(host) for host in range(3)], max(2, RUNS // 60))


async def test_without_a_shared_store_the_error_names_the_dead_node(noted, hire):
    (worker,) = await hire(Worker("--transport", address := f"tcp://127.0.0.1:{free_port()}"))
    async with Runtime(
        "tcp://127.0.0.1:0", peers=[address], secret=os.environ["COVEY_SECRET"], node_timeout=LEASE
    ) as client:
        run = await Remote("billing").start("task", runtime=client, context=Books(task="task"))
        await until(noted.exists)
        await worker.stop()
        result = await run.wait()
    assert isinstance(result.error, NodeLost) and worker.greeting.split()[1] in str(result.error)


async def test_workers_finish_the_work_in_hand_on_sigterm(noted, hire):
    (worker,) = await hire(Worker("--transport", address := f"tcp://127.0.0.1:{free_port()}", "--processes", "2"))
    async with Runtime("tcp://127.0.0.1:0", peers=[address], secret=os.environ["COVEY_SECRET"]) as client:
        await until(lambda: sum("agent:billing" in node.hosts for node in client.nodes()) == 2)
        runs = [await Remote("billing").start(f"t{n}", runtime=client, context=Books(task=f"t{n}")) for n in range(6)]
        await until(lambda: sum(" model " in line for line in effects(noted)) == 6)
        await worker.stop(signal.SIGTERM)
        assert [(await run.wait()).output for run in runs] == [f"t{n} billed" for n in range(6)]
    assert worker.process.returncode == 0
