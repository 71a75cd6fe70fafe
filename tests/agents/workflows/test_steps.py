"""`ctx.step`, and a workflow as a member."""

import asyncio
import time
from datetime import date

import pytest
from pydantic import BaseModel

from covey import (
    Agent,
    Approve,
    Block,
    Budget,
    Budgets,
    Context,
    CustomAgent,
    DefinitionError,
    Done,
    Guards,
    Human,
    Pipeline,
    Progress,
    Reject,
    Remote,
    Runs,
    Runtime,
    TextDelta,
    ToolCall,
    ToolError,
    tool,
    workflow,
)
from covey.testing import ScriptedModel
from support.scripts import Gate, Listener, calls_then_reports, events_of, says
from support.workflows import across_a_question, answer_all, echo, signal


class Order(BaseModel):
    sku: str
    quantity: int = 1


@pytest.fixture(autouse=True)
def no_backoff(monkeypatch):
    waits = []
    monkeypatch.setattr("covey.agents.calls._tool_run.backoff", lambda attempt: waits.append(attempt) or 0)
    return waits


async def test_a_step_takes_any_function_and_is_given_its_context(rt):
    async def doubled(order: Order, ctx: Context, *more: int, by: int = 2) -> Order:
        order.quantity = order.quantity * by + sum(more)
        return order.model_copy(update={"sku": ctx.run_id})

    @workflow
    async def flow(ctx, order: Order) -> list:
        bigger = await ctx.step(doubled, order, 10, 20, by=3)
        rest = [await ctx.step(max, 1, 2), await ctx.step(lambda: "x"), await ctx.step(asyncio.sleep, 0, "slept")]
        await ctx.ask("Done?")
        return [bigger.sku, bigger.quantity, order.quantity, *rest]

    result = await across_a_question(flow, rt, Order(sku="a"), run_id="r")
    assert (result.output, result.usage.tool_calls) == (["r", 33, 1, 2, "x", "slept"], 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ctx: ctx.step(asyncio.sleep(0)), "takes a function and its arguments"),
        (lambda ctx: ctx.step(says("a", "b"), "task"), "Use ctx.run"),
        (lambda ctx: ctx.step(print, asyncio.Lock()), "Use types that pydantic can write"),
        (lambda ctx: ctx.step(sum, (n for n in (1, 2))), "must be data"),
        (lambda ctx: ctx.step(print, key=7), "A key is text"),
        (lambda ctx: ctx.run(print, "task"), "use step"),
        (lambda ctx: ctx.record(17), r"ctx.record\(uuid4\)"),
        (lambda ctx: ctx.record(lambda: ctx.sleep(1)), "makes no calls on ctx"),
        (lambda ctx: ctx.sleep("1 day"), "seconds or a timedelta"),
        (lambda ctx: ctx.sleep(float("nan")), "seconds or a timedelta"),
        (lambda ctx: ctx.wait_for(""), "name is text"),
        (lambda ctx: ctx.wait_for("a", asyncio.Lock), "pydantic can read"),
        (lambda ctx: ctx.emit("a", "x" * 1_000_001), "the most is 1,000,000"),
    ],
)
async def test_a_call_that_is_written_wrongly_says_how(rt, call, message):
    @workflow
    async def flow(ctx):
        await call(ctx)

    with pytest.raises(DefinitionError, match=message):
        (await flow.run("", runtime=rt)).output  # noqa: B018


async def test_a_step_that_closes_over_its_workflows_context_gets_its_own(rt):
    heard, keys = [], set()

    @workflow
    async def flow(ctx):
        @tool(idempotent=True)
        async def inner(text: str) -> str:
            keys.add(ctx.call_key)
            return await ctx.run(echo("writer", heard), text) + await ctx.ask("Fine?")

        return [await ctx.step(inner, "a"), await ctx.step(inner, "b")]

    result = await answer_all(flow, rt, await across_a_question(flow, rt))
    assert (result.output, heard, len(keys)) == (["writer(a)yes", "writer(b)yes"], ["a", "b"], 2)


async def test_a_steps_error_is_raised_again_on_a_replay_without_running_it(rt):
    log = []

    def ship() -> None:
        log.append("tried")
        raise ValueError("no such address")

    @workflow
    async def flow(ctx):
        try:
            await ctx.step(ship)
        except ValueError as error:
            return await ctx.ask(f"Refund, because of {error}?")

    assert ((await across_a_question(flow, rt)).output, log) == ("yes", ["tried"])


async def test_resuming_a_failed_workflow_tries_the_failed_step_and_its_cancelled_siblings_again(rt):
    log, is_up = [], []

    async def ship() -> str:
        await asyncio.sleep(0.01)
        return is_up[0]

    @workflow
    async def flow(ctx):
        await ctx.step(log.append, "charged")
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(call) for call in (ctx.step(ship), ctx.wait_for("paid"))]
        return [task.result() for task in tasks]

    for _ in range(2):
        assert (
            await (flow.resume("r", runtime=rt) if log else flow.run("", runtime=rt, run_id="r"))
        ).status == "failed"
    is_up.append("shipped")
    await signal(rt, "r", "paid", 5)
    assert ((await flow.resume("r", runtime=rt)).output, log) == (["shipped", 5], ["charged"])


async def test_a_step_that_was_compensated_is_not_tried_again(rt):
    log = []

    @workflow
    async def flow(ctx):
        try:
            await ctx.step(lambda: log.append("tried") or int("x"))
        except ValueError:
            await ctx.step(log.append, "refunded")
            raise

    await flow.run("", runtime=rt, run_id="r")
    assert ((await flow.resume("r", runtime=rt)).status, log) == ("failed", ["tried", "refunded"])


def flaky(keys, failures, error=ConnectionError, **options):
    @tool(**options)
    async def fetch(ctx: Context) -> str:
        keys.append(ctx.call_key)
        if len(keys) <= failures:
            raise error("down")
        return "up"

    return fetch


async def test_a_tool_is_retried_with_backoff_under_one_key_for_code_and_for_a_model(rt, no_backoff):
    for_code, for_model = [], []

    @workflow
    async def flow(ctx):
        return await ctx.step(flaky(for_code, 2, retries=2))

    agent = Agent("a", model=calls_then_reports(ToolCall("fetch")), tools=[flaky(for_model, 9, retries=2)])
    assert (await flow.run("", runtime=rt)).output == "up"
    assert (await agent.run("go", runtime=rt)).output == "ConnectionError: down"
    assert (for_code, for_model, no_backoff) == (for_code[:1] * 3, for_model[:1] * 3, [0, 1, 0, 1])


async def test_retries_stop_at_a_tool_error_and_at_the_budget(rt):
    refused, failing = [], []

    @workflow
    async def flow(ctx):
        with pytest.raises(ToolError):
            await ctx.step(flaky(refused, 9, ToolError, retries=5))
        await ctx.step(flaky(failing, 99, retries=50))

    result = await flow.run("", runtime=rt, budget=Budget(tool_calls=4))
    assert (result.status, len(refused), len(failing)) == ("exhausted", 1, 3)


@pytest.mark.parametrize(("idempotent", "attempts"), [(True, 2), (False, 1)])
async def test_a_step_that_times_out_is_retried_only_if_that_is_safe(rt, idempotent, attempts):
    log = []

    @tool(timeout=0.01, retries=1, idempotent=idempotent)
    async def hang() -> None:
        log.append("began")
        await asyncio.Event().wait()

    @workflow
    async def flow(ctx):
        await ctx.step(hang)

    assert isinstance((await flow.run("", runtime=rt, run_id="r")).error, TimeoutError) and len(log) == attempts
    if not idempotent:
        again = await flow.resume("r", runtime=rt)
        assert again.pending[0].kind == "interrupted"
        assert (await answer_all(flow, rt, again, Done())).status == "completed"


@pytest.mark.parametrize(("answer", "output"), [(Approve(), 250), (Approve({"amount": 9}), 9), (Reject("no"), -1)])
async def test_a_step_may_need_approval(rt, answer, output):
    @tool(approval=lambda amount: amount > 100)
    def pay(order: Order, amount: int) -> int:
        assert order == Order(sku="a")
        return amount

    @workflow
    async def flow(ctx):
        try:
            return await ctx.step(pay, Order(sku="a"), 250)
        except ToolError:
            return -1

    waiting = await flow.run("", runtime=rt)
    assert waiting.pending[0].arguments == {"order": {"sku": "a", "quantity": 1}, "amount": 250}
    assert (await answer_all(flow, rt, waiting, answer)).output == output


@pytest.mark.parametrize("bad", [{"amount": "lots"}, {"amout": 90}])
async def test_an_approval_whose_edit_does_not_fit_is_asked_for_again_and_is_no_rejection(rt, bad):
    paid = []

    @tool(approval=True)
    def pay(amount: int, when: float) -> int:
        paid.append(amount)
        return amount

    @workflow
    async def flow(ctx):
        try:
            return await ctx.step(pay, 250, time.monotonic(), key="pay")
        except ToolError:
            return -1

    again = await answer_all(flow, rt, await flow.run("", runtime=rt), Approve(arguments=bad))
    assert (again.status, again.pending[0].arguments["amount"], paid) == ("waiting", 250, [])
    assert "does not fit" in again.pending[0].prompt and next(iter(bad)) in again.pending[0].prompt
    assert (await answer_all(flow, rt, again, Approve(arguments={"amount": 90}))).output == 90
    assert paid == [90]


async def test_a_callback_that_keeps_giving_a_bad_edit_fails_the_step(rt):
    asked = []

    @tool(approval=True)
    def pay(amount: int) -> int:
        return amount

    @workflow
    async def flow(ctx):
        return await ctx.step(pay, 250)

    result = await flow.run("", runtime=rt, on_question=lambda q: asked.append(q) or Approve({"amount": "lots"}))
    assert (result.status, len(asked)) == ("failed", 11)
    assert 'Wrong arguments for "pay"' in str(result.error)


async def test_running_out_of_budget_is_invisible_and_a_larger_one_goes_on(rt):
    log = []

    @workflow
    async def flow(ctx):
        try:
            for n in range(3):
                await ctx.step(log.append, n)
        except Exception:
            log.append("compensated")

    assert (await flow.run("", runtime=rt, run_id="r", budget=Budget(tool_calls=2))).status == "exhausted"
    assert (await flow.resume("r", runtime=rt, budget=Budget(tool_calls=3))).status == "completed"
    assert log == [0, 1, 2]


@pytest.mark.parametrize(
    ("kind", "task", "value"),
    [
        (int, 7, 7),
        (list[str], ["a", "b"], ["a", "b"]),
        (Order, {"sku": "a"}, Order(sku="a")),
        (Order, '{"sku": "a"}', Order(sku="a")),
        (date, "2026-01-02", date(2026, 1, 2)),
        (str, "7", "7"),
    ],
)
async def test_the_task_arrives_as_the_declared_type(rt, kind, task, value):
    seen = []

    @workflow
    async def flow(ctx, task: kind):
        seen.append(task)

    await flow.run(task, runtime=rt)
    assert seen == [value]


async def test_a_task_of_the_wrong_type_starts_no_run_and_a_wrong_function_makes_no_workflow(rt):
    @workflow
    async def flow(ctx, order: Order): ...

    async def three(ctx, one: int, two: int): ...

    with pytest.raises(DefinitionError, match="takes a Order"):
        await flow.run("some text", runtime=rt)
    assert await Runs(rt).list() == []
    for function, message in ((three, r"takes \(ctx, task\)"), (print, "async def"), ("name", "name=")):
        with pytest.raises(DefinitionError, match=message):
            workflow(function)


@workflow
async def doubling(ctx, order: Order) -> Order:
    """Double an order."""
    return Order(sku=await ctx.wait_for("sku", str) if order.sku == "?" else order.sku, quantity=order.quantity * 2)


async def test_a_workflow_is_a_member_like_any_other(rt):
    one, two = Order(sku="a"), Order(sku="a", quantity=2)
    agent = Agent(
        "a", model=calls_then_reports(ToolCall("doubling", {"task": {"sku": "a"}})), tools=[doubling.as_tool()]
    )
    assert Order.model_validate_json((await agent.run("go", runtime=rt)).output) == two
    assert (await Pipeline([says("writer", one.model_dump_json()), doubling]).run("go", runtime=rt)).output == two
    assert [result.output async for _, result in doubling.map([one], runtime=rt)] == [two]
    assert doubling.description == "Double an order."


async def test_a_workflow_waits_and_replays_on_another_node(sqlite_url):
    async with Runtime("tcp://127.0.0.1:0", sqlite_url) as owner, Runtime("tcp://127.0.0.1:0", sqlite_url) as worker:
        await worker.host(doubling)
        team = Pipeline([Remote("doubling", output=Order)])
        assert (await team.run(Order(sku="?"), runtime=owner, run_id="r")).status == "waiting"
        await signal(owner, "r", "sku", "b")
        assert (await team.resume("r", runtime=owner)).output == Order(sku="b", quantity=2)


@pytest.mark.parametrize("wrap", [lambda flow: flow, lambda flow: Pipeline([flow])])
async def test_neither_a_message_nor_a_guard_runs_a_workflow_twice(rt, wrap):
    log, gate = [], Gate()

    async def order(ctx):
        await ctx.step(log.append, "charged")
        return await ctx.run(Agent("a", model=gate), "write")

    run = await wrap(workflow(order)).start("go", runtime=rt)
    await gate.entered.wait()
    await run.say("Leave it next door.")
    gate.open.set()
    result = await run.wait()
    assert (result.output, result.messages[-1].text, log) == ("done", "Leave it next door.", ["charged"])
    guarded = workflow(order, guards=Guards(output=[lambda ctx, output: Block("no", retry=True)]))
    assert ((await guarded.run("go", runtime=rt)).status, log) == ("failed", ["charged"] * 2)


async def test_progress_is_emitted_once_however_often_the_run_resumes(rt):
    @workflow
    async def flow(ctx):
        for n in range(2):
            ctx.emit("round", {"n": n})
            await ctx.ask("Again?")
        await ctx.emit("done")

    await answer_all(flow, rt, await across_a_question(flow, rt, run_id="r"))
    emitted = [(event.name, event.data) for event in await events_of(rt, "r", Progress)]
    assert emitted == [("round", {"n": 0}), ("round", {"n": 1}), ("done", None)]


async def test_a_child_is_started_once_and_outlives_its_parent(rt):
    gate, children = Gate(), []

    @workflow
    async def parent(ctx):
        children.append(await ctx.start(Agent("survey", model=gate), "How was it?"))
        await ctx.ask("Done?")

    assert (await across_a_question(parent, rt, scope="")).status == "completed"
    gate.open.set()
    assert (await (await Runs(rt).get(children[0])).wait()).output == "done"
    assert (children[1], gate.calls) == (children[0], 1) and "/" not in children[0], "it must fit in a URL's path"


async def test_a_child_keeps_the_replaced_model_of_an_agent_that_it_has_as_a_tool(rt):
    expert = Agent("expert", model=ScriptedModel(["its own"]))
    asking = ScriptedModel([ToolCall("expert", {"task": "go"}), "done"])
    child = Agent("child", model=asking, tools=[expert.as_tool()])

    async def reply(messages, ctx):
        return await ctx.start(child, "go")

    parent = CustomAgent("parent", reply)
    team = Pipeline([expert, parent])
    started = await team.run("go", runtime=rt, models={"expert": ScriptedModel(lambda request: "replaced")})
    result = await (await Runs(rt).get(started.output)).wait()
    assert [each.text for each in result.messages if each.role == "tool"] == ["replaced"]


@pytest.mark.parametrize(
    "launch",
    [
        lambda ctx, child: ctx.start(child, "go", budget=Budget(model_calls=5)),
        lambda ctx, child: child.start("go", run_id=ctx.call_key + child.name),
        lambda ctx, child: child.run("go", run_id=child.name, runtime=ctx.runtime),
        lambda ctx, child: anext(child.map(["go"], run_id=child.name, runtime=ctx.runtime)),
    ],
)
async def test_children_are_charged_to_their_parents_named_budgets(rt, launch):
    async def reply(messages, ctx):
        for name in "abc":
            await launch(ctx, says(name, "found"))

    tenant = Budget(within=Budget(name="acme", model_calls=2, per="day"))
    await CustomAgent("parent", reply).run("go", runtime=rt, scope="acme", budget=tenant)
    runs = [await Runs(rt).get(info.id, scope="acme") for info in await Runs(rt).list(scope="acme")]
    assert sorted([(await run.wait()).status for run in runs]) == ["completed"] * 3 + ["exhausted"]
    assert (await Budgets(rt).get("acme")).spent.model_calls == 2


async def test_members_take_turns_in_a_workflows_own_transcript(rt):
    ann, bob = Agent("ann", model=Listener(["one", "three"])), Agent("bob", model=Listener(["two"]))

    @workflow
    async def chat(ctx):
        for member in (ann, bob, Human("eve")):
            await ctx.turn(member)
        return await ctx.turn(ann)

    result = await answer_all(chat, rt, await (await chat.start("Count.", runtime=rt, run_id="r")).wait(), "go on")
    said = [("", "Count."), ("ann", "one"), ("bob", "two"), ("eve", "go on"), ("ann", "three")]
    assert (result.output, [(each.name, each.text) for each in result.messages]) == ("three", said)
    assert [each.role for each in ann.model.heard[1]] == ["user", "assistant", "user", "user"]
    assert "".join(each.text for each in await events_of(rt, "r", TextDelta) if each.for_user) == "onetwothree"


async def test_a_members_own_budget_covers_all_its_turns_in_a_workflow(rt):
    talker = echo("talker")
    talker.budget = Budget(model_calls=2)

    @workflow
    async def chat(ctx):
        for _ in range(2):
            await ctx.turn(talker)
        await ctx.ask("More?")
        await ctx.turn(talker)

    for member in (chat, Pipeline([chat])):
        result = await across_a_question(member, rt, budget=Budget(agents=2))
        assert (result.status, result.error.limit) == ("exhausted", "model_calls")
