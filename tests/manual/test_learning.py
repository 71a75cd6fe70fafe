"""The README and the path for learning. A loopback server stands in for the hosted model."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack
from decimal import Decimal
from itertools import pairwise
from pathlib import Path

import httpx
import pytest

from covey import ToolCall
from support.manual import DOCS, ROOT, blocks, file_name, run
from support.providers import Provider

PATH = ["agent.md", "team.md", "workflow.md", "bus.md", "production.md"]


def support_desk(request):
    """Does what the manual's agents are meant to."""
    numbers = [
        int(number) for number in re.findall(r"\d+", str(next(m for m in request.messages if m["role"] == "user")))
    ]
    if "transfer_to_billing" in request.tools:
        return ToolCall("transfer_to_billing")
    if request.after_tool and not request.text.startswith("Transferred"):
        return request.text
    if "late" in request.text:
        return f"Sorry, order {numbers[0]} is late."
    arguments = {"order": numbers[-1]} | ({"amount": numbers[0]} if "refund" in request.tools else {})
    return ToolCall(request.tools[0], arguments)


def test_the_readmes_program_runs(tmp_path):
    (program,) = [code for language, code in blocks(ROOT / "README.md") if language == "python"]
    (tmp_path / "readme.py").write_text(program)
    with Provider(support_desk) as server:
        assert "Refunded" in run("readme.py", tmp_path, server.env)


class Reader:
    """Does what the pages say, in one folder. Unlike `run_page`, it also types their commands."""

    def __init__(self, folder, environment, stack):
        self.folder, self.stack = folder, stack
        self.environment = os.environ | environment
        self.environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.printed, self.codes = {}, {}

    def follow(self, page):
        for (language, code), (next_language, shown) in pairwise([*blocks(page), ("", "")]):
            if language == "python":
                (self.folder / (name := file_name(code))).write_text(code)
                if next_language != "console":
                    self.printed[name] = run(name, self.folder, self.environment)
                    assert next_language != "text" or self.printed[name] == shown
            elif language == "console":
                for command, output in re.findall(r"^\$ (.*)\n([^$]*)", code, re.MULTILINE):
                    assert self.type(command) == output
            elif language == "sh":
                self.printed[" ".join(code.split()[:2])] = self.type(code.strip())

    def type(self, command):
        match words := shlex.split(command):
            case ["covey", "serve", *_]:
                return self.leave_running([*words, "--port", "0"])
            case ["covey", "worker", *_]:
                return self.leave_running(words)
            case ["curl", url, "-d", body]:
                served = self.printed["covey serve"].split()[-1].rstrip("/")
                form = {"content-type": "application/x-www-form-urlencoded"}  # as curl sends it
                return httpx.post(served + httpx.URL(url).path, content=body, headers=form, timeout=60).text
        done = subprocess.run(["env", *words], cwd=self.folder, env=self.environment, stdout=subprocess.PIPE, text=True)
        self.codes[command] = done.returncode
        return done.stdout

    def leave_running(self, words):
        process = subprocess.Popen(words, cwd=self.folder, env=self.environment, stdout=subprocess.PIPE, text=True)
        self.stack.enter_context(process)
        self.stack.callback(process.terminate)
        return process.stdout.readline()


@pytest.mark.timeout(300)  # It starts some twenty processes, one after another.
def test_the_path_for_learning_runs_from_its_first_page_to_its_last(tmp_path):
    with Provider(support_desk) as server, ExitStack() as stack:
        reader = Reader(tmp_path, server.env, stack)
        for page in PATH:
            reader.follow(DOCS / "learn" / page)
    printed = reader.printed
    assert "Order 17 shipped" in printed["orders.py"]
    assert printed["watch.py"] == "Calling find_order {'order': 17}\nOrder 17 shipped on Monday."
    failures = {command: code for command, code in reader.codes.items() if code}
    assert failures == {"CRASH=1 python start_return.py 19": -signal.SIGKILL}
    assert printed["notify.py"] == "To ann: Sorry, order 17 is late.\n"
    assert re.search("Where is order 17.*Which day.*two days late.*Sorry", printed["covey conversations"], re.DOTALL)
    cost, total = map(Decimal, re.findall(r"\$(\d+\.\d+)", printed["tenant.py"]))
    assert cost == total > 0
    assert json.loads(printed["curl http://127.0.0.1:8000/v1/runs"])["context"] == {"refunded": [21]}
    assert "hosts billing" in printed["covey worker"]


def test_the_live_benchmark_finds_its_team_in_the_pages():
    program = "import live_support; print(*live_support.support_team().by_name)"
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT / "benchmarks", capture_output=True, text=True)
    assert done.stdout == "triage billing orders\n", done.stderr
