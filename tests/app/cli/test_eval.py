import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from covey import Agent, ModelError, Runtime
from covey.evals import read_cases
from covey.testing import ScriptedModel
from support.providers import Provider

BENCHMARKS = Path(__file__).resolve().parents[3] / "benchmarks"
TEAMS = r"""
from covey import Agent, CustomAgent

good = CustomAgent("a", lambda messages, ctx: messages[-1].text)
bad = CustomAgent("a", lambda messages, ctx: "[/bold] \x1b[2J caf\xe9")
hosted = Agent("a", model="openai:gpt-4o-mini")
"""


@pytest.fixture
def covey_eval(tmp_path):
    (tmp_path / "teams.py").write_text(TEAMS)
    (tmp_path / "cases.csv").write_text("Checks\n\nText;Label\nred;red\nblue;blue\ngreen;pink\n", encoding="utf-8-sig")

    def run(*arguments, **env):
        command = [Path(sys.executable).with_name("covey"), "eval", *arguments]
        clean = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI")}
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=clean | env)

    return run


def test_a_worse_team_exits_with_1_against_the_baseline_and_leaves_it_alone(covey_eval, tmp_path):
    data = ("cases.csv", "--column", "expected=label")
    first = covey_eval("teams:good", *data, "--min", "60%", "--save", "base.json", "--json")
    assert (first.returncode, json.loads(first.stdout)["metrics"]["answer"]["cases"]) == (0, 3)
    assert "3/3 done, 1 failed" in first.stderr
    saved = (tmp_path / "base.json").read_text()
    worse = covey_eval("teams:bad", *data, "--baseline", "base.json", "--save", "base.json", PYTHONIOENCODING="ascii")
    assert worse.returncode == 1 and "answer fell from 66.7% to 0.0%" in worse.stderr
    assert "[/bold] ?[2J caf?" in worse.stdout and "2 broke, 0 fixed" in worse.stdout
    assert (tmp_path / "base.json").read_text() == saved


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--min", "80"), "from 0 to 1"),
        (("--save", "cases.csv"), "is the dataset"),
        (("--save", "no/x.json"), "folder"),
    ],
)
def test_a_bad_option_is_refused_before_any_case_runs(covey_eval, arguments, message):
    done = covey_eval("teams:good", "cases.csv", *arguments)
    assert done.returncode == 1 and message in done.stderr and len(done.stderr.splitlines()) == 1


async def test_a_failed_run_becomes_a_case_that_replays_with_no_key(covey_eval, sqlite_url):
    async with Runtime(store=sqlite_url) as runtime:
        await Agent("a", model=ScriptedModel([ModelError("Overloaded.")])).run("Hi", runtime=runtime, run_id="r1")
    assert covey_eval("add", "r1", "failed.jsonl", "--store", sqlite_url).returncode == 0
    again = covey_eval("teams:hosted", "failed.jsonl", "--replay")
    assert again.returncode == 1 and "Overloaded." in again.stdout
    with Provider([]) as server:
        assert covey_eval("teams:hosted", "failed.jsonl", **server.env).returncode == 0


def test_a_sweep_stays_within_its_budget(covey_eval):
    grid = ("--model", "openai:gpt-4o-mini", "--model", "openai:gpt-4o", "--set", "temperature=0,0.5")
    with Provider([]) as server:
        done = covey_eval(
            "sweep", "teams:hosted", "cases.csv", *grid, "--model-calls=9", "--concurrency=1", **server.env
        )
    assert (done.returncode, len(server.requests)) == (0, 9)
    assert "the 2 of 3 cases" in done.stdout
    assert all("gpt-4o-mini" in line for line in done.stdout.splitlines() if "best" in line)


def test_a_simulated_users_turns_are_saved_as_cases(covey_eval, tmp_path):
    (tmp_path / "goals.jsonl").write_text('{"goal": "Get a refund", "turns": 2}')
    with Provider(lambda request: '{"message": "Refund me", "done": false}') as server:
        options = ("--user", "openai:gpt-4o-mini", "--save-turns", "turns.jsonl")
        assert covey_eval("teams:good", "goals.jsonl", *options, **server.env).returncode == 0
    assert [len(case.history) for case in read_cases(tmp_path / "turns.jsonl")] == [0, 2]


@pytest.mark.timeout(600)  # the first run downloads the embedder
def test_the_demos_real_router_beats_a_worse_one_on_banking77(covey_eval, shared_data, tmp_path):
    script = BENCHMARKS / "eval_routing.py"
    subprocess.run([sys.executable, script, tmp_path / "routing.jsonl"], check=True)
    data = ("routing.jsonl", "--sample", "60")
    assert covey_eval(f"{script}:team", *data, "--min", "routing=0.6", "--save", "base.json").returncode == 0
    worse = covey_eval(f"{script}:worse", *data, "--baseline", "base.json")
    assert worse.returncode == 1 and "routing fell" in worse.stderr
