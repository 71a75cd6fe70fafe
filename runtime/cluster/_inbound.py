"""Delivers the messages from one other node, and sends back the answers."""

from __future__ import annotations

from typing import Any

from covey.runtime._error_data import encode_error
from covey.runtime._errors import ActorStopped, NotHosted
from covey.runtime.actors._actor import Actor
from covey.runtime.actors._bus import offer
from covey.runtime.actors._cell import STOP
from covey.runtime.actors._envelope import Envelope
from covey.runtime.actors._ref import ActorRef
from covey.runtime.actors._system import System
from covey.runtime.cluster._codec import decode, encode, message_class, read_message, reply_type, type_name
from covey.runtime.cluster._link import Link
from covey.runtime.cluster._wire import Code

_REPLY = int(Code.REPLY)


class Asked(Envelope):
    """A request from another node."""

    wants_reply = forwarded = True

    def __init__(self, message: Any, ref: ActorRef[Any], inbound: Inbound, number: int) -> None:
        self.message, self.ref, self._inbound, self._number = message, ref, inbound, number

    def succeed(self, value: Any) -> None:
        self.finished = True
        if self._number not in self._inbound.open:
            return
        try:
            returned: type = type(value)
            message: type = type(self.message)
            name = type_name(returned)
            body = encode(value, reply_type(self.ref._cls.__behaviour__, message, name))
        except Exception as error:
            self.fail(error)
        else:
            del self._inbound.open[self._number]
            self._inbound.link.send((_REPLY, self._number, name, body), len(body), not self._inbound.open)

    def fail(self, error: BaseException) -> None:
        self.finished = True
        if self._inbound.open.pop(self._number, None) is not None:
            self._inbound.refuse(self._number, error)
        elif not self.cancelled:
            super().fail(error)


class Told(Envelope):
    """A message from another node, which may send more once this is in a mailbox.

    The copies of a publication share `pending`, and the last one admitted acknowledges it.
    """

    forwarded = True

    def __init__(self, message: Any, ref: ActorRef[Any], inbound: Inbound, number: int, pending: set[Told]) -> None:
        self.message, self.ref, self._inbound, self._number, self._pending = message, ref, inbound, number, pending
        pending.add(self)

    def admit(self) -> None:
        if self in self._pending:
            self._pending.remove(self)
            if not self._pending:
                self._inbound.open.pop(self._number, None)
                self._inbound.link.taken(self._number)

    def succeed(self, value: Any) -> None:
        self.finished = True
        self.admit()

    def fail(self, error: BaseException) -> None:
        self.admit()
        super().fail(error)


class Shared(Told):
    """A message for a member of a group. Its publisher hears when it is handled, and so knows the member's backlog."""

    def succeed(self, value: Any) -> None:
        super().succeed(value)
        self._inbound.link.send((Code.HANDLED, self._number, False))

    def fail(self, error: BaseException) -> None:
        refused = isinstance(error, ActorStopped) and self.task is None
        if refused:  # No handler has seen it, so the publisher can choose another member.
            super().succeed(None)
        else:
            super().fail(error)
        self._inbound.link.send((Code.HANDLED, self._number, refused))


class Inbound:
    def __init__(self, system: System, link: Link) -> None:
        self._system, self.link = system, link
        self.open: dict[int, Envelope] = {}

    def refuse(self, call: int, error: BaseException) -> None:
        fields = encode_error(error, self._system.node)
        self.link.send((Code.ERROR, call, *fields), sum(map(len, fields)))

    def _address(self, kind: str, key: str, pinned: bool) -> ActorRef[Any]:
        system = self._system
        if not kind:
            if (cell := system.spawned.get(key)) is None:
                raise ActorStopped(f"{key} has stopped.")
            return cell.ref
        if (host := system.hosts.get(kind)) is None:
            raise NotHosted(f'Node {system.node} does not host "{kind}".')
        if (cell := host.cells.get(key)) is not None and not system.pending:
            return cell.ref
        if cell is None and not pinned:
            self.link.send((Code.MOVED, kind, key))
        return ActorRef(system, host.cls, kind, key, system.node if pinned else None)

    def on_ask(self, call: int, kind: str, key: str, pinned: bool, name: str, body: bytes) -> None:
        try:
            ref = self._address(kind, key, pinned)
            message = decode(body, message_class(ref._cls.__behaviour__, name), self._system)
        except Exception as error:
            self.refuse(call, error)
            return
        self.open[call] = envelope = Asked(message, ref, self, call)
        ref._destination().post(envelope)

    def on_share(self, call: int, kind: str, key: str, pinned: bool, origin: bytes, name: str, body: bytes) -> None:
        self.on_tell(call, kind, key, pinned, name, body, Shared, origin)

    def on_tell(
        self,
        call: int,
        kind: str,
        key: str,
        pinned: bool,
        name: str,
        body: bytes,
        told: type[Told] = Told,
        origin: bytes = b"",
    ) -> None:
        try:
            ref = self._address(kind, key, pinned)
            behaviour = ref._cls.__behaviour__
            message = read_message(behaviour, name, body, self._system, or_plain=behaviour.takes_plain_data)
        except Exception as error:
            address: ActorRef[Any] = ActorRef(self._system, Actor, kind, key, None)
            told(body, address, self, call, set()).fail(error)
            return
        self.open[call] = envelope = told(message, ref, self, call, set())
        envelope.origin = origin
        if ref._destination().post(envelope):
            envelope.admit()

    def on_publish(self, call: int, topic: str, origin: bytes, name: str, body: bytes) -> None:
        bus = self._system.bus
        decoded: dict[type, Any] = {}
        pending: set[Told] = set()
        copies = []
        for subscription in bus.topics.audience(topic).subscribers:
            ref = subscription.ref
            try:
                if (cls := message_class(ref._cls.__behaviour__, name)) not in decoded:
                    decoded[cls] = decode(body, cls, self._system)
            except Exception as error:
                bus.dead_letter(body, ref, error)
                continue
            if subscription.when_full == "drop":
                offer(subscription, ref._destination(), Envelope(decoded[cls], ref))
            else:
                copies.append(copy := Told(decoded[cls], ref, self, call, pending))
                copy.origin = origin
        if not copies:
            self.link.taken(call)
        for envelope in copies:
            if envelope.ref._destination().post(envelope):
                envelope.admit()
            else:
                self.open[call] = envelope

    def on_stop(self, call: int, kind: str, key: str) -> None:
        ref: ActorRef[Any] = ActorRef(self._system, Actor, kind, key, self._system.node)
        self.open[call] = envelope = Asked(STOP, ref, self, call)
        cell = self._system.running(ref)
        if cell is None or cell.stop_at_once():
            envelope.succeed(None)
        else:
            cell.stop_later(envelope)

    def on_cancel(self, call: int) -> None:
        envelope = self.open.get(call)
        if not isinstance(envelope, Asked) or envelope.holder is None or envelope.cancelled:
            return
        if not envelope.holder.withdraw(envelope):
            del self.open[call]
            self.refuse(call, ActorStopped("The request was withdrawn."))

    def on_probe(self, call: int, token: str, path: list[str]) -> None:
        if (envelope := self.open.get(call)) is not None:
            self._system.chase(envelope, token, path)

    def close(self) -> None:
        """The askers are gone. Tells that have arrived are still handled."""
        for call in tuple(self.open):
            self.on_cancel(call)
        self.open.clear()
