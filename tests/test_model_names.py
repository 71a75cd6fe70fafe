"""The models that the manual and the examples name are ones that their providers' SDKs still list."""

import inspect
import re
import warnings
from pathlib import Path
from typing import get_args

import anthropic
import httpx2
import pytest
from genai_prices.data_snapshot import get_snapshot
from openai.types import audio_model, embedding_model
from openai.types.audio import speech_model
from openai.types.shared import chat_model

ROOT = Path(__file__).parents[1]
FILES = [
    ROOT / "README.md",
    *(ROOT / "docs").rglob("*.md"),
    *(path for path in (ROOT / "examples").glob("*.*") if path.is_file()),
]
SOURCES = [path for folder in ("agents", "app") for path in (ROOT / folder).rglob("*.py")]
FAMILIES = r"(?:gpt-(?!oss)|o\d\b|whisper-\d|tts-|text-embedding-|claude-|gemini-|grok-|deepseek-|mistral-)"
NAME = rf"({FAMILIES}(?:[\w.-]*\w)?)"


def names_in_use():
    """Each name, with a file that has it. In source code only "provider:NAME" is advice; other names are data."""
    found = {name: path for path in FILES for name in re.findall(rf"[\"'`:/]{NAME}", path.read_text())}
    found |= {name: path for path in SOURCES for name in re.findall(rf"\b[a-z-]+:{NAME}", path.read_text())}
    return [pytest.param(name, id=f"{name} in {path.name}") for name, path in sorted(found.items())]


def openai_status(name):
    for module, alias in (
        (chat_model, chat_model.ChatModel),
        (audio_model, audio_model.AudioModel),
        (speech_model, speech_model.SpeechModel),
        (embedding_model, embedding_model.EmbeddingModel),
    ):
        if name in get_args(alias):
            notes = inspect.getsource(module).partition("Deprecated values:")[2]
            return "deprecated" if f'"{name}"' in notes else "current"
    return "unknown"


def anthropic_status(name):
    if name not in get_args(get_args(anthropic.types.Model)[0]):
        return "unknown"
    # The SDK's one public sign of a deprecation is a warning as it sends a request, which here goes nowhere.
    nowhere = httpx2.Client(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json={})))
    with (
        anthropic.Anthropic(api_key="none", http_client=nowhere) as client,
        warnings.catch_warnings(record=True) as seen,
    ):
        warnings.simplefilter("always")
        client.messages.create(model=name, max_tokens=1, messages=[])
    return "deprecated" if any(name in str(warning.message) for warning in seen) else "current"


def price_list_status(name):
    try:
        _, model = get_snapshot().find_provider_model(name, None, None, None)
    except LookupError:
        return "unknown"
    return "deprecated" if model.deprecated else "current"


def status(name):
    if name.startswith("claude-"):
        return anthropic_status(name.replace(".", "-"))  # as OpenRouter writes versions
    if name.startswith(("gemini-", "grok-", "deepseek-", "mistral-")):
        return price_list_status(name)
    return openai_status(name)


@pytest.mark.parametrize("name", names_in_use())
def test_a_model_that_the_manual_names_is_current(name):
    assert status(name) == "current"


@pytest.mark.parametrize("name", ["gpt-5-mini", "tts-1", "claude-opus-4-5", "claude-3-opus", "gpt-none", "grok-2-1212"])
def test_a_retired_or_misspelt_name_is_noticed(name):
    assert status(name) != "current"
