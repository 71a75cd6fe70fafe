"""What a turn needs from its run, wherever the turn takes place."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from covey.agents.core._events import ContextUpdated, Interjected, QuestionAnswered, SignalReceived
from covey.agents.core._file_history import FilesView
from covey.agents.core._layers import Layer
from covey.agents.core._questions import Question, Wait
from covey.agents.core._stored_files import FileChanged, StoredFile
from covey.agents.core._transcript import Transcript
from covey.agents.engine._call import Call
from covey.agents.engine._dry import DryRun
from covey.agents.models._pool import ModelSpec
from covey.runtime._events import Amounts, Event
from covey.runtime._runtime import Runtime
from covey.runtime.runs._accounts import Account
from covey.runtime.runs._steps import StepLog

E = TypeVar("E", bound=Event)


class RunLog(StepLog, Protocol):
    """The step log, with the rest that only a run's owner keeps: the shared context, files, and what people sent."""

    context: Any
    """The shared context as plain data, which is replaced and never changed in place."""
    version: int
    offline: bool
    """Whether this is a replay, which may reach nothing outside."""
    untrusted: bool
    """Whether the run has read text that outsiders can write."""
    inherited_files: Sequence[StoredFile]
    """Those that the run's conversation had when it joined."""
    has_signals: bool
    """Whether people have sent the run anything, or it has background tasks. If not, it need not look for messages."""

    async def update(self, change: ContextUpdated, version: int, after: dict[str, Any] | None = None) -> bool:
        """Record a change to the context, unless it is no longer at `version`. `after` is its result, if known."""

    async def consult(self, path: str, question: Question, default: dict[str, Any] | None) -> QuestionAnswered | None:
        """Ask `question` unless it has been asked, and record its answer if there is one."""

    async def interjection(self, before: str) -> Interjected | None:
        """What people asked to have happen before the step at this path."""

    async def take_signal(self, path: str, wait: Wait) -> SignalReceived | None:
        """Record at `path` that `wait` has taken the oldest free signal that it waits for, if there is one."""

    async def until_ready(self, questions: Sequence[Question], waits: Sequence[Wait]) -> None:
        """Wait until one of these has its answer or its signal, or is due."""

    async def find(self, kind: type[E]) -> list[E]:
        """The run's events of one class, so far."""

    async def list_files(self, folder: str, version: int | None) -> FilesView:
        """A folder of the workspace as it was at a `version`, or as it is."""

    async def read_file(self, name: str, version: int | None) -> FilesView: ...

    async def change_file(self, change: FileChanged, based_on: int | None) -> None:
        """Record a file's whole new content, unless it has changed since the version that this is `based_on`."""

    async def unspent(self, accounts: Sequence[Account]) -> Amounts:
        """For each quantity that these accounts limit, the least that any of them has left."""


class PreparedStep(Protocol):
    """A call of `ctx.step`. Tools are in a higher layer, which provides this."""

    name: str
    given: dict[str, Any]

    async def perform(self, turn: Any, call: Call) -> Any: ...


@dataclass(slots=True)
class RunEnvironment:
    """A run as one node sees it. Only `steps` leads to the owner; `deps` and `models` never leave the node."""

    runtime: Runtime
    steps: RunLog
    prepare_step: Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], PreparedStep]
    owner: str
    run_id: str
    uid: str
    scope: str
    team: str
    conversation: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    format: int = 1
    failures: int = 0
    """How many times the run has ended with an error, and been resumed."""
    hops: int = 0
    """How many more times in a row a run may wake another, starting with this one."""
    task_mark: int = 0
    """The `mark_of` its task, by which that is found in any member's view of the conversation."""
    people: Sequence[str] = ()
    """The names of the team's `Human` members."""
    has_workspace: bool = False
    """Whether an agent of the team has a `Workspace`."""
    held: set[str] = field(default_factory=set)
    """How the paths of the background tasks start that are to stop, because their agent has to wait."""
    deadlines: dict[str, float] = field(default_factory=dict)
    """When each account that limits `seconds` runs out, by its name."""
    context_type: Any = None
    deps: Any = None
    models: Mapping[str, ModelSpec] = field(default_factory=dict)
    variables: Context = field(default_factory=copy_context)
    """The caller's context variables, which its tools see."""
    lacks_deps: bool = False
    """Whether the run started with deps and was resumed without."""
    dry: DryRun | None = None
    """Set in a dry replay, which may call none of the user's functions but a workflow's own."""
    token: str = ""
    """The token of the delegation under which this node works in the run, if it is not the owner."""
    sent: dict[str, tuple[Transcript, ...]] = field(default_factory=dict)
    """For each `Remote` member's position, the transcripts that its worker is known to have."""
    layers: tuple[Layer, ...] = ()
    """Those of the version of the context that was last stored whole, on which the next can build."""

    def now(self) -> float:
        """The Unix time on the store's clock, by which deadlines and sleeps end whichever node has the run."""
        return self.runtime.store.link.now()
