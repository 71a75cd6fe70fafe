"""The result of a step is the same value, of the same types, when it is new and when it is replayed."""

import asyncio
import subprocess
import sys
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, Flag, IntEnum
from fractions import Fraction
from ipaddress import IPv4Address
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import AnyUrl, BaseModel, Field, PrivateAttr, RootModel, SecretStr, create_model, field_validator

from covey import DefinitionChanged, DefinitionError, Runtime, workflow
from covey.agents.core._tagged import from_tagged

T = TypeVar("T")


class Payment(BaseModel):
    amount: int
    note: str | None = None


class Card(Payment):
    last4: str


class Cost(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def from_euros(cls, value):
        return value * 100


class Page(BaseModel, Generic[T], extra="allow"):
    items: list[T]
    _cursor: int = PrivateAttr(0)


class Login(BaseModel):
    key: SecretStr | None = None
    pin: str = Field("", exclude=True)


@dataclass(frozen=True, slots=True)
class Point:
    x: float
    tags: frozenset[str] = frozenset()


@dataclass
class Tally:
    step: int
    count: int = field(init=False, default=0)

    def __post_init__(self):
        self.step *= 2


class Pair(NamedTuple):
    left: Any
    right: int = 0


class Sku(str):
    pass


Colour = Enum("Colour", {"RED": (1, 0), "BLUE": (0, 1)})
Level = IntEnum("Level", "LOW HIGH")
Right = Flag("Right", "READ WRITE")


def changed(value, **attributes):
    for name, item in attributes.items():
        setattr(value, name, item)
    return value


def nested(depth):
    return {1: nested(depth - 1)} if depth else 0


VALUES = [
    *(None, True, 1, 1.0, -0.0, 10**40, float("inf"), float("nan"), 2j, "", {"a": ["\ud800"]}),
    *(UUID(int=7), Decimal("1.10"), Fraction(1, 3), b"\xff", bytearray(b"a"), Path("a/b"), IPv4Address("10.0.0.1")),
    datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
    *(datetime(2030, 1, 1, tzinfo=zone) for zone in (None, UTC, timezone(timedelta(hours=2), "EET"))),
    *(date(2030, 1, 1), time(1, 2, 3, 4), timedelta(days=-400, microseconds=1), range(1, 9, 2)),
    *((1, [2, (3,)]), {1, 2}, frozenset({(1, 2)}), deque([1], maxlen=3), {17: 2, "17": 3, (1, 2): None}),
    *(OrderedDict(b=1, a=2), Counter("abb"), defaultdict(list, a=[1]), Sku("a"), SimpleNamespace(a={1})),
    *({"$covey": "set", "value": [1]}, nested(60), Colour.RED, Level.HIGH, Right.READ | Right.WRITE, Right(0)),
    *(Pair(Decimal(1)), Point(1), changed(Tally(1), count=5), Payment(amount=1), Card(amount=1, last4="0000")),
    *(Cost(cents=2), [Cost(cents=1)], changed(Page[Payment](items=[Card(amount=1, last4="1")], more={2}), _cursor=4)),
    *(RootModel[set[int]]({1}), AnyUrl("https://example.com/a"), Login(), KeyError("a")),
]


def returning(value, kind=None):
    async def produce():
        return value

    if kind:
        produce.__annotations__["return"] = kind
    return produce


async def live_and_replayed(store, function, later=None):
    seen = []

    @workflow
    async def flow(ctx):
        seen.append(await ctx.step(later if seen and later else function))
        await ctx.ask("Go on?")

    async with Runtime(store=store) as rt:
        waiting = await flow.run("", runtime=rt)
        if waiting.error:
            raise waiting.error
        await flow.resume(waiting.id, runtime=rt, answers={waiting.pending[0].id: "yes"})
    return [seen[0], *seen[1:][-1:]]  # Checking the answer replays it once in between.


def described(value):
    dumped = value.model_dump(exclude_unset=True) if isinstance(value, BaseModel) else None
    return type(value), repr(value), dumped, getattr(value, "_cursor", None)


@pytest.mark.parametrize("annotation", ["none", "right", "wrong"])
async def test_a_result_keeps_its_types_whatever_the_annotation(sqlite_url, annotation):
    for value in VALUES:
        kind = {"none": None, "right": type(value), "wrong": Payment}[annotation]
        seen = await live_and_replayed(sqlite_url, returning(value, kind))
        assert [described(each) for each in seen] == [described(value)] * 2


KEYS = st.none() | st.integers() | st.text(max_size=3) | st.just("$covey") | st.binary(max_size=3) | st.dates()
LEAVES = KEYS | st.booleans() | st.floats() | st.decimals() | st.timedeltas() | st.uuids() | st.datetimes()
TREES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(KEYS, inner) | st.builds(Pair, inner),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(TREES, st.sampled_from([None, Pair, list[Pair], dict[int, Any]]))
def test_any_tree_of_values_is_kept(value, kind):
    assert repr(asyncio.run(live_and_replayed("memory://", returning(value, kind)))) == repr([value, value])


async def test_an_integer_too_long_for_text_is_kept(sqlite_url):
    assert await live_and_replayed(sqlite_url, returning([7**9000])) == [[7**9000]] * 2


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ({"a": [threading.Lock()]}, r"\['a'\]\[0\]\" is an object of class lock.*deps"),
        (Login(key="k"), '"key" is a secret.*deps'),
        (Login(pin="1234"), '"pin" is excluded'),
        (changed(Page(items=[]), _cursor=object()), '"_cursor" would come back changed'),
        (changed(loop := SimpleNamespace(), inner=loop), '"inner" would come back changed'),
        (nested(70), "over 64 levels deep"),
        (["a" * 10_000_000], "the most is 10,000,000"),
    ],
    ids=range(7),
)
async def test_what_cannot_be_kept_is_refused_by_name(value, reason):
    with pytest.raises(DefinitionError, match=f'step "produce".*{reason}'):
        await live_and_replayed("memory://", returning(value, type(value)))


async def test_an_annotated_class_may_be_renamed_and_gain_a_field():
    paid = create_model("Paid", amount=int, currency=(str, "EUR"))
    seen = await live_and_replayed("memory://", returning(Payment(amount=1), Payment), returning(None, paid))
    assert seen[1] == paid(amount=1)


@pytest.mark.parametrize("kind", [None, dict, Card])
async def test_a_typed_result_never_comes_back_as_plain_data(kind):
    with pytest.raises(DefinitionChanged, match="can no longer be read"):
        await live_and_replayed("memory://", returning(Payment(amount=1), Payment), returning(None, kind))


async def test_a_class_that_the_workflow_defines_is_the_one_of_each_execution(rt):
    @workflow
    async def flow(ctx):
        @dataclass
        class Local:
            n: int

        same = await ctx.record(lambda: Local(1)) == Local(1)
        await ctx.ask("Go on?")
        return same

    assert (await flow.run("", runtime=rt, on_question=lambda question: "yes")).output is True


PROGRAM = """
import asyncio, dataclasses, enum, sys, uuid
from covey import Runtime, workflow

def define():
    @dataclasses.dataclass
    class Local:
        size: object
    return Local

Local, Size = define(), enum.Enum("Size", "S M")

@workflow
async def flow(ctx):
    value = await ctx.record(lambda: Local((Size.M, uuid.uuid4())))
    print(type(value) is Local, value.size[0] is Size.M, repr(value.size[1]))
    await ctx.wait_for("never")

async def main():
    async with Runtime(store=sys.argv[1]) as rt:
        await (flow.resume("r", runtime=rt) if sys.argv[2:] else flow.run("", runtime=rt, run_id="r"))

asyncio.run(main())
"""


def test_another_process_finds_a_scripts_classes_and_says_so_if_one_is_gone(tmp_path, sqlite_url):
    def python(*arguments):
        return subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)

    (tmp_path / "shop.py").write_text(PROGRAM)
    (tmp_path / "other.py").write_text(PROGRAM.replace("Local", "Renamed"))
    first = python("shop.py", sqlite_url).stdout
    assert first.startswith("True True UUID(")
    assert python("-c", "import shop", sqlite_url, "resume").stdout == first
    assert "Local is gone" in python("other.py", sqlite_url, "resume").stderr


def test_reading_a_stored_class_imports_no_module(tmp_path, monkeypatch):
    (tmp_path / "never_imported.py").write_text("import enum\nColour = enum.Enum('Colour', 'RED')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ValueError, match="has not been imported"):
        from_tagged({"$covey": "enum", "value": 1, "of": "never_imported:Colour", "name": "RED"})
    assert "never_imported" not in sys.modules
