"""Leases: how a node owns a run, a durable actor or a schedule's firing for a limited time.

A lease is an expiry time in the store. Its owner keeps moving that time ahead, and once it has passed another node may
take over. An owner can lose its lease without knowing, so its writes must check, in the store, that they still apply.
"""

import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache
from pathlib import Path

import anyio

from covey.runtime._errors import StoreError
from covey.runtime._log import get_logger
from covey.runtime._run_record import RunRecord
from covey.runtime._store_link import is_renewal

log = get_logger("leases")


@asynccontextmanager
async def renewing(renew: Callable[[], Awaitable[object]], seconds: float) -> AsyncIterator[None]:
    """Keep a lease of `seconds` alive during the block, by calling `renew` four times in each such period.

    A `StoreError` from `renew` is logged, since the next try may still be in time. Leaving the block waits for a
    renewal under way, so none overwrites what the owner writes next. Other errors come out in an `ExceptionGroup`.
    """

    async def renew_until_done() -> None:
        is_renewal.set(True)
        while not done.is_set():
            with anyio.move_on_after(seconds / 4):
                return await done.wait()
            try:
                await renew()
            except StoreError as error:
                log.warning("lease not renewed", reason=str(error))

    done = anyio.Event()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(renew_until_done)
        yield
        done.set()


def owner_name(node: str) -> str:
    """This process's name as the owner of a lease, from which `is_gone` can tell whether it still runs."""
    return f"{node}@{_machine()}:{os.getpid()}"


def is_gone(owner: str | None) -> bool:
    """Whether `owner` was a process on this machine that has ended, so that nobody need wait out its lease."""
    machine, _, pid = (owner or "").partition("@")[2].rpartition(":")
    if os.name != "posix" or machine != _machine():
        return False
    try:
        os.kill(int(pid), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False


def is_abandoned(record: RunRecord, now: float) -> bool:
    """Whether a run is marked as running, but its lease has expired or its owner's process has ended.

    `now` is the time on the store's clock.
    """
    return record.status == "running" and ((record.due or 0) <= now or is_gone(record.owner))


@cache
def _machine() -> str:
    """A name shared by the processes that can see each other's ids. Containers may share a host name alone."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()[:8]
        return f"{socket.gethostname()}/{boot}/{Path('/proc/self/ns/pid').stat().st_ino}"
    except OSError:
        return socket.gethostname()
