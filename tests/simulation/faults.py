"""The faults of a simulation. Each strikes just after some write to the store, or the start or end of some effect."""

import asyncio
import random
from collections import Counter
from collections.abc import Callable

from simulation.cluster import LEASE, Cluster, Node

FAULTS = {"crash": 5, "shutdown": 2, "freeze": 3, "store cut off": 2, "cancel": 0.7}
NETWORK_FAULTS = {"partition": 5, "lost messages": 4}


class Faults:
    """The program has about `size` moments at which to strike. `is_busy` says whether it still has work to disturb."""

    def __init__(
        self,
        cluster: Cluster,
        source: random.Random,
        counts: Counter[str],
        size: int,
        is_busy: Callable[[], bool],
        cancel: Callable[[], None] | None,
    ) -> None:
        self._cluster, self._source, self._counts = cluster, source, counts
        self._is_busy, self._cancel = is_busy, cancel
        self._world = world = cluster.program.world
        kinds = FAULTS | (NETWORK_FAULTS if cluster.network else {})
        kinds = {kind: weight for kind, weight in kinds.items() if cancel or kind != "cancel"}
        self._moments = 0
        self._planned = {
            source.randint(1, source.choice((1, 2, 3)) * size): kind
            for kind in source.choices(list(kinds), list(kinds.values()), k=source.choice((0, 1, 1, 2, 2, 3)))
        }
        self.has_cancelled = False
        cluster.database.on_write = self._moment
        world.on_effect = self._effect

    def stop(self) -> None:
        self._planned = {}

    def _effect(self) -> None:
        self._moment(next(node for node in self._cluster.nodes if node.loop is asyncio.get_running_loop()))

    def _moment(self, node: Node) -> None:
        self._moments += bool(self._cluster.database.journals or self._cancel is None)
        if kind := self._planned.pop(self._moments, None):
            self._world.clock.after(
                self._source.choice((0, 0.001, 0.01)) * self._source.random(), self._strike, kind, node
            )

    def _strike(self, kind: str, node: Node) -> None:
        cluster, source, clock = self._cluster, self._source, self._world.clock
        if not (nodes := cluster.serving()) or not self._is_busy():
            return
        if node not in nodes or source.random() < 0.15:
            node = source.choice(nodes)
        seconds = LEASE * source.choice((0.1, 0.7, 1.5, 2))
        self._counts[kind] += 1
        self._world.note(f"FAULT {kind}, {node.name}, {seconds:.2f}s")
        if kind in ("crash", "shutdown"):
            node.crash() if kind == "crash" else node.shut_down()
            clock.after(seconds / 4, cluster.add, node.members)
        elif kind == "freeze":
            node.freeze(seconds)
        elif kind == "store cut off":
            node.connection.cut_until = clock.now + seconds
        elif kind == "partition":
            node.endpoint.cut_until = clock.now + seconds
        elif kind == "lost messages":
            cluster.network.lossy_until = clock.now + seconds
        else:
            self.has_cancelled = True
            self._cancel()
