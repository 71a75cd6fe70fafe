"""Retries with backoff, and a circuit breaker for a provider that keeps failing."""

import asyncio
import random
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from math import ceil
from time import monotonic
from typing import TypeVar

from covey.agents.models._model import Model, ModelError

T = TypeVar("T")

FAILURES = 3
PAUSE = 10.0
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 30.0


Probe = Future[None]
"""Done when a call that tests the provider has ended. Event loops in several threads may wait for it."""


class ProbeUnderWay(Exception):
    """Another call is testing the provider, and this one has other models to try before it waits for that."""


class Breaker:
    """Opens after `FAILURES` failed calls in a row, then lets one through every `PAUSE` seconds until one succeeds.

    That call is the probe. Calls that arrive while it is under way share its outcome.
    """

    def __init__(self) -> None:
        self._failures = 0
        self._next_probe = 0.0
        self._reason = ""
        self._probe: Probe | None = None
        self._is_undecided = False
        """True if the last probe showed nothing about the provider, as when it was cancelled."""

    @property
    def is_open(self) -> bool:
        return self._failures >= FAILURES

    async def admit(self, model_name: str, *, may_wait: bool) -> Probe | None:
        """Return when a call may go ahead, or raise. A caller that gets a probe must pass it to `end_probe`."""
        while True:
            with _lock:
                if not self.is_open:
                    return None
                now, probe = monotonic(), self._probe
                if (left := self._next_probe - now) <= 0 or (may_wait and self._is_undecided):
                    # Set now and not when the probe ends, so that one which hangs cannot hold the breaker open.
                    self._next_probe, self._is_undecided = now + PAUSE, False
                    if probe is None:
                        probe = self._probe = Future()
                        probe.set_running_or_notify_cancel()  # so that a waiter cannot cancel it
                    return probe
            if probe is None:
                raise ModelError(
                    f'Model "{model_name}" keeps failing, so it was not called. Try again in {ceil(left)} s. '
                    f"Last: {self._reason}",
                    billed=False,
                    retry_after=left,
                )
            if not may_wait:
                raise ProbeUnderWay
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.wrap_future(probe), left)

    def succeeded(self) -> None:
        self._failures = 0
        if self._probe:
            self.end_probe(self._probe)

    def failed(self, reason: str, probe: Probe | None) -> None:
        with _lock:
            self._reason, self._is_undecided = reason, False
            self._failures += 1
            self._next_probe = monotonic() + PAUSE
        if probe:
            self.end_probe(probe, has_failed=True)

    def end_probe(self, probe: Probe, *, has_failed: bool = False) -> None:
        """Wake the calls that wait. If the probe has neither failed nor succeeded, one of them takes its place."""
        with _lock:
            if probe is not self._probe:
                return
            self._probe, self._is_undecided = None, self.is_open and not has_failed
        probe.set_result(None)


_lock = threading.Lock()


def breaker_for(model: Model) -> Breaker:
    breaker: Breaker = model._learned.get(Breaker) or model._learned.setdefault(Breaker, Breaker())
    return breaker


def backoff(attempt: int, retry_after: float | None = None) -> float:
    """Seconds to wait after failed attempt number `attempt`, counted from 0. Never less than `retry_after`."""
    if retry_after is not None:
        return retry_after + random.uniform(0, min(1.0, 0.05 + retry_after / 4))
    return min(_LONGEST_WAIT, _FIRST_WAIT * 2.0 ** min(attempt, 16)) * random.uniform(0.5, 1)


async def with_retries(call: Callable[[], Awaitable[T]], retries: int, longest_wait: float) -> T:
    """Retry a call to an embedder or a speech model while its error is retryable."""
    attempt = 0
    while True:
        try:
            return await call()
        except ModelError as error:
            wait = backoff(attempt, error.retry_after)
            if not error.retryable or attempt >= retries or wait > longest_wait:
                raise
        await asyncio.sleep(wait)
        attempt += 1
