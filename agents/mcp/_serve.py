"""Agents as the tools of an MCP server."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from covey.agents.core._budget import Budget
from covey.agents.core._tool_names import safe_name
from covey.agents.core._values import to_text
from covey.agents.members._member import Member
from covey.runtime._errors import DefinitionError, MissingExtra
from covey.runtime._log import get_logger
from covey.runtime._runtime import Runtime

if TYPE_CHECKING:
    from mcp.server.mcpserver import MCPServer

log = get_logger("mcp")

MAX_TASK = 1_000_000


def as_mcp_server(
    *members: Member[Any],
    name: str = "covey",
    budget: Budget | None = None,
    runtime: Runtime | None = None,
    scope: str = "",
    deps: Any = None,
) -> "MCPServer[Any]":
    """An MCP server of the official SDK, called `name`, with a tool for each agent or team.

    Each call of a tool is a run, which gets `budget`, `runtime`, `scope` and `deps` as in `Member.run`. Start the
    server with `.run()` for stdio or `.run("streamable-http")`, or mount its `.streamable_http_app()`.
    """
    try:
        from mcp.server.mcpserver import MCPServer
    except ImportError as error:
        raise MissingExtra("Serving agents over MCP", "mcp") from error
    if not members or not all(isinstance(member, Member) for member in members):
        raise DefinitionError("as_mcp_server takes one or more agents or teams, as in as_mcp_server(writer, critic).")
    if len({safe_name(member.name) for member in members}) < len(members):
        raise DefinitionError(f"Each tool needs its own name, but these are {[member.name for member in members]}.")
    options = {"budget": budget, "runtime": runtime, "scope": scope, "deps": deps}
    server: MCPServer[Any] = MCPServer(name, log_level="WARNING")
    for member in members:
        description = member.description or f"Give a task to {member.name}."
        server.add_tool(
            _tool(member, options), safe_name(member.name), description=description, structured_output=False
        )
    return server


def _tool(member: Member[Any], options: dict[str, Any]) -> Callable[..., Awaitable[str]]:
    from mcp.server.mcpserver.exceptions import ToolError

    async def run(
        task: Annotated[str, Field(description="What to do, with all it needs.", max_length=MAX_TASK)],
    ) -> str:
        result = await member.run(task, **options)
        if result.status == "completed":
            return to_text(result.output)
        if result.status == "waiting":
            # The caller is a model, and must not be able to approve for a person.
            prompts = " ".join(question.prompt for question in result.pending)
            what = "a person" if result.pending else "a signal or a time"
            raise ToolError(f'Run "{result.id}" waits for {what}, and has no answer yet. {prompts}')
        if result.status == "exhausted":
            raise ToolError(str(result.error))
        # An error's text may reveal the server's internals.
        log.error("run_failed", agent=member.name, run_id=result.id, exc_info=result.error)
        raise ToolError(f'Run "{result.id}" ended as {result.status}. The reason is in the server\'s log.')

    return run
