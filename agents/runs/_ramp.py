"""How a node takes on a burst of runs."""

import asyncio

AT_A_TIME = 64
"""How many runs may begin in one turn of the event loop."""


class Ramp:
    """Lets runs begin a few at a time, in the order in which they came. It does not limit how many are at work.

    If a whole burst began at once, each turn of the loop would take every run one step on, and could last seconds.
    Lease renewals and the application's own tasks would wait that long, and no run would end much before the last.
    """

    def __init__(self) -> None:
        self._beginning = asyncio.Semaphore(AT_A_TIME)

    async def admit(self) -> None:
        async with self._beginning:
            await asyncio.sleep(0)
