import json

import pytest

from covey import (
    Agent,
    Approve,
    Budget,
    Captain,
    CustomAgent,
    ModelError,
    Parallel,
    Pipeline,
    Price,
    Runs,
    Runtime,
    Swarm,
    Usage,
)
from covey.server import Inspector, Server
from covey.testing import Reply, ScriptedModel, ToolCall
from support.scripts import Gate, says
from support.serving import TOKEN, served, support


@pytest.fixture
async def runtime():
    async with Runtime() as runtime:
        yield runtime


@pytest.fixture
async def get(runtime):
    async with served(Inspector(runtime)) as client:

        async def get(path, **params):
            return (await client.get(f"/api/{path}", params=params)).raise_for_status().json()

        yield get


async def test_a_run_has_its_steps_handoffs_context_and_spend(runtime, get):
    budget = Budget(usd=1, within=Budget(name="tenant", model_calls=10, per="day"))
    waiting = await support.run("refund", runtime=runtime, scope="a/b", run_id="r?1", budget=budget)
    answers = {waiting.pending[0].id: Approve()}
    result = await support.resume("r?1", runtime=runtime, scope="a/b", answers=answers, by="Sam")

    run = await get("run", scope="a/b", id="r?1")
    assert [step["kind"] for step in run["steps"]] == ["user", "model", "handoff", "model", "question", "tool", "model"]
    assert (run["steps"][4]["notes"], [pause["why"] for pause in run["pauses"]]) == (["Approved by Sam"], ["waiting"])
    assert [tuple(edge.values()) for edge in run["graph"]] == [
        ("support", "triage", "turn", 1),
        ("triage", "billing", "handoff", 1),
    ]
    assert run["context"]["changes"] == [{"agent": "billing", "field": "refunded", "old": None, "new": "40"}]
    assert run["spend"][0] == {"quantity": "usd", "spent": float(result.usage.usd), "limit": 1}
    assert run["shared"][0]["gauges"] == [{"quantity": "model_calls", "spent": 3, "limit": 10}]
    assert await get("run", scope="a/b", id="r?1", **run["seen"]) is None


async def test_the_limit_shown_is_the_one_that_applies(runtime, get):
    agent = Agent("a", model=ScriptedModel(["Hi."]), budget=Budget(model_calls=5_000, tool_calls=9))
    await agent.run("go", runtime=runtime, run_id="r", budget=Budget(tool_calls=3, turns=None))
    limits = {gauge["quantity"]: gauge["limit"] for gauge in (await get("run", id="r"))["spend"]}
    assert [limits[each] for each in ("model_calls", "tool_calls", "turns", "handoffs")] == [5_000, 3, None, 50]


async def test_text_that_is_long_or_malformed_is_shown_safely_and_downloads_whole(runtime, get):
    text = "\u202e\ud800" + "x" * 30_000
    await Agent("a", model=ScriptedModel([text])).run("go", runtime=runtime, run_id="r")
    shown = (await get("run", id="r"))["steps"][-1]["text"]
    assert shown.startswith("\ufffd\ufffdx") and "10,002 more characters" in shown
    assert (await get("events", id="r"))[-1]["output"] == text


async def test_runs_are_filtered_searched_and_paged(runtime, get):
    for n in range(60):
        await support.run("refund" if n == 3 else f"Task {n}", runtime=runtime, scope="ab"[n % 2], run_id=f"r{n}")
    first = await get("runs")
    second = await get("runs", before=first["next"])
    assert [run["id"] for run in first["runs"] + second["runs"]] == [f"r{n}" for n in reversed(range(60))]
    assert not second["next"]
    for filters, ids in [
        ({"status": "waiting"}, ["r3"]),
        ({"text": "TASK 4", "scope": "b"}, ["r49", "r47", "r45", "r43", "r41"]),
    ]:
        assert [run["id"] for run in (await get("runs", **filters))["runs"]] == ids


async def test_statistics_blame_the_role_that_failed_and_flag_the_costly_run(runtime, get):
    def work(request):
        task = next(message.text for message in request.messages if message.role == "user")
        return ModelError("Down.", billed=False) if task == "fail" else Reply("Ok.", usage=Usage(1, int(task)))

    def route(request):
        return "Hello." if request.messages[-1].text == "hi" else ToolCall("transfer_to_worker")

    worker = Agent("worker", model=ScriptedModel(work, price=Price(input=0, output=1000)))
    team = Swarm([Agent("front", model=ScriptedModel(route), handoffs=["worker"]), worker], name="t")
    for n, task in enumerate(["1000", *["10"] * 26, *["fail"] * 3, *["hi"] * 2]):
        await team.run(task, runtime=runtime, run_id=f"r{n}")

    figures = await get("statistics")
    assert (figures["runs"], figures["failed"], figures["total_usd"], figures["usd"]["p99"]) == (32, 3, 1.26, 1)
    assert "r0" in [run["id"] for run in figures["outliers"]]
    assert figures["teams"][0]["fences"]["usd"] == pytest.approx(0.03)
    assert (await get("statistics", window=4))["statuses"] == {"completed": 2, "failed": 2}
    roles = [(row["role"], row["runs"], row["failed"], row["model_errors"]) for row in (await get("roles"))["roles"]]
    assert roles == [("worker", 30, 3, 3), ("front", 32, 0, 0)]


async def test_outliers_do_not_stop_at_twenty(runtime, get):
    model = ScriptedModel(
        lambda it: Reply("Ok.", usage=Usage(1, int(it.messages[-1].text))), price=Price(input=0, output=1)
    )
    for task in ["1"] * 100 + ["500"] * 25:
        await Agent("a", model=model).run(task, runtime=runtime)
    assert [run["task"] for run in (await get("statistics"))["outliers"]].count("500") == 25


async def test_its_data_is_behind_the_same_gate_as_a_server(store_url):
    async with Runtime(store=store_url) as runtime, served(Inspector(runtime, token=TOKEN)) as client:
        await support.run("refund", runtime=runtime, run_id="r")
        assert "default-src 'none'" in (await client.get("/")).headers["content-security-policy"]
        assert (await client.get("/_inspector.py")).status_code == 404
        assert (await client.get("/api/runs")).status_code == 401
        client.headers["Authorization"] = f"Bearer {TOKEN}"
        assert (await client.get("/api/runs", headers={"Host": "other.example"})).status_code == 421
        assert (await client.post("/api/cancel?id=r", headers={"Origin": "https://other.example"})).status_code == 403
        assert len((await client.get("/api/inbox")).json()["entries"]) == 1
        assert (await client.post("/api/cancel?id=r")).status_code == 200
        assert (await Runs(runtime).list())[0].status == "cancelled"


def broken(messages, ctx):
    raise KeyError("no such order")


PLAN = {"roles": [{"name": "Poet", "reason": "A poem."}], "steps": [{"id": "w", "role": "Poet", "task": "Rhyme."}]}
DOWN = ScriptedModel(lambda request: json.dumps(PLAN) if request.output else ModelError("Down."))


@pytest.mark.parametrize(
    ("team", "culprit"),
    [
        (Parallel([Agent("only", model=DOWN)]), "only"),
        (Parallel([says("fine", "Hi."), Agent("down", model=DOWN)], until=2), "down"),
        (Pipeline([says("fine", "Hi."), Parallel([CustomAgent("custom", broken)])]), "custom"),
        (Captain(model=DOWN, replans=0), "Poet"),
        (Pipeline([Parallel([says("fine", "Hi."), CustomAgent("custom", broken)]), Agent("last", model=DOWN)]), "last"),
    ],
)
async def test_statistics_blame_the_member_and_not_the_team_that_passed_its_error_on(runtime, get, team, culprit):
    await team.run("go", runtime=runtime)
    assert [row["role"] for row in (await get("roles"))["roles"] if row["failed"]] == [culprit]


async def test_the_loser_of_a_race_has_made_no_error(runtime, get):
    slow = Gate()

    async def once_begun(request):
        await slow.entered.wait()
        return "First."

    racers = [Agent("hare", model=ScriptedModel(once_begun)), Agent("tortoise", model=slow)]
    await Parallel(racers, until="first").run("go", runtime=runtime)
    assert {row["role"]: row["model_errors"] for row in (await get("roles"))["roles"] if row["model_calls"]} == {
        "hare": 0,
        "tortoise": 0,
    }


@pytest.mark.parametrize("streams", [False, True])
async def test_a_custom_agents_reply_and_failure_are_each_shown_once(runtime, get, streams):
    team = Pipeline(
        [CustomAgent("first", lambda messages, ctx: "One."), Pipeline([CustomAgent("second", broken)], name="inner")]
    )
    options = {"runtime": runtime, "run_id": "r"}
    await ((await team.start("go", **options)).wait() if streams else team.run("go", **options))
    steps = [(step["agent"], step["text"], step["error"]) for step in (await get("run", id="r"))["steps"]]
    assert steps[1:] == [("first", "One.", ""), ("second", "", "KeyError: 'no such order'")]


async def test_feedback_and_drift_are_given_by_role(runtime, get):
    targets = iter(["a", "a", "b", "b"])
    front = Agent("front", model=ScriptedModel(lambda _: ToolCall(f"transfer_to_{next(targets)}")), handoffs=["a", "b"])
    team = Swarm([front, *(Agent(name, model=ScriptedModel(lambda _: "ok")) for name in "ab")])
    async with served(Server(team, runtime)) as http:
        for id, (task, scores) in enumerate([("Help!", [1, 0]), ("help", [1]), (" HELP", [0]), ("other", [])]):
            await http.post("/v1/runs", json={"task": task, "run_id": str(id), "wait": True})
            for score in scores:
                await http.post(f"/v1/runs/{id}/feedback", json={"score": score})
    found = await get("roles")
    feedback = {row["role"]: (row["feedback"]["runs"], row["feedback"]["score"]) for row in found["roles"]}
    assert feedback == {"front": (3, 0.5), "a": (2, 0.75), "b": (1, 0)}
    [drift] = found["drift"]
    assert (drift["group"], drift["roles"]) == ("help", {"front": 3, "a": 2, "b": 1})
    assert drift["drift"] == pytest.approx((0 + 2 / 3 + 2 / 3) / 3)
