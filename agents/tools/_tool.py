"""A function that a model may call."""

import inspect
from abc import ABC
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from decimal import Decimal
from functools import partial
from types import CodeType, MethodType
from typing import Any, Generic, TypeAlias, TypedDict, Unpack, overload

from typing_extensions import ParamSpec, TypeVar

from covey.agents.core._durations import Duration, seconds_of
from covey.agents.core._errors import ToolError
from covey.agents.core._questions import Approval
from covey.agents.core._tool_arguments import read_arguments
from covey.agents.core._tool_names import safe_name
from covey.agents.core._usage import picodollars
from covey.agents.engine._context import Context
from covey.agents.engine._threads import in_thread
from covey.agents.models._model import Schema
from covey.agents.tools._flat_schema import flattened
from covey.agents.tools._json_schema import checker, standardised, wrong_arguments
from covey.agents.tools._repair import repaired
from covey.agents.tools._signature import Signature, context_parameter, source_of
from covey.runtime._errors import DefinitionError

P = ParamSpec("P", default=...)
R = TypeVar("R", default=Any)
MOST_RETRIES = 1000

ApprovalRule: TypeAlias = "bool | Callable[..., Any] | Approval"


class ToolOptions(TypedDict, total=False):
    approval: ApprovalRule
    idempotent: bool
    timeout: Duration | None
    untrusted: bool
    retries: int
    cost: Decimal | float | str | None
    final: bool


@dataclass(frozen=True, eq=False, repr=False)
class Tool(Generic[P, R]):
    """A function with the schema that a model sees. Make one with `@tool` or `Tool.from_schema`.

    `approval` makes a person approve calls first. `idempotent` says that a call may safely be made twice. `timeout`
    is in seconds. `untrusted` says that outsiders can write what it returns. A call that raises is made again up to
    `retries` times, with backoff. `cost` is the most that one attempt can cost, in dollars, and is reserved in the
    run's budget first. The result of a `final` tool is its agent's answer. Calling the tool calls the plain function.
    """

    name: str
    schema: Schema
    """The `name`, `description` and `parameters` that a model is shown."""
    function: Callable[P, R]
    """The plain function."""
    _validate: Callable[[dict[str, Any]], dict[str, Any]]
    approval: ApprovalRule = False
    idempotent: bool = False
    timeout: float | None = 300
    untrusted: bool = False
    context_type: Any = None
    _context_name: str | None = None
    _positional: tuple[str, ...] = ()
    _needs_instance: bool = False
    retries: int = 0
    cost: Decimal | float | str | None = None
    final: bool = False
    _most: int | None = field(init=False)
    """`cost` in picodollars."""
    _is_async: bool = field(init=False)
    _code: CodeType | None = field(init=False)

    def __post_init__(self) -> None:
        if type(self.retries) is not int or not 0 <= self.retries <= MOST_RETRIES:
            raise DefinitionError(f'Tool "{self.name}" has retries={self.retries!r}. Give 0 to {MOST_RETRIES:,}.')
        if self.timeout is not None and not (isinstance(self.timeout, int | float) and self.timeout > 0):
            raise DefinitionError(f'Tool "{self.name}" has timeout={self.timeout!r}. Give seconds above 0, or None.')
        if inspect.isasyncgenfunction(source := source_of(self.function)) or inspect.isgeneratorfunction(source):
            raise DefinitionError(f'Tool "{self.name}" yields. Make it return one value, such as a list.')
        is_async = inspect.iscoroutinefunction(self.function) or inspect.iscoroutinefunction(
            type(self.function).__call__
        )
        most = None if self.cost is None else picodollars(self.cost, f'The cost of tool "{self.name}"')
        object.__setattr__(self, "_most", most)
        object.__setattr__(self, "_is_async", is_async)
        object.__setattr__(self, "_code", getattr(source, "__code__", None))
        object.__setattr__(self, "__doc__", self.schema.description)

    @staticmethod
    def from_schema(
        name: str,
        description: str,
        parameters: dict[str, Any],
        function: Callable[..., Any],
        *,
        validate: bool = True,
        **options: Unpack[ToolOptions],
    ) -> "Tool":
        """A tool whose arguments are checked against a JSON schema, then passed to `function` as keywords, intact.

        With `validate=False` the schema only guides the model, for a function that checks its own input.
        """
        fields = _checked_options(options)
        _check_definition(name, function)
        parameters = standardised(name, parameters)
        context_name, context_type = context_parameter(name, function)
        check = checker(name, parameters) if validate else dict
        schema = Schema(safe_name(name), description, flattened(parameters))
        if context_name in schema.parameters["properties"]:
            raise DefinitionError(f'Tool "{name}" has an argument "{context_name}". Rename its Context parameter.')
        return Tool(name, schema, function, check, context_type=context_type, _context_name=context_name, **fields)

    @property
    def parameter_names(self) -> tuple[str, ...]:
        """The arguments that a model fills."""
        return tuple(self.schema.parameters["properties"])

    def bind(self, arguments: dict[str, Any] | str) -> dict[str, Any]:
        """Validate what a model wrote into keyword arguments, or raise `ToolError` saying what to correct."""
        return self._read(arguments)[1]

    def _read(self, arguments: dict[str, Any] | str) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments as the model meant them, still as JSON values, and the keyword arguments that they make."""
        if isinstance(arguments, str):
            # `read_calls` left it as text, so it is never run, even if it is merely empty.
            try:
                read_arguments(arguments)
                reason = "it is cut off before its end"
            except ValueError as error:
                reason = str(error)
            raise wrong_arguments(self.name, [((), f"one whole JSON object is needed, but {reason}")])
        if self._context_name in arguments:
            raise ToolError(f'"{self._context_name}" is not an argument of "{self.name}". Call it again without that.')
        try:
            return arguments, self._validate(arguments)
        except ToolError:
            if (meant := repaired(arguments, self.schema.parameters)) == arguments:
                raise
        return meant, self._validate(meant)

    async def invoke(self, ctx: Context[Any], bound: dict[str, Any]) -> Any:
        """Call the function. A sync one runs in a thread, which cancellation abandons but cannot stop."""
        function: Callable[..., Any] = self.function
        keywords = {**bound, self._context_name: ctx} if self._context_name else dict(bound)
        leading = [keywords.pop(name) for name in self._positional]
        if self._is_async:
            return await function(*leading, **keywords)
        result = await in_thread(partial(function, *leading, **keywords))
        return await result if inspect.isawaitable(result) else result

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Call the plain function, with no validation, approval, timeout, retries or record in a run."""
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """Lets `@tool` decorate a method."""
        if instance is None or not self._needs_instance:
            return self
        return replace(self, function=MethodType(self.function, instance), _needs_instance=False)

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"


class Toolset(ABC):  # noqa: B024
    """Tools that are known only at run time, such as a server's. A subclass overrides `tools` or `tools_for`."""

    async def tools(self) -> Sequence[Tool]:
        """The tools for a whole turn."""
        return ()

    async def tools_for(self, ctx: Context[Any]) -> Sequence[Tool]:
        """The tools for the next model call, and for the calls in its reply.

        A run that resumes before those calls have finished asks again.
        """
        return await self.tools()

    @property
    def _needs_context(self) -> bool:
        """Whether it has to be asked through `tools_for`."""
        return overrides(self, Toolset.tools_for)


def overrides(instance: object, method: Callable[..., Any]) -> bool:
    """Whether the class of `instance` has its own version of a base class's `method`."""
    return getattr(type(instance), method.__name__) is not method


@overload
def tool(
    function: Callable[P, R],
    /,
    *,
    name: str | None = ...,
    description: str | None = ...,
    **options: Unpack[ToolOptions],
) -> Tool[P, R]: ...
@overload
def tool(
    *, name: str | None = ..., description: str | None = ..., **options: Unpack[ToolOptions]
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    **options: Unpack[ToolOptions],
) -> Any:
    """Make a function a `Tool`, described by its annotations and docstring. Given a tool, copy it with changes.

    Use it as `@tool` or `@tool(...)`. `name` and `description` replace the function's own. `Tool` describes the other
    options.
    """
    fields = _checked_options(options)
    if function is None:
        return partial(tool, name=name, description=description, **options)
    if name is None:
        name = function.name if isinstance(function, Tool) else name_of(function)
    _check_definition(name, function)
    base = function if isinstance(function, Tool) else _from_function(name, function)
    description = base.schema.description if description is None else description
    return replace(base, name=name, schema=Schema(safe_name(name), description, base.schema.parameters), **fields)


def as_tool(candidate: Callable[..., Any]) -> Tool:
    """`candidate`, made a tool if it is a plain function."""
    made = candidate if isinstance(candidate, Tool) else tool(candidate)
    if not isinstance(made, Tool):
        raise DefinitionError(f"A tool is a function, but this is {candidate!r}.")
    if made._needs_instance:
        raise DefinitionError(f'Tool "{made.name}" is a method. Take it from an instance, not from its class.')
    return made


def _from_function(name: str, function: Callable[..., Any]) -> Tool:
    signature = Signature(name, function)
    return Tool(
        name,
        Schema(safe_name(name), signature.description, signature.parameters),
        function,
        signature.bind,
        context_type=signature.context_type,
        _context_name=signature.context_name,
        _positional=tuple(signature.positional),
        _needs_instance=signature.needs_instance,
    )


def name_of(function: object) -> str:
    if isinstance(function, partial) and not hasattr(function, "__name__"):
        return name_of(function.func)
    return getattr(function, "__name__", type(function).__name__)


def _checked_options(options: ToolOptions) -> dict[str, Any]:
    if unknown := options.keys() - ToolOptions.__optional_keys__:
        known = ", ".join(["name", "description", *ToolOptions.__annotations__])
        raise DefinitionError(f'A tool has no option "{min(unknown)}". The options are: {known}.')
    if isinstance(approval := options.get("approval", False), str | int | None) and not isinstance(approval, bool):
        raise DefinitionError(
            f"A tool has approval={approval!r}. Give True, a function of the arguments, or an Approval."
        )
    timeout = options.get("timeout")
    return {**options, "timeout": seconds_of(timeout, "timeout")} if isinstance(timeout, timedelta) else {**options}


def _check_definition(name: object, function: object) -> None:
    if isinstance(function, type) and issubclass(function, Toolset):
        raise DefinitionError(f"{function.__name__} is a class. Give an instance: {function.__name__}(...).")
    if not callable(function):
        hint = " Use its .as_tool()." if hasattr(function, "as_tool") else ""
        hint = f' To name one, write @tool(name="{function}").' if isinstance(function, str) else hint
        raise DefinitionError(f"A tool is a function, but this is {function!r}.{hint}")
    if not isinstance(name, str) or not name.strip() or name == "<lambda>":
        raise DefinitionError(f'A tool needs a name, and {name!r} is not one. Write tool(function, name="...").')
