"""A server's resources and prompts."""

import sys

import pytest
from mcp import types
from mcp.server import Server
from mcp.server.mcpserver import MCPServer as SDKServer
from mcp.server.mcpserver.prompts.base import AssistantMessage, UserMessage

from covey import Agent, Context, DefinitionError, MCPServer, Media, Message, Runtime, ToolError, workflow
from covey.testing import ScriptedModel
from support import mcp_shop
from support.mcp_clients import call, caller, serving, url

LONG = "".join(f"{number:09}\n" for number in range(9000))


@pytest.fixture
async def library():
    """The URL of a server whose visitor count and greeting change with each read."""
    server, visits = SDKServer("library", log_level="CRITICAL"), iter(range(1, 100))

    def offer(uri, function, **options):
        server.resource(uri, name=uri.partition("://")[0], **options)(function)

    offer("visits://count", lambda: str(next(visits)), description="Visitors\nso far.")
    offer("logo://main", lambda: b"pixels", mime_type="image/png")
    offer("text://long", lambda: LONG)
    offer("text://huge", lambda: "x" * 10_000_001)

    @server.resource("books://{title}")
    def book(title: str) -> str:
        return f"All of {title}"

    @server.prompt()
    def review(title: str) -> list:
        return [UserMessage(f"Review {title}."), AssistantMessage("How long?")]

    @server.prompt()
    def greeting() -> str:
        return f"Greet visitor {next(visits)}."

    async with serving(server.streamable_http_app(json_response=True)) as port:
        yield url(port)


async def test_code_lists_and_reads_resources_and_fills_in_templates(library):
    async with MCPServer(library) as server:
        assert "logo://main" in [each.uri for each in await server.list_resources()]
        [template] = await server.list_resource_templates()
        assert await server.read_resource(template.uri_template, {"title": "Q&A / 2?"}) == ["All of Q&A / 2?"]
        assert await server.read_resource("logo://main") == [Media(b"pixels", "image/png", "logo://main")]
        with pytest.raises(DefinitionError, match=r"takes \['title'\], not \['titel'\]"):
            await server.read_resource(template.uri_template, {"titel": "Emma"})
        with pytest.raises(ToolError, match='did not give the resource "maps://oslo"'):
            await server.read_resource("maps://oslo")
        with pytest.raises(ToolError, match="the most is 10,000,000"):
            await server.read_resource("text://huge")


async def test_resources_and_prompts_are_read_over_stdio():
    async with MCPServer([sys.executable, mcp_shop.__file__]) as server:
        assert await server.read_resource("shop://hours") == ["9 to 5"]
        assert await server.get_prompt("apology", {"to": "Ann"}) == [Message("user", "Apologise to Ann.")]


async def test_a_prompt_is_a_history_or_instructions(library):
    server = MCPServer(library)
    assert [each.name for each in await server.list_prompts()] == ["review", "greeting"]
    with pytest.raises(ToolError, match='did not give the prompt "review"'):
        await server.get_prompt("review")

    async def instructions(ctx: Context) -> str:
        return "\n".join(message.text for message in await server.get_prompt("greeting", ctx=ctx))

    echo = ScriptedModel(lambda request: " ".join(f"{each.role}: {each.text}" for each in request.messages))
    history = await server.get_prompt("review", {"title": "Emma"})
    result = await Agent("critic", model=echo, instructions=instructions).run("Short.", history=history)
    assert result.output == "system: Greet visitor 1. user: Review Emma. assistant: How long? user: Short."


@pytest.mark.parametrize("untrusted", [False, True])
async def test_a_resumed_run_sees_what_it_read_before_without_the_server(untrusted, library):
    server, seen = MCPServer(library, untrusted=untrusted), []

    @workflow
    async def visit(ctx: Context, task: str) -> bool:
        seen.append(
            [
                await server.read_resource("visits://count"),
                await server.read_resource("visits://count"),
                await server.read_resource("logo://main"),
                (await server.get_prompt("greeting"))[0].text,
                await server.list_resources(),
            ]
        )
        await ctx.ask("Go on?")
        return ctx.untrusted

    async with Runtime() as rt:
        waiting = await visit.run("Go.", runtime=rt)
        server = MCPServer(["false"], untrusted=untrusted)
        done = await visit.resume(waiting.id, runtime=rt, answers={waiting.pending[0].id: "Yes."})
    assert (seen[0][:2], seen[0][3]) == ([["1"], ["2"]], "Greet visitor 3.")
    assert (seen[-1], len(seen) > 1, done.output) == (seen[0], True, untrusted)


async def test_an_agent_is_offered_resources_only_if_the_program_asks(library):
    assert await MCPServer(library).tools() == []
    async with MCPServer(library, resources=True, prefix="lib_", untrusted=True) as server:
        assert [each.name for each in await server.tools()] == ["lib_list_resources", "lib_read_resource"]
        listing = await call(server, "lib_list_resources")
        assert listing.startswith("[Data from an outside source")
        assert {"visits://count (visits): Visitors so far.", "books://{title} (book)"} <= set(listing.splitlines())
        logo = (await caller(server, "lib_read_resource", uri="logo://main").run("Go.")).messages[-2]
        assert logo.media[0].data == b"pixels"
    guarded = MCPServer(library, resources=True, approval=["read_resource"])
    assert (await caller(guarded, "read_resource", uri="text://long").run("Go.")).status == "waiting"


async def test_a_model_reads_a_long_resource_in_pages(library):
    async with MCPServer(library, resources=True) as server:
        pages = [await call(server, "read_resource", uri="text://long", start=at) for at in (0, 40_000, 80_000)]
        assert "must be from 0 to 90000" in await call(server, "read_resource", uri="text://long", start=-1)
    assert pages[0].endswith("call again with start=40000.]")
    assert "".join(page.partition("\n[There are")[0] for page in pages) == LONG


async def test_a_listing_follows_its_pages_but_not_for_ever(monkeypatch):
    async def three_pages(context, params):
        at = int(params.cursor or 0) if params else 0
        entry = types.Resource(uri=f"page://{at}", name="page")
        return types.ListResourcesResult(resources=[entry], next_cursor=str(at + 1) if at < 2 else None)

    app = Server("only resources", on_list_resources=three_pages).streamable_http_app()
    async with serving(app) as port, MCPServer(url(port)) as server:
        assert [each.uri for each in await server.list_resources()] == ["page://0", "page://1", "page://2"]
        assert (await server.tools(), await server.list_prompts()) == ([], [])
        monkeypatch.setattr("covey.agents.mcp._listing.MOST", {"resources": 2})
        with pytest.raises(DefinitionError, match="more than 2 resources, or lists without end"):
            await server.list_resources()
