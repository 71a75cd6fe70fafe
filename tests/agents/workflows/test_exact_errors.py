"""An error that a workflow caught is caught by the same `except` on a replay, and says the same."""

import json
import subprocess
import threading
from dataclasses import dataclass
from decimal import Decimal

import pytest
from pydantic import BaseModel, Field, ValidationError, field_validator
from pydantic_core import PydanticCustomError

from covey import BudgetExceeded, CustomAgent, ModelError, Parallel, Remote, RunFailed, Runtime, ToolError, workflow
from support.clusters import nats_server, nodes  # noqa: F401


class Declined(ConnectionError):
    def __init__(self, code, *, amount):
        super().__init__(f"Declined with {code}")
        self.code, self.amount = code, amount


@dataclass
class OutOfStock(Exception):
    skus: tuple[str, ...]


class Refused(Exception):
    def __init__(self, client):
        self.client, self.status = client, 429

    def __str__(self):
        return f"Refused, locked: {self.client.locked()}"


class Order(BaseModel):
    quantity: int = Field(gt=0)
    sku: str
    size: str
    lines: list[int] = []

    @field_validator("sku", "size")
    @classmethod
    def known(cls, value):
        raise ValueError("unknown") if value == "x" else PydanticCustomError("size", "No {size}", {"size": value})


def raised(function, *args):
    with pytest.raises(Exception) as caught:
        function(*args)
    return caught.value


def raising(error):
    async def fail(*args):
        raise error

    return fail


async def live_and_replayed(rt, call, between=lambda: None):
    seen = []

    @workflow
    async def flow(ctx):
        try:
            seen.append(await call(ctx))
        except Exception as error:
            seen.append(error)
        await ctx.ask("Go on?")

    waiting = await flow.run("", runtime=rt)
    between()
    assert (await flow.resume(waiting.id, runtime=rt, answers={waiting.pending[0].id: "yes"})).status == "completed"
    return [seen[0], *seen[1:][-1:]]  # Checking the answer replays it once in between.


@pytest.fixture
async def stored(sqlite_url):
    async with Runtime(store=sqlite_url) as runtime:
        yield runtime


ERRORS = [
    *(raised(open, "/no/such/file"), OSError("plain"), KeyError(("a", 1)), raised(b"\xff".decode), ValueError()),
    *(raised(json.loads, "{"), subprocess.CalledProcessError(2, ["ls"], b"out"), raised(compile, "(", "f", "exec")),
    *(Declined(51, amount=Decimal("1.50")), OutOfStock(("a",)), ValueError("long " * 5000), RuntimeError(KeyError(1))),
    *(ToolError("no"), ModelError("busy", retry_after=2.0), BudgetExceeded("over", budget="other", amount=Decimal(1))),
]


@pytest.mark.parametrize("through", ["step", "record", "run"])
async def test_an_error_keeps_its_class_text_and_attributes(stored, through):
    def described(error):
        slots = [getattr(error, name, None) for name in ("errno", "filename", "reason", "start", "lineno")]
        return type(error), str(error), repr(error.args), vars(error), slots

    for error in ERRORS:
        target = CustomAgent("a", raising(error)) if through == "run" else raising(error)
        seen = await live_and_replayed(stored, lambda ctx, target=target: getattr(ctx, through)(target, ""))
        assert described(seen[1]) == described(error)


async def test_an_error_keeps_its_cause(stored):
    def charge():
        raise ValueError("declined") from KeyError("card")

    seen = await live_and_replayed(stored, lambda ctx: ctx.step(charge))
    assert repr(seen[1].__cause__) == "KeyError('card')"


@pytest.mark.parametrize("text", ['{"quantity": 0, "sku": "x", "size": "XL"}', '{"lines": 1}', "{"])
async def test_a_validation_error_keeps_its_lines(stored, text):
    live, replayed = await live_and_replayed(stored, lambda ctx: ctx.step(Order.model_validate_json, text))
    assert isinstance(replayed, ValidationError)
    assert str(replayed) == str(live)
    assert replayed.json(include_url=False) == live.json(include_url=False)


async def test_a_group_is_split_in_the_same_way(stored):
    group = ExceptionGroup("all", [Declined(1, amount=2), ExceptionGroup("some", [KeyError("a")])])

    async def call(ctx):
        try:
            await ctx.step(raising(group))
        except* Declined as declined:
            code = declined.exceptions[0].code
        except* LookupError as others:
            rest = repr(others)
        return code, rest

    live, replayed = await live_and_replayed(stored, call)
    assert live == replayed


async def test_an_attribute_that_cannot_be_stored_is_left_out_and_the_text_stays(stored):
    live, replayed = await live_and_replayed(stored, lambda ctx: ctx.step(raising(Refused(threading.Lock()))))
    assert isinstance(replayed, Refused)
    assert (str(replayed), vars(replayed)) == (str(live), {"status": 429})


async def test_an_error_whose_class_is_gone_is_caught_by_its_bases(stored):
    class Gone(Declined, LookupError):
        pass

    def forget():
        del globals()["Gone"]
        Gone.__qualname__ = "Another"

    Gone.__qualname__, globals()["Gone"] = "Gone", Gone
    _, replayed = await live_and_replayed(stored, lambda ctx: ctx.step(raising(Gone(5, amount=1))), forget)
    assert [isinstance(replayed, cls) for cls in (Gone, Declined, LookupError)] == [False, True, True]
    assert (type(replayed).__name__, str(replayed), replayed.code) == ("Gone", "Declined with 5", 5)


async def test_the_errors_of_a_parallels_branches_are_the_same(stored):
    team = Parallel([CustomAgent("a", raising(Declined(5, amount=1))), CustomAgent("b", lambda messages, ctx: "ok")])
    seen = await live_and_replayed(stored, lambda ctx: ctx.run(team, ""))
    assert [(type(each.errors["a"]), each.errors["a"].code) for each in seen] == [(Declined, 5)] * 2


async def test_an_error_from_another_node_is_the_same(nodes):  # noqa: F811
    client, worker = await nodes.add(), await nodes.add()
    await worker.host(CustomAgent("a", raising(Declined(5, amount=1))))
    seen = await live_and_replayed(client, lambda ctx: ctx.run(Remote("a"), ""))
    assert [(type(each), str(each)) for each in seen] == [(RunFailed, "Declined: Declined with 5")] * 2
