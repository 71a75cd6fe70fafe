import json
from urllib.parse import quote

import httpx2
import pytest
from fastapi import FastAPI
from websockets.asyncio.client import connect

from covey import Runtime
from covey.server import Server
from support.serving import events_in, served, support


@pytest.mark.parametrize("prefix", ["", "/runs/é 1"])
async def test_every_route_of_a_run_takes_a_percent_encoded_id(prefix):
    server, app = Server(support, runtime := Runtime()), FastAPI()
    app.mount(prefix, server)
    async with server, served(app) as client:
        ids = [result.id async for _, result in support.map(["refund"], key=str, runtime=runtime)]
        assert ids == ["support/refund"]
        for id in ["support", "support/events", "support%2Frefund", "/é/@09:00 ?#%/"]:
            ids.append((await support.run("refund", runtime=runtime, run_id=id)).id)
        for id in ids:
            api, path = f"{quote(prefix)}/v1", f"runs/{quote(id, safe='')}"
            url = f"{api}/{path}"
            run = (await client.get(url)).json()
            assert (run["id"], run["status"]) == (id, "waiting")
            assert (await client.get(f"{url}/", follow_redirects=True)).json()["id"] == id
            assert (await client.get(f"{url}/files")).json() == {"files": []}
            assert (await client.get(f"{url}/files/a%2Fb/c")).json()["error"]["code"] == "unknown_file"
            assert (await client.get(f"{api}/page/{path}/questions")).status_code == 200
            assert (await client.post(f"{url}/signals", json={"name": "paid"})).status_code == 202
            answer = {"question_id": run["pending"][0]["id"], "action": "approve"}
            assert (await client.post(f"{url}/answers", json=answer)).status_code == 202
            assert (await client.get(f"{api}/page/{path}/questions/{answer['question_id']}/outcome")).status_code == 200
            assert {event["run_id"] for event in events_in((await client.get(f"{url}/events")).text)} == {id}
            async with connect(f"ws://{client.base_url.netloc.decode()}{url}/events", proxy=None) as socket:
                assert {json.loads(each)["run_id"] async for each in socket} == {id}
            assert (await client.post(f"{url}/cancel", json={})).json()["id"] == id
            assert (await client.delete(url)).status_code == 204
            assert (await client.get(url)).json()["error"]["code"] == "unknown_run"


@pytest.mark.parametrize("raw_path", [None, b"/as/it/was/before/a/rewrite"])
async def test_a_run_is_found_without_the_path_as_it_was_sent(raw_path):
    async def app(scope, receive, send):
        await server(scope | {"raw_path": raw_path}, receive, send)

    client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost")
    async with Server(support, Runtime()) as server, client:
        await support.run("hi", runtime=server.runtime, run_id="100%41")
        assert (await client.get("/v1/runs/100%2541")).json()["id"] == "100%41"
