"""An order as a workflow: reserve, charge, have agents write, wait for the payment, sleep, ship, or undo it all.

Kill it at any moment and run it again: it goes on from its last step. It keeps orders.db and shop.db in the folder that
you run it in. A worker can host it too: `covey worker order_workflow.py:fulfil`.

It needs the `local` extra, and any chat model will do. The default, SmolLM2-360M, is a download of 730 MB. To use a
hosted model, set COVEY_MODEL, as in openai:gpt-6-luna.
"""

import asyncio
import os
import sqlite3
from contextlib import closing
from datetime import timedelta
from uuid import UUID, uuid4

from pydantic import BaseModel

from covey import Agent, Context, Done, Retry, Runs, Runtime, tool, workflow

MODEL = os.environ.get("COVEY_MODEL") or "local:HuggingFaceTB/SmolLM2-360M-Instruct"


class Order(BaseModel):
    id: str
    items: list[str]
    cents: int
    pay_within: timedelta = timedelta(days=3)
    cooling_off: timedelta = timedelta(days=1)


class Payment(BaseModel):
    cents: int


class Receipt(BaseModel):
    ticket: UUID
    notes: list[str]


def shop(statement: str, *values: str) -> list[tuple[str, ...]]:
    """Stands for the warehouse and the bank. Like theirs, its API ignores a request whose key it has seen."""
    with closing(sqlite3.connect("shop.db", timeout=30)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS actions (key TEXT UNIQUE, id TEXT, action TEXT)")
        return database.execute(statement, values).fetchall()


def act(key: str, order: Order, action: str) -> None:
    shop("INSERT OR IGNORE INTO actions VALUES (?, ?, ?)", key, order.id, action)


def actions(order_id: str) -> list[str]:
    return [action for (action,) in shop("SELECT action FROM actions WHERE id = ? ORDER BY rowid", order_id)]


@tool(idempotent=True, retries=3)
def reserve(ctx: Context, order: Order) -> None:
    act(ctx.call_key, order, "reserve")


@tool(idempotent=True, retries=3)
def release(ctx: Context, order: Order) -> None:
    act(ctx.call_key, order, "release")


@tool(idempotent=True, retries=3)
def charge(ctx: Context, order: Order, ticket: UUID) -> None:
    act(ctx.call_key, order, f"charge {ticket}")


@tool(idempotent=True, retries=3)
def refund(ctx: Context, order: Order, ticket: UUID) -> None:
    act(ctx.call_key, order, f"refund {ticket}")


def ship(order: Order) -> None:
    """The carrier takes no key. So if a crash cuts this call short, Covey asks before it makes it again."""
    act(uuid4().hex, order, "ship")


writer = Agent("writer", model=MODEL, instructions="Write one short sentence on caring for this item.", max_tokens=40)


@workflow(version="1")
async def fulfil(ctx: Context, order: Order) -> Receipt:
    ticket = await ctx.record(uuid4)
    await ctx.step(reserve, order)
    await ctx.step(charge, order, ticket)
    try:
        notes = await asyncio.gather(*(ctx.run(writer, item) for item in order.items))
        payment = await ctx.wait_for("paid", Payment, timeout=order.pay_within)
        if payment.cents < order.cents:
            raise ValueError(f"Only {payment.cents} of {order.cents} cents were paid.")
        await ctx.sleep(order.cooling_off)
        await ctx.step(ship, order)
    except Exception:
        await ctx.step(refund, order, ticket)
        await ctx.step(release, order)
        raise
    return Receipt(ticket=ticket, notes=notes)


async def see_through(runtime: Runtime, order: Order, cents: int) -> str:
    """Plays the bank and the operator, and resumes the run as a host would."""
    result = await fulfil.run(order, runtime=runtime, run_id=order.id)
    while result.status == "waiting":
        await (await Runs(runtime).get(order.id)).signal("paid", Payment(cents=cents), id="the payment")
        answers = {question.id: Done() if "ship" in actions(order.id) else Retry() for question in result.pending}
        await asyncio.sleep(0.05)
        result = await fulfil.resume(order.id, runtime=runtime, answers=answers)
    return f"{result.status}: {result.error or result.output.notes}"


async def main() -> None:
    async with Runtime(store="sqlite:///orders.db") as runtime:
        for id, cents in (("paid-in-full", 4200), ("underpaid", 100)):
            order = Order(
                id=id, items=["a wool jumper", "a cast iron pan"], cents=4200, cooling_off=timedelta(seconds=1)
            )
            print(id, await see_through(runtime, order, cents), actions(id), sep="\n  ")


if __name__ == "__main__":
    asyncio.run(main())
