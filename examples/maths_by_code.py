"""Score a model on GSM8K twice: answering alone, and writing a program that a sandbox runs.

Usage: python examples/maths_by_code.py HOW_MANY PROBLEMS.jsonl

You supply the problems: GSM8K's test.jsonl is in the repository openai/grade-school-math.

It needs the `local` extra, bubblewrap for the sandbox, and a model that can write Python. The default, SmolLM2-360M, is
a download of 730 MB. To use a hosted model, set COVEY_MODEL, as in openai:gpt-6-luna.
"""

import argparse
import asyncio
import json
import os
import re
from decimal import Decimal
from pathlib import Path

from covey import Agent, CodeExecutor, GroupChat, Result, Runtime

MODEL = os.environ.get("COVEY_MODEL") or "local:HuggingFaceTB/SmolLM2-360M-Instruct"

# Each way is shown the same made-up problem, solved in its own manner.
SHOWN = "A baker fills 4 trays with 6 buns each and sells 9 buns. How many buns are left?"
IN_WORDS = "The baker has 4 * 6 = 24 buns. After selling 9, there are 24 - 9 = 15. The answer is 15."
IN_CODE = "```python\nbaked = 4 * 6\nsold = 9\nleft = baked - sold\nprint(left)\n```"


def solver(instructions: str) -> Agent[str]:
    return Agent("solver", model=MODEL, instructions=instructions, max_tokens=200, settings={"temperature": 0})


alone = solver("Solve the problem in a few short steps. End with the answer as a number.")
coder = solver("Solve the problem with a short Python program that prints only the answer.")
by_code = GroupChat([coder, CodeExecutor(timeout=10)], max_turns=2)


def last_number(text: str) -> Decimal | None:
    numbers = re.findall(r"(?<![\d)])-?\d[\d,]*(?:\.\d+)?", text)
    return Decimal(numbers[-1].replace(",", "")) if numbers else None


def printed(result: Result[str]) -> str:
    """Only what a program printed counts, and only if it ran to its end."""
    return result.output.partition("Output:")[2] if result.output.startswith("Exit code: 0") else ""


def shown(solution: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": SHOWN}, {"role": "assistant", "content": solution, "name": "solver"}]


async def main(count: int, file: Path) -> None:
    problems = [json.loads(line) for line in file.read_text(encoding="utf-8-sig").splitlines()[:count]]
    right_alone = right_by_code = ran = 0
    async with Runtime() as rt:
        for number, problem in enumerate(problems, 1):
            truth = last_number(problem["answer"])
            words = await alone.run(problem["question"], history=shown(IN_WORDS), runtime=rt)
            code = await by_code.run(problem["question"], history=shown(IN_CODE), runtime=rt)
            if error := words.error or code.error:
                raise SystemExit(f"Problem {number} could not be tried. {error}")
            said, computed = last_number(words.output), last_number(printed(code))
            right_alone += said == truth
            right_by_code += computed == truth
            ran += computed is not None
            print(f"{number}. expected {truth}, alone {said}, by code {computed}", flush=True)
    print(f"{MODEL} on the first {len(problems)} problems: {right_alone} right alone, {right_by_code} right by code")
    print(f"{ran} of the programs ran and printed a number")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Score a model on GSM8K, alone and with code.")
    parser.add_argument("count", type=int, help="how many problems to try")
    parser.add_argument("file", type=Path, help="GSM8K's test.jsonl, from openai/grade-school-math")
    options = parser.parse_args()
    if not options.file.is_file():
        parser.error(f"there is no file {options.file}")
    asyncio.run(main(options.count, options.file))
