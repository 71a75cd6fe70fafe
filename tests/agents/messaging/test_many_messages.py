"""Messages to a group of three real workers, with kills and a database restart.

COVEY_MESSAGES=20000 is the long mode.
"""

import asyncio
import os
import signal
from collections import Counter
from contextlib import AsyncExitStack

import pytest

from covey import Backlogs, Runs, Runtime
from support.effects import effects
from support.fleet import Worker
from support.mail import heard
from support.orders_desk import Order

MESSAGES = int(os.environ.get("COVEY_MESSAGES", "2000"))
CUSTOMERS = 200

pytestmark = pytest.mark.timeout(180 + MESSAGES / 50)


async def test_each_message_starts_one_run_and_none_is_lost(postgres, postgres_url, effects_file):
    options = ["--transport", "inproc://", "--store", postgres_url, "--concurrency", "20"]
    workers = [Worker(*options, target="support.orders_desk:setup") for _ in range(3)]
    async with AsyncExitStack() as stack:
        for worker in workers:
            stack.push_async_callback(worker.stop)
        await asyncio.gather(*(worker.start() for worker in workers))
        runtime = await stack.enter_async_context(Runtime(store=postgres_url))

        async def publish(numbers):
            for number in numbers:
                await runtime.publish("orders.paid", Order(number))

        async def deploy(worker):
            await worker.stop(signal.SIGTERM)
            await worker.start()

        kills = [worker.restart for worker in workers]
        faults = [*kills, lambda: asyncio.to_thread(postgres.restart), lambda: deploy(workers[0]), *kills[1:]]
        share = MESSAGES // (len(faults) + 1)
        for number, start in enumerate(range(0, MESSAGES, share)):
            # Each customer's messages come from one sender, in order. The fault strikes while these are under way.
            part = range(start, min(start + share, MESSAGES))
            sending = asyncio.gather(*(publish([n for n in part if n % 20 == sender]) for sender in range(20)))
            while len(effects(effects_file)) < start + len(part) // 10:
                await asyncio.sleep(0.02)
            await asyncio.gather(sending, *(fault() for fault in faults[number : number + 1]))

        backlogs, runs = Backlogs(runtime), Runs(runtime)
        while (
            any(group.queued + group.at_work + group.retrying for group in await backlogs.groups())
            or await backlogs.runs()
            or await runs.list(scope=None, status="running", limit=1)
        ):
            await asyncio.sleep(0.2)
        found = await runs.list(scope=None, limit=2 * MESSAGES)
        assert await backlogs.dead_letters() == []
        assert Counter((int(run.task), run.status) for run in found) == Counter(
            (n, "completed") for n in range(MESSAGES)
        )
        for first in range(0, CUSTOMERS, 4):
            said, sent = (
                await heard(runtime, f"customer{first}", f"tenant{first % 5}"),
                range(first, MESSAGES, CUSTOMERS),
            )
            # A worker may have been killed after the last run had ended, and before its conversation had been told.
            assert list(map(int, said)) in (list(sent), list(sent[:-1]))
    booked = effects(effects_file)
    assert set(booked) == {f"booked {n}" for n in range(MESSAGES)}
    print(f"{MESSAGES} runs, and {booked.total() - MESSAGES} messages that the ledger was given twice")
