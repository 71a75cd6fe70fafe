"""A server's questions during a tool call, on the current protocol and on the older one."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import httpx2
import pytest
from mcp import types
from mcp.server.mcpserver import Context as ServerContext

from covey import Budget, Context, DefinitionError, Done, MCPServer, Reject, Retry, Runs, Runtime, workflow
from covey.server import Server
from support import mcp_clients, mcp_travel
from support.mcp_clients import call, caller, serving, url, with_sessions
from support.mcp_travel import PAGE, make_server, note, noted

TRAVEL = [sys.executable, mcp_travel.__file__]
KEY = "k" * 32


@pytest.fixture(autouse=True)
def env(tmp_path, monkeypatch):
    (ledger := tmp_path / "ledger").touch()
    monkeypatch.setenv("TRAVEL_LEDGER", str(ledger))
    return {"TRAVEL_LEDGER": str(ledger)}


@pytest.fixture
async def rt():
    async with Runtime() as runtime:
        yield runtime


@asynccontextmanager
async def travel(older=False):
    app = make_server().streamable_http_app()
    async with serving(with_sessions(app) if older else app) as port, MCPServer(url(port), elicitation=True) as server:
        yield server


@asynccontextmanager
async def killed_afterwards(**options):
    """Another process, which runs `mcp_clients.work`."""
    program = [sys.executable, "-P", mcp_clients.__file__, json.dumps(options)]
    process = await asyncio.create_subprocess_exec(*program, stdout=asyncio.subprocess.PIPE)
    try:
        yield process
    finally:
        process.kill()
        await process.wait()


async def answer(agent, rt, result, *answers):
    for each in answers:
        [question] = result.pending
        result = await agent.resume(result.id, runtime=rt, answers={question.id: each})
    return result


@pytest.mark.parametrize(
    ("transport", "setting", "must_start_again"),
    [
        ("http", {}, False),
        ("http", {"TRAVEL_OLDER": "1"}, True),
        ("stdio", {"TRAVEL_KEY": KEY}, False),
        ("stdio", {}, True),
        ("stdio", {"TRAVEL_OLDER": "1"}, True),
    ],
    ids=["http", "older http", "stdio", "stdio that forgets", "older stdio"],
)
async def test_a_question_is_answered_after_its_process_is_killed(transport, setting, must_start_again, env, tmp_path):
    store = f"sqlite:///{tmp_path / 'runs.db'}"
    async with AsyncExitStack() as stack:
        target, env = TRAVEL, env | setting
        if transport == "http":
            app = make_server().streamable_http_app()
            target, env = url(await stack.enter_async_context(serving(with_sessions(app) if setting else app))), None
        async with killed_afterwards(store=store, target=target, name="book", env=env, city="Oslo") as first:
            assert await first.stdout.readline() == b"waiting\n"

        rt = await stack.enter_async_context(Runtime(store=store))
        run = await Runs(rt).get("trip")
        [question] = (await run.wait()).pending
        assert (question.kind, "Which seats to Oslo?" in question.prompt) == ("input", True)
        await run.answer(question.id, '{"count": 2}')
        server = await stack.enter_async_context(MCPServer(target, env=env, elicitation=True))
        agent = caller(server, "book", city="Oslo")
        result = await agent.resume("trip", runtime=rt)
        if must_start_again:
            assert ([each.kind for each in result.pending], noted()) == (["interrupted"], [])
            result = await answer(agent, rt, result, Retry())
    assert (result.output, result.usage.tool_calls, noted()) == ("2 in economy to Oslo", 1, ["booked Oslo"])


async def test_a_wrong_answer_is_asked_again_with_its_cause_and_never_reaches_the_server(rt):
    async with travel() as server:
        agent = caller(server, "book", city="Oslo")
        result = await agent.run("Go.", runtime=rt, budget=Budget(tool_calls=1))
        assert "- count (integer, required, maximum 9, minimum 1): How many travel" in result.pending[0].prompt
        with pytest.raises(DefinitionError, match="takes text"):
            await answer(agent, rt, result, Retry())
        for wrong, cause in [
            ("two", "not a JSON object"),
            ("{}", "'count' is a required property"),
            ('{"count": 12}', "count: 12 is greater than the maximum of 9"),
            ('{"count": 1, "cabin": "hold"}', "cabin: 'hold' is not one of"),
            ('{"count": 1, "pets": 2}', 'no field "pets"'),
        ]:
            result = await answer(agent, rt, result, wrong)
            assert cause in result.pending[0].prompt.splitlines()[0]
        result = await answer(agent, rt, result, '{"count": 3, "cabin": "first"}')
    assert (result.output, noted()) == ("3 in first to Oslo", ["booked Oslo"])


@pytest.mark.parametrize(("older", "told"), [(False, "not booked: decline"), (True, "A person declined")])
async def test_a_person_can_decline(older, told, rt):
    async with travel(older) as server:
        agent = caller(server, "book", city="Oslo")
        result = await answer(agent, rt, await agent.run("Go.", runtime=rt), "Decline")
    assert (told in result.output, noted()) == (True, [])


@pytest.mark.parametrize(
    ("verdict", "told", "effects"),
    [
        (Retry(), "held for Ann", ["deposit", "deposit", "held"]),
        (Reject("Once is enough."), "Once is enough.", ["deposit"]),
        (Done("I held it by hand."), "I held it by hand.", ["deposit"]),
    ],
)
async def test_an_effect_from_before_the_question_is_repeated_only_if_a_person_says_so(verdict, told, effects, rt):
    async with travel(older=True) as server:
        agent = caller(server, "hold")
        waiting = await agent.run("Go.", runtime=rt)
        assert (await agent.resume(waiting.id, runtime=rt)).pending == waiting.pending
        waiting = await answer(agent, rt, waiting, "Ann")
        assert ("is done twice" in waiting.pending[0].prompt, noted()) == (True, ["deposit"])
        result = await answer(agent, rt, waiting, verdict)
    assert (told in result.output, noted()) == (True, effects)


@pytest.mark.parametrize("protocol", [lambda app: app, with_sessions], ids=["stateless", "sessions"])
async def test_an_idempotent_call_starts_again_by_itself_and_no_question_is_asked_twice(protocol, rt):
    result, port = None, 0
    for text in (None, '{"count": 2}', "007"):
        async with serving(protocol(make_server().streamable_http_app()), port) as port:  # It has forgotten the call.
            agent = caller(MCPServer(url(port), elicitation=True), "quote", city="Oslo")
            result = await (answer(agent, rt, result, text) if result else agent.run("Go.", runtime=rt))
    assert result.output == "200 for 007 to Oslo"


@pytest.mark.parametrize("older", [False, True])
async def test_runs_that_share_a_connection_each_get_their_own_question(older, rt):
    cities = [f"City {number}" for number in range(8)]
    async with travel(older) as server:
        results = await asyncio.gather(*(caller(server, "book", city=city).run("Go.", runtime=rt) for city in cities))
    assert all(f"to {city}?" in result.pending[0].prompt for city, result in zip(cities, results, strict=True))


async def test_a_connection_lost_after_the_answer_does_not_repeat_the_call(env, rt):
    async with MCPServer(TRAVEL, env=env | {"TRAVEL_KEY": KEY}, elicitation=True) as server:
        agent = caller(server, "book_and_crash", city="Oslo")
        result = await answer(agent, rt, await agent.run("Go.", runtime=rt), '{"count": 1}')
    assert ("may or may not have taken effect" in result.output, noted()) == (True, ["booked"])


class Held:
    """Adds the tool `slow`, which stops in its first request or in its second until it is let go."""

    def __init__(self, server, with_answer):
        self.reached, self.go = asyncio.Event(), asyncio.Event()

        @server.tool()
        async def slow(ctx: ServerContext) -> str | types.InputRequiredResult:
            note("second" if ctx.input_responses else "first")
            if bool(ctx.input_responses) == with_answer:
                self.reached.set()
                await self.go.wait()
            form = types.ElicitRequestFormParams(message="Sure?", requested_schema={"type": "object", "properties": {}})
            asked = types.InputRequiredResult(input_requests={"sure": types.ElicitRequest(params=form)})
            return "finished" if ctx.input_responses else asked


async def test_a_question_that_comes_during_a_shutdown_is_asked_when_the_run_resumes(tmp_path):
    store, held = f"sqlite:///{tmp_path / 'runs.db'}", Held(sdk := make_server(), with_answer=False)

    async with serving(sdk.streamable_http_app()) as port, MCPServer(url(port), elicitation=True) as server:
        agent = caller(server, "slow")
        async with Runtime(store=store, grace=0) as rt:
            await agent.start("Go.", runtime=rt, run_id="slow")
            await held.reached.wait()
            asyncio.get_running_loop().call_soon(held.go.set)  # The reply takes many more turns of the loop.
        async with Runtime(store=store) as rt:
            result = await answer(agent, rt, await agent.resume("slow", runtime=rt), "accept")
    assert (result.output, noted()) == ("finished", ["first", "second"])


async def test_a_kill_while_the_answer_is_with_the_server_leaves_the_call_to_a_person(tmp_path):
    store, held = f"sqlite:///{tmp_path / 'runs.db'}", Held(sdk := make_server(), with_answer=True)
    async with serving(sdk.streamable_http_app()) as port, Runtime(store=store) as rt:
        agent = caller(MCPServer(url(port), elicitation=True), "slow")
        [question] = (await agent.run("Go.", runtime=rt, run_id="trip")).pending
        async with killed_afterwards(store=store, target=url(port), name="slow", answers={question.id: "accept"}):
            await held.reached.wait()
        result = await agent.resume("trip", runtime=rt)
    assert ([each.kind for each in result.pending], noted()) == (["interrupted"], ["first", "second"])


async def test_a_person_is_sent_to_a_page_but_only_to_one_on_the_web(rt):
    async with travel() as server:
        agent = caller(server, "pay")
        result = await answer(agent, rt, await agent.run("Go.", runtime=rt), "4111 1111")
        assert f"Open {PAGE} " in result.pending[0].prompt
        assert (await answer(agent, rt, result, "done")).output == "payment: accept"
        assert "not http(s)" in await call(server, "pay", page="javascript:alert(1)")
        assert "over 20,000 characters" in await call(server, "pay", page=PAGE + "1" * 20_000)


async def test_a_call_that_is_refused_until_a_page_is_visited_is_then_sent_again(rt):
    async with travel(older=True) as server:
        agent = caller(server, "miles")
        result = await answer(agent, rt, await agent.run("Go.", runtime=rt), "done")
        assert "Link your account." in result.pending[0].prompt
        note("linked")
        assert (await answer(agent, rt, result, "done")).output == "900 miles"


async def test_a_step_of_a_workflow_can_ask(rt):
    async with travel() as server:
        book = next(each for each in await server.tools() if each.name == "book")

        @workflow
        async def trip(ctx: Context, city: str) -> str:
            return await ctx.step(book, city=city)

        result = await answer(trip, rt, await trip.run("Oslo", runtime=rt), '{"count": 1}')
    assert (result.output, noted()) == ("1 in economy to Oslo", ["booked Oslo"])


async def test_a_question_is_answered_through_the_http_server(rt):
    async with (
        travel() as server,
        serving(Server(caller(server, "book", city="Oslo"), rt)) as port,
        httpx2.AsyncClient(base_url=f"http://127.0.0.1:{port}/v1") as http,
    ):
        run = (await http.post("/runs", json={"task": "Go.", "wait": True})).json()
        reply = {"question_id": run["pending"][0]["id"], "action": "reply", "text": '{"count": 4}'}
        (await http.post(f"/runs/{run['id']}/answers", json=reply)).raise_for_status()
        result = await caller(server, "book", city="Oslo").resume(run["id"], runtime=rt)
    assert (result.output, noted()) == ("4 in economy to Oslo", ["booked Oslo"])


async def test_a_server_cannot_make_a_run_wait_unless_the_program_allows_it():
    async with serving(make_server().streamable_http_app()) as port:
        result = await caller(MCPServer(url(port)), "book", city="Oslo").run("Go.")
    assert (result.status, "elicitation" in result.output, noted()) == ("completed", True, [])
