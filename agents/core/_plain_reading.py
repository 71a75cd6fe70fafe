"""Reading plain data as a type without writing it as JSON first, which would copy all its text."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any

from covey.agents.core._values import adapter_for

_SCALARS = {"str", "int", "float", "bool", "none"}
_RECORDS = {"model", "model-fields", "model-field", "dataclass", "dataclass-args", "dataclass-field"}
_TYPED = {"typed-dict", "typed-dict-field", "definitions", "definition-ref", "default", "nullable", "list", "dict"}
_COPYING = {
    *(*_SCALARS, *_RECORDS, *_TYPED, "union", "tagged-union", "literal", "enum", "tuple", "set", "frozenset"),
    *("datetime", "date", "time", "timedelta", "uuid", "function-after", "no-info"),
}
"""The parts of a pydantic schema that make of plain Python data what they make of JSON, and keep no container of it."""
_ALIKE = _COPYING | {"any", "function-before"}
_NOT_FOR_READING = {"metadata", "default", "serialization", "computed_fields", "cls"}
_CONTAINERS = {list, dict}


@lru_cache(maxsize=1024)
def reads_data_like_json(kind: Any) -> bool:
    return all(
        part.get("strict") is not True
        and part["type"] in _ALIKE
        and (part["type"] != "union" or all(map(_is_scalar, part["choices"])))
        for part in _schemas(adapter_for(kind).core_schema)
    )


def private_to(kind: Any, data: Any) -> Any:
    """`data`, or a copy if what is read from it as `kind` could share a list or a dict with it."""
    return data if _copies(kind) else copied(data)


def copied(data: Any) -> Any:
    """A copy that shares only text and numbers with `data`."""
    if type(data) is dict:
        if _CONTAINERS.isdisjoint(map(type, data.values())):
            return data.copy()
        return {key: copied(item) if type(item) in _CONTAINERS else item for key, item in data.items()}
    if type(data) is not list:
        return data
    if _CONTAINERS.isdisjoint(types := set(map(type, data))):
        return data.copy()
    if types == {dict} and _CONTAINERS.isdisjoint(map(type, chain.from_iterable(map(dict.values, data)))):
        return list(map(dict.copy, data))
    return [copied(item) for item in data]


@lru_cache(maxsize=1024)
def _copies(kind: Any) -> bool:
    return all(
        part["type"] in _COPYING
        and (part["type"] not in ("list", "dict") or "items_schema" in part or "values_schema" in part)
        and "allow" not in (part.get("extra_behavior"), part.get("extra_fields_behavior"))
        and not part.get("custom_init")
        for part in _schemas(adapter_for(kind).core_schema)
    )


def _schemas(part: Any) -> Iterator[dict[str, Any]]:
    """Each schema within `part`, and each one's configuration."""
    if isinstance(part, list | tuple):
        yield from chain.from_iterable(map(_schemas, part))
    elif isinstance(part, dict) and isinstance(part.get("type"), str):
        yield part
        yield {"type": "default", **part.get("config", {})}
        for name in part.keys() - _NOT_FOR_READING - {"config"}:
            yield from _schemas(part[name])
    elif isinstance(part, dict):
        yield from chain.from_iterable(map(_schemas, part.values()))
    elif hasattr(part, "items"):
        yield {"type": "not built yet"}


def _is_scalar(choice: Any) -> bool:
    return isinstance(choice, dict) and choice["type"] in _SCALARS
