"""A team to chat with in a browser. Its models are scripted, and wait where a test has to look."""

import asyncio
import os
from pathlib import Path

from covey import Agent, Context, ModelError, Price, Swarm, tool
from covey.server import Caller
from covey.testing import Reply, ScriptedModel, ToolCall
from support.serving import refund

PIECES = ("Your ", "**parcel** ", "left.\n\n", "It comes ", "on Monday.")

HOSTILE = """<img src=x onerror="document.title='hacked'"><script>document.title='hacked'</script>

**bold** [one](javascript:document.title='hacked') [two](JaVaScRiPt&#58;alert(1)) [three](data:text/html,x)
[four](/v1/runs) <javascript:alert(1)> ![pixel](https://example.com/pixel.png)
[fine](https://example.com/a"onclick="b)

[1]: https://example.com/source

```"><b>html</b>
</pre><b>code</b>
```"""


def gate(name):
    """The file whose appearance lets the team go on."""
    return Path(os.environ["COVEY_TEST_GATES"]) / name


async def opened(name):
    while not gate(name).exists():
        await asyncio.sleep(0.02)


class Halting(ScriptedModel):
    """Of the reply about the parcel, it writes each piece when the gate with its number is open."""

    async def complete(self, request, on_text=None):
        reply = await super().complete(request)
        is_held = reply.text == "".join(PIECES)
        for number, piece in enumerate(PIECES if is_held else [reply.text]):
            if is_held:
                await opened(str(number))
            on_text(piece)
        return reply


@tool(idempotent=True)
async def ask(ctx: Context) -> str:
    """Ask for the order."""
    return await ctx.ask("Which order?")


@tool(idempotent=True)
async def look_up(secret: str) -> str:
    """Takes as long as the test wants."""
    await opened("look_up")
    return f"Found {secret}"


def _triage(request):
    last = request.messages[-1]
    if last.role == "tool":
        return f"The order is {last.text}." if last.name == "ask" else "I found it."
    if last.text == "fail" and not gate("mended").exists():
        return ModelError("The provider is down.", billed=False)
    replies = {
        "hostile": HOSTILE,
        "order": ToolCall("ask"),
        "look": ToolCall("look_up", {"secret": "s3cret"}),
    }
    if "refund" in last.text or "parcel" in last.text:
        return ToolCall("transfer_to_billing")
    return replies.get(last.text, f"You said: {last.text}")


def _billing(request):
    last, task = request.messages[-1], next(each for each in reversed(list(request.messages)) if each.role == "user")
    if last.name == "refund":
        return f"Result: {last.text}"
    if "refund" in task.text:
        return Reply("Let me look.", [ToolCall("refund", {"invoice": "**A-1**", "amount": 2**53 + 1})])
    return "".join(PIECES) if "parcel" in task.text else f"You said: {task.text}"


_PRICE = Price(input=3, output=15)
desk = Swarm(
    [
        Agent("triage", model=Halting(_triage, price=_PRICE), handoffs=["billing"], tools=[ask, look_up]),
        Agent("billing", model=Halting(_billing, price=_PRICE), tools=[refund]),
    ],
    name="desk",
    context_type=dict,
)


def tenant(connection):
    """The tokens "ann" and "bob" are callers that are not trusted, each with a scope."""
    name = connection.headers.get("authorization", "").removeprefix("Bearer ")
    return Caller(name) if name in ("ann", "bob") else None
