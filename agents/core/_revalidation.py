"""What the classes in a value make of it, as opposed to what storing it as JSON would lose."""

from copy import deepcopy
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

import pydantic

from covey.agents.core._objects import (
    attributes_of,
    build_record,
    difference,
    fields_of,
    is_record,
    parts_of,
    set_attributes,
)
from covey.agents.core._values import adapter_for


def revalidated(value: Any, kind: Any = None, old: Any = None) -> Any:
    """A copy of `value` as its types would have it: "5" in an `int` field is 5, and a derived total is up to date.

    A validator that changes its own result again, such as one that converts euros to cents, is not applied. `old` is
    the value before it was edited. Raises whatever validation raises.
    """
    copy = _copy(value, old)
    if kind is None or (is_record(type(copy)) and type(copy) is kind):
        return copy
    once = adapter_for(kind).validate_python(deepcopy(copy), by_name=True)
    return once if difference(once, adapter_for(kind).validate_python(deepcopy(once), by_name=True)) is None else copy


def _copy(value: Any, old: Any) -> Any:
    cls = type(value)
    if cls not in (list, tuple, dict) and (isinstance(value, tuple) or not is_record(cls)):
        return value
    old_parts = dict(parts_of(old))
    parts = [_copy(item, old_parts.get(step)) for step, item in parts_of(value)]
    if cls in (list, tuple, dict):
        return dict(zip(value, parts, strict=True)) if cls is dict else cls(parts)
    given = dict(zip(fields_of(value), parts, strict=True))
    fresh = _validated(cls, given)
    once, twice = fields_of(fresh), fields_of(_validated(cls, fields_of(fresh)))
    settled = {name: item for name, item in once.items() if difference(item, twice.get(name, MISSING)) is None}
    own = _own_parts(value, fresh, old)
    record = build_record(cls, given | settled | {name: own.pop(name) for name in given if name in own})
    set_attributes(record, own)
    return record


def _validated(cls: Any, given: dict[str, Any]) -> Any:
    given = deepcopy({name: item for name, item in given.items() if name not in _not_in_init(cls)})
    return adapter_for(cls).validate_python(
        given["root"] if issubclass(cls, pydantic.RootModel) else given, by_name=True
    )


def _own_parts(value: Any, fresh: Any, old: Any) -> dict[str, Any]:
    """The parts that validation is not given. One that the class derives, and that nobody has set, is made anew."""
    own, new = _unvalidated(value), _unvalidated(fresh)
    if not own or type(old) is not type(value):
        return own
    before, derived = _unvalidated(old), _unvalidated(_validated(type(old), fields_of(old)))
    return own | {
        name: new[name]
        for name in own.keys() & new.keys()
        if all(difference(own[name], other.get(name, MISSING)) is None for other in (before, derived))
    }


def _unvalidated(record: Any) -> dict[str, Any]:
    held = fields_of(record)
    return {name: held[name] for name in _not_in_init(type(record)) if name in held} | attributes_of(record)


def _not_in_init(cls: Any) -> list[str]:
    return [field.name for field in fields(cls) if not field.init] if is_dataclass(cls) else []
