"""What a client has changed in the shared state. It sends all that it has with every request, however old that is."""

from typing import Any

from ag_ui import core as ui

from covey.agents.core._contexts import shown_context
from covey.agents.core._events import RunEnded
from covey.agents.core._values import from_data, to_data
from covey.agents.runs._conversation import Conversation
from covey.agents.runs._whole_updates import WholeUpdates
from covey.runtime._errors import UnknownRun
from covey.server._access import Caller
from covey.server._http import Refused, storable
from covey.server._service import Service, key_of
from covey.server.ag_ui._ids import run_of
from covey.server.ag_ui._translator import Translator


async def context_in(
    request: ui.RunAgentInput, conversation: Conversation, service: Service, caller: Caller
) -> tuple[Any, list[str]]:
    """The shared context with the client's changes laid over it, and the names of the fields that those are in."""
    if request.state in (None, {}):
        return None, []
    if not caller.trusted:
        raise Refused(403, "forbidden", "Only a trusted caller may send state.")
    if not isinstance(request.state, dict):
        raise Refused(400, "invalid_request", "The state is a JSON object, with fields of the team's context.")
    stored = shown_context(await conversation.context(await conversation.state()))
    current = stored or to_data(caller.context, "The context") or {}
    changed = _differences(request.state, current)
    if changed and stored:
        seen = await _last_seen(request, service, caller)
        changed = _differences(changed, request.state if seen is None else seen)
        if clashes := changed.keys() & _differences(current, seen or {}):
            fix = "Send a request with no new message to get the state as it is."
            raise Refused(409, "conflict", f'"{min(clashes)}" has changed since this client last saw it. {fix}')
    if not changed:
        return None, []
    try:
        kind = dict if caller.context is None else type(caller.context)
        return from_data(kind, current | storable(changed)), list(changed)
    except ValueError as error:
        raise Refused(400, "invalid_request", f"The state is not valid. {error!s:.1000}") from None


async def _last_seen(request: ui.RunAgentInput, service: Service, caller: Caller) -> dict[str, Any] | None:
    """The state at the end of the stream that brought the client's latest message. None if it has had none."""
    latest = next((each.id for each in reversed(request.messages) if run_of(each.id)), None)
    if latest is None:
        return None
    try:
        run = await service.find(caller, run_of(latest) or "")
    except UnknownRun:  # It has been pruned, so any field that differs is reported as a clash.
        return {}
    translator, whole = Translator(caller, ()), WholeUpdates()
    for event in (await service.manager.snapshot(key_of(run))).events:
        translator.skip(whole.of(event))
        if isinstance(event, RunEnded) and translator.has_sent(latest):
            break
    return translator.state or {}


def _differences(state: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in state.items() if (name, value) not in other.items()}
