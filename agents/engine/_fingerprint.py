"""Digests by which a replay recognises an input or a piece of code, in any process."""

from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from datetime import date
from enum import Enum
from functools import lru_cache, partial
from hashlib import blake2b
from itertools import islice
from numbers import Number
from types import CodeType, FunctionType, MethodType
from typing import Any
from uuid import UUID

import pydantic
from pydantic_core import to_json

from covey.runtime._errors import DefinitionError

_DEEPEST = 100


def fingerprint(value: Any) -> str:
    """The order of sets and keys does not count. Nor do fields at their defaults, so a class may gain such fields."""
    return _digest(_canonical(value, _DEEPEST, None))


def sketch(values: list[Any]) -> str:
    """A short digest of the first items and the top levels of each value. It never raises for a value's size."""
    return _digest(repr([_canonical(value, 3, 20) for value in values]))[:10]


def closed_over(function: FunctionType | MethodType) -> list[Any]:
    """A method's object, or a function's free variables and defaults."""
    if isinstance(function, MethodType):
        return [function.__self__]
    values = list(function.__defaults__ or ())
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            values.append(cell.cell_contents)
    return values


def bound_inputs(function: Any) -> list[Any]:
    """The input that a function carries in place of arguments, as far as it can be told from a client or a counter."""
    if isinstance(function, partial):
        return [*bound_inputs(function.func), *function.args, *sorted(function.keywords.items())]
    if isinstance(function, MethodType) or (isinstance(function, FunctionType) and function.__name__ == "<lambda>"):
        return [value for value in closed_over(function) if _is_value(value)]
    return []


def _is_value(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_value, value))
    is_frozen = is_dataclass(value) and type(value).__hash__ not in (None, object.__hash__)
    return is_frozen or isinstance(value, str | bytes | Number | date | UUID | Enum | pydantic.BaseModel)


@lru_cache(maxsize=1024)
def code_digest(code: CodeType) -> str:
    """A digest of the names and the texts in a function, which does not change when its lines merely move."""
    inner = (code_digest(each) if isinstance(each, CodeType) else each for each in code.co_consts)
    return _digest(repr([*code.co_names, *(each for each in inner if isinstance(each, str))]))


def _canonical(value: Any, depth: int, most: int | None) -> str:
    """`value` as text. With `most`, only so many items of each collection count, and nothing below `depth`."""
    if isinstance(value, pydantic.BaseModel):
        defaults = {name: field.default for name, field in type(value).model_fields.items()}
        value = {name: item for name, item in value if not _is_default(item, defaults.get(name, MISSING))}
    elif is_dataclass(value) and not isinstance(value, type):
        items = ((field, getattr(value, field.name, None)) for field in fields(value))
        value = {field.name: item for field, item in items if not _is_default(item, field.default)}
    if not isinstance(value, Mapping | Set | list | tuple):
        try:
            return "" if isinstance(value, Iterator) else to_json(value, bytes_mode="hex", fallback=_class_of).decode()
        except ValueError:  # a lone surrogate
            return ascii(value) if isinstance(value, str) else _class_of(value)
    if not depth and most is None:
        raise DefinitionError(f"The input of a step contains itself, or is over {_DEEPEST} levels deep.")
    if isinstance(value, Mapping):
        pairs = islice(value.items(), most if depth else 0)
        parts = [f"{_canonical(key, depth - 1, most)}:{_canonical(item, depth - 1, most)}" for key, item in pairs]
    else:
        parts = [_canonical(item, depth - 1, most) for item in islice(value, most if depth else 0)]
    return f"[{','.join(parts)}]" if isinstance(value, list | tuple) else f"{{{','.join(sorted(parts))}}}"


def _is_default(value: Any, default: Any) -> bool:
    return value is default or (type(value) is type(default) and (value == default) is True)


def _class_of(value: Any) -> str:
    return type(value).__name__


def _digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()
