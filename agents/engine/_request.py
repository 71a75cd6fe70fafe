"""The one message that an agent's actor takes, and its reply.

In one process both are passed by reference. The annotations say what becomes of their fields between nodes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic_core import core_schema

from covey.agents.core._budget import Budget
from covey.agents.core._messages import Message
from covey.agents.core._questions import Question, Suspended, Wait
from covey.agents.core._transcript import Transcript
from covey.agents.core._values import to_text
from covey.agents.engine._environment import RunEnvironment
from covey.agents.engine._participant import Participant
from covey.runtime._error_data import describe_error, rebuild_error
from covey.runtime.runs._accounts import Account


@dataclass(frozen=True)
class _SentAs:
    """Tells pydantic to send a field as the `plain` type that `write` makes, and to `read` it back."""

    plain: Any
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> core_schema.CoreSchema:
        plain = handler.generate_schema(self.plain)
        writer = core_schema.plain_serializer_function_ser_schema(self.write, return_schema=plain)
        return core_schema.no_info_after_validator_function(self.read, plain, serialization=writer)


_NOT_SENT = _SentAs(None, lambda value: None, lambda value: None)
_AS_LIST = _SentAs(list[Message], list, Transcript)
_AS_DATA = _SentAs(
    dict[str, Any] | None,
    lambda error: None if error is None else describe_error(error),
    lambda data: None if data is None else rebuild_error(data),
)


@dataclass(slots=True)
class TurnResult:
    """What a member returns from a turn: an `output` or a `handoff`, or else what it waits for or an `error`.

    `history` is the conversation as `agent` left it, and its own part begins at `start`. From a worker, the first
    `omitted` messages are left out. `path` is that of its last attempt at the turn.
    """

    agent: str
    path: str
    history: Annotated[Transcript, _AS_LIST]
    start: int
    last_agent: str
    output: Any = None
    handoff: str | None = None
    questions: Sequence[Question] = ()
    error: Annotated[Exception | None, _AS_DATA] = None
    omitted: int = 0
    waits: Sequence[Wait] = ()

    @property
    def said(self) -> list[Message]:
        return self.history[self.start :]

    @property
    def answer(self) -> Message:
        """The output as one message under the member's name."""
        text = to_text(self.output)
        last = self.history[-1] if len(self.history) > self.start else None
        if last and last.name == self.agent and last.text == text and not last.calls:
            return last
        return Message("assistant", text, self.agent)

    def raise_if_unfinished(self) -> None:
        if self.questions or self.waits:
            raise Suspended(self.questions, self.waits)
        if self.error is not None:
            raise self.error


@dataclass(slots=True)
class RunState:
    """What a run's owner tells a worker: recorded `events`, and the state of the fields of its `RunLog`."""

    events: bytes = b""
    version: int = -1
    context: Any = None
    untrusted: bool = False
    has_signals: bool = False


@dataclass(slots=True)
class Delegation:
    """What a worker needs to take a turn in a run that another node owns.

    `run` has the plain fields of the `RunEnvironment`. The first `omitted` messages of the history are left out.
    They have that `digest`, and the node `sender` gives them to a worker that lacks them.
    """

    token: str
    run: dict[str, Any]
    state: RunState
    omitted: int = 0
    digest: bytes = b""
    sender: str = ""


@dataclass(slots=True)
class TurnRequest:
    """What a member is given: the conversation so far, its place in the run, and the budgets that it spends from.

    A worker fills in `member` and `run` with its own, from what it hosts and from the `delegation`.
    """

    member: Annotated[Participant[Any], _NOT_SENT]
    run: Annotated[RunEnvironment, _NOT_SENT]
    path: str
    """All the steps of the turn have paths below this one."""
    position: str
    """The pattern of the paths of all the member's turns in its team. Its own budget covers them together."""
    accounts: tuple[Account, ...]
    history: Annotated[Transcript, _AS_LIST]
    streaming: bool
    depth: int = 0
    for_user: bool = True
    """Whether its text is meant for the user."""
    main: bool = True
    """Whether it writes the transcript of the run or of a background task, and so takes the messages sent to that."""
    closing: bool = False
    """True for a person's last chance to reply before the team ends."""
    targets: Mapping[str, str] | None = None
    """The members that it may hand off to, with their descriptions, if it is in a swarm."""
    speaker: str = ""
    """Who spoke last in the conversation's previous run."""
    budget: Annotated[Budget | None, _NOT_SENT] = None
    """Limits on this one turn."""
    guarded_by: Annotated[tuple[Participant[Any], ...] | None, _NOT_SENT] = None
    """The enclosing members that have input guards."""
    defers_signals: bool = False
    """Whether people's messages must wait for the end of the turn, because guards on another node have to see them."""
    delegation: Delegation | None = None
    progress: Annotated[TurnResult | None, _NOT_SENT] = None
    """The result so far, which a sender in the same process reads if it is cancelled and so gets no reply."""

    def result_so_far(self) -> TurnResult:
        name = self.member.name
        return self.progress or TurnResult(name, self.path, self.history, len(self.history), name)
