"""Keeping a node's runs its own, and telling them of their signals."""

from __future__ import annotations

from itertools import count
from typing import TYPE_CHECKING

from covey.runtime._errors import LeaseLost, StoreError
from covey.runtime._leases import renewing
from covey.runtime._log import get_logger
from covey.runtime._run_record import tag

if TYPE_CHECKING:
    from covey.agents.runs._manager import RunManager

log = get_logger("runs")

_PARKED_EVERY = 8
"""One renewal in this many also asks whether the parked runs are still this node's."""


async def keep_leases(manager: RunManager) -> None:
    """This ends when the node has no runs."""
    store, live, seconds, renewals = manager.store, manager.live, manager.lease_seconds, count(1)

    async def renew() -> None:
        skipped = manager.parked if next(renewals) % _PARKED_EVERY else ()
        held = {key: driver for key, driver in live.items() if key not in skipped}
        for key in await store.leases.renew(manager.owner, list(held), seconds):
            held[key].stop(LeaseLost(f'Another node has taken over run "{key.id}".'))

    while live:  # A run may be added while the last renewal ends.
        async with renewing(renew, seconds):
            while live:
                await store.link.wait(tag(manager.owner), seconds / 6)
                try:
                    for key, signals in (await store.inbox.counts(manager.owner)).items():
                        if driver := live.get(key):
                            await driver.read_signals(signals)
                except StoreError as error:
                    log.warning("signals not read", error=str(error))
