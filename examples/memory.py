"""An agent recalls what it knows about one customer, and nothing about any other."""

import asyncio
import os

from covey import Agent, Runtime
from covey.memory import Memory

MODEL = os.environ.get("COVEY_MODEL", "local:HuggingFaceTB/SmolLM2-360M-Instruct")

notes = Memory("notes", embedder="local:Xenova/all-MiniLM-L6-v2", per=lambda ctx: ctx.state["customer"])
# With tools=notes.tools it could also save, correct and forget notes by itself.
waiter = Agent("waiter", model=MODEL, instructions=notes.recall("You are a waiter. Answer in one sentence."))


async def main() -> None:
    async with Runtime() as rt:  # with store="sqlite:///covey.db" the notes outlive the program
        await notes.open(rt, owner="ana").add_many(["The customer cannot eat peanuts.", "The customer sits outside."])
        for customer in "ana", "ben":
            question = "Do I have any food allergies?"
            hits = await notes.open(rt, owner=customer).search(question, limit=1)
            print(f"Best note on {customer}: {[hit.text for hit in hits]}")
            print("Waiter:", (await waiter.run(question, runtime=rt, context={"customer": customer})).output)


if __name__ == "__main__":
    asyncio.run(main())
