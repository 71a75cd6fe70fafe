"""Functions that are stopped at awkward moments: by a shutdown, a failure or the end of a budget."""

import asyncio

from covey import Context, Runtime, tool, workflow


async def test_a_step_that_fails_during_a_shutdown_keeps_its_retries(sqlite_url):
    began, attempts = asyncio.Event(), []

    @tool(retries=1)
    async def send(ctx: Context) -> str:
        attempts.append(ctx.call_key)
        if len(attempts) > 1:
            return "sent"
        began.set()
        await stopping.wait()
        raise ConnectionError("busy")

    @workflow
    async def flow(ctx) -> str:
        try:
            return await ctx.step(send)
        finally:
            asyncio.get_running_loop().call_later(0.01, stopping.set)

    stopping = asyncio.Event()
    async with Runtime(store=sqlite_url, grace=0) as rt:
        run = await flow.start("go", runtime=rt)
        await began.wait()
    async with Runtime(store=sqlite_url) as rt:
        assert (await flow.resume(run.id, runtime=rt)).output == "sent"
