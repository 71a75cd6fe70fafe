"""A transport between simulated processes, which delays, reorders and loses frames."""

import random
from collections.abc import Callable

from covey.runtime._transport import TransportOptions
from simulation.clock import Clock, Process

EVERYONE = "simulated://"


class Network:
    def __init__(self, clock: Clock, seed: str, latency: float) -> None:
        self.clock, self._seed, self._latency = clock, seed, latency
        self.endpoints: dict[str, Endpoint] = {}
        self.lossy_until, self.lost = 0.0, 0
        self._sources: dict[tuple[str, str], random.Random] = {}

    def send(self, sender: "Endpoint", receiver: "Endpoint", frame: bytes) -> None:
        # Each pair has its own random numbers, because nodes greet each other in the order of a set of texts.
        if (source := self._sources.get(pair := (sender.address, receiver.address))) is None:
            source = self._sources[pair] = random.Random(f"{self._seed}/{pair}")
        now = self.clock.now
        if now < sender.cut_until or now < receiver.cut_until:
            return
        if now < self.lossy_until and source.random() < 0.4:
            self.lost += 1
            return
        delay = self._latency * (1 + source.random() * (5 if now < self.lossy_until else 0))
        self.clock.after(delay, receiver.process.call, receiver.receive, frame)


class Endpoint:
    """A `Transport`. It hears nothing and reaches nobody until `cut_until`."""

    max_frame, everyone = 1 << 20, EVERYONE

    def __init__(self, network: Network, process: Process, options: TransportOptions) -> None:
        self._network, self.process, self.address, self.cut_until = network, process, EVERYONE + options.node, 0.0

    async def open(self, receive: Callable[[bytes], None]) -> None:
        self.receive, self._network.endpoints[self.address] = receive, self

    def send(self, address: str, frame: bytes) -> None:
        for other in self._network.endpoints.values():
            if other is not self and address in (other.address, EVERYONE) and not other.process.is_dead:
                self._network.send(self, other, frame)

    def disconnect(self, address: str) -> None:
        pass

    async def close(self) -> None:
        self._network.endpoints.pop(self.address, None)
