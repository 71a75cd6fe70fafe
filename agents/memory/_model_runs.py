"""The runs in which a sync asks a model, all under one budget."""

import os
from contextlib import AsyncExitStack
from dataclasses import fields
from typing import Self, TypeVar

from anyio import CancelScope

from covey.agents.core._budget import Budget
from covey.agents.core._usage import Usage
from covey.agents.members._agent import Agent
from covey.agents.runs._map import temporary_pool
from covey.agents.runs._result import Result
from covey.runtime._runtime import Runtime

T = TypeVar("T")

AT_ONCE = 4
_PAGE = 100


class ModelRuns:
    """Used for one sync. `misses` counts the runs whose output was unusable."""

    def __init__(self, runtime: Runtime, scope: str, budget: Budget | None) -> None:
        self.misses = 0
        self._usages: list[Usage] = []
        self._runtime, self._scope, self._budget = runtime, scope, budget
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        """Make the budget a shared one, because each passage and each summary has a separate run."""
        if self._budget:
            pool = temporary_pool(self._runtime, self._budget, f"sync-{os.urandom(8).hex()}")
            self._budget = await self._stack.enter_async_context(pool)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stack.aclose()

    @property
    def usage(self) -> Usage:
        names = [field.name for field in fields(Usage) if field.compare]
        totals = {name: sum((getattr(usage, name) for usage in self._usages), getattr(Usage(), name)) for name in names}
        totals["estimated"] = bool(totals["estimated"])
        return Usage(**totals)

    async def run(self, agent: Agent[T], text: str) -> Result[T]:
        result = await agent.run(text, runtime=self._runtime, scope=self._scope, budget=self._budget)
        self._usages.append(result.usage)
        return result

    async def delete_journals(self, agent: Agent[T]) -> None:
        """Delete the agent's runs in this scope, including those of earlier syncs. A run that is at work stays."""
        index = self._runtime.store.index
        with CancelScope(shield=True):
            while records := await index.find(scope=self._scope, team=agent.name, limit=_PAGE):
                if not any([await index.delete(record.key) for record in records]):
                    return
