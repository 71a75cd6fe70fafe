"""A captain's program that uses only what the first release had, and the run that the release stored for it.

The sample was written by running this file with the release installed. It never changes.
"""

import asyncio
import json
import re
from pathlib import Path

from covey import Block, Captain, Runtime, tool
from covey.captain import Observer
from covey.testing import ScriptedModel, ToolCall

SAMPLE = Path(__file__).parents[1] / "agents" / "captain" / "released.db"


def plan(**needs):
    steps = [{"id": id, "role": "Clerk", "task": f"do {id}", "needs": needed} for id, needed in needs.items()]
    return json.dumps({"roles": [{"name": "Clerk", "tools": ["pay", "send"], "reason": "Work."}], "steps": steps})


def model_for(calls):
    def respond(request):
        last = request.messages[-1]
        if request.output:
            calls.append("plan")
            return plan(mail=["paid"]) if "Not done:" in last.text else plan(paid=[], rude=["paid"], lost=[])
        step = re.search(r"Your step:\ndo (\w+)", request.messages[1].text)[1]
        calls.append(step)
        if last.role == "tool":
            return last.text
        return {"paid": ToolCall("pay"), "mail": ToolCall("send"), "rude": "Go away.", "lost": "FAILED: no"}[step]

    return ScriptedModel(respond)


def captain(calls, **options):
    """Of its first plan, one step passes, one is blocked and one fails. The second waits for an approval."""

    def pay() -> str:
        calls.append("pay()")
        return "Paid."

    @tool(approval=True)
    def send() -> str:
        calls.append("send()")
        return "Sent."

    def polite(ctx, result):
        return Block("Rude.") if result.text == "Go away." else None

    return Captain(model=model_for(calls), tools=[pay, send], observer=Observer(results=[polite]), **options)


async def write_sample():
    async with Runtime(store=f"sqlite:///{SAMPLE}") as runtime:
        result = await captain(calls := []).run("go", runtime=runtime, run_id="waiting")
    print(result.status, sorted(calls))


if __name__ == "__main__":
    asyncio.run(write_sample())
