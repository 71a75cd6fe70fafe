"""Reading plain data as a type without writing it as JSON first, which would copy all its text."""

from functools import lru_cache
from typing import Any

from covey.agents.core._values import adapter_for

_ALIKE = {
    *("model", "model-fields", "model-field", "dataclass", "dataclass-args", "dataclass-field", "definitions"),
    *("definition-ref", "default", "nullable", "list", "dict", "str", "int", "float", "bool", "literal", "any"),
}
"""The parts of a pydantic schema that treat plain Python data just as they treat JSON."""
_CONTAINERS = {list, dict}


@lru_cache(maxsize=1024)
def reads_data_like_json(kind: Any) -> bool:
    parts: list[Any] = [adapter_for(kind).core_schema]
    while parts:
        if isinstance(part := parts.pop(), list):
            parts += part
        elif isinstance(part, dict):
            if part.get("strict") is True or (isinstance(part.get("type"), str) and part["type"] not in _ALIKE):
                return False
            is_schema = isinstance(part.get("type"), str)
            parts += [item for name, item in part.items() if not (is_schema and name in ("metadata", "default"))]
        elif hasattr(part, "items"):  # a schema that pydantic has yet to build
            return False
    return True


def copied(data: Any) -> Any:
    """A copy that shares only text and numbers with `data`."""
    if type(data) is dict:
        return {key: copied(item) if type(item) in _CONTAINERS else item for key, item in data.items()}
    if type(data) is list:
        return data.copy() if _CONTAINERS.isdisjoint(map(type, data)) else [copied(item) for item in data]
    return data
