"""Research several questions at once under one budget. What does not fit is reported, and the rest is kept.

It needs the `local` extra, and any chat model will do. The default, SmolLM2-360M, is a download of 730 MB. To use a
hosted model, set COVEY_MODEL, as in openai:gpt-6-luna.
"""

import asyncio
import os

from covey import Agent, Budget

MODEL = os.environ.get("COVEY_MODEL") or "local:HuggingFaceTB/SmolLM2-360M-Instruct"
QUESTIONS = [
    "Why do quail live in groups?",
    "What do quail eat?",
    "Where do quail nest?",
    "Which animals hunt quail?",
    "How far do quail migrate?",
    "How long do quail live?",
]

researcher = Agent("researcher", model=MODEL, instructions="Answer in one sentence.", max_tokens=60)


async def main() -> None:
    tokens = 0
    async for question, result in researcher.map(
        QUESTIONS, key=str, budget=Budget(model_calls=4, tokens=2000, concurrency=2)
    ):
        tokens += result.usage.tokens
        print(question, result.output if result.status == "completed" else f"({result.status}) {result.error}")
    print(f"Spent {tokens} of 2000 tokens.")


asyncio.run(main())
