"""Classic functions and code, run as tool steps."""

import asyncio
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter

from covey.agents.calls._tool_call import call_tool
from covey.agents.core._errors import ToolError
from covey.agents.core._messages import Message, ToolCall
from covey.agents.tools._results import MAX_CHARACTERS
from covey.agents.tools._tool import Tool, tool
from covey.classic._session import Session, awaited, comes_first, in_session
from covey.runtime._errors import BudgetExceeded, DefinitionError, StoreError

T = TypeVar("T")

_ANY_ARGUMENTS = {"type": "object", "properties": {}}
_ANY: TypeAdapter[Any] = TypeAdapter(Any)
_running_code = ContextVar("covey.classic.running_code", default=False)


def run_function(
    agent: str, function: Callable[..., Any] | None, call: ToolCall, as_text: Callable[[Any], str]
) -> tuple[bool, str]:
    """Run a call as a step. Returns whether it succeeded, and its result or its error."""
    empty = False

    def run(*arguments: Any, **keywords: Any) -> str:
        nonlocal empty
        if function is None:
            raise ToolError(f"Function {call.name} not found.")
        try:
            text = as_text(awaited(function(*arguments, **keywords)))
        except (BudgetExceeded, DefinitionError, StoreError):
            raise  # from a chat that the function started
        except Exception as error:
            raise ToolError(str(error)) from error
        empty = not text
        return text

    described = Tool.from_schema(call.name.strip() or "unnamed", "", _ANY_ARGUMENTS, run)
    if function:
        with suppress(DefinitionError):  # A function without annotations gets its arguments unchecked.
            described = tool(function, name=described.name)
    with in_session(agent) as session:
        result = _step(session, agent, replace(described, function=run), call)
    return (False, f"Error: {result.text}") if result.is_error else (True, "" if empty else result.text)


def as_code_step(agent: str, blocks: Iterable[tuple[str, str]], work: Callable[[], T]) -> T:
    """Do `work`, which runs these blocks of a language and code, as one call of the tool "run_code"."""
    if _running_code.get():  # An agent's step has reached its executor.
        return work()
    outcome: Future[T] = Future()

    def function(**_: Any) -> str:
        token = _running_code.set(True)
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)
            raise ToolError(str(error)) from error
        finally:
            _running_code.reset(token)
        return str(outcome.result())

    call = ToolCall("run_code", {"blocks": [{"language": language, "code": code} for language, code in blocks]})
    with in_session(agent) as session:
        result = _step(session, agent, Tool.from_schema(call.name, "", _ANY_ARGUMENTS, function), call)
        if not outcome.done():
            raise ToolError(result.text)
        return outcome.result()


def serialized(value: object) -> str:
    """A registered function's result, as AutoGen 0.14 writes it: a model as JSON, and the rest as Python data."""
    if isinstance(value, BaseModel):
        return value.model_dump_json()
    return whole_text(value if isinstance(value, str) else _ANY.dump_python(value))


def whole_text(value: object) -> str:
    """`str(value)`, but without the "..." that NumPy puts for the middle of a long array."""
    numpy = sys.modules.get("numpy")
    with numpy.printoptions(threshold=MAX_CHARACTERS) if numpy else nullcontext():
        return str(value)


def _step(session: Session, agent: str, tool: Tool, call: ToolCall) -> Message:
    """Have the engine make the step, but run the function in this thread, where the program's objects belong."""
    asked: Future[Callable[[], Any]] = Future()
    answered: Future[Any] = Future()

    async def ask_this_thread(*arguments: Any, **keywords: Any) -> Any:
        asked.set_result(partial(tool.function, *arguments, **keywords))
        return await asyncio.wrap_future(answered)

    stand_in = replace(tool, function=ask_this_thread, timeout=None)
    step = session.start(partial(call_tool, session.place(agent), "tool", call, {call.name: stand_in}))
    try:
        if comes_first(asked, step) and answered.set_running_or_notify_cancel():
            try:
                answered.set_result(asked.result()())
            except Exception as error:
                answered.set_exception(error)
            except BaseException:
                answered.set_exception(ToolError("The call was interrupted."))
                raise
        return step.result().message
    finally:
        answered.cancel()
        step.cancel()
