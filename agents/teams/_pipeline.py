"""A team whose members work one after another."""

from collections.abc import Sequence
from typing import Any, Unpack, overload

from covey.agents.core._messages import Message
from covey.agents.core._transcript import Transcript
from covey.agents.core._values import to_text
from covey.agents.engine._turn import Turn
from covey.agents.members._human import Human, last_word
from covey.agents.members._member import Member, MemberOptions
from covey.agents.runs._result import Output
from covey.agents.teams._team import Team


class _Options(MemberOptions, total=False):
    name: str
    carry_task: bool


class Pipeline(Team[Output]):
    """A team that works in order. Each member's output is the next one's task, and the last one's is the team's.

    A typed output is carried over as JSON, which `ctx.task_as(Type)` reads back. With `carry_task`, every member also
    sees the pipeline's own task and all earlier outputs.

    A type checker knows the output's type if the members are a tuple. With a list, write `Pipeline[Type]([...])`.
    """

    @overload  # a person who is listed last may only be asked at the end, and then gives no output
    def __init__(self, members: tuple[*tuple[Member[Any], ...], Human], **options: Unpack[_Options]) -> None: ...
    @overload
    def __init__(
        self, members: tuple[*tuple[Member[Any], ...], Member[Output]], **options: Unpack[_Options]
    ) -> None: ...
    @overload
    def __init__(self, members: Sequence[Member[Any]], **options: Unpack[_Options]) -> None: ...
    def __init__(
        self,
        members: Sequence[Member[Any]],
        *,
        name: str = "pipeline",
        carry_task: bool = False,
        **options: Unpack[MemberOptions],
    ) -> None:
        super().__init__(members, name, **options)
        self.carry_task = carry_task
        self._stages = self.regulars()

    async def act(self, turn: Turn) -> Any:
        while True:
            seen, output = turn.history, None
            for number, stage in enumerate(self._stages, 1):
                done = await turn.give(stage, seen, keep=True, for_user=number == len(self._stages))
                carried = Message("user", to_text(output := done.output), stage.name)
                seen = seen.plus([carried]) if self.carry_task else Transcript([carried])
            if not await last_word(turn):
                return output

    def shape(self) -> str:
        return f"a Pipeline of {', '.join(member.name for member in self.members)}"
