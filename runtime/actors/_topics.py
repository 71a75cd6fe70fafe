"""Subscriptions, and the index of who subscribes to each topic."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

from covey.runtime._errors import DefinitionError
from covey.runtime._patterns import check_group, check_topic, matches
from covey.runtime.actors._envelope import Envelope
from covey.runtime.actors._ref import ActorRef

MAX_REMEMBERED = 10_000


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """A message that was not handled, and whose sender was not waiting to hear so.

    Subscribe to `DeadLetter.topic` to get those of your own node. They are neither stored nor sent to other nodes.
    """

    topic: ClassVar[str] = "covey.dead_letters"
    message: Any
    recipient: str
    """The address of the actor, or the name of the durable group, that the message was for."""
    error: BaseException


@dataclass(eq=False, slots=True)
class Subscription:
    """What `Runtime.subscribe` returns: `ref` gets what is published to the topics that match `pattern`."""

    pattern: str
    ref: ActorRef[Any]
    when_full: Literal["wait", "drop"]
    """Whether publishers wait while the subscriber's mailbox is full, or the message is dropped."""
    _topics: Topics
    dropped: int = 0
    """How many messages have been dropped in that way."""
    group: str | None = None
    """The group whose messages it shares, if any."""

    def cancel(self) -> None:
        """Stop getting messages. Those that are already in the mailbox are still handled.

        An actor's durable group stays in the store, and goes on collecting messages. An agent's durable subscription is
        removed.
        """
        self._topics.remove(self)


@dataclass(eq=False, slots=True, kw_only=True)
class GroupMember(Subscription):
    """A subscription in a group, made on `node`. Every node knows them all, so a publisher chooses among them."""

    node: str
    mailbox: int
    """How many messages the actor's mailbox holds."""
    announced: bool = True
    """Whether other nodes are told of it."""
    unhandled: int = 0
    """How many messages this node has sent it over the wire or as requests, that it has not finished with."""
    last_chosen: int = 0
    hears_as: tuple[str, str] = ("", "")
    """The scope and the address of the agent that it stands for, which does not hear every publisher."""


class Audience(NamedTuple):
    """Who wants a topic: this node's plain subscribers, and the members of each group on all nodes."""

    subscribers: tuple[Subscription, ...]
    groups: dict[str, list[GroupMember]]


class Copy(Envelope):
    """One subscriber's copy of a publication. Its failure is a dead letter, and never the publisher's error."""

    def fail(self, error: BaseException) -> None:
        self.admit()
        super().fail(error)


class Share(Copy):
    """A publication for the one member of a group that was chosen."""

    def __init__(self, message: object, topic: str, member: GroupMember, origin: bytes) -> None:
        super().__init__(message, member.ref)
        self.topic, self.member, self.origin = topic, member, origin


class Topics:
    def __init__(self) -> None:
        self.by_pattern: dict[str, dict[object, Subscription]] = {}
        self.by_actor: dict[ActorRef[Any], list[Subscription]] = {}
        self.on_change: Callable[[Subscription, bool], None] | None = None
        """Told of each subscription that is added (True) or removed (False)."""
        self._wild: dict[str, None] = {}
        self._audiences: dict[str, Audience] = {}

    def subscribe(
        self,
        pattern: str,
        ref: ActorRef[Any],
        when_full: Literal["wait", "drop"] = "wait",
        group: str | None = None,
        *,
        announced: bool = True,
        hears_as: tuple[str, str] = ("", ""),
    ) -> Subscription:
        """Check and add a subscription of this node's."""
        check_topic(pattern, wildcards=True)
        if not isinstance(ref, ActorRef):
            raise DefinitionError(f"A subscriber must be an ActorRef, from spawn or ref, not {ref!r}.")
        if when_full not in ("wait", "drop"):
            raise DefinitionError(f'when_full must be "wait" or "drop", not {when_full!r}.')
        if group is None:
            return self.add(Subscription(pattern, ref, when_full, self))
        check_group(group)
        if when_full == "drop":
            raise DefinitionError(f'Group "{group}" drops nothing: publishers wait when all its members are full.')
        node, mailbox = ref._system.node, ref._cls.__behaviour__.mailbox
        announced = announced and pattern != DeadLetter.topic
        member = GroupMember(pattern, ref, "wait", self, group=group, node=node, mailbox=mailbox, announced=announced)
        member.hears_as = hears_as
        return self.add(member)

    def add(self, new: Subscription) -> Subscription:
        """Add a subscription, or return the one like it that is there already."""
        subscription = self.by_pattern.setdefault(new.pattern, {}).setdefault(_identity(new), new)
        subscription.when_full = new.when_full
        if subscription is new:
            self.by_actor.setdefault(new.ref, []).append(new)
            if "*" in new.pattern or ">" in new.pattern:
                self._wild[new.pattern] = None
            self._changed(new, True)
        return subscription

    def remove(self, subscription: Subscription) -> None:
        pattern, ref = subscription.pattern, subscription.ref
        if self.by_pattern.get(pattern, {}).get(_identity(subscription)) is not subscription:
            return
        del self.by_pattern[pattern][_identity(subscription)]
        self.by_actor[ref].remove(subscription)
        if not self.by_actor[ref]:
            del self.by_actor[ref]
        if not self.by_pattern[pattern]:
            del self.by_pattern[pattern]
            self._wild.pop(pattern, None)
        self._changed(subscription, False)

    def _changed(self, subscription: Subscription, added: bool) -> None:
        self._audiences.clear()
        if self.on_change is not None:
            self.on_change(subscription, added)

    def audience(self, topic: str) -> Audience:
        """An actor is in it once, and once for each of its groups, however many of its patterns match."""
        if (audience := self._audiences.get(topic)) is None:
            check_topic(topic, wildcards=False)
            found = dict(self.by_pattern.get(topic, ()))
            for pattern in self._wild:
                if matches(pattern, topic):
                    found = self.by_pattern[pattern] | found
            audience = Audience(tuple(each for each in found.values() if each.group is None), {})
            for each in found.values():
                if isinstance(each, GroupMember) and each.group is not None:
                    audience.groups.setdefault(each.group, []).append(each)
            if len(self._audiences) >= MAX_REMEMBERED:
                self._audiences.clear()
            self._audiences[topic] = audience
        return audience


def _identity(subscription: Subscription) -> object:
    if isinstance(subscription, GroupMember):
        return subscription.ref, subscription.group, subscription.node
    return subscription.ref
