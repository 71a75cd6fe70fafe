"""Every example runs. A loopback server stands in for the hosted model."""

import pytest

from covey.code import Bubblewrap
from support.downloads import PATIENCE
from support.manual import ROOT, run
from support.providers import Provider
from support.sandboxes import require

EXAMPLES = sorted(path for path in (ROOT / "examples").glob("*.py") if path.stem != "research")
"""That one needs a model that uses tools, and has a test of its own among those of middleware."""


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
