"""Sends messages to one other node, and tracks them until it answers."""

from __future__ import annotations

import asyncio
from collections import deque
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from covey.runtime._error_data import decode_error
from covey.runtime._errors import NodeLost, WireError
from covey.runtime.actors._cell import STOP
from covey.runtime.actors._envelope import Envelope
from covey.runtime.actors._ref import ActorRef
from covey.runtime.actors._system import System
from covey.runtime.actors._topics import Copy, Share
from covey.runtime.cluster._codec import decode, encode, reply_type, type_name
from covey.runtime.cluster._link import Link
from covey.runtime.cluster._wire import MAX_NAME, Code

WINDOW = 2 << 20
MESSAGE_COST = 4 << 10
"""What a message counts for in its window beside its bytes, which also bounds the number on their way."""

_ASK, _TELL = int(Code.ASK), int(Code.TELL)


@dataclass(slots=True)
class SendWindow:
    """Tells to one actor or topic that are not yet in a mailbox. A full window holds up only its own senders."""

    load: int = 0
    sent: dict[int, int] = field(default_factory=dict)
    held: deque[tuple[Any, ...]] = field(default_factory=deque)


class Publication(Copy):
    """A message for all of another node's subscribers. The key of its `ref` is the topic."""

    body: bytes


class Outbound:
    """The destination of envelopes for one node."""

    def __init__(self, system: System, node: str, link: Link, routes: dict[ActorRef[Any], Outbound]) -> None:
        self._system, self._node, self._link = system, node, link
        self._routes = routes
        self._reason = ""
        self._ids = count(1)
        self._calls: dict[int, Envelope] = {}
        self._windows: dict[ActorRef[Any], SendWindow] = {}
        self._shares: dict[int, Share] = {}
        self._queries: dict[int, asyncio.Future[str]] = {}

    def post(self, envelope: Envelope) -> bool:
        if self._link.closed:
            self._lose(envelope)
            return True
        call, ref = next(self._ids), envelope.ref
        try:
            item, size = self._item(call, envelope)
        except WireError as error:
            envelope.unsendable = error
            envelope.fail(error)
            return True
        envelope.holder, envelope.call = self, call
        self._calls[call] = envelope
        if envelope.wants_reply:
            self._link.send(item, size, len(self._calls) == 1)
            return True
        if isinstance(envelope, Share):
            self._shares[call] = envelope
            envelope.member.unhandled += 1
        if (window := self._windows.get(ref)) is None:
            window = self._windows[ref] = SendWindow()
            # Until the window is empty, later mail must come this way too, or it could overtake.
            self._routes[ref] = self
        if window.held or window.load >= WINDOW:
            window.held.append(item)
            return False
        self._enter(window, item)
        return not envelope.forwarded

    def _item(self, call: int, envelope: Envelope) -> tuple[tuple[Any, ...], int]:
        message, ref = envelope.message, envelope.ref
        if len(ref.kind) + len(ref.key) > MAX_NAME:
            raise WireError(f"An actor's kind and key may have {MAX_NAME} characters in all, in a cluster.")
        if message is STOP:
            return (Code.STOP, call, ref.kind, ref.key), 0
        cls: type = type(message)
        if isinstance(envelope, Publication):
            return (Code.PUBLISH, call, ref.key, envelope.origin, type_name(cls), envelope.body), len(envelope.body)
        body = encode(message, cls)
        if isinstance(envelope, Share):
            address = ref.kind, ref.key, ref.node is not None
            return (Code.SHARE, call, *address, envelope.origin, type_name(cls), body), len(body)
        code = _ASK if envelope.wants_reply else _TELL
        return (code, call, ref.kind, ref.key, ref.node is not None, type_name(cls), body), len(body)

    def _enter(self, window: SendWindow, item: tuple[Any, ...]) -> None:
        window.sent[item[1]] = cost = len(item[-1]) + MESSAGE_COST
        window.load += cost
        self._link.send(item, len(item[-1]))

    def withdraw(self, envelope: Envelope) -> bool:
        if envelope.finished or envelope.cancelled:
            return False
        if not envelope.wants_reply:
            window = self._windows[envelope.ref]
            if envelope.call in window.sent:
                return False
            window.held = deque(item for item in window.held if item[1] != envelope.call)
            self.on_handled(envelope.call)
        else:
            self._link.send((Code.CANCEL, envelope.call))
            handler = envelope.ref._cls.__behaviour__.find(type(envelope.message))
            if handler is not None and handler.cancellable:
                envelope.cancelled = True
                return True
        del self._calls[envelope.call]
        envelope.cancelled = envelope.finished = True
        return False

    def probe(self, envelope: Envelope, token: str, path: list[str]) -> None:
        """Have the other node carry on looking for a deadlock. A held tell waits for the oldest one in its window."""
        call = envelope.call if envelope.wants_reply else next(iter(self._windows[envelope.ref].sent))
        self._link.send((Code.PROBE, call, token, path))

    async def query(self, code: Code, *fields: str) -> str:
        """The other node's answer, or "" if the node is lost."""
        if self._link.closed:
            return ""
        call = next(self._ids)
        answer: asyncio.Future[str] = self._system.loop.create_future()
        self._queries[call] = answer
        self._link.send((code, call, *fields))
        try:
            return await answer
        finally:
            del self._queries[call]

    def on_answer(self, call: int, text: str) -> None:
        if (answer := self._queries.get(call)) is not None and not answer.done():
            answer.set_result(text)

    def _request(self, call: int) -> Envelope | None:
        envelope = self._calls.get(call)
        return self._calls.pop(call) if envelope is not None and envelope.wants_reply else None

    def on_reply(self, call: int, name: str, body: bytes) -> None:
        if (envelope := self._request(call)) is None:
            return
        try:
            message: type = type(envelope.message)
            value = decode(body, reply_type(envelope.ref._cls.__behaviour__, message, name), self._system)
        except Exception as error:
            envelope.fail(error)
        else:
            envelope.succeed(value)

    def on_error(self, call: int, *fields: str) -> None:
        if (envelope := self._request(call)) is not None:
            envelope.fail(decode_error(*fields))

    def on_taken(self, calls: list[int]) -> None:
        for call in calls:
            envelope = self._calls.get(call)
            if envelope is None or (window := self._windows.get(envelope.ref)) is None or call not in window.sent:
                continue
            del self._calls[call]
            window.load -= window.sent.pop(call)
            envelope.succeed(None)
            while window.held and window.load < WINDOW:
                self._enter(window, item := window.held.popleft())
                if not (admitted := self._calls[item[1]]).forwarded:
                    admitted.admit()
            if not window.sent:
                del self._windows[envelope.ref]
                self._routes.pop(envelope.ref, None)

    def on_handled(self, call: int, refused: bool = False) -> None:
        if (share := self._shares.pop(call, None)) is not None:
            share.member.unhandled -= 1
            if refused:
                self._system.bus.share_again(share)

    def close(self, reason: str) -> None:
        for call in tuple(self._shares):
            self.on_handled(call)
        for ref in self._windows:
            self._routes.pop(ref, None)
        calls, self._calls, self._windows = self._calls, {}, {}
        for call in self._queries:
            self.on_answer(call, "")
        self._reason = reason
        for envelope in calls.values():
            self._lose(envelope)

    def _lose(self, envelope: Envelope) -> None:
        sent = f"{type(envelope.message).__name__} for {envelope.ref}"
        text = f"Node {self._node} ({self._link.address}) {self._reason}, with {sent} unanswered."
        envelope.fail(NodeLost(text, node=self._node))
