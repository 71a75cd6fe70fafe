"""What an AG-UI request gives a new run: its task and its history."""

from collections.abc import Sequence

from ag_ui import core as ui

from covey.agents.core._messages import Message
from covey.agents.runs._conversation import Conversation
from covey.runtime._run_record import RunKey
from covey.server._access import Caller
from covey.server._http import Refused, read_media
from covey.server._service import Service
from covey.server.ag_ui._ids import PROTOCOL, clients_id, run_of

_CONTEXT_HEADING = "Context from the application:"


def written_last(request: ui.RunAgentInput) -> list[ui.UserMessage]:
    """The messages at the end of the thread that the client's user has written."""
    written: list[ui.UserMessage] = []
    for said in reversed(request.messages):
        if not isinstance(said, ui.UserMessage) or run_of(said.id):
            break
        written.append(said)
    return written[::-1]


async def unsent(request: ui.RunAgentInput, service: Service, caller: Caller) -> list[ui.UserMessage]:
    """Those of `written_last` that no run has had. One whose run gave no reply stays at the end of the thread too."""
    *earlier, last = written_last(request)
    runs = await service.runs(caller, conversation=request.thread_id, limit=min(len(earlier), 100)) if earlier else []
    tasks = [(await service.manager.snapshot(RunKey(run.scope, run.id))).started.task for run in runs]
    sent = [at for at, said in enumerate(earlier, 1) if said.id in map(clients_id, tasks)]
    return [*earlier[max(sent, default=0) :], last]


def task_in(messages: Sequence[ui.UserMessage]) -> Message:
    """They become one, so that input guards judge them all."""
    contents = (
        [ui.TextPart(text=each.content)] if isinstance(each.content, str) else each.content for each in messages
    )
    parts = [part for content in contents for part in content]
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
    return Message("user", "\n".join(texts), media=tuple(media), opaque={PROTOCOL: {"id": messages[-1].id}})


async def history_in(request: ui.RunAgentInput, conversation: Conversation, caller: Caller) -> list[Message]:
    """What the conversation lacks: the client's earlier messages if it is new, and its context if that has changed."""
    state = await conversation.state()
    history = (
        [] if state["runs"] or state["queue"] else _earlier(request.messages[: -len(written_last(request))], caller)
    )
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
            history.append(task_in([said]))
        elif isinstance(said, ui.AssistantMessage) and said.content:
            history.append(Message("assistant", said.content))
        elif isinstance(said, ui.SystemMessage | ui.DeveloperMessage):
            history.append(Message("system" if caller.trusted else "user", said.content))
    return history
