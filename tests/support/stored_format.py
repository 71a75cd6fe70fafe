"""The sample database that pins each version of the stored format.

To add the current version's, run `uv run python -m support.stored_format` in tests/ and commit the new file.
"""

import asyncio
import sys
from pathlib import Path

from pydantic import BaseModel

from covey import (
    Agent,
    Budget,
    Context,
    CustomAgent,
    Debate,
    GroupChat,
    Human,
    Parallel,
    Pipeline,
    Review,
    Runtime,
    Swarm,
    tool,
)
from covey.runtime.stores._schema import MIGRATIONS
from covey.testing import Reply, ScriptedModel, ToolCall

SAMPLES = Path(__file__).parents[1] / "runtime" / "stores" / "formats"
CURRENT = SAMPLES / f"version-{len(MIGRATIONS)}.db"


class Ticket(BaseModel):
    actions: list[str] = []


async def lookup(ctx: Context[Ticket], invoice: str) -> str:
    """Look up an invoice."""
    await ctx.update(lambda ticket: ticket.actions.append(f"lookup {invoice}"))
    return "charged twice"


@tool(approval=True)
async def refund(ctx: Context[Ticket], invoice: str) -> str:
    """Refund an invoice."""
    await ctx.update(lambda ticket: ticket.actions.append(f"refund {invoice}"))
    return "refunded"


def support_team(calls: list[str]) -> Swarm:
    """A team with scripted models, which add their agent's name to `calls` whenever they are called."""

    def triage(request):
        calls.append("triage")
        return Reply(calls=[ToolCall("transfer_to_billing", {})])

    def billing(request):
        calls.append("billing")
        done = [message.name for message in request.messages if message.role == "tool"]
        if request.messages[0 if request.messages[0].role == "user" else 1].text == "Hello":
            return f"I have read {sum(message.role == 'user' for message in request.messages)} messages."
        if "refund" in done:
            return "Refunded."
        return Reply(calls=[ToolCall("refund" if "lookup" in done else "lookup", {"invoice": "A-1"})])

    members = [
        Agent("triage", model=ScriptedModel(triage), handoffs=["billing"]),
        Agent("billing", model=ScriptedModel(billing), tools=[lookup, refund]),
    ]
    return Swarm(members, name="support", context_type=Ticket)


def every_pattern(calls: list[str]) -> Pipeline:
    """One team of each kind, then a person. The keys of their steps are part of the stored format."""

    def says(name, text):
        return Agent(name, model=ScriptedModel(lambda _: calls.append(name) or text))

    async def count(messages, ctx) -> int:
        calls.append("count")
        return len(messages)

    stages = [
        CustomAgent("count", count),
        Parallel([says("left", "L"), says("right", "R")]),
        Parallel([says("hare", "H"), says("tortoise", "T")], name="race", until="first"),
        GroupChat([says("a", "A"), says("b", "B"), says("c", "C")], select="random", max_turns=3),
        Debate([says("pro", "Answer: yes"), says("con", "Answer: no")], rounds=2, judge=says("judge", "Answer: yes")),
        Review([says("writer", "A draft."), says("critic", "Approved.")]),
        Human(),
    ]
    return Pipeline(stages, name="patterns")


async def write_sample(path: Path) -> None:
    """A finished run in a conversation under a named budget, a run that waits for approval, and one for input."""
    team = support_team([])
    async with Runtime(store=f"sqlite:///{path}") as runtime:
        common = {"runtime": runtime, "scope": "acme"}
        daily = Budget(name="acme", model_calls=1000)
        finished = await team.run("Hello", run_id="finished", conversation="chat", budget=daily, **common)
        waiting = await team.run("I was charged twice", run_id="waiting", context=Ticket(), **common)
        patterns = await every_pattern([]).run("Go", run_id="patterns", **common)
    assert (finished.status, waiting.status, patterns.status) == ("completed", "waiting", "waiting")


if __name__ == "__main__":
    if CURRENT.exists():
        sys.exit(f"{CURRENT} exists. A released format never changes: add a migration instead.")
    SAMPLES.mkdir(exist_ok=True)
    asyncio.run(write_sample(CURRENT))
    print(f"Wrote {CURRENT}")
