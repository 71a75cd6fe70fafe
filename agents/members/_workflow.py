"""A workflow: an async function whose steps are recorded, so that it survives waits, crashes and deploys."""

import inspect
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Protocol, TypeVar, Unpack, overload

import pydantic
from pydantic_core import to_json

from covey.agents.core._budget import Budget
from covey.agents.core._inputs import tagged_task, typed_task
from covey.agents.core._messages import Message, Task, task_message
from covey.agents.core._values import adapter_for, from_text
from covey.agents.engine._context import Context
from covey.agents.engine._settled_input import settled_input
from covey.agents.members._code import CodeMember, output_type_of
from covey.agents.members._member import MemberOptions
from covey.agents.runs._result import Output
from covey.agents.tools._signature import context_parameter, parameter_type
from covey.agents.tools._tool import Tool, ToolOptions, name_of
from covey.runtime._errors import DefinitionError

T = TypeVar("T")
_Function = Callable[[Context[Any, Any], Any], Awaitable[T]] | Callable[[Context[Any, Any]], Awaitable[T]]


class Workflow(CodeMember[Output]):
    """A member made with `@workflow`. It replays strictly: its function must make the same calls each time."""

    is_workflow = True

    def __init__(self, function: _Function[Output], name: str | None = None, **options: Unpack[MemberOptions]) -> None:
        if not inspect.iscoroutinefunction(function):
            hint = f' To name one, write @workflow(name="{function}").' if isinstance(function, str) else ""
            raise DefinitionError(f"A workflow is an `async def` function, but this is {function!r:.80}.{hint}")
        name = name_of(function) if name is None else name
        options.setdefault("description", (inspect.getdoc(function) or "").partition("\n\n")[0])
        options.setdefault("context_type", context_parameter(name, function)[1])
        super().__init__(name, **options)
        self.function: Callable[..., Awaitable[Output]] = function
        self.output_type = output_type_of(function)
        self._task_type = _task_type(name, function)

    def read_task(self, task: Task) -> Message:
        if isinstance(task, str | Message) or self._task_type in (None, str, Message):
            message = task_message(task)
        else:
            message = typed_task(task, self._task_type, f'The task of "{self.name}"')
        self._typed(message)
        return message

    async def answer(self, ctx: Context[Any]) -> Any:
        if self._task_type is None:
            return await self.function(ctx)
        task = next((message for message in reversed(ctx.messages) if message.role == "user"), Message("user", ""))
        value = self._typed(task)
        if not (isinstance(value, str | Message) or tagged_task(task, self._task_type)):
            with suppress(json.JSONDecodeError):  # a date, say, with no quotes
                value = settled_input(ctx._turn, "task", self._task_type, json.loads(task.text), value)
        return await self.function(ctx, value)

    def as_tool(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        budget: Budget | None = None,
        **options: Unpack[ToolOptions],
    ) -> Tool:
        """A tool that runs this workflow within the caller's run. The model writes the task as its declared type."""
        return self._as_tool(
            str if self._task_type in (None, Message) else self._task_type, name, description, budget, options
        )

    def shape(self) -> str:
        return "Workflow"

    def _typed(self, message: Message) -> Any:
        if self._task_type in (None, Message):
            return message
        try:
            if kept := tagged_task(message, self._task_type):
                return kept[0]
            try:
                return from_text(self._task_type, message.text)
            except pydantic.ValidationError as error:
                if error.errors()[0]["type"] != "json_invalid":
                    raise
                return from_text(self._task_type, to_json(message.text).decode())  # a date, say, with no quotes
        except ValueError as error:
            wanted = getattr(self._task_type, "__name__", self._task_type)
            raise DefinitionError(f'Workflow "{self.name}" takes a {wanted} as its task. {error}') from None


class _Decorator(Protocol):
    def __call__(self, function: _Function[T], /) -> Workflow[T]: ...


@overload
def workflow(
    function: _Function[T], /, *, name: str | None = None, **options: Unpack[MemberOptions]
) -> Workflow[T]: ...
@overload
def workflow(*, name: str | None = None, **options: Unpack[MemberOptions]) -> _Decorator: ...
def workflow(function: Any = None, /, *, name: str | None = None, **options: Unpack[MemberOptions]) -> Any:
    """Make `async def name(ctx, task)` a member, which can be run, resumed and put in a team like an agent.

    Its second parameter gets the task, as the type that it declares. The function starts again from the top whenever
    its run resumes, and its calls on `ctx` then return what they returned before. So it must make the same calls each
    time, and have its effects inside them. `name` replaces the function's own.
    """
    if function is None:
        return lambda function: Workflow(function, name, **options)
    return Workflow(function, name, **options)


def _task_type(name: str, function: Callable[..., Any]) -> Any:
    """None if the function takes no task."""
    signature = inspect.signature(function)
    parameters = list(signature.parameters.values())[:2]
    try:
        signature.bind(*range(max(1, len(parameters))))
    except TypeError:
        raise DefinitionError(f'Workflow "{name}" takes (ctx, task). Put several inputs in one model.') from None
    if len(parameters) < 2:
        return None
    if parameters[1].annotation is inspect.Parameter.empty:
        return str
    try:
        adapter_for(kind := parameter_type(f'The task of workflow "{name}"', parameters[1], function))
    except pydantic.PydanticUserError as error:
        raise DefinitionError(f'The task of workflow "{name}" must be a type that pydantic can read.') from error
    return kind
