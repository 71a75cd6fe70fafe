"""Reasoning that a model leaves in its text between `<think>` tags, taken out of the answer."""

import re
from collections.abc import Callable
from dataclasses import replace

from covey.agents.models._model import Reply

_OPEN, _CLOSE = "<think>", "</think>"
_LONE_CLOSE = re.compile(r"^</think>[ \t\r]*$", re.MULTILINE)
"""Some chat templates write the opening tag themselves. Only a line of its own tells that from talk about the tag."""


def separated(reply: Reply) -> Reply:
    """`reply`, with the reasoning at the start of its text moved to `reasoning`. Tags within an answer stay."""
    if "think>" not in reply.text:
        return reply
    thoughts, answer = [reply.reasoning], reply.text
    if (close := _LONE_CLOSE.search(answer)) and _OPEN not in answer[: close.start()]:
        thoughts.append(answer[: close.start()])
        answer = answer[close.end() :].lstrip()
    while answer.lstrip().startswith(_OPEN):
        thought, _, rest = answer.lstrip().removeprefix(_OPEN).partition(_CLOSE)
        thoughts.append(thought)
        answer = rest.lstrip()
    return replace(reply, text=answer, reasoning="\n\n".join(filter(None, map(str.strip, thoughts))))


def is_unfinished_thought(reply: Reply) -> bool:
    """Whether `reply` is nothing but reasoning that never ends."""
    return not reply.calls and reply.text.lstrip().startswith(_OPEN) and _CLOSE not in reply.text


class AnswerStream:
    """Takes a reply's text piece by piece, and passes on its reasoning and the answer that follows, each on its own.

    Reasoning with no opening tag looks like an answer until it ends, so what was `passed` may have to be taken back.
    """

    def __init__(self, on_text: Callable[[str], None], on_reasoning: Callable[[str], None]) -> None:
        self._on_text, self._on_reasoning = on_text, on_reasoning
        self._held = ""
        self._thinking = self._has_thought = False
        self._passed: list[str] = []

    @property
    def passed(self) -> str:
        """All that was passed on as the answer."""
        return "".join(self._passed)

    def feed(self, text: str) -> None:
        if not self._passed:
            text = self._after_reasoning(self._held + text)
        if text:
            self._passed.append(text)
            self._on_text(text)

    def _after_reasoning(self, text: str) -> str:
        """The start of the answer, once that has come. Until then, what may be part of a tag is held."""
        while True:
            if self._thinking:
                thought, closed, rest = text.partition(_CLOSE)
                if not closed:
                    tag = text.rfind("<")
                    end = tag if tag >= 0 and _CLOSE.startswith(text[tag:]) else len(text)
                    self._held = text[end:]
                    self._on_reasoning(text[:end])
                    return ""
                self._on_reasoning(thought)
                text, self._thinking, self._has_thought = rest, False, True
            start = text.lstrip()
            if start.startswith(_OPEN):
                text, self._thinking = start.removeprefix(_OPEN), True
                if self._has_thought:
                    self._on_reasoning("\n\n")
            elif _OPEN.startswith(start):
                self._held = text
                return ""
            else:
                return start if self._has_thought else text
