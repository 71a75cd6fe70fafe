"""What a run's owner and a worker say to each other.

The owner delegates one path of its journal for one turn. Every request of the worker's carries the delegation's token,
so once that is revoked a worker that was only slow can start nothing more. Events travel in their stored form.
"""

from dataclasses import dataclass
from typing import Any

from covey.agents.core._file_history import FilesView
from covey.agents.core._questions import Question, Wait
from covey.agents.engine._request import RunState
from covey.runtime._events import Amounts
from covey.runtime.runs._accounts import Account, Claim, Grant


@dataclass(slots=True)
class Request:
    """`version` is that of the worker's copy of the context."""

    token: str
    version: int


@dataclass(slots=True)
class Delegate(Request):
    """Asks for `path` to be delegated. `token` is the one that the asker itself works under, if any.

    With a `member`, it also asks which version of that is to take the turn, and says which is `offered` to new runs.
    """

    scope: str
    run_id: str
    path: str
    member: str = ""
    offered: str = ""


@dataclass(slots=True)
class Revoke(Request):
    why: str


@dataclass(slots=True)
class WaitForRoom(Request):
    intent: bytes
    accounts: tuple[Account, ...]
    claim: Claim


@dataclass(slots=True)
class Begin(WaitForRoom):
    wait: bool


@dataclass(slots=True)
class Deliver(Request):
    """Ends of steps, and events that are part of none."""

    events: bytes


@dataclass(slots=True)
class Record(Request):
    outcome: bytes
    accounts: tuple[Account, ...]


@dataclass(slots=True)
class Update(Request):
    change: bytes
    based_on: int


@dataclass(slots=True)
class Consult(Request):
    path: str
    question: Question
    default: dict[str, Any] | None


@dataclass(slots=True)
class Interject(Request):
    before: str


@dataclass(slots=True)
class TakeSignal(Request):
    path: str
    wait: Wait


@dataclass(slots=True)
class UntilReady(Request):
    questions: list[Question]
    waits: list[Wait]


@dataclass(slots=True)
class Flush(Request):
    """Answered once all that the owner has recorded is in the store."""


@dataclass(slots=True)
class Find(Request):
    type: str


@dataclass(slots=True)
class ListFiles(Request):
    folder: str
    at: int | None


@dataclass(slots=True)
class ReadFile(Request):
    name: str
    at: int | None


@dataclass(slots=True)
class ChangeFile(Request):
    change: bytes
    based_on: int | None


@dataclass(slots=True)
class Unspent(Request):
    accounts: tuple[Account, ...]


@dataclass(slots=True)
class Response(RunState):
    """The answer to any request. `context` is left out if the worker has it, or lacks only its own update."""

    grant: Grant | None = None
    token: str = ""
    error: dict[str, Any] | None = None
    member_version: str = ""
    files: FilesView | None = None
    refusal: dict[str, Any] | None = None
    """The `OSError` of a change to a file that could not be made."""
    unspent: Amounts | None = None


@dataclass(slots=True)
class ReadPage:
    """Asks a turn's sender for the messages after the first `start`, or for all if those lack this `digest`."""

    token: str
    start: int
    digest: bytes


@dataclass(slots=True)
class ReadMedia:
    """Asks a turn's sender for the media that has this `digest`, from its byte `start`."""

    token: str
    start: int
    digest: bytes


@dataclass(slots=True)
class Page:
    """Some of what was asked for, from `start` on."""

    start: int
    data: bytes


RUN_FIELDS = (
    "owner",
    "run_id",
    "uid",
    "scope",
    "team",
    "conversation",
    "labels",
    "format",
    "failures",
    "hops",
    "task_mark",
    "people",
    "has_workspace",
    "deadlines",
)
