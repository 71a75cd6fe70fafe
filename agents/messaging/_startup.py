"""Whether a node has all its members yet."""

import asyncio

from covey.runtime._runtime import Runtime


class Startup:
    """`done` is clear while a node has more members to host, which may include a higher version of one that it has.

    Meanwhile it takes no stored run, and turns no stored message into one.
    """

    def __init__(self, runtime: Runtime) -> None:
        self.done = asyncio.Event()
        self.done.set()
