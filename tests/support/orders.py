"""The order example on a scripted model, a second version of it, and a process that kills itself at a chosen write."""

import asyncio
import os
import signal
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

from covey import Context, Runtime, workflow
from covey.testing import ScriptedModel

spec = spec_from_file_location("order_workflow", Path(__file__).parents[2] / "examples" / "order_workflow.py")
example = sys.modules[spec.name] = module_from_spec(spec)
spec.loader.exec_module(example)
example.writer.model = ScriptedModel(lambda request: f"Look after {request.messages[-1].text}.")
example.writer.model_specs = (example.writer.model,)

one = example.fulfil


@workflow(name="fulfil", version="2")
async def two(ctx: Context, order: example.Order) -> str:
    """Reserves only once the order is paid, so no run of version 1 would fit it."""
    await ctx.wait_for("paid", example.Payment)
    await ctx.step(example.reserve, order)
    await ctx.step(example.ship, order)
    return "by version 2"


both = [one, two]


def kill_at_a_new_event(store, tried, is_written):
    """SIGKILL this process just before, or just after, it commits an event that is not listed in the file `tried`.

    The events of that commit are added to the list. Counting commits would miss some, since timing groups them.
    """
    known, append, release = set(tried.read_text().splitlines()), store.journal.append, store.leases.release

    def is_new(events):
        names = {f"{event.type} {event.path} {getattr(event, 'status', '')}" for event in events}
        tried.write_text("\n".join(known | names))
        return not names <= known

    def die(*_):
        os.kill(os.getpid(), signal.SIGKILL)

    def appending(lease, events, done):
        if not is_new(events):
            append(lease, events, done)
        elif is_written:
            append(lease, events, die)
        else:
            die()

    async def releasing(lease, events, *arguments, **options):
        if not is_new(events):
            return await release(lease, events, *arguments, **options)
        if is_written:
            await release(lease, events, *arguments, **options)
        die()

    store.journal.append, store.leases.release = appending, releasing


def order_until_killed(folder, store, order, cents, tried, is_written):
    async def main():
        async with Runtime(store=store) as runtime:
            kill_at_a_new_event(runtime.store, tried, is_written)
            await example.see_through(runtime, order, cents)

    os.chdir(folder)
    asyncio.run(main())
