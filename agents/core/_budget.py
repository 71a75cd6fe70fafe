"""Budgets as users write them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property
from types import EllipsisType
from typing import Any

from covey.agents.core._usage import Usage, dollars, usage_of
from covey.runtime._errors import DefinitionError
from covey.runtime._events import Amounts
from covey.runtime._runtime import Runtime
from covey.runtime.runs._accounts import PICO, RUN, Account, Period
from covey.runtime.runs._shared import SharedBudgets

DEFAULTS: dict[str, Any] = {
    "usd": None,
    "tokens": 2_000_000,
    "model_calls": 1_000,
    "tool_calls": 2_000,
    "turns": 1_000,
    "handoffs": 50,
    "agents": 1_000,
    "depth": 8,
    "concurrency": 16,
    "seconds": 3_600,
}
_PER_RUN = ("depth", "seconds")
Count = int | EllipsisType | None


class Budget:
    """Limits that are checked before anything is spent.

    On a run, a field that is left out keeps its default and `None` lifts it. On a member, a tool or a `map`, only the
    given fields count. With a `name`, the budget lives in the store and every run that names it draws on it, anew
    `per` UTC hour, day or month if that is given. A budget can be `within` a named one.
    """

    usd: Decimal | None
    """Dollars. There is no limit by default."""
    tokens: int | None
    """Input and output tokens together. A run's default is 2,000,000."""
    model_calls: int | None
    """Calls to language models. A run's default is 1,000."""
    tool_calls: int | None
    """Calls of tools, including those by `ctx.step`. A run's default is 2,000."""
    turns: int | None
    """Turns given to members. A run's default is 1,000."""
    handoffs: int | None
    """Handoffs between members of a swarm. A run's default is 50."""
    agents: int | None
    """Agents put to work, and child runs started. A run's default is 1,000."""
    depth: int | None
    """Levels of teams and delegation within one another. A run's default is 8."""
    concurrency: int | None
    """Model calls in flight at once. Further ones wait. A run's default is 16."""
    seconds: float | None
    """Time at work, without waits for people or a conversation. A run's default is 3,600."""
    name: str | None
    per: Period | None
    within: "Budget | None"
    given: dict[str, Any]
    """The fields that were not left out."""

    def __init__(
        self,
        *,
        usd: Decimal | float | str | EllipsisType | None = ...,
        tokens: Count = ...,
        model_calls: Count = ...,
        tool_calls: Count = ...,
        turns: Count = ...,
        handoffs: Count = ...,
        agents: Count = ...,
        depth: Count = ...,
        concurrency: Count = ...,
        seconds: float | EllipsisType | None = ...,
        name: str | None = None,
        per: Period | None = None,
        within: "Budget | None" = None,
    ) -> None:
        values = (usd, tokens, model_calls, tool_calls, turns, handoffs, agents, depth, concurrency, seconds)
        given = {
            field: _checked(field, value) for field, value in zip(DEFAULTS, values, strict=True) if value is not ...
        }
        if name is not None and not (isinstance(name, str) and name):
            raise DefinitionError(f"Budget(name={name!r}) must be text that is not empty.")
        if per not in (None, "hour", "day", "month"):
            raise DefinitionError(f'Budget(per={per!r}) must be "hour", "day" or "month".')
        if per and not name:
            raise DefinitionError(
                'A budget with a period is shared between runs. Name it: Budget(name="...", per=...).'
            )
        if within is not None and not (isinstance(within, Budget) and within.name):
            raise DefinitionError('Budget(within=...) takes a named budget, such as Budget(name="team", usd=5).')
        vars(self).update(DEFAULTS | given, given=given, name=name, per=per, within=within)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Budget cannot be changed. Make a new one.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Budget) and write_budget(self) == write_budget(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        fields = self.given | {field: value for field in ("name", "per", "within") if (value := getattr(self, field))}
        return f"Budget({', '.join(f'{field}={value!r}' for field, value in fields.items())})"

    @cached_property
    def _run_accounts(self) -> tuple[Account, ...]:
        return accounts_of(self, RUN, defaults=DEFAULTS)


@dataclass(frozen=True, slots=True)
class BudgetBalance:
    """A named budget's balance in its current period. `remaining` is the limit less `spent` and `reserved`."""

    budget: Budget
    """Its name, its period and its limits, as they are stored."""
    spent: Usage
    reserved: Usage
    """What is held for calls that are under way."""
    remaining: dict[str, int | Decimal]
    resets: datetime | None
    """When the next period starts, or None if it has no periods."""


class Budgets:
    """The named budgets in a runtime's store."""

    def __init__(self, runtime: Runtime) -> None:
        self._shared = runtime.service(SharedBudgets)

    async def set(self, budget: Budget) -> None:
        """Create a named budget, or change the limits that are given. What it has spent stays."""
        if not budget.name:
            raise DefinitionError('Only a named budget can be set: Budget(name="...", usd=5).')
        lifted = [field for field, value in budget.given.items() if value is None]
        await self._shared.set(accounts_of(budget, RUN)[1], lifted)

    async def get(self, name: str) -> BudgetBalance | None:
        """The balance of the budget with this name, or None if the store has no such budget."""
        if not isinstance(name, str):
            raise DefinitionError(f"A budget's name is text, not {name!r:.80}.")
        if (balance := await self._shared.get(name)) is None:
            return None
        return BudgetBalance(
            Budget(name=name, per=balance.account.per, **_in_dollars(balance.account.limits)),
            usage_of(balance.spent),
            usage_of(balance.held),
            _in_dollars({field: max(0, free) for field, free in balance.free.items()}),
            None if balance.resets is None else datetime.fromtimestamp(balance.resets, UTC),
        )


def accounts_of(
    budget: Budget, name: str, *, depth: int = 0, defaults: dict[str, Any] | None = None
) -> tuple[Account, ...]:
    """An account called `name` for a branch that starts at `depth`, then the shared accounts that it draws on."""
    own, shared = (defaults or {}) | _own_limits(budget), []
    link = budget if budget.name else budget.within
    while link is not None and link.name:
        limits = {field: value for field, value in link.given.items() if field not in _PER_RUN}
        shared.append(Account(link.name, _amounts(limits), shared=True, per=link.per))
        if link is budget:
            own |= {field: None for field, value in link.given.items() if value is None}
        for field in _PER_RUN:
            if (limit := link.given.get(field)) is not None and (own.get(field) is None or limit < own[field]):
                own[field] = limit
        link = link.within
    if own.get("depth") is not None:
        own["depth"] += depth
    left_out = tuple(field for field in defaults or () if budget.name or field not in budget.given)
    return (Account(name, _amounts(own), defaults=left_out), *shared)


def run_accounts(budget: Budget, root: Budget | None) -> tuple[Account, ...]:
    """The accounts of a whole run. A limit in `root`, the agent's or team's own budget, replaces the default."""
    if root is None:
        return budget._run_accounts
    return accounts_of(
        budget, RUN, defaults={field: value for field, value in DEFAULTS.items() if field not in root.given}
    )


def renewed(old: Budget, new: Budget) -> Budget:
    """The budget of a resumed run: what `new` leaves out stays as it was."""
    kept = _without(old if old.name else old.within, [field for field in _PER_RUN if field in new.given])
    return Budget(**_own_limits(old) | _own_limits(new), within=new if new.name else new.within or kept)


def _without(budget: Budget | None, fields: Sequence[str]) -> Budget | None:
    """`budget` with these fields left out, also of the budgets that it is within."""
    if budget is None:
        return None
    given = {field: value for field, value in budget.given.items() if field not in fields}
    return Budget(**given, name=budget.name, per=budget.per, within=_without(budget.within, fields))


def _own_limits(budget: Budget) -> dict[str, Any]:
    """The given limits that are not shared with other runs."""
    return {field: value for field, value in budget.given.items() if not budget.name or field in _PER_RUN}


def charged_to(budget: Budget | None, accounts: Sequence[Account]) -> Budget | None:
    """The budget of a child run: its own, and then within each of the named ones among its parent's `accounts`."""
    chain: list[Budget] = []
    while budget is not None:
        chain.append(budget)
        budget = budget.within
    for account in accounts:
        if account.shared and all(link.name != account.name for link in chain):
            chain += [Budget()] if not chain else []
            chain.append(Budget(name=account.name, per=account.per, **_in_dollars(account.limits)))
    for link in reversed(chain):
        budget = Budget(**link.given, name=link.name, per=link.per, within=budget)
    return budget


def write_budget(budget: Budget) -> dict[str, Any]:
    data = {field: str(value) if isinstance(value, Decimal) else value for field, value in budget.given.items()}
    if budget.name:
        data |= {"name": budget.name, "per": budget.per}
    return data | {"within": write_budget(budget.within)} if budget.within else data


def read_budget(data: dict[str, Any]) -> Budget:
    fields = dict(data)
    within = fields.pop("within", None)
    return Budget(**fields, within=within and read_budget(within))


def _checked(field: str, value: Any) -> Any:
    if value is None:
        return None
    least, whole = 1 if field == "concurrency" else 0, field not in ("usd", "seconds")
    try:
        number = Decimal(str(value))
        valid = number.is_finite() and number >= least and (not whole or number == int(number))
    except ArithmeticError:
        valid = False
    if not valid:
        kind = "a whole number" if whole else "a number"
        raise DefinitionError(f"Budget({field}={value!r}) must be {kind}, {least} or more, or None for no limit.")
    return number if field == "usd" else int(number) if whole else float(number)


def _amounts(limits: dict[str, Any]) -> Amounts:
    """Limits in a ledger's whole units: picodollars, and milliseconds for `seconds`."""
    scales = {"usd": PICO, "seconds": 1000}
    return {field: math.floor(value * scales.get(field, 1)) for field, value in limits.items() if value is not None}


def _in_dollars(amounts: Amounts) -> dict[str, Any]:
    return {field: dollars(amount) if field == "usd" else amount for field, amount in amounts.items()}
