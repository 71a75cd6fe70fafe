"""The programs in the guides to models, memory, code, MCP, A2A and evaluation run."""

import asyncio
import re

import pytest

from covey import LocalModel, ToolCall
from covey.code import Bubblewrap
from support.downloads import PATIENCE, loaded
from support.manual import DOCS, blocks, run_page
from support.providers import Failure
from support.sandboxes import require
from support.serving import command


def test_the_second_model_answers_when_the_first_fails(tmp_path):
    asked = []

    def only_openai_works(request):
        asked.append(request.body["model"])
        return Failure(400) if request.protocol == "anthropic" else "Steep yourself."

    printed = run_page("models.md", tmp_path, only_openai_works)
    assert asked == ["claude-sonnet-5-6", "gpt-6-luna"]
    assert printed["fallback.py"] == "Steep yourself.\n"


@pytest.mark.timeout(PATIENCE + 120)
async def test_the_program_on_local_models_answers_with_the_smallest_model_in_place_of_its_own(capsys):
    small = await loaded(LocalModel("HuggingFaceTB/SmolLM2-135M-Instruct"))
    _, program = blocks(DOCS / "local-models.md")[0]
    program, replaced = re.subn(r'LocalModel\("[^"]+", bits=4\)', f'LocalModel("{small.name}")', program)
    assert replaced == 1
    program = program.replace("max_tokens=100", "max_tokens=4")
    await asyncio.to_thread(exec, program, {})  # In this process, so that the model is not loaded again.
    assert capsys.readouterr().out.strip()


def test_a_note_is_recalled_only_for_its_owner(tmp_path):
    def repeat_what_was_recalled(request):
        return "By the window." if "seat is by the window" in str(request.body) else "I do not know."

    printed = run_page("memory.md", tmp_path, repeat_what_was_recalled)
    assert printed["concierge.py"] == "ana: By the window.\nben: I do not know.\n"


def test_the_coder_is_shown_its_error_and_the_corrected_code_writes_the_file(tmp_path):
    require(Bubblewrap())
    mended = "print(*[n for n in range(2, 230) if all(n % d for d in range(2, n))], file=open('primes.txt', 'w'))"
    script = ["```python\nprint(primes)\n```", f"```python\n{mended}\n```", "DONE"]
    assert "NameError" in run_page("code-execution.md", tmp_path, script)["primes.py"]
    assert len((tmp_path / "coding" / "primes.txt").read_text().split()) == 50


def test_the_agent_gets_its_answer_from_the_mcp_server(tmp_path):
    def clerk(request):
        return request.text if request.after_tool else ToolCall("in_stock", {"item": "kettle"})

    assert run_page("mcp.md", tmp_path, clerk)["shop.py"] == "3\n"


def test_the_guest_answers_the_question_of_a_team_served_over_a2a(tmp_path):
    (tmp_path / "booking.py").write_text(blocks(DOCS / "a2a.md")[0][1])
    with command("serve", f"{tmp_path}/booking.py:booking", "--port", "0", "--store", "memory://") as (_, url):
        printed = run_page("a2a.md", tmp_path, environment={"RESTAURANT_URL": url})
    assert printed["guest.py"] == "Booked for two.\n"


def test_the_evaluation_passes_an_agent_that_looks_orders_up_and_fails_one_that_guesses(tmp_path):
    def look_up(request):
        return (
            request.text if request.after_tool else ToolCall("lookup", {"order": int(re.sub(r"\D", "", request.text))})
        )

    printed = run_page("evaluation.md", tmp_path, look_up)["check_orders.py"]
    assert set(printed.splitlines()) == {"completion: 100%", "answer: 100%", "tool_selection: 100%", "passed: 100%"}
    with pytest.raises(AssertionError, match=r"passed is 0\.0%, under the minimum of 90\.0%"):
        run_page("evaluation.md", tmp_path, lambda request: "It is on its way.")
