"""The programs in the guides to production run. A loopback server stands in for the hosted model."""

import asyncio
import json
import shlex

import httpx2

from covey import Agent, Runtime, ToolCall
from covey.server import Server
from covey.speech import Audio, Voice
from covey.testing import ScriptedModel
from support.manual import DOCS, blocks, run, run_page
from support.otlp import Receiver
from support.providers import Provider
from support.serving import TOKEN, command, events_in, served
from support.speech import RATE, Ears, Mouth, tone

REFUND = ToolCall("refund", {"order": 17})
echo = Agent("support", model=ScriptedModel(lambda request: f"You said: {request.messages[-1].text}"))


def test_deployment_hands_off_to_an_agent_on_another_node(tmp_path):
    printed = run_page("deployment.md", tmp_path, [ToolCall("transfer_to_billing"), "Refunded."])
    assert printed == {"nodes.py": "billing: Refunded.\n"}


def test_each_run_ends_on_its_own_version(tmp_path):
    printed = run_page("versions.md", tmp_path)
    assert "monday 1 charged 40" in printed["shop.py"] and printed["ticket.py"] == "customer_id='ann'\n"


def test_a_second_runtime_reads_the_stored_run(tmp_path):
    assert run_page("stores.md", tmp_path) == {"kept.py": "ticket-17 completed\n"}


def test_operating_erases_one_customer_and_keeps_the_other(tmp_path):
    assert run_page("operating.md", tmp_path)["customers.py"].endswith("['chat-bob']\n")


def test_the_requests_on_serving_start_a_run_and_approve_its_refund(tmp_path, sqlite_url):
    run_page("serving.md", tmp_path)
    lines = [line for language, code in blocks(DOCS / "serving.md") if language == "sh" for line in code.splitlines()]
    serve, start, answer, follow = (shlex.split(line.replace("localhost:8000", "")) for line in lines)
    with (
        Provider([REFUND, "Refunded."]) as model,
        command(*serve[1:], "--port", "0", "--store", sqlite_url, PYTHONPATH=str(tmp_path), **model.env) as (_, url),
        httpx2.Client(base_url=url, trust_env=False, timeout=30) as client,
    ):
        waiting = client.post(start[1], content=start[3]).json()
        assert waiting["status"] == "waiting"
        client.post(answer[1], json=json.loads(answer[3]) | {"question_id": waiting["pending"][0]["id"]})
        assert events_in(client.get(follow[1]).text)[-1]["output"] == "Refunded."


async def test_the_chat_client_gets_the_teams_reply(tmp_path):
    async with served(Server(echo, Runtime(), token=TOKEN)) as client:
        environment = {"SUPPORT_URL": str(client.base_url), "COVEY_TOKEN": TOKEN, "NO_PROXY": "127.0.0.1"}
        printed = await asyncio.to_thread(run_page, "front-ends.md", tmp_path, environment=environment)
    assert printed == {"chat.py": "You said: Hello\n"}


async def test_the_voice_client_saves_a_spoken_answer(tmp_path):
    (program,) = [code for _, code in blocks(DOCS / "front-ends.md") if "/v1/voice" in code]
    (tmp_path / "question.wav").write_bytes(Audio(tone(1), RATE).to_wav())
    async with served(Server(echo, Runtime(), voice=Voice(Ears("Hello"), Mouth()))) as client:
        (tmp_path / "call.py").write_text(program.replace(":8000", f":{client.base_url.port}"))
        printed = await asyncio.to_thread(run, "call.py", tmp_path, {"NO_PROXY": "127.0.0.1"})
    assert "You said: Hello" in printed and Audio.from_wav((tmp_path / "answer.wav").read_bytes()).data


def test_the_inspector_has_the_programs_question_in_its_inbox(tmp_path):
    assert run_page("inspector.md", tmp_path, [REFUND]) == {"refund.py": "waiting\n"}
    with command("ui", "--port", "0", "--store", f"sqlite:///{tmp_path}/covey.db") as (_, url):
        assert "refund(order=17)" in httpx2.get(f"{url}/api/inbox", trust_env=False).text


def test_the_traced_program_exports_its_spans(tmp_path):
    with Receiver() as receiver:
        environment = {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, "NO_PROXY": "127.0.0.1"}
        run_page("tracing.md", tmp_path, environment=environment)
    assert {span.name for _, span in receiver.spans} == {"invoke_agent desk", "chat gpt-6-luna"}
