"""Programs written against a release keep working."""

import subprocess
import sys

from support.interface import SNAPSHOT, current

EXTRAS = [
    "anthropic",
    "genai_prices",
    "yaml",
    "mcp",
    "mistralrs",
    "nats",
    "numpy",
    "onnxruntime",
    "openai",
    "opentelemetry",
    "psycopg",
    "pypdf",
    "starlette",
    "uvicorn",
]


def test_nothing_public_is_removed_or_changed():
    assert sorted(set(SNAPSHOT.read_text().splitlines()) - set(current())) == []


def test_nothing_becomes_public_unnoticed():
    added = sorted(set(current()) - set(SNAPSHOT.read_text().splitlines()))
    assert added == [], "If these deserve to last, run `uv run python -m support.interface` in tests/."


def test_what_a_team_needs_imports_without_the_slow_part_of_pydantic():
    program = "import sys; from covey import Agent, Runtime, Swarm, tool; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"pydantic.main", "pydantic.types", "pydantic.type_adapter"}.isdisjoint(imported)


def test_the_public_names_import_no_extra():
    program = "import sys; from covey import *; import covey.testing, covey.cli; print(*sys.modules)"
    imported = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, check=True, text=True
    ).stdout.split()
    assert "structlog" not in imported, "it is slow to import, and prints unless it goes through get_logger"
    assert sorted(set(EXTRAS) & set(imported)) == []
