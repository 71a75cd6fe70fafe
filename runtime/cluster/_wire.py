"""The protocol between nodes. Frames carry batches of items, and an item may carry one encoded message.

frame   [VERSION, kind, node, sender's link, receiver's link, ack, seq, payload]
batch   [[code, field, ...], ...]
"""

from enum import IntEnum
from typing import Any, NamedTuple, Self

from covey.runtime._errors import WireError
from covey.runtime._packing import pack, unpack

VERSION = 2
MAX_MESSAGE = 32 << 20
MAX_NAME = 4096
FRAME_OVERHEAD = 128

BEAT, DATA, PART, BYE = range(4)
"""The kinds of frame. A beat's payload is its sender's address. Parts are the pieces of a batch before its last."""


class Frame(NamedTuple):
    version: int
    kind: int
    node: str
    link: int
    to_link: int
    ack: int
    seq: int
    payload: bytes


class Code(IntEnum):
    """The kinds of item. Each has its number on the wire, and the types of the `fields` that follow that number."""

    fields: tuple[type, ...]

    def __new__(cls, number: int, fields: tuple[type, ...]) -> Self:
        code = int.__new__(cls, number)
        code._value_, code.fields = number, fields
        return code

    ASK = 0, (int, str, str, bool, str, bytes)  # id, kind, key, pinned, type, body
    TELL = 1, (int, str, str, bool, str, bytes)  # the same
    PUBLISH = 2, (int, str, bytes, str, bytes)  # id, topic, origin, type, body
    STOP = 3, (int, str, str)  # id, kind, key
    REPLY = 4, (int, str, bytes)  # id, type, body
    ERROR = 5, (int, str, str, str, str, str)  # id, base class, type, text, traceback, node
    TAKEN = 6, (list,)  # ids of tells and publications that are now in a mailbox
    CANCEL = 7, (int,)  # id
    PROBE = 8, (int, str, list)  # id, token, actors so far
    HOSTS = 9, (list, bool)  # kinds, draining
    TOPICS = 10, (list, list)  # patterns added, patterns removed
    NODES = 11, (list,)  # addresses
    PING = 12, (int,)  # id
    WHERE = 13, (int, str, str)  # id, kind, key
    PLACE = 14, (int, str, str)  # id, kind, key
    ANSWER = 15, (int, str)  # id, a node or ""
    MOVED = 16, (str, str)  # kind, key
    SHARE = 17, (int, str, str, bool, bytes, str, bytes)  # a TELL to a group's member, with an origin before its type
    HANDLED = 18, (int, bool)  # id of a SHARE that its member has finished with, whether it was refused unread
    # pattern, group, kind, key, pinned node or "", mailbox size (0: left), and the scope and address that it hears as
    MEMBER = 19, (str, str, str, str, str, int, str, str)


_SHAPES = {(code, int, *code.fields) for code in Code}
_WITH_LISTS = {int(code): int if code == Code.TAKEN else str for code in Code if list in code.fields}
_FRAME = (int, int, str, int, int, int, int, bytes)


def encode_frame(kind: int, node: str, link: int, to_link: int, ack: int, seq: int, payload: bytes) -> bytes:
    return pack((VERSION, kind, node, link, to_link, ack, seq, payload))


def decode_frame(data: bytes) -> Frame:
    fields = decode_plain(data)
    if type(fields) is not list or not fields or type(fields[0]) is not int:
        raise WireError("not a frame")
    if fields[0] != VERSION:
        raise WireError(f"a frame of protocol version {fields[0] & 0xFFFF}, where this node speaks {VERSION}")
    if tuple(map(type, fields)) != _FRAME or not BEAT <= fields[1] <= BYE or not 0 < len(fields[2]) <= 64:
        raise WireError("a malformed frame")
    return Frame._make(fields)


def decode_batch(data: bytes) -> list[list[Any]]:
    """The items of a batch, each with the fields that its code requires."""
    items = decode_plain(data)
    if type(items) is not list:
        raise WireError("a malformed batch")
    for item in items:
        if type(item) is not list or not item or type(item[0]) is not int or (item[0], *map(type, item)) not in _SHAPES:
            raise WireError("a malformed item")
        if item[0] in _WITH_LISTS:
            wanted = _WITH_LISTS[item[0]]
            if any(type(each) is not wanted for field in item if type(field) is list for each in field):
                raise WireError("a malformed list")
    return items


def decode_plain(data: bytes) -> Any:
    try:
        return unpack(data)
    except (ValueError, TypeError, OverflowError) as error:
        raise WireError(f"bytes that do not decode ({type(error).__name__})") from None
