"""The turns of a run's members as AG-UI subagents."""

from collections.abc import Callable

from ag_ui import core as ui

from covey.runtime.runs._path import StepPath
from covey.server.ag_ui._messages import Events


class Subagents:
    """A journal has no event for the end of a turn. It is over when the next begins, or when what it is in ends."""

    def __init__(self, id_of: Callable[[object], str], is_call: Callable[[StepPath], bool]) -> None:
        self._id_of, self._is_call = id_of, is_call
        self._unfinished: dict[StepPath, str] = {}
        """The name of each member whose turn has begun and is not known to be over, by the turn's path."""
        self._announced: dict[StepPath, None] = {}

    def around(self, path: StepPath) -> str | None:
        """The id of the innermost one that a step is in."""
        return next((self._id_of(turn) for turn in reversed(path.prefixes()) if turn in self._announced), None)

    def begin(self, turn: StepPath, member: str) -> Events:
        # A turn's path ends in a member and a number. Turns that run at once differ before that.
        for earlier in [each for each in self._unfinished if each[:-2] == turn[:-2]]:
            yield from self.finish_below(earlier)
        self._unfinished[turn] = member
        yield from self.announce(turn)

    def announce(self, path: StepPath) -> Events:
        """Start those that a step is in, as is needed again after an interrupt."""
        for turn in path.prefixes():
            if turn in self._unfinished and turn not in self._announced:
                parent = self.around(turn)
                call = next(filter(self._is_call, reversed(turn.prefixes())), None)
                self._announced[turn] = None
                yield ui.SubagentStartedEvent(
                    subagent_run_id=self._id_of(turn),
                    name=self._unfinished[turn],
                    parent_subagent_run_id=parent,
                    parent_tool_call_id=self._id_of(call) if call and self.around(call) == parent else None,
                )

    def finish_below(self, path: StepPath, error: str | None = None) -> Events:
        """End the one at `path` and those inside it, innermost first."""
        for turn in reversed([each for each in self._unfinished if each[: len(path)] == path]):
            del self._unfinished[turn]
            if turn in self._announced:
                del self._announced[turn]
                if error is None:
                    yield ui.SubagentFinishedEvent(subagent_run_id=self._id_of(turn))
                else:
                    yield ui.SubagentErrorEvent(subagent_run_id=self._id_of(turn), message=error)

    def suspend(self, interrupts: list[ui.Interrupt]) -> Events:
        while self._announced:
            id = self._id_of(self._announced.popitem()[0])
            own = [each.id for each in interrupts if each.subagent_run_id == id]
            outcome = ui.SubagentFinishedSuspendedOutcome(interrupt_ids=own)
            yield ui.SubagentFinishedEvent(subagent_run_id=id, outcome=outcome)
