"""Publishing: to the store if a durable subscription may want the topic, and then on the bus.

A node remembers the stored patterns, so that a plain topic costs it no round trip. What it has read counts for `FRESH`
seconds, and a new subscription waits that long before it returns. So no later publication can miss it.
"""

import asyncio
from collections.abc import Callable, Coroutine
from math import inf
from time import monotonic
from typing import Any

from covey.runtime._errors import DefinitionError, StoreError
from covey.runtime._labels import tags_for
from covey.runtime._log import get_logger
from covey.runtime._message_store import StoredMessage, StoredSubscription
from covey.runtime._names import LONGEST_ID
from covey.runtime._patterns import Patterns, check_group, check_topic
from covey.runtime._run_record import tag
from covey.runtime._store import Store
from covey.runtime._store_link import STALL
from covey.runtime.actors._bus import Bus
from covey.runtime.actors._origin import Origin
from covey.runtime.actors._topics import MAX_REMEMBERED, DeadLetter
from covey.runtime.cluster._codec import encode, type_name

log = get_logger("topics")

FRESH = 0.25
_SETTLED = 10.0
"""Seconds after which a subscription is known to every node, however long its commit took."""
_REREAD = 60.0
"""Seconds after which all patterns are read again, which forgets those that have been removed."""
_NEVER_STORED = {
    DeadLetter.topic: "Backlogs(runtime) lists the dead letters of durable groups.",
    "covey.handoffs": "Subscribe without durable=True, or read a run's events when you hear that it has ended.",
}


def check_subscription(subscription: StoredSubscription) -> None:
    check_topic(pattern := subscription.pattern, wildcards=True)
    check_group(subscription.group)
    if pattern in _NEVER_STORED:
        raise DefinitionError(f'"{pattern}" is never stored. {_NEVER_STORED[pattern]}')


class Publisher:
    def __init__(
        self, store: Store, bus: Bus, start_task: Callable[[Coroutine[Any, Any, None]], asyncio.Task[None]]
    ) -> None:
        self._store, self._bus, self._start_task = store, bus, start_task
        self._patterns, self._wanted = Patterns(), dict[str, bool]()
        self._last_number = 0
        self._read_at = self._reread_at = -inf if store.shared else inf
        self._reading: asyncio.Task[None] | None = None
        self._error: StoreError | None = None
        """Why the last read failed, or is taken to have."""

    async def open(self) -> None:
        if self._store.shared:
            await self._read()

    def is_plain(self, topic: str) -> bool:
        """Whether it is known, without asking the store, that no durable subscription wants `topic`."""
        return monotonic() < self._read_at + FRESH / 2 and not (self._patterns and self._is_wanted(topic))

    async def publish(self, topic: str, message: object, id: str | None, origin: Origin) -> None:
        check_topic(topic, wildcards=False)
        if id is not None and not (isinstance(id, str) and 0 < len(id) <= LONGEST_ID):
            raise DefinitionError(f"A message's id is text of 1 to {LONGEST_ID} characters, not {id!r:.80}.")
        unique = "" if id is None else tag(origin.scope, topic, id)
        stored = stored_form(topic, message, origin) if await self._may_be_wanted(topic) else None
        # An id is kept only if somebody gets the message. So one that has no audience now stays off the bus, where a
        # subscriber that arrives during the write would hear both it and its repetition.
        on_bus = not unique or self._bus.has_audience(topic, origin.encode())
        is_new = True
        if stored or (unique and on_bus):
            is_new = await self._store.messages.publish(stored, unique, heard_elsewhere=on_bus)
        if is_new and on_bus:
            await self._bus.publish(topic, message, origin.encode())

    async def subscribe(self, *subscriptions: StoredSubscription) -> None:
        """Store them, and wait until every node publishes to them."""
        for each in subscriptions:
            check_subscription(each)
        ages = [await self._store.messages.subscribe(each) for each in subscriptions]
        self._learn([each.pattern for each in subscriptions])
        if self._store.shared and min(ages, default=inf) < _SETTLED:
            await asyncio.sleep(1.05 * FRESH)

    async def _may_be_wanted(self, topic: str) -> bool:
        """An application with no durable subscription goes on publishing while its store is away."""
        asked = monotonic()
        if asked > self._read_at + FRESH / 2:
            self._start_reading()
        while asked > self._read_at + FRESH and not self._is_wanted(topic):
            if self._error and not self._patterns:
                break
            done, _ = await asyncio.wait([self._start_reading()], timeout=None if self._patterns else STALL)
            if not done:
                self._error = StoreError("The store does not answer.")
            elif self._error and self._patterns:
                raise self._error
        return self._is_wanted(topic)

    def _is_wanted(self, topic: str) -> bool:
        if (is_wanted := self._wanted.get(topic)) is None:
            check_topic(topic, wildcards=False)
            if len(self._wanted) >= MAX_REMEMBERED:
                self._wanted.clear()
            is_wanted = self._wanted[topic] = self._patterns.any_matches(topic)
        return is_wanted

    def _start_reading(self) -> asyncio.Task[None]:
        if self._reading is None or self._reading.done():
            self._reading = self._start_task(self._read())
        return self._reading

    async def _read(self) -> None:
        began = monotonic()
        is_whole = began > self._reread_at + _REREAD
        try:
            found = await self._store.messages.patterns(0 if is_whole else self._last_number)
        except StoreError as error:
            if self._error is None:
                log.warning("subscriptions not read", error=str(error))
            self._error = error
            return
        if is_whole:
            self._patterns, self._wanted, self._reread_at = Patterns(), {}, began
        self._learn([pattern for _, pattern in found])
        self._last_number = max((number for number, _ in found), default=self._last_number)
        self._read_at, self._error = began, None

    def _learn(self, patterns: list[str]) -> None:
        if patterns:
            self._patterns.update(patterns)
            self._wanted.clear()


def stored_form(topic: str, message: object, origin: Origin) -> StoredMessage:
    cls: type = type(message)
    body, tags = encode(message, cls), tags_for(None, origin.labels)
    return StoredMessage(topic, type_name(cls), body, origin.encode(), origin.scope, tags, origin.sender)
