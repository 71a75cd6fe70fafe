"""Summarise a dozen documents with a real model, answer a question about them all, and change one.

    python benchmarks/memory_overview.py [--model openai:NAME]

The default model is SmolLM3-3B at 4 bits, on this machine. The documents are invented. Exits with 1 if a summary is
missing, if the change redoes more than one, or if the answer's citations do not hold.
"""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path
from time import monotonic

from covey import Agent, Budget, Guards, LocalModel, Model, Runtime
from covey.memory import Citations, KnowledgeBase

QUESTION = "What are the main problems across these reports?"
DOCUMENTS = {
    "ferry1": "The ferry Halcyon left Porto two hours late because of fog.",
    "ferry2": "An engine fault kept Halcyon in Porto for three days.",
    "ferry3": "A strike in Porto delayed the cargo of Halcyon by a week.",
    "ferry4": "Customers in Porto want refunds for the delays of Halcyon.",
    "payments1": "The payment service Ledger charged 40 customers of Checkout twice.",
    "payments2": "An expired certificate cut Checkout off from Ledger for an hour.",
    "payments3": "A slow query in Ledger made Checkout time out at noon.",
    "payments4": "Refunds from Checkout wait five days in the queue of Ledger.",
    "warehouse1": "The Lyon warehouse lost six pickers, says Marta Silva.",
    "warehouse2": "Marta Silva cannot fill the night shift in Lyon.",
    "warehouse3": "Overtime in Lyon has doubled, and Marta Silva fears more will leave.",
    "warehouse4": "Marta Silva asked for higher wages to keep the staff in Lyon.",
}
INSTRUCTIONS = """Call the tool once. Then answer in one short sentence for each subject, and end each sentence with a \
citation such as [report.txt#1: "exact words of that source"]."""


async def main(model: str | Model, folder: Path) -> bool:
    began = monotonic()

    def show(step: str, outcome: object) -> None:
        print(f"[{monotonic() - began:3.0f} s] {step}: {outcome}", flush=True)

    for name, text in DOCUMENTS.items():
        (folder / f"{name}.txt").write_text(text)
    reports = KnowledgeBase("reports", embedder="local:Xenova/all-MiniLM-L6-v2", summary_model=model)
    analyst = Agent(
        "analyst",
        model=model,
        instructions=INSTRUCTIONS,
        tools=[reports.overview_tool],
        guards=Guards(output=[Citations(on_failure="flag")]),
        settings={"tool_choice": "required"},
        max_tokens=200,
    )
    async with Runtime() as rt:
        show("Sync with a budget of two calls", await reports.sync(rt, folder, budget=Budget(model_calls=2)))
        show("Sync again", second := await reports.sync(rt, folder))
        for community in await reports.overview(rt, QUESTION):
            show(f"{community.share:.0%} on {', '.join(community.entities)}", community.summary)
        result = await analyst.run(QUESTION, runtime=rt, budget=Budget(model_calls=2))
        show(QUESTION, result.output if result.status == "completed" else result.error)
        (folder / "ferry2.txt").unlink()
        show("Sync without the report of an engine fault", third := await reports.sync(rt, folder))
        for community in await reports.overview(rt, "ferry delays", limit=1):
            show("The summary on the ferry is now", community.summary)
    is_cited = result.status == "completed" and "Unverified:" not in result.output
    return is_cited and (second.summaries_left, third.summaries_made, third.summaries_left) == (0, 1, 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model")
    chosen = parser.parse_args().model or LocalModel("HuggingFaceTB/SmolLM3-3B", bits=4)
    with tempfile.TemporaryDirectory() as directory:
        sys.exit(0 if asyncio.run(main(chosen, Path(directory))) else 1)
