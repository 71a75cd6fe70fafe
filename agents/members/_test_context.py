"""A context for trying a tool outside any agent."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from covey.agents.core._messages import Message
from covey.agents.core._usage import MOST_DOLLARS
from covey.agents.engine._bill import Bill
from covey.agents.engine._context import Context, State
from covey.agents.members._custom import CustomAgent
from covey.runtime._runtime import Runtime
from covey.runtime.runs._accounts import PICO


@asynccontextmanager
async def make_context(
    state: State | None = None, *, deps: Any = None, scope: str = "", task: str = "", runtime: Runtime | None = None
) -> AsyncIterator[Context[State]]:
    """The `Context` of a real run that lasts as long as the block. Pass it to a tool, then look at `ctx.state`."""
    lent: asyncio.Future[Context[State]] = asyncio.get_running_loop().create_future()
    returned = asyncio.Event()

    async def lend(messages: Sequence[Message], ctx: Context[State]) -> None:
        ctx._bill = Bill("test", MOST_DOLLARS * PICO)  # so that a paid tool can report what it spends
        lent.set_result(ctx)
        await returned.wait()

    run = await CustomAgent("test", lend).start(task, context=state, deps=deps, scope=scope, runtime=runtime)
    try:
        yield await lent
    finally:
        returned.set()
        await run.wait()
