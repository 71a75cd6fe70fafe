"""A model call that middleware wraps. That is a user's function, whose uses of `proceed` are steps below it."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from covey.agents.calls._middleware import Middleware, ModelCall
from covey.agents.calls._model_call import call_id_prefix
from covey.agents.core._events import ModelFinished
from covey.agents.core._messages import Message
from covey.agents.core._tool_arguments import read_calls
from covey.agents.core._values import adapter_for
from covey.agents.engine._call import Call
from covey.agents.engine._context import Context
from covey.agents.engine._invocation import Invocation
from covey.agents.engine._turn import Turn
from covey.runtime._errors import DefinitionError
from covey.runtime._events import Decided

Send = Callable[[str, ModelCall], Awaitable[ModelFinished]]
"""Makes a call as the step at a key."""


def recorded_reply(turn: Turn, key: str) -> ModelFinished | None:
    """The reply that the agent got at `key`, whether or not it had middleware then."""
    if (outcome := turn.run.steps.outcome(f"{turn.path}/{key}")) is None:
        return None
    if type(outcome) is not Decided:
        return turn.recorded(key, ModelFinished)
    if "step" in outcome.value:
        return turn.recorded(outcome.value["step"], ModelFinished)
    message = adapter_for(Message).validate_python(outcome.value["message"])
    truncated, paused = outcome.value["truncated"], outcome.value.get("paused", False)
    return ModelFinished(agent=outcome.agent, path=outcome.path, message=message, truncated=truncated, paused=paused)


async def wrapped_reply(
    turn: Turn, key: str, layers: Sequence[Middleware], call: ModelCall, send: Send
) -> ModelFinished:
    """A reply that the middleware passes on unchanged is recorded as a reference to its step."""
    replies: dict[str, ModelFinished] = {}

    async def perform(call: ModelCall, step: Call) -> Message:
        reply = replies[step.key] = await send(step.key, call)
        return reply.message

    async def through(depth: int, ctx: Context[Any], call: ModelCall) -> Message:
        if not isinstance(call, ModelCall):
            raise DefinitionError(f"In wrap_model, proceed takes a ModelCall, not {call!r:.80}.")
        if depth == len(layers):
            return await ctx._calls.make("model", partial(perform, call))
        message = await layers[depth].wrap_model(ctx, call, partial(through, depth + 1, ctx))
        if not isinstance(message, Message):
            raise DefinitionError(f"{type(layers[depth]).__name__}.wrap_model must return a Message: {message!r:.80}.")
        return message

    invocation = Invocation(turn.context(key))
    with turn.unstreamed():
        await invocation.run(lambda ctx: through(0, ctx, call), timeout=None, must_finish=False)
    invocation.raise_if_failed(f'The middleware of "{turn.member.name}"')
    turn.settle(key, _as_data(turn, key, invocation.value, replies))
    reply = recorded_reply(turn, key)
    assert reply is not None
    turn.stream(key, reply.message)
    return reply


def _as_data(turn: Turn, key: str, message: Message, replies: dict[str, ModelFinished]) -> dict[str, Any]:
    for step, reply in replies.items():
        if reply.message == message:
            return {"step": step}
    calls = read_calls(message.calls, truncated=False, prefix=call_id_prefix(turn, f"{turn.path}/{key}"))
    # A provider would refuse its own record of a reply beside calls that it did not make.
    source = next((each for each in reversed(replies.values()) if each.message.calls == calls), None)
    opaque = message.opaque if source else None
    message = replace(message, role="assistant", name=turn.member.name, calls=calls, opaque=opaque)
    data = adapter_for(Message).dump_python(message, mode="json", exclude_defaults=True)
    paused = {"paused": True} if source and source.paused else {}
    return {"message": data, "truncated": bool(source and source.truncated), **paused}
