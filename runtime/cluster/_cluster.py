"""This node's part in a cluster: what it tells the others, and what it does with what they send."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from covey.runtime._patterns import matches
from covey.runtime._store import Store
from covey.runtime._transport import Transport
from covey.runtime.actors._actor import Actor
from covey.runtime.actors._envelope import Envelope
from covey.runtime.actors._ref import ActorRef
from covey.runtime.actors._system import System
from covey.runtime.actors._topics import MAX_REMEMBERED, DeadLetter, GroupMember, Subscription
from covey.runtime.cluster._codec import encode
from covey.runtime.cluster._inbound import Inbound
from covey.runtime.cluster._link import Link
from covey.runtime.cluster._membership import Membership
from covey.runtime.cluster._outbound import Outbound, Publication
from covey.runtime.cluster._placement import Placement
from covey.runtime.cluster._wire import Code

JOIN_WAIT = 1.0
"""The most seconds that opening waits for the nodes it knows of. Those that come later are met then."""
ROLL_CALL = 0.1
"""How long opening waits for answers to a greeting sent to everyone."""
CONFIRM_WAIT = 1.0


@dataclass(eq=False)
class Peer:
    """Another node, and what it has told this one. It is `introduced` once it has said what it hosts."""

    node: str
    link: Link
    outbound: Outbound
    inbound: Inbound
    kinds: frozenset[str] = frozenset()
    draining: bool = False
    patterns: set[str] = field(default_factory=set)
    members: dict[object, Subscription] = field(default_factory=dict)
    introduced: bool = False
    actions: dict[int, Callable[..., None]] = field(default_factory=dict)


class Cluster:
    def __init__(self, system: System, transport: Transport, seeds: tuple[str, ...], timeout: float) -> None:
        self._system, self.transport = system, transport
        self.peers: dict[str, Peer] = {}
        self.gone: dict[str, str] = {}
        """Why each node that was once a peer no longer is."""
        self.routes: dict[ActorRef[Any], Outbound] = {}
        """Actors and topics with tells on their way, which later mail must follow."""
        self.draining = False
        self.membership = Membership(system.node, transport, seeds, timeout, self)
        self.placement = Placement(system, self)
        self._audiences: dict[str, list[Peer]] = {}
        system.bus.topics.on_change = self._subscription_changed

    async def open(self, store: Store) -> None:
        system, membership = self._system, self.membership
        await membership.open()
        if self.transport.everyone is not None:
            await asyncio.sleep(ROLL_CALL)
        elif store.shared:
            await membership.register(store.records)
            system.runtime.start_task(membership.stay_registered(store.records))
        with suppress(TimeoutError):
            async with asyncio.timeout(JOIN_WAIT):
                while not self._settled():
                    await system.changed.wait()

    def _settled(self) -> bool:
        introduced = sum(peer.introduced for peer in self.peers.values())
        if self.membership.rumours or introduced < len(self.membership.links):
            return False
        return introduced > 0 or not self.membership.seeds

    async def confirm(self, seconds: float = CONFIRM_WAIT) -> None:
        """Wait until every responsive node has read all that was sent to it."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.gather(*(peer.outbound.query(Code.PING) for peer in self.peers.values()))

    def announce_kinds(self) -> None:
        for peer in self.peers.values():
            peer.link.send((Code.HOSTS, list(self._system.hosts), self.draining))

    def drain(self) -> None:
        self.draining = True
        self.announce_kinds()

    def is_draining(self, node: str) -> bool:
        return self.peers[node].draining if node in self.peers else self.draining

    def _subscription_changed(self, subscription: Subscription, added: bool) -> None:
        for peer in self.peers.values():
            self._announce(peer, subscription, added)

    def _announce(self, peer: Peer, subscription: Subscription, added: bool) -> None:
        """Tell a node of each member of a group, but of plain subscribers only which patterns have any."""
        pattern, ref = subscription.pattern, subscription.ref
        if isinstance(subscription, GroupMember):
            if subscription.announced:
                address, mailbox = (ref.kind, ref.key, ref.node or ""), subscription.mailbox if added else 0
                peer.link.send((Code.MEMBER, pattern, subscription.group, *address, mailbox, *subscription.hears_as))
        elif added:
            peer.link.send((Code.TOPICS, [pattern], []))
        elif all(other.group for other in self._system.bus.topics.by_pattern.get(pattern, {}).values()):
            peer.link.send((Code.TOPICS, [], [pattern]))

    def audience(self, topic: str) -> list[Peer]:
        """The other nodes that have plain subscribers to a topic."""
        if (audience := self._audiences.get(topic)) is None:
            if len(self._audiences) >= MAX_REMEMBERED:
                self._audiences.clear()
            audience = self._audiences[topic] = [
                peer
                for peer in self.peers.values()
                if topic != DeadLetter.topic and any(matches(pattern, topic) for pattern in peer.patterns)
            ]
        return audience

    def publish(self, topic: str, message: object, origin: bytes) -> list[Envelope]:
        """Send to the nodes that subscribe, and return the envelopes that the publisher has to wait for."""
        if not (audience := self.audience(topic)):
            return []
        body, blocked = encode(message, type(message)), list[Envelope]()
        for peer in audience:
            envelope = Publication(message, ActorRef(self._system, Actor, "<topic>", topic, peer.node))
            envelope.body, envelope.origin = body, origin
            if not peer.outbound.post(envelope):
                blocked.append(envelope)
        return blocked

    def probe(self, envelope: Envelope, token: str, path: list[str]) -> None:
        if isinstance(envelope.holder, Outbound):
            envelope.holder.probe(envelope, token, path)

    def joined(self, node: str, link: Link) -> None:
        system = self._system
        outbound, inbound = Outbound(system, node, link, self.routes), Inbound(system, link)
        others = [other.link.address for other in self.peers.values()]
        peer = self.peers[node] = Peer(node, link, outbound, inbound)
        peer.actions = {
            Code.ASK: inbound.on_ask,
            Code.TELL: inbound.on_tell,
            Code.SHARE: inbound.on_share,
            Code.PUBLISH: inbound.on_publish,
            Code.STOP: inbound.on_stop,
            Code.CANCEL: inbound.on_cancel,
            Code.PROBE: inbound.on_probe,
            Code.REPLY: outbound.on_reply,
            Code.ERROR: outbound.on_error,
            Code.TAKEN: outbound.on_taken,
            Code.HANDLED: outbound.on_handled,
            Code.ANSWER: outbound.on_answer,
            Code.HOSTS: partial(self._on_hosts, peer),
            Code.TOPICS: partial(self._on_topics, peer),
            Code.MEMBER: partial(self._on_member, peer),
            Code.NODES: self.membership.hear_of,
            Code.PING: lambda call: link.send((Code.ANSWER, call, "")),
            Code.WHERE: partial(self._on_where, peer),
            Code.PLACE: partial(self._on_place, peer),
            Code.MOVED: self._on_moved,
        }
        self.gone.pop(node, None)
        link.send((Code.NODES, others))
        for subscriptions in system.bus.topics.by_actor.values():
            for subscription in subscriptions:
                self._announce(peer, subscription, True)
        link.send((Code.HOSTS, list(system.hosts), self.draining))

    def received(self, node: str, items: list[list[Any]]) -> None:
        peer = self.peers[node]
        for code, *fields in items:
            try:
                peer.actions[code](*fields)
            except Exception as error:  # One bad item must not take the rest of its batch with it.
                self.membership.refuse(error)

    def left(self, node: str, reason: str) -> None:
        peer = self.peers.pop(node)
        self.gone[node] = reason
        if len(self.gone) > MAX_REMEMBERED:
            del self.gone[next(iter(self.gone))]
        self._audiences.clear()
        for member in peer.members.values():
            member.cancel()
        peer.outbound.close(reason)
        peer.inbound.close()
        self._system.notify()

    def _on_hosts(self, peer: Peer, kinds: list[str], draining: bool) -> None:
        peer.kinds, peer.draining, peer.introduced = frozenset(kinds), draining, True
        self._system.notify()

    def _on_topics(self, peer: Peer, added: list[str], removed: list[str]) -> None:
        peer.patterns.update(added)
        peer.patterns.difference_update(removed)
        self._audiences.clear()

    def _on_member(
        self,
        peer: Peer,
        pattern: str,
        group: str,
        kind: str,
        key: str,
        pinned: str,
        mailbox: int,
        scope: str,
        address: str,
    ) -> None:
        system, topics = self._system, self._system.bus.topics
        ref: ActorRef[Any] = ActorRef(system, Actor, kind, key, pinned or None)
        if mailbox:
            member = GroupMember(
                pattern, ref, "wait", topics, group=group, node=peer.node, mailbox=mailbox, announced=False
            )
            member.hears_as = scope, address
            peer.members[pattern, group, ref] = topics.add(member)
            system.notify()
        elif (known := peer.members.pop((pattern, group, ref), None)) is not None:
            known.cancel()

    def _on_where(self, peer: Peer, call: int, kind: str, key: str) -> None:
        host = self._system.hosts.get(kind)
        peer.link.send((Code.ANSWER, call, self._system.node if host is not None and key in host.cells else ""))

    def _on_place(self, peer: Peer, call: int, kind: str, key: str) -> None:
        async def answer() -> None:
            peer.link.send((Code.ANSWER, call, await self.placement.locate(kind, key)))

        self._system.runtime.start_task(answer())

    def _on_moved(self, kind: str, key: str) -> None:
        self.placement.known.pop((kind, key), None)

    async def close(self, grace: float) -> None:
        try:
            await self.confirm(min(grace, CONFIRM_WAIT))
        finally:
            await self.membership.close()
