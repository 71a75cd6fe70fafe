"""Retries with backoff, and a circuit breaker for a provider that keeps failing."""

import asyncio
import random
import threading
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

from covey.agents.models._model import Model, ModelError

T = TypeVar("T")

FAILURES = 3
PAUSE = 10.0
_FIRST_WAIT, _LONGEST_WAIT = 0.5, 30.0


class Breaker:
    """Opens after `FAILURES` failed calls in a row, then lets one through every `PAUSE` seconds until one succeeds."""

    def __init__(self) -> None:
        self._failures = 0
        self._next_probe = 0.0
        self.reason = ""

    @property
    def is_open(self) -> bool:
        return self._failures >= FAILURES

    def allows(self) -> bool:
        if self._failures < FAILURES:
            return True
        with _lock:
            now = monotonic()
            if now < self._next_probe:
                return False
            # Set now and not when the probe ends, so that a cancelled probe cannot hold the breaker open.
            self._next_probe = now + PAUSE
            return True

    def succeeded(self) -> None:
        self._failures = 0

    def failed(self, reason: str = "") -> None:
        with _lock:
            self.reason = reason
            self._failures += 1
            self._next_probe = monotonic() + PAUSE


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
