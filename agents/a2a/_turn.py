"""The turn of an `A2AAgent`: what the remote agent is told, and the exchanges until it has answered."""

from collections.abc import Sequence
from itertools import count

from a2a import types
from a2a.helpers import new_data_part
from pydantic import ValidationError

from covey.agents.a2a._exchange import REFUSED, UNUSED, Exchange, Outcome
from covey.agents.a2a._parts import parts_of
from covey.agents.a2a._peer import Peer
from covey.agents.calls._history import as_line
from covey.agents.core._events import Noted
from covey.agents.core._messages import Message
from covey.agents.core._questions import Question, write_answer
from covey.agents.core._values import adapter_for
from covey.agents.engine._turn import Turn
from covey.runtime._errors import RunFailed

_CONTEXT = "a2a"
"""The key in `opaque` under which an answer names the remote context that it belongs to."""
_FAILURES = {
    "canceled": "was cancelled",
    "rejected": "was rejected",
    "auth_required": "needs credentials, which belong in headers=... or auth=...",
}


async def take_turn(turn: Turn, peer: Peer, timeout: float | None, untrusted: bool) -> str:
    message, asked = _opening(turn.history, peer), None
    numbers, warning = count(), ""
    while True:
        number = next(numbers)
        outcome, said = await Exchange(turn, f"{number}/a2a", peer, message, asked).run(timeout, untrusted)
        if turn.recorded(f"{number}/a2a/{UNUSED}", Noted):
            warning = f'[An answer given here was not used: "{peer.name}" had been given another first.]\n'
        if outcome.state == "completed":
            context = {_CONTEXT: {"url": peer.url, "context_id": outcome.context_id}}
            turn.say(Message("assistant", warning + said.text, peer.name, opaque=context, untrusted=untrusted))
            return warning + said.text
        if outcome.state == "input_required":
            message, asked = await _answer(turn, f"{number}/input", outcome, said.text), outcome
        elif outcome.failures < turn.run.failures:  # The run failed for it, and has been resumed to try again.
            message, asked = _opening(turn.history, peer), None
        else:
            what = _FAILURES.get(outcome.state, "failed")
            raise RunFailed(f'The task of "{peer.name}" {what}. {said.text:.1000}'.strip())


def _opening(history: Sequence[Message], peer: Peer) -> types.Message:
    """What has been said since the agent last answered, in the context of that answer. Tools and instructions stay."""
    news: list[Message] = []
    context_id = ""
    for message in reversed(history):
        context = (message.opaque or {}).get(_CONTEXT, {})
        if message.name == peer.name and context.get("url") == peer.url and (context_id := context["context_id"]):
            break
        if message.role in ("user", "assistant") and (message.text or message.media):
            news.append(Message(message.role, message.text, message.name, media=message.media))
    news.reverse()
    text = news[0].text if len(news) == 1 else "\n\n".join(map(as_line, news)) or "Go on."
    parts = parts_of(text, [media for message in news for media in message.media])
    return types.Message(role=types.Role.ROLE_USER, context_id=context_id, parts=parts)


async def _answer(turn: Turn, key: str, outcome: Outcome, prompt: str) -> types.Message:
    """A Covey team's approval stays one. As an `input`, any caller could grant it with this member's credentials."""
    try:
        question: Question = adapter_for(Question).validate_python(outcome.question)
    except ValidationError:
        parts = parts_of(str(await turn.ask(key, "input", prompt)))
    else:
        shown = prompt if prompt.startswith(REFUSED) else question.prompt
        answer = await turn.ask(key, question.kind, shown, tool=question.tool, arguments=question.arguments)
        parts = [new_data_part(write_answer(answer) | {"question_id": question.id})]
    return types.Message(role=types.Role.ROLE_USER, task_id=outcome.task_id, context_id=outcome.context_id, parts=parts)
