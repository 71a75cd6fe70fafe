"""A chat that goes on in the background while the program reads its events."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from concurrent.futures import Future
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, TypeAlias
from uuid import uuid4

import anyio.to_thread
from pydantic import BaseModel

from covey.classic._events import InputRequestEvent, PrintEvent, RunCompletionEvent
from covey.classic._session import in_background, in_session, in_thread
from covey.classic._streams import IOStream

if TYPE_CHECKING:
    from covey.agents.core._budget import Budget
    from covey.classic._chat import ChatResult
    from covey.runtime._runtime import Runtime

Work: TypeAlias = Callable[[], tuple["ChatResult", Any, str | None]]
"""Holds a chat, and returns its result, its context variables and the name of its last speaker."""

_tasks: set[asyncio.Task[None]] = set()
"""The event loop does not keep a task alive, and a program may drop its response."""


class ModelUsage(BaseModel):
    cost: float
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class CostBreakdown(BaseModel):
    total_cost: float
    models: dict[str, ModelUsage]


class Cost(BaseModel):
    usage_including_cached_inference: CostBreakdown
    usage_excluding_cached_inference: CostBreakdown


class _Abandoned(BaseException):
    """Ends a chat whose reader has left. It is no `Exception`, so that a function cannot report it to the model."""


class _Relay(IOStream):
    """Passes the chat's events, and at last its outcome or its error, to another thread."""

    def __init__(self) -> None:
        self.queue: SimpleQueue[Any] = SimpleQueue()
        self.questions: list[Future[str]] = []
        self.outcome: Any = None
        self.error: BaseException | None = None

    def send(self, message: Any) -> None:
        self.queue.put(message)

    def print(self, *objects: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        self.send(PrintEvent(text=(sep.join(map(str, objects)) + end).removesuffix("\n")))

    def input(self, prompt: str = "", *, password: bool = False) -> str:
        self.questions.append(answer := Future[str]())
        self.send(InputRequestEvent(prompt=prompt, password=password, respond=answer.set_result))
        return answer.result()

    def hold(self, work: Work) -> Any:
        with IOStream.set_default(self):
            result, variables, speaker = work()
        return RunCompletionEvent(
            summary=result.summary,
            history=result.chat_history,
            cost=result.cost,
            last_speaker=speaker,
            context_variables=variables,
        )

    def start(self, name: str, work: Work, budget: "Budget | None") -> None:
        def run() -> None:
            try:
                with in_session(name, budget=budget):
                    completion = self.hold(work)
            except BaseException as error:
                self.queue.put(error)
            else:
                self.queue.put(completion)

        in_background(run)

    def next_event(self) -> Any:
        """Wait for an event. After the last it is None, and the chat's error is raised in its place."""
        if self.outcome is None and self.error is None:
            event = self.queue.get()
            if not isinstance(event, BaseException):
                self.outcome = event.content if event.type == "run_completion" else None
                return event
            self.error = event
        if self.error:
            raise self.error
        return None

    def leave(self) -> None:
        """Stop a chat that waits for an answer which will not come."""
        for question in self.questions:
            if not question.done():
                question.set_exception(_Abandoned())


class _SteppedRelay(_Relay):
    """Holds the chat at each event until the reader asks for the next."""

    def __init__(self, wanted: Collection[type] | None) -> None:
        super().__init__()
        self._wanted = None if wanted is None else (*wanted, InputRequestEvent)
        self.proceed, self._left = threading.Semaphore(0), False

    def send(self, message: Any) -> None:
        if not self._left and (self._wanted is None or isinstance(message, self._wanted)):
            self.queue.put(message)
            self.proceed.acquire()
        if self._left:
            raise _Abandoned

    def leave(self) -> None:
        self._left = True
        self.proceed.release()
        super().leave()


class _Results:
    """What a chat came to. Each is empty until its events have been read to the end."""

    def __init__(self, relay: _Relay) -> None:
        self._relay, self.uuid = relay, uuid4()

    @property
    def messages(self) -> list[dict[str, Any]]:
        return getattr(self._relay.outcome, "history", [])

    @property
    def summary(self) -> Any:
        return getattr(self._relay.outcome, "summary", None)

    @property
    def last_speaker(self) -> str | None:
        return getattr(self._relay.outcome, "last_speaker", None)

    @property
    def context_variables(self) -> Any:
        return getattr(self._relay.outcome, "context_variables", None)

    @property
    def cost(self) -> Cost | None:
        if self._relay.outcome is None:
            return None
        halves = {half: dict(used) for half, used in self._relay.outcome.cost.items()}
        return Cost.model_validate(
            {half: {"total_cost": used.pop("total_cost"), "models": used} for half, used in halves.items()}
        )


class RunResponse(_Results):
    """A chat that has started. Read its `events`, or let `process` print them. Its error is raised from either."""

    def __init__(self, name: str, work: Work, budget: "Budget | None") -> None:
        super().__init__(_Relay())
        self._relay.start(name, work, budget)

    @property
    def events(self) -> Iterator[Any]:
        return iter(self._relay.next_event, None)

    def process(self, processor: Any = None) -> None:
        """Print the chat and ask its questions in the terminal, or have `processor.process(response)` do that."""
        if processor:
            processor.process(self)
            return
        try:
            for event in self.events:
                _show(event)
        finally:
            self._relay.leave()


class RunIterResponse(_Results):
    """A chat that moves only while it is iterated over. Leaving the loop ends it."""

    def __init__(self, name: str, work: Work, budget: "Budget | None", yield_on: Collection[type] | None) -> None:
        relay = _SteppedRelay(yield_on)
        super().__init__(relay)
        self._steps = _steps(relay, name, work, budget)

    def __iter__(self) -> Iterator[Any]:
        yield from self._steps


def _steps(relay: _SteppedRelay, name: str, work: Work, budget: "Budget | None") -> Iterator[Any]:
    relay.start(name, work, budget)
    try:
        while (event := relay.next_event()) and relay.outcome is None:
            yield event
            relay.proceed.release()
    finally:
        relay.leave()


class AsyncRunResponse:
    """`RunResponse` for async code. Await `process`, `respond` and the results, and read `events` by `async for`."""

    def __init__(self, name: str, work: Work, budget: "Budget | None", runtime: "Runtime | None") -> None:
        relay = self._relay = _Relay()
        self._results, self.uuid = _Results(relay), uuid4()

        async def run() -> None:
            try:
                relay.queue.put(await in_thread(name, lambda: relay.hold(work), budget=budget, runtime=runtime))
            except BaseException as error:  # The reader raises it.
                relay.leave()
                relay.queue.put(error)

        _tasks.add(task := asyncio.create_task(run()))
        task.add_done_callback(_tasks.discard)
        self._task = task

    @property
    async def events(self) -> AsyncIterator[Any]:
        while event := await _in_own_thread(self._relay.next_event):
            if event.type == "input_request":
                event.content.respond = _awaitable(event.content.respond)
            yield event

    async def process(self, processor: Any = None) -> None:
        if processor:
            await processor.process(self)
            return
        try:
            while event := await _in_own_thread(self._relay.next_event):
                await _in_own_thread(_show, event)
        finally:
            self._task.cancel()

    def __getattr__(self, name: str) -> Any:
        if name not in ("messages", "summary", "last_speaker", "context_variables", "cost"):
            raise AttributeError(f'AsyncRunResponse has no attribute "{name}".')
        return _awaitable(getattr)(self._results, name)


async def _in_own_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    """These calls wait for long, so they must not take one of the few threads that tools and sandboxes share."""
    limiter = anyio.CapacityLimiter(1)
    return await anyio.to_thread.run_sync(function, *arguments, abandon_on_cancel=True, limiter=limiter)


def _awaitable(function: Callable[..., Any]) -> Callable[..., Any]:
    async def call(*arguments: Any) -> Any:
        return function(*arguments)

    return call


def _show(event: Any) -> None:
    stream = IOStream.get_default()
    if event.type == "input_request":
        event.content.respond(stream.input(event.content.prompt, password=event.content.password))
    else:
        stream.send(event)
