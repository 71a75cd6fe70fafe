"""Taking objects apart, putting them together without running their validators, and comparing them exactly."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterator
from dataclasses import MISSING, fields, is_dataclass
from datetime import datetime, time, timezone
from decimal import Decimal
from enum import Enum
from functools import cached_property, lru_cache
from operator import is_
from types import MemberDescriptorType, SimpleNamespace
from typing import Any

import pydantic
from pydantic_core import TzInfo

from covey.agents.core._values import adapter_for

_BUILT_INS = (OrderedDict, dict, list, set, frozenset, tuple, str, int, float, bytes, SimpleNamespace, Exception)
_SCALARS = (str, int, bool, type(None))


def is_record(cls: type) -> bool:
    """Whether it is a pydantic model, a dataclass or a named tuple."""
    if issubclass(cls, tuple):
        return hasattr(cls, "_field_defaults")
    return issubclass(cls, pydantic.BaseModel) or (is_dataclass(cls) and not issubclass(cls, _BUILT_INS))


def built_in_base(cls: type) -> Any:
    """The built-in class that holds the content of a `cls`, or None."""
    return next((base for base in _BUILT_INS if issubclass(cls, base)), None)


def fields_of(record: Any) -> dict[str, Any]:
    if isinstance(record, pydantic.BaseModel):
        held = vars(record)
        return {name: held[name] for name in type(record).model_fields if name in held} | (record.model_extra or {})
    if isinstance(record, tuple):
        return dict(zip(type(record)._fields, record, strict=True))  # type: ignore[attr-defined]
    return {field.name: getattr(record, field.name) for field in fields(record) if hasattr(record, field.name)}


def attributes_of(value: Any) -> dict[str, Any]:
    """What an object holds besides its fields and items, such as private attributes. Cached properties do not count."""
    cls: Any = type(value)
    held = {name: item for name in _slots(cls) if (item := getattr(value, name, MISSING)) is not MISSING}
    if isinstance(value, Exception):  # The built-in errors report an empty slot as None, and print it once it is set.
        held = {name: item for name, item in held.items() if item is not None or name not in _BUILT_IN_SLOTS}
    held |= getattr(value, "__dict__", {})
    if isinstance(value, pydantic.BaseModel):
        held |= value.__pydantic_private__ or {}
    declared = fields_of(value) if is_record(cls) else ()
    return {
        name: item
        for name, item in held.items()
        if name not in declared
        and (name == "__notes__" or not name.endswith("__"))
        and not isinstance(getattr(cls, name, None), cached_property)
    }


@lru_cache(maxsize=1024)
def _slots(cls: type) -> tuple[str, ...]:
    owners = [base for base in cls.__mro__ if "__slots__" in vars(base) or issubclass(base, Exception)]
    return tuple(
        name
        for base in owners
        for name, member in vars(base).items()
        if isinstance(member, MemberDescriptorType)
        and not name.endswith("__")
        and base not in (AttributeError, BaseExceptionGroup)  # whose slots hold a foreign object, or cannot be set
    )


_BUILT_IN_SLOTS = {*_slots(OSError), *_slots(SyntaxError), *_slots(ImportError), *_slots(NameError)}


def set_attributes(value: Any, attributes: dict[str, Any]) -> None:
    for name, item in attributes.items():
        if isinstance(value, pydantic.BaseModel) and name in value.__private_attributes__:
            setattr(value, name, item)
        elif name in _slots(type(value)):  # type: ignore[arg-type]
            object.__setattr__(value, name, item)
        else:
            vars(value)[name] = item


def build_record(cls: Any, given: dict[str, Any]) -> Any:
    """A `cls` with exactly these fields. Those that it has gained get their defaults, or else it is validated."""
    if issubclass(cls, pydantic.BaseModel):
        own = {name: given[name] for name in cls.model_fields if name in given}
        if not any(field.is_required() and name not in own for name, field in cls.model_fields.items()):
            model = cls.model_construct(**own)
            vars(model).update(own)  # in case `model_post_init` has changed them
            if model.model_extra is not None:
                model.model_extra.update({name: item for name, item in given.items() if name not in own})
            return model
    elif issubclass(cls, tuple):
        if (known := cls._field_defaults | given).keys() >= set(cls._fields):
            return tuple.__new__(cls, [known[name] for name in cls._fields])
    else:
        record = object.__new__(cls)
        for field in fields(cls):
            if field.name in given or field.default is not MISSING:
                object.__setattr__(record, field.name, given.get(field.name, field.default))
            elif field.default_factory is not MISSING:
                object.__setattr__(record, field.name, field.default_factory())
            elif field.init:
                break
        else:
            return record
    return adapter_for(cls).validate_python(given, by_name=True)


def content_of(value: Any) -> Any:
    """The content of an instance of a subclass of a built-in class, as that built-in class."""
    base = built_in_base(type(value))
    if base in (Exception, SimpleNamespace):
        return tuple(getattr(value, "args", ())) if base is Exception else None
    if base in (OrderedDict, dict):
        return dict(base.items(value))
    return base.__getnewargs__(value)[0] if base in (str, int, float, bytes) else base(value)


def build_subclass(cls: Any, content: Any) -> Any:
    """The inverse of `content_of`. It calls neither the `__new__` nor the `__init__` of a class written in Python."""
    base = built_in_base(cls)
    if base is Exception:
        base = next(each for each in cls.__mro__ if each.__module__ == "builtins" and issubclass(each, BaseException))
        error = base.__new__(cls, *(content if issubclass(cls, BaseExceptionGroup) else ()))
        BaseException.__init__(error, *content)
        return error
    if base not in (OrderedDict, dict, list, set):
        return base.__new__(cls, content)
    value = base.__new__(cls)
    if base is OrderedDict:
        for key, item in content.items():
            base.__setitem__(value, key, item)
    else:
        base.__init__(value, content)
    return value


def zone_of(moment: datetime | time) -> Any:
    """Its time zone, or None if that is no more than the offset which ISO 8601 holds."""
    zone = moment.tzinfo
    is_unnamed = isinstance(zone, timezone) and zone.tzname(None) == timezone(zone.utcoffset(None)).tzname(None)
    return None if is_unnamed or isinstance(zone, TzInfo) else zone


def parts_of(value: Any) -> Iterator[tuple[str, Any]]:
    """Its fields or items, each with the piece of a path that leads to it."""
    if is_record(type(value)):
        return ((f".{name}", item) for name, item in fields_of(value).items())
    if isinstance(value, dict):
        return ((f"[{key!r}]", item) for key, item in value.items())
    return ((f"[{at}]", item) for at, item in enumerate(value if isinstance(value, list | tuple | deque) else ()))


def difference(one: Any, other: Any, within: tuple[int, ...] = ()) -> str | None:
    """The path to the first place where two values differ, such as `.lines[0]`, or None if they are the same.

    Unlike `==` it tells 1 from True, a class from its subclass, and one order of a dict from another.
    """
    cls = type(one)
    if cls is not type(other):
        return ""
    if cls in _SCALARS:
        return None if one == other else ""
    if one is other or id(one) in within or (cls is list and len(one) == len(other) and all(map(is_, one, other))):
        return None
    within = (*within, id(one))
    if not (is_record(cls) or isinstance(one, dict | list | tuple | deque)):
        if not _is_equal(one, other, within):
            return ""
    else:
        mine, theirs = list(parts_of(one)), list(parts_of(other))
        for (step, item), (other_step, other_item) in zip(mine, theirs, strict=False):
            if (path := difference(item, other_item, within) if step == other_step else "") is not None:
                return step + path
        if len(mine) != len(theirs) or not _has_same_frame(one, other):
            return ""
    if cls in (dict, list, tuple) or isinstance(one, Enum) or not (is_record(cls) or built_in_base(cls)):
        return None
    held, other_held = attributes_of(one), attributes_of(other)
    for name in held | other_held:
        item, other_item = held.get(name, MISSING), other_held.get(name, MISSING)
        is_remade = type(item) is type(other_item) and _is_opaque(type(item))
        if not is_remade and difference(item, other_item, within) is not None:
            return f".{name}"
    return None


def _is_opaque(cls: Any) -> bool:
    """Whether no two of its objects are equal, as with locks and clients."""
    return cls.__eq__ is object.__eq__ and not issubclass(cls, Exception | Enum)


def _has_same_frame(one: Any, other: Any) -> bool:
    """Whether two containers with the same items agree in all else."""
    if isinstance(one, defaultdict) and one.default_factory is not other.default_factory:
        return False
    if isinstance(one, dict):
        return all(difference(*keys) is None for keys in zip(one, other, strict=True))
    return not isinstance(one, deque) or one.maxlen == other.maxlen


def _is_equal(one: Any, other: Any, within: tuple[int, ...]) -> bool:
    if isinstance(one, float | complex | Decimal):
        return repr(one) == repr(other)
    if isinstance(one, datetime | time):
        return (one.isoformat(), one.fold, str(zone_of(one))) == (other.isoformat(), other.fold, str(zone_of(other)))
    if isinstance(one, set | frozenset):
        theirs = {item: item for item in other}
        return len(one) == len(other) and all(difference(item, theirs.get(item, MISSING)) is None for item in one)
    if isinstance(one, Exception):
        return str(one) == str(other) and difference(one.args, other.args, within) is None
    if isinstance(one, SimpleNamespace):
        return True  # It has only attributes.
    try:
        equal = one == other
        return bool(equal.all() if hasattr(equal, "all") else equal)  # NumPy compares item by item.
    except (TypeError, ValueError):
        return False
