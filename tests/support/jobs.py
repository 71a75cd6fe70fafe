"""An actor that works on numbered jobs from a durable group."""

import asyncio
from dataclasses import dataclass
from functools import partial

from covey import Actor, Backlogs, Runtime, handler
from support.effects import note
from support.troubled import until


@dataclass
class Job:
    n: int


class Worker(Actor):
    def __init__(self, seen, act=None):
        self.seen, self.act = seen, act

    @handler
    async def work(self, job: Job) -> None:
        if self.act:
            await self.act(job)
        self.seen.append(job.n)


async def join(runtime, seen, act=None, group="workers", **options):
    ref = await runtime.spawn(partial(Worker, seen, act))
    return await runtime.subscribe("jobs.*", ref, group=group, durable=True, **options)


async def publish(runtime, numbers):
    for n in numbers:
        await runtime.publish("jobs.new", Job(n))


async def drained(runtime):
    async def is_empty():
        return not any(each.queued + each.at_work + each.retrying for each in await Backlogs(runtime).groups())

    await until(is_empty)


async def crash_on_one(store):
    async def act(job):
        note(f"job {job.n}")
        if job.n == 1:
            await asyncio.Event().wait()

    async with Runtime(store=store, lease=0.5) as runtime:
        await join(runtime, [], act)
        await publish(runtime, range(3))
        await asyncio.Event().wait()
