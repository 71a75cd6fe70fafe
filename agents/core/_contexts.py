"""The shared context as the plain data that a journal holds, and back.

A field is ordinary JSON where that reads back the same. Any other holds the tagged form of its value: as `exact`,
which the context's class validates, or as `final`, which replaces what validation would make of it.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import MISSING
from typing import Any

import pydantic
from pydantic_core import to_json

from covey.agents.core._copies import is_copy
from covey.agents.core._edits import is_large
from covey.agents.core._objects import attributes_of, difference, fields_of, is_record
from covey.agents.core._plain_reading import copied, private_to, reads_data_like_json
from covey.agents.core._revalidation import revalidated
from covey.agents.core._tagged import EXACT, FINAL, TAG, NotKept, from_tagged, is_plain, is_wrapped, to_tagged, untagged
from covey.agents.core._values import adapter_for, check_kept, from_data, to_data
from covey.runtime._errors import DefinitionError
from covey.runtime._log import get_logger

log = get_logger("runs")


def read_context(kind: Any, data: Any) -> Any:
    """A new object. A field whose class is not loaded is read from its plain data, as `missing_class` reports."""
    if not isinstance(data, dict):
        return from_data(kind, data)
    if not any(map(is_wrapped, data.values())):
        return _read_plain(kind, data)
    given = dict(_read_field(kind, name, item) for name, item in data.items())
    state = _validated(adapter_for(kind or Any).validate_python, given, strict=False)
    for name, item in data.items():
        if is_wrapped(item) and item[TAG] == FINAL:
            _set_field(state, *_read_field(kind, name, item))
    return state


def missing_class(kind: Any, data: dict[str, Any]) -> str:
    """Why a field cannot be read as it was stored, or nothing. A context that is not valid raises instead."""
    for name in _fields(read_context(kind, data)):
        if is_wrapped(data.get(name)):
            try:
                from_tagged(data[name]["value"], kind)
            except ValueError as error:
                return f'"{name}" cannot be read as it was stored: {error}.'
    return ""


def shown_context(data: Any) -> Any:
    """A stored context, or some of its fields, as ordinary JSON."""
    return data and {name: untagged(item) if is_wrapped(item) else item for name, item in data.items()}


def write_context(kind: Any, state: Any, *, strict: bool, before: Any = None) -> dict[str, Any]:
    """`state` as data. A field that cannot be kept is refused if `strict` or a secret, and otherwise logged.

    `before` is the data that `state` was read from. A context that is not valid raises the error of its validation.
    """
    data, lost = exact_fields(kind, state, before)
    # Data that looks like a tagged value must be escaped, or it would be read as one.
    if lost and (strict or any(map(is_wrapped, to_data(state, "The context").values()))):
        raise DefinitionError(f"The context cannot be stored: {lost[0]}")
    if lost:
        check_kept(state, shown_context(data), read_context(kind, data))
    for problem in lost:
        log.warning("a field of the context comes back changed", field=problem.where, reason=str(problem))
    return data


def exact_fields(kind: Any, state: Any, before: Any = None) -> tuple[dict[str, Any], list[NotKept]]:
    """`state` as data, and what that does not keep."""
    failure = None
    try:
        data, changed = _as_json(kind, state)
        if not changed:
            return data, []
    except ValueError as error:
        failure = error
    try:
        state = revalidated(state, kind, before and read_context(kind, before))
    except Exception as error:  # A validator may be written for JSON alone.
        if failure and (not isinstance(failure, DefinitionError) or isinstance(error, pydantic.ValidationError)):
            raise failure from None
    try:
        data, changed = _as_json(kind, state)
    except ValueError:
        held = {name: item for name, item in _fields(state).items() if not _is_excluded(state, name)}
        data = {name: to_tagged(item) for name, item in held.items() if type(name) is str and is_plain(item)}
        data, lost = _tag_fields(kind, state, data, [name for name in held if name not in data])
        if lost:
            raise DefinitionError(f"The context cannot be stored: {lost[0]}") from None
        return data, []
    try:
        return _tag_fields(kind, state, data, changed)
    except Exception:
        return data, [NotKept("would come back changed", path=f".{name}") for name in changed]


def differing_fields(state: Any, other: Any) -> list[Any]:
    mine, theirs = _fields(state), _fields(other)
    names = mine | theirs
    return [name for name in names if _differs(mine.get(name, MISSING), theirs.get(name, MISSING))]


def _differs(one: Any, other: Any) -> bool:
    return not (is_large(one) and is_copy(one, other)) and difference(one, other) is not None


def _as_json(kind: Any, state: Any) -> tuple[dict[str, Any], list[Any]]:
    """`state` as ordinary JSON, and the names of the fields and attributes that this changes."""
    data = to_data(state, "The context")
    if not isinstance(data, dict):
        raise DefinitionError(f"The context is a pydantic model, a dataclass or a dict, not {state!r:.80}.")
    rebuilt = _read_plain(kind, data)
    is_kept = (is_large(data) and is_copy(state, rebuilt)) or difference(state, rebuilt) is None
    changed = [] if is_kept else _differing(state, rebuilt)
    if is_plain(data):
        return data, changed
    odd = [name for name in _fields(state) if not is_plain(data.get(_key_in(state, name)))]
    return data, list(dict.fromkeys([*changed, *odd]))


def _differing(state: Any, other: Any) -> list[Any]:
    names = [name for name in differing_fields(state, other) if name in _fields(state)]
    if isinstance(state, dict) or names:
        return names
    path = difference(state, other)
    return [name for name in attributes_of(state) if path == f".{name}"]


def _tag_fields(
    kind: Any, state: Any, plain: dict[str, Any], names: Iterable[Any]
) -> tuple[dict[str, Any], list[NotKept]]:
    data, held = dict(plain), _fields(state)
    lost: dict[Any, NotKept] = {}
    for tag in (EXACT, FINAL):
        for name in [name for name in names if name in held]:
            try:
                if _is_excluded(state, name):
                    raise NotKept("is secret or excluded", "Pass such values as deps.")
                field = {TAG: tag, "value": to_tagged(held[name], kind)}
                if type(name) is not str:
                    data[_key_in(state, name)] = field | {"key": to_tagged(name, kind)}
                    continue
                if _key_in(state, name) != name:
                    data.pop(_key_in(state, name), None)
                data[name] = field
            except NotKept as error:
                error.path = f".{name}{error.path}"
                lost[name] = error
        if any(_key_in(state, name) not in data for name in lost):
            return data, list(lost.values())
        readable = {key: None if item is plain.get(key) and is_wrapped(item) else item for key, item in data.items()}
        names = [name for name in _differing(state, read_context(kind, readable)) if name not in lost]
        if not names:
            break
    return data, [*lost.values(), *(NotKept("would come back changed", path=f".{name}") for name in names)]


def _fields(state: Any) -> dict[Any, Any]:
    if isinstance(state, pydantic.RootModel):
        state = state.root
    return fields_of(state) if is_record(type(state)) else dict(state)


def _model_field(state: Any, name: Any) -> "pydantic.fields.FieldInfo | None":
    return type(state).model_fields.get(name) if isinstance(state, pydantic.BaseModel) else None


def _is_excluded(state: Any, name: Any) -> bool:
    return bool((field := _model_field(state, name)) and field.exclude)


def _key_in(state: Any, name: Any) -> str:
    """The key that ordinary JSON gives a field."""
    if type(name) is not str:
        return str(next(iter(to_data({name: None}, "The context"))))
    return ((field := _model_field(state, name)) and field.serialization_alias) or name


def _read_field(kind: Any, name: str, item: Any) -> tuple[Any, Any]:
    if not is_wrapped(item):
        return name, copied(item)
    try:
        return from_tagged(item.get("key", name), kind), from_tagged(item["value"], kind)
    except ValueError:
        return name, untagged(item)


def _set_field(state: Any, name: Any, value: Any) -> None:
    if isinstance(held := state.root if isinstance(state, pydantic.RootModel) else state, dict):
        held[name] = value
    elif field := _model_field(state, name):
        with suppress(pydantic.ValidationError):  # The field has another type now, which a migration has given it.
            with suppress(TypeError):
                annotation: Any = field.annotation
                adapter_for(annotation).validate_python(value, strict=True)
            vars(state)[name] = value
    elif name in getattr(state, "__dataclass_fields__", ()):
        object.__setattr__(state, name, value)


def _read_plain(kind: Any, data: dict[str, Any]) -> Any:
    adapter = adapter_for(kind or Any)
    if reads_data_like_json(kind or Any):
        with suppress(pydantic.ValidationError):  # JSON has the last word on what is not valid.
            return _validated(adapter.validate_python, private_to(kind or Any, data))
    return _validated(adapter.validate_json, to_json(data))


def _validated(validate: Any, given: Any, **options: Any) -> Any:
    """A class that forbids unknown fields does not get to refuse those that another version of it has stored."""
    try:
        return validate(given, by_alias=True, by_name=True, **options)
    except pydantic.ValidationError as error:
        if any(line["type"] not in ("extra_forbidden", "unexpected_keyword_argument") for line in error.errors()):
            raise
    return validate(given, by_alias=True, by_name=True, extra="ignore", **options)
