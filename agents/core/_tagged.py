"""The tagged form: JSON that says what type each part of a value has, so that it needs no annotation to be read.

Plain data stands for itself. Anything else is an object such as `{"$covey": "set", "value": [1, 2]}`. This form is
stored, so a tag never changes its meaning. A class is only looked up, and must be of the family that its tag says.
"""

import ipaddress
import pathlib
from base64 import b64decode, b64encode
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag
from fractions import Fraction
from itertools import chain, compress, repeat
from math import isfinite
from operator import is_
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic

from covey.agents.core._classes import class_name, find_class
from covey.agents.core._objects import (
    attributes_of,
    build_record,
    build_subclass,
    built_in_base,
    content_of,
    difference,
    fields_of,
    is_record,
    set_attributes,
    zone_of,
)
from covey.agents.core._values import adapter_for, from_data, is_secret, to_data

TAG = "$covey"
EXACT, FINAL = "exact", "final"
"""The tags that wrap a tagged value where ordinary JSON is expected: in a context's field, or as an output."""
DEEPEST = 64
_TEXT, _ALWAYS_PLAIN = {str}, {str, bool, type(None)}
_LONGEST_INTEGER = 10_000
"""In bits. Python refuses to write an integer of over 4,300 digits as decimal text."""

_AS_TEXT: tuple[Any, ...] = (
    *(float, complex, Decimal, Fraction, UUID, ZoneInfo),
    *(pathlib.PosixPath, pathlib.WindowsPath, pathlib.PurePosixPath, pathlib.PureWindowsPath),
    *(getattr(ipaddress, f"IPv{n}{sort}") for n in (4, 6) for sort in ("Address", "Network", "Interface")),
)
_SIMPLE: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    **{cls: (str, cls) for cls in _AS_TEXT},
    int: (hex, lambda text: int(text, 16)),
    bytes: (lambda data: b64encode(data).decode(), b64decode),
    bytearray: (lambda data: b64encode(data).decode(), lambda text: bytearray(b64decode(text))),
    date: (date.isoformat, date.fromisoformat),
    timedelta: (lambda span: to_data(span, ""), lambda text: from_data(timedelta, text)),
    range: (lambda span: [span.start, span.stop, span.step], lambda parts: range(*parts)),
}
"""How each class is written and read. Its name is its tag."""
_READERS = {cls.__name__: read for cls, (_, read) in _SIMPLE.items()}
_COLLECTIONS: dict[str, Any] = {cls.__name__: cls for cls in (tuple, set, frozenset)}
_FACTORIES: dict[str | None, Any] = {None: None} | {cls.__name__: cls for cls in (list, set, dict, int, float, str)}


class NotKept(Exception):
    """The part of a value at `path` cannot be stored so that it reads back the same."""

    def __init__(self, reason: str, fix: str = "", path: str = "") -> None:
        self.reason, self.path = reason, path
        self.fix = fix or "Use plain data, a dataclass or a pydantic model, and pass clients and connections as deps."

    @property
    def where(self) -> str:
        return self.path.removeprefix(".")[:200]

    def __str__(self) -> str:
        where = f'"{self.where}"' if self.path else "it"
        return f"{where} {self.reason}. {self.fix}"


def is_plain(value: Any, depth: int = 200) -> bool:
    """Whether JSON holds it exactly, and no part of it would be taken for a tag."""
    cls = type(value)
    if cls is dict:
        has_plain_keys = TAG not in value and _TEXT.issuperset(map(type, value))
        return depth > 0 and has_plain_keys and _are_plain(list(value.values()), depth - 1)
    if cls is list:
        return depth > 0 and _are_plain(value, depth - 1)
    if cls is int:
        return bool(value.bit_length() <= _LONGEST_INTEGER)
    return cls is str or value is None or cls is bool or (cls is float and isfinite(value))


def _are_plain(values: list[Any], depth: int) -> bool:
    """The parts of many dicts are looked at together, which is several times quicker."""
    if not (classes := set(map(type, values)) - _ALWAYS_PLAIN):
        return True
    if classes == {int}:
        numbers = compress(values, map(is_, map(type, values), repeat(int)))
        return max(map(int.bit_length, numbers)) <= _LONGEST_INTEGER
    if depth > 0 and set(map(type, values)) == {dict} and len(set(map(id, values))) == len(values):
        keys = list(chain.from_iterable(values))
        parts = list(chain.from_iterable(map(dict.values, values)))
        return _TEXT.issuperset(map(type, keys)) and TAG not in set(keys) and _are_plain(parts, depth - 1)
    return all(is_plain(each, depth) for each in values if type(each) not in _ALWAYS_PLAIN)


def is_wrapped(data: Any) -> bool:
    return type(data) is dict and data.get(TAG) in (EXACT, FINAL) and "value" in data


def to_tagged(value: Any, kind: Any = None) -> Any:
    """`value` in the tagged form, tested by reading it back as `from_tagged` will. Raises `NotKept`."""
    data = _write(value, "", ())
    if not is_plain(value):
        try:
            path = difference(value, from_tagged(data, kind))
        except ValueError as error:
            raise NotKept(f"cannot be read back: {error}") from None
        if path is not None:
            raise NotKept("would come back changed", path=path)
    return data


def from_tagged(data: Any, kind: Any = None) -> Any:
    """A new object. The annotation `kind` helps to find classes. Raises `ValueError` if one is gone or has changed."""
    try:
        return _read(data, kind)
    except ValueError:
        raise
    except Exception as error:
        raise ValueError(f"{type(error).__name__}: {error}") from error


def untagged(data: Any) -> Any:
    """Tagged data as the ordinary JSON that is nearest to it, for showing."""
    if isinstance(data, list):
        return [untagged(item) for item in data]
    if not isinstance(data, dict):
        return data
    if TAG not in data or "value" not in data:
        return {key: untagged(item) for key, item in data.items()}
    match data[TAG], data["value"]:
        case "dict" | "defaultdict", [*pairs] if all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
            return {str(untagged(key)): untagged(item) for key, item in pairs}
    return untagged(data["value"])


def _write(value: Any, step: str, within: tuple[int, ...]) -> Any:
    """`step` is the piece of a path that led to `value`, and `within` has the ids of the objects around it."""
    if is_plain(value, 0):
        return value
    try:
        if id(value) in within or len(within) >= DEEPEST:
            raise NotKept(f"contains itself, or is over {DEEPEST} levels deep", "Store a flatter form of it.")
        return _write_parts(value, (*within, id(value)))
    except NotKept as error:
        error.path = step + error.path
        raise


def _write_parts(value: Any, within: tuple[int, ...]) -> Any:
    cls = type(value)
    if cls is dict and TAG not in value and all(type(key) is str for key in value):
        return {key: _write(item, f"[{key!r}]", within) for key, item in value.items()}
    if cls in (dict, defaultdict):
        pairs = [[_write(key, "", within), _write(item, f"[{key!r}]", within)] for key, item in value.items()]
        factory = getattr(value, "default_factory", None)
        if factory not in _FACTORIES.values():
            raise NotKept("is a defaultdict with a factory of its own", "Use a dict.")
        return _tag(cls.__name__, pairs, factory=factory and factory.__name__)
    if cls in (list, tuple, deque, set, frozenset):
        items = [_write(item, f"[{at}]", within) for at, item in enumerate(value)]
        if cls in (set, frozenset):
            items.sort(key=repr)  # The order of a set differs from one process to the next.
        return items if cls is list else _tag(cls.__name__, items, maxlen=getattr(value, "maxlen", None))
    if cls in _SIMPLE:
        return _tag(cls.__name__, _SIMPLE[cls][0](value))
    if cls in (datetime, time):
        if not isinstance(zone := zone_of(value), ZoneInfo | timezone | None):
            raise NotKept(f"has a time zone of class {type(zone).__qualname__}", "Use zoneinfo.ZoneInfo.")
        key, name = getattr(zone, "key", None), zone.tzname(None) if isinstance(zone, timezone) else None
        return _tag(cls.__name__, value.isoformat(), zone=key, name=name, fold=value.fold or None)
    return _write_object(value, within)


def _write_object(value: Any, within: tuple[int, ...]) -> Any:
    cls: Any = type(value)
    if is_secret(value):
        raise NotKept("is a secret", "Pass secrets as deps.")
    if isinstance(value, Enum):
        shown = value.value if is_plain(value.value) else value.name
        return _tag("enum", shown, of=class_name(cls), name=None if isinstance(value, Flag) else value.name)
    if is_record(cls):
        given, unset = fields_of(value), None
        if isinstance(value, pydantic.BaseModel):
            unset = sorted(given.keys() - value.model_fields_set) or None
            for name, field in type(value).model_fields.items():
                if field.exclude and name in given:
                    default = field.get_default(call_default_factory=True, validated_data=given)
                    if difference(given.pop(name), default) is not None:
                        raise NotKept("is excluded from serialization", "Pass such values as deps.", f".{name}")
        written = {name: _write(item, f".{name}", within) for name, item in given.items()}
        return _tag("record", written, of=class_name(cls), unset=unset, attributes=_write_attributes(value, within))
    if built_in_base(cls):
        content = _write(content_of(value), "", within[:-1])
        return _tag("subclass", content, of=class_name(cls), attributes=_write_attributes(value, within))
    if _has_schema(cls):
        with suppress(ValueError, TypeError):
            return _tag(
                "validated", _write(adapter_for(cls).dump_python(value, mode="json"), "", ()), of=class_name(cls)
            )
    raise NotKept(f"is an object of class {cls.__qualname__}")


def _write_attributes(value: Any, within: tuple[int, ...]) -> dict[str, Any] | None:
    """Those that cannot be written are left out, since the class may make them again."""
    written = {}
    for name, item in attributes_of(value).items():
        with suppress(NotKept):
            written[name] = _write(item, "", within)
    return written or None


def _tag(tag: str, value: Any, **details: Any) -> dict[str, Any]:
    return {TAG: tag, **{name: item for name, item in details.items() if item is not None}, "value": value}


def _has_schema(cls: type) -> bool:
    return hasattr(cls, "__get_pydantic_core_schema__")


def _read(data: Any, kind: Any) -> Any:
    if type(data) is list:
        return [_read(item, kind) for item in data]
    if type(data) is not dict:
        return data
    if TAG not in data:
        return {key: _read(item, kind) for key, item in data.items()}
    tag = data[TAG]
    if tag == "record":  # whose fields are never a tag, whatever their names
        value: Any = {name: _read(item, kind) for name, item in data["value"].items()}
    else:
        value = _read(data["value"], kind)
    if tag in _READERS:
        return _READERS[tag](value)
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](value)
    if tag == "deque":
        return deque(value, data.get("maxlen"))
    if tag in ("dict", "defaultdict"):
        return dict(value) if tag == "dict" else defaultdict(_FACTORIES[data.get("factory")], value)
    if tag in ("datetime", "time"):
        moment: Any = (datetime if tag == "datetime" else time).fromisoformat(value)
        zone = timezone(moment.utcoffset(), data["name"]) if "name" in data else moment.tzinfo
        return moment.replace(tzinfo=ZoneInfo(data["zone"]) if "zone" in data else zone, fold=data.get("fold", 0))
    return _read_object(data, value, kind)


def _read_object(data: dict[str, Any], value: Any, kind: Any) -> Any:
    match data[TAG]:
        case "enum":
            cls = find_class(data["of"], lambda cls: issubclass(cls, Enum), kind)
            return cls[data["name"]] if data.get("name") in cls.__members__ else cls(value)
        case "validated":
            return from_data(find_class(data["of"], _has_schema, kind), value)
        case "record":
            built = build_record(find_class(data["of"], is_record, kind), value)
            if isinstance(built, pydantic.BaseModel):
                built.model_fields_set.update(built.model_extra or ())
                built.model_fields_set.difference_update(data.get("unset", ()))
        case "subclass":
            built = build_subclass(find_class(data["of"], built_in_base, kind), value)
        case unknown:
            raise ValueError(f'the tag "{unknown}" is unknown to this version of Covey')
    set_attributes(built, {name: _read(item, kind) for name, item in data.get("attributes", {}).items()})
    return built
