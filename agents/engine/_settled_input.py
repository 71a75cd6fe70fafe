"""A typed task or signal that stays the same on a replay, though its type fills in what the sender left out."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from covey.agents.core._errors import changed_in_replay
from covey.agents.core._exact import pack_value, unpack_value
from covey.agents.core._tagged import is_plain
from covey.agents.core._values import to_data
from covey.runtime._errors import DefinitionError
from covey.runtime._events import Decided

if TYPE_CHECKING:
    from covey.agents.engine._turn import Turn


def settled_input(turn: Turn, key: str, kind: Any, sent: Any, value: Any) -> Any:
    """`value` is what `kind` has made of the JSON `sent`. If that added to it, such as a new id, it is recorded."""
    if (decided := turn.recorded(key, Decided)) is None:
        try:
            if is_plain(value) or to_data(value, "") == sent:
                return value
            decided = turn.settle(key, pack_value(value, kind, ""))
        except DefinitionError:  # It holds something that is never stored, such as a secret.
            return value
    try:
        return unpack_value(decided.value, kind)
    except ValueError as error:
        raise changed_in_replay(f'An input of "{turn.member.name}" can no longer be read: {error}') from error
