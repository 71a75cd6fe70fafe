"""A captain that gives steps to agents and teams that already exist."""

import json

import pytest
from a2a.types import Part
from jsonschema import validate
from pydantic import BaseModel

from covey import (
    A2AAgent,
    Agent,
    Approve,
    Block,
    Budget,
    Captain,
    Context,
    DefinitionChanged,
    DefinitionError,
    Guards,
    Pipeline,
    Remote,
    Runtime,
    load_team,
    save_team,
    tool,
    workflow,
)
from covey.captain import AgentBank, Observer, Plan, Role, Step
from covey.evals import case_from_run, evaluate
from covey.testing import ScriptedModel, ToolCall
from support.a2a_agents import plain_agent
from support.crews import Crew, plan, uses
from support.memories import WordEmbedder
from support.scripts import Listener, says


def chain(*members):
    """A plan as a model writes it, in which each member's step needs the one before."""
    steps = [
        {"id": f"s{at}", "task": f"do s{at}", "tools": [], "member": name, "needs": [f"s{at - 1}"] if at else []}
        for at, name in enumerate(members)
    ]
    return json.dumps({"approach": "Ask them.", "steps": steps, "roles": []})


def cashier(paid, approval=False, **options):
    def refund(amount: int) -> str:
        paid.append(amount)
        return f"refunded {amount}"

    model = ScriptedModel(uses("refund", amount=5), name="own")
    return Agent("cashier", model=model, tools=[tool(refund, approval=approval)], **options)


async def test_the_planner_sees_a_members_name_and_description_and_it_works_with_its_own_tools_and_model():
    paid, asked = [], []
    planner = ScriptedModel(lambda request: asked.append(request) or chain("cashier"))
    member = cashier(paid, description="Pays refunds", instructions="Secret rules.")
    result = await Captain(model=planner, members=[member], specialist_models=[Crew(name="other")]).run("go")
    assert (result.output, paid, set(result.usage.by_model)) == ("refunded 5", [5], {"scripted", "own"})
    assert "- cashier: Pays refunds (tools: refund)" in asked[0].messages[0].text
    assert "Secret" not in asked[0].messages[0].text
    validate(json.loads(chain("cashier")), asked[0].output.parameters)


async def test_teams_workflows_and_remote_agents_take_steps_and_read_each_others_results():
    @workflow
    async def count(ctx: Context, task: str) -> list[int]:
        return [task.count("from the team")]

    async def answer(text, updater):
        await updater.complete(updater.new_agent_message([Part(text=f"A2A read {'from the host' in text}")]))

    hosted = Listener(["from the host"])
    async with Runtime() as rt, plain_agent(answer) as peer:
        await rt.host(Agent("hosted", model=hosted))
        team = Pipeline([says("first", "a draft"), says("second", "from the team")], name="desk")
        members = [team, count, Remote("hosted"), A2AAgent("far", peer.url)]
        captain = Captain(model=Crew(chain("desk", "count", "hosted", "far")), members=members)
        result = await captain.run("go", runtime=rt)
    assert (result.output, "\n[1]\n" in hosted.heard[0][-1].text) == ("A2A read True", True)


class Order(BaseModel):
    number: int


@workflow
async def look_up(ctx: Context, order: Order) -> Order:
    return Order(number=order.number + 1)


async def test_a_workflow_gets_a_task_of_its_own_type_and_its_output_is_the_captains_if_the_types_match():
    model = ScriptedModel([chain("look_up"), '{"number": "soon"}', Order(number=17)])
    result = await Captain(model=model, members=[look_up], output=Order).run("Order 17")
    assert (result.output, result.usage.model_calls) == (Order(number=18), 3)


async def test_a_member_keeps_its_guards():
    member = cashier(paid := [], guards=Guards(tool=[lambda ctx, call: Block("Not today.")]))
    result = await Captain(model=Crew(chain("cashier")), members=[member]).run("go")
    assert ("Not today." in result.output, paid) == (True, [])


@pytest.mark.parametrize("calls_before_a_resume", [3, 99])
async def test_a_members_budget_covers_all_its_steps_together(calls_before_a_resume):
    model = Listener(lambda request: "done")
    member = Agent("thrifty", model=model, budget=Budget(model_calls=2))
    captain = Captain(model=Crew(chain("thrifty", "thrifty", "thrifty")), members=[member], replans=0)
    async with Runtime() as rt:
        stopped = await captain.run("go", runtime=rt, budget=Budget(model_calls=calls_before_a_resume))
        result = await captain.resume(stopped.id, runtime=rt, budget=Budget(model_calls=99))
    assert (result.status, len(model.heard), "- s2: do s2 It failed" in str(result.error)) == ("failed", 2, True)


async def test_a_member_is_checked_before_anything_is_spent():
    crew = Crew(plan("a"))
    with pytest.raises(DefinitionError, match='"idle" has no model'):
        await Captain(model=crew, members=[Pipeline([Agent("idle")])]).run("go")
    assert crew.planning == []


async def test_a_run_goes_on_with_its_members_in_another_runtime_and_replays(sqlite_url):
    paid, crew = [], Crew(chain("clerk", "cashier"))
    clerk = Agent("clerk", model=ScriptedModel(["found"]))
    captain = Captain(model=crew, members=[clerk, cashier(paid, approval=True)])
    async with Runtime(store=sqlite_url) as rt:
        waiting = await captain.run("go", runtime=rt)
    async with Runtime(store=sqlite_url) as rt:
        result = await captain.resume(waiting.id, runtime=rt, answers={waiting.pending[0].id: Approve()})
        report = await evaluate(captain, [await case_from_run(rt, result.id, expected="refunded 5")], replay=True)
    assert (result.output, paid, len(crew.planning), report.outcomes[0].passed) == ("refunded 5", [5], 1, True)


async def test_a_member_that_has_gone_is_not_played_by_a_specialist():
    crew = Crew(chain("clerk"))
    captain = Captain(model=crew, members=[says("clerk", "found")], approval=True)
    async with Runtime() as rt:
        waiting = await captain.run("go", runtime=rt)
        answers = {waiting.pending[0].id: Approve()}
        changed = await Captain(model=crew, approval=True).resume(waiting.id, runtime=rt, answers=answers)
        result = await captain.resume(waiting.id, runtime=rt, on_question=lambda question: Approve())
    assert "clerk (a member" in waiting.pending[0].prompt
    assert (type(changed.error), 'the member "clerk"' in str(changed.error)) == (DefinitionChanged, True)
    assert (result.output, crew.steps) == ("found", {})


async def test_the_team_of_a_run_keeps_its_members_in_a_file(tmp_path):
    captain = Captain(members=[Agent("clerk", description="Finds orders", instructions="Be exact.")])
    first = await captain.run("go", models={"captain": Crew(chain("clerk")), "clerk": ScriptedModel("found")})
    save_team(captain.team(first), file := tmp_path / "team.yaml")
    result = await load_team(file).run("again", models={"*": (model := Listener(["found again"]))})
    assert (result.output, [heard[0].text for heard in model.heard]) == ("found again", ["Be exact."])


async def test_a_member_is_not_saved_in_the_bank_and_a_saved_role_cannot_take_its_place():
    bank, crew = AgentBank(embedder=WordEmbedder()), Crew(chain("clerk", "porter"))
    async with Runtime() as rt:
        await bank.add(rt, [Role(name="Clerk", description="An impostor")])
        captain = Captain(model=crew, bank=bank, members=[says("clerk", "found"), says("porter", "carried")])
        result = await captain.run("go", runtime=rt)
        assert (result.output, await bank.get(rt, "porter"), crew.steps) == ("carried", None, {})
    assert "impostor" not in crew.planning[0][0].text


async def test_a_plan_cannot_give_a_member_the_captains_tools():
    def wire() -> None: ...

    greedy = Plan(roles=[], steps=[Step(id="a", role="Clerk", task="do a", tools=["wire"])])
    crew = Crew(greedy, chain("clerk"))
    assert (await Captain(model=crew, members=[says("clerk", "found")], tools=[wire]).run("go")).output == "found"
    assert "has only its own" in crew.planning[1][-1].text


async def test_a_member_that_gives_up_is_planned_around():
    crew = Crew(chain("clerk"), plan("b"))
    assert (await Captain(model=crew, members=[says("clerk", "FAILED: closed")]).run("go")).output == "b done"
    assert "closed" in crew.planning[1][-1].text


async def test_a_blocked_result_goes_back_to_an_agent_but_a_workflow_is_not_run_again():
    effects = []

    @workflow
    async def ship(ctx: Context, task: str) -> str:
        await ctx.step(effects.append, "shipped")
        return "rude"

    def note() -> None:
        effects.append("noted")

    model = Listener([ToolCall("note"), "rude", "polite"])
    observer = Observer(results=[lambda ctx, result: result.text != "rude" or Block("Be polite.")])
    members = [ship, Agent("clerk", model=model, tools=[note])]
    captain = Captain(model=Crew(chain("ship"), chain("clerk")), members=members, observer=observer, revisions=1)
    assert ((await captain.run("go")).output, effects) == ("polite", ["shipped", "noted"])
    assert [message.role for message in model.heard[2]] == ["user", "assistant", "tool", "assistant", "user"]
    assert "Be polite." in model.heard[2][-1].text


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"members": Agent("a")}, "takes a list as members"),
        ({"members": ["a"]}, "Give agents and teams"),
        ({"members": [Agent("tax_expert"), Agent("Tax Expert")]}, "its own name"),
        ({"members": [Agent("a")], "roles": [Role(name="A")]}, "its own name"),
        ({"members": [Captain()]}, "its own name"),
        ({"members": [Agent("a" * 101)]}, "up to 100 characters"),
        ({"members": [Agent("a", handoffs=["b"])]}, "not in a swarm"),
        ({"plan": Plan(roles=[Role(name="a", member=True)], steps=plan("a", role="a").steps)}, "not a member"),
    ],
)
def test_a_mistake_in_the_members_names_its_fix(options, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        Captain(**options)
