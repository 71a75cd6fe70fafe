"""`covey run`, in a folder of its own and with no options but those that a test names."""

import shlex
import sys

import pytest

from support.commands import invoke

TEAM = """\
kind: pipeline
members:
  - name: a
    model: {import: "desk:model"}
  - kind: human
"""
DESK = """\
from covey import Captain, CustomAgent, Human, Pipeline
from covey.testing import ScriptedModel

PLAN = '{"roles": [{"name": "Poet", "reason": "A poem."}], "steps": [{"id": "w", "role": "Poet", "task": "Write."}]}'
model = ScriptedModel(lambda request: PLAN if request.output else "hello \\x1b[2J")
captain = Captain(model=model)
teller = CustomAgent("teller", lambda messages, ctx: print("at work") or {"deps": ctx.deps, "rate": float("nan")})
people = Pipeline([Human("first"), Human("second")])
bank = "the bank"
"""


@pytest.fixture
def covey(tmp_path, monkeypatch, capsys):
    (tmp_path / "team.yaml").write_text(TEAM)
    (tmp_path / "desk.py").write_text(DESK)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("COVEY_STORE", raising=False)

    def command(*words, typed=""):
        (tmp_path / "typed").write_text(typed)
        with (tmp_path / "typed").open() as stdin:
            monkeypatch.setattr(sys, "stdin", stdin)
            return invoke(capsys, *words)

    yield command
    sys.modules.pop("desk", None)


def test_a_file_that_imports_is_refused_without_trust_whatever_is_piped_in(covey):
    done = covey("run", "team.yaml", "go", typed="yes\n")
    assert (done.code, done.out) == (1, "")
    assert "team.yaml, line 4: The file asks to: import desk:model" in done.err


def test_the_other_commands_see_the_run_as_it_was_printed(covey):
    printed = covey("run", "desk:captain", "A poem", "--json").json
    assert [run["id"] for run in covey("runs", "--json").json] == [printed["id"]]
    assert covey("runs", "show", printed["id"], "--json").json == printed


def test_json_output_is_json_whatever_the_team_prints_or_returns(covey):
    done = covey("run", "desk:teller", "go", "--deps", "desk:bank", "--json")
    assert (done.json["output"], done.err) == ({"deps": "the bank", "rate": None}, "at work\n")


def test_a_run_that_waits_goes_on_by_the_suggested_command_and_asks_on_the_terminal(covey):
    waiting = covey("run", "team.yaml", "go", "--trust", "--store", "sqlite:///runs.db", "--scope", "a b", "--json")
    assert (waiting.code, waiting.json["pending"][0]["kind"]) == (3, "input")
    done = covey(*shlex.split(waiting.err.partition("To go on: covey ")[2]), typed="fine\n")
    assert (done.code, done.out) == (0, "fine\n")


def test_a_run_that_an_answer_resumes_and_that_waits_again_exits_with_3(covey):
    (question,) = covey("run", "desk:people", "go", "--run-id", "r", "--json").json["pending"]
    resumed = covey("answer", "r", question["id"], "reply", "yes", "--resume", "desk:people")
    assert (resumed.code, resumed.out) == (3, "")


def test_a_conversation_whose_run_waits_is_refused_at_once(covey):
    assert covey("run", "desk:people", "go", "--conversation", "c", "--run-id", "r").code == 3
    second = covey("run", "desk:people", "again", "--conversation", "c")
    assert second.code == 1 and 'busy with run "r"' in second.err


def test_check_lists_the_members_and_runs_nothing(covey, tmp_path):
    listed = covey("run", "desk:people", "--check", "--json").json
    assert [member["kind"] for member in listed] == ["Pipeline", "Human", "Human"]
    assert not list(tmp_path.glob("*.db"))


def test_a_run_that_does_not_complete_prints_no_answer(covey):
    done = covey("run", "team.yaml", "go", "--trust", "--model-calls", "0")
    assert (done.code, done.out, "exhausted" in done.err) == (1, "", True)


def test_a_file_that_cannot_be_saved_is_refused_before_the_run(covey, tmp_path):
    assert "cannot be written" in covey("run", "desk:captain", "A poem", "--save", "no/poets.yaml").err
    assert not list(tmp_path.glob("*.db"))


def test_the_team_that_a_captain_made_is_saved_and_run_again(covey):
    assert covey("run", "desk:captain", "A poem", "--save", "poets.yaml").out == "hello \ufffd[2J\n"
    again = covey("run", "poets.yaml", "Another", "--trust", "--json").json
    assert (again["status"], again["usage"]["model_calls"]) == ("completed", 1)
