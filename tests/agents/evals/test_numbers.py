"""An expected number equals the same number however either is written."""

import pytest

from covey import Agent
from covey.evals import evaluate, read_cases
from covey.testing import ScriptedModel


@pytest.fixture
def cases(tmp_path):
    def write(cell):
        (path := tmp_path / "cases.csv").write_text(f"task;expected\nTotal?;{cell}\n", encoding="utf-8")
        return path

    return write


@pytest.mark.parametrize(
    ("cell", "said", "score"),
    [
        *((cell, "It is 1250.50", 1) for cell in ("1250,5", "1.250,50", "1\u202f250,50", "1'250.5", "1,2505E+03")),
        *(("1250.5", f"It is {said}.", 1) for said in ("1.250,50 €", "1250,5", "1 250,50", "$1,250.50")),
        ("-0,125", "It is -0.125", 1),
        ("1250,5", "It is 12505, or 1250 and 5", 0),
        ("1250", "It is 1250,5", 0),
        ("2", "They are [1,2] and 1,2,3", 1),
        ("100", "Buy 3 100 gram bars", 1),
        ("007", "It is 7", 0),
        ("12,05", "It is due on 12.05.2024", 0),
        ("12,5", "It rose (12,5 %)", 1),
        ("2", "It is at (1,2)", 1),
        *(("12 €", f"It is {said}", 0) for said in ("3,12 €", "3.12 €", "-12 €", "12 kg and 5 €")),
        *(("12,5 %", f"It is {said}", 1) for said in ("12.5%", "12,50\u00a0%", "[12,5 %]")),
        ("1.250,50 kg", "It is 1,250.5 kg", 1),
    ],
)
async def test_a_number_is_compared_by_its_value(cases, cell, said, score):
    report = await evaluate(Agent("a", model=ScriptedModel([said])), cases(cell))
    assert report.metrics["answer"].mean == score


async def test_a_numeric_output_equals_a_cell_with_a_decimal_comma(cases):
    agent = Agent("a", model=ScriptedModel(['{"value": 1250.5}']), output=float)
    assert (await evaluate(agent, cases("1.250,50"))).metrics["answer"].mean == 1


@pytest.mark.parametrize(("cell", "taken"), [("1.250", "1.25"), ("1,250", "1250")])
def test_a_number_with_two_readings_gets_a_warning_with_its_line(cases, cell, taken):
    with pytest.warns(UserWarning, match=rf"line 2: {cell} could be 1250 or 1\.25\..* read as {taken}\.$"):
        read_cases(cases(cell))
