"""The programs in the guides to teams, workflows and the bus do what their pages say."""

import pytest

from covey import Swarm, ToolCall, load_team
from covey.captain import Plan, Role, Step
from support.manual import run_page


@pytest.mark.parametrize(
    ("page", "ending"),
    [
        ("workflows.md", "Reserving kettle\nwaiting\nShipped from shelves [3, 6].\n"),
        ("durability.md", "exited with 1\nSent the receipt.\n"),
        ("budgets.md", "exhausted usd 0\ncompleted\n"),
        ("queues.md", "[('writer', 1)]\ncompleted\n"),
        ("actors.md", "6\n"),
    ],
)
def test_a_pages_program_prints_what_the_page_shows(page, ending, tmp_path):
    (printed,) = run_page(page, tmp_path).values()
    assert printed.endswith(ending)


def test_a_swarm_hands_off_whether_it_is_code_or_a_file(tmp_path):
    def respond(request):
        if "transfer_to_billing" in request.tools:
            return ToolCall("transfer_to_billing")
        if "refund" not in request.tools:
            return "Billing here."
        return request.text if request.after_tool else ToolCall("refund", {"invoice": "A-17"})

    printed = run_page("teams.md", tmp_path, respond)
    assert printed == {"support.py": "billing: Refunded A-17.\n", "from_file.py": "Billing here.\n"}
    assert isinstance(load_team(tmp_path / "copy.yaml"), Swarm)


def test_the_captains_observer_stops_a_large_refund(tmp_path):
    def respond(request):
        if request.schema:
            role = Role(name="Policy Reviewer", tools=["refund"], reason="A refund is asked for.")
            return Plan(roles=[role], steps=[Step(id="settle", role=role.name, task="Refund it.")])
        return request.text if request.after_tool else ToolCall("refund", {"invoice": "A-17", "euros": 900})

    printed = run_page("captain.md", tmp_path, respond)["disputes.py"]
    assert "needs a manager" in printed and "Refunded" not in printed


def test_an_agent_on_the_bus_remembers_what_an_earlier_runtime_told_it(tmp_path):
    printed = run_page("bus.md", tmp_path, lambda request: str(request.messages))["parcels.py"]
    assert printed.index("My parcel is number 17.") < printed.rindex("Which parcel is mine?")
