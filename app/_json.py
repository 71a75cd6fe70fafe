"""JSON as the commands print it and as the server sends it."""

import json
from datetime import datetime
from decimal import Decimal
from typing import Any

from covey.agents.core._events import RunEnded
from covey.agents.core._usage import Usage
from covey.agents.runs._runs import RunInfo


def to_json(data: Any, indent: int | None = None) -> str:
    """ASCII that every JSON parser reads and no terminal obeys, whatever a model or a tool put into `data`."""
    try:
        separators = None if indent else (",", ":")
        return json.dumps(data, indent=indent, separators=separators, allow_nan=False, default=_plain)
    except ValueError:
        return to_json(json.loads(json.dumps(data, default=_plain), parse_constant=lambda _: None), indent)


def _plain(value: object) -> str:
    if isinstance(value, Decimal):
        return f"{value:f}"
    return value.isoformat().replace("+00:00", "Z") if isinstance(value, datetime) else str(value)


def usage_view(usage: Usage) -> dict[str, Any]:
    fields = ("input_tokens", "output_tokens", "tokens", "usd", "model_calls", "tool_calls", "estimated")
    return {field: getattr(usage, field) for field in fields}


def indexed_view(info: RunInfo) -> dict[str, Any]:
    """The fields that every view of one run has, as far as the index of runs can fill them in without its journal."""
    known = ("id", "team", "version", "status", "created", "updated", "conversation", "labels", "last_agent")
    spent = {field: getattr(info, field) for field in ("tokens", "usd", "model_calls", "tool_calls")}
    view = {field: getattr(info, field) for field in known}
    return dict(view, output=None, pending=[], waits=[], usage=usage_view(Usage()) | spent | {"estimated": True})


def waits_view(ended: RunEnded | None) -> list[dict[str, Any]]:
    """The signals that a run waits for. One with no name is a sleep."""
    return [{"signal": wait.signal or None, "until": wait.until} for wait in ended.waits] if ended else []
