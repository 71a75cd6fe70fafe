"""Runs of every kind that the inspector has to show. All their models are scripted."""

import asyncio
import json
import struct
import zlib
from contextlib import suppress

from pydantic import BaseModel

from covey import (
    Agent,
    BackgroundAgents,
    Block,
    Budget,
    Captain,
    Context,
    Debate,
    Guards,
    Media,
    Pipeline,
    Price,
    Review,
    Runs,
    Workspace,
    tool,
    workflow,
)
from covey.captain import Label, Observer
from covey.testing import Reply, ScriptedModel, ToolCall
from support.jobs import Job, drained, join

PRICE = Price(input=3, output=15)
REPORT = """## Why the ferry was late

The **port engine** lost pressure on 9 of the 31 days in March. See `logs/day-04.txt`.

| cause | days | minutes lost |
|---|---|--:|
| fuel filter | 9 | 212 |
| fog | 3 | 64 |

1. The filter was replaced on 2 April.
2. No crossing has been late since, by [the timetable](https://example.com/timetable).

```python
late = [day for day in march if day.delay > timedelta(minutes=5)]
```"""


def script(*replies, price=PRICE):
    return ScriptedModel(replies, price=price)


def bar_chart(width=360, height=160):
    """A PNG."""
    bars = [30, 80, 55, 140, 120, 45, 20, 95, 60]

    def pixel(x, y):
        is_in_bar = x % 40 > 8 and height - y < bars[x // 40 % len(bars)]
        return b"\x4f\x6b\xed" if is_in_bar else b"\xff\xff\xff"

    rows = b"".join(b"\0" + b"".join(pixel(x, y) for x in range(width)) for y in range(height))
    chunks = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT" + zlib.compress(rows), b"IEND"
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@tool(idempotent=True)
def read_log(day: int) -> str:
    """Read the harbour's log of one day."""
    if day == 2:
        raise FileNotFoundError("The log of day 2 is missing.")
    return "\n".join(
        f"{hour:02}:00 day {day}, crossing {hour - 5}, {hour * day % 17} min late" for hour in range(6, 22)
    )


@tool(idempotent=True)
async def plot(ctx: Context) -> Media:
    """Draw the delays."""
    await ctx.files.write("delays.png", bar_chart())
    return Media(bar_chart(), "image/png", "delays.png")


def research(days):
    """An analyst with files, a to-do list, an image, a background task and a guard, and then a reviewed summary."""

    def todos(*statuses):
        texts = ("Read the logs", "Plot the delays", "Write report.md")
        return ToolCall(
            "write_todos", {"todos": [{"text": a, "status": b} for a, b in zip(texts, statuses, strict=True)]}
        )

    def cites(ctx, answer):
        return None if "logs/" in answer else Block("Name the log that shows it.", retry=True)

    checker = Agent("checker", model=script("The timetable did **not** change in March."))
    analyst = Agent(
        "analyst",
        model=script(
            Reply(
                "I will read the logs first.",
                [todos("in_progress", "pending", "pending")],
                reasoning="Logs come first.",
            ),
            ToolCall("start_task", {"agent": "checker", "task": "Did the timetable change?"}),
            *(ToolCall("read_log", {"day": day}) for day in range(1, days + 1)),
            ToolCall("collect_tasks", {"numbers": [1]}),
            ToolCall("plot"),
            ToolCall("write_file", {"path": "report.md", "text": REPORT}),
            todos("done", "done", "in_progress"),
            "It was the engine.",
            REPORT,
        ),
        tools=[read_log, plot, Workspace(), BackgroundAgents([checker])],
        guards=Guards(output=[cites]),
        budget=Budget(usd=50, tokens=None, model_calls=None, tool_calls=None, turns=None),
    )
    writer = Agent("writer", model=script("The ferry was late.", "A blocked fuel filter made the ferry late."))
    critic = Agent("critic", model=script("Say why.", "APPROVED"))
    return Pipeline([analyst, Review([writer, critic], check=lambda ctx, draft: None)], name="research")


def captain():
    plan = {
        "roles": [
            {"name": "Historian", "reason": "Knows the harbour.", "instructions": "Cite dates."},
            {"name": "Editor", "reason": "Makes it short."},
        ],
        "steps": [
            {"id": "facts", "role": "Historian", "task": "List the ferries since 1950."},
            {"id": "brief", "role": "Editor", "task": "Write two lines from the facts.", "needs": ["facts"]},
        ],
    }
    model = ScriptedModel(lambda request: json.dumps(plan) if request.output else "There were *three* ferries.")
    undated = Observer(results=[lambda ctx, result: Label("It has no dates.") if result.step.id == "facts" else None])
    return Captain(model=model, members=[Agent("Editor", model=model)], specialist_models=[model], observer=undated)


def debate():
    votes = {"ann": "Repair", "bob": "Replace", "cy": "Repair"}
    members = [Agent(name, model=script(f"It is cheaper.\n\nAnswer: {vote}")) for name, vote in votes.items()]
    return Pipeline([Debate(members, rounds=1), Agent("clerk", model=script("We repair it."))], name="council")


class Order(BaseModel):
    id: str
    items: list[str]


survey = Agent("survey", model=ScriptedModel(lambda request: "How was it?"))


def reserve(order: Order) -> dict:
    return {"order": order.id, "reserved": [{"item": item, "shelf": 7} for item in order.items]}


@workflow(version="2")
async def fulfil(ctx: Context, order: Order) -> str:
    await ctx.step(reserve, order)
    await ctx.emit("reserved", {"items": len(order.items)})
    with suppress(TimeoutError):
        await ctx.wait_for("coupon", timeout=0.01)
    await ctx.wait_for("paid", int)
    await ctx.start(survey, order.id)
    await ctx.sleep(86_400)
    return "Shipped."


async def fill(runtime, days=3):
    """Store the runs "research", "captain", "debate" and "order". The research reads `days` logs."""
    options = {"runtime": runtime, "scope": "harbour"}
    budget = Budget(usd=50, tokens=None, model_calls=1000, tool_calls=1000)
    task = "Why was the ferry late in March?"
    await research(days).run(task, run_id="research", conversation="ferry", budget=budget, **options)
    await captain().run("Write a short history of the ferry.", run_id="captain", **options)
    await debate().run("Repair the ferry, or replace it?", run_id="debate", **options)
    await fulfil.run(Order(id="o-17", items=["a wool jumper", "a cast iron pan"]), run_id="order", **options)
    order = await Runs(runtime).get("order", scope="harbour")
    await asyncio.sleep(0.02)  # The coupon's time must be up.
    await order.signal("paid", 4200, by="bank")
    await fulfil.resume("order", **options)
    [child] = await Runs(runtime).list(team="survey", scope="harbour")
    await (await Runs(runtime).get(child.id, scope="harbour")).wait()


async def fill_backlogs(runtime, error="There is no such account."):
    """Two dead letters and a queued message of the group "workers", and a queued run."""

    async def refuse(job):
        raise ValueError(error)

    subscription = await join(runtime, [], refuse, attempts=1)
    for number in (1, 2):
        await runtime.publish("jobs.new", Job(number))
    await drained(runtime)
    subscription.cancel()
    await runtime.publish("jobs.new", Job(3))
    await fulfil.enqueue(Order(id="o-18", items=[]), runtime=runtime, scope="acme")
