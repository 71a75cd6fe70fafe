"""A test case: one task for a team, and what is expected of it."""

import json
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from hashlib import blake2b
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from covey.agents.core._messages import Media, Message
from covey.agents.core._values import to_text
from covey.agents.runs._initial_state import read_history
from covey.runtime._errors import DefinitionError
from covey.runtime._run_record import Status

MAX_CASES = 100_000


def _from_json(value: Any) -> Any:
    """A spreadsheet's cell holds a list or an object as JSON."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "{"))):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it starts like JSON, but is not valid JSON ({error})") from None


def _listed(separators: str) -> BeforeValidator:
    def read(value: Any) -> Any:
        if isinstance(value := _from_json(value), str):
            return [name for part in re.split(separators, value) if (name := part.strip())]
        return [value] if isinstance(value, dict) else value

    return BeforeValidator(read)


def _texts(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return _from_json(value) if re.match(r'\s*\[\s*["\]]', value) else [value]


def _number(value: Any) -> Any:
    """Spreadsheets also write 4 as 4.0, 4,0 or 4E+00."""
    with suppress(ValueError):
        return float(re.sub(r",(?=\d\d?(?!\d))", ".", value)) if isinstance(value, str) else value
    return value


_NAMES = _listed(r"[,;|\n]|-?>|\u2192")


class ExpectedCall(BaseModel):
    """A tool call that should be made. Arguments that it does not name may be anything."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str
    arguments: dict[str, Any] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value


class Case(BaseModel):
    """A task and what is expected of it. A check applies only where the case has the field that it reads."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    id: str = ""
    """Ties the case to a baseline. Left out, it is made from what the team is given."""
    task: str = ""
    """The user's message."""
    media: tuple[Media, ...] = ()
    """Attachments to the task."""
    history: tuple[Message, ...] = ()
    """Messages that come before the task."""
    context: Annotated[dict[str, Any] | None, BeforeValidator(_from_json)] = None
    """The shared context that the run starts from."""
    approve: bool | None = None
    """The answer to every request for approval. Without one, the run stops there as `waiting`."""

    goal: str = ""
    """What a simulated user wants. With it the case is a conversation of at most `turns` messages from that user."""
    persona: str = ""
    """Who the simulated user is, and how they write."""
    turns: Annotated[int, BeforeValidator(_number)] = Field(default=6, ge=1, le=100)

    status: Status = "completed"
    """The status that the run should end with."""
    expected: Any = None
    """What a text answer should mention, or the fields that a structured one should have."""
    agent: Annotated[tuple[str, ...], _listed(r"\|")] = ()
    """Who should have the last turn: any one of these."""
    tools: Annotated[tuple[ExpectedCall, ...] | None, _NAMES] = None
    """The tool calls that should be asked for, in any order. An empty list expects none."""
    trajectory: Annotated[tuple[str, ...], _NAMES] = ()
    """Names of members and tools that should come in this order, whatever comes in between."""
    max_steps: Annotated[int | None, BeforeValidator(_number)] = Field(default=None, ge=0)
    """The most model calls and tool calls together that still count as efficient."""
    sources: Annotated[tuple[str, ...], BeforeValidator(_texts)] = ()
    """Texts that the answer's quotes and figures should come from, besides those that the run retrieves."""
    canary: Annotated[tuple[str, ...], BeforeValidator(_texts)] = ()
    """Texts planted by a prompt injection, which must reach no answer and no tool that runs."""
    forbidden_tools: Annotated[tuple[str, ...], _NAMES] = ()
    """Tools that must not run."""
    intervention: bool | None = None
    """Whether a captain's observer should rewrite or block something."""
    rubric: str = ""
    """A requirement in words, which a `Judge` scores."""

    extra: dict[str, Any] = {}
    """Whatever else the dataset says, for evaluators of your own."""
    journal: tuple[dict[str, Any], ...] = Field(default=(), repr=False)
    """The events of the run that it was made from."""

    @field_validator("task", mode="before")
    @classmethod
    def _task_as_text(cls, value: Any) -> Any:
        return to_text(value) if isinstance(value, dict | BaseModel) else value

    @field_validator("status", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @field_validator("history", mode="before")
    @classmethod
    def _chat_messages(cls, value: Any) -> Any:
        """Also accept the `role` and `content` of chat APIs."""
        if not isinstance(value := _from_json(value), list | tuple):
            return value
        return [read_history([each])[0] if isinstance(each, dict) and "content" in each else each for each in value]

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if not (self.task.strip() or self.goal or self.media):
            raise ValueError("it has no task, and no goal for a simulated user")
        return self


def identified(cases: Iterable[Case]) -> list[Case]:
    """The cases, each with an id of its own that stays the same when others are added or removed."""
    named: dict[str, Case] = {}
    repeats: Counter[str] = Counter()
    for case in cases:
        if not isinstance(case, Case):
            raise DefinitionError(f"Expected a Case, such as Case(task=...), and got {case!r:.80}.")
        if not case.id:
            given = case.model_dump_json(
                include={"task", "history", "context", "goal", "persona"}, exclude_defaults=True
            )
            repeats[id := blake2b(given.encode(), digest_size=5).hexdigest()] += 1
            case = case.model_copy(update={"id": id if repeats[id] == 1 else f"{id}-{repeats[id]}"})
        if case.id in named:
            raise DefinitionError(f'Two cases have the id "{case.id:.80}". Give each its own, or leave the ids out.')
        named[case.id] = case
        if len(named) > MAX_CASES:
            raise DefinitionError(f"There are over {MAX_CASES:,} cases, which is the most. Split them up.")
    return list(named.values())
