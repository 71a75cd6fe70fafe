"""Erasing the runs, conversations, memories and messages of a scope, a conversation or a label."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import EllipsisType

import anyio

from covey.agents.core._errors import ConversationBusy
from covey.agents.engine._context import calling_tool
from covey.agents.erasure._sqlite_files import clear_files
from covey.agents.memory._erasing import drop_deleted_words, erase_entries
from covey.agents.runs._conversation import mark, states
from covey.agents.runs._conversation_queue import clear_head
from covey.agents.runs._manager import RunManager
from covey.runtime._errors import CoveyError, DefinitionError, RunConflict, UnknownRun
from covey.runtime._labels import FROM_CONVERSATION, checked_labels, tags_for
from covey.runtime._run_record import OPEN, RunRecord
from covey.runtime._runtime import Runtime
from covey.runtime._store_link import POLL

_AT_ONCE = 100


@dataclass(frozen=True, slots=True)
class Erased:
    """How much one call of `erase` has removed."""

    runs: int
    conversations: int
    memories: int
    """Entries of memory."""
    messages: int = 0
    """Messages that were stored for durable subscriptions, dead letters included."""


async def erase(
    runtime: Runtime,
    *,
    scope: str = "",
    conversation: str | EllipsisType = ...,
    labels: Mapping[str, str] | EllipsisType = ...,
) -> Erased:
    """Erase a whole `scope`, or within it one `conversation`, or whatever has the one label in `labels`.

    That is runs with their children, forks, journals, media and feedback, the conversations that they spoke in, and
    the entries of memory that they wrote. It is also their stored messages, dead letters and agents' subscriptions.
    Runs that have not ended are cancelled. If it is interrupted, call it again.
    """
    # None is refused, so that an id that is missing by mistake does not erase a whole tenant.
    if not isinstance(scope, str) or not isinstance(conversation, str | EllipsisType) or conversation == "":
        wrong = conversation if isinstance(scope, str) else scope
        raise DefinitionError(f"To erase, give the scope and the conversation as text, not {wrong!r:.80}.")
    eraser = _Eraser(runtime, scope)
    if not isinstance(labels, EllipsisType):
        if len(label := checked_labels(labels)) != 1 or isinstance(conversation, str):
            raise DefinitionError(f"To erase by label, give one label and no conversation, not {labels!r:.80}.")
        await eraser.erase_tagged(*tags_for(None, label))
    elif isinstance(conversation, str):
        await eraser.erase_conversation(conversation)
    elif scope:
        await eraser.erase_tagged(None)
    else:
        raise DefinitionError("Say what to erase: a scope, a conversation or a label.")
    await drop_deleted_words(runtime)
    await clear_files(runtime.store)
    return Erased(eraser.runs, eraser.conversations, eraser.memories, eraser.messages)


class _Eraser:
    """Erases within one scope, and counts. Whatever leads to other data goes last, so that a second call finds it."""

    def __init__(self, runtime: Runtime, scope: str) -> None:
        self._runtime, self._manager, self._scope = runtime, runtime.service(RunManager), scope
        self._begun: set[str] = set()
        self.runs = self.conversations = self.memories = self.messages = 0

    async def erase_tagged(self, tag: str | None) -> None:
        """The runs with a label's `tag`, or with None all of the scope, and what they left elsewhere."""
        await self._erase_runs(tag)
        for state in await states(self._manager.store.records, self._scope, marked=mark(tag) if tag else ""):
            # With the scope's runs gone, no conversation has any, or any children, to look for.
            await (self.erase_conversation if tag else self._delete_conversation)(state["id"])
        if tag:
            await self._erase_turns(tag)
        await self._erase_memories(tag)

    async def _erase_turns(self, tag: str) -> None:
        """An agent that such runs woke may serve others too. It loses those turns alone, unless it had no other."""
        for state in await states(self._manager.store.records, self._scope, marked=mark(tag, passed_on=True)):
            conversation = self._manager.conversation_called(self._scope, state["id"])
            if await conversation.has_only_passed_on(tag):
                with suppress(ConversationBusy):
                    is_deleted = await conversation.delete()
                    self.conversations += is_deleted
            await conversation.forget_passed_on(tag)

    async def erase_conversation(self, id: str) -> None:
        """All its runs go, whatever their labels, since each has read what was said before it."""
        if id in self._begun:  # Runs in two conversations have started runs in each other.
            return
        self._begun.add(id)
        own, started_from_it = *tags_for(id, {}), *tags_for(None, {FROM_CONVERSATION: id})
        await self._erase_runs(own)
        await self.erase_tagged(started_from_it)
        await self._erase_memories(own)
        await self._delete_conversation(id)

    async def _erase_runs(self, tag: str | None) -> None:
        index, messages, tags = self._manager.store.index, self._manager.store.messages, [tag] if tag else []
        try:
            # Messages go first, so that they start no more runs. Each run that is cancelled then leaves a notice.
            self.messages += await messages.erase(self._scope, tag)
            await self._erase_queued(tags)
            while records := await index.find(scope=self._scope, tags=tags, limit=_AT_ONCE):
                self._refuse_the_caller(records)
                async with anyio.create_task_group() as group:
                    for record in _without_heads(records) or records:
                        group.start_soon(self._erase_run, record)
                self.messages += await messages.erase(self._scope, tag)
        except* CoveyError as errors:
            raise errors.exceptions[0] from None

    async def _erase_queued(self, tags: list[str]) -> None:
        """These go first and need no cancelling, so that hosts begin as few more as can be."""
        index = self._manager.store.index
        while records := await index.find(scope=self._scope, status="queued", tags=tags, limit=5 * _AT_ONCE):
            deleted = await asyncio.gather(*(index.delete(record.key) for record in records))
            self.runs += sum(deleted)

    async def _erase_run(self, record: RunRecord) -> None:
        manager = self._manager
        if record.status in OPEN:
            with suppress(UnknownRun):
                await manager.cancel(record.key, "erase")
        if (id := record.summary.get("conversation")) is not None:
            # Once the run has left, its conversation can be found by its labels.
            await clear_head(manager, conversation := manager.conversation_called(self._scope, id))
            if not (state := await conversation.state())["runs"] and not state["queue"]:
                with suppress(ConversationBusy):
                    is_deleted = await conversation.delete()
                    self.conversations += is_deleted
        if await manager.store.index.delete(record.key):
            self.runs += 1
        else:  # Somebody has resumed it, so the next round cancels it.
            await anyio.sleep(POLL)

    async def _delete_conversation(self, id: str) -> None:
        conversation = self._manager.conversation_called(self._scope, id)
        while await clear_head(self._manager, conversation):  # A run has begun meanwhile, and has read what was said.
            await self._erase_runs(*tags_for(id, {}))
        try:
            is_deleted = await conversation.delete()
        except ConversationBusy:
            return await self._delete_conversation(id)
        self.conversations += is_deleted

    async def _erase_memories(self, tag: str | None) -> None:
        self.memories += await erase_entries(self._runtime, self._scope, tag)

    def _refuse_the_caller(self, records: list[RunRecord]) -> None:
        """A run that cancelled itself would wait for its own tool for ever, or cut the erasure short."""
        caller = calling_tool.get()
        if caller is None or not caller._calls.is_open:
            return
        if any((record.scope, record.id) == (caller.scope, caller.run_id) for record in records):
            raise RunConflict(f'Run "{caller.run_id}" cannot erase itself. Call erase once it has ended.')


def _without_heads(records: list[RunRecord]) -> list[RunRecord]:
    """All but the oldest open run of each conversation. Cancelling that one first would let the next one start."""
    open_runs = (record for record in records if record.status in OPEN)
    heads = {id: record.id for record in open_runs if (id := record.summary.get("conversation")) is not None}
    return [record for record in records if record.id not in heads.values()]
