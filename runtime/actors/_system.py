"""All the actors of one open runtime."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from itertools import chain
from typing import TYPE_CHECKING, Any, TypeVar

from covey.runtime._errors import ActorStopped, DefinitionError, NodeLost, NotHosted, did_you_mean
from covey.runtime.actors._actor import Actor
from covey.runtime.actors._bus import Bus
from covey.runtime.actors._cell import START, STOP, Cell
from covey.runtime.actors._deadlock import deadlock, follow
from covey.runtime.actors._dispatcher import Dispatcher
from covey.runtime.actors._envelope import Destination, Envelope
from covey.runtime.actors._hosting import Host, PendingMail, Refusal
from covey.runtime.actors._ref import ActorRef
from covey.runtime.actors._supervision import Restart

if TYPE_CHECKING:
    from covey.runtime._runtime import Runtime
    from covey.runtime.cluster._cluster import Cluster

A = TypeVar("A", bound=Actor)
T = TypeVar("T")

MAX_CYCLE = 64
"""The most actors in a deadlock that is followed across nodes."""


class System:
    def __init__(self, runtime: Runtime, host_wait: float) -> None:
        self.runtime, self.node, self.host_wait = runtime, runtime.node, host_wait
        self.loop = asyncio.get_running_loop()
        self.bus, self.dispatcher = Bus(self), Dispatcher(self.loop)
        self.spawned: dict[str, Cell] = {}
        self.hosts: dict[str, Host] = {}
        self.pending: dict[ActorRef[Any], PendingMail] = {}
        self.cluster: Cluster | None = None
        self.changed = asyncio.Event()
        self.draining = self.closing = self.closed = False
        self._count = 0

    async def spawn(
        self, factory: Callable[[], A], name: str | None, restart: Restart | None, parent: Cell | None
    ) -> ActorRef[A]:
        if self.closed:
            raise ActorStopped("The runtime is closing, and starts no more actors.")
        if not callable(factory):
            raise DefinitionError(f"spawn takes an Actor class or a function that makes an actor, not {factory!r}.")
        if name in self.spawned:
            raise DefinitionError(f'An actor named "{name}" is already running. Stop it, or choose another name.')
        actor = factory()
        while name is None or name in self.spawned:
            self._count += 1
            name = f"{type(actor).__name__}#{self._count}"
        ref: ActorRef[A] = ActorRef(self, type(actor), "", name, self.node)
        cell = ref._cell = Cell(ref, factory, Actor.__behaviour__, None)
        cell.adopt(actor)
        self.spawned[name] = cell
        if restart is not None:
            cell.own().restart = restart
        if parent is not None:
            cell.own().parent = parent
            parent.own().children[cell] = None
        if cell.behaviour.starts:
            try:
                await ref.ask(START)
            except asyncio.CancelledError:
                cell.stop_later(Envelope(STOP, ref))
                raise
        return ref

    def host(
        self,
        cls: type[Actor],
        *,
        kind: str | None = None,
        factory: Callable[[], Actor] | None = None,
        idle: float | None = 300.0,
    ) -> str:
        kind = kind or cls.__name__
        if idle is not None and not idle > 0:
            raise DefinitionError(f"idle must be a positive number of seconds, or None for never, not {idle!r}.")
        cls.__behaviour__.check()
        if (host := self.hosts.get(kind)) is None:
            self.hosts[kind] = Host(self, cls, kind, factory or cls, idle)
        elif host.cls is cls:
            host.factory, host.idle = factory or cls, idle
        else:
            raise DefinitionError(f'This node already hosts another class as "{kind}". Give one its own kind=.')
        self.notify()
        return kind

    def notify(self) -> None:
        """Wake whoever waits for a kind or a node to appear."""
        self.changed.set()
        self.changed = asyncio.Event()

    def running(self, ref: ActorRef[Any]) -> Cell | None:
        """The actor at this address, if it is alive on this node."""
        if ref.node is not None and ref.node != self.node:
            return None
        if not ref.kind:
            return ref._cell or self.spawned.get(ref.key)
        host = self.hosts.get(ref.kind)
        return None if host is None else host.cells.get(ref.key)

    def find(self, ref: ActorRef[Any]) -> Destination:
        cluster = self.cluster
        if self.pending and ref in self.pending:
            return self.pending[ref]
        if cluster is not None and cluster.routes and ref in cluster.routes:
            return cluster.routes[ref]
        if (cell := self.running(ref)) is not None:
            ref._cell = cell
            return cell
        if self.closed:
            return Refusal(ActorStopped(f"{ref} cannot be reached, because the runtime has closed."))
        if not ref.kind and ref.node == self.node:
            return Refusal(ActorStopped(f"{ref} has stopped."))
        if cluster is not None:
            return cluster.placement.route(ref)
        if ref.node is not None and ref.node != self.node:
            return Refusal(NodeLost(f"{ref} is on node {ref.node}, and this one is in no cluster.", node=ref.node))
        if ref.kind in self.hosts:
            return self.hosts[ref.kind].cell(ref.key)
        return PendingMail(self, ref, lambda: self._await_host(ref))

    async def _await_host(self, ref: ActorRef[Any]) -> Destination:
        return (await self.wait_for_host(ref.kind, lambda: self.hosts.get(ref.kind))).cell(ref.key)

    async def wait_for_host(self, kind: str, find: Callable[[], T | None]) -> T:
        """Wait until `find` returns a true value. Raises `NotHosted` after `host_wait`."""
        try:
            async with asyncio.timeout(self.host_wait):
                while not (found := find()):
                    await self.changed.wait()
        except TimeoutError:
            raise self.not_hosted(kind) from None
        return found

    def not_hosted(self, kind: str) -> NotHosted:
        hosted = {other for node in self.runtime.nodes() for other in node.hosts}
        return NotHosted(
            f'No node hosts "{kind}", after waiting {self.host_wait:g} s for one. Call `await runtime.host(...)` '
            f"on a node, or start `covey worker`.{did_you_mean(kind, hosted - {kind})}"
        )

    def elsewhere(self, ref: ActorRef[Any]) -> list[Destination]:
        """The other nodes on which this actor may be running."""
        peers = () if self.cluster is None else self.cluster.peers.values()
        return [peer.outbound for peer in peers if (peer.node == ref.node if ref.node else ref.kind in peer.kinds)]

    def trace(self, sent: Envelope) -> None:
        """Interrupt the sender of `sent` if it waits, through others, for itself."""
        self._count += 1
        sent.probe = f"{self.node}:{self._count}"
        self.chase(sent, sent.probe, [])

    def chase(self, start: Envelope, token: str, path: list[str]) -> None:
        """Look for the envelope marked `token` among those that `start` waits for, here and on other nodes."""
        for envelope, onward in chain([(start, path)], follow(start, path)):
            if envelope.probe == token and onward:
                envelope.interrupt(deadlock(onward))
                return
            if self.cluster is not None and not envelope.finished and len(onward) < MAX_CYCLE:
                self.cluster.probe(envelope, token, onward)

    def forget(self, cell: Cell) -> None:
        cells = self.spawned if cell.host is None else cell.host.cells
        if cells.get(cell.ref.key) is cell:
            del cells[cell.ref.key]
            if cell.host is None:
                for subscription in tuple(self.bus.topics.by_actor.get(cell.ref, ())):
                    subscription.cancel()

    def leave_groups(self, ref: ActorRef[Any]) -> None:
        """Unsubscribe a stopping actor from its groups."""
        for subscription in tuple(self.bus.topics.by_actor.get(ref, ())):
            if subscription.group is not None:
                subscription.cancel()

    def _cells(self) -> list[Cell]:
        """Every actor, the newest spawned first."""
        return [*reversed(self.spawned.values()), *(c for host in self.hosts.values() for c in host.cells.values())]

    async def close(self, grace: float) -> None:
        """Let the mail be handled, then run the stop hooks. Each gets `grace` seconds before it is cancelled."""
        self.closing = True
        try:
            if not await self.dispatcher.wait(grace):
                await self._interrupt()
            self.closed = True
            for cell in self._cells():
                if not (cell.extras and cell.extras.parent) and not cell.stop_at_once():
                    cell.stop_later(Envelope(STOP, cell.ref))
            await self.dispatcher.wait(max(grace, 1.0))
        finally:
            self.closed = True
            for host in self.hosts.values():
                host.close()
            for cell in self._cells():
                cell.close(f"The runtime closed before {cell.ref} could answer.")
            await self.dispatcher.cancel()

    async def _interrupt(self) -> None:
        self.closed = True
        for cell in self._cells():
            cell.closed = True
            for envelope in cell.take_mail():
                envelope.fail(ActorStopped(f"The runtime closed before {cell.ref} could answer."))
        await self.dispatcher.cancel()
