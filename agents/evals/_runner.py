"""Running an evaluation's jobs concurrently, on one runtime and under one budget."""

import os
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from typing import Any, TypeVar

from covey.agents.core._budget import Budget
from covey.agents.core._messages import Message
from covey.agents.engine._context import Context
from covey.agents.evals._report import Cost
from covey.agents.members._custom import CustomAgent
from covey.agents.members._member import Member
from covey.agents.runs._map import temporary_pool
from covey.agents.runs._result import Result
from covey.runtime._errors import BudgetExceeded
from covey.runtime._runtime import Runtime
from covey.runtime.runs._steps import charges

Job = TypeVar("Job")


class JobRunner:
    """Runs jobs as the items of a `map`. A judge is part of its job's run, and the team has its own run."""

    def __init__(self, id: str, runtime: Runtime, budget: Budget, scope: str, helpers: Sequence[Member[Any]]) -> None:
        self.id, self.runtime, self.budget, self.scope, self._helpers = id, runtime, budget, scope, tuple(helpers)
        # `depth` and `seconds` are limits for each of the team's runs, so the jobs do not get them.
        totals = {field: value for field, value in budget.given.items() if field != "depth"} | {"seconds": None}
        self._own_budget = Budget(name=budget.name, per=budget.per, within=budget.within, **totals)

    async def each(
        self, jobs: Sequence[Job], work: Callable[[Job, Context[Any]], Awaitable[None]]
    ) -> AsyncGenerator[tuple[Job, Cost], None]:
        """Yield each job as it ends, with what its judges and simulated user cost."""

        async def do(messages: Sequence[Message], ctx: Context[Any]) -> None:
            await work(jobs[int(messages[-1].text)], ctx)

        worker: CustomAgent[None] = CustomAgent("evaluation", do)
        worker.members = self._helpers  # so that a missing key or price is found before anything is spent
        numbers = map(str, range(len(jobs)))
        items: Any = worker.map(numbers, runtime=self.runtime, budget=self._own_budget, scope=self.scope)
        async with aclosing(items):
            async for number, result in items:
                if result.error:
                    raise result.error
                yield jobs[number], cost_of(result)

    def ran_out(self, error: BaseException | None) -> bool:
        """Whether `error` came from the budget that all share, and not from a limit of the team's own."""
        link: Budget | None = self.budget
        while isinstance(error, BudgetExceeded) and link:
            if link.name == error.budget:
                return True
            link = link.within
        return False


@asynccontextmanager
async def open_runner(
    runtime: Runtime | None, budget: Budget | None, scope: str, helpers: Sequence[Member[Any]]
) -> AsyncIterator[JobRunner]:
    id = f"eval-{os.urandom(5).hex()}"
    async with AsyncExitStack() as stack:
        runtime = runtime or await stack.enter_async_context(Runtime())
        pool = await stack.enter_async_context(temporary_pool(runtime, budget or Budget(), id))
        yield JobRunner(id, runtime, pool, scope, helpers)


def cost_of(result: Result[Any]) -> Cost:
    usage = result.usage
    priced = all("usd" in cost for _, cost in charges(result._events) if cost.get("tokens"))
    return Cost(usd=usage.usd, tokens=usage.tokens, model_calls=usage.model_calls, priced=priced)
