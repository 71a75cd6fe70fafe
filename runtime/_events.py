"""Events. A run's journal is its events in order, so one record serves replay, streams, logs and traces."""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache
from typing import Any, ClassVar

import pydantic
from pydantic_core import to_jsonable_python

from covey.runtime._errors import DefinitionError, NewerJournal
from covey.runtime._packing import LARGE, Packer, apart_if_large, big_integer, unpack

Amounts = dict[str, int]
"""Whole numbers of named quantities."""

_CLASSES: dict[str, type["Event"]] = {}


@dataclass(kw_only=True)
class Event:
    """Something that happened in a run, as its journal records it. This is the base class of all events."""

    __pydantic_config__ = pydantic.ConfigDict(revalidate_instances="always", coerce_numbers_to_str=True)

    type: ClassVar[str] = "event"
    """The name of its class in snake case, such as `"tool_started"`."""
    run_id: str = ""
    seq: int = 0
    """Its place in the run's journal, counted from 1."""
    agent: str = ""
    """The name of the agent or team that it is about."""
    path: str = ""
    """The step that it belongs to, such as `support/billing/0/1/tool/2`."""
    time: float = 0.0
    """When it happened, in Unix time."""

    def __init_subclass__(cls) -> None:
        cls.type = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
        _CLASSES[cls.type] = cls

    def to_dict(self) -> dict[str, Any]:
        """The event as data that `json.dumps` accepts."""
        return {"type": self.type, **_adapter(self.type).dump_python(self, mode="json")}


@dataclass(frozen=True, slots=True)
class Receipt:
    """How format 1 knew one reservation in the stored `budgets`."""

    run: str
    lease: int
    number: int
    budgets: tuple[str, ...]


@dataclass(kw_only=True)
class StepStarted(Event):
    """An intent: the step at `path` is about to happen.

    `reserved` is what it is charged if no outcome follows. Only journals of format 1 have a `receipt`.
    """

    reserved: Amounts = field(default_factory=dict)
    receipt: Receipt | None = None


@dataclass(kw_only=True)
class StepFinished(Event):
    """An outcome: the step at `path` is done for good, at the cost of `spent`."""

    spent: Amounts = field(default_factory=dict)


@dataclass(kw_only=True)
class StepFailed(Event):
    """An attempt at the step at `path` ended with no outcome, at the cost of `spent`. It may be tried again.

    If it was `interrupted`, nobody knows whether it had its effect.
    """

    spent: Amounts = field(default_factory=dict)
    error: str = ""
    interrupted: bool = False
    raised: dict[str, Any] | None = None
    """The error as data, if the step's caller was given it and so must be given it again on a replay."""


@dataclass(kw_only=True)
class Decided(StepFinished):
    """A choice that a second execution could have made differently."""

    value: Any = None


@cache
def _adapter(kind: str) -> "pydantic.TypeAdapter[Event]":
    if kind not in _CLASSES:
        raise NewerJournal(f'The journal has an event of the unknown type "{kind}". Upgrade Covey to read it.')
    return pydantic.TypeAdapter(_CLASSES[kind])


def event_from_dict(data: dict[str, Any]) -> Event:
    """The inverse of `Event.to_dict`."""
    return _adapter(data["type"]).validate_json(json.dumps(data))


def encode_events(events: Iterable[Event], blobs: dict[bytes, bytes] | None = None) -> bytes:
    """The stored and sent form of events. Defaults are left out, so a field's default may never change.

    With `blobs`, large media is put there by its digest, and left out of the events.
    """
    rows = []
    for event in events:
        common = {"seq": event.seq, "agent": event.agent, "path": event.path, "time": event.time}
        rows.append((event.type, _add_fields(event, common)))
    return _packer.pack(rows, blobs)


def pack_records(records: list[Any], blobs: dict[bytes, bytes]) -> bytes:
    """Dataclasses such as messages, in the form that they have within events."""
    return _packer.pack(records, blobs)


def _add_fields(record: Any, given: dict[str, Any]) -> dict[str, Any]:
    """Add the record's non-default fields to `given`. This is quicker than pydantic."""
    cls: type = type(record)
    for name, default in _defaults(cls):
        if (item := getattr(record, name)) is not default and item != default:
            given[name] = item
    return given


@cache
def _defaults(cls: type) -> list[tuple[str, Any]]:
    own = fields(cls)[len(fields(Event)) if issubclass(cls, Event) else 0 :]
    return [(each.name, each.default if each.default_factory is MISSING else each.default_factory()) for each in own]


def _simplify(value: Any) -> Any:
    """A user's object, in a tool's arguments say, is stored whole: a reader could not fill in its defaults."""
    cls: type = type(value)
    if _is_record(cls):
        fields = _add_fields(value, {})
        if "data" in fields:
            fields["data"] = apart_if_large(fields["data"], getattr(cls, "apart_from", LARGE))
        return fields
    return big_integer(value) if isinstance(value, int) else to_jsonable_python(value)


@cache
def _is_record(cls: type) -> bool:
    return is_dataclass(cls) and cls.__module__.startswith("covey.")


_packer = Packer(_simplify)


def decode_events(data: bytes, run_id: str, read_blob: Callable[[bytes], bytes] | None = None) -> list[Event]:
    return [_validated(kind, given | {"run_id": run_id}) for kind, given in unpack(data, read_blob)]


def _validated(kind: str, given: dict[str, Any]) -> Event:
    """Callers put numbers and None where text belongs. A number is read as text, and None as the field's default."""
    validate: Callable[[Any], Event] = _adapter(kind).validator.validate_python
    try:
        return validate(given)
    except pydantic.ValidationError as error:
        for line in error.errors():
            _remove_none(given, line["loc"])
    return validate(given)


def _remove_none(data: Any, location: Iterable[int | str]) -> None:
    for part in location:
        with suppress(LookupError, TypeError):  # Some parts only name a member of a union.
            if data[part] is None and isinstance(data, dict):
                del data[part]
                return
            data = data[part]


def check_readable(event: Event) -> None:
    """Raise `DefinitionError` if a journal could not be read with `event` in it."""
    with suppress(pydantic.ValidationError):  # Nearly every event passes this, which costs far less than encoding.
        _adapter(event.type).validator.validate_python(event)
        return
    try:
        decode_events(encode_events([event]), "")
    except pydantic.ValidationError as error:
        last = error.errors()[-1]
        raise DefinitionError(
            f'The "{event.type}" event of "{event.agent}" cannot be stored, because its '
            f"{'.'.join(map(str, last['loc']))} is {last['input']!r:.80}. {last['msg']}."
        ) from None
