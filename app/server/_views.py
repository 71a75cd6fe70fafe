"""Runs and events as callers see them. One that is not trusted gets only what is listed here."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from covey._json import indexed_view, usage_view, waits_view
from covey.agents.core._contexts import shown_context
from covey.agents.core._events import RunEnded, ToolFinished
from covey.agents.core._questions import Question
from covey.agents.runs._result import usage_in
from covey.agents.runs._runs import RunInfo
from covey.agents.runs._snapshot import RunSnapshot
from covey.runtime._events import Event
from covey.server._access import Caller

_SHOWN = {
    "run_started": ("conversation",),
    "run_resumed": (),
    "turn_started": (),
    "handed_off": ("to",),
    "text_delta": ("text", "for_user"),
    "text_reset": ("for_user",),
    "tool_started": ("tool",),
    "tool_finished": ("tool",),
    "question_asked": ("question",),
    "question_answered": ("question_id",),
    "progress": ("name", "data"),
    "run_ended": ("status", "output", "pending"),
}
"""Whole replies are left out: they are recorded before a guard has seen them."""
_ALWAYS = ("type", "run_id", "seq", "agent", "path", "time")
_FAILURES = {
    "exhausted": ("budget_exceeded", "The run ran out of budget."),
    "cancelled": ("cancelled", "The run was cancelled."),
    "failed": ("run_failed", "The run failed."),
}


def event_view(event: Event, caller: Caller) -> dict[str, Any] | None:
    """None if the event is not for this caller."""
    if caller.trusted:
        view = event.to_dict()
    elif event.type in _SHOWN and getattr(event, "for_user", True):
        whole = event.to_dict()
        view = {field: whole[field] for field in (*_ALWAYS, *_SHOWN[event.type])}
    else:
        return None
    if isinstance(event, RunEnded):
        view["error"] = error_view(event, caller)
    elif isinstance(event, ToolFinished):
        view["is_error"] = event.is_error
    return view


def error_view(ended: RunEnded, caller: Caller) -> dict[str, Any] | None:
    """An error's own text may hold anything: a path, a query, what a guard refused, what other tenants spent."""
    if (error := ended.error) is None:
        return None
    code, message = ("blocked", "A guard refused it.") if error["type"] == "Blocked" else _FAILURES[ended.status]
    view: dict[str, Any] = {"code": code, "message": message}
    if ended.status == "exhausted":
        resets = error["fields"].get("resets")
        view |= {"limit": error["fields"].get("limit"), "resets": resets and datetime.fromisoformat(resets)}
    return view | {"type": error["type"], "message": error["message"]} if caller.trusted else view


def run_view(
    info: RunInfo, snapshot: RunSnapshot, pending: Sequence[Question], caller: Caller, *, is_owned: bool = False
) -> dict[str, Any]:
    """A run is running from when an answer is stored or a node takes it up, before the journal shows it going on."""
    started, ended = snapshot.started, snapshot.ended
    if ended and (is_owned or len(pending) < len(ended.pending)):
        ended = None
    is_queued = info.status == "queued" and not snapshot.ended
    view = {
        "id": started.run_id,
        "team": started.agent,
        "version": info.version,
        "status": ended.status if ended else "queued" if is_queued else "running",
        "created": datetime.fromtimestamp(started.time, UTC),
        "updated": datetime.fromtimestamp(snapshot.events[-1].time, UTC),
        "conversation": started.conversation,
        "labels": started.labels,
        "last_agent": ended and ended.agent,
        "output": ended and ended.output,
        "error": ended and error_view(ended, caller),
        "pending": [asdict(question) for question in pending],
        "waits": waits_view(ended),
        "usage": usage_view(usage_in(snapshot.events)),
    }
    return view | {"context": shown_context(snapshot.context)} if caller.trusted else view


def set_aside_view(info: RunInfo, caller: Caller) -> dict[str, Any]:
    """A run whose journal cannot be read, with the fields of `run_view`."""
    code, message = _FAILURES[info.status]
    error = {"code": code, "message": info.error if caller.trusted else message}
    view = indexed_view(info) | {"error": error}
    return view | {"context": None} if caller.trusted else view
