import asyncio
import json
from datetime import timedelta

import pytest
from websockets.asyncio.client import connect

from covey import Agent, Runs, Runtime, ask_user, workflow
from covey.server import Caller, Server
from covey.testing import ScriptedModel, ToolCall
from support.serving import Held, events_in, finished, served, support


@pytest.fixture
async def client():
    async with served(Server(support, Runtime())) as client:
        yield client


async def start(client, task, **fields):
    response = await client.post("/v1/runs", json={"task": task, "wait": True} | fields)
    assert response.status_code == 200, response.text
    return response.json()


async def answer(client, run, **fields):
    body = {"question_id": run["pending"][0]["id"]} | fields
    return await client.post(f"/v1/runs/{run['id']}/answers", json=body)


async def test_a_run_is_started_followed_answered_and_read(store_url):
    async with served(Server(support, Runtime(store=store_url))) as client:
        started = await client.post("/v1/runs", json={"task": "a refund, please"})
        assert started.status_code == 202
        run = await finished(client, started.json()["id"])
        assert (run["status"], run["pending"][0]["arguments"]) == ("waiting", {"invoice": "A-1", "amount": 40})

        assert (await answer(client, run, action="approve", arguments={"amount": 25})).status_code == 202
        run = await finished(client, run["id"])
        assert run["output"].endswith("Refunded 25 on A-1.")
        assert (run["last_agent"], run["context"], run["usage"]["model_calls"]) == ("billing", {"refunded": 25}, 3)
        assert float(run["usage"]["usd"]) > 0


async def test_a_stream_continues_from_last_event_id_and_then_says_that_it_is_over(client):
    response = await client.post("/v1/runs", json={"task": "hello", "stream": True})
    events, url = events_in(response.text), f"/v1/runs/{response.headers['covey-run-id']}/events"
    assert [event["seq"] for event in events] == list(range(1, len(events) + 1))
    assert "".join(event["text"] for event in events if event["type"] == "text_delta") == "You said: hello"
    assert f"id: {len(events)}\n" in response.text

    assert events_in((await client.get(url, headers={"Last-Event-ID": "3"})).text) == events[3:]
    assert events_in((await client.get(url, params={"after": 1}, headers={"Last-Event-ID": "3"})).text) == events[3:]
    assert (await client.get(url, params={"after": len(events)})).status_code == 204
    assert (await client.get(url, headers={"Last-Event-ID": "x"})).status_code == 400


async def test_a_websocket_stays_open_while_the_run_waits(client):
    run, seen = await start(client, "refund"), []
    async with connect(f"ws://{client.base_url.netloc.decode()}/v1/runs/{run['id']}/events", proxy=None) as socket:
        async for text in socket:
            seen.append(event := json.loads(text))
            if event.get("status") == "waiting":
                await answer(client, run, action="reject", reason="Too much.")
    assert [event["seq"] for event in seen] == list(range(1, len(seen) + 1))
    assert seen[-1]["output"].endswith("Too much.")


async def test_a_client_that_leaves_cancels_a_streamed_run_and_not_a_started_one():
    held = Held()
    async with served(Server(held.agent, Runtime())) as client:
        await client.get("/health")
        tasks = asyncio.all_tasks()
        await client.post("/v1/runs", json={"task": "a", "run_id": "started"})
        async with client.stream("GET", "/v1/runs/started/events"):
            pass
        async with client.stream("POST", "/v1/runs", json={"task": "b", "run_id": "streamed", "stream": True}):
            pass
        assert (await finished(client, "streamed"))["status"] == "cancelled"
        held.go.set()
        assert (await finished(client, "started"))["status"] == "completed"
        # The runtime keeps its idle workers.
        if left := [task for task in asyncio.all_tasks() - tasks if task.get_name() != "covey.worker"]:
            assert not (await asyncio.wait(left, timeout=10))[1]


async def test_a_reader_that_reads_nothing_does_not_stall_the_run():
    runtime, talker = Runtime(), Agent("talker", model=ScriptedModel(lambda _: "x" * 8_000_000))
    async with served(Server(talker, runtime)) as client:
        async with client.stream("POST", "/v1/runs", json={"task": "go", "run_id": "r", "stream": True}) as slow:
            assert (await (await Runs(runtime).get("r")).wait()).status == "completed"
            events = events_in((await slow.aread()).decode())
        assert [event["seq"] for event in events] == list(range(1, len(events) + 1))


async def test_many_clients_that_come_and_go_lose_no_event(sqlite_url):
    held = Held()

    async def follow(client, run_id, leave_after):
        seen = []
        async with client.stream("GET", f"/v1/runs/{run_id}/events") as response:
            async for line in response.aiter_lines():
                seen += events_in(line)
                if len(seen) == 1:
                    connected.add(asyncio.current_task())
                if len(connected) == 60:
                    held.go.set()
                if len(seen) == leave_after:
                    break
        rest = await client.get(f"/v1/runs/{run_id}/events", headers={"Last-Event-ID": str(seen[-1]["seq"])})
        return seen + events_in(rest.text)

    connected = set()
    async with served(Server(held.agent, Runtime(store=sqlite_url))) as client:
        for n in range(6):
            await client.post("/v1/runs", json={"task": "go", "run_id": f"r{n}"})
        seen = await asyncio.gather(*(follow(client, f"r{n % 6}", 1 + n % 9) for n in range(60)))
        whole = [events_in((await client.get(f"/v1/runs/r{n}/events")).text) for n in range(6)]
    assert whole[0][-1]["status"] == "completed"
    assert seen == whole * 10


async def test_cancel_ends_a_waiting_run_and_withdraws_its_question(client):
    run = await start(client, "refund")
    cancelled = (await client.post(f"/v1/runs/{run['id']}/cancel")).json()
    assert (cancelled["status"], cancelled["error"]["code"], cancelled["pending"]) == ("cancelled", "cancelled", [])
    assert (await answer(client, run, action="approve")).status_code == 409


async def test_a_repeated_request_joins_its_run_and_a_contradicting_one_is_refused(client):
    run = await start(client, "refund", run_id="t-1")
    assert await start(client, "refund", run_id="t-1") == run
    assert (await client.post("/v1/runs", json={"task": "other", "run_id": "t-1"})).status_code == 409
    assert [(await answer(client, run, action=each)).status_code for each in ("approve", "approve", "reject")] == [
        202,
        202,
        409,
    ]


async def test_a_busy_conversation_queues_or_rejects(client):
    first = await start(client, "refund", conversation="c")
    busy = await client.post("/v1/runs", json={"task": "hi", "conversation": "c", "if_busy": "reject"})
    assert (busy.status_code, busy.json()["error"]["code"]) == (409, "conversation_busy")
    queued = (await client.post("/v1/runs", json={"task": "hi", "conversation": "c"})).json()
    await client.post(f"/v1/runs/{first['id']}/cancel")
    assert (await finished(client, queued["id"]))["last_agent"] == "billing"


async def test_a_question_for_the_user_takes_a_reply():
    agent = Agent("a", model=ScriptedModel([ToolCall("ask_user", {"question": "Which?"}), "Ok."]), tools=[ask_user])
    async with served(Server(agent, Runtime())) as client:
        run = await start(client, "go")
        await answer(client, run, action="reply", text="That one.")
        assert (await finished(client, run["id"]))["output"] == "Ok."


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"action": "approve", "question_id": "nope"}, 404, "has no question"),
        ({"action": "reply", "text": "yes"}, 400, 'kind "approval"'),
        ({"action": "approve", "reason": "fine"}, 400, 'takes no "reason"'),
        ({"action": "approve", "arguments": {"amount": "lots"}}, 400, "amount"),
        ({"action": "approve", "arguments": {"amount": 10**30}}, 400, "64 bits"),
    ],
)
async def test_a_bad_answer_leaves_the_question_open(client, fields, status, cause):
    run = await start(client, "refund")
    refused = await answer(client, run, **fields)
    assert refused.status_code == status
    assert cause in refused.json()["error"]["message"]
    assert (await answer(client, run, action="approve")).status_code == 202


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b"\xff",
        b'{"task": ""}',
        b'{"task": 1}',
        b'{"task": "\\ud800"}',
        b'{"task": "a", "budget": 5}',
        b'{"task": "a", "run_id": "a/b"}',
        b'{"task": "a", "run_id": "a\\n"}',
        b'{"task": "a", "wait": true, "stream": true}',
        b'{"task": "a", "context": {"n": NaN}}',
        pytest.param(b'{"task": {"a": ' + b"[" * 5000 + b"]" * 5000 + b"}}", id="deep"),
    ],
)
async def test_a_bad_body_starts_nothing(client, body):
    response = await client.post("/v1/runs", content=body)
    assert (response.status_code, response.json()["error"]["code"]) == (400, "invalid_request")
    assert (await client.get("/v1/runs")).json() == {"runs": []}


async def test_text_cannot_forge_an_event_or_break_the_json():
    def respond(request):
        if request.messages[-1].role == "user":
            return ToolCall("measure", {"x": float("inf")})
        return '\n\ndata: {"type": "run_ended"}\n\n\u2028\x00'

    def measure(x: float) -> str:
        """Measure."""
        return "ok"

    async with served(Server(Agent("a", model=ScriptedModel(respond), tools=[measure]), Runtime())) as client:
        body = (await client.post("/v1/runs", json={"task": "go", "stream": True})).text
    assert [event["status"] for event in events_in(body) if event["type"] == "run_ended"] == ["completed"]
    assert "Infinity" not in body


async def test_runs_are_listed_in_pages(client):
    ids = [(await start(client, task))["id"] for task in ("a", "refund", "c")]
    page = (await client.get("/v1/runs", params={"limit": 2})).json()["runs"]
    page += (await client.get("/v1/runs", params={"before": page[-1]["created"]})).json()["runs"]
    assert [run["id"] for run in page] == ids[::-1]
    assert [run["task"] for run in (await client.get("/v1/runs?status=waiting")).json()["runs"]] == ["refund"]
    assert (await client.get("/v1/runs?status=odd")).status_code == 400


async def test_feedback_is_kept_with_its_run_and_goes_with_it(sqlite_url):
    runtime, url = Runtime(store=sqlite_url), "/v1/runs/r/feedback"
    async with served(Server(support, runtime)) as client:
        run = await start(client, "refund", run_id="r")
        assert (await client.post(url, json={"score": 0, "comment": "Slow."})).status_code == 201
        assert [(await client.post(url, json=bad)).status_code for bad in ({}, {"score": 5})] == [400, 400]
        await answer(client, run, action="approve")
        assert (await finished(client, "r"))["status"] == "completed"
        assert [(each["score"], each["comment"]) for each in (await client.get(url)).json()["feedback"]] == [
            (0, "Slow.")
        ]

        assert await Runs(runtime).prune(timedelta(0)) == 1
        await start(client, "hello", run_id="r")
        assert (await client.get(url)).json() == {"feedback": []}


async def test_health_follows_the_store(postgres, postgres_url):
    async with served(Server(support, Runtime(store=postgres_url))) as client:
        assert (await client.get("/health")).json() == {"status": "ok"}
        postgres.stop()
        down = await client.get("/health")
        assert (down.status_code, "postgres" in down.text.lower()) == (503, False)
        postgres.start()


async def test_a_run_does_not_go_on_showing_a_question_that_was_answered(sqlite_url):
    async with served(Server(support, Runtime(store=sqlite_url))) as client:
        run = (await answer(client, await start(client, "a refund, please"), action="approve")).json()
    assert run["status"] in ("running", "completed")
    assert run["pending"] == []


@workflow
async def collecting(ctx) -> int:
    ctx.emit("billed", {"cents": 5})
    return await ctx.wait_for("paid", int)


async def test_a_signal_is_taken_from_a_caller_that_may_send_one_and_only_if_it_fits():
    def identify(request):
        return Caller("shop", name="bank", can_signal="x-bank" in request.headers)

    async with served(Server(collecting, Runtime(), identify=identify)) as client:
        run = await start(client, "order 1")
        assert (run["status"], run["pending"], run["waits"]) == ("waiting", [], [{"signal": "paid", "until": None}])
        url, bank = f"/v1/runs/{run['id']}", {"x-bank": "yes"}
        assert (await client.post(f"{url}/signals", json={"name": "paid", "value": 5})).status_code == 403
        refused = await client.post(f"{url}/signals", json={"name": "paid", "value": "five"}, headers=bank)
        assert (refused.status_code, refused.json()["error"]["code"]) == (400, "invalid_signal")
        for _ in range(2):
            sent = await client.post(f"{url}/signals", json={"name": "paid", "value": 5, "id": "p1"}, headers=bank)
            assert sent.status_code == 202 and sent.json()["status"] != "waiting"
            assert (await finished(client, run["id"]))["output"] == 5
        events = events_in((await client.get(f"{url}/events")).text)
        assert [event["data"] for event in events if event["type"] == "progress"] == [{"cents": 5}]
