import json
import subprocess
import sys
from pathlib import Path

import pytest

TEAM = """\
kind: pipeline
members:
  - name: a
    model: {import: "desk:model"}
  - kind: human
"""
DESK = """\
from covey import Captain
from covey.testing import ScriptedModel

PLAN = '{"roles": [{"name": "Poet", "reason": "A poem."}], "steps": [{"id": "w", "role": "Poet", "task": "Write."}]}'
model = ScriptedModel(lambda request: PLAN if request.output else "hello \\x1b[2J")
captain = Captain(model=model)
"""


@pytest.fixture
def covey(tmp_path):
    (tmp_path / "team.yaml").write_text(TEAM)
    (tmp_path / "desk.py").write_text(DESK)

    def run(*arguments, typed=""):
        command = [Path(sys.executable).with_name("covey"), "run", *arguments]
        return subprocess.run(command, cwd=tmp_path, input=typed, capture_output=True, text=True, timeout=60)

    return run


def test_a_file_that_imports_is_refused_without_trust_whatever_is_piped_in(covey):
    done = covey("team.yaml", "go", typed="yes\n")
    assert (done.returncode, done.stdout) == (1, "")
    assert "team.yaml, line 4: The file asks to: import desk:model" in done.stderr


def test_a_run_that_waits_is_resumed_from_the_store_and_asks_on_the_terminal(covey):
    options = ["--trust", "--store", "sqlite:///runs.db", "--run-id", "r"]
    waiting = covey("team.yaml", "go", "--json", *options)
    assert (waiting.returncode, json.loads(waiting.stdout)["pending"][0]["kind"]) == (3, "input")
    done = covey("team.yaml", *options, typed="fine\n")
    assert (done.returncode, done.stdout) == (0, "fine\n")


def test_a_run_that_does_not_complete_prints_no_answer(covey):
    done = covey("team.yaml", "go", "--trust", "--model-calls", "0")
    assert (done.returncode, done.stdout, "exhausted" in done.stderr) == (1, "", True)


def test_the_team_that_a_captain_made_is_saved_and_run_again(covey):
    first = covey("desk:captain", "A poem", "--save", "poets.yaml")
    assert first.stdout == "hello \ufffd[2J\n"
    again = json.loads(covey("poets.yaml", "Another", "--trust", "--json").stdout)
    assert (again["status"], again["usage"]["model_calls"]) == ("completed", 1)
