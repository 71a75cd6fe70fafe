"""A team with a bit of everything, and a process that runs it until it is killed."""

import asyncio
import os
import signal

from pydantic import BaseModel

from covey import (
    Agent,
    Budget,
    Context,
    CustomAgent,
    Done,
    Parallel,
    Pipeline,
    Price,
    Remote,
    Retry,
    Runtime,
    Swarm,
    tool,
)
from covey.testing import Reply, ScriptedModel, ToolCall
from support.effects import effects, note, noting
from support.memories import PaidEmbedder


class Books(BaseModel):
    task: str
    counted: list[int] = []
    paid: list[int] = []


@tool(idempotent=True)
async def count(ctx: Context[Books], n: int) -> str:
    note(f"{ctx.state.task} count {n}")
    await ctx.update(lambda books: books.counted.append(n))
    await asyncio.sleep(0.003 * n)
    return "counted"


async def pay(ctx: Context[Books], n: int) -> str:
    await ctx.update(lambda books: books.paid.append(n))
    await asyncio.sleep(0.004)
    note(f"{ctx.state.task} pay {n}")
    await asyncio.sleep(0.004)
    return "paid"


def bill(request):
    if request.messages[-1].name in ("count", "pay"):
        return f"{request.messages[0].text} billed"
    return Reply(calls=[ToolCall(name, {"n": n}) for name in ("count", "pay") for n in range(3)])


def racer(name):
    return Agent(name, model=noting(name, lambda request: name))


triage = Agent("triage", model=noting("triage", lambda _: ToolCall("transfer_to_billing")), handoffs=["billing"])
billing = Agent("billing", model=noting("billing", bill), tools=[count, pay])


def judge(request):
    note(f"{request.messages[0].text} saw {request.messages[-1].text}")
    return "done"


team = Pipeline(
    [
        Swarm([triage, billing]),
        Parallel([racer("hare"), racer("tortoise")], until="first"),
        Agent("judge", model=noting("judge", judge)),
    ],
    carry_task=True,
)


def work(store, task, ready):
    """Start or resume the run. An interrupted payment is looked up, as an operator would."""

    def look_up(question):
        paid = effects(os.environ["COVEY_TEST_EFFECTS"])[f"{task} pay {question.arguments['n']}"]
        return Done("paid") if paid else Retry()

    async def main():
        async with Runtime(store=store) as runtime:
            ready.send(True)
            await team.run(task, runtime=runtime, run_id=task, context=Books(task=task), on_question=look_up)

    asyncio.run(main())


def crash_in_every_call(store, budget):
    def die(request):
        note("loop model a")
        os.kill(os.getpid(), signal.SIGKILL)

    Agent("a", model=ScriptedModel(die)).run_sync(
        "loop", runtime=Runtime(store=store), run_id="loop", budget=Budget(**budget)
    )


def crash_in_the_second_function(store, remote):
    async def first(messages, ctx):
        note("first replied")
        return "one"

    async def second(messages, ctx):
        note("second started")
        if effects(os.environ["COVEY_TEST_EFFECTS"])["second started"] == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return "two"

    async def main():
        async with Runtime(store=store) as runtime:
            await runtime.host(last := CustomAgent("second", second))
            team = Pipeline([CustomAgent("first", first), Remote("second") if remote else last])
            assert (await team.run("go", runtime=runtime, run_id="r")).output == "two"

    asyncio.run(main())


def crash_in_every_embedding(store):
    class Deadly(PaidEmbedder):
        async def embed(self, texts):
            note("embedded")
            os.kill(os.getpid(), signal.SIGKILL)

    model = ScriptedModel(["never"], price=Price(input=0, output=0))
    agent = Agent("a", model=model, instructions=lambda ctx: Deadly().embed(["tea"]))
    agent.run_sync("go", runtime=Runtime(store=store), run_id="loop", budget=Budget(usd=0.025))
