"""Reading a server's resources and prompts: for code, as recorded steps, and for a model, as tools."""

import json
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import anyio
from mcp import InvalidUriTemplate, MCPError, UriTemplate, types
from pydantic import BaseModel

from covey.agents.core._errors import ToolError
from covey.agents.core._messages import Media, Message
from covey.agents.engine._context import Context, calling_tool
from covey.agents.mcp._connection import Connection
from covey.agents.mcp._content import read_block, read_contents
from covey.agents.mcp._errors import MCPUnavailable
from covey.agents.mcp._link import Link
from covey.agents.mcp._listing import Kind, read_pages
from covey.agents.tools._tool import Tool
from covey.runtime._errors import DefinitionError

Model = TypeVar("Model", bound=BaseModel)

LONGEST_READ = 10_000_000
PAGE = 40_000
"""Characters that a model gets at once, which leaves room below the limit on a tool's result."""


class Reader:
    """`find_link` gives the link that has a run's credentials."""

    def __init__(
        self,
        find_link: Callable[[Context[Any] | None], Awaitable[Link]],
        prefix: str,
        untrusted: bool,
        timeout: float | None,
    ) -> None:
        self._find_link, self._prefix, self._untrusted, self._timeout = find_link, prefix, untrusted, timeout

    async def listing(self, ctx: Context[Any] | None, kind: Kind, model: type[Model]) -> list[Model]:
        found = await self._recorded(ctx, f"list_{kind}", partial(self._list, kind))
        return [model.model_validate(each) for each in found]

    async def resource(
        self, ctx: Context[Any] | None, uri: str, variables: Mapping[str, str | Sequence[str]] | None
    ) -> list[str | Media]:
        uri = str(uri) if variables is None else _expanded(uri, variables)
        return _parts(await self._recorded(ctx, "read_resource", self._read, uri=uri))

    async def prompt(self, ctx: Context[Any] | None, name: str, arguments: Mapping[str, str]) -> list[Message]:
        if not all(isinstance(value, str) for value in arguments.values()):
            raise DefinitionError(f'The arguments of prompt "{name}" must be text, not {dict(arguments)!r:.200}.')
        found = await self._recorded(ctx, "get_prompt", self._get, name=name, arguments=dict(arguments))
        messages = []
        for each in types.GetPromptResult.model_validate(found).messages:
            part = read_block(each.content)
            text, media = (part, ()) if isinstance(part, str) else ("", (part,))
            messages.append(Message(each.role, text, media=media, untrusted=self._untrusted))
        return messages

    def tools(self) -> dict[str, Callable[..., Awaitable[object]]]:
        """The functions to offer a model, by name. Their own calls are recorded, so they read directly."""

        async def list_resources(ctx: Context[Any], start: int = 0) -> str:
            """List the documents and data that can be read by URI, and the templates from which to make more URIs.

            Args:
                start: The character to go on from, if an earlier result said that there is more.
            """
            found = [*await self._list("resources", ctx), *await self._list("resource_templates", ctx)]
            return _page("\n".join(map(_line, found)) or "There are none.", start)

        async def read_resource(ctx: Context[Any], uri: str, start: int = 0) -> list[str | Media] | str:
            """Read a document or data by its URI.

            Args:
                uri: A listed URI, or a listed template with a value in place of each {variable}.
                start: The character to go on from, if an earlier result said that there is more.
            """
            parts = _parts(await self._read(ctx, uri))
            text = _page("\n".join(part for part in parts if isinstance(part, str)), start)
            media = [] if start else [part for part in parts if isinstance(part, Media)]
            return [text, *media] if media else text

        return {"list_resources": list_resources, "read_resource": read_resource}

    async def _recorded(
        self, ctx: Context[Any] | None, name: str, read: Callable[..., Awaitable[Any]], /, **given: Any
    ) -> Any:
        """The plain data that `read` gives. In a run it is a step, and so is read once."""
        if (ctx := ctx or running_context()) is None:
            return await read(None, **given)

        async def step(ctx: Context[Any], **given: Any) -> Any:
            return await read(ctx, **given)

        options: dict[str, Any] = {"idempotent": True, "untrusted": self._untrusted, "timeout": None}
        return await ctx.step(Tool.from_schema(self._prefix + name, "", {}, step, validate=False, **options), **given)

    async def _list(self, kind: Kind, ctx: Context[Any] | None) -> Any:
        link = await self._find_link(ctx)
        return await self._fetch(
            link, "list them", lambda connection: read_pages(connection.client, kind, link.label, None)
        )

    async def _read(self, ctx: Context[Any] | None, uri: str) -> Any:
        return await self._fetch(
            await self._find_link(ctx),
            f'give the resource "{uri:.200}"',
            lambda connection: connection.request(lambda client: client.read_resource(uri)),
        )

    async def _get(self, ctx: Context[Any] | None, name: str, arguments: dict[str, str]) -> Any:
        return await self._fetch(
            await self._find_link(ctx),
            f'give the prompt "{name:.200}"',
            lambda connection: connection.request(lambda client: client.get_prompt(name, arguments)),
        )

    async def _fetch(self, link: Link, what: str, send: Callable[[Connection], Awaitable[Any]]) -> Any:
        failed = f'MCP server "{link.label}" did not {what}'
        try:
            with anyio.fail_after(self._timeout):
                result = await link.request(send, repeatable=True)
        except MCPError as error:
            raise ToolError(f"{failed}: {error}") from error
        except TimeoutError:
            raise MCPUnavailable(f"{failed} in {self._timeout:g} seconds.") from None
        data = [*map(_plain, result)] if isinstance(result, list) else _plain(result)
        if (size := len(json.dumps(data, ensure_ascii=False))) > LONGEST_READ:
            raise ToolError(f"{failed}: its reply has {size:,} characters, and the most is {LONGEST_READ:,}.")
        return data


def running_context() -> Context[Any] | None:
    """The context of the tool or workflow that is calling, if one is."""
    ctx = calling_tool.get()
    return ctx if ctx and (ctx._calls.is_open or ctx._calls.ending) else None


def _plain(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _parts(result: dict[str, Any]) -> list[str | Media]:
    return [read_contents(each) for each in types.ReadResourceResult.model_validate(result).contents]


def _expanded(template: str, variables: Mapping[str, str | Sequence[str]]) -> str:
    try:
        parsed = UriTemplate.parse(template)
        names = set(parsed.variable_names)
        if not names - parsed.query_variable_names <= variables.keys() <= names:
            raise DefinitionError(f'The template "{template}" takes {sorted(names)}, not {sorted(variables)}.')
        return parsed.expand(variables)
    except (InvalidUriTemplate, TypeError) as error:
        raise DefinitionError(f'The template "{template}" cannot be filled in: {error}') from None


def _line(entry: dict[str, Any]) -> str:
    about = " ".join(entry.get("description", "").split())[:300]
    return f"{entry.get('uri') or entry['uriTemplate']} ({entry['name']})" + (f": {about}" if about else "")


def _page(text: str, start: int) -> str:
    if not 0 <= start <= len(text):
        raise ToolError(f"`start` must be from 0 to {len(text)}.")
    end = start + PAGE
    more = f"\n[There are {len(text):,} characters in all. For more, call again with start={end}.]"
    return text[start:end] + (more if end < len(text) else "")
