import asyncio
import itertools
from contextlib import aclosing

import pytest
from pydantic import BaseModel

from covey import Agent, Budget, CustomAgent, ModelError, NoQuorum, Parallel, Pipeline, Runtime, TextDelta, tool
from covey.testing import Reply, ScriptedModel, ToolCall, Usage
from support.scripts import Gate, Listener, calls_then_reports, says


class Total(BaseModel):
    cents: int


def fails(name):
    return Agent(name, model=ScriptedModel(lambda _: ModelError("down", billed=False)))


async def test_a_failed_branch_does_not_lose_the_others(store_url):
    team = Parallel(
        [says("a", '{"cents": 1}', output=Total), fails("b"), Pipeline([says("c", '{"cents": 3}', output=Total)])]
    )
    async with Runtime(store=store_url) as runtime:
        for _ in ("run", "read back"):
            output = (await team.run("go", runtime=runtime, run_id="r")).output
            assert output == {"a": Total(cents=1), "pipeline": Total(cents=3)}
            assert isinstance(output.errors["b"], ModelError)


async def test_the_first_answer_cancels_the_rest_and_their_calls_are_charged():
    slow = Gate()

    async def quick(request):
        await slow.entered.wait()
        return "first"

    result = await Parallel([Agent("slow", model=slow), Agent("quick", model=ScriptedModel(quick))], until="first").run(
        "go"
    )
    assert result.output == {"quick": "first"}
    assert result.usage.by_agent["slow"].estimated and result.usage.by_agent["slow"].output_tokens == 2048


async def test_a_quorum_ends_early_or_fails_with_the_reasons():
    voter = says("voter", "aye")
    assert list((await Parallel([voter, voter, Agent("x", model=Gate())], until=2).run("go")).output) == [
        "voter",
        "voter#2",
    ]
    result = await Parallel([voter, fails("b"), fails("c")], until=2).run("go")
    assert isinstance(result.error, NoQuorum) and "b: down" in str(result.error)


async def test_a_run_fails_if_every_branch_does():
    assert (await Parallel([fails("a"), fails("b")]).run("go")).status == "failed"


async def test_a_pipeline_carries_typed_outputs_over():
    async def double(messages, ctx) -> Total:
        return Total(cents=2 * ctx.task_as(Total).cents)

    last = Listener(["done"])
    team = Pipeline(
        [says("read", '{"cents": 21}', output=Total), CustomAgent("double", double), Agent("tell", model=last)]
    )
    assert (await team.run("a receipt")).output == "done"
    assert [message.text for message in last.heard[0]] == ['{"cents":42}']


def echo():
    def respond(request):
        text = request.messages[-1].text
        return ModelError("down", billed=False) if text == "bad" else Reply(text.upper(), usage=Usage(10, 10))

    return Listener(respond)


async def test_map_takes_items_only_as_there_is_room():
    taken = itertools.count()
    items = (f"item {next(taken)}" for _ in itertools.repeat(None))
    async with aclosing(Agent("a", model=echo()).map(items, budget=Budget(concurrency=4))) as results:
        for _ in range(10):
            key, result = await anext(results)
            assert result.output == f"ITEM {key}"
    assert next(taken) <= 14


async def test_map_shares_one_budget_between_its_items():
    model = echo()
    results = [result async for _, result in Agent("a", model=model).map(["x"] * 40, budget=Budget(model_calls=25))]
    assert len(model.heard) == sum(result.status == "completed" for result in results) == 25
    assert sum(result.status == "exhausted" for result in results) == 15


async def test_a_rerun_of_map_skips_what_finished_and_retries_what_failed(store_url):
    model = echo()
    async with Runtime(store=store_url) as runtime:
        for _ in range(2):
            results = {
                key: r async for key, r in Agent("a", model=model).map(["x", "bad", 3], key=str, runtime=runtime)
            }
            assert {key: r.status for key, r in results.items()} == {"x": "completed", "bad": "failed", "3": "failed"}
    assert sorted(messages[-1].text for messages in model.heard) == ["bad", "bad", "x"]


async def test_a_waiting_item_blocks_no_other():
    @tool(approval=lambda n: n == 0)
    def act(n: int) -> str:
        return "did"

    def respond(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else ToolCall("act", {"n": int(last.text)})

    agent = Agent("a", model=ScriptedModel(respond), tools=[act])
    statuses = [result.status async for _, result in agent.map(["0", "1", "2"], budget=Budget(concurrency=1))]
    assert statuses == ["waiting", "completed", "completed"]


@pytest.mark.parametrize("concurrency", [1, 4])
async def test_nested_fan_out_keeps_to_the_concurrency_and_does_not_deadlock(concurrency):
    flying = peak = 0

    async def respond(request):
        nonlocal flying, peak
        flying += 1
        peak = max(peak, flying)
        await asyncio.sleep(0.001)
        flying -= 1
        return "ok"

    leaves = Parallel([Agent("leaf", model=ScriptedModel(respond))] * 4, name="leaves")
    boss = Agent("boss", model=calls_then_reports(ToolCall("leaves", {"task": "x"})), tools=[leaves.as_tool()])
    result = await Parallel([boss] * 4).run("go", budget=Budget(concurrency=concurrency))
    assert (result.usage.by_agent["leaf"].model_calls, peak) == (16, concurrency)


async def test_a_rerun_does_the_items_that_a_stopped_map_had_in_hand(store_url):
    model = Gate()
    async with Runtime(store=store_url) as runtime:

        async def statuses():
            return [r.status async for _, r in Agent("a", model=model).map(["x", "y"], key=str, runtime=runtime)]

        first = asyncio.create_task(statuses())
        await model.entered.wait()
        first.cancel()
        await asyncio.wait([first])
        model.open.set()
        assert await statuses() == ["completed"] * 2


async def test_map_yields_results_while_its_source_is_quiet():
    queue = asyncio.Queue()
    queue.put_nowait("x")

    async def source():
        while item := await queue.get():
            yield item

    async for position, _ in Agent("a", model=echo()).map(source()):
        queue.put_nowait("x" if position < 3 else None)
    assert position == 3


async def test_the_seconds_of_a_map_are_for_all_its_items():
    model = Gate()
    results = [r async for _, r in Agent("a", model=model).map(["x"] * 5, budget=Budget(seconds=0.2, concurrency=1))]
    assert ({result.error.limit for result in results}, model.calls) == ({"seconds"}, 1)


async def test_keys_of_any_length_stay_apart():
    items = ["x" * 900 + end for end in "ab"]
    assert {result.output async for _, result in Agent("a", model=echo()).map(items, key=str)} == set(
        map(str.upper, items)
    )


async def test_only_the_last_stage_is_for_the_user_even_if_its_member_had_an_earlier_one():
    writer = Agent("writer", model=ScriptedModel(["draft", "final"]))
    async with Pipeline([writer, says("critic", "shorter"), writer]).stream("go") as run:
        shown = [event.text async for event in run if isinstance(event, TextDelta) and event.for_user]
    assert "".join(shown) == "final"
