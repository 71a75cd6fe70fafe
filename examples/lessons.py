"""A refund that a person rejects becomes a lesson, which the agent recalls when it gets a similar task.

It needs the `local` and `memory` extras, and a model that can call a tool and follow advice. The default, SmolLM3-3B,
is a download of 6.2 GB, and the embedder is one of 90 MB. To use a hosted chat model, set COVEY_MODEL, as in
openai:gpt-6-luna.
"""

import asyncio
import os
import sys

from covey import Agent, Budget, LocalModel, Reject, Result, Runtime, tool
from covey.memory import Lessons

MODEL = os.environ.get("COVEY_MODEL") or LocalModel("HuggingFaceTB/SmolLM3-3B", bits=4)


@tool(approval=True)
def refund(item: str, euros: int) -> str:
    """Pay the customer back for an item."""
    return f"Refunded {euros} euros for the {item}."


def replace(item: str) -> str:
    """Send the customer a new item."""
    return f"A new {item} is on its way."


lessons = Lessons("support", embedder="local:Xenova/all-MiniLM-L6-v2")
clerk = Agent(
    "clerk",
    model=MODEL,
    tools=[refund, replace],
    instructions=lessons.recall("You handle returns. Call one tool, once. Then tell the customer its result."),
    max_tokens=100,
    budget=Budget(model_calls=3),  # a small model can repeat a call for ever
)


def outcome(result: Result[str]) -> str:
    if result.pending:
        return f"(waits for a person) {result.pending[0].prompt}"
    return str(result.error or result.output)


async def main() -> None:
    async with Runtime() as rt:
        first = await clerk.run("My kettle arrived broken. I paid 80 euros.", runtime=rt)
        print("First customer:", outcome(first))
        if not first.pending:
            sys.exit("The model asked for no refund, so there is nothing to reject and no lesson to learn.")

        rejection = Reject("We replace broken items, and do not refund them.")
        first = await clerk.resume(first.id, runtime=rt, answers={each.id: rejection for each in first.pending})
        print("After the rejection:", outcome(first))
        for entry in await lessons.learn_from(rt, first.id):
            print(f"\n{entry.text}\n")

        second = await clerk.run("My toaster arrived broken. I paid 60 euros.", runtime=rt)
        print("Second customer:", outcome(second))
        called = [call.name for message in second.messages for call in message.calls]
        verdict = "followed" if set(called) == {"replace"} else "did not follow"
        print(f"The model {verdict} the lesson. Its calls: {', '.join(called) or 'none'}")


if __name__ == "__main__":
    asyncio.run(main())
