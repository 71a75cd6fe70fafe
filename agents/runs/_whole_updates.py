"""Giving readers of a journal the whole value of each field that an update changed, where only edits were stored."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from covey.agents.core._events import ContextUpdated, ConversationJoined, RunStarted, apply_update
from covey.runtime._events import Event


class WholeUpdates:
    """It must be given a run's events in order, from the first."""

    def __init__(self, earlier: Iterable[Event] = ()) -> None:
        self._context: Any = None
        for event in earlier:
            self.of(event)

    def of(self, event: Event) -> Event:
        if isinstance(event, RunStarted | ConversationJoined) and event.context is not None:
            self._context = event.context
        elif isinstance(event, ContextUpdated):
            self._context = context = apply_update(self._context, event)
            if event.edits:
                edited = {name: context[name] for name in (str(edit.path[0]) for edit in event.edits)}
                return replace(event, changed=event.changed | edited, edits=())
        return event
