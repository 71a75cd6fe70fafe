"""A team whose members answer on their own, argue, and settle."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from covey.agents.core._errors import OutputError
from covey.agents.core._messages import Message
from covey.agents.core._values import to_text
from covey.agents.engine._branches import run_branches
from covey.agents.engine._request import TurnResult
from covey.agents.engine._turn import Turn
from covey.agents.members._member import Member, MemberOptions
from covey.agents.teams._arguments import check_counts, check_functions
from covey.agents.teams._speaker import read_name
from covey.agents.teams._task import ask_judge
from covey.agents.teams._team import Team, as_name
from covey.runtime._errors import DefinitionError

_OPENING = 'Give your reasons, then end with a line "Answer: " and your answer.'
_REBUTTAL = (
    'Weigh what the others said. Give your reasons, then end with a line "Answer: " and your answer, changed or not. '
    'To take up what another member proposed, end with "Accept: " and their name.'
)
_RULING = 'They do not agree, so you decide. End with a line "Answer: " and your ruling, or "Accept: " and a name.'
_LAST_LINE = re.compile(r"\b(?:(accept)|answer)[*_]*[ \t]*[:\uff1a][*_\s]*(\S.*)", re.IGNORECASE)


@dataclass(frozen=True)
class Verdict:
    """The output of a `Debate`: its `answer`, and how many `rounds` it took.

    `votes` has each member's last answer, `dissent` the last full reply of each member who disagrees, and `errors` the
    reason that any member dropped out.
    """

    answer: str
    settled_by: str
    """"agreement", "vote", "tie" (the side of the member listed first) or "judge"."""
    rounds: int
    votes: dict[str, str]
    dissent: dict[str, str]
    errors: dict[str, str]

    def __str__(self) -> str:
        return self.answer


class Debate(Team[Verdict]):
    """Members answer at once and unseen, then read each other's reasons and answer again, for `rounds` in all.

    It stops as soon as all agree. Otherwise the `judge` decides, which may be a `Human`, or else a vote does, in which
    a member counts for its `weights` entry or 1. `position` reads the answer to compare from a member's output; by
    default that is its last "Answer:" line, its `answer` field, or all of it.
    """

    output_type = Verdict

    def __init__(
        self,
        members: Sequence[Member[Any]],
        *,
        name: str = "debate",
        rounds: int = 3,
        judge: Member[Any] | None = None,
        weights: Mapping[Any, float] | None = None,
        position: Callable[[Any], Any] | None = None,
        **options: Unpack[MemberOptions],
    ) -> None:
        super().__init__([*members, judge] if judge and isinstance(members, list | tuple) else members, name, **options)
        if len(members) < 2 or len(self.by_name) < len(self.members):
            raise DefinitionError(
                f"{self.title} needs two or more different members, and its judge is not one of them."
            )
        check_counts(self.title, rounds=rounds)
        check_functions(self.title, position=position)
        if not isinstance(weights, Mapping | None):
            raise DefinitionError(f'{self.title} takes weights by name, as in {{"{members[0].name}": 2}}.')
        if judge and weights:
            raise DefinitionError(f"{self.title} has a judge, so there is no vote to weigh. Leave one of them out.")
        self.weights = {as_name(voter): weight for voter, weight in (weights or {}).items()}
        for voter, weight in self.weights.items():
            self.member(voter, "weights names")
            if not isinstance(weight, int | float) or not 0 <= weight < float("inf"):
                raise DefinitionError(f'{self.title} gives "{voter}" a weight of {weight!r}. Give a number, 0 or more.')
        self.debaters, self.rounds, self.judge, self.position = tuple(members), rounds, judge, position

    async def act(self, turn: Turn) -> Verdict:
        views = {member.name: turn.history.plus([Message("user", _OPENING)]) for member in self.debaters}
        votes: dict[str, str] = {}
        errors: dict[str, str] = {}
        for number in range(1, self.rounds + 1):
            branches = {name: partial(turn.give, self.by_name[name], view, aside=True) for name, view in views.items()}
            spoke: dict[str, TurnResult] = {}
            try:
                spoke, failed = await run_branches(turn, f"round/{number}", branches, finished=spoke)
            finally:
                turn.say(*(spoke[name].answer for name in branches if name in spoke))
            errors |= {name: str(error) for name, error in failed.items()}
            reasons = {name: done.answer.text for name, done in spoke.items()}
            votes = self._votes({name: done.output for name, done in spoke.items()}, votes)
            if agreed := all(votes.values()) and len(set(map(_plain, votes.values()))) == 1:
                break
            views = {name: views[name].plus([*_hearing(reasons, name), Message("user", _REBUTTAL)]) for name in spoke}
        answer = ""
        # If all but one member failed, that one's answer does not count as agreement.
        if agreed and len(votes) > 1:
            answer, how = next(iter(votes.values())), "agreement"
        elif self.judge:
            ruled = await ask_judge(turn, self.judge, *(f"{name}: {text}" for name, text in reasons.items()), _RULING)
            turn.say(ruled.answer)
            answer, how = self._read(ruled.output, votes)[0], "judge"
        if not answer:
            answer, how = self._count(votes)
        dissent = {name: reasons[name] for name, vote in votes.items() if _plain(vote) != _plain(answer)}
        # For readers of the journal: within another team, the verdict is nobody's stored output.
        turn.settle("settled", {"answer": answer, "settled_by": how, "rounds": number, "votes": votes})
        turn.speak("verdict", Message("assistant", answer, self.name))
        return Verdict(answer, how, number, votes, dissent, errors)

    def _votes(self, outputs: dict[str, Any], earlier: dict[str, str]) -> dict[str, str]:
        read = {name: self._read(output, earlier) for name, output in outputs.items()}
        votes = {name: vote for name, (vote, _) in read.items()}
        # Members who accept each other's proposals in the same round would otherwise swap answers every round.
        for proposal in earlier.values():
            authors = {name for name, (_, accepts) in read.items() if accepts and earlier[name] == proposal}
            if all(name in authors or _plain(vote) == _plain(proposal) for name, vote in votes.items()):
                return votes | dict.fromkeys(authors, proposal)
        return votes

    def _read(self, output: Any, proposals: dict[str, str]) -> tuple[str, bool]:
        """Return the answer in `output`, and whether it accepts another member's proposal."""
        lines = _LAST_LINE.findall(output) if isinstance(output, str) else []
        if lines and lines[-1][0] and (proposer := read_name(lines[-1][1], proposals)):
            return proposals[proposer], True
        if self.position:
            return to_text(self.position(output)), False
        if isinstance(output, str):
            return (lines[-1][1].strip(" \t\r*_") if lines else output.strip()), False
        field = output.get("answer", output) if isinstance(output, dict) else getattr(output, "answer", output)
        return to_text(field), False

    def _count(self, votes: dict[str, str]) -> tuple[str, str]:
        sides: dict[str, list[str]] = {}
        for name, vote in votes.items():
            if vote:
                sides.setdefault(_plain(vote), []).append(name)
        if not sides:
            raise OutputError(f'No member of "{self.name}" gave an answer.')
        totals = {names[0]: round(sum(self.weights.get(name, 1) for name in names), 9) for names in sides.values()}
        leaders = [name for name, total in totals.items() if total == max(totals.values())]
        return votes[leaders[0]], "vote" if len(leaders) == 1 else "tie"

    def shape(self) -> str:
        return f"a Debate of {', '.join(member.name for member in self.members)}"


def _hearing(reasons: dict[str, str], name: str) -> list[Message]:
    """The messages of one round from the viewpoint of `name`: its own answer, then those of the others."""
    others = [Message("user", text, other) for other, text in reasons.items() if other != name]
    return [Message("assistant", reasons[name], name), *others]


def _plain(answer: str) -> str:
    return " ".join(answer.casefold().split()).strip("*_`\"'").rstrip(".!").strip("*_`\"'")
