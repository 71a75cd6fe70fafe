"""`ctx.step`: a tool call that code makes. Its result keeps its type, and its error is raised."""

import asyncio
import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_core import to_json

from covey.agents.calls._approval import after_interruption, cleared
from covey.agents.calls._tool_run import ONE_CALL, ToolRun, metered
from covey.agents.core._errors import RunCancelled, ToolError, changed_in_replay
from covey.agents.core._events import ToolFinished
from covey.agents.core._exact import pack_value, result_text, unpack_value
from covey.agents.core._exact_errors import pack_error, unpack_error
from covey.agents.core._messages import Message
from covey.agents.core._values import adapter_for, to_data
from covey.agents.engine._call import Call
from covey.agents.engine._context import Context
from covey.agents.engine._invocation import Invocation
from covey.agents.engine._turn import Turn
from covey.agents.models._model import Schema
from covey.agents.tools._signature import context_parameter, return_type
from covey.agents.tools._tool import Tool, as_tool, name_of
from covey.runtime._errors import DefinitionError
from covey.runtime.runs._steps import Attempt

_SHOWN = 2000
"""Characters of a result that its event shows as text, beside the value itself."""
_BAD_EDITS = 10
"""How often a person may correct an approval. A model would make the call again, but code would see a rejection."""
_ANY_ARGUMENTS = inspect.signature(lambda *args, **kwargs: None)


class StepCall:
    """A function with its arguments. They are copied, because a replay would not repeat a step's changes to them."""

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if inspect.iscoroutine(function):
            function.close()
        if not callable(function):
            hint = "Use ctx.run for it." if hasattr(function, "act") else "Write ctx.step(charge, order)."
            raise DefinitionError(f"ctx.step takes a function and its arguments, not {function!r:.80}. {hint}")
        self._is_tool = isinstance(function, Tool)
        self.tool = tool = as_tool(function) if self._is_tool else _plain_tool(function)
        self.name, self._returns = tool.name, return_type(tool.function)
        try:
            self._signature = inspect.signature(tool.function)
        except ValueError:  # as for some built-in functions
            self._signature = _ANY_ARGUMENTS
        parameters = self._signature.parameters
        others = self._signature.replace(parameters=[p for p in parameters.values() if p.name != tool._context_name])
        kwargs = {name: value for name, value in kwargs.items() if not isinstance(value, Context)}
        try:
            given = others.bind(*(each for each in args if not isinstance(each, Context)), **kwargs).arguments
        except TypeError as error:
            raise TypeError(f"ctx.step({self.name}, ...): {error}") from None
        for name in [
            name for name in given if self._is_tool and parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        ]:
            given |= given.pop(name)
        what = f'The input of step "{self.name}"'
        try:
            self.given: dict[str, Any] = deepcopy(given)
        except TypeError as error:
            raise DefinitionError(f"{what} must be data: {error}. Pass clients and connections as deps.") from None
        self._arguments: dict[str, Any] = to_data(deepcopy(given), what, binary=True)

    async def perform(self, turn: Turn, call: Call) -> Any:
        finished = turn.recorded(call.key, ToolFinished) or await self._run(turn, call.key, call.retries)
        try:
            return unpack_value(finished.value or {}, self._returns)
        except ValueError as error:
            raise changed_in_replay(f'The result of step "{self.name}" can no longer be read: {error}') from error

    async def invoke(self, ctx: Context[Any], arguments: dict[str, Any]) -> Any:
        """Call it with the caller's own objects, except where a guard or a person has changed `arguments`."""
        tool, own = self.tool, deepcopy(self.given)
        own = {name: own[name] for name in own if name in arguments and arguments[name] == self._arguments[name]}
        if self._is_tool:
            valid = tool.bind(arguments)
            kept = {name: value for name, value in own.items() if isinstance(value, type(valid.get(name)))}
            return await tool.invoke(ctx, valid | kept)
        bound = self._signature.bind_partial()
        bound.arguments.update(arguments | own | ({tool._context_name: ctx} if tool._context_name else {}))
        ready = partial(tool.function, *bound.args, **bound.kwargs)
        return await replace(tool, function=ready, _context_name=None).invoke(ctx, {})

    def outcome(self, turn: Turn, value: Any) -> ToolFinished:
        packed = pack_value(value, self._returns, f'The result of step "{self.name}"')
        message = Message("tool", result_text(packed)[:_SHOWN], self.name)
        untrusted = self.tool.untrusted
        return ToolFinished(
            agent=turn.member.name, tool=self.name, message=message, value=packed, untrusted=untrusted, spent=ONE_CALL
        )

    async def _run(self, turn: Turn, key: str, retries: int) -> ToolFinished:
        errors = [failure.raised for failure in turn.run.steps.failures(f"{turn.path}/{key}") if failure.raised]
        if len(errors) > retries:
            raise unpack_error(errors[-1])
        tool, arguments = self.tool, self._arguments
        tool.bind(arguments)
        if tool.approval or turn.member.guards:
            arguments = await cleared(turn, key, tool, arguments, bad_edits=_BAD_EDITS)
        if tool.idempotent or (done := await after_interruption(turn, key, tool, arguments, self._read)) is None:
            return await _StepRun(turn, key, self, arguments).run(retrying=retries > 0)
        await turn.record(key, finished := replace(self.outcome(turn, done.result), spent={}))
        return finished

    def _read(self, result: Any) -> Any:
        """The result that a person gave, as the step's type. On the command line and in forms, it comes as text."""
        adapter = adapter_for(Any if self._returns is None else self._returns)
        try:
            return adapter.validate_json(to_json(result), by_alias=True, by_name=True)
        except ValueError:
            if not isinstance(result, str):
                raise
        return adapter.validate_json(result or "null", by_alias=True, by_name=True)


class _StepRun(ToolRun):
    def __init__(self, turn: Turn, key: str, step: StepCall, arguments: dict[str, Any]) -> None:
        super().__init__(turn, key, step.tool, "", arguments)
        self._step = step

    async def invoke(self, ctx: Context[Any]) -> ToolFinished:
        return self._step.outcome(self.turn, await metered(ctx, self._step.invoke(ctx, self.arguments)))

    def failed(self, error: BaseException, invocation: Invocation, attempt: Attempt) -> ToolFinished:
        """The error is recorded with the attempt, so the step runs again only if its failed run is resumed."""
        if invocation.cancelled and isinstance(error, RunCancelled):
            raise error  # It was not left to finish, because its own calls were refused.
        if invocation.timed_out:
            error = TimeoutError(f'Step "{self.tool.name}" took over {self.tool.timeout:g} seconds.')
        elif isinstance(error, asyncio.CancelledError):
            error = ToolError(f'Step "{self.tool.name}" was cancelled from inside.')
        else:
            attempt.interrupted = False
        assert isinstance(error, Exception)
        attempt.raised = pack_error(error)
        raise error


def _plain_tool(function: Callable[..., Any]) -> Tool:
    """No model fills in its arguments, so it needs neither annotations nor a schema."""
    name = name_of(function).strip("<>")
    try:
        context_name = context_parameter(name, function)[0]
    except DefinitionError:
        context_name = None
    return Tool(name, Schema(name, "", {"properties": {}}), function, dict, _context_name=context_name)
