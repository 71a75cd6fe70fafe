"""What may stand between a tool call and its function: guards, approval, and doubt about an earlier attempt."""

import inspect
import json
from collections.abc import Callable
from itertools import count
from typing import Any

from covey.agents.calls._call_values import call_values, spelled_out, types_digest, value_digests
from covey.agents.core._errors import ToolError
from covey.agents.core._events import QuestionAnswered
from covey.agents.core._messages import ToolCall
from covey.agents.core._questions import BY_DEADLINE, Approval, Approve, Done, Reject
from covey.agents.engine._concurrency import resolved
from covey.agents.engine._guards import judge
from covey.agents.engine._turn import Turn
from covey.agents.tools._tool import Tool
from covey.runtime._events import Decided
from covey.runtime.runs._path import AGAIN


async def cleared(turn: Turn, key: str, tool: Tool, arguments: dict[str, Any], *, bad_edits: int = 0) -> dict[str, Any]:
    """Apply tool guards and ask for any approval. Return the arguments to run with.

    A person whose edit of the arguments does not fit is asked again, up to `bad_edits` times. After that it raises.
    """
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
    return await _approved(turn, key, tool, arguments, approval, why, bad_edits)


async def _approved(
    turn: Turn, key: str, tool: Tool, given: dict[str, Any], approval: Approval, why: str, bad_edits: int
) -> dict[str, Any]:
    """Ask, and ask again if the code has changed what would run since.

    A later question has the changed values written into its arguments, and the call is made with those. So a value
    that is different on every replay, such as a time in a step's input, does not keep the questions coming.
    """
    arguments, edits, changed, note = given, dict[str, Any](), list[str](), ""
    for number in count():
        place, following = (_approval_key(key, each) for each in (number, number + 1))
        if (covered := turn.recorded(f"{place}/covers", Decided)) is None:
            facts = {"values": value_digests(tool, arguments), "types": types_digest(tool), "changed": changed}
            covered = turn.settle(f"{place}/covers", facts | ({"arguments": arguments} if number else {}))
        seen = covered.value
        arguments = seen.get("arguments", arguments)
        answer = await turn.ask(
            place,
            "approval",
            f"May {turn.member.name} call {call_text(tool, arguments)}?{why}{note}",
            tool=tool.name,
            arguments=arguments,
            deadline=approval.deadline,
            default=approval.default,
        )
        if isinstance(answer, Reject):
            answered = turn.recorded(place, QuestionAnswered)
            is_late = answered is not None and answered.by == BY_DEADLINE
            cause = "The deadline for approving the call passed" if is_late else "A person rejected the call"
            raise ToolError(f"{cause}, so it was not made. {answer.reason}".strip())
        assert isinstance(answer, Approve)
        edit = answer.arguments or {}
        if edit and bad_edits and (misfit := _misfit(tool, given | edits | edit)):
            bad_edits, changed = bad_edits - 1, seen["changed"]
            note = f" It was approved with an edit that does not fit, and has not been made. {misfit:.1000}"
            continue
        edits |= edit
        if turn.recorded(f"{following}/covers", Decided):  # Even code that has been rolled back heeds that answer.
            continue
        try:
            now = value_digests(tool, arguments := arguments | edit)
        except ToolError:  # The parameters are no longer those of a later question.
            now = value_digests(tool, arguments := given | edits)
        settled = {*edit, *(seen["changed"] if seen["types"] == types_digest(tool) else ())}
        names = [name for name in seen["values"] | now if name not in settled]
        if not (changed := [name for name in names if seen["values"].get(name) != now.get(name)]):
            break
        values = {name: value for name, value in call_values(tool, arguments).items() if name in changed}
        note = f" It was approved before, but has changed in: {', '.join(changed)}."
        note += f" It would now get {_listed(values)}." if values else ""
        arguments = spelled_out(tool, arguments, changed)
    return arguments


def _misfit(tool: Tool, arguments: dict[str, Any]) -> str:
    """Why the tool would refuse these arguments. It is empty if it would take them."""
    try:
        tool.bind(arguments)
    except ToolError as error:
        return str(error)
    return ""


def _approval_key(key: str, number: int) -> str:
    return f"{key}/{AGAIN}{number}/approval" if number else f"{key}/approval"


def _apply(predicate: Callable[..., Any], tool: Tool, arguments: dict[str, Any]) -> Any:
    """Call a predicate with the validated arguments that it names or, if it names none, with a dict of them all."""
    bound, parameters = tool.bind(arguments), inspect.signature(predicate).parameters
    own = [each for each in inspect.signature(tool.function).parameters.values() if each.name != tool._context_name]
    bound = {each.name: each.default for each in own if each.default is not each.empty} | bound
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return predicate(**bound)
    if len(parameters) == 1 and not parameters.keys() & set(tool.parameter_names):
        return predicate(bound)
    return predicate(**{name: bound[name] for name in parameters if name in bound})


async def after_interruption(
    turn: Turn, key: str, tool: Tool, arguments: dict[str, Any], read: Callable[[Any], Any] = lambda result: result
) -> Done | None:
    """If the last attempt may have had its effect, ask a person. None means that the tool may run.

    If `read` refuses the result that they give, they are asked again: an error would pass for "it had no effect".
    """
    failures = turn.run.steps.failures(f"{turn.path}/{key}")
    if not failures or not failures[-1].interrupted:
        return None
    prompt = f"The call {call_text(tool, arguments)} was interrupted, and may or may not have had its effect. "
    place, note = f"{key}/interrupted/{len(failures)}", failures[-1].error
    for number in count(1):
        answer = await turn.ask(place, "interrupted", prompt + note, tool=tool.name, arguments=arguments)
        if not isinstance(answer, Done):
            break
        try:
            return Done(read(answer.result))
        except ValueError as error:
            place = f"{key}/interrupted/{len(failures)}/{AGAIN}{number}"
            note = f"It was marked as done, with a result that does not fit. Give another, as JSON. {error!s:.1000}"
    if isinstance(answer, Reject):
        raise ToolError(f"The call was interrupted, and a person chose not to repeat it. {answer.reason}".strip())
    return None


def call_text(tool: Tool, arguments: dict[str, Any]) -> str:
    return f"{tool.name}({_listed(arguments)})"


def _listed(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={_shown(value)}" for name, value in values.items())


def _shown(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except TypeError:  # Validation can make keys that JSON does not have.
        return str(value)
