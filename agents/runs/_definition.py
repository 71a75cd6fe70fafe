"""What a run needs from an agent or a team."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Generic, TypedDict, Unpack, cast

from covey.agents.core._budget import Budget
from covey.agents.core._messages import Message, Task, task_message
from covey.agents.core._outputs import declared_output, exact_output, plain_output, read_output
from covey.agents.core._questions import Question
from covey.agents.core._tagged import is_wrapped, untagged
from covey.agents.core._values import from_data
from covey.agents.engine._guards import Guards
from covey.agents.engine._turn import Turn
from covey.agents.engine._versions import checked_version, joined
from covey.agents.models._pool import ModelSpec
from covey.agents.runs._blueprint import Blueprint, version_fact
from covey.agents.runs._result import Output
from covey.agents.tools._tool import Tool
from covey.runtime._errors import DefinitionError
from covey.runtime.runs._path import slug

LONGEST_NAME = 200


class MemberOptions(TypedDict, total=False):
    description: str
    """What it is good for. Models read this when they choose whom to hand off to, or who speaks next."""
    budget: Budget | None
    """Limits of its own, inside those of the run."""
    context_type: Any
    guards: Guards | None
    version: str | None
    """A run stays on the version that it started with, so old and new code can be hosted side by side."""


class Definition(ABC, Generic[Output]):
    """The part of a `Member` by which Covey's own kinds of agent and team plug in. It may change between releases."""

    name: str
    description: str
    version: str
    members: tuple[Definition[Any], ...] = ()
    tools: tuple[Tool, ...] = ()
    model_specs: Sequence[ModelSpec | None] = ()
    """The models that this member calls directly, not counting those of its members."""
    output_type: Any = None
    hands_off_to: Sequence[str] = ()
    closed = True
    """False if members can join during a run, so that they cannot all be listed beforehand."""
    is_person = False
    """True for a `Human`."""
    starts_unrecorded = False
    """True if it runs user code before it records anything, so that the journal must be flushed first."""
    _helpers: Sequence[Definition[Any]] = ()
    """Those that its middleware gives work to, which may be in the background."""
    _has_workspace = False
    _rereads_output = False
    """True if even a run that is never resumed gets its output by way of stored data."""

    is_workflow = False
    """True if acting once more within a turn would repeat its effects, so that it is never asked to."""

    def __init__(self, name: str, **options: Unpack[MemberOptions]) -> None:
        kind = type(self).__name__
        if not isinstance(name, str) or not name.strip() or len(name) > LONGEST_NAME or name == "*":
            raise DefinitionError(
                f"{kind} takes as its name a text of 1 to {LONGEST_NAME} characters, not {name!r:.80}."
            )
        if unknown := options.keys() - MemberOptions.__optional_keys__:
            raise TypeError(f"{kind}() got an unexpected keyword argument {min(unknown)!r}")
        self.name, self.description = name, options.get("description", "")
        self.budget, self.guards = options.get("budget"), options.get("guards")
        self.context_type = options.get("context_type")
        self.slug, self._version = slug(name), checked_version(name, options.get("version"))
        if not hasattr(self, "version"):  # A subclass may have its own use for the name, so Covey reads `_version`.
            self.version = self._version

    @cached_property
    def _run_version(self) -> str:
        """The version that its runs have: its own, or else one made of those of its members."""
        return self._version or joined(_outermost_versions(self))

    @property
    def _inner(self) -> list[Definition[Any]]:
        """Its members, and those that it has as tools or as helpers."""
        delegates = (getattr(tool.function, "delegate", None) for tool in self.tools)
        return [*self.members, *filter(None, delegates), *self._helpers]

    @abstractmethod
    async def act(self, turn: Turn) -> Any:
        """Take a turn: add messages to it, and return an output or a `Handoff`."""

    def read_task(self, task: Task) -> Message:
        """A task as the message that this member gets. Raises `DefinitionError` if it cannot take it."""
        return task_message(task)

    def check(self) -> None:
        """Raise `DefinitionError` if something that it needs, other than a chat model, is missing."""

    def responder(self) -> Callable[[Question], Any] | None:
        """The function that answers this member's questions without suspending the run, if it has one."""
        return None

    def outline(self) -> dict[str, str]:
        """Its shape, tools and handoffs. They are stored with a run, to detect a changed definition on resume."""
        facts = {f'member "{self.name}"': self.shape()}
        facts |= {version_fact(self.name): self._version} if self._version else {}
        facts |= {f'tool "{each.name}" of "{self.name}"': "" for each in self.tools}
        return facts | {f'the handoff from "{self.name}" to "{to}"': "" for to in self.hands_off_to}

    def shape(self) -> str:
        """A description of its class and of any settings that decide the order of its steps."""
        return type(self).__name__

    def store(self, output: Any, last_agent: str) -> Any:
        """Convert an output to plain data. By default a team leaves this to the member that had the last turn."""
        if author := self._author(last_agent):
            return author.store(output, last_agent)
        what = f'The output of "{self.name}"'
        if self.is_workflow:
            return exact_output(output, self.output_type, what)
        return (
            declared_output(output, self.output_type, what)[0] if self._rereads_output else plain_output(output, what)
        )

    def restore(self, data: Any, last_agent: str) -> Output:
        """Rebuild an output from the plain data that `store` returned."""
        if author := self._author(last_agent):
            return cast("Output", author.restore(data, last_agent))
        try:
            return cast("Output", read_output(self.output_type, data))
        except ValueError:  # A person who takes over a turn answers in text, whatever the type.
            return self._restore_untagged(data) if is_wrapped(data) else cast("Output", data)

    def _restore_untagged(self, data: Any) -> Output:
        """A tagged output as the declared type alone reads it. What is inside the tag is never taken for another."""
        output: Output = untagged(data)
        with suppress(ValueError):
            output = from_data(self.output_type, output)
        return output

    @property
    def stores_own_output(self) -> bool:
        return type(self).store is not Definition.store

    def _author(self, last_agent: str) -> Definition[Any] | None:
        if self.output_type is not None or last_agent == self.name:
            return None
        return self.blueprint.find(last_agent)

    @cached_property
    def blueprint(self) -> Blueprint:
        return Blueprint(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def _outermost_versions(team: Definition[Any]) -> Iterator[tuple[str, str]]:
    for member in team._inner:
        yield from [(member.name, member._version)] if member._version else _outermost_versions(member)
