"""Sub-agents work beside their agent, within its run, and go on where they were when that resumes."""

import asyncio

import pytest

from covey import (
    Agent,
    Approve,
    BackgroundAgents,
    Block,
    Budget,
    Context,
    DefinitionChanged,
    DefinitionError,
    Guards,
    ModelError,
    Remote,
    Runs,
    Runtime,
    ToolCall,
    tool,
    workflow,
)
from covey.testing import ScriptedModel
from support.clusters import nats_server, nodes  # noqa: F401
from support.long_work import approved, call, confirm, playing, results
from support.scripts import Gate, Listener, events_of, says


def start(agent, task="look"):
    return call("start_task", agent=agent, task=task)


def collect(*numbers, **options):
    return call("collect_tasks", numbers=list(numbers), **options)


def lead(members, *steps, tools=(), **options):
    return Agent("lead", model=playing(*steps), tools=[BackgroundAgents(members, **options), *tools])


def meeting(*events):
    """A tool that waits for the first event, and then sets the others."""

    async def meet() -> str:
        await events[0].wait()
        for event in events[1:]:
            event.set()
        return "met"

    return tool(meet, idempotent=True)


async def test_the_agent_goes_on_while_tasks_work_and_their_cost_is_the_runs():
    gate = Gate(lambda request: f"found {request.messages[-1].text}")
    steps = [start("slow", "tea"), start("quick")], collect(2), call("check_tasks"), call("meet"), collect(1, 2)
    members = [Agent("slow", model=gate), says("quick", "at once")]
    result = await lead(members, *steps, tools=[meeting(gate.entered, gate.open)]).run("go")
    assert results(result)[3] == "Task 1 (slow): running.\nTask 2 (quick): completed."
    assert results(result)[5] == "Task 1 (slow): completed.\nfound tea\n\nTask 2 (quick): completed.\nat once"
    assert {name: usage.model_calls for name, usage in result.usage.by_agent.items()} == {
        "lead": 6,
        "slow": 1,
        "quick": 1,
    }


@pytest.mark.parametrize("where", ["here", "task", "lead"])
async def test_a_task_hears_its_agents_message_and_not_a_persons(where, nodes):  # noqa: F811
    owner, worker = await nodes.add(), await nodes.add()
    begun, sent = asyncio.Event(), asyncio.Event()

    async def dig(ctx: Context) -> str:
        await (await Runs(owner).get(ctx.run_id)).say("Hello from a person.")
        begun.set()
        await sent.wait()
        return "dug"

    model = Listener(lambda request: "ok" if len(request.messages) > 1 else ToolCall("dig"))
    script = iter(
        [start("digger"), call("meet"), call("message_task", number=1, text="Deeper."), call("go_on"), collect(1)]
    )
    await worker.host(digger := Agent("digger", model=model, tools=[dig]))
    tools = [BackgroundAgents([Remote("digger") if where == "task" else digger]), meeting(begun)]
    boss = Agent(
        "lead",
        model=ScriptedModel(lambda _: next(script, "done")),
        tools=[*tools, tool(meeting(begun, sent), name="go_on")],
    )
    await worker.host(boss)
    result = await (Remote("lead") if where == "lead" else boss).run("go", runtime=owner)
    assert [each.text for each in model.heard[-1] if each.role == "user"] == ["look", "Deeper."]
    assert [each.text for each in result.messages if each.role == "user"] == ["go", "Hello from a person."]


async def test_a_message_that_came_too_late_is_reported():
    gate, tell = Gate("first thoughts"), call("message_task", number=1, text="Wait.")
    tools = [meeting(gate.entered), tool(meeting(gate.entered, gate.open), name="go_on")]
    steps = start("slow"), call("meet"), tell, call("go_on"), collect(1), tell
    *_, collected, refused = results(await lead([Agent("slow", model=gate)], *steps, tools=tools).run("go"))
    assert "before it had read the last message" in collected and "It has ended" in refused


async def test_a_task_that_needs_a_person_makes_the_run_wait_and_nothing_is_done_twice(shared_store_url):
    careful = Agent("careful", model=playing(call("confirm")), tools=[confirm])
    quick = Agent("quick", model=Listener(lambda request: "at once"))
    agent = lead([careful, quick], [start("careful"), start("quick")], collect(1, 2))
    async with Runtime(store=shared_store_url) as runtime:
        waiting = await agent.run("go", runtime=runtime)
    assert [(each.agent, each.tool) for each in waiting.pending] == [("careful", "confirm")]
    async with Runtime(store=shared_store_url) as runtime:
        result = await approved(agent, runtime, waiting)
    assert results(result)[-1] == "Task 1 (careful): completed.\ndone\n\nTask 2 (quick): completed.\nat once"
    assert [len(each.model.heard) for each in (careful, quick, agent)] == [2, 1, 3]


async def test_the_questions_of_the_agent_and_of_its_tasks_are_pending_together():
    careful = Agent("careful", model=playing(call("confirm")), tools=[confirm])
    agent = lead([careful], start("careful"), call("confirm"), collect(1), tools=[confirm])
    async with Runtime() as runtime:
        waiting = await agent.run("go", runtime=runtime)
        assert sorted(each.agent for each in waiting.pending) == ["careful", "lead"]
        assert (await approved(agent, runtime, waiting)).output == "done"


async def test_tasks_go_on_after_their_runtime_has_closed(sqlite_url):
    gate = Gate("found")
    agent = lead([Agent("slow", model=gate)], start("slow"), collect(1))
    async with Runtime(store=sqlite_url, grace=0) as runtime:
        await agent.start("go", runtime=runtime, run_id="r")
        await gate.entered.wait()
    gate.open.set()
    async with Runtime(store=sqlite_url) as runtime:
        assert results(await agent.resume("r", runtime=runtime))[-1].endswith("found")


async def test_tasks_cannot_pass_the_runs_budget_and_go_on_when_it_is_raised():
    worker = Agent("worker", model=playing(*[call("step")] * 5), tools=[tool(lambda: "ok", name="step")])
    agent = lead([worker], [start("worker")] * 3, collect(1, 2, 3))
    async with Runtime() as runtime:
        stopped = await agent.run("go", runtime=runtime, budget=Budget(model_calls=10))
        assert stopped.status == "exhausted" and len(worker.model.heard) + len(agent.model.heard) == 10
        result = await agent.resume(stopped.id, runtime=runtime, budget=Budget(model_calls=21))
    assert results(result)[-1].count("completed") == 3 and len(worker.model.heard) == 18


async def test_a_task_that_fails_or_spends_its_own_budget_is_reported_to_the_model():
    broken = Agent("broken", model=ScriptedModel(lambda request: ModelError("Down.")))
    endless = Agent("endless", model=ScriptedModel(lambda request: ToolCall("none")))
    steps = [start("broken"), start("endless")], collect(1, 2)
    told = results(await lead([broken, endless], *steps, budget=Budget(model_calls=2)).run("go"))[-1]
    assert "(broken): failed.\nModelError: Down." in told and "(endless): failed.\nBudgetExceeded" in told


async def test_tasks_end_when_cancelled_or_left_and_a_replay_does_not_start_them_again():
    gate = Gate()
    steps = [start("slow")] * 2, call("meet"), collect(1, seconds=0), call("cancel_task", number=1)
    agent = lead([Agent("slow", model=gate)], *steps, tools=[meeting(gate.entered)])

    @workflow
    async def job(ctx: Context, task: str) -> None:
        await ctx.run(agent, task)
        await ctx.step(confirm)

    async with Runtime() as runtime:
        waiting = await job.run("go", runtime=runtime)
        calls = gate.calls
        assert (await approved(job, runtime, waiting)).status == "completed" and gate.calls == calls
    told = [each.text for each in agent.model.heard[-1] if each.role == "tool"]
    assert told[-2:] == ["Task 1 (slow): running.", "Task 1 (slow): cancelled."]


@pytest.mark.parametrize(
    ("step", "cause"),
    [(start("slwo"), 'Did you mean "slow"'), (collect(7), "no task 7"), (start("slow"), "1 tasks are open")],
)
async def test_a_models_mistake_is_explained_to_it(step, cause):
    assert cause in results(await lead([Agent("slow", model=Gate())], start("slow"), step, limit=1).run("go"))[-1]


async def test_members_are_checked_before_the_run_and_can_have_their_models_replaced():
    agent = lead([says("quick", "own")], start("quick"), collect(1))
    assert results(await agent.run("go", models={"quick": ScriptedModel(["other"])}))[-1].endswith("other")
    with pytest.raises(DefinitionError, match="price"):
        await agent.run("go", budget=Budget(usd=1))
    assert len(agent.model.heard) == 3


async def step() -> str:
    await asyncio.sleep(0)
    return "ok"


@pytest.mark.parametrize("why", ["approval", "pause"])
async def test_when_its_agent_has_to_wait_a_task_stops_at_its_next_call_and_loses_nothing(why):
    async def pause(ctx: Context) -> None:
        await (await Runs(ctx.runtime).get(ctx.run_id)).pause()

    worker = Agent("worker", model=playing(*[call("step")] * 300), tools=[step])
    agent = lead(
        [worker], start("worker"), call("confirm" if why == "approval" else why), collect(1), tools=[confirm, pause]
    )
    async with Runtime() as runtime:
        waiting = await agent.run("go", runtime=runtime)
        [question] = waiting.pending
        assert len(worker.model.heard) < 100 and not waiting._waits
        answer = Approve() if why == "approval" else ""
        result = await agent.resume(waiting.id, runtime=runtime, answers={question.id: answer})
    assert "completed" in results(result)[-1] and len(worker.model.heard) == 301


async def test_a_guard_can_send_an_agent_back_to_collect_its_task():
    def has_collected(ctx: Context, answer: str):
        return None if "found" in answer else Block("Collect it.", retry=True)

    gate = Gate("found")
    script = [start("slow"), "Too early.", call("meet"), collect(1), None]
    model = ScriptedModel(lambda request: script.pop(0) or request.messages[-1].text)
    tools = [BackgroundAgents([Agent("slow", model=gate)]), meeting(gate.entered, gate.open)]
    result = await Agent("lead", model=model, tools=tools, guards=Guards(output=[has_collected])).run("go")
    assert (result.output, gate.calls) == ("Task 1 (slow): completed.\nfound", 1)


async def test_an_answer_is_refused_if_a_workflow_in_the_background_has_changed():
    def team(is_changed):
        @workflow
        async def job(ctx: Context, task: str) -> str:
            await ctx.step(str.upper if is_changed else str.lower, task)
            return await ctx.step(confirm)

        return lead([job], start("job"), collect(1))

    async with Runtime() as runtime:
        waiting = await team(False).run("go", runtime=runtime)
        with pytest.raises(DefinitionChanged):
            await approved(team(True), runtime, waiting)
        assert (await team(False).resume(waiting.id, runtime=runtime)).pending == waiting.pending


async def test_a_fork_at_any_event_has_the_task_once():
    agent = lead([says("quick", "at once")], start("quick"), collect(1), call("check_tasks"))
    async with Runtime() as runtime:
        whole = await agent.run("go", runtime=runtime)
        for event in (await events_of(runtime, whole.id))[1:]:
            fork = await Runs(runtime).fork(whole.id, at=event.seq)
            assert results(await agent.resume(fork.id, runtime=runtime)) == results(whole)
