"""The lessons' support team on a real model: does the right specialist make the right call, once?"""

import csv
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

from live_case import Case, Verdict
from markdown_it import MarkdownIt

from covey import Budget, Member, Message, Model, Swarm, ToolCall

HERE = Path(__file__).parent
CALLS = Budget(model_calls=5)
"""Three calls are enough. A model that goes round in circles has failed, and need not go on."""


@cache
def support_team() -> Swarm:
    """The team of `support.py`, made from the lessons' own text."""
    with tempfile.TemporaryDirectory() as folder:
        for page, name in (("agent.md", "orders.py"), ("team.md", "support.py")):
            blocks = MarkdownIt().parse((HERE.parent / "docs" / "learn" / page).read_text(encoding="utf-8"))
            (program,) = [block.content for block in blocks if block.content.startswith(f"# {name}\n")]
            Path(folder, name).write_text(program, encoding="utf-8")
        sys.path.insert(0, folder)
        try:
            team: Swarm = import_module("support").team
        finally:
            sys.path.remove(folder)
    return team


def rows(name: str) -> list[dict[str, str]]:
    with (HERE / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


async def right_call_once(
    team: Member[Any], row: dict[str, str], model: Model, history: Sequence[Message] = ()
) -> Verdict:
    task = history[-1] if history else row["message"]
    result = await team.run(task, history=history[:-1], models={"*": model}, budget=CALLS)
    made = [(call.name, call.arguments) for message in result.messages for call in message.calls]
    wanted = {"order": int(row["order"])} | ({"amount": float(row["amount"])} if row["amount"] else {})
    is_right = [call for call in made if not call[0].startswith("transfer_to_")] == [(row["tool"], wanted)]
    must_wait = wanted.get("amount", 0) > 100  # for the approval that the lessons' refund asks for
    return Verdict(is_right and result.status == ("waiting" if must_wait else "completed"), result)


def swarm(name: str = "live_support.csv") -> Iterator[Case]:
    for row in rows(name):
        yield Case(row["message"], partial(right_call_once, support_team(), row))


PRESENTATIONS: dict[str, Callable[[str], list[Message]]] = {
    # Under the receiver's own name, the pair is sent as it is stored.
    "as_stored": lambda to: [
        Message("assistant", "", to, (ToolCall(f"transfer_to_{to}", {}, "call_1"),)),
        Message("tool", f"Transferred to {to}.", f"transfer_to_{to}", call_id="call_1"),
    ],
    "left_out": lambda to: [],
    "user_note": lambda to: [Message("user", f"I am handing this conversation to {to}.", "triage")],
    "system_note": lambda to: [Message("system", f"You are {to}. triage has handed this conversation to you.")],
}
"""What the receiver could be sent after the customer's message."""


def handoff(presentation: str) -> Iterator[Case]:
    """The specialists alone, on the messages that the design was chosen on."""
    for row in rows("live_support_tuning.csv"):
        to = "billing" if row["tool"] == "refund" else "orders"
        history = [Message("user", row["message"]), *PRESENTATIONS[presentation](to)]
        yield Case(row["message"], partial(right_call_once, support_team().by_name[to], row, history=history))
