"""A stand-in for an agent or team that is hosted on a node of the cluster."""

from typing import Any, Unpack, overload

from typing_extensions import TypeForm

from covey.agents.core._classes import is_declared
from covey.agents.core._tagged import is_wrapped
from covey.agents.engine._dry import not_recorded
from covey.agents.engine._handoff import Handoff
from covey.agents.engine._turn import Turn
from covey.agents.members._member import Member, MemberOptions
from covey.agents.remote._sender import send_to_worker
from covey.agents.runs._blueprint import ELSEWHERE
from covey.agents.runs._result import Output
from covey.runtime._errors import DefinitionError


class Remote(Member[Output]):
    """Whatever agent or team a node hosts under `name`, this node included.

    It works with that node's `deps` and models, and with this run's budget, journal and context. Its output arrives as
    plain data, or as `output` if that is given.

    With a `version`, only hosts of that version take its turns. With none, a run stays with the version that took its
    first turn, which is the highest that is hosted at the time.
    """

    closed = False
    _rereads_output = True

    @overload
    def __init__(self, name: str, *, output: type[Output] | None = None, **options: Unpack[MemberOptions]) -> None: ...
    @overload
    def __init__(self, name: str, *, output: TypeForm[Output], **options: Unpack[MemberOptions]) -> None: ...
    def __init__(self, name: str, *, output: Any = None, **options: Unpack[MemberOptions]) -> None:
        super().__init__(name, **options)
        self.output_type = output
        if self.guards and (self.guards.tool or self.guards.approve_after_untrusted):
            raise DefinitionError(
                f'Remote("{name}") cannot guard tool calls, which are made on another node. '
                "Give those guards to the agent itself, where it is hosted."
            )

    async def act(self, turn: Turn) -> Any:
        if turn.run.dry:
            raise not_recorded()
        result = await send_to_worker(turn, self._version)
        turn.history, turn.last_agent = result.history, result.last_agent
        result.raise_if_unfinished()
        if result.handoff:
            return Handoff(result.handoff)
        # The worker's own class counts only if this side has declared it.
        output = self.restore(result.output, self.name)
        if is_wrapped(result.output) and not is_declared(output, self.output_type):
            return self._restore_untagged(result.output)
        return output

    def shape(self) -> str:
        return ELSEWHERE
