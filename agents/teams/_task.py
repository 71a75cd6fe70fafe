"""The task that a team was given, and putting it before a judge."""

from typing import Any

from covey.agents.core._messages import Message
from covey.agents.engine._request import TurnResult
from covey.agents.engine._turn import Turn
from covey.agents.engine._views import as_heard
from covey.agents.members._member import Member


def request_of(turn: Turn) -> tuple[list[Message], Message]:
    """Return the messages before the task of `turn`, and the task. Tool calls, such as a handoff, are skipped."""
    given = turn.history[: len(turn.request.history)]
    spoken = (each for each in given if each.role != "tool" and not each.calls and (each.text or each.media))
    heard = [as_heard(each) if each.role == "assistant" else each for each in spoken]
    *earlier, task = heard or [Message("user", "")]
    return earlier, task


async def ask_judge(turn: Turn, judge: Member[Any], *paragraphs: str) -> TurnResult:
    """Give `judge` the task and `paragraphs` as one message, because a person who judges is shown only the last."""
    earlier, task = request_of(turn)
    case = Message("user", "\n\n".join([task.text, *paragraphs]), media=task.media)
    return await turn.give(judge, [*earlier, case], aside=True)
