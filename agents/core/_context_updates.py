"""An update of the shared context: which stored fields it changes, and which it carries along without knowing them."""

from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

from covey.agents.core._contexts import differing_fields, exact_fields, read_context, write_context
from covey.agents.core._edits import Edit, edits_between, is_extended, is_large, is_same, with_edit
from covey.agents.core._tagged import TAG, is_wrapped
from covey.agents.core._values import to_data
from covey.runtime._packing import pack


class ContextEdit:
    """`state` is a copy of the context for a user's function to edit."""

    def __init__(self, kind: Any, stored: dict[str, Any]) -> None:
        self._kind, self._stored = kind, stored
        self.state = read_context(kind, stored)
        self._known = self._as_data(self.state)
        """The stored context as this process's classes would write it, without the fields that they lack."""

    def finish(self, returned: Any, *, strict: bool) -> dict[str, Any]:
        """The data to store, now that the function has edited `state` or has `returned` another model."""
        state = self.state
        is_another = returned is not state and type(returned) is type(state) and not isinstance(state, dict)
        if is_another and is_same(self._as_data(state), self._known):
            state = returned
        new = write_context(self._kind, state, strict=strict, before=self._stored)
        if self._known is not self._stored:
            new = self._with_unknown_fields(new)
        # A model has no order of its own to store.
        return new if isinstance(state, dict) else {name: new[name] for name in self._stored | new if name in new}

    def _as_data(self, state: Any) -> dict[str, Any]:
        with suppress(ValueError):
            if to_data(state, "The context") == self._stored:
                return self._stored
        return exact_fields(self._kind, state)[0]

    def _with_unknown_fields(self, new: dict[str, Any]) -> dict[str, Any]:
        """An old field that a migration reads would undo the update, so then that one is dropped."""
        merged = _carry_fields(self._stored, self._known, new)
        if is_same(merged, new):
            return new
        wanted = read_context(self._kind, new)
        if self._reads_as(merged, wanted):
            return merged
        for name, item in merged.items():
            if item is not new.get(name) and self._reads_as(new | {name: item}, wanted):
                new = new | {name: item}
        return new

    def _reads_as(self, data: dict[str, Any], wanted: Any) -> bool:
        with suppress(Exception):
            return not differing_fields(wanted, read_context(self._kind, data))
        return False


def unsettled_defaults(kind: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """The fields that would come out differently at each read, as a new one with a random default does, as data."""
    if not (names := differing_fields(read_context(kind, stored), read_context(kind, stored))):
        return {}
    after = ContextEdit(kind, stored).finish(None, strict=False)
    return {name: item for name, item in after.items() if name in names and not is_same(stored.get(name), item)}


class Change(NamedTuple):
    """The top-level fields that `changed`, with their new values, and the names of those that were `removed`.

    A field that has moved in the order of a dict is removed, and then added again. A large one has `edits` instead.
    """

    changed: dict[str, Any]
    removed: tuple[str, ...]
    edits: tuple[Edit, ...]


def changes(before: dict[str, Any], after: dict[str, Any]) -> Change:
    if is_extended(before, after):
        return Change(dict(islice(after.items(), len(before), None)), (), ())
    names, in_order, moved = list(after), iter(before), {}
    for at, name in enumerate(names):
        if name not in in_order:
            moved = dict.fromkeys(names[at:])
            break
    changed, edits = {}, list[Edit]()
    for name, item in after.items():
        if name not in moved and is_large(before[name]):
            edits += edits_between(before[name], item, (name,))
        elif name in moved or not is_same(before[name], item):
            changed[name] = item
    return Change(changed, tuple(name for name in before if name in moved or name not in after), tuple(edits))


def with_changes(
    context: Any, changed: dict[str, Any], removed: tuple[str, ...], edits: Iterable[Edit] = ()
) -> dict[str, Any]:
    kept = {name: value for name, value in context.items() if name not in removed} if context and removed else context
    return reduce(with_edit, edits, (kept or {}) | changed)


def _carry(stored: Any, known: Any, new: Any) -> Any:
    """`new`, with the parts of `stored` that are missing from `known`."""
    if is_wrapped(stored) and is_same(known, new):
        return stored
    if all(isinstance(each, dict) and each.get(TAG) == stored.get(TAG) for each in (stored, known, new)):
        return new if TAG in new and stored.get("of") != new.get("of") else _carry_fields(stored, known, new)
    if all(isinstance(each, list) for each in (stored, known, new)) and len(stored) == len(known):
        return [item if at is None else _carry(stored[at], known[at], item) for at, item in _origins(known, new)]
    return new


def _carry_fields(stored: dict[str, Any], known: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    merged = {name: _carry(stored.get(name), known.get(name), item) for name, item in new.items()}
    return merged | {name: item for name, item in stored.items() if name not in known and name not in new}


def _origins(known: list[Any], new: list[Any]) -> list[tuple[int | None, Any]]:
    """Each new item with the place that it had: that of an equal item, or its own if it looks edited there."""
    places: dict[bytes, deque[int]] = defaultdict(deque)
    for at, item in enumerate(known):
        places[pack(item)].append(at)
    origins = [same.popleft() if (same := places[pack(item)]) else None for item in new]
    for at in {at for left in places.values() for at in left if at < len(new) and origins[at] is None}:
        old, item = known[at], new[at]
        if isinstance(old, dict) and isinstance(item, dict) and any(pair in old.items() for pair in item.items()):
            origins[at] = at
    return list(zip(origins, new, strict=True))
