"""An actor's durable subscription: each of its group's stored messages is asked of a member until one handles it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from time import monotonic
from typing import Any

import anyio

from covey.runtime._errors import ActorStopped, DefinitionError, NotHosted
from covey.runtime._message_store import DEFAULT_BACKLOG, Delivery, StoredSubscription
from covey.runtime._runtime import Runtime
from covey.runtime.actors._ref import ActorRef
from covey.runtime.actors._topics import Subscription
from covey.runtime.cluster._codec import read_message
from covey.runtime.durable._deliveries import DEFAULT_ATTEMPTS, Consumer, Deliveries

_MOST_HELD = 100
_PROMPT = 0.1
"""A member may hold more messages than it can work on, for as long as it gets through them within these seconds."""
_ABSENT = 1.0
"""Seconds until a message is tried again if its actor could not be reached."""


@dataclass(eq=False, slots=True, kw_only=True)
class DurableSubscription(Subscription):
    """Cancelling it ends this member's part. The group stays in the store, and its messages are kept for another."""

    consumer: "ActorConsumer"

    def cancel(self) -> None:
        self.consumer.leave(self.pattern)


class ActorConsumer(Consumer):
    """One actor in one durable group. It takes all the group's messages, whichever of its patterns they match."""

    def __init__(self, deliveries: Deliveries, group: str, ref: ActorRef[Any]) -> None:
        super().__init__(f"group:{group}")
        self._deliveries, self._ref, self._patterns = deliveries, ref, set[str]()
        behaviour = ref._cls.__behaviour__
        is_concurrent = any(handler.concurrent for handler in behaviour.declared.values())
        self._window = self._at_once = min(behaviour.concurrency, _MOST_HELD) if is_concurrent else 1
        self._turns = asyncio.Semaphore(self._at_once)

    @property
    def room(self) -> int:
        return self._window - len(self.held)

    def join(self, pattern: str) -> None:
        if not self._patterns:
            self._deliveries.add(self)
        self._patterns.add(pattern)

    def leave(self, pattern: str | None = None) -> None:
        self._patterns = set() if pattern is None else self._patterns - {pattern}
        if not self._patterns:
            self._deliveries.remove(self)

    async def handle(self, batch: Sequence[Delivery]) -> None:
        async with anyio.create_task_group() as tasks:
            for delivery in batch:
                tasks.start_soon(self._handle, delivery, monotonic())

    async def _handle(self, delivery: Delivery, taken: float) -> None:
        deliveries, ref, stored = self._deliveries, self._ref, delivery.message
        try:
            async with self._turns:
                if not deliveries.is_active(self):
                    return await deliveries.postpone(self, delivery, 0)
                message = read_message(ref._cls.__behaviour__, stored.type, stored.body, ref._system, or_plain=True)
                # Were this to stop asking when the node closes, the handler's end would be logged as a dead letter.
                if failure := await asyncio.shield(ref._system.runtime.start_task(_failure_of(ref, message))):
                    raise failure
        except Exception as error:
            if isinstance(error, ActorStopped) and not (ref.kind or ref._system.running(ref)):
                self.leave()
            elif isinstance(error, NotHosted) and not self._is_hosted():
                await deliveries.postpone(self, delivery, _ABSENT)
            else:
                await deliveries.fail(self, delivery, error)
            return None
        finally:
            is_prompt = monotonic() < taken + _PROMPT
            self._window = min(self._window + 1, _MOST_HELD) if is_prompt else max(self._window // 2, self._at_once)
        return await deliveries.finish(self, delivery)

    def _is_hosted(self) -> bool:
        ref = self._ref
        return not ref.kind or ref.kind in ref._system.hosts or bool(ref._system.elsewhere(ref))


async def _failure_of(ref: ActorRef[Any], message: object) -> Exception | None:
    try:
        await ref.ask(message)
    except Exception as error:
        return error
    return None


class DurableSubscriptions:
    """Subscribes a runtime's actors to durable groups. Each actor has one consumer for each of its groups."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._deliveries = runtime, runtime.service(Deliveries)
        self._consumers: dict[tuple[str, ActorRef[Any]], ActorConsumer] = {}

    async def subscribe(
        self, pattern: str, ref: ActorRef[Any], group: str | None, attempts: int | None, backlog: int | None
    ) -> Subscription:
        if not isinstance(ref, ActorRef):
            raise DefinitionError(f"A subscriber must be an ActorRef, from spawn or ref, not {ref!r}.")
        if group is None:
            raise DefinitionError('A durable subscription needs a name that outlives its process: group="billing".')
        most = checked_count(attempts, "attempts", DEFAULT_ATTEMPTS)
        limit = checked_count(backlog, "backlog", DEFAULT_BACKLOG)
        await self._runtime._publisher.subscribe(StoredSubscription(group, pattern, f"group:{group}", limit))
        consumer = self._consumers.setdefault((group, ref), ActorConsumer(self._deliveries, group, ref))
        consumer.attempts = most
        consumer.join(pattern)
        return DurableSubscription(
            pattern, ref, "wait", self._runtime.system.bus.topics, group=group, consumer=consumer
        )


def checked_count(given: int | None, name: str, default: int) -> int:
    if given is not None and not (type(given) is int and 1 <= given <= 10**9):
        raise DefinitionError(f"{name} is a whole number from 1 to 1,000,000,000, not {given!r:.80}.")
    return default if given is None else given
