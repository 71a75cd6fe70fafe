"""An approval covers what the person saw, so it is asked for again if a deploy has changed what would run."""

from dataclasses import dataclass, field
from decimal import Decimal
from itertools import count
from typing import Annotated
from uuid import uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field

from covey import Agent, Approve, Context, Reject, Runtime, ToolCall, tool, workflow
from support.scripts import calls_then_reports
from support.workflows import answer_all


@pytest.fixture
async def rt(sqlite_url):
    async with Runtime(store=sqlite_url) as runtime:
        yield runtime


def clerk(function, **arguments):
    model = calls_then_reports(ToolCall("pay", arguments or {"amount": 250}))
    return Agent("clerk", model=model, tools=[tool(function, name="pay", approval=True)])


def paying_in(default):
    def pay(amount: int, currency: str = default) -> str:
        return f"{amount} {currency}"

    return pay


def with_a_new_default(amount: int, currency: str = "USD", twice: bool = True) -> str:
    return f"{amount} {currency} {twice}"


def with_another_type(amount: Decimal, currency: str = "USD") -> str:
    return repr(amount)


def in_cents(amount: Annotated[int, AfterValidator(lambda amount: amount * 100)], currency: str = "USD") -> str:
    return str(amount)


def with_another_name(amount: int, unit: str = "USD") -> str:
    return f"{amount} {unit}"


@pytest.mark.parametrize(
    ("changed", "shown", "result"),
    [
        (paying_in("BTC"), 'currency="BTC"', "250 BTC"),
        (with_a_new_default, "twice=true", "250 USD True"),
        (with_another_type, 'amount="250"', "Decimal('250')"),
        (in_cents, "amount=25000", "25000"),
        (with_another_name, 'unit="USD"', "250 USD"),
    ],
)
async def test_a_call_that_would_now_get_other_values_is_asked_about_again(rt, changed, shown, result):
    first = await clerk(paying_in("USD")).run("go", runtime=rt)
    second = await answer_all(clerk(changed), rt, first, Approve())
    (question,) = second.pending
    assert (question.id != first.pending[0].id, second.usage.tool_calls) == (True, 0)
    assert shown in question.prompt
    assert (await answer_all(clerk(changed), rt, second, Approve())).output.endswith(result)


async def test_a_change_that_leaves_the_values_alone_asks_nothing(rt):
    def pay(currency: str = "USD", amount: int | None = None) -> str:
        """A new description."""
        return "paid"

    waiting = await clerk(paying_in("USD")).run("go", runtime=rt)
    assert (await answer_all(clerk(pay), rt, waiting, Approve())).output == "paid"


async def test_an_edit_is_kept_and_settles_what_it_names(rt):
    old, new = clerk(paying_in("USD")), clerk(paying_in("BTC"))
    named = await answer_all(new, rt, await old.run("go", runtime=rt), Approve({"currency": "EUR"}))
    assert named.output.endswith("250 EUR")
    again = await answer_all(new, rt, await old.run("go", runtime=rt), Approve({"amount": 5}))
    assert again.pending[0].arguments == {"amount": 5, "currency": "BTC"}
    assert (await answer_all(new, rt, again, Approve())).output.endswith("5 BTC")


async def test_the_second_answer_holds_whatever_code_reads_it(rt):
    old, new = clerk(paying_in("USD")), clerk(paying_in("BTC"))
    again = await answer_all(new, rt, await old.run("go", runtime=rt), Approve())
    assert "rejected" in (await answer_all(old, rt, again, Reject())).output
    again = await answer_all(new, rt, await old.run("go", runtime=rt), Approve())
    assert (await answer_all(clerk(paying_in("ETH")), rt, again, Approve())).output.endswith("250 BTC")


class Line(BaseModel):
    id: str = Field(default_factory=lambda: uuid4().hex)


@dataclass
class Note:
    id: str = field(default_factory=lambda: uuid4().hex)


async def test_values_that_are_made_anew_for_each_call_ask_nothing(rt):
    clock = [0]

    def pay(
        lines: list[Line],
        note: Note,
        stamped: Annotated[str, AfterValidator(lambda text: text + uuid4().hex)],
        day: Annotated[int, Field(default_factory=lambda: clock[0])],
        key: str = Field(default_factory=lambda: uuid4().hex),
    ) -> str:
        return "paid"

    agent = clerk(pay, lines=[{}], note={}, stamped="a")
    waiting = await agent.run("go", runtime=rt)
    clock[0] += 1
    assert (await answer_all(agent, rt, waiting, Approve())).output == "paid"


async def test_a_keyed_step_whose_input_changed_is_asked_about_once_more_and_runs_as_it_was_shown(rt):
    amounts = count(1)

    @tool(approval=True)
    def pay(amount: int) -> int:
        return amount

    @workflow
    async def order(ctx: Context) -> int:
        return await ctx.step(pay, next(amounts), key="pay")

    again = await answer_all(order, rt, await order.run("go", runtime=rt), Approve())
    shown = again.pending[0].arguments["amount"]
    assert shown > 1
    assert (await answer_all(order, rt, again, Approve())).output == shown
