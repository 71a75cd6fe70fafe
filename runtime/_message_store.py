"""The part of a store that keeps durable subscriptions, and their messages until they are handled."""

import random
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from covey.runtime._errors import BacklogFull
from covey.runtime._patterns import matches

ID_RETENTION = 7 * 86_400
"""Seconds for which the id of a publication is remembered."""
DEFAULT_BACKLOG = 100_000


@dataclass(frozen=True, slots=True)
class StoredMessage:
    """A publication. `body` is a value of the class named `type`. The store reads neither it nor `headers`.

    It is erased by its `scope` and `tags`. The subscription whose `member` is its `sender` does not get it.
    """

    topic: str
    type: str
    body: bytes
    headers: bytes = b""
    scope: str = ""
    tags: Collection[str] = ()
    sender: str = ""


class Notice(NamedTuple):
    """A publication that is part of another write. `make` is called only if a subscription wants the topic."""

    topic: str
    scope: str
    make: Callable[[], StoredMessage]


@dataclass(frozen=True, slots=True)
class StoredSubscription:
    """A `group`'s interest in a pattern. Its messages go into `queue`, from which nodes take them.

    Several groups may share a queue. Each then names its `member`, and a delivery carries that one's `target`. A
    member's subscription is erased by its `scope` and `tags`. One with no member belongs to the code that made it, and
    stays. With a scope, a subscription gets no message of another.
    """

    group: str
    pattern: str
    queue: str
    backlog: int = DEFAULT_BACKLOG
    member: str = ""
    target: bytes = b""
    scope: str = ""
    tags: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Delivery:
    """One group's copy of a message. `attempts` counts the one in hand, and `error` is that of the last that failed.

    Each time that it is taken it is another object, so a node that takes it again can tell the attempts apart.
    """

    id: int
    group: str
    message: StoredMessage
    target: bytes
    published: float
    attempts: int
    error: str


class GroupCounts(NamedTuple):
    """A group's deliveries. `oldest` is when the first of those that are not dead was published."""

    group: str
    ready: int
    delayed: int
    held: int
    dead: int
    oldest: float | None


class MessageStore(Protocol):
    async def subscribe(self, subscription: StoredSubscription) -> float:
        """Add or replace the one with this group, pattern and member. Returns how many seconds it has existed."""

    async def unsubscribe(self, group: str, pattern: str | None = None, member: str | None = None) -> int:
        """Remove subscriptions, and return how many. Their deliveries stay."""

    async def subscriptions(self, group: str | None = None) -> list[StoredSubscription]: ...

    async def groups(self, prefix: str) -> list[str]:
        """The names that start with `prefix`, of the groups that have a subscription."""

    async def patterns(self, after: int) -> list[tuple[int, str]]:
        """Those of the subscriptions whose number is above `after`. Numbers rise in the order of commits."""

    async def publish(self, message: StoredMessage | None, id: str = "", *, heard_elsewhere: bool = False) -> bool:
        """Store a delivery for each group that wants the message. False if `id` was used within `ID_RETENTION`.

        If one of the groups is at its backlog, this raises `BacklogFull` and stores nothing. The id is kept only
        if a group gets the message, or if it is `heard_elsewhere`, by subscribers that the store does not know.
        """

    async def next_due(self, queues: Collection[str]) -> dict[str, float]:
        """When each queue has a delivery to take, leaving out those that have none without a live lease."""

    async def take(self, queue: str, limit: int, owner: str, seconds: float, *, alone: bool) -> list[Delivery]:
        """Lease the deliveries that have been due longest. If `alone`, take none while the queue has a live lease."""

    async def renew(self, owner: str, ids: Collection[int], seconds: float) -> None: ...

    async def finish(self, id: int) -> None:
        """Remove a delivery that has been handled, whoever has it now."""

    async def release(self, owner: str, ids: Collection[int], delay: float | None = 0, error: str = "") -> None:
        """End leases. With no `error` the attempt is not counted, and with no `delay` a delivery keeps its place.

        A `delay` of None makes it a dead letter.
        """

    async def counts(self) -> list[GroupCounts]:
        """Those of the groups that have any deliveries."""

    async def dead_letters(self, group: str | None, after: int, limit: int) -> list[Delivery]:
        """Those with an id above `after`, in order."""

    async def resend(self, group: str | None, ids: Collection[int] | None) -> int:
        """Make dead letters due now, with no attempts made, and return how many. None stands for all."""

    async def discard(self, group: str | None, ids: Collection[int] | None, *, dead_only: bool = True) -> int: ...

    async def erase(self, scope: str, tag: str | None) -> int:
        """Remove members' subscriptions and the deliveries with a tag, or of a scope. Returns how many deliveries."""

    async def prune(self, scope: str | None, before: float) -> int:
        """Remove the dead letters that were published before a time, and the ids that have expired."""


def recipients(candidates: Iterable[StoredSubscription], message: StoredMessage) -> list[StoredSubscription]:
    """One subscription of each group that gets `message`."""
    groups: dict[str, list[StoredSubscription]] = {}
    for each in candidates:
        if matches(each.pattern, message.topic) and may_hear(each.scope, each.member, message.scope, message.sender):
            groups.setdefault(each.group, []).append(each)
    return [random.choice(members) for members in groups.values()]


def may_hear(scope: str, member: str, sent_in: str, sender: str) -> bool:
    """A subscriber does not hear itself, and one in a scope hears nothing from another scope."""
    return not (member and member == sender) and not (scope and sent_in and scope != sent_in)


def erased_by(message: StoredMessage, subscription: StoredSubscription) -> tuple[str, list[str]]:
    """The scope and the tags of a delivery. It is erased with its subscriber too, if that is in the same scope."""
    scope = message.scope or subscription.scope
    return scope, [*message.tags, *(subscription.tags if scope == subscription.scope else ())]


def backlog_full(subscription: StoredSubscription) -> BacklogFull:
    return BacklogFull(
        f'Group "{subscription.group}" has {subscription.backlog:,} messages that are not handled yet, which is its '
        "limit, so this one was not published. Start a subscriber, or remove the group with `covey backlog remove`."
    )
