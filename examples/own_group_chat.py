"""A group chat of your own, from public names alone. Like `GroupChat`, it streams, keeps to budgets and resumes.

It needs the `local` extra, and a model that can keep to a role and choose a name. The default, SmolLM2-360M, is a
download of 730 MB. To use a hosted model, set COVEY_MODEL, as in openai:gpt-6-luna.
"""

import os
import sys
from typing import Literal

from pydantic import BaseModel

from covey import Agent, Context, workflow

MODEL = os.environ.get("COVEY_MODEL") or "local:HuggingFaceTB/SmolLM2-360M-Instruct"
JOBS = {
    "inventor": "Propose ideas.",
    "sceptic": "Find the flaw in the latest idea.",
    "chair": "Pick the best idea, and end with DECIDED.",
}


class Choice(BaseModel):
    speaker: Literal["inventor", "chair"]


members = {
    name: Agent(name, model=MODEL, instructions=f"You are in a meeting. {job} Answer in one sentence.", max_tokens=60)
    for name, job in JOBS.items()
}
selector = Agent(
    "selector",
    model=MODEL,
    instructions=f"Read the meeting so far, and choose who speaks next. Their jobs: {JOBS}",
    output=Choice,
)


@workflow
async def meeting(ctx: Context) -> str:
    speaker = "inventor"
    for _ in range(4):
        said = await ctx.turn(members[speaker])  # It hears all that was said, and its answer joins the transcript.
        if "DECIDED" in said:
            break
        if speaker == "sceptic":  # `run` is for work on the side, which stays out of the transcript.
            choice = await ctx.run(selector, "\n".join(f"{each.name}: {each.text}" for each in ctx.messages))
            speaker = choice.speaker
        else:
            speaker = "sceptic" if speaker == "inventor" else "inventor"
    return said


if __name__ == "__main__":
    result = meeting.run_sync("How can a small library attract more visitors?")
    for message in result.messages:
        print(f"{message.name or 'task'}: {message.text}")
    if result.status != "completed":
        sys.exit(f"The meeting broke off. {result.error}")
    print("\nThe meeting decided." if "DECIDED" in result.output else "\nNobody said DECIDED within four turns.")
