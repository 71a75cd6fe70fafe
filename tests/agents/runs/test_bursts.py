"""A node is given many runs at the same moment."""

import asyncio

from covey import Agent, Runtime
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


async def test_a_run_that_is_cancelled_before_it_begins_calls_no_model_and_holds_up_no_other():
    tasks = []

    def respond(request):
        tasks.append(request.messages[-1].text)
        return "done"

    agent = Agent("worker", model=ScriptedModel(respond))
    async with Runtime() as runtime:
        runs = [await agent.start(str(number), runtime=runtime) for number in range(BURST)]
        await asyncio.sleep(0)
        await runs[-10].cancel()
        results = [await run.wait() for run in runs]

    assert [result.status for result in results] == ["completed"] * (BURST - 10) + ["cancelled"] + ["completed"] * 9
    assert str(BURST - 10) not in tasks
