"""The little that the engine needs to know of an agent or a team."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from covey.agents.core._budget import Budget
from covey.agents.core._messages import Message, Task

if TYPE_CHECKING:
    from covey.agents.engine._guards import Guards
    from covey.agents.engine._turn import Turn

Output = TypeVar("Output", covariant=True)


class Participant(Protocol[Output]):
    """An agent or a team whose output is an `Output`. `Member` is the class that provides this."""

    name: str
    slug: str
    budget: Budget | None
    guards: Guards | None
    starts_unrecorded: bool
    is_workflow: bool
    _has_workspace: bool

    @property
    def members(self) -> Sequence[Participant[Any]]: ...

    @property
    def _helpers(self) -> Sequence[Participant[Any]]: ...

    @property
    def _inner(self) -> Sequence[Participant[Any]]: ...

    @property
    def _run_version(self) -> str: ...

    async def act(self, turn: Turn) -> Any: ...

    def read_task(self, task: Task) -> Message: ...

    def store(self, output: Any, last_agent: str) -> Any: ...

    def restore(self, data: Any, last_agent: str) -> Output: ...


class Startable(Participant[Output], Protocol):
    """One that can also be given a run of its own."""

    @property
    def start(self) -> Callable[..., Awaitable[Any]]: ...

    @property
    def _enqueue(self) -> Callable[..., Awaitable[Any]]: ...
