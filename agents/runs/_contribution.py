"""What a run leaves in its conversation at the end of a turn there."""

from dataclasses import dataclass, replace
from typing import Any

from covey.agents.core._events import ConversationJoined, ModelFinished
from covey.agents.core._file_history import FileHistory
from covey.agents.core._layers import layers_for
from covey.agents.core._messages import Message
from covey.agents.core._values import adapter_for
from covey.agents.runs._late_messages import added_since
from covey.agents.runs._snapshot import RunSnapshot
from covey.runtime._labels import own_labels, tags_for
from covey.runtime._packing import apart_if_large


@dataclass(frozen=True, slots=True)
class Contribution:
    """It is the conversation's part with this `number`. `parts` also has the run's earlier ones, if they are void."""

    number: int
    parts: dict[int, list[dict[str, Any]]]
    is_later_turn: bool
    speaker: str
    context: Any
    """None if it is stored as `layers`."""
    layers: list[Any]
    replaces_layers: bool
    files: dict[str, bytes | None]
    """Those that it has changed in this turn. None stands for one that it has deleted."""
    has_untrusted_files: bool
    own_tags: list[str]
    passed_tags: list[str]
    """Those of the labels that another run passed on with its message."""


def contribution(snapshot: RunSnapshot) -> Contribution | None:
    """None if the run has not stopped, or has stopped without having had its turn."""
    started, first, turn, ended = snapshot.started, snapshot.joined, snapshot.turn, snapshot.ended
    if not (first and turn and ended):
        return None
    changed = sorted(snapshot.changed_files)
    if ended.error and ended.error["type"] == "Blocked":  # What a guard refused must not reach a later run's model.
        changed = []
        parts: dict[int, Any] = {event.runs: [] for event in snapshot.events if isinstance(event, ConversationJoined)}
    elif started.steps_aside:
        added = added_since(snapshot.told or [], snapshot.messages, turn.runs)
        parts = {turn.runs: _stored(_marked_untrusted(added, snapshot))}
    else:
        parts = {turn.runs: _stored(_marked_untrusted(snapshot.messages, snapshot))}
    layers = layers_for(snapshot.context, first.layers)
    files = FileHistory(snapshot.events)
    return Contribution(
        number=turn.runs,
        parts=parts,
        is_later_turn=turn is not first,
        speaker=ended.agent,
        context=None if layers else snapshot.context,
        layers=[apart_if_large(each.data, each.apart_from) for each in layers],
        replaces_layers=bool(layers or first.layers) or turn is not first,
        files={name: files.read(name).data for name in changed},
        has_untrusted_files=snapshot.untrusted and bool(changed),
        own_tags=tags_for(None, own_labels(started.labels, started.passed_on)),
        passed_tags=tags_for(None, started.passed_on),
    )


def _marked_untrusted(messages: list[Message], snapshot: RunSnapshot) -> list[Message]:
    """A guard, middleware or a team can pass on what a model found on the web in a message of its own."""
    if not snapshot.untrusted or not messages or any(message.untrusted for message in messages):
        return messages
    has_searched = any(isinstance(event, ModelFinished) and event.message.untrusted for event in snapshot.events)
    return [*messages[:-1], replace(messages[-1], untrusted=True)] if has_searched else messages


def _stored(messages: list[Message]) -> list[dict[str, Any]]:
    stored: list[dict[str, Any]] = adapter_for(list[Message]).dump_python(messages, exclude_defaults=True)
    for media in (each for message in stored for each in message.get("media", ())):
        media["data"] = apart_if_large(media["data"])
    return stored
