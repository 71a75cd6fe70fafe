"""The chat route, with Open WebUI in a browser."""

import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx2
import pytest
from anyio.from_thread import start_blocking_portal
from playwright.sync_api import expect

from covey import Runtime
from covey.server import Server
from support.nats import free_port
from support.serving import TOKEN, served, support

AS_THE_MANUAL_SAYS = {f"ENABLE_{task}_GENERATION": "false" for task in ("TITLE", "TAGS", "FOLLOW_UP")}
ON_THIS_MACHINE_ONLY = {"OFFLINE_MODE": "true", "ENABLE_OLLAMA_API": "false", "RAG_EMBEDDING_ENGINE": "openai"}


@contextmanager
def open_webui(folder, covey_url):
    if (program := shutil.which("open-webui")) is None:
        pytest.skip("open-webui is not on PATH")
    port = free_port()
    settings = {
        "DATA_DIR": str(folder),
        "WEBUI_AUTH": "false",
        "OPENAI_API_KEY": TOKEN,
        "ANONYMIZED_TELEMETRY": "false",
    }
    settings |= dict.fromkeys(("OPENAI_API_BASE_URL", "RAG_OPENAI_API_BASE_URL"), covey_url)
    env = os.environ | settings | AS_THE_MANUAL_SAYS | ON_THIS_MACHINE_ONLY
    with subprocess.Popen(
        [program, "serve", "--host", "127.0.0.1", "--port", str(port)], cwd=folder, env=env
    ) as process:
        try:
            while process.poll() is None:
                with suppress(httpx2.TransportError):
                    httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False)
                    break
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.kill()


@pytest.mark.timeout(300)
def test_a_chat_with_its_default_tools_is_one_run_for_each_message(page, tmp_path):
    server, bodies = Server(support, Runtime(), token=TOKEN), []

    async def recording(scope, receive, send):
        async def noted():
            message = await receive()
            if message.get("body"):
                bodies[-1] += message["body"]
            return message

        if scope.get("method") == "POST":
            bodies.append(b"")
        await server(scope, noted, send)

    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(served(recording)) as http,
        open_webui(tmp_path, str(http.base_url.join("/v1"))) as url,
    ):
        page.goto(url)
        page.get_by_role("button", name="Okay, Let's Go!").click()
        for text in ("hello", "once more"):
            page.locator("#chat-input").fill(text)
            page.locator("#send-message-button").click()
            expect(page.get_by_text(f"You said: {text}")).to_be_visible()
    requests = [json.loads(body) for body in bodies]
    assert len(requests) == 2 and all(request["tools"] for request in requests)
