"""The tools of generated programs. Their `deps` are the `Program`, and their `site` says which part is calling."""

from pydantic import BaseModel

from covey import Context, tool


class State(BaseModel):
    updates: list[int] = []


class Payment(BaseModel):
    number: int


async def work(ctx: Context, site: int, value: str) -> str:
    """Have an effect on the world."""
    return await ctx.deps.world.call_tool(site, value)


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
    "approval": tool(work, name="approval", approval=True),
    "retried": tool(work, name="retried", retries=2),
    "fails": tool(work, name="fails"),
    "outage": tool(work, name="outage"),
}
