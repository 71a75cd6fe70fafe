"""One entry of a run's transcript."""

from dataclasses import dataclass, field
from typing import Any

Moment = tuple[float, int]
"""Seconds of work so far, and the number of pauses before it. A wait of a week takes no room on such a clock."""


@dataclass(slots=True)
class Step:
    """pages/shared/step.js draws it. `usd` is None for a model whose price is not known.

    `data` depends on the `kind`: a plan, the items of a to-do list, or whether a verdict is good, mixed or bad.
    """

    seq: int
    kind: str
    agent: str
    start: Moment
    end: Moment | None = None
    title: str = ""
    text: str = ""
    reasoning: str = ""
    arguments: list[dict[str, Any]] = field(default_factory=list)
    error: str = ""
    notes: list[str] = field(default_factory=list)
    media: list[dict[str, Any]] = field(default_factory=list)
    tokens: int = 0
    usd: float | None = 0.0
    data: Any = None
