"""Real servers on loopback, in this process or in another, and a team for them to serve."""

import asyncio
import json
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any

import httpx2
import uvicorn

from covey import Agent, Context, Price, Request, Swarm, tool
from covey.testing import Reply, ScriptedModel, ToolCall

TOKEN = "a-token-of-enough-length"


@tool(approval=True)
async def refund(ctx: Context[dict[str, Any]], invoice: str, amount: int) -> str:
    """Refund an invoice."""
    await ctx.update(lambda ticket: ticket.update(refunded=amount))
    return f"Refunded {amount} on {invoice}."


def _triage(request: Request) -> Any:
    task = request.messages[-1].text
    return ToolCall("transfer_to_billing") if "refund" in task else f"You said: {task}"


def _billing(request: Request) -> Any:
    last = request.messages[-1]
    if last.name == "refund":
        return f"Result: {last.text}"
    return Reply("Let me look.", [ToolCall("refund", {"invoice": "A-1", "amount": 40})])


_PRICE = Price(input=3, output=15)
support = Swarm(
    [
        Agent("triage", model=ScriptedModel(_triage, price=_PRICE), handoffs=["billing"]),
        Agent("billing", model=ScriptedModel(_billing, price=_PRICE), tools=[refund]),
    ],
    name="support",
    context_type=dict[str, Any],
)
"""Repeats the task, unless it asks for a refund, which needs approval."""


class Held:
    """An agent whose model answers only when it is let go."""

    def __init__(self) -> None:
        self.called, self.go = asyncio.Event(), asyncio.Event()
        self.agent = Agent("held", model=ScriptedModel(self._respond))

    async def _respond(self, request: Request) -> str:
        self.called.set()
        await self.go.wait()
        return "Let go at last."


@asynccontextmanager
async def served(app: Any, **client_options: Any) -> AsyncIterator[httpx2.AsyncClient]:
    """Run an ASGI app under uvicorn, with its lifespan, and give a client for it."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(uvicorn.Config(app, lifespan="on", log_config=None, timeout_graceful_shutdown=5))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server.config.load()
    server.lifespan = server.config.lifespan_class(server.config)
    await server.startup([listener])
    try:
        options = {"timeout": 30, "trust_env": False, "verify": False} | client_options
        async with httpx2.AsyncClient(base_url=url, **options) as client:
            yield client
    finally:
        await server.shutdown([listener])


@contextmanager
def command(*arguments: str, **env: str) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Start `covey ...`, and give the process and the URL that it prints."""
    with subprocess.Popen(covey(*arguments), stdout=subprocess.PIPE, text=True, env=environment(**env)) as process:
        try:
            assert process.stdout is not None
            line = process.stdout.readline()
            assert "http://" in line, f"the command printed {line!r}"
            yield process, line.split()[-1]
        finally:
            process.kill()


def covey(*arguments: str) -> list[str]:
    return [sys.executable, "-c", "from covey.cli import main; main()", *arguments]


def environment(**env: str) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("COVEY_")}
    return inherited | {"PYTHONPATH": str(Path(__file__).parents[1])} | env


def events_in(body: str) -> list[dict[str, Any]]:
    return [json.loads(line[6:]) for line in body.split("\n") if line.startswith("data: ")]


async def finished(client: httpx2.AsyncClient, run_id: str, **options: Any) -> dict[str, Any]:
    """The run once it has ended or waits."""
    await client.get(f"/v1/runs/{run_id}/events", **options)
    run: dict[str, Any] = (await client.get(f"/v1/runs/{run_id}", **options)).json()
    return run


def start(url, task, run_id, **fields):
    httpx2.post(f"{url}/v1/runs", json={"task": task, "run_id": run_id} | fields, trust_env=False).raise_for_status()
