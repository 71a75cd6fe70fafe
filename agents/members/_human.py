"""People in a team."""

import asyncio
import re
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal, Unpack

from covey.agents.core._messages import Message
from covey.agents.core._questions import Answer, Approve, Done, Question, Reject, Retry
from covey.agents.engine._turn import Turn
from covey.agents.members._member import Member, MemberOptions
from covey.runtime._errors import DefinitionError


class Human(Member[str]):
    """A person. Their turn is a question of kind `input`, about the last message.

    With `when="end"` they are asked only when their team is about to finish, and an empty answer lets it. With
    `when="never"` their answer is always `default`, as it is after `deadline` seconds. `ask` gets the answer at once,
    from the terminal or from a function of the `Question`. Without it the run waits to be resumed.
    """

    is_person = True

    def __init__(
        self,
        name: str = "human",
        *,
        when: Literal["always", "end", "never"] = "always",
        ask: Literal["terminal"] | Callable[[Question], Any] | None = None,
        deadline: float | None = None,
        default: str = "",
        **options: Unpack[MemberOptions],
    ) -> None:
        super().__init__(name, **options)
        if when not in ("always", "end", "never"):
            raise DefinitionError(f'Human "{name}" has when={when!r}. Give "always", "end" or "never".')
        if not (ask is None or ask == "terminal" or callable(ask)):
            raise DefinitionError(f'Human "{name}" has ask={ask!r}. Give "terminal", a function, or None.')
        self.when, self.ask, self.deadline, self.default = when, ask, deadline, default

    async def act(self, turn: Turn) -> str:
        text = self.default
        if self.when == "always" or (self.when == "end" and turn.request.closing):
            prompt = next((message.text for message in reversed(turn.history) if message.text), "")
            text = str(await turn.ask("input", "input", prompt, deadline=self.deadline, default=self.default))
        if text:
            turn.say(Message("user", text, self.name))
        return text

    def responder(self) -> Callable[[Question], Any] | None:
        return ask_in_terminal if self.ask == "terminal" else self.ask


async def last_word(turn: Turn) -> bool:
    """Ask each `Human(when="end")` in the team. Return True if one replies, in which case the team must continue."""
    last_agent = turn.last_agent
    for member in turn.member.members:
        if isinstance(member, Human) and member.when == "end":
            asked = await turn.give(member, branch="end", closing=True)
            turn.last_agent = last_agent
            if asked.output:
                return True
    return False


async def ask_in_terminal(question: Question) -> Answer | None:
    """An `on_question` that asks on standard input. At the end of the input it leaves the run waiting."""
    choices: dict[str, dict[str, Answer]] = {
        "approval": {"yes": Approve(), "no": Reject()},
        "interrupted": {"retry": Retry(), "done": Done(), "reject": Reject()},
    }
    options = choices.get(question.kind)
    while True:
        print(f"{printable(question.prompt)}\n{'/'.join(options or ())}> ", end="", file=sys.stderr, flush=True)
        if not (line := await _read_line()):
            print(file=sys.stderr)
            return None
        if options is None:
            return line.strip()
        chosen = [answer for word, answer in options.items() if word.startswith(line.strip().lower())]
        if len(chosen) == 1:
            return chosen[0]


def printable(text: str) -> str:
    """`text` without the control characters that could move a terminal's cursor or hide what it shows."""
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]", "\ufffd", text.replace("\r\n", "\n")
    )


async def _read_line() -> str:
    """Reads in a daemon thread, because a read cannot be cancelled and must not keep the process alive."""
    line: Future[str] = Future()
    line.set_running_or_notify_cancel()  # so that it still takes the result after the wait is cancelled
    threading.Thread(target=lambda: line.set_result(sys.stdin.readline()), daemon=True).start()
    return await asyncio.wrap_future(line)
