"""Where a node answers the workers that take turns in its runs."""

import asyncio
import os
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from covey.agents._events import ContextUpdated
from covey.agents._failure import describe_error
from covey.agents._tasks import outlast
from covey.agents.remote import _protocol as say
from covey.agents.runs._driver import Driver
from covey.agents.runs._owner import OwnerBook
from covey.agents.runs._supervisor import Supervisor
from covey.runtime._errors import CoveyError, LeaseLost
from covey.runtime._events import Event, StepFailed, StepFinished, StepStarted, decode_events, encode_events
from covey.runtime._store import RunKey
from covey.runtime.actors._actor import Actor, handler

T = TypeVar("T")
KIND = "covey.desk"


@dataclass(slots=True)
class Loan:
    driver: Driver
    below: str
    waits: set[asyncio.Task[Any]] = field(default_factory=set)
    """Its requests that wait for room in a budget."""


class Desk(Actor, concurrency=1_000_000):
    """Requests run at once, since one may wait for the room that a later one frees."""

    def __init__(self) -> None:
        self._loans: dict[str, Loan] = {}

    @handler(concurrent=True, cancellable=True)
    async def serve(self, request: say.Request) -> say.Response:
        response = say.Response()
        try:
            loan = self._lend(request, response) if isinstance(request, say.Lend) else self._loan(request.token)
            await self._answer(request, loan, response)
        except CoveyError as error:
            return say.Response(error=describe_error(error))
        book = loan.driver.book
        response.version, response.untrusted, response.has_letters = book.version, book.untrusted, book.has_letters
        if request.version != book.version:
            response.context = book.context
        return response

    def _loan(self, token: str) -> Loan:
        if (loan := self._loans.get(token)) is None:
            raise LeaseLost("The run's owner has taken this turn back.")
        return loan

    def _lend(self, request: say.Lend, response: say.Response) -> Loan:
        if request.token:
            self._loan(request.token)
        if (driver := self.runtime.service(Supervisor).live.get(RunKey(request.scope, request.run_id))) is None:
            raise LeaseLost(f'This node no longer owns run "{request.run_id}".')
        response.token = os.urandom(12).hex()
        loan = self._loans[response.token] = Loan(driver, request.path + "/")
        if driver.journal.events[-1].path != request.path:  # else the turn has only just been given
            response.events = encode_events(driver.journal.ends_below(loan.below))
        return loan

    async def _answer(self, request: say.Request, loan: Loan, response: say.Response) -> None:
        book = loan.driver.book
        match request:
            case say.Begin():
                intent = _one(request.intent, StepStarted)
                begun = book.begin(intent, request.accounts, request.claim, request.wait)
                response.grant = await self._unless_recalled(request.token, begun)
            case say.WaitForRoom():
                room = book.wait_for_room(_one(request.intent, StepStarted), request.accounts, request.claim)
                await self._unless_recalled(request.token, room)
            case say.Deliver():
                for event in decode_events(request.events, ""):
                    _accept(book, event)
            case say.Record():
                await self._unless_recalled(
                    request.token, book.record(_one(request.outcome, StepFinished), request.accounts)
                )
            case say.Update():
                if await book.update(change := _one(request.change, ContextUpdated), request.based_on):
                    response.events = encode_events([change])
            case say.Consult():
                response.events = _maybe(await book.consult(request.path, request.question, request.default))
            case say.Interject():
                response.events = _maybe(await book.interjection(request.before))
            case say.Flush():
                await book.flush()
            case say.Find():
                response.events = encode_events(event for event in book.journal.events if event.type == request.type)
            case say.Recall():
                await self._recall(loan)
                book.abandon(loan.below, request.why)

    async def _unless_recalled(self, token: str, work: Coroutine[Any, Any, T]) -> T:
        waits = self._loans[token].waits
        waits.add(task := asyncio.create_task(work))
        try:
            return await task
        finally:
            waits.discard(task)
            self._loan(token)

    async def _recall(self, loan: Loan) -> None:
        """Void the loan and those made under it. Their requests end first, or the next loan's could meet them."""
        waits: list[asyncio.Task[Any]] = []
        for token, other in list(self._loans.items()):
            # A turn that was cancelled before it had its token recalls nothing, so ended runs are cleared too.
            if (other.driver is loan.driver and other.below.startswith(loan.below)) or other.driver.done.is_set():
                waits += self._loans.pop(token).waits
        await outlast([task for task in waits if task.cancel()])


def _accept(book: OwnerBook, event: Event) -> None:
    """Record an event of a worker's, which may be a repeat, or the late outcome of a step that was given up on."""
    if not isinstance(event, StepFinished | StepFailed):
        book.emit(event)
    elif event.path in book.journal.in_flight:
        book.finish(event)
    elif isinstance(event, StepFinished) and not book.outcome(event.path):
        event.spent = {}  # giving up on it charged its reservation
        book.finish(event)


def _one(data: bytes, kind: type[Event]) -> Any:
    (event,) = decode_events(data, "")
    assert isinstance(event, kind)
    return event


def _maybe(event: Event | None) -> bytes:
    return encode_events([event]) if event else b""
