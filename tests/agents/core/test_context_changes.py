"""What is stored of a change to a context rebuilds it exactly, and is about as large as the change."""

import json
from copy import deepcopy
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from decimal import Decimal
from enum import Enum
from random import Random
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, TypeAdapter, create_model

from covey import ContextUpdated
from covey.agents.core._context_events import apply_update
from covey.agents.core._context_updates import ContextEdit, changes, with_changes
from covey.agents.core._contexts import read_context, write_context
from covey.agents.core._edits import taking_text_from
from covey.agents.core._layers import context_in, layers_for
from covey.agents.core._objects import difference
from covey.runtime._events import decode_events, encode_events, event_from_dict

SCALARS = [None, True, False, 0, 1, 1.0, 0.0, -0.0, 2**70, "", "1", "é😀"]
KEYS = ["", "0", "1", "a", "b", "value", "é", *(f"key {number}" for number in range(40))]


def text(random):
    return "".join(random.choices("ab😀", k=random.choice([1, 5, 300])))


def value(random, depth=0):
    size = random.choice([0, 2, 20 if depth < 2 else 1])
    match random.randrange(4 if depth < 3 else 2):
        case 0:
            return random.choice(SCALARS)
        case 1:
            return text(random)
        case 2:
            return [value(random, depth + 1 + size // 20) for _ in range(size)]
    return {key: value(random, depth + 1 + size // 20) for key in random.sample(KEYS, size)}


def changed(random, data):
    """A new value, which shares the rest with `data`."""
    if isinstance(data, dict):
        key, items = random.choice(list(data) or KEYS), list(data.items())
        options = [
            lambda: data | {key: changed(random, data.get(key))},
            lambda: data | {random.choice(KEYS): value(random, 1)},
            lambda: {name: item for name, item in items if name != key},
            lambda: dict(random.sample(items, len(items))),
        ]
        return random.choices(options, [12, 4, 1, 1])[0]()
    if not isinstance(data, list | str) or not data or random.random() < 0.05:
        return value(random, 1)
    new = text(random) if isinstance(data, str) else [value(random, 2) for _ in range(random.randrange(3))]
    start, end = sorted(random.choices(range(len(data) + 1), k=2))
    if isinstance(data, list) and start < len(data) and random.random() < 0.4:
        return [*data[:start], changed(random, data[start]), *data[start + 1 :]]
    return random.choice([data + new, new + data, data[:start] + new + data[end:], data[2:] + new, data + data[-1:]])


@pytest.mark.parametrize("seed", range(20))
def test_stored_edits_and_layers_rebuild_every_version_exactly(seed):
    random = Random(seed)
    context = {key: value(random) for key in random.sample(KEYS, random.choice([3, 20]))} | {"long": "ab" * 3000}
    stored, exported, layers, edits = context, context, (), 0
    for _ in range(60):
        before, was = context, repr(context)
        for _ in range(random.randrange(1, 4)):
            context = changed(random, context)
        context = deepcopy(context) if random.random() < 0.5 else context
        event = ContextUpdated(**changes(before, context)._asdict())
        edits += len(event.edits)

        stored = apply_update(stored, decode_events(encode_events([event]), "")[0])
        exported = apply_update(exported, event_from_dict(event.to_dict()))
        live = with_changes(before, event.changed, event.removed, [taking_text_from(context, e) for e in event.edits])
        layers = layers_for(context, layers)

        # Unlike ==, this tells 1 from True, and sees the order of a dict.
        assert repr(stored) == repr(exported) == repr(live) == repr(context)
        assert not layers or repr(context_in(layers)) == repr(context)
        assert repr(before) == was
    assert edits


LINES = [f"{number:04}" * 50 for number in range(200)]
RECORDS = [{"number": number, "text": line} for number, line in enumerate(LINES)]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(LINES, [*LINES, "new"], id="append"),
        pytest.param(LINES, ["new", *LINES], id="prepend"),
        pytest.param(LINES, [*LINES[3:], "new"], id="window"),
        pytest.param(LINES, LINES[:90] + LINES[95:], id="remove"),
        pytest.param("".join(LINES), "".join(LINES) + "new", id="growing text"),
        pytest.param("".join(LINES), "".join([*LINES[:90], "new", *LINES[90:]]), id="within text"),
        pytest.param(RECORDS, [*RECORDS[:90], RECORDS[90] | {"number": -1}, *RECORDS[91:]], id="within a record"),
        pytest.param(dict.fromkeys(LINES, 1), dict.fromkeys([*LINES, "new"], 1), id="new key"),
        pytest.param({"a": [{"b": LINES}]}, {"a": [{"b": [*LINES, "new"]}]}, id="nested"),
    ],
)
def test_a_small_change_to_a_large_value_takes_few_bytes(before, after):
    event = ContextUpdated(**changes({"field": before}, {"field": deepcopy(after)})._asdict())
    assert len(encode_events([event])) < 400


def test_layers_stay_few_and_do_not_outlast_a_context_that_has_shrunk():
    layers = ()
    for count in range(len(LINES)):
        layers = layers_for({"lines": LINES[:count]}, layers)
        assert len(layers) <= 8
    assert sum(len(layer.data) for layer in layers_for({"lines": LINES[:30]}, layers)) < 7000


class Color(Enum):
    RED = "red"


class Item(BaseModel):
    value: Any = 0
    _mark: int = 0


class Special(Item):
    pass


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")


@dataclass
class Point:
    tags: list[Any] = field(default_factory=list)


def _sorted_in_place(numbers):
    numbers.sort()
    return numbers


@pytest.mark.parametrize(
    ("annotation", "data"),
    [
        (float, 1),
        (int | str, "1"),
        (int | float, 1.0),
        (datetime, "2026-01-02T03:04:05+01:00"),
        (date | str, "2026-01-02"),
        (timedelta, "PT5S"),
        (Decimal, "1.10"),
        (UUID, str(UUID(int=7))),
        (Color, "red"),
        (Literal["a", 1], 1),
        (dict[int, tuple[int, str]], {"1": [2, "3"]}),
        (set[int], [1]),
        (tuple, [[1]]),
        (list, [[1], {"a": [2]}]),
        (list[dict[str, Any]], [{"a": [1]}]),
        (dict, {"a": {"b": 1}}),
        (Item | dict[str, int], {"value": 1}),
        (list[Point], [{"tags": [[1]]}]),
        (Open, {"extra": [1]}),
        (Annotated[list[int], BeforeValidator(_sorted_in_place)], [2, 1]),
        (Annotated[list[int], AfterValidator(_sorted_in_place)], [2, 1]),
    ],
)
def test_a_context_is_read_as_from_json_and_shares_nothing_with_what_is_stored(annotation, data):
    kind, stored = create_model("Holder", field=(annotation, ...)), {"field": data}
    as_json = json.dumps(stored)

    state = read_context(kind, stored)

    assert difference(state, TypeAdapter(kind).validate_json(as_json)) is None
    empty(state)
    assert json.dumps(stored) == as_json


def empty(value):
    parts = dict(value).values() if isinstance(value, dict | BaseModel) else getattr(value, "tags", value)
    for part in parts if isinstance(value, dict | BaseModel | Point | list | tuple) else ():
        empty(part)
    if isinstance(value, dict | list):
        value.clear()


class Items(BaseModel):
    items: list[Item] = []


@pytest.mark.parametrize(
    "change",
    [
        lambda items: setattr(items[30], "value", (1, 2)),
        lambda items: setattr(items[0], "value", -0.0),
        lambda items: setattr(items[1], "value", True),
        lambda items: setattr(items[30], "value", {1: 2}),
        lambda items: setattr(items[30], "value", {"$covey": "set", "value": []}),
        lambda items: setattr(items[30], "value", float("nan")),
        lambda items: setattr(items[30], "_mark", 5),
        lambda items: items.insert(30, Special()),
    ],
)
def test_what_json_would_lose_of_one_item_among_many_is_kept(change):
    stored = write_context(Items, Items(items=[Item(value=float(number)) for number in range(50)]), strict=True)
    edit = ContextEdit(Items, stored)
    change(edit.state.items)

    event = ContextUpdated(**changes(stored, edit.finish(None, strict=True))._asdict())

    rebuilt = read_context(Items, apply_update(stored, decode_events(encode_events([event]), "")[0]))
    assert difference(rebuilt, edit.state) is None
