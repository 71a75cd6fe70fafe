"""Compare a Captain that has two existing agents and two models with one agent that has all the tools.

    python benchmarks/live_captain.py [--model openai:NAME] [--cheap openai:NAME] [--verbose]

By default SmolLM3-3B at 4 bits plans, runs both agents and is the lone agent. The roles that the Captain makes up start
on SmolLM2-360M. Exits with 1 unless the Captain gets some task right.
"""

import argparse
import asyncio
import re
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from live import show

from covey import Agent, Block, Budget, Captain, Context, LocalModel, Member, Model, Result, tool
from covey.captain import Observer, StepResult

TASKS = {
    "Which city is order 17 going to?": r"\bLeeds\b",
    "What is the postage for a parcel of 7 kg?": r"\b25\b",
    "Find the item in order 23, then its weight, and then the postage for that weight.": r"\b40\b",
}
"""Each task, and what a right answer contains. They need one member, one new role, and both members and a role."""
ORDERS = {17: ("kettle", "Leeds"), 23: ("ladder", "York")}
WEIGHTS = {"kettle": 2, "ladder": 12}
LIMITS = Budget(model_calls=16, seconds=200)
BRIEFLY = "Use your tools, and then answer in one short sentence."


@tool(idempotent=True)
def find_order(order: int) -> str:
    """Look up the item and the city of an order."""
    if order not in ORDERS:
        return f"There is no order {order}."
    return f"Order {order} is a {ORDERS[order][0]}, going to {ORDERS[order][1]}."


@tool(idempotent=True)
def find_weight(item: str) -> str:
    """Look up the weight of an item, by its name."""
    name = next((name for name in WEIGHTS if name in item.lower()), None)
    return f"A {name} weighs {WEIGHTS[name]} kg." if name else f'There is no item "{item}".'


@tool(idempotent=True)
def postage(ctx: Context[Any, list[str]], kg: int) -> str:
    """Work out the postage for a weight."""
    ctx.deps.append(euros := str(4 + 3 * kg))
    return f"The postage for {kg} kg is {euros} euros."


def quotes_the_tool(ctx: Context[Any, list[str]], result: StepResult) -> Block | None:
    """A small model invents a figure sooner than fail. This check catches that, and knows no task's answer."""
    if "postage" in (result.step.tools or ()) and not set(re.findall(r"\d+", result.text)) & set(ctx.deps):
        return Block("Call the postage tool, and give the figure that it returns.")
    return None


def contestants(strong: Model | str, cheap: Model | str) -> list[Member[str]]:
    def agent(name: str, description: str, *tools: Callable[..., Any]) -> Agent[str]:
        return Agent(name, description=description, model=strong, instructions=BRIEFLY, tools=tools, max_tokens=150)

    captain = Captain(
        model=strong,
        members=[
            agent("orders", "Finds the item and the city of an order", find_order),
            agent("catalogue", "Finds the weight of an item", find_weight),
        ],
        specialist_models=[cheap, strong],
        tools=[postage],
        observer=Observer(results=[quotes_the_tool]),
        step_budget=Budget(model_calls=4),
        max_tokens=600,
    )
    return [captain, agent("one agent", "", find_order, find_weight, postage)]


class Row(NamedTuple):
    task: int
    team: Member[str]
    right: bool
    result: Result[str]
    seconds: float

    def __str__(self) -> str:
        usage, members = self.result.usage, [member.name for member in self.team.members]
        by_model = ", ".join(f"{name} {spent.tokens}" for name, spent in usage.by_model.items())
        recruited = ", ".join(name for name in usage.by_agent if name in members)
        roles = ", ".join(name for name in usage.by_agent if name not in (*members, self.team.name))
        verdict = "yes" if self.right else "no" if self.result.status == "completed" else f"no: {self.result.status}"
        cells = [self.task, self.team.name, verdict, usage.tokens, by_model, recruited, roles, f"{self.seconds:.0f}"]
        return f"| {' | '.join(map(str, cells))} |"


async def measure(strong: Model | str, cheap: Model | str, verbose: bool = False) -> list[Row]:
    rows = []
    for number, (task, answer) in enumerate(TASKS.items(), 1):
        for team in contestants(strong, cheap):
            start = monotonic()
            result = await team.run(task, budget=LIMITS, deps=[])
            right = result.status == "completed" and bool(re.search(answer, result.output))
            rows.append(Row(number, team, right, result, monotonic() - start))
            print(f"{'pass' if right else 'FAIL'} {team.name}: {task}")
            if verbose or not right:
                show(result)
            sys.stdout.flush()
    print("\n| task | done by | right | tokens | tokens by model | members | new roles | seconds |")
    print("|---" * 8 + "|", *rows, sep="\n")
    return rows


async def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", help="another strong model, such as openai:NAME")
    parser.add_argument("--cheap", help="another cheap model")
    parser.add_argument("--verbose", action="store_true", help="show the messages of tasks that pass too")
    options = parser.parse_args()
    strong = options.model or LocalModel("HuggingFaceTB/SmolLM3-3B", bits=4)
    cheap = options.cheap or LocalModel("HuggingFaceTB/SmolLM2-360M-Instruct")
    for model in (strong, cheap):
        if isinstance(model, LocalModel):
            await model.load()
    rows = await measure(strong, cheap, options.verbose)
    return int(not any(row.right for row in rows if isinstance(row.team, Captain)))


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
