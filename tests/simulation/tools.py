"""The tools of generated programs. Their `deps` are the `Program`, and their `site` says which part is calling."""

from functools import partial

from pydantic import BaseModel

from covey import Context, Embedder, Price, tool
from simulation.values import mix

FEE = 70
"""Millionths of a dollar."""


class State(BaseModel):
    updates: list[int] = []


class Payment(BaseModel):
    number: int


async def work(ctx: Context, site: int, value: str) -> str:
    """Have an effect on the world."""
    return await ctx.deps.world.call_tool(site, value)


async def paid_work(ctx: Context, site: int, value: str) -> str:
    """The vendor bills for it at once, and the tool learns how much only when it is done."""
    result = await ctx.deps.world.call_tool(site, value, usd=FEE)
    await ctx.spend(usd=f"{FEE}e-6")
    return result


class PaidEmbedder(Embedder):
    name, price = "paid", Price(input=FEE, output=0)

    def __init__(self, bill) -> None:
        self._bill = bill

    def input_bound(self, texts) -> int:
        return len(texts)

    async def embed(self, texts) -> list[list[float]]:
        await self._bill(FEE * len(texts))
        return [[1.0] for _ in texts]


async def embedding_work(ctx: Context, site: int, value: str) -> str:
    world = ctx.deps.world
    await PaidEmbedder(partial(world.call_embedder, site)).embed([value])
    return await world.call_tool(site, value)


async def filed_work(ctx: Context, site: int, value: str) -> str:
    """Its result shows whether its file was changed exactly once."""
    await ctx.files.update(f"site{site}", lambda old: (old or b"") + value.encode())
    await ctx.deps.world.call_tool(site, value)
    return mix(site, await ctx.files.read(f"site{site}"))


@tool(idempotent=True)
async def ticket(ctx: Context) -> str:
    """Every call looks the same, and has another result."""
    await ctx.deps.world.pause()
    return ctx.deps.world.fresh()


@tool(idempotent=True)
async def nested_step(ctx: Context, site: int, value: str) -> str:
    """Make calls on the tool's own context."""
    return await ctx.deps.call(ctx, site, value)


TOOLS = {
    "idempotent": tool(work, name="idempotent", idempotent=True),
    "once": tool(work, name="once"),
    "paid": tool(paid_work, name="paid", idempotent=True, cost="100e-6"),
    "paid_once": tool(paid_work, name="paid_once", cost="100e-6"),
    "embeds": tool(embedding_work, name="embeds", idempotent=True),
    "filed": tool(filed_work, name="filed", idempotent=True),
    "approval": tool(work, name="approval", approval=True),
    "retried": tool(work, name="retried", retries=2),
    "fails": tool(work, name="fails"),
    "outage": tool(work, name="outage"),
}
