"""The events of a reply while a model writes it, in a run that streams."""

import json

from covey.agents.core._events import ReasoningDelta, TextDelta, TextReset, ToolCallDelta
from covey.agents.core._messages import ToolCall
from covey.agents.core._values import to_text
from covey.agents.engine._turn import Turn
from covey.agents.models._listener import Listener
from covey.agents.models._model import Reply
from covey.agents.models._reasoning import AnswerStream


class ReplyStream(Listener):
    """Emits the pieces of each attempt at the step at `path`. Those since the last `TextReset` add up to the reply."""

    def __init__(self, turn: Turn, path: str, for_user: bool) -> None:
        self._emit, self._agent, self._path, self._for_user = turn.run.steps.emit, turn.member.name, path, for_user
        self._has_emitted = bool(turn.run.steps.failures(path))  # An earlier owner of the run may have.
        self._has_reasoned = False
        self._calls: dict[int, str] = {}
        self._answer = AnswerStream(self._add_text, self.reasoning)

    def begin(self) -> None:
        """Start an attempt, and void what earlier ones emitted."""
        if self._has_emitted:
            self._emit(TextReset(agent=self._agent, path=self._path, for_user=self._for_user))
        self._has_emitted = self._has_reasoned = False
        self._calls, self._answer = {}, AnswerStream(self._add_text, self.reasoning)

    def __call__(self, text: str) -> None:
        self._answer.feed(text)

    def reasoning(self, text: str) -> None:
        if text := text if self._has_reasoned else text.lstrip():
            self._has_emitted = self._has_reasoned = True
            self._emit(ReasoningDelta(agent=self._agent, path=self._path, text=text, for_user=self._for_user))

    def arguments(self, index: int, tool: str, text: str) -> None:
        if text:
            self._add_to_call(index, tool, text)

    def finish(self, reply: Reply) -> None:
        """Emit what the model did not stream. If what it streamed is not how `reply` begins, emit it all again."""
        passed = self._answer.passed
        if not reply.text.startswith(passed) or not all(self._has_call(reply, index) for index in self._calls):
            self.begin()
            passed = ""
        if not self._has_reasoned:
            self.reasoning(reply.reasoning)
        if rest := reply.text[len(passed) :]:
            self._add_text(rest)
        for index, call in enumerate(reply.calls):
            if index not in self._calls:
                self._add_to_call(index, call.name, _written(call))

    def _has_call(self, reply: Reply, index: int) -> bool:
        return index < len(reply.calls) and reply.calls[index].name == self._calls[index]

    def _add_text(self, text: str) -> None:
        self._has_emitted = True
        self._emit(TextDelta(agent=self._agent, path=self._path, text=text, for_user=self._for_user))

    def _add_to_call(self, index: int, tool: str, text: str) -> None:
        self._has_emitted, self._calls[index] = True, tool
        self._emit(
            ToolCallDelta(
                agent=self._agent, path=self._path, index=index, tool=tool, arguments=text, for_user=self._for_user
            )
        )


def _written(call: ToolCall) -> str:
    if isinstance(call.arguments, str):
        return call.arguments or "{}"
    # JSON has no infinity and no NaN, and events have null in their place.
    return json.dumps(json.loads(to_text(call.arguments), parse_constant=lambda _: None), ensure_ascii=False)
