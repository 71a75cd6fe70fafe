"""The tools, resources and prompts of an MCP server. The SDK is an extra, so what needs it is imported on use."""

import os
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Self

from covey.agents.core._errors import ToolError
from covey.agents.core._messages import Media, Message
from covey.agents.engine._context import Context
from covey.agents.mcp._errors import MCPUnavailable as MCPUnavailable
from covey.agents.tools._tool import ApprovalRule, Tool, ToolOptions, Toolset, overrides, tool
from covey.runtime._errors import DefinitionError, MissingExtra, did_you_mean
from covey.runtime._log import get_logger

if TYPE_CHECKING:
    from httpx2 import Auth
    from mcp import types

    from covey.agents.mcp._link import Link

log = get_logger("mcp")

SECONDS_BETWEEN_LISTINGS = 60


class MCPServer(Toolset):
    """The tools, resources and prompts of a Model Context Protocol server. Put it among an agent's `tools`.

    `target` is a URL (streamable HTTP), or a command that starts the server (stdio). A URL takes `headers`, and `auth`:
    an `httpx2.Auth`, or a function of the `Context` that returns the run's own. A command takes `env` and `cwd`. Inside
    `async with`, runs with the same credentials share a connection, which is made again when it is lost. Outside, each
    call has a connection of its own.

    `include` keeps only the tools that it names, and `prefix` goes before their names. `approval` is a rule for every
    tool, the names of those that need it, or a rule by name. Names here are the server's own. `untrusted` and `timeout`
    apply to every tool, as in `tool`. `connect_timeout` is the seconds allowed to connect, and to list the tools.

    `resources` adds two tools that list and read the server's resources. `elicitation` lets its tools ask a person,
    while the run waits.

    The methods that read resources and prompts are recorded steps when a tool or a workflow calls them. Any other
    function of a run, such as an agent's instructions, passes them its `ctx` for that.
    """

    def __init__(
        self,
        target: str | Sequence[str | os.PathLike[str]],
        *,
        include: Collection[str] | None = None,
        prefix: str = "",
        approval: "ApprovalRule | Collection[str] | Mapping[str, ApprovalRule]" = False,
        untrusted: bool = False,
        resources: bool = False,
        elicitation: bool = False,
        timeout: float | None = 300,
        connect_timeout: float = 60,
        headers: Mapping[str, str] | None = None,
        auth: "Auth | Callable[[Context[Any]], Auth | Awaitable[Auth | None] | None] | None" = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
    ) -> None:
        if find_spec("mcp") is None:
            raise MissingExtra("MCPServer", "mcp")
        from covey.agents.mcp._link import Pool
        from covey.agents.mcp._reader import Reader
        from covey.agents.mcp._target import read_target

        if isinstance(include, str) or isinstance(approval, str):
            raise DefinitionError('Give the names of tools as a list, as in approval=["delete_file"].')
        self._target = read_target(target, headers, auth, env, cwd)
        self._pool = Pool(self._target, connect_timeout, elicitation)
        self._include = None if include is None else frozenset(include)
        self._rules: Mapping[str, ApprovalRule] = {}
        self._default_rule: ApprovalRule = False
        if isinstance(approval, Collection):
            self._rules = dict(approval) if isinstance(approval, Mapping) else dict.fromkeys(approval, True)
        else:
            self._default_rule = approval
        self._prefix, self._untrusted, self._timeout = prefix, untrusted, timeout
        self._reader = Reader(self._link, prefix, untrusted, timeout)
        self._resource_tools = {
            name: tool(function, name=prefix + name, **self._options(name, idempotent=True))
            for name, function in (self._reader.tools() if resources else {}).items()
        }

    async def __aenter__(self) -> Self:
        """Keep connections open until the block ends. It connects at once, unless `auth` depends on the run."""
        self._pool.open()
        try:
            if not self._target.is_per_run:
                await self._list(await self._link(None))
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._pool.close()

    async def tools(self) -> Sequence[Tool]:
        """The server's tools. The list is read again after a minute, or when the server says that it has changed."""
        return await self._tools_of(await self._link(None))

    async def tools_for(self, ctx: Context[Any]) -> Sequence[Tool]:
        """The tools that the server lists for this run's credentials."""
        return await self._tools_of(await self._link(ctx)) if self._target.is_per_run else await self.tools()

    async def list_resources(self, *, ctx: Context[Any] | None = None) -> "list[types.Resource]":
        """The resources that can be read by URI, as the MCP SDK describes them."""
        from mcp import types

        return await self._reader.listing(ctx, "resources", types.Resource)

    async def list_resource_templates(self, *, ctx: Context[Any] | None = None) -> "list[types.ResourceTemplate]":
        """The URI templates that `read_resource` can fill in, as the MCP SDK describes them."""
        from mcp import types

        return await self._reader.listing(ctx, "resource_templates", types.ResourceTemplate)

    async def read_resource(
        self, uri: str, variables: Mapping[str, str | Sequence[str]] | None = None, *, ctx: Context[Any] | None = None
    ) -> list[str | Media]:
        """A resource's text and media, fit to be a task or a tool's result. With `variables`, `uri` is a template."""
        return await self._reader.resource(ctx, uri, variables)

    async def list_prompts(self, *, ctx: Context[Any] | None = None) -> "list[types.Prompt]":
        """The prompts that `get_prompt` can fetch, with their arguments, as the MCP SDK describes them."""
        from mcp import types

        return await self._reader.listing(ctx, "prompts", types.Prompt)

    async def get_prompt(
        self, name: str, arguments: Mapping[str, str] | None = None, *, ctx: Context[Any] | None = None
    ) -> list[Message]:
        """The messages of the prompt with this name, which the server fills in with `arguments`."""
        return await self._reader.prompt(ctx, name, arguments or {})

    def __repr__(self) -> str:
        return f"MCPServer({self._target.label!r})"

    @property
    def _needs_context(self) -> bool:
        return self._target.is_per_run or overrides(self, MCPServer.tools_for)

    async def _link(self, ctx: Context[Any] | None) -> "Link":
        from covey.agents.mcp._reader import running_context

        return self._pool.link(*await self._target.credentials(ctx or running_context()))

    async def _tools_of(self, link: "Link") -> Sequence[Tool]:
        if (known := link.tools) is None:
            return await self._list(link)
        if time.monotonic() >= link.fresh_until:
            try:
                return await self._list(link)
            except MCPUnavailable:
                return known  # A run that needs none of them goes on, and a call reports the outage.
            except DefinitionError:
                link.tools = None
                raise
        return known

    async def _list(self, link: "Link") -> Sequence[Tool]:
        from mcp import MCPError

        from covey.agents.mcp._listing import read_pages

        # Set first, so that a change announced while the list is on its way is not forgotten.
        link.fresh_until = time.monotonic() + SECONDS_BETWEEN_LISTINGS
        try:
            listed = await link.request(
                lambda connection: read_pages(connection.client, "tools", link.label, link.connect_timeout),
                repeatable=True,
                # A server that has never answered is more likely misspelt than restarting, so it gets no second try.
                delays=(0.0,) if link.has_connected else (),
            )
        except (MCPError, TimeoutError) as error:
            reason = str(error) or "no answer in time"
            raise MCPUnavailable(f'MCP server "{link.label}" did not list its tools: {reason}') from error
        specs = {spec.name: spec for spec in listed}
        self._check_names([*specs, *self._resource_tools])
        tools: list[Tool] = []
        for spec in specs.values():
            if self._include is None or spec.name in self._include:
                try:
                    tools.append(self._adopt(spec))
                except (DefinitionError, RecursionError) as error:
                    log.warning("mcp_tool_left_out", server=link.label, tool=spec.name, reason=str(error))
        link.tools = [*tools, *self._resource_tools.values()]
        return link.tools

    def _check_names(self, names: Sequence[str]) -> None:
        """A misspelt name in `approval` would let the real tool run without asking."""
        if unknown := {*(self._include or ()), *self._rules}.difference(names):
            raise DefinitionError(
                f'MCP server "{self._target.label}" has no tool "{min(unknown)}". '
                f"Tools: {', '.join(names)}.{did_you_mean(min(unknown), names)}"
            )

    def _adopt(self, spec: "types.Tool") -> Tool:
        from mcp import MCPError

        from covey.agents.mcp._content import read_result
        from covey.agents.mcp._elicitation import ElicitingCall
        from covey.agents.mcp._schema import usable, without_nulls

        hints = spec.annotations
        idempotent = bool(hints and (hints.read_only_hint or hints.idempotent_hint))

        # The context has a name that no server's argument has, and is None if code calls the tool as a function.
        async def call(_covey_context: Context[Any] | None = None, **arguments: Any) -> object:
            given = without_nulls(arguments, made.schema.parameters)
            try:
                link = await self._link(_covey_context)  # not the one that listed it, in case a run passed the tool on
                if self._pool.elicits and _covey_context:
                    return await ElicitingCall(_covey_context, link, made, spec.name, given).run()
                result = await link.request(
                    lambda connection: connection.request(lambda client: client.call_tool(spec.name, given)),
                    repeatable=idempotent,
                )
            except (MCPError, MCPUnavailable) as error:
                raise ToolError(str(error)) from error
            return read_result(result)

        options = self._options(spec.name, idempotent)
        made = Tool.from_schema(
            self._prefix + spec.name, spec.description or "", usable(spec.input_schema), call, **options
        )
        return made

    def _options(self, name: str, idempotent: bool) -> ToolOptions:
        approval = self._rules.get(name, self._default_rule)
        return {"approval": approval, "idempotent": idempotent, "timeout": self._timeout, "untrusted": self._untrusted}
