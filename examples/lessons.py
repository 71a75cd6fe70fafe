"""A rejected refund becomes a lesson for the next run. The model is scripted: it obeys a lesson if it is shown one."""

import asyncio

from covey import Agent, Guards, Reject, Request, Runtime, ToolCall, tool
from covey.memory import Lessons
from covey.testing import ScriptedModel


@tool(approval=True)
def refund(euros: int) -> str:
    """Refund the customer."""
    return "Refunded."


def respond(request: Request) -> str | ToolCall:
    if any("replacement first" in message.text for message in request.messages):
        return "May we send you a replacement?"
    return ToolCall("refund", {"euros": 80})


lessons = Lessons("support", embedder="local:Xenova/all-MiniLM-L6-v2")
clerk = Agent(
    "clerk",
    model=ScriptedModel(respond),
    tools=[refund],
    instructions=lessons.recall("You handle returns."),
    guards=Guards(output=[lessons.learn]),
)


async def main() -> None:
    print("The model is scripted.")
    async with Runtime() as rt:
        first = await clerk.run("My kettle arrived broken.", runtime=rt)
        if first.error:
            raise first.error
        print("First run:", first.status, "for approval of", first.pending[0].tool)
        await clerk.resume(first.id, runtime=rt, answers={first.pending[0].id: Reject("Offer a replacement first.")})
        for entry in await lessons.open(rt).entries():
            print(entry.text)
        print("Second run:", (await clerk.run("The toaster came damaged.", runtime=rt)).output)


if __name__ == "__main__":
    asyncio.run(main())
