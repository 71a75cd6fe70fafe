import asyncio
import json
from decimal import Decimal

import pytest

from covey import Agent, Budget, Context, CustomAgent, DefinitionError, Price, Runs, Runtime, ask_user, tool
from covey.evals import Case, Criterion, Critic, EvalFailed, Judge, Report, evaluate, sweep
from covey.testing import Reply, ScriptedModel, ToolCall, Usage
from support.providers import Provider
from support.scripts import Listener, calls_then_reports, says

CASES = [Case(id=f"c{number}", task=f"Say {number}", expected=number) for number in range(10)]


def right_up_to(most, **options):
    def respond(request):
        number = int(request.messages[-1].text.split()[-1])
        return Reply(str(number if number < most else -1), usage=Usage(5, 5))

    return ScriptedModel(respond, **options)


def team(most=10):
    return Agent("a", model=right_up_to(most))


def rules(met=True):
    return Listener(lambda request: json.dumps({"reason": "Because.", "met": met}), name="wise")


async def test_a_report_keeps_the_order_of_its_cases_and_adds_them_up():
    seen = []
    report = await evaluate(team(7), CASES, on_outcome=seen.append)
    assert [outcome.id for outcome in report.outcomes] == [case.id for case in CASES] and len(seen) == 10
    assert (report.metrics["answer"].mean, report.cost.model_calls, report.cost.tokens) == (0.7, 10, 100)
    report.check(minimum=0.7)
    for arguments in ({}, {"minimum": 0.71}, {"minimum": {"answer": 0.8}}):
        with pytest.raises(AssertionError, match=r"(?s)70.0%.*c7 'Say 7': answer: Expected 7"):
            report.check(**arguments)
    with pytest.raises(EvalFailed, match='Did you mean "answer"'):
        report.check(minimum={"anwser": 0})


async def test_a_baseline_catches_a_worse_team_and_compares_only_shared_cases(tmp_path):
    before = await evaluate(team(7), CASES)
    before.save(file := tmp_path / "baseline.json")
    assert Report.load(file) == before
    (await evaluate(team(7), [*CASES[5:], Case(task="Say 99", expected=99)])).check(baseline=file)
    worse = await evaluate(team(5), CASES)
    assert worse.compare(file).broke == ["c5", "c6"]
    worse.check(baseline=file, tolerance=0.2)
    with pytest.raises(EvalFailed, match=r"answer fell from 70\.0% to 50\.0%"):
        worse.check(baseline=file, tolerance=0.1)


async def test_a_comparison_cannot_pass_by_measuring_nothing():
    baseline = await evaluate(team(), CASES)
    with pytest.raises(EvalFailed, match="none of these cases"):
        (await evaluate(team(), [Case(id="c1", task="Say 2")])).check(baseline=baseline)
    with pytest.raises(EvalFailed, match="answer is in the baseline, but was not measured"):
        (await evaluate(team(), [Case(id="c1", task="Say 1")])).check(baseline=baseline)


async def test_cases_run_at_once_up_to_the_concurrency():
    busy, most, full = 0, 0, asyncio.Event()

    async def respond(request):
        nonlocal busy, most
        most = max(most, busy := busy + 1)
        if busy == 3:
            full.set()
        await full.wait()
        busy -= 1
        return "ok"

    await evaluate(Agent("a", model=ScriptedModel(respond)), CASES, budget=Budget(concurrency=3))
    assert most == 3


@pytest.mark.parametrize("concurrency", [1, 8])
async def test_the_team_and_its_judge_share_one_budget_and_running_out_never_passes(concurrency, store_url):
    with Provider(lambda request: '{"reason": "Fine.", "met": true}') as server:
        async with Runtime(store=store_url) as runtime:
            report = await evaluate(
                Agent("a", model=server.model("chat")),
                [Case(task=f"Task {number}", rubric="Is polite") for number in range(6)],
                evaluators=[Judge(server.model("anthropic"))],
                budget=Budget(model_calls=7, concurrency=concurrency),
                runtime=runtime,
            )
    assert len(server.requests) == report.cost.model_calls + report.overhead.model_calls == 7
    assert report.overhead.model_calls > 0
    with pytest.raises(EvalFailed, match="not scored in full"):
        report.check(minimum=0)


async def test_a_teams_own_limit_is_its_own_failure():
    agent = Agent("a", model=right_up_to(10), budget=Budget(model_calls=0))
    (outcome,) = (await evaluate(agent, CASES[:1], budget=Budget(model_calls=5))).outcomes
    assert (outcome.status, outcome.error, outcome.passed) == ("exhausted", "", False)


async def test_what_a_model_judged_is_marked_even_in_an_evaluator_of_your_own():
    async def tone(trial):
        return (await Agent("j", model=ScriptedModel(["yes"], name="own")).run(trial.text)).output == "yes"

    model = rules(met=False)
    case = Case(task="Say 1", rubric="Rhymes", sources="The answer is 1.")
    report = await evaluate(team(), [case], evaluators=[tone, Judge(model)])
    judges = {name: metric.judge for name, metric in report.metrics.items() if name != "passed"}
    assert judges == {"completion": "", "faithfulness": "", "tone": "own", "rubric": "wise", "grounding": "wise"}
    assert report.outcomes[0].faults == ["rubric: Because.", "grounding: Because."]
    assert json.loads(model.heard[0][-1].text)["work"]["conversation"] == [{"user": "Say 1"}, {"assistant": "1"}]
    assert report.overhead.model_calls == 3


async def test_an_evaluator_that_breaks_fails_its_case_and_loses_no_other_score():
    def picky(trial):
        return 5 if trial.case.id == "c1" else 1

    report = await evaluate(team(), CASES[:2], evaluators=[picky])
    assert [outcome.passed for outcome in report.outcomes] == [True, False]
    assert "from 0 to 1" in report.outcomes[1].error and report.metrics["answer"].cases == 2


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        (Case(task="x", rubric="Good"), {}, "--judge"),
        (Case(goal="x"), {}, "--user"),
        (Case(task="x"), {"replay": True}, "no journal"),
        (Case(task="x"), {"evaluators": [Judge(rules())], "budget": Budget(usd=1)}, 'price of model "wise"'),
        ("x", {}, "Expected a Case"),
    ],
)
async def test_what_cannot_be_scored_is_refused_before_anything_is_spent(case, options, message):
    model = Listener(lambda request: "ok", price=Price(input=1, output=1))
    with pytest.raises(DefinitionError, match=message):
        await evaluate(Agent("a", model=model), [case], **options)
    assert not model.heard


async def test_a_case_brings_its_own_history_and_context():
    async def reply(messages, ctx: Context):
        return f"{messages[0].text} {ctx.state['name']}"

    history = [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi"}]
    cases = [Case(task="Go", history=history, context={"name": name}, expected=f"Hello {name}") for name in "AB"]
    (await evaluate(CustomAgent("a", reply), cases)).check()


async def test_approvals_follow_the_case_and_none_is_left_waiting():
    paid = []
    agent = Agent(
        "a", model=calls_then_reports(ToolCall("pay")), tools=[tool(lambda: paid.append(1), name="pay", approval=True)]
    )
    cases = [Case(task="Pay", approve=True), Case(task="Pay", approve=False), Case(task="Pay", status="waiting")]
    async with Runtime() as runtime:
        (await evaluate(agent, cases, runtime=runtime)).check()
        assert paid == [1] and not await Runs(runtime).list(status="waiting")


async def test_a_critic_derives_criteria_from_the_runs_and_then_scores_each_against_them():
    def respond(request):
        asked = json.loads(request.messages[-1].text)
        if "runs" in asked:
            assert {"assistant": "-1"} in asked["runs"][0]["conversation"] and len(asked["runs"]) == 8
            return json.dumps({"criteria": [{"name": "positive", "description": "No negative numbers."}]})
        return json.dumps({"reason": asked["requirement"], "met": "-1" not in json.dumps(asked["work"])})

    model = ScriptedModel(respond, name="critic")
    report = await evaluate(team(9), CASES, evaluators=[Critic(model)])
    assert report.criteria == [Criterion(name="positive", description="No negative numbers.")]
    assert (report.metrics["critic:positive"].mean, report.overhead.model_calls) == (0.9, 11)
    again = await evaluate(team(9), CASES, evaluators=[Critic(model, report.criteria)])
    assert again.overhead.model_calls == 10
    again.check(baseline=report)


async def test_a_critic_that_derives_nothing_does_not_pass():
    report = await evaluate(team(), CASES[:2], evaluators=[Critic(ScriptedModel(lambda request: "no JSON"))])
    assert all("derived no criteria" in outcome.error for outcome in report.outcomes)


def user_who_says(*lines):
    def respond(request):
        said = len(json.loads(request.messages[-1].text)["conversation"]) // 2
        return json.dumps({"message": lines[said] if said < len(lines) else "", "done": said >= len(lines)})

    return Listener(respond)


async def test_a_simulated_user_holds_one_conversation_until_done_and_its_turns_become_cases():
    counter = Agent("a", model=ScriptedModel(lambda request: f"{len(request.messages)} so far"))
    user, case = user_who_says("Hi", "Refund please"), Case(goal="A refund", persona="Curt", expected="3 so far")
    report = await evaluate(counter, [case], user=user, evaluators=[Judge(rules())])
    report.check()
    assert [each.text for each in report.outcomes[0].messages] == ["Hi", "1 so far", "Refund please", "3 so far"]
    assert "Curt" in user.heard[0][-1].text and report.overhead.model_calls == 4 and "goal" in report.metrics
    last = report.turns()[-1]
    assert (last.task, len(last.history), last.extra) == ("Refund please", 2, {"reply": "3 so far"})


async def test_a_simulated_user_stops_at_the_turn_limit_and_answers_questions():
    report = await evaluate(says("a", "No."), [Case(task="Hi", goal="x", turns=2)], user=user_who_says(*"abcdef"))
    assert [each.text for each in report.outcomes[0].messages] == ["Hi", "No.", "b", "No."]
    asker = Agent("a", model=calls_then_reports(ToolCall("ask_user", {"question": "Which?"})), tools=[ask_user])
    case = Case(goal="x", turns=1, expected="Order 7")
    (await evaluate(asker, [case], user=user_who_says("Help", "Order 7"))).check()


def priced(name, most, dollars):
    return right_up_to(most, name=name, price=Price(input=dollars, output=dollars))


async def test_a_sweep_finds_the_best_quality_for_each_cost():
    models = [priced("dear", 10, 100), priced("cheap", 5, 1), priced("poor value", 4, 10)]
    found = await sweep(team(), CASES, {"model": models}, budget=Budget(usd=1))
    assert [(each.settings["model"], each.quality) for each in found.frontier] == [("cheap", 0.5), ("dear", 1)]
    assert (found.unit, found.variants[0].cost, found.variants[0].report.cost.usd) == ("usd", 1e-5, Decimal("0.0001"))


async def test_a_sweep_does_not_take_an_unpriced_model_for_a_free_one():
    assert (await sweep(team(), CASES, {"model": [priced("a", 1, 1), right_up_to(1)]})).unit == "tokens"


async def test_a_sweep_that_runs_out_compares_its_variants_on_the_same_cases():
    found = await sweep(team, CASES, {"most": [2, 10]}, budget=Budget(model_calls=9, concurrency=1))
    assert (found.cases, [each.quality for each in found.variants]) == (4, [1, 0.5])


async def test_a_sweeps_settings_reach_the_provider_and_its_calls_are_recorded_as_that_providers():
    providers = set()

    def note(trial):
        providers.update(event.provider for event in trial.events if event.type == "model_started")

    with Provider([]) as server:
        await sweep(team(), CASES[:1], {"model": [server.model("chat")], "temperature": [0, 0.7]}, evaluators=[note])
    assert sorted(request.body["temperature"] for request in server.requests) == [0, 0.7]
    assert providers == {"openai"}


async def test_a_baseline_saved_again_is_read_as_unicode_and_never_by_a_guess(tmp_path):
    report, file = await evaluate(says("a", "Grüß dich"), [Case(task="Grüße für Müller")]), tmp_path / "baseline.json"
    file.write_text(report.model_dump_json(), encoding="utf-16")
    assert Report.load(file) == report
    file.write_text(report.model_dump_json(), encoding="cp1252")
    with pytest.raises(DefinitionError, match="Save it as UTF-8"):
        Report.load(file)
