"""Agents as actors: every turn goes through the bus to the mailbox of its member's actor."""

from collections.abc import Awaitable, Callable
from functools import lru_cache

from covey.agents.engine._request import TurnRequest, TurnResult
from covey.runtime._patterns import as_segment
from covey.runtime._runtime import Runtime
from covey.runtime.actors._actor import Actor, handler
from covey.runtime.actors._ref import ActorRef

LOCAL = "covey.local"
"""The group in which a node's own actors take the turns that it gives. Other nodes are not told of it."""
_MOST_LOCAL = 1000
"""How many members keep their actors. A program may make up names without end, so the oldest actors are stopped."""


@lru_cache(maxsize=_MOST_LOCAL)
def turns_topic(name: str) -> str:
    """The address of the member called `name`."""
    return f"covey.turns.{as_segment(name)}"


class AgentActor(Actor, concurrency=1_000_000):
    """One agent or team on one node, for every run that gives it a turn.

    Turns start in the order of the mailbox and then overlap. Only budgets limit how many, since a turn may be waiting
    for another turn of the same member.
    """

    def __init__(self, perform: Callable[[TurnRequest], Awaitable[TurnResult]]) -> None:
        self._perform = perform

    @handler(concurrent=True, cancellable=True)
    async def take(self, request: TurnRequest) -> TurnResult:
        return await self._perform(request)


async def send_turn(request: TurnRequest) -> TurnResult:
    """Send a turn to its member's address, where this node's actor for that member takes it."""
    actors, topic = request.run.runtime.service(LocalActors), turns_topic(request.member.name)
    if topic not in actors.by_topic:
        await actors.start(topic)
    result: TurnResult = await actors.bus.request(topic, LOCAL, request, AgentActor)
    return result


class LocalActors:
    """The actors of the members that this node's own runs use. Each starts with its member's first turn."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self.bus = runtime, runtime.system.bus
        self.by_topic: dict[str, ActorRef[AgentActor]] = {}

    async def start(self, topic: str) -> None:
        from covey.agents.engine._perform import perform  # which gives turns, and so imports this module

        if len(self.by_topic) >= _MOST_LOCAL:
            self._runtime.start_task(self.by_topic.pop(next(iter(self.by_topic))).stop())
        ref = self.by_topic[topic] = await self._runtime.spawn(lambda: AgentActor(perform))
        self.bus.topics.subscribe(topic, ref, group=LOCAL, announced=False)
