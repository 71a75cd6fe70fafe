import asyncio
import json
from contextlib import asynccontextmanager

import httpx2
import pytest
from fastapi import FastAPI
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from covey import Agent, Budget, Budgets, DefinitionError, Guards, Runtime
from covey.agents.runs._manager import RunManager
from covey.agents.runs._snapshot import read_snapshot
from covey.server import Caller, Limits, Server
from covey.testing import ScriptedModel, ToolCall
from support.serving import TOKEN, Held, events_in, finished, served, support


def tenant(request):
    """The key is the scope, and a key that ends in "!" may approve."""
    key = request.headers.get("x-key")
    return key and Caller(key.rstrip("!"), name=key, can_approve=key.endswith("!"))


def key(name):
    return {"headers": {"x-key": name}}


async def socket_status(client, path, **options):
    try:
        async with connect(f"ws://{client.base_url.netloc.decode()}{path}", proxy=None, **options):
            return 101
    except InvalidStatus as refusal:
        return refusal.response.status_code


async def test_a_token_is_needed_everywhere_but_for_health():
    async with served(Server(support, Runtime(), token=TOKEN)) as client:
        right = {"Authorization": f"Bearer {TOKEN}"}
        await client.post("/v1/runs", json={"task": "hi", "run_id": "r"}, headers=right)
        for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é".encode()}):
            for path in ("/v1/runs", "/v1/runs/r", "/v1/runs/r/events", "/v1/models"):
                assert (await client.get(path, headers=headers)).status_code == 401
        assert (await client.get("/health")).status_code == 200
        assert (await client.get(f"/v1/runs/r/events?access_token={TOKEN}")).status_code == 200
        assert (await client.post(f"/v1/runs/r/cancel?access_token={TOKEN}")).status_code == 401
        assert await socket_status(client, "/v1/runs/r/events") == 401
        assert await socket_status(client, f"/v1/runs/r/events?access_token={TOKEN}") == 101


@pytest.mark.parametrize(("client", "status"), [("127.0.0.1", 200), ("::ffff:127.0.0.1", 200), ("192.0.2.7", 403)])
async def test_without_a_token_only_this_machine_is_answered(client, status):
    async with Server(support, Runtime()) as server:
        transport = httpx2.ASGITransport(server, client=(client, 1))
        async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as http:
            assert (await http.get("/v1/runs")).status_code == status


async def test_other_sites_are_refused_unless_they_are_named():
    app = "https://app.example.com"
    async with served(Server(support, Runtime(), hosts=["API.example.com"], origins=[app + "/"])) as client:
        own = str(client.base_url).rstrip("/")
        cases = [
            ({"Host": "localhost:1"}, 202),
            ({"Host": "[::1]:1"}, 202),
            ({"Host": "api.example.com"}, 202),
            ({"Host": "other.example"}, 421),
            ({"Host": "localhost.other.example"}, 421),
            ({"Host": "other.example", "Origin": "http://other.example"}, 421),
            ({"Origin": own}, 202),
            ({"Origin": app}, 202),
            ({"Origin": "http://127.0.0.1:1"}, 403),
            ({"Origin": "null"}, 403),
        ]
        for headers, status in cases:
            response = await client.post("/v1/runs", json={"task": "hi", "run_id": "r"}, headers=headers)
            assert response.status_code == status, headers
        assert await socket_status(client, "/v1/runs/r/events", origin="https://other.example") == 403
        preflight = await client.options("/v1/runs", headers={"Origin": app, "Access-Control-Request-Method": "POST"})
        assert preflight.headers["access-control-allow-origin"] == app


async def test_no_caller_reads_or_steers_the_run_of_another():
    async with served(Server(support, Runtime(), identify=tenant)) as client:
        body = {"task": "refund", "run_id": "r", "conversation": "c", "wait": True}
        run = (await client.post("/v1/runs", json=body, **key("acme"))).json()
        approval = {"question_id": run["pending"][0]["id"], "action": "approve"}
        requests = [("GET", path, None) for path in ("", "/events", "/feedback")]
        requests += [("POST", "/answers", approval), ("POST", "/cancel", None), ("POST", "/feedback", {"score": 1})]
        for method, path, sent in requests:
            theirs = await client.request(method, f"/v1/runs/r{path}", json=sent, **key("rival!"))
            missing = await client.request(method, f"/v1/runs/none{path}", json=sent, **key("rival!"))
            assert (theirs.status_code, theirs.text) == (404, missing.text)
        assert await socket_status(client, "/v1/runs/r/events", additional_headers={"x-key": "rival"}) == 404
        assert (await client.get("/v1/runs", **key("rival"))).json() == {"runs": []}
        assert (await client.get("/v1/runs")).status_code == 401

        namesake = (await client.post("/v1/runs", json=body | {"task": "hi"}, **key("rival"))).json()
        assert namesake["output"] == "You said: hi"
        assert (await client.get("/v1/runs/r", **key("acme"))).json() == run


async def test_the_runs_of_another_team_are_not_served():
    async with Runtime() as runtime, served(Server(support, runtime)) as client:
        await Agent("payroll", model=ScriptedModel(["Paid."])).run("pay", runtime=runtime, run_id="r")
        assert (await client.get("/v1/runs/r")).status_code == 404
        assert (await client.get("/v1/runs")).json() == {"runs": []}


async def test_a_caller_needs_the_right_to_approve_or_to_send_a_context():
    async with served(Server(support, Runtime(), identify=tenant), **key("acme")) as client:
        assert (await client.post("/v1/runs", json={"task": "hi", "context": {"vip": True}})).status_code == 403
        run = (await client.post("/v1/runs", json={"task": "refund", "run_id": "r", "wait": True})).json()
        approval = {"question_id": run["pending"][0]["id"], "action": "approve"}
        assert (await client.post("/v1/runs/r/answers", json=approval)).status_code == 403
        assert (await client.post("/v1/runs/r/answers", json=approval, **key("acme!"))).status_code == 202
        assert (await finished(client, "r"))["status"] == "completed"


async def test_each_caller_draws_on_its_own_named_budget():
    async def identify(request):
        name = request.headers["x-key"]
        return Caller(name, budget=Budget(name=f"tenant:{name}", model_calls=1, per="month"))

    runtime, body = Runtime(), {"task": "hi", "wait": True}
    async with served(Server(support, runtime, identify=identify)) as client:
        runs = [(await client.post("/v1/runs", json=body, **key(name))).json() for name in "aab"]
        assert [run["status"] for run in runs] == ["completed", "exhausted", "completed"]
        assert (runs[1]["error"]["code"], runs[1]["error"]["limit"]) == ("budget_exceeded", "model_calls")
        assert runs[1]["error"]["resets"].endswith("-01T00:00:00Z")
        assert (await Budgets(runtime).get("tenant:a")).spent.model_calls == 1


@pytest.mark.parametrize("trusted", [False, True])
@pytest.mark.parametrize("last", ["The SECRET is out.", RuntimeError("SECRET in a connection string")])
async def test_only_a_trusted_caller_sees_what_the_team_did_not_say_to_it(trusted, last):
    def look(query: str) -> str:
        """Look something up."""
        return "SECRET rows"

    model = ScriptedModel([ToolCall("look", {"query": "SECRET"}), last])
    agent = Agent("a", model=model, tools=[look], guards=Guards(output=[lambda _, text: "SECRET" not in text]))
    caller = Caller("acme", context={"note": "SECRET"}, trusted=trusted)
    async with served(Server(agent, Runtime(), identify=lambda _: caller)) as client:
        stream = (await client.post("/v1/runs", json={"task": "go", "run_id": "r", "stream": True})).text
        seen = stream + (await client.get("/v1/runs/r")).text + (await client.get("/v1/runs")).text
    assert events_in(stream)[-1]["status"] == "failed"
    assert ("SECRET" in seen) == trusted
    assert "Traceback" not in seen


async def test_a_fault_in_the_hook_lets_nobody_in_and_goes_only_to_the_log(caplog):
    async with served(Server(support, Runtime(), identify=lambda _: {}["SECRET"])) as client:
        response = await client.get("/v1/runs")
    assert (response.status_code, response.json()["error"]["code"]) == (500, "server_error")
    assert "SECRET" in caplog.text and "SECRET" not in response.text


async def test_a_large_body_is_refused_whether_or_not_it_states_its_length():
    async def pieces():
        for _ in range(3):
            yield b" " * 500

    async with served(Server(support, Runtime(), limits=Limits(body_bytes=1000))) as client:
        for content in (json.dumps({"task": "x" * 1000}), pieces()):
            assert (await client.post("/v1/runs", content=content)).status_code == 413


async def test_runs_past_a_limit_are_refused_until_there_is_room(sqlite_url):
    held, limits = Held(), Limits(runs=5, runs_per_scope=3)
    async with served(Server(held.agent, Runtime(store=sqlite_url), identify=tenant, limits=limits)) as client:

        async def burst(name):
            posts = [client.post("/v1/runs", json={"task": "go"}, **key(name)) for _ in range(8)]
            responses = await asyncio.gather(*posts)
            assert all(each.headers["retry-after"] for each in responses if each.status_code != 202)
            return [each.json()["id"] for each in responses if each.status_code != 429]

        first = await burst("a")
        assert (len(first), len(await burst("b"))) == (3, 2)
        await client.post(f"/v1/runs/{first[0]}/cancel", **key("a"))
        assert len(await burst("c")) == 1
        held.go.set()


async def test_streams_past_a_limit_are_refused_before_a_run_starts():
    held, limits = Held(), Limits(streams_per_scope=1)
    async with served(Server(held.agent, Runtime(), identify=tenant, limits=limits), **key("a")) as client:
        async with client.stream("POST", "/v1/runs", json={"task": "go", "run_id": "r", "stream": True}) as first:
            assert (await client.get("/v1/runs/r/events")).status_code == 429
            assert (await client.post("/v1/runs", json={"task": "go", "wait": True})).status_code == 429
            assert await socket_status(client, "/v1/runs/r/events", additional_headers={"x-key": "a"}) == 429
            held.go.set()
            await first.aread()
        assert (await client.post("/v1/runs", json={"task": "go", "wait": True}, **key("b"))).status_code == 200
        assert len((await client.get("/v1/runs")).json()["runs"]) == 1


async def test_it_mounts_in_fastapi_and_shares_its_runtime():
    runtime = Runtime()
    server = Server(support, runtime)

    @asynccontextmanager
    async def lifespan(app):
        async with runtime, server:
            yield
        closed.append(True)

    app, closed = FastAPI(lifespan=lifespan), []
    app.mount("/support", server)
    app.mount("/forgotten", Server(support, runtime))

    @app.get("/own")
    async def own():
        return (await support.run("hi", runtime=runtime, run_id="r")).output

    async with served(app) as client:
        assert (await client.get("/own")).json() == (await client.get("/support/v1/runs/r")).json()["output"]
        assert "lifespan" in (await client.get("/forgotten/v1/runs")).json()["error"]["message"]
    assert closed


async def test_the_chat_page_takes_no_route_from_an_app_that_mounts_the_server():
    app = FastAPI()
    app.get("/")(lambda: "own page")
    app.mount("/support", Server(support, Runtime()))
    app.mount("/", Server(support, Runtime()))
    async with served(app) as client:
        assert (await client.get("/")).json() == "own page"
        assert (await client.get("/support/")).headers["content-type"].startswith("text/html")


@pytest.mark.parametrize("options", [{"token": ""}, {"token": "short"}, {"origins": ["*"]}, {"hosts": ["http://a/"]}])
def test_a_setting_that_would_not_protect_is_refused(options):
    with pytest.raises(DefinitionError):
        Server(support, Runtime(), **options)


async def test_an_approval_sent_just_before_its_question_is_asked_does_not_get_past_the_check(monkeypatch):
    async with served(Server(support, Runtime(), identify=tenant)) as client:
        run = (await client.post("/v1/runs", json={"task": "refund", "wait": True}, **key("ana"))).json()
        story = RunManager.snapshot

        async def before_the_question(manager, run_key):
            monkeypatch.undo()
            return read_snapshot((await story(manager, run_key)).events[:1])

        monkeypatch.setattr(RunManager, "snapshot", before_the_question)
        approval = {"question_id": run["pending"][0]["id"], "action": "approve"}
        response = await client.post(f"/v1/runs/{run['id']}/answers", json=approval, **key("ana"))
        assert response.status_code == 404
        assert (await finished(client, run["id"], **key("ana")))["pending"] == run["pending"]
