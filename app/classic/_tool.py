"""A classic tool: a function, the name and schema by which a model knows it, and the arguments that it is handed."""

import copy
import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import update_wrapper, wraps
from typing import TYPE_CHECKING, Annotated, Any, cast, get_args, get_origin, get_type_hints

from pydantic import BaseModel, PydanticUserError, TypeAdapter
from pydantic_core import to_jsonable_python

from covey.agents.core._tool_names import safe_name
from covey.agents.engine._context import Context
from covey.agents.tools._tool import Tool as CoveyTool
from covey.agents.tools._tool import name_of
from covey.classic._records import Record
from covey.classic._session import awaited
from covey.runtime._errors import DefinitionError

if TYPE_CHECKING:
    from covey.classic._function_agent import FunctionAgent

_LABELS = "_covey_labels"
"""The attribute in which a function keeps the `name=` and `description=` that decorators gave it."""
_LENT = "_covey_lent"
"""The attribute that tells a tool's attributes on a function from those that the program put there."""
_SHOWN = ["name", "description", "func", "function_schema", "tool_schema"]
_SHOWN += ["register_for_llm", "register_for_execution", "register_tool"]


class BaseContext:
    """Marks a class whose values are handed to a function, and never shown to a model."""


class ChatContext(BaseContext):
    """A parameter of this type is given the chats of the agent that runs the function."""

    def __init__(self, agent: "FunctionAgent") -> None:
        self._agent = agent

    @property
    def chat_messages(self) -> dict[Any, list[Record]]:
        return self._agent.chat_messages

    @property
    def last_message(self) -> Record | None:
        return self._agent.last_message()


class Depends:
    """In `Annotated[T, Depends(x)]` or as a default, hands a parameter `x`, or `x()` if that is a function."""

    def __init__(self, x: Any) -> None:
        self._source = x

    def _value(self) -> Any:
        is_function = callable(self._source) and not isinstance(self._source, BaseContext)
        return self._source() if is_function else self._source


def on(x: Any) -> Callable[[], Any]:
    """A function that returns `x`, for `Depends(on(x))`."""
    return lambda: x


class Tool:
    """A function that agents can suggest and run. Calling the tool calls the function."""

    def __init__(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        func_or_tool: Callable[..., Any],
        parameters_json_schema: dict[str, Any] | None = None,
    ) -> None:
        if not callable(func_or_tool):
            raise DefinitionError(f"A tool is made of a function or another tool, not of {func_or_tool!r}.")
        self.func: Callable[..., Any] = func_or_tool.func if isinstance(func_or_tool, Tool) else func_or_tool
        update_wrapper(self, self.func, updated=())
        own_name, own_description, own_schema = _described(func_or_tool)
        self.name: str = safe_name(name or own_name)
        self.description: str = description or own_description
        self._given_schema: Record | None = parameters_json_schema or own_schema
        self._parameters = _annotated_parameters(self.func)
        handed = func_or_tool._handed if isinstance(func_or_tool, Tool) else _handed(self._parameters)
        self._handed: dict[str, Callable[[Any], Any]] = dict(handed)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        given = {*keywords, *(each.name for each in self._parameters[: len(arguments)])}
        missing = {name: awaited(source(None)) for name, source in self._handed.items() if name not in given}
        return self.func(*arguments, **keywords, **missing)

    @property
    def function_schema(self) -> dict[str, Any]:
        parameters = self._given_schema or self._parameters_schema()
        return {"description": self.description, "name": self.name, "parameters": parameters}

    @property
    def tool_schema(self) -> dict[str, Any]:
        return {"type": "function", "function": self.function_schema}

    def register_for_llm(self, agent: "FunctionAgent") -> None:
        agent.register_for_llm()(self)

    def register_for_execution(self, agent: "FunctionAgent") -> None:
        agent.register_for_execution()(self)

    def register_tool(self, agent: "FunctionAgent") -> None:
        self.register_for_llm(agent)
        self.register_for_execution(agent)

    def _in_group(self) -> "Tool":
        """In a group chat, a parameter named `context_variables` is handed those of the chat."""
        if "context_variables" in self._handed or "context_variables" not in [each.name for each in self._parameters]:
            return self
        twin = copy.copy(self)
        twin._handed = {**self._handed, "context_variables": lambda agent: agent.context_variables}
        return twin

    def _run_by(self, agent: "FunctionAgent") -> Callable[..., Any]:
        """The function as `agent` runs it, with a signature that has only what a model fills in."""
        if not self._parameters:  # That holds for a Covey tool, whose approval and cost a wrapper would hide.
            return self.func

        def call(arguments: tuple[Any, ...], keywords: dict[str, Any], handed: dict[str, Any]) -> Any:
            keywords = {name: _as_model(kinds.get(name), value) for name, value in keywords.items()}
            if not arguments:  # The program's own decorator may take nothing but keywords.
                return self.func(**keywords, **handed)
            bound = signature.bind(*arguments, **keywords)
            bound.arguments.update(handed)
            whole = inspect.BoundArguments(inspect.Signature(self._parameters), bound.arguments)
            return self.func(*whole.args, **whole.kwargs)

        def blocking(*arguments: Any, **keywords: Any) -> Any:
            handed = {name: awaited(source(agent)) for name, source in self._handed.items()}
            return awaited(call(arguments, keywords, handed))

        async def awaiting(*arguments: Any, **keywords: Any) -> Any:
            values = {name: source(agent) for name, source in self._handed.items()}
            handed = {name: await value if inspect.isawaitable(value) else value for name, value in values.items()}
            return await call(arguments, keywords, handed)

        # Programs take functions out of `function_map` and call them, so an async one has to stay async.
        run: Any = wraps(self.func, updated=())(awaiting if inspect.iscoroutinefunction(self.func) else blocking)
        shown = [
            each.replace(annotation=Any) if each.annotation is each.empty else each
            for each in self._parameters
            if each.name not in self._handed
        ]
        signature, kinds = inspect.Signature(shown), {each.name: _class_of(each.annotation) for each in shown}
        run.__annotations__ = {each.name: each.annotation for each in shown}
        del run.__wrapped__
        run.__signature__ = signature
        return cast("Callable[..., Any]", run)

    def _parameters_schema(self) -> dict[str, Any]:
        """AutoGen's schema, except that definitions move to the top, which is where their references point."""
        properties, required = {}, []
        definitions: dict[str, Any] = {}
        for each in self._parameters:
            if each.name == "self" and each.annotation is each.empty:  # a method, decorated in its class
                continue
            is_variadic = each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            if each.name in self._handed or is_variadic or _class_of(each.annotation) is Context:
                continue
            if each.default is each.empty:
                required.append(each.name)
            if each.annotation is each.empty:
                if each.default is each.empty:
                    raise DefinitionError(f'The parameter "{each.name}" of "{self.name}" needs a type annotation.')
                continue
            schema = TypeAdapter(each.annotation).json_schema()
            definitions |= schema.pop("$defs", {})
            if each.default is not each.empty:
                schema["default"] = to_jsonable_python(each.default, fallback=str)
            notes = [getattr(note, "description", note) for note in getattr(each.annotation, "__metadata__", ())]
            properties[each.name] = {**schema, "description": next((n for n in notes if isinstance(n, str)), each.name)}
        schema = {"type": "object", "properties": properties, "required": required}
        return {**schema, "$defs": definitions} if definitions else schema


def tool(name: str | None = None, description: str | None = None) -> Callable[[Callable[..., Any]], Tool]:
    """A decorator that makes a `Tool` of a function. Write it with brackets: `@tool()`."""
    if callable(name):
        raise DefinitionError("The classic decorator needs brackets: @tool().")
    return lambda function: Tool(name=name, description=description, func_or_tool=function)


class Toolkit:
    """Tools that are registered together."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self._tools = {each.name: each for each in map(as_tool, tools)}

    @property
    def tools(self) -> list[Tool]:
        return list(self._tools.values())

    def register_for_llm(self, agent: "FunctionAgent") -> None:
        for each in self.tools:
            each.register_for_llm(agent)

    def register_for_execution(self, agent: "FunctionAgent") -> None:
        for each in self.tools:
            each.register_for_execution(agent)

    def get_tool(self, tool_name: str) -> Tool:
        if tool_name not in self._tools:
            raise DefinitionError(f'The toolkit has no "{tool_name}". It has: {", ".join(self._tools)}.')
        return self._tools[tool_name]

    def set_tool(self, tool: Tool) -> None:
        self._tools[tool.name] = as_tool(tool)

    def remove_tool(self, tool_name: str) -> None:
        del self._tools[self.get_tool(tool_name).name]

    def __len__(self) -> int:
        return len(self._tools)


def as_tool(function: Callable[..., Any], name: str | None = None, description: str | None = None) -> Tool:
    if isinstance(function, Tool) and not (name or description):
        return function
    return Tool(name=name, description=description, func_or_tool=function)


def decorated(function: Callable[..., Any], tool: Tool, **labels: str | None) -> Any:
    """What a decorator returns once it has registered `function` as `tool`.

    AutoGen 0.2 returns the function, which keeps its `labels` for the next decorator, and AG2 returns a tool. So the
    function comes back with the tool's attributes. One with a parameter to inject can be called only through the tool.
    """
    if isinstance(function, Tool) or tool._handed:
        return tool
    if given := {key: value for key, value in labels.items() if value}:
        with suppress(AttributeError, TypeError):  # A bound method or a built-in function takes no attribute.
            setattr(function, _LABELS, labels_of(function) | given)
    if inspect.isfunction(function):
        attributes = vars(function)
        programs_own = attributes.keys() - attributes.get(_LENT, ())
        attributes[_LENT] = [name for name in _SHOWN if name not in programs_own]
        for name in attributes[_LENT]:
            with suppress(DefinitionError, PydanticUserError):  # A function that is only run needs no schema.
                attributes[name] = getattr(tool, name)
    return function


def labels_of(function: Callable[..., Any]) -> dict[str, str]:
    """The `name` and `description` that decorators have given a function."""
    return dict(getattr(function, "__dict__", {}).get(_LABELS, {}))


def displaced_name(tool: Tool) -> str | None:
    """The function's own name, if the tool has instead the one that an earlier decorator gave the function."""
    label = labels_of(tool.func).get("name")
    return safe_name(name_of(tool.func)) if label and safe_name(label) == tool.name else None


def _described(function: Callable[..., Any]) -> tuple[str, str, Record | None]:
    """The name, the description and any ready schema of parameters that a function or a tool comes with."""
    if isinstance(function, Tool):
        return function.name, function.description, function._given_schema
    labels = labels_of(function)
    if isinstance(function, CoveyTool):
        name, description, schema = function.name, function.schema.description, dict(function.schema.parameters)
    else:
        name, description, schema = name_of(function), function.__doc__ or "", None
    return labels.get("name", name), labels.get("description", description), schema


def _annotated_parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """The parameters, with annotations that were written as text evaluated. A Covey tool keeps its own to itself."""
    if isinstance(function, CoveyTool):
        return []
    try:
        signature = inspect.signature(function)
    except ValueError:  # Many built-in functions have none.
        return []
    scope = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
    parameters = []
    for each in signature.parameters.values():
        holder = type("Holder", (), {"__annotations__": {"value": each.annotation}})
        try:
            parameters.append(each.replace(annotation=get_type_hints(holder, scope, scope, True)["value"]))
        except NameError:  # A function that is only run, and never described, can do without.
            parameters.append(each.replace(annotation=each.empty))
    return parameters


def _as_model(kind: Any, value: Any) -> Any:
    """The step validates nothing for a function with **keywords, so there a pydantic model arrives as a dictionary."""
    is_model = inspect.isclass(kind) and issubclass(kind, BaseModel)
    return kind.model_validate(value) if is_model and isinstance(value, dict) else value


def _class_of(annotation: Any) -> Any:
    plain = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
    return get_origin(plain) or plain


def _handed(parameters: list[inspect.Parameter]) -> Iterable[tuple[str, Callable[[Any], Any]]]:
    """The parameters that no model fills in, each with a function of the running agent that gives its value."""
    for each in parameters:
        marks = (*getattr(each.annotation, "__metadata__", ()), each.default)
        kind = _class_of(each.annotation)
        if depends := next((mark for mark in marks if isinstance(mark, Depends)), None):
            yield each.name, lambda agent, depends=depends: depends._value()  # type: ignore[misc]
        elif kind is ChatContext:
            yield each.name, ChatContext
        elif inspect.isclass(kind) and issubclass(kind, BaseContext):
            if each.default is each.empty:
                raise DefinitionError(
                    f'Nothing fills "{each.name}". Annotate it: Annotated[{kind.__name__}, Depends(x)].'
                )
            yield each.name, lambda agent, value=each.default: value  # type: ignore[misc]
