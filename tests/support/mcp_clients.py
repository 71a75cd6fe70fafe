"""Serving MCP on loopback, and agents that call it.

As a program, it starts or resumes the run "trip" and then stays alive, so that it can be killed.
"""

import asyncio
import json
import socket
import sys
from contextlib import asynccontextmanager

import uvicorn
from starlette.responses import Response

from covey import Agent, MCPServer, Runtime
from covey.testing import Reply, ScriptedModel, ToolCall


@asynccontextmanager
async def serving(app, port=0, listener=None):
    """Serve an ASGI application on loopback, and give its port."""
    with listener or socket.create_server(("127.0.0.1", port)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield listener.getsockname()[1]
        finally:
            while not (server.started or task.done()):
                await asyncio.sleep(0.01)
            server.should_exit = True
            await task


def url(port):
    return f"http://127.0.0.1:{port}/mcp"


def caller(server, name, /, **arguments):
    """An agent that makes one call, and answers with its result."""

    def respond(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else Reply(calls=[ToolCall(name, arguments)])

    return Agent("caller", model=ScriptedModel(respond), tools=[server])


async def call(server, name, /, **arguments):
    return (await caller(server, name, **arguments).run("Go.")).output


def with_sessions(app):
    """The application as a server from before 2026 would be, which keeps a session for each client."""

    async def older(scope, receive, send):
        if (b"mcp-method", b"server/discover") in scope.get("headers", ()):
            return await Response(status_code=404)(scope, receive, send)
        return await app(scope, receive, send)

    return older


async def work(store, target, name, env=None, answers=None, **arguments):
    async with Runtime(store=store, lease=1) as rt, MCPServer(target, env=env, elicitation=True) as server:
        agent = caller(server, name, **arguments)
        if answers:
            result = await agent.resume("trip", runtime=rt, answers=answers)
        else:
            result = await agent.run("Go.", runtime=rt, run_id="trip")
        print(result.status, flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(work(**json.loads(sys.argv[1])))
