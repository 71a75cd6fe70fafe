"""Users' typed values (outputs, contexts, tasks) as the plain data that a journal holds, and back."""

import json
import sys
from functools import lru_cache
from typing import Any

import pydantic
from pydantic_core import to_json, to_jsonable_python

from covey.runtime._errors import DefinitionError

LARGEST_PAYLOAD = 1_000_000


def is_secret(value: Any) -> bool:
    return isinstance(value, (pydantic.SecretStr, pydantic.SecretBytes, pydantic.Secret))


@lru_cache(maxsize=1024)
def adapter_for(kind: Any) -> "pydantic.TypeAdapter[Any]":
    return pydantic.TypeAdapter(kind)


def to_data(value: Any, what: str, *, binary: bool = False) -> Any:
    """With `binary`, bytes are written as base64, which is for showing only: it is not read back."""
    if value is None or type(value) is str:
        return value
    try:
        return to_jsonable_python(value, round_trip=True, bytes_mode="base64" if binary else "utf8")
    except ValueError as error:
        raise DefinitionError(
            f"{what} cannot be stored: {error}. Use types that pydantic can write as JSON, and pass clients and "
            "connections as deps."
        ) from None


def checked_payload(value: Any, what: str) -> Any:
    """A signal's or an event's value as plain data."""
    data = to_data(value, what)
    if (size := len(json.dumps(data))) > LARGEST_PAYLOAD:
        raise DefinitionError(f"{what} takes {size:,} bytes as JSON, and the most is {LARGEST_PAYLOAD:,}.")
    return data


def from_data(kind: Any, data: Any) -> Any:
    """A new object that shares nothing with `data`."""
    if kind is str:
        return data
    return adapter_for(Any if kind is None else kind).validate_json(to_json(data), by_alias=True, by_name=True)


def check_kept(context: Any, data: dict[str, Any], rebuilt: Any) -> None:
    """Raise if storing a context would lose a field, because pydantic masks it as a secret or excludes it."""
    if isinstance(context, dict):
        lost = [name for name, value in context.items() if is_secret(value)]
    else:
        fields = getattr(context, "__dict__", {}).keys() & getattr(rebuilt, "__dict__", {}).keys()
        changed = [name for name in fields if getattr(context, name) != getattr(rebuilt, name)]
        lost = [name for name in changed if name not in data or "**********" in str(data[name])]
    if lost:
        raise DefinitionError(
            f'The context cannot be stored whole: "{lost[0]}" is secret or excluded. Pass such values as deps.'
        )


def from_text(kind: Any, text: str) -> Any:
    return text if kind is str else adapter_for(kind).validate_json(text, by_alias=True, by_name=True)


def to_text(value: Any) -> str:
    """A value as text for a model: a string as it is, None as nothing, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return "" if value is None else to_json(value, fallback=shown).decode()


def shown(value: Any) -> Any:
    """What to write as JSON for a value that pydantic does not know: NumPy's as plain data, any other as its text."""
    numpy = sys.modules.get("numpy")  # If nobody has imported it, this is not one of its values.
    if numpy is None or not isinstance(value, numpy.ndarray | numpy.generic):
        return str(value)
    if value.dtype.kind in "mM":  # dates and durations, which `tolist` may turn into counts of nanoseconds
        value = value.astype(str)
    elif value.dtype.kind == "f" and value.dtype != float:
        # Convert through text, so a float32's 0.1 is not 0.10000000149011612. Large arrays skip this, for speed.
        value = (value.astype(str) if value.size <= 100_000 else value).astype(float)
    elif value.dtype.kind == "c":
        value = value.astype(complex)
    return value.tolist()
