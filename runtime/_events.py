"""Events. A run's journal is its events in order, so one record serves replay, streams, logs and traces."""

import json
import re
from collections.abc import Iterable
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from functools import cache
from typing import Any, ClassVar

import pydantic
from pydantic_core import to_jsonable_python

from covey.runtime._errors import StoreError
from covey.runtime._packing import Packer, big_integer, unpack

Amounts = dict[str, int]
"""Whole numbers of named quantities."""

_CLASSES: dict[str, type["Event"]] = {}


@dataclass(kw_only=True)
class Event:
    """Something that happened in a run. `seq` counts from 1, `path` says where, and `time` is Unix time."""

    type: ClassVar[str] = "event"
    run_id: str = ""
    seq: int = 0
    agent: str = ""
    path: str = ""
    time: float = 0.0

    def __init_subclass__(cls) -> None:
        cls.type = re.sub(r"(?<!^)(?=[A-Z])", "_", cls.__name__).lower()
        _CLASSES[cls.type] = cls

    def to_dict(self) -> dict[str, Any]:
        """The event as data that `json.dumps` accepts."""
        return {"type": self.type, **_adapter(self.type).dump_python(self, mode="json")}


@dataclass(frozen=True, slots=True)
class Receipt:
    """One reservation in the stored `budgets`. No two are alike, so a stale owner cannot undo its successor's."""

    run: str
    lease: int
    number: int
    budgets: tuple[str, ...]

    @property
    def key(self) -> str:
        return f"{self.run}/{self.lease}/{self.number}"


@dataclass(kw_only=True)
class StepStarted(Event):
    """An intent: the step at `path` is about to happen.

    `reserved` is what it is charged if no outcome follows, and stored budgets hold that too if it has a `receipt`.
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


@dataclass(kw_only=True)
class Decided(StepFinished):
    """A choice that a second execution could have made differently."""

    value: Any = None


@cache
def _adapter(kind: str) -> "pydantic.TypeAdapter[Event]":
    if kind not in _CLASSES:
        raise StoreError(f'The journal has an event of the unknown type "{kind}". Upgrade Covey to read it.')
    return pydantic.TypeAdapter(_CLASSES[kind])


def event_from_dict(data: dict[str, Any]) -> Event:
    """The event whose `to_dict` this is."""
    return _adapter(data["type"]).validate_json(json.dumps(data))


def encode_events(events: Iterable[Event]) -> bytes:
    """The stored and sent form of events. Defaults are left out, so a field's default may never change."""
    return _packer.pack([(event.type, _without_defaults(event)) for event in events])


def _without_defaults(value: Any) -> Any:
    """An event, or a record inside one, as a dict. This takes a third less time than pydantic does."""
    cls: type = type(value)
    if (defaults := _defaults(cls)) is None:
        return big_integer(value) if isinstance(value, int) else to_jsonable_python(value)
    given = {}
    for name, default in defaults:
        if (item := getattr(value, name)) is not default and item != default:
            given[name] = item
    return given


@cache
def _defaults(cls: type) -> list[tuple[str, Any]] | None:
    """None for a user's class, in a tool's arguments say, whose defaults a reader could not fill in."""
    if not is_dataclass(cls) or not (issubclass(cls, Event) or cls.__module__.startswith("covey.")):
        return None
    stored = [each for each in fields(cls) if not (each.name == "run_id" and issubclass(cls, Event))]
    return [(each.name, each.default if each.default_factory is MISSING else each.default_factory()) for each in stored]


_packer = Packer(_without_defaults)


def decode_events(data: bytes, run_id: str) -> list[Event]:
    return [_adapter(kind).validator.validate_python(given | {"run_id": run_id}) for kind, given in unpack(data)]
