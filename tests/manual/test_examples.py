"""Each example shows what it is meant to, and says so when its model fails it. A loopback server plays the model.

The research example has a test at full size among those of middleware, and editorial.yaml has one among team files.
"""

import json
import os
import re
import subprocess
import sys

import pytest

from covey import ToolCall
from covey.captain import Plan, Role, Step
from covey.code import Bubblewrap
from support.downloads import PATIENCE
from support.manual import ROOT
from support.providers import Failure, Provider
from support.sandboxes import require

EXAMPLES = ROOT / "examples"


@pytest.fixture
def example(tmp_path):
    """Runs an example, and returns what it printed. With `exit_code=1`, that ends with why it gave up."""

    def run(name, script=(), *arguments, exit_code=0, model="openai:gpt-4o-mini"):
        with Provider(script) as server:
            command = [sys.executable, EXAMPLES / f"{name}.py", *arguments]
            environment = os.environ | server.env | {"COVEY_MODEL": model}
            done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, input="")
        assert done.returncode == exit_code and "Traceback" not in done.stderr and not server.rejected, done.stderr
        return done.stdout + (done.stderr if exit_code else "")

    return run


def said(request, role):
    return [message["content"] for message in request.messages if message["role"] == role]


def test_an_answer_is_sent_back_until_its_sources_meet_the_policy(example):
    forum, news = (f'[https://{page}: "reopens on 3 May"]' for page in ("forum.example/42", "news.example/bridge"))
    script = [ToolCall("search", {"query": "bridge"}), f"On 3 May {forum}.", f"On 3 May {forum} {news}."]
    printed = example("citations", script)
    assert "The claim that cites https://forum.example/42 needs" in printed
    assert f"{news}.\n\nThe last answer passed" in printed


def test_an_answer_that_never_cites_is_refused(example):
    assert "No answer passed the check." in example("citations", exit_code=1)


def test_a_debate_is_settled_by_a_vote_and_keeps_the_dissent(example):
    def debater(request):
        return "It is cheap.\nAnswer: bus" if "about cost" in str(request.messages[0]) else "Answer: bicycle"

    printed = example("debate", debater)
    assert printed.startswith("Settled by vote in round 2: bicycle") and "accountant disagrees: It is cheap." in printed


def crew(request):
    heard = said(request, "user")
    incident = re.findall(r'subject "(.+?)"', heard[0])[0]
    if request.after_tool:
        return "Noted."
    if len(heard) == 1:
        return ToolCall("subscribe", {"pattern": f"incidents.{incident}.updates"})
    if "injured" in request.text and "send_message" in request.tools:
        return ToolCall("send_message", {"agent": "medics", "subject": incident, "text": heard[-1].split(": ", 1)[1]})
    return " ".join(text.split(": ", 1)[1] for text in heard[:-1]) if request.text.endswith("?") else "Noted."


def test_the_crews_of_the_disaster_example_recruit_each_other_and_remember_across_a_kill(example):
    printed = example("disaster_response", crew)
    assert "  1 for agent:boats//boats/flood" in printed and "  boats/ferry: A ferry is adrift. " in printed
    assert "  medics/flood: Two people on a roof are injured. The bridge is closed.\n" in printed
    assert "did not call the medics" not in printed


def test_crews_that_call_no_tool_are_reported(example):
    printed = example("disaster_response")
    assert "no crew's model subscribed" in printed and "did not call the medics" in printed


def test_a_captains_observer_blocks_a_large_refund_and_its_saved_team_pays_a_small_one(example):
    plan = Plan(
        roles=[Role(name="Policy Reviewer", tools=["refund"], reason="A refund must follow policy.")],
        steps=[Step(id="settle", role="Policy Reviewer", task="Refund the overcharge if policy allows.")],
    )
    large, small = (ToolCall("refund", {"invoice": id, "euros": euros}) for id, euros in [("A-17", 900), ("B-42", 40)])
    printed = example("disputed_invoice", [plan, large, "A manager will decide.", small, "Refunded."])
    assert "blocked a refund of 900 euros" in printed and "kind: captain" in printed
    assert re.findall("paid .*", printed) == ["paid 40 euros on B-42"] and "Refunded. (2 model calls)" in printed


def test_each_tenant_of_the_service_has_its_own_budget_and_runs(example):
    first, again, read, other = example("fastapi_service", ["In a jar.", "In the dark."]).splitlines()
    assert (first, other) == ("acme asks: In a jar.", "globex asks: In the dark.")
    assert again.startswith("acme asks again: (exhausted)") and read.endswith("404")


def test_a_tools_picture_reaches_the_model(example):
    def painter(request):
        has_picture = "data:image/png;base64," in json.dumps(request.messages)
        return "It is teal." if has_picture else ToolCall("swatch", {"red": 0, "green": 128, "blue": 128})

    assert example("image_tool", painter).startswith("It is teal.\nThe tool made swatch.png")


def test_the_stand_in_for_a_model_that_takes_images_says_what_it_is(example):
    assert example("image_tool", model="").startswith("This reply is scripted.")


def test_crews_join_a_chat_hear_all_of_it_and_leave(example):
    printed = example("joining_and_leaving")
    assert "engineers: Read all 5 messages" in printed and printed.endswith("ALL CLEAR. On scene: command\n")


@pytest.mark.timeout(PATIENCE + 120)
def test_a_search_follows_a_link_to_a_second_document(example, embedder_at_hand):
    assert "operations.html#1 (linked by halcyon) " in example("knowledge_base")


@pytest.mark.timeout(PATIENCE + 120)
def test_a_rejection_is_recalled_for_the_next_customer(example, embedder_at_hand):
    def clerk(request):
        if request.after_tool:
            return request.text
        if "We replace broken items" in str(request.messages):
            return ToolCall("replace", {"item": "toaster"})
        return ToolCall("refund", {"item": "kettle", "euros": 80})

    printed = example("lessons", clerk)
    assert printed.endswith("A new toaster is on its way.\nThe model followed the lesson. Its calls: replace\n")


def test_a_model_is_scored_alone_and_by_what_its_program_prints(example, tmp_path):
    require(Bubblewrap())
    (tmp_path / "problems.jsonl").write_text(json.dumps({"question": "What is 6 times 7?", "answer": "#### 42"}))
    printed = example("maths_by_code", ["It is 41.", "```python\nprint(6 * 7)\n```"], "1", "problems.jsonl")
    assert "1. expected 42, alone 41, by code 42" in printed and "0 right alone, 1 right by code" in printed


def test_a_paid_order_ships_and_an_underpaid_one_is_undone(example):
    paid, underpaid = example("order_workflow").split("underpaid\n")
    assert "completed: ['All done.', 'All done.']" in paid and paid.endswith("'ship']\n")
    assert "Only 100 of 4200 cents" in underpaid and underpaid.endswith("'release']\n") and "ship" not in underpaid


def test_a_model_chooses_who_speaks_in_a_chat_of_ones_own(example):
    lines = iter(["Lend tools.", "They break.", "Lend tools. DECIDED"])

    def member(request):
        return json.dumps(dict.fromkeys(request.schema["properties"], "chair")) if request.schema else next(lines)

    printed = example("own_group_chat", member)
    assert printed.endswith("sceptic: They break.\nchair: Lend tools. DECIDED\n\nThe meeting decided.\n")


def test_runs_that_do_not_fit_a_shared_budget_are_reported(example):
    printed = example("research_fan_out")
    assert (printed.count("? All done."), printed.count("? (exhausted)")) == (4, 2)


@pytest.mark.parametrize(
    "name, message",
    [("research", "The researcher delivered no report."), ("disputed_invoice", "The team did not settle the dispute.")],
)
def test_a_run_that_fails_ends_with_its_reason(example, name, message):
    printed = example(name, lambda request: Failure(404, "No such model."), exit_code=1)
    assert message in printed and "No such model." in printed


def test_every_example_is_in_their_index():
    index = (EXAMPLES / "README.md").read_text()
    assert [path.name for path in EXAMPLES.glob("[a-z]*.*") if f"]({path.name})" not in index] == []
