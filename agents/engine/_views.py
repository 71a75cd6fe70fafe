"""One conversation, as each of its speakers sees it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from covey.agents.core._messages import Message
from covey.agents.core._transcript import Transcript
from covey.agents.engine._participant import Participant
from covey.agents.engine._request import TurnResult

if TYPE_CHECKING:
    from covey.agents.engine._turn import Turn

LISTENER = "*"
"""The viewpoint of a non-member, who sees every answer and no tool call. No member can have this name."""
_GO_ON = Message("user", "Go on.")


class SpeakerViews:
    """A member sees its own answers and tool calls as an assistant's, and only the answers of others, as a user's.

    Each view catches up from where it stopped, so a turn costs the same however long the conversation is.
    """

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._lines: list[tuple[str, Message, Message | None]] = []
        """For each message of the turn's history: its author, the message, and the version that others see, if any."""
        self._views: dict[str, tuple[Transcript, int]] = {}

    def view(self, name: str) -> Transcript:
        lines = self._lines
        if len(lines) != len(self._turn.history):
            self._catch_up()
        view, seen = self._views.get(name) or (Transcript(), 0)
        news = [line for by, own, heard in lines[seen:] if (line := own if by == name else heard)]
        if news and news[-1].role == "assistant":
            news.append(_GO_ON)  # providers refuse a request that ends with the model's own words, or extend them
        view = view.plus(news)
        self._views[name] = view, len(lines)
        return view

    async def give(self, member: Participant[Any], *, for_user: bool = True) -> TurnResult:
        """Give `member` a turn. Keep its answer and tool calls, but not rejected drafts or a nested team's messages."""
        turn, before, name = self._turn, self._turn.history, member.name
        # `keep` leaves an agent's partial work in the transcript if its turn does not finish.
        done = await turn.give(member, self.view(name), keep=not member.members, for_user=for_user)
        if not member.members and len(turn.history) == len(self._lines) + 1:
            last = turn.history[-1]
            if last.role == "assistant" and last.name == name and last.text and last.text is done.output:
                self._lines.append((name, last, as_heard(last)))  # the usual turn: one plain answer
                return done
        said, answer = done.said, done.answer
        interjected = turn.history[len(before) : len(turn.history) - (0 if member.members else len(said))]
        turn.history = before.plus([*interjected, *_calls_of(name, said), *([answer] if answer.text else [])])
        return done

    def _catch_up(self) -> None:
        lines = self._lines
        for message in self._turn.history[len(lines) :]:
            if message.role == "tool":
                lines.append((lines[-1][0] if lines else "", message, None))
            elif message.role != "assistant":
                lines.append(("", message, message))
            else:
                heard = as_heard(message) if message.text and not message.calls else None
                lines.append((message.name or "assistant", message, heard))


def as_heard(message: Message) -> Message:
    return Message("user", message.text, message.name or "assistant", media=message.media)


def _calls_of(name: str, said: list[Message]) -> list[Message]:
    ids = {call.id for message in said if message.name == name for call in message.calls}
    return [message for message in said if message.call_id in ids or (message.calls and message.name == name)]
