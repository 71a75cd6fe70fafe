"""The README's code, the tutorial and every example run. A loopback server stands in for the hosted model."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from covey import ToolCall
from covey.code import Bubblewrap
from support.downloads import PATIENCE
from support.providers import Provider
from support.sandboxes import require

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "examples" / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = sorted(path for path in (ROOT / "examples").glob("*.py") if path.stem != "research")
"""That one needs a model that uses tools, and has a test of its own among those of middleware."""


def blocks(page):
    return [(token.info, token.content) for token in MarkdownIt().parse(page.read_text()) if token.type == "fence"]


def run(script, folder, environment):
    done = subprocess.run(
        [sys.executable, script], cwd=folder, env=os.environ | environment, capture_output=True, text=True, input=""
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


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


def test_the_first_program_on_workflows_runs(tmp_path):
    (tmp_path / "first.py").write_text(blocks(ROOT / "docs" / "workflows.md")[0][1])
    printed = run("first.py", tmp_path, {})
    assert printed == "Reserving tea\nReserving kettle\nwaiting\nShipped from shelves [3, 6].\n"


@pytest.mark.parametrize("page", ["operating", "bus", "queues"])
def test_the_first_program_of_a_page_prints_what_it_shows(page, tmp_path):
    (_, program), (_, output) = blocks(ROOT / "docs" / f"{page}.md")[:2]
    (tmp_path / "first.py").write_text(program)
    assert run("first.py", tmp_path, {}) == output


def test_the_first_program_on_long_work_runs(tmp_path):
    (tmp_path / "first.py").write_text(blocks(ROOT / "docs" / "long-work.md")[0][1])
    script = [ToolCall("read_log", {"day": 1}), ToolCall("write_file", {"path": "report.md", "text": "None."}), "No."]
    with Provider(script) as server:
        assert run("first.py", tmp_path, server.env) == "No.\n" and (tmp_path / "report.md").read_text() == "None."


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


def test_the_programs_on_deploying_print_what_the_page_shows(tmp_path):
    fences = blocks(ROOT / "docs" / "deploying.md")
    programs, outputs = ([code for language, code in fences if language == kind] for kind in ("python", "text"))
    for code, output in zip(programs, outputs, strict=True):
        (tmp_path / (name := code.split()[1])).write_text(code)
        assert run(name, tmp_path, {}) == output


@pytest.mark.timeout(PATIENCE + 120)
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_runs(example, tmp_path, request):
    if 'embedder="local:' in example.read_text():
        request.getfixturevalue("embedder_at_hand")
    if "CodeExecutor" in example.read_text():
        require(Bubblewrap())
    with Provider() as server:
        assert run(example, tmp_path, server.env | {"COVEY_MODEL": "openai:gpt-4o-mini"}).strip()


def test_the_crews_of_the_disaster_example_recruit_each_other_and_remember_across_a_kill(tmp_path):
    printed = run(ROOT / "examples" / "disaster_response.py", tmp_path, {"DISASTER_MODEL": ""})
    assert "  1 for agent:boats//boats/flood" in printed and "  boats/ferry: A ferry is adrift.\n" in printed
    assert "  medics/flood: Two people on a roof are injured. The bridge is closed.\n" in printed


def test_every_example_is_in_their_index():
    index = (ROOT / "examples" / "README.md").read_text()
    assert [path.name for path in (ROOT / "examples").glob("[a-z]*.*") if f"]({path.name})" not in index] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_a_pages_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings], link
