"""Reading the shared context from the events that set or change it."""

from typing import Any

from covey.agents.core._context_updates import with_changes
from covey.agents.core._events import ContextUpdated, ConversationJoined
from covey.agents.core._layers import context_in


def joined_context(joined: ConversationJoined, otherwise: Any) -> Any:
    """The context that a run was left by its conversation, or `otherwise` if it was left none."""
    return context_in(joined.layers) if joined.layers else otherwise if joined.context is None else joined.context


def apply_update(context: Any, update: ContextUpdated) -> dict[str, Any]:
    return with_changes(context, update.changed, update.removed, update.edits)


def whole_fields(update: ContextUpdated, after: dict[str, Any]) -> dict[str, Any]:
    """The fields that `update` changed or edited, with their values in the context `after` it."""
    return update.changed | {name: after[name] for name in (str(edit.path[0]) for edit in update.edits)}
