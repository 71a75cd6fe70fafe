"""Budgets that many runs share. Each is one document in the store, and each reservation is one transaction."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from covey.runtime._errors import DefinitionError, StoreError
from covey.runtime._events import Amounts, Receipt
from covey.runtime._log import get_logger
from covey.runtime._runtime import Runtime
from covey.runtime.runs._accounts import Account, Balance, Claim, Grant, Period, add, spendable
from covey.runtime.runs._wait_queue import WaitQueue

log = get_logger("budgets")

SPACE = "budgets"
PRESUMED_SPENT_AFTER = 120.0
"""Seconds after which a reservation counts as spent, so that nobody waits on a dead node. It can still be settled."""
_SETTLED_WITHIN = 86_400.0


class SharedBalance(Balance):
    """A balance that also reports `held`, the total reserved of each quantity, even one that has no limit."""

    def __init__(self, account: Account, resets: float | None) -> None:
        super().__init__(account, resets)
        self.held: Amounts = {}


class SharedBudgets:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._records = runtime, runtime.store.records
        self._queues: dict[str, WaitQueue] = {}

    def queue(self, name: str) -> WaitQueue:
        """Where this node's tasks wait for room in a budget."""
        return self._queues.setdefault(name, WaitQueue())

    async def reserve(
        self, receipt: Receipt, accounts: Sequence[Account], claim: Claim, most: Grant, agent: str
    ) -> Grant | str:
        """Reserve in all of `accounts` or in none. Returns the grant, or the name of a budget to wait for."""

        def edit(documents: dict[str, Any], now: float) -> Grant | str:
            grant, balances = Grant(most.units, most.shortage), []
            for account in accounts:
                if not (documents[account.name] or account.limits):
                    raise DefinitionError(
                        f'There is no budget named "{account.name}". Give it a limit where you name it, or create it '
                        "with Budgets(runtime).set(...)."
                    )
                document = documents[account.name] = documents[account.name] or _document(account)
                _expire_holds_of_earlier_owners(document, receipt, now)
                balances.append(balance := _balance(account.name, document, now))
                balance.fit(claim, grant, agent)
            amounts = claim.amounts(grant.units)
            for balance in balances:
                if not balance.has_room(amounts):
                    return balance.account.name
            for document in documents.values():
                if claim.prepaid:
                    add(document["spent"], amounts)
                else:
                    document["holds"][receipt.key] = [amounts, now]
            return grant

        return await self._records.change(SPACE, [account.name for account in accounts], edit)

    def settle(self, receipt: Receipt, spent: Amounts) -> asyncio.Task[None]:
        """Turn a reservation into what was really spent. Doing so twice changes nothing."""
        return self._runtime.start_task(self._settle(receipt.key, receipt.budgets, spent))

    async def _settle(self, key: str, names: Sequence[str], spent: Amounts) -> None:
        def edit(documents: dict[str, Any], now: float) -> None:
            for document in filter(None, documents.values()):
                _roll_over(document, now)
                if document["holds"].pop(key, None):
                    add(document["spent"], spent)

        try:
            await self._records.change(SPACE, names, edit)
        except StoreError as error:
            log.warning("reservation_charged_in_full", budgets=names, error=str(error))
        for name in names:
            if queue := self._queues.get(name):
                queue.advance()

    async def set(self, account: Account, lifted: Sequence[str] = ()) -> None:
        def edit(documents: dict[str, Any], now: float) -> None:
            document = documents[account.name] = documents[account.name] or _document(account)
            _roll_over(document, now)
            limits = document["limits"] | account.limits
            document["limits"] = {quantity: limit for quantity, limit in limits.items() if quantity not in lifted}
            if account.per:
                document["per"], document["resets"] = account.per, _period_end(account.per, now)

        await self._records.change(SPACE, [account.name], edit)

    async def get(self, name: str) -> SharedBalance | None:
        def read(documents: dict[str, Any], now: float) -> SharedBalance | None:
            return _balance(name, documents[name], now) if documents[name] else None

        return await self._records.change(SPACE, [name], read)

    async def delete(self, name: str) -> None:
        await self._records.change(SPACE, [name], lambda documents, _: documents.update({name: None}))
        self._queues.pop(name, None)


def _document(account: Account) -> dict[str, Any]:
    return {"limits": dict(account.limits), "per": account.per, "resets": None, "spent": {}, "holds": {}}


def _expire_holds_of_earlier_owners(document: dict[str, Any], receipt: Receipt, now: float) -> None:
    """Count what a run's earlier owners reserved as spent, so that its new owner does not wait for them."""
    for key, hold in document["holds"].items():
        if key.startswith(f"{receipt.run}/") and int(key.split("/")[-2]) < receipt.lease:
            hold[1] = min(hold[1], now - PRESUMED_SPENT_AFTER - 1)


def _balance(name: str, document: dict[str, Any], now: float) -> SharedBalance:
    _roll_over(document, now)
    account = Account(name, document["limits"], shared=True, per=document["per"])
    balance = SharedBalance(account, document["resets"])
    balance.spend(document["spent"])
    for amounts, since in document["holds"].values():
        if now - since > PRESUMED_SPENT_AFTER:
            balance.spend(spendable(amounts))
        else:
            add(balance.held, amounts)
    balance.hold(balance.held)
    return balance


def _roll_over(document: dict[str, Any], now: float) -> None:
    """Start a new period if one is due. Live reservations carry over, and abandoned ones are charged to the old."""
    new_period = document["per"] and now >= (document["resets"] or 0)
    for key, (amounts, since) in list(document["holds"].items()):
        if now - since > (PRESUMED_SPENT_AFTER if new_period else _SETTLED_WITHIN):
            add(document["spent"], spendable(amounts))
            del document["holds"][key]
    if new_period:
        document["spent"], document["resets"] = {}, _period_end(document["per"], now)


def _period_end(per: Period, now: float) -> float:
    hour = datetime.fromtimestamp(now, UTC).replace(minute=0, second=0, microsecond=0)
    if per == "hour":
        return (hour + timedelta(hours=1)).timestamp()
    if per == "day":
        return (hour.replace(hour=0) + timedelta(days=1)).timestamp()
    return (hour.replace(day=1, hour=0) + timedelta(days=32)).replace(day=1).timestamp()
