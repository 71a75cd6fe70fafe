"""Files, and changes to them, as a journal holds them. Their bytes are stored once, by content."""

from dataclasses import dataclass, field
from typing import ClassVar

import pydantic

from covey.agents.core._edits import shared_start
from covey.runtime._events import StepFinished


@dataclass(frozen=True, slots=True)
class StoredFile:
    __pydantic_config__ = pydantic.ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    apart_from: ClassVar[int] = 512
    """Bytes from which it is stored by content. Its conversation has two records of it."""
    name: str
    data: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class FileEdit:
    """The file keeps its first `head` bytes and its last `tail`, and has `data` between them."""

    __pydantic_config__ = pydantic.ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    apart_from: ClassVar[int] = 4096
    data: bytes = field(repr=False)
    head: int = 0
    tail: int = 0

    def applied_to(self, old: bytes) -> bytes:
        return old[: self.head] + self.data + old[len(old) - self.tail :]


@dataclass(kw_only=True)
class FileChanged(StepFinished):
    """The file of the workspace with this `name` now has `size` bytes, or was `deleted`."""

    name: str
    size: int = 0
    deleted: bool = False
    edit: FileEdit | None = None
    """How the journal stores the change. Read the file itself from `ctx.files` or `Result.files`."""


def edit_between(old: bytes, new: bytes) -> FileEdit:
    head = shared_start(old, new)
    tail = shared_start(old[head:][::-1], new[head:][::-1])
    return FileEdit(new[head : len(new) - tail], head, tail)
