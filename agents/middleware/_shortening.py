"""Making messages take less room. Sizes are bytes of text."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from covey.agents.core._messages import Message
from covey.agents.core._transcript import message_size

SAFE_BYTES_PER_TOKEN = 3
"""Less than the four of English prose, so that code, JSON and other languages stay inside a window too."""
KEPT = 300
"""Characters that are left of a result, enough to name the file that it was saved as."""
FRAMING = 64
"""What a provider puts around a tool's definition, or a call of it."""
_MEDIA = 1500 * SAFE_BYTES_PER_TOKEN
"""About what a picture counts as."""


def size_of(messages: Iterable[Message]) -> int:
    return sum(message_size(each) + FRAMING * len(each.calls) + _MEDIA * len(each.media) for each in messages)


def shortened(message: Message, characters: int = KEPT) -> Message:
    """A tool's result with only its start. Any other message stays as it is."""
    if message.role != "tool" or (len(message.text) <= characters + 100 and not message.media):
        return message
    return replace(
        message, text=f"{message.text[:characters]}\n[All after {characters} characters was dropped.]", media=()
    )


def with_results_cut(messages: Sequence[Message], room: int, least: int = KEPT) -> list[Message]:
    """`messages` with the longest results cut to one length: the most that fits in `room`, or else `least`."""
    if size_of(messages) <= room:
        return list(messages)
    lengths = range(least, max(least, *(len(message.text) for message in messages)) + 1)
    too_long = bisect_left(lengths, True, key=lambda most: size_of(shortened(each, most) for each in messages) > room)
    return [shortened(message, lengths[max(0, too_long - 1)]) for message in messages]


def fitted(messages: Sequence[Message], room: int, kept: Collection[Message]) -> list[Message]:
    """`messages` in `room`, if that can be done. The longest results are cut first, and then the oldest messages go.

    Those that are `kept` stay, and so does the last reply with all that follows it.
    """
    short = with_results_cut(messages, room)
    last = max((at for at, message in enumerate(short) if message.role == "assistant"), default=0)
    excess, start = size_of(short) - room, 0
    while start < last and (excess > 0 or short[start].role == "tool"):
        excess -= 0 if short[start] in kept else size_of([short[start]])
        start += 1
    # These are cut afresh, since they have the room of those that went.
    return with_results_cut([*(each for each in messages[:start] if each in kept), *messages[start:]], room, 0)
