"""A served team, as the official A2A client finds it over real sockets."""

import asyncio
import subprocess
import sys
from contextlib import aclosing, asynccontextmanager

import httpx2
import pytest
from a2a import types
from a2a.client import A2AClientError
from a2a.helpers import get_data_parts, get_message_text
from a2a.utils import errors
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.routing import Mount

from covey import Agent, Budget, Context, CustomAgent, Guards, Runs, Runtime, workflow
from covey.server import Caller, Limits, Server
from covey.testing import ScriptedModel
from support.a2a_agents import answer, client_of, request, send, state, url_of
from support.serving import TOKEN, Held, command, served, support

CALLERS = {
    "ann": Caller("acme", name="ann", labels={"user": "ann"}),
    "bob": Caller("acme", name="bob", labels={"user": "bob"}),
    "boss": Caller("acme", name="boss", can_approve=True, trusted=True),
    "rival": Caller("other", can_approve=True),
    "poor": Caller("poor", budget=Budget(model_calls=1)),
}


@asynccontextmanager
async def serving(team, *, streaming=False, **options):
    async with served(Server(team, Runtime(), **options)) as http:
        yield await client_of(http, streaming=streaming)


@asynccontextmanager
async def tenants(team, **options):
    """Gives a client, and a function that changes whom it calls as."""
    server = Server(team, Runtime(), identify=lambda request: CALLERS.get(request.headers.get("x-user")), **options)
    async with served(server) as http:
        yield await client_of(http), lambda name: http.headers.update({"x-user": name})


async def get(client, task, **options):
    return await client.get_task(types.GetTaskRequest(id=task.id, **options))


async def listed(client, **filters):
    return [task.id for task in (await client.list_tasks(types.ListTasksRequest(**filters))).tasks]


def assembled(updates):
    """The artifact's text, as a client puts it together."""
    text = ""
    for update in updates:
        if update.HasField("task"):
            text = answer(update.task)
        elif update.HasField("artifact_update"):
            change = update.artifact_update
            text = (text if change.append else "") + change.artifact.parts[0].text
    return text


@workflow
async def interview(ctx: Context, task: str) -> str:
    return f"{await ctx.ask('Your name?')} of {await ctx.ask('Your town?')}"


async def test_a_message_is_a_run_and_its_output_is_the_artifact():
    async with served(Server(support, Runtime())) as http:
        client = await client_of(http)
        task = await send(client, "Hello", message_id="m-1")
        assert (state(task), answer(task)) == ("completed", "You said: Hello")
        assert [(each.message_id, get_message_text(each)) for each in task.history] == [("m-1", "Hello")]
        assert await get(client, task) == task
        assert not (await get(client, task, history_length=0)).history
        run = (await http.get(f"/v1/runs/{task.id}")).json()
        assert (run["output"], run["conversation"]) == ("You said: Hello", task.context_id)


async def test_a_context_is_a_conversation():
    counter = CustomAgent("counter", lambda messages, ctx: "|".join(message.text for message in messages))
    async with serving(counter) as client:
        first = await send(client, "a")
        assert answer(await send(client, "b", context_id=first.context_id)) == "a|a|b"
        assert answer(await send(client, "c")) == "c"


async def test_a_stream_has_the_task_its_text_in_pieces_and_its_end():
    held = Held()
    async with serving(held.agent, streaming=True) as client:
        updates = client.send_message(request("Go"))
        first = await anext(updates)
        held.go.set()
        rest = [update async for update in updates]
    pieces = [update.artifact_update for update in rest[:-1]]
    assert state(first.task) == "working" and state(rest[-1].status_update) == "completed"
    assert len(pieces) > 2 and [piece.last_chunk for piece in pieces] == [False] * (len(pieces) - 1) + [True]
    assert assembled(rest) == "".join(piece.artifact.parts[0].text for piece in pieces) == "Let go at last."


async def test_a_task_outlives_its_stream_and_can_be_subscribed_to_again():
    held = Held()
    async with serving(held.agent, streaming=True) as client:
        async with aclosing(client.send_message(request("Go"))) as updates:
            task = (await anext(updates)).task
        again = client.subscribe(types.SubscribeToTaskRequest(id=task.id))
        assert state((await anext(again)).task) == "working"
        held.go.set()
        assert assembled([update async for update in again]) == "Let go at last."
        with pytest.raises(errors.UnsupportedOperationError):
            await anext(client.subscribe(types.SubscribeToTaskRequest(id=task.id)))


async def test_a_subscription_lasts_through_a_question_and_ends_with_the_output_alone():
    async with served(Server(support, Runtime())) as http:
        client, follower = await client_of(http), await client_of(http, streaming=True)
        task = await send(client, "A refund, please")
        updates = follower.subscribe(types.SubscribeToTaskRequest(id=task.id))
        first = await anext(updates)
        assert (state(first.task), answer(first.task)) == ("input_required", "Let me look.")
        await send(client, "approve", task_id=task.id)
        rest = [update async for update in updates]
    assert [state(each.status_update) for each in rest if each.HasField("status_update")] == ["working", "completed"]
    assert assembled([first, *rest]) == "Result: Refunded 40 on A-1."


async def test_a_task_at_work_can_be_cancelled_and_a_finished_one_cannot():
    held = Held()
    async with serving(held.agent) as client:
        task = await send(client, "Go", at_once=True)
        await held.called.wait()
        with pytest.raises(errors.UnsupportedOperationError, match="not asking"):
            await send(client, "Faster", task_id=task.id)
        for _ in range(2):
            assert state(await client.cancel_task(types.CancelTaskRequest(id=task.id))) == "canceled"
        held.go.set()
        with pytest.raises(errors.TaskNotCancelableError):
            await client.cancel_task(types.CancelTaskRequest(id=(await send(client, "Go")).id))


async def test_each_question_is_input_required_and_an_answer_sent_twice_answers_only_one():
    async with serving(interview) as client:
        task = await send(client, "Begin")
        assert (state(task), get_message_text(task.status.message)) == ("input_required", "Your name?")
        for _ in range(2):
            task = await send(client, "Ann", task_id=task.id, message_id="name")
            assert (state(task), get_message_text(task.status.message)) == ("input_required", "Your town?")
        for _ in range(2):
            task = await send(client, "Oslo", task_id=task.id, message_id="town")
            assert (state(task), answer(task)) == ("completed", "Ann of Oslo")
        assert list(map(get_message_text, task.history)) == ["Begin", "Your name?", "Ann", "Your town?", "Oslo"]


async def test_a_task_that_is_left_asking_does_not_hold_up_its_context():
    async with serving(interview) as client:
        first = await send(client, "Begin")
        assert state(await send(client, "Begin again", context_id=first.context_id)) == "input_required"


async def test_a_message_sent_many_times_at_once_runs_once(tmp_path):
    calls = []
    agent = CustomAgent("once", lambda messages, ctx: calls.append(messages[-1].text) or "done")
    async with served(Server(agent, Runtime(store=f"sqlite:///{tmp_path}/a.db"))) as http:
        client = await client_of(http)
        tasks = await asyncio.gather(*(send(client, {"b": 1, "a": 2}, message_id="m") for _ in range(5)))
        assert len({task.id for task in tasks}) == 1 and {answer(task) for task in tasks} == {"done"}
        assert calls == ['{"a": 2, "b": 1}']
        assert (await send(client, "another text", message_id="m")).id != tasks[0].id


async def test_an_approval_needs_can_approve():
    async with tenants(support) as (client, become):
        become("ann")
        task = await send(client, "A refund, please")
        assert task.status.message.metadata["covey.question"]["tool"] == "refund"
        with pytest.raises(errors.InternalError, match="can_approve") as refused:
            await send(client, "approve", task_id=task.id)
        assert refused.value.__cause__.response.status_code == 403
        become("boss")
        for wrong in ("sure", {"action": "retry"}, {"action": "approve", "arguments": {"amount": "lots"}}):
            with pytest.raises(errors.InvalidParamsError):
                await send(client, wrong, task_id=task.id)
        task = await send(client, {"action": "approve", "arguments": {"amount": 25}}, task_id=task.id)
        assert state(task) == "completed" and "Refunded 25" in answer(task)


@pytest.mark.parametrize("stranger", ["bob", "rival"])
async def test_a_caller_reaches_only_the_tasks_of_its_scope_and_labels(stranger):
    async with tenants(interview) as (client, become):
        become("ann")
        task = await send(client, "Begin", message_id="same")
        become(stranger)
        cancelling = client.cancel_task(types.CancelTaskRequest(id=task.id))
        for attempt in (get(client, task), send(client, "Eve", task_id=task.id), cancelling):
            with pytest.raises(errors.TaskNotFoundError):
                await attempt
        assert await listed(client) == await listed(client, context_id=task.context_id) == []
        own = await send(client, "Begin", message_id="same")
        assert state(await send(client, "Eve", task_id=own.id)) == "input_required"
        become("ann")
        assert await get(client, task) == task and await listed(client) == [task.id]


async def test_a_caller_cannot_join_the_context_of_another_label():
    async with tenants(support) as (client, become):
        become("ann")
        task = await send(client, "Hello")
        become("bob")
        with pytest.raises(errors.InvalidParamsError, match="is taken"):
            await send(client, "What did Ann say?", context_id=task.context_id)


async def test_only_a_trusted_caller_reads_an_errors_own_text():
    def fail(messages, ctx):
        raise ValueError("the password is hunter2")

    async with tenants(CustomAgent("broken", fail)) as (client, become):
        become("ann")
        task = await send(client, "Go")
        page = await client.list_tasks(types.ListTasksRequest(include_artifacts=True))
        assert (state(task), get_message_text(task.status.message)) == ("failed", "The run failed.")
        assert "hunter2" not in f"{task}{page}"
        become("boss")
        assert "hunter2" in get_message_text((await get(client, task)).status.message)


async def test_what_a_guard_withholds_is_in_no_update():
    guards = Guards(output=[lambda ctx, text: text.replace("hunter2", "***")])
    agent = Agent("teller", model=ScriptedModel(["It is hunter2."]), guards=guards)
    async with served(Server(agent, Runtime(), identify=lambda request: CALLERS["ann"])) as http:
        client = await client_of(http, streaming=True)
        updates = [update async for update in client.send_message(request("Tell"))]
        assert assembled(updates) == "It is ***."
        assert "hunter2" not in f"{updates}{await get(client, updates[0].task)}"


async def test_a_task_fails_when_its_callers_budget_is_exhausted():
    async with tenants(support) as (client, become):
        become("poor")
        task = await send(client, "A refund, please")
    error = task.metadata["covey.error"]
    assert (state(task), error["code"], error["limit"]) == ("failed", "budget_exceeded", "model_calls")
    assert task.metadata["covey.usage"]["modelCalls"] == 1


async def test_tasks_are_listed_by_their_last_change_in_pages_and_by_filter():
    async with serving(interview) as client:
        a, b, c = [await send(client, text) for text in "abc"]
        a = await client.cancel_task(types.CancelTaskRequest(id=a.id))
        first = await client.list_tasks(types.ListTasksRequest(page_size=2))
        assert ([task.id for task in first.tasks], first.total_size) == ([a.id, c.id], 3)
        assert await listed(client, page_size=2, page_token=first.next_page_token) == [b.id]
        assert await listed(client, status=types.TaskState.TASK_STATE_INPUT_REQUIRED) == [c.id, b.id]
        assert await listed(client, status=types.TaskState.TASK_STATE_WORKING) == []
        assert await listed(client, context_id=b.context_id) == [b.id]
        assert await listed(client, status_timestamp_after=a.status.timestamp) == [a.id]
        with pytest.raises(errors.InvalidParamsError):
            await listed(client, page_token="nonsense")


class Order(BaseModel):
    sku: str
    count: int


@workflow
async def double(ctx: Context, order: Order) -> Order:
    return Order(sku=order.sku, count=2 * order.count)


async def test_a_typed_task_and_a_typed_output_are_data_parts():
    async with serving(double) as client:
        task = await send(client, {"sku": "tea", "count": 2})
        assert get_data_parts(task.artifacts[0].parts) == [{"sku": "tea", "count": 4}]
        with pytest.raises(errors.InvalidParamsError, match="count"):
            await send(client, {"sku": "tea"})


async def test_a_file_reaches_the_team_and_bad_messages_start_nothing():
    agent = CustomAgent("looker", lambda messages, ctx: f"{messages[-1].media[0].data!r} \ud83d")
    async with serving(agent) as client:
        for content, options, error in [
            (types.Part(raw=b"MZ", media_type="application/x-dosexec"), {}, errors.ContentTypeNotSupportedError),
            (types.Part(), {}, errors.InvalidParamsError),
            ("", {}, errors.InvalidParamsError),
            ("Hi", {"context_id": "c" * 501}, errors.InvalidParamsError),
            ("Hi", {"task_id": "no\0such"}, errors.TaskNotFoundError),
        ]:
            with pytest.raises(error):
                await send(client, content, **options)
        assert await listed(client) == []
        assert answer(await send(client, types.Part(raw=b"png", media_type="image/png"))) == "b'png' ?"


async def test_the_files_that_a_run_wrote_are_links_in_its_artifacts():
    @workflow
    async def report(ctx: Context, task: str) -> str:
        await ctx.files.write("draft.txt", "Hm.")
        await ctx.files.write("out/the report.txt", "All is well.")
        await ctx.files.delete("draft.txt")
        return "Done."

    server = Server(report, Runtime())
    async with server, served(Starlette(routes=[Mount("/team", server)])) as http:
        text, file = (await send(await client_of(http, "/team"), "Write")).artifacts
        (link,) = file.parts
        assert (text.parts[0].text, link.filename, link.media_type) == ("Done.", "out/the report.txt", "text/plain")
        assert (await http.get(link.url)).text == "All is well."


async def test_a_body_that_is_not_declared_as_json_is_refused():
    async with served(Server(support, Runtime())) as http:
        response = await http.post("/v1/a2a", content="{}", headers={"content-type": "text/plain"})
    assert response.json()["error"]["code"] == -32005


async def test_the_limits_of_the_server_hold():
    held = Held()
    async with served(Server(held.agent, Runtime(), limits=Limits(runs=1, streams=1, body_bytes=2000))) as http:
        client, follower = await client_of(http), await client_of(http, streaming=True)
        with pytest.raises(A2AClientError, match="413"):
            await send(client, "x" * 2000)
        updates = follower.send_message(request("Go"))
        task = (await anext(updates)).task
        with pytest.raises(errors.InternalError, match="1 runs at once") as refused:
            await send(client, "Go", at_once=True)
        response = refused.value.__cause__.response
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        with pytest.raises(errors.InternalError, match="1 streams at once"):
            await anext(follower.subscribe(types.SubscribeToTaskRequest(id=task.id)))
        await updates.aclose()
        while (await http.post("/v1/runs", json={"task": "Go", "wait": True})).json()["error"][
            "code"
        ] != "too_many_runs":
            pass  # until the server has seen the client leave, and has room for a stream again
        held.go.set()


async def test_the_card_is_public_and_right_under_a_prefix_and_the_calls_need_the_token():
    server = Server(support, Runtime(), token=TOKEN)
    async with server, served(Starlette(routes=[Mount("/teams/help desk", server)])) as http:
        path = "/teams/help desk/.well-known/agent-card.json"
        card = (await http.get(path)).json()
        assert card["supportedInterfaces"][0]["url"] == f"{url_of(http)}/teams/help%20desk/v1/a2a"
        assert card["securitySchemes"]["token"] == {"httpAuthSecurityScheme": {"scheme": "Bearer"}}
        assert "billing" not in str(card)
        assert (await http.get(path, headers={"host": "elsewhere.test"})).status_code == 421
        client = await client_of(http, "/teams/help desk")
        with pytest.raises(A2AClientError, match="401"):
            await send(client, "Hello")
        http.headers["authorization"] = f"Bearer {TOKEN}"
        assert answer(await send(client, "Hello")) == "You said: Hello"


async def test_the_next_server_on_the_store_goes_on_with_a_task_after_a_kill(tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    with command("serve", "support.serving:support", "--port", "0", "--store", store) as (_, url):
        async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as http:
            task = await send(await client_of(http), "A refund, please", message_id="m")
    async with served(Server(support, runtime := Runtime(store=store))) as http:
        client = await client_of(http)
        assert await send(client, "A refund, please", message_id="m") == await get(client, task) == task
        assert answer(await send(client, "approve", task_id=task.id)) == "Result: Refunded 40 on A-1."
        assert len(await Runs(runtime).list()) == 1


def test_without_the_extra_there_are_no_routes_and_the_member_names_it():
    program = """
import sys
sys.modules["a2a"] = None
from starlette.testclient import TestClient
from covey import A2AAgent, CustomAgent, Runtime
from covey.server import Server
server = Server(CustomAgent("echo", lambda messages, ctx: "hi"), Runtime(), token="t" * 16)
with TestClient(server, base_url="http://localhost", headers={"authorization": "Bearer " + "t" * 16}) as http:
    print(http.post("/v1/runs", json={"task": "x", "wait": True}).json()["output"])
    print(http.get("/.well-known/agent-card.json").status_code, http.post("/v1/a2a").status_code)
A2AAgent("far", "http://localhost")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "hi\n404 404\n" and 'A2AAgent needs the "a2a" extra' in done.stderr


@pytest.mark.parametrize(
    "data", ["NaN", "1e999", "1" + "0" * 400, "[" * 200 + "]" * 200, "[" * 9000, '"\\ud83d"'], ids=range(6)
)
async def test_data_that_the_protocol_cannot_hold_is_the_callers_error(data):
    message = f'{{"messageId": "m", "role": "ROLE_USER", "parts": [{{"data": {data}}}]}}'
    body = f'{{"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {{"message": {message}}}}}'
    async with served(Server(support, Runtime()), headers={"A2A-Version": "1.0"}) as http:
        response = await http.post("/v1/a2a", content=body, headers={"content-type": "application/json"})
        assert response.json()["error"]["code"] in (-32602, -32700)
        assert (await http.get("/v1/runs")).json()["runs"] == []
