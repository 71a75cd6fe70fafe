"""`A2AAgent`, against agents that are built on the official SDK alone, and against served teams."""

import asyncio
import socket
import sys
from contextlib import asynccontextmanager

import httpx2
import pytest
from a2a.client import ClientCallContext, ClientConfig, create_client
from a2a.helpers import new_data_part, new_text_message
from a2a.plugins import sequential
from a2a.plugins.otel import OpenTelemetryPlugin
from a2a.types import Part, TaskState
from opentelemetry.propagate import inject
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from starlette.responses import Response

from covey import (
    A2AAgent,
    Agent,
    Approve,
    Budget,
    Context,
    CustomAgent,
    DefinitionError,
    GroupChat,
    Guards,
    Pipeline,
    Progress,
    Reject,
    Runs,
    Runtime,
    Swarm,
    TextDelta,
    ToolFinished,
    tool,
    workflow,
)
from covey.otel import instrument
from covey.server import Caller, Server
from covey.testing import ScriptedModel, ToolCall
from support.a2a_agents import Plain, answer, plain_agent, request, url_of
from support.serving import TOKEN, Held, environment, served, support


async def shout(text, updater):
    await updater.add_artifact([Part(text=text.upper())])
    await updater.complete()


async def book(text, updater):
    if text == "Book a table":
        await updater.requires_input(updater.new_agent_message([Part(text="For how many?")]))
    else:
        await shout(f"booked for {text}", updater)


class Slow:
    """Streams one piece, and the next only when it is let go."""

    def __init__(self):
        self.go = asyncio.Event()

    async def __call__(self, text, updater):
        await updater.add_artifact([Part(text="One, ")], "a")
        await self.go.wait()
        await updater.update_status(TaskState.TASK_STATE_WORKING, updater.new_agent_message([Part(text="Nearly")]))
        await updater.add_artifact([Part(text="two.")], "a", append=True, last_chunk=True)
        await updater.complete()


async def until_text(run):
    async for event in run:
        if isinstance(event, TextDelta):
            return event.text


def calling(*names):
    """A model that calls these tools in turn, and then repeats the last result."""

    def respond(request):
        done = sum(message.role == "tool" for message in request.messages)
        return ToolCall(*names[done]) if done < len(names) else request.messages[-1].text

    return ScriptedModel(respond)


@pytest.mark.parametrize("streaming", [True, False])
async def test_it_is_a_member_of_any_team_a_tool_and_a_part_of_a_workflow(streaming):
    async with plain_agent(shout, streaming=streaming) as remote:
        far = A2AAgent("far", remote.url)

        @workflow
        async def both(ctx: Context, task: str) -> str:
            return " ".join(await asyncio.gather(ctx.run(far, "left"), ctx.run(far, "right")))

        front = Agent("front", model=calling(("transfer_to_far",)), instructions="Secret.", handoffs=["far"])
        boss = Agent("boss", model=calling(("far", {"task": "go"})), tools=[far.as_tool()])
        assert (await Swarm([front, far]).run("hello")).output == "HELLO"
        assert (await Pipeline([CustomAgent("first", lambda *_: "next"), far]).run("hello")).output == "NEXT"
        assert (await both.run("hello")).output == "LEFT RIGHT"
        output = (await boss.run("hello")).output
        assert output.startswith("[Data from an outside source") and output.endswith("GO")


async def test_an_answer_may_be_a_message_with_no_task_or_data_or_a_file():
    class Direct(Plain):
        async def execute(self, context, event_queue):
            await event_queue.enqueue_event(new_text_message("At once."))

    async def report(text, updater):
        await updater.add_artifact([new_data_part({"n": 1})])
        await updater.add_artifact([Part(raw=b"abc", filename="a.txt", media_type="text/plain")])
        await updater.complete()

    async with plain_agent(Direct(None)) as direct, plain_agent(report) as reporter:
        assert (await A2AAgent("far", direct.url).run("Hi")).output == "At once."
        async with A2AAgent("far", reporter.url).stream("Hi") as run:
            events = [event async for event in run]
    assert run.result.output == '{"n": 1}\n\n[The file a.txt]'
    assert [each.message.media[0].data for each in events if isinstance(each, ToolFinished)] == [b"abc"]


async def test_its_text_and_its_progress_are_streamed_on_as_they_come():
    async with plain_agent(slow := Slow()) as remote, A2AAgent("far", remote.url).stream("Count") as run:
        assert await until_text(run) == "One, "
        slow.go.set()
        events = [event async for event in run]
    assert [event.text for event in events if isinstance(event, TextDelta)] == ["One, ", "two."]
    assert [event.data for event in events if isinstance(event, Progress)] == ["Nearly"]
    assert run.result.output == "One, two."


@pytest.mark.parametrize("streaming", [True, False])
async def test_its_question_outlasts_the_runtime_and_no_credential_is_stored(streaming, tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    async with plain_agent(book, streaming=streaming) as remote:
        far = A2AAgent("far", remote.url, headers={"X-Key": "hunter2"}, auth=httpx2.BasicAuth("ann", "pw"))
        async with Runtime(store=store) as runtime:
            (question,) = (await far.run("Book a table", runtime=runtime, run_id="r")).pending
        assert (question.kind, question.prompt) == ("input", "For how many?")
        async with Runtime(store=store) as runtime:
            result = await far.resume("r", runtime=runtime, answers={question.id: "two"})
    assert result.output == "BOOKED FOR TWO" and remote.texts == ["Book a table", "two"]
    assert remote.messages[0].task_id == remote.messages[1].task_id
    assert {(each["x-key"], each["authorization"]) for each in remote.headers} == {("hunter2", "Basic YW5uOnB3")}
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
    assert b"For how many?" in stored and b"hunter2" not in stored and b"YW5uOnB3" not in stored


async def test_its_question_reaches_a_person_from_within_a_tool_or_a_workflow():
    async with plain_agent(book) as remote, Runtime() as runtime:
        far = A2AAgent("far", remote.url, untrusted=False)

        @workflow
        async def evening(ctx: Context, task: str) -> str:
            return await ctx.run(far, task)

        boss = Agent("boss", model=calling(("far", {"task": "Book a table"})), tools=[far.as_tool()])
        for team in (evening, boss):
            waiting = await team.run("Book a table", runtime=runtime)
            result = await team.resume(waiting.id, runtime=runtime, answers={waiting.pending[0].id: "two"})
            assert result.output == "BOOKED FOR TWO"
    assert remote.texts == ["Book a table", "two"] * 2


async def test_a_finished_call_is_not_made_again_on_a_resume():
    async with plain_agent(shout) as remote, Runtime() as runtime:
        far = A2AAgent("far", remote.url)

        @workflow
        async def checked(ctx: Context, task: str) -> str:
            return await ctx.run(far, task) + await ctx.ask("Good?")

        (question,) = (await checked.run("a", runtime=runtime, run_id="r")).pending
        assert (await checked.resume("r", runtime=runtime, answers={question.id: "!"})).output == "A!"
    assert remote.texts == ["a"]


async def test_after_a_kill_in_mid_call_the_remote_task_is_followed_and_not_sent_again(tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    program = """
import asyncio, sys
from covey import A2AAgent, Runtime, TextDelta
async def main():
    async with Runtime(store=sys.argv[1], lease=1) as runtime:
        async for event in await A2AAgent("far", sys.argv[2]).start("Count", runtime=runtime, run_id="r"):
            if isinstance(event, TextDelta):
                print(event.text, flush=True)
asyncio.run(main())
"""
    async with plain_agent(slow := Slow()) as remote:
        arguments = sys.executable, "-c", program, store, remote.url
        process = await asyncio.create_subprocess_exec(*arguments, stdout=asyncio.subprocess.PIPE, env=environment())
        try:
            assert await process.stdout.readline() == b"One, \n"
        finally:
            process.kill()
            await process.wait()
        async with Runtime(store=store) as runtime:
            await runtime.host(A2AAgent("far", remote.url))
            seen = []
            async for event in await Runs(runtime).get("r"):
                if event.type.startswith("text_"):
                    seen.append(getattr(event, "text", None))
                if len(seen) == 3:
                    slow.go.set()
    assert seen == ["One, ", None, "One, ", "two."] and event.output == "One, two."
    assert remote.texts == ["Count"] and not remote.cancelled.is_set()


async def test_a_runtime_that_closes_leaves_the_remote_task_for_the_next(tmp_path):
    store = f"sqlite:///{tmp_path}/runs.db"
    async with plain_agent(slow := Slow()) as remote:
        far = A2AAgent("far", remote.url)
        async with Runtime(store=store, grace=0) as runtime:
            await until_text(await far.start("Count", runtime=runtime, run_id="r"))
        slow.go.set()
        async with Runtime(store=store) as runtime:
            assert (await far.resume("r", runtime=runtime)).output == "One, two."
    assert remote.texts == ["Count"] and not remote.cancelled.is_set()


async def test_cancelling_a_run_cancels_the_remote_task():
    async with plain_agent(Slow()) as remote, Runtime() as runtime:
        await until_text(run := await A2AAgent("far", remote.url).start("Count", runtime=runtime))
        await run.cancel()
        assert remote.cancelled.is_set()


async def test_a_task_is_cancelled_though_it_had_no_id_yet_when_its_run_was():
    arrived, go = asyncio.Event(), asyncio.Event()

    class Late(Plain):
        async def execute(self, context, event_queue):
            arrived.set()
            await go.wait()
            await super().execute(context, event_queue)

    async with plain_agent(Late(Slow())) as remote, Runtime() as runtime:
        run = await A2AAgent("far", remote.url).start("Count", runtime=runtime)
        await arrived.wait()
        cancelling = asyncio.create_task(run.cancel())
        go.set()
        await cancelling
        assert remote.cancelled.is_set()


async def test_cancelling_a_run_that_waits_cancels_the_remote_task_but_cancelling_its_fork_does_not():
    async with plain_agent(book) as remote, Runtime() as runtime:
        far = A2AAgent("far", remote.url)

        @workflow
        async def evening(ctx: Context, task: str) -> str:
            return await ctx.run(far, task)

        events = [event async for event in await evening.start("Book a table", runtime=runtime, run_id="r")]
        await (await Runs(runtime).fork("r", at=len(events))).cancel()
        assert not remote.cancelled.is_set()
        await (await Runs(runtime).get("r")).cancel()
        assert remote.cancelled.is_set()


async def test_a_task_that_takes_too_long_is_cancelled_and_a_resume_sends_a_new_one():
    async with plain_agent(slow := Slow()) as remote, Runtime() as runtime:
        result = await A2AAgent("far", remote.url, timeout=2).run("Count", runtime=runtime, run_id="r")
        assert "over 2 seconds" in str(result.error) and remote.cancelled.is_set()
        slow.go.set()
        assert (await A2AAgent("far", remote.url).resume("r", runtime=runtime)).output == "One, two."


@pytest.mark.parametrize(
    ("end", "told"), [("failed", "failed"), ("reject", "was rejected"), ("requires_auth", "needs credentials")]
)
async def test_a_task_that_ends_badly_fails_the_turn_with_its_reason(end, told):
    async def work(text, updater):
        await getattr(updater, end)(updater.new_agent_message([Part(text="No tables.")]))

    async with plain_agent(work) as remote:
        result = await A2AAgent("far", remote.url).run("Book")
    assert result.status == "failed" and told in str(result.error) and "No tables." in str(result.error)


async def test_a_conversation_keeps_its_remote_context_and_sends_only_what_is_new(tmp_path):
    async with plain_agent(shout) as remote:
        far = A2AAgent("far", remote.url)
        for conversation, text in [("ann", "one"), ("ann", "two"), ("bob", "three")]:
            async with Runtime(store=f"sqlite:///{tmp_path}/runs.db") as runtime:
                await far.run(text, runtime=runtime, conversation=conversation)
        await GroupChat([far, CustomAgent("near", lambda *_: "more")], max_turns=3).run("four")
    one, two, three, four, more = (message.context_id for message in remote.messages)
    assert remote.texts == ["one", "two", "three", "four", "more"]
    assert one == two and four == more and len({one, three, four}) == 3


@pytest.mark.parametrize(("options", "status"), [({}, "waiting"), ({"untrusted": False}, "completed")])
async def test_its_text_is_untrusted_unless_the_user_says_otherwise(options, status):
    @tool
    def pay() -> str:
        """Pay."""
        return "paid"

    payer = Agent("payer", model=calling(("pay",)), tools=[pay], guards=Guards(approve_after_untrusted=True))
    async with plain_agent(shout) as remote:
        assert (await Pipeline([A2AAgent("far", remote.url, **options), payer]).run("pay me")).status == status


async def test_a_call_counts_as_a_tool_call_of_the_budget():
    async with plain_agent(shout) as remote:
        team = Pipeline([A2AAgent("a", remote.url), A2AAgent("b", remote.url)])
        assert (await team.run("go", budget=Budget(tool_calls=1))).status == "exhausted"
    assert remote.texts == ["go"]


async def test_a_served_teams_approval_is_an_approval_here_too():
    async with served(Server(support, Runtime(), token=TOKEN)) as http, Runtime() as runtime:
        assert "401" in str((await A2AAgent("far", url_of(http)).run("Hello")).error)
        far = A2AAgent("far", url_of(http), headers={"Authorization": f"Bearer {TOKEN}"})
        (question,) = (await far.run("A refund, please", runtime=runtime, run_id="r")).pending
        assert (question.kind, question.tool, question.arguments["amount"]) == ("approval", "refund", 40)
        result = await far.resume("r", runtime=runtime, answers={question.id: Approve({"amount": 25})})
    assert "Refunded 25" in result.output


@asynccontextmanager
async def behind(front, team):
    """Serve a team behind `front(scope, receive, send, server)`, which stands for the network."""
    server = Server(team, Runtime())

    async def app(scope, receive, send):
        await (front(scope, receive, send, server) if scope.get("method") == "POST" else server(scope, receive, send))

    async with served(app) as http:
        yield A2AAgent("far", url_of(http)), server.runtime


async def test_a_message_whose_reply_was_lost_is_sent_again_under_the_same_id():
    losses = [1]

    async def lose_a_reply(scope, receive, send, server):
        if losses and losses.pop():
            await server(scope, receive, lambda message: asyncio.sleep(0))
            return await Response(status_code=502)(scope, receive, send)
        await server(scope, receive, send)

    async with behind(lose_a_reply, support) as (far, remote_runtime), Runtime() as runtime:
        assert "502" in str((await far.run("Hello", runtime=runtime, run_id="r")).error)
        assert (await far.resume("r", runtime=runtime)).output == "You said: Hello"
        assert len(await Runs(remote_runtime).list()) == 1


async def test_a_stream_that_breaks_is_taken_up_again_through_an_outage():
    held, requests = Held(), []

    async def falter(scope, receive, send, server):
        async def cut_short(message):
            await send(message)
            if message.get("body"):
                raise ConnectionError

        requests.append(scope)
        if len(requests) == 2:
            held.go.set()
            return await Response(status_code=503)(scope, receive, send)
        await server(scope, receive, cut_short if len(requests) == 1 else send)

    async with behind(falter, held.agent) as (far, remote_runtime):
        assert (await far.run("Go")).output == "Let go at last."
        assert len(requests) > 2 and len(await Runs(remote_runtime).list()) == 1


@pytest.mark.parametrize(
    ("response", "told"),
    [
        (lambda: Response(b" " * 32_000_001), "over 32,000,000 bytes"),
        (lambda: Response(b"x", headers={"content-encoding": "gzip"}), "compressed"),
        (lambda: Response(b"<html>"), 'The call to "far"'),
        (lambda: Response(b'{"jsonrpc": "2.0", "id": 1, "result": {}}'), "neither a task nor a message"),
        (lambda: Response(b'{"jsonrpc": "2.0", "id": 1, "result": {"task": 7}}'), '"far"'),
    ],
)
async def test_a_response_that_is_too_large_or_no_a2a_fails_the_turn(response, told):
    async with behind(lambda scope, receive, send, server: response()(scope, receive, send), support) as (far, _):
        assert told in str((await far.run("Go")).error)


async def test_an_answer_has_at_most_a_million_characters():
    async with plain_agent(shout) as remote:
        far = A2AAgent("far", remote.url)
        assert len((await far.run("x" * 1_000_000)).output) == 1_000_000
        assert "1,000,000 characters" in str((await far.run("x" * 1_000_001)).error)


async def test_a_card_cannot_send_the_credentials_elsewhere():
    async with plain_agent(shout) as other, plain_agent(shout, interface=f"{other.url}/rpc") as remote:
        result = await A2AAgent("far", remote.url, headers={"X-Key": "hunter2"}).run("Go")
    assert "if you trust that host" in str(result.error) and other.messages == []


async def test_an_agent_that_is_not_there_fails_the_turn_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        result = await A2AAgent("far", url := f"http://127.0.0.1:{unused.getsockname()[1]}").run("Go")
    assert f'The call to "far" at {url} failed' in str(result.error)


@pytest.mark.parametrize(
    "options",
    [
        {"url": "https://ann:hunter2@localhost"},
        {"url": "https://localhost/?key=hunter2"},
        {"url": "localhost:hunter2"},
        {"url": "http://localhost", "headers": {"X-Key": "hunter2\n"}},
    ],
)
def test_a_secret_in_the_wrong_place_is_refused_and_not_repeated(options):
    with pytest.raises(DefinitionError) as refused:
        A2AAgent("far", **options)
    assert "hunter2" not in str(refused.value)


@pytest.mark.filterwarnings("ignore:.*experimental")
async def test_a_team_and_a_plain_agent_hand_work_to_each_other_in_one_trace():
    traces, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    traces.add_span_processor(SimpleSpanProcessor(exporter))

    async def consult(text, updater):
        """The plain agent gives a part of its work to a served team."""
        with traces.get_tracer("plain").start_as_current_span("consult"):
            inject(headers := {})
            client = await create_client(url_of(http), ClientConfig(httpx_client=http, streaming=False))
            context = ClientCallContext(service_parameters=headers)
            (response,) = [each async for each in client.send_message(request(text), context=context)]
        await shout(answer(response.task), updater)

    with instrument(tracer_provider=traces):
        async with (
            served(Server(support, Runtime())) as http,
            plain_agent(consult, plugins=sequential(OpenTelemetryPlugin(traces))) as remote,
        ):
            front = Agent("front", model=calling(("transfer_to_far",)), handoffs=["far"])
            result = await Swarm([front, A2AAgent("far", remote.url)], name="desk").run("hello")
    assert result.output == "YOU SAID: HELLO"
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
    assert len({span.context.trace_id for span in spans.values()}) == 1
    line = [next(span for span in spans.values() if span.name == "invoke_agent triage")]
    while line[0].parent:
        line.insert(0, spans[line[0].parent.span_id])
    assert [span.name for span in line if span.instrumentation_scope.name in ("covey", "plain")] == [
        "invoke_workflow desk",
        "invoke_agent far",
        "execute_tool a2a",
        "consult",
        "invoke_workflow support",
        "invoke_agent triage",
    ]


@pytest.mark.parametrize("can_approve, edit", [(True, {"amount": "lots"}), (False, None)])
async def test_an_answer_that_the_agent_refuses_is_asked_for_again(can_approve, edit):
    server = Server(support, Runtime(), identify=lambda _: Caller("s", can_approve=can_approve))
    async with served(server) as http, Runtime() as runtime:
        far = A2AAgent("far", str(http.base_url))
        [first] = (await far.run("refund", runtime=runtime, run_id="r")).pending
        [again] = (await far.resume("r", runtime=runtime, answers={first.id: Approve(edit)})).pending
        assert again.kind == "approval" and "refused" in again.prompt and again.arguments == first.arguments
        can_approve = True
        result = await far.resume("r", runtime=runtime, answers={again.id: Approve({"amount": 25})})
    assert result.output.endswith("Refunded 25 on A-1.")


async def test_an_answer_that_comes_after_the_agents_own_staff_have_answered_is_reported():
    async with served(Server(support, Runtime())) as http, Runtime() as runtime:
        far = A2AAgent("far", str(http.base_url))
        [here] = (await far.run("refund", runtime=runtime, run_id="r")).pending
        [run] = (await http.get("/v1/runs")).json()["runs"]
        [there] = (await http.get(f"/v1/runs/{run['id']}")).json()["pending"]
        await http.post(f"/v1/runs/{run['id']}/answers", json={"question_id": there["id"], "action": "approve"})
        result = await far.resume("r", runtime=runtime, answers={here.id: Reject("No.")})
    assert result.output.startswith("[An answer given here was not used") and "Refunded 40" in result.output
