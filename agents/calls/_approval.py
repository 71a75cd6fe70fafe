"""What may stand between a tool call and its function: guards, approval, and doubt about an earlier attempt."""

import inspect
import json
from collections.abc import Callable
from typing import Any

from covey.agents.core._errors import ToolError
from covey.agents.core._messages import ToolCall
from covey.agents.core._questions import Approval, Approve, Done, Reject
from covey.agents.engine._concurrency import resolved
from covey.agents.engine._guards import judge
from covey.agents.engine._turn import Turn
from covey.agents.tools._tool import Tool


async def cleared(turn: Turn, key: str, tool: Tool, arguments: dict[str, Any]) -> dict[str, Any]:
    """Apply tool guards and ask for any approval. Return the arguments to run with."""
    guards = turn.member.guards
    if guards and guards.tool:
        verdict = await judge(turn, f"{key}/guard", guards.tool, ToolCall(tool.name, arguments))
        if "block" in verdict:
            raise ToolError(f"The call was blocked: {verdict['block']}")
        if (rewritten := verdict.get("value")) is not None:
            arguments = rewritten["arguments"] if rewritten.keys() >= {"name", "arguments", "id"} else rewritten
    rule = tool.approval
    approval = rule if isinstance(rule, Approval) else Approval(rule if callable(rule) else None)

    async def reason() -> str | None:
        if guards and guards.approve_after_untrusted and turn.run.steps.untrusted and not tool.idempotent:
            return " The run has read text from an outside source."
        if not rule or (approval.when and not await resolved(_apply(approval.when, tool, arguments))):
            return None
        return ""

    if not (rule or (guards and guards.approve_after_untrusted)):
        return arguments
    if (why := await turn.decide(f"{key}/needs_approval", reason)) is None:
        return arguments
    answer = await turn.ask(
        f"{key}/approval",
        "approval",
        f"May {turn.member.name} call {call_text(tool, arguments)}?{why}",
        tool=tool.name,
        arguments=arguments,
        deadline=approval.deadline,
        default=approval.default,
    )
    if isinstance(answer, Reject):
        raise ToolError(f"A person rejected the call, so it was not made. {answer.reason}".strip())
    assert isinstance(answer, Approve)
    return arguments | (answer.arguments or {})


def _apply(predicate: Callable[..., Any], tool: Tool, arguments: dict[str, Any]) -> Any:
    """Call a predicate with the validated arguments that it names or, if it names none, with a dict of them all."""
    bound, parameters = tool.bind(arguments), inspect.signature(predicate).parameters
    own = inspect.signature(tool.function).parameters.values()
    bound = {each.name: each.default for each in own if each.default is not each.empty} | bound
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return predicate(**bound)
    if len(parameters) == 1 and not parameters.keys() & set(tool.parameter_names):
        return predicate(bound)
    return predicate(**{name: bound[name] for name in parameters if name in bound})


async def after_interruption(turn: Turn, key: str, tool: Tool, arguments: dict[str, Any]) -> Done | None:
    """If the last attempt may have had its effect, ask a person. None means that the tool may run."""
    failures = turn.run.steps.failures(f"{turn.path}/{key}")
    if not failures or not failures[-1].interrupted:
        return None
    prompt = f"The call {call_text(tool, arguments)} was interrupted, and may or may not have had its effect. "
    answer = await turn.ask(
        f"{key}/interrupted/{len(failures)}",
        "interrupted",
        prompt + failures[-1].error,
        tool=tool.name,
        arguments=arguments,
    )
    if isinstance(answer, Reject):
        raise ToolError(f"The call was interrupted, and a person chose not to repeat it. {answer.reason}".strip())
    return answer if isinstance(answer, Done) else None


def call_text(tool: Tool, arguments: dict[str, Any]) -> str:
    listed = ", ".join(
        f"{name}={json.dumps(value, ensure_ascii=False, default=str)}" for name, value in arguments.items()
    )
    return f"{tool.name}({listed})"
