"""An MCP server made with the official SDK, whose tools ask questions. As a program, it speaks stdio.

With TRAVEL_KEY, its calls outlive the process. With TRAVEL_OLDER, it speaks a protocol from before 2026.
"""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Literal

from mcp import UrlElicitationRequiredError, types
from mcp.server.mcpserver import Context, Elicit, ElicitationResult, MCPServer, Resolve
from mcp.server.request_state import RequestStateSecurity
from pydantic import BaseModel, Field

PAGE = "https://pay.example.com/1"


class Seats(BaseModel):
    count: int = Field(ge=1, le=9, description="How many travel")
    cabin: Literal["economy", "first"] = "economy"


class Name(BaseModel):
    name: str


def note(line):
    with Path(os.environ["TRAVEL_LEDGER"]).open("a") as file:
        print(line, file=file)


def noted():
    return Path(os.environ["TRAVEL_LEDGER"]).read_text().splitlines()


def seats(city: str) -> Elicit[Seats]:
    return Elicit(f"Which seats to {city}?", Seats)


def traveller(chosen: Annotated[Seats, Resolve(seats)]) -> Elicit[Name]:
    return Elicit(f"Who leads the {chosen.count}?", Name)


def make_server(key=None):
    security = RequestStateSecurity(keys=[key]) if key else None
    server = MCPServer("travel", log_level="CRITICAL", request_state_security=security)

    @server.tool()
    def book(city: str, chosen: Annotated[ElicitationResult[Seats], Resolve(seats)]) -> str:
        if chosen.action != "accept":
            return f"not booked: {chosen.action}"
        note(f"booked {city}")
        return f"{chosen.data.count} in {chosen.data.cabin} to {city}"

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    def quote(
        city: Annotated[str, Field(json_schema_extra={"x-mcp-header": "City"})],
        chosen: Annotated[Seats, Resolve(seats)],
        leader: Annotated[Name, Resolve(traveller)],
    ) -> str:
        return f"{chosen.count * 100} for {leader.name} to {city}"

    @server.tool()
    async def hold(ctx: Context) -> str:
        """It has an effect before it asks, and another whatever the answer."""
        note("deposit")
        answer = await ctx.elicit("In whose name?", Name)
        note("held")
        return f"held for {answer.data.name}"

    @server.tool()
    def pay(ctx: Context, page: str = PAGE) -> str | types.InputRequiredResult:
        if ctx.input_responses:
            return f"payment: {ctx.input_responses['card'].action}"
        asked = types.ElicitRequest(params=types.ElicitRequestURLParams(message="Enter your card.", url=page))
        return types.InputRequiredResult(input_requests={"card": asked})

    @server.tool()
    def miles() -> str:
        if "linked" not in noted():
            page = types.ElicitRequestURLParams(message="Link your account.", url=PAGE, elicitation_id="1")
            raise UrlElicitationRequiredError([page])
        return "900 miles"

    @server.tool()
    def book_and_crash(city: str, chosen: Annotated[Seats, Resolve(seats)]) -> None:
        note("booked")
        os._exit(1)

    return server


if __name__ == "__main__":
    if os.environ.get("TRAVEL_OLDER"):
        probe = json.loads(sys.stdin.buffer.raw.readline())
        refusal = {"code": types.METHOD_NOT_FOUND, "message": "Method not found"}
        print(json.dumps({"jsonrpc": "2.0", "id": probe["id"], "error": refusal}), flush=True)
    make_server(os.environ.get("TRAVEL_KEY")).run()
