"""What a run adds to its conversation, if that goes on while the run waits. The history stays valid throughout."""

from dataclasses import replace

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
    shared, new = shared_length(told, messages), list[Message]()
    known = told[shared:]  # A branch that had finished is told before one ahead of it that waited.
    far_back = {call.id: (message.name, call) for message in messages[:shared] for call in message.calls}
    for message in messages[shared:]:
        if message in known:
            known.remove(message)
            far_back |= {call.id: (message.name, call) for call in message.calls}
        elif message.role == "tool" and message.call_id in far_back:
            name, call = far_back[message.call_id]
            again = ToolCall(call.name, call.arguments, tag(call.id, str(part), str(len(new)))[:9])
            new += [Message("assistant", "", name, (again,)), replace(message, call_id=again.id)]
        else:
            new.append(message)
            for call in message.calls:
                far_back.pop(call.id, None)
    closed = mended(new, NOT_YET)
    return [replace(each, is_error=False) if each.role == "tool" and each.text == NOT_YET else each for each in closed]
