"""Where a node answers the workers that take turns in its runs."""

import asyncio
import os
from collections.abc import Awaitable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import anyio

from covey.agents.core._events import ContextUpdated, TurnStarted
from covey.agents.core._exact_errors import pack_error
from covey.agents.core._stored_files import FileChanged
from covey.agents.remote import _protocol as protocol
from covey.agents.remote._history import Offers
from covey.agents.remote._pins import pinned_version
from covey.agents.runs._driver import Driver
from covey.agents.runs._manager import RunManager
from covey.agents.runs._owner_log import OwnerLog
from covey.runtime._error_data import describe_error
from covey.runtime._errors import CoveyError, LeaseLost
from covey.runtime._events import Event, StepFailed, StepFinished, StepStarted, decode_events, encode_events
from covey.runtime._run_record import RunKey
from covey.runtime.actors._actor import Actor, handler

T = TypeVar("T")
KIND = "covey.desk"  # It shows in `Node.hosts`, so the name stays.


@dataclass(slots=True)
class _Delegated:
    driver: Driver
    below: str
    waits: dict[anyio.CancelScope, asyncio.Event] = field(default_factory=dict)
    """Its requests that wait for room in a budget, and an event that is set when each has ended."""


class RunService(Actor, concurrency=1_000_000):
    """Requests run at once, since one may wait for the room that a later one frees."""

    def __init__(self) -> None:
        self._delegations: dict[str, _Delegated] = {}

    @handler(concurrent=True, cancellable=True)
    async def serve(self, request: protocol.Request) -> protocol.Response:
        response = protocol.Response()
        try:
            delegation = (
                self._delegate(request, response)
                if isinstance(request, protocol.Delegate)
                else self._delegation(request.token)
            )
            await self._answer(request, delegation, response)
        except CoveyError as error:
            return protocol.Response(error=describe_error(error))
        steps = delegation.driver.steps
        response.version, response.untrusted, response.has_signals = steps.version, steps.untrusted, steps.has_signals
        is_own_update = isinstance(request, protocol.Update) and response.events and request.based_on == request.version
        if steps.version != request.version + bool(is_own_update):
            response.context = steps.context
        return response

    @handler(concurrent=True)
    async def page(self, request: protocol.ReadPage) -> protocol.Page:
        return self.runtime.service(Offers).page(request)

    @handler(concurrent=True)
    async def media(self, request: protocol.ReadMedia) -> protocol.Page:
        return self.runtime.service(Offers).media(request)

    def _delegation(self, token: str) -> _Delegated:
        if (delegation := self._delegations.get(token)) is None:
            raise LeaseLost("The run's owner has taken this turn back.")
        return delegation

    def _delegate(self, request: protocol.Delegate, response: protocol.Response) -> _Delegated:
        if request.token:
            self._delegation(request.token)
        if (driver := self.runtime.service(RunManager).live.get(RunKey(request.scope, request.run_id))) is None:
            raise LeaseLost(f'This node no longer owns run "{request.run_id}".')
        response.token = os.urandom(12).hex()
        delegation = self._delegations[response.token] = _Delegated(driver, request.path + "/")
        last = driver.journal.events[-1]
        if not (isinstance(last, TurnStarted) and last.path == request.path):  # else it has only just been given
            ends = (event for event in driver.journal.events if isinstance(event, StepFinished | StepFailed))
            response.events = encode_events(_light(end) for end in ends if end.path.startswith(delegation.below))
        if request.member:
            response.member_version = pinned_version(driver.steps, request.member, request.offered)
        return delegation

    async def _answer(self, request: protocol.Request, delegation: _Delegated, response: protocol.Response) -> None:
        steps = delegation.driver.steps
        match request:
            case protocol.Begin():
                intent = _one(request.intent, StepStarted)
                begun = steps.begin(intent, request.accounts, request.claim, request.wait)
                response.grant = await self._unless_revoked(request.token, begun)
            case protocol.WaitForRoom():
                room = steps.wait_for_room(_one(request.intent, StepStarted), request.accounts, request.claim)
                await self._unless_revoked(request.token, room)
            case protocol.Deliver():
                for event in decode_events(request.events, ""):
                    _accept(steps, event)
            case protocol.Record():
                await self._unless_revoked(
                    request.token, steps.record(_one(request.outcome, StepFinished), request.accounts)
                )
            case protocol.Update():
                if await steps.update(change := _one(request.change, ContextUpdated), request.based_on):
                    response.events = encode_events([change])
            case protocol.Consult():
                if answered := await steps.consult(request.path, request.question, request.default):
                    response.events = encode_events([answered])
            case protocol.Interject():
                if interjection := await steps.interjection(request.before):
                    response.events = encode_events([interjection])
            case protocol.TakeSignal():
                if received := await steps.take_signal(request.path, request.wait):
                    response.events = encode_events([received])
            case protocol.UntilReady():
                await self._unless_revoked(request.token, steps.until_ready(request.questions, request.waits))
            case protocol.Flush():
                await steps.flush()
            case protocol.Find():
                response.events = encode_events(event for event in steps.journal.events if event.type == request.type)
            case protocol.ListFiles():
                response.files = await steps.list_files(request.folder, request.at)
            case protocol.ReadFile():
                response.files = await steps.read_file(request.name, request.at)
            case protocol.ChangeFile():
                try:
                    await steps.change_file(file := _one(request.change, FileChanged), request.based_on)
                except OSError as error:
                    response.refusal = pack_error(error)
                if changed := steps.outcome(file.path):
                    response.events = encode_events([_light(changed)])
            case protocol.Unspent():
                response.unspent = await steps.unspent(request.accounts)
            case protocol.Revoke():
                await self._revoke(delegation)
                steps.abandon(delegation.below, request.why)

    async def _unless_revoked(self, token: str, work: Awaitable[T]) -> T:
        waits = self._delegations[token].waits
        with anyio.CancelScope() as scope:
            waits[scope] = asyncio.Event()
            try:
                result = await work
            finally:
                waits.pop(scope).set()
        self._delegation(token)
        return result

    async def _revoke(self, revoked: _Delegated) -> None:
        """Cancel a delegation and those below it, and wait until their pending requests have ended."""
        waits: dict[anyio.CancelScope, asyncio.Event] = {}
        for token, other in list(self._delegations.items()):
            is_inside = other.driver is revoked.driver and other.below.startswith(revoked.below)
            # A turn that was cancelled before it had its token revokes nothing, so ended runs are cleared too.
            if is_inside or other.driver.done.is_set():
                waits |= self._delegations.pop(token).waits
        for scope in waits:
            scope.cancel()
        for ended in waits.values():
            await ended.wait()


def _accept(steps: OwnerLog, event: Event) -> None:
    """Record an event of a worker's, which may be a repeat, or the late outcome of a step that was given up on."""
    if not isinstance(event, StepFinished | StepFailed):
        steps.emit(event)
    elif event.path in steps.journal.in_flight:
        steps.finish(event)
    elif isinstance(event, StepFinished) and not steps.outcome(event.path):
        event.spent = {}  # giving up on it charged its reservation
        steps.finish(event)


def _light(end: Event) -> Event:
    """A worker needs to know that a file was changed, but asks for its content only when it reads it."""
    return replace(end, edit=None) if isinstance(end, FileChanged) else end


def _one(data: bytes, kind: type[Event]) -> Any:
    (event,) = decode_events(data, "")
    assert isinstance(event, kind)
    return event
