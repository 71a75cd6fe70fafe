"""Limits on how fast a model is called, shared fairly between runs."""

import asyncio
import threading
import time
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass

from covey.runtime._errors import DefinitionError

LONGEST_NAME = 200


@dataclass(kw_only=True, eq=False)
class RateLimit:
    """Requests a minute, tokens a minute and calls in flight (`concurrency`), for every model that is given it.

    An allowance starts full and refills evenly, as providers' do. Runs that wait take turns, one call each, so a large
    fan-out cannot starve a small run. The limit belongs to one process, and to all its threads and event loops.
    One with a `name` also holds across all the processes that share a store.
    """

    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    concurrency: int | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        if self.name is not None and not (isinstance(self.name, str) and 0 < len(self.name) <= LONGEST_NAME):
            raise DefinitionError(f"RateLimit(name={self.name!r:.80}) must be text of 1 to {LONGEST_NAME} characters.")
        for name in ("requests_per_minute", "tokens_per_minute", "concurrency"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int | float) and value >= 1):
                raise DefinitionError(f"RateLimit({name}={value!r}) must be at least 1, or None for no limit.")
        self._requests, self._tokens = _TokenBucket(self.requests_per_minute), _TokenBucket(self.tokens_per_minute)
        self._in_flight = 0
        self._waiting: OrderedDict[Hashable, OrderedDict[Permit, None]] = OrderedDict()
        self._lock = threading.Lock()

    async def enter(self, run: Hashable, tokens: int) -> "Permit":
        """Wait until `run` may make a call of at most `tokens`."""
        if self.tokens_per_minute is not None and tokens > self.tokens_per_minute:
            from covey.agents.models._model import ModelError  # which imports this module

            raise ModelError(
                f"A request of up to {tokens:,} tokens can never fit RateLimit(tokens_per_minute="
                f"{self.tokens_per_minute}). Raise the limit, shorten the history, or lower max_tokens or max_uses.",
                billed=False,
            )
        permit = Permit(self, tokens)
        with self._lock:
            self._waiting.setdefault(run, OrderedDict())[permit] = None
            self._admit()
        try:
            while not permit._admitted:
                await permit._sleep()
                with self._lock:
                    self._admit()
        except BaseException:
            self._abandon(run, permit)
            raise
        return permit

    def _admit(self) -> None:
        """Admit waiting calls while there is room. The first that does not fit sets a timer to try again."""
        while self._waiting and (self.concurrency is None or self._in_flight < self.concurrency):
            run, queue = next(iter(self._waiting.items()))
            permit = next(iter(queue))
            if delay := max(self._requests.delay(1), self._tokens.delay(permit._tokens)):
                permit._wake(after=delay)
                return
            del queue[permit]
            if queue:
                self._waiting.move_to_end(run)
            else:
                del self._waiting[run]
            self._requests.add(-1)
            self._tokens.add(-permit._tokens)
            self._in_flight += 1
            permit._admitted = True
            permit._wake(after=0)

    def _abandon(self, run: Hashable, permit: "Permit") -> None:
        with self._lock:
            if not permit._admitted:
                del self._waiting[run][permit]
                if not self._waiting[run]:
                    del self._waiting[run]
                self._admit()
                return
        permit.refund()

    def _release(self, requests: int, tokens: int) -> None:
        with self._lock:
            self._in_flight -= 1
            self._requests.add(requests)
            self._tokens.add(tokens)
            self._admit()


class Permit:
    """A permit from the rate limiter for one model call. End it with either `release` or `refund`."""

    __slots__ = ("_admitted", "_due", "_limit", "_loop", "_tokens", "_wakeup")

    def __init__(self, limit: RateLimit, tokens: int) -> None:
        self._limit, self._tokens, self._admitted = limit, tokens, False
        self._loop, self._wakeup = asyncio.get_running_loop(), asyncio.Event()
        self._due: float | None = None

    def release(self, tokens_used: int) -> None:
        """End a call that was sent, and return the tokens that it did not use."""
        self._limit._release(0, self._tokens - tokens_used)

    def refund(self) -> None:
        """End a call that was never sent, and return its request and all of its tokens."""
        self._limit._release(1, self._tokens)

    def _wake(self, after: float) -> None:
        due = time.monotonic() + after
        # Waking the waiter for a time that is no sooner would make it call `_admit` again, in an endless loop.
        if self._admitted or self._due is None or due < self._due - 0.001:
            self._due = due
            if not self._loop.is_closed():
                self._loop.call_soon_threadsafe(self._wakeup.set)

    async def _sleep(self) -> None:
        try:
            async with asyncio.timeout(None if self._due is None else self._due - time.monotonic()):
                await self._wakeup.wait()
        except TimeoutError:
            self._due = None
        self._wakeup.clear()


class _TokenBucket:
    """A token bucket that holds one minute's worth."""

    def __init__(self, per_minute: int | None) -> None:
        self._size, self._level, self._at = per_minute, float(per_minute or 0), time.monotonic()

    def add(self, amount: int) -> None:
        if self._size is not None:
            now = time.monotonic()
            refilled = min(self._size, self._level + (now - self._at) * self._size / 60)
            self._level, self._at = min(self._size, refilled + amount), now

    def delay(self, amount: int) -> float:
        """Seconds until `amount` is there."""
        self.add(0)
        return 0 if self._size is None else max(0, (amount - self._level) * 60 / self._size)
