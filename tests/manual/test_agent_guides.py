"""The programs in the guides to agents run."""

from covey import ToolCall
from support.manual import ROOT, blocks, run
from support.providers import Provider


def test_the_first_program_on_long_work_runs(tmp_path):
    (tmp_path / "first.py").write_text(blocks(ROOT / "docs" / "long-work.md")[0][1])
    script = [ToolCall("read_log", {"day": 1}), ToolCall("write_file", {"path": "report.md", "text": "None."}), "No."]
    with Provider(script) as server:
        assert run("first.py", tmp_path, server.env) == "No.\n" and (tmp_path / "report.md").read_text() == "None."
