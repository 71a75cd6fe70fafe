"""Real processes, killed at random moments. COVEY_KILLS=200 is the long mode."""

import asyncio
import itertools
import multiprocessing
import os
import random

import pytest

from covey import Runs, Runtime
from covey.runtime._run_record import RunKey
from support import crashing
from support.effects import assert_nothing_was_repeated, effects
from support.scripts import events_of

KILLS = int(os.environ.get("COVEY_KILLS", "5"))


def launch(target, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=target, args=arguments)
    process.start()
    return process


async def killed_mid_run(runtime, store, task, rng):
    """Run the team in a new process and kill it once it has written a few more events. False if it finished first."""
    key, (ready, tell_ready) = RunKey("", task), multiprocessing.Pipe(duplex=False)
    goal = len(await runtime.store.journal.read(key)) + rng.randint(1, 12)
    process = launch(crashing.work, store, task, tell_ready)
    tell_ready.close()
    await asyncio.to_thread(ready.recv)
    while process.is_alive() and not await runtime.store.journal.read(key, goal - 1):
        await asyncio.sleep(0.001)
    await asyncio.sleep(rng.uniform(0, 0.01))
    process.kill()
    await asyncio.to_thread(process.join)
    assert process.exitcode <= 0
    return (await runtime.store.index.get(key)).status == "running"


@pytest.mark.timeout(60 + 10 * KILLS)
async def test_a_run_killed_at_random_moments_ends_right_and_repeats_nothing(shared_store_url, effects_file):
    rng, kills = random.Random(1), 0
    async with Runtime(store=shared_store_url) as runtime:
        for task in (f"task{n}" for n in itertools.count()):
            while await killed_mid_run(runtime, shared_store_url, task, rng):
                kills += 1
            result, happened = await crashing.team.run(task, runtime=runtime, run_id=task), effects(effects_file)
            assert result.output == "done"
            assert (sorted(result.context.counted), sorted(result.context.paid)) == ([0, 1, 2], [0, 1, 2])
            assert [happened[f"{task} pay {n}"] for n in range(3)] == [1, 1, 1]
            assert len([line for line in happened if line.startswith(f"{task} saw")]) == 1, "the race had two winners"
            assert_nothing_was_repeated(task, await events_of(runtime, task), happened)
            if kills >= KILLS:
                break


@pytest.mark.parametrize("budget", [{"model_calls": 2}, {"name": "pool", "tokens": 4200}], ids=["own", "named"])
async def test_a_crash_loop_cannot_spend_past_the_budget(shared_store_url, effects_file, budget):
    exits = []
    for _ in range(3):
        process = launch(crashing.crash_in_every_call, shared_store_url, budget)
        await asyncio.to_thread(process.join)
        exits.append(process.exitcode)
    async with Runtime(store=shared_store_url) as runtime:
        result = await (await Runs(runtime).get("loop")).wait()
    assert (exits, result.status, result.usage.model_calls) == ([-9, -9, 0], "exhausted", 2)
    assert effects(effects_file) == {"loop model a": 2}


@pytest.mark.parametrize("remote", [False, True])
async def test_a_function_that_takes_the_process_down_loses_no_earlier_reply(tmp_path, effects_file, remote):
    exits = []
    for _ in range(2):
        process = launch(crashing.crash_in_the_second_function, f"sqlite:///{tmp_path}/db", remote)
        await asyncio.to_thread(process.join)
        exits.append(process.exitcode)
    assert (exits, effects(effects_file)) == ([-9, 0], {"first replied": 1, "second started": 2})
