"""How the calls of a user's function reach its `Replayer`, from whichever task or thread they are made in."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextvars import ContextVar
from types import CodeType
from typing import TYPE_CHECKING, Any, TypeVar, cast

import anyio.from_thread
from pydantic_core import to_json

from covey.agents.core._checkpoints import CallKind, CallSignature
from covey.agents.core._values import shown
from covey.agents.engine._call import Call
from covey.agents.engine._call_runner import performing
from covey.agents.engine._fingerprint import code_digest, fingerprint
from covey.agents.engine._pace import NEVER
from covey.agents.engine._replayer import Replayer
from covey.runtime._errors import DefinitionError

if TYPE_CHECKING:
    from covey.agents.engine._turn import Turn

T = TypeVar("T")

LONGEST_NAME = 200
_PREVIEW = 200

_for_thread: ContextVar[bool] = ContextVar("for_thread", default=False)


class Calls:
    """The calls of one execution of one function. Most tools make none, so the replayer is made at the first."""

    __slots__ = ("_code", "_replayer", "_retrying", "is_open", "key", "restarts", "strict", "task", "turn")

    def __init__(self, turn: Turn, key: str, code: CodeType | None, strict: bool, retrying: bool) -> None:
        self.turn, self.key, self.strict, self._code, self._retrying = turn, key, strict, code, retrying
        self.task: asyncio.Task[Any] | None = None
        self.is_open, self.restarts = True, NEVER
        self._replayer: Replayer | None = None

    @property
    def replayer(self) -> Replayer:
        if self._replayer is None:
            self._replayer = Replayer(
                self.turn, self.key, strict=self.strict, retrying=self._retrying, restarts=self.restarts
            )
            self._replayer.tasks.main = self.task
        return self._replayer

    @property
    def path(self) -> str:
        return f"{self.turn.path}/{self.key}"

    @property
    def ending(self) -> BaseException | None:
        """Why the function was unwound, if it was."""
        return self._replayer.ending if self._replayer else None

    async def make(
        self,
        kind: CallKind,
        perform: Callable[[Call], Awaitable[T]],
        name: str = "",
        given: Any = None,
        key: str | None = None,
        on_cancel: Callable[[Call], None] | None = None,
        bound: Sequence[Any] = (),
    ) -> T:
        """Make a call, which a replay knows by its `kind`, its `name`, and its `key` or else its input.

        That is what it is `given`, and what its function has `bound`, of which only a digest is stored.
        """
        if not (self.is_open or self.ending):
            raise DefinitionError("A Context was used after its function had returned. Finish the work inside it.")
        if self.strict and performing.get(None) == self.path:
            raise DefinitionError("A function given to ctx.record or ctx.update makes no calls on ctx. Use ctx.step.")
        tasks, in_thread = self.replayer.tasks, _for_thread.get()
        signature = CallSignature(
            kind,
            name,
            fingerprint([given, bound]) if bound else "" if given is None else fingerprint(given),
            "" if key is None else checked_name(key, "key"),
            "" if in_thread else tasks.label(),
            "" if given is None else _preview(given),
            code_digest(self._code) if self._code and kind in ("run", "ask") else "",
        )
        with tasks.in_a_call():
            result: T = await self.replayer.call(Call(signature, perform, on_cancel, in_thread))
        return result

    def begin(self) -> None:
        """Call this in the function's own task, just before the function."""
        self.task = asyncio.current_task()
        if self.strict:
            self.replayer.tasks.watch()

    def restarted(self) -> Calls:
        calls = Calls(self.turn, self.key, self._code, self.strict, self._retrying)
        calls.restarts = self.restarts + 1
        return calls

    def suspend(self) -> bool:
        """Unwind the function now if all its calls are waiting, and say whether they were."""
        return self._replayer is not None and self._replayer.suspend()

    def stop(self, *, must_finish: bool) -> None:
        self.replayer.stop(must_finish=must_finish)

    async def close(self, error: BaseException | None) -> BaseException | None:
        """Call this when the function has ended. Returns what counts in place of its own result, if anything."""
        self.is_open, self.task = False, None  # The task refers back to this, and a cycle would outlive the run.
        if self._replayer or self.strict:
            await self.replayer.close(error if isinstance(error, Exception) else None)
        return self.ending


def checked_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= LONGEST_NAME:
        raise DefinitionError(f"A {what} is text of 1 to {LONGEST_NAME} characters, not {name!r:.80}.")
    return name


def on_the_loop(coroutine: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
    """The call, to be awaited. A sync tool cannot await, so for one it is made at once and this is its result."""
    if is_on_the_loop():
        return coroutine
    return cast("Coroutine[Any, Any, T]", anyio.from_thread.run(for_thread, coroutine))


async def for_thread(coroutine: Coroutine[Any, Any, T]) -> T:
    """Await on behalf of a sync function's thread."""
    _for_thread.set(True)
    return await coroutine


def is_on_the_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _preview(given: Any) -> str:
    try:
        text = to_json(given[:_PREVIEW] if isinstance(given, str) else given, fallback=shown).decode()
    except ValueError:
        text = ascii(given)
    return text[:_PREVIEW]
