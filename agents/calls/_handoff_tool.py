"""A handoff with a name, a description, an input or a callback of its own, as a tool that returns a `Handoff`."""

import inspect
from typing import Any

import pydantic

from covey.agents.core._values import adapter_for, from_data
from covey.agents.engine._concurrency import resolved
from covey.agents.engine._context import Context
from covey.agents.engine._handoff import Handoff, transfer_tool
from covey.agents.tools._descriptions import add_descriptions
from covey.agents.tools._json_schema import wrong_arguments
from covey.agents.tools._tool import Tool
from covey.runtime._errors import DefinitionError


def handoff_tool(handoff: Handoff) -> Tool:
    to, kind, callback = handoff.to, handoff.input, handoff.on_handoff
    if handoff.when:
        raise DefinitionError(f'The handoff to "{to}" has when=, so no model calls it. Leave out its other options.')
    if callback is not None:
        takes = ("ctx",) if kind is None else ("ctx", "input")
        try:
            inspect.signature(callback).bind(*takes)
        except TypeError:
            raise DefinitionError(
                f'The handoff to "{to}" has on_handoff={callback!r:.80}. Give a function of ({", ".join(takes)}).'
            ) from None

    async def hand_off(covey_context: Context[Any], **arguments: Any) -> Handoff:
        try:
            given = () if kind is None else (from_data(kind, arguments),)
        except pydantic.ValidationError as error:
            raise wrong_arguments(name, [(each["loc"], each["msg"]) for each in error.errors()]) from None
        if callback:
            await resolved(callback(covey_context, *given))
        return Handoff(to, handoff.result)

    usual = transfer_tool(to, "")
    name, description = handoff.name or usual.name, handoff.description or usual.description
    parameters = usual.parameters if kind is None else _fields_of(kind, to)
    return Tool.from_schema(name, description, parameters, hand_off, idempotent=callback is None)


def _fields_of(kind: Any, to: str) -> dict[str, Any]:
    refusal = f'The input of the handoff to "{to}" must be a pydantic model, a dataclass or a TypedDict, not {kind!r}.'
    try:
        schema = adapter_for(kind).json_schema()
    except (pydantic.PydanticUserError, TypeError) as error:
        raise DefinitionError(refusal) from error
    if schema.get("type") != "object" and "$ref" not in schema:
        raise DefinitionError(refusal)
    add_descriptions(schema, kind)
    return schema
