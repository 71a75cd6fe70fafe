"""The step log of a run on the node that owns it."""

import asyncio
from collections.abc import Coroutine, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from covey.agents.core._background_events import BackgroundStarted
from covey.agents.core._context_events import apply_update
from covey.agents.core._context_updates import unsettled_defaults
from covey.agents.core._events import (
    ContextUpdated,
    HandedOff,
    Interjected,
    ModelFinished,
    QuestionAnswered,
    QuestionAsked,
    SignalReceived,
    ToolFinished,
    WaitEnded,
)
from covey.agents.core._file_history import FileHistory, FilesView
from covey.agents.core._messages import Message
from covey.agents.core._questions import Question, Suspended, Wait
from covey.agents.core._stored_files import FileChanged, StoredFile
from covey.agents.engine._environment import E
from covey.agents.runs._signal_queues import SIGNAL_EVENTS, SignalQueues
from covey.agents.runs._signals import NOTE, SIGNAL, answer_key, post_default
from covey.agents.runs._snapshot import RunSnapshot
from covey.agents.runs._steering import Steering
from covey.runtime._events import Amounts, StepFailed, StepFinished
from covey.runtime._runtime import Runtime
from covey.runtime.runs._accounts import Account
from covey.runtime.runs._journal import Journal
from covey.runtime.runs._ledger import Ledger
from covey.runtime.runs._steps import LocalStepLog, recorded

HANDOFFS = "covey.handoffs"
"""The topic that every handoff is published to, by the owner of its run, once it is committed."""


class OwnerLog(LocalStepLog):
    offline = False
    inherited_files: Sequence[StoredFile] = ()
    _news: asyncio.Event | None = None

    def __init__(self, runtime: Runtime, journal: Journal, ledger: Ledger, snapshot: RunSnapshot) -> None:
        super().__init__(journal, ledger)
        self.context: Any = snapshot.context
        self.version = 0
        self.untrusted = snapshot.untrusted
        self.asked = snapshot.asked
        self.signals: dict[str, Any] = {}
        self._store, self._bus = runtime.store, runtime.system.bus
        self._notes_taken, self.has_signals = snapshot.notes_taken, snapshot.has_signals

    def receive(self, signals: Iterable[tuple[str, Any]]) -> None:
        for key, signal in signals:
            if key.startswith(SIGNAL) and key not in self.signals:
                self._queues.add(key.removeprefix(SIGNAL), signal)
            self.signals[key] = signal
            self.has_signals = self.has_signals or key.startswith(NOTE)
        self._wake()

    def finish(self, end: StepFinished | StepFailed) -> None:
        LocalStepLog.finish(self, end)
        if (type(end) is ToolFinished and end.untrusted) or (type(end) is ModelFinished and end.message.untrusted):
            self.untrusted = True
        elif type(end) is BackgroundStarted:
            self.has_signals = True
        elif type(end) in SIGNAL_EVENTS:
            self._queues.apply(end)
            if type(end) is WaitEnded and end.reason == "cancelled":
                self._wake()

    def record(self, outcome: StepFinished, accounts: Sequence[Account]) -> Coroutine[Any, Any, None]:
        if type(outcome) is HandedOff and self._bus.has_audience(HANDOFFS):
            return self._record_and_publish(outcome, accounts)
        return LocalStepLog.record(self, outcome, accounts)

    async def _record_and_publish(self, handoff: HandedOff, accounts: Sequence[Account]) -> None:
        await super().record(handoff, accounts)
        await self.flush()
        await self._bus.publish(HANDOFFS, handoff)

    async def update(self, change: ContextUpdated, version: int, after: dict[str, Any] | None = None) -> bool:
        if version != self.version:
            return False
        self.context, self.version = after or apply_update(self.context, change), version + 1
        self.finish(change)
        await self.journal.flush()
        return True

    async def settle_defaults(self, context_type: Any) -> None:
        """Store a value for each field that the context's class has gained, if its default is never the same."""
        if self.context is not None and (changed := unsettled_defaults(context_type, self.context)):
            path = f"defaults/{len(self.journal.events)}"
            await self.update(ContextUpdated(path=path, changed=changed), self.version)

    async def consult(self, path: str, question: Question, default: dict[str, Any] | None) -> QuestionAnswered | None:
        if (asked := self.asked.get(question.id)) is None:
            default = None if question.deadline is None else default
            asked = self.asked[question.id] = QuestionAsked(
                agent=question.agent, path=path, question=question, default=default
            )
            self.journal.append(asked)
        key, deadline = answer_key(question.id), asked.question.deadline
        if key not in self.signals and deadline is not None and deadline <= self._store.link.now():
            self.receive([(key, await post_default(self._store, self.journal.lease.run, asked))])
        if (signal := self.signals.get(key)) is None:
            return None
        self.finish(answered := QuestionAnswered(agent=question.agent, path=path, question_id=question.id, **signal))
        return answered

    async def interjection(self, before: str) -> Interjected | None:
        path = f"{before}/interjection"
        if (note := recorded(self, path, Interjected)) or self.outcome(before):
            return note
        if self.outcome(f"{before}/checkpoint/0"):  # Middleware is in the middle of that step.
            return None
        if (unread := self._steering.unread(before)) is not None:  # People's messages are not for a background task.
            if unread:
                self.finish(note := Interjected(path=path, count=0, messages=tuple(unread)))
            return note
        if not (notes := [signal for key, signal in self.signals.items() if key.startswith(NOTE)][self._notes_taken :]):
            return None
        self._notes_taken += len(notes)
        messages = tuple(Message("user", note["text"]) for note in notes if "text" in note)
        self.finish(
            note := Interjected(path=path, count=len(notes), messages=messages, pause=len(messages) < len(notes))
        )
        return note

    async def take_signal(self, path: str, wait: Wait) -> SignalReceived | None:
        if wait.until is not None and wait.until <= self._store.link.now():
            # One that came just in time may not have been read yet.
            letters = await self._store.inbox.letters(self.journal.lease.run)
            self.receive(letter for letter in letters if letter[0].startswith(SIGNAL))
        if (found := self._queues.next(wait)) is None:
            return None
        self.finish(received := SignalReceived(path=path, id=found[0], wait=wait.id, **found[1]))
        return received

    def has_news(self, questions: Sequence[Question], waits: Sequence[Wait]) -> bool:
        """Whether one of these has its answer or its signal."""
        answered = any(answer_key(question.id) in self.signals for question in questions)
        return answered or any(self._queues.next(wait) for wait in waits)

    async def until_ready(self, questions: Sequence[Question], waits: Sequence[Wait]) -> None:
        due = Suspended([self.asked[question.id].question for question in questions], waits).due
        while not self.has_news(questions, waits) and (due is None or due > self._store.link.now()):
            self._news = self._news or asyncio.Event()
            with suppress(TimeoutError):
                async with asyncio.timeout(None if due is None else max(0.001, due - self._store.link.now())):
                    await self._news.wait()

    def _wake(self) -> None:
        if self._news:
            self._news.set()
            self._news = None

    @cached_property
    def _queues(self) -> SignalQueues:
        queues = SignalQueues()
        for event in self.journal.events:
            queues.apply(event)
        return queues

    async def find(self, kind: type[E]) -> list[E]:
        return [event for event in self.journal.events if isinstance(event, kind)]

    async def list_files(self, folder: str, version: int | None) -> FilesView:
        return self._files.listing(folder, version)

    async def read_file(self, name: str, version: int | None) -> FilesView:
        return self._files.read(name, version)

    async def change_file(self, change: FileChanged, based_on: int | None) -> None:
        if not self.outcome(change.path) and (admitted := self._files.admit(change, based_on)):
            self.finish(admitted)

    async def unspent(self, accounts: Sequence[Account]) -> Amounts:
        return await self.ledger.unspent(accounts)

    @cached_property
    def _files(self) -> FileHistory:
        return FileHistory(self.journal.events, self.inherited_files)

    @cached_property
    def _steering(self) -> Steering:
        return Steering(self.journal.events)
