"""The output of a user's function as data: ordinary JSON where its declared type reads that back, or else tagged."""

from contextlib import suppress
from typing import Any

from covey.agents.core._classes import classes_in
from covey.agents.core._objects import difference, is_record
from covey.agents.core._revalidation import revalidated
from covey.agents.core._tagged import EXACT, TAG, NotKept, from_tagged, is_plain, is_wrapped, to_tagged
from covey.agents.core._values import from_data, to_data
from covey.runtime._errors import DefinitionError


def exact_output(value: Any, kind: Any, what: str) -> Any:
    """Data that `read_output` turns into the same value. Raises `DefinitionError` if there is none."""
    with suppress(Exception):  # A validator or a serializer may raise anything.
        if is_plain(data := to_data(value, what)) and difference(value, read_output(kind, data)) is None:
            return data
    try:
        return {TAG: EXACT, "value": to_tagged(value, kind)}
    except NotKept as error:
        raise DefinitionError(f"{what} cannot be stored: {error}") from None


def declared_output(value: Any, kind: Any, what: str) -> tuple[Any, NotKept | None]:
    """Data that reads back as the value's declared type has it, and what that changes, if anything.

    Only a type that names a model or a dataclass is kept exactly. Under any other, objects become plain data.
    """
    data = plain_output(value, what)
    if is_plain(value):
        return data, None
    path: str | None = ""
    with suppress(Exception):
        path = difference(value, rebuilt := read_output(kind, data))
        if path is not None:
            path = difference(value := revalidated(value, kind), rebuilt)
    if path is None:
        return data, None
    if not any(map(is_record, classes_in(kind))):
        return data, NotKept("comes back as plain data", "Declare its type with output=.", path)
    try:
        return {TAG: EXACT, "value": to_tagged(value, kind)}, None
    except NotKept as error:
        return data, error


def plain_output(value: Any, what: str) -> Any:
    """Ordinary JSON. Data that only looks like a tagged output is escaped."""
    data = to_data(value, what)
    return {TAG: EXACT, "value": to_tagged(data)} if is_wrapped(data) else data


def read_output(kind: Any, data: Any) -> Any:
    """Raises `ValueError` if it no longer fits."""
    if is_wrapped(data):
        return from_tagged(data["value"], kind)
    return data if data is None or (kind is None and type(data) is str) else from_data(kind, data)
