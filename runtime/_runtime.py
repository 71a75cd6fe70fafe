"""The runtime: one node, with its actors, its store and its tasks."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack
from contextvars import copy_context
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar, cast, overload

import anyio

from covey.runtime._addressable import Addressable, Hostable, Subscriber
from covey.runtime._errors import CoveyError, DefinitionError
from covey.runtime._labels import checked_labels
from covey.runtime._log import get_logger
from covey.runtime._names import LONGEST_ID
from covey.runtime._plugins import find_plugin
from covey.runtime._publisher import Publisher
from covey.runtime._store import Store
from covey.runtime._transport import Transport, TransportOptions
from covey.runtime.actors._actor import Actor
from covey.runtime.actors._envelope import detached
from covey.runtime.actors._origin import Origin
from covey.runtime.actors._ref import ActorRef
from covey.runtime.actors._supervision import Restart
from covey.runtime.actors._system import System
from covey.runtime.actors._topics import Subscription
from covey.runtime.durable._alarm import Alarm

log = get_logger("runtime")

A = TypeVar("A", bound=Actor)
T = TypeVar("T")
R = TypeVar("R")

ALONE = "inproc://"


@dataclass(frozen=True, slots=True)
class Node:
    """A runtime in the cluster, as `Runtime.nodes` lists it.

    `id` is its `Runtime.node`, `hosts` has the kinds of actor that it hosts, and it is `draining` once it takes no new
    ones.
    """

    id: str
    address: str
    hosts: tuple[str, ...]
    draining: bool


class Runtime:
    """One node, on which actors and runs live. Open it once with `async with`, and use it from that event loop.

    `store` is a URL: `memory://`, `sqlite:///FILE` or `postgresql://...`. `transport` is this node's own address or its
    broker's, `peers` are ZeroMQ addresses of nodes to join, and `secret` is the cluster's key. `advertise` is the
    address that others should use, if it is not the one bound, and `insecure` allows binding beyond loopback with no
    secret. The attribute `node` is this node's random id.

    In seconds: on leaving, work in progress gets `grace` to finish. A message for a kind that no node hosts waits
    `host_wait` for one. A node that is silent for `node_timeout` is taken for dead, and what it owned in the store is
    free after `lease`.
    """

    def __init__(
        self,
        transport: str = ALONE,
        store: str | Store = "memory://",
        peers: Sequence[str] = (),
        secret: str | None = None,
        *,
        advertise: str | None = None,
        insecure: bool = False,
        grace: float = 5.0,
        host_wait: float = 3.0,
        node_timeout: float = 5.0,
        lease: float = 10.0,
    ) -> None:
        if not (grace >= 0 and host_wait >= 0 and node_timeout > 0 and lease > 0):
            raise DefinitionError("grace and host_wait must be 0 or more seconds, and node_timeout and lease above 0.")
        self.node: str = os.urandom(6).hex()
        self.lease = lease
        self._peers = (peers,) if isinstance(peers, str) else tuple(peers)
        self._transport: Transport | None = None
        if transport != ALONE or peers:
            options = TransportOptions(
                node=self.node, peers=self._peers, secret=secret, advertise=advertise, insecure=insecure
            )
            self._transport = find_plugin("transport", transport)(transport, options)
        self._store: Store = find_plugin("store", store)(store) if isinstance(store, str) else store
        self._grace, self._host_wait, self._node_timeout = grace, host_wait, node_timeout
        self._system: System | None = None
        self._used = False
        self._services: dict[Callable[[Runtime], Any], Any] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def __aenter__(self) -> Self:
        """Open the store and join the cluster. Leaving the block stops this node's runs and actors."""
        if self._used:
            raise CoveyError("A Runtime can be opened only once. Make a new one.")
        self._used = True
        await self._store.open()
        self._system = system = System(self, self._host_wait)
        self._publisher = Publisher(self._store, system.bus, self.start_task)
        try:
            await self._publisher.open()
            if self._transport is not None:
                from covey.runtime.cluster._cluster import Cluster

                system.cluster = Cluster(system, self._transport, self._peers, self._node_timeout)
                await system.cluster.open(self._store)
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        system = self._open()
        with anyio.CancelScope(shield=True):
            # Last in, first out, and each runs even if one before it is interrupted.
            async with AsyncExitStack() as steps:
                steps.push_async_callback(self._store.close)
                steps.callback(setattr, self, "_system", None)
                if system.cluster is not None:
                    steps.push_async_callback(self._cancel_tasks)
                    steps.push_async_callback(system.cluster.close, self._grace)
                    system.cluster.drain()
                steps.push_async_callback(self._cancel_tasks)
                steps.push_async_callback(system.close, self._grace)
                await self._close_services()

    @property
    def address(self) -> str:
        """Where other nodes reach this one, with the real port if it was opened on port 0."""
        self._open()
        return ALONE if self._transport is None else self._transport.address

    @property
    def dropped_frames(self) -> int:
        """How many malformed, oversized, unsigned or wrong-version frames this node has ignored."""
        cluster = self._open().cluster
        return 0 if cluster is None else cluster.membership.dropped

    def nodes(self) -> list[Node]:
        """This node, then the others that it is in touch with."""
        system = self._open()
        cluster = system.cluster
        own = Node(self.node, self.address, tuple(sorted(system.hosts)), cluster is not None and cluster.draining)
        peers = () if cluster is None else (peer for peer in cluster.peers.values() if peer.introduced)
        return [own, *(Node(p.node, p.link.address, tuple(sorted(p.kinds)), p.draining) for p in peers)]

    @property
    def store(self) -> Store:
        self._open()
        return self._store

    @property
    def system(self) -> System:
        """The actors and the bus of this node, for Covey's own use."""
        return self._open()

    @property
    def dead_letters(self) -> int:
        """How many messages this node has failed to deliver. Subscribe to `DeadLetter.topic` to see them."""
        return self._open().bus.dead_letters

    async def spawn(
        self, factory: Callable[[], A], *, name: str | None = None, restart: Restart | None = None
    ) -> ActorRef[A]:
        """Start the actor that `factory` makes, on this node, and return its address.

        `name` must be unique on the node. `restart` replaces the class's own policy, and calls `factory` again.
        """
        return await self._open().spawn(factory, name, restart, None)

    async def host(self, what: type[Actor] | Hostable, **options: Any) -> None:
        """Let this node run an Actor class, an agent or a team.

        An Actor class takes `kind` (its name in the cluster, by default the class's), `factory`, and `idle` (seconds
        without a message before one is put away: 300 by default, None for never). An agent or a team takes the `deps`
        and `models` for the runs that this node takes up, `triggers` that start runs, and `concurrency` (the most of
        its runs that this node works on at once).
        """
        system = self._open()
        if isinstance(what, type) and issubclass(what, Actor):
            kind = system.host(what, **options)
            if Alarm in what.__behaviour__.declared:
                from covey.runtime.durable._scheduler import Scheduler

                self.service(Scheduler).serve(kind, what)
            if system.cluster is not None:
                system.cluster.announce_kinds()
                await system.cluster.confirm()
        elif hasattr(what, "__host__") and not isinstance(what, type):
            await what.__host__(self, **options)
        else:
            raise DefinitionError(f"host takes an Actor class, an agent or a team, not {what!r}.")

    @overload
    def ref(self, cls: type[A], key: str, *, kind: str | None = None, node: str | None = None) -> ActorRef[A]: ...
    @overload
    def ref(self, cls: Addressable[R], key: str, **options: Any) -> R: ...
    def ref(self, cls: Any, key: str, *, kind: str | None = None, node: str | None = None, **options: Any) -> Any:
        """The address of the hosted actor of class `cls` with this `key`, which its first message starts.

        `kind` is the name that the class is hosted under, and `node` pins the address to one node. For an agent or a
        team the address is an `AgentRef`, which describes the other `options`.
        """
        system = self._open()
        if hasattr(cls, "__ref__") and not isinstance(cls, type):
            if kind is not None or node is not None:
                raise DefinitionError("An agent's messages go to whichever node hosts it. It takes no kind or node.")
            return cls.__ref__(self, key, **options)
        if not (isinstance(cls, type) and issubclass(cls, Actor) and isinstance(key, str)):
            raise DefinitionError(
                f"ref takes an Actor class, an agent or a team, and a key that is text, not {cls!r} and {key!r}."
            )
        if options:
            raise TypeError(f'The ref of an Actor class has no option "{min(options)}".')
        return ActorRef(system, cls, kind or cls.__name__, key, node)

    async def subscribe(
        self,
        pattern: str,
        ref: ActorRef[Any] | Subscriber,
        *,
        when_full: Literal["wait", "drop"] = "wait",
        group: str | None = None,
        durable: bool = False,
        attempts: int | None = None,
        backlog: int | None = None,
    ) -> Subscription:
        """Send `ref` what is published to matching topics. `*` is one segment, and `>` is all the rest.

        When its mailbox is full, publishers wait, or the message is dropped and counted. Subscribers with the
        same `group`, on any node, share the messages: each goes to one of them, preferably one with little to do.

        A `durable` group's messages are stored until they are handled. One that fails `attempts` times (10) becomes a
        stored dead letter, and publishers get `BacklogFull` while `backlog` messages (100,000) are unhandled.
        """
        system, is_agent = self._open(), hasattr(ref, "__subscribe__")
        if not durable and (attempts is not None or backlog is not None):
            raise DefinitionError("attempts and backlog are for a subscription with durable=True.")
        if when_full != "wait" and (durable or is_agent):
            raise DefinitionError("What is stored is never dropped, so this subscription takes no when_full.")
        if is_agent:
            if attempts is not None:
                raise DefinitionError("A message to an agent starts one run, so its subscription takes no attempts.")
            return await cast("Subscriber", ref).__subscribe__(pattern, group, durable, backlog)
        actor = cast("ActorRef[Any]", ref)
        if durable:
            from covey.runtime.durable._subscriptions import DurableSubscriptions

            return await self.service(DurableSubscriptions).subscribe(pattern, actor, group, attempts, backlog)
        subscription = system.bus.topics.subscribe(pattern, actor, when_full, group)
        system.notify()
        if system.cluster is not None:
            await system.cluster.confirm()
        return subscription

    async def publish(
        self,
        topic: str,
        message: object,
        *,
        id: str | None = None,
        scope: str = "",
        labels: Mapping[str, str] | None = None,
    ) -> None:
        """Send a message to every actor that subscribes to the topic, and to one member of each group.

        It is stored first if a durable subscription wants it. One with the `id` of an earlier one on this topic is
        dropped, unless that one reached no subscriber. `scope` and `labels` say whose it is, so that it can be erased.
        """
        bus = self._open().bus
        if id is None and scope == "" and labels is None and self._publisher.is_plain(topic):
            return await bus.publish(topic, message)
        if not isinstance(scope, str) or len(scope) > LONGEST_ID:
            raise DefinitionError(f"scope is text of up to {LONGEST_ID} characters, not {scope!r:.80}.")
        return await self._publisher.publish(topic, message, id, Origin(scope, checked_labels(labels)))

    async def drain(self) -> None:
        """Stop offering this node for new actors, queued runs and stored messages. What it has carries on."""
        system = self._open()
        system.draining = True
        if system.cluster is not None:
            system.cluster.drain()
            await system.cluster.confirm()

    def service(self, cls: Callable[[Runtime], T]) -> T:
        """This runtime's one `cls(runtime)`. Its `close(grace)`, if any, is awaited before the actors stop."""
        if self._system is None or cls not in self._services:
            self._open()
            self._services[cls] = cls(self)
        service: T = self._services[cls]
        return service

    def start_task(self, coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run a coroutine in a task that belongs to the runtime and to no actor. It is cancelled on leaving."""
        if self._system is None:
            coroutine.close()
        task = self._open().loop.create_task(coroutine, context=detached(copy_context()))
        self._tasks.add(task)
        task.add_done_callback(self._task_ended)
        return task

    def _shares_store_with(self, other: Runtime) -> bool:
        return self._store is other._store or (self._store.shared and self._store.url == other._store.url)

    def _task_ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) is not None:
            log.error("task failed", task=task.get_name(), exc_info=error)

    def _open(self) -> System:
        if self._system is None:
            state = "has closed" if self._used else "is not open yet"
            raise CoveyError(f"This Runtime {state}. Use it inside `async with Runtime() as runtime:`.")
        return self._system

    async def _close_services(self) -> None:
        closed: set[object] = set()
        while pending := [cls for cls in self._services if cls not in closed]:
            closed.add(cls := pending[-1])
            try:
                if close := getattr(self._services[cls], "close", None):
                    await close(self._grace)
            except Exception:
                log.exception("service failed to close", service=repr(cls))

    async def _cancel_tasks(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
