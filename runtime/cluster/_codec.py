"""Encodes messages and replies. They decode only to classes that the receiver's annotations allow."""

from dataclasses import is_dataclass
from functools import lru_cache
from types import UnionType
from typing import Any, Union, get_args, get_origin

import pydantic
from pydantic_core import to_jsonable_python

from covey.runtime._errors import UnhandledMessage, WireError
from covey.runtime._packing import pack
from covey.runtime.actors._behaviour import Behaviour
from covey.runtime.cluster._wire import MAX_MESSAGE, decode_plain

_PLAIN = (str, bytes, int, float, bool, list, dict, type(None))


@lru_cache(maxsize=4096)
def _adapter(annotation: Any) -> "pydantic.TypeAdapter[Any]":
    adapter: pydantic.TypeAdapter[Any] = pydantic.TypeAdapter(annotation)
    adapter.rebuild()
    return adapter


@lru_cache(maxsize=4096)
def type_name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def encode(value: Any, annotation: Any) -> bytes:
    try:
        plain = _adapter(annotation).serializer.to_python(value, by_alias=False, round_trip=True, warnings=False)
        try:
            body = pack(plain)
        except TypeError:
            body = pack(_simplify(plain))
    except Exception as error:
        raise WireError(f"{type(value).__name__} cannot be sent or stored: {error}") from error
    if len(body) > MAX_MESSAGE:
        raise WireError(
            f"This {type(value).__name__} takes {len(body):,} bytes, and the limit is {MAX_MESSAGE:,}. "
            "Send it in parts, or send where to find it."
        )
    return body


def _simplify(value: Any) -> Any:
    """Turn dates, decimals and the like into text that pydantic can read back. Bytes are left as bytes."""
    if isinstance(value, dict):
        return {_simplify(key): _simplify(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return tuple(map(_simplify, value))
    if isinstance(value, pydantic.Secret | pydantic.SecretStr | pydantic.SecretBytes):
        return _simplify(value.get_secret_value())
    return value if isinstance(value, _PLAIN) else to_jsonable_python(value)


def decode(body: bytes, annotation: Any, system: object = None) -> Any:
    try:
        return _adapter(annotation).validator.validate_python(
            decode_plain(body), strict=False, by_alias=False, by_name=True, context=system
        )
    except Exception as error:  # A user's validator may raise anything.
        raise WireError(f"What arrived is not a valid {getattr(annotation, '__name__', annotation)}: {error}") from None


@lru_cache(maxsize=4096)
def message_class(behaviour: Behaviour, name: str) -> type:
    """The class called `name` among those that an actor handles."""
    classes = [*behaviour.declared, *(_PLAIN if object in behaviour.declared else ())]
    for cls in classes:
        if is_dataclass(cls) or (issubclass(cls, pydantic.BaseModel) and cls is not pydantic.BaseModel):
            classes += [each for each in type.__subclasses__(cls) if each not in classes]
    if (found := _named(classes, name)) is None or found is object:
        raise behaviour.unhandled(name.partition(":")[2][:200])
    return found


def read_message(behaviour: Behaviour, name: str, body: bytes, system: object, *, or_plain: bool) -> Any:
    """The message as its class. With `or_plain`, a handler for `object` gets plain data if none names the class."""
    try:
        cls: Any = message_class(behaviour, name)
    except UnhandledMessage:
        if not (or_plain and object in behaviour.declared):
            raise
        cls = Any
    return decode(body, cls, system)


def _named(classes: list[type], name: str) -> type | None:
    # One file is `__main__` in one process and has its own name in another, so the module only breaks ties.
    alike = [cls for cls in classes if cls.__qualname__ == name.partition(":")[2]]
    # Within one module, take the last, because `dataclass(slots=True)` replaces the class that it was given.
    if len({cls.__module__ for cls in alike}) == 1:
        return alike[-1]
    return next((cls for cls in reversed(alike) if type_name(cls) == name), None)


@lru_cache(maxsize=4096)
def reply_type(behaviour: Behaviour, message: type, name: str) -> Any:
    """The handler's return annotation. For a union, its member called `name`, since members may look alike."""
    handler = behaviour.find(message)
    annotation = Any if handler is None else handler.returns
    if get_origin(annotation) in (Union, UnionType):
        return _named([each for each in get_args(annotation) if isinstance(each, type)], name) or annotation
    return annotation
