"""A conversation: runs that take turns, each starting from what the last one left.

Its records all start with its key. That alone holds its state, with the queue of runs, of which the first is the active
one. The key and a number hold the messages of one past run, and the key and a tag say that such a run had that label.
If the label was passed on to it, that record lists the numbers of such runs.
The state's `owner` has the tags of its first run's labels, by which a caller can be confined to its own conversations.
If such a caller began it, `confined_by` has the names of that caller's labels.
The key and `#context` hold the layers of a context that is too large for the state. Its files follow `#file`.
Every change is idempotent, so whoever finds that a run has ended without leaving can leave for it.

A run that steps aside leaves whenever it stops, and queues again when it goes on. Each turn counts as a past run.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from covey.agents.calls._history import SUMMARIES
from covey.agents.calls._tool_call import UNTRUSTED
from covey.agents.core._context_events import joined_context
from covey.agents.core._conversation_keys import conversation_key
from covey.agents.core._errors import ConversationBusy
from covey.agents.core._events import ConversationJoined
from covey.agents.core._layers import Layer
from covey.agents.core._messages import Message
from covey.agents.core._recent import Recent
from covey.agents.core._stored_files import StoredFile
from covey.agents.core._transcript import Transcript, bytes_held
from covey.agents.core._values import adapter_for
from covey.agents.runs._contribution import Contribution, contribution
from covey.agents.runs._conversation_files import ConversationFiles
from covey.agents.runs._late_messages import NOT_YET
from covey.agents.runs._snapshot import RunSnapshot
from covey.runtime._errors import RunConflict
from covey.runtime._labels import tags_for
from covey.runtime._store import RecordStore

SPACE = "conversations"
LONGEST_QUEUE = 100


class ForeignConversation(RunConflict):
    """A caller that is confined to some labels has named a conversation that was begun without them."""


@dataclass(frozen=True, slots=True)
class Past:
    """All that the first `runs` runs of a conversation said. It is `untrusted` if that has text from outside."""

    runs: int = 0
    messages: Transcript = field(default_factory=Transcript)
    untrusted: bool = False
    size: int = 0
    uid: str = ""
    """Changes whenever what was said does, other than by growing."""
    files: tuple[StoredFile, ...] = ()

    def plus(self, parts: list[Any]) -> "Past":
        new = [message for part in parts for message in adapter_for(list[Message]).validate_python(part)]
        untrusted = self.untrusted or any(message.untrusted or message.text.startswith(UNTRUSTED) for message in new)
        return Past(self.runs + len(parts), self.messages.plus(new), untrusted, self.size + bytes_held(new), self.uid)


class Conversation:
    def __init__(self, records: RecordStore, scope: str, id: str, recent: Recent[Past] | None = None) -> None:
        self._records, self.scope, self.id, self._recent = records, scope, id, recent or Recent()
        self._key = conversation_key(scope, id)
        self._layers_key = f"{self._key}#context"
        self.files = ConversationFiles(records, SPACE, self._key)

    async def enter(
        self,
        run_id: str,
        *,
        alone: bool = False,
        seeded: str | None = None,
        joined: ConversationJoined | None = None,
        after: int | None = None,
        labels: Mapping[str, str] | None = None,
        confined_to: Mapping[str, str] | None = None,
    ) -> list[str]:
        """Join the queue, and return the runs ahead. A run that has `joined` before must still be the latest.

        `seeded` is the name of the class of the context that the run brings, if it brings one. `after` is the
        length of the journal of a run that was stored earlier. It is never refused, and those events no longer make
        it leave. If the run is the first, the conversation takes its `labels`, and it must have those `confined_to`.
        """
        names: dict[str, Any] = {"scope": self.scope, "id": self.id, "uid": (uid := _new_uid()), "origin": uid}
        if labels:
            names["owner"] = tags_for(None, labels)
        if confined_to:
            names["confined_by"] = list(confined_to)

        def edit(documents: dict[str, Any], now: float) -> list[str]:
            state = documents[self._key] = documents[self._key] or {"queue": [], "runs": 0, "last": None, **names}
            queue: list[str] = state["queue"]
            self._check_owner(state, confined_to)
            if after is not None:
                entered = state.setdefault("entered", {})
                entered[run_id] = max(after, entered.get(run_id, 0))
            if run_id in queue:
                return queue[: queue.index(run_id)]
            if joined:
                self.check_not_moved_on(state, run_id)
            if queue and after is None and (alone or len(queue) >= LONGEST_QUEUE):
                more = f", with {len(queue) - 1} more in its queue" if len(queue) > 1 else ""
                raise ConversationBusy(f'Conversation "{self.id}" is busy with run "{queue[0]}"{more}.')
            if seeded is not None:
                state.setdefault("context_class", seeded)
            queue.append(run_id)
            state["updated"] = now
            return queue[:-1]

        return await self._records.change(SPACE, [self._key], edit)

    def check_not_moved_on(self, state: dict[str, Any], run_id: str) -> None:
        """Raises `RunConflict` unless a run that has had its turn is still in the queue, or was the last to leave."""
        if run_id not in state["queue"] and (state["queue"] or state.get("last") != run_id):
            raise RunConflict(f'Run "{run_id}" cannot go on: conversation "{self.id}" has moved on since it ended.')

    async def check_open_to(self, labels: Mapping[str, str]) -> None:
        """Raises `ForeignConversation` if it exists, and its first run lacked one of these labels."""
        if labels and (state := await self._records.get(SPACE, self._key)):
            self._check_owner(state, labels)

    def _check_owner(self, state: dict[str, Any], labels: Mapping[str, str] | None) -> None:
        if labels and not set(state.get("owner", ())).issuperset(tags_for(None, labels)):
            raise ForeignConversation(f'The conversation id "{self.id}" is taken. Use another.')

    async def state(self) -> dict[str, Any]:
        return await self._records.get(SPACE, self._key) or _no_state()

    async def joining(self, state: dict[str, Any]) -> ConversationJoined:
        """What the conversation, in this state, gives to its next run."""
        stored = await self._records.get(SPACE, self._layers_key) if state.get("has_layers") else None
        return ConversationJoined(
            path="conversation",
            runs=state["runs"],
            context=state.get("context"),
            speaker=state.get("speaker", ""),
            origin=state.get("origin", ""),
            has_files=state.get("has_files", False),
            untrusted=state.get("untrusted", False),
            layers=tuple(map(Layer, stored or ())),
        )

    async def context(self, state: dict[str, Any]) -> Any:
        return joined_context(await self.joining(state), None)

    async def leave(self, run_id: str, snapshot: RunSnapshot | None) -> list[str]:
        """Take an ended run out of the queue, and keep what it said. Returns the runs that are left in it."""
        ended, new = (snapshot.ended, contribution(snapshot)) if snapshot else (None, None)
        if snapshot and ended and snapshot.told and not snapshot.turn:
            await self._close_calls(snapshot)
        kept, indexes = self._records_of(new) if new else ({}, [])

        def edit(documents: dict[str, Any], now: float) -> list[str]:
            if not (state := documents[self._key]):
                return []
            is_stale = ended and ended.seq <= state.get("entered", {}).get(run_id, 0)
            if run_id in state["queue"] and not is_stale:
                state["queue"].remove(run_id)
                state.get("entered", {}).pop(run_id, None)
                if new and not _has_later_part(state, run_id, new.number):
                    # If it went on after an error, or takes back what it had said, nodes must not keep that.
                    if state["runs"] > new.number or len(new.parts) > 1:
                        state["uid"] = _new_uid()
                    if new.is_later_turn and state["runs"] == new.number:
                        state["later_turns"] = state.get("later_turns", 0) + 1
                    documents.update(kept | {key: [*(documents[key] or ()), new.number] for key in indexes})
                    state.update(runs=new.number + 1, last=run_id, speaker=new.speaker, updated=now)
                    state.update(context=new.context, has_layers=bool(new.layers))
                    if new.files:
                        state.update(has_files=True, untrusted=state.get("untrusted") or new.has_untrusted_files)
            return list(state["queue"])

        return await self._records.change(SPACE, [self._key, *kept, *indexes], edit)

    async def _close_calls(self, snapshot: RunSnapshot) -> None:
        """The run has ended while it stood aside, and another may have the turn. So it only amends what it had said."""
        results = {each.call_id: each.text for each in snapshot.messages if each.role == "tool" and each.is_error}
        parts = [self._part(event.runs) for event in snapshot.events if isinstance(event, ConversationJoined)]

        def edit(documents: dict[str, Any], now: float) -> None:
            for message in (message for part in parts for message in documents[part] or ()):
                if message.get("text") == NOT_YET and message.get("call_id") in results:
                    message.update(text=results[message["call_id"]], is_error=True)
                    documents[self._key]["uid"] = _new_uid()

        await self._records.change(SPACE, [self._key, *parts], edit)

    def _records_of(self, new: Contribution) -> tuple[dict[str, Any], list[str]]:
        """The records that it sets, and the keys of those that list its part."""
        records: dict[str, Any] = {self._part(number): messages for number, messages in new.parts.items()}
        records |= {f"{self._key}#{mark(tag)}": True for tag in new.own_tags}
        records |= self.files.records_for(new.files, new.number)
        if new.replaces_layers:
            records[self._layers_key] = new.layers or None
        return records, [f"{self._key}#{mark(tag, passed_on=True)}" for tag in new.passed_tags]

    async def has_only_passed_on(self, tag: str) -> bool:
        """Whether every run that has spoken in it was passed this label."""
        numbers = await self._records.get(SPACE, f"{self._key}#{mark(tag, passed_on=True)}") or ()
        return len(set(numbers)) >= int((await self.state())["runs"])

    async def forget_passed_on(self, tag: str) -> None:
        """Empty the parts of the runs that were passed this label."""
        index = f"{self._key}#{mark(tag, passed_on=True)}"
        while numbers := await self._records.get(SPACE, index):
            await self._records.change(SUMMARIES, await self._records.keys(SUMMARIES, self._key), _delete_all)
            await self._records.change(SPACE, await self.files.keys_to_erase(set(numbers)), _delete_all)
            parts = [self._part(number) for number in set(numbers)]
            await self._records.change(SPACE, [self._key, index, *parts], partial(self._empty, index, numbers))

    def _empty(self, index: str, numbers: list[int], documents: dict[str, Any], now: float) -> None:
        if documents[index] == numbers:
            documents[index] = None
            if state := documents[self._key]:
                documents.update({self._part(number): [] for number in numbers})
                state["uid"] = _new_uid()

    async def before(self, joined: ConversationJoined, state: dict[str, Any] | None = None) -> Past:
        """What was said and written before a run joined: nothing, once the conversation is deleted, or begun again."""
        if not joined.runs:
            return Past()
        state = state or await self.state()
        if state.get("origin", "") != joined.origin:
            return Past()
        past = await self.past(joined.runs, state)
        return replace(past, files=await self.files.before(joined.runs)) if joined.has_files else past

    async def past(self, runs: int, state: dict[str, Any]) -> Past:
        """What its first `runs` runs said. Only those that this node has not read lately are loaded."""
        if not (runs and state["runs"]):
            return Past()
        uid, known = state.get("uid", ""), self._recent.get(self._key)
        past = known if known and known.uid == uid and known.runs <= runs else Past(uid=uid)
        if past.runs < runs:
            after = self._part(past.runs - 1) if past.runs else f"{self._key}/"
            parts = await self._records.scan(SPACE, self._key, after=after)
            past = past.plus([part for _, part in parts[: runs - past.runs]])
        if not (known and known.uid == uid and known.runs > runs):  # Its next message would read all again.
            self._recent.put(self._key, past, past.size)
        return past

    async def delete(self) -> bool:
        """Forget it, and the summaries made of it. False if there is no such conversation."""

        def edit(documents: dict[str, Any], now: float) -> bool:
            if (state := documents[self._key]) and state["queue"]:
                raise ConversationBusy(
                    f'Conversation "{self.id}" is busy with run "{state["queue"][0]}". Cancel it first.'
                )
            if (state or _no_state()) != listed:  # A run has ended since, and left records that are not among these.
                return False
            _delete_all(documents, now)
            return True

        while True:
            # The summaries go first, so that none is left that no listing leads to.
            if not (listed := await self.state())["queue"]:
                await self._records.change(SUMMARIES, await self._records.keys(SUMMARIES, self._key), _delete_all)
            keys = await self._records.keys(SPACE, self._key)
            if await self._records.change(SPACE, list({self._key, *keys}), edit):
                self._recent.discard(self._key)
                return bool(keys)

    def _part(self, number: int) -> str:
        return f"{self._key}{number:09}"


async def states(
    records: RecordStore, scope: str | None, *, after: str | None = None, limit: int | None = None, marked: str = ""
) -> list[dict[str, Any]]:
    """Those of the conversations whose keys come `after` one, each with its `scope` and `id`.

    With a label's `mark`, only those in which a run with that label has spoken.
    """
    prefix, suffix = "" if scope is None else conversation_key(scope, None), f"#{marked}" if marked else "]"
    found = []
    for key in await records.keys(SPACE, prefix, after=after, suffix=suffix, limit=limit):
        if state := await records.get(SPACE, key := key.removesuffix(suffix) if marked else key):
            names = dict(zip(("scope", "id"), json.loads(key), strict=False))  # Format 1 has them only in the key.
            found.append(names | state)
    return found


def _has_later_part(state: dict[str, Any], run_id: str, number: int) -> bool:
    """Whether a part has been added after this one. A node that was frozen can put a run in line that has long left."""
    return bool(state["runs"] > number + (state["last"] == run_id))


def _no_state() -> dict[str, Any]:
    return {"queue": [], "runs": 0}


def _new_uid() -> str:
    return os.urandom(8).hex()


def mark(tag: str, *, passed_on: bool = False) -> str:
    """How the key of a record that says that a run had a label ends."""
    return f"~{tag[:23]}" if passed_on else tag[:24]


def _delete_all(documents: dict[str, Any], now: float) -> None:
    documents.update(dict.fromkeys(documents))
