"""The arithmetic of budgets: what a step claims, and whether an account has room for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

from covey.runtime._errors import BudgetExceeded, DefinitionError
from covey.runtime._events import Amounts

Period = Literal["hour", "day", "month"]

PICO = 10**12
"""The quantity `usd` is counted in whole picodollars, so sums are exact."""
CONCURRENCY = "concurrency"
"""The one quantity that is held during a step and never spent."""
RUN = ""
"""The name of the account that covers a whole run."""


@dataclass(frozen=True, slots=True)
class Account:
    """Limits on the steps below the path pattern `name` or, if `shared`, on every run that names it.

    `defaults` names the limits that the user did not set.
    """

    name: str
    limits: Amounts
    shared: bool = False
    per: Period | None = None
    defaults: tuple[str, ...] = ()

    def sets(self, quantity: str) -> bool:
        """Whether the user put a limit on `quantity`."""
        return quantity in self.limits and quantity not in self.defaults


@dataclass(slots=True)
class Claim:
    """The most that a step can cost: `fixed`, plus `each` for every one of `least` to `most` units.

    A `prepaid` claim is spent as it is granted, so a step that awaits others holds nothing meanwhile. `unknown` has
    the quantities that cannot be bounded, each with the error to raise if the user limits it.
    """

    fixed: Amounts
    each: Amounts = field(default_factory=dict)
    most: int = 0
    least: int = 0
    prepaid: bool = False
    unknown: dict[str, str] = field(default_factory=dict)
    usual: int | None = None
    """Units beyond this many are granted only up to half of each limit, which leaves room for a retry."""

    def amounts(self, units: int) -> Amounts:
        amounts = self.fixed.copy()
        for quantity, cost in self.each.items():
            amounts[quantity] += cost * units
        return amounts


@dataclass(frozen=True, slots=True)
class Shortage:
    """The limit that refused a claim, or reduced its grant."""

    account: Account
    quantity: str
    spent: int | float
    limit: int | float
    needed: int = 0
    resets: float | None = None

    def error(self, agent: str) -> BudgetExceeded:
        name, scale = self.account.name, PICO if self.quantity == "usd" else 0
        limit, spent, needed = (Decimal(n) / scale if scale else n for n in (self.limit, self.spent, self.needed))
        owner = f'budget "{name}"' if self.account.shared else f'the budget of "{name}"' if name else "the run's budget"
        text = f'Agent "{agent}" reached the limit {self.quantity}={_plain(limit)} of {owner}'
        text += f": {_plain(spent)} spent, and the next step needs up to {_plain(needed)}." if needed else "."
        resets = None if self.resets is None else datetime.fromtimestamp(self.resets, UTC)
        if resets:
            text += f" It resets at {resets:%Y-%m-%d %H:%M} UTC."
        return BudgetExceeded(
            text, budget=name or "run", limit=self.quantity, amount=limit, spent=spent, agent=agent, resets=resets
        )


@dataclass(slots=True)
class Grant:
    """How many units a claim may use, and the limit that made it fewer than it asked for."""

    units: int
    shortage: Shortage | None = None


class Balance:
    """What an account has `spent`, and how much of each limit is `free`: neither spent nor reserved."""

    __slots__ = ("account", "free", "resets", "spent")

    def __init__(self, account: Account, resets: float | None = None) -> None:
        self.account, self.resets = account, resets
        self.spent: Amounts = {}
        self.free = account.limits.copy()

    def fit(self, claim: Claim, grant: Grant, agent: str) -> None:
        """Lower `grant` to what is unspent, ignoring reservations. Raises if `claim.least` units do not fit."""
        limits = self.account.limits
        for quantity, message in claim.unknown.items():
            if self.account.sets(quantity):
                raise DefinitionError(message)
        for quantity, fixed in claim.fixed.items():
            if (limit := limits.get(quantity)) is None:
                continue
            spent, each = self.spent.get(quantity, 0), claim.each.get(quantity, 0)
            if (
                claim.usual is not None
                and each
                and (share := max(claim.usual, (limit // 2 - fixed) // each)) < grant.units
            ):
                grant.units, grant.shortage = share, Shortage(self.account, quantity, spent, limit, resets=self.resets)
            if spent + fixed + each * grant.units <= limit:
                continue
            if spent + (needed := fixed + each * claim.least) > limit:
                raise Shortage(self.account, quantity, spent, limit, needed, self.resets).error(agent)
            grant.units = (limit - spent - fixed) // each
            grant.shortage = Shortage(self.account, quantity, spent, limit, resets=self.resets)

    def takes_half(self, amounts: Amounts) -> bool:
        """Whether `amounts` is more than half of any limit."""
        return any(2 * amounts.get(quantity, 0) > limit for quantity, limit in self.account.limits.items())

    def has_room(self, amounts: Amounts) -> bool:
        free = self.free
        for quantity in amounts:
            if quantity in free and amounts[quantity] > free[quantity]:
                return False
        return True

    def hold(self, amounts: Amounts, sign: int = 1) -> None:
        """Reserve `amounts`, or with a `sign` of -1 release them."""
        free = self.free
        for quantity in amounts:
            if quantity in free:
                free[quantity] -= sign * amounts[quantity]

    def spend(self, amounts: Amounts, sign: int = 1) -> None:
        free, spent = self.free, self.spent
        for quantity in amounts:
            amount = sign * amounts[quantity]
            spent[quantity] = spent[quantity] + amount if quantity in spent else amount
            if quantity in free:
                free[quantity] -= amount


def add(total: Amounts, amounts: Mapping[str, int], sign: int = 1) -> None:
    for quantity, amount in amounts.items():
        total[quantity] = total.get(quantity, 0) + sign * amount


def spendable(amounts: Amounts) -> Amounts:
    cost = amounts.copy()
    cost.pop(CONCURRENCY, None)
    return cost


def _plain(number: int | float | Decimal) -> str:
    return f"{number:f}" if isinstance(number, Decimal) else f"{number:,}"
