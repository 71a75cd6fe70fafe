"""Taking stored messages for this node's consumers, keeping their leases, and retrying those that fail."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from typing import Any

from covey.runtime._errors import RunFailed, StoreError, WireError
from covey.runtime._leases import owner_name, renewing
from covey.runtime._log import get_logger
from covey.runtime._message_store import Delivery, StoredMessage
from covey.runtime._runtime import Runtime
from covey.runtime._store_link import MAIL, POLL, SLOW_POLL
from covey.runtime.cluster._wire import decode_plain

log = get_logger("topics")

DEFAULT_ATTEMPTS = 10
FIRST_RETRY, LONGEST_RETRY = 0.5, 3600.0
_LONGEST_ERROR = 2000


class Consumer(ABC):
    """Handles the messages of one queue. If it is `alone`, one node at a time has any, so their order holds."""

    alone = False

    def __init__(self, queue: str, attempts: int = DEFAULT_ATTEMPTS) -> None:
        self.queue, self.attempts = queue, attempts
        self.held: set[Delivery] = set()
        """The deliveries that it has been given, and whose fate the store has not been told."""

    @property
    @abstractmethod
    def room(self) -> int:
        """How many more it can take now."""

    @abstractmethod
    async def handle(self, batch: Sequence[Delivery]) -> None:
        """Settle each through `Deliveries`. Any that is left goes back as it was."""


class Deliveries:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._system = runtime, runtime.system
        self._messages, self._link, self.owner = runtime.store.messages, runtime.store.link, owner_name(runtime.node)
        self._consumers: list[Consumer] = []
        self._batches: list[asyncio.Task[None]] = []
        self._is_closing = False
        self._task = runtime.start_task(self._poll())

    def add(self, consumer: Consumer) -> None:
        self._consumers.append(consumer)
        self._link.notify(MAIL)

    def remove(self, consumer: Consumer) -> None:
        with suppress(ValueError):
            self._consumers.remove(consumer)

    def is_active(self, consumer: Consumer) -> bool:
        """Whether it should begin on another message."""
        return not (self._is_closing or self._system.draining) and consumer in self._consumers

    def forget(self, consumer: Consumer, delivery: Delivery) -> None:
        """The store has been told what became of it."""
        consumer.held.discard(delivery)
        self._link.notify(MAIL)

    async def finish(self, consumer: Consumer, delivery: Delivery) -> None:
        await self._messages.finish(delivery.id)
        self.forget(consumer, delivery)

    async def postpone(self, consumer: Consumer, delivery: Delivery, seconds: float) -> None:
        """It was not to blame, so this attempt does not count."""
        await self._messages.release(self.owner, [delivery.id], seconds)
        self.forget(consumer, delivery)

    async def fail(self, consumer: Consumer, delivery: Delivery, error: Exception, *, for_good: bool = False) -> None:
        reason = f"{type(error).__name__}: {error}"[:_LONGEST_ERROR]
        is_dead = for_good or delivery.attempts >= consumer.attempts
        pause = None if is_dead else min(LONGEST_RETRY, FIRST_RETRY * 2 ** min(delivery.attempts - 1, 20))
        await self._messages.release(self.owner, [delivery.id], pause, reason)
        self.forget(consumer, delivery)
        if is_dead:
            self._system.bus.dead_letter(as_plain_data(delivery.message), delivery.group, error)
        else:
            log.warning("message failed", group=delivery.group, attempt=delivery.attempts, error=reason)

    async def close(self, grace: float) -> None:
        self._is_closing = True
        self._link.notify(MAIL)
        await asyncio.wait([self._task], timeout=grace)
        for batch in self._batches:
            batch.cancel()
        await asyncio.wait([self._task], timeout=SLOW_POLL)  # for the rest to be handed back

    async def _poll(self) -> None:
        while not self._is_closing or self._batches:
            pause = POLL
            try:
                pause = await self._take_due()
            except StoreError as error:
                log.warning("messages not taken", error=str(error))
            await self._link.wait(MAIL, pause)

    async def _take_due(self) -> float:
        """Give each consumer what it has room for, and return how many seconds the next look can wait."""
        hungry = [each for each in self._consumers if self._is_hungry(each)]
        due, pause = await self._messages.next_due({each.queue for each in hungry}) if hungry else {}, SLOW_POLL
        for consumer in (each for each in hungry if each.queue in due):
            if (seconds := due[consumer.queue] - self._link.now()) > 0:
                pause = min(pause, max(seconds, POLL / 10))
            elif self._is_hungry(consumer):  # Its room may have shrunk while the store was asked.
                pause = min(pause, POLL)
                await self._take(consumer)
        return pause

    def _is_hungry(self, consumer: Consumer) -> bool:
        return consumer.room > 0 and self.is_active(consumer)

    async def _take(self, consumer: Consumer) -> None:
        lease = self._runtime.lease
        if batch := await self._messages.take(consumer.queue, consumer.room, self.owner, lease, alone=consumer.alone):
            consumer.held.update(batch)
            self._batches.append(task := self._runtime.start_task(self._deliver(consumer, batch)))
            task.add_done_callback(self._ended)
            if consumer in self._consumers:  # The others of its group come first next time.
                self._consumers.append(self._consumers.pop(self._consumers.index(consumer)))

    async def _deliver(self, consumer: Consumer, batch: list[Delivery]) -> None:
        """If the store cannot be told what became of a message, its lease ends and it is delivered again."""

        def unsettled() -> list[Delivery]:
            return [delivery for delivery in batch if delivery in consumer.held]

        def renew() -> Awaitable[None]:
            return self._messages.renew(self.owner, [delivery.id for delivery in unsettled()], self._runtime.lease)

        try:
            for delivery in batch:
                if delivery.attempts > consumer.attempts:
                    lost = RunFailed("The process that had it ended or stalled during its last attempt.")
                    await self.fail(consumer, delivery, lost)
            if self.is_active(consumer):
                async with renewing(renew, self._runtime.lease):
                    await consumer.handle(unsettled())
        except* StoreError as errors:
            log.warning("messages not settled", error=repr(errors.exceptions[0]))
            await asyncio.sleep(POLL)  # A store that fails at once would otherwise be asked without a pause.
        finally:
            if left := [delivery.id for delivery in unsettled()]:
                with suppress(StoreError):
                    await self._messages.release(self.owner, left)
                consumer.held.difference_update(batch)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._batches.remove(task)
        self._link.notify(MAIL)


def as_plain_data(message: StoredMessage) -> Any:
    """The message without its class, or its bytes if they are damaged."""
    try:
        return decode_plain(message.body)
    except WireError:
        return message.body
