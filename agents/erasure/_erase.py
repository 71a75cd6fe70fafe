"""`erase`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import anyio

from covey.agents.core._errors import ConversationBusy
from covey.agents.core._labels import checked_labels, tags_for
from covey.agents.memory._erasing import erase_entries
from covey.agents.runs._conversation import states
from covey.agents.runs._manager import RunManager
from covey.agents.runs._queueing import clear_head
from covey.runtime._errors import CoveyError, DefinitionError, UnknownRun
from covey.runtime._runtime import Runtime
from covey.runtime._store import RunKey, RunRecord

_AT_ONCE = 100


@dataclass(frozen=True, slots=True)
class Erased:
    """How many `runs`, `conversations` and entries of memory were erased."""

    runs: int
    conversations: int
    memories: int


async def erase(
    runtime: Runtime, *, scope: str = "", conversation: str | None = None, labels: Mapping[str, str] | None = None
) -> Erased:
    """Erase a whole `scope`, or within one a `conversation` or whatever has all of these `labels`.

    That is runs with their journals, media and feedback, conversations, and entries of memory. Runs that have not
    ended are cancelled first. If it is interrupted, call it again.
    """
    if not (isinstance(scope, str) and isinstance(conversation, str | None)):
        raise DefinitionError("To erase, give the scope and the conversation as text.")
    if labels is not None and (conversation is not None or not labels):
        raise DefinitionError("To erase by label, give at least one, and no conversation.")
    if not (tags := tags_for(conversation, checked_labels(labels))) and not scope:
        raise DefinitionError("Say what to erase: a scope, a conversation or labels.")
    manager, runs, conversations = runtime.service(RunManager), 0, 0
    try:
        while records := await manager.store.index.find(scope=scope, tags=tags, limit=_AT_ONCE):
            async with anyio.create_task_group() as group:
                for record in records:
                    group.start_soon(_erase_run, manager, record)
            runs += len(records)
    except* CoveyError as errors:
        raise errors.exceptions[0] from None
    for id in [conversation] if conversation is not None else await _conversations(manager, scope, tags):
        conversations += await _erase_conversation(manager, scope, id)
    return Erased(runs, conversations, await erase_entries(runtime, scope, tags))


async def _erase_run(manager: RunManager, record: RunRecord) -> None:
    key = RunKey(record.scope, record.id)
    with suppress(UnknownRun):
        if record.status in ("running", "waiting"):
            await manager.cancel(key, "erase")
        if (id := record.summary.get("conversation")) is not None:  # so that it is found by the run's labels
            await clear_head(manager, manager.conversation_called(record.scope, id))
        await manager.store.index.delete(key)


async def _conversations(manager: RunManager, scope: str, tags: list[str]) -> set[str]:
    found = [await states(manager.store.records, scope, tag=tag) for tag in tags or [""]]
    return set.intersection(*({state["id"] for state in each} for each in found))


async def _erase_conversation(manager: RunManager, scope: str, id: str) -> bool:
    """Any other run that is open in it has read what was said, and is cancelled."""
    conversation = manager.conversation_called(scope, id)
    while True:
        while active := await clear_head(manager, conversation):
            await manager.cancel(RunKey(scope, active.id), "erase")
        with suppress(ConversationBusy):
            return await conversation.delete()
