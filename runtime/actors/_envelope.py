"""Envelopes: a message, its recipient, and its reply or error."""

from __future__ import annotations

import asyncio
from contextvars import Context, ContextVar
from typing import TYPE_CHECKING, Any, Protocol

import anyio

if TYPE_CHECKING:
    from covey.runtime.actors._ref import ActorRef

handling: ContextVar[Envelope | None] = ContextVar("covey.handling", default=None)
"""The message whose handler is running, or started the running task."""


def detached(variables: Context) -> Context:
    """A copy of `variables` for work that belongs to no actor, so that its waits are not taken for that actor's."""
    copy = variables.copy()
    if copy.get(handling) is not None:
        copy.run(handling.set, None)
    return copy


class Destination(Protocol):
    """Where envelopes go: an actor here, a link to another node, or a queue while that is being decided."""

    def post(self, envelope: Envelope) -> bool:
        """Take the envelope, keeping order. False means it is over the limit, until its `admit` is called."""

    def withdraw(self, envelope: Envelope) -> bool:
        """The sender has stopped waiting. True means a handler is being cancelled, and the envelope will finish."""


class Envelope:
    """A message that wants no reply. Whoever holds it calls `succeed` or `fail`, once."""

    # Defaults live on the class, which makes an envelope about twice as cheap to build.
    holder: Destination | None = None
    task: asyncio.Task[Any] | None = None
    admitted = False
    finished = False
    cancelled = False
    wants_reply = False
    waiter: asyncio.Future[Any] | None = None
    awaits: set[Envelope] | None = None
    probe: str | None = None
    origin = b""
    """Of a publication, its encoded `Origin`."""
    # Between nodes: its number on the link it left by, and whether it came in by one.
    call = 0
    forwarded = False
    unsendable: Exception | None = None

    def __init__(self, message: Any, ref: ActorRef[Any]) -> None:
        self.message = message
        self.ref = ref

    def admit(self) -> None:
        self.admitted = True
        if self.waiter is not None and not self.waiter.done():
            self.waiter.set_result(None)

    def succeed(self, value: Any) -> None:
        self.finished = True

    def fail(self, error: BaseException) -> None:
        self.finished = True
        self.interrupt(error)
        self.ref._system.bus.dead_letter(self.message, self.ref, error)

    def interrupt(self, error: BaseException) -> bool:
        """Raise `error` in the sender, if it is still waiting."""
        if self.waiter is None or self.waiter.done():
            return False
        self.waiter.set_exception(error)
        return True


class Request(Envelope):
    """A message whose sender waits for the reply."""

    wants_reply = True
    waiter: asyncio.Future[Any]
    unwound: asyncio.Future[None] | None = None

    def admit(self) -> None:
        pass

    def succeed(self, value: Any) -> None:
        self.finished = True
        if not self.waiter.done():
            self.waiter.set_result(value)
        elif self.unwound is not None:
            self.unwound.set_result(None)

    def fail(self, error: BaseException) -> None:
        self.finished = True
        if self.unwound is not None:
            self.unwound.set_result(None)
        elif not self.interrupt(error) and not self.cancelled:
            self.ref._system.bus.dead_letter(self.message, self.ref, error)

    def expire(self, seconds: float) -> None:
        self.interrupt(TimeoutError(f"{self.ref} did not answer {type(self.message).__name__} in {seconds:g} s."))

    async def abandon(self) -> None:
        """Stop waiting for the reply. If that cancels the handler, wait until it has unwound, come what may."""
        if self.holder is None or not self.holder.withdraw(self) or self.finished:
            return
        self.unwound = self.waiter.get_loop().create_future()
        await outlast(self.unwound)


async def outlast(task: asyncio.Future[Any]) -> None:
    """Wait until a task or future is done. If the caller is cancelled meanwhile, that is raised only afterwards."""
    cancellation = None
    with anyio.CancelScope(shield=True):
        while not task.done():
            try:
                await asyncio.wait([task])
            except asyncio.CancelledError as error:
                cancellation = error
    if cancellation is not None:
        raise cancellation
