"""The result of a step as plain data that reads back as the same value, of the same types.

It is `{"typed": ...}`, ordinary JSON that its annotation reads, where that is exact: its classes may then move or
change in a deploy. Otherwise it is `{"data": ...}`, in the tagged form.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from typing import Any

import pydantic

from covey.agents.core._classes import classes_in
from covey.agents.core._objects import difference, is_record, parts_of
from covey.agents.core._tagged import NotKept, from_tagged, is_plain, to_tagged, untagged
from covey.agents.core._values import adapter_for, from_data, to_text
from covey.runtime._errors import DefinitionError
from covey.runtime._packing import pack

LARGEST_RESULT = 10_000_000


def pack_value(value: Any, kind: Any, what: str) -> dict[str, Any]:
    """`value`, which is declared as a `kind` unless that is None. Raises `DefinitionError` if it cannot be kept."""
    names_a_class = not is_plain(value) and any(is_record(cls) or issubclass(cls, Enum) for cls in classes_in(kind))
    try:
        packed = (names_a_class and _typed(value, kind)) or {"data": to_tagged(value, kind)}
    except NotKept as error:
        if names_a_class or not (packed := _typed(value, kind)):
            raise DefinitionError(f"{what} cannot be stored: {error}") from None
    if (size := len(pack(packed))) > LARGEST_RESULT:
        raise DefinitionError(
            f"{what} takes {size:,} bytes, and the most is {LARGEST_RESULT:,}. Return the address of a file."
        )
    return packed


def unpack_value(packed: dict[str, Any], kind: Any) -> Any:
    """Raises `ValueError` if the value's class is gone or has changed too much."""
    if "typed" not in packed:
        return from_tagged(packed["data"], kind)
    try:
        value = from_data(kind, packed["typed"])
    except (TypeError, LookupError, AttributeError, pydantic.PydanticUserError) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from error
    if is_plain(value):
        raise ValueError(f"it was of class {packed['of']}, and the return annotation no longer says how to read it")
    for path, model in _models_in(value) if "unset" in packed else ():
        model.model_fields_set.difference_update(packed["unset"].get(path, ()))
    return value


def result_text(packed: dict[str, Any]) -> str:
    """A packed value as text for people."""
    data = packed["typed"] if "typed" in packed else untagged(packed["data"])
    try:
        return to_text(data)
    except ValueError:  # a lone surrogate
        return json.dumps(data)


def _typed(value: Any, kind: Any) -> dict[str, Any]:
    """The value as its annotation writes it, or nothing if that does not read back the same."""
    with suppress(Exception):  # A validator or a serializer may raise anything.
        data = adapter_for(kind).dump_python(value, mode="json", round_trip=True, warnings="error")
        if is_plain(data) and difference(value, from_data(kind, data)) is None:
            unset = {
                path: sorted(names)
                for path, model in _models_in(value)
                if (names := type(model).model_fields.keys() - model.model_fields_set)
            }
            return {"typed": data, "of": type(value).__name__} | ({"unset": unset} if unset else {})
    return {}


def _models_in(value: Any, path: str = "") -> Iterator[tuple[str, "pydantic.BaseModel"]]:
    if isinstance(value, pydantic.BaseModel):
        yield path, value
    for step, part in parts_of(value):
        if not is_plain(part, 0):
            yield from _models_in(part, path + step)
