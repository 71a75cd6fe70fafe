"""Reading all the pages of a server's tools, resources or prompts."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal

import anyio
from mcp import Client, MCPError
from mcp.types import METHOD_NOT_FOUND

from covey.runtime._errors import DefinitionError

Kind = Literal["tools", "resources", "resource_templates", "prompts"]

MOST: dict[Kind, int] = {"tools": 1000, "resources": 10_000, "resource_templates": 1000, "prompts": 1000}


async def read_pages(client: Client, kind: Kind, label: str, timeout: float | None) -> list[Any]:
    """The SDK's description of each. A server that does not have the feature has none."""
    read: Callable[..., Awaitable[Any]] = getattr(client, f"list_{kind}")
    found: list[Any] = []
    cursor = None
    with anyio.fail_after(timeout):
        for _ in range(MOST[kind]):
            try:
                page = await read(cursor=cursor)
            except MCPError as error:
                if error.code == METHOD_NOT_FOUND and cursor is None:
                    return []
                raise
            found += getattr(page, kind)
            if len(found) > MOST[kind]:
                break
            if not (cursor := page.next_cursor):
                return found
    what = kind.replace("_", " ")
    raise DefinitionError(f'MCP server "{label}" lists more than {MOST[kind]} {what}, or lists without end.')
