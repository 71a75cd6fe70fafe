"""Runs that a real host has set aside."""

import asyncio

from covey import Runs, Runtime
from support.databases import damage, make_due
from support.serving import support


async def set_aside(url, *run_ids, task="a refund", **options):
    """Store runs of `support` that wait for approval, and damage them. Returns a function for each that restores it."""
    async with Runtime(store=url) as runtime:
        restorers = []
        for run_id in run_ids:
            await support.run(task, runtime=runtime, run_id=run_id, **options)
            restorers.append(damage(url, run_id))
            make_due(url, run_id)
        await runtime.host(support)
        async with asyncio.timeout(30):
            while not {run.id for run in await Runs(runtime).list(scope=None) if run.set_aside} >= set(run_ids):
                await asyncio.sleep(0.01)
    return restorers
