"""How much the roles that a team uses differ between tasks that ask for the same."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

from covey.agents.core._events import TurnStarted
from covey.runtime._events import Event


@dataclass(frozen=True, slots=True)
class RoleDrift:
    """How much the members that a team used differed among runs that were given equivalent tasks."""

    group: str
    """The cases' `group` or, if they have none, their task in lower case."""
    runs: int
    """How many completed runs are in the group."""
    drift: float
    """The mean share of two runs' roles that only one of them used: 0 if all used the same, 1 if no two share any."""
    roles: dict[str, int]
    """For each member that had a turn, the number of runs in which it did."""


def roles_in(events: Sequence[Event]) -> list[str]:
    """The members that were given a turn."""
    return list(dict.fromkeys(event.agent for event in events if isinstance(event, TurnStarted)))


def same_task(task: str) -> str:
    """A group's name for tasks that differ only in case, spacing and how they end."""
    return " ".join(task.casefold().split()).rstrip(".!? ")


def role_drift(runs: Iterable[tuple[str, Collection[str]]]) -> list[RoleDrift]:
    """From each run's group and roles, the groups that have several runs, with the greatest drift first."""
    groups: dict[str, Counter[frozenset[str]]] = defaultdict(Counter)
    for group, roles in runs:
        if roles:
            groups[group][frozenset(roles)] += 1
    found = [_drift_of(group, casts) for group, casts in groups.items() if casts.total() > 1]
    return sorted(found, key=lambda each: (-each.drift, -each.runs))


def _drift_of(group: str, casts: Counter[frozenset[str]]) -> RoleDrift:
    runs = casts.total()
    apart = sum(
        casts[one] * casts[other] * len(one ^ other) / len(one | other) for one, other in combinations(casts, 2)
    )
    roles = Counter(role for cast in casts.elements() for role in sorted(cast))
    return RoleDrift(group, runs, apart / (runs * (runs - 1) / 2), dict(roles.most_common()))
