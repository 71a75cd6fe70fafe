"""What an AG-UI request gives a new run: its task, its history and its state."""

from collections.abc import Sequence
from typing import Any

from ag_ui import core as ui

from covey.agents.core._contexts import shown_context
from covey.agents.core._messages import Message
from covey.agents.core._values import from_data, to_data
from covey.agents.runs._conversation import Conversation
from covey.server._access import Caller
from covey.server._http import Refused, read_media, storable

_CONTEXT_HEADING = "Context from the application:"


def task_in(said: ui.UserMessage) -> Message:
    parts = [ui.TextPart(text=said.content)] if isinstance(said.content, str) else said.content
    texts, media = [], []
    for part in parts:
        if isinstance(part, ui.TextPart):
            texts.append(part.text)
        elif isinstance(source := getattr(part, "source", None), ui.DataSource):
            media.append(read_media(source.value, source.mime_type))
        else:
            raise Refused(400, "invalid_request", "Send an attachment as data. This server fetches nothing.")
    if not (media or any(texts)):
        raise Refused(400, "invalid_request", "The user's message is empty.")
    return Message("user", "\n".join(texts), media=tuple(media))


async def history_in(request: ui.RunAgentInput, conversation: Conversation, caller: Caller) -> list[Message]:
    """What the conversation lacks: the client's earlier messages if it is new, and its context if that has changed."""
    state = await conversation.state()
    history = [] if state["runs"] or state["queue"] else _earlier(request.messages[:-1], caller)
    if request.context:
        text = "\n".join([_CONTEXT_HEADING, *(f"{each.description}: {each.value}" for each in request.context)])
        past = (await conversation.past(state["runs"], state)).messages
        if text != next((each.text for each in reversed(past) if each.text.startswith(_CONTEXT_HEADING)), None):
            history.append(Message("system" if caller.trusted else "user", text))
    return history


def _earlier(messages: Sequence[ui.Message], caller: Caller) -> list[Message]:
    """Calls and their results are left out, since a client could make them up."""
    history = []
    for said in messages:
        if isinstance(said, ui.UserMessage) and said.content:
            history.append(task_in(said))
        elif isinstance(said, ui.AssistantMessage) and said.content:
            history.append(Message("assistant", said.content))
        elif isinstance(said, ui.SystemMessage | ui.DeveloperMessage):
            history.append(Message("system" if caller.trusted else "user", said.content))
    return history


async def context_in(request: ui.RunAgentInput, conversation: Conversation, caller: Caller) -> tuple[Any, list[str]]:
    """The shared context with the client's state laid over it, and the names of the fields that this changes."""
    if request.state in (None, {}):
        return None, []
    if not caller.trusted:
        raise Refused(403, "forbidden", "Only a trusted caller may send state.")
    if not isinstance(request.state, dict):
        raise Refused(400, "invalid_request", "The state is a JSON object, with fields of the team's context.")
    stored = await conversation.context(await conversation.state())
    current = shown_context(stored) or to_data(caller.context, "The context") or {}
    try:
        changed = {
            name: value for name, value in storable(request.state).items() if (name, value) not in current.items()
        }
        if not changed:
            return None, []
        return from_data(dict if caller.context is None else type(caller.context), current | changed), list(changed)
    except ValueError as error:
        raise Refused(400, "invalid_request", f"The state is not valid. {error!s:.1000}") from None
