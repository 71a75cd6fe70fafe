"""A team whose members pass the conversation to one another."""

from collections.abc import Callable, Sequence
from itertools import count
from typing import Any, Unpack

from covey.agents.calls._history import HistoryPolicy, as_policy
from covey.agents.core._events import HandedOff
from covey.agents.core._messages import Message
from covey.agents.engine._context import Context
from covey.agents.engine._turn import Turn
from covey.agents.members._human import last_word
from covey.agents.members._member import Member, MemberOptions
from covey.agents.teams._team import Team, as_name, decide_by

_ONE_HANDOFF = {"handoffs": 1}


class Swarm(Team[Any]):
    """A team whose members hand the conversation on. The first starts, and each works until it answers or hands off.

    An answer ends the run, unless `after` says who goes on: a name, or a function of the context that returns a name
    or None. `history` filters what the receiver of a handoff sees; the run's own transcript stays whole. The next
    message of a conversation goes to whoever spoke last, or to the first member again if not `sticky`. `start` names
    another member to be the first, in the same ways as `after`.
    """

    def __init__(
        self,
        members: Sequence[Member[Any]],
        *,
        name: str = "swarm",
        after: str | Member[Any] | Callable[[Context[Any]], Any] | None = None,
        history: HistoryPolicy | Callable[[Sequence[Message]], Sequence[Message]] | None = None,
        sticky: bool = True,
        start: str | Member[Any] | Callable[[Context[Any]], Any] | None = None,
        **options: Unpack[MemberOptions],
    ) -> None:
        super().__init__(members, name, **options)
        self.check_listed_once()
        self.after, self._start_with = as_name(after), as_name(start)
        for option, named in (("after", self.after), ("start", self._start_with)):
            if named is not None and not callable(named):
                self.member(str(named), f"{option} names")
        self.history, self.sticky = as_policy(history), sticky
        self.model_specs = self.history.model_specs if self.history else ()
        self._targets = {member.name: member.description for member in members}

    def check_handoff(self, member: Member[Any], to: str) -> None:
        self.member(to, f'Agent "{member.name}" hands off to')

    async def act(self, turn: Turn) -> Any:
        speaker, seen = self._holder(turn.request.speaker), None
        speaker = speaker or (self.members[0] if self._start_with is None else await self._first(turn))
        for step in count():
            done = await turn.give(speaker, seen, keep=True, targets=self._targets)
            if (to := done.handoff or await self._after(turn, step, speaker)) is None:
                if await last_word(turn):
                    seen = None
                    continue
                return done.output
            receiver = self.member(to, f'Agent "{speaker.name}" hands off to')
            await turn.record(f"{step}/handoff", HandedOff(agent=speaker.name, to=to, spent=_ONE_HANDOFF))
            speaker = receiver
            seen = await self.history.window(turn, str(step), getattr(speaker, "model", None)) if self.history else None

    def _holder(self, spoke_last: str) -> Member[Any] | None:
        """The member that a conversation has stayed with."""
        if not (self.sticky and spoke_last):
            return None
        holders = (member for member in self.members if member.members and member.blueprint.find(spoke_last))
        return self.by_name.get(spoke_last) or next(holders, None)

    async def _first(self, turn: Turn) -> Member[Any]:
        start = self._start_with
        name = start if isinstance(start, str) else await decide_by(turn, "start", start, read=as_name)
        return self.members[0] if name is None else self.member(name, "start names")

    async def _after(self, turn: Turn, step: int, speaker: Member[Any]) -> str | None:
        if self.after is None or isinstance(self.after, str):
            return None if self.after == speaker.name else self.after
        chosen: str | None = await decide_by(turn, f"{step}/after", self.after, read=as_name)
        return chosen

    def shape(self) -> str:
        if callable(self._start_with):
            return "a Swarm whose first member is chosen by a function"
        return f'a Swarm that starts with "{self._start_with or self.members[0].name}"'
