"""Taking in what people send to a run while it works: messages, and requests to pause."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from covey.agents.core._messages import Message
from covey.agents.core._questions import Suspended, TakeOver, Wait
from covey.agents.engine._guards import Blocked, checked_input
from covey.agents.engine._participant import Participant
from covey.agents.engine._request import TurnRequest
from covey.runtime._events import Decided

if TYPE_CHECKING:
    from covey.agents.engine._turn import Turn

HELD = Wait("held")
"""What a background task waits for when its agent has to wait."""


async def receive_signals(
    turn: Turn, before: str, reader: Participant[Any] | None = None
) -> tuple[Sequence[Message], Message | None]:
    """Take in what people sent, before the step with the key `before`, which may be the turn of a `reader`.

    Returns the messages that they added, which are now in the transcript, and their reply if they took over.
    """
    request, steps, path = turn.request, turn.run.steps, f"{turn.path}/{before}"
    if not request.main or (request.defers_signals and not steps.outcome(f"{path}/interjection")):
        return (), None
    if path.startswith(tuple(turn.run.held)) and not steps.outcome(path):
        raise Suspended((), [HELD])
    if (interjection := await steps.interjection(path)) is None:
        return (), None
    messages, taken = list(interjection.messages), None
    if interjection.pause:
        answer = await turn.ask(f"{before}/pause", "paused", "The run is paused.")
        if isinstance(answer, TakeOver):
            taken = Message("assistant", answer.text, "human")
        elif answer:
            messages.append(Message("user", str(answer)))
    guarded = [*guarding(request), *([reader] if reader and reader.guards and reader.guards.input else [])]
    if steps.outcome(path) and not turn.recorded(f"{before}/said/0/0/guard/input", Decided):
        guarded = []  # The run went on from here before it had these guards, and the model has heard the messages.
    passed = [await _guarded(turn, f"{before}/said/{number}", guarded, each) for number, each in enumerate(messages)]
    turn.say(*(added := list(filter(None, passed))))
    return added, taken


def guarding(request: TurnRequest) -> tuple[Participant[Any], ...]:
    """The members whose input guards cover a turn, outermost first."""
    member, outer = request.member, request.guarded_by or ()
    return (*outer, member) if member.guards and member.guards.input else outer


async def _guarded(turn: Turn, key: str, members: Sequence[Participant[Any]], message: Message) -> Message | None:
    """A blocked message fails the run once. If that is resumed, it goes on without the message."""
    try:
        for number, member in enumerate(members):
            message = await checked_input(turn, f"{key}/{number}/guard/input", member, message)
    except Blocked:
        if await turn.record(f"{key}/refused", Decided(agent=turn.member.name)):
            raise
        return None
    return message
