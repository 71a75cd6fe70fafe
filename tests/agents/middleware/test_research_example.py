"""The research example at full size, in a process that is killed twice. A loopback server plays the model."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from covey import ToolCall
from support.providers import Provider
from support.sizes import bytes_stored

ROOT = Path(__file__).parents[3]
SIZE, WINDOW, BYTES_PER_TOKEN = 100_000, 32_000, 3


def research(folder, count, kills=()):
    """Run it over `count` documents. It is killed in the model calls that follow those numbers of documents."""
    pages = sorted((ROOT / "docs").rglob("*.md"))
    manual = "".join(page.read_text(encoding="utf-8") for page in pages).encode("ascii", "ignore").decode()
    assert len(manual) >= count * 300 + SIZE
    (folder / "documents").mkdir(parents=True)
    for number in range(count):
        (folder / "documents" / f"{number}.txt").write_text(f"Document {number}.\n{manual[number * 300 :]}"[:SIZE])
    kills, asked, processes = set(kills), Counter(), []

    def researcher(request):
        if not request.tools:
            return "I have been reading the documents in order."
        last = next(
            (each["tool_calls"][0]["function"] for each in request.messages[::-1] if each.get("tool_calls")), {}
        )
        if last.get("name") == "write_file":
            return "The report is ready."
        read = int(json.loads(last["arguments"])["name"].removesuffix(".txt")) + 1 if last else 0
        asked[read] += 1
        if read in kills:
            kills.remove(read)
            processes[-1].kill()
        if read == count:
            return ToolCall("write_file", {"path": "report.md", "text": f"I read {read} documents."})
        return ToolCall("read_document", {"name": f"{read}.txt"})

    with Provider(researcher) as server:
        environment = os.environ | server.env | {"COVEY_MODEL": "openai:gpt-4o-mini"}
        for _ in range(len(kills) + 1):
            command = [sys.executable, ROOT / "examples" / "research.py", "documents", "What is Covey?"]
            processes.append(subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True))
            printed = processes[-1].communicate()[0]
    assert [each.returncode for each in processes] == [-9] * (len(processes) - 1) + [0] and not server.rejected
    assert f"Wrote report.md after {count + 1} tool calls." in printed
    return server.requests, asked


@pytest.mark.timeout(300)
def test_300_large_results_fit_the_window_outlive_two_kills_and_take_linear_room(tmp_path):
    requests, asked = research(tmp_path / "full", 300, kills=(100, 200))
    assert (tmp_path / "full" / "report.md").read_text() == "I read 300 documents."
    assert {read: times for read, times in asked.items() if times != 1} == {100: 2, 200: 2} and len(asked) == 301
    for request in requests:
        said = [each.get("content") or json.dumps(each["tool_calls"]) for each in request.messages]
        size = len("".join(said).encode()) + len(json.dumps(request.body.get("tools", "")))
        assert size / BYTES_PER_TOKEN + request.max_tokens <= WINDOW
        assert any(text.startswith("What is Covey?") for text in said) or not request.tools

    research(tmp_path / "tenth", 30)
    full, tenth = (bytes_stored(f"sqlite:///{tmp_path / name / 'research.db'}") for name in ("full", "tenth"))
    assert full <= 10.5 * tenth and full - 300 * SIZE <= 12 * (tenth - 30 * SIZE)
