"""The runs in which a sync asks a model, all under one budget."""

import os
from dataclasses import fields
from typing import Self, TypeVar

from anyio import CancelScope

from covey.agents.core._budget import Budget
from covey.agents.core._usage import Usage
from covey.agents.members._agent import Agent
from covey.agents.runs._map import pooled
from covey.agents.runs._result import Result
from covey.runtime._runtime import Runtime
from covey.runtime.runs._shared import SharedBudgets

T = TypeVar("T")

AT_ONCE = 4
_PAGE = 100


class ModelRuns:
    """Used for one sync. `misses` counts the runs whose output was unusable."""

    def __init__(self, runtime: Runtime, scope: str, budget: Budget | None) -> None:
        self.misses = 0
        self._usages: list[Usage] = []
        self._runtime, self._scope, self._budget = runtime, scope, budget
        self._pool = f"sync-{os.urandom(8).hex()}"

    async def __aenter__(self) -> Self:
        """Make the budget a shared one, because each passage and each summary has a separate run."""
        if self._budget:
            self._budget = await pooled(self._runtime, self._budget, self._pool)
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._budget and self._budget.name == self._pool:
            with CancelScope(shield=True):
                await self._runtime.service(SharedBudgets).delete(self._pool)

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
