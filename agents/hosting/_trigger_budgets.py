"""The named budgets that triggered runs draw on."""

from collections.abc import Callable, Iterable
from typing import Any

from covey.agents.core._budget import Budget, Budgets, run_accounts
from covey.agents.engine._concurrency import resolved
from covey.runtime._errors import DefinitionError
from covey.runtime._log import get_logger

log = get_logger("triggers")


def is_named(budget: object) -> bool:
    """Whether it is a named budget, or within one."""
    return isinstance(budget, Budget) and bool(budget.name or budget.within)


async def budget_for(message: Any, budget: Budget | Callable[[Any], Budget], pattern: str) -> Budget:
    if isinstance(budget, Budget):
        return budget
    chosen: Budget = await resolved(budget(message))
    if not is_named(chosen):
        raise DefinitionError(
            f'The budget function of the trigger on "{pattern}" returned {chosen!r:.80}. It must return a named '
            'budget, such as Budget(name="tenant:acme", usd=5, per="day").'
        )
    return chosen


async def warn_of_missing_budgets(stored: Budgets, member: str, budgets: Iterable[object]) -> None:
    """A named budget with no limit is not created by its first run. It is no error, as the program may yet set it."""
    accounts = [account for each in budgets if isinstance(each, Budget) for account in run_accounts(each, None)]
    for name in sorted({account.name for account in accounts if account.shared and not account.limits}):
        if await stored.get(name) is None:
            log.warning(
                "a trigger's budget sets no limit and does not exist, so its runs will fail",
                member=member,
                budget=name,
                fix="Give it a limit where you name it, or create it with Budgets(runtime).set(...).",
            )
