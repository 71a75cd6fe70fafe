"""How a run ended."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from covey.agents.core._charge_events import ChargeStarted
from covey.agents.core._contexts import read_context
from covey.agents.core._errors import RunWaiting
from covey.agents.core._events import ModelFinished, ModelStarted, RunEnded
from covey.agents.core._file_history import FileHistory
from covey.agents.core._messages import Message
from covey.agents.core._questions import Question, Wait
from covey.agents.core._retrieved import sources_in
from covey.agents.core._source import Source
from covey.agents.core._stored_files import StoredFile
from covey.agents.core._usage import Usage, usage_of
from covey.agents.core._values import to_text
from covey.runtime._events import Amounts, Event
from covey.runtime._run_record import Status
from covey.runtime.runs._accounts import add
from covey.runtime.runs._steps import charges

Output = TypeVar("Output", default=Any, covariant=True)
State = TypeVar("State", default=Any, covariant=True)


class Result(Generic[Output, State]):
    """How a run ended, or what it waits for.

    `id` is the run's, and `status` is `completed`, `waiting`, `exhausted`, `failed` or `cancelled`. With one of the
    last three, `error` is the reason. `messages` is the whole conversation, partial work included, and `last_agent` is
    the name of the member that had the last turn. `pending` has the questions of a waiting run that have no answer yet.
    """

    id: str
    status: Status
    error: Exception | None
    messages: list[Message]
    last_agent: str
    pending: list[Question]

    def __init__(
        self,
        id: str,
        status: Status,
        *,
        output: Any = None,
        error: Exception | None = None,
        messages: list[Message] | None = None,
        last_agent: str = "",
        pending: Sequence[Question] = (),
        context: tuple[Any, Any] = (None, None),
        events: Sequence[Event] = (),
        earlier: int = 0,
        inherited_files: Sequence[StoredFile] = (),
    ) -> None:
        self.id, self.status, self.error = id, status, error
        self.messages, self.last_agent, self.pending = messages or [], last_agent, list(pending)
        self._output, self._context, self._events, self._earlier = output, context, events, earlier
        self._inherited_files = inherited_files

    @property
    def new_messages(self) -> list[Message]:
        """This run's own part of `messages`, which starts with its task."""
        return self.messages[self._earlier :]

    @property
    def output(self) -> Output:
        """The answer. If the run did not complete, reading it raises the reason."""
        if self.status == "completed":
            return cast("Output", self._output)
        if self.error is not None:
            raise self.error
        if not self.pending and self._was_asking:
            raise RunWaiting(f'Run "{self.id}" has its answers. A host goes on with it, and so does resume(run_id).')
        if self._waits and not self.pending:
            raise RunWaiting(f'Run "{self.id}" {self._waits[0]}. A host wakes it, and so does resume(run_id).')
        asked = " ".join(f"[{question.id}] {question.prompt}" for question in self.pending)
        raise RunWaiting(
            f'Run "{self.id}" waits for a person: {asked} Answer with resume(run_id, answers={{id: ...}}).'
        )

    @property
    def _was_asking(self) -> bool:
        return bool(self._events and isinstance(last := self._events[-1], RunEnded) and last.pending)

    @property
    def _waits(self) -> Sequence[Wait]:
        return last.waits if self._events and isinstance(last := self._events[-1], RunEnded) else ()

    @cached_property
    def context(self) -> State:
        """The shared context as the run left it. It is plain data if its type is not known here."""
        kind, data = self._context
        return cast("State", None if data is None else read_context(kind, data))

    @cached_property
    def files(self) -> dict[str, bytes]:
        """The workspace as the run left it: each file's content, by its path."""
        return FileHistory(self._events, self._inherited_files).contents()

    @cached_property
    def usage(self) -> Usage:
        """The money, tokens and calls that this run has spent, in all and by agent and model."""
        return usage_in(self._events)

    @cached_property
    def sources(self) -> list[Source]:
        """What web searches and retrievers found in this run, for any of its members."""
        return sources_in(self._events)

    @cached_property
    def truncated(self) -> bool:
        """Whether `max_tokens` cut the answer short, so that it may stop in the middle of a sentence."""
        return self.status == "completed" and is_cut_short(self._output, self.last_agent, self._events)

    def __repr__(self) -> str:
        detail = {"completed": f"output={self._output!r}", "waiting": f"pending={self.pending!r}"}
        return f"Result(id={self.id!r}, status={self.status!r}, {detail.get(self.status, f'error={self.error!r}')})"


def is_cut_short(output: Any, author: str, events: Sequence[Event]) -> bool:
    """Whether the last reply of `author` was truncated, or one that a team passed on in its `output`."""
    replies = [event for event in events if isinstance(event, ModelFinished)]
    last = next((reply for reply in reversed(replies) if reply.agent == author), None)
    if last and last.truncated:
        return True
    if last and last.message.text == output:
        return False  # An earlier draft that was cut may well start with the same words.
    cut = [reply.message.text for reply in replies if reply.truncated and reply.message.text]
    parts = output.values() if isinstance(output, Mapping) else [output]
    return any(text in to_text(part) for text in cut for part in parts)


def usage_in(events: Sequence[Event]) -> Usage:
    spent: Amounts = {}
    by_agent: dict[str, Amounts] = defaultdict(dict)
    by_model: dict[str, Amounts] = defaultdict(dict)
    for step, cost in charges(events):
        add(spent, cost)
        if "model_calls" in cost or "tool_calls" in cost or isinstance(step, ChargeStarted):
            add(by_agent[step.agent], cost)
        if isinstance(step, ModelStarted | ChargeStarted):
            add(by_model[step.model], cost)
    return usage_of(spent, *({name: usage_of(cost) for name, cost in part.items()} for part in (by_agent, by_model)))
