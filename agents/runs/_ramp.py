"""How a node takes on a burst of runs."""

import asyncio

_PER_PASS = 32
"""How many runs may start on one pass of the event loop."""


class Ramp:
    """Lets runs start a few at a time, in the order in which they came. It does not limit how many are at work.

    If a whole burst started at once, each pass of the loop would take every run one step on, and could last seconds.
    Lease renewals and the application's own tasks would wait that long, and no run would end much before the last.
    """

    def __init__(self) -> None:
        self._starts = asyncio.Semaphore(_PER_PASS)

    async def admit(self) -> None:
        """Wait for a pass of the loop that has room for one more start. Outside a burst, this returns at once."""
        await self._starts.acquire()
        asyncio.get_running_loop().call_soon(self._starts.release)
