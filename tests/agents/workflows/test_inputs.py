"""What a workflow is given, by its caller, by people and by its run, is the same on every replay."""

import asyncio
from dataclasses import dataclass
from functools import partial
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from covey import (
    CustomAgent,
    DefinitionChanged,
    DefinitionError,
    Done,
    Remote,
    Runtime,
    SignalRejected,
    tool,
    workflow,
)
from support.scripts import events_of
from support.workflows import across_a_question, answer_all, signal


class Order(BaseModel):
    item: str = ""
    id: UUID = Field(default_factory=uuid4)


class Patch(BaseModel):
    email: str | None = None
    phone: str | None = None


@dataclass(frozen=True)
class Customer:
    name: str

    def refund(self) -> str:
        return self.name


@pytest.mark.parametrize(
    "carrying",
    [lambda name: partial(str, name), lambda name: lambda: name, lambda name: Customer(name).refund],
    ids=["partial", "lambda", "method"],
)
async def test_an_input_that_a_function_carries_is_compared_like_an_argument(rt, carrying):
    def refunding(name):
        @workflow(name="flow")
        async def flow(ctx):
            return [await ctx.step(carrying(name)), await ctx.ask("Right?")]

        return flow

    waiting = await refunding("ann").run("", runtime=rt)
    with pytest.raises(DefinitionChanged, match="with another input"):
        await answer_all(refunding("bob"), rt, waiting)
    assert (await answer_all(refunding("ann"), rt, waiting)).output == ["ann", "yes"]


async def test_what_a_type_fills_in_for_a_task_or_a_signal_is_made_once(rt):
    seen = []

    @workflow
    async def flow(ctx, order: Order):
        seen.append((order, await ctx.wait_for("more", Order)))
        await ctx.ask("Right?")

    run = await flow.run({"item": "tea"}, runtime=rt)
    await signal(rt, run.id, "more", {"item": "milk"})
    await answer_all(flow, rt, await flow.resume(run.id, runtime=rt))
    assert len(seen) > 1 and seen[0] == seen[-1]


async def test_a_task_and_a_signal_tell_which_fields_they_were_given(rt):
    @workflow
    async def flow(ctx, patch: Patch):
        return [each.model_dump(exclude_unset=True) for each in (patch, await ctx.wait_for("more", Patch))]

    run = await flow.run(Patch(email="a@b"), runtime=rt)
    await signal(rt, run.id, "more", Patch(phone=None))
    assert (await flow.resume(run.id, runtime=rt)).output == [{"email": "a@b"}, {"phone": None}]


async def test_a_new_field_of_the_context_with_a_random_default_gets_one_value(rt):
    class Old(BaseModel):
        item: str = ""

    async def body(ctx):
        await ctx.wait_for("signed")
        registered = await ctx.step(str, ctx.state.id)
        await ctx.ask("Right?")
        return registered

    run = await workflow(body, context_type=Old).run("", runtime=rt)
    await signal(rt, run.id, "signed")
    new = workflow(body, context_type=Order)
    result = await answer_all(new, rt, await new.resume(run.id, runtime=rt))
    assert result.output == str(result.context.id)


@pytest.mark.parametrize("make", [workflow, lambda body: CustomAgent("a", lambda messages, ctx: body(ctx))])
async def test_an_empty_context_is_still_empty_on_a_replay(rt, make):
    async def body(ctx):
        before = ctx.state
        await ctx.update(lambda state: state.update(greeted=True))
        await ctx.ask("Right?")
        return before

    assert (await across_a_question(make(body), rt, context={})).output == {}


async def test_a_run_becomes_untrusted_at_the_same_place_on_a_replay(rt):
    @workflow
    async def flow(ctx):
        before = ctx.untrusted
        await ctx.step(tool(lambda: "a page", name="fetch", untrusted=True))
        after = ctx.untrusted
        await ctx.ask("Right?")
        return [before, after, ctx.untrusted]

    assert (await across_a_question(flow, rt)).output == [False, True, True]


def waiting_for(kind):
    @workflow(name="flow")
    async def flow(ctx):
        await ctx.wait_for("go")
        return await ctx.wait_for("code", kind)

    return flow


async def test_a_wait_for_text_sets_other_values_aside_and_a_deploy_may_change_its_type(rt):
    run = await waiting_for(str).run("", runtime=rt)
    await signal(rt, run.id, "code", 1234)
    await signal(rt, run.id, "go")
    assert (await waiting_for(str).resume(run.id, runtime=rt)).status == "waiting"
    assert sum(isinstance(event, SignalRejected) for event in await events_of(rt, run.id)) == 1

    await waiting_for(int).resume(run.id, runtime=rt)
    with pytest.raises(DefinitionError, match="another type"):
        await signal(rt, run.id, "code", "abc")
    await signal(rt, run.id, "code", 7)
    assert (await waiting_for(int).resume(run.id, runtime=rt)).output == 7


async def test_a_result_for_an_interrupted_step_may_be_json_and_is_asked_for_again_if_it_does_not_fit(rt):
    charges = []

    @tool(timeout=0.01)
    async def charge() -> Patch:
        charges.append("charged")
        await asyncio.Future()

    @workflow
    async def flow(ctx) -> Patch:
        return await ctx.step(charge)

    failed = await flow.run("", runtime=rt)
    asked = await answer_all(flow, rt, await flow.resume(failed.id, runtime=rt), Done("yes"))
    assert asked.pending[0].kind == "interrupted" and "does not fit" in asked.pending[0].prompt
    assert (await answer_all(flow, rt, asked, Done('{"email": "a@b"}'))).output == Patch(email="a@b")
    assert charges == ["charged"]


LOOKS_TAGGED = {"$covey": "exact", "value": {"$covey": "record", "of": f"{__name__}:Customer", "value": {"name": "x"}}}


async def test_data_that_looks_tagged_stays_data_behind_a_remote():
    async with Runtime() as rt:
        await rt.host(CustomAgent("parse", lambda messages, ctx: LOOKS_TAGGED))
        assert (await Remote("parse").run("", runtime=rt)).output == LOOKS_TAGGED


async def test_data_that_looks_tagged_and_is_too_deep_to_escape_is_refused_in_a_context(rt):
    deep = 0
    for _ in range(70):
        deep = [deep]
    with pytest.raises(DefinitionError, match="levels deep"):
        await CustomAgent("a", lambda messages, ctx: "").run("", runtime=rt, context={"x": LOOKS_TAGGED | {"y": deep}})
