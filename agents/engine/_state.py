"""Reading and updating the shared context from a user's function."""

from collections.abc import Callable
from typing import Any

from covey.agents.core._context_updates import ContextEdit, changes, with_changes
from covey.agents.core._contexts import differing_fields, read_context
from covey.agents.core._edits import taking_text_from
from covey.agents.core._events import ContextUpdated
from covey.agents.engine._call import Call
from covey.agents.engine._calls import Calls
from covey.agents.engine._concurrency import resolved
from covey.runtime._errors import DefinitionError
from covey.runtime._log import get_logger

log = get_logger("runs")

_WATCHED = 8
"""How many of a function's snapshots are checked for changes when it ends."""


class StateReader:
    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self._given: list[tuple[Any, Any]] = []

    def read(self) -> Any:
        calls = self._calls
        data = calls.replayer.state() if calls.is_open else calls.turn.run.steps.context
        state = read_context(calls.turn.run.context_type, data)
        if len(self._given) < _WATCHED:
            self._given.append((state, data))
        return state

    def warn_of_lost_changes(self) -> None:
        """A snapshot that was changed and then stored with `update` has lost nothing."""
        kind, latest = self._calls.turn.run.context_type, self._calls.turn.run.steps.context
        for state, data in self._given:
            if state is None or not (changed := differing_fields(state, fresh := read_context(kind, data))):
                continue
            # A field that was never stored may have another default each time that it is read.
            was_assigned = changed != differing_fields(fresh, read_context(kind, data))
            if was_assigned and differing_fields(state, read_context(kind, latest)):
                return self.warn()

    def warn(self) -> None:
        turn = self._calls.turn
        log.warning(
            "ctx.state is a snapshot, so assigning to it changes nothing. Use ctx.update",
            agent=turn.member.name,
            run_id=turn.run.run_id,
        )


async def update(calls: Calls, change: Callable[[Any], Any]) -> Any:
    turn = calls.turn
    steps, kind = turn.run.steps, turn.run.context_type

    async def perform(call: Call) -> dict[str, Any]:
        while (done := turn.recorded(call.key, ContextUpdated)) is None:
            version, before = steps.version, steps.context
            edit = ContextEdit(kind, before)
            after = edit.finish(await resolved(change(edit.state)), strict=turn.member.is_workflow)
            path = f"{turn.path}/{call.key}"
            event = ContextUpdated(agent=turn.member.name, path=path, **changes(before, after)._asdict())
            # The same value again, but sharing with `before` all that has not changed, which makes it quick to compare.
            edits = [taking_text_from(after, each) for each in event.edits]
            after = with_changes(before, event.changed, event.removed, edits)
            if await steps.update(event, version, after):
                return after
        changed = await calls.replayer.view.past.whole_fields(done)
        return with_changes(steps.context, changed, done.removed)

    if steps.context is None:
        raise DefinitionError("This run has no shared context. Pass context=... to run, or give a context_type.")
    return read_context(kind, await calls.make("update", perform))
