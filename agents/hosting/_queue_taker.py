"""Taking runs from the queue, as many as this node has room for."""

import asyncio

from covey.agents.runs._manager import RunManager
from covey.agents.runs._options import RunConfig
from covey.agents.runs._takeover import start_taken
from covey.runtime._queue_store import ANY_VERSION
from covey.runtime._store_link import POLL, SLOW_POLL


class QueueTaker:
    def __init__(self, manager: RunManager) -> None:
        self._manager = manager
        self._last_served: dict[tuple[str, str], tuple[str, str]] = {}
        """For each hosted name and version, whose turn it was last."""

    async def take(self) -> float:
        """Take a round of runs, and return how many seconds the next round can wait."""
        manager, hosted, pause = self._manager, self._manager.hosted, SLOW_POLL
        hungry = [(config, self._versions(config)) for config in hosted.configs() if self._room(config) > 0]
        queues = [(config.member.name, version) for config, versions in hungry for version in versions]
        due = await manager.store.queue.next_due(queues) if queues else {}
        for config, versions in hungry:
            if times := [due[queue] for version in versions if (queue := (config.member.name, version)) in due]:
                if (seconds := min(times) - manager.store.link.now()) > 0:
                    pause = min(pause, max(seconds, POLL / 10))
                else:  # If it gets none, other nodes are taking them just now.
                    pause = min(pause, 0 if await self._take(config, versions) else POLL / 10)
        return pause

    async def _take(self, config: RunConfig, versions: list[str]) -> bool:
        manager, name = self._manager, config.member.name
        if (room := self._room(config)) <= 0:
            return False
        after, lease = self._last_served.get((name, versions[0])), manager.lease_seconds
        if taken := await manager.store.queue.take(name, versions, room, after, manager.owner, lease):
            self._last_served[name, versions[0]] = taken[-1].record.scope, taken[-1].record.version
            starts = (start_taken(manager, each, config) for each in taken)
            for error in filter(None, await asyncio.gather(*starts, return_exceptions=True)):
                raise error  # Its run is taken up again when the lease ends.
        return bool(taken)

    def _versions(self, config: RunConfig) -> list[str]:
        """A run that names no version goes to the highest that this node hosts."""
        version, is_latest = config.member._run_version, self._manager.hosted.latest(config.member.name) is config
        return [version, ANY_VERSION] if is_latest else [version]

    def _room(self, config: RunConfig) -> int:
        slots = self._manager.hosted.slots_of(config.member)
        return 0 if slots is None or self._manager.runtime.system.draining else slots.room
