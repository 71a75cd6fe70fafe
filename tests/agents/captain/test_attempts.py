"""Steps that are tried again: on a stronger model, or by the specialist whose result was blocked."""

import shutil

import pytest
from pydantic import BaseModel

from covey import (
    Approve,
    Block,
    Budget,
    Captain,
    DefinitionChanged,
    DefinitionError,
    ModelError,
    OutputError,
    Runtime,
    tool,
)
from covey.captain import AgentBank, Label, Observer, Plan, Role, Step
from covey.evals import case_from_run, evaluate
from covey.server import Inspector
from covey.testing import ScriptedModel, ToolCall
from support import released_captain
from support.crews import Crew, plan, uses
from support.memories import WordEmbedder
from support.scripts import Listener, assert_valid, says
from support.serving import served

POLITE = Observer(results=[lambda ctx, result: "rude" not in result.text or Block("Be polite.")])
PAY = ToolCall("refund", {"amount": 5})


@pytest.fixture
def refund():
    def refund(amount: int) -> str:
        refund.paid.append(amount)
        return f"refunded {amount}"

    refund.paid = []
    return refund


def on(model, steps="a"):
    return Plan(roles=[Role(name="Worker", reason="Work.", model=model)], steps=plan(*steps).steps)


async def test_a_step_that_the_cheapest_model_can_do_uses_no_other():
    cheap, strong = Crew(name="cheap"), Crew(name="strong")
    result = await Captain(model=Crew(plan("a")), specialist_models=[cheap, strong]).run("go")
    assert (result.output, set(result.usage.by_model)) == ("a done", {"scripted", "cheap"})


@pytest.mark.parametrize("ending", ["FAILED: too hard", "", ModelError("Down."), "rude", ToolCall("loop")])
async def test_any_failure_moves_a_step_to_a_stronger_model_which_cannot_repeat_its_calls(ending, refund):
    cheap = ScriptedModel(lambda request: ending if request.messages.called else PAY, name="cheap")
    strong, crew = Listener(uses("refund", amount=5), name="strong"), Crew(plan("a", tools=["refund"]))
    options = {"tools": [refund], "observer": POLITE, "step_budget": Budget(model_calls=3)}
    captain = Captain(model=crew, specialist_models=[cheap, strong], **options)
    async with Runtime() as rt:
        result = await captain.run("go", runtime=rt)
        report = await evaluate(captain, [await case_from_run(rt, result.id, expected=result.output)], replay=True)
    assert result.output == "[This call had been made already, and was not made again.]\nrefunded 5"
    assert (refund.paid, len(crew.planning), report.outcomes[0].passed) == ([5], 1, True)
    assert any("refunded 5" in message.text for message in strong.heard[0])
    assert_valid(strong.heard[-1])
    assert [role.model for role in captain.team(result).plan.roles] == ["strong"]


async def test_a_stronger_model_is_not_shown_an_answer_that_was_made_up_in_place_of_a_call(refund):
    cheap = ScriptedModel(["I paid it, rudely."], name="cheap")
    strong, tools = Listener(uses("refund", amount=5), name="strong"), [tool(refund, idempotent=True)]
    step = Step(id="a", role="Worker", task="Pay.", tools=["refund"])
    given = Plan(roles=[Role(name="Worker", tools=["refund"])], steps=[step])
    await Captain(model=Crew(), plan=given, specialist_models=[cheap, strong], tools=tools, observer=POLITE).run("go")
    heard = "\n".join(message.text for message in strong.heard[0])
    assert "rudely" not in heard and "repeat" not in heard and heard.endswith("Be polite.\nCall the refund tool now.")
    assert refund.paid == [5]


async def test_when_the_strongest_model_fails_too_the_rest_is_planned_again():
    cheap, strong = Crew(name="cheap", a="FAILED"), Crew(name="strong", a="FAILED")
    result = await Captain(model=Crew(plan("a"), plan("b")), specialist_models=[cheap, strong]).run("go")
    assert (result.output, len(cheap.steps["a"]), len(strong.steps["a"]), "b" in cheap.steps) == ("b done", 1, 2, True)


async def test_a_stronger_model_is_within_the_budget_and_a_resumed_run_goes_on_with_the_same_one():
    cheap, middle, strong = Crew(name="cheap", a="FAILED"), Crew(name="middle"), Crew(name="strong")
    planner = Crew(plan("a"))

    def captain(*models):
        return Captain(model=planner, specialist_models=models)

    async with Runtime() as rt:
        stopped = await captain(cheap, strong).run("go", runtime=rt, budget=Budget(model_calls=2))
        assert (stopped.status, strong.steps) == ("exhausted", {})
        changed = await captain(cheap, middle).resume(stopped.id, runtime=rt, budget=Budget(model_calls=3))
        result = await captain(cheap, middle, strong).resume(stopped.id, runtime=rt)
    assert (type(changed.error), 'the model "strong"' in str(changed.error)) == (DefinitionChanged, True)
    assert (result.output, len(cheap.steps["a"]), middle.steps) == ("a done", 1, {})


@pytest.mark.parametrize("source", ["planner", "observer", "person"])
async def test_nobody_can_put_a_model_in_a_plan_that_is_not_in_the_list(source):
    cheap, strong, faults = Crew(name="cheap"), Crew(name="strong"), []
    plans = iter([on("openai:dear"), on("strong")])
    crew = Crew(*plans) if source == "planner" else Crew(plan("a"))
    observer = Observer(plan=[lambda ctx, _: next(plans)]) if source == "observer" else None
    captain = Captain(model=crew, specialist_models=[cheap, strong], observer=observer, approval=source == "person")
    result = await captain.run("go", on_question=lambda q: faults.append(q.prompt) or Approve(next(plans).model_dump()))
    assert 'may not have the model "openai:dear"' in (faults or [crew.planning[-1][-1].text])[-1]
    assert set(result.usage.by_model) == {"scripted", "strong"}


async def test_a_plan_cannot_change_the_model_of_a_pinned_role():
    models, pinned = [Crew(name="cheap"), Crew(name="strong")], Role(name="Worker", model="strong")
    result = await Captain(model=Crew(on("cheap")), specialist_models=models, roles=[pinned]).run("go")
    assert set(result.usage.by_model) == {"scripted", "strong"}


async def test_a_role_is_saved_without_its_model_since_other_captains_allow_others():
    bank = AgentBank(embedder=WordEmbedder())
    async with Runtime() as rt:
        await Captain(model=Crew(plan("a")), specialist_models=[Crew(name="cheap")], bank=bank).run("go", runtime=rt)
        assert (await bank.get(rt, "Worker")).model == ""


async def test_a_blocked_result_goes_back_with_the_reason_and_its_calls_are_not_made_again(refund):
    replies = iter([PAY, "rude", PAY, ToolCall("refund", {"amount": 6}), "polite"])
    crew = Crew(plan("a", tools=["refund"]), a=lambda request: next(replies))
    observer = Observer(results=POLITE.results, calls=[lambda ctx, call: Label(f"Paid {call.arguments['amount']}.")])
    captain = Captain(model=crew, tools=[refund], observer=observer, revisions=1)
    async with Runtime() as rt:
        stopped = await captain.run("go", runtime=rt, budget=Budget(model_calls=4))
        result = await captain.resume(stopped.id, runtime=rt, budget=Budget(model_calls=9))
    assert result.output == "polite\n[Warning: Paid 5.]\n[Warning: Paid 6.]"
    assert (stopped.status, refund.paid, len(crew.planning)) == ("exhausted", [5, 6], 1)
    assert "Be polite." in crew.steps["a"][2].messages[-1].text


async def test_a_result_that_is_still_blocked_after_its_revisions_is_planned_again():
    crew = Crew(plan("a"), plan("b"), a="rude")
    result = await Captain(model=crew, observer=POLITE, revisions=2).run("go")
    assert (result.output, len(crew.steps["a"])) == ("b done", 3)


async def test_the_inspector_shows_who_has_each_step_and_each_move_to_a_stronger_model():
    mixed = Plan(roles=plan().roles, steps=[*plan("a").steps, *plan("b: a", role="clerk").steps])
    models = [Crew(name="cheap", a="FAILED: hard"), Crew(name="strong")]
    async with Runtime() as rt, served(Inspector(rt)) as client:
        captain = Captain(model=Crew(mixed), members=[says("clerk", "filed")], specialist_models=models)
        result = await captain.run("go", runtime=rt)
        steps = (await client.get("/api/run", params={"id": result.id, "scope": ""})).json()["steps"]
    (roles,) = [step["data"]["roles"] for step in steps if step["kind"] == "plan"]
    assert [(role.get("model"), role.get("member")) for role in roles] == [("cheap", None), (None, True)]
    shown = [(step["title"], step["text"]) for step in steps if step["kind"] == "verdict"]
    assert shown == [("Step a is tried again on strong", "It failed: FAILED: hard")]


class Total(BaseModel):
    euros: int


async def test_a_typed_output_is_written_from_every_result_and_survives_the_store(sqlite_url):
    model = Listener([plan("a", "b: a"), "forty", "two", '{"euros": "lots"}', Total(euros=42)])
    captain = Captain(model=model, output=Total, observer=Observer(results=[lambda ctx, result: Label("Unsure.")]))
    async with Runtime(store=sqlite_url) as rt:
        result = await captain.run("go", runtime=rt)
    async with Runtime(store=sqlite_url) as rt:
        assert (await captain.resume(result.id, runtime=rt)).output == result.output == Total(euros=42)
    assert ("euros" in model.heard[0][0].text, "forty" in model.heard[3][-1].text) == (True, True)
    assert result.messages[-1].text == '{"euros":42}\n[Warning: Unsure.]'


@pytest.mark.parametrize("reply", ["no idea", ModelError("Down.")])
async def test_an_output_that_a_cheap_model_cannot_write_goes_to_a_stronger_one_for_good(reply):
    cheap = Listener(["forty-two", reply], name="cheap")
    strong = ScriptedModel(["no", "no", "no", "[42]"], name="strong")
    captain = Captain(model=Crew(plan("a")), specialist_models=[cheap, strong], output=list[int])
    async with Runtime() as rt:
        failed = await captain.run("go", runtime=rt)
        result = await captain.resume(failed.id, runtime=rt)
    assert (type(failed.error), "a: forty-two" in failed.messages[-1].text) == (OutputError, True)
    assert (result.output, len(cheap.heard)) == ([42], 2)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"specialist_models": "openai:a"}, "takes a list as specialist_models"),
        ({"specialist_models": [None]}, "Give a Model"),
        ({"specialist_models": ["openai:a", "openai:a"]}, "List each once"),
        ({"specialist_models": ["openai:a"], "specialist_model": "openai:b"}, "only one"),
        ({"specialist_models": ["openai:a"], "roles": [Role(name="A", model="openai:b")]}, "may name: openai:a"),
        ({"plan": on("openai:a")}, "may name: none"),
        ({"revisions": -1}, "from 0 up"),
        ({"output": Crew}, "type that pydantic can read"),
    ],
)
def test_a_mistake_in_the_models_or_the_output_names_its_fix(options, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        Captain(**options)


@pytest.mark.parametrize("with_new_options", [False, True])
async def test_a_run_that_the_release_stored_goes_on_where_it_was(with_new_options, tmp_path):
    new = {"revisions": 1, "members": [says("clerk", "no")], "specialist_models": [Crew(name="a"), Crew(name="b")]}
    captain = released_captain.captain(calls := [], **(new if with_new_options else {}))
    shutil.copyfile(released_captain.SAMPLE, tmp_path / "runs.db")
    async with Runtime(store=f"sqlite:///{tmp_path}/runs.db") as rt:
        (question,) = (await captain.resume("waiting", runtime=rt)).pending
        result = await captain.resume("waiting", runtime=rt, answers={question.id: Approve()})
    assert (result.output, calls) == ("Sent.", ["send()", "mail"])


async def test_without_revisions_a_program_written_for_the_release_makes_the_calls_that_it_made_then():
    result = await released_captain.captain(calls := [], revisions=0).run("go")
    assert sorted(calls) == ["lost", "lost", "mail", "paid", "paid", "pay()", "plan", "plan", "rude"]
    assert result.status == "waiting"


async def test_without_the_options_a_planner_hears_nothing_of_members_or_models():
    asked = []
    planner = ScriptedModel(lambda request: asked.append(request) or plan("b"))
    await Captain(model=planner, specialist_model=Crew(a="FAILED"), plan=plan("a")).run("go")
    sent = f"{[message.text for message in asked[0].messages]} {asked[0].output}".lower()
    assert ("do a" in sent, "member" in sent, "model" in sent) == (True, False, False)
