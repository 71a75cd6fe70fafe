"""What each of a function's calls on its `Context` does. Each `perform` may run many times, and has its effect once."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from covey.agents.core._budget import Budget
from covey.agents.core._errors import changed_in_replay
from covey.agents.core._events import QuestionAnswered
from covey.agents.core._exact import pack_value, unpack_value
from covey.agents.core._messages import Message, Task
from covey.agents.engine._call import Call
from covey.agents.engine._calls import Calls
from covey.agents.engine._concurrency import resolved
from covey.agents.engine._fingerprint import bound_inputs
from covey.agents.engine._participant import Participant
from covey.agents.engine._request import TurnResult
from covey.agents.engine._views import SpeakerViews
from covey.agents.engine._waits import cancel_wait, wait
from covey.runtime._errors import DefinitionError
from covey.runtime._events import Decided


async def ask(calls: Calls, prompt: str, deadline: float | None, default: str, key: str | None) -> str:
    async def perform(call: Call) -> str:
        answer = await calls.turn.ask(call.key, "input", str(prompt), deadline=deadline, default=default)
        if answered := calls.turn.recorded(call.key, QuestionAnswered):
            call.finished_at = answered.sent
        return str(answer)

    return await calls.make("ask", perform, "", prompt, key)


async def run(calls: Calls, member: Participant[Any], task: Task, budget: Budget | None, key: str | None) -> Any:
    return (await delegate(calls, member, (), task, budget, key)).output


async def delegate(
    calls: Calls,
    member: Participant[Any],
    history: Sequence[Message],
    task: Task,
    budget: Budget | None,
    key: str | None,
    **changes: Any,
) -> TurnResult:
    messages = [*history, checked_member(member).read_task(task)]

    async def perform(call: Call) -> TurnResult:
        return await calls.turn.delegate(member, messages, call.key, budget, **changes)

    return await calls.make("run", perform, member.name, [*history, task] if history else task, key)


async def give_turn(calls: Calls, member: Participant[Any]) -> Any:
    turn, history = calls.turn, calls.turn.history
    if calls.key != "reply":
        raise DefinitionError("ctx.turn is for a workflow or a CustomAgent. In a tool or a guard, use ctx.run.")

    async def perform(call: Call) -> tuple[list[Message], Any]:
        inner = turn.below(call.key, history)
        result = await SpeakerViews(inner).give(member)
        return inner.history[len(history) :], result.output

    said, output = await calls.make("turn", perform, checked_member(member).name)
    turn.say(*said)
    return output


async def step(
    calls: Calls, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any], key: str | None
) -> Any:
    prepared = calls.turn.run.prepare_step(function, args, kwargs)
    perform = partial(prepared.perform, calls.turn)
    return await calls.make("step", perform, prepared.name, prepared.given or None, key, bound=bound_inputs(function))


async def record(calls: Calls, function: Callable[..., Any], args: tuple[Any, ...], key: str | None) -> Any:
    if not callable(function):
        raise DefinitionError(f"ctx.record takes a function, as in ctx.record(uuid4), not its result {function!r:.80}.")
    turn, name = calls.turn, getattr(function, "__name__", type(function).__name__)

    async def perform(call: Call) -> Any:
        if (decided := turn.recorded(call.key, Decided)) is None:
            decided = turn.settle(call.key, pack_value(await resolved(function(*args)), None, f"What {name} returned"))
        try:
            return unpack_value(decided.value, None)
        except ValueError as error:
            raise changed_in_replay(f"What {name} returned can no longer be read: {error}") from error

    # What a lambda closes over is not compared here, since it is often the very thing that varies.
    bound = bound_inputs(function) if isinstance(function, partial) else ()
    return await calls.make("record", perform, name, args or None, key, bound=bound)


async def wait_for(calls: Calls, signal: str, kind: Any, seconds: float | None) -> Any:
    """The time is no part of what a replay compares, since it is often worked out from the clock."""
    perform = partial(wait, calls.turn, signal=signal, kind=kind, seconds=seconds)
    on_cancel = partial(cancel_wait, calls.turn)
    return await calls.make("wait_for" if signal else "sleep", perform, signal, on_cancel=on_cancel)


def checked_member(member: Participant[Any]) -> Participant[Any]:
    if not hasattr(member, "act"):
        raise DefinitionError(
            f"An agent, a team or a workflow is needed, not {member!r:.80}. For a function, use step."
        )
    return member
