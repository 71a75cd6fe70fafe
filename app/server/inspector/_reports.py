"""The steps that only report something: verdicts, plans, progress, files, background tasks and child runs."""

from dataclasses import replace
from typing import Any

from covey.agents.core._background_events import BackgroundEnded, BackgroundStarted, Steered
from covey.agents.core._events import ChildStarted, Noted, Progress
from covey.agents.core._file_names import is_state
from covey.agents.core._stored_files import FileChanged
from covey.agents.core._values import to_text
from covey.runtime._events import Decided, Event
from covey.runtime.runs._path import ANY_TURN, BACKGROUND, StepPath
from covey.server._page_text import as_json, shown
from covey.server.inspector._step import Step

_RULINGS = {
    "pass": ("passed", "good"),
    "label": ("warned about", "mixed"),
    "rewrite": ("rewrote", "mixed"),
    "block": ("blocked", "bad"),
}
_SETTLED = {"agreement": "by agreement", "vote": "by a vote", "tie": "after a tie", "judge": "by its judge"}


def report(step: Step, event: Event) -> Step | None:
    """`step` filled in from its event, if that is one of these."""
    match event:
        case Decided():
            return _decision(step, StepPath.parse(event.path), event.value)
        case Noted(topic="observer", value={"verdict": str(verdict), "step": str(name), "reason": reason} as note):
            subject = "the plan" if name == "plan" else f"the result of {name}"
            subject = f"a call of {note['tool']}" if "tool" in note else subject
            done, tone = _RULINGS.get(verdict, (verdict, "mixed"))
            return _verdict(step, tone, f"The observer {done} {subject}", reason)
        case Noted(topic="plan", value={"roles": list(), "steps": list()}):
            return replace(step, kind="plan", title="plan", data=event.value)
        case Noted(topic="attempt", value={"step": str(name), "model": str(model), "reason": reason}):
            return _verdict(step, "mixed", f"Step {name} is tried again{model and f' on {model}'}", reason)
        case Progress(name="todos", data=list(items)) if all(map(_is_todo, items)):
            return replace(step, kind="todos", title="to-do list", data=items)
        case Progress():
            text = "" if event.data is None else as_json(event.data)
            return replace(step, kind="progress", title=shown(event.name), text=text)
        case FileChanged() if not is_state(event.name):
            return replace(step, kind="file", title=event.name, data=None if event.deleted else event.size)
        case ChildStarted():
            return replace(step, kind="child", title=shown(event.team), data=event.child)
        case BackgroundStarted():
            title = f"gives {_task(event.path)} to {event.member}"
            return replace(step, kind="background", title=title, text=shown(event.task.text))
        case Steered():
            return replace(step, kind="background", title=f"writes to {_task(event.to)}", text=shown(event.text))
        case BackgroundEnded():
            text, error = ("", event.text) if event.status == "failed" else (event.text, "")
            title = f"{_task(event.path)}: {event.status}"
            return replace(step, kind="background", title=title, text=shown(text), error=shown(error))
    return None


def _decision(step: Step, path: StepPath, value: Any) -> Step | None:
    """Most decisions are the engine's own bookkeeping, and are not shown."""
    match value:
        case dict() if path.ends_with("guard", "input") or path.ends_with("guard", "output"):
            return _guarded(step, f"the {path.name}", value)
        case {"block": _} | {"value": _} if path.ends_with("guard"):
            return _guarded(step, "a tool call", value)
        case None if path.ends_with("check", ANY_TURN):
            return _verdict(step, "good", "The check passed the draft")
        case str() if path.ends_with("check", ANY_TURN):
            return _verdict(step, "bad", "The check refused the draft", value)
        case {"critic": critic, "approved": approved} if path.ends_with("critique", ANY_TURN):
            done, tone = ("approved", "good") if approved else ("refused", "bad")
            return _verdict(step, tone, f"{critic} {done} the draft")
        case {"answer": answer, "settled_by": how, "rounds": rounds, "votes": votes} if path.ends_with("settled"):
            tone, title = "good" if how == "agreement" else "mixed", f"Settled {_SETTLED[how]} in round {rounds}"
            notes = [shown(f"{name}: {vote}") for name, vote in votes.items()]
            return replace(_verdict(step, tone, title, answer), notes=notes)
    return None


def _guarded(step: Step, subject: str, verdict: dict[str, Any]) -> Step:
    if "block" in verdict:
        return _verdict(step, "bad", f"A guard blocked {subject}", verdict["block"])
    if "value" in verdict:
        return _verdict(step, "mixed", f"A guard changed {subject}", verdict["value"])
    return _verdict(step, "good", f"The guards passed {subject}")


def _verdict(step: Step, tone: str, title: str, reason: Any = "") -> Step:
    return replace(step, kind="verdict", title=shown(title), text=shown(to_text(reason)), data=tone)


def _is_todo(item: Any) -> bool:
    """A function of the user's may emit anything under the same name."""
    return isinstance(item, dict) and all(isinstance(item.get(name), str) for name in ("text", "status"))


def _task(path: str) -> str:
    segment = next(each for each in reversed(StepPath.parse(path)) if each.startswith(BACKGROUND))
    return f"background task {segment.removeprefix(BACKGROUND)}"
