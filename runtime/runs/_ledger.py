"""A run's ledger: reserve before a step, settle after it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from covey.runtime._events import Amounts, Event
from covey.runtime.actors._envelope import outlast
from covey.runtime.runs._accounts import RUN, Account, Balance, Claim, Grant
from covey.runtime.runs._path import ANY_TURN, StepPath
from covey.runtime.runs._shared import SharedBudgets
from covey.runtime.runs._wait_queue import WaitQueue

_POLL = 0.1
"""Seconds between looks at a shared budget, whose room other nodes free without telling this one."""


@dataclass(slots=True)
class Hold:
    """A step's reservation. It is also part of this node's share in the `named` budgets."""

    amounts: Amounts
    prepaid: bool
    balances: list[Balance]
    named: Sequence[Account] = ()


class Ledger:
    """Reserves in a chain of accounts all at once, and holds nothing while it waits.

    `history` has each step that earlier owners paid for, with its cost.
    """

    def __init__(self, shared: SharedBudgets, history: Sequence[tuple[Event, Amounts]] = ()) -> None:
        self._shared, self._history = shared, history
        self._history_below: dict[StepPath, list[tuple[Event, Amounts]]] = {}
        self._balances: dict[str, Balance] = {}
        self.holds: dict[str, Hold] = {}
        self._queues: dict[str, WaitQueue] = {}
        self._accounts: Sequence[Account] = ()
        self._own_and_named: tuple[list[Balance], list[Account]] = [], []
        self._has_settled = False

    def balance(self, account: Account) -> Balance:
        if (balance := self._balances.get(account.name)) is None:
            covered = StepPath.parse(account.name.removesuffix("/"))
            balance = self._balances[account.name] = Balance(account)
            for step, cost in self._history_near(covered):
                if account.name == RUN or StepPath.parse(step.path).is_below(covered):
                    balance.spend(cost)
        return balance

    def _history_near(self, pattern: StepPath) -> Sequence[tuple[Event, Amounts]]:
        """At least the steps below `pattern`. A run may open an account at every step, so those are looked up."""
        if not (self._history and pattern) or ANY_TURN in pattern:
            return self._history
        if not self._history_below:
            for entry in self._history:
                for prefix in StepPath.parse(entry[0].path).without_attempts().prefixes():
                    self._history_below.setdefault(prefix, []).append(entry)
        return self._history_below.get(pattern.without_attempts(), ())

    async def unspent(self, accounts: Sequence[Account]) -> Amounts:
        """For each quantity that `accounts` limit, the least that any has left. What is reserved counts as left."""
        least: Amounts = {}
        for account in accounts:
            balance = await self._shared.get(account.name) if account.shared else self.balance(account)
            limits, spent = (balance.account.limits, balance.spent) if balance else (account.limits, {})
            for quantity, limit in limits.items():
                least[quantity] = min(least.get(quantity, limit), limit - spent.get(quantity, 0))
        return least

    def reserve_now(self, key: str, accounts: Sequence[Account], claim: Claim) -> Grant | None:
        """The fast path of `reserve`. None unless the whole claim fits and the store is not needed."""
        own, named = self._look_up(accounts)
        if named:
            return None
        amounts = claim.amounts(claim.most)
        for balance in own:
            if not balance.has_room(amounts) or not balance.free.keys().isdisjoint(claim.unknown):
                return None
            if claim.usual is not None and balance.takes_half(amounts):
                return None
        self._take(key, own, amounts, claim.prepaid)
        return Grant(claim.most)

    def charge_now(self, accounts: Sequence[Account], amounts: Amounts) -> bool:
        """Reserve and settle in one go, if there is room and the store is not needed."""
        own, named = self._look_up(accounts)
        for balance in own:
            if not balance.has_room(amounts):
                return False
        if named:
            if not self._shared.charge_if_unlimited(named, amounts):
                return False
            self._has_settled = True
        for balance in own:
            balance.spend(amounts)
        return True

    async def reserve(
        self, key: str, accounts: Sequence[Account], claim: Claim, agent: str, *, wait: bool = True
    ) -> Grant | None:
        """Raises `BudgetExceeded` if the claim cannot fit. If others hold the room, waits or returns None."""
        balances, shared = self._look_up(accounts)
        woken_from: WaitQueue | None = None
        try:
            while True:
                grant, poll = self._hold(key, balances, claim, agent), None
                if isinstance(grant, Grant) and shared:
                    grant, poll = await self._hold_shared(key, shared, claim, grant, agent), _POLL
                if isinstance(grant, Grant):
                    return grant
                if self._spend_holds_around(key):
                    continue
                if not wait:
                    return None
                queue, again = grant, grant is woken_from
                if woken_from is not None and not again:
                    woken_from.advance()
                woken_from = queue
                await queue.wait(first=again, at_most=poll if again or not queue else None)
        finally:
            if woken_from is not None:
                woken_from.advance()

    def _spend_holds_around(self, key: str) -> bool:
        """Treat as prepaid what the steps that await this one have reserved, or it would wait for them for ever."""
        enclosing = map(str, StepPath.parse(key).parent.prefixes())
        in_the_way = {outer: hold for outer in enclosing if (hold := self.holds.get(outer)) and not hold.prepaid}
        for outer, hold in in_the_way.items():
            self.settle(outer, hold.amounts)
            self.holds[outer] = Hold(hold.amounts, True, hold.balances, hold.named)
        return bool(in_the_way)

    def _look_up(self, accounts: Sequence[Account]) -> tuple[list[Balance], list[Account]]:
        """The run's own balances, and the named accounts. The last are remembered, since steps mostly share them."""
        if accounts is not self._accounts:
            own = [self.balance(account) for account in accounts if not account.shared]
            self._accounts, self._own_and_named = accounts, (own, [account for account in accounts if account.shared])
        return self._own_and_named

    def _hold(self, key: str, balances: list[Balance], claim: Claim, agent: str) -> Grant | WaitQueue:
        grant = Grant(claim.most)
        for balance in balances:
            balance.fit(claim, grant, agent)
        amounts = claim.amounts(grant.units)
        if full := next((balance for balance in balances if not balance.has_room(amounts)), None):
            return self._queues.setdefault(full.account.name, WaitQueue())
        self._take(key, balances, amounts, claim.prepaid)
        return grant

    def _take(self, key: str, balances: list[Balance], amounts: Amounts, prepaid: bool) -> None:
        for balance in balances:
            if prepaid:
                balance.spend(amounts)
            else:
                balance.hold(amounts)
        self.holds[key] = Hold(amounts, prepaid, balances)

    async def _hold_shared(
        self, key: str, shared: list[Account], claim: Claim, most: Grant, agent: str
    ) -> Grant | WaitQueue:
        hold, reserving = self.holds[key], None
        try:
            reserving = self._shared.reserve(shared, claim, most, agent)
            await asyncio.shield(reserving)
        except BaseException:
            try:
                if reserving:  # The transaction goes on though this task is cancelled, and what it grants is undone.
                    await outlast(reserving)
            finally:
                if reserving and not (reserving.cancelled() or reserving.exception()):
                    self._note_grant(hold, shared, claim, reserving.result())
                self.settle(key, {})
            raise
        if isinstance(answer := reserving.result(), Grant):
            self._note_grant(hold, shared, claim, answer)
            return answer
        self.settle(key, {})
        return self._shared.queues[str(answer)]

    def _note_grant(self, hold: Hold, shared: list[Account], claim: Claim, grant: Grant | str | None) -> None:
        if isinstance(grant, Grant):
            wanted, hold.amounts, hold.named = hold.amounts, claim.amounts(grant.units), shared
            for balance in hold.balances if wanted != hold.amounts else ():
                balance.hold(wanted, -1)
                balance.hold(hold.amounts)

    def settle(self, key: str, spent: Amounts) -> None:
        """Replace a reservation with what was really spent. Doing so twice changes nothing."""
        if (hold := self.holds.pop(key, None)) is None:
            return
        for balance in hold.balances:
            if not hold.prepaid:
                balance.hold(hold.amounts, -1)
                balance.spend(spent)
            elif spent != hold.amounts:
                balance.spend(hold.amounts, -1)
                balance.spend(spent)
            if self._queues and (queue := self._queues.get(balance.account.name)):
                queue.advance()
        if hold.named and not hold.prepaid:
            self._shared.settle(hold.named, hold.amounts, spent)
            self._has_settled = True

    async def flush(self) -> None:
        """Wait until the store has every settlement."""
        if self._has_settled:
            self._has_settled = False
            await self._shared.flush()
