"""Code as a user would write it, for a type checker to read. It is never run.

A `type: ignore` marks a line that must be refused: in strict mode, mypy reports one that is not needed.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar, assert_type
from uuid import UUID, uuid4

from pydantic import BaseModel

from covey import (
    Agent,
    Captain,
    Context,
    CustomAgent,
    Debate,
    Handoff,
    Human,
    Member,
    Message,
    Pipeline,
    Remote,
    Result,
    Run,
    Runtime,
    Swarm,
    Verdict,
    tool,
    workflow,
)
from covey.testing import make_context

T = TypeVar("T")


class Booking(BaseModel):
    seats: int


class Refusal(BaseModel):
    reason: str


class Ticket(BaseModel):
    refunded: bool = False


@dataclass
class Basket:
    items: int = 0


class Database:
    url = ""


writer = Agent("writer")
booker = Agent("booker", output=Booking)


async def an_agents_output_is_text_or_the_type_it_is_given(unknown: Any, some_class: type, **more: Any) -> None:
    assert_type((await writer.run("x")).output, str)
    assert_type((await booker.run("x")).output, Booking)
    assert_type(
        Agent("a", instructions=lambda ctx: ctx.scope, tools=[count], max_tokens=5, description="d"), Agent[str]
    )
    assert_type(Agent("a", output=list[Booking]), Agent[list[Booking]])
    assert_type(Agent("a", output=Booking | Refusal), Agent[Booking | Refusal])
    assert_type(Agent("a", output=Booking | None), Agent[Booking | None])
    assert_type(Agent("a", output=Literal["yes", "no"]), Agent[Literal["yes", "no"]])
    assert_type(Agent("a", output=Annotated[int, "a count"]), Agent[int])
    assert_type(Agent("a", output=unknown), Agent[Any])
    assert_type(Agent("a", output=some_class), Agent[Any])
    assert_type(Agent("a", **more), Agent[Any])
    assert_type(Remote("a"), Remote[Any])
    assert_type(Remote("a", output=Booking), Remote[Booking])
    assert_type(Remote("a", output=Booking | Refusal), Remote[Booking | Refusal])
    assert_type((await Captain().run("x")).output, str)
    assert_type((await Debate([writer, booker]).run("x")).output, Verdict)


async def a_captains_output_is_text_or_the_type_it_is_given() -> None:
    assert_type((await Captain(output=Booking, members=[writer, booker]).run("x")).output, Booking)
    assert_type(Captain("c", output=Booking | Refusal, specialist_models=["a", "b"]), Captain[Booking | Refusal])
    assert_type(Captain(output=list[int]).team(await writer.run("x")), Captain[list[int]])
    assert_type(Captain("c", revisions=1, description="d"), Captain[str])
    plain: Captain = Captain()
    Captain(members=[plain, "writer"])  # type: ignore[list-item]


async def every_way_to_run_keeps_the_type(runtime: Runtime, ctx: Context) -> None:
    assert_type(booker.run_sync("x").output, Booking)
    assert_type((await (await booker.start("x")).wait()).output, Booking)
    assert_type((await booker.resume("id", runtime=runtime)).output, Booking)
    assert_type(await ctx.run(booker, "x"), Booking)
    assert_type(await ctx.run(writer, "x"), str)
    assert_type(await ctx.run(Agent("a", output=Booking | Refusal), "x"), Booking | Refusal)
    async with booker.stream("x") as run:
        assert_type(run.result.output, Booking)
    async for _, result in booker.map(["x"]):
        assert_type(result.output, Booking)


def count(messages: Sequence[Message], ctx: Context) -> int:
    return len(messages)


def count_or_pass(messages: Sequence[Message], ctx: Context) -> int | Handoff:
    return len(messages) or Handoff("writer")


async def book(messages: Sequence[Message], ctx: Context[Ticket, Database]) -> Booking:
    return Booking(seats=1)


async def decide(messages: Sequence[Message], ctx: Context) -> Booking | Refusal:
    return Booking(seats=1)


async def answer_or_pass(messages: Sequence[Message], ctx: Context) -> str | Handoff:
    return Handoff("writer")


def route(messages: Sequence[Message], ctx: Context) -> Handoff:
    return Handoff("writer")


async def echo(messages: Sequence[Message], ctx: Context) -> Message:
    return messages[-1]


class Counter(CustomAgent[int]):
    async def reply(self, messages: Sequence[Message], ctx: Context) -> int:
        return len(messages)


class Unstated(CustomAgent):
    def __init__(self) -> None:
        super().__init__("unstated", description="d")

    async def reply(self, messages: Sequence[Message], ctx: Context) -> int:
        return len(messages)


async def a_custom_agent_has_its_functions_return_type() -> None:
    assert_type(CustomAgent("a", count), CustomAgent[int])
    assert_type(CustomAgent("a", count_or_pass), CustomAgent[int])
    assert_type(CustomAgent("a", book), CustomAgent[Booking])
    assert_type(CustomAgent("a", decide), CustomAgent[Booking | Refusal])
    assert_type(CustomAgent("a", answer_or_pass), CustomAgent[str])
    assert_type(CustomAgent("a", route), CustomAgent[Any])
    assert_type(CustomAgent("a", echo), CustomAgent[Any])
    assert_type(CustomAgent("a", lambda messages, ctx: messages[-1].text), CustomAgent[str])
    assert_type(CustomAgent("a", lambda messages, ctx: {"seats": 1}, output=Booking), CustomAgent[Booking])
    assert_type(CustomAgent("a", book, output=Booking | Refusal), CustomAgent[Booking | Refusal])
    assert_type(CustomAgent("a", lambda messages, ctx: ctx.deps), CustomAgent[Any])
    assert_type(CustomAgent("a", count, output=list[int] | None), CustomAgent[list[int] | None])
    assert_type((await Counter("a").run("x")).output, int)
    assert_type((await Unstated().run("x")).output, Any)


async def a_pipeline_has_its_last_members_type() -> None:
    assert_type((await Pipeline((writer, booker)).run("x")).output, Booking)
    assert_type(Pipeline((booker, Agent("a")), name="p", carry_task=True), Pipeline[str])
    assert_type(Pipeline((writer, Pipeline((booker, Counter("a"))))), Pipeline[int])
    assert_type(Pipeline((writer, CustomAgent("a", decide))), Pipeline[Booking | Refusal])
    assert_type(Pipeline[Booking]([writer, booker]), Pipeline[Booking])
    assert_type(Pipeline([writer, booker]), Pipeline[Any])
    assert_type(Pipeline([writer, Remote("a")]), Pipeline[Any])
    assert_type(Pipeline((booker, Human(when="end"))), Pipeline[Any])


async def a_result_has_the_class_of_the_context_that_was_given(runtime: Runtime) -> None:
    assert_type(await booker.run("x", context=Ticket()), Result[Booking, Ticket])
    assert_type(writer.run_sync("x", context=Basket()).context, Basket)
    assert_type(await writer.start("x", context=Ticket()), Run[str, Ticket])
    async with writer.stream("x", context=Ticket()) as run:
        assert_type(run.result.context, Ticket)
    async for _, result in writer.map(["x"], context=Ticket()):
        assert_type(result.context, Ticket)
    assert_type((await writer.run("x")).context, Any)
    assert_type((await writer.run("x", context={"refunded": True})).context, Any)
    resumed: Result[str, Ticket] = await writer.resume("id", runtime=runtime)
    assert_type(resumed.context, Ticket)


def a_context_has_its_state_and_deps(both: Context[Ticket, Database], one: Context[Ticket], bare: Context) -> None:
    assert_type(both.state, Ticket)
    assert_type(both.deps, Database)
    assert_type(one.state, Ticket)
    assert_type(one.deps, Any)
    assert_type(bare.state, Any)
    assert_type(bare.deps, Any)


class Typed(Agent[T]):
    def __init__(self, output: type[T] | None = None) -> None:
        super().__init__("typed", output=output)


class Coded(CustomAgent[T]):
    def __init__(self, output: type[T] | None = None) -> None:
        super().__init__("coded", count, output=output)


async def code_that_states_no_types_is_accepted(kind: type[Booking] | None) -> None:
    mixed = [writer, booker]
    with_a_person = [writer, booker, Human()]
    assert_type(Pipeline(mixed), Pipeline[Any])
    Swarm(with_a_person)
    Swarm([Agent("a"), CustomAgent("b", route), CustomAgent("c", answer_or_pass), CustomAgent("d", lambda m, c: None)])
    Pipeline(tuple(mixed))
    agents: list[Agent] = [writer, booker, Agent("a", output=kind)]
    members: list[Member] = [*agents, CustomAgent("a", count, output=kind), Pipeline((writer, booker))]
    result: Result = await members[0].run("x", context=Ticket())
    booked: Result[Booking] = await booker.run("x", context=None)
    print(result, booked)
    async with make_context(Ticket(), deps=object()) as ctx:
        await book([], ctx)


async def mistakes_are_refused(ctx: Context[Ticket, Database]) -> None:
    print((await writer.run("x")).output.seats)  # type: ignore[attr-defined]
    print((await Agent("a", output=Booking | Refusal).run("x")).output.seats)  # type: ignore[union-attr]
    print((await writer.run("x", context=Ticket())).context.refund)  # type: ignore[attr-defined]
    print(ctx.deps.uri)  # type: ignore[attr-defined]
    Agent("a", output=Booking(seats=1))  # type: ignore[call-overload]
    Agent("a", instruction="x")  # type: ignore[call-overload]
    Agent("a", max_tokens="many")  # type: ignore[call-overload]
    Pipeline([writer, "booker"])  # type: ignore[list-item]


class Miscounter(CustomAgent[int]):
    async def reply(self, messages: Sequence[Message], ctx: Context) -> str:  # type: ignore[override]
        return ""


async def reserve(seats: int) -> Booking:
    return Booking(seats=seats)


@tool(idempotent=True)
def confirm(ctx: Context[Ticket], booking: Booking) -> bool:
    return True


@workflow
async def travel(ctx: Context[Ticket], seats: int) -> Booking:
    assert_type(booking := await ctx.step(reserve, seats), Booking)
    assert_type(await ctx.step(confirm, booking), bool)
    assert_type(await ctx.step(reserve, seats, key="again"), Booking)
    assert_type(await ctx.record(uuid4), UUID)
    assert_type(await ctx.wait_for("reply", Booking | Refusal), Booking | Refusal)
    assert_type(await ctx.turn(writer), str)
    await ctx.step(reserve, "two")  # type: ignore[call-overload]
    ctx.state = Ticket()  # type: ignore[assignment]
    return booking


@workflow(name="named")
async def with_options(ctx: Context[Ticket]) -> int:
    await ctx.start(travel, 1)
    assert_type((await travel.run(2)).output, Booking)
    return (await ctx.run(travel, 2)).seats


async def a_workflow_with_options_keeps_its_type() -> None:
    assert_type((await with_options.run("")).output, int)


async def a_queued_run_and_an_agents_ref_keep_the_type(runtime: Runtime, ctx: Context[Ticket]) -> None:
    assert_type((await (await travel.enqueue(2, runtime=runtime, priority=1)).wait()).output, Booking)
    assert_type((await (ann := runtime.ref(travel, "ann", scope="acme")).ask(2)).output, Booking)
    await runtime.subscribe("trips.>", ann, durable=True)
    assert_type(await ctx.tell(travel, "ann", 2), str)
    await travel.enqueue(2, runtime=runtime, deps=1)  # type: ignore[call-arg]
