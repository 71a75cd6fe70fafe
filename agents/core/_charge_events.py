"""The events of calls to embedders and speech models. They are stored, so a field is never renamed."""

from dataclasses import dataclass

from covey.runtime._events import StepFinished, StepStarted


@dataclass(kw_only=True)
class ChargeStarted(StepStarted):
    """An attempt at a call to a priced embedder or speech `model` is about to be made, and its cost is reserved."""

    model: str


@dataclass(kw_only=True)
class ChargeFinished(StepFinished):
    """What that call cost. Its vectors, sound or text are not stored."""
