"""A shared context comes back as it was stored, and survives a change of its type."""

import logging
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel, Field, PrivateAttr, RootModel, SecretStr, field_validator, model_validator

from covey import (
    Agent,
    Approve,
    Context,
    CustomAgent,
    DefinitionChanged,
    DefinitionError,
    Remote,
    Runs,
    Runtime,
    ToolCall,
    tool,
    workflow,
)
from covey.testing import make_context
from support.clusters import nats_server, nodes  # noqa: F401
from support.scripts import calls_then_reports


class Payment(BaseModel):
    amount: int


class Card(Payment):
    last4: str


class Name(BaseModel):
    first: str = Field(serialization_alias="firstName")


class Cost(BaseModel):
    cents: int
    extra: Any = None

    @field_validator("cents")
    @classmethod
    def from_euros(cls, value):
        return value * 100


class Order(BaseModel):
    payments: list[Payment] = []
    recent: deque[int] = deque()
    cost: Cost | None = None
    at: datetime | None = None
    limit: float = 0.0
    data: bytes = b""
    extra: Any = Field(None, serialization_alias="more")


class Customer(BaseModel):
    name: Name


@dataclass
class Tally:
    items: list[int] = field(default_factory=list)
    count: int = field(init=False, default=0)
    total: int = field(init=False)
    extra: Any = None

    def __post_init__(self):
        self.total = sum(self.items)


def counted(count):
    tally = Tally([1])
    tally.count = count
    return tally


@pytest.fixture
def warnings(caplog):
    caplog.set_level(logging.WARNING, "covey")
    return lambda: [record.getMessage() for record in caplog.records]


@pytest.fixture
async def rt(sqlite_url):
    async with Runtime(store=sqlite_url) as runtime:
        yield runtime


def editor(kind, change=lambda state: None, name="editor"):
    async def edit(messages, ctx):
        await ctx.update(change)

    return CustomAgent(name, edit, context_type=kind)


async def first_stored(rt, run_id):
    return (await anext((await Runs(rt).get(run_id)).events())).to_dict()["context"]


CONTEXTS = [
    {"cart": {17: 2}, "seen": {1}, "total": Decimal("1.10"), "best": float("inf"), 5: "five"},
    {"fake": {"$covey": "exact", "value": 1}, "$covey": "set", "value": [1]},
    Order(payments=[Card(amount=1, last4="0000")], recent=deque([1], maxlen=3), cost=Cost(cents=2)),
    Order(at=datetime(2030, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo")), limit=float("inf"), extra=(1, UUID(int=1))),
    Order(data=b"\xff"),
    Customer(name=Name(first="Ann")),
    Cost(cents=2),
    counted(5),
    RootModel[dict[str, Any]]({"a": {1}}),
]


@pytest.mark.parametrize("context", CONTEXTS, ids=range(len(CONTEXTS)))
async def test_a_context_is_kept_exactly_through_updates_waits_and_conversations(rt, context, warnings):
    seen = []

    @workflow(context_type=None if isinstance(context, dict) else type(context))
    async def flow(ctx):
        seen.append(await ctx.update(lambda state: None))
        await ctx.ask("Go on?")
        seen.append(ctx.state)

    waiting = await flow.run("", runtime=rt, context=context, conversation="c")
    await flow.resume(waiting.id, runtime=rt, answers={waiting.pending[0].id: "yes"})
    seen.append((await flow.run("", runtime=rt, conversation="c")).context)
    assert len(seen) >= 5 and {repr(each) for each in seen} == {repr(context)}
    assert not warnings()


async def test_only_the_fields_that_need_it_are_tagged(rt):
    class Mixed(BaseModel):
        at: datetime = datetime(2030, 1, 1, tzinfo=UTC)
        price: float = 0
        seen: set[int] = {1}
        extra: Any = {1}

    await editor(Mixed).run("", runtime=rt, run_id="r")
    tagged = {"$covey": "exact", "value": {"$covey": "set", "value": [1]}}
    assert await first_stored(rt, "r") == {"at": "2030-01-01T00:00:00Z", "price": 0.0, "seen": [1], "extra": tagged}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({"flag": 1}, {"flag": True}),
        ({"ranks": {"b": 1, "a": 9}}, {"ranks": {"a": 9, "b": 1}}),
        ({"a": 1, "b": 2, "c": 3}, {"a": 1, "c": 3, "b": 2}),
        ({"a": {1}, "b": 0.0}, {"b": -0.0}),
    ],
)
async def test_no_update_is_dropped_because_its_result_is_equal(rt, before, after):
    agent = editor(None, lambda state: (state.clear(), state.update(after)))
    await agent.run("", runtime=rt, run_id="r", context=before)
    assert repr((await agent.resume("r", runtime=rt)).context) == repr(after)


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
async def test_an_update_is_still_converted_and_checked_by_the_contexts_class():
    class Cart(BaseModel):
        prices: list[int] = []
        total: int = 0
        last: Payment | None = None
        extra: Any = None

        @model_validator(mode="after")
        def add_up(self):
            self.total = sum(self.prices)
            return self

    async with make_context(Cart()) as ctx:
        await ctx.update(lambda cart: vars(cart).update(prices=("2", 3), last={"amount": 3}, extra={1}))
        assert ctx.state == Cart(prices=[2, 3], last=Payment(amount=3), extra={1})
        with pytest.raises(ValueError, match="amount"):
            await ctx.update(lambda cart: setattr(cart.last, "amount", "many"))
    async with make_context(counted(5)) as ctx:
        await ctx.update(lambda tally: tally.items.append(2))
        assert (ctx.state.count, ctx.state.total) == (5, 3)
    async with make_context(Cost(cents=2)) as ctx:
        await ctx.update(lambda cost: setattr(cost, "cents", cost.cents + 1))
        assert ctx.state.cents == 201


class Private(BaseModel):
    _token: str = PrivateAttr("")

    @classmethod
    def of(cls, token):
        private = cls()
        private._token = token
        return private


@pytest.mark.parametrize(
    ("context", "name"), [({"auth": {"key": SecretStr("hunter2")}}, "auth['key']"), (Private.of("hunter2"), "_token")]
)
async def test_a_workflow_refuses_a_field_that_cannot_be_kept_and_others_warn(rt, warnings, context, name):
    @workflow
    async def flow(ctx):
        await ctx.step(editor_step)

    async def editor_step(ctx: Context):
        await ctx.update(lambda state: state.update(value=context))

    with pytest.raises(DefinitionError) as refused:
        await flow.run("", runtime=rt, context=context)
    assert name in str(refused.value)
    await CustomAgent("a", lambda messages, ctx: "ok").run("", runtime=rt, run_id="r", context=context)
    assert [name in line.replace("\\", "") for line in warnings()] == [True]
    assert "hunter2" not in str(await first_stored(rt, "r"))
    if isinstance(context, dict):
        assert isinstance((await flow.run("", runtime=rt, context={})).error, DefinitionError)


async def test_an_object_that_is_not_data_is_refused_by_name():
    with pytest.raises(DefinitionError, match=r'"client" is an object of class object.*deps'):
        await editor(None).run("", context={"client": object()})


async def test_assigning_to_the_state_warns_and_an_update_does_not(warnings):
    class State(BaseModel):
        flag: Any = 1
        id: UUID = Field(default_factory=uuid4)

    def updates(messages, ctx):
        state = ctx.state
        state.flag = 2
        ctx.update(lambda _: state)
        return str(ctx.state)

    assert (await CustomAgent("a", updates).run("", context=State())).context.flag == 2
    assert not warnings()
    await CustomAgent("a", lambda messages, ctx: setattr(ctx.state, "flag", True)).run("", context=State())
    await CustomAgent("a", lambda messages, ctx: setattr(ctx, "state", State())).run("", context=State())
    assert ["assigning to it changes nothing" in line for line in warnings()] == [True, True]


class Line(BaseModel, extra="forbid"):
    sku: str
    quantity: int = 1


class V1(BaseModel, extra="forbid"):
    customer: str
    lines: list[Line] = []


class GiftLine(Line):
    gift: str = ""


class V2(V1):
    lines: list[GiftLine] = []
    tier: str
    extra: Any = None


def rearrange(order):
    order.lines[2].quantity = 5
    order.lines[:2] = [order.lines[1], Line(sku="new")]


def gifts(*skus):
    return V2(customer="ann", tier="gold", extra={1}, lines=[GiftLine(sku=sku, gift=sku.upper()) for sku in skus])


REARRANGED = gifts("b", "new", "c")
REARRANGED.lines[1].gift, REARRANGED.lines[2].quantity = "", 5


async def test_fields_that_a_type_lacks_are_there_again_after_a_rollback(rt):
    await editor(V2).run("", runtime=rt, conversation="c", context=gifts("a", "b", "c"))
    assert (await editor(V1, rearrange).run("", runtime=rt, conversation="c")).status == "completed"
    assert (await editor(V2).run("", runtime=rt, conversation="c")).context == REARRANGED


def replace_the_first(lines):
    lines[0] = Line(sku="new")


def remove_one_and_edit_the_next(lines):
    del lines[0]
    lines[0].quantity = 5


def edit_every_field_and_move(lines):
    lines[0].sku, lines[0].quantity = "c", 5
    lines.reverse()


@pytest.mark.parametrize(
    ("skus", "change", "expected"),
    [
        ("ab", replace_the_first, ["", "second"]),
        ("ab", remove_one_and_edit_the_next, ["second"]),
        ("ab", edit_every_field_and_move, ["second", "first"]),
        ("ab", lambda lines: lines.insert(0, Line(sku="b")), ["", "first", ""]),
        ("aa", lambda lines: lines.pop(0), [""]),
        ("aa", lambda lines: None, ["first", "second"]),
    ],
)
async def test_fields_that_a_type_lacks_never_move_to_another_item(skus, change, expected):
    order = gifts(*skus)
    order.lines[0].gift, order.lines[1].gift = "first", "second"
    async with Runtime() as rt:
        await editor(V2).run("", runtime=rt, conversation="c", context=order)
        await editor(V1, lambda order: change(order.lines)).run("", runtime=rt, conversation="c")
        lines = (await editor(V2).run("", runtime=rt, conversation="c")).context.lines
    assert [line.gift for line in lines] == expected


async def test_a_worker_carries_the_fields_that_it_lacks_and_refuses_a_context_that_does_not_fit(nodes):  # noqa: F811
    client, worker = await nodes.add(), await nodes.add()
    await worker.host(editor(V1, rearrange, "old"))
    await worker.host(editor(V2, name="new"))
    assert (await Remote("old").run("", runtime=client, context=gifts("a", "b", "c"))).context == REARRANGED
    assert isinstance((await Remote("new").run("", runtime=client, context=V1(customer="a"))).error, DefinitionChanged)


async def test_a_context_that_no_longer_fits_changes_nothing(rt):
    paid = []

    def clerk(kind):
        refund = tool(lambda: paid.append(1), name="refund", approval=True)
        return Agent("clerk", model=calls_then_reports(ToolCall("refund")), tools=[refund], context_type=kind)

    waiting = await clerk(V1).run("", runtime=rt, conversation="c", context=V1(customer="ann"))
    question = waiting.pending[0].id
    with pytest.raises(DefinitionChanged, match=r"(?s)no longer fits V2.*tier"):
        await clerk(V2).resume(waiting.id, runtime=rt, answers={question: Approve()})
    with pytest.raises(DefinitionChanged):
        await (await clerk(V2).start("", runtime=rt, conversation="c", run_id=waiting.id, context=gifts())).answer(
            question, Approve()
        )
    with pytest.raises(DefinitionChanged):
        await clerk(V2).run("", runtime=rt, conversation="c")
    assert (await clerk(V1).resume(waiting.id, runtime=rt)).status == "waiting"
    await clerk(V1).resume(waiting.id, runtime=rt, answers={question: Approve()})
    with pytest.raises(DefinitionChanged):
        await clerk(V2).run("", runtime=rt, conversation="c")
    assert (paid, len(await Runs(rt).list())) == ([1], 1)


async def test_a_validator_migrates_an_old_context_and_does_not_undo_updates(rt):
    class Migrated(BaseModel):
        customer_id: str

        @model_validator(mode="before")
        @classmethod
        def rename(cls, data):
            return data | {"customer_id": data["customer"]} if "customer" in data else data

    await editor(V2).run("", runtime=rt, conversation="c", context=gifts("a"))
    assert (await editor(Migrated).run("", runtime=rt, conversation="c")).context.customer_id == "ann"
    assert (await editor(V2).run("", runtime=rt, conversation="c")).context == gifts("a")
    moved = editor(Migrated, lambda state: setattr(state, "customer_id", "bob"))
    assert (await moved.run("", runtime=rt, conversation="c")).context.customer_id == "bob"


async def test_a_field_whose_class_is_gone_stops_a_workflow_and_is_carried_by_others(rt, warnings):
    class Voucher(Payment):
        code: str

    @workflow
    async def flow(ctx: Context[Order]):
        pass

    order, name = Order(payments=[Voucher(amount=1, code="x")]), Voucher.__qualname__
    await editor(Order).run("", runtime=rt, conversation="c", context=order)
    Voucher.__qualname__ = "Another"
    with pytest.raises(DefinitionChanged, match=r'"payments".*Voucher is gone'):
        await flow.run("", runtime=rt, conversation="c")
    result = await editor(Order, lambda order: setattr(order, "limit", 1.0)).run("", runtime=rt, conversation="c")
    assert (result.context.payments, "payments" in warnings()[0]) == ([Payment(amount=1)], True)
    Voucher.__qualname__ = name
    assert (await flow.run("", runtime=rt, conversation="c")).context.payments == order.payments


async def test_a_new_fields_random_default_is_stored_once():
    class Numbered(V1):
        id: UUID = Field(default_factory=uuid4)

    seen = set()

    def asker(kind):
        async def ask(messages, ctx):
            for question in ("First?", "Second?"):
                await ctx.ask(question)
                seen.add(ctx.state.id)

        return CustomAgent("asker", ask, context_type=kind)

    async with Runtime() as rt:
        result = await asker(V1).run("", runtime=rt, context=V1(customer="ann"))
        for _ in range(2):
            result = await asker(Numbered).resume(result.id, runtime=rt, answers={result.pending[0].id: "yes"})
    assert (result.status, seen) == ("completed", {result.context.id})
