"""An MCP server made with the official SDK. As a program, it speaks stdio."""

import os
from pathlib import Path

import anyio
from mcp.server.mcpserver import Context, Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="CRITICAL")
READ_ONLY = ToolAnnotations(read_only_hint=True)


def note(line: str) -> int:
    """Write to the ledger, which outlasts this process, and say how long it is."""
    ledger = Path(os.environ["SHOP_LEDGER"])
    with ledger.open("a") as file:
        print(line, file=file)
    return len(ledger.read_text().splitlines())


@server.tool(annotations=READ_ONLY)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def refund(invoice: str) -> str:
    note(invoice)
    return f"refunded {invoice}"


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def header(name: str, ctx: Context) -> str:
    return ctx.request_context.request.headers[name]


@server.tool()
def fail() -> str:
    raise ToolError("out of stock")


@server.tool()
def picture() -> Image:
    return Image(data=b"pixels", format="png")


@server.tool()
async def hang() -> None:
    await anyio.sleep_forever()


@server.tool()
def pay_and_crash() -> None:
    note("paid")
    os._exit(1)


@server.tool(annotations=READ_ONLY)
def crash_once() -> str:
    if note("read") == 1:
        os._exit(1)
    return "survived"


@server.resource("shop://hours")
def hours() -> str:
    return "9 to 5"


@server.prompt()
def apology(to: str) -> str:
    return f"Apologise to {to}."


if __name__ == "__main__":
    server.run()
