"""The events of agents and teams. They are stored, so a field is never renamed and its default never changes."""

from dataclasses import dataclass, field
from typing import Any, Literal

from covey.agents.core._addresses import DEFAULT_HOPS
from covey.agents.core._checkpoints import Entry
from covey.agents.core._edits import Edit
from covey.agents.core._layers import Layer
from covey.agents.core._messages import Message
from covey.agents.core._questions import Question, Wait
from covey.agents.core._stored_files import StoredFile
from covey.agents.core._usage import Usage, usage_of
from covey.runtime._events import Event, StepFinished, StepStarted
from covey.runtime._run_record import Status


@dataclass(kw_only=True)
class RunStarted(Event):
    """The first event of a run, with the `task`, `history`, `context` and other options that it was given."""

    task: Message
    uid: str
    """Unique among all runs, which a run's id need not be."""
    scope: str = ""
    history: tuple[Message, ...] = ()
    context: Any = None
    context_class: str = ""
    budget: dict[str, Any] = field(default_factory=dict)
    member_budget: dict[str, Any] = field(default_factory=dict)
    conversation: str | None = None
    outline: dict[str, str] = field(default_factory=dict)
    streaming: bool = False
    replaced: tuple[str, ...] = ()
    """The names of the members whose models the run replaced."""
    had_deps: bool = False
    traceparent: str = ""
    format: int = 1
    """The stored format of the release that started the run."""
    version: str = ""
    labels: dict[str, str] = field(default_factory=dict)
    hops: int = DEFAULT_HOPS
    """How many more times in a row a run may wake another, starting with this one."""
    steps_aside: bool = False
    """Whether its conversation goes on while it waits."""
    queued: bool = False
    """Whether it waited in the queue. Its first `RunResumed` is then when a host took it."""
    passed_on: dict[str, str] = field(default_factory=dict)
    """The labels of the run whose message woke it. Erasing by one takes this run, but not its whole conversation."""
    overrides: tuple[str, ...] = ()
    """The fields in which its `context` replaces the one that its conversation has."""


@dataclass(kw_only=True)
class RunResumed(Event):
    """A node took the run up again, or from the queue, with `budget` from now on and `seconds` of it used."""

    budget: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0
    after_loss: bool = False
    """Whether its last owner died or stalled with it, while the store was in order."""
    outline: dict[str, str] = field(default_factory=dict)
    """What the team was made of when it took the run from the queue, if it had changed since the run was stored."""


@dataclass(kw_only=True)
class RunEnded(Event):
    """The run stopped, for good or until it is resumed. `agent` is who had the last turn.

    It has an `output` or an `error`, or else `pending` questions or `waits`, and has worked for `seconds`. Its messages
    are the first `kept` of those at its previous end, then `transcript`, where a number stands for the message in the
    event with that `seq`.
    """

    status: Status
    output: Any = None
    error: dict[str, Any] | None = None
    pending: tuple[Question, ...] = ()
    waits: tuple[Wait, ...] = ()
    seconds: float = 0.0
    kept: int = 0
    transcript: list[int | Message] = field(default_factory=list)
    tagged_output: Any = None
    """The output with its types, if `output`, which is ordinary JSON, would not read back the same."""


@dataclass(kw_only=True)
class ConversationJoined(StepFinished):
    """The run reached the front of its conversation's queue. `runs` earlier runs left this `context` and `speaker`.

    The journal holds a large context as `layers`, and a reader gets it whole in `context`. A run that has stepped
    aside joins again when it goes on. That event has only `runs`, and follows an update that brings the context.
    """

    runs: int = 0
    context: Any = None
    speaker: str = ""
    layers: tuple[Layer, ...] = ()
    origin: str = ""
    """Tells the conversation from a later one with the same id."""
    has_files: bool = False
    """Whether the earlier runs left any. They are `untrusted` if one that had read outside text wrote to them."""
    untrusted: bool = False
    files: tuple[StoredFile, ...] = ()
    """Those files, in a copy of the run that belongs to no conversation."""


@dataclass(kw_only=True)
class TurnStarted(StepFinished):
    """A team gave `agent` a turn. All that happens in it has a path below this one."""


@dataclass(kw_only=True)
class HandedOff(StepFinished):
    """`agent` passed the conversation `to` another member."""

    to: str


@dataclass(kw_only=True)
class ModelStarted(StepStarted):
    """An attempt at a call of `model`, which `provider` serves, is about to be made. Its worst case is reserved."""

    model: str
    provider: str = ""


@dataclass(kw_only=True)
class ModelFinished(StepFinished):
    """A model's whole reply. One from the response cache is `cached`, and has no `ModelStarted`.

    It is `truncated` if `max_tokens` cut it. One that its provider `paused` among its searches is no answer: the
    agent's next call goes on with it.
    """

    model: str = ""
    message: Message
    truncated: bool = False
    cached: bool = False
    paused: bool = False

    @property
    def usage(self) -> Usage:
        """The tokens and dollars that this call was charged."""
        return usage_of(self.spent)


@dataclass(kw_only=True)
class Replied(StepFinished):
    """What a `CustomAgent` or a workflow answered.

    `output` is its plain data, unless that is just the text of `message`. Its members `said` the rest, before it.
    """

    message: Message | None = None
    output: Any = None
    handoff: str | None = None
    said: tuple[Message, ...] = ()
    is_workflow: bool = False


@dataclass(kw_only=True)
class TextDelta(Event):
    """A piece of a reply. It is not `for_user` if it comes from a selector, a branch or an agent used as a tool."""

    text: str
    for_user: bool = True


@dataclass(kw_only=True)
class ReasoningDelta(Event):
    """A piece of what a model thinks before it answers. `for_user` is as for the text of the same reply."""

    text: str
    for_user: bool = True


@dataclass(kw_only=True)
class ToolCallDelta(Event):
    """A piece of the JSON `arguments` for `tool`, in the call at `index` of a reply. It is not yet validated."""

    index: int
    tool: str
    arguments: str
    for_user: bool = True


@dataclass(kw_only=True)
class TextReset(Event):
    """The text, reasoning and calls streamed at this path are void: the reply is about to be written again."""

    for_user: bool = True


Delta = TextDelta | ReasoningDelta | ToolCallDelta


@dataclass(kw_only=True)
class ToolStarted(StepStarted):
    """A tool is about to run, with `arguments` as guards and people left them."""

    tool: str
    call_id: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass(kw_only=True)
class ToolFinished(StepFinished):
    """The result of a call. One that was invalid, blocked or rejected has no `ToolStarted`."""

    tool: str
    message: Message
    handoff: str | None = None
    """The member that the tool handed off to, if it did."""
    untrusted: bool = False
    value: dict[str, Any] | None = None
    """For `ctx.step`, the whole result in its stored form."""
    is_final: bool = False
    answer: Any = None
    """If the result `is_final`, and so its agent's answer, the whole of it as plain data."""

    @property
    def result(self) -> str:
        """The text of the result, as the model reads it."""
        return self.message.text

    @property
    def is_error(self) -> bool:
        """Whether the call failed, or was not made."""
        return self.message.is_error


@dataclass(kw_only=True)
class ContextUpdated(StepFinished):
    """The shared context's top-level fields that `changed`, with their new values, and those that were `removed`.

    A field that is in both has moved to the end of a dict. The journal holds only `edits` to a large field, and a
    reader gets its whole value in `changed`.
    """

    changed: dict[str, Any] = field(default_factory=dict)
    removed: tuple[str, ...] = ()
    edits: tuple[Edit, ...] = ()


@dataclass(kw_only=True)
class Noted(StepFinished):
    """Something that the rest of the run can look up by `topic`, such as the sources that it retrieved."""

    topic: str
    value: Any = None


@dataclass(kw_only=True)
class QuestionAsked(Event):
    """The run put a `question` to people. `default` is the answer that applies after its deadline."""

    question: Question
    default: dict[str, Any] | None = None


@dataclass(kw_only=True)
class QuestionAnswered(StepFinished):
    """The question with this id was answered. `by` is who did so, or "deadline" if it got its default."""

    question_id: str
    answer: dict[str, Any]
    """Its `action` (approve, reject, retry, done, take_over or reply), and that action's fields."""
    by: str = ""
    sent: float | None = None


@dataclass(kw_only=True)
class Interjected(StepFinished):
    """The run took in `count` requests from people: `messages` to add, and perhaps one to `pause`."""

    count: int
    messages: tuple[Message, ...] = ()
    pause: bool = False


@dataclass(kw_only=True)
class Checkpoint(StepFinished):
    """What a user's function did and was given since its last checkpoint, in order."""

    entries: tuple[Entry, ...]


@dataclass(kw_only=True)
class Progress(StepFinished):
    """The `name` and the `data` that a function reported with `ctx.emit`."""

    name: str
    data: Any = None


@dataclass(kw_only=True)
class ChildStarted(StepFinished):
    """A function started or queued the run with the id `child`, of the member called `team`."""

    child: str
    team: str


@dataclass(kw_only=True)
class WaitStarted(StepFinished):
    """A function began to sleep, or to wait for a signal whose value has this JSON `schema`."""

    wait: Wait
    schema: dict[str, Any] | None = None


@dataclass(kw_only=True)
class WaitEnded(StepFinished):
    """A sleep or a wait for a signal is over, because its signal or its time came, or it was cancelled."""

    wait: Wait
    reason: Literal["signal", "time", "cancelled"]


@dataclass(kw_only=True)
class SignalReceived(StepFinished):
    """The wait whose id is `wait` took the signal with this `name`, `id` and `value`. `by` is who sent it."""

    name: str
    id: str
    wait: str
    sent: float
    """The Unix time at which it was sent."""
    value: Any = None
    by: str = ""


@dataclass(kw_only=True)
class SignalRejected(StepFinished):
    """The signal with this `name` and `id` was set aside for the `error` in its type, and the wait goes on."""

    name: str
    id: str
    error: str
