"""The `postgres_queue` workload: a client process enqueues `handoff` runs, and one worker process does them."""

import asyncio
import random
import sys
from statistics import median
from time import perf_counter, time

from common import POSTGRES_IN_FLIGHT, start_clock

RUNS, ROOM, SINGLES = 3000, 100, 40


def announce_starts(script):
    """Have a worker print the time of every third model call. With one run at a time, that is each run's first."""
    model_call = script.model_call

    def announced():
        if script.model_calls % script.calls_per_run == 0:
            print(time(), flush=True)
        return model_call()

    script.model_call = announced
    print("ready", flush=True)


async def until_told_to_stop(script):
    await asyncio.to_thread(sys.stdin.readline)
    script.check(SINGLES + RUNS)
    return {}


async def measure(command, enqueue, completed):
    """`completed()` counts the runs that the database has as completed."""
    pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE}
    worker = await asyncio.create_subprocess_exec(sys.executable, *map(str, command), **pipes)
    assert await worker.stdout.readline() == b"ready\n"

    async def until_completed(count):
        while await completed() < count:
            await asyncio.sleep(0.01)

    async def caller():
        for _ in range(RUNS // POSTGRES_IN_FLIGHT):
            await enqueue()

    waits, pauses = [], random.Random(1)
    for done in range(1, SINGLES + 1):
        await asyncio.sleep(pauses.uniform(0.05, 0.25))
        asked = time()
        await enqueue()
        waits.append(float(await worker.stdout.readline()) - asked)
        await until_completed(done)
    start = start_clock()
    await asyncio.gather(*(caller() for _ in range(POSTGRES_IN_FLIGHT)))
    for _ in range(RUNS):
        await worker.stdout.readline()
    await until_completed(SINGLES + RUNS)
    elapsed = perf_counter() - start
    await worker.communicate(b"\n")
    assert worker.returncode == 0
    return {"per_s": RUNS / elapsed, "start_ms": 1000 * median(waits)}
