"""The base class of every agent and team."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, Unpack

from covey.agents.core._budget import Budget
from covey.agents.core._messages import Task
from covey.agents.core._questions import Answer, Question
from covey.agents.engine._context import Context
from covey.agents.messaging._ref import AgentRef
from covey.agents.models._pool import ModelSpec
from covey.agents.runs import _enqueue, _launch, _map, _resuming
from covey.agents.runs._definition import Definition
from covey.agents.runs._definition import MemberOptions as MemberOptions
from covey.agents.runs._enqueue import QueueOptions
from covey.agents.runs._manager import RunManager
from covey.agents.runs._options import Given, RunOptions
from covey.agents.runs._result import Output, Result
from covey.agents.runs._run import Run
from covey.agents.tools._tool import Tool, ToolOptions, tool
from covey.runtime._errors import CoveyError
from covey.runtime._run_record import RunKey
from covey.runtime._runtime import Runtime
from covey.runtime.actors._origin import Origin


class Member(Definition[Output]):
    """An agent or a team: a definition that never changes, and that any number of runs can share.

    To write an agent of your own, use `CustomAgent`.
    """

    members: tuple[Member[Any], ...] = ()

    async def run(self, task: Task, **options: Unpack[RunOptions[Given]]) -> Result[Output, Given]:
        """Do `task`, until it is done or cannot go on. Cancelling this call cancels the run."""
        return await _launch.run(self, task, options)

    def run_sync(self, task: Task, **options: Unpack[RunOptions[Given]]) -> Result[Output, Given]:
        """`run`, for a program with no event loop. A `runtime` that is not yet open is opened and closed around it."""
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            return _launch.run_sync(self, task, options)
        raise CoveyError("run_sync would block the event loop that is running. Use `await agent.run(...)` here.")

    async def start(self, task: Task, **options: Unpack[RunOptions[Given]]) -> Run[Output, Given]:
        """Start a run that goes on by itself."""
        return await _launch.start(self, task, options)

    async def enqueue(
        self, task: Task, *, runtime: Runtime, **options: Unpack[QueueOptions[Given]]
    ) -> Run[Output, Given]:
        """Store a run for whichever node hosts this member and has room, and return it at once.

        It starts no sooner than after `delay`. Among a scope's queued runs, one of higher `priority` goes first.
        """
        return await _enqueue.enqueue(self, task, runtime, options)

    async def _enqueue(self, task: Task, runtime: Runtime, options: QueueOptions, origin: Origin) -> None:
        await _enqueue.store_run(self, task, runtime, options, origin)

    def stream(
        self, task: Task, **options: Unpack[RunOptions[Given]]
    ) -> AbstractAsyncContextManager[Run[Output, Given]]:
        """A run whose events can be iterated over. Leaving the block before it ends cancels it."""
        return _launch.stream(self, task, options)

    async def resume(
        self,
        run_id: str,
        *,
        runtime: Runtime,
        scope: str = "",
        answers: Mapping[str, Answer] | None = None,
        by: str = "",
        message: str | None = None,
        budget: Budget | None = None,
        deps: Any = None,
        models: Mapping[str, ModelSpec] | None = None,
        on_question: Callable[[Question], Any] | None = None,
    ) -> Result[Output]:
        """Go on with a run that waits, failed, ran out of budget or lost its process.

        `answers` are by question id, and `by` says who gave them. `message` is added for the next agent to read.
        `budget` sets new totals for the limits that it gives. If it refuses to go on, it has stored none of these.
        """
        config = _launch.prepare(self, runtime, deps, models, on_question)
        manager, key = runtime.service(RunManager), RunKey(scope, run_id)
        return await _resuming.resume(manager, key, config, budget, answers or {}, by, message)

    def map(
        self,
        items: Iterable[Any] | AsyncIterable[Any],
        *,
        key: Callable[[Any], Any] | None = None,
        **options: Unpack[RunOptions[Given]],
    ) -> AsyncGenerator[tuple[Any, Result[Output, Given]], None]:
        """Run each item as a task of its own, under one budget, and yield each key and result as it ends.

        Items are taken as there is room for them. Without `key`, an item's key is its position. With `key` or
        `run_id`, running the same items on the same store again skips those that finished.
        """
        return _map.map_items(self, items, key, options)

    def as_tool(
        self,
        name: str | None = None,
        description: str | None = None,
        *,
        budget: Budget | None = None,
        **options: Unpack[ToolOptions],
    ) -> Tool:
        """A tool that gives this member a task, within the caller's run, and returns its output."""
        return self._as_tool(str, name, description, budget, options)

    def _as_tool(
        self, kind: Any, name: str | None, description: str | None, budget: Budget | None, options: ToolOptions
    ) -> Tool:
        async def ask(ctx: Context[Any], task: str) -> Any:
            """Give the agent a task.

            Args:
                task: What to do, with all that is needed to do it.
            """
            return await ctx.run(self, task, budget=budget)

        ask.delegate, ask.__annotations__["task"] = self, kind  # type: ignore[attr-defined]
        about = description or self.description or f"Give {self.name} a task."
        defaults: ToolOptions = {"idempotent": True, "timeout": None}
        return tool(ask, name=name or self.name, description=about, **defaults | options)

    def __ref__(self, runtime: Runtime, key: str, **options: Any) -> AgentRef[Output]:
        return AgentRef(runtime, self, key, **options)

    async def __host__(self, runtime: Runtime, **options: Any) -> None:
        from covey.agents.hosting._host import host  # many programs never host

        await host(self, runtime, **options)
