"""The step log of a run that another node owns."""

import asyncio
from collections.abc import Sequence
from typing import Any

from covey.agents.core._context_events import apply_update
from covey.agents.core._events import (
    ContextUpdated,
    Interjected,
    ModelFinished,
    QuestionAnswered,
    SignalReceived,
    ToolFinished,
)
from covey.agents.core._exact_errors import unpack_error
from covey.agents.core._file_history import FilesView
from covey.agents.core._questions import Question, Wait
from covey.agents.core._stored_files import FileChanged, StoredFile
from covey.agents.engine._environment import E
from covey.agents.engine._request import Delegation, RunState
from covey.agents.remote import _protocol as protocol
from covey.agents.remote._service import KIND, RunService
from covey.runtime._error_data import rebuild_error
from covey.runtime._errors import ActorStopped, LeaseLost, NodeLost, NotHosted
from covey.runtime._events import Amounts, Event, StepFailed, StepFinished, StepStarted, decode_events, encode_events
from covey.runtime._runtime import Runtime
from covey.runtime.runs._accounts import Account, Claim, Grant, spendable
from covey.runtime.runs._journal import StepIndex


async def ask_node(runtime: Runtime, node: str, request: object) -> Any:
    try:
        return await runtime.ref(RunService, "", kind=KIND, node=node).ask(request)
    except (NodeLost, NotHosted, ActorStopped) as error:
        raise LeaseLost(f"The run's owner cannot be reached: {error}") from error


async def ask_owner(runtime: Runtime, owner: str, request: protocol.Request) -> protocol.Response:
    response: protocol.Response = await ask_node(runtime, owner, request)
    if response.error:
        raise rebuild_error(response.error)
    return response


class RemoteLog(StepIndex):
    """Reads from a copy of what the turn has recorded, and writes through the owner's `RunService`.

    `uncommitted` has the outcomes, by path and in order, that the owner would lose if it crashed now.
    """

    offline = False
    inherited_files: Sequence[StoredFile] = ()

    def __init__(self, runtime: Runtime, delegation: Delegation, context_type: Any) -> None:
        super().__init__()
        self._runtime, self._token = runtime, delegation.token
        self._owner, self._run_id = delegation.run["owner"], delegation.run["run_id"]
        self.context: Any = None
        self.version, self.untrusted = -1, False
        self.uncommitted: dict[str, StepFinished] = {}
        self._undelivered: list[Event] = []
        self.has_signals = False
        self.has_begun = False
        """Whether a step has begun, so that all which led to this turn is in the store."""
        self._delivery: asyncio.Task[None] | None = None
        self._error: Exception | None = None
        self._learn(delegation.state)
        if self.context is None and context_type is not None:
            self.context = {}  # only this node knows that the run has a context, so it starts from the defaults

    async def begin(self, intent: StepStarted, accounts: Sequence[Account], claim: Claim, wait: bool) -> Grant | None:
        earlier = list(self.uncommitted)
        try:
            response = await self._ask(protocol.Begin, encode_events([intent]), tuple(accounts), claim, wait)
        except asyncio.CancelledError:  # the owner may have granted it all the same
            self.emit(StepFailed(agent=intent.agent, path=intent.path, error="It was not started."))
            raise
        if response.grant:
            self.has_begun = True
            for path in earlier:  # They were committed with the intent.
                self.uncommitted.pop(path, None)
            intent.reserved = spendable(claim.amounts(response.grant.units))
        return response.grant

    def finish(self, end: StepFinished | StepFailed) -> None:
        if isinstance(end, StepFinished):
            self.uncommitted[end.path] = end
        self._index(end)
        self.emit(end)

    async def record(self, outcome: StepFinished, accounts: Sequence[Account]) -> None:
        await self._ask(protocol.Record, encode_events([outcome]), tuple(accounts))
        self._index(outcome)

    async def wait_for_room(self, intent: StepStarted, accounts: Sequence[Account], claim: Claim) -> None:
        await self._ask(protocol.WaitForRoom, encode_events([intent]), tuple(accounts), claim)

    def emit(self, event: Event) -> None:
        self._undelivered.append(event)
        if self._delivery is None and self._error is None:
            self._delivery = self._runtime.start_task(self._deliver())

    async def update(self, change: ContextUpdated, version: int, after: dict[str, Any] | None = None) -> bool:
        return bool((await self._ask(protocol.Update, encode_events([change]), version)).events)

    async def consult(self, path: str, question: Question, default: dict[str, Any] | None) -> QuestionAnswered | None:
        await self._ask(protocol.Consult, path, question, default)
        return answered if isinstance(answered := self.outcome(path), QuestionAnswered) else None

    async def interjection(self, before: str) -> Interjected | None:
        notes = self._events(await self._ask(protocol.Interject, before))
        return next((note for note in notes if isinstance(note, Interjected)), None)

    async def take_signal(self, path: str, wait: Wait) -> SignalReceived | None:
        await self._ask(protocol.TakeSignal, path, wait)
        return received if isinstance(received := self.outcome(path), SignalReceived) else None

    async def until_ready(self, questions: Sequence[Question], waits: Sequence[Wait]) -> None:
        await self._ask(protocol.UntilReady, list(questions), list(waits))

    async def find(self, kind: type[E]) -> list[E]:
        return [event for event in self._events(await self._ask(protocol.Find, kind.type)) if isinstance(event, kind)]

    async def list_files(self, folder: str, version: int | None) -> FilesView:
        return _present((await self._ask(protocol.ListFiles, folder, version)).files)

    async def read_file(self, name: str, version: int | None) -> FilesView:
        return _present((await self._ask(protocol.ReadFile, name, version)).files)

    async def change_file(self, change: FileChanged, based_on: int | None) -> None:
        if refusal := (await self._ask(protocol.ChangeFile, encode_events([change]), based_on)).refusal:
            raise unpack_error(refusal)

    async def unspent(self, accounts: Sequence[Account]) -> Amounts:
        return (await self._ask(protocol.Unspent, tuple(accounts))).unspent or {}

    async def flush(self) -> None:
        await self._ask(protocol.Flush)

    async def delivered(self) -> None:
        """Wait until the owner has all that was emitted."""
        if self._delivery:
            await asyncio.wait([self._delivery])
        if self._error:
            raise self._error

    async def _ask(self, kind: type[protocol.Request], *fields: Any) -> protocol.Response:
        await self.delivered()
        return await self._send(kind, *fields)

    async def _send(self, kind: type[protocol.Request], *fields: Any) -> protocol.Response:
        response = await ask_owner(self._runtime, self._owner, kind(self._token, self.version, *fields))
        self._learn(response)
        return response

    async def _deliver(self) -> None:
        try:
            while batch := self._undelivered[:]:
                await self._send(protocol.Deliver, encode_events(batch))
                del self._undelivered[: len(batch)]
        except Exception as error:
            self._error = error
        finally:
            self._delivery = None

    def _learn(self, response: RunState) -> None:
        events = self._events(response)
        if response.version > self.version:
            self.version = response.version
            if response.context is None and events and isinstance(events[0], ContextUpdated):
                self.context = apply_update(self.context, events[0])
            else:
                self.context = response.context
        self.untrusted, self.has_signals = self.untrusted or response.untrusted, response.has_signals
        for event in events:
            self._index(event)

    def _events(self, response: RunState) -> list[Event]:
        return decode_events(response.events, self._run_id) if response.events else []

    def _index(self, event: Event) -> None:
        super()._index(event)
        self.untrusted |= isinstance(event, ToolFinished) and event.untrusted
        self.untrusted |= isinstance(event, ModelFinished) and event.message.untrusted


def _present(view: FilesView | None) -> FilesView:
    assert view is not None
    return view
