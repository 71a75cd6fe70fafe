"""The programs in the guides for users of other tools do what their pages say."""

from covey.code import Bubblewrap
from support.manual import run_page
from support.sandboxes import require


def test_the_ported_graph_writes_one_draft_for_each_answer(tmp_path):
    tasks = []

    def respond(request):
        tasks.append(request.text)
        return "Open on Sundays!"

    run_page("from-langgraph.md", tmp_path, respond)
    assert tasks == ["We open on Sundays.", "We open on Sundays.\nMention the free tea."]


def test_the_ported_temporal_workflow_retries_and_takes_its_signal(tmp_path):
    printed = run_page("from-temporal.md", tmp_path)["orders.py"]
    assert printed.count("Charging") == 2 and printed.endswith("Shipped to 1 Mill Lane.\n")


def test_the_ported_autogen_chat_ends_when_the_critic_says_so(tmp_path):
    replies = ["Tea time.", "Make it warmer.", "Come in for tea.", "TERMINATE"]
    assert run_page("from-autogen.md", tmp_path, replies)["slogan.py"].splitlines() == ["A tea shop", *replies]


def test_the_classic_program_runs_the_assistants_code(tmp_path):
    require(Bubblewrap())
    replies = ["```python\nprint(500 + 41)\n```", "That is the prime. TERMINATE"]
    printed = run_page("classic.md", tmp_path, replies)["primes.py"]
    assert "Code output: 541" in " ".join(printed.split()) and "total_cost" in printed
