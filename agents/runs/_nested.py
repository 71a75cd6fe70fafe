"""A run made inside a tool. It is part of the tool's own run, so that it never gets a fresh allowance."""

from typing import Any

from covey.agents.core._budget import charged_to
from covey.agents.core._events import ModelFinished
from covey.agents.core._messages import Task
from covey.agents.engine._context import Context, calling_tool
from covey.agents.engine._operations import delegate
from covey.agents.runs._definition import Definition
from covey.agents.runs._initial_state import read_history
from covey.agents.runs._options import RunOptions
from covey.agents.runs._result import Result, is_cut_short
from covey.runtime._errors import BudgetExceeded, DefinitionError
from covey.runtime._labels import checked_labels, inherited_labels, labels_across
from covey.runtime.runs._path import StepPath

ALONE = "To have it stand alone, with a budget of its own, give it a run_id."


def enclosing(options: RunOptions) -> Context[Any] | None:
    """The tool whose run a new one is part of, if any. One that stands alone takes its scope and named budgets."""
    if (caller := calling_tool.get()) is None or not (caller._calls.is_open or caller._calls.ending):
        return None
    scope, labels = options.setdefault("scope", caller.scope), checked_labels(options.get("labels"))
    if options.get("run_id") is not None or options.get("conversation") is not None:
        _inherit_budgets(caller, options)
        inherited = labels_across(inherited_labels(caller.conversation, caller.labels), caller.scope, scope)
        options["labels"] = inherited | labels
        options.setdefault("max_hops", caller._turn.run.hops)
        return None
    if scope != caller.scope or options.get("context") is not None or labels.items() - caller.labels.items():
        raise DefinitionError(
            f"An agent run inside a tool shares the scope and the context, and the labels, of that tool's run. {ALONE}"
        )
    return caller


def _inherit_budgets(caller: Context[Any], options: RunOptions) -> None:
    """Named budgets are in a store, so this needs the run to use that of the tool's run."""
    if any(account.shared for account in caller._turn.accounts):
        runtime = options["runtime"] = options.get("runtime") or caller.runtime
        if runtime._shares_store_with(caller.runtime):
            options["budget"] = charged_to(options.get("budget"), caller._turn.accounts)


async def run_inside(caller: Context[Any], member: Definition[Any], task: Task, options: RunOptions) -> Result[Any]:
    run, history = caller._turn.run, read_history(options.get("history"))
    deps, models = run.deps if options.get("deps") is None else options["deps"], options.get("models") or run.models
    member.read_task(task)
    try:
        turn = await delegate(
            caller._calls, member, history, task, options.get("budget"), None, deps=deps, models=models
        )
    except Exception as error:
        if caller._turn.is_fatal(error) or caller._calls.replayer.is_stopping:
            raise
        return Result(run.run_id, "exhausted" if isinstance(error, BudgetExceeded) else "failed", error=error)
    context, messages = (run.context_type, run.steps.context), list(turn.history)
    result: Result[Any] = Result(
        run.run_id,
        "completed",
        output=turn.output,
        messages=messages,
        last_agent=turn.last_agent,
        context=context,
        earlier=len(history),
    )
    path = StepPath.parse(turn.path)
    replies = [reply for reply in await run.steps.find(ModelFinished) if StepPath.parse(reply.path).is_below(path)]
    result.truncated = is_cut_short(turn.output, turn.last_agent, replies)
    return result
