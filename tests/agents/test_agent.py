import asyncio
import json
import logging
import subprocess
import sys
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import date

import pytest
from pydantic import BaseModel

from covey import (
    Actor,
    Agent,
    Budget,
    Context,
    CoveyError,
    CustomAgent,
    DefinitionError,
    LastTokens,
    Message,
    OutputError,
    RunCancelled,
    Runs,
    Runtime,
    Summarize,
    TextDelta,
    TextReset,
    ToolError,
    handler,
    tool,
)
from covey.testing import Reply, ScriptedModel, ToolCall, make_context
from support.scripts import Gate, Listener, assert_valid, calls_then_reports, says


class Tally(BaseModel):
    count: int = 0


class Invoice(BaseModel):
    number: int
    due: date


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def test_run_sync_needs_no_event_loop_and_no_runtime():
    result = Agent("sums", model=calls_then_reports(ToolCall("add", {"a": 1, "b": 2})), tools=[add]).run_sync("1+2?")
    assert (result.status, result.output, result.last_agent) == ("completed", "3", "sums")
    assert [message.role for message in result.messages] == ["user", "assistant", "tool", "assistant"]
    assert (result.usage.model_calls, result.usage.tool_calls) == (2, 1)


async def test_run_sync_inside_an_event_loop_says_what_to_use():
    with pytest.raises(CoveyError, match="await agent"):
        says("a", "hi").run_sync("hello")


async def test_instructions_can_depend_on_the_context():
    model = Listener(["ok"])
    await Agent("a", model=model, instructions=lambda ctx: f"count is {ctx.state.count}").run(
        "hi", context=Tally(count=7)
    )
    assert model.heard[0][0] == Message("system", "count is 7")


async def test_the_calls_of_one_reply_run_at_once():
    barrier = asyncio.Barrier(3)

    async def meet() -> str:
        await barrier.wait()
        return "met"

    agent = Agent("a", model=calls_then_reports(*[ToolCall("meet")] * 3), tools=[meet])
    assert (await agent.run("go")).output == "met | met | met"


@pytest.mark.parametrize("call_id", ["", "same"])
async def test_calls_with_one_id_or_none_are_answered_under_distinct_ids(call_id):
    calls = [ToolCall("add", {"a": n, "b": n}, call_id) for n in (1, 2)]
    result = await Agent("a", model=calls_then_reports(*calls), tools=[add]).run("go")
    assert result.output == "2 | 4"
    assert_valid(result.messages)


@pytest.mark.parametrize(
    ("call", "told"),
    [
        (ToolCall("ad"), 'Did you mean "add"'),
        (ToolCall("add", {"a": "x"}), "b"),
        (ToolCall("add", '{"a": 1, "b": 10'), "cut off"),
    ],
)
async def test_a_bad_call_repeated_for_ever_is_explained_and_counted(call, told):
    agent = Agent("a", model=ScriptedModel(lambda _: call), tools=[add])
    result = await agent.run("go", budget=Budget(tool_calls=5))
    assert (result.status, result.error.limit, result.usage.tool_calls) == ("exhausted", "tool_calls", 5)
    assert result.messages[2].is_error and told in result.messages[2].text
    assert_valid(result.messages)


async def test_a_tools_error_and_its_timeout_go_to_the_model():
    def broken() -> str:
        raise KeyError("no such order")

    def refuses() -> str:
        raise ToolError("Ask for the order first.")

    @tool(timeout=0.01)
    async def slow() -> None:
        await asyncio.Event().wait()

    model = calls_then_reports(ToolCall("broken"), ToolCall("refuses"), ToolCall("slow"))
    first, second, third = (await Agent("a", model=model, tools=[broken, refuses, slow]).run("go")).output.split(" | ")
    assert (first, second) == ("KeyError: 'no such order'", "Ask for the order first.")
    assert "took over 0.01 seconds" in third


async def test_fifty_parallel_updates_all_count():
    async def bump(ctx: Context[Tally]) -> None:
        async def slowly(tally):
            await asyncio.sleep(0)
            tally.count += 1

        await ctx.update(slowly)

    seed = Tally()
    result = await Agent("a", model=calls_then_reports(*[ToolCall("bump")] * 50), tools=[bump]).run("go", context=seed)
    assert (result.context, seed) == (Tally(count=50), Tally())


async def test_a_context_that_cannot_be_stored_is_refused_before_any_call():
    @dataclass
    class Holder:
        lock: object

    with pytest.raises(DefinitionError, match="deps"):
        await Agent("a", model=ScriptedModel([])).run("go", context=Holder(asyncio.Lock()))


async def test_an_update_that_breaks_the_contexts_type_changes_nothing():
    async def spoil(ctx: Context[Tally]) -> None:
        await ctx.update(lambda tally: setattr(tally, "count", "many"))

    result = await Agent("a", model=calls_then_reports(ToolCall("spoil")), tools=[spoil]).run("go")
    assert "valid integer" in result.output and result.context == Tally()


async def test_tools_see_the_callers_context_variables():
    request_id = ContextVar("request_id")

    def whose() -> str:
        return request_id.get()

    request_id.set("req-7")
    assert (await Agent("a", model=calls_then_reports(ToolCall("whose")), tools=[whose]).run("go")).output == "req-7"


async def test_a_tool_that_never_waits_behaves_as_one_in_a_task_of_its_own():
    request_id = ContextVar("request_id")

    async def overwrites() -> str:
        seen = request_id.get()
        request_id.set("changed")
        return seen

    async def gives_up() -> None:
        raise asyncio.CancelledError

    request_id.set("req-7")
    replies = [ToolCall("overwrites"), ToolCall("gives_up"), ToolCall("overwrites"), "done"]
    result = await Agent("a", model=ScriptedModel(replies), tools=[overwrites, gives_up]).run("go")
    first, second, third = [message.text for message in result.messages if message.role == "tool"]
    assert (result.output, first, third) == ("done", "req-7", "req-7")
    assert "was cancelled" in second


async def test_what_a_tool_starts_in_the_background_is_not_a_wait_of_the_actor_that_runs_its_agent():
    asked = []

    class Shop(Actor):
        @handler
        async def serve(self, task: str) -> str:
            async def notify() -> None:
                asked.append(asyncio.create_task(self.ref.ask(1)))

            agent = Agent("a", model=calls_then_reports(ToolCall("notify")), tools=[notify])
            return (await agent.run(task, runtime=self.runtime)).status

        @handler
        async def note(self, number: int) -> str:
            return "noted"

    async with Runtime() as runtime:
        assert await (await runtime.spawn(Shop)).ask("go") == "completed"
        assert await asyncio.gather(*asked) == ["noted"]


async def test_a_loop_in_which_nothing_waits_still_runs_out_of_time():
    async def again() -> str:
        return "again"

    agent = Agent("a", model=ScriptedModel(lambda _: ToolCall("again")), tools=[again])
    result = await agent.run("go", budget=Budget(seconds=0.01, model_calls=None, tool_calls=None, tokens=None))
    assert (result.status, result.error.limit) == ("exhausted", "seconds")


async def test_a_tool_can_be_tested_alone():
    async def bump(ctx: Context[Tally]) -> str:
        await ctx.update(lambda tally: setattr(tally, "count", tally.count + ctx.deps))
        return ctx.scope

    async with make_context(Tally(count=1), deps=2, scope="acme") as ctx:
        assert await bump(ctx) == "acme"
        assert ctx.state == Tally(count=3)


async def test_an_invalid_output_is_sent_back_with_the_error():
    model = Listener(['{"number": "x"}', '```json\n{"number": 7, "due": "2030-01-02"}\n```'])
    async with Agent("a", model=model, output=Invoice).stream("go") as run:
        kinds = [type(event) async for event in run]
    assert run.result.output == Invoice(number=7, due=date(2030, 1, 2))
    assert "number: Input should be a valid integer" in model.heard[1][-1].text
    assert kinds.count(TextReset) == 1


async def test_an_output_that_never_validates_fails_the_run():
    result = await says("a", "no idea", output=Invoice).run("go")
    assert (result.status, result.usage.model_calls) == ("failed", 3)
    with pytest.raises(OutputError):
        _ = result.output


async def test_an_output_need_not_be_an_object():
    assert (await says("a", '{"value": [1, 2]}', output=list[int]).run("go")).output == [1, 2]


async def test_fields_that_a_model_adds_beside_such_an_output_are_ignored():
    assert (await says("a", '{"value": [1, 2], "type": "array"}', output=list[int]).run("go")).output == [1, 2]
    whole = await says("a", '{"value": 1, "other": 2}', output=dict[str, int] | int).run("go")
    assert whole.output == {"value": 1, "other": 2}


async def test_a_typed_task_reaches_code_as_its_type():
    async def reply(messages, ctx) -> int:
        return ctx.task_as(Invoice).due.year

    assert (await CustomAgent("a", reply).run(Invoice(number=1, due=date(2030, 1, 2)))).output == 2030


async def test_a_stream_gives_numbered_events_and_marks_a_sub_agents_text():
    boss = Agent(
        "boss", model=calls_then_reports(ToolCall("aide", {"task": "x"})), tools=[says("aide", "psst").as_tool()]
    )
    async with boss.stream("go") as run:
        events = [event async for event in run]
    assert [event.seq for event in events] == list(range(1, len(events) + 1))
    assert {event.run_id for event in events} == {run.id}
    assert {(e.agent, e.for_user) for e in events if isinstance(e, TextDelta)} == {("aide", False), ("boss", True)}
    assert json.loads(json.dumps([event.to_dict() for event in events]))[-1]["type"] == "run_ended"
    assert set(run.result.usage.by_agent) == {"boss", "aide"}


async def test_leaving_a_stream_early_cancels_the_run_and_leaks_no_task():
    before, model = asyncio.all_tasks(), Gate()
    async with Agent("a", model=model).stream("go") as run:
        await model.entered.wait()
    assert run.result.status == "cancelled" and run.result.usage.estimated
    assert asyncio.all_tasks() == before


async def test_a_started_run_carries_on_when_its_waiter_is_cancelled():
    model = Gate()
    run = await Agent("a", model=model).start("go")
    waiter = asyncio.create_task(run.wait())
    await model.entered.wait()
    waiter.cancel()
    model.open.set()
    assert (await run.wait()).output == "done"


async def test_cancelling_lets_a_tool_that_is_not_idempotent_finish_and_closes_the_rest():
    started, finish = asyncio.Barrier(3), asyncio.Event()

    async def pay() -> str:
        await started.wait()
        await finish.wait()
        return "paid"

    @tool(idempotent=True)
    async def look() -> None:
        await started.wait()
        try:
            await asyncio.Event().wait()
        finally:
            finish.set()

    async with Runtime() as runtime:
        agent = Agent("a", model=calls_then_reports(ToolCall("pay"), ToolCall("look")), tools=[pay, look])
        caller = asyncio.create_task(agent.run("go", runtime=runtime, run_id="r"))
        await started.wait()
        caller.cancel()
        await asyncio.wait([caller])
        result = await (await Runs(runtime).get("r")).wait()
    assert caller.cancelled() and isinstance(result.error, RunCancelled)
    assert [(message.name, message.is_error) for message in result.messages[2:]] == [("pay", False), ("look", True)]


async def test_closing_the_runtime_answers_a_waiting_caller():
    before, model = asyncio.all_tasks(), Gate()
    async with Runtime(grace=0.01) as runtime:
        caller = asyncio.create_task(Agent("a", model=model).run("go", runtime=runtime))
        await model.entered.wait()
    assert (await caller).status == "cancelled"
    assert asyncio.all_tasks() == before


async def test_models_are_replaced_for_one_run():
    agent = Agent("a", model="openai:never-called")
    assert (await agent.run("go", models={"*": ScriptedModel(["all"])})).output == "all"
    assert (await agent.run("go", models={"a": ScriptedModel(["one"]), "*": ScriptedModel([])})).output == "one"
    with pytest.raises(DefinitionError, match='models names "b"'):
        await agent.run("go", models={"b": ScriptedModel([])})


async def test_a_missing_key_fails_before_any_model_is_called(monkeypatch):
    for variable in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(variable, raising=False)
    first = Listener(["never"])
    with pytest.raises(DefinitionError, match="OPENAI_API_KEY"):
        await Agent("a", model=first, tools=[Agent("b", model="openai:gpt-5").as_tool()]).run("go")
    assert not first.heard


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"run_id": ""}, "run_id"),
        ({"budget": 5}, "Budget"),
        ({"conversation": "c"}, "runtime"),
        ({"history": [1]}, "history"),
    ],
)
async def test_a_wrong_argument_of_run_is_named(options, message):
    with pytest.raises(DefinitionError, match=message):
        await says("a", "hi").run("go", **options)


async def test_history_kept_elsewhere_is_brought_in():
    model = Listener(["ok"])
    await Agent("a", model=model).run("now", history=[{"role": "user", "content": "then"}, Message("assistant", "yes")])
    assert [message.text for message in model.heard[0]] == ["then", "yes", "now"]


def chatter(rounds):
    left = iter(range(rounds, -1, -1))

    def respond(request):
        if request.messages[0].text.startswith("Summarise"):
            return "They added numbers."
        return Reply(calls=[ToolCall("add", {"a": 1, "b": 1})] * 2) if next(left) else "done"

    return Listener(respond)


@pytest.mark.parametrize("tokens", [1, 40, 60, 100, 150])
async def test_a_window_never_parts_a_call_from_its_result(tokens):
    model = chatter(8)
    result = await Agent("a", model=model, tools=[add], history=LastTokens(tokens)).run("the task")
    for messages in model.heard:
        assert_valid(messages)
        assert messages[0].text == "the task"
    assert len(model.heard[-1]) < len(result.messages) - 1


async def test_a_summary_is_paid_for_and_reused():
    model = chatter(12)
    result = await Agent("a", model=model, tools=[add], history=Summarize(300)).run("the task")
    summaries = [messages for messages in model.heard if messages[0].role == "system"]
    assert 1 <= len(summaries) <= 4 and result.usage.model_calls == 13 + len(summaries)
    assert "They added numbers." in model.heard[-1][0].text
    for messages in model.heard:
        assert_valid(messages)


async def test_events_are_logged_once_the_host_asks(caplog):
    with caplog.at_level(logging.DEBUG, "covey"):
        await says("a", "a secret").run("go")
    assert "model_finished" in caplog.text and "a secret" not in caplog.text


def test_a_failing_tool_prints_nothing():
    program = """
from covey import Agent
from covey.testing import ScriptedModel, ToolCall
def broken() -> None: raise ValueError
assert Agent("a", model=ScriptedModel([ToolCall("broken"), "ok"]), tools=[broken]).run_sync("go").output == "ok"
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    assert done.stdout + done.stderr == b""


async def test_a_task_has_at_most_ten_million_characters_unless_it_is_a_message():
    counter, longest = CustomAgent("a", lambda messages, ctx: str(len(messages[-1].text))), "x" * 10_000_000
    assert (await counter.run(longest)).output == "10000000"
    assert (await counter.run(Message("user", longest + "x"))).output == "10000001"
    for task in (longest + "x", [longest, "x"]):
        with pytest.raises(DefinitionError, match="10,000,000"):
            await counter.run(task)


@pytest.mark.parametrize(("what", "most"), [("name", 200), ("run_id", 500), ("conversation", 500), ("scope", 500)])
async def test_names_and_ids_have_a_longest_length(what, most):
    async def run(name="a", **options):
        async with Runtime() as runtime:
            return await CustomAgent(name, lambda messages, ctx: "hi").run("go", runtime=runtime, **options)

    assert (await run(**{what: "x" * most})).output == "hi"
    with pytest.raises(DefinitionError, match=str(most)):
        await run(**{what: "x" * (most + 1)})
