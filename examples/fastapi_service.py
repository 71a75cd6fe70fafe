"""An agent inside a FastAPI service, where each API key is a tenant with a daily budget of its own.

Run this file to see it called, or serve it: uvicorn fastapi_service:app

It needs the `local` and `server` extras, and the packages `fastapi` and `httpx2`. Any chat model will do. The default,
SmolLM2-360M, is a download of 730 MB. To use a hosted model, set COVEY_MODEL, as in openai:gpt-6-luna.
"""

import os
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.testclient import TestClient

from covey import Agent, Budget, Runtime
from covey.server import Caller, Server

MODEL = os.environ.get("COVEY_MODEL") or "local:HuggingFaceTB/SmolLM2-360M-Instruct"
TENANTS = {"key-1": "acme", "key-2": "globex"}

helper = Agent("helper", model=MODEL, instructions="Answer in one sentence.", max_tokens=60)


def identify(request):
    if tenant := TENANTS.get(request.headers.get("x-api-key")):
        return Caller(tenant, budget=Budget(name=f"tenant:{tenant}", model_calls=1, per="day"))
    return None


server = Server(helper, Runtime(), identify=identify)


@asynccontextmanager
async def lifespan(app):
    async with server:  # FastAPI does not run the lifespan of an app that it mounts
        yield


app = FastAPI(lifespan=lifespan)
app.mount("/helper", server)


def outcome(run: dict[str, object]) -> object:
    return run["output"] if run["status"] == "completed" else f"({run['status']}) {run['error']}"


if __name__ == "__main__":
    with TestClient(app, base_url="http://localhost/helper/v1") as client:
        acme, globex = {"x-api-key": "key-1"}, {"x-api-key": "key-2"}
        ask = {"task": "How should I store coffee beans?", "wait": True}

        run = client.post("/runs", json=ask, headers=acme).json()
        print("acme asks:", outcome(run))
        print("acme asks again:", outcome(client.post("/runs", json=ask, headers=acme).json()))
        print("globex reads acme's run:", client.get(f"/runs/{run['id']}", headers=globex).status_code)
        print("globex asks:", outcome(client.post("/runs", json=ask, headers=globex).json()))
