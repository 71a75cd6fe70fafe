"""Three agents answer on their own, read each other's reasons, and vote if they still differ.

It needs the `local` extra, and a model that ends its reply with a short answer when told to. The default, SmolLM2-360M,
is a download of 730 MB. To use a hosted model, set COVEY_MODEL, as in openai:gpt-6-luna.
"""

import os
import sys

from covey import Agent, Debate

MODEL = os.environ.get("COVEY_MODEL") or "local:HuggingFaceTB/SmolLM2-360M-Instruct"
CONCERNS = {"accountant": "cost", "doctor": "health", "ecologist": "the environment"}

debate = Debate(
    [
        Agent(name, model=MODEL, instructions=f"You care most about {concern}. Be brief.", max_tokens=80)
        for name, concern in CONCERNS.items()
    ],
    rounds=2,
)

if __name__ == "__main__":
    result = debate.run_sync("For a commute of 5 km, which is best: bicycle, bus or car?")
    if result.status != "completed":
        sys.exit(f"The debate reached no verdict. {result.error}")
    verdict = result.output
    print(f"Settled by {verdict.settled_by} in round {verdict.rounds}: {verdict.answer}")
    for name, reasons in verdict.dissent.items():
        print(f"\n{name} disagrees: {reasons}")
