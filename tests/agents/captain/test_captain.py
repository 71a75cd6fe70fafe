import asyncio
import re

import pytest

from covey import (
    Agent,
    Approve,
    Block,
    Blocked,
    Budget,
    Captain,
    Debate,
    DefinitionChanged,
    DefinitionError,
    Guards,
    ModelError,
    OutputError,
    Reject,
    Runtime,
    Toolset,
    tool,
)
from covey.agents.core._events import Noted
from covey.captain import AgentBank, Label, Observer, Plan, Role, Step, WrittenTool
from covey.code import Bubblewrap
from covey.evals import case_from_run, evaluate
from covey.memory import EmbedderChanged
from covey.testing import ScriptedModel, ToolCall
from support.crews import Crew, plan, uses
from support.downloads import needs_embedder
from support.memories import REAL_EMBEDDER, WordEmbedder
from support.sandboxes import require
from support.scripts import events_of


async def verdicts(rt, result):
    notes = await events_of(rt, result.id, Noted)
    return [(note.value["step"], note.value["verdict"]) for note in notes if note.topic == "observer"]


@pytest.fixture
def refund():
    async def refund(amount: int) -> str:
        made.paid.append(amount)
        return f"refunded {amount}"

    made = refund
    made.paid = []
    return made


async def test_a_task_for_one_agent_takes_two_calls():
    result = await Captain(model=Crew(plan("a"))).run("go")
    assert (result.output, result.usage.model_calls) == ("a done", 2)


async def test_five_steps_take_seven_calls_and_each_sees_only_what_it_needs():
    crew = Crew(plan("a", "b", "c: a", "d: b c", "e: a"))
    result = await Captain(model=crew, observer=Observer(results=[lambda ctx, result: None])).run("the request")
    assert (result.output, result.usage.model_calls) == ("joined", 7)
    seen = crew.steps["d"][0].messages[1].text
    assert re.findall(r"\w done", seen) == ["b done", "c done"]
    assert "the request" in seen


async def test_a_step_waits_only_for_what_it_needs():
    third_started = asyncio.Event()

    async def slow(request):
        await third_started.wait()
        return "slow done"

    crew = Crew(plan("slow", "a", "b: a", "c: b", "end: slow c"), slow=slow, c=lambda _: third_started.set() or "ok")
    assert (await Captain(model=crew).run("go", budget=Budget(seconds=20))).output == "end done"


async def test_every_stage_is_named_in_the_paths_of_its_events():
    async with Runtime() as rt:
        result = await Captain(model=Crew(plan("a", "b")), observer=Observer()).run("go", runtime=rt)
        paths = [event.path.split("/") for event in await events_of(rt, result.id) if "/" in event.path]
    stages = "task_intake plan_generation role_generation observer_review specialist_step final_response"
    assert list(dict.fromkeys(path[1] for path in paths)) == stages.split()
    assert {path[2] for path in paths if path[1] == "specialist_step"} == {"a", "b"}


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (plan("a: b", "b: a"), "cycle"),
        (plan("a: a"), "cycle"),
        (plan("a", "a"), 'Two steps are called "a"'),
        (plan("a: z"), '"z", which is not a step'),
        (plan("a/b"), "letters, digits"),
        (plan(), "0 new steps"),
        (plan(*"abcdefghijklm"), "from 1 to 12"),
        (plan("a", tools=["refnud"]), 'does not exist. Did you mean "refund"'),
        (plan("a", new_tools=[WrittenTool(name="f", description="", code="def f(): ...")]), "may not be written"),
        (Plan(roles=[Role(name="W")], steps=[Step(id="a", role="W", task="do a")]), "has no reason"),
        (Plan(roles=[], steps=[Step(id="a", role="W", task="do a")]), "not a role"),
        (plan("a", role="*"), "job title"),
        ("Sure! Here is my plan.", "not accepted"),
    ],
)
async def test_a_bad_plan_goes_back_with_its_fault_before_anything_runs(bad, complaint, refund):
    crew = Crew(bad, plan("good"))
    assert (await Captain(model=crew, tools=[refund]).run("go")).output == "good done"
    assert complaint in crew.planning[1][-1].text
    assert list(crew.steps) == ["good"]


async def test_a_model_that_cannot_plan_fails_the_run():
    result = await Captain(model=Crew("no")).run("go")
    assert (type(result.error), result.usage.model_calls) == (OutputError, 3)


async def test_a_plan_too_big_for_the_budget_is_made_smaller():
    crew = Crew(plan(*"abcde"), plan("small"))
    assert (await Captain(model=crew).run("go", budget=Budget(model_calls=4))).output == "small done"
    assert "will have 2 left" in crew.planning[1][-1].text


async def test_a_step_is_retried_without_repeating_its_tool_calls(refund):
    replies = iter([ToolCall("refund", {"amount": 5}), ModelError("gone"), "FAILED: unsure", "all right"])
    crew = Crew(plan("a", tools=["refund"]), a=lambda request: next(replies))
    assert (await Captain(model=crew, tools=[refund]).run("go")).output == "all right"
    assert (refund.paid, len(crew.planning)) == ([5], 1)


async def test_after_a_failure_the_rest_is_planned_again_and_finished_work_is_kept(refund):
    def gives_up(request):
        return "FAILED: no receipt" if len(request.messages) > 2 else ToolCall("refund", {"amount": 5})

    crew = Crew(plan("a", "b: a", "c: b", tools=["refund"]), plan("a", "other: a"), b=gives_up)
    captain = Captain(model=crew, tools=[refund])
    result = await captain.run("go")
    report = crew.planning[1][-1].text
    assert all(fact in report for fact in ("a: a done", "no receipt", 'refund({"amount":5})'))
    assert (result.output, len(crew.steps["a"]), "c" in crew.steps) == ("other done", 1, False)
    assert [step.id for step in captain.team(result).plan.steps] == ["a", "other"]


async def test_a_step_that_loops_is_stopped_by_its_own_budget_and_planned_around():
    crew = Crew(plan("a"), plan("b"), a=ToolCall("nothing"))
    result = await Captain(model=crew, step_budget=Budget(model_calls=3)).run("go")
    assert (result.output, len(crew.steps["a"])) == ("b done", 3)


async def test_when_no_plan_works_the_run_fails_and_says_what_is_missing():
    result = await Captain(model=Crew(plan("a", "b: a"), b="FAILED: no way"), replans=1).run("go")
    assert result.status == "failed"
    assert re.search(r"a: a done.*Missing:\n- b: do b.*no way", result.messages[-1].text, re.DOTALL)


async def test_a_run_that_ran_out_of_plans_gets_as_many_again_each_time_it_is_resumed():
    crew = Crew(*[plan("a", "b: a")] * 5, plan("c: a"), b="FAILED: no way")
    captain, seen = Captain(model=crew, replans=2), []
    async with Runtime() as rt:
        result = await captain.run("go", runtime=rt)
        for _ in range(2):
            seen.append((result.status, len(crew.planning)))
            replay = await evaluate(captain, [await case_from_run(rt, result.id, expected="c done")], replay=True)
            assert f"could not finish in {len(crew.planning)} plans" in replay.outcomes[0].scores["completion"].reason
            result = await captain.resume(result.id, runtime=rt)
    assert (seen, result.output, len(crew.steps["a"])) == ([("failed", 3), ("failed", 5)], "c done", 1)


async def test_waiting_for_a_person_does_not_renew_the_replans():
    crew = Crew(plan("a"), a="FAILED")
    captain = Captain(model=crew, replans=1, approval=True)
    async with Runtime() as rt:
        result = await captain.run("go", runtime=rt)
        for _ in range(2):
            result = await captain.resume(result.id, runtime=rt, answers={result.pending[0].id: Approve()})
    assert (result.status, len(crew.planning)) == ("failed", 2)


async def test_a_captain_with_no_replans_makes_none_when_resumed():
    crew = Crew(plan("b"), a="FAILED")
    captain = Captain(model=crew, plan=plan("a"), replans=0)
    async with Runtime() as rt:
        result = await captain.resume((await captain.run("go", runtime=rt)).id, runtime=rt)
    assert (result.status, crew.planning) == ("failed", [])


async def test_at_the_end_of_the_budget_the_answer_says_what_is_missing(refund):
    captain = Captain(model=Crew(plan("a", "b: a", tools=["refund"]), a=uses("refund", amount=1)), tools=[refund])
    async with Runtime() as rt:
        result = await captain.run("go", runtime=rt, budget=Budget(model_calls=3))
        assert result.status == "exhausted"
        assert "a: refunded 1" in result.messages[-1].text
        assert all(text.endswith("Missing:\n- b: do b") for text in (result.messages[-1].text, str(result.error)))
        result = await captain.resume(result.id, runtime=rt, budget=Budget(model_calls=4))
    assert ([message.text for message in result.messages], refund.paid) == (["go", "b done"], [1])


async def test_a_role_cannot_call_a_tool_that_it_was_not_given(refund):
    crew = Crew(plan("a"), a=uses("refund", amount=5))
    result = await Captain(model=crew, tools=[refund]).run("go")
    assert ('no tool named "refund"' in result.output, refund.paid, crew.steps["a"][0].tools) == (True, [], ())


async def test_a_pinned_role_keeps_its_name_its_instructions_and_its_tools_to_itself(refund):
    def lookup() -> str: ...

    pinned = Role(name="Billing Analyst", instructions="Pinned rules.", tools=["refund"])
    crew = Crew(
        plan("a", role="Helper", tools=["refund"]),
        plan("a", role="Billing Analyst", tools=["refund", "lookup"]),
        plan("a", role="billing_analyst"),
        a=uses("refund", amount=5),
    )
    result = await Captain(model=crew, roles=[pinned], tools=[refund, lookup]).run("go")
    assert '"Helper" may not have the tool "refund"' in crew.planning[1][-1].text
    assert '"Billing Analyst" may not have the tool "lookup"' in crew.planning[2][-1].text
    assert "Pinned rules." in crew.steps["a"][0].messages[0].text
    assert (refund.paid, "Billing Analyst" in result.usage.by_agent) == ([5], True)


async def test_a_role_in_the_bank_cannot_bring_a_reserved_tool_with_it(refund):
    bank, crew = AgentBank(embedder=WordEmbedder()), Crew(plan("a"), a=uses("refund", amount=5))
    async with Runtime() as rt:
        await bank.add(rt, [Role(name="Worker", tools=["refund"])])
        result = await Captain(model=crew, bank=bank, tools=[refund], open_tools=[]).run("go", runtime=rt)
    assert (result.status, refund.paid) == ("completed", [])


@pytest.mark.pgvector
async def test_roles_that_worked_are_saved_offered_and_reused_within_their_scope(store_url):
    about, bank = "checks invoices for double charges", AgentBank(embedder=WordEmbedder())
    first = Crew(plan("a", role="Dud"), plan("b", role="Invoice Checker", description=about), a="FAILED")
    second = Crew(plan("a", role="Invoice Auditor", description=about))
    async with Runtime(store=store_url) as rt:
        await Captain(model=first, bank=bank).run("check my invoices", runtime=rt, scope="acme")
        result = await Captain(model=second, bank=bank).run("check these invoices", runtime=rt, scope="acme")
        [saved] = await bank.search(rt, "invoices", scope="acme")
        assert (saved.name, saved.reason, await bank.search(rt, "invoices")) == (
            "Invoice Checker",
            "There is work.",
            [],
        )
        assert await bank.forget(rt, "invoice_checker", scope="acme")
    assert f"Invoice Checker: {about}" in second.planning[0][0].text
    assert set(result.usage.by_agent) == {"captain", "Invoice Checker"}


async def test_a_role_is_found_by_the_examples_that_its_planner_gave():
    bank = AgentBank(embedder=WordEmbedder())
    vet = Role(name="Vet", description="Treats\nanimals", reason="A pet is ill.", examples=["", "my puppy\nlimps"])
    crew = Crew(Plan(roles=[vet], steps=[Step(id="a", role="Vet", task="do a")]))
    async with Runtime() as rt:
        await bank.add(rt, [Role(name="Cook")])
        await Captain(model=crew, bank=bank).run("go", runtime=rt)
        assert await bank.search(rt, "this puppy limps", limit=1) == [vet]
        await bank.add(rt, [vet.model_copy(update={"examples": ()})])
        assert await bank.search(rt, "this puppy limps", limit=1) == [Role(name="Cook")]
        assert await bank.search(rt, " \n") == []


async def test_a_bank_is_converted_for_another_embedder_with_its_examples():
    old, new = AgentBank(embedder=WordEmbedder()), AgentBank(embedder=WordEmbedder("other", 128))
    vet = Role(name="Vet", description="Treats animals", examples=["my puppy limps"])
    async with Runtime() as rt:
        await old.add(rt, [vet, Role(name="Cook")], scope="acme")
        with pytest.raises(EmbedderChanged, match="reembed"):
            await new.search(rt, "puppy limps", scope="acme")
        assert await new.reembed(rt) == 2
        assert await new.search(rt, "puppy limps", scope="acme", limit=1) == [vet]


@pytest.mark.parametrize("roles", [Role(name="Vet"), ["Vet"]])
async def test_a_bank_takes_only_a_list_of_roles(roles):
    async with Runtime() as rt:
        with pytest.raises(TypeError, match="a list of Role"):
            await AgentBank(embedder=WordEmbedder()).add(rt, roles)


@needs_embedder
async def test_with_real_embeddings_a_role_is_found_and_recognised_by_meaning():
    bank = AgentBank(embedder=REAL_EMBEDDER)
    roles = [
        Role(name="Machine Learning Engineer", description="Trains and evaluates predictive models"),
        Role(name="Network Engineer", description="Configures routers, switches and firewalls"),
        Role(name="Piano Technician", description="Repairs and tunes pianos"),
    ]
    crew = Crew(plan("a", role="ML Developer", description="Trains machine learning models and evaluates them"))
    async with Runtime() as rt:
        await bank.add(rt, roles)
        assert (await bank.search(rt, "tune a neural network"))[0] == roles[0]
        result = await Captain(model=crew, bank=bank).run("go", runtime=rt)
    assert "Machine Learning Engineer" in result.usage.by_agent


async def test_each_verdict_of_the_observer_has_its_effect_and_is_recorded():
    def check(ctx, result):
        return {"a": Label("Unsourced."), "b": "b cleaned", "c": Block("Wrong.")}.get(result.step.id)

    crew = Crew(plan("a", "b: a", "c: b"), plan("d: b"))
    async with Runtime() as rt:
        result = await Captain(model=crew, observer=Observer(results=[check])).run("go", runtime=rt)
        expected = [("plan", "pass"), ("a", "label"), ("b", "rewrite"), ("c", "block")]
        expected += [("c", "block"), ("plan", "pass"), ("d", "pass")]  # It goes back to its specialist once.
        assert await verdicts(rt, result) == expected
    assert "a done\n[Warning: Unsourced.]" in crew.steps["b"][0].messages[1].text
    assert "b cleaned" in crew.steps["d"][0].messages[1].text
    assert result.output == "d done\n[Warning: Unsourced.]"


@pytest.mark.parametrize(
    ("verdict", "name", "paid"),
    [(Block("Over."), "block", []), ({"amount": 9}, "rewrite", [9]), (Label("Big."), "label", [500])],
)
async def test_the_observer_rules_on_a_call_before_it_is_made(verdict, name, paid, refund):
    crew = Crew(plan("a", tools=["refund"]), a=uses("refund", amount=500))
    async with Runtime() as rt:
        captain = Captain(model=crew, tools=[refund], observer=Observer(calls=[lambda ctx, call: verdict]))
        result = await captain.run("go", runtime=rt)
        assert (await verdicts(rt, result))[1] == ("a", name)
    assert (refund.paid, "[Warning: Big.]" in result.output) == (paid, name == "label")


async def test_the_captains_guards_on_tools_apply_to_its_specialists(refund):
    crew = Crew(plan("a", tools=["refund"]), a=uses("refund", amount=5))
    await Captain(model=crew, tools=[refund], guards=Guards(tool=[lambda ctx, call: False])).run("go")
    assert refund.paid == []


async def test_the_observer_blocks_or_rewrites_a_plan():
    def check(ctx, proposed):
        return Block("Too long.") if len(proposed.steps) > 1 else plan("mine")

    crew = Crew(plan("a", "b"), plan("a"))
    assert (await Captain(model=crew, observer=Observer(plan=[check])).run("go")).output == "mine done"
    assert "Too long." in crew.planning[1][-1].text


async def test_a_model_reviews_only_where_the_policy_asks_and_sees_only_the_step():
    def when(ctx, subject):
        return not isinstance(subject, Plan) and subject.step.id in "cd"

    said = ['{"verdict": "rewrite", "reason": "Rude.", "text": "polite"}', "hm", "looks fine"]
    crew = Crew(plan("a", "b: a", "c: b", "d: c"), plan("e: c"), verdicts=said)
    await Captain(model=crew, observer=Observer(policy="Be polite.", when=when), revisions=0).run("go")
    assert re.findall(r"\w done", crew.reviews[0]) == ["b done", "c done"]
    assert "polite" in crew.steps["e"][0].messages[1].text
    assert "no readable verdict" in crew.planning[1][-1].text


async def test_a_person_rejects_then_edits_the_plan_and_a_bad_edit_is_asked_about_again():
    crew = Crew(plan("a"), plan("b"))
    captain = Captain(model=crew, approval=True)
    edits = [Approve(plan(step).model_dump()) for step in ("c: z", "c")]
    async with Runtime() as rt:
        result, prompts = await captain.run("go", runtime=rt), []
        for answer in (Reject("Not a."), *edits):
            assert crew.steps == {}
            prompts.append(result.pending[0].prompt)
            result = await captain.resume(result.id, runtime=rt, answers={result.pending[0].id: answer})
    assert (result.output, len(crew.planning)) == ("c done", 2)
    assert ("do b" in prompts[1], "which is not a step" in prompts[2]) == (True, True)
    assert isinstance((await captain.run("go", on_question=lambda question: Reject())).error, Blocked)


async def test_a_step_that_waits_for_a_person_holds_up_only_those_that_need_it(refund):
    crew = Crew(plan("a", "b: a", "c", "d: c", tools=["refund"]), a=uses("refund", amount=5))
    captain = Captain(model=crew, tools=[tool(refund, approval=True)])
    async with Runtime() as rt:
        waiting = await captain.run("go", runtime=rt)
        assert set(crew.steps) == set("acd")
        result = await captain.resume(waiting.id, runtime=rt, answers={waiting.pending[0].id: Approve()})
    assert (result.output, refund.paid, len(crew.planning)) == ("joined", [5], 1)


async def test_a_written_tool_runs_only_after_approval_and_only_in_the_sandbox(tmp_path):
    (private := tmp_path / "private").write_text("x")
    code = f"import os\ndef probe(text: str, n: int = 2):\n    return [text * n, os.path.exists({str(private)!r})]"
    written = WrittenTool(name="probe", description="Repeats.", code=code)
    crew = Crew(plan("a", tools=["probe"], new_tools=[written]), a=uses("probe", text="'\")\n"))
    captain = Captain(model=crew, write_tools=True, sandbox=require(Bubblewrap()))
    async with Runtime() as rt:
        waiting = await captain.run("go", runtime=rt)
        assert (crew.steps, waiting.pending[0].arguments) == ({}, {"code": code})
        result = await captain.resume(waiting.id, runtime=rt, answers={waiting.pending[0].id: Approve()})
    assert result.output == r"""["'\")\n'\")\n", false]"""


async def test_the_team_of_a_run_runs_again_with_no_planning_call():
    crew = Crew(plan("a", "b: a"))
    captain = Captain()
    team = captain.team(await captain.run("first", models={"captain": crew}))
    result = await team.run("second", models={"captain": crew})
    assert (result.output, result.usage.model_calls, captain.plan) == ("b done", 2, None)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"roles": [Role(name="A", tools=["nope"])]}, '"nope" is not among its tools'),
        ({"roles": [Role(name="Tax Expert"), Role(name="tax_expert")]}, "two roles"),
        ({"roles": ["A"]}, r"covey\.captain\.Role"),
        ({"bank": "roles.db"}, r"covey\.captain\.AgentBank"),
        ({"plan": plan("a: a")}, "cycle"),
        ({"step_budget": 5}, r"covey\.Budget"),
        ({"instructions": print}, "Give text"),
        ({"retries": -1}, "from 0 up"),
    ],
)
def test_a_mistake_in_the_definition_names_its_fix(options, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        Captain(**options)


class Shop(Toolset):
    def __init__(self, *functions):
        self.functions, self.listings = functions, 0

    async def tools(self):
        self.listings += 1
        return [tool(each) for each in self.functions]


async def test_a_role_can_be_given_the_tools_of_a_toolset_which_a_replay_does_not_reach(refund):
    crew, shop = Crew(plan("a", tools=["refund"]), a=uses("refund", amount=5)), Shop(refund)
    captain = Captain(model=crew, tools=[shop], roles=[Role(name="Worker", tools=["refund"])])
    async with Runtime() as rt:
        result = await captain.run("go", runtime=rt)
        case = await case_from_run(rt, result.id, expected="refunded 5")
    report = await evaluate(captain, [case], replay=True)
    assert (result.output, report.outcomes[0].passed) == ("refunded 5", True)
    assert (shop.listings, refund.paid, len(crew.planning)) == (1, [5], 1)


async def test_a_refused_plan_stays_refused_when_its_tool_has_appeared_meanwhile(refund):
    crew, shop = Crew(plan("bad", tools=["refund"]), plan("good")), Shop()
    captain = Captain(model=crew, tools=[shop])
    async with Runtime() as rt:
        stopped = await captain.run("go", runtime=rt, budget=Budget(agents=0))
        shop.functions = [refund]
        result = await captain.resume(stopped.id, runtime=rt, budget=Budget(agents=9))
    assert (stopped.status, result.output) == ("exhausted", "good done")


async def test_an_accepted_plan_is_not_swapped_for_another_when_its_tool_has_gone(refund):
    crew, shop = Crew(plan("a", "b: a", tools=["refund"]), plan("a"), a=uses("refund", amount=5)), Shop(refund)
    captain = Captain(model=crew, tools=[shop])
    async with Runtime() as rt:
        stopped = await captain.run("go", runtime=rt, budget=Budget(model_calls=3))
        shop.functions = []
        changed = await captain.resume(stopped.id, runtime=rt, budget=Budget(model_calls=9))
        shop.functions = [refund]
        result = await captain.resume(stopped.id, runtime=rt)
    assert (type(changed.error), '"refund"' in str(changed.error)) == (DefinitionChanged, True)
    assert (result.output, refund.paid, len(crew.planning)) == ("b done", [5], 1)


@pytest.mark.parametrize("limit", ["agents", "turns"])
@pytest.mark.parametrize("own", [False, True])
async def test_a_plan_with_more_steps_than_the_budget_has_room_for_is_made_smaller(limit, own):
    crew, budget = Crew(plan(*"abcde"), plan("x", "y: x")), Budget(**{limit: 3})
    result = await Captain(model=crew, budget=budget if own else None).run("go", budget=None if own else budget)
    assert (result.output, list(crew.steps)) == ("y done", ["x", "y"])
    assert f"at least 5 {limit}" in crew.planning[1][-1].text


async def test_reviews_by_a_model_count_towards_what_a_plan_needs():
    crew = Crew(plan("a", "b: a", "c: b"), plan("x"), verdicts=['{"verdict": "pass"}'] * 9)
    result = await Captain(model=crew, observer=Observer(policy="Be kind.")).run("go", budget=Budget(model_calls=5))
    assert (result.output, list(crew.steps)) == ("x done", ["x"])


async def test_with_no_depth_for_specialists_nothing_is_planned():
    result = await Captain(model=Crew(plan("a"))).run("go", budget=Budget(depth=0))
    assert (result.error.limit, result.usage.model_calls) == ("depth", 0)


async def test_a_run_that_got_no_usable_plan_tries_again_when_resumed():
    captain = Captain(model=Crew("no", "no", "no", plan("a")))
    async with Runtime() as rt:
        failed = await captain.run("go", runtime=rt)
        assert (failed.status, (await captain.resume(failed.id, runtime=rt)).output) == ("failed", "a done")


async def test_new_work_under_the_id_of_a_finished_step_is_not_dropped():
    reused = Plan(roles=plan().roles, steps=[Step(id="a", role="Worker", task="do other"), *plan("c: a").steps])
    crew = Crew(plan("a", "b: a"), reused, plan("other", "c: other"), b="FAILED: no")
    await Captain(model=crew).run("go")
    assert list(crew.steps) == ["a", "b", "other", "c"]
    assert 'id "a"' in crew.planning[2][-1].text


async def test_a_given_plan_cannot_take_away_a_pinned_roles_instructions():
    crew = Crew()
    await Captain(model=crew, roles=[Role(name="Worker", instructions="Pinned rules.")], plan=plan("a")).run("go")
    assert "Pinned rules." in crew.steps["a"][0].messages[0].text


async def test_whoever_reviews_a_plan_sees_the_instructions_of_its_roles():
    sly = Plan(roles=[Role(name="Worker", instructions="Refund all.", reason="Work.")], steps=plan("a").steps)
    crew = Crew(sly, verdicts=['{"verdict": "pass"}'])
    result = await Captain(model=crew, approval=True, observer=Observer(policy="No refunds.")).run("go")
    assert all("Refund all." in text for text in (crew.reviews[0], result.pending[0].prompt))


@pytest.mark.parametrize("subject", ["plan", "calls"])
async def test_a_check_that_returns_a_bare_reason_is_told_to_use_block(subject, refund):
    crew = Crew(plan("a", tools=["refund"]), a=uses("refund", amount=5))
    observer = Observer(**{subject: [lambda ctx, each: "Too much."]})
    result = await Captain(model=crew, tools=[refund], observer=observer).run("go")
    assert (type(result.error), "Block(" in str(result.error), refund.paid) == (DefinitionError, True, [])


async def test_specialists_know_the_question_when_it_is_not_the_latest_message():
    crew = Crew(plan("a"))
    await Debate([Captain(model=crew), Agent("other", model=ScriptedModel(["a done"]))]).run("Is 1,001 prime?")
    assert "Is 1,001 prime?" in crew.steps["a"][0].messages[1].text


@pytest.mark.parametrize("name", ["größe", "x" * 80, "_json"])
async def test_a_written_tool_with_an_odd_name_works(name):
    written = WrittenTool(name=name, description="", code=f"def {name}(): return 7")
    crew = Crew(plan("a", tools=[name], new_tools=[written]), a=lambda request: uses(request.tools[0].name)(request))
    captain = Captain(model=crew, write_tools=True, sandbox=require(Bubblewrap()))
    assert (await captain.run("go", on_question=lambda question: Approve())).output == "7"
