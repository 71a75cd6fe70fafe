"""How synchronous classic code reaches Covey's steps.

The outermost classic call starts a run, whose one member does nothing but keep a blocking portal open. The classic
code stays in its own thread, and sends each model call and tool call through that portal as a step of the run.
"""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import anyio.lowlevel
from anyio.from_thread import BlockingPortal, start_blocking_portal

from covey.agents.core._budget import Budget, renewed
from covey.agents.core._errors import RunCancelled
from covey.agents.core._events import TurnStarted
from covey.agents.engine._context import calling_tool
from covey.agents.engine._turn import Turn
from covey.agents.members._member import Member
from covey.classic._checks import instance_of
from covey.runtime._errors import DefinitionError

if TYPE_CHECKING:
    from covey.runtime._runtime import Runtime

T = TypeVar("T")

_BLOCKING_CALL = (
    "An async function called a blocking method of a classic agent. "
    "Await its async form instead, such as a_generate_reply or a_initiate_chat."
)
_current: ContextVar["Session | None"] = ContextVar("covey.classic.session", default=None)
_inherited_loop: ContextVar[Callable[..., Future[Any]] | None] = ContextVar("covey.classic.loop", default=None)


class Session:
    """A turn in a run, as seen from another thread."""

    def __init__(self, portal: BlockingPortal, turn: Turn, *, is_async: bool) -> None:
        self.portal, self.turn, self.is_async = portal, turn, is_async
        self._numbers = count()
        self._members: dict[str, Member[Any]] = {}

    def start(self, function: Callable[[], Awaitable[T]]) -> Future[T]:
        try:
            return self.portal.start_task_soon(function)
        except RecursionError:
            raise
        except RuntimeError as error:
            if "event loop thread" in str(error):
                raise DefinitionError(_BLOCKING_CALL) from None
            raise CancelledError from error  # The portal has closed, so the run is over.

    def call(self, function: Callable[[], Awaitable[T]]) -> T:
        future = self.start(function)
        try:
            return future.result()
        finally:
            future.cancel()  # in case of Ctrl-C

    def count_turn(self, agent: str) -> None:
        self.call(partial(self.place(agent).record, "turn", TurnStarted(agent=agent, spent={"turns": 1})))

    def place(self, agent: str) -> Turn:
        """A new place in the run for one step, which is charged to `agent`."""
        turn = self.turn
        member = self._members.get(agent) or self._members.setdefault(agent, _Host(agent))
        path = f"{turn.path}/{member.slug}/{next(self._numbers)}"
        return Turn(replace(turn.request, member=member, path=path), turn.accounts)


class _Host(Member[str]):
    """Keeps a portal open until the classic code is done, and then ends as that code did."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.opened: Future[tuple[BlockingPortal, Turn]] = Future()
        self.endings: list[BaseException] = []

    async def act(self, turn: Turn) -> str:
        async with BlockingPortal() as portal:
            self.opened.set_result((portal, turn))
            await portal.sleep_until_stopped()
        for error in self.endings:
            raise error if isinstance(error, Exception) else RunCancelled("The chat was interrupted.")
        return ""


@contextmanager
def in_session(name: str, *, budget: Budget | None = None) -> Iterator[Session]:
    """The session in progress, or a new one. A `budget` inside a session applies beside the outer one."""
    outer = _current.get()
    if outer and budget is None:
        yield outer
        return
    with ExitStack() as stack:
        start = (
            outer.start if outer else _on_callers_loop() or stack.enter_context(start_blocking_portal()).start_task_soon
        )
        yield stack.enter_context(_hosted(start, name, budget, None, is_async=bool(outer and outer.is_async)))


async def in_thread(
    name: str, work: Callable[[], T], *, budget: Budget | None = None, runtime: "Runtime | None" = None
) -> T:
    """Do classic work in a worker thread, with its steps on this event loop."""
    outer = _current.get()
    if outer and runtime not in (None, outer.turn.run.runtime):
        raise DefinitionError("A chat inside another is part of its run, so it cannot have a runtime of its own.")
    outcome: Future[T] = Future()

    def in_worker() -> None:
        try:
            if outer and budget is None:
                result = work()
            else:
                with _hosted(portal.start_task_soon, name, budget, runtime, is_async=True):
                    result = work()
        except Exception as error:
            outcome.set_exception(error)  # Raised inside the portal, it would come out wrapped in a group.
        else:
            outcome.set_result(result)

    async with BlockingPortal() as portal:
        # A chat holds its thread for long, so it must not take one of the few that tools and sandboxes share.
        await anyio.to_thread.run_sync(in_worker, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
    return outcome.result()


def in_background(work: Callable[[], None]) -> None:
    """Do classic work in a new thread, as part of the run that the caller is in, if there is one."""
    context = copy_context()
    if session := _current.get():
        session.call(anyio.lowlevel.checkpoint)  # Refuses a caller that would block the loop that the work needs.
    else:
        context.run(_inherited_loop.set, _on_callers_loop())
    threading.Thread(target=context.run, args=(work,), daemon=True).start()


def in_chat() -> bool:
    return _current.get() is not None


def run_async(function: Callable[[], Awaitable[T]]) -> T:
    """Call an async function from classic code, which may be outside any chat."""
    if session := _current.get():
        return session.call(function)
    with start_blocking_portal() as portal:
        return portal.call(function)


def awaited(value: Any) -> Any:
    """What a function of the user's returned, whether or not it is async."""
    return run_async(lambda: value) if inspect.isawaitable(value) else value


def preferring_async(agent: object, method: str) -> Callable[..., Any]:
    """An agent's method or, in an async chat, the async twin of it that the user has written."""
    session, twin = _current.get(), getattr(agent, f"a_{method}", None)
    if session and session.is_async and twin and is_users(twin):
        return lambda *arguments, **options: session.call(partial(twin, *arguments, **options))
    return getattr(agent, method)  # type: ignore[no-any-return]


def is_users(method: Callable[..., Any]) -> bool:
    """Whether a method of an agent is the program's own override."""
    return not getattr(method, "__module__", "").startswith("covey.classic")


def in_callers_thread(work: Callable[[], T]) -> T:
    """Do short work in the thread that started the chat, which for an async chat is that of the event loop."""
    session = _current.get()
    if not (session and session.is_async) or _is_on_a_loop():
        return work()

    async def on_the_loop() -> T:
        return work()

    return session.call(on_the_loop)


def _is_on_a_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _on_callers_loop() -> Callable[..., Future[Any]] | None:
    """A chat inside a Covey tool is part of that tool's run, and so belongs on its event loop."""
    if calling_tool.get() is None or _inherited_loop.get():
        return _inherited_loop.get()
    try:
        loop = anyio.from_thread.run_sync(asyncio.get_running_loop)
    except RuntimeError:
        raise DefinitionError(_BLOCKING_CALL) from None
    return lambda function: asyncio.run_coroutine_threadsafe(function(), loop)


def comes_first(signal: Future[Any], task: Future[Any]) -> bool:
    """Wait for `signal`, unless the task that would give it ends first."""
    either = threading.Event()
    for future in (signal, task):
        future.add_done_callback(lambda _: either.set())
    try:
        either.wait()
    except BaseException:
        task.cancel()
        raise
    return signal.done()


@contextmanager
def _hosted(
    start: Callable[..., Future[Any]], name: str, budget: Budget | None, runtime: "Runtime | None", *, is_async: bool
) -> Iterator[Session]:
    host, outer = _Host(name), _current.get()
    if budget is not None:
        instance_of("budget", budget, Budget)

    async def run() -> object:
        if outer:
            return await outer.place(name).give(host, [], budget=budget)
        # Classic agents wait for people inside the run, so by default it has no limit on time.
        limits = renewed(Budget(seconds=None), budget or Budget())
        return (await host.run("A classic chat", budget=limits, runtime=runtime)).output

    ended = start(run)
    if not comes_first(host.opened, ended):
        ended.result()
    portal, turn = host.opened.result()
    token = _current.set(session := Session(portal, turn, is_async=is_async))
    try:
        yield session
    except BaseException as error:
        host.endings.append(error)
        if not isinstance(error, CancelledError):  # That means that the run has ended, and its result says why.
            raise
    finally:
        _current.reset(token)
        with suppress(RuntimeError, CancelledError):  # It has stopped already if the run has ended.
            portal.call(portal.stop, bool(host.endings))
        with suppress(CancelledError):
            ended.exception()
    ended.result()
