"""What waits in a store: queued runs, the messages of durable subscriptions, and their dead letters."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from covey.runtime._errors import DefinitionError, did_you_mean
from covey.runtime._message_store import Delivery, GroupCounts
from covey.runtime._patterns import check_group, check_topic
from covey.runtime._runtime import Runtime
from covey.runtime.durable._deliveries import as_plain_data


@dataclass(frozen=True, slots=True)
class RunBacklog:
    """How many runs of one version of a team are queued in one scope, as `Backlogs.runs` lists it."""

    team: str
    version: str
    """Empty if the team has none, and `"*"` for runs that leave it to the host that takes them."""
    scope: str
    queued: int
    """Runs that are due, and wait for a host or for the run ahead in their conversation."""
    delayed: int
    """Runs whose `delay` is not over yet."""
    oldest: datetime | None
    """When the first of the `queued` runs fell due. None if there are none."""


@dataclass(frozen=True, slots=True)
class GroupBacklog:
    """How many stored messages a durable group has, as `Backlogs.groups` lists it."""

    group: str
    patterns: tuple[str, ...]
    """The patterns that the group subscribes to."""
    queued: int
    """Messages that wait for a member to take them."""
    at_work: int
    """Messages that a member has taken and not finished with."""
    retrying: int
    """Messages that will be tried again after a pause."""
    dead: int
    """Messages that the group has given up on, which `Backlogs.dead_letters` lists."""
    oldest: datetime | None
    """When the first message that is not dead was published. None if there is none."""


@dataclass(frozen=True, slots=True)
class StoredDeadLetter:
    """A message that a durable `group` has given up on. It is kept until it is sent again, discarded or pruned."""

    id: int
    """The number that `Backlogs.resend` and `Backlogs.discard` take. It is not the `id` given to `publish`."""
    group: str
    topic: str
    type: str
    """The name of the message's class."""
    message: Any
    """The message as plain data, or its bytes if they are damaged."""
    scope: str
    published: datetime
    attempts: int
    error: str
    """Why the last of its `attempts` failed."""


class Backlogs:
    """The work that waits in a runtime's store, in every scope: queued runs, stored messages and dead letters."""

    def __init__(self, runtime: Runtime) -> None:
        self._queue, self._messages = runtime.store.queue, runtime.store.messages

    async def runs(self) -> list[RunBacklog]:
        """Count the queued runs of each team, version and scope that has any, in that order."""
        found = sorted(await self._queue.counts(), key=lambda counts: counts[:3])
        return [RunBacklog(*counts[:5], _date(counts.oldest)) for counts in found]

    async def groups(self) -> list[GroupBacklog]:
        """Count the messages of every durable group, even one that has none, in the order of their names."""
        patterns = defaultdict[str, set[str]](set)
        for subscription in await self._messages.subscriptions():
            patterns[subscription.group].add(subscription.pattern)
        counts = {name: GroupCounts(name, 0, 0, 0, 0, None) for name in patterns}
        counts |= {each.group: each for each in await self._messages.counts()}
        return [
            GroupBacklog(name, tuple(sorted(patterns[name])), it.ready, it.held, it.delayed, it.dead, _date(it.oldest))
            for name, it in sorted(counts.items())
        ]

    async def dead_letters(
        self, group: str | None = None, *, after: int = 0, limit: int = 100
    ) -> list[StoredDeadLetter]:
        """The oldest dead letters of `group`, or of all groups. For the next page, pass the last `id` as `after`."""
        if group is not None:
            check_group(group)
        found = await self._messages.dead_letters(group, _checked(after, "after"), _checked(limit, "limit"))
        return [_dead_letter(delivery) for delivery in found]

    async def resend(self, *ids: int, group: str | None = None) -> int:
        """Give these dead letters, or all those of a `group`, a fresh set of attempts. Returns how many there were."""
        return await self._messages.resend(group, _chosen(ids, group))

    async def discard(self, *ids: int, group: str | None = None) -> int:
        """Delete these dead letters, or all those of a `group`. Returns how many there were."""
        return await self._messages.discard(group, _chosen(ids, group))

    async def remove(self, group: str, pattern: str | None = None) -> int:
        """End a durable group, and delete its messages and dead letters. Returns how many there were.

        With a `pattern`, the group only stops getting new messages by that one, and nothing is deleted. Raises
        `DefinitionError` if there is no such group or pattern.
        """
        check_group(group)
        if pattern is not None:
            check_topic(pattern, wildcards=True)
        subscriptions = await self._messages.unsubscribe(group, pattern)
        deleted = await self._messages.discard(group, None, dead_only=False) if pattern is None else 0
        if not (subscriptions or deleted):
            others = {each.group for each in await self._messages.subscriptions()} - {group}
            which = "" if pattern is None else f' with the pattern "{pattern}"'
            raise DefinitionError(f'There is no durable group "{group}"{which}.{did_you_mean(group, others)}')
        return deleted


def _chosen(ids: tuple[int, ...], group: str | None) -> list[int] | None:
    if group is not None:
        check_group(group)
    elif not ids:
        raise DefinitionError("Say which dead letters: give their ids, or a group for all of its own.")
    return [_checked(id, "A dead letter's id") for id in ids] or None


def _checked(number: int, name: str) -> int:
    if type(number) is not int or not 0 <= number < 2**62:
        raise DefinitionError(f"{name} is a whole number, 0 or more, not {number!r:.80}.")
    return number


def _date(time: float | None) -> datetime | None:
    return None if time is None else datetime.fromtimestamp(time, UTC)


def _dead_letter(delivery: Delivery) -> StoredDeadLetter:
    message, published = delivery.message, datetime.fromtimestamp(delivery.published, UTC)
    content = message.topic, message.type.partition(":")[2], as_plain_data(message), message.scope
    return StoredDeadLetter(delivery.id, delivery.group, *content, published, delivery.attempts, delivery.error)
