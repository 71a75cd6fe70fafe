"""What an actor's class declares: its handlers and its settings."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from covey.runtime._errors import DefinitionError, UnhandledMessage
from covey.runtime.actors._supervision import Restart

MARK = "__covey_handler__"


@dataclass
class Handler:
    function: Callable[[Any, Any], Awaitable[Any]]
    concurrent: bool = False
    cancellable: bool = False

    @cached_property
    def accepts(self) -> list[type]:
        names = list(inspect.signature(self.function).parameters)
        hint = self._hint(names[1]) if len(names) == 2 else None
        options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
        classes = [object if option is Any else get_origin(option) or option for option in options]
        if not all(isinstance(each, type) for each in classes):
            raise DefinitionError(
                f"Handler {self.function.__qualname__} must take one message, annotated with its class, "
                f"as in: async def {self.function.__name__}(self, message: MyMessage)"
            )
        return classes

    @cached_property
    def returns(self) -> Any:
        return self._hint("return") or Any

    def _hint(self, name: str) -> Any:
        function = inspect.unwrap(self.function)
        try:
            if name not in function.__annotations__:
                return None
            # One at a time, so that a return type imported only for type checkers does no harm in one process.
            holder = SimpleNamespace(__annotations__={name: function.__annotations__[name]})
            return get_type_hints(holder, function.__globals__, include_extras=name == "return")[name]
        except NameError as error:
            raise DefinitionError(
                f"An annotation of handler {function.__qualname__} cannot be resolved: {error}. "
                "Define or import that class at the top level of the module."
            ) from None


@dataclass(eq=False)
class Behaviour:
    cls: type
    mailbox: int = 1024
    concurrency: int = 10_000
    restart: Restart | None = None
    starts: bool = False
    stops: bool = False
    adapt: Callable[[Handler], Handler] | None = None
    takes_plain_data: bool = False
    """Whether its handler for `object` gets, as plain data, what another node tells it of a class that it lacks."""

    def __post_init__(self) -> None:
        for name in ("mailbox", "concurrency"):
            if not isinstance(value := getattr(self, name), int) or value < 1:
                raise DefinitionError(f"The {name} of {self.cls.__name__} must be 1 or more, not {value!r}.")

    @cached_property
    def declared(self) -> dict[type, Handler]:
        """Handlers by the classes that they name. A subclass's handler replaces its parent's."""
        handlers: dict[type, Handler] = {}
        for base in reversed(self.cls.__mro__):
            own: dict[type, Handler] = {}
            for name, member in vars(base).items():
                if not inspect.isfunction(member) or not hasattr(member, MARK):
                    continue
                function = getattr(self.cls, name)
                marked = function if hasattr(function, MARK) else member
                handler = Handler(function, **getattr(marked, MARK))
                if self.adapt is not None:
                    handler = self.adapt(handler)
                for accepted in Handler(marked).accepts:
                    if accepted in own:
                        raise DefinitionError(
                            f"{base.__name__} has two handlers for {accepted.__name__}: "
                            f"{own[accepted].function.__name__} and {name}. Keep one."
                        )
                    own[accepted] = handler
            handlers |= own
        return handlers

    @cached_property
    def handlers(self) -> dict[type, Handler]:
        """The declared handlers, and those found since for subclasses of their messages."""
        return dict(self.declared)

    def check(self) -> None:
        """Report a wrongly written handler now, and not at its first message."""
        _ = self.handlers

    def find(self, message_type: type) -> Handler | None:
        if message_type in self.handlers:
            return self.handlers[message_type]
        for base in message_type.__mro__:
            if base in self.declared:
                self.handlers[message_type] = self.declared[base]
                return self.declared[base]
        return None

    def unhandled(self, type_name: str) -> UnhandledMessage:
        known = ", ".join(each.__name__ for each in self.declared) or "nothing"
        return UnhandledMessage(
            f"{self.cls.__name__} has no handler for {type_name}. It handles: {known}. Add a method with @handler."
        )
