"""The queue in which steps wait until a budget has room for them."""

import asyncio
from collections import deque


class WaitQueue:
    """Tasks that wait for room in one account. They wake one at a time, so freeing room never wakes a crowd.

    Call `advance` after freeing room. A woken task calls it too as it leaves, in case there is room for the next.
    """

    __slots__ = ("_waiters",)

    def __init__(self) -> None:
        self._waiters: deque[asyncio.Future[None]] = deque()

    def __len__(self) -> int:
        return len(self._waiters)

    async def wait(self, *, first: bool, at_most: float | None = None) -> None:
        """Wait at the back, or at the front if `first`. After `at_most` seconds the queue advances by itself."""
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        if first:
            self._waiters.appendleft(waiter)
        else:
            self._waiters.append(waiter)
        timer = None if at_most is None else loop.call_later(at_most, self.advance)
        try:
            await waiter
        finally:
            if timer:
                timer.cancel()

    def advance(self) -> None:
        while self._waiters:
            if not (waiter := self._waiters.popleft()).done():
                waiter.set_result(None)
                return
