"""What the journal keeps of one execution of a user's function. It is stored, so fields and defaults never change."""

from dataclasses import dataclass
from typing import Any, Literal

from covey.agents.core._edits import Edit
from covey.agents.core._layers import Layer

CallKind = Literal[
    "step",
    "record",
    "run",
    "turn",
    "start",
    "ask",
    "sleep",
    "wait_for",
    "update",
    "note",
    "enqueue",
    "publish",
    "subscribe",
    "unsubscribe",
    "model",
    "files",
    "background",
]
OUTWARD: tuple[CallKind, ...] = ("start", "enqueue", "publish", "subscribe", "unsubscribe")
"""The kinds of call that have an effect outside their run without beginning a step."""


@dataclass(frozen=True, slots=True)
class CallSignature:
    """What tells one of a function's calls on its `Context` from another."""

    kind: CallKind
    name: str = ""
    digest: str = ""
    """Of the call's input."""
    key: str = ""
    """The caller's own name for the call, which counts in place of `digest`."""
    branch: str = ""
    """A label for the task that made the call. It is empty for the function's own task."""
    preview: str = ""
    """The start of the input, for messages."""
    code: str = ""
    """A digest of the calling function's code, for a tool or `CustomAgent` that runs a member or asks."""

    def __str__(self) -> str:
        key = f"key={self.key!r}" if self.key else ""
        return f"ctx.{self.kind}({', '.join(filter(None, (self.name, self.preview, key)))})"


@dataclass(slots=True, kw_only=True)
class Entry:
    """One thing that passed between a function and its `Context`, `at` so many seconds after the function began.

    - `call`: it made the call with this `number`, whose own steps are below `key`.
    - `return` and `raise`: that call gave it a result or an `error`. `cancel`: it cancelled that call.
    - `read`: it looked at the shared context, in which fields had `changed` or were `removed` since it last saw it.
      The `return` of an update has those fields too. With `untrusted`, the run had read outside text by then.
      A large context that the function sees for the first time is stored as `layers`.
    - `fail`: it ended with an error, when its run had failed `number` times.
    - `retry`: it was tried again after that, so the errors and cancellations since its last call no longer count.
    - `reorder`: its tasks had started in another order than the logged one, so their calls went ahead of the log.
    """

    what: Literal["call", "return", "raise", "cancel", "read", "fail", "retry", "reorder"]
    number: int = 0
    at: float = 0.0
    signature: CallSignature | None = None
    key: str = ""
    error: dict[str, Any] | None = None
    changed: dict[str, Any] | None = None
    removed: tuple[str, ...] = ()
    edits: tuple[Edit, ...] = ()
    untrusted: bool = False
    layers: tuple[Layer, ...] = ()
