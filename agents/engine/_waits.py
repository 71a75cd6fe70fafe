"""Sleeping, and waiting for a signal, as steps."""

from __future__ import annotations

from functools import lru_cache
from itertools import count
from typing import TYPE_CHECKING, Any

import pydantic
from pydantic_core import to_json

from covey.agents.core._errors import changed_in_replay
from covey.agents.core._events import SignalReceived, SignalRejected, WaitEnded, WaitStarted
from covey.agents.core._questions import Suspended, Wait
from covey.agents.core._values import adapter_for
from covey.agents.engine._call import Call
from covey.agents.engine._settled_input import settled_input
from covey.runtime._errors import DefinitionError
from covey.runtime.runs._path import AGAIN

if TYPE_CHECKING:
    from covey.agents.engine._turn import Turn


async def wait(turn: Turn, call: Call, signal: str, kind: Any, seconds: float | None) -> Any:
    """Return the value of the next `signal` that is a `kind`, or without a signal sleep. `seconds` counts once."""
    key = _key(call)
    if (started := turn.recorded(key, WaitStarted)) is None:
        until = None if seconds is None else turn.run.now() + seconds
        started = WaitStarted(wait=Wait(f"{turn.path}/{key}", signal, until), schema=_schema(kind))
        turn.finish(key, started)
    ended, until = turn.recorded(f"{key}/end", WaitEnded), started.wait.until
    if signal and not ended:
        _announce_type(turn, key, started, kind)
    is_due = until is not None and until <= turn.run.now()  # Read first: a signal that was in time is then surely seen.
    for number in count() if signal else ():
        place = f"{key}/signal/{number}"
        received = turn.recorded(place, SignalReceived)
        if not (received or ended):
            received = await turn.run.steps.take_signal(f"{turn.path}/{place}", started.wait)
        if received is None:
            break
        if turn.recorded(f"{place}/rejected", SignalRejected):
            continue
        try:
            value = adapter_for(kind).validate_json(to_json(received.value), by_alias=True, by_name=True)
        except (ValueError, TypeError) as error:
            if ended:
                raise changed_in_replay(
                    f'The signal "{signal}" that the run received no longer fits: {error}'
                ) from None
            turn.finish(f"{place}/rejected", SignalRejected(name=signal, id=received.id, error=str(error)[:2000]))
            continue
        call.finished_at = received.sent
        if not ended:
            turn.finish(f"{key}/end", WaitEnded(wait=started.wait, reason="signal"))
        return settled_input(turn, f"{place}/value", kind, received.value, value)
    if not (ended or is_due):
        raise Suspended((), [started.wait])
    call.finished_at = until
    if not ended:
        turn.finish(f"{key}/end", WaitEnded(wait=started.wait, reason="time"))
    if signal:
        raise TimeoutError(f'No signal "{signal}" came in time.')


def cancel_wait(turn: Turn, call: Call) -> None:
    """A signal that the wait took, and that its function never got, is then free for the next wait."""
    if started := turn.recorded(key := _key(call), WaitStarted):
        turn.finish(f"{key}/cancelled", WaitEnded(wait=started.wait, reason="cancelled"))


def _announce_type(turn: Turn, key: str, started: WaitStarted, kind: Any) -> None:
    """Senders are held to the schema in the journal, so record the new one if a deploy has changed the type."""
    for number in count():
        if (later := turn.recorded(place := f"{key}/type/{number}", WaitStarted)) is None:
            break
        started = later
    if (schema := _schema(kind)) != started.schema:
        turn.finish(place, WaitStarted(wait=started.wait, schema=schema))


def _key(call: Call) -> str:
    return f"{call.key}/{AGAIN}{call.retries}" if call.retries else call.key


@lru_cache(maxsize=1024)
def _schema_of(adapter: pydantic.TypeAdapter[Any]) -> dict[str, Any]:
    return adapter.json_schema()


def _schema(kind: Any) -> dict[str, Any] | None:
    try:
        return None if kind is Any else _schema_of(adapter_for(kind))
    except (pydantic.PydanticUserError, TypeError) as error:
        raise DefinitionError(f"A signal has a type that pydantic can read from JSON, not {kind!r:.80}.") from error
