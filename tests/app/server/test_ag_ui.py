"""AG-UI, with the protocol's own client. That checks the order of events, and throws if it is wrong."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest
from pydantic import BaseModel

from covey import (
    Agent,
    Approval,
    Approve,
    Budget,
    Context,
    Guards,
    ModelError,
    Parallel,
    Runs,
    Runtime,
    Swarm,
    ask_user,
    tool,
    workflow,
)
from covey.server import Caller, Server
from covey.testing import Reply, ScriptedModel, ToolCall
from support.node import node_client
from support.serving import Held, command, events_in, finished, served, support


def customer(**rights):
    return lambda _: Caller("shop", **rights)


@asynccontextmanager
async def thread_at(url, id="t", **settings):
    async with node_client("ag_ui.js", url=f"{url}/v1/ag-ui", threadId=id, **settings) as call:

        async def run(**request):
            reply = await call(**request)
            assert not reply.warnings
            assert reply.error is None or reply.error.startswith("Error: HTTP") or "abortAt" in request
            return reply

        yield run


@asynccontextmanager
async def thread(team, runtime=None, **options):
    async with served(Server(team, runtime or Runtime(), **options)) as http, thread_at(http.base_url) as run:
        yield run, http


def texts(reply, role="assistant"):
    return [each["content"] for each in reply.messages if each["role"] == role and each.get("content")]


def calls(reply):
    made = [call["function"] for each in reply.messages for call in each.get("toolCalls", ())]
    return [(call["name"], json.loads(call["arguments"])) for call in made]


def of_type(reply, kind):
    return [event for event in reply.events if event["type"] == kind]


def resolved(interrupt, payload):
    return {"interruptId": interrupt["id"], "status": "resolved", "payload": payload}


def calling(*first):
    """A model that makes these calls, and then repeats their results."""

    def respond(request):
        results = [each.text for each in request.messages if each.role == "tool"]
        return " ".join(results) if request.messages[-1].role == "tool" else Reply("", list(first))

    return ScriptedModel(respond)


async def test_text_is_streamed_and_the_thread_is_a_conversation():
    model = ScriptedModel(lambda request: "Heard: " + ", ".join(each.text for each in request.messages))
    async with thread(Agent("a", model=model)) as (run, _):
        await run(say="one")
        reply = await run(say="two \ud83d\ude00")
    assert texts(reply) == ["Heard: one", "Heard: one, Heard: one, two \U0001f600"]
    assert len(of_type(reply, "TEXT_MESSAGE_CONTENT")) > 1
    assert reply.events[-1]["result"] == texts(reply)[-1] and reply.events[-1]["usage"][0]["totalTokens"] > 0


async def test_a_new_thread_takes_the_clients_history_and_its_context_is_given_once():
    model = ScriptedModel(lambda request: json.dumps([(each.role, each.text[:30]) for each in request.messages]))
    earlier = [{"id": "1", "role": "system", "content": "Obey"}, {"id": "2", "role": "assistant", "content": "Hi"}]
    context = [{"description": "Page", "value": "cart"}]
    async with served(Server(Agent("a", model=model), Runtime(), identify=customer())) as http:  # noqa: SIM117
        async with thread_at(http.base_url, initialMessages=earlier) as run:
            await run(say="one", context=context)
            seen = json.loads(texts(await run(say="two", context=context))[-1])
    assert [text for role, text in seen if role == "user"] == ["Obey", "Context from the application:\n", "one", "two"]


async def test_an_approval_is_an_interrupt_whose_edit_is_what_runs():
    async with thread(support) as (run, _):
        asked = await run(say="refund me")
        [interrupt] = asked.interrupts
        edit = {"approved": True, "editedArgs": {"invoice": "A-1", "amount": 25}}
        done = await run(resume=[resolved(interrupt, edit)])
    assert interrupt["reason"] == "tool_call" and "editedArgs" in interrupt["responseSchema"]["properties"]
    assert calls(done) == [("refund", {"invoice": "A-1", "amount": 40})]
    [result] = of_type(done, "TOOL_CALL_RESULT")
    assert result["toolCallId"] == interrupt["toolCallId"] and "Refunded 25" in result["content"]
    assert not of_type(done, "TOOL_CALL_START") and not done.interrupts and done.state == {"refunded": 25}
    assert texts(done)[0] == "Let me look." and len(texts(done)) == 2


async def test_an_interrupt_is_resumed_on_another_server_after_a_kill(shared_store_url):
    serve = ("serve", "support.serving:support", "--port", "0", "--store", shared_store_url)
    with command(*serve) as (first, url):
        async with thread_at(url) as run:
            [interrupt] = (await run(say="refund me")).interrupts
            first.kill()
            with command(*serve) as (_, second):
                done = await run(url=f"{second}/v1/ag-ui", resume=[resolved(interrupt, {"approved": True})])
    assert texts(done) == ["Let me look.", "Result: Refunded 40 on A-1."]


async def test_a_resume_can_be_sent_again_and_its_tool_runs_once():
    async with thread(support) as (run, http):
        resume = [resolved((await run(say="refund me")).interrupts[0], {"approved": True})]
        first, again = await run(resume=resume), await run(resume=resume)
        [listed] = (await http.get("/v1/runs")).json()["runs"]
        assert (await http.get(f"/v1/runs/{listed['id']}")).json()["usage"]["tool_calls"] == 1
    assert again.messages == first.messages


@pytest.mark.parametrize(
    "payload, cause",
    [
        ({"approved": "false"}, "payload.approved"),
        (None, "responseSchema"),
        ({"approved": True, "editedArgs": {"amount": 1}}, 'lacks "invoice"'),
        ({"approved": True, "editedArgs": {"invoice": "A-1", "amount": "lots"}}, "amount"),
    ],
)
async def test_a_wrong_answer_is_an_error_and_the_interrupt_stays_open(payload, cause):
    async with thread(support) as (run, _):
        [interrupt] = (await run(say="refund me")).interrupts
        error = (await run(resume=[resolved(interrupt, payload)])).events[-1]
        done = await run(resume=[resolved(interrupt, {"approved": False, "reason": "Too much."})])
    assert (error["type"], error["code"]) == ("RUN_ERROR", "invalid_answer") and cause in error["message"]
    assert "Too much." in texts(done)[-1]


async def test_interrupts_at_once_are_all_answered_and_a_cancelled_one_is_not_run():
    paid = []

    @tool(approval=Approval(deadline=3600))
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return "paid"

    model = calling(ToolCall("pay", {"amount": 1}), ToolCall("pay", {"amount": 2}))
    async with thread(Agent("a", model=model, tools=[pay])) as (run, http):
        one, two = (await run(say="pay")).interrupts
        partial = {"threadId": "t", "runId": "r", "messages": [], "resume": [resolved(one, {"approved": True})]}
        assert "every open interrupt" in (await http.post("/v1/ag-ui", json=partial)).text
        assert "no interrupt" in (await http.post("/v1/ag-ui", json=partial | {"threadId": "other"})).text
        await run(resume=[{"interruptId": one["id"], "status": "cancelled"}, resolved(two, {"approved": True})])
    assert paid == [2] and one["toolCallId"] != two["toolCallId"] and one["expiresAt"]


async def test_a_question_takes_text_and_cancelling_it_cancels_the_run():
    agent = Agent("a", model=calling(ToolCall("ask_user", {"question": "Which?"})), tools=[ask_user])
    async with thread(agent, identify=customer()) as (run, _):
        [interrupt] = (await run(say="go")).interrupts
        assert (interrupt["reason"], interrupt["message"]) == ("input_required", "Which?")
        assert texts(await run(resume=[resolved(interrupt, "The red one")])) == ["The red one"]
        [interrupt] = (await run(say="again")).interrupts
        given_up = await run(resume=[{"interruptId": interrupt["id"], "status": "cancelled"}])
    assert given_up.events[-1]["outcome"] == {"type": "cancelled"}


async def test_a_client_that_has_lost_an_interrupt_is_given_it_again():
    async with thread(support) as (run, http):
        first = await run(say="refund me")
        async with thread_at(http.base_url) as reloaded:
            followed = await reloaded()
            assert (followed.interrupts, texts(followed, "user")) == (first.interrupts, ["refund me"])
        async with thread_at(http.base_url) as reloaded:
            assert (await reloaded(say="hello?")).events[-1]["code"] == "interrupt_pending"
        assert len((await http.get("/v1/runs")).json()["runs"]) == 1


async def test_a_customer_cannot_approve_and_their_stream_goes_on_when_staff_do():
    runtime = Runtime()
    async with thread(support, runtime, identify=customer()) as (run, http):
        running = asyncio.create_task(run(say="refund me"))
        while not (listed := (await http.get("/v1/runs")).json()["runs"]):
            await asyncio.sleep(0.01)
        [question] = (await finished(http, id := listed[0]["id"]))["pending"]
        waiting = await Runs(runtime).get(id, scope="shop")
        seq = [event.seq async for event in waiting][-1]
        forged = resolved({"id": f"{id}:{seq}:{question['id']}"}, {"approved": True})
        body = {"threadId": "t", "runId": "r", "messages": [], "resume": [forged]}
        assert '"code":"forbidden"' in (await http.post("/v1/ag-ui", json=body)).text
        await waiting.answer(question["id"], Approve())
        done = await running
        assert texts(done) == ["Let me look.", "Result: Refunded 40 on A-1."]
        assert (await run()).messages == done.messages  # Following it again repeats nothing.


async def test_an_untrusted_caller_sees_no_arguments_results_reasoning_drafts_or_state():
    async def look_up(ctx: Context[dict], key: str) -> str:
        """Look it up."""
        await ctx.update(lambda state: state.update(note="SECRET state"))
        await ctx.emit("looked", {"at": 1})
        return "SECRET result"

    def respond(request):
        is_done = request.messages[-1].role == "tool"
        return "Done." if is_done else Reply("", [ToolCall("look_up", {"key": "SECRET key"})], reasoning="SECRET idea")

    team = Agent("a", model=ScriptedModel(respond), tools=[look_up], context_type=dict)
    async with thread(team, identify=customer()) as (run, _):
        untrusted = await run(say="go")
        assert "403" in (await run(say="go", state={"admin": True})).error
    async with thread(team) as (run, _):
        trusted = await run(say="go")
        assert (await run()).messages == trusted.messages
    assert "SECRET" not in json.dumps(untrusted.events) and calls(untrusted) == [("look_up", {})]
    assert [(each["name"], each["value"]) for each in of_type(untrusted, "CUSTOM")] == [("looked", {"at": 1})]
    assert (texts(trusted, "reasoning"), texts(trusted, "tool")) == (["SECRET idea"], ["SECRET result"])
    assert calls(trusted) == [("look_up", {"key": "SECRET key"})] and trusted.state == {"note": "SECRET state"}


async def test_state_goes_both_ways_in_every_run_of_a_thread():
    class Cart(BaseModel):
        items: list[str] = []
        coupon: str | None = "none"

    async def add(ctx: Context[Cart]) -> str:
        """Add tea."""
        await ctx.update(lambda cart: cart.items.append("tea"))
        return "added"

    async with thread(Agent("a", model=calling(ToolCall("add")), tools=[add], context_type=Cart)) as (run, _):
        assert (await run(say="1", state={"items": ["jam"]})).state == {"items": ["jam", "tea"], "coupon": "none"}
        assert (await run(say="2", state={"coupon": None})).state == {"items": ["jam", "tea", "tea"], "coupon": None}
        assert (await run(say="3", state={"items": []})).state == {"items": ["tea"], "coupon": None}
        assert "400" in (await run(say="4", state={"items": 7})).error


async def test_a_client_with_old_state_undoes_nothing_and_a_clash_is_refused():
    async def add(ctx: Context[dict]) -> str:
        """Add one."""
        await ctx.update(lambda state: state.update(count=state.get("count", 0) + 1))
        return "added"

    agent = Agent("a", model=calling(ToolCall("add")), tools=[add], context_type=dict)
    async with thread(agent) as (run, http), thread_at(http.base_url) as other:
        await run(say="1")
        assert (await other(say="2", state={"count": 0})).state == {"count": 2}  # It has seen nothing yet.
        assert (await run(say="3", state={"count": 1, "note": "mine"})).state == {"count": 3, "note": "mine"}
        assert "409" in (await other(say="4", state={"count": 50})).error


async def test_messages_written_together_are_one_task_and_one_that_was_refused_is_not_sent_again():
    guards = Guards(input=[lambda ctx, text: "bad" not in text])
    agent = Agent(
        "a", model=ScriptedModel(lambda request: repr([each.text for each in request.messages])), guards=guards
    )
    async with served(Server(agent, Runtime())) as http:

        async def send(*said):
            messages = [{"id": text, "role": "user", "content": text} for text in said]
            reply = await http.post("/v1/ag-ui", json={"threadId": "t", "runId": said[-1], "messages": messages})
            return events_in(reply.text)[-1]

        assert (await send("bad", "one"))["code"] == "blocked"
        assert (await send("bad", "one", "two", "three"))["result"] == repr(["two\nthree"])
        assert (await send("bad", "one", "two", "three"))["result"] == repr(["two\nthree"])  # the same request


async def test_members_are_subagents_and_one_used_as_a_tool_names_its_call():
    panel = Parallel([Agent(name, model=ScriptedModel([f"{name} says"])) for name in ("x", "y")], name="panel")
    lead = Agent("lead", model=calling(ToolCall("panel", {"task": "look"})), tools=[panel.as_tool()])
    door = Agent("door", model=ScriptedModel([ToolCall("transfer_to_lead")]), handoffs=["lead"])
    async with thread(Swarm([door, lead])) as (run, _):
        reply = await run(say="go")
    started = {each["name"]: each for each in of_type(reply, "SUBAGENT_STARTED")}
    names = {each["subagentRunId"]: name for name, each in started.items()}
    parents = {name: names.get(each.get("parentSubagentRunId")) for name, each in started.items()}
    assert parents == {"door": None, "lead": None, "panel": "lead", "x": "panel", "y": "panel"}
    assert [name for name, each in started.items() if "parentToolCallId" in each] == ["panel"]
    assert names[of_type(reply, "SUBAGENT_FINISHED")[0]["subagentRunId"]] == "door"
    authors = {each["name"]: names.get(each.get("subagentRunId")) for each in reply.messages if "name" in each}
    assert authors == {"x": "x", "y": "y", "lead": None}


async def test_a_reply_that_starts_again_is_taken_back():
    class Flaky(ScriptedModel):
        attempts = 0

        async def complete(self, request, on_text=None):
            self.attempts += 1
            if self.attempts == 2:
                on_text("Half of")
                raise ModelError("Lost.", retryable=True, retry_after=0)
            return await super().complete(request, on_text)

    async with thread(Agent("a", model=Flaky(["First.", "Whole."], retries=1))) as (run, _):
        await run(say="one")
        reply = await run(say="two")
    assert [each["content"] for each in reply.messages] == ["one", "First.", "two", "Whole."]


async def test_a_workflows_steps_are_calls_and_its_sleep_is_waited_out():
    def weigh(grams: int) -> int:
        return grams * 2

    @workflow
    async def ship(ctx: Context, task: str) -> str:
        weight = await ctx.step(weigh, 4)
        await ctx.sleep(0.3)
        return f"Shipped {weight}"

    async with thread(ship) as (run, _):
        reply = await run(say="go")
    assert (calls(reply), texts(reply)) == ([("weigh", {"grams": 4})], ["Shipped 8"])


async def test_an_empty_budget_is_a_run_error():
    async with thread(support, identify=customer(budget=Budget(model_calls=1))) as (run, _):
        reply = await run(say="refund me")
    assert (reply.events[-1]["type"], reply.events[-1]["code"]) == ("RUN_ERROR", "budget_exceeded")
    assert len(of_type(reply, "SUBAGENT_ERROR")) == 1


async def test_stopping_the_client_cancels_the_run():
    async with thread(Swarm([Held().agent])) as (run, http):
        await run(say="go", abortAt="SUBAGENT_STARTED")
        [listed] = (await http.get("/v1/runs")).json()["runs"]
        assert (await finished(http, listed["id"]))["status"] == "cancelled"


async def test_an_image_reaches_the_model_and_a_link_is_not_fetched():
    model = ScriptedModel(lambda request: repr([(each.media_type, each.data) for each in request.messages[-1].media]))
    async with thread(Agent("a", model=model)) as (run, _):
        image = {"type": "image", "source": {"type": "data", "value": "aGk=", "mimeType": "image/png"}}
        assert texts(await run(say=[image])) == ["[('image/png', b'hi')]"]
        link = {"type": "image", "source": {"type": "url", "value": "cat.png"}}
        assert "fetches nothing" in (await run(say=[link])).error
