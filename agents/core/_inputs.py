"""What is sent to a workflow, a typed task or a signal, as data that its declared type reads back unchanged."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import pydantic
from pydantic_core import to_json

from covey.agents.core._classes import is_declared
from covey.agents.core._messages import Message, task_message
from covey.agents.core._objects import difference, is_record, parts_of
from covey.agents.core._revalidation import revalidated
from covey.agents.core._tagged import TAG, NotKept, from_tagged, is_plain, to_tagged
from covey.agents.core._values import checked_payload, from_data, is_secret, to_data
from covey.runtime._errors import DefinitionError


def typed_task(task: Any, kind: Any, what: str) -> Message:
    """The task as JSON text. If `kind` would read that as another value, the message also holds its tagged form."""
    message = task_message(to_json(_as_sent(task, to_data(task, what))).decode())
    task, path = _as_declared(task, kind)
    if path is None or not (kind is Any or is_declared(task, kind)):
        return message
    try:
        return replace(message, opaque={TAG: {"text": message.text, "value": to_tagged(task, kind)}})
    except NotKept as error:
        raise DefinitionError(f"{what} cannot be stored: {error}") from None


def tagged_task(message: Message, kind: Any) -> list[Any]:
    """The task that `typed_task` kept, in a list, which is empty if it kept none or a guard has changed the text."""
    kept = (message.opaque or {}).get(TAG)
    return [from_tagged(kept["value"], kind)] if kept and kept["text"] == message.text else []


def signal_data(value: Any) -> Any:
    """A signal is ordinary JSON, so that anybody can send one. A model that this would change is refused."""
    data = checked_payload(value, "The signal")
    if (path := _changed_part(value)) is not None:
        problem = NotKept("would come back changed", "Send it as plain data, and pass secrets as deps.", path)
        raise DefinitionError(f"The signal cannot be stored: {problem}")
    return _as_sent(value, data)


def _as_sent(value: Any, data: Any) -> Any:
    """`data` without the fields that a model was not given, if it is the same without. The reader can then tell too."""
    if isinstance(value, pydantic.BaseModel):
        with suppress(Exception):  # A validator may raise anything.
            given = value.model_dump(mode="json", round_trip=True, by_alias=True, exclude_unset=True)
            if difference(value, from_data(type(value), given)) is None:
                return given
    return data


def _changed_part(value: Any) -> str | None:
    if is_secret(value):
        return ""
    if is_record(type(value)):
        return _as_declared(value, type(value))[1]
    return next((step + path for step, part in parts_of(value) if (path := _changed_part(part)) is not None), None)


def _as_declared(value: Any, kind: Any) -> tuple[Any, str | None]:
    """`value` as `kind` would have it, and where JSON would change that."""
    if is_plain(value):
        return value, None
    with suppress(Exception):  # A validator may raise anything.
        if difference(value, rebuilt := from_data(kind, to_data(value, ""))) is None:
            return value, None
        with suppress(Exception):
            value = revalidated(value, kind)
        return value, difference(value, rebuilt)
    return value, ""
