"""The base class of teams, and what their policies share."""

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, Unpack

from covey.agents.engine._concurrency import resolved
from covey.agents.engine._handoff import no_swarm
from covey.agents.engine._turn import Turn
from covey.agents.members._human import Human
from covey.agents.members._member import Member, MemberOptions
from covey.agents.runs._result import Output
from covey.runtime._errors import DefinitionError, did_you_mean

T = TypeVar("T")


class Team(Member[Output]):
    """A member made of members. Its `act` is a policy: who gets a turn, what they see, and when it ends."""

    def __init__(self, members: Sequence[Member[Any]], name: str, **options: Unpack[MemberOptions]) -> None:
        super().__init__(name, **options)
        if not isinstance(members, Sequence) or isinstance(members, str) or not members:
            raise DefinitionError(f"{self.title} needs a list of members, and got {members!r}.")
        self.members = tuple(members)
        self.by_name: dict[str, Member[Any]] = {}
        for member in members:
            if not isinstance(member, Member):
                raise DefinitionError(f"{self.title} has {member!r} as a member, which is not an agent or a team.")
            if self.by_name.setdefault(member.name, member) is not member:
                raise DefinitionError(f'{self.title} has two members named "{member.name}". Give each its own name.')
        for member in members:
            for to in member.hands_off_to:
                self.check_handoff(member, to)

    @property
    def title(self) -> str:
        return f'{type(self).__name__} "{self.name}"'

    def check_handoff(self, member: Member[Any], to: str) -> None:
        raise DefinitionError(no_swarm(member.name, to))

    def check_listed_once(self) -> None:
        if twice := next((member.name for member in self.members if self.members.count(member) > 1), None):
            raise DefinitionError(f'{self.title} has "{twice}" as a member twice. List it once.')

    def regulars(self) -> list[Member[Any]]:
        """The members who take turns, which is all but the people who are asked only at the end, or never."""
        found = [each for each in self.members if not isinstance(each, Human) or each.when == "always"]
        if not found:
            raise DefinitionError(f'{self.title} has nobody to speak. Add an agent, or a Human with when="always".')
        return found

    def member(self, name: str, complaint: str) -> Member[Any]:
        """The member called `name`. If there is none, the error starts with `complaint`."""
        if name not in self.by_name:
            kind = re.sub(r"(?<!^)(?=[A-Z])", " ", type(self).__name__).lower()
            raise DefinitionError(
                f'{complaint} "{name}", which is not in {kind} "{self.name}". '
                f"Members: {', '.join(self.by_name)}.{did_you_mean(str(name), self.by_name)}"
            )
        return self.by_name[name]


async def decide_by(turn: Turn, key: str, function: Callable[..., Any], *args: Any, read: Callable[[Any], T]) -> T:
    """Call a user's `function` with the context and `args`, as the step at `key`. Record and return `read(result)`."""

    async def call() -> T:
        return read(await resolved(function(turn.context(key), *args)))

    decided: T = await turn.decide(key, call)
    return decided


def as_name(member: Any) -> Any:
    """Return the name of a member, and any other value unchanged, so that an argument can be either."""
    return member.name if isinstance(member, Member) else member
