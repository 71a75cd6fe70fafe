"""The comparison of a Captain with one agent still runs. Its models are scripted here, so no figure means anything."""

import json
from pathlib import Path

from covey.testing import ScriptedModel, ToolCall

PLAN = {
    "approach": "One after another.",
    "steps": [
        {"id": "item", "task": "Find the item.", "member": "orders", "needs": []},
        {"id": "weight", "task": "Find its weight.", "member": "catalogue", "needs": ["item"]},
        {"id": "cost", "task": "Find the postage.", "tools": ["postage"], "new_role": "Mailer", "needs": ["weight"]},
    ],
    "roles": [],
}
ARGUMENTS = {"find_order": {"order": 23}, "find_weight": {"item": "Ladder"}, "postage": {"kg": 12}}


def does_the_last_task(request):
    if request.output:
        return json.dumps(PLAN)
    name = next((each.name for each in request.tools if each.name not in request.messages.called), None)
    return ToolCall(name, ARGUMENTS[name]) if name else request.messages[-1].text


async def test_it_tells_right_from_wrong_and_names_the_members_and_models_that_worked(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from live_captain import measure

    guesses = ScriptedModel(lambda request: "It is 99 euros.", name="cheap")
    rows = await measure(ScriptedModel(does_the_last_task, name="strong"), guesses)
    assert [row.right for row in rows] == [False, False, False, False, True, True]
    spent = rows[4].result.usage.by_model
    assert f"| strong {spent['strong'].tokens}, cheap {spent['cheap'].tokens} | orders, catalogue | Mailer |" in str(
        rows[4]
    )
