"""A conversation that grows in constant time, however long it is."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from hashlib import blake2b
from itertools import chain, islice
from typing import overload

from covey.agents.core._messages import Media, Message
from covey.runtime._events import pack_records

MESSAGE_FRAMING = 16
"""Tokens allowed for the role and separators that a provider puts around a message or a call."""

_json = json.JSONEncoder(check_circular=False, default=str).encode
_new = object.__new__


def text_size(text: str) -> int:
    """UTF-8 bytes, which no tokenizer's count exceeds."""
    return len(text) if text.isascii() else len(text.encode(errors="surrogatepass"))


def message_size(message: Message) -> int:
    """An upper bound of a message's tokens, leaving out its media."""
    text, labels = message.text, message.name + message.call_id
    size = MESSAGE_FRAMING + (
        len(text) + len(labels) if text.isascii() and labels.isascii() else text_size(text + labels)
    )
    for call in message.calls:
        size += MESSAGE_FRAMING + text_size(call.name + call.id) + (len(_json(call.arguments)) if call.arguments else 2)
        if call.opaque:
            size += len(repr(call.opaque))
    return size + text_size(repr(message.opaque)) if message.opaque else size


def bytes_held(messages: Iterable[Message]) -> int:
    """About how much memory they take, with their media."""
    return sum(200 + message_size(each) + sum(len(media.data) for media in each.media) for each in messages)


@lru_cache(maxsize=256)
def _system_message(instructions: str) -> tuple[Message, int]:
    return (message := Message("system", instructions)), message_size(message)


class Transcript(Sequence[Message]):
    """An immutable sequence of messages that knows its `size` in tokens at most, its `media` and the tools `called`.

    Transcripts that extend one another share a list, and copy it only where they part ways. They share the running
    totals of its sizes and digests too, which go only as far as somebody has asked.
    """

    __slots__ = ("_digests", "_items", "_length", "_sizes", "_system", "called", "media")

    def __init__(self, messages: Iterable[Message] = ()) -> None:
        self._items = list(messages)
        self._length = len(self._items)
        self._sizes, self._digests = [0], [b""]
        self._system: tuple[Message, int] | None = None
        self.media: tuple[Media, ...] = tuple([item for message in self._items for item in message.media])
        self.called = frozenset([call.name for message in self._items for call in message.calls])

    @property
    def size(self) -> int:
        sizes, length = self._sizes, self._length
        while (known := len(sizes)) <= length:
            # Not `append`, because another thread may have come first.
            sizes[known : known + 1] = [sizes[known - 1] + message_size(self._items[known - 1])]
        return sizes[length] + self._system[1] if self._system else sizes[length]

    def plus(self, messages: Iterable[Message]) -> "Transcript":
        items, length, sizes, media = self._items, self._length, self._sizes, self.media
        called, digests = self.called, self._digests
        for message in messages:
            if length == len(items):
                items.append(message)
            elif items[length] is not message:
                items, sizes, digests = [*items[:length], message], sizes[: length + 1], digests[: length + 1]
            length += 1
            if message.media:
                media += message.media
            if message.calls:
                called = called.union([call.name for call in message.calls])
        grown = _new(Transcript)
        grown._items, grown._length, grown._sizes, grown._digests = items, length, sizes, digests
        grown._system, grown.media, grown.called = self._system, media, called
        return grown

    def start(self, length: int) -> "Transcript":
        """Its first messages. There must be no system message."""
        if length >= self._length:
            return self
        shorter = Transcript(self._items[:length]) if self.media or self.called else Transcript()
        shorter._items, shorter._length, shorter._sizes, shorter._digests = (
            self._items,
            length,
            self._sizes,
            self._digests,
        )
        return shorter

    def digest(self, length: int) -> bytes:
        """Of its first messages. It is the same on every node, and each message is read for it only once."""
        digests = self._digests
        for message in self._items[len(digests) - 1 : min(length, self._length)]:
            digests.append(blake2b(digests[-1] + pack_records([message], {}), digest_size=16).digest())
        return digests[min(length, self._length)]

    def instructed(self, instructions: str) -> "Transcript":
        """A view with `instructions` as its system message. There must be none yet."""
        if not instructions:
            return self
        view = _new(Transcript)
        view._items, view._length, view._sizes, view._digests = self._items, self._length, self._sizes, self._digests
        view._system, view.media, view.called = _system_message(instructions), self.media, self.called
        return view

    def extends(self, earlier: "Transcript") -> bool:
        """Whether this starts with all of `earlier`."""
        length = earlier._length
        if self._length < length or self._system != earlier._system:
            return False
        return self._items is earlier._items or self._items[:length] == earlier._items[:length]

    def __len__(self) -> int:
        return self._length + (self._system is not None)

    def __iter__(self) -> Iterator[Message]:
        items = islice(self._items, self._length)
        return chain(self._system[:1], items) if self._system else items

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        if index == -1 and self._length:
            return self._items[self._length - 1]
        if isinstance(index, slice) and index.step is None and not self._system:
            start, stop, _ = index.indices(self._length)
            return self._items[start:stop]
        place = range(len(self))[index]
        if isinstance(place, range):
            return list(map(self.__getitem__, place))
        if self._system:
            return self._items[place - 1] if place else self._system[0]
        return self._items[place]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))


def shared_length(one: Sequence[Message], other: Sequence[Message]) -> int:
    """The length of the two sequences' common prefix."""
    for at, (mine, theirs) in enumerate(zip(one, other, strict=False)):
        if mine is not theirs and mine != theirs:
            return at
    return min(len(one), len(other))


def as_transcript(messages: Iterable[Message]) -> Transcript:
    return messages if isinstance(messages, Transcript) else Transcript(messages)
