"""A named budget as the store keeps it: its limits, what has been spent, and one share for each node that uses it.

A share is the total that a node's calls in flight have reserved. It is a lease. Once it has run out it counts as spent
and holds no concurrency, so nobody waits for a dead node. A node that comes back reports what its calls really cost.
"""

from datetime import UTC, datetime, timedelta
from math import inf
from typing import Any

from covey.runtime._events import Amounts
from covey.runtime._leases import is_gone
from covey.runtime.runs._accounts import CONCURRENCY, Account, Balance, Period, add, spendable

_REPORTS_WITHIN = 86_400.0
"""Seconds after which a share that has run out is forgotten, and stays spent."""
_STILL_WAITING = 0.5
"""Seconds for which a node that was refused is taken to be waiting. It asks again well within that."""


class SharedBalance(Balance):
    """A balance that also reports `held`, the total reserved of each quantity, even one that has no limit."""

    def __init__(self, account: Account, resets: float | None) -> None:
        super().__init__(account, resets)
        self.held: Amounts = {}


def new_document(account: Account) -> dict[str, Any]:
    return {"limits": dict(account.limits), "per": account.per, "resets": None, "spent": {}, "shares": {}}


class BudgetDocument:
    """Reads and edits `data` at the time `now`, for the node called `own`.

    While other nodes are `excused`, because the store has just been away, no share of theirs runs out.
    """

    def __init__(self, name: str, data: dict[str, Any], now: float, own: str, *, excused: bool = False) -> None:
        self._name, self._data, self._now, self._own = name, data, now, own
        self._shares: dict[str, dict[str, Any]] = data.setdefault("shares", {})
        for amounts, _ in data.pop("holds", {}).values():  # of format 1, whose nodes have all stopped
            add(data["spent"], spendable(amounts))
        is_new_period = bool(data["per"]) and now >= (data["resets"] or 0)
        for node, share in list(self._shares.items()):
            if node != own and share["until"] < now and not excused:
                share["has_run_out"] = True
            is_forgotten = share.get("has_run_out") and (is_new_period or now > share["until"] + _REPORTS_WITHIN)
            if node != own and (is_forgotten or is_gone(node)):
                add(data["spent"], spendable(self._shares.pop(node)["held"]))
        if is_new_period:  # Live reservations carry over.
            data["spent"], data["resets"] = {}, _period_end(data["per"], now)

    def report(self, held: Amounts, spent: Amounts, until: float) -> None:
        """Replace this node's share, and add what it has spent since its last report."""
        add(self._data["spent"], spent)
        share = self._shares.setdefault(self._own, {})
        share.update(held=held.copy(), until=until, has_run_out=False)

    def balance(self) -> SharedBalance:
        data = self._data
        balance = SharedBalance(Account(self._name, data["limits"], shared=True, per=data["per"]), data["resets"])
        balance.spend(data["spent"])
        for share in self._shares.values():
            if share.get("has_run_out"):
                balance.spend(spendable(share["held"]))
            else:
                add(balance.held, share["held"])
        balance.hold(balance.held)
        return balance

    def room(self) -> SharedBalance:
        """The balance that this node may draw on. It leaves a slot to each node that has waited longer for one."""
        balance, own_turn = self.balance(), self._waits_since(self._shares[self._own])
        if ahead := sum(self._waits_since(share) < own_turn for share in self._shares.values()):
            balance.hold({CONCURRENCY: ahead})
        return balance

    def take(self, amounts: Amounts, *, prepaid: bool) -> None:
        share = self._shares[self._own]
        add(self._data["spent"] if prepaid else share["held"], amounts)
        if CONCURRENCY in amounts:
            share.pop("waits", None)

    def note_wait(self) -> None:
        """This node has been refused a slot."""
        share = self._shares[self._own]
        share["waits"] = [min(self._now, self._waits_since(share)), self._now]

    def set_limits(self, account: Account, lifted: list[str]) -> None:
        limits = self._data["limits"] | account.limits
        self._data["limits"] = {quantity: limit for quantity, limit in limits.items() if quantity not in lifted}
        if account.per:
            self._data["per"], self._data["resets"] = account.per, _period_end(account.per, self._now)

    def drop_idle_shares(self) -> None:
        for node, share in list(self._shares.items()):
            if not any(share["held"].values()) and self._waits_since(share) > self._now:
                del self._shares[node]

    def _waits_since(self, share: dict[str, Any]) -> float:
        since, last_asked = share.get("waits", (0.0, 0.0))
        return float(since) if self._now < last_asked + _STILL_WAITING else inf


def _period_end(per: Period, now: float) -> float:
    hour = datetime.fromtimestamp(now, UTC).replace(minute=0, second=0, microsecond=0)
    if per == "hour":
        return (hour + timedelta(hours=1)).timestamp()
    if per == "day":
        return (hour.replace(hour=0) + timedelta(days=1)).timestamp()
    return (hour.replace(day=1, hour=0) + timedelta(days=32)).replace(day=1).timestamp()
