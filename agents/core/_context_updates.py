"""An update of the shared context: which stored fields it changes, and which it carries along without knowing them."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from itertools import islice
from typing import Any, NamedTuple

from covey.agents.core._contexts import differing_fields, exact_fields, read_context, write_context
from covey.agents.core._edits import Edit, edits_between, is_extended, is_large, is_same, with_edit
from covey.agents.core._objects import fields_of, is_record
from covey.agents.core._tagged import TAG, is_wrapped
from covey.agents.core._values import to_data
from covey.runtime._packing import pack

EarlierForms = dict[bytes | None, bytes | None]
"""For the packed data of a list's item, what that object held before the update, or None if that is ambiguous."""


class ContextEdit:
    """`state` is a copy of the context for a user's function to edit."""

    def __init__(self, kind: Any, stored: dict[str, Any]) -> None:
        self._kind, self._stored = kind, stored
        self.state = read_context(kind, stored)
        self._known = self._as_data(self.state)
        """The stored context as this process's classes would write it, without the fields that they lack."""
        items = () if is_same(self._known, stored) else _list_items(self.state)
        self._items = [(item, _form(item)) for item in items]
        """Each item of a list with its data before the edit. Only the object tells an edited item from a new one."""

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
        earlier: EarlierForms = {}
        for item, before in self._items:
            if earlier.setdefault(after := _form(item), before) != before:
                earlier[after] = None
        merged = _carry_fields(self._stored, self._known, new, earlier)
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


def _carry(stored: Any, known: Any, new: Any, earlier: EarlierForms) -> Any:
    """`new`, with the parts of `stored` that are missing from `known`."""
    if is_wrapped(stored) and is_same(known, new):
        return stored
    if all(isinstance(each, dict) and each.get(TAG) == stored.get(TAG) for each in (stored, known, new)):
        return new if TAG in new and stored.get("of") != new.get("of") else _carry_fields(stored, known, new, earlier)
    if all(isinstance(each, list) for each in (stored, known, new)) and len(stored) == len(known):
        pairs = zip(_origins(known, new, earlier), new, strict=True)
        return [item if at is None else _carry(stored[at], known[at], item, earlier) for at, item in pairs]
    return new


def _carry_fields(
    stored: dict[str, Any], known: dict[str, Any], new: dict[str, Any], earlier: EarlierForms
) -> dict[str, Any]:
    merged = {name: _carry(stored.get(name), known.get(name), item, earlier) for name, item in new.items()}
    return merged | {name: item for name, item in stored.items() if name not in known and name not in new}


def _origins(known: list[Any], new: list[Any], earlier: EarlierForms) -> Sequence[int | None]:
    """The place that each new item had, or None if it had none or cannot be told from another item."""
    if is_same(known, new):
        return range(len(new))
    before = [pack(item) for item in known]
    places, counts = {form: at for at, form in enumerate(before)}, Counter[bytes | None](before)
    forms = [earlier.get(form, form) for form in map(pack, new)]
    claims = Counter(forms)
    return [places[form] if form and counts[form] == claims[form] == 1 else None for form in forms]


def _list_items(value: Any) -> Iterator[Any]:
    """The items of all the lists in a context that can have fields, at any depth."""
    if is_record(type(value)):
        value = fields_of(value)
    if isinstance(value, dict):
        for part in value.values():
            yield from _list_items(part)
    elif isinstance(value, list | tuple | deque):
        for item in value:
            if isinstance(item, dict | list) or is_record(type(item)):
                yield item
            yield from _list_items(item)


def _form(item: Any) -> bytes | None:
    with suppress(ValueError):
        return pack(to_data(item, "The context"))
    return None
