"""Research a question in a folder of documents, and deliver the report as a file. If it is killed, run it again.

Usage: python examples/research.py [FOLDER [QUESTION]]

It needs the `local` extra, and a model that can work with tools for many steps. The default, SmolLM3-3B, is a download
of 6.2 GB, and manages a few short documents. To use a hosted model, set COVEY_MODEL, as in openai:gpt-6-luna.
"""

import asyncio
import hashlib
import os
import sys
from pathlib import Path

from covey import (
    Agent,
    Block,
    Budget,
    Compaction,
    Context,
    Guards,
    LocalModel,
    Runtime,
    ToolError,
    ToolFinished,
    Workspace,
    tool,
)

MODEL = os.environ.get("COVEY_MODEL") or LocalModel("HuggingFaceTB/SmolLM3-3B", bits=4)
FOLDER = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("research_documents")
QUESTION = sys.argv[2] if sys.argv[2:] else "Why was the ferry late in March, and what was done about it?"
DOCUMENTS = {
    path.relative_to(FOLDER).as_posix(): path for path in sorted(FOLDER.rglob("*")) if path.suffix in (".txt", ".md")
}


@tool(idempotent=True, untrusted=True)
def read_document(name: str) -> str:
    """Read one of the documents."""
    if name not in DOCUMENTS:
        raise ToolError("There is no such document. Use a name from the task.")
    return DOCUMENTS[name].read_text(encoding="utf-8", errors="replace")


async def has_delivered(ctx: Context, answer: str) -> Block | None:
    """Models like to stop early, so the answer is sent back until the work is done."""
    read = {
        call.arguments.get("name") for each in ctx.messages for call in each.calls if isinstance(call.arguments, dict)
    }
    if unread := [name for name in DOCUMENTS if name not in read]:
        return Block(f"First call read_document for each of these: {', '.join(unread[:20])}", retry=True)
    if "report.md" not in await ctx.files.list():
        return Block("First call write_file to save your whole answer as report.md.", retry=True)
    return None


researcher = Agent(
    "researcher",
    model=MODEL,
    instructions=(
        "Answer the question from the documents. First read each of them with read_document. "
        "When you have seen what they say, call write_file to save your answer as report.md, with their names."
    ),
    tools=[read_document, Workspace(todos=False)],
    middleware=[Compaction(32_000)],
    guards=Guards(output=[has_delivered], retries=4),
    max_tokens=2000,
    settings={"tool_choice": "required"},  # for the first call only, which a small model would spend on talk
)


async def main() -> None:
    # The same question gets the same id, so a second start goes on with the first one's run.
    run_id = hashlib.sha256(f"{FOLDER.resolve()} {QUESTION}".encode()).hexdigest()[:16]
    task = f"{QUESTION}\nThe documents are: {', '.join(DOCUMENTS)}"
    budget = Budget(tokens=20_000_000, seconds=4 * 3600)
    async with Runtime(store="sqlite:///research.db", lease=3) as rt:
        run = await researcher.start(task, runtime=rt, run_id=run_id, budget=budget)
        async for event in run:
            if isinstance(event, ToolFinished):
                print(f"{event.tool}: {len(event.result):,} characters", flush=True)
    if run.result.status != "completed":
        sys.exit(f"The researcher delivered no report. {run.result.error}\nTo start afresh, delete research.db.")
    print(run.result.output)
    Path("report.md").write_bytes(run.result.files["report.md"])
    print(f"Wrote report.md after {run.result.usage.tool_calls} tool calls.")


if DOCUMENTS:
    asyncio.run(main())
else:
    sys.exit(f"There are no .txt or .md files in {FOLDER}.")
