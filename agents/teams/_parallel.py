"""A team whose members all do the same task at once."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal, Unpack

from covey.agents.engine._branches import run_branches
from covey.agents.engine._request import TurnResult
from covey.agents.engine._turn import Turn
from covey.agents.members._member import Member, MemberOptions
from covey.agents.teams._team import Team
from covey.runtime._error_data import describe_error, rebuild_error
from covey.runtime._errors import CoveyError, DefinitionError


class NoQuorum(CoveyError):
    """Too many branches failed."""


class Branches(dict[str, Any]):
    """The outputs of the branches that succeeded, by name, and the `errors` of those that failed."""

    errors: dict[str, Exception]

    def __init__(self, outputs: dict[str, Any], errors: dict[str, Exception], authors: dict[str, str]) -> None:
        super().__init__(outputs)
        self.errors, self._authors = errors, authors


class Parallel(Team[Branches]):
    """A team whose members all do the same task at once. Its output is a dict of theirs, by name.

    It ends when `until` members have succeeded: "all" that can, the "first", or a number. The rest are cancelled. It
    fails if all branches do, or too many for the number. A member may be listed several times, and its branches are
    then named `name`, `name#2` and so on.
    """

    def __init__(
        self,
        members: Sequence[Member[Any]],
        *,
        name: str = "parallel",
        until: Literal["all", "first"] | int = "all",
        **options: Unpack[MemberOptions],
    ) -> None:
        super().__init__(members, name, **options)
        if until not in ("all", "first") and not (type(until) is int and 1 <= until <= len(members)):
            raise DefinitionError(f'{self.title} has until={until!r}. Give "all", "first", or 1 to {len(members)}.')
        self.until = until
        self._enough = until if isinstance(until, int) else 1 if until == "first" else None
        self._branches: dict[str, Member[Any]] = {}
        listed: Counter[str] = Counter()
        for member in members:
            listed[member.name] += 1
            self._branches[member.name + (f"#{listed[member.name]}" if listed[member.name] > 1 else "")] = member

    async def act(self, turn: Turn) -> Branches:
        branches = {
            name: partial(turn.give, member, turn.history, branch=str(index), aside=True)
            for index, (name, member) in enumerate(self._branches.items())
        }
        finished: dict[str, TurnResult] = {}
        try:
            won, errors = await run_branches(turn, "branches", branches, enough=self._enough, finished=finished)
        finally:
            turn.say(*(finished[name].answer for name in branches if name in finished))
        if len(won) < (self._enough or 0):
            reasons = " ".join(f"{name}: {error}" for name, error in errors.items())
            raise NoQuorum(f"{self.title} needed {self._enough} answers and got {len(won)}. {reasons}")
        authors = {name: done.last_agent for name, done in won.items()}
        return Branches({name: done.output for name, done in won.items()}, errors, authors)

    def shape(self) -> str:
        return f"a Parallel of {', '.join(self._branches)}, until {self.until}"

    def store(self, output: Any, last_agent: str) -> Any:
        if not isinstance(output, Branches):
            return super().store(output, self.name)
        authors = output._authors
        return {
            "outputs": {name: self._branches[name].store(value, authors[name]) for name, value in output.items()},
            "errors": {name: describe_error(error) for name, error in output.errors.items()},
            "authors": authors,
        }

    def restore(self, data: Any, last_agent: str) -> Any:
        if not (isinstance(data, dict) and data.keys() == {"outputs", "errors", "authors"}):
            return data
        authors = data["authors"]
        outputs = {name: self._branches[name].restore(value, authors[name]) for name, value in data["outputs"].items()}
        return Branches(outputs, {name: rebuild_error(error) for name, error in data["errors"].items()}, authors)
