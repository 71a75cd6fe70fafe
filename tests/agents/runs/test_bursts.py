"""A node is given many runs at the same moment."""

import asyncio

from covey import Agent, Runs, Runtime
from covey.testing import ScriptedModel

BURST = 500


async def test_the_first_runs_of_a_burst_end_before_the_last_begin_and_all_keep_their_order():
    happened = []

    def respond(request):
        happened.append(("called", int(request.messages[-1].text)))
        return "done"

    async def run(number):
        await agent.run(str(number), runtime=runtime)
        happened.append(("ended", number))

    agent = Agent("worker", model=ScriptedModel(respond))
    async with Runtime() as runtime:
        await asyncio.gather(*map(run, range(BURST)))

    assert happened.index(("ended", 0)) < happened.index(("called", BURST - 1))
    assert [number for what, number in happened if what == "called"] == list(range(BURST))


async def test_every_run_of_a_burst_can_be_in_a_model_call_at_once():
    calls, all_are_in = [], asyncio.Event()

    async def respond(request):
        calls.append(request)
        if len(calls) == BURST:
            all_are_in.set()
        await all_are_in.wait()
        return "done"

    agent = Agent("worker", model=ScriptedModel(respond))
    async with Runtime() as runtime:
        results = await asyncio.gather(*(agent.run("go", runtime=runtime) for _ in range(BURST)))

    assert [result.output for result in results] == ["done"] * BURST


async def test_a_caller_that_is_cancelled_before_its_run_starts_leaves_no_run_and_holds_up_no_other():
    agent = Agent("worker", model=ScriptedModel(lambda _: "done"))
    async with Runtime() as runtime:
        callers = [asyncio.create_task(agent.run("go", runtime=runtime, run_id=str(n))) for n in range(BURST)]
        await asyncio.sleep(0)
        for caller in callers[100:200]:
            caller.cancel()
        await asyncio.wait(callers)
        stored = {info.id: info.status for info in await Runs(runtime).list(limit=BURST)}

    assert stored == {str(n): "completed" for n in [*range(100), *range(200, BURST)]}
