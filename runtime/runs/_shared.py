"""Budgets that many runs share. A node makes all its waiting reservations and settlements in one transaction."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextvars import Context
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import Any

from covey.runtime._combiner import Combiner
from covey.runtime._errors import CoveyError, DefinitionError, StoreError
from covey.runtime._events import Amounts
from covey.runtime._leases import owner_name, renewing
from covey.runtime._log import get_logger
from covey.runtime._names import check_length
from covey.runtime._runtime import Runtime
from covey.runtime._store_link import is_renewal
from covey.runtime.runs._accounts import CONCURRENCY, Account, Claim, Grant, add
from covey.runtime.runs._budget_document import BudgetDocument, SharedBalance, new_document
from covey.runtime.runs._wait_queue import WaitQueue

log = get_logger("budgets")

SPACE = "budgets"
_MOST_AT_ONCE = 2000
_REPORT_WITHIN = 0.002
"""Seconds that a settlement waits for a reservation whose transaction it can share."""
_LIMITS_KEPT = 0.5
"""Seconds for which a node relies on a budget's having no limit on turns, agents or handoffs."""


@dataclass(slots=True)
class _Request:
    accounts: Sequence[Account]
    claim: Claim
    most: Grant
    agent: str


_Answer = Grant | str | None


class SharedBudgets:
    """This node's shares in the named budgets. The store always has at least what its calls in flight may cost."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._records, self._link = runtime, runtime.store.records, runtime.store.link
        self._own = owner_name(runtime.node)
        self.queues: dict[str, WaitQueue] = defaultdict(WaitQueue)
        """Where this node's tasks wait for room in each budget."""
        self._held: dict[str, Amounts] = {}
        self._unreported: dict[str, Amounts] = {}
        """What has been spent since the last report, for each budget whose share in the store is out of date."""
        self._combiner = Combiner[_Request | None, _Answer](
            lambda all: runtime.start_task(self._write(all)), _MOST_AT_ONCE
        )
        self._timer: asyncio.TimerHandle | None = None
        self._limits: dict[str, Amounts] = {}
        """The limits of the budgets that this node has used since `_limits_read`."""
        self._limits_read = -inf
        self._is_renewing = False
        self._renewal: asyncio.Task[None] | None = None

    def reserve(self, accounts: Sequence[Account], claim: Claim, most: Grant, agent: str) -> asyncio.Future[_Answer]:
        """Reserve in all of `accounts` or in none. The result is the grant, or the name of a budget to wait for."""
        for account in accounts:  # here, or one name that is too long would fail everybody's transaction
            check_length("A record's space and key", SPACE + account.name)
        return self._combiner.submit(_Request(accounts, claim, most, agent))

    def charge_if_unlimited(self, accounts: Sequence[Account], amounts: Amounts) -> bool:
        """Count `amounts` without waiting for the store, if a moment ago no account had a limit on any of them."""
        if monotonic() > self._limits_read + _LIMITS_KEPT:
            return False
        for account in accounts:
            if (limits := self._limits.get(account.name)) is None or not limits.keys().isdisjoint(amounts):
                return False
        self._add_spent(accounts, amounts)
        return True

    def settle(self, accounts: Sequence[Account], reserved: Amounts, spent: Amounts) -> None:
        """Turn a reservation into what was really spent."""
        for name in [account.name for account in accounts]:
            add(held := self._held.setdefault(name, {}), reserved, -1)
            if not any(held.values()):
                del self._held[name]
            if name in self.queues:
                self.queues[name].advance()
        self._add_spent(accounts, spent)

    def _add_spent(self, accounts: Sequence[Account], spent: Amounts) -> None:
        for account in accounts:
            add(self._unreported.setdefault(account.name, {}), spent)
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_REPORT_WITHIN, self._report_soon, context=Context())

    async def flush(self) -> None:
        """Wait until the store has every settlement so far. If it is out of reach, they are reported later."""
        await self._combiner.submit(None)

    async def set(self, account: Account, lifted: Sequence[str] = ()) -> None:
        def edit(documents: dict[str, Any], now: float) -> None:
            data = documents[account.name] = documents[account.name] or new_document(account)
            self._open(account.name, data, now).set_limits(account, list(lifted))

        await self._records.change(SPACE, [account.name], edit)
        await self.flush()  # A transaction that is under way may have read the old limits.
        self._limits.pop(account.name, None)

    async def get(self, name: str) -> SharedBalance | None:
        await self.flush()
        data = await self._records.get(SPACE, name)
        return self._open(name, data, self._link.now()).balance() if data else None

    async def delete(self, name: str) -> None:
        await self._records.change(SPACE, [name], lambda documents, _: documents.update({name: None}))
        self.queues.pop(name, None)
        self._limits.pop(name, None)

    def _open(self, name: str, data: dict[str, Any], now: float) -> BudgetDocument:
        return BudgetDocument(name, data, now, self._own, excused=now < self._link.back_at + self._runtime.lease)

    def _report_soon(self) -> None:
        self._timer = None
        if self._unreported:
            self._combiner.submit(None).cancel()

    async def _write(self, batch: list[_Request | None]) -> Sequence[_Answer | Exception]:
        spent, self._unreported = self._unreported, {}
        wanted = {account.name for request in batch if request for account in request.accounts}
        held = {name: self._held.get(name, {}).copy() for name in sorted(wanted | spent.keys())}
        is_renewal.set(self._is_renewing)
        self._is_renewing, asked, limits = False, monotonic(), dict[str, Amounts]()

        def edit(documents: dict[str, Any], now: float) -> list[_Answer | Exception]:
            for account in (account for request in batch if request for account in request.accounts):
                if documents[account.name] is None and account.limits:
                    documents[account.name] = new_document(account)
            budgets = {name: self._open(name, data, now) for name, data in documents.items() if data}
            for name, budget in budgets.items():
                budget.report(held[name], spent.get(name, {}), now + self._runtime.lease)
            rooms = {name: budget.room() for name, budget in budgets.items()}
            answers: list[_Answer | Exception] = [
                _grant(request, budgets, rooms) if request else None for request in batch
            ]
            limits.update({name: room.account.limits for name, room in rooms.items()})
            for budget in budgets.values():
                budget.drop_idle_shares()
            return answers

        answers: Sequence[_Answer | Exception]
        try:
            answers = await self._records.change(SPACE, list(held), edit) if held else [None] * len(batch)
        except StoreError as error:
            log.warning("budgets not updated", budgets=list(held)[:10], error=str(error))
            answers = [error if request else None for request in batch]
            for name in held:  # It may have been committed all the same.
                add(self._unreported.setdefault(name, {}), spent.get(name, {}))
        if asked > self._limits_read + _LIMITS_KEPT:
            self._limits, self._limits_read = {}, asked
        self._limits |= limits
        for request, answer in zip(batch, answers, strict=True):
            if request and isinstance(answer, Grant) and not request.claim.prepaid:
                for account in request.accounts:
                    add(self._held.setdefault(account.name, {}), request.claim.amounts(answer.units))
        if (self._held or self._unreported) and (self._renewal is None or self._renewal.done()):
            self._renewal = self._runtime.start_task(self._keep_shares())
        return answers

    async def _keep_shares(self) -> None:
        while self._held or self._unreported:
            async with renewing(self._renew, self._runtime.lease):
                while self._held or self._unreported:
                    await asyncio.sleep(self._runtime.lease / 2)

    async def _renew(self) -> None:
        self._unreported, self._is_renewing = {name: {} for name in self._held} | self._unreported, True
        await self.flush()


def _grant(
    request: _Request, budgets: dict[str, BudgetDocument], rooms: dict[str, SharedBalance]
) -> Grant | str | CoveyError:
    claim, grant = request.claim, Grant(request.most.units, request.most.shortage)
    try:
        for account in request.accounts:
            if account.name not in rooms:
                return DefinitionError(
                    f'There is no budget named "{account.name}". Give it a limit where you name it, or create it '
                    "with Budgets(runtime).set(...)."
                )
            rooms[account.name].fit(claim, grant, request.agent)
    except CoveyError as refusal:
        return refusal.with_traceback(None)
    amounts = claim.amounts(grant.units)
    for account in request.accounts:
        if not (room := rooms[account.name]).has_room(amounts):
            if amounts.get(CONCURRENCY, 0) > room.free.get(CONCURRENCY, 1):
                budgets[account.name].note_wait()
            return account.name
    for account in request.accounts:
        budgets[account.name].take(amounts, prepaid=claim.prepaid)
        (rooms[account.name].spend if claim.prepaid else rooms[account.name].hold)(amounts)
    return grant
