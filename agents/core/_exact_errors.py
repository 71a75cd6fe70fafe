"""An error as plain data from which a replay raises one that the same `except` clauses catch.

This adds the error's classes, arguments, attributes and cause to what `describe_error` holds. An attribute that cannot
be stored, such as an HTTP response, is left out, and so is the traceback.
"""

from contextlib import suppress
from typing import Any

from pydantic_core import PydanticCustomError, ValidationError

from covey.agents.core._classes import class_name, find_class, stand_ins
from covey.agents.core._objects import attributes_of, build_subclass, set_attributes
from covey.agents.core._tagged import from_tagged, to_tagged
from covey.runtime._error_data import describe_error, rebuild_error
from covey.runtime._packing import pack

LARGEST_PART = 100_000
"""The most that is kept of an error's text, in characters, and of each argument or attribute, in bytes."""
_DEEPEST = 16
"""How many levels of errors within errors are kept."""


def pack_error(error: Exception) -> dict[str, Any]:
    """It never raises."""
    return _pack(error, ())


def unpack_error(packed: dict[str, Any]) -> Exception:
    """If the error's class is not loaded, it gets one of the same name, with those of its bases that are."""
    if "classes" not in packed:
        return rebuild_error(packed)
    loaded: dict[str, type[Exception]] = {}
    for name in packed["classes"]:
        with suppress(ValueError):
            loaded[name] = find_class(name, lambda cls: issubclass(cls, Exception))
    name, classes = packed["classes"][0], list(dict.fromkeys(loaded.values()))
    with suppress(Exception):  # Its `__str__` may need an attribute that was left out.
        if str(error := _build(loaded[name], packed))[:LARGEST_PART] == packed["message"]:
            return error
    for start in range(len(classes)):
        with suppress(Exception):  # A class may refuse subclasses, or to be made without its constructor.
            return _build(_stand_in(name, classes[start:], packed["message"]), packed)
    return rebuild_error(packed)


def _pack(error: Exception, within: tuple[int, ...]) -> dict[str, Any]:
    packed, within = describe_error(error, LARGEST_PART), (*within, id(error))
    classes = (class_name(cls) for cls in type(error).__mro__ if issubclass(cls, Exception))
    packed["classes"] = list(dict.fromkeys(classes))
    with suppress(Exception):
        if isinstance(error, ExceptionGroup):
            inner = error.exceptions if len(within) < _DEEPEST else _leaves(error)
            packed["group"] = {"message": error.message, "errors": [_pack(each, within) for each in inner]}
        elif isinstance(error, ValidationError):
            lines = [
                {"fields": _pack_parts(dict(line), within), "context": _pack_parts(line.pop("ctx", {}), within)}
                for line in error.errors(include_url=False)
            ]
            packed["invalid"] = {"title": error.title, "lines": lines}
        else:
            packed["args"] = [_pack_part(each, within) for each in error.args]
        packed["attributes"] = _pack_parts(attributes_of(error), within)
        if isinstance(error.__cause__, Exception):
            packed["cause"] = _pack_part(error.__cause__, within)
    return packed


def _leaves(group: ExceptionGroup[Exception]) -> list[Exception]:
    errors: list[Exception] = [group]
    for error in errors:
        errors += error.exceptions if isinstance(error, ExceptionGroup) else ()
    return [error for error in errors if not isinstance(error, ExceptionGroup)]


def _pack_parts(parts: dict[str, Any], within: tuple[int, ...]) -> dict[str, Any]:
    return {name: packed for name, part in parts.items() if (packed := _pack_part(part, within))}


def _pack_part(part: Any, within: tuple[int, ...]) -> dict[str, Any] | None:
    if isinstance(part, Exception):
        return None if id(part) in within or len(within) >= _DEEPEST else {"error": _pack(part, within)}
    with suppress(Exception):
        if len(pack(data := to_tagged(part))) <= LARGEST_PART:
            return {"data": data}
    return None


def _unpack_parts(packed: dict[Any, Any]) -> dict[Any, Any]:
    parts = {}
    for name, part in packed.items():
        with suppress(ValueError):  # Its class is gone.
            if part:
                parts[name] = unpack_error(part["error"]) if "error" in part else from_tagged(part["data"])
    return parts


def _build(cls: type[Exception], packed: dict[str, Any]) -> Exception:
    error: Exception
    if issubclass(cls, ValidationError):
        lines = [_line(line) for line in packed["invalid"]["lines"]]
        error = cls.from_exception_data(packed["invalid"]["title"], lines)
    elif group := packed.get("group"):
        error = build_subclass(cls, (group["message"], [unpack_error(each) for each in group["errors"]]))
    else:
        args = _unpack_parts(dict(enumerate(stored := packed.get("args", ()))))
        error = build_subclass(cls, [args.get(at) for at in range(len(stored))])
    for name, value in _unpack_parts(packed.get("attributes", {})).items():
        with suppress(AttributeError, TypeError):  # It is read-only.
            set_attributes(error, {name: value})
    if cause := packed.get("cause"):
        error.__cause__ = unpack_error(cause["error"])
    return error


def _line(packed: dict[str, Any]) -> Any:
    """One line of a `ValidationError`, of pydantic's own type if that still has the same message."""
    fields, context = _unpack_parts(packed["fields"]), _unpack_parts(packed["context"])
    line: Any = {"type": fields["type"], "loc": fields["loc"], "input": fields.get("input")}
    with suppress(KeyError, TypeError):
        known: Any = line | ({"ctx": context} if context else {})
        if ValidationError.from_exception_data("", [known]).errors()[0]["msg"] == fields["msg"]:
            return known
    return line | {"type": PydanticCustomError(fields["type"], fields.get("msg", ""), context or None)}


def _stand_in(name: str, classes: list[type[Exception]], text: str) -> type[Exception]:
    """A class called `name` that is all of `classes`, and whose errors read as `text`."""
    module, _, qualified = name.partition(":")
    bases = tuple(cls for cls in classes if not any(other is not cls and issubclass(other, cls) for other in classes))
    body = {"__module__": module, "__qualname__": qualified, "__str__": lambda self: text}
    stand_ins.add(cls := type(qualified.rpartition(".")[2], bases, body))
    return cls
