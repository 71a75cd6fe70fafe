"""The README and the path for learning. A loopback server stands in for the hosted model."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack

from covey import ToolCall
from support.manual import ROOT, blocks, run
from support.providers import Provider


def support_desk(request):
    """Does what the manual's agents are meant to."""
    numbers = [
        int(number) for number in re.findall(r"\d+", str(next(m for m in request.messages if m["role"] == "user")))
    ]
    if "transfer_to_billing" in request.tools:
        return ToolCall("transfer_to_billing")
    if request.after_tool and not request.text.startswith("Transferred"):
        return request.text
    arguments = {"order": numbers[-1]} | ({"amount": numbers[0]} if "refund" in request.tools else {})
    return ToolCall(request.tools[0], arguments)


def test_the_readmes_program_runs(tmp_path):
    (program,) = [code for language, code in blocks(ROOT / "README.md") if language == "python"]
    (tmp_path / "readme.py").write_text(program)
    with Provider(support_desk) as server:
        assert "Refunded" in run("readme.py", tmp_path, server.env)


def test_the_tutorial_runs_from_top_to_bottom(tmp_path):
    printed = {}
    with Provider(support_desk) as server, ExitStack() as stack:
        for language, code in blocks(ROOT / "docs" / "tutorial.md"):
            if language == "python":
                (tmp_path / (name := code.split()[1])).write_text(code)
                printed[name] = run(name, tmp_path, server.env)
                continue
            command = [sys.executable, "-m", *shlex.split(code)]
            worker = subprocess.Popen(command, cwd=tmp_path, env=os.environ | server.env, stdout=subprocess.PIPE)
            stack.enter_context(worker)
            stack.callback(worker.terminate)
            assert b"hosts billing" in worker.stdout.readline()
    assert "Order 17 shipped" in printed["orders.py"]
    assert "[triage -> billing]\nRefunded 40.0.\ncompleted" in printed["streaming.py"]
    assert printed["request.py"].startswith("waiting")
    assert (printed["approve.py"], printed["cluster.py"]) == (
        "Refunded 250.0. refunded=[18]\n",
        "Refunded 40.0. refunded=[19]\n",
    )
