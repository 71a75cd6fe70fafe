"""What the members that are a user's function have in common: `CustomAgent` and workflows."""

from abc import abstractmethod
from collections.abc import Callable
from types import CodeType
from typing import Any

from covey.agents.core._errors import changed_in_replay
from covey.agents.core._events import Replied
from covey.agents.core._messages import Message
from covey.agents.core._outputs import declared_output, exact_output, read_output
from covey.agents.core._tagged import is_wrapped, untagged
from covey.agents.core._values import to_text
from covey.agents.engine._context import Context
from covey.agents.engine._dry import not_recorded
from covey.agents.engine._handoff import Handoff
from covey.agents.engine._invocation import Invocation
from covey.agents.engine._turn import Turn
from covey.agents.members._member import Member
from covey.agents.runs._result import Output
from covey.agents.tools._signature import return_type
from covey.runtime._log import get_logger

log = get_logger("runs")


class CodeMember(Member[Output]):
    """Its answer is recorded, so a resumed run does not call the function again once it has returned."""

    _code: CodeType | None = None
    _rereads_output = True

    @abstractmethod
    async def answer(self, ctx: Context[Any]) -> Any:
        """Call the user's function."""

    async def act(self, turn: Turn) -> Any:
        if replied := turn.recorded("reply", Replied):
            turn.say(*replied.said)
        elif turn.run.dry and not self.is_workflow:
            raise not_recorded()
        else:
            replied = await self._execute(turn)
        # An answer that only passes on what a member has just said is not said twice.
        if replied.message and not (replied.said and replied.said[-1].text == replied.message.text):
            turn.speak("reply", replied.message)
        if replied.handoff is not None:
            return Handoff(replied.handoff)
        data = replied.message.text if replied.message and replied.output is None else replied.output
        try:
            return read_output(self.output_type, data) if self.is_workflow else self.restore(data, self.name)
        except ValueError as error:
            raise changed_in_replay(f'What "{self.name}" returned can no longer be read: {error}.') from error

    async def _execute(self, turn: Turn) -> Replied:
        ctx, start = Context(turn, "reply", self._code, self.is_workflow), len(turn.history)
        await (invocation := Invocation(ctx)).run(self.answer, timeout=None, must_finish=False)
        if invocation.error is None and not invocation.was_stopped:
            replied = self._as_event(invocation.value)
            replied.said, replied.is_workflow = tuple(turn.history[start:]), self.is_workflow
            turn.finish("reply", replied)
        invocation.raise_if_failed(f'"{self.name}"')
        return replied

    def _as_event(self, value: Any) -> Replied:
        replied = Replied()
        if isinstance(value, Handoff):
            replied.handoff, value = value.to, value.result
        value, what = value.text if isinstance(value, Message) else value, f'What "{self.name}" returned'
        if self.is_workflow:
            data = exact_output(value, self.output_type, what)
        else:
            data, lost = declared_output(value, self.output_type, what)
            if lost:
                log.warning("an output comes back changed", agent=self.name, field=lost.where, reason=str(lost))
        if data is not None:
            replied.message = Message("assistant", to_text(untagged(data) if is_wrapped(data) else data), self.name)
            replied.output = None if isinstance(data, str) else data
        return replied


def output_type_of(function: Callable[..., Any]) -> Any:
    kind = return_type(function)
    return None if kind is Message or Handoff in (kind, *getattr(kind, "__args__", ())) else kind
