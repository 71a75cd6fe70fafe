"""Results and errors as plain data that reads back as the same thing."""

from typing import Any

from covey.agents.core._values import from_data, to_data
from covey.runtime._error_data import describe_error, rebuild_error


def pack_value(value: Any, kind: Any, what: str) -> dict[str, Any]:
    """`value`, which is declared as a `kind` unless that is None. Raises `DefinitionError` if it cannot be kept."""
    return {"data": to_data(value, what)}


def unpack_value(packed: dict[str, Any], kind: Any) -> Any:
    """Raises `ValueError` if the value's class is gone or has changed too much."""
    return from_data(kind, packed["data"])


def pack_error(error: Exception) -> dict[str, Any]:
    return describe_error(error)


def unpack_error(packed: dict[str, Any]) -> Exception:
    """An error that the same `except` clauses catch as the original."""
    return rebuild_error(packed)
