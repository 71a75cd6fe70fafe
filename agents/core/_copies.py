"""Telling quickly that a large value is an exact copy of another, one level of all its parts at a time."""

from collections.abc import Iterator
from dataclasses import is_dataclass
from itertools import chain, compress, repeat
from operator import attrgetter, is_, is_not
from typing import Any

import pydantic

from covey.agents.core._objects import difference

_flat = chain.from_iterable


def is_copy(one: Any, other: Any) -> bool:
    """True only if `difference` would find none. It may be False for two that are the same, as with cycles."""
    pending, seen = [([one], [other])], set[int]()
    while pending:
        for cls, ours, theirs in _by_class(*pending.pop()):
            if cls in (str, int, bool):
                if ours != theirs:
                    return False
            elif cls is float:
                if ours != theirs or (0.0 in ours and repr(ours) != repr(theirs)):
                    return False
            elif cls in (list, dict):
                count = len(seen) + len(ours)
                seen.update(map(id, ours))
                if len(seen) < count or list(map(len, ours)) != list(map(len, theirs)):
                    return False
                pending.append((list(_flat(ours)), list(_flat(theirs))))
                if cls is dict:
                    pending.append((list(_flat(map(dict.values, ours))), list(_flat(map(dict.values, theirs)))))
            elif cls is None:
                return False
            elif holders := _holders(cls):
                pending += [(list(map(get, ours)), list(map(get, theirs))) for get in holders]
            elif any(path is not None for path in map(difference, ours, theirs)):
                return False
    return True


def _by_class(ours: list[Any], theirs: list[Any]) -> Iterator[tuple[Any, list[Any], list[Any]]]:
    """The pairs that are not one object, for each class. The class is None if the two of any pair differ in it."""
    if not any(apart := list(map(is_not, ours, theirs))):
        return
    if not all(apart):
        ours, theirs = list(compress(ours, apart)), list(compress(theirs, apart))
    if (classes := list(map(type, ours))) != list(map(type, theirs)):
        yield None, ours, theirs
    elif len(distinct := set(classes)) == 1:
        yield classes[0], ours, theirs
    else:
        for cls in distinct:
            chosen = list(map(is_, classes, repeat(cls)))
            yield cls, list(compress(ours, chosen)), list(compress(theirs, chosen))


def _holders(cls: type) -> tuple[Any, ...]:
    """Functions that between them give all that an object of this class holds, if it is an ordinary record."""
    own = [base for base in cls.__mro__ if base is not object and base not in pydantic.BaseModel.__mro__]
    if any(vars(base).get("__slots__") or base.__module__ == "builtins" for base in own):
        return ()
    if issubclass(cls, pydantic.BaseModel):
        return vars, attrgetter("__pydantic_extra__"), attrgetter("__pydantic_private__")
    return (vars,) if is_dataclass(cls) and "__slots__" not in vars(cls) else ()
