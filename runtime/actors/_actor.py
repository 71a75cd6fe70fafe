"""The class that users extend, and the decorator that marks its handlers."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, overload

from covey.runtime._errors import CoveyError, DefinitionError
from covey.runtime.actors._behaviour import MARK, Behaviour
from covey.runtime.actors._supervision import Restart
from covey.runtime.actors._timers import Timer

if TYPE_CHECKING:
    from covey.runtime._runtime import Runtime
    from covey.runtime.actors._cell import Cell
    from covey.runtime.actors._ref import ActorRef

A = TypeVar("A", bound="Actor")
F = TypeVar("F", bound=Callable[..., Awaitable[Any]])


@overload
def handler(function: F, /) -> F: ...
@overload
def handler(*, concurrent: bool = False, cancellable: bool = False) -> Callable[[F], F]: ...
def handler(function: F | None = None, /, *, concurrent: bool = False, cancellable: bool = False) -> Any:
    """Mark a method as the one that handles the type its message is annotated with.

    A `concurrent` handler starts in its turn and then lets the next message in. A `cancellable` one is cancelled
    when its asker stops waiting.
    """

    def mark(function: F) -> F:
        is_async = inspect.iscoroutinefunction(function)
        if not is_async:
            raise DefinitionError(f'Handler {function.__qualname__} must be written with "async def".')
        setattr(function, MARK, {"concurrent": concurrent, "cancellable": cancellable})
        return function

    return mark if function is None else mark(function)


class Actor:
    """State that is reached only by messages, one at a time.

    Settings are class keywords, and are inherited: `class Worker(Actor, mailbox=100, restart=Restart())`.
    `mailbox` is how many messages may queue, and `concurrency` how many concurrent handlers may run.
    """

    __behaviour__: ClassVar[Behaviour]
    __cell__: Cell | None = None

    def __init_subclass__(
        cls, *, mailbox: int | None = None, concurrency: int | None = None, restart: Restart | None = None, **rest: Any
    ) -> None:
        super().__init_subclass__(**rest)
        inherited = cls.__behaviour__
        cls.__behaviour__ = replace(
            inherited,
            cls=cls,
            mailbox=inherited.mailbox if mailbox is None else mailbox,
            concurrency=inherited.concurrency if concurrency is None else concurrency,
            restart=restart or inherited.restart,
            starts=cls.on_start is not Actor.on_start,
            stops=cls.on_stop is not Actor.on_stop,
        )

    async def on_start(self) -> None:
        """Runs before the first message, and again on the fresh instance after a restart."""

    async def on_stop(self) -> None:
        """Runs when this instance is stopped, put away or replaced, after its children have stopped."""

    async def __activate__(self) -> None:
        await self.on_start()

    async def __deactivate__(self) -> None:
        await self.on_stop()

    @cached_property
    def ref(self) -> ActorRef[Self]:
        """This actor's own address."""
        return _cell(self).ref

    @cached_property
    def key(self) -> str:
        """The key that this actor was addressed by, or the name that it was spawned under."""
        return _cell(self).ref.key

    @cached_property
    def runtime(self) -> Runtime:
        """The runtime that this actor lives on. It is set from `on_start` on, and not yet in `__init__`."""
        return _cell(self).system.runtime

    async def spawn(
        self, factory: Callable[[], A], *, name: str | None = None, restart: Restart | None = None
    ) -> ActorRef[A]:
        """Start a child as `Runtime.spawn` would. It stops when this actor stops or restarts."""
        cell = _cell(self)
        return await cell.system.spawn(factory, name, restart, cell)

    def after(self, seconds: float, message: object) -> Timer:
        """Send this actor `message` once, in `seconds`. The timer ends with the actor."""
        return Timer(_cell(self), seconds, message, repeat=False)

    def every(self, seconds: float, message: object) -> Timer:
        """Send this actor `message` every `seconds`. A tick is skipped while the last one is still unhandled."""
        return Timer(_cell(self), seconds, message, repeat=True)


Actor.__behaviour__ = Behaviour(Actor)


def _cell(actor: Actor) -> Cell:
    if actor.__cell__ is None:
        raise CoveyError(f"This {type(actor).__name__} is not running yet. Do this in on_start, not in __init__.")
    return actor.__cell__
