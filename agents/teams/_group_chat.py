"""A team whose members take turns in one conversation."""

import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from typing import Any, Literal, Unpack

from covey.agents.calls._model_call import call_model, checked_max_tokens
from covey.agents.core._messages import Message
from covey.agents.core._values import to_text
from covey.agents.engine._context import Context
from covey.agents.engine._turn import Turn
from covey.agents.engine._views import LISTENER, SpeakerViews
from covey.agents.members._human import last_word
from covey.agents.members._member import Member, MemberOptions
from covey.agents.models._pool import ModelSpec
from covey.agents.teams._arguments import check_counts, check_functions, check_texts
from covey.agents.teams._speaker import INSTRUCTIONS, RECENT, ask_model, ask_person
from covey.agents.teams._task import request_of
from covey.agents.teams._team import Team, as_name, decide_by
from covey.agents.teams._until import Condition, as_until
from covey.runtime._errors import DefinitionError

Select = Literal["auto", "round_robin", "random", "human"] | Callable[[Context[Any]], Any]
Transitions = Mapping[Any, Iterable[Any]]
"""Maps a speaker to a list of next speakers. Each is a member or a member's name."""
SUMMARY = "Sum up the outcome of this conversation for someone who has not read it. Keep every fact that they need."


class GroupChat(Team[Any]):
    """Members speak in turn until `until` holds, `max_turns` are taken or nobody may speak.

    `select` picks each speaker: "auto" (by `model`, under `instructions`), "round_robin", "random", "human", or a
    function of the context that returns a name, or None to end. It picks among those whom `transitions` allows after
    the last speaker, less those `forbidden`. `present` is a function of the context that names who is in the chat now,
    and `recruit` creates the member for any such name that is not in `members`.

    The output is the last answer or, with `summary` (True, or the request to make), the model's summary of the chat.
    `max_tokens` caps the calls that choose a speaker and write the summary.
    """

    def __init__(
        self,
        members: Sequence[Member[Any]],
        *,
        name: str = "chat",
        select: Select = "auto",
        model: ModelSpec | None = None,
        instructions: str = INSTRUCTIONS,
        max_turns: int | None = 20,
        until: Condition | Sequence[Condition] | None = None,
        transitions: Transitions | None = None,
        forbidden: Transitions | None = None,
        present: Callable[[Context[Any]], Any] | None = None,
        recruit: Callable[[str], Member[Any]] | None = None,
        summary: bool | str = False,
        max_tokens: int | None = None,
        **options: Unpack[MemberOptions],
    ) -> None:
        super().__init__(members, name, **options)
        self.check_listed_once()
        if not callable(select) and select not in ("auto", "round_robin", "random", "human"):
            raise DefinitionError(
                f'{self.title} has select={select!r}. Give "auto", "round_robin", "random", "human" or a function.'
            )
        if max_turns is not None:
            check_counts(self.title, max_turns=max_turns)
        check_functions(self.title, present=present, recruit=recruit)
        check_texts(self.title, instructions=instructions)
        if recruit and not present:
            raise DefinitionError(f"{self.title} has recruit, which needs present to say who joins.")
        self._speakers = [each.name for each in self.regulars()]
        self.select, self.model, self.instructions, self.summary = select, model, instructions, summary
        self.max_turns, self.until = max_turns, as_until(until)
        self.max_tokens = checked_max_tokens(self.title, max_tokens)
        self.present, self.recruit, self.closed = present, recruit, recruit is None
        self.transitions, self.forbidden = self._table("transitions", transitions), self._table("forbidden", forbidden)
        two_take_turns = select == "auto" and model is None and len(self._speakers) <= 2 and not recruit
        self._rule = "round_robin" if two_take_turns else select
        self._chair = model or next(filter(None, (getattr(each, "model", None) for each in members)), None)
        self.model_specs = (self._chair,) if self._rule == "auto" or summary else ()
        self._after = {last: self._allowed(last, self._speakers) for last in ("", *self._speakers)}

    def _table(self, field: str, table: Transitions | None) -> dict[str, list[str]]:
        if not isinstance(table := table or {}, Mapping) or not all(map(_is_list, table.values())):
            raise DefinitionError(f'{self.title} takes lists of names in {field}, as in {{"coder": ["reviewer"]}}.')
        return {self._name(last, field): [self._name(each, field) for each in to] for last, to in table.items()}

    def _name(self, member: Any, field: str) -> str:
        name: str = as_name(member)
        return name if self.recruit else self.member(name, f"{field} names").name

    async def act(self, turn: Turn) -> Any:
        views, cast = SpeakerViews(turn), dict(self.by_name)
        last, output, turns = "", None, 0
        for step in count():
            allowed = await self._present(turn, step, last, cast) if self.present else self._after[last]
            if not allowed or self._rule == "round_robin":
                speaker = allowed[0] if allowed else None
            else:
                speaker = await self._choose(turn, f"{step}/select", views, {name: cast[name] for name in allowed})
            if speaker is not None:
                author, done = turn.last_agent, await views.give(cast[speaker], for_user=not self.summary)
                last, turns = speaker, turns + 1
                if done.output is None or done.output == "":
                    turn.last_agent = author  # an empty reply leaves the previous answer as the output
                else:
                    output = done.output
                over = self.until and await self.until.holds(turn, f"{step}/until", turns, to_text(done.output))
                if not over and turns != self.max_turns:
                    continue
            if not await last_word(turn):
                break
            last, turns = "", 0
        return await self._summarise(turn, views) if self.summary else output

    def _allowed(self, last: str, names: list[str]) -> list[str]:
        """Those of `names` who may follow `last`, starting with the next in order."""
        at = names.index(last) + 1 if last in names else 0
        allowed, forbidden = self.transitions.get(last, names), self.forbidden.get(last, ())
        return [name for name in names[at:] + names[:at] if name in allowed and name not in forbidden]

    async def _present(self, turn: Turn, step: int, last: str, cast: dict[str, Member[Any]]) -> list[str]:
        def checked(names: Any) -> list[str]:
            if not _is_list(names):
                raise DefinitionError(f"The present function of {self.title} returned {names!r}, not a list of names.")
            return [self._name(each, "present") for each in names]

        assert self.present is not None
        here = await decide_by(turn, f"{step}/present", self.present, read=checked)
        for name in here:
            if self.recruit and name not in cast:
                cast[name] = joiner = self.recruit(name)
                if not isinstance(joiner, Member) or joiner.name != name:
                    raise DefinitionError(f'recruit("{name}") returned {joiner!r}. Return an agent of that name.')
        order = [*self._speakers, *(name for name in cast if name not in self.by_name)]
        return [name for name in self._allowed(last, order) if name in here]

    async def _choose(self, turn: Turn, key: str, views: SpeakerViews, allowed: dict[str, Member[Any]]) -> str | None:
        rule, names = self._rule, list(allowed)

        def checked(chosen: Any) -> str | None:
            name: str | None = as_name(chosen)
            if name is not None and name not in names:
                raise DefinitionError(f"{self.title} selected {name!r}, but only these may speak: {', '.join(names)}.")
            return name

        if callable(rule):
            return await decide_by(turn, key, rule, read=checked)
        if len(names) == 1:
            return names[0]
        if rule == "random":
            return str(await turn.decide(key, lambda: random.choice(names)))
        if rule == "human":
            return await ask_person(turn, key, names) or names[0]
        heard, roles = views.view(LISTENER), {name: each.description for name, each in allowed.items()}
        recent = heard[-RECENT:]
        if len(heard) > RECENT and (task := request_of(turn)[1]) not in recent:
            recent.insert(0, task)
        return await ask_model(turn, key, self._chair, self.instructions, recent, roles, self.max_tokens) or names[0]

    async def _summarise(self, turn: Turn, views: SpeakerViews) -> str:
        request = Message("user", self.summary if isinstance(self.summary, str) else SUMMARY)
        heard = views.view(LISTENER).plus([request])
        reply = await call_model(turn, "summary", self._chair, heard, max_tokens=self.max_tokens, for_user=True)
        turn.say(reply.message)
        turn.last_agent = self.name
        return reply.message.text

    def shape(self) -> str:
        rule = "a function" if callable(self._rule) else self._rule
        return f"a GroupChat of {', '.join(self._speakers)}, chosen by {rule}"


def _is_list(names: object) -> bool:
    return isinstance(names, Iterable) and not isinstance(names, str)
