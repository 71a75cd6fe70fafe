"""The events of background tasks. They are stored, so a field is never renamed and its default never changes."""

from dataclasses import dataclass
from typing import Any, Literal

from covey.agents.core._messages import Message
from covey.runtime._events import StepFinished


@dataclass(kw_only=True)
class BackgroundStarted(StepFinished):
    """`agent` gave `member` a task to do in the background, by the call at the path `call`."""

    member: str
    call: str
    task: Message
    budget: dict[str, Any] | None = None


@dataclass(kw_only=True)
class Steered(StepFinished):
    """`agent` sent a message to the background task whose steps are below the path `to`."""

    to: str
    text: str


@dataclass(kw_only=True)
class BackgroundEnded(StepFinished):
    """`text` is the task's output, or its error."""

    status: Literal["completed", "failed", "cancelled"]
    text: str = ""
