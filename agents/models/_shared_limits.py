"""The requests and tokens of a named `RateLimit`, which all the processes that share a store take from one record.

The record has how much of each allowance is in use, and the line of nodes that wait. A node has one call in that line
at a time, so nodes take turns, and a large call is not overtaken by small ones for ever.
"""

import asyncio
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from covey.agents.models._limits import RateLimit
from covey.runtime._combiner import Combiner
from covey.runtime._leases import owner_name
from covey.runtime._runtime import Runtime
from covey.runtime._store_link import POLL

SPACE = "rate_limits"
_PLACE_KEPT = 5 * POLL
"""Seconds for which a node keeps its place in the line without asking again."""


@dataclass(frozen=True, slots=True)
class _Change:
    """`amounts` to take from a limit's allowances or, if it is a `refund`, to give back."""

    limit: RateLimit
    amounts: dict[str, int]
    refund: bool = False


class SharedLimits:
    def __init__(self, runtime: Runtime) -> None:
        self._records, self._own = runtime.store.records, owner_name(runtime.node)
        self._combiner = Combiner[_Change, float](lambda changes: runtime.start_task(self._write(changes)), 1000)
        self._turnstiles: dict[str | None, RateLimit] = {}

    async def take(self, limit: RateLimit, run: Hashable, tokens: int) -> None:
        """Wait until the limit has room for one request of `tokens`, and take that. This node's runs take turns."""
        if limit.name not in self._turnstiles:
            self._turnstiles[limit.name] = RateLimit(concurrency=1)
        permit = await self._turnstiles[limit.name].enter(run, 0)
        try:
            while seconds := await self._combiner.submit(_Change(limit, {"requests": 1, "tokens": tokens})):
                await asyncio.sleep(min(seconds, POLL))  # A call that ends gives tokens back sooner.
        finally:
            permit.release(0)

    def give_back(self, limit: RateLimit, requests: int, tokens: int) -> None:
        """If the store cannot be told, the allowance refills by itself within a minute."""
        self._combiner.submit(_Change(limit, {"requests": requests, "tokens": tokens}, refund=True)).cancel()

    async def _write(self, changes: list[_Change]) -> Sequence[float]:
        names = list(dict.fromkeys(str(change.limit.name) for change in changes))
        return await self._records.change(SPACE, names, partial(self._apply, changes))

    def _apply(self, changes: list[_Change], records: dict[str, Any], now: float) -> list[float]:
        """For each change, the seconds after which to ask again, or 0 if it was made."""
        answers = []
        for change in changes:
            name, rates = str(change.limit.name), _per_minute(change.limit)
            record = records[name] = records[name] or {"used": {}, "at": now, "line": []}
            used, minutes, record["at"] = record["used"], max(0.0, now - record["at"]) / 60, max(now, record["at"])
            for kind, rate in rates.items():
                returned = change.amounts[kind] if change.refund else 0
                used[kind] = max(0.0, used.get(kind, 0.0) - rate * minutes - returned)
            answers.append(0.0 if change.refund else self._take(record, rates, change.amounts, now))
        return answers

    def _take(self, record: dict[str, Any], rates: dict[str, int], amounts: dict[str, int], now: float) -> float:
        line = [place for place in record["line"] if place["until"] > now]
        at = next((at for at, place in enumerate(line) if place["node"] == self._own), len(line))
        needed = {kind: amounts[kind] + sum(place["amounts"][kind] for place in line[:at]) for kind in rates}
        seconds = max(0.0, *(60 * (record["used"][kind] + needed[kind] - rate) / rate for kind, rate in rates.items()))
        if seconds:
            line[at : at + 1] = [{"node": self._own, "amounts": amounts, "until": now + _PLACE_KEPT}]
        else:
            del line[at : at + 1]
            record["used"] |= {kind: record["used"][kind] + amounts[kind] for kind in rates}
        record["line"] = line
        return seconds


def _per_minute(limit: RateLimit) -> dict[str, int]:
    rates = {"requests": limit.requests_per_minute, "tokens": limit.tokens_per_minute}
    return {kind: rate for kind, rate in rates.items() if rate is not None}
