"""`MessageStore` in memory."""

from bisect import bisect_left, insort
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from itertools import count, islice, takewhile
from time import time

from covey.runtime._message_store import (
    ID_RETENTION,
    Delivery,
    GroupCounts,
    Notice,
    StoredMessage,
    StoredSubscription,
    backlog_full,
    erased_by,
    recipients,
)
from covey.runtime._names import check_length
from covey.runtime._patterns import matches, stem, stems
from covey.runtime._store_link import MAIL, StoreLink


@dataclass(slots=True)
class _Subscribed:
    subscription: StoredSubscription
    number: int
    since: float


@dataclass(slots=True)
class _Stored:
    """A dead letter has no `due`."""

    delivery: Delivery
    queue: str
    tags: list[str]
    due: float | None = None
    owner: str | None = None
    expires: float = 0.0

    def is_leased(self, now: float) -> bool:
        return self.owner is not None and self.expires > now


class MemoryMessages:
    """No method awaits, so each is atomic."""

    def __init__(self, link: StoreLink) -> None:
        self._link, self._numbers = link, count(1)
        self.by_stem: dict[str, dict[tuple[str, str, str], _Subscribed]] = {}
        self._stored: dict[int, _Stored] = {}
        self._queues: dict[str, list[tuple[float, int]]] = defaultdict(list)
        self._leased: dict[str, set[int]] = defaultdict(set)
        self._depths = Counter[str]()
        self._ids: OrderedDict[str, float] = OrderedDict()

    async def subscribe(self, subscription: StoredSubscription) -> float:
        check_length("The characters of a group's name", subscription.group)
        key, now = (subscription.group, subscription.pattern, subscription.member), time()
        alike = self.by_stem.setdefault(stem(subscription.pattern), {})
        subscribed = alike.setdefault(key, _Subscribed(subscription, next(self._numbers), now))
        subscribed.subscription = subscription
        for each in self._subscribed(lambda other: other.group == subscription.group):
            each.subscription = replace(each.subscription, backlog=subscription.backlog)
        return now - subscribed.since

    async def unsubscribe(self, group: str, pattern: str | None = None, member: str | None = None) -> int:
        return self._unsubscribe(
            lambda each: each.group == group and pattern in (None, each.pattern) and member in (None, each.member)
        )

    async def subscriptions(self, group: str | None = None) -> list[StoredSubscription]:
        return [each.subscription for each in self._subscribed(lambda each: group in (None, each.group))]

    async def groups(self, prefix: str) -> list[str]:
        return list({each.subscription.group for each in self._subscribed(lambda it: it.group.startswith(prefix))})

    async def patterns(self, after: int) -> list[tuple[int, str]]:
        return [(each.number, each.subscription.pattern) for each in self._subscribed(bool) if each.number > after]

    async def publish(self, message: StoredMessage | None, id: str = "", *, heard_elsewhere: bool = False) -> bool:
        self._forget_expired_ids()
        if self._ids.get(id, 0.0) > time():
            return False
        chosen = recipients(self._matching(message.topic), message) if message else []
        if full := next((each for each in chosen if self._depths[each.group] >= each.backlog), None):
            raise backlog_full(full)
        if id and (chosen or heard_elsewhere):
            self._ids[id] = time() + ID_RETENTION
        if message:
            self._deliver(message, chosen)
        return True

    def publish_notice(self, notice: Notice) -> None:
        if found := self._matching(notice.topic):
            self._deliver(message := notice.make(), recipients(found, message))

    async def next_due(self, queues: Collection[str]) -> dict[str, float]:
        firsts = ((queue, next(iter(self._free(queue)), None)) for queue in queues)
        return {queue: first.due for queue, first in firsts if first and first.due is not None}

    async def take(self, queue: str, limit: int, owner: str, seconds: float, *, alone: bool) -> list[Delivery]:
        now = time()
        if alone and any(self._stored[id].is_leased(now) for id in self._leased[queue]):
            return []
        taken = list(islice(takewhile(lambda each: (each.due or 0) <= now, self._free(queue)), limit))
        for each in taken:
            each.owner, each.expires = owner, now + seconds
            each.delivery = replace(each.delivery, attempts=each.delivery.attempts + 1)
            self._leased[queue].add(each.delivery.id)
        return [each.delivery for each in taken]

    async def renew(self, owner: str, ids: Collection[int], seconds: float) -> None:
        for each in self._held(owner, ids):
            each.expires = time() + seconds

    async def finish(self, id: int) -> None:
        self.consume(id)

    def consume(self, id: int) -> bool:
        """Remove a delivery, and say whether it was still there."""
        if stored := self._stored.pop(id, None):
            self._move(stored, None)
        return stored is not None

    async def release(self, owner: str, ids: Collection[int], delay: float | None = 0, error: str = "") -> None:
        for each in self._held(owner, ids):
            attempts = each.delivery.attempts - (not error)
            each.delivery = replace(each.delivery, attempts=attempts, error=error or each.delivery.error)
            self._move(each, None if delay is None else time() + delay if delay else each.due)

    async def counts(self) -> list[GroupCounts]:
        now, groups = time(), defaultdict[str, list[_Stored]](list)
        for each in self._stored.values():
            groups[each.delivery.group].append(each)
        found = []
        for name, group in groups.items():
            alive = [each for each in group if each.due is not None]
            held, delayed = sum(each.is_leased(now) for each in alive), sum((each.due or 0) > now for each in alive)
            oldest = min((each.delivery.published for each in alive), default=None)
            found.append(GroupCounts(name, len(alive) - held - delayed, delayed, held, len(group) - len(alive), oldest))
        return found

    async def dead_letters(self, group: str | None, after: int, limit: int) -> list[Delivery]:
        return [each.delivery for each in self._find(group, None, True) if each.delivery.id > after][:limit]

    async def resend(self, group: str | None, ids: Collection[int] | None) -> int:
        for each in (found := self._find(group, ids, True)):
            each.delivery = replace(each.delivery, attempts=0)
            self._move(each, time())
        return len(found)

    async def discard(self, group: str | None, ids: Collection[int] | None, *, dead_only: bool = True) -> int:
        return sum(self.consume(each.delivery.id) for each in self._find(group, ids, dead_only))

    async def erase(self, scope: str, tag: str | None) -> int:
        self._unsubscribe(lambda each: each.member != "" and each.scope == scope and tag in (None, *each.tags))
        found = [each for each in self._stored.values() if each.delivery.message.scope == scope]
        return sum(self.consume(each.delivery.id) for each in found if tag is None or tag in each.tags)

    async def prune(self, scope: str | None, before: float) -> int:
        self._forget_expired_ids()
        dead = (each.delivery for each in self._find(None, None, True))
        return sum(
            self.consume(each.id) for each in dead if scope in (None, each.message.scope) and each.published < before
        )

    def _subscribed(self, test: Callable[[StoredSubscription], bool]) -> list[_Subscribed]:
        found = (each for alike in self.by_stem.values() for each in alike.values() if test(each.subscription))
        return sorted(found, key=lambda each: each.number)

    def _unsubscribe(self, test: Callable[[StoredSubscription], bool]) -> int:
        for each in (found := [subscribed.subscription for subscribed in self._subscribed(test)]):
            del self.by_stem[start := stem(each.pattern)][each.group, each.pattern, each.member]
            if not self.by_stem[start]:
                del self.by_stem[start]
        return len(found)

    def _matching(self, topic: str) -> list[StoredSubscription]:
        found = (each.subscription for start in stems(topic) for each in self.by_stem.get(start, {}).values())
        return [each for each in found if matches(each.pattern, topic)]

    def _deliver(self, message: StoredMessage, subscriptions: list[StoredSubscription]) -> None:
        for each in subscriptions:
            (scope, tags), id = erased_by(message, each), next(self._numbers)
            copy = replace(message, scope=scope, tags=(), sender="")
            delivery = Delivery(id, each.group, copy, each.target, time(), 0, "")
            stored = self._stored[id] = _Stored(delivery, each.queue, tags)
            self._move(stored, delivery.published)

    def _move(self, stored: _Stored, due: float | None) -> None:
        """End its lease, and give it another place in its queue, or none."""
        queue, id = self._queues[stored.queue], stored.delivery.id
        self._leased[stored.queue].discard(id)
        if stored.due is not None:
            del queue[bisect_left(queue, (stored.due, id))]
        if due is not None:
            insort(queue, (due, id))
            self._link.notify(MAIL)
        self._depths[stored.delivery.group] += (due is not None) - (stored.due is not None)
        stored.due, stored.owner = due, None

    def _free(self, queue: str) -> Iterable[_Stored]:
        now, in_order = time(), (self._stored[id] for _, id in self._queues[queue])
        return (each for each in in_order if not each.is_leased(now))

    def _held(self, owner: str, ids: Collection[int]) -> list[_Stored]:
        return [each for each in map(self._stored.get, ids) if each and each.owner == owner]

    def _find(self, group: str | None, ids: Collection[int] | None, dead_only: bool) -> list[_Stored]:
        found = self._stored.values() if ids is None else filter(None, map(self._stored.get, set(ids)))
        return [each for each in found if group in (None, each.delivery.group) and not (dead_only and each.due)]

    def _forget_expired_ids(self) -> None:
        while self._ids and next(iter(self._ids.values())) <= time():
            self._ids.popitem(last=False)
