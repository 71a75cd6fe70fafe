"""A rate limit with a name holds across all that share a store. Each node here has a `RateLimit` object of its own."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from covey import Agent, Budget, DefinitionError, RateLimit, Runtime
from covey.agents.models._shared_limits import SPACE
from covey.testing import Reply, ScriptedModel, Usage
from support.troubled import until


@pytest.fixture
async def nodes(shared_store_url):
    async with AsyncExitStack() as stack:
        yield [await stack.enter_async_context(Runtime(store=shared_store_url)) for _ in range(3)]


def agent(respond, name="vendor", **figures):
    return Agent("a", model=ScriptedModel(respond, rate_limit=RateLimit(name=name, **figures)), max_tokens=1000)


async def until_all_wait(nodes):
    async def is_in_line():
        record = await nodes[0].store.records.get(SPACE, "vendor")
        return record and len(record["line"]) == len(nodes)

    await until(is_in_line)


async def test_nodes_share_one_allowance_of_requests_and_another_name_has_its_own(nodes):
    calls = []
    agents = [agent(lambda _: calls.append(1) or "ok", requests_per_minute=2) for _ in nodes]
    for each, node in zip(agents[:2], nodes, strict=False):
        await each.run("go", runtime=node)
    waiting = [await each.start("go", runtime=node) for each, node in zip(agents, nodes, strict=True)]
    await until_all_wait(nodes)
    other = await agent(lambda _: "ok", "other", requests_per_minute=2).run("go", runtime=nodes[0])
    await asyncio.gather(*(run.cancel() for run in waiting))
    assert (len(calls), other.output) == (2, "ok")


async def test_tokens_that_a_call_did_not_use_go_to_another_node(nodes):
    entered, answer = [], asyncio.Event()

    async def respond(request):
        entered.append(1)
        await answer.wait()
        return Reply("ok", usage=Usage(5, 5))

    first = await agent(respond, tokens_per_minute=1100).start("go", runtime=nodes[0])
    await until(lambda: entered)
    others = [await agent(respond, tokens_per_minute=1100).start("go", runtime=node) for node in nodes[1:]]
    await until_all_wait(nodes[1:])
    assert len(entered) == 1
    answer.set()
    async with asyncio.timeout(30):  # By refilling alone, each would wait nearly a minute.
        assert [(await run.wait()).output for run in (first, *others)] == ["ok"] * 3


async def test_a_call_that_the_budget_refuses_takes_nothing(nodes):
    refused = await agent(lambda _: "ok", requests_per_minute=1).run("go", runtime=nodes[0], budget=Budget(tokens=1))
    async with asyncio.timeout(30):
        allowed = await agent(lambda _: "ok", requests_per_minute=1).run("go", runtime=nodes[1])
    assert (refused.status, allowed.status) == ("exhausted", "completed")


async def test_nodes_share_the_calls_in_flight(nodes):
    flying, peaks = set(), []

    async def respond(request):
        flying.add(id(request))
        peaks.append(len(flying))
        await until(lambda: 2 in peaks)
        await asyncio.sleep(0.01)
        flying.remove(id(request))
        return "ok"

    agents = [(agent(respond, concurrency=2, requests_per_minute=1000), node) for node in nodes]
    results = await asyncio.gather(*(each.run("go", runtime=node) for each, node in agents for _ in range(4)))
    assert ({result.status for result in results}, max(peaks)) == ({"completed"}, 2)


@pytest.mark.parametrize("name", ["", 5, "x" * 201])
def test_a_name_is_short_text(name):
    with pytest.raises(DefinitionError, match="1 to 200 characters"):
        RateLimit(name=name)
