"""Covey's agents, with the budget and the journal on. A long chat lifts only the limits that it would reach."""

import asyncio
import tempfile
from time import perf_counter

from common import DURABLE_RUNS, DURABLE_STEPS, MODEL, TEXT, TURN_TEXT, Script, folder_size, main, start_clock

from covey import Agent, Budget, CustomAgent, GroupChat, Runtime, Swarm
from covey.testing import ScriptedModel, ToolCall

script = Script()
LONG = Budget(turns=None, model_calls=None, tokens=None)


def scripted(respond):
    async def model(request):
        await script.model_call()
        return respond(request)

    return ScriptedModel(model)


async def lookup(order: int) -> str:
    """Look up an order."""
    script.tool_calls += 1
    return "shipped"


def specialist_turn(request):
    return "done" if request.messages[-1].text == "shipped" else ToolCall("lookup", {"order": 1})


def handoff_team(model=None):
    router, helper = (
        model or scripted(lambda _: ToolCall("transfer_to_specialist", {})),
        model or scripted(specialist_turn),
    )
    triage = Agent("triage", model=router, instructions="Route.", handoffs=["specialist"])
    return Swarm([triage, Agent("specialist", model=helper, instructions="Help.", tools=[lookup])], name="support")


def handoff_run(runtime, model=None):
    team = handoff_team(model)

    async def run():
        return (await team.run(TEXT, runtime=runtime)).output

    return run


def talkers(turns):
    model = scripted(lambda _: TURN_TEXT)
    agents = [Agent(f"a{i}", model=model, instructions="Talk.") for i in range(3)]
    return GroupChat(agents, name="chat", select="round_robin", max_turns=turns)


def recorders(turns):
    async def say(messages, ctx) -> str:
        script.model_calls += 1
        return TURN_TEXT

    agents = [CustomAgent(f"a{i}", say) for i in range(3)]
    return GroupChat(agents, name="chat", select="round_robin", max_turns=turns)


async def handoff():
    async with Runtime() as runtime:
        return await script.sequential(handoff_run(runtime))


async def handoff_openai():
    async with Runtime() as runtime:
        return await script.through_openai(lambda: handoff_run(runtime, f"openai:{MODEL}"))


async def concurrent(n=1000):
    async with Runtime() as runtime:
        return await script.concurrent(handoff_run(runtime), n)


async def chat(turns=1000):
    async with Runtime() as runtime:
        return await script.turns(talkers(turns).run(TEXT, runtime=runtime, budget=LONG), turns)


async def durable(steps=1000, runs=1, chat_of=recorders):
    """A step is the turn of a function that returns one message, which is on the disk before the next step starts."""
    team = chat_of(steps)
    with tempfile.TemporaryDirectory() as folder:
        async with Runtime(store=f"sqlite:///{folder}/db") as runtime:
            await chat_of(1).run(TEXT, runtime=runtime)
            start = start_clock()
            await asyncio.gather(*(team.run(TEXT, runtime=runtime, budget=LONG, run_id=str(i)) for i in range(runs)))
            elapsed = perf_counter() - start
        size = folder_size(folder)
        async with Runtime(store=f"sqlite:///{folder}/db") as runtime:
            stored = await team.resume("0", runtime=runtime)
    assert (stored.status, len(stored.messages), script.model_calls) == ("completed", steps + 1, runs * steps + 1)
    return {"per_s": runs * steps / elapsed, "mb": size / 1e6}


async def durable_many():
    return await durable(DURABLE_STEPS, DURABLE_RUNS)


async def durable_model():
    """A step is a whole turn of a model: reserved, recorded before the call, and settled."""
    return await durable(chat_of=talkers)


async def durable_model_many():
    return await durable(DURABLE_STEPS, DURABLE_RUNS, talkers)


if __name__ == "__main__":
    main(globals())
