"""The order example in real processes: killed at every write, and deployed anew while its runs wait."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest

from covey import Runs, Runtime, StepFailed, ToolStarted
from support import orders
from support.effects import assert_nothing_was_repeated
from support.orders import example
from support.scripts import events_of, settled

TESTS = str(Path(__file__).parents[2])


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", TESTS, prepend=os.pathsep)


def order(id, **fields):
    return example.Order(id=id, items=["tea", "a pot"], cents=40, **{"cooling_off": 0.1} | fields)


async def is_killed(*arguments):
    """Each process is a fork of one that has done the imports, since there are many."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["support.orders", "jsonschema", "psycopg_pool"])
    process = context.Process(target=orders.order_until_killed, args=(Path.cwd(), *arguments))
    process.start()
    await asyncio.to_thread(process.join)
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


@pytest.mark.timeout(300)
@pytest.mark.parametrize(("cents", "last"), [(40, ["ship"]), (1, ["refund", "release"])], ids=["paid", "underpaid"])
async def test_an_order_survives_a_kill_before_and_after_every_write(shared_store_url, cents, last):
    cut_short = set()
    async with Runtime(store=shared_store_url) as runtime:
        for is_written in (False, True):
            (tried := Path(f"tried-{is_written}")).touch()
            for write in count(1):
                placed = order(id := f"o-{write}-{is_written}")
                if not await is_killed(shared_store_url, placed, cents, tried, is_written):
                    break
                outcome, actions = await example.see_through(runtime, placed, cents), example.actions(id)
                expected = "completed: ['Look after tea.', 'Look after a pot.']" if cents == 40 else "failed: Only 1 of"
                assert outcome.startswith(expected), id
                assert [action.split()[0] for action in actions] == ["reserve", "charge", *last], id
                assert len({action.split()[1] for action in actions if " " in action}) == 1, "two tickets"
                events = await events_of(runtime, id)
                assert_nothing_was_repeated(id, events, {})
                names = {event.path: event.tool for event in events if isinstance(event, ToolStarted)}
                cut_short |= {names.get(event.path, event.agent) for event in events if isinstance(event, StepFailed)}
    assert cut_short == {"reserve", "charge", "writer", *last}


def start_worker(stack, store, target):
    command = [sys.executable, "-m", "covey", "worker", f"support.orders:{target}", "--store", store]
    worker = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
    stack.callback(worker.terminate)
    assert b"hosts fulfil" in worker.stdout.readline()
    return worker


async def test_a_rolling_deploy_leaves_each_order_on_the_version_that_it_started_with(shared_store_url):
    async def pay(id):
        await (await runs.get(id)).signal("paid", {"cents": 40})

    async def unfinished(version):
        return {run.id for status in ("waiting", "running") for run in await runs.list(version=version, status=status)}

    async with Runtime(store=shared_store_url) as runtime:
        runs = Runs(runtime)
        with ExitStack() as stack:
            old = start_worker(stack, shared_store_url, "one")
            for id in ("a", "b", "c"):
                await orders.one.run(order(id), runtime=runtime, run_id=id)
            start_worker(stack, shared_store_url, "two")
            for id in ("x", "y"):
                await orders.two.run(order(id), runtime=runtime, run_id=id)

            await pay("a")
            await pay("x")
            assert (await settled(runtime, "a", "completed")).output["notes"][0] == "Look after tea."
            assert (await settled(runtime, "x", "completed")).output == "by version 2"

            old.terminate()
            assert await asyncio.to_thread(old.wait) == 0
            await pay("b")
            await pay("y")
            await settled(runtime, "y", "completed")
            assert (await unfinished("1"), await unfinished("2")) == ({"b", "c"}, set())

            start_worker(stack, shared_store_url, "both")
            await pay("c")
            for id in ("b", "c"):
                await settled(runtime, id, "completed")
        assert await unfinished("1") == set()
    done = {id: " ".join(action.split()[0] for action in example.actions(id)) for id in "abcxy"}
    assert done == dict.fromkeys("abc", "reserve charge ship") | dict.fromkeys("xy", "reserve ship")
