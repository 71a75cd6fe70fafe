"""What a run adds to its conversation, if that goes on while the run waits. The history stays valid throughout."""

from dataclasses import replace
from itertools import takewhile

from covey.agents.core._messages import Message, ToolCall, mended
from covey.agents.core._transcript import shared_length
from covey.runtime._run_record import tag

NOT_YET = (
    "This call has no result yet: it waits for a person or an event, and the conversation goes on meanwhile. Do not "
    "make it again. It will appear once more in this conversation, with its result, when it has one."
)


def added_since(told: list[Message], messages: list[Message], part: int) -> list[Message]:
    """A run's `messages`, less those that it had `told` the conversation when it last stopped.

    A result cannot follow a call that is far back, so such a call is repeated under a new id, made from `part`.
    """
    shared = shared_length(told, messages)
    results = list(takewhile(lambda message: message.role == "tool", messages[shared:]))
    asker = next((message for message in reversed(messages[:shared]) if message.role != "tool"), None)
    late = {result.call_id: result for result in results if result not in told[shared:]}
    calls = [call for call in asker.calls if call.id in late] if asker else []
    repeated: list[Message] = []
    if asker and calls:
        again = tuple(ToolCall(call.name, call.arguments, tag(call.id, str(part))[:9]) for call in calls)
        repeated.append(Message("assistant", "", asker.name, again))
        repeated += [replace(late[old.id], call_id=new.id) for old, new in zip(calls, again, strict=True)]
    closed = mended([*repeated, *messages[shared + len(results) :]], NOT_YET)
    return [replace(each, is_error=False) if each.role == "tool" and each.text == NOT_YET else each for each in closed]
