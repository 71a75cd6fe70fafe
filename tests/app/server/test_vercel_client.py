"""The chat route, with the Vercel AI SDK. It retries a 409, a 429 and a 5xx whatever the headers say."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from covey import Agent, Budget, ModelError, Runtime
from covey.server import Caller, Server
from covey.testing import ScriptedModel, ToolCall
from support.node import node_client
from support.serving import served, support


@asynccontextmanager
async def vercel(team, **options):
    async with served(Server(team, Runtime(), **options)) as http:  # noqa: SIM117
        async with node_client("vercel.js", baseURL=str(http.base_url.join("/v1"))) as call:
            yield call, http


def refunding(after):
    """An agent that refunds, and whose model then does `after`."""
    refunds = []

    def refund() -> str:
        """Refund the order."""
        refunds.append(1)
        return "done"

    model = ScriptedModel(lambda request: after() if request.messages[-1].role == "tool" else ToolCall("refund"))
    return Agent("a", model=model, tools=[refund]), refunds


async def test_it_reads_a_reply_whole_and_streamed():
    async with vercel(support) as (call, _):
        assert [(await call(prompt="hi", stream=each)).text for each in (False, True)] == ["You said: hi"] * 2


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("budget, cause", [(None, "The run failed"), (Budget(model_calls=1), "out of budget")])
async def test_a_run_that_fails_after_a_refund_is_not_repeated(stream, budget, cause):
    agent, refunds = refunding(lambda: ModelError("Down."))
    async with vercel(agent, identify=lambda _: Caller("shop", budget=budget)) as (call, _):
        assert cause in (await call(prompt="refund", stream=stream)).error
    assert refunds == [1]


async def test_a_run_that_is_cancelled_after_a_refund_is_not_repeated():
    has_refunded = asyncio.Event()

    async def hang():
        has_refunded.set()
        await asyncio.Event().wait()

    agent, refunds = refunding(hang)
    async with vercel(agent) as (call, http):
        calling = asyncio.create_task(call(prompt="refund"))
        await has_refunded.wait()
        [run] = (await http.get("/v1/runs")).json()["runs"]
        await http.post(f"/v1/runs/{run['id']}/cancel")
        assert "cancelled" in (await calling).error
    assert refunds == [1]


async def test_with_an_idempotency_key_its_retries_join_the_run():
    agent, refunds = refunding(lambda: ModelError("Down."))
    async with vercel(agent) as (call, _):
        failed = await call(prompt="refund", headers={"Idempotency-Key": "k"}, maxRetries=1)
    assert "after 2 attempts" in failed.error and refunds == [1]
