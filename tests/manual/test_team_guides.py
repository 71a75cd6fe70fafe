"""The programs in the guides to teams, workflows and the bus run."""

import pytest

from support.manual import ROOT, blocks, run


def test_the_first_program_on_workflows_runs(tmp_path):
    (tmp_path / "first.py").write_text(blocks(ROOT / "docs" / "workflows.md")[0][1])
    printed = run("first.py", tmp_path, {})
    assert printed == "Reserving tea\nReserving kettle\nwaiting\nShipped from shelves [3, 6].\n"


@pytest.mark.parametrize("page", ["operating", "bus", "queues"])
def test_the_first_program_of_a_page_prints_what_it_shows(page, tmp_path):
    (_, program), (_, output) = blocks(ROOT / "docs" / f"{page}.md")[:2]
    (tmp_path / "first.py").write_text(program)
    assert run("first.py", tmp_path, {}) == output
