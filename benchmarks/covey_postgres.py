"""Covey on PostgreSQL: the `handoff` run, with and without a named budget, on one node, on two and from a queue."""

import asyncio
import json
import sys
from functools import partial
from time import perf_counter

import queueing
from common import MODEL, POSTGRES_RUNS, TEXT, fresh_database, main
from covey_agents import handoff_team, script

from covey import Budget, Budgets, Runtime

TENANT = Budget(within=Budget(name="tenant", tokens=10**12, per="day"))


def run_on(runtime, budget, model=None):
    team = handoff_team(model)

    async def run():
        return (await team.run(TEXT, runtime=runtime, budget=budget)).output

    return run


async def check_ledger(runtime, runs):
    balance = await Budgets(runtime).get("tenant")
    assert (balance.spent.model_calls, balance.reserved.tokens) == (3 * runs, 0), balance


async def postgres():
    with fresh_database() as url:
        async with Runtime(store=url) as runtime:
            return await script.in_flight(run_on(runtime, None))


async def postgres_budget():
    with fresh_database() as url:
        async with Runtime(store=url) as runtime:
            figures = await script.in_flight(run_on(runtime, TENANT))
            await check_ledger(runtime, script.tool_calls)
    return figures


async def postgres_openai():
    """All that a service has: the database, a tenant's budget, and the OpenAI client."""
    with fresh_database() as url:
        async with Runtime(store=url) as runtime:
            figures = await script.in_flight_through_openai(lambda: run_on(runtime, TENANT, f"openai:{MODEL}"))
            await check_ledger(runtime, script.tool_calls)
    return figures


async def node(url):
    """One of two. It warms up, says so, and starts when it is told to."""

    async def together():
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.readline)

    async with Runtime(store=url) as runtime:
        await script.in_flight(run_on(runtime, TENANT), together)
    return {"runs": script.tool_calls}


async def postgres_two_nodes():
    """Each node has as many runs in flight as one has alone."""
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    with fresh_database() as url:
        nodes = [await asyncio.create_subprocess_exec(sys.executable, __file__, "node", url, **pipes) for _ in range(2)]
        for each in nodes:
            await each.stdout.readline()
        start = perf_counter()
        for each in nodes:
            each.stdin.write(b"\n")
        runs = sum([json.loads(await each.stdout.readline())["runs"] for each in nodes])
        elapsed = perf_counter() - start
        await asyncio.gather(*(each.wait() for each in nodes))
        async with Runtime(store=url) as runtime:
            await check_ledger(runtime, runs)
    return {"per_s": 2 * POSTGRES_RUNS / elapsed}


async def queue_worker(url):
    async with Runtime(store=url) as runtime:
        await runtime.host(handoff_team(), concurrency=queueing.ROOM)
        queueing.announce_starts(script)
        return await queueing.until_told_to_stop(script)


async def postgres_queue():
    team = handoff_team()
    with fresh_database() as url:
        async with Runtime(store=url) as runtime:

            async def completed():
                return (
                    await runtime.store.database.rows("SELECT count(*) FROM covey_runs WHERE status = 'completed'")
                )[0][0]

            enqueue = partial(team.enqueue, TEXT, runtime=runtime)
            return await queueing.measure([__file__, "queue_worker", url], enqueue, completed)


if __name__ == "__main__":
    main(globals())
