"""Where a classic chat's events go, and where a person's answers come from."""

import getpass
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from covey.classic._events import PrintEvent

quiet = ContextVar("covey.classic.quiet", default=False)
_default: ContextVar["IOStream | None"] = ContextVar("covey.classic.stream", default=None)


class IOStream:
    """The terminal. To replace it, override `send` and `input`, and chat inside `with IOStream.set_default(...)`."""

    def send(self, message: Any) -> None:
        """Take an event."""
        overridden = type(self).print is not IOStream.print
        message.print(self.print if overridden else None)

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        print(*objects, sep=sep, end=end, flush=flush)

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        return getpass.getpass(prompt) if password else input(prompt)

    @staticmethod
    def get_default() -> "IOStream":
        return _default.get() or IOStream()

    @staticmethod
    @contextmanager
    def set_default(stream: "IOStream | None") -> Iterator[None]:
        token = _default.set(stream)
        try:
            yield
        finally:
            _default.reset(token)


def announce(event: Any) -> None:
    """Send an event, unless the chat is silent."""
    if not quiet.get():
        IOStream.get_default().send(event)


def announce_text(text: str) -> None:
    announce(PrintEvent(text=text))
