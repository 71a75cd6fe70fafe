"""How a store knows a run: its key, its lease and its row in the index."""

import json
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

Status = Literal["running", "waiting", "completed", "exhausted", "failed", "cancelled", "queued"]
UNDER_WAY: tuple[Status, ...] = ("queued", "running")
"""The statuses of a run that will get further without anybody's help."""
OPEN: tuple[Status, ...] = (*UNDER_WAY, "waiting")
"""The statuses of a run that has not ended."""
FINAL: tuple[Status, ...] = ("completed", "cancelled")
"""A run with any other status can be resumed."""


class RunKey(NamedTuple):
    scope: str
    id: str


class Lease(NamedTuple):
    """One node's right to write a run. `number` is a fencing token: it rises with every new owner."""

    run: RunKey
    owner: str
    number: int


@dataclass(slots=True)
class RunRecord:
    """A run's row in the index. `summary` is plain data that the store does not read.

    `due` is when a node should resume the run: the end of its lease, a deadline, or the arrival of a signal.
    """

    scope: str
    id: str
    team: str
    status: Status
    created: float
    updated: float
    owner: str | None = None
    due: float | None = None
    summary: dict[str, Any] = field(default_factory=dict)
    version: str = ""

    @property
    def key(self) -> RunKey:
        return RunKey(self.scope, self.id)


Place = tuple[float, float]
"""A run's `due` and `created`, which is its place in the queue of due runs."""
START: Place = (-1.0, 0.0)


def tag(*parts: str) -> str:
    """A short name for something that runs are found by, such as their conversation. It is stored."""
    return blake2b(json.dumps(parts).encode(), digest_size=16).hexdigest()
