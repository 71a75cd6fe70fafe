"""The values that a tool's function would get for a call. An approval is for these, and a deploy can change them."""

import inspect
from collections.abc import Callable, Collection, Mapping, Set
from contextlib import suppress
from copy import deepcopy
from dataclasses import MISSING, fields, is_dataclass
from functools import partial
from types import CodeType
from typing import Any

import pydantic

from covey.agents.core._errors import ToolError
from covey.agents.core._values import to_data
from covey.agents.engine._fingerprint import fingerprint
from covey.agents.tools._json_schema import subschemas
from covey.agents.tools._signature import Signature, source_of
from covey.agents.tools._tool import Tool
from covey.runtime._errors import DefinitionError


def call_values(tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    """`arguments` as validation converts them, and the defaults of the other parameters."""
    defaults = {}
    with suppress(ValueError):  # Some built-in functions have no signature.
        parameters = inspect.signature(tool.function).parameters.values()
        defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
    defaults.pop(tool._context_name or "", None)
    for name in tool.function.keywords if isinstance(tool.function, partial) else ():
        defaults.pop(name, None)  # The program chose this value, which may be a secret.
    return defaults | tool.bind(arguments)


def value_digests(tool: Tool, arguments: dict[str, Any]) -> dict[str, str]:
    """A digest of each of `call_values`. One that is made anew for each call counts as what it is made from."""
    signature = getattr(tool._validate, "__self__", None)
    declared = signature._model.model_fields.values() if isinstance(signature, Signature) else ()
    factories = {field.alias or "": field.default_factory for field in declared if field.alias not in arguments}
    once, twice = (_members(call_values(tool, arguments), arguments, factories) for _ in range(2))
    return {name: fingerprint(once[name] if once[name] == twice[name] else arguments.get(name)) for name in once}


def types_digest(tool: Tool) -> str:
    """A digest of its parameters without their defaults, some of which are different in each process."""
    for part in subschemas(schema := deepcopy(tool.schema.parameters)):
        part.pop("default", None)
    return fingerprint(schema)


def spelled_out(tool: Tool, arguments: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    """`arguments`, with the values that `names` would get written in, wherever that changes nothing about the call."""
    values, digests = call_values(tool, arguments), value_digests(tool, arguments)
    for name in (name for name in values if name in names):
        with suppress(DefinitionError, ToolError):
            written = arguments | {name: to_data(values[name], name)}
            arguments = written if value_digests(tool, written) == digests else arguments
    return arguments


def _comparable(value: Any, given: Any) -> Any:
    """`value`, which validation made from `given`, as lists and dicts of text."""
    if isinstance(value, pydantic.BaseModel):
        unset = {name: field for name, field in type(value).model_fields.items() if name not in value.model_fields_set}
        return _members(dict(value), given, {name: field.default_factory for name, field in unset.items()})
    if is_dataclass(value) and not isinstance(value, type):
        omitted = [field for field in fields(value) if not (isinstance(given, Mapping) and field.name in given)]
        factories = {field.name: field.default_factory for field in omitted if field.default_factory is not MISSING}
        return _members({field.name: getattr(value, field.name, None) for field in fields(value)}, given, factories)
    if isinstance(value, Mapping):
        return _members(value, given, {})
    if isinstance(value, list | tuple):
        sources = given if isinstance(given, list | tuple) and len(given) == len(value) else [None] * len(value)
        return [*map(_comparable, value, sources)]
    return fingerprint(value) if isinstance(value, Set) else f"{type(value).__name__}:{fingerprint(value)}"


def _members(
    values: Mapping[Any, Any], given: Any, factories: Mapping[str, Callable[..., Any] | None]
) -> dict[Any, Any]:
    given = given if isinstance(given, Mapping) else {}
    return {
        name: _identity(factory) if (factory := factories.get(name)) else _comparable(value, given.get(name))
        for name, value in values.items()
    }


def _identity(factory: Callable[..., Any]) -> str:
    """What tells one `default_factory` from another, in any process."""
    source = source_of(factory)
    if (name := getattr(source, "__name__", "")) != "<lambda>":
        return f"{name}()"
    constants = [each for each in source.__code__.co_consts if not isinstance(each, CodeType)]
    return fingerprint([source.__code__.co_names, constants])
