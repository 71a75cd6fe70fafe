"""A second kind of program: long-lived agents with mailboxes, durable subscriptions and a queue of runs."""

import asyncio
import random
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from covey import Actor, Agent, Budget, Context, OnTopic, RunNotice, Runtime, ToolCall, handler, tool
from covey.testing import Reply, ScriptedModel
from simulation.world import World

WAYS = ("trigger", "subscription", "tell", "enqueue")
"""How a job reaches the desk. All but the last put it in a customer's conversation."""
DEEDS = ("note", "publish", "forward", "wait")
BUDGET = Budget(name="tenant", model_calls=10**6)
ATTEMPTS = 6


@dataclass(frozen=True)
class Job:
    number: int
    way: str
    scope: str
    customer: str
    deeds: tuple[str, ...]
    refusals: int
    """How often the ledger fails on it, if it is published there."""
    delay: float

    @property
    def task(self) -> str:
        return f"job {self.number}"


@dataclass
class Entry:
    number: int


@dataclass
class Notes:
    numbers: list[int] = field(default_factory=list)


def generate_jobs(seed: int) -> list[Job]:
    source = random.Random(f"{seed}/jobs")
    ways, customers = source.sample(WAYS, source.randint(1, 4)), "abc"[: source.randint(1, 3)]
    return [
        Job(
            number,
            source.choice(ways),
            source.choice("xy"),
            source.choice(customers),
            tuple(deed for deed in DEEDS if source.random() < 0.45),
            source.choice((0, 0, 0, 1, 2, 99)),
            source.choice((0, 0, 0.3)),
        )
        for number in range(source.choice((3, 6, 12)))
    ]


class MailProgram:
    """What every node hosts, and what its actors have really handled."""

    def __init__(self, world: World, jobs: list[Job], seed: int) -> None:
        self.world, self.jobs, self.runs, self.workers = world, jobs, [self.host], []
        self.concurrency = random.Random(f"{seed}/room").choice((1, 2, 5))
        self.model_calls = 0
        self.booked, self.refused, self.notices = Counter[int](), Counter[int](), set[tuple[str, str, str]]()
        self._at_work = Counter()
        tools = [tool(getattr(self, deed), idempotent=True, timeout=None) for deed in DEEDS]
        self.desk = Agent("desk", model=ScriptedModel(partial(self._respond, "desk")), tools=tools, context_type=Notes)
        self.expert = Agent("expert", model=ScriptedModel(partial(self._respond, "expert")))

    async def host(self, runtime: Runtime) -> None:
        trigger = OnTopic(
            "orders",
            Entry,
            budget=BUDGET,
            durable=True,
            task=lambda entry: self.jobs[entry.number].task,
            scope=lambda entry: self.jobs[entry.number].scope,
            conversation=lambda entry: self.jobs[entry.number].customer,
        )
        clerk = await runtime.spawn(partial(Clerk, self))
        addresses = sorted({(job.scope, job.customer) for job in self.jobs if job.way == "subscription"})
        await asyncio.gather(
            runtime.subscribe("ledger", clerk, group="ledger", durable=True, attempts=ATTEMPTS),
            runtime.subscribe("covey.runs.>", clerk, group="mailer", durable=True),
            *(runtime.subscribe(f"to.{s}.{key}", self.ref(runtime, s, key), durable=True) for s, key in addresses),
        )
        await runtime.host(self.expert)
        await runtime.host(self.desk, concurrency=self.concurrency, triggers=[trigger])

    def ref(self, runtime: Runtime, scope: str, customer: str):
        return runtime.ref(self.desk, customer, scope=scope, budget=BUDGET)

    async def send(self, job: Job, runtime: Runtime) -> None:
        """This may be tried again, through another node, if it does not return."""
        if job.way == "trigger":
            await runtime.publish("orders", Entry(job.number), id=job.task)
        elif job.way == "subscription":
            await runtime.publish(f"to.{job.scope}.{job.customer}", job.task, id=job.task)
        elif job.way == "tell":
            await self.ref(runtime, job.scope, job.customer).tell(job.task, run_id=job.task)
        else:
            options = {"scope": job.scope, "run_id": job.task, "priority": job.refusals, "delay": job.delay}
            await self.desk.enqueue(job.task, runtime=runtime, budget=BUDGET, **options)

    async def note(self, ctx: Context[Notes], number: int) -> str:
        await ctx.update(lambda notes: notes.numbers.append(number))
        return f"noted {number}"

    async def publish(self, ctx: Context[Notes], number: int) -> str:
        await ctx.publish("ledger", Entry(number))
        return f"published {number}"

    async def forward(self, ctx: Context[Notes], number: int) -> str:
        await ctx.tell(self.expert, "expert", f"question {number}")
        return f"forwarded {number}"

    async def wait(self, ctx: Context[Notes], number: int) -> str:
        await ctx.sleep(1.5)
        await ctx.update(lambda notes: notes.numbers.append(-1 - number))
        return f"waited {number}"

    async def _respond(self, name: str, request):
        self.model_calls += 1
        node = name, asyncio.get_running_loop()
        self._at_work[node] += 1
        if name == "desk" and self._at_work[node] > self.concurrency:
            self.world.fail("concurrency passed", f"a node works on {self._at_work[node]} runs")
        try:
            self.world.on_effect()
            await self.world.pause()
        finally:
            self._at_work[node] -= 1
        last = request.messages[-1]
        deeds = self.jobs[number := int(last.text.split()[1])].deeds if name == "desk" and last.role == "user" else ()
        return Reply("" if deeds else "done", [ToolCall(deed, {"number": number}) for deed in deeds])


class Clerk(Actor):
    def __init__(self, program: MailProgram) -> None:
        self._program = program

    @handler
    async def book(self, entry: Entry) -> None:
        program = self._program
        program.world.on_effect()
        await program.world.pause()
        if program.refused[entry.number] < program.jobs[entry.number].refusals:
            program.refused[entry.number] += 1
            raise ConnectionRefusedError("The ledger cannot be reached.")
        program.booked[entry.number] += 1

    @handler
    async def mail(self, notice: RunNotice) -> None:
        await self._program.world.pause()
        self._program.notices.add((notice.run_id, notice.status, notice.id))
