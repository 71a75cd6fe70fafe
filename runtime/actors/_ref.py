"""An actor's address, and the ways to send to it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic, TypeVar, get_args

from covey.runtime._errors import Deadlock, NodeLost
from covey.runtime.actors._actor import Actor
from covey.runtime.actors._cell import STOP, Cell
from covey.runtime.actors._deadlock import watch
from covey.runtime.actors._envelope import Destination, Envelope, Request, handling

if TYPE_CHECKING:
    from covey.runtime.actors._system import System

A = TypeVar("A", bound=Actor, covariant=True)


class ActorRef(Generic[A]):
    """The address of an actor, from `spawn` or `Runtime.ref`. It can be sent in a message, to any node.

    `kind` is the name that its class is hosted under, and is empty for a spawned actor. `key` is the hosted actor's
    key, or the spawned one's name. `node` is the id of its node, or None if any node will do.
    """

    __slots__ = ("_cell", "_cls", "_system", "key", "kind", "node")

    kind: str
    key: str
    node: str | None

    def __init__(self, system: System, cls: type[Actor], kind: str, key: str, node: str | None) -> None:
        self._system, self._cls = system, cls
        self._cell: Cell | None = None
        self.kind, self.key, self.node = kind, key, node

    async def tell(self, message: object) -> None:
        """Send a message, waiting only while the mailbox is full. What goes wrong later becomes a dead letter."""
        envelope = Envelope(message, self)
        if not self._destination().post(envelope):
            await wait_for_room(envelope)
        elif envelope.unsendable is not None:
            raise envelope.unsendable

    async def ask(self, message: object, timeout: float | None = None) -> Any:
        """Send a message and return the reply. Raises the handler's error, or TimeoutError after `timeout` seconds."""
        loop = self._system.loop
        request = Request(message, self)
        request.waiter = reply = loop.create_future()
        timer = None if timeout is None else loop.call_later(timeout, request.expire, timeout)
        sender = handling.get()
        try:
            self._destination().post(request)
            if sender is not None:
                watch(sender, request)
            return await reply
        except GeneratorExit:
            raise
        except BaseException:
            if not request.finished:
                await request.abandon()
            raise
        finally:
            if timer is not None:
                timer.cancel()
            if sender is not None and sender.awaits:
                sender.awaits.discard(request)

    async def stop(self) -> None:
        """Stop the actor and its children once the messages sent so far are handled, and wait for that.

        An actor that stops itself, or one that waits for it, does not wait. A hosted actor starts again with its
        next message.
        """
        cell = self._system.running(self)
        if cell is None:
            for node in self._system.elsewhere(self):
                with suppress(NodeLost):
                    await self._await_stop(node.post)
        elif not cell.stop_at_once():
            sender = handling.get()
            if sender is not None and sender.holder is cell and not sender.finished:
                cell.stop_later(Envelope(STOP, self))
            else:
                await self._await_stop(cell.stop_later)

    async def _await_stop(self, post: Callable[[Envelope], object]) -> None:
        request = Request(STOP, self)
        request.waiter = self._system.loop.create_future()
        post(request)
        with suppress(Deadlock):
            await _wait(request, request.waiter)

    def _destination(self) -> Destination:
        cell = self._cell
        return self._system.find(self) if cell is None or cell.closed else cell

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: object) -> Any:
        """Lets a message carry an address to another node. `ActorRef[Counter]` says how to read its replies there."""
        from pydantic_core import core_schema

        def read(value: Any, info: core_schema.ValidationInfo) -> ActorRef[Any]:
            match value, getattr(info.context, "runtime", None):
                case ActorRef() as ref, _:
                    return ref
                case [str(kind), str(key), str() | None as node], runtime if runtime is not None:
                    actor = next((each for each in get_args(source) if hasattr(each, "__behaviour__")), Actor)
                    return ActorRef(runtime._open(), actor, kind, key, node)
            raise ValueError("expected an ActorRef")

        write = core_schema.plain_serializer_function_ser_schema(lambda ref: (ref.kind, ref.key, ref.node))
        return core_schema.with_info_plain_validator_function(read, serialization=write)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActorRef) and (self.kind, self.key, self.node) == (other.kind, other.key, other.node)

    def __hash__(self) -> int:
        return hash((self.kind, self.key, self.node))

    def __str__(self) -> str:
        return f"{self.kind}/{self.key}" if self.kind else self.key

    def __repr__(self) -> str:
        return f"<ActorRef {self}>"


async def wait_for_room(envelope: Envelope) -> None:
    """Wait until an envelope that was posted over the limit is admitted. Giving up takes it back."""
    if envelope.admitted or envelope.finished:
        return
    envelope.waiter = envelope.ref._system.loop.create_future()
    try:
        await _wait(envelope, envelope.waiter)
    except BaseException:
        if envelope.holder is not None and not (envelope.admitted or envelope.finished):
            envelope.holder.withdraw(envelope)
        raise


async def _wait(envelope: Envelope, waiter: asyncio.Future[Any]) -> None:
    sender = handling.get()
    try:
        if sender is not None:
            watch(sender, envelope)
        await waiter
    finally:
        if sender is not None and sender.awaits:
            sender.awaits.discard(envelope)
