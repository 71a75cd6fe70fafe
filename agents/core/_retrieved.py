"""Reading the sources that a run has retrieved from its events."""

from collections.abc import Iterable

from covey.agents.core._events import ModelFinished, Noted
from covey.agents.core._source import Source
from covey.runtime._events import Event

SOURCES = "sources"
"""The topic under which a retriever notes what it returned."""


def sources_in(events: Iterable[Event]) -> list[Source]:
    """What retrievers returned and hosted searches found, each once."""
    found: list[Source] = []
    for event in events:
        if isinstance(event, ModelFinished):
            found += event.message.sources
        elif isinstance(event, Noted) and event.topic == SOURCES:
            found += [Source(**row) for row in event.value]
    return list(dict.fromkeys(found))
