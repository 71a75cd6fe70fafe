"""Finding runs later, from any process."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, get_args

from covey.agents.core._conversation_keys import conversation_key
from covey.agents.core._errors import ConversationBusy
from covey.agents.core._events import RunEnded
from covey.agents.core._messages import Message
from covey.agents.runs._conversation import states
from covey.agents.runs._conversation_queue import clear_head
from covey.agents.runs._ending import opening_summary
from covey.agents.runs._manager import RunManager
from covey.agents.runs._open_questions import unanswered
from covey.agents.runs._run import Run
from covey.agents.runs._snapshot import read_snapshot
from covey.runtime._errors import DamagedJournal, DefinitionError, NewerJournal, RunConflict, UnknownRun
from covey.runtime._events import Event, StepStarted
from covey.runtime._labels import checked_labels, inherited_labels, tags_for
from covey.runtime._run_record import OPEN, RunKey, RunRecord, Status
from covey.runtime._runtime import Runtime
from covey.runtime._store_link import SLOW_POLL


@dataclass(frozen=True, slots=True)
class RunInfo:
    """A run as `Runs.list` gives it. What it has spent, and how it stands, is as of when it last ended or waited."""

    id: str
    scope: str
    team: str
    """The name of the agent or team that was run."""
    status: Status
    created: datetime
    updated: datetime
    task: str = ""
    """The first 200 characters of its task."""
    conversation: str | None = None
    last_agent: str = ""
    """The name of the member that had the last turn."""
    error: str | None = None
    """The start of the error's message, if it ended with one."""
    pending: int = 0
    """How many of the questions that it stopped for are still open. One that has been answered is not."""
    seconds: float = 0.0
    """The time that it has been at work, without its waits."""
    usd: Decimal = Decimal(0)
    tokens: int = 0
    model_calls: int = 0
    tool_calls: int = 0
    version: str = ""
    """That of its team. Empty if that has none, and `"*"` while a queued run leaves it to its host."""
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    set_aside: bool = False
    """True if a host has failed it because its journal cannot be read."""


@dataclass(frozen=True, slots=True)
class ConversationInfo:
    """A conversation as `Runs.conversations` gives it."""

    id: str
    scope: str
    runs: int
    """How many runs have added to its history."""
    last_run: str | None
    """The id of the latest of those."""
    open_runs: int
    """How many of its runs are queued, running or waiting."""
    updated: datetime | None
    """When a run last entered it or added to it. None if that was stored in format 1."""


class Runs:
    """Finds, reads and deletes the runs and conversations in a runtime's store, whichever process made them.

    Each method sees only one `scope`. Those that list or prune also take `scope=None`, for all of them.
    The runtime must be open already, so in a web app make this in the lifespan or in a handler, not on import.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._manager = runtime.service(RunManager)
        self._store = runtime.store

    async def get(self, run_id: str, *, scope: str = "") -> Run[Any]:
        """A handle on the run with this id. Raises `UnknownRun` if the scope has none."""
        await self._manager.record(key := _key(scope, run_id))
        return Run(self._manager, key)

    async def list(
        self,
        *,
        status: Status | None = None,
        team: str | None = None,
        version: str | None = None,
        scope: str | None = "",
        before: datetime | None = None,
        limit: int = 100,
        since: datetime | None = None,
        conversation: str | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> list[RunInfo]:
        """Up to `limit` runs that match every filter given, newest first.

        A run must have all the `labels`, and have been created before `before` and not before `since`. `version=""`
        finds the runs that have none. For the next page, pass the last one's `created` as `before`.
        """
        if not isinstance(version, str | None):
            raise DefinitionError(f'A version is text, as in version="2", not {version!r:.80}.')
        if status is not None and status not in get_args(Status):
            raise DefinitionError(f'There is no status "{status}". The statuses are: {", ".join(get_args(Status))}.')
        records = await self._store.index.find(
            scope=scope,
            status=status,
            team=None if team is None else _text(team, "team's name"),
            version=version,
            before=_unix_time(before, "before"),
            since=_unix_time(since, "since"),
            tags=tags_for(
                None if conversation is None else _text(conversation, "conversation's id"), checked_labels(labels)
            ),
            limit=_checked_limit(limit),
        )
        return [await current_info(self._manager, record) for record in records]

    async def conversations(
        self, *, scope: str | None = "", after: ConversationInfo | None = None, limit: int = 100
    ) -> Sequence[ConversationInfo]:
        """Up to `limit` conversations, even those whose runs are gone, in a fixed order.

        For the next page, pass the last one as `after`.
        """
        if not isinstance(after, ConversationInfo | None):
            raise DefinitionError(f"after is the last ConversationInfo of the page before, not {after!r:.80}.")
        cursor = None if after is None else conversation_key(after.scope, after.id)
        found = await states(self._store.records, scope, after=cursor, limit=_checked_limit(limit))
        return [_conversation_info(state, await self._count_open(state["scope"], state["id"])) for state in found]

    async def messages(self, conversation: str, *, scope: str = "") -> Sequence[Message]:
        """A conversation's history, as its next run would get it. It is empty if there is no such conversation."""
        found = self._manager.conversation_called(_text(scope, "scope"), _text(conversation, "conversation's id"))
        return (await found.past((state := await found.state())["runs"], state)).messages[:]

    async def fork(self, run_id: str, *, at: int, new_id: str | None = None, scope: str = "") -> Run[Any]:
        """A new run, called `new_id`, with this one's events before the one whose `seq` is `at`.

        It waits to be resumed. What those steps cost counts against the fork's budget too. It is outside any
        conversation, but is erased with the one that it came from.
        """
        snapshot = await self._manager.snapshot(_key(scope, run_id))
        if not 1 < at <= len(snapshot.events):
            raise DefinitionError(
                f'Run "{run_id}" can be forked at a seq from 2 to {len(snapshot.events)}, not at {at}.'
            )
        uid = os.urandom(12).hex()
        key = RunKey(scope, new_id or uid)
        labels = inherited_labels(snapshot.started.conversation, snapshot.started.labels)
        alone = await self._manager.standalone(snapshot)
        started = replace(alone.started, uid=uid, labels=labels)
        started.queued = snapshot.started.queued and at > 2  # if it keeps the event by which a host took it
        started.version = (await self._manager.record(_key(scope, run_id))).version
        kept = _whole_steps([started, *alone.events[1 : at - 1]])
        if (joined := alone.joined) and joined.files and joined.seq >= at:
            kept.append(joined)
        kept.append(RunEnded(agent=started.agent, status="waiting", time=kept[-1].time, kept=len(started.history) + 1))
        events = [replace(event, run_id=key.id, seq=seq) for seq, event in enumerate(kept, 1)]
        if (lease := await self._manager.create(read_snapshot(events))) is None:
            raise RunConflict(f'Run "{key.id}" exists. Give the fork another id.')
        await self._store.leases.release(lease, [], "waiting", opening_summary(started))
        return Run(self._manager, key)

    async def delete(self, run_id: str, *, scope: str = "") -> None:
        """Remove a run that has ended, or else raise `RunConflict`. Its conversation keeps what it said."""
        record = await self._manager.record(key := _key(scope, run_id))
        if record.status in OPEN or not await self._delete(record):
            raise RunConflict(f'Run "{key.id}" is {record.status}. Cancel it before you delete it.')

    async def prune(self, older_than: timedelta, *, scope: str | None = "") -> int:
        """Remove the runs that ended longer ago than `older_than`, and return how many there were.

        The dead letters that were published so long ago go too.
        """
        if not isinstance(older_than, timedelta) or older_than < -timedelta(minutes=1):  # A little less means all.
            raise DefinitionError(f"prune takes an age, as in timedelta(days=30), not {older_than!r:.80}.")
        cutoff = before = self._store.link.now() - older_than.total_seconds()
        removed = 0
        await self._store.messages.prune(scope, cutoff)
        while records := await self._store.index.find(scope=scope, before=before, limit=500):
            for record in records:
                if record.status not in OPEN and record.updated < cutoff:
                    removed += await self._delete(record)
            before = records[-1].created
        return removed

    async def delete_conversation(self, conversation: str, *, scope: str = "") -> bool:
        """Forget a conversation's history, context and files, but not its runs. False if there is no such one.

        Raises `ConversationBusy` while one of its runs has not ended.
        """
        found = self._manager.conversation_called(_text(scope, "scope"), _text(conversation, "conversation's id"))
        await clear_head(self._manager, found)
        if others := await self._store.index.find(scope=scope, status=OPEN, tags=tags_for(conversation, {}), limit=1):
            raise ConversationBusy(f'Conversation "{conversation}" is busy with run "{others[0].id}". Cancel it first.')
        return await found.delete()

    async def _count_open(self, scope: str, conversation: str) -> int:
        return await self._store.index.count_open(scope, *tags_for(conversation, {}))

    async def _delete(self, record: RunRecord) -> bool:
        if (conversation := record.summary.get("conversation")) is not None:
            await clear_head(self._manager, self._manager.conversation_called(record.scope, conversation))
        return await self._store.index.delete(record.key)


def _key(scope: str, run_id: str) -> RunKey:
    return RunKey(_text(scope, "scope"), _text(run_id, "run's id"))


def _text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise DefinitionError(f"A {what} is text, not {value!r:.80}.")
    return value


def _checked_limit(limit: object) -> int:
    if not isinstance(limit, int):
        raise DefinitionError(f"limit is a whole number, not {limit!r:.80}.")
    return min(max(0, limit), 2**62)


async def current_info(manager: RunManager, record: RunRecord) -> RunInfo:
    """`run_info`, with the questions counted again if one may have been answered since the run stopped for them."""
    info = run_info(record)
    # An answer makes a waiting run due, so most need no reading. The margin allows for a clock that lags.
    is_due = record.due is not None and record.due <= manager.store.link.now() + SLOW_POLL
    if not info.pending or (record.status == "waiting" and not is_due):
        return info
    if record.status not in OPEN:
        return replace(info, pending=0)
    try:
        return replace(info, pending=len(await unanswered(manager.store, await manager.snapshot(record.key))))
    except (DamagedJournal, NewerJournal, UnknownRun):  # One such run must not hide the others.
        return info


def run_info(record: RunRecord) -> RunInfo:
    summary = record.summary
    created, updated = (datetime.fromtimestamp(time, UTC) for time in (record.created, record.updated))
    copied = ("task", "conversation", "error", "pending", "seconds", "tokens", "model_calls", "tool_calls")
    return RunInfo(
        id=record.id,
        scope=record.scope,
        team=record.team,
        version=record.version,
        status=record.status,
        created=created,
        updated=updated,
        last_agent=summary.get("agent", ""),
        usd=Decimal(summary.get("usd", 0)),
        **{name: summary[name] for name in (*copied, "labels", "set_aside") if name in summary},
    )


def _conversation_info(state: dict[str, Any], open_runs: int) -> ConversationInfo:
    updated = datetime.fromtimestamp(state["updated"], UTC) if "updated" in state else None
    runs = state["runs"] - state.get("later_turns", 0)
    return ConversationInfo(state["id"], state["scope"], runs, state["last"], open_runs, updated)


def _unix_time(time: datetime | None, name: str) -> float | None:
    if not isinstance(time, datetime | None):
        raise DefinitionError(f"{name} is a datetime, not {time!r:.80}.")
    return None if time is None else time.timestamp() - 4e-7  # A datetime rounds to microseconds.


def _whole_steps(events: list[Event]) -> list[Event]:
    """`events` without the run's earlier ends, and without the steps that were still in flight."""
    last = {event.path: event for event in events}
    return [
        event
        for event in events
        if not isinstance(event, RunEnded) and not (isinstance(event, StepStarted) and last[event.path] is event)
    ]
