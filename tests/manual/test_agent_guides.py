"""The programs in the guides to agents run, and show what their pages say."""

import subprocess
import sys

from covey import ToolCall
from support.manual import run_page


def calls(name, **arguments):
    """A model that calls one tool, and then repeats its result."""
    return lambda request: request.text if request.after_tool else ToolCall(name, arguments)


def test_an_agent_gives_a_typed_answer_and_the_pages_test_of_it_passes(tmp_path):
    printed = run_page("agents.md", tmp_path, ['{"topic": "billing", "order": 17}'])
    assert printed["classify.py"] == "billing 17\n"
    program = "import test_classify; test_classify.test_an_invalid_answer_is_sent_back()"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)


def test_a_run_streams_its_answer_and_changes_its_context(tmp_path):
    printed = run_page("runs.md", tmp_path, calls("add_to_cart", item="kettle"))
    assert printed["shop.py"] == "The cart has 2 items.\ncompleted: ['tea', 'kettle']\n"


def test_the_model_gets_a_tools_result(tmp_path):
    assert run_page("tools.md", tmp_path, calls("count_stock", sku="KT-1"))["stock.py"] == "4\n"


def test_middleware_hides_a_card_from_the_model_and_in_its_reply(tmp_path):
    def model(request):
        if not request.after_tool:
            return ToolCall("lookup", {"customer": "Ann"})
        assert "4242" not in request.text
        return f"{request.text} Or 5555 5555 5555 4444."

    assert run_page("middleware.md", tmp_path, model)["redact.py"] == "Ann pays with [card]. Or [card].\n"


def test_an_agent_for_long_work_leaves_its_report(tmp_path):
    script = [ToolCall("read_log", {"day": 1}), ToolCall("write_file", {"path": "report.md", "text": "None."}), "No."]
    assert run_page("long-work.md", tmp_path, script)["analyst.py"] == "No.\n"
    assert (tmp_path / "report.md").read_text() == "None."


def test_a_large_refund_waits_for_its_approval(tmp_path):
    printed = run_page("people.md", tmp_path, calls("refund", order=17, amount=250))
    assert printed["approval.py"] == "waiting\ncompleted\n"
