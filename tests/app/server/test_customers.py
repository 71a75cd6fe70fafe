"""Callers that are confined to a label, and the routes for conversations, `say`, resume and delete."""

import asyncio
import re
from contextlib import asynccontextmanager

import pytest

from covey import Agent, Block, Context, DefinitionError, Guards, ModelError, Pipeline, Runs, Runtime, ask_user
from covey.server import Caller, Server
from covey.testing import ScriptedModel, ToolCall
from support.serving import finished, served, support

ANN, BOB, STAFF = ({"x-user": name} for name in ("ann", "bob", "staff"))


def identify(request):
    if (name := request.headers["x-user"]) == "staff":
        return Caller("shop", name=name, can_approve=True, can_delete=True)
    return Caller("shop", name=name, labels={"customer": name}, can_signal=True, can_delete=name == "bob")


@asynccontextmanager
async def shop(team=support, store="memory://"):
    async with served(server := Server(team, Runtime(store=store), identify=identify)) as http:

        async def start(who, task, **fields):
            return await http.post("/v1/runs", json={"task": task, "wait": True} | fields, headers=who)

        http.start, http.server = start, server
        yield http


async def said(http, who, conversation, **query):
    reply = await http.get(f"/v1/conversations/{conversation}/messages", headers=who, params=query)
    return [(each["role"], each["text"]) for each in reply.json()["messages"]]


async def test_no_route_of_a_run_or_a_conversation_shows_it_to_another_customer(store_url):
    async with shop(store=store_url) as http:
        await http.start(ANN, "refund my secret", run_id="r", conversation="r")
        [mount] = [route for route in http.server._app.routes if route.path == "/v1"]
        routes = [route for route in mount.routes if "{id" in route.path and hasattr(route, "methods")]
        assert len(routes) > 12
        for route in routes:
            for method in route.methods - {"HEAD"}:
                reply = await http.request(method, "/v1" + re.sub("{.*?}", "r", route.path), json={}, headers=BOB)
                assert reply.json()["error"]["code"] in ("unknown_run", "unknown_conversation"), route
        assert (await http.get("/v1/runs", headers=BOB)).json() == {"runs": []}
        assert (await http.get("/v1/runs/r", headers=ANN)).json()["status"] == "waiting"


async def test_staff_see_every_customers_runs_and_approve_for_them():
    async with shop() as http:
        run = (await http.start(ANN, "refund", labels={"order": "7"})).json()
        await http.start(BOB, "refund")
        inbox = (await http.get("/v1/runs?status=waiting", headers=STAFF)).json()["runs"]
        assert [each["labels"] for each in inbox] == [{"customer": "bob"}, {"customer": "ann", "order": "7"}]
        answer = {"question_id": run["pending"][0]["id"], "action": "approve"}
        assert (await http.post(f"/v1/runs/{run['id']}/answers", json=answer, headers=STAFF)).status_code == 202
        assert "Refunded" in (await finished(http, run["id"], headers=ANN))["output"]


async def test_a_customer_cannot_take_anothers_label_run_id_or_conversation(store_url):
    async with shop(store=store_url) as http:
        await http.start(ANN, "refund my secret", run_id="r", conversation="c")
        await http.start(STAFF, "hello", conversation="staff room")
        attempts = [
            await http.start(BOB, "hi", labels={"customer": "ann"}),
            await http.get("/v1/runs?label=customer=ann", headers=BOB),
            await http.start(BOB, "hi", run_id="r"),
            await http.start(BOB, "refund my secret", run_id="r"),
            await http.start(BOB, "hi", conversation="c", if_busy="cancel"),
            await http.start(BOB, "hi", conversation="staff room"),
            await http.post("/v1/ag-ui", json={"threadId": "c", "runId": "1", "messages": []}, headers=BOB),
        ]
        assert [each.status_code for each in attempts] == [403, 403, 409, 409, 409, 409, 409]
        assert not any("secret" in each.text for each in attempts)
        assert [each["status"] for each in (await http.get("/v1/runs", headers=STAFF)).json()["runs"]] == [
            "completed",
            "waiting",
        ]


async def test_of_two_customers_who_begin_one_conversation_at_once_only_one_gets_it(store_url):
    async with shop(store=store_url) as http:
        for name in map(str, range(10)):
            replies = await asyncio.gather(*(http.start(who, "hi", conversation=name) for who in (ANN, BOB)))
            assert sorted(each.status_code for each in replies) == [200, 409]
        assert len((await http.get("/v1/runs", headers=STAFF)).json()["runs"]) == 10


async def test_two_customers_idempotency_keys_do_not_meet():
    async with shop() as http:
        for who in (ANN, BOB):
            body = {"messages": [{"role": "user", "content": who["x-user"]}]}
            reply = await http.post("/v1/chat/completions", json=body, headers=who | {"Idempotency-Key": "1"})
            assert reply.json()["choices"][0]["message"]["content"] == f"You said: {who['x-user']}"


async def test_a_run_that_was_only_woken_by_a_customers_run_is_not_theirs():
    async def escalate(ctx: Context) -> str:
        """Pass it on."""
        await ctx.runtime.ref(agent, "night shift", scope="shop").tell("Look into this.")
        return "passed on"

    model = ScriptedModel(lambda request: ToolCall("escalate") if request.messages[-1].text == "help" else "Noted.")
    agent = Agent("a", model=model, tools=[escalate])
    async with shop(agent) as http:
        own = (await http.start(ANN, "help")).json()["id"]
        [woken] = await Runs(http.server.runtime).list(
            scope="shop", conversation="night shift", labels={"customer": "ann"}
        )
        assert (await http.get(f"/v1/runs/{woken.id}", headers=ANN)).status_code == 404
        assert [each["id"] for each in (await http.get("/v1/runs?limit=1", headers=ANN)).json()["runs"]] == [own]


@pytest.mark.parametrize("labels", [None, {"customer": None}, {"customer": 7}, "ann"])
def test_a_label_that_a_look_up_failed_to_give_is_refused(labels):
    with pytest.raises(DefinitionError, match="label"):
        Caller("shop", labels=labels)


async def test_a_conversations_messages_are_what_the_user_and_the_team_said(store_url):
    def respond(request):
        last = request.messages[-1]
        return (
            ToolCall("ask_user", {"question": "Which?"})
            if "ask" in last.text
            else "BAD"
            if "bad" in last.text
            else "OK"
        )

    guards = Guards(output=[lambda ctx, text: Block("No.") if text == "BAD" else None])
    drafter = Agent("drafter", model=ScriptedModel(lambda request: f"A private draft on {request.messages[-1].text}"))
    team = Pipeline(
        [drafter, Agent("a", model=ScriptedModel(respond), tools=[ask_user], guards=guards)], carry_task=False
    )
    async with shop(team, store_url) as http:
        await http.start(ANN, "bad", conversation="a/b")
        run = (await http.start(ANN, "ask", conversation="a/b")).json()
        answer = {"question_id": run["pending"][0]["id"], "action": "reply", "text": "Red"}
        await http.post(f"/v1/runs/{run['id']}/answers", json=answer, headers=ANN)
        await finished(http, run["id"], headers=ANN)
        second = [("user", "ask"), ("assistant", "Which?"), ("user", "Red"), ("assistant", "OK")]
        assert await said(http, ANN, "a%2Fb") == [("user", "bad"), *second]
        before = (await http.get("/v1/conversations/a/b/messages?runs=1", headers=ANN)).json()["before"]
        assert await said(http, ANN, "a/b", runs=1) == second
        assert await said(http, ANN, "a/b", before=before) == [("user", "bad")]


async def test_deleting_needs_the_right_and_a_deleted_conversation_begins_afresh():
    async with shop() as http:
        for who in (ANN, BOB):
            await http.start(who, "hi", run_id=who["x-user"], conversation=who["x-user"])
        await http.start(BOB, "refund", run_id="open", conversation="open")
        for kind in ("conversations", "runs"):
            assert (await http.delete(f"/v1/{kind}/ann", headers=ANN)).status_code == 403
            assert (await http.delete(f"/v1/{kind}/open", headers=BOB)).status_code == 409
        assert (await http.delete("/v1/conversations/bob", headers=BOB)).status_code == 204
        await http.start(BOB, "anew", conversation="bob")
        assert await said(http, BOB, "bob") == [("user", "anew"), ("assistant", "You said: anew")]
        assert [(await http.delete("/v1/runs/bob", headers=BOB)).status_code for _ in range(2)] == [204, 404]


async def test_what_is_said_to_a_waiting_run_reaches_its_next_model_call():
    async with shop() as http:
        run = (await http.start(ANN, "refund", run_id="r", conversation="c")).json()
        assert (await http.post("/v1/runs/r/say", json={"text": "To my card"}, headers=ANN)).status_code == 202
        await http.post(
            "/v1/runs/r/answers", json={"question_id": run["pending"][0]["id"], "action": "approve"}, headers=STAFF
        )
        await finished(http, "r", headers=ANN)
        assert (await said(http, ANN, "c"))[1:3] == [("assistant", "Let me look."), ("user", "To my card")]
        await http.post("/v1/runs/r/cancel", headers=ANN)
        assert (await http.post("/v1/runs/r/say", json={"text": "Late"}, headers=ANN)).status_code == 409


async def test_a_failed_run_is_resumed_without_repeating_its_tool():
    paid = []

    def pay() -> str:
        """Pay."""
        paid.append(1)
        return "paid"

    async with shop(
        Agent("a", model=ScriptedModel([ToolCall("pay"), ModelError("Down."), "Done."]), tools=[pay])
    ) as http:
        assert (await http.start(ANN, "pay", run_id="r")).json()["status"] == "failed"
        assert (await http.post("/v1/runs/r/resume", headers=ANN)).status_code == 202
        assert ((await finished(http, "r", headers=ANN))["output"], paid) == ("Done.", [1])
        assert (await http.post("/v1/runs/r/resume", headers=ANN)).status_code == 409


async def test_what_staff_say_in_a_customers_conversation_is_the_customers_too(store_url):
    async with shop(store=store_url) as http:
        await http.start(ANN, "hi", conversation="c", labels={"order": "7"})
        assert (await http.start(STAFF, "Staff here", conversation="c")).json()["labels"] == {"customer": "ann"}
        assert ("user", "Staff here") in await said(http, ANN, "c")


async def test_a_customer_learns_neither_who_answered_nor_what_staff_think():
    agent = Agent("a", model=ScriptedModel([ToolCall("ask_user", {"question": "Which?"}), "OK"]), tools=[ask_user])
    async with shop(agent) as http:
        [question] = (await http.start(ANN, "go", run_id="r")).json()["pending"]
        for who in (STAFF, ANN):
            answer = {"question_id": question["id"], "action": "reply", "text": who["x-user"]}
            late = await http.post("/v1/runs/r/answers", json=answer, headers=who)
            await http.post("/v1/runs/r/feedback", json={"comment": who["x-user"]}, headers=who)
        assert late.status_code == 409 and "staff" not in late.text
        seen = [(await http.get("/v1/runs/r/feedback", headers=who)).json()["feedback"] for who in (ANN, STAFF)]
    assert [[each["by"] for each in feedback] for feedback in seen] == [["ann"], ["staff", "ann"]]
