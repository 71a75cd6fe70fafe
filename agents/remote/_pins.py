"""Keeping a run on one version of each member that it reaches through a `Remote` with no version of its own."""

from covey.agents.core._events import Checkpoint, QuestionAsked, Replied, RunStarted, TurnStarted
from covey.agents.runs._blueprint import ELSEWHERE
from covey.agents.runs._owner_log import OwnerLog
from covey.runtime._events import Decided, StepStarted
from covey.runtime.runs._path import slug
from covey.runtime.runs._steps import recorded

_WORK = (StepStarted, TurnStarted, Replied, Checkpoint, QuestionAsked)


def pinned_version(steps: OwnerLog, name: str, offered: str) -> str:
    """The version of `name` that takes this run's turns. At the first turn, that becomes the `offered` one."""
    path, started = f"remote:{slug(name)}/version", steps.journal.events[0]
    assert isinstance(started, RunStarted)
    if steps.offline:  # An evaluation plays an old run against whatever is hosted now.
        return offered
    if started.version and started.agent == name and started.outline.get(f'member "{name}"') == ELSEWHERE:
        return started.version
    if pin := recorded(steps, path, Decided):
        return str(pin.value)
    if not offered:
        return ""
    steps.finish(pin := Decided(agent=name, path=path, value="" if _has_worked(steps, name) else offered))
    return str(pin.value)


def _has_worked(steps: OwnerLog, name: str) -> bool:
    """Whether the member has had a turn. With no pin in the journal, it had no version then."""
    events = steps.journal.events
    turns = [f"{event.path}/" for event in events if isinstance(event, TurnStarted) and event.agent == name]
    below = (*turns, f"{slug(name)}/") if events[0].agent == name else tuple(turns)
    return any(isinstance(event, _WORK) and event.path.startswith(below) for event in events)
