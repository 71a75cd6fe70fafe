"""Naming a class in stored data, and finding it again among the loaded classes. Nothing is ever imported."""

import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import lru_cache
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary, ref

import pydantic
from typing_extensions import is_typeddict

_SCRIPTS = {"__main__", "__mp_main__"}

stand_ins: WeakSet[type] = WeakSet()
"""Classes that were made to replace a missing one. They have its name, and must not be found in its place."""
_latest: WeakValueDictionary[str, type] = WeakValueDictionary()
"""The class last used under each name that its module does not lead to, such as one defined in a function."""
_newest_then: WeakKeyDictionary[type, ref[type]] = WeakKeyDictionary()
"""For each of those, the newest class of that name at the time. Each call of such a function defines another."""


def class_name(cls: type) -> str:
    name = _name(cls)
    if _in_module(name) is cls:
        _latest.pop(name, None)
    elif cls not in stand_ins:
        _latest[name], _newest_then[cls] = cls, ref(_newest(cls))
    return name


def find_class(name: str, is_family: Callable[[type], bool], kind: Any = None) -> Any:
    """The loaded class that `class_name` called `name`, if `is_family` accepts it. Raises `ValueError` if none is.

    A class that has moved is found if its old module still imports it, or if the annotation `kind` leads to it.
    """
    for cls in _candidates(name, classes_in(kind)):
        if isinstance(cls, type) and is_family(cls):
            return cls
    raise ValueError(f"the class {name} is gone, has become another sort of class, or has not been imported")


def _candidates(name: str, declared: tuple[type, ...]) -> Iterator[Any]:
    module, _, qualified = name.partition(":")
    yield from (cls for cls in declared if _name(cls) == name)
    if (cls := _latest.get(name)) and _name(cls) == name:
        yield cls if (newest := _newest(cls)) is _newest_then[cls]() else newest
    yield _in_module(name)
    loaded = [cls for cls in _all_classes() if cls.__qualname__ == qualified and cls not in stand_ins]
    for cls in reversed(loaded):
        if cls.__module__ == module:
            class_name(cls)  # which spares the next reader this search
            yield cls
    yield from (cls for cls in declared if cls.__name__ == qualified.rpartition(".")[2])
    # What one process runs as a script, another imports as a module.
    renamed = {cls.__module__: cls for cls in loaded if module in _SCRIPTS or cls.__module__ in _SCRIPTS}
    if len(renamed) == 1:
        yield from renamed.values()
    if "[" in name:  # a generic model, to which this process has not given those parameters
        yield from _candidates(name.partition("[")[0], declared)


def is_declared(value: Any, kind: Any) -> bool:
    """Whether the annotation names the class of `value` or a base of it. What it says of the items is not checked."""
    origin = get_origin(kind)
    if origin in (Union, UnionType, Annotated):
        return any(is_declared(value, each) for each in get_args(kind))
    return (dict if is_typeddict(kind) else origin or kind) in type(value).__mro__


def classes_in(kind: Any) -> tuple[type, ...]:
    """The classes that an annotation names, with those of their fields."""
    try:
        return _classes_in(kind)
    except TypeError:  # It cannot be hashed.
        return _classes_in.__wrapped__(kind)


@lru_cache(maxsize=1024)
def _classes_in(kind: Any) -> tuple[type, ...]:
    found: dict[type, None] = {}
    waiting = [kind]
    for each in waiting:
        waiting += get_args(each)
        if isinstance(cls := get_origin(each) or each, type) and cls not in found:
            found[cls] = None
            if issubclass(cls, pydantic.BaseModel):
                waiting += [field.annotation for field in cls.model_fields.values()]
            elif is_dataclass(cls) or issubclass(cls, tuple | dict):
                with suppress(NameError, TypeError):
                    waiting += get_type_hints(cls).values()
    return tuple(found)


def _name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _in_module(name: str) -> Any:
    module, _, qualified = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in qualified.split("."):
        found = getattr(found, "__dict__", {}).get(part)  # A module's `__getattr__` might import something.
    return found


def _newest(cls: type) -> type:
    siblings: list[type] = type.__subclasses__(cls.__base__ or object)
    alike = (each for each in reversed(siblings) if each.__qualname__ == cls.__qualname__)
    return next((each for each in alike if each.__module__ == cls.__module__ and each not in stand_ins), cls)


def _all_classes() -> list[type]:
    """Classes with the same base are in the order of their definition."""
    classes: list[type] = [object]
    for cls in classes:
        below: list[type] = type.__subclasses__(cls)
        classes += [each for each in below if each.__base__ is cls]
    return classes
