"""Finding runs over HTTP, and what the server and the inspector say of a run that cannot be read."""

import pytest

from covey import Runtime
from covey.server import Caller, Inspector, Server
from support.databases import damage
from support.serving import TOKEN, finished, served, support
from support.set_aside import set_aside


@pytest.fixture(params=["/v1/runs", "/api/runs"])
async def listing(request):
    """Asks the server or the inspector for a list, once the server has started the runs "a", "b" and "c"."""
    async with (
        Runtime() as runtime,
        served(Server(support, runtime, token=TOKEN)) as server,
        served(Inspector(runtime, token=TOKEN)) as inspector,
    ):
        for id, conversation, labels in [
            ("a", "one", {"customer": "ann", "plan": "a=b&c"}),
            ("b", "one", {"customer": "ann"}),
            ("c", "話" * 500, {}),
        ]:
            body = {"task": "Hi.", "run_id": id, "conversation": conversation, "labels": labels, "wait": True}
            started = await server.post("/v1/runs", json=body, headers={"Authorization": f"Bearer {TOKEN}"})
            assert started.raise_for_status().json()["labels"] == labels
        client = server if request.param == "/v1/runs" else inspector
        yield lambda **query: client.get(request.param, params={"access_token": TOKEN, **query})


async def test_runs_are_filtered_by_conversation_time_and_labels(listing):
    [_, middle, first] = (await listing()).json()["runs"]
    assert first["labels"] == {"customer": "ann", "plan": "a=b&c"}
    for query, ids in [
        ({"conversation": "one"}, "ba"),
        ({"conversation": "話" * 500}, "c"),
        ({"label": "customer=ann"}, "ba"),
        ({"label": ["plan=a=b&c", "customer=ann"]}, "a"),
        ({"label": "customer=bob"}, ""),
        ({"since": middle["created"]}, "cb"),
        ({"before": middle["created"], "label": "customer=ann"}, "a"),
    ]:
        assert "".join(run["id"] for run in (await listing(**query)).json()["runs"]) == ids


async def test_a_filter_that_is_unknown_or_malformed_is_refused_by_name(listing):
    for name, value in [
        ("customer", "ann"),
        ("labels", "customer=ann"),
        ("label", "customer"),
        ("label", ""),
        ("label", ["customer=ann", "customer=bob"]),
        ("since", "yesterday"),
    ]:
        error = (await listing(**{name: value})).json()["error"]
        assert error["code"] == "invalid_request" and f"{name}:" in error["message"]


async def test_no_route_of_the_inspector_ignores_a_filter():
    async with Runtime() as runtime, served(Inspector(runtime)) as client:
        await support.run("Hi.", runtime=runtime, run_id="xyz", labels={"customer": "ann"})
        for path in ("inbox?team=a", "waiting?team=a", "statistics?status=failed", "roles?text=a", "run?id=xyz&a=b"):
            assert (await client.get(f"/api/{path}")).status_code == 400
        for other in ("label=customer=bob", "conversation=c", "since=2999-01-01T00:00:00Z"):
            assert (await client.get(f"/api/runs?text=xyz&{other}")).json()["runs"] == []


async def test_bad_labels_start_no_run():
    async with served(Server(support, Runtime())) as client:
        for labels in (["a"], {"a": 1}, {"a=": "b"}, {str(n): "" for n in range(21)}):
            assert (await client.post("/v1/runs", json={"task": "Hi.", "labels": labels})).status_code == 400
        assert (await client.get("/v1/runs")).json()["runs"] == []


@pytest.mark.parametrize("trusted", [True, False])
async def test_a_caller_sees_a_run_that_was_set_aside_as_failed_and_can_cancel_it(sqlite_url, trusted):
    await set_aside(sqlite_url, "r")
    server = Server(support, Runtime(store=sqlite_url), identify=lambda _: Caller("", trusted=trusted))
    async with served(server) as client:
        await client.post("/v1/runs", json={"task": "Hi.", "run_id": "healthy"})
        run = (await client.get("/v1/runs/r")).json()
        assert run.keys() == (await finished(client, "healthy")).keys()
        assert (run["status"], run["error"]["code"], run["usage"]["model_calls"]) == ("failed", "run_failed", 2)
        assert ("is damaged" in run["error"]["message"]) == trusted
        refused = await client.get("/v1/runs/r/events")
        assert (refused.status_code, refused.json()["error"]["code"]) == (409, "unreadable_run")
        assert (await client.post("/v1/runs/r/cancel")).json()["status"] == "cancelled"


async def test_the_inspector_shows_the_other_runs_beside_one_that_cannot_be_read(shared_store_url):
    async with Runtime(store=shared_store_url) as runtime, served(Inspector(runtime)) as client:
        for id, task in [("good", "refund"), ("waits", "refund"), ("ended", "Hi.")]:
            await support.run(task, runtime=runtime, run_id=id)
        for id in ("waits", "ended"):
            damage(shared_store_url, id)
        assert [entry["run"]["id"] for entry in (await client.get("/api/inbox")).json()["entries"]] == ["good"]
        assert (await client.get("/api/roles")).json()["runs"] == 3
        assert "is damaged" in (await client.get("/api/run?id=waits")).json()["error"]
        await client.post("/api/cancel?id=waits")
        assert (await client.get("/api/run?id=waits")).json()["status"] == "cancelled"
