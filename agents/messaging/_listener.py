"""An agent's subscriptions to plain topics, which an actor on the subscribing node hears for it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from covey.agents.core._addresses import Address
from covey.agents.core._messages import Media, Message
from covey.runtime._patterns import check_group, check_topic
from covey.runtime._runtime import Runtime
from covey.runtime.actors._actor import Actor, handler
from covey.runtime.actors._origin import Origin
from covey.runtime.actors._ref import ActorRef
from covey.runtime.actors._topics import Subscription

Deliver = Callable[[Any, Origin], Awaitable[object]]


class _Listener(Actor):
    def __init__(self, deliver: Deliver) -> None:
        self._deliver = deliver

    @handler
    async def hear(self, message: Message | Media | object) -> None:
        await self._deliver(message, Origin.of_current_message())


_Listener.__behaviour__.takes_plain_data = True


class PlainSubscriptions:
    """One actor hears all the patterns of one ref, which keeps their order. It stops with the last of them."""

    def __init__(self, runtime: Runtime, address: Address, deliver: Deliver) -> None:
        self._runtime, self._address, self._deliver = runtime, address, deliver
        self._listener: ActorRef[_Listener] | None = None

    async def subscribe(self, pattern: str, group: str, agent: Any) -> Subscription:
        check_topic(pattern, wildcards=True)
        check_group(group)
        system = self._runtime.system
        self._listener = self._listener or await self._runtime.spawn(lambda: _Listener(self._deliver))
        hears_as = self._address.scope, self._address.member
        inner = system.bus.topics.subscribe(pattern, self._listener, group=group, hears_as=hears_as)
        if system.cluster is not None:
            await system.cluster.confirm()
        return _PlainSubscription(pattern, agent, "wait", system.bus.topics, group=group, inner=inner, owner=self)

    def cancel(self, inner: Subscription) -> None:
        inner.cancel()
        if inner.ref is self._listener and inner.ref not in inner._topics.by_actor:
            self._listener = None
            if not inner.ref._system.closing:
                self._runtime.start_task(inner.ref.stop())


@dataclass(eq=False, slots=True, kw_only=True)
class _PlainSubscription(Subscription):
    inner: Subscription
    owner: PlainSubscriptions

    def cancel(self) -> None:
        self.owner.cancel(self.inner)
