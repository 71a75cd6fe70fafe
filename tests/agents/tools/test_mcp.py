import asyncio
import os
import signal
import sys
from contextlib import asynccontextmanager

import httpx2
import psutil
import pytest
from fastapi import FastAPI
from mcp import Client
from mcp.server.mcpserver import Context
from mcp.server.mcpserver import MCPServer as SDKServer
from starlette.responses import Response

from covey import (
    Agent,
    Approve,
    Budget,
    DefinitionError,
    MCPServer,
    MCPUnavailable,
    Media,
    Runtime,
    as_mcp_server,
    tool,
)
from covey.testing import ScriptedModel
from support import mcp_shop
from support.mcp_clients import call, caller, serving, url, with_sessions

SHOP = [sys.executable, mcp_shop.__file__]


@pytest.fixture
def ledger(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_LEDGER", str(tmp_path / "ledger"))
    (tmp_path / "ledger").touch()
    return tmp_path / "ledger"


def stdio(ledger, **options):
    return MCPServer(SHOP, env={"SHOP_LEDGER": str(ledger)}, **options)


@pytest.fixture
async def shop_url(ledger):
    async with serving(mcp_shop.server.streamable_http_app()) as port:
        yield url(port)


async def test_a_server_over_stdio_serves_every_run_from_one_process_that_ends_with_it(ledger, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    async with stdio(ledger) as server:
        assert await call(server, "add", a=2, b=3) == "5"
        assert await call(server, "variable", name="OPENAI_API_KEY") == "unset"
        [pid] = set(await asyncio.gather(*(call(server, "pid") for _ in range(5))))
    assert not psutil.pid_exists(int(pid))


async def test_a_server_over_http_gets_its_headers_and_needs_no_opening(shop_url):
    server = MCPServer(shop_url, headers={"X-Tenant": "acme"})
    assert await call(server, "header", name="x-tenant") == "acme"


async def test_errors_and_media_reach_the_model(shop_url):
    async with MCPServer(shop_url) as server:
        results = [
            (await caller(server, name, **arguments).run("Go.")).messages[-2]
            for name, arguments in [("fail", {}), ("add", {"a": "two"}), ("picture", {})]
        ]
    assert [result.is_error for result in results] == [True, True, False]
    assert "out of stock" in results[0].text
    assert results[2].media == (Media(b"pixels", "image/png"),)


async def test_tools_can_be_chosen_and_prefixed_and_take_their_hints(shop_url):
    tools = await MCPServer(shop_url, include=["add", "refund"], prefix="shop_").tools()
    assert {each.name: each.idempotent for each in tools} == {"shop_add": True, "shop_refund": False}


async def test_a_call_waits_for_approval_and_counts_against_the_budget(shop_url, ledger):
    async with Runtime() as rt, MCPServer(shop_url, approval=["refund"]) as server:
        agent = caller(server, "refund", invoice="A1")
        waiting = await agent.run("Go.", runtime=rt)
        assert (waiting.status, ledger.read_text()) == ("waiting", "")
        done = await agent.resume(waiting.id, runtime=rt, answers={waiting.pending[0].id: Approve()})
        assert (done.output, done.usage.tool_calls, ledger.read_text()) == ("refunded A1", 1, "A1\n")
        assert (await caller(server, "add", a=1, b=1).run("Go.", budget=Budget(tool_calls=0))).status == "exhausted"


async def test_a_rule_sees_only_the_arguments_and_code_can_call_a_tool_as_a_function(shop_url):
    seen = []
    server = MCPServer(shop_url, include=["add"], approval=lambda arguments: seen.append(arguments))
    assert (await call(server, "add", a=1, b=2), seen) == ("3", [{"a": 1, "b": 2}])
    assert await (await server.tools())[0](a=2, b=2) == "4"


async def test_a_misspelt_name_in_approval_is_refused(shop_url):
    with pytest.raises(DefinitionError, match='Did you mean "refund"'):
        await MCPServer(shop_url, approval=["refnud"]).tools()


async def test_a_call_that_hangs_times_out_and_the_connection_lives_on(shop_url):
    async with MCPServer(shop_url, timeout=1) as server:
        assert "took over 1 seconds" in await call(server, "hang")
        assert await call(server, "add", a=1, b=1) == "2"


async def test_a_process_that_dies_is_started_again_and_only_safe_calls_are_repeated(ledger):
    async with stdio(ledger) as server:
        assert await call(server, "crash_once") == "survived"
        assert "may or may not have taken effect" in await call(server, "pay_and_crash")
        assert ledger.read_text().split() == ["read", "read", "paid"]
        os.kill(pid := int(await call(server, "pid")), signal.SIGKILL)
        while psutil.pid_exists(pid):
            await asyncio.sleep(0.01)
        assert await call(server, "refund", invoice="A1") == "refunded A1"


@pytest.mark.parametrize("protocol", [lambda app: app, with_sessions], ids=["stateless", "sessions"])
async def test_a_server_over_http_is_found_again_after_it_restarts(protocol, ledger):
    async with serving(protocol(mcp_shop.server.streamable_http_app())) as port:
        server = await MCPServer(url(port)).__aenter__()
    try:
        during_the_outage = asyncio.create_task(call(server, "refund", invoice="A1"))
        async with serving(protocol(mcp_shop.server.streamable_http_app()), port):
            assert await during_the_outage == "refunded A1"
        assert ledger.read_text() == "A1\n"
    finally:
        await server.__aexit__()


@pytest.mark.parametrize("protocol", [lambda app: app, with_sessions], ids=["stateless", "sessions"])
async def test_a_tool_that_a_server_announces_is_offered_without_waiting_for_the_next_listing(protocol, monkeypatch):
    monkeypatch.setattr("covey.agents.mcp._toolset.SECONDS_BETWEEN_LISTINGS", float("inf"))
    growing = SDKServer("growing", log_level="CRITICAL")

    @growing.tool()
    async def install(name: str, ctx: Context) -> None:
        growing.add_tool(lambda: "here", name)
        await (ctx.session.send_tool_list_changed() if protocol is with_sessions else ctx.notify_tools_changed())

    async with serving(protocol(growing.streamable_http_app())) as port, MCPServer(url(port)) as server:
        for name in ("first", "second"):
            await call(server, "install", name=name)
            while name not in [each.name for each in await server.tools()]:
                await asyncio.sleep(0.01)
            assert await call(server, name) == "here"


async def test_a_server_that_cannot_be_used_says_why_without_its_secrets(tmp_path):
    with pytest.raises(MCPUnavailable, match=r'"absent" cannot be reached.*No such file') as missing:
        await MCPServer([tmp_path / "absent", "--key=secret"]).tools()
    with pytest.raises(MCPUnavailable, match=r"no answer in 0\.2 seconds"):
        await MCPServer(["sh", "-c", "cat > /dev/null"], connect_timeout=0.2).tools()
    with pytest.raises(MCPUnavailable, match="cannot be reached"):
        await MCPServer(["sh", "-c", "exit 1"]).tools()
    app = FastAPI()
    app.post("/mcp")(lambda: Response(status_code=401))
    async with serving(app) as port:
        with pytest.raises(MCPUnavailable, match=r"401.*credentials") as refused:
            await MCPServer(f"{url(port)}?key=secret").tools()
    assert "secret" not in f"{missing.value}{refused.value}"


async def test_a_server_opened_in_a_lifespan_is_used_and_restarted_from_requests(ledger, caplog):
    server, rt, tasks = stdio(ledger), Runtime(), asyncio.all_tasks()

    @asynccontextmanager
    async def lifespan(app):
        async with rt, server:
            yield

    app = FastAPI(lifespan=lifespan)

    @app.get("/{name}")
    async def handle(name: str) -> str:
        return (await caller(server, name).run("Go.", runtime=rt)).output

    async with serving(app) as port, httpx2.AsyncClient(base_url=f"http://127.0.0.1:{port}", timeout=60) as http:
        assert (await http.get("/crash_once")).json() == "survived"
        [pid] = {response.json() for response in await asyncio.gather(*(http.get("/pid") for _ in range(5)))}
    assert not psutil.pid_exists(int(pid))
    assert not [record for record in caplog.records if record.levelname == "ERROR"]
    assert asyncio.all_tasks() == tasks


async def test_an_agent_is_served_as_a_tool_over_http():
    echo = Agent("Echo (EU)", description="Repeats.", model=ScriptedModel(lambda request: request.messages[-1].text))
    async with serving(as_mcp_server(echo).streamable_http_app()) as port, Client(url(port)) as client:
        [offered] = (await client.list_tools()).tools
        result = await client.call_tool(offered.name, {"task": "Hello"})
    assert (offered.description, result.content[0].text, result.is_error) == ("Repeats.", "Hello", False)


async def test_an_agent_served_over_stdio_is_another_agents_tool():
    program = (
        "from covey import Agent, as_mcp_server\n"
        "from covey.testing import ScriptedModel\n"
        "as_mcp_server(Agent('shouter', model=ScriptedModel(lambda request: request.messages[-1].text.upper()))).run()"
    )
    async with MCPServer([sys.executable, "-c", program]) as server:
        assert await call(server, "shouter", task="quiet") == "QUIET"


async def test_a_served_run_that_does_not_complete_is_an_error():
    @tool(approval=True)
    def pay() -> str:
        return "paid"

    def broken(request):
        raise RuntimeError("password=hunter2")

    members = [caller(pay, "pay"), Agent("broken", model=ScriptedModel(broken))]
    async with (
        Client(as_mcp_server(*members)) as free,
        Client(as_mcp_server(*members, budget=Budget(tokens=1))) as poor,
    ):
        results = [
            await client.call_tool(name, {"task": "Go."})
            for client, name in [(free, "caller"), (poor, "caller"), (free, "broken")]
        ]
    waiting, exhausted, failed = (result.content[0].text for result in results)
    assert all(result.is_error for result in results)
    assert "waits for a person" in waiting
    assert "tokens" in exhausted
    assert "failed" in failed and "hunter2" not in failed
