"""The part of a classic agent that offers functions to its model, and runs those that others suggest."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

from covey.agents.core._messages import ToolCall
from covey.classic._checks import one_of
from covey.classic._events import ExecutedFunctionEvent, ExecuteFunctionEvent
from covey.classic._functions import run_function, serialized, whole_text
from covey.classic._model_agent import ModelAgent
from covey.classic._records import Record, to_call
from covey.classic._replies import PASS, Outcome
from covey.classic._session import in_session, in_thread, preferring_async
from covey.classic._streams import announce, announce_text
from covey.classic._tool import Tool, as_tool, decorated, displaced_name

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class _Registration:
    """How to run a call of a registered function, for as long as `entry` is what `function_map` holds."""

    entry: Callable[..., Any]
    tool: Tool
    serialize: bool


class FunctionAgent(ModelAgent):
    _between_results = "\n\n"

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.function_map: dict[str, Callable[..., Any]] = {}
        self._registrations: dict[str, _Registration] = {}
        self._offered_tools: dict[str, Tool] = {}

    @property
    def tools(self) -> list[Tool]:
        """The tools that are registered for this agent's model, unless a subclass uses the name for its own ends."""
        tools: list[Tool] = vars(self)["tools"] if "tools" in vars(self) else list(self._offered_tools.values())
        return tools

    @tools.setter
    def tools(self, value: Any) -> None:
        vars(self)["tools"] = value

    def register_for_llm(
        self, *, name: str | None = None, description: str | None = None, api_style: str = "tool"
    ) -> Callable[[F], F]:
        """A decorator that lets this agent's model suggest calls of a function."""
        one_of("api_style", api_style, ["tool", "function"])

        def register(function: F) -> F:
            tool = as_tool(function, name, description)
            signature = tool.tool_schema if api_style == "tool" else tool.function_schema
            self._update_signature(f"{api_style}s", signature, is_remove=False)
            self._offered_tools[tool.name] = tool
            return cast("F", decorated(function, tool, name=name, description=description))

        return register

    def remove_tool_for_llm(self, tool: Tool) -> None:
        tool = as_tool(tool)
        key = "functions" if ("functions", tool.name) in self._registered else "tools"
        self._update_signature(key, tool.name, is_remove=True)
        self._offered_tools.pop(tool.name, None)

    def register_for_execution(
        self, name: str | None = None, description: str | None = None, *, serialize: bool = True
    ) -> Callable[[F], F]:
        """A decorator that lets this agent run the calls that others suggest."""

        def register(function: F) -> F:
            tool = as_tool(function, name, description)
            self._register(tool.name, tool, serialize=serialize)
            if not name and (own_name := displaced_name(tool)) and own_name not in self.function_map:
                self._register(own_name, tool, serialize=serialize)
            return cast("F", decorated(function, tool, name=name, description=description))

        return register

    def register_function(self, function_map: dict[str, Callable[..., Any] | None]) -> None:
        """Add functions to run, or remove those given as None."""
        for name, function in function_map.items():
            if function is None:
                self.function_map.pop(name, None)
            elif isinstance(function, Tool):
                self._register(name, function, serialize=False)
            else:
                self.function_map[name] = function

    def can_execute_function(self, name: str | list[str]) -> bool:
        return all(each in self.function_map for each in ([name] if isinstance(name, str) else name))

    def execute_function(
        self, func_call: Record, call_id: str | None = None, verbose: bool = False
    ) -> tuple[bool, Record]:
        """Run one call as a step. Returns whether it succeeded, and a message with its result or its error."""
        if isinstance(call_id, bool):  # In AutoGen 0.2, `verbose` comes second.
            call_id, verbose = None, call_id
        call = to_call({"id": call_id or "", "function": func_call})
        about: dict[str, Any] = {"func_name": call.name, "call_id": call_id, "arguments": call.arguments}
        announce(ExecuteFunctionEvent(**about, recipient=self.name))
        succeeded, text = self._run_call(call)
        announce(ExecutedFunctionEvent(**about, recipient=self.name, content=text, is_exec_success=succeeded))
        if verbose:
            announce_text(f"{call.name}({call.arguments}) gave: {text}")
        return succeeded, {"name": call.name, "role": "function", "content": text}

    async def a_execute_function(
        self, func_call: Record, call_id: str | None = None, verbose: bool = False
    ) -> tuple[bool, Record]:
        return await in_thread(self.name, lambda: FunctionAgent.execute_function(self, func_call, call_id, verbose))

    def generate_function_call_reply(
        self, messages: list[Record] | None = None, sender: Any = None, config: Any = None
    ) -> Outcome:
        call = (self._history(messages, sender) or [{}])[-1].get("function_call")
        return (True, self._execute(call, None)) if call else PASS

    def generate_tool_calls_reply(
        self, messages: list[Record] | None = None, sender: Any = None, config: Any = None
    ) -> Outcome:
        if not (calls := (self._history(messages, sender) or [{}])[-1].get("tool_calls")):
            return PASS
        results = []
        with in_session(self.name):
            for call in calls:
                content = self._execute(call["function"], call.get("id"))["content"]
                results.append({"tool_call_id": call.get("id", ""), "role": "tool", "content": str(content)})
        joined = self._between_results.join(result["content"] for result in results)
        return True, {"role": "tool", "tool_responses": results, "content": joined}

    def _execute(self, function: Record, call_id: str | None) -> Record:
        # An override that was written for AutoGen 0.2 takes no call_id.
        methods = (self.execute_function, self.a_execute_function)
        options = {"call_id": call_id} if all("call_id" in inspect.signature(m).parameters for m in methods) else {}
        result: Record = preferring_async(self, "execute_function")(function, **options)[1]
        return result

    def _register(self, name: str, tool: Tool, *, serialize: bool) -> None:
        """Programs call what is in `function_map`, so it holds the function itself unless that needs injection."""
        self.function_map[name] = entry = tool._run_by(self) if tool._handed else tool.func
        if inspect.isfunction(entry):
            vars(entry)["_origin"] = tool.func  # AutoGen's tutorial reads this, to get from an entry to its function.
        self._registrations[name] = _Registration(entry, tool, serialize)

    def _run_call(self, call: ToolCall) -> tuple[bool, str]:
        function, registration = self.function_map.get(call.name), self._registrations.get(call.name)
        if registration is None or registration.entry is not function:
            return run_function(self.name, function, call, self._result_text)
        as_text = serialized if registration.serialize else self._result_text
        return run_function(self.name, registration.tool._run_by(self), call, as_text)

    def _result_text(self, value: Any) -> str:
        return whole_text(value)
