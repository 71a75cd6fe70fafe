"""The shared context as each recorded update left it, for a function that makes those updates again."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

from covey.agents.core._context_events import apply_update, joined_context, whole_fields
from covey.agents.core._events import ContextUpdated, ConversationJoined, RunStarted

if TYPE_CHECKING:
    from covey.agents.engine._turn import Turn


class PastContexts:
    """A function mostly asks in the journal's order, so each answer starts from the one before."""

    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._context: Any = None
        self._later: deque[ContextUpdated] = deque()

    async def whole_fields(self, update: ContextUpdated) -> dict[str, Any]:
        """The fields that `update` changed, with the values that it gave them."""
        if not update.edits:
            return update.changed
        if not any(event.path == update.path for event in self._later):
            await self._start_again()
        while True:
            self._context = apply_update(self._context, event := self._later.popleft())
            if event.path == update.path:
                return whole_fields(update, self._context)

    async def _start_again(self) -> None:
        context = (await self._turn.events(RunStarted))[0].context
        for joined in await self._turn.events(ConversationJoined):
            context = joined_context(joined, context)
        self._context, self._later = context, deque(await self._turn.events(ContextUpdated))
