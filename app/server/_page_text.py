"""Text and values in the form that the web pages show them."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from io import StringIO
from typing import Any

from covey.agents.core._questions import Question
from covey.agents.members._human import printable

LONGEST_TEXT = 20_000
_ONE_LINE = 80
"""JSON that is longer is indented."""
_MOST_GROWTH = 10
"""JSON stays on one line if it nests so deeply that indenting would make it this many times as long."""


def shown(text: str) -> str:
    if (over := len(text) - LONGEST_TEXT) > 0:
        return f"{printable(text[:LONGEST_TEXT])}\n[{over:,} more characters are in the downloaded events.]"
    return printable(text)


def as_json(value: Any) -> str:
    """Values reach the page as text: JavaScript would round a large number."""
    return shown(_json(value))


def _json(value: Any) -> str:
    line = json.dumps(value, ensure_ascii=False, default=str)
    if len(line) <= _ONE_LINE:
        return line
    indented = StringIO()
    for piece in json.JSONEncoder(ensure_ascii=False, default=str, indent=2).iterencode(value):
        indented.write(piece)
        if indented.tell() > _MOST_GROWTH * len(line):
            return line
    return indented.getvalue()


def laid_out(text: str) -> str | None:
    """`text` laid out for reading, if it is a JSON object or array. None if it is not, or if that would change it."""
    if not text.lstrip().startswith(("{", "[")):
        return None
    try:
        return _json(json.loads(text, parse_float=_exact_float, object_pairs_hook=_exact_object))
    except (ValueError, RecursionError):
        return None


def _exact_float(written: str) -> float:
    if repr(number := float(written)) != written:
        raise ValueError(written)
    return number


def _exact_object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(whole := dict(members)) < len(members):
        raise ValueError("A name is repeated.")
    return whole


def argument_views(arguments: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Never cut short: a person approves all of them."""
    return [
        {"name": name, "text": printable(value), "is_json": False}
        if isinstance(value, str)
        else {"name": name, "text": printable(_json(value)), "is_json": True}
        for name, value in arguments.items()
    ]


def question_view(question: Question) -> dict[str, Any]:
    exact = {"prompt": printable(question.prompt), "arguments": argument_views(question.arguments or {})}
    return asdict(question) | exact | {"outcome": None}
