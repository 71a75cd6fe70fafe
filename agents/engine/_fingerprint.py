"""Digests by which a replay recognises an input, a task or a piece of code, in any process."""

import asyncio
import inspect
from collections.abc import Iterator, Mapping, Set
from dataclasses import MISSING, fields, is_dataclass
from functools import lru_cache
from hashlib import blake2b
from itertools import islice
from types import CodeType, CoroutineType
from typing import Any

import pydantic
from pydantic_core import to_json

from covey.runtime._errors import DefinitionError

_DEEPEST = 100


def fingerprint(value: Any) -> str:
    """The order of sets and keys does not count. Nor do fields at their defaults, so a class may gain such fields."""
    return _digest(_canonical(value, _DEEPEST, None))


def branch_label(parent: str, task: asyncio.Task[Any]) -> str:
    """A label for a task, made of its function and its arguments.

    The order in which tasks start is no use for this, because `asyncio.as_completed` takes it from a set.
    """
    coroutine, parts = task.get_coro(), [parent]
    if isinstance(coroutine, CoroutineType) and coroutine.cr_frame:
        frame, code = coroutine.cr_frame, coroutine.cr_code
        if not frame.f_globals.get("__name__", "").startswith("covey."):
            names, values = code.co_varnames[: code.co_argcount], inspect.getcoroutinelocals(coroutine)
            parts += [code.co_name, *(_canonical(values.get(name), 3, 20) for name in names)]
    return _digest(repr(parts))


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
