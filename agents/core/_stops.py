"""Telling a call that was stopped on purpose from one that went wrong. Both end in a `StepFailed`."""

from typing import Literal

from covey.agents.core._questions import Suspended
from covey.runtime._events import StepFailed

Stop = Literal["waiting", "cancelled"]

# Journals hold only the error's text. app/server/pages/chat/steps.js looks for the same two.
_STOPS: dict[str, Stop] = {str(Suspended(())): "waiting", "CancelledError": "cancelled"}


def stop_of(failure: StepFailed) -> Stop | None:
    """Whether the call ended because its run began to wait or because it was cancelled. None for a real error."""
    return _STOPS.get(failure.error)
