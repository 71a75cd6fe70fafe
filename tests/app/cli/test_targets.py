"""What `covey serve`, `worker`, `eval` and `nodes` are given, and how they work together with no options."""

import json
import signal
import subprocess
from contextlib import ExitStack

import httpx2
import pytest

from support.nats import NatsServer
from support.serving import covey, environment, events_in

DESK = """
import asyncio
from datetime import UTC, datetime
from covey import Agent, Context, Human, OnSchedule, Pipeline, Remote, Runs, Swarm, tool, workflow
from covey.testing import ScriptedModel, ToolCall
from support.scripts import calls_then_reports, says, transfers

@tool(approval=True)
def refund(ctx: Context) -> str:
    return f"Refunded by {ctx.deps}."

model = ScriptedModel(lambda request: "hello")
billing = Agent("billing", model=calls_then_reports(ToolCall("refund")), tools=[refund])
team = Swarm([transfers("triage", "billing"), Remote("billing")], name="support")
gate = Pipeline([Human("door"), says("inner", "in")], name="gate")
two = [billing, gate]

def order(version):
    @workflow(name="order", version=version)
    async def order(ctx: Context) -> str:
        return f"{await ctx.ask('Ship?')} from {version}"
    return order

old, new = order("1"), order("2")

async def make():
    print("making", flush=True)
    return "the worker"

async def scheduled(runtime):
    clock = Agent("clock", model=ScriptedModel(lambda request: print(request.messages[-1].text, flush=True) or "ok"))
    await runtime.host(clock, triggers=[OnSchedule("once", "tick", at=datetime.now(UTC))])

async def dawdle(runtime):
    await asyncio.sleep(1)
    print((await Runs(runtime).list())[0].status, flush=True)

async def stuck(runtime):
    print("starting", flush=True)
    await asyncio.Event().wait()
"""


class Folder:
    def __init__(self, path, stack):
        self._options, self._stack = {"cwd": path, "env": environment(), "text": True}, stack

    def run(self, *arguments):
        return subprocess.run(covey(*arguments), input="", capture_output=True, timeout=60, **self._options)

    def start(self, *arguments):
        process = subprocess.Popen(covey(*arguments), stdout=subprocess.PIPE, **self._options)
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def serve(self, *arguments):
        url = self.start("serve", *arguments, "--port", "0").stdout.readline().split()[-1]
        return self._stack.enter_context(httpx2.Client(base_url=url, trust_env=False, timeout=30))


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "desk.py").write_text(DESK)
    (tmp_path / "team.yaml").write_text('name: greeter\nmodel: {import: "desk:model"}\n')
    (tmp_path / "cases.jsonl").write_text('{"task": "hi", "expected": "hello"}\n')
    with ExitStack() as stack:
        yield Folder(tmp_path, stack)


def test_a_served_team_reaches_a_worker_in_the_same_folder(folder):
    worker, client = folder.start("worker", "desk:two", "--deps", "desk:make"), folder.serve("desk:team")
    assert worker.stdout.readline() == "making\n"
    assert worker.stdout.readline().endswith("hosts billing, gate.\n")
    (question,) = client.post("/v1/runs", json={"task": "go", "run_id": "r", "wait": True}).json()["pending"]
    client.post("/v1/runs/r/answers", json={"question_id": question["id"], "action": "approve"})
    while (events := events_in(client.get("/v1/runs/r/events").text))[-1]["status"] == "waiting":
        pass
    assert "".join(event["text"] for event in events if event["type"] == "text_delta") == "Refunded by the worker."
    assert "agent:billing" in folder.run("nodes").stdout


def test_a_server_of_the_new_version_takes_the_answer_that_a_worker_with_both_goes_on_with(folder):
    (question,) = json.loads(folder.run("run", "desk:old", "go", "--run-id", "r", "--json").stdout)["pending"]
    client = folder.serve("desk:new")
    assert client.post("/v1/runs", json={"task": "go", "wait": True}).json()["version"] == "2"
    answer = {"question_id": question["id"], "action": "reply", "text": "yes"}
    assert client.post("/v1/runs/r/answers", json=answer).status_code == 202
    assert [run["id"] for run in client.get("/v1/runs?version=1").json()["runs"]] == ["r"]
    assert folder.start("worker", "desk:old", "desk:new").stdout.readline().endswith("hosts order@1, order@2.\n")
    while (run := client.get("/v1/runs/r").json())["status"] != "completed":
        pass
    assert run["output"] == "yes from 1"


def test_run_and_answer_reach_a_worker_in_the_same_folder(folder):
    assert "hosts billing" in folder.start("worker", "desk:billing").stdout.readline()
    (question,) = json.loads(folder.run("run", "desk:team", "go", "--run-id", "r", "--json").stdout)["pending"]
    assert folder.run("answer", "r", question["id"], "approve", "--resume", "desk:team").stdout == "Refunded by None.\n"


def test_a_served_team_reaches_workers_through_a_broker(folder):
    with NatsServer() as broker:
        node = ("--transport", broker.url, "--store", "memory://")
        worker, client = folder.start("worker", "desk:billing", *node), folder.serve("desk:team", *node)
        assert "hosts billing" in worker.stdout.readline()
        run = client.post("/v1/runs", json={"task": "go", "wait": True}).json()
    assert [question["agent"] for question in run["pending"]] == ["billing"]


@pytest.mark.parametrize("command", ["serve team.yaml", "worker team.yaml", "eval team.yaml cases.jsonl"])
def test_a_team_file_that_imports_needs_trust(folder, command):
    done = folder.run(*command.split())
    assert (done.returncode, "import desk:model" in done.stderr, "--trust" in done.stderr) == (1, True, True)


def test_a_trusted_team_file_is_served_hosted_and_scored(folder):
    worker, client = folder.start("worker", "team.yaml", "--trust"), folder.serve("team.yaml", "--trust")
    assert client.post("/v1/runs", json={"task": "hi", "wait": True}).json()["output"] == "hello"
    assert "hosts greeter" in worker.stdout.readline()
    assert folder.run("eval", "team.yaml", "cases.jsonl", "--trust").returncode == 0


def test_an_async_function_hosts_what_it_likes_with_triggers(folder):
    worker = folder.start("worker", "desk:scheduled")
    greeting, task = sorted(worker.stdout.readline() for _ in range(2))
    assert (greeting.endswith("hosts clock.\n"), task) == (True, "tick\n")


def test_a_worker_takes_up_no_run_until_it_hosts_everything(folder):
    assert folder.run("run", "desk:gate", "go", "--run-id", "r").returncode == 3
    question = folder.run("answer", "r").stdout.split()[1]
    assert folder.run("answer", "r", question, "reply", "open").returncode == 0
    assert folder.start("worker", "desk:gate", "desk:dawdle").stdout.readline() == "waiting\n"


def test_a_worker_that_never_gets_ready_still_stops(folder):
    worker = folder.start("worker", "desk:stuck")
    assert worker.stdout.readline() == "starting\n"
    worker.send_signal(signal.SIGTERM)
    assert worker.wait(30) == 0


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("worker desk:model", "gives a ScriptedModel"),
        ("worker desk:make", "give it one parameter"),
        ("serve desk.py", "MODULE:NAME"),
        ("serve .desk:team", "MODULE:NAME"),
        ("serve more/json.py:team", "Rename it"),
        ("nodes", "--peer"),
    ],
)
def test_a_wrong_target_is_explained_and_leaves_no_store(folder, tmp_path, command, reason):
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "json.py").write_text(DESK)
    done = folder.run(*command.split())
    assert (done.returncode, reason in done.stderr, "Traceback" in done.stderr) == (1, True, False), done.stderr
    assert not list(tmp_path.glob("*.db"))
