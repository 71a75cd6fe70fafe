"""The programs in programs/ say the same under covey.classic as under AutoGen itself.

Each holds the REPLIES that its model gives, in order, and uses its own name as the model's.
"""

import ast
import json
import os
import shutil
import subprocess
import sys
from itertools import groupby
from pathlib import Path

import pytest

from covey import Reply, ToolCall
from support.providers import Failure, Provider, Raw

HERE = Path(__file__).parent
PROGRAMS = sorted((HERE / "programs").glob("*.py"))
AUTOGEN = "0.14.1"
FIELDS = ["temperature", "top_p", "tool_choice", "parallel_tool_calls", "user", "repetition_penalty"]

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module")
def autogen_python():
    """A Python with AutoGen, which needs an older OpenAI SDK than Covey does. It is kept for later runs."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "covey" / f"autogen-{AUTOGEN}"
    python, ready = home / "bin" / "python", home / "ready"
    if ready.exists() and python.exists():
        return python
    if not (uv := shutil.which("uv")):
        pytest.skip("uv is needed to install AutoGen")
    for arguments in (
        ["venv", "--clear", "--python", sys.executable, home],
        ["pip", "install", "--python", python, f"autogen[openai]=={AUTOGEN}"],
    ):
        done = subprocess.run([uv, *arguments], cwd=Path.home(), capture_output=True, text=True)
        if done.returncode:
            pytest.skip(f"AutoGen {AUTOGEN} could not be installed: {done.stderr[-300:]}")
    ready.touch()
    return python


def replies_of(program):
    assignments = (node for node in ast.parse(program.read_text()).body if isinstance(node, ast.Assign))
    replies = next(node.value for node in assignments if ast.unparse(node.targets[0]) == "REPLIES")
    for number, reply in enumerate(ast.literal_eval(replies)):
        if isinstance(reply, list):
            reply = Reply(calls=[ToolCall(*call, id=f"call_{number}_{index}") for index, call in enumerate(reply)])
        yield reply


def in_the_form_asked(reply, request):
    """A request with the older `functions`, which only AutoGen sends, is answered with a `function_call`."""
    if not isinstance(reply, Reply) or "functions" not in request.body:
        return reply
    [call] = reply.calls
    function = {"name": call.name, "arguments": json.dumps(call.arguments)}
    choice = {"index": 0, "message": {"role": "assistant", "content": None, "function_call": function}}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    return Raw({"id": "1", "model": request.body["model"], "choices": [choice], "usage": usage})


def functions_offered(request):
    return request.body.get("functions") or [tool["function"] for tool in request.body.get("tools", ())]


def assert_asks_the_same(request, expected):
    """Covey's models lay a conversation out in their own way, but each of its texts must be there, in order."""
    assert functions_offered(request) == functions_offered(expected)
    assert request.schema == expected.schema
    assert {field: request.body.get(field) for field in FIELDS} == {field: expected.body.get(field) for field in FIELDS}
    assert "max_tokens" not in expected.body or request.max_tokens == expected.max_tokens
    asked = [
        message for message in expected.messages if not (message.get("tool_calls") or message.get("function_call"))
    ]
    if "role play game" in asked[0]["content"]:  # A pattern's manager has AutoGen's default prompt, or Covey's.
        return
    assert request.messages[0]["content"] == expected.messages[0]["content"]
    rest = "\n".join(message["content"] or "" for message in request.messages)
    for text, _ in groupby(message["content"] for message in asked):
        assert text in rest
        rest = rest[rest.index(text) + len(text) :]
    assert calls_shown(request) == calls_shown(expected)


def calls_shown(request):
    older = [message["function_call"] for message in request.messages if message.get("function_call")]
    newer = [call["function"] for message in request.messages for call in message.get("tool_calls") or ()]
    return [(call["name"], json.loads(call["arguments"])) for call in (*older, *newer)]


def run(server, python, library, folder):
    replies = {program.stem: replies_of(program) for program in PROGRAMS}
    too_many = Failure(400, "The program has no more replies.")
    server.play(lambda request: in_the_form_asked(next(replies[request.body["model"]], too_many), request))
    server.requests.clear()
    report, env = folder / f"{library}.json", {**os.environ, **server.env, "AUTOGEN_USE_DOCKER": "0"}
    command = [python, HERE / "run_programs.py", library, report, *PROGRAMS]
    subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
    return {
        name: (said, [request for request in server.requests if request.body["model"] == name])
        for name, said in json.loads(report.read_text()).items()
    }


@pytest.fixture(scope="module")
def outcomes(autogen_python, tmp_path_factory):
    folder = tmp_path_factory.mktemp("classic")
    with Provider() as server:
        return run(server, autogen_python, "autogen", folder), run(server, sys.executable, "covey", folder)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program.stem)
def test_a_classic_program_gives_the_same_speakers_and_messages(program, outcomes):
    (expected, expected_requests), (said, requests) = (outcome[program.stem] for outcome in outcomes)
    assert "error" not in expected, expected["error"]
    assert "error" not in said, said["error"]
    assert said == expected
    assert len(requests) == len(list(replies_of(program)))
    for request, expected_request in zip(requests, expected_requests, strict=True):
        assert_asks_the_same(request, expected_request)
