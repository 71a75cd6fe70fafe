"""A captain assembles a team, its observer blocks a refund that breaks policy, and the team is saved and reused.

It needs the `local` and `yaml` extras, and a model that can write a plan and call tools. The default, SmolLM3-3B, is a
download of 6.2 GB, and is only just enough. To use a hosted model, set COVEY_MODEL, as in openai:gpt-6-luna.
"""

import asyncio
import os
import sys
import tempfile
from pathlib import Path

from covey import Block, Captain, Context, LocalModel, Result, Runtime, ToolCall, load_team, save_team, tool
from covey.captain import Observer, Role

MODEL = os.environ.get("COVEY_MODEL") or LocalModel("HuggingFaceTB/SmolLM3-3B", bits=4)
OVERCHARGES = {"A-17": 900, "B-42": 40}
LIMIT = 100


@tool(idempotent=True)
def overcharge_on(invoice: str) -> int:
    """By how many euros an invoice was overcharged."""
    return OVERCHARGES[invoice]


@tool
def refund(invoice: str, euros: int) -> str:
    """Pay money back to the customer."""
    print(f"  [bank] paid {euros} euros on {invoice}")
    return f"We have refunded {euros} euros."


@tool(idempotent=True)
def letter_template() -> str:
    """The house style for a letter to a customer."""
    return "Dear customer, we are sorry about invoice {invoice}. {outcome}"


def within_policy(ctx: Context, call: ToolCall) -> Block | None:
    if call.name == "refund" and int(call.arguments["euros"]) > LIMIT:
        print(f"  [observer] blocked a refund of {call.arguments['euros']} euros")
        return Block(f"A refund of over {LIMIT} euros needs a manager.")
    return None


captain = Captain(
    model=MODEL,
    tools=[overcharge_on, refund, letter_template],
    roles=[Role(name="Policy Reviewer", description="Decides on refunds", tools=["refund"])],  # nobody else may refund
    observer=Observer(calls=[within_policy]),
)


def report(result: Result[str]) -> None:
    if result.status != "completed":
        sys.exit(f"The team did not settle the dispute. {result.error}")
    print(f"{result.output} ({result.usage.model_calls} model calls)\n")


async def main() -> None:
    async with Runtime() as rt:
        print("Invoice A-17 was overcharged by 900 euros, which is too much to refund without a manager.")
        report(result := await captain.run("I dispute invoice A-17.", runtime=rt))
        with tempfile.TemporaryDirectory() as folder:
            save_team(captain.team(result), file := Path(folder, "disputes.yaml"))
            print(file.read_text(encoding="utf-8"))
            saved = load_team(file, trust=True)
        print("Invoice B-42 goes to the saved team. The bank should pay 40 euros, once.")
        report(await saved.run("I dispute invoice B-42.", runtime=rt))


if __name__ == "__main__":
    asyncio.run(main())
