"""The topic bus: who gets a message that is published, on this node and on others."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import partial
from hashlib import blake2b
from itertools import count
from typing import TYPE_CHECKING, Any

from covey.runtime._errors import ActorStopped
from covey.runtime._log import get_logger
from covey.runtime._message_store import may_hear
from covey.runtime.actors._actor import Actor
from covey.runtime.actors._cell import Cell, Lifecycle
from covey.runtime.actors._envelope import Destination, Envelope
from covey.runtime.actors._hosting import PendingMail
from covey.runtime.actors._origin import Origin
from covey.runtime.actors._ref import ActorRef, wait_for_room
from covey.runtime.actors._topics import Copy, DeadLetter, GroupMember, Share, Subscription, Topics

if TYPE_CHECKING:
    from covey.runtime.actors._system import System

log = get_logger("actors")

_SLACK = 1.25
"""A member may have this many times the backlog of its group's least busy one, and still be chosen."""


class Bus:
    def __init__(self, system: System) -> None:
        self._system = system
        self.topics = Topics()
        self.dead_letters = 0
        self._choices = count(1)

    async def publish(self, topic: str, message: object, origin: bytes = b"") -> None:
        """Send to every plain subscriber and to one member of each group, and wait while a mailbox is full."""
        subscribers, groups = self.topics.audience(topic)
        cluster = self._system.cluster
        blocked = [] if cluster is None else cluster.publish(topic, message, origin)
        for subscription in subscribers:
            ref = subscription.ref
            destination, envelope = ref._destination(), Copy(message, ref)
            if origin:
                envelope.origin = origin
            if subscription.when_full == "drop":
                offer(subscription, destination, envelope)
            elif not destination.post(envelope):
                blocked.append(envelope)
        for group in groups.values():
            if not (members := _hearing(group, origin) if origin else group):
                continue
            share = Share(message, topic, self._choose(members), origin)
            if not share.ref._destination().post(share):
                blocked.append(share)
            elif share.unsendable is not None:
                raise share.unsendable
        if len(blocked) == 1:
            await wait_for_room(blocked[0])
        elif blocked:
            await asyncio.gather(*map(wait_for_room, blocked))

    async def request(self, topic: str, group: str, message: object, cls: type[Actor], key: str = "") -> Any:
        """Ask one member of a group, which is an actor of class `cls`, and return its reply. Nobody else hears it.

        Requests with the same `key` go to the same member, for as long as it is not busier than the others.
        """
        if not (members := self._members(topic, group)):
            members = await self._system.wait_for_host(group, partial(self._members, topic, group))
        member = members[0] if len(members) == 1 else self._choose(members, key)
        ref = member.ref
        if ref._cls is not cls:  # Another node announces only the address. The class says how to read the reply.
            ref = ActorRef(self._system, cls, ref.kind, ref.key, ref.node)
        member.unhandled += 1
        try:
            return await ref.ask(message)
        finally:
            member.unhandled -= 1

    def _members(self, topic: str, group: str) -> Sequence[GroupMember]:
        return self.topics.audience(topic).groups.get(group, ())

    def share_again(self, refused: Share) -> None:
        """Give another member the message of one that stopped before it began on it."""
        members = _hearing(self._members(refused.topic, refused.member.group or ""), refused.origin)
        if others := [member for member in members if member.ref != refused.ref]:
            share = Share(refused.message, refused.topic, self._choose(others), refused.origin)
            share.ref._destination().post(share)
        else:
            self.dead_letter(refused.message, refused.ref, ActorStopped(f"{refused.ref} has stopped."))

    def has_audience(self, topic: str, origin: bytes = b"") -> bool:
        """Whether `publish` would send to anybody, on any node."""
        (subscribers, groups), cluster = self.topics.audience(topic), self._system.cluster
        if subscribers or (groups and any(_hearing(group, origin) if origin else group for group in groups.values())):
            return True
        return cluster is not None and bool(cluster.audience(topic))

    def _choose(self, members: Sequence[GroupMember], key: str = "") -> GroupMember:
        """One of the least busy members, by `key` or else in rotation. A full or draining one is the last resort."""
        standing = {member: self._standing(member) for member in members}
        unfit, least = min(standing.values())
        free = [member for member in members if standing[member] <= (unfit, least * _SLACK)]
        if key:
            return max(free, key=lambda member: blake2b(ascii((key, member.node, member.ref.key)).encode()).digest())
        chosen = min(free, key=lambda member: member.last_chosen)
        chosen.last_chosen = next(self._choices)
        return chosen

    def _standing(self, member: GroupMember) -> tuple[int, int]:
        """How many reasons there are to avoid a member, and its backlog as far as this node can see."""
        cell, cluster = self._system.running(member.ref), self._system.cluster
        backlog = member.unhandled if cell is None else cell.backlog
        return (backlog > member.mailbox) + (cluster is not None and cluster.is_draining(member.node)), backlog

    def dead_letter(self, message: object, recipient: object, error: BaseException) -> None:
        self.dead_letters += 1
        log.warning("dead letter", message=type(message).__name__, recipient=str(recipient), exc_info=error)
        if isinstance(message, DeadLetter | Lifecycle):
            return
        letter = DeadLetter(message, str(recipient), error)
        subscribers, groups = self.topics.audience(DeadLetter.topic)
        for subscription in (*subscribers, *map(self._choose, groups.values())):
            ref = subscription.ref
            if ref._cls.__behaviour__.find(DeadLetter) is not None:
                offer(subscription, ref._destination(), Envelope(letter, ref))


def _hearing(members: Sequence[GroupMember], encoded_origin: bytes) -> list[GroupMember]:
    origin = Origin.decode(encoded_origin)
    return [member for member in members if may_hear(*member.hears_as, origin.scope, origin.sender)]


def offer(subscription: Subscription, destination: Destination, envelope: Envelope) -> None:
    """Post if there is room, and otherwise count a drop."""
    if isinstance(destination, Cell) and len(destination.mailbox or ()) >= destination.behaviour.mailbox:
        subscription.dropped += 1
    elif not destination.post(envelope) and not (isinstance(destination, PendingMail) and destination.has_room()):
        destination.withdraw(envelope)
        subscription.dropped += 1
