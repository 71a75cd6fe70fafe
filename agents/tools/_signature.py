"""What a function's annotations and docstring say of its parameters."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType, SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import pydantic
from pydantic_core import PydanticSerializationError, to_json

from covey.agents.engine._context import Context
from covey.agents.tools._descriptions import add_descriptions
from covey.agents.tools._json_schema import subschemas, wrong_arguments
from covey.runtime._errors import DefinitionError

_CONFIG = pydantic.ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class Signature:
    """A function's `description`, the JSON schema of its `parameters`, and how to call it."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self._name = name
        source = source_of(function)
        self.description, notes = _read_docstring(_docstring(function))
        self.context_name: str | None = None
        self.context_type: Any = None
        self.needs_instance = False
        self.positional: list[str] = []
        self._names: dict[str, str] = {}
        fixed = function.keywords if isinstance(function, partial) else {}
        fields: dict[str, Any] = {}
        for index, parameter in enumerate(_parameters(name, function)):
            if parameter.name in fixed:
                continue  # the program chose this value, so a model may not
            if index == 0 and parameter.name == "self":
                self.needs_instance = True
                continue
            annotation = self._annotation(parameter, source)
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self.positional.append(parameter.name)
            if context := _as_context(annotation):
                self.context_name, self.context_type = parameter.name, _state_type(context)
                continue
            if parameter.name in notes:
                annotation = Annotated[annotation, pydantic.Field(description=notes[parameter.name])]
            # Fields are numbered, since a parameter may have a name that pydantic keeps for itself.
            self._names[f"p{index}"] = parameter.name
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[f"p{index}"] = (Annotated[annotation, pydantic.Field(alias=parameter.name)], default)
        self._model, self.parameters = self._build(fields)

    def bind(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            values = self._validated(arguments).__dict__
        except pydantic.ValidationError as error:
            expected = f"Not a parameter. The parameters are: {', '.join(self._names.values()) or 'none'}"
            problems = [(e["loc"], expected if _is_extra(e["type"], e["loc"]) else e["msg"]) for e in error.errors()]
            raise wrong_arguments(self._name, problems) from None
        return {name: values[field] for field, name in self._names.items()}

    def _validated(self, arguments: dict[str, Any]) -> pydantic.BaseModel:
        """Validate in pydantic's Python mode, and if that fails, in its JSON mode.

        Only Python mode keeps the ".0" of a number passed for a string. Only JSON mode lets a strict model take a date.
        """
        try:
            return self._model.model_validate(arguments)
        except pydantic.ValidationError as error:
            try:
                return self._model.model_validate_json(to_json(arguments))
            except PydanticSerializationError:
                raise error from None

    def _annotation(self, parameter: inspect.Parameter, source: Any) -> Any:
        where = f'Parameter "{parameter.name}" of tool "{self._name}"'
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise DefinitionError(f"{where} takes any number of values. Name each one, or use Tool.from_schema.")
        if parameter.annotation is parameter.empty:
            example = "Context" if parameter.name == "ctx" else "str"
            raise DefinitionError(f"{where} has no type. Annotate it, as in `{parameter.name}: {example}`.")
        return parameter_type(where, parameter, source)

    def _build(self, fields: dict[str, Any]) -> tuple[type[pydantic.BaseModel], dict[str, Any]]:
        try:
            model = pydantic.create_model("Arguments", __config__=_CONFIG, **fields)
            schema = model.model_json_schema()
        except pydantic.PydanticUserError as error:
            raise DefinitionError(
                f'Tool "{self._name}" has a parameter that a model cannot write as JSON. Use plain types, dataclasses '
                f"or pydantic models, and pass services through `ctx.deps`. {error.message.splitlines()[0]}"
            ) from None
        add_descriptions(schema, model)
        for part in subschemas(schema):
            part.pop("title", None)  # titles repeat the names, and cost tokens in every call
        return model, schema


def source_of(function: Any) -> Any:
    """The `def` behind a partial, a decorator, a bound method or a callable object."""
    function = inspect.unwrap(function)
    if isinstance(function, partial):
        return source_of(function.func)
    if inspect.ismethod(function):
        return source_of(function.__func__)
    return function if inspect.isroutine(function) or inspect.isclass(function) else type(function).__call__


def parameter_type(where: str, parameter: inspect.Parameter, function: Any) -> Any:
    try:
        return _resolved(parameter.annotation, source_of(function))
    except (NameError, AttributeError, SyntaxError) as error:
        raise DefinitionError(
            f"{where} has a type that cannot be found: {error}. Define or import it at the top of the module, "
            "outside `if TYPE_CHECKING`."
        ) from None


def return_type(function: Any) -> Any:
    """None if the function declares none, or one that cannot be found."""
    try:
        source = source_of(function)
        return source if inspect.isclass(source) else _resolved(inspect.get_annotations(source)["return"], source)
    except (NameError, AttributeError, SyntaxError, TypeError, KeyError):
        return None


def _parameters(name: str, function: Callable[..., Any]) -> list[inspect.Parameter]:
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF  # the return type need not exist at run time
    try:
        return list(inspect.signature(function, **options).parameters.values())
    except ValueError:
        raise DefinitionError(f'Tool "{name}" has no signature. Wrap it in a function with typed parameters.') from None


def _resolved(annotation: Any, source: Any) -> Any:
    """`annotation`, with its forward references resolved in the scope where `source` was defined."""
    module = sys.modules.get(getattr(source, "__module__", ""))
    names = getattr(source, "__globals__", None) or getattr(module, "__dict__", {})
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return get_type_hints(holder, names, _enclosing_names(source), include_extras=True)["value"]


def _enclosing_names(source: Any) -> dict[str, Any]:
    """The variables of the functions and classes around `source` that are still running, and those it closes over."""
    names: dict[str, Any] = {}
    path = getattr(source, "__qualname__", "")
    frame: FrameType | None = sys._getframe() if "." in path else None
    while frame:
        if frame.f_globals.get("__name__") == source.__module__ and path.startswith(f"{frame.f_code.co_qualname}."):
            names = {**frame.f_locals, **names}
        frame = frame.f_back
    if inspect.isfunction(source):
        for name, cell in zip(source.__code__.co_freevars, source.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet, as with a function that calls itself
                names[name] = cell.cell_contents
    return names


def _as_context(annotation: Any) -> Any:
    origin = get_origin(annotation)
    if origin in (Union, UnionType, Annotated):
        return next(filter(None, map(_as_context, get_args(annotation))), None)
    return annotation if (origin or annotation) is Context else None


def _state_type(context: Any) -> Any:
    return next((kind for kind in get_args(context)[:1] if kind not in (Any, type(None))), None)


def context_parameter(name: str, function: Callable[..., Any]) -> tuple[str | None, Any]:
    """The name of the `Context[T]` parameter, and T, for a function whose other parameters need no types."""
    for parameter in _parameters(name, function):
        if "Context" in str(parameter.annotation) and (
            context := _as_context(_resolved(parameter.annotation, source_of(function)))
        ):
            return parameter.name, _state_type(context)
    return None, None


def _is_extra(kind: str, location: tuple[int | str, ...]) -> bool:
    return kind == "extra_forbidden" and len(location) == 1


def _docstring(function: Any) -> str:
    source = source_of(function)
    if source is type(function).__call__:
        return inspect.cleandoc(source.__doc__ or function.__doc__ or "")
    return inspect.getdoc(source) or ""


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description, and a note for each parameter, from a Google, NumPy or Sphinx docstring."""
    if "\n" not in text:
        return text, {}
    from griffe import Docstring, DocstringSectionOtherParameters, DocstringSectionParameters, DocstringSectionText

    for style in ("google", "numpy", "sphinx"):
        sections = Docstring(text).parse(style, warnings=False)
        notes = {
            parameter.name: parameter.description
            for section in sections
            if isinstance(section, DocstringSectionParameters | DocstringSectionOtherParameters)
            for parameter in section.value
        }
        if notes:
            prose = [section.value for section in sections if isinstance(section, DocstringSectionText)]
            return "\n\n".join(prose).strip(), notes
    return text, {}
