"""The messages of a conversation, in a form that belongs to no provider."""

import mimetypes
from collections.abc import Iterable
from dataclasses import dataclass, field, is_dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal
from zlib import crc32

import pydantic

from covey.agents.core._source import Source
from covey.agents.core._values import to_text
from covey.runtime._errors import DefinitionError

Role = Literal["system", "user", "assistant", "tool"]

_NEWER_TYPES = {".webp": "image/webp", ".md": "text/markdown", ".yaml": "application/yaml", ".yml": "application/yaml"}
"""Types that `mimetypes` lacks on some versions of Python and some systems."""


@dataclass(frozen=True, slots=True)
class Media:
    """An image, a sound or a file, with its MIME type."""

    __pydantic_config__ = pydantic.ConfigDict(
        ser_json_bytes="base64", val_json_bytes="base64", revalidate_instances="always"
    )

    data: bytes = field(repr=False)
    media_type: str
    """Such as "image/png". That of a text may name its encoding, as in "text/csv; charset=windows-1252"."""
    name: str = ""
    """The name of its file, if it has one."""

    @classmethod
    def from_path(cls, path: str | PathLike[str]) -> "Media":
        """Read a file, and guess its type from its suffix."""
        file = Path(path)
        return cls(file.read_bytes(), media_type_of(file.name), file.name)


def media_type_of(name: str) -> str:
    """The MIME type that the suffix of a file's name stands for."""
    suffix = Path(name).suffix
    guess, compression = mimetypes.guess_type(f"file{suffix}")
    return _NEWER_TYPES.get(suffix.lower()) or (None if compression else guess) or "application/octet-stream"


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's request to run a tool. `arguments` stays text only where it could not be read as a JSON object."""

    name: str
    arguments: dict[str, Any] | str = field(default_factory=dict)
    id: str = ""
    """Ties the call to its result, whose `call_id` it is. Covey makes one up if the model gave none."""
    opaque: dict[str, Any] | None = None
    """Data that goes back unchanged to the provider that made the call, by provider."""


@dataclass(frozen=True, slots=True)
class Message:
    """One message of a conversation, in a form that belongs to no provider."""

    role: Role
    text: str = ""
    name: str = ""
    """The agent or person who wrote it. For a tool's result, the tool."""
    calls: tuple[ToolCall, ...] = ()
    """The tools that an assistant's message asks to run."""
    call_id: str = ""
    """For a tool's result, the `id` of the call that it answers."""
    is_error: bool = False
    """Whether a tool's result reports a failure."""
    media: tuple[Media, ...] = ()
    opaque: dict[str, Any] | None = None
    """Data that goes back unchanged to the provider that wrote the message, by provider."""
    reasoning: str = ""
    """What a model thought before it wrote `text`. It is there to be read, and no model is sent it."""
    sources: tuple[Source, ...] = ()
    """What a web search found for this reply. No model is sent them."""
    untrusted: bool = False
    """Whether its model read the results of a web search, even ones that name no source."""


Task = Any
"""Text, a pydantic model or a dataclass, a `Message`, or a list of text and `Media`."""

LONGEST_TASK = 10_000_000


def task_message(task: Task) -> Message:
    if isinstance(task, Message):
        return task
    if isinstance(task, str) and len(task) <= LONGEST_TASK:
        return Message("user", task)
    parts = task if isinstance(task, list | tuple) else [task]
    for part in parts:
        if not isinstance(part, str | pydantic.BaseModel | dict) and not is_dataclass(part):
            raise DefinitionError(f"A task is text, a pydantic model, or a list of text and Media, not {part!r:.80}.")
    text = "\n".join([to_text(part) for part in parts if not isinstance(part, Media)])
    if len(text) > LONGEST_TASK:
        raise DefinitionError(f"The task has {len(text):,} characters, and the most is {LONGEST_TASK:,}.")
    return Message("user", text, media=tuple([part for part in parts if isinstance(part, Media)]))


def mark_of(message: Message) -> int:
    """A checksum of its text."""
    return crc32(message.text.encode(errors="replace"))


def any_as_task(message: Any) -> Task:
    """A published message that is no task as it stands, such as a number or a list, becomes JSON."""
    has_media = isinstance(message, list | tuple) and any(isinstance(part, Media) for part in message)
    return (
        message if has_media or isinstance(message, pydantic.BaseModel) or is_dataclass(message) else to_text(message)
    )


def mended(messages: Iterable[Message], why: str = "The call did not finish.") -> list[Message]:
    """`messages` as every provider accepts them: each call is followed by one result, and no result lacks its call."""
    whole: list[Message] = []
    open_calls: dict[str, ToolCall] = {}

    def close() -> None:
        whole.extend(Message("tool", why, call.name, call_id=call.id, is_error=True) for call in open_calls.values())

    for message in messages:
        if message.role == "tool":
            if open_calls.pop(message.call_id, None) is None:
                continue
        elif open_calls or message.calls:
            close()
            open_calls = {call.id: call for call in message.calls}
        whole.append(message)
    close()
    return whole
