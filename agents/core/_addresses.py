"""An agent as an actor: its address, and how its subscriptions are stored."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, NamedTuple

from covey.runtime._errors import BudgetExceeded
from covey.runtime._labels import tags_for
from covey.runtime._message_store import StoredSubscription
from covey.runtime._packing import pack
from covey.runtime._run_record import tag

DEFAULT_HOPS = 10
"""How many times in a row one run may wake another. Journals leave it out, so it never changes."""


@dataclass(frozen=True, slots=True)
class Target:
    """The options of the runs that a subscription starts. It is stored, so its fields and defaults never change."""

    budget: dict[str, Any]
    labels: Mapping[str, str]
    context: Any = None
    while_waiting: str = "continue"
    max_hops: int | None = None
    priority: int = 0
    with_topic: bool = False
    """Whether the task says which topic the message was published to."""
    scope: str = ""
    conversation: str = ""


class Address(NamedTuple):
    team: str
    scope: str
    conversation: str

    @property
    def member(self) -> str:
        """What a subscription and a publication know it by."""
        return tag(*self)

    @property
    def group(self) -> str:
        """The name of its own group, such as `agent:support/acme/ann`."""
        team, scope = (part.replace("%", "%25").replace("/", "%2F") for part in (self.team, self.scope))
        name = f"agent:{team}/{scope}/{self.conversation}"
        return name if len(name) <= 600 else f"{name[:560]}#{self.member}"

    def subscription(self, pattern: str, target: Target, group: str | None, backlog: int) -> StoredSubscription:
        packed = pack(asdict(replace(target, scope=self.scope, conversation=self.conversation)))
        name, tags = self.group if group is None else group, tuple(tags_for(self.conversation, target.labels))
        return StoredSubscription(name, pattern, mail_of(self.team), backlog, self.member, packed, self.scope, tags)


def mail_of(team: str) -> str:
    """The queue of the stored messages for all of a team's addresses."""
    return f"agent:{team}"


def chain_too_long(team: str) -> BudgetExceeded:
    return BudgetExceeded(
        f'"{team}" was not woken, because this chain of agents that wake each other has reached its limit of hops. '
        "The run that begins a chain sets that with max_hops=.",
        limit="hops",
        agent=team,
    )
