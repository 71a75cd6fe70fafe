"""What a run waits for: questions to people, with the answers that they take, and signals and timers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from covey.agents.core._values import to_data
from covey.runtime._errors import DefinitionError

Kind = Literal["approval", "input", "interrupted", "paused"]
BY_DEADLINE = "deadline"
"""Who is recorded as having answered a question that got its default."""


@dataclass(frozen=True, slots=True)
class Question:
    """Something that only a person can settle. After `deadline`, a Unix time, its default answer applies."""

    id: str
    """The key for its answer in `answers=`. It is unique only within its run."""
    kind: Kind
    """Decides which answers it takes.

    - `approval`: `Approve` or `Reject`.
    - `input`: text.
    - `interrupted`: `Retry`, `Done` or `Reject`.
    - `paused`: text, or `TakeOver`.
    """
    agent: str
    """The name of the member that asks."""
    prompt: str
    """The question in words."""
    tool: str | None = None
    """The name of the tool, if it is about a call."""
    arguments: dict[str, Any] | None = None
    """The values that the person is asked about, such as those of the call."""
    deadline: float | None = None


@dataclass(frozen=True, slots=True)
class Approve:
    """Answers an approval: run the tool. `arguments` replaces those that it names."""

    arguments: dict[str, Any] | None = None


@dataclass(frozen=True, slots=True)
class Reject:
    """Answers an approval or an interrupted call: do not run the tool, and give the model the `reason`."""

    reason: str = ""


@dataclass(frozen=True, slots=True)
class Retry:
    """Answers a question about an interrupted call: it had no effect, so run the tool again."""


@dataclass(frozen=True, slots=True)
class Done:
    """Answers a question about an interrupted call: it did have its effect, and `result` is what it returned."""

    result: Any = None


@dataclass(frozen=True, slots=True)
class TakeOver:
    """Answers a paused run: `text` is said in place of the agent whose turn it was."""

    text: str


Answer = Approve | Reject | Retry | Done | TakeOver | str


@dataclass(frozen=True, slots=True)
class Approval:
    """A tool's need for approval: always, or `when` a predicate on the arguments holds.

    If nobody answers in `deadline` seconds, the answer is `default`.
    """

    when: Callable[..., Any] | None = None
    deadline: float | None = None
    default: Approve | Reject = Reject("Nobody approved it in time.")


@dataclass(frozen=True, slots=True)
class Wait:
    """A wait for the `signal` of that name, or with none a sleep. It ends at the Unix time `until`, if it has one."""

    id: str
    """Tells it from the run's other waits."""
    signal: str = ""
    until: float | None = None

    def __str__(self) -> str:
        when = "" if self.until is None else f"until {datetime.fromtimestamp(self.until, UTC):%Y-%m-%d %H:%M:%S} UTC"
        return f'waits for the signal "{self.signal}" {when}'.strip() if self.signal else f"sleeps {when}"


class Suspended(BaseException):
    """Unwinds a run that has to wait. Like a cancellation, `except Exception` lets it pass."""

    def __init__(self, questions: Sequence[Question], waits: Sequence[Wait] = ()) -> None:
        super().__init__("It stopped to wait, and can only start again. Mark such a tool idempotent=True.")
        self.questions, self.waits = list(questions), list(waits)

    @property
    def due(self) -> float | None:
        """When the first of its deadlines and sleeps ends."""
        times = [*(question.deadline for question in self.questions), *(wait.until for wait in self.waits)]
        return min((time for time in times if time is not None), default=None)


_TAKES: dict[Kind, tuple[type, ...]] = {
    "approval": (Approve, Reject),
    "input": (str,),
    "interrupted": (Retry, Done, Reject),
    "paused": (str, TakeOver),
}
_ACTIONS: dict[str, type[Any]] = {
    "approve": Approve,
    "reject": Reject,
    "retry": Retry,
    "done": Done,
    "take_over": TakeOver,
}


def check_answer(question: Question, answer: object) -> None:
    if not isinstance(answer, takes := _TAKES[question.kind]):
        forms = " or ".join("text" if kind is str else f"{kind.__name__}()" for kind in takes)
        raise DefinitionError(
            f'Question "{question.id}" is of kind "{question.kind}" and takes {forms}, not {answer!r}.'
        )
    if isinstance(answer, TakeOver) and not isinstance(answer.text, str):
        raise DefinitionError(f'The answer to question "{question.id}" is {answer!r:.80}, but TakeOver takes text.')


def write_answer(answer: Answer) -> dict[str, Any]:
    """An answer as plain data, such as `{"action": "reject", "reason": "too much"}`."""
    if isinstance(answer, str):
        return {"action": "reply", "text": answer}
    action = next(name for name, kind in _ACTIONS.items() if isinstance(answer, kind))
    return {"action": action, **to_data(answer, "The answer")}


def read_answer(data: dict[str, Any]) -> Answer:
    fields = dict(data)
    action = fields.pop("action")
    answer: Answer = fields["text"] if action == "reply" else _ACTIONS[action](**fields)
    return answer
