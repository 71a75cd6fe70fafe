"""Giving readers of a journal whole values of the context, where only edits or layers were stored."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from covey.agents.core._context_events import apply_update, joined_context, whole_fields
from covey.agents.core._events import ContextUpdated, ConversationJoined, RunStarted
from covey.runtime._events import Event


def is_partial(event: Event) -> bool:
    """Whether the journal holds it in another form than a reader should get."""
    if isinstance(event, ContextUpdated):
        return bool(event.edits)
    return isinstance(event, ConversationJoined) and bool(event.layers)


class WholeUpdates:
    """It must be given a run's events in order, from the first."""

    def __init__(self, earlier: Iterable[Event] = ()) -> None:
        self._context: Any = None
        for event in earlier:
            self.of(event)

    def of(self, event: Event) -> Event:
        if isinstance(event, RunStarted):
            self._context = event.context
        elif isinstance(event, ConversationJoined):
            self._context = joined_context(event, self._context)
            if event.layers:
                return replace(event, context=self._context, layers=())
        elif isinstance(event, ContextUpdated):
            self._context = context = apply_update(self._context, event)
            if event.edits:
                return replace(event, changed=whole_fields(event, context), edits=())
        return event
