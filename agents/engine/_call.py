"""One call that a user's function makes on its `Context`, from when it is made until the function has its answer."""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any

from covey.agents.core._checkpoints import OUTWARD, CallSignature
from covey.agents.core._errors import RunCancelled


@dataclass(slots=True, eq=False)
class Call:
    """`perform` does the work as steps below `key`. It runs again after each wait and on each replay."""

    signature: CallSignature
    perform: Callable[["Call"], Awaitable[Any]]
    on_cancel: Callable[["Call"], None] | None = None
    in_thread: bool = False
    """Whether a sync function waits for it, which can be unwound by an exception but not cancelled."""
    answer: asyncio.Future[Any] = field(default_factory=lambda: asyncio.get_running_loop().create_future())
    variables: Context = field(default_factory=copy_context)
    """The caller's context variables."""
    number: int = -1
    """Its number in the function's log, once it has a record there."""
    key: str = ""
    retries: int = 0
    """How often it has been made before, and failed together with its function."""
    task: asyncio.Task[None] | None = None
    obstacle: BaseException | None = None
    """What keeps it from going on: a wait, or an error that must end the whole turn."""
    is_finished: bool = False
    is_cancelled: bool = False
    value: Any = None
    error: Exception | None = None
    finished_at: float | None = None
    """For a wait, when the thing that it waited for happened, which may be long before the run was resumed."""

    @property
    def is_wait(self) -> bool:
        return self.signature.kind in ("ask", "sleep", "wait_for")

    @property
    def is_exact(self) -> bool:
        """Whether even a function that is not strict must give it the same input on a replay."""
        return self.signature.kind in ("step", "record", *OUTWARD)

    @property
    def is_free(self) -> bool:
        """Whether it neither spends nor waits, and so may go on while its run is stopping."""
        return self.signature.kind in ("update", "note", "record", "files")


def stopping_error() -> RunCancelled:
    return RunCancelled("The run is stopping, so its tools can start nothing more.")
